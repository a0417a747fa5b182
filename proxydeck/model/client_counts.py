"""What a proxy counts about its clients: statements, errors, logins, and who is waiting."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.frame import Table
from proxydeck.model.text import number

# A client that has waited for this many seconds is not just running a slow statement of the usual kind.
LONG_WAIT = 1.5

# Rows of stats_mysql_global.
CONNECTED = "Client_Connections_connected"
LOGINS = "Client_Connections_created"
QUESTIONS = "Questions"
# The errors that ProxySQL made itself, refused logins included. It leaves out 9006, and the error_msg of rules.
OWN_ERRORS = "generated_error_packets"
NO_CONNECTION_IN_TIME = "max_connect_timeouts"
NO_FREE_CONNECTION = "ConnPool_get_conn_failure"
LOCKED_TO_HOSTGROUP = "hostgroup_locked_queries"
WRONG_PASSWORD = "Access_Denied_Wrong_Password"
TOO_MANY_CLIENTS = "Access_Denied_Max_Connections"
TOO_MANY_OF_USER = "Access_Denied_Max_User_Connections"
BLOCKED_HOST = "client_host_error_killed_connections"
KILLED_QUERIES = "mysql_killed_backend_queries"
REFUSALS = (WRONG_PASSWORD, TOO_MANY_CLIENTS, TOO_MANY_OF_USER, BLOCKED_HOST)
STATUS_COUNTERS = (
    CONNECTED, LOGINS, QUESTIONS, OWN_ERRORS, NO_CONNECTION_IN_TIME, NO_FREE_CONNECTION, LOCKED_TO_HOSTGROUP,
    KILLED_QUERIES, *REFUSALS,
)  # fmt: skip
# Sums over stats_mysql_commands_counters, which counts a statement when it ends.
STATEMENTS, STATEMENT_MICROSECONDS, COMMITS, WRITES = "statements", "statement_us", "commits", "writes"
COUNTERS = (*STATUS_COUNTERS, STATEMENTS, STATEMENT_MICROSECONDS, COMMITS, WRITES)

# The errors that a working application causes and handles: broken constraints, bad values, conflicts and SIGNAL.
ORDINARY_ERRORS = frozenset({
    1020, 1022, 1048, 1062, 1169, 1180, 1213, 1216, 1217, 1264, 1265, 1292, 1364, 1366, 1406, 1451, 1452, 1586, 1644,
    3572, 3819, 4025,
})  # fmt: skip


class WaitsFor(Enum):
    CONNECTION = "connection"
    COMMIT = "commit"
    # A rule or a variable has ProxySQL hold the statement back.
    DELAY = "delay"
    # A statement that changes or locks rows.
    WRITE = "write"
    READ = "read"


class WaitingClients(NamedTuple):
    """The clients of one hostgroup that wait for the same thing on the same node."""

    hostgroup: int
    # None for those that wait for a connection.
    node: Address | None
    waits_for: WaitsFor
    clients: int
    # How many of them have waited for LONG_WAIT, and the longest wait in seconds.
    long_waiting: int
    seconds: float


class ErrorTotal(NamedTuple):
    """How often the nodes of one hostgroup have answered with one error."""

    times: int
    # On the proxy's clock.
    last_seen: int
    message: str


def read_counters(table: Table) -> Mapping[str, int]:
    return {row.get("counter") or "": number(row.get("total")) for row in table.records()}


def read_error_totals(table: Table) -> Mapping[tuple[int, int], ErrorTotal]:
    """By hostgroup and error number."""
    return {
        (number(row.get("hostgroup")), number(row.get("errno"))): ErrorTotal(
            number(row.get("count_star")), number(row.get("last_seen")), row.get("last_error") or ""
        )
        for row in table.records()
    }


def read_waiting_clients(table: Table) -> tuple[WaitingClients, ...]:
    kinds = {kind.value: kind for kind in WaitsFor}
    return tuple(
        WaitingClients(
            number(row.get("hostgroup")),
            Address(host, number(row.get("srv_port"))) if (host := row.get("srv_host")) else None,
            kinds.get(row.get("waits_for") or "", WaitsFor.READ),
            number(row.get("total")),
            number(row.get("long_waiting")),
            number(row.get("time_ms")) / 1000,
        )
        for row in table.records()
    )
