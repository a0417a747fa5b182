"""Reads one proxy: the cheap tables every time, and the others when they change or their timer runs out."""

import time
from collections.abc import Callable, Collection
from dataclasses import replace

from proxydeck import topology
from proxydeck.connect.link import EXTRA_SECONDS, Link, patience
from proxydeck.errors import LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.client_counts import WaitsFor
from proxydeck.model.frame import ProxyFrame, Row, Table
from proxydeck.model.monitor import Log, Timing
from proxydeck.model.proxy import Proxy
from proxydeck.model.sessions import PINNING, read_connections
from proxydeck.model.tables import catalog
from proxydeck.model.text import number
from proxydeck.observe import readings
from proxydeck.observe.client_counts import FROM_PROCESS_LIST, CountsReader, depends_on_settings
from proxydeck.observe.readings import Reading
from proxydeck.observe.tables import LARGE_MODULES, TableStore
from proxydeck.observe.usual_times import UsualTimes

# ProxySQL keeps this many checks of each node.
RING = 100
# In a large fleet the nodes share _CHECKS_KEPT checks, but each keeps the FEWEST_CHECKS that a verdict needs.
_CHECKS_KEPT, FEWEST_CHECKS = 6000, 8
# No table on a timer gets more than this share of the proxy's time.
_MAX_TIME_SHARE = 1 / 20
# Large tables get less. That delays only the sight of an edit in memory or on disk: a LOAD changes a checksum.
_LARGE_TIME_SHARE = 1 / 200
_CLOCK_EVERY = 60
# With the pool, the counts, the checksums and the checks, these make six statements in a steady refresh.
_SPARE_STATEMENTS = 2
# If the counts need the digests, those take the spare statements. That is for so many refreshes in a row at most.
_MOST_PUT_OFF = 2
# The counts of clients get a larger share, since the conditions depend on them.
_COUNTS_TIME_SHARE, _LONGEST_COUNTS_REST = 1 / 4, 5


class _TimedLink:
    """A link that knows since when an answer has been due, and how many it has asked for."""

    def __init__(self, link: Link, clock: Callable[[], float]) -> None:
        self.since: float | None = None
        self.asked = 0
        self._link = link
        self._clock = clock

    async def query(self, sql: str) -> Table:
        self.asked += 1
        self.since = self._clock() + EXTRA_SECONDS.get()
        try:
            return await self._link.query(sql)
        finally:
            self.since = None

    async def execute(self, sql: str) -> int:
        return await self._link.execute(sql)


class ProxyReader:
    def __init__(self, link: Link, address: Address, clock: Callable[[], float]) -> None:
        self._link = _TimedLink(link, clock)
        self._clock = clock
        self._store = TableStore(self._link)
        self._due: dict[Reading, float] = {}
        # The rows that are kept of each log, and when it was last read, on the proxy's clock.
        self._checks: dict[str, Table] = {}
        self._checks_read: dict[str, float] = {}
        self._kept_time = KeptTime()
        self._usual = UsualTimes(self._link, clock)
        self._counts = CountsReader(self._store, self._usual, clock)
        self._counts_due = 0.0
        self._costly_counts_in_a_row = 0
        self._was_short_of_connections = False
        self._checks_due = self._clock_due = 0.0
        self.frame = ProxyFrame(address)

    @property
    def waited(self) -> float:
        """Seconds for which the statement under way has had no answer."""
        since = self._link.since
        return 0.0 if since is None else max(0.0, self._clock() - since)

    @property
    def are_clients_giving_up(self) -> bool:
        return self._usual.giving_up.is_certain

    @property
    def may_clients_be_giving_up(self) -> bool:
        return self._usual.giving_up.is_possible

    @property
    def longest_gap(self) -> float:
        """The most seconds between two readings with which its clients can be judged at present."""
        return self._counts.longest_gap

    def expire(self) -> None:
        """Make the next read fetch every table."""
        self._due.clear()
        self._checks_due = 0.0

    def count_again(self) -> None:
        """Make the next read count the clients, however long that took the last time."""
        self._counts_due = min(self._counts_due, self._clock())

    async def read(self, wanted: Collection[Reading], counts_clients: bool) -> None:
        try:
            with patience(self._store.extra_seconds):
                await self._read(wanted, counts_clients)
        except (LinkError, StatementError) as error:
            # The proxy may come back restarted or upgraded, so everything is read again.
            self.expire()
            self._store.forget_errors()
            self._clock_due = 0.0
            self.frame = replace(self.frame, error=str(error), cause=error.cause)

    async def _read(self, wanted: Collection[Reading], counts_clients: bool) -> None:
        store = self._store
        if not self._clock_due:
            version = await self._link.query("SELECT @@version")
            self.frame = replace(self.frame, version=next((row[0] or "" for row in version.rows), ""))
        await store.read_schema(again=not self._clock_due)
        if not self._clock_due:
            await self._read_clock()
        await store.read(readings.POOL)
        at = self._clock()
        is_counted, is_first = counts_clients and at >= self._counts_due, not self._due
        asked = self._link.asked
        if is_counted:
            await self._count_clients(at)
        spare = self._spare_statements(for_counts=self._link.asked - asked)
        if spare and at >= self._clock_due:
            await self._read_clock()
            spare -= 1

        urgent = await self._urgent(wanted)
        for reading in dict.fromkeys([*urgent, *self._routine(wanted, spare)]):
            self._due[reading] = await self._timed(reading)
        if is_counted and is_first and depends_on_settings(self._so_far()):
            await self._count_clients(at)
            self._counts_due = at
        # The checks are read last, so that the check that caused a move is in the same frame as the move.
        if urgent or at >= self._checks_due:
            await self._read_checks()

        self._forget_unwanted(wanted)
        tables = {name: table for name, table in store.tables.items() if name not in FROM_PROCESS_LIST}
        if not counts_clients:
            tables.pop(catalog.WAITING_CLIENTS, None)
            tables.pop(catalog.CUT_TRANSACTIONS, None)
        if not is_counted:
            # Counters that were not read again would look as if nothing had happened.
            tables.pop(catalog.CLIENT_COUNTERS, None)
        tables |= {log: kept for log, kept in self._checks.items() if log in tables}
        self.frame = replace(self.frame, at=at, error=None, cause=None, tables=tables, unavailable=store.unavailable)

    async def _urgent(self, wanted: Collection[Reading]) -> list[Reading]:
        """The readings that were never made, or that the checksums or the pool show to be out of date."""
        store = self._store
        before = set(store.tables.get(catalog.CHECKSUMS, Table()).rows)
        await store.read(readings.CHECKSUMS)
        moved = {row[0] for row in store.tables.get(catalog.CHECKSUMS, Table()).rows if row not in before}
        urgent = [r for r in (*readings.CONFIGURATION, *wanted) if r not in self._due or moved.intersection(r.triggers)]
        if readings.RUNTIME_SERVERS not in urgent and self._so_far().pool_disagrees():
            urgent.append(readings.RUNTIME_SERVERS)
        return urgent

    def _forget_unwanted(self, wanted: Collection[Reading]) -> None:
        for reading in set(self._due).difference(readings.CONFIGURATION, wanted):
            del self._due[reading]
        for name in set(catalog.ON_REQUEST).difference(name for reading in wanted for name, _ in reading.selects):
            self._store.tables.pop(name, None)
        if LARGE_MODULES not in wanted:
            self._store.leave_out_large()

    async def _count_clients(self, at: float) -> None:
        started = time.monotonic()
        await self._counts.read(self._so_far(), at)
        # The first reading takes a statement for each table, and says nothing about the cost of the later ones.
        took = time.monotonic() - started if self._counts_due else 0
        self._counts_due = at + min(_LONGEST_COUNTS_REST, took / _COUNTS_TIME_SHARE)
        waiting = self._so_far().waiting_clients
        is_short = any(group.long_waiting and group.waits_for is WaitsFor.CONNECTION for group in waiting)
        if is_short and not self._was_short_of_connections:
            # This has the sessions read again, to show who has the connections.
            self._due.pop(readings.KEEPERS, None)
        self._was_short_of_connections = is_short

    def _spare_statements(self, *, for_counts: int) -> int:
        self._costly_counts_in_a_row = self._costly_counts_in_a_row + 1 if for_counts > 1 else 0
        return 0 if 0 < self._costly_counts_in_a_row <= _MOST_PUT_OFF else _SPARE_STATEMENTS

    async def _read_clock(self) -> None:
        """Measure the proxy's clock skew."""
        sent = self._clock()
        answer = await self._link.query(f"SELECT {readings.NOW}")
        skew = float(answer.rows[0][0] or sent) - (sent + self._clock()) / 2
        self.frame = replace(self.frame, skew=round(skew, 3))
        self._clock_due = sent + _CLOCK_EVERY

    def _routine(self, wanted: Collection[Reading], statements: int) -> list[Reading]:
        """The readings whose timer has run out and that fit in so many statements.

        Those for the screen come first. One without a timer is never put off, as an action may depend on it.
        """
        chosen = []
        for reading in (*self._most_overdue(wanted), *self._most_overdue(readings.CONFIGURATION)):
            if reading.statements <= statements or not reading.every:
                chosen.append(reading)
                statements -= reading.statements
        return chosen

    def _most_overdue(self, candidates: Collection[Reading]) -> list[Reading]:
        now = self._clock()
        due = [reading for reading in candidates if self._due.get(reading, 0.0) <= now]
        return sorted(due, key=lambda reading: self._due.get(reading, 0.0))[:1]

    async def _timed(self, reading: Reading) -> float:
        """Do the reading, and return the time at which it is due again."""
        started = time.monotonic()
        await self._store.read(reading)
        tables = self._store.tables
        if catalog.SESSIONS in dict(reading.selects) and catalog.SESSIONS in tables:
            tables[catalog.SESSIONS] = self._kept_time.stamp(tables[catalog.SESSIONS], self._clock())
        share = _LARGE_TIME_SHARE if self._store.extra_seconds and reading.triggers else _MAX_TIME_SHARE
        return self._clock() + max(reading.every, (time.monotonic() - started) / share)

    def _so_far(self) -> Proxy:
        return topology.interpret_proxy(replace(self.frame, tables=self._store.tables))

    async def _read_checks(self) -> None:
        """Read what is new in the logs of all the proxy's topologies, in one statement."""
        proxy, now = self._so_far(), self._clock() + self.frame.skew
        depth = max(FEWEST_CHECKS, min(RING, _CHECKS_KEPT // (len({row.address for row in proxy.pool}) or 1)))
        logs = {log: proxy.timing(kind) for kind in proxy.kinds for log in proxy.monitors[kind].logs}
        selects = tuple(self._new_rows(log, timing, now, depth) for log, timing in logs.items())
        due = await self._timed(Reading(selects, 0))
        self._checks_due = min(due, self._clock() + min(timing.interval for timing in logs.values()))
        for name, _ in selects:
            if fresh := self._store.tables.get(name):
                self._checks[name] = _merged(self._checks.get(name, Table()), fresh, depth)
                self._checks_read[name] = now

    def _new_rows(self, log: Log, timing: Timing, now: float, depth: int) -> tuple[str, str]:
        if last := self._checks_read.get(log.name):
            # A check is logged when it ends, under the time when it began.
            return readings.checks(log, min(last, now) - 2 * timing.timeout - 2)
        return readings.checks(log, 0) if depth == RING else readings.last_checks(log, now - depth * timing.interval)


def _merged(old: Table, fresh: Table, depth: int) -> Table:
    """The latest `depth` checks of each node. The same object as `old` if nothing is new."""
    if old.columns != fresh.columns:
        old = Table(fresh.columns)
    new = set(fresh.rows).difference(old.rows)
    if not new:
        return old
    host, port, start = map(fresh.columns.index, ("hostname", "port", "time_start_us"))
    counts: dict[Row, int] = {}
    kept = []
    for row in reversed([*old.rows, *sorted(new, key=lambda row: number(row[start]))]):
        node = row[host], row[port]
        counts[node] = counts.get(node, 0) + 1
        if counts[node] <= depth:
            kept.append(row)
    return Table(fresh.columns, tuple(reversed(kept)))


class KeptTime:
    """How long sessions have kept their connections. ProxySQL does not report it, so it is counted across readings."""

    def __init__(self) -> None:
        self._since: dict[object, float] = {}
        self._listed_since: dict[int, float] = {}

    def stamp(self, table: Table, at: float) -> Table:
        """The process list as read at `at`, with the columns `held_ms` and `listed_ms`."""
        if "SessionID" not in table.columns:
            return table
        keys: dict[int, object] = {}
        for session, connections in read_connections(table).items():
            # A pinned session still borrows connections of other hostgroups. Those must not restart the count.
            kept = [each for each in connections if each.flags & PINNING] or connections
            if kept:
                keys[session] = session, frozenset((each.hostgroup, each.flags & PINNING) for each in kept)
        self._since = {key: self._since.get(key, at) for key in keys.values()}
        ids = [number(row[table.columns.index("SessionID")]) for row in table.rows]
        self._listed_since = {session: self._listed_since.get(session, at) for session in ids}
        starts = ((self._since.get(keys.get(session), at), self._listed_since[session]) for session in ids)
        spans = ([str(round(1000 * (at - start))) for start in own] for own in starts)
        rows = tuple((*row, *own) for row, own in zip(table.rows, spans, strict=True))
        return Table((*table.columns, "held_ms", "listed_ms"), rows)
