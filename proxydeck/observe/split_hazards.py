"""Reads what a harmless-looking SELECT may meet on the nodes: views, and tables whose rows Galera does not copy."""

from collections.abc import Iterable

from proxydeck.connect.link import Network
from proxydeck.errors import LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.split import Hazards
from proxydeck.observe.stored_programs import read_programs

_UNREPLICATED = (
    "SELECT TABLE_SCHEMA, TABLE_NAME, ENGINE FROM information_schema.TABLES WHERE ENGINE <> 'InnoDB' "
    "AND TABLE_SCHEMA NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema') ORDER BY 1, 2"
)


async def read_hazards(network: Network, nodes: Iterable[Address]) -> Hazards:
    """Every node of a Galera cluster has the same definitions, so the first that answers is enough."""
    problem = None
    for address in nodes:
        if link := network.node(address):
            try:
                rows = (await link.query(_UNREPLICATED)).rows
            except (LinkError, StatementError) as error:
                problem = f"The tables on {address} cannot be listed: {error}"
                continue
            found = (await read_programs(network, [address]))[address]
            tables = tuple(f"{schema}.{name} ({engine})" for schema, name, engine in rows)
            return Hazards(tables, found.programs, found.problem)
    return Hazards(problem=problem)
