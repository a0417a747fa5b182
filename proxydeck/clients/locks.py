"""Who blocks whom on a node: its transactions and lock waits as a tree, with each blocker above its victims."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.frame import NodeFrame, Table
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import age, number

# What a session can wait for, by the word in the column `waits_for`. The last is in no column, and is worked out here.
SCHEMA_CHANGE = "schema"
LOCK_KINDS = {
    "row": "a row lock",
    "table": "a table or metadata lock",
    "global": "the global read lock",
    SCHEMA_CHANGE: "the cluster to itself for a schema change",
}
# The users of a server's own threads. `system user` applies replicated transactions.
_REPLICATION_USER = "system user"
SYSTEM_USERS = (_REPLICATION_USER, "event_scheduler", "unauthenticated user")
# The commands of threads that replicate, or that belong to the server, whatever their user is.
_SYSTEM_COMMANDS = ("Binlog Dump", "Slave_", "Register ", "Daemon")
# A session that has been in its state for less than this may be a monitor's, such as another proxydeck's.
_POLLING_SECONDS = 3
_START = r"\s*(/\*.*?\*/\s*)?"
_LOCKS_GLOBALLY = re.compile(
    rf"{_START}(FLUSH\b.*\bREAD LOCK|BACKUP STAGE|LOCK INSTANCE|LOCK TABLES FOR BACKUP"
    r"|SET\s+(GLOBAL\s+|@@global\.)\w*read_only)",
    re.I | re.S,
)
_HELD = re.compile(r"wait|commit|certif|query end|free space", re.I)
_CHANGES_SCHEMA = re.compile(rf"{_START}(ALTER|CREATE|DROP|TRUNCATE|OPTIMIZE|RENAME)\s(?!TEMPORARY)", re.I | re.S)


class NodeSession(NamedTuple):
    """A session as the node itself lists it."""

    id: int
    user: str
    client: Address
    schema: str
    command: str
    # For how long it has been running its statement, or has been idle.
    seconds: int
    query: str
    # A key of LOCK_KINDS, or empty.
    waits_for: str
    transaction_seconds: int | None
    # What the server says that the thread is doing.
    state: str = ""

    @property
    def is_held(self) -> bool:
        """Whether its statement waits for a lock, for replication or for the disk, instead of working."""
        return bool(self.waits_for or (self.query and _HELD.search(self.state)))

    @property
    def lasted(self) -> int:
        """For how many seconds it has been in its present state, or in its transaction."""
        return max(self.seconds, self.transaction_seconds or 0)

    @property
    def is_idle(self) -> bool:
        return self.command == "Sleep" and not self.waits_for

    @property
    def is_system(self) -> bool:
        """Whether it is a replication thread, or another of the server's own."""
        return self.user in SYSTEM_USERS or self.command.startswith(_SYSTEM_COMMANDS)

    @property
    def is_taking_global_lock(self) -> bool:
        """Such a statement already blocks all writes while it is still waiting itself."""
        return _LOCKS_GLOBALLY.match(self.query) is not None

    @property
    def is_committing(self) -> bool:
        return re.match(rf"{_START}COMMIT\b", self.query, re.IGNORECASE) is not None

    @property
    def names_schema_change(self) -> bool:
        """Whether its statement is a schema change, which may still be waiting for a lock."""
        return _CHANGES_SCHEMA.match(self.query) is not None

    @property
    def is_changing_schema(self) -> bool:
        return not self.waits_for and self.names_schema_change

    @property
    def who(self) -> str:
        return "replication" if self.user == _REPLICATION_USER else f"{self.user}@{self.client.host}"

    @property
    def doing(self) -> str:
        if self.waits_for:
            return f"waits for {LOCK_KINDS[self.waits_for]}"
        return f"{'idle' if self.is_idle else 'running a statement'} for {age(self.seconds)}"


class ProxyClient(NamedTuple):
    """The client of a proxy that is using a node's session."""

    proxy: Address
    session: int
    address: Address


class LockRow(NamedTuple):
    node: Address
    session: NodeSession
    # 0 for a session that nothing known blocks. Its victims follow it, one level deeper.
    depth: int
    blocked_by: int | None
    # How many sessions wait for it, directly or behind others.
    blocks: int
    # The kind of lock for which its victims wait.
    holds: str
    # Whether the node does not tell who has the lock, and this session is only the most likely one.
    is_guess: bool
    # None if the session does not come through one of the proxies, or is not in use there.
    proxy_client: ProxyClient | None


def why_no_locks(node: NodeFrame) -> str | None:
    if catalog.NODE_SESSIONS in node.tables:
        return None
    return node.error or node.unavailable.get(catalog.NODE_SESSIONS) or "its locks have not been read"


def sessions_of(node: NodeFrame) -> Mapping[int, NodeSession]:
    return node.tables.get(catalog.NODE_SESSIONS, Table()).parse(read_sessions)


def busy_threads(node: NodeFrame) -> list[NodeSession]:
    """The threads that run a statement or have a transaction open. Those that wait come first, then the oldest."""
    busy = (each for each in sessions_of(node).values() if each.query or each.transaction_seconds is not None)
    return sorted(busy, key=lambda each: (not each.is_held, -each.seconds, each.id))


def stopping_change(snapshot: Snapshot, node: NodeFrame, waited: float) -> NodeSession | None:
    """The schema change that stops all commits, if one began no later than a wait of so many seconds did."""
    changes = (s for s in sessions_of(node).values() if s.is_changing_schema and s.seconds >= max(1, waited - 2))
    change = min(changes, key=lambda session: session.is_system, default=None)
    return change if change and snapshot.topology_at(node.address).schema_change_stops_commits else None


def lock_rows(snapshot: Snapshot, node: NodeFrame) -> list[LockRow]:
    """The sessions that block, wait or are in a transaction. The blocker with the most victims comes first."""
    sessions = sessions_of(node)
    waited = max((each.seconds for each in sessions.values() if each.is_held and not each.is_system), default=0)
    change = stopping_change(snapshot, node, waited)
    blockers, taker, guess = _blockers(snapshot, node, sessions, change)
    victims: dict[int, list[NodeSession]] = defaultdict(list)
    for waiter, blocker in blockers.items():
        victims[blocker].append(sessions[waiter])
    clients, listed = proxy_clients(snapshot, node.address), set()

    def branch(session: NodeSession, depth: int) -> Iterator[LockRow]:
        listed.add(session.id)
        own = sorted((each for each in victims[session.id] if each.id not in listed), key=lambda each: -each.seconds)
        # A deadlock is a circle, and a long queue can be a chain. The depth is limited to end both.
        below = [row for victim in own if depth < 50 for row in branch(victim, depth + 1)]
        holds = SCHEMA_CHANGE if session is change else own[0].waits_for if own else ""
        blocker, client = blockers.get(session.id), clients.get(session.client.port)
        yield LockRow(node.address, session, depth, blocker, len(below), holds, session is guess, client)
        yield from below

    shown = [s for s in sessions.values() if s.waits_for or victims[s.id] or s.transaction_seconds is not None]
    shown += [change] if change else []
    shown.sort(key=lambda session: (session.id in blockers, session is not taker))
    trees = [list(branch(session, 0)) for session in shown if session.id not in listed]
    trees.sort(
        key=lambda tree: (tree[0].session is not change, -len(tree), -(tree[0].session.transaction_seconds or 0))
    )
    return [row for tree in trees for row in tree]


def _blockers(
    snapshot: Snapshot, node: NodeFrame, sessions: Mapping[int, NodeSession], change: NodeSession | None
) -> tuple[dict[int, int], NodeSession | None, NodeSession | None]:
    """Who blocks each waiting session, who is taking the global lock, and which blocker is only a guess."""
    blockers = _listed_blockers(node, sessions)
    if change:
        # These hang in a commit or before one. Any who wait for their row locks are then its victims too.
        blockers = {s.id: change.id for s in sessions.values() if s.is_held and s is not change} | blockers
    unexplained = [s for s in sessions.values() if s.waits_for in ("table", "global") and s.id not in blockers]
    takers = (session for session in sessions.values() if session.is_taking_global_lock)
    if taker := max(takers, key=lambda session: session.seconds, default=None):
        blockers |= {waiter.id: taker.id for waiter in unexplained if waiter is not taker}
        unexplained = []
    guess = _likely_blocker(snapshot, sessions.values(), unexplained) if unexplained else None
    if guess:
        blockers |= {waiter.id: guess.id for waiter in unexplained}
    return blockers, taker, guess


def _listed_blockers(node: NodeFrame, sessions: Mapping[int, NodeSession]) -> dict[int, int]:
    return {
        waiter: blocker
        for name in (catalog.METADATA_WAITS, catalog.ROW_WAITS)
        for waiter, blocker in node.tables.get(name, Table()).parse(_read_waits).items()
        if waiter in sessions and blocker in sessions and sessions[waiter].waits_for
    }


def all_lock_rows(snapshot: Snapshot, nodes: Iterable[NodeFrame]) -> list[LockRow]:
    """The rows of several nodes. First comes what stops the others: a schema change, or blocked replication."""

    def urgency(rows: list[LockRow]) -> tuple[bool, bool, int]:
        is_changing = rows[0].holds == SCHEMA_CHANGE and not rows[0].session.is_system
        is_blocked = any(row.session.user == _REPLICATION_USER and row.session.waits_for for row in rows)
        return is_changing, is_blocked, rows[0].blocks

    by_node = filter(None, (lock_rows(snapshot, node) for node in nodes))
    return [row for rows in sorted(by_node, key=urgency, reverse=True) for row in rows]


def _likely_blocker(
    snapshot: Snapshot, sessions: Collection[NodeSession], waiters: Sequence[NodeSession]
) -> NodeSession | None:
    """The session that most probably has a lock that the node does not list.

    It must have been in its present state, or in its transaction, for as long as the others have waited. An
    application's idle connections are left out, since they are most probably in ProxySQL's pool. Of the rest, the
    last to have acted is taken, because the waiting begins soon after the lock is taken.
    """
    waited = max(waiter.seconds for waiter in waiters)
    pooled = {row.get("username") for p in snapshot.proxies for row in p.records("mysql_users", Layer.RUNTIME)}
    monitors = {proxy.variables().get("mysql-monitor_username") for proxy in snapshot.proxies}

    candidates = [
        session
        for session in sessions
        if not (session.waits_for or session.is_system or session.user in monitors)
        and session.lasted >= max(1, waited - 1)
        if not (session.user in pooled and session.is_idle and session.transaction_seconds is None)
    ]
    return min(candidates, key=lambda session: (session.lasted < _POLLING_SECONDS, session.lasted), default=None)


def proxy_clients(snapshot: Snapshot, node: Address) -> dict[int, ProxyClient]:
    """By the port from which the proxy has connected to the node."""
    return {
        number(row.get("l_srv_port")): ProxyClient(
            proxy.address, number(row.get("SessionID")), Address(row.get("cli_host") or "", number(row.get("cli_port")))
        )
        for proxy in snapshot.answering
        for row in proxy.records(catalog.SESSIONS)
        if row.get("l_srv_port") and (row.get("srv_host"), number(row.get("srv_port"))) == node
    }


def read_sessions(table: Table) -> Mapping[int, NodeSession]:
    sessions = (
        NodeSession(
            number(row.get("id")),
            row.get("user") or "",
            Address(row.get("cli_host") or "", number(row.get("cli_port"))),
            row.get("db") or "",
            row.get("command") or "",
            number(row.get("time_ms")) // 1000,
            row.get("info") or "",
            kind if (kind := row.get("waits_for") or "") in LOCK_KINDS else "",
            None if row.get("transaction_ms") is None else max(0, number(row.get("transaction_ms")) // 1000),
            row.get("state") or "",
        )
        for row in table.records()
    )
    return {session.id: session for session in sessions}


def _read_waits(table: Table) -> Mapping[int, int]:
    return {number(row.get("waiter")): number(row.get("blocker")) for row in table.records()}
