"""Reading from a primary and its replicas what a change of primary needs, beyond a snapshot."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from proxydeck.connect.link import Link, Network, NodeLink
from proxydeck.errors import LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.config import Kind
from proxydeck.model.frame import Row, Table
from proxydeck.model.grants import global_privileges
from proxydeck.model.quoting import on_node, row
from proxydeck.observe.node import read_state
from proxydeck.topology import TOPOLOGIES
from proxydeck.topology.replication.channel import OWN_FILES, Channel, ReplicationServer
from proxydeck.topology.replication.dialect import Dialect, Position, dialect_of
from proxydeck.topology.replication.handover import Handover
from proxydeck.topology.replication.survey import ALL, OldPrimary, Scheduled, Survey, registered
from proxydeck.topology.server import ServerNode

_FILES = f"SHOW GLOBAL VARIABLES WHERE Variable_name IN {row(OWN_FILES.values())}"
_SESSIONS = (
    "SELECT ID, USER, HOST, COMMAND = 'Sleep' FROM information_schema.PROCESSLIST "
    "WHERE ID <> CONNECTION_ID() AND COMMAND NOT LIKE 'Binlog%' "
    "AND (DB NOT IN ('information_schema', 'performance_schema', 'sys') "
    "OR ID IN (SELECT trx_mysql_thread_id FROM information_schema.INNODB_TRX WHERE trx_rows_modified > 0))"
)
_LOOKS, _BETWEEN_LOOKS = 4, 0.02
_EVENTS = (
    "SELECT EVENT_SCHEMA, EVENT_NAME, DEFINER, @@global.event_scheduler FROM information_schema.EVENTS "
    "WHERE STATUS = 'ENABLED'"
)


async def read_replica_state(link: NodeLink, node: Address) -> ServerNode:
    return ServerNode((await read_state(link, node, TOPOLOGIES[Kind.REPLICATION])).frame)


async def read_position(link: Link, dialect: Dialect) -> Position:
    read_only, server_id, logged, other = (cell or "" for cell in (await link.query(dialect.position_sql)).rows[0])
    return Position(read_only not in ("0", "OFF"), server_id, logged, other)


async def read_server(link: NodeLink, node: Address) -> ReplicationServer:
    """Raises LinkError or StatementError. What the login may not see of the channels is left out."""
    state = await read_replica_state(link, node)
    if state.error:
        raise LinkError(state.error)
    dialect = dialect_of(state.values)
    status = await _if_allowed(link, dialect.status_sql) or Table()
    hidden = await _if_allowed(link, dialect.settings_sql) if dialect.settings_sql and status.rows else None
    more = {each.get("CHANNEL_NAME"): each for each in (hidden or Table()).records()}
    channels = [Channel.of({**more.get(each.get("Channel_Name"), {}), **each}) for each in status.records()]
    files = {(name or "").lower(): value or "" for name, value in (await link.query(_FILES)).rows}
    return ReplicationServer(state, dialect, await read_position(link, dialect), channels, files)


async def read_survey(network: Network, handover: Handover) -> Survey:
    """Raises LinkError or StatementError."""
    links = {node: link for node in handover.nodes if (link := network.node(node))}
    former, others = handover.former, [node for node in links if node != handover.former]
    servers = dict(zip(others, await asyncio.gather(*(read_server(links[n], n) for n in others)), strict=True))
    if former:
        servers[former] = await read_server(links[former], former)
    privileges = {node: _privileges(await link.query("SHOW GRANTS")) for node, link in links.items()}
    old = await _old_primary(links[former], servers[former].dialect, privileges[former]) if former else None
    binlog = await _if_allowed(links[handover.primary], servers[handover.primary].dialect.binlog_sql) or Table()
    filters = [cell for each in binlog.records() for name, cell in each.items() if name.endswith("_DB") and cell]
    return Survey(handover, servers, privileges, old, filters)


async def replication_privileges(network: Network, node: Address) -> Collection[str]:
    """Log in with the replication login. Raises LinkError if that fails."""
    return _privileges(await network.ask_as_replica(node, "SHOW GRANTS"))


async def _old_primary(link: Link, dialect: Dialect, privileges: Collection[str]) -> OldPrimary:
    exempt = await _exempt_users(link, dialect)
    sessions = await _sessions_of(link, exempt or ())
    events = [
        Scheduled(f"{schema}.{name}", (definer or "").rpartition("@")[0], scheduler == "ON")
        for schema, name, definer, scheduler in _rows(await _if_allowed(link, _EVENTS))
    ]
    sees_events = events or not {ALL, "EVENT"}.isdisjoint(privileges)
    replicas = await _if_allowed(link, dialect.replicas_sql)
    return OldPrimary(
        exempt,
        sessions,
        events if sees_events else None,
        None if replicas is None else registered(replicas),
    )


async def _sessions_of(link: Link, users: Collection[str]) -> list[tuple[str, str]]:
    """The user and the client of their sessions.

    Any session shows as a routine's definer while it is in that routine. So a busy one counts only if it stays so.
    """

    async def look() -> dict[Row, bool]:
        rows = _rows(await _if_allowed(link, _SESSIONS))
        return {row[:3]: row[3] == "1" for row in rows if row[1] in users}

    found = await look()
    for _ in range(_LOOKS - 1):
        if all(found.values()):
            break
        await asyncio.sleep(_BETWEEN_LOOKS)
        again = await look()
        found = {session: is_idle for session, is_idle in found.items() if is_idle or session in again}
    return [(user or "", (host or "").rsplit(":", 1)[0]) for _, user, host in found]


async def _exempt_users(link: Link, dialect: Dialect) -> set[str] | None:
    """A login that may not read the roles sees only its own privileges, and gets no error for that."""
    if (roles := await _if_allowed(link, dialect.roles_sql)) is None:
        return None
    sql = (
        f"SELECT GRANTEE FROM information_schema.USER_PRIVILEGES WHERE PRIVILEGE_TYPE IN {row(dialect.past_read_only)}"
    )
    exempt = {(grantee or "").rpartition("@")[0][1:-1] for (grantee,) in (await link.query(sql)).rows}
    for role in {role for role, _ in roles.rows if role} - exempt:
        held = _privileges(await _if_allowed(link, f"SHOW GRANTS FOR {on_node(role)}") or Table())
        exempt.update([] if held.isdisjoint({ALL, *dialect.past_read_only}) else [role])
    while more := {holder for role, holder in roles.rows if role in exempt and holder} - exempt:
        exempt |= more
    return exempt


def _privileges(grants: Table) -> set[str]:
    return global_privileges(each[0] or "" for each in grants.rows)


def _rows(answer: Table | None) -> tuple[tuple[str | None, ...], ...]:
    return tuple(answer.rows) if answer else ()


async def _if_allowed(link: Link, sql: str) -> Table | None:
    with suppress(StatementError):
        return await link.query(sql)
    return None
