"""What a proxy counts about its clients: statements, errors, logins, and who is waiting."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.frame import Table
from proxydeck.model.text import number

# A client that has waited for this many seconds is not just running a slow statement of the usual kind.
LONG_WAIT = 1.5
# After this many seconds, a statement that is held up is not expected to go on by itself.
STALLED_WAIT = 5
# Below this many seconds, no wait is noticed and no statement is slow.
SHORT_WAIT = 0.1

# Rows of stats_mysql_global.
CONNECTED = "Client_Connections_connected"
LOGINS = "Client_Connections_created"
QUESTIONS = "Questions"
OPEN_TRANSACTIONS = "Active_Transactions"
AUTOCOMMIT_SETS = "Com_autocommit"
PREPARES = "Com_frontend_stmt_prepare"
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
KILLED_SESSIONS = "mysql_killed_backend_connections"
# The connections that were thrown away, and those that ProxySQL tried to reset for another client. One is thrown away
# if its client leaves in the middle of a statement, but also if connecting or resetting fails.
DISCARDED, RESET = "MyHGM_myconnpoll_destroy", "MyHGM_myconnpoll_reset"
REFUSALS = (WRONG_PASSWORD, TOO_MANY_CLIENTS, TOO_MANY_OF_USER, BLOCKED_HOST)
STATUS_COUNTERS = (
    CONNECTED, LOGINS, QUESTIONS, OWN_ERRORS, NO_CONNECTION_IN_TIME, NO_FREE_CONNECTION, LOCKED_TO_HOSTGROUP,
    KILLED_QUERIES, KILLED_SESSIONS, DISCARDED, RESET, PREPARES, OPEN_TRANSACTIONS, AUTOCOMMIT_SETS, *REFUSALS,
)  # fmt: skip
# Sums over stats_mysql_commands_counters, which counts a statement when it ends.
STATEMENTS, STATEMENT_MICROSECONDS, COMMITS, WRITES = "statements", "statement_us", "commits", "writes"
# How many of them took over SHORT_WAIT and over a second, and how many of the commits took over 50 ms.
SLOW, OVER_A_SECOND, SLOW_COMMITS = "slow_statements", "over_a_second", "slow_commits"
COMMIT_MICROSECONDS = "commit_us"
BEGINS, ROLLBACKS = "begins", "rollbacks"
# The hits of the rules that answer with an error.
RULE_ERRORS = "rule_errors"
# This is 1 while PROXYSQL PAUSE is in force.
LISTENER_PAUSED = "mysql_listener_paused"
COUNTERS = (
    *STATUS_COUNTERS, STATEMENTS, STATEMENT_MICROSECONDS, COMMITS, WRITES, SLOW, OVER_A_SECOND, SLOW_COMMITS,
    COMMIT_MICROSECONDS, BEGINS, ROLLBACKS, RULE_ERRORS, LISTENER_PAUSED,
)  # fmt: skip
OF_TROUBLE = (
    *REFUSALS, OWN_ERRORS, NO_FREE_CONNECTION, LOCKED_TO_HOSTGROUP, KILLED_SESSIONS, DISCARDED, SLOW, RULE_ERRORS,
    LISTENER_PAUSED,
)  # fmt: skip

# The errors that a working application causes and handles: broken constraints, bad values, conflicts and SIGNAL.
ORDINARY_ERRORS = frozenset({
    1020, 1022, 1048, 1062, 1169, 1213, 1216, 1217, 1264, 1265, 1292, 1364, 1366, 1406, 1451, 1452, 1586, 1644,
    3572, 3819, 4025,
})  # fmt: skip
# MariaDB gives this error both to a statement that has waited in vain, and to one that says NOWAIT.
LOCK_TIMEOUT = 1205
RULE_ERROR = 1148


def lost(counters: Mapping[str, int]) -> int:
    """The transactions that began, are no longer open, and got neither COMMIT nor ROLLBACK from their client."""
    if BEGINS not in counters:
        return 0
    return counters[BEGINS] - sum(counters.get(name, 0) for name in (COMMITS, ROLLBACKS, OPEN_TRANSACTIONS))


class WaitsFor(Enum):
    CONNECTION = "connection"
    COMMIT = "commit"
    # A rule or a variable has ProxySQL hold the statement back.
    DELAY = "delay"
    # A statement that changes or locks rows.
    WRITE = "write"
    READ = "read"


class Pace(Enum):
    """How a running statement compares with its earlier runs."""

    # The digests are off or too large, or the recording is too old to say.
    UNKNOWN = "unknown"
    # It has hardly ever ended.
    NEW = "new"
    USUAL = "usual"
    # It has already taken many times as long as usual.
    OVERDUE = "overdue"
    # It is overdue, and although it used to end regularly, no run of it has ended for some time, or only very late.
    STOPPED = "stopped"


class WaitingClients(NamedTuple):
    """The clients of one user and hostgroup that wait for the same thing on the same node."""

    hostgroup: int
    # None while ProxySQL has not chosen a node for them.
    node: Address | None
    waits_for: WaitsFor
    clients: int
    # How many of them have waited for LONG_WAIT, and the longest wait in seconds.
    long_waiting: int
    seconds: float
    user: str = ""
    pace: Pace = Pace.UNKNOWN
    # If the statement has a history: its digest text, and the seconds that it usually takes.
    statement: str = ""
    usual: float = 0.0
    # If they give up on it again and again, how many of its runs have been seen to be broken off lately.
    broken_off: int = 0

    @property
    def is_overdue(self) -> bool:
        return self.pace in (Pace.OVERDUE, Pace.STOPPED)

    @property
    def hang(self) -> bool:
        """Whether they wait in a statement that is not expected to end by itself."""
        return self.seconds >= STALLED_WAIT and (self.waits_for is WaitsFor.COMMIT or self.pace is Pace.STOPPED)

    @property
    def counted(self) -> int:
        """How many of them count as waiting, where no more is known of their statement."""
        return self.clients if self.waits_for is WaitsFor.CONNECTION else self.long_waiting


class RecentError(NamedTuple):
    """An error that one user has had lately."""

    user: str
    errno: int
    hostgroup: int
    # Empty for ProxySQL's own errors.
    nodes: tuple[str, ...]
    times: int
    # On the proxy's clock.
    first_seen: int
    last_seen: int
    message: str

    @property
    def key(self) -> tuple[str, int, int]:
        return self.user, self.errno, self.hostgroup

    @property
    def is_ordinary(self) -> bool:
        return self.errno in ORDINARY_ERRORS


class SlowedStatement(NamedTuple):
    """A statement whose latest runs took many times as long as its earlier ones. The times are in seconds."""

    user: str
    hostgroup: int
    statement: str
    mean: float
    usual: float


class CutUser(NamedTuple):
    """One user's transactions that a time limit has cut off lately. A `total` of 0 means that it is not known."""

    user: str
    hostgroup: int
    total: int


CUT_COLUMNS = ("username", "hostgroup", "total")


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
    kinds, paces = {kind.value: kind for kind in WaitsFor}, {pace.value: pace for pace in Pace}
    return tuple(
        WaitingClients(
            number(row.get("hostgroup")),
            Address(host, number(row.get("srv_port"))) if (host := row.get("srv_host")) else None,
            kinds.get(row.get("waits_for") or "", WaitsFor.READ),
            number(row.get("total")),
            number(row.get("long_waiting")),
            number(row.get("time_ms")) / 1000,
            row.get("username") or "",
            paces.get(row.get("pace") or "", Pace.UNKNOWN),
            row.get("digest_text") or "",
            number(row.get("usual_us")) / 1e6,
            number(row.get("broken_off")),
        )
        for row in table.records()
    )


def read_recent_errors(table: Table) -> tuple[RecentError, ...]:
    """The table has a row for each node, and these are put together."""
    found: dict[tuple[str, int, int], RecentError] = {}
    for row in table.records():
        error = RecentError(
            row.get("username") or "",
            number(row.get("errno")),
            number(row.get("hostgroup")),
            (f"{host}:{number(row.get('port'))}",) if (host := row.get("hostname")) else (),
            number(row.get("count_star")),
            number(row.get("first_seen")),
            number(row.get("last_seen")),
            row.get("last_error") or "",
        )
        if known := found.get(error.key):
            error = error._replace(
                nodes=(*known.nodes, *error.nodes),
                times=known.times + error.times,
                first_seen=min(known.first_seen, error.first_seen),
                last_seen=max(known.last_seen, error.last_seen),
            )
        found[error.key] = error
    return tuple(found.values())


def read_slowed_statements(table: Table) -> tuple[SlowedStatement, ...]:
    return tuple(
        SlowedStatement(
            row.get("username") or "",
            number(row.get("hostgroup")),
            row.get("digest_text") or "",
            number(row.get("mean_us")) / 1e6,
            number(row.get("usual_us")) / 1e6,
        )
        for row in table.records()
    )


def read_cut_transactions(table: Table) -> tuple[CutUser, ...]:
    return tuple(
        CutUser(row.get("username") or "", number(row.get("hostgroup")), number(row.get("total")))
        for row in table.records()
    )


def read_failing_statements(table: Table) -> Mapping[tuple[str, int, int], tuple[str, str]]:
    """The digest and its text, by the key of a RecentError."""
    return {
        (row.get("username") or "", number(row.get("errno")), number(row.get("hostgroup"))): (
            row.get("digest") or "",
            row.get("digest_text") or "",
        )
        for row in table.records()
    }


def has_fast_forward(users: Table) -> bool:
    return "fast_forward" in users.columns and ("1",) in users.cells("fast_forward")
