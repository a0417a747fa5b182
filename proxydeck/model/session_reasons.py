"""Works out why each session keeps its connection, from the process list, the variables and the digests."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.config import PoolRow
from proxydeck.model.digests import Effect, SeenStatement
from proxydeck.model.frame import Record, Table
from proxydeck.model.sessions import (
    DETAILS_VARIABLE,
    LASTING,
    SLOW_REQUEST,
    BackendConnection,
    Details,
    Flag,
    Keeping,
    KeepReason,
    Session,
    Until,
    node_names,
    read_connections,
)
from proxydeck.model.text import listing, number

MULTIPLEXING = "mysql-multiplexing"
CONNECTION_DELAY = "mysql-connection_delay_multiplex_ms"
INSERT_DELAY = "mysql-auto_increment_delay_multiplex"
INSERT_TIMEOUT = "mysql-auto_increment_delay_multiplex_timeout_ms"
MORE_DETAILS = (
    f"After `proxydeck set {DETAILS_VARIABLE} 1`, ProxySQL shows whether a session is in a transaction or keeps "
    "an insert id, and lists every connection that a session keeps."
)
# ProxySQL looks for connections whose delay has run out about once a second.
EXPIRY_LAG = 1.5
# A user that has inserted within this many seconds is expected to do so again.
INSERTED_LATELY = 600

# The kinds of state on a node's connection: how to name each, and a word of the statement that creates it.
_STATE = {
    Flag.PREPARED_STATEMENT: ("PREPARE statement", "PREPARE "),
    Flag.LOCK_TABLES: ("LOCK TABLES", "LOCK TABLE"),
    Flag.TEMPORARY_TABLE: ("temporary table", "CREATE TEMPORARY"),
    Flag.GET_LOCK: ("GET_LOCK", "GET_LOCK("),
    Flag.SQL_LOG_BIN: ("sql_log_bin=0", "SQL_LOG_BIN"),
    Flag.FOUND_ROWS: ("SQL_CALC_FOUND_ROWS", "SQL_CALC_FOUND_ROWS"),
}
STATE_WORDS = tuple(word for _, word in _STATE.values())
_PINNED_BY = {
    Effect.SYSTEM_VARIABLE: (Keeping.DRIVER_QUERY, "a driver's start-up query"),
    Effect.UNPARSED_SET: (Keeping.UNPARSED_SET, "a SET that ProxySQL cannot parse"),
    Effect.USER_VARIABLE: (Keeping.STATE, "user variable"),
}
_BY_REQUESTS = Flag.GET_LOCK | Flag.FOUND_ROWS
_BY_INSERT_ID = (Until.INSERT_ID_EXPIRES, Until.NEXT_STATEMENT)
_TRANSACTION = KeepReason(Keeping.TRANSACTION, Until.WORK_ENDS, "in a transaction")
_RUNNING = KeepReason(Keeping.STATEMENT, Until.WORK_ENDS, "running a statement")
_INSERT_ID = KeepReason(Keeping.INSERT_ID, Until.INSERT_ID_EXPIRES, "keeping an insert id")
_WARNING = "kept after a warning, until its next statement"


@frozen(eq=False)
class SessionReasons:
    """One proxy's sessions, explained."""

    table: Table
    variables: Mapping[str, str]
    # Empty if the digests were not read, or have just been reset.
    statements: Sequence[SeenStatement]
    pool: Sequence[PoolRow]

    @property
    def insert_delay(self) -> int:
        return number(self.variables.get(INSERT_DELAY), 5)

    @property
    def insert_timeout(self) -> float:
        """Seconds after which the auto-increment delay runs out. 0 means that it has no time limit."""
        return number(self.variables.get(INSERT_TIMEOUT), 10_000) / 1000

    @property
    def has_details(self) -> bool:
        return number(self.variables.get(DETAILS_VARIABLE)) > 0

    @property
    def has_unlisted(self) -> bool:
        """Whether more connections are in use than the process list shows, as happens without details."""
        listed = sum(map(len, self.table.parse(read_connections).values()))
        return not self.has_details and self.connected > 0 and sum(row.used for row in self.pool) > listed

    @property
    def details_would_help(self) -> bool:
        """Whether turning the details on would explain a session, or list a connection that is not shown."""
        return self.has_unlisted or any(own[0].until is Until.UNSURE and own[0].idle for own in self.by_session)

    @property
    def connected(self) -> int:
        """How many sessions the proxy has. 0 if none of them was read."""
        rows = self.table.rows
        return max(len(rows), number(self.table.record(rows[0]).get("connected"))) if rows else 0

    @cached_property
    def locking_users(self) -> set[str]:
        return {seen.user for seen in self.statements if "GET_LOCK(" in seen.text.upper()}

    @cached_property
    def connected_users(self) -> dict[str, bool]:
        """The users that have a session, and for each whether it is known to stay connected, as a pool does."""
        users: dict[str, bool] = {}
        for row in self.table.records():
            user, known_ms = row.get("user") or "", max(number(row.get("time_ms")), number(row.get("listed_ms")))
            users[user] = users.get(user, False) or known_ms >= 1000 * LASTING
        return users

    def inserting_users(self, since: float, hostgroup: int | None = None) -> set[str]:
        """The users whose sessions may keep an insert id at any moment, because they have inserted since that time."""
        inserts = (seen for seen in self.statements if self.insert_delay and seen.is_insert and seen.last_seen >= since)
        return {seen.user for seen in inserts if hostgroup is None or seen.may_go_to(hostgroup)}

    @cached_property
    def effects(self) -> Mapping[SeenStatement, Effect]:
        """The statements that pin a session through a variable, unless a rule prevents it."""
        listed = self.variables.get("mysql-keep_multiplexing_variables", "tx_isolation,transaction_isolation,version")
        harmless = listed.lower().replace(",", " ").split()
        return {seen: effect for seen in self.statements if (effect := seen.effect(harmless))}

    @cached_property
    def by_session(self) -> Sequence[Sequence[Session]]:
        """For each session, one entry per connection that it keeps, the hardest to free first.

        A session with no connection has one entry.
        """
        connections = self.table.parse(read_connections)
        return [
            sorted(self._sessions(row, connections[number(row.get("SessionID"))]), key=_hardest_first)
            for row in self.table.records()
        ]

    def _sessions(self, row: Record, connections: Sequence[BackendConnection]) -> Iterator[Session]:
        session = _as_listed(row)
        if not connections:
            yield session
        kept_seconds = max(session.age, number(row.get("held_ms")) / 1000)
        in_transaction = any(each.details and each.details.transaction_age is not None for each in connections)
        for connection in connections:
            reason, details = self._keep_reason(session, connection), connection.details
            # A session that stays connected keeps inserting, so each insert id that runs out is followed by a new one.
            keeps_inserting = bool(details and details.insert_id_statements and details.session_age >= LASTING)
            lasting = kept_seconds >= LASTING or (keeps_inserting and reason.until in _BY_INSERT_ID)
            age = max(kept_seconds, details.session_age if details else 0)
            yield session._replace(
                hostgroup=connection.hostgroup,
                node=connection.node if connection.current else self._node_name(connection),
                keep_reason=reason,
                in_transaction=in_transaction if details else None,
                transaction_age=details.transaction_age if details else None,
                lasting=lasting,
                staying=lasting and (age >= SLOW_REQUEST or not connection.flags & _BY_REQUESTS),
                takes_locks=session.user in self.locking_users or any(c.flags & Flag.GET_LOCK for c in connections),
            )

    def _node_name(self, connection: BackendConnection) -> Address:
        """The node as mysql_servers names it, or its IP address if the name cannot be found."""
        if known := self.table.parse(node_names).get(connection.node):
            return known
        rows = [row for row in self.pool if row.hostgroup == connection.hostgroup]
        used = [row.address for row in rows if row.used and row.address.port == connection.node.port]
        listed = any(row.address == connection.node for row in rows)
        return used[0] if len(used) == 1 and not listed else connection.node

    def _keep_reason(self, session: Session, connection: BackendConnection) -> KeepReason:
        if session.command == "Fast forward":
            return KeepReason(Keeping.FAST_FORWARD, Until.DISCONNECT, "pinned by fast_forward")
        key = session.user, connection.flags
        if key not in self._pins:
            self._pins[key] = self._pin(*key)
        if pin := self._pins[key]:
            return pin
        running = connection.current and not session.idle
        if connection.details:
            return _from_details(connection.details, connection.flags, running)
        return self._inferred(session, connection, running)

    @cached_property
    def _pins(self) -> dict[tuple[str, int], KeepReason | None]:
        """A cache for `_pin`, because thousands of sessions share a few users and flags."""
        return {}

    def _pin(self, user: str, flags: int) -> KeepReason | None:
        if state := [words for flag, words in _STATE.items() if flags & flag]:
            own = (s.short for s in self.statements if s.user == user and state[0][1] in s.text.upper())
            why = f"pinned by {listing(name for name, _ in state)}"
            return KeepReason(Keeping.STATE, Until.DISCONNECT, why, next(own, ""))
        if flags & Flag.USER_VARIABLE:
            return self._pin_by_variable(user, by_set=bool(flags & Flag.NO_MULTIPLEX))
        if flags & (Flag.NO_MULTIPLEX | Flag.NO_MULTIPLEX_HG):
            source = "its hostgroup" if flags & Flag.NO_MULTIPLEX_HG else "a query rule"
            why = f"pinned because {source} turns multiplexing off"
            return KeepReason(Keeping.MULTIPLEXING_OFF, Until.DISCONNECT, why)
        if self.variables.get(MULTIPLEXING) == "false":
            return KeepReason(Keeping.MULTIPLEXING_OFF, Until.MULTIPLEXING, f"pinned because {MULTIPLEXING} is off")
        if number(self.variables.get(CONNECTION_DELAY)) > 1:
            why = f"kept between statements by {CONNECTION_DELAY}"
            return KeepReason(Keeping.MULTIPLEXING_OFF, Until.MULTIPLEXING, why)
        return None

    def _pin_by_variable(self, user: str, *, by_set: bool) -> KeepReason:
        """Why a session with the USER_VARIABLE flag is pinned.

        The flag has three possible causes. A SET also turns multiplexing off, and the digests narrow it down further.
        """
        found: dict[Effect, SeenStatement] = {}
        for seen, effect in self.effects.items():
            if seen.user == user and seen.is_set == by_set:
                found.setdefault(effect, seen)
        if len(found) == 1:
            [(effect, seen)] = found.items()
            kind, cause = _PINNED_BY[effect]
            return KeepReason(kind, Until.DISCONNECT, f"pinned by {cause}", seen.short)
        _, cause = _PINNED_BY[Effect.UNPARSED_SET if by_set else Effect.SYSTEM_VARIABLE]
        why = f"pinned by {cause} or a user variable; ProxySQL does not tell which"
        return KeepReason(Keeping.UNKNOWN, Until.DISCONNECT, why, " or ".join(seen.short for seen in found.values()))

    def _inferred(self, session: Session, connection: BackendConnection, running: bool) -> KeepReason:
        """The likely reason when there are no details.

        A transaction and an insert id then look the same, so the statements that the user has run are used as a hint.
        """
        (inserting, transacting), flags = self._habits, connection.flags
        # The id is kept on the connection that ran the INSERT, and so never in a hostgroup that gets none.
        inserts_there = any(seen.may_go_to(connection.hostgroup) for seen in inserting.get(session.user, ()))
        # An insert id does not run out while a warning is kept too.
        expired = not (running or flags & Flag.HAS_WARNINGS) and 0 < self.insert_timeout < session.age - EXPIRY_LAG
        may_keep_id = self.insert_delay > 0 and not expired and (inserts_there or not self.statements)
        until = Until.UNSURE if may_keep_id else Until.WORK_ENDS
        if running:
            return _RUNNING._replace(until=until)
        if flags & Flag.HAS_SAVEPOINT:
            return _TRANSACTION._replace(until=until)
        if flags & Flag.HAS_WARNINGS:
            return KeepReason(Keeping.WARNING, until, _WARNING)
        if not may_keep_id:
            return KeepReason(Keeping.TRANSACTION, until, "idle, probably in a transaction")
        if self.statements and session.user not in transacting:
            return KeepReason(Keeping.INSERT_ID, until, "idle, probably keeping an insert id")
        why = "in a transaction or keeping an insert id; ProxySQL does not tell which"
        return KeepReason(Keeping.UNKNOWN, until, why)

    @cached_property
    def _habits(self) -> tuple[dict[str, list[SeenStatement]], set[str]]:
        """The statements that may insert, by user, and the users that use transactions."""
        inserting: dict[str, list[SeenStatement]] = {}
        for seen in (seen for seen in self.statements if seen.is_insert or seen.is_call):
            inserting.setdefault(seen.user, []).append(seen)
        return inserting, {seen.user for seen in self.statements if seen.begins_or_ends_transaction}

    @property
    def may_keep_insert_ids(self) -> bool:
        """Whether any session could be keeping an insert id."""
        return self.insert_delay > 0 and (bool(self._habits[0]) or not self.statements)


def _from_details(details: Details, flags: int, running: bool) -> KeepReason:
    """Why a connection that is not pinned is kept, according to ProxySQL's details."""
    if flags & Flag.HAS_WARNINGS and not running and details.transaction_age is None:
        # The insert id cannot run out while the warning is kept, and it sends the next statement to this connection.
        until = Until.NEXT_STATEMENT if details.insert_id_statements else Until.NOTHING
        return KeepReason(Keeping.WARNING, until, _WARNING)
    if details.insert_id_statements:
        return _INSERT_ID
    if details.transaction_age is not None:
        return _TRANSACTION
    if running:
        return _RUNNING
    why = "kept until its next statement; ProxySQL does not tell why"
    return KeepReason(Keeping.UNKNOWN, Until.NEXT_STATEMENT, why)


def _hardest_first(session: Session) -> int:
    return list(Until).index(session.until)


def _as_listed(row: Record) -> Session:
    """The session, as far as the process list alone describes it."""
    return Session(
        number(row.get("SessionID")),
        row.get("user") or "",
        row.get("db") or "",
        Address(row.get("cli_host") or "", number(row.get("cli_port"))),
        number(row.get("hostgroup"), -1),
        None,
        row.get("command") or "",
        number(row.get("time_ms")) / 1000,
        row.get("info") or "",
    )
