"""What is read from a proxy, and how often."""

from dataclasses import dataclass

from proxydeck.connect.quoting import Value, matching
from proxydeck.model import catalog
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer, Module

SESSION_LIMIT = 1000
TOP_LIMIT = 200
# The proxy's wall clock, in seconds since the epoch.
NOW = "(julianday('now') - 2440587.5) * 86400.0"


@dataclass(frozen=True)
class Reading:
    """Tables that are read together, in one statement once their columns are known."""

    # The name of each table in the frame, and the SELECT that fills it.
    selects: tuple[tuple[str, str], ...]
    # The fewest seconds between two reads. A reading that takes long is put off for longer.
    every: float
    # Checksums that call for a read at once when they move.
    triggers: tuple[str, ...] = ()


def _whole(*names: str) -> tuple[tuple[str, str], ...]:
    return tuple((name, f"SELECT * FROM {name}") for name in names)


def _layers(modules: tuple[Module, ...], layers: tuple[Layer, ...] = tuple(Layer)) -> tuple[tuple[str, str], ...]:
    return _whole(*(layer.value + table for module in modules for table in module.tables for layer in layers))


def _newest(log: str, columns: str) -> tuple[str, str]:
    newest = "hostname, port, MAX(time_start_us) AS time_start_us"
    return log, f"SELECT {newest}, {columns} FROM monitor.{log} GROUP BY hostname, port"


POOL = Reading(_whole(catalog.POOL), 0)
CHECKSUMS = Reading(_whole(catalog.CHECKSUMS), 0)
# Naming any of these tables takes the lock that every connection checkout needs, so they are read on change.
RUNTIME_SERVERS = Reading(_layers((catalog.SERVERS,), (Layer.RUNTIME,)), 30, catalog.SERVERS.checksums)
STORED_SERVERS = Reading(_layers((catalog.SERVERS,), (Layer.MEMORY, Layer.DISK)), 4, catalog.SERVERS.checksums)
VARIABLES = Reading(_layers((catalog.VARIABLES,)), 10, catalog.VARIABLES.checksums + catalog.ADMIN_VARIABLES.checksums)
ROUTING = Reading(
    _layers((catalog.USERS, catalog.RULES, catalog.SCHEDULER)) + _whole(catalog.MEMBERS),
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

# The rest are read only for whoever asks for them.
RULE_HITS = Reading(_whole(catalog.RULE_HITS), 0)
DIGESTS = Reading(((catalog.DIGESTS, f"SELECT * FROM {catalog.DIGESTS} ORDER BY sum_time DESC LIMIT {TOP_LIMIT}"),), 10)
ERRORS = Reading(((catalog.ERRORS, f"SELECT * FROM {catalog.ERRORS} ORDER BY last_seen DESC LIMIT {TOP_LIMIT}"),), 5)


def sessions(
    node: Address | None = None,
    user: str | None = None,
    session: int | None = None,
    limit: int = SESSION_LIMIT,
    *,
    holding: bool = False,
) -> Reading:
    """Those that hold a backend connection first, then the oldest. The column `total` counts all that match."""
    key: dict[str, Value] = {"user": user, "SessionID": session}
    if node:
        key |= {"srv_host": node.host, "srv_port": node.port}
    where = matching({column: value for column, value in key.items() if value is not None}) or "1"
    if holding:
        where += " AND srv_host IS NOT NULL"
    source = f"FROM {catalog.SESSIONS} WHERE {where}"
    order = f"ORDER BY srv_host IS NULL, time_ms DESC LIMIT {limit}"
    return Reading(((catalog.SESSIONS, f"SELECT *, (SELECT COUNT(*) {source}) AS total {source} {order}"),), 0)


def checks(since: float) -> Reading:
    select = f"SELECT * FROM monitor.{catalog.CHECKS} WHERE time_start_us > {int(since * 1e6)}"
    return Reading(((catalog.CHECKS, select),), 0)


def last_checks(since: float) -> Reading:
    """Like `checks`, and also the older ones of any node that has not been checked since."""
    [(name, select)] = checks(since).selects
    node = "hostname || ':' || port"
    forgotten = f"SELECT {node} FROM monitor.{name} GROUP BY 1 HAVING MAX(time_start_us) <= {int(since * 1e6)}"
    return Reading(((name, f"{select} OR {node} IN ({forgotten})"),), 0)
