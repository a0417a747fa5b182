"""Reads the nodes' triggers, routines and views.

A login without the privileges gets a shorter list and no error. So its grants are read too, to tell "there are none"
from "it cannot see them".
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterable

from proxydeck.connect.link import Network, NodeLink
from proxydeck.errors import LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.grants import grants_in
from proxydeck.model.quoting import row
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.stored_programs import AutoColumn, NodePrograms, Program, ProgramKind
from proxydeck.model.text import listing, some

_SERVERS_OWN = ("mysql", "sys", "information_schema", "performance_schema")
# The only other kind that the servers list is MariaDB's PACKAGE BODY.
_KINDS = ProgramKind.__members__


def _listing(kind: str, schema: str, name: str, body: str, table: str, source: str) -> str:
    # The tables differ in their collations, which a UNION refuses.
    columns = ", ".join(f"CAST({column} AS BINARY)" for column in (kind, schema, name, body, table))
    return f"SELECT {columns} FROM information_schema.{source} WHERE {schema} NOT IN {row(_SERVERS_OWN)}"


_PROGRAMS = " UNION ALL ".join(
    (
        _listing("'TRIGGER'", "TRIGGER_SCHEMA", "TRIGGER_NAME", "ACTION_STATEMENT", "EVENT_OBJECT_TABLE", "TRIGGERS"),
        _listing("ROUTINE_TYPE", "ROUTINE_SCHEMA", "ROUTINE_NAME", "ROUTINE_DEFINITION", "''", "ROUTINES"),
        _listing("'VIEW'", "TABLE_SCHEMA", "TABLE_NAME", "VIEW_DEFINITION", "''", "VIEWS"),
    )
)
# Each reading of this table opens every table of the node, so one finds both kinds of column.
_COLUMNS = (
    "SELECT TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, ORDINAL_POSITION, COLUMN_DEFAULT, EXTRA LIKE '%auto_increment%' "
    f"FROM information_schema.COLUMNS WHERE TABLE_SCHEMA NOT IN {row(_SERVERS_OWN)} AND (EXTRA LIKE '%auto_increment%' "
    "OR COLUMN_DEFAULT LIKE '%@@%' OR LOWER(COLUMN_DEFAULT) LIKE '%last_insert_id%')"
)
_PARAMETERS = (
    "SELECT ROUTINE_TYPE, SPECIFIC_SCHEMA, SPECIFIC_NAME, PARAMETER_NAME FROM information_schema.PARAMETERS "
    f"WHERE SPECIFIC_SCHEMA NOT IN {row(_SERVERS_OWN)} AND ORDINAL_POSITION > 0"
)
_SETTINGS = "SELECT @@GLOBAL.default_storage_engine, @@GLOBAL.sql_auto_is_null"
_UNREPLICATED = (
    "SELECT TABLE_NAME FROM information_schema.TABLES "
    f"WHERE TABLE_SCHEMA NOT IN {row(_SERVERS_OWN)} AND ENGINE <> 'InnoDB'"
)


async def programs_of(network: Network, snapshot: Snapshot) -> dict[Address, NodePrograms]:
    """The programs of the snapshot's nodes. A node that has just failed to answer is not waited for again."""
    silent = {a: NodePrograms(problem=node.error, answered=False) for a, node in snapshot.nodes.items() if node.error}
    return silent | await read_programs(network, (address for address in snapshot.nodes if address not in silent))


async def read_programs(network: Network, nodes: Iterable[Address]) -> dict[Address, NodePrograms]:
    """The programs of each node. Without a node login the answer is empty."""
    # SHOW GRANTS lists a new global privilege at once, but only a new connection has it.
    with contextlib.closing(network.fork()) as fresh:
        links = {address: link for address in nodes if (link := fresh.node(address))}
        return dict(zip(links, await asyncio.gather(*map(_read_node, links, links.values())), strict=True))


async def _read_node(address: Address, link: NodeLink) -> NodePrograms:
    try:
        grants = [line for line, *_ in await _rows(link, "SHOW GRANTS")]
        stored, columns, tables = [await _rows(link, sql) for sql in (_PROGRAMS, _COLUMNS, _UNREPLICATED)]
        parameters: dict[tuple[str, ...], tuple[str, ...]] = defaultdict(tuple)
        for *routine, name in await _rows(link, _PARAMETERS) if stored else ():
            parameters[tuple(routine)] += (name,)
        [(engine, auto_is_null)] = await _rows(link, _SETTINGS)
    except (LinkError, StatementError) as error:
        return NodePrograms(problem=f"The programs on {address} cannot be read: {error}", answered=False)
    programs = [
        Program(_KINDS.get(kind, ProgramKind.PACKAGE), schema, name, body, table, parameters[kind, schema, name])
        for kind, schema, name, body, table in stored
    ]
    auto_columns = {}
    for schema, table, name, position, default, is_auto in columns:
        if is_auto == "1":
            auto_columns[schema, table] = AutoColumn(name, position == "1")
        else:
            programs.append(Program(ProgramKind.DEFAULT, schema, name, default, table))
    cannot_see = f"The node login cannot see all triggers, routines and views on {address}. It needs"
    problem = None
    if lacking := _lacking(grants, link.handshake_version):
        problem = f"{cannot_see} {listing(f'`GRANT {grant}`' for grant in lacking)}, and SELECT on each view."
    elif hidden := [program for program in programs if not program.body]:
        problem = f"{cannot_see} SELECT on {some(map(str, hidden), 3)}."
    return NodePrograms(
        tuple(programs),
        problem,
        auto_columns=auto_columns,
        unreplicated=frozenset(name for (name,) in tables),
        default_engine=engine,
        auto_is_null=auto_is_null == "1",
    )


async def _rows(link: NodeLink, sql: str) -> list[list[str]]:
    return [[cell or "" for cell in cells] for cells in (await link.query(sql)).rows]


def _lacking(grants: Iterable[str], version: str) -> list[str]:
    """What a login with these lines of SHOW GRANTS still needs in order to see every program, as parts of a GRANT."""
    held: set[tuple[str, str]] = set()
    revoked: set[str] = set()
    for verb, names, scope in grants_in(grants):
        if verb == "GRANT":
            held |= {(name, scope) for name in names}
        elif scope.removesuffix(".*") not in _SERVERS_OWN:
            # MySQL can take a global privilege away for one schema.
            revoked |= names

    def has(name: str, scope: str = "*.*") -> bool:
        return name not in revoked and not held.isdisjoint({(name, scope), ("ALL PRIVILEGES", scope)})

    # REFERENCES shows the columns of a table, and none of its rows.
    names = {name for name in ("TRIGGER", "SHOW VIEW", "REFERENCES") if not has(name)}
    names -= {"REFERENCES"} if has("SELECT") else set()
    tables = []
    if "MariaDB" in version or version.startswith("5."):
        tables = [] if any(has("SELECT", on) for on in ("*.*", "mysql.*", "mysql.proc")) else ["SELECT ON mysql.proc"]
    elif not (has("SELECT") or has("SHOW_ROUTINE")):
        names.add("SHOW_ROUTINE")
    return [f"{', '.join(sorted(names))} ON *.*", *tables] if names else tables
