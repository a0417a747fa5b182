"""Reading one database node: its status and variables, its sessions, and their lock waits."""

from dataclasses import replace
from functools import cache

from proxydeck.clients.locks import NodeSession, read_sessions
from proxydeck.connect.link import Link, NodeLink
from proxydeck.errors import LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.frame import NodeFrame, Table
from proxydeck.model.node import HANDSHAKE_VERSION, NodeState
from proxydeck.model.quoting import row
from proxydeck.model.tables import catalog
from proxydeck.model.tables.secrets import mask
from proxydeck.model.text import number
from proxydeck.model.topology import Topology

_MOST_SESSIONS = 2000
_ACCESS_DENIED = 1227
_HAS_PORT = "p.HOST REGEXP ':[0-9]+$'"
_PORT = "SUBSTRING_INDEX(p.HOST, ':', -1)"
# InnoDB gives the start of a transaction in the system's time zone, whatever that of the session is.
_NOW = "CONVERT_TZ(NOW(), @@session.time_zone, 'SYSTEM')"
# On MariaDB, a replication thread that waits for a table lock says that it is waiting to execute in isolation.
_SESSIONS = f"""
    SELECT p.ID AS id, p.USER AS user,
        IF({_HAS_PORT}, LEFT(p.HOST, LENGTH(p.HOST) - LENGTH({_PORT}) - 1), p.HOST) AS cli_host,
        IF({_HAS_PORT}, {_PORT}, 0) AS cli_port,
        p.DB AS db, p.COMMAND AS command, p.TIME * 1000 AS time_ms, LEFT(p.INFO, 1000) AS info, p.STATE AS state,
        CASE WHEN p.STATE REGEXP '^Waiting for (backup|table backup|global read|commit) lock' THEN 'global'
            WHEN p.STATE REGEXP '^Waiting for (.* lock|table flush)$' THEN 'table'
            WHEN p.USER = 'system user' AND p.STATE = 'Waiting to execute in isolation' THEN 'table'
            WHEN t.trx_state = 'LOCK WAIT' THEN 'row' END AS waits_for,
        TIMESTAMPDIFF(SECOND, t.trx_started, {_NOW}) * 1000 AS transaction_ms
    FROM information_schema.PROCESSLIST p
    LEFT JOIN information_schema.INNODB_TRX t ON t.trx_mysql_thread_id = p.ID"""
_ALL_SESSIONS = f"""{_SESSIONS} WHERE p.ID <> CONNECTION_ID()
    ORDER BY waits_for IS NOT NULL, transaction_ms IS NULL, p.TIME LIMIT {_MOST_SESSIONS}"""


def _row_waits(waits: str, waiter: str, blocker: str) -> str:
    """Each waiter in a queue waits for all ahead of it. Of those, the one that is not waiting itself is taken."""
    return f"""
        SELECT w.trx_mysql_thread_id AS waiter,
            COALESCE(MIN(IF(b.trx_state = 'LOCK WAIT', NULL, b.trx_mysql_thread_id)), MIN(b.trx_mysql_thread_id))
                AS blocker
        FROM {waits} l
        JOIN information_schema.INNODB_TRX w ON w.trx_id = l.{waiter}
        JOIN information_schema.INNODB_TRX b ON b.trx_id = l.{blocker}
        GROUP BY w.trx_mysql_thread_id"""


# MariaDB and MySQL 8 keep the waits in different tables.
_INNODB_WAITS = _row_waits("information_schema.INNODB_LOCK_WAITS", "requesting_trx_id", "blocking_trx_id")
_MYSQL_8_WAITS = _row_waits(
    "performance_schema.data_lock_waits", "REQUESTING_ENGINE_TRANSACTION_ID", "BLOCKING_ENGINE_TRANSACTION_ID"
)
# Of those who have a lock on the same object, one who is not waiting is taken: first one whose lock keeps others
# out, then the one that has been in its state the longest.
_METADATA_WAITS = """
    SELECT w.PROCESSLIST_ID AS waiter, SUBSTRING_INDEX(GROUP_CONCAT(b.PROCESSLIST_ID ORDER BY
            IFNULL(b.PROCESSLIST_STATE, '') LIKE 'Waiting for % lock',
            g.LOCK_TYPE NOT REGEXP '^(SHARED|EXCLUSIVE)$|NO_|READ_ONLY|FTWRL|BACKUP_(FLUSH|WAIT)',
            b.PROCESSLIST_TIME DESC), ',', 1) AS blocker
    FROM performance_schema.metadata_locks p
    JOIN performance_schema.metadata_locks g ON g.LOCK_STATUS = 'GRANTED' AND g.OWNER_THREAD_ID <> p.OWNER_THREAD_ID
        AND g.OBJECT_TYPE = p.OBJECT_TYPE AND g.OBJECT_SCHEMA <=> p.OBJECT_SCHEMA AND g.OBJECT_NAME <=> p.OBJECT_NAME
    JOIN performance_schema.threads w ON w.THREAD_ID = p.OWNER_THREAD_ID
    JOIN performance_schema.threads b ON b.THREAD_ID = g.OWNER_THREAD_ID
    WHERE p.LOCK_STATUS = 'PENDING' GROUP BY w.PROCESSLIST_ID"""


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
    all_values = {**topology.with_answer(kept, answer), HANDSHAKE_VERSION: link.handshake_version}
    return NodeFrame(address, at, None, all_values)


async def read_state(link: NodeLink, address: Address, topology: Topology) -> NodeState:
    return topology.node(await read_node(link, address, topology))


async def status_count(link: Link, name: str) -> int:
    table = await link.query(f"SHOW GLOBAL STATUS LIKE '{name}'")
    return max((number(row[-1]) for row in table.rows), default=0)


async def with_locks(link: Link, node: NodeFrame, topology: Topology) -> NodeFrame:
    """The node's frame with its sessions and, if any of them waits, the lock waits."""
    tables: dict[str, Table] = {}
    unavailable: dict[str, str] = {}

    async def read(name: str, sql: str) -> None:
        try:
            tables[name] = await _table(link, name, sql)
        except StatementError as error:
            advice = " Grant PROCESS to the node login." if error.code == _ACCESS_DENIED else ""
            unavailable[name] = f"{str(error).rstrip('.')}.{advice}"

    try:
        if topology.node(node).is_member:
            for statement in topology.read_without_waiting:
                await link.execute(statement)
        await read(catalog.NODE_SESSIONS, _ALL_SESSIONS)
        waits = {row.get("waits_for") for row in tables.get(catalog.NODE_SESSIONS, Table()).records()}
        if "row" in waits:
            version = node.values.get("version", "")
            is_mysql_8 = "MariaDB" not in version and not version.startswith("5.")
            await read(catalog.ROW_WAITS, _MYSQL_8_WAITS if is_mysql_8 else _INNODB_WAITS)
        if waits & {"table", "global"}:
            await read(catalog.METADATA_WAITS, _METADATA_WAITS)
    except (LinkError, StatementError) as error:
        # The node has just answered, so its state stands.
        return replace(node, unavailable={catalog.NODE_SESSIONS: str(error)})
    return replace(node, tables=tables, unavailable=unavailable)


async def read_session(link: Link, session: int) -> NodeSession | None:
    table = await _table(link, catalog.NODE_SESSIONS, f"{_SESSIONS} WHERE p.ID = {session}")
    return read_sessions(table).get(session)


async def _table(link: Link, name: str, sql: str) -> Table:
    return mask(name, await link.query(" ".join(sql.split())))
