"""A client's session, with the backend connections that it keeps and the reason for each."""

import json
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, IntFlag
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.frame import Record, Table
from proxydeck.model.text import StrEnum, number, plural, some

DETAILS_VARIABLE = "mysql-show_processlist_extended"
_SERVER_IN_TRANSACTION = 0x1
# A session that has kept a connection for this many seconds is not just running one short request.
LASTING = 1.0
# A web request often takes a lock or counts found rows, and ProxySQL then pins its session until the request ends. So
# such a pin counts as one that stays only after this many seconds.
SLOW_REQUEST = 5.0
# A session that has been idle for this many seconds is not expected to run a statement soon.
DORMANT = 10.0
# How many seconds an action waits for sessions, unless it is told otherwise.
DEFAULT_TIMEOUT = 30.0


class Flag(IntFlag):
    """The bits of `status_flags`."""

    USER_VARIABLE = 0x4
    PREPARED_STATEMENT = 0x8
    LOCK_TABLES = 0x10
    TEMPORARY_TABLE = 0x20
    GET_LOCK = 0x40
    NO_MULTIPLEX = 0x80
    SQL_LOG_BIN = 0x100
    FOUND_ROWS = 0x200
    NO_MULTIPLEX_HG = 0x400
    HAS_SAVEPOINT = 0x800
    HAS_WARNINGS = 0x1000

    @property
    def detail_name(self) -> str:
        """Its name in `extended_info`."""
        return str(self.name).lower().replace("_hg", "_HG")


# The flags that stay set until the session ends, or until the client drops the state behind them.
PINNING = sum(Flag) & ~(Flag.HAS_SAVEPOINT | Flag.HAS_WARNINGS).value


class Details(NamedTuple):
    """The facts about a connection that ProxySQL reports only while mysql-show_processlist_extended is on."""

    # Seconds since the transaction began, or None if none is open.
    transaction_age: float | None
    # For how many more statements the connection is kept because an INSERT returned an id.
    insert_id_statements: int
    # Seconds since the client connected.
    session_age: float


class BackendConnection(NamedTuple):
    """A connection that a session keeps, as ProxySQL's process list reports it."""

    hostgroup: int
    node: Address
    flags: int
    # Whether the session's present or last statement went here. Without details, no other connection is listed.
    current: bool
    details: Details | None


def read_connections(table: Table) -> Mapping[int, tuple[BackendConnection, ...]]:
    """The connections of each session, by session id."""
    return {number(row.get("SessionID")): _connections(row) for row in table.records()}


def node_names(table: Table) -> Mapping[Address, Address]:
    """Map each node's IP address to its name in mysql_servers.

    The details name a node only by its IP address. The pair is known wherever one session shows both.
    """
    pairs = ((_current(row), _detailed(row)) for row in table.records())
    return {
        each.node: own.node for own, detailed in pairs if own for each in detailed if each.hostgroup == own.hostgroup
    }


def _connections(row: Record) -> tuple[BackendConnection, ...]:
    current, others = _current(row), {each.hostgroup: each for each in _detailed(row)}
    if current is None:
        return tuple(others.values())
    detailed = others.pop(current.hostgroup, None)
    return current._replace(details=detailed and detailed.details), *others.values()


def _current(row: Record) -> BackendConnection | None:
    if not (host := row.get("srv_host")):
        return None
    node = Address(host, number(row.get("srv_port")))
    return BackendConnection(number(row.get("hostgroup"), -1), node, number(row.get("status_flags")), True, None)


def _detailed(row: Record) -> Iterable[BackendConnection]:
    """The connections in the `details` column, which `readings.sessions` builds. A redacted recording gives none."""
    try:
        age_ms, transaction_us, connections = json.loads(row.get("details") or "")
        return [
            BackendConnection(
                int(hostgroup),
                Address(node.rpartition(":")[0], int(node.rpartition(":")[2])),
                int(flags),
                False,
                Details(transaction_us / 1e6 if status & _SERVER_IN_TRANSACTION else None, int(kept), age_ms / 1000),
            )
            for hostgroup, node, flags, kept, status in connections
        ]
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return ()


class Keeping(StrEnum):
    """Why a session keeps its connection. The values are the `kind` in JSON, and never change."""

    STATEMENT = "statement"
    TRANSACTION = "transaction"
    INSERT_ID = "insert-id"
    DRIVER_QUERY = "driver-query"
    UNPARSED_SET = "unparsed-set"
    WARNING = "warning"
    MULTIPLEXING_OFF = "multiplexing-off"
    FAST_FORWARD = "fast-forward"
    STATE = "state"
    UNKNOWN = "unknown"


# The kinds of pin that a driver may have caused without the application's knowledge.
BY_DRIVER = (Keeping.DRIVER_QUERY, Keeping.UNPARSED_SET, Keeping.UNKNOWN)


class Until(Enum):
    """What must happen before a session releases its connection. The hardest comes first."""

    DISCONNECT = "the client disconnects, or gives up its state"
    MULTIPLEXING = "multiplexing is turned on"
    INSERT_ID_EXPIRES = "the auto-increment delay runs out"
    NEXT_STATEMENT = "its next statement has run on that connection"
    # ProxySQL does not tell whether it is WORK_ENDS or INSERT_ID_EXPIRES.
    UNSURE = "its work ends, or the auto-increment delay runs out"
    WORK_ENDS = "its statement or transaction ends"
    # ProxySQL gives the connection up before it runs the next statement, so no switch has to wait for it.
    NOTHING = "nothing"


class KeepReason(NamedTuple):
    """Why a session keeps one connection."""

    kind: Keeping
    until: Until
    why: str
    # The statement that caused it, in backquotes, if the digests show one.
    statement: str = ""


class Session(NamedTuple):
    id: int
    user: str
    schema: str
    client: Address
    hostgroup: int
    # The node whose connection the session keeps at this moment, if any.
    node: Address | None
    command: str
    # Seconds since the current command began or, for an idle session, since its last one.
    age: float
    query: str
    keep_reason: KeepReason | None = None
    # None where ProxySQL does not tell.
    in_transaction: bool | None = None
    transaction_age: float | None = None
    # Whether it is known to have kept the connection for LASTING seconds.
    lasting: bool = False
    # Whether it is lasting, and also too old to be one slow request.
    staying: bool = False
    # Whether it has called GET_LOCK, or its user is known to.
    takes_locks: bool = False

    @property
    def row(self) -> tuple[int, Address | None]:
        return self.hostgroup, self.node

    @property
    def idle(self) -> bool:
        return self.command == "Sleep"

    @property
    def kind(self) -> Keeping | None:
        return self.keep_reason.kind if self.keep_reason else None

    @property
    def until(self) -> Until:
        return self.keep_reason.until if self.keep_reason else Until.NOTHING

    @property
    def pinned(self) -> bool:
        """Whether it keeps the connection for as long as it stays connected."""
        return self.until in (Until.DISCONNECT, Until.MULTIPLEXING)

    @property
    def moves_by_itself(self) -> bool:
        return self.until is Until.NOTHING

    @property
    def keeps_id_behind_warning(self) -> bool:
        """Whether it has an insert id that cannot run out. Only statements of its own can free the connection."""
        return (self.kind, self.until) == (Keeping.WARNING, Until.NEXT_STATEMENT)

    @property
    def may_keep_insert_id(self) -> bool:
        return self.keeps_id_behind_warning or self.until in (Until.INSERT_ID_EXPIRES, Until.UNSURE)

    @property
    def outlasts_its_work(self) -> bool:
        """Whether it is sure to keep the connection when its statement or transaction has ended."""
        return self.pinned or self.until in (Until.INSERT_ID_EXPIRES, Until.NEXT_STATEMENT)

    @property
    def can_be_left(self) -> bool:
        """Whether --leave-pinned applies to it. An advisory lock is per node, so two sessions could then hold one."""
        return self.outlasts_its_work and not self.takes_locks

    @property
    def why(self) -> str:
        if self.keep_reason is None:
            return ""
        if self.transaction_age is None:
            return self.keep_reason.why
        transaction = f"in a transaction for {self.transaction_age:.1f} s"
        return transaction if self.kind is Keeping.TRANSACTION else f"{self.keep_reason.why}, and {transaction}"

    @property
    def why_in_full(self) -> str:
        statement = self.keep_reason.statement if self.keep_reason else ""
        return f"{self.why}: {statement}" if statement else self.why

    def __str__(self) -> str:
        return f"session {self.id}: {self.user} from {self.client}, {self.age:.1f} s, {self.why_in_full}"


def count(sessions: Iterable[Session]) -> int:
    """The number of distinct sessions. The input has a session once for each connection that it keeps."""
    return len({(session.id, session.client) for session in sessions})


def whose(sessions: Sequence[Session]) -> str:
    """For example "8 sessions of app from 10.0.0.9, 10.0.0.10"."""
    users, hosts = sorted({s.user for s in sessions}), sorted({s.client.host for s in sessions})
    return f"{plural(count(sessions), 'session')} of {some(users, 3)} from {some(hosts, 3)}"


def lines_about(sessions: Sequence[Session], limit: int = 8) -> list[str]:
    """A line for each session or, if there are more than `limit`, a line for each reason."""
    if len(sessions) <= limit:
        return list(map(str, sessions))
    return [summary(group) for group in by_reason(sessions).values()]


def by_reason(sessions: Iterable[Session]) -> dict[KeepReason, list[Session]]:
    """The sessions grouped by why they keep their connection, the largest group first."""
    groups: dict[KeepReason, list[Session]] = {}
    for session in sessions:
        if session.keep_reason:
            groups.setdefault(session.keep_reason, []).append(session)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def summary(sessions: Iterable[Session]) -> str:
    """Which sessions keep a connection and why, as one sentence without a full stop."""
    parts = (
        f"{whose(group)}, {reason.why}{f' ({reason.statement})' if reason.statement else ''}"
        for reason, group in by_reason(sessions).items()
    )
    return some(parts, 3, "; ")
