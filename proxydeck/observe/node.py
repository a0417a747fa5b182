"""Reading one database node."""

from functools import cache

from proxydeck.connect.link import Link, NodeLink
from proxydeck.errors import LinkError, StatementError
from proxydeck.model import node
from proxydeck.model.address import Address
from proxydeck.model.frame import NodeFrame
from proxydeck.model.node import NodeState
from proxydeck.model.quoting import row
from proxydeck.model.text import number
from proxydeck.model.topology import Topology


@cache
def _statements(topology: Topology) -> tuple[str, str]:
    """These use SHOW, because selecting a variable that this kind of server lacks is an error."""
    return (
        f"SHOW GLOBAL STATUS WHERE Variable_name IN {row(topology.node_status)}",
        f"SHOW GLOBAL VARIABLES WHERE Variable_name IN {row(topology.node_variables)}",
    )


async def read_node(link: NodeLink, address: Address, topology: Topology, at: float = 0) -> NodeFrame:
    try:
        rows = [found for sql in _statements(topology) for found in (await link.query(sql)).rows]
    except (LinkError, StatementError) as error:
        return NodeFrame(address, at, str(error), cause=error.cause)
    values = (((row[0] or "").lower(), row[-1] or "") for row in rows)
    kept = {name: value for name, value in values if name in topology.node_status or name in topology.node_variables}
    try:
        answer = await link.query(sql) if (sql := topology.further_sql(kept)) else None
    except StatementError:
        # The login may lack the privilege.
        answer = None
    except LinkError as error:
        return NodeFrame(address, at, str(error), cause=error.cause)
    all_values = {**topology.with_answer(kept, answer), node.HANDSHAKE_VERSION: link.handshake_version}
    return NodeFrame(address, at, None, all_values)


async def read_state(link: NodeLink, address: Address, topology: Topology) -> NodeState:
    return topology.node(await read_node(link, address, topology))


async def status_count(link: Link, name: str) -> int:
    table = await link.query(f"SHOW GLOBAL STATUS LIKE '{name}'")
    return max((number(row[-1]) for row in table.rows), default=0)
