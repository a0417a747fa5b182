"""Reading one Galera node."""

from proxydeck.connect.link import Link, NodeLink
from proxydeck.connect.quoting import row
from proxydeck.errors import LinkError, StatementError
from proxydeck.model import node
from proxydeck.model.address import Address
from proxydeck.model.frame import NodeFrame
from proxydeck.model.text import number

# SHOW, because selecting a variable that this kind of server lacks is an error.
_STATEMENTS = (
    f"SHOW GLOBAL STATUS WHERE Variable_name IN {row(node.STATUS)}",
    f"SHOW GLOBAL VARIABLES WHERE Variable_name IN {row(node.VARIABLES)}",
)
_KEPT = frozenset(node.STATUS + node.VARIABLES)


async def read_node(link: NodeLink, address: Address, at: float) -> NodeFrame:
    try:
        rows = [row for sql in _STATEMENTS for row in (await link.query(sql)).rows]
    except (LinkError, StatementError) as error:
        return NodeFrame(address, at, str(error))
    values = (((row[0] or "").lower(), row[-1] or "") for row in rows)
    kept = {name: value for name, value in values if name in _KEPT}
    return NodeFrame(address, at, None, {**kept, node.HANDSHAKE_VERSION: link.handshake_version})


async def status_count(link: Link, name: str) -> int:
    table = await link.query(f"SHOW GLOBAL STATUS LIKE '{name}'")
    return max((number(row[-1]) for row in table.rows), default=0)
