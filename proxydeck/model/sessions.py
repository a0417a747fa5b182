"""A client's session, with the reason why it keeps a backend connection."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.text import plural, some

# A session that has kept a connection for this many seconds is not just running one short request.
LASTING = 1.0
# A web request often takes a lock or counts found rows, and ProxySQL then pins its session until the request ends. So
# such a pin counts as one that stays only after this many seconds.
SLOW_REQUEST = 5.0
# A session that has been idle for this many seconds is not expected to run a statement soon.
DORMANT = 10.0


class Keeping(str, Enum):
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

    def __str__(self) -> str:
        return self.value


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


# How many seconds an action waits for sessions, unless it is told otherwise.
DEFAULT_TIMEOUT = 30.0
