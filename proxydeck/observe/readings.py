"""What is read from a proxy, and how often."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from proxydeck.clients.query_counts import QUERY_LIMIT
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.monitor import Log
from proxydeck.model.quoting import Value, matching
from proxydeck.model.session_reasons import STATE_WORDS
from proxydeck.model.sessions import Flag
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tracked_settings import PINNED

SESSION_LIMIT = 1000
TOP_LIMIT = 200
_LATELY_SECONDS = 15
_MOST_CALLS, _MOST_CUT = 1000, 20
# The proxy's wall clock, in seconds since the epoch.
NOW = "(julianday('now') - 2440587.5) * 86400.0"


@frozen
class Reading:
    """Tables that are read together, in one statement once their columns are known."""

    # The name of each table in the frame, and the SELECT that fills it.
    selects: tuple[tuple[str, str], ...]
    # The shortest time between two reads, in seconds. A slow reading is repeated less often.
    every: float
    # A change in one of these checksums causes a read at once.
    triggers: tuple[str, ...] = ()
    # A reading of the digests is left out while they take more megabytes than this.
    most_digest_mb: int | None = None

    @property
    def statements(self) -> int:
        return 1 if self.most_digest_mb is None else 2


def _whole(*names: str) -> tuple[tuple[str, str], ...]:
    return tuple((name, f"SELECT * FROM {name}") for name in names)


def in_layers(tables: Iterable[str], layers: tuple[Layer, ...] = tuple(Layer)) -> tuple[tuple[str, str], ...]:
    return _whole(*(layer.value + table for table in tables for layer in layers))


def _logged(log: str) -> str:
    """A monitor's log without the rows that are dated in the future, each of which would pass for the latest check.

    ProxySQL adds its machine's uptime to the time of a check in which it could not connect to a group's member.
    """
    return f"(SELECT * FROM monitor.{log} WHERE time_start_us < ({NOW} + 1) * 1000000)"


def _newest(log: str, columns: str) -> tuple[str, str]:
    newest = "hostname, port, MAX(time_start_us) AS time_start_us"
    return log, f"SELECT {newest}, {columns} FROM {_logged(log)} GROUP BY hostname, port"


POOL = Reading(_whole(catalog.POOL), 0)
CHECKSUMS = Reading(_whole(catalog.CHECKSUMS), 0)
# Reading any of these tables takes the lock that every connection checkout needs, so they are read mainly when a
# checksum changes.
RUNTIME_SERVERS = Reading(in_layers(catalog.SERVERS.tables, (Layer.RUNTIME,)), 30, catalog.SERVERS.checksums)
STORED_SERVERS = Reading(in_layers(catalog.SERVERS.tables, (Layer.MEMORY, Layer.DISK)), 4, catalog.SERVERS.checksums)
VARIABLES = Reading(
    in_layers(catalog.VARIABLES.tables), 10, catalog.VARIABLES.checksums + catalog.ADMIN_VARIABLES.checksums
)
ROUTING = Reading(
    in_layers((*catalog.USERS.tables, *catalog.RULES.tables, *catalog.SCHEDULER.tables)) + _whole(catalog.MEMBERS),
    5,
    (*catalog.USERS.checksums, *catalog.RULES.checksums, "proxysql_servers"),
)
MONITOR = Reading(
    (
        _newest(catalog.PINGS, "ping_success_time_us, ping_error"),
        _newest(catalog.CONNECTS, "connect_success_time_us, connect_error"),
        *_whole(catalog.MEMBER_CHECKSUMS),
    ),
    10,
)
CONFIGURATION = (STORED_SERVERS, RUNTIME_SERVERS, VARIABLES, ROUTING, MONITOR)

# The readings below are made only on request.
RULE_HITS = Reading(_whole(catalog.RULE_HITS), 0)
DIGESTS = Reading(((catalog.DIGESTS, f"SELECT * FROM {catalog.DIGESTS} ORDER BY sum_time DESC LIMIT {TOP_LIMIT}"),), 10)
ERRORS = Reading(((catalog.ERRORS, f"SELECT * FROM {catalog.ERRORS} ORDER BY last_seen DESC LIMIT {TOP_LIMIT}"),), 5)


def _details() -> str:
    """SQL for the few values of `extended_info` that are needed. The whole column has 3 kB for each session."""

    def value(path: str) -> str:
        return f"json_extract(value, '$.{path}')"

    flags = " + ".join(f"{flag.value} * IFNULL({value(f'conn.status.{flag.detail_name}')}, 0)" for flag in Flag)
    host = value("conn.mysql.host")
    connection = (
        f"{value('hostgroup_id')}, {host} || ':' || {value('conn.mysql.port')}, {flags}, "
        f"{value('conn.auto_increment_delay_token')}, {value('conn.mysql.server_status')}"
    )
    connections = (
        f"SELECT json_group_array(json_array({connection})) "
        f"FROM json_each(extended_info, '$.backends') WHERE {host} IS NOT NULL"
    )
    # Despite its name, transaction_time_ms is in microseconds.
    ages = "json_extract(extended_info, '$.age_ms'), json_extract(extended_info, '$.transaction_time_ms')"
    return f"CASE WHEN json_valid(extended_info) THEN json_array({ages}, json(({connections}))) END"


_SESSION_COLUMNS = (
    "SessionID, user, db, cli_host, cli_port, hostgroup, l_srv_port, srv_host, srv_port, command, time_ms, info"
)
# The columns show only the connection of a session's last statement. The details show the others.
_KEEPS_OTHERS = "IFNULL(instr(extended_info, 'MultiplexDisabled'), 0)"


def sessions(
    node: Address | None = None,
    user: str | None = None,
    session: int | None = None,
    limit: int = SESSION_LIMIT,
    *,
    keeping: bool = False,
) -> Reading:
    """The reading of the process list: first the sessions that keep a backend connection, then the oldest.

    The column `total` counts all that match, and `connected` all that there are.
    """
    key: dict[str, Value] = {"user": user, "SessionID": session}
    where = matching({column: value for column, value in key.items() if value is not None}) or "1"
    keeps = f"(srv_host IS NOT NULL OR {_KEEPS_OTHERS})"
    if node:
        where += f" AND ({matching({'srv_host': node.host, 'srv_port': node.port})} OR {_KEEPS_OTHERS})"
    if keeping:
        # Each user's oldest session is always listed. It shows whether the user stays, and carries the counts.
        where += f" AND ({keeps} OR SessionID IN (SELECT MIN(SessionID) FROM {catalog.SESSIONS} GROUP BY user))"
    source = f"FROM {catalog.SESSIONS} WHERE {where}"
    counts = f"(SELECT COUNT(*) {source}) AS total, (SELECT COUNT(*) FROM {catalog.SESSIONS}) AS connected"
    columns = f"{_SESSION_COLUMNS}, status_flags, {_details()} AS details, {counts}"
    return Reading(
        ((catalog.SESSIONS, f"SELECT {columns} {source} ORDER BY NOT {keeps}, time_ms DESC LIMIT {limit}"),), 0
    )


def _seen_statements() -> str:
    def like(*patterns: str, column: str = "digest_text") -> str:
        return " OR ".join(f"{column} LIKE '{pattern}'" for pattern in patterns)

    last_id = ("%last_insert_id%", "%@@%identity%")
    each = "GROUP BY username, digest"
    size = "length(CAST(digest_text AS BLOB))"
    longest, latest = f"ORDER BY {size} DESC", "ORDER BY MAX(last_seen + 0) DESC"
    words = ("@", "ROW_COUNT(", "FOUND_ROWS(", "TEMPORARY TABLE", *STATE_WORDS)
    pinning = like("SET %", f"{PINNED} SET %", "BEGIN NOT ATOMIC %SET %", "IF %SET %", *(f"%{word}%" for word in words))
    habits = like("INSERT%", "REPLACE%", "LOAD%", "CALL%", "BEGIN%", "START%", "COMMIT%", "ROLLBACK%", "XA %")
    changing = like("INSERT%", "REPLACE%", "LOAD%", "UPDATE%", "DELETE%", "CALL%")
    cut = f"(SELECT MAX({size}) - 1 FROM {catalog.DIGESTS} WHERE {changing})"
    choices = (
        # The longest come first, so that the limit never hides a statement that has LAST_INSERT_ID() inside it.
        f"WHERE {like(*last_id)} {each} {longest} LIMIT {TOP_LIMIT}",
        f"WHERE {pinning} {each} ORDER BY 4 DESC LIMIT {TOP_LIMIT}",
        # One example of each verb for each user.
        f"WHERE {habits} GROUP BY username, upper(substr(digest_text, 1, 4))",
        # One call of each procedure.
        f"WHERE {like('CALL%', '%;%CALL %', '%/ CALL %')} "
        f"GROUP BY username, substr(digest_text, 1, instr(digest_text || '(', '(')) {latest} LIMIT {_MOST_CALLS}",
        # The definitions that may give a table another engine than InnoDB, and the tests that may find the last row.
        f"WHERE ({like('CREATE%ENGINE%', 'ALTER%ENGINE%')}) AND NOT {like('%InnoDB%')} "
        f"{each} {latest} LIMIT {TOP_LIMIT}",
        f"WHERE ({like('%WHERE% IS NULL%', '%WHERE%ISNULL%')}) "
        f"AND NOT ({like('% JOIN %', '%WHERE% AND %', '%WHERE% OR %')}) {each} {latest} LIMIT {TOP_LIMIT}",
        # The writes that are most likely to have been cut short.
        f"WHERE ({changing}) AND {size} >= {cut} {each} {latest} LIMIT {_MOST_CUT}",
        # The one that shows how far back the digests go.
        f"WHERE rowid = (SELECT rowid FROM {catalog.DIGESTS} ORDER BY first_seen LIMIT 1) {each}",
    )
    # The digest that ProxySQL lists for a prepared statement is not the query's, so these are matched by their text.
    preparing = f"SELECT username FROM {catalog.PREPARED} WHERE {like(*last_id, column='query')}"
    columns = (
        "username, digest, digest_text, SUM(count_star) AS count_star, SUM(sum_time) AS sum_time, "
        "MIN(first_seen) AS first_seen, MAX(last_seen + 0) AS last_seen, "
        "SUM(sum_rows_sent + sum_rows_affected) > 0 AS found_rows, "
        f"group_concat(DISTINCT hostgroup) AS hostgroups, ({like(*last_id)}) AND username IN ({preparing}) AS prepared"
    )
    return " UNION ".join(f"SELECT * FROM (SELECT {columns} FROM {catalog.DIGESTS} {choice})" for choice in choices)


# ProxySQL copies its whole digest table for any SELECT of it, and answers no other administrator meanwhile.
_MOST_DIGEST_MB = 64
# The rates of queries take one reading after another, so their limit is lower.
MOST_QUERY_MB = 32
# In megabytes, rounded up. The first name is that of ProxySQL 2, and the second that of ProxySQL 3.
DIGEST_SIZE = (
    "SELECT (CAST(MAX(Variable_Value + 0) AS INT) + 1048575) >> 20 AS total FROM stats_memory_metrics "
    "WHERE Variable_Name IN ('query_digest_memory', 'mysql_query_digest_memory')"
)
SEEN_STATEMENTS = Reading(((catalog.SEEN_STATEMENTS, _seen_statements()),), 60, most_digest_mb=_MOST_DIGEST_MB)
KEEPERS = replace(sessions(keeping=True), every=10)
# The readings that are needed to tell whether a switch would succeed.
TRAFFIC = (KEEPERS, SEEN_STATEMENTS)


_COUNTS_KEY = ("digest", "hostgroup", "username", "schemaname")
_COUNTS_SUMS = ("count_star", "sum_time", "sum_rows_sent", "sum_rows_affected")
QUERY_COUNTS_COLUMNS = {
    catalog.QUERY_COUNTS: (*_COUNTS_KEY, "digest_text", *_COUNTS_SUMS, "first_seen", "last_seen", "max_time"),
    catalog.QUERY_COUNTS_READ: ("read_at", "total"),
}


def query_counts(
    every: float, *, limit: int = QUERY_LIMIT, digest: str | None = None, most_mb: int = MOST_QUERY_MB
) -> Reading:
    """The counters of the digests that have run lately, then of the others, each by their total time."""
    sums = ", ".join(f"SUM({name}) AS {name}" for name in _COUNTS_SUMS)
    key, lately = ", ".join(_COUNTS_KEY), f"last_seen + 0 > (SELECT {NOW} - {_LATELY_SECONDS})"
    source = f"FROM {catalog.DIGESTS} WHERE {matching({'digest': digest}) if digest else 1}"
    # The digests are chosen first, because grouping the whole table takes several times as long.
    chosen = f"SELECT digest {source} ORDER BY {lately} DESC, sum_time + 0 DESC LIMIT {limit}"
    counts = (
        f"SELECT {key}, digest_text, {sums}, MIN(first_seen + 0) AS first_seen, "
        f"MAX(last_seen + 0) AS last_seen, MAX(max_time + 0) AS max_time {source} AND digest IN ({chosen}) "
        f"GROUP BY {key} ORDER BY MAX({lately}) DESC, SUM(sum_time) DESC LIMIT {limit}"
    )
    groups = f"SELECT DISTINCT {key} {source} AND {lately}"
    read = f"SELECT CAST({NOW} * 1000 AS INT) AS read_at, COUNT(*) AS total FROM ({groups})"
    selects = (catalog.QUERY_COUNTS, counts), (catalog.QUERY_COUNTS_READ, read)
    return Reading(selects, every, most_digest_mb=most_mb)


def together(first: Collection[Reading], others: Iterable[Reading]) -> list[Reading]:
    """`first`, plus those of `others` that fill other tables. Two readings of one table would overwrite each other."""
    tables = {name for reading in first for name, _ in reading.selects}
    return [*first, *(reading for reading in others if tables.isdisjoint(dict(reading.selects)))]


def checks(log: Log, since: float) -> tuple[str, str]:
    """One of a reading's `selects`: the rows of a log that began after that time."""
    return log.name, f"SELECT * FROM {_logged(log.source)} WHERE time_start_us > {int(since * 1e6)}"


def last_checks(log: Log, since: float) -> tuple[str, str]:
    """Like `checks`, and also the older ones of any node that has not been checked since."""
    node = "hostname || ':' || port"
    forgotten = f"SELECT {node} FROM {_logged(log.source)} GROUP BY 1 HAVING MAX(time_start_us) <= {int(since * 1e6)}"
    return log.name, f"{checks(log, since)[1]} OR {node} IN ({forgotten})"
