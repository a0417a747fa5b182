"""Holds a proxy's statements against their digests, to tell a blocked one from a long report and find one that fails.

The digests are costly, so they are read only on a sign of trouble. A frame gets only the result of the comparison.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from proxydeck.clients import run_times
from proxydeck.clients.query_counts import QueryCounts, QueryTotal
from proxydeck.connect.link import Link
from proxydeck.model import client_counts as counts
from proxydeck.model.client_counts import Pace, RecentError, WaitsFor
from proxydeck.model.frame import Cell, Record, Row, Table
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.text import number
from proxydeck.observe import readings
from proxydeck.observe.habits import FEWEST_RUNS, LONGEST_GAP, LONGEST_LAG, SILENT_SECONDS, Habits, Sighting
from proxydeck.observe.tables import TableStore
from proxydeck.observe.waits import delays_are_long
from proxydeck.rules.digest_text import shape

# The seconds between two readings of the digests: while something is wrong, while clients give up, and otherwise.
_SOON, _IN_BETWEEN, _LATER = 0.9, 5, 30
# While more statements are slow or one lingers, a quiet application takes several readings to show what is wrong.
_WHILE_UNCLEAR = (_SOON, _SOON, 2, 2, 2, 2)
_TIME_SHARE = 1 / 20
_LATE = (Pace.OVERDUE, Pace.STOPPED)
# A statement lingers if two readings within this many seconds find it running.
_LINGERING_SECONDS = 3
# For one that is not known to be rare, the digests are read again only after this many seconds.
_MUCH_LATER = 600
_COUNTS = readings.query_counts(every=0)
_DIGESTS = replace(_COUNTS, selects=(*_COUNTS.selects, (run_times.COMMANDS, run_times.SELECT)))
_WRITES = re.compile(r"(insert|update|delete|replace|load)\b|.*\bfor update\b")
_WAITING_KEY = ("hostgroup", "srv_host", "srv_port", "username", "waits_for", "pace", "digest_text", "usual_us")
_SLOWED_COLUMNS = ("username", "hostgroup", "digest_text", "mean_us", "usual_us")

_FAILING_COLUMNS = ("username", "errno", "hostgroup", "digest", "digest_text")
# Errors and digests are not read at the same moment, so their counts may be this share apart, and their times this
# many seconds.
_SHARE_APART, _SECONDS_APART = 0.3, 2


class UsualTimes:
    def __init__(self, link: Link, clock: Callable[[], float]) -> None:
        self._store, self._clock = TableStore(link), clock
        self._habits = Habits()
        self._counters: Mapping[str, int] = {}
        self._read_at = self._may_read_at = self._gave_up_at = -float("inf")
        # How many readings in a row have shown nothing wrong.
        self._in_vain = 0
        # The errors for which a statement has been looked for, each with the row of the one that was found.
        self._traced: dict[tuple[str, int, int], Row | None] = {}
        self._is_slower = False
        # By user and text: when each running statement was last seen, and since when every look has found it,
        # with the session in which the first did.
        self._seen_at: dict[tuple[Cell, Cell], float] = {}
        self._running_since: dict[tuple[Cell, Cell], tuple[float, Cell]] = {}

    @property
    def are_giving_up(self) -> bool:
        return self._clock() - self._gave_up_at < SILENT_SECONDS

    @property
    def are_suffering(self) -> bool:
        return self.are_giving_up or self._is_slower

    @property
    def _is_fresh(self) -> bool:
        return self._clock() - self._read_at <= LONGEST_GAP

    async def compare(
        self, proxy: Proxy, running: Table, counters: Mapping[str, int], rises: Mapping[str, int]
    ) -> dict[str, Table]:
        """The waiting clients, and the slowed and failing statements. `rises` are the counters' since the last call."""
        latest = self._habits.latest
        if (shown := QueryCounts.of(proxy)) and not (latest and shown.at <= latest.at):
            # Digests that were read for another purpose serve as well. They are as old as the last call's counters.
            self._take(shown)
        self._counters = counters
        has_discarded = rises.get(counts.DISCARDED, 0) > rises.get(counts.RESET, 0)
        if has_discarded and proxy.counts_broken_off:
            self._gave_up_at = self._clock()
        may_give_up, lingering = has_discarded or self.are_giving_up, self._lingering(running)
        self._is_slower = _has_more_slow_statements(counters, rises)
        looks_at_all = may_give_up or self._is_slower or (self._is_fresh and self._habits.has_stuck)
        chosen = (
            row
            for row in running.records()
            if looks_at_all or _is_notable(row) or row in lingering or self._is_watched(row)
        )
        rows = [(row, shape(row["info"] or "")) for row in chosen]
        if self._is_due(rows, may_give_up=may_give_up, lingers=bool(lingering)):
            await self._read(proxy)
        await self._trace_errors(proxy)
        return {
            catalog.FAILING_STATEMENTS: Table(_FAILING_COLUMNS, tuple(filter(None, self._traced.values()))),
            catalog.WAITING_CLIENTS: self._waiting(proxy, rows),
            catalog.SLOWED_STATEMENTS: Table(_SLOWED_COLUMNS, tuple(self._slowed())),
        }

    def _is_watched(self, row: Record) -> bool:
        """Whether the last reading of the digests was made while this statement was being found."""
        return self._running_since[row["user"], row["info"]][0] < self._read_at

    def _lingering(self, running: Table) -> list[Record]:
        """The statements that are found running more often than their usual time explains, whatever their age."""
        now = self._clock()
        before = {key: at for key, at in self._seen_at.items() if now - at <= _LINGERING_SECONDS}
        young = {(row["user"], row["info"]): row for row in running.records() if not _is_notable(row)}
        present = {(row["user"], row["info"]): row["session"] for row in running.records()}
        self._seen_at = before | dict.fromkeys(present, now)
        self._running_since = {key: self._running_since.get(key, (now, session)) for key, session in present.items()}

        def is_unexplained(user: Cell, text: Cell) -> bool:
            habit = self._habits.of(user, shape(text or ""))
            return bool(habit and habit.is_rare) or now - self._read_at >= _MUCH_LATER

        return [row for key, row in young.items() if key in before and is_unexplained(*key)]

    async def _trace_errors(self, proxy: Proxy) -> None:
        """Look once for the statement behind each error that has come several times."""
        errors = [error for error in proxy.recent_errors if error.nodes and error.times >= FEWEST_RUNS]
        # An error that has stopped may come back from another statement.
        self._traced = {error.key: self._traced[error.key] for error in errors if error.key in self._traced}
        if len(self._traced) == len({error.key for error in errors}):
            return
        if not (self._habits.latest and proxy.now - self._habits.latest.at <= LONGEST_GAP / 4):
            if self._clock() < max(self._may_read_at, self._read_at + _IN_BETWEEN):
                return
            await self._read(proxy)
        for error in errors:
            found = failing_statement(error, self._habits.latest) if self._habits.latest else None
            self._traced[error.key] = self._traced.get(error.key) or found

    def _is_due(self, rows: Sequence[tuple[Record, str]], *, may_give_up: bool, lingers: bool) -> bool:
        is_late = any(number(row["long_waiting"]) or (may_give_up and _has_run(row)) for row, words in rows if words)
        habits = (self._habits.of(row["user"], words) for row, words in rows)
        is_late = is_late or any(habit.has_stopped or habit.is_crawling for habit in habits if habit)
        if not (is_late or lingers or self.are_suffering):
            return False
        is_wrong = any(self._pace(row, words) in _LATE for row, words in rows) or any(self._slowed())
        rest = _SOON if is_wrong else _IN_BETWEEN if self.are_giving_up else _LATER
        if (self._is_slower or lingers) and self._in_vain < len(_WHILE_UNCLEAR):
            rest = min(rest, _WHILE_UNCLEAR[self._in_vain])
        return self._clock() >= max(self._may_read_at, self._read_at + rest)

    async def _read(self, proxy: Proxy) -> None:
        started = time.monotonic()
        self._in_vain = 0 if self._clock() - self._read_at >= _LATER else self._in_vain
        await self._store.read(_DIGESTS)
        self._read_at = self._clock()
        self._may_read_at = self._read_at + (time.monotonic() - started) / _TIME_SHARE
        is_readable = not self._store.unavailable and proxy.variables().get("mysql-query_digests") != "false"
        if is_readable and (latest := QueryCounts.of(proxy.with_tables(self._store.tables))):
            self._take(latest)
        else:
            self._habits.forget_readings()
        self._in_vain = 0 if any(self._slowed()) else self._in_vain + 1

    def _take(self, latest: QueryCounts) -> None:
        spread = run_times.RunTimes.of(self._store.tables.get(run_times.COMMANDS, Table()))
        self._habits.take(latest, self._counters, spread)

    def _pace(self, row: Record, words: str) -> Pace:
        since, session = self._running_since[row["user"], row["info"]]
        age = number(row["time_ms"]) / 1000
        run = Sighting(age, self._clock() - since, self._read_at - since, session == row["session"])
        return self._habits.pace(row["user"], words, run, is_fresh=self._is_fresh)

    def _with_own_age(self, row: Record) -> Record:
        """The row of a statement that has stopped, with the time that we have seen it run while its age lags."""
        age, seen = number(row["time_ms"]) / 1000, self._clock() - self._running_since[row["user"], row["info"]][0]
        return {**row, "time_ms": f"{1000 * max(age, min(seen, LONGEST_LAG)):.0f}"}

    def _waiting(self, proxy: Proxy, rows: Sequence[tuple[Record, str]]) -> Table:
        groups: dict[Row, list[Record]] = {}
        are_delays_long = any(row["command"] == "Delay" for row, _ in rows) and delays_are_long(proxy)
        for row, words in rows:
            habit, kind = self._habits.of(row["user"], words), _kind(row["command"], words)
            pace = Pace.OVERDUE if kind is WaitsFor.DELAY and are_delays_long else self._pace(row, words)
            is_suspect = pace in _LATE or (self.are_giving_up and pace is not Pace.USUAL and _has_run(row))
            is_held_back = kind is WaitsFor.CONNECTION or (kind is WaitsFor.DELAY and _has_run(row))
            if number(row["long_waiting"]) or is_held_back or is_suspect:
                history = (habit.text, f"{habit.usual_at(pace) * 1e6:.0f}") if habit else (None, None)
                place = row["hostgroup"], row["srv_host"], row["srv_port"], row["user"]
                aged = self._with_own_age(row) if pace is Pace.STOPPED else row
                groups.setdefault((*place, kind.value, pace.value, *history), []).append(aged)

        def figures(own: Sequence[Record]) -> Row:
            sums = (sum(number(row[column]) for row in own) for column in ("total", "long_waiting"))
            return tuple(map(str, (*sums, max(number(row["time_ms"]) for row in own))))

        found = tuple((*key, *figures(own)) for key, own in groups.items())
        return Table((*_WAITING_KEY, "total", "long_waiting", "time_ms"), found)

    def _slowed(self) -> Iterator[Row]:
        for each in self._habits.slowed() if self._clock() - self._read_at <= SILENT_SECONDS else ():
            yield each.user, str(each.hostgroup), each.statement, f"{each.mean * 1e6:.0f}", f"{each.usual * 1e6:.0f}"


def _has_run(row: Record) -> bool:
    return number(row["time_ms"]) >= 1000 * counts.SHORT_WAIT


def _is_notable(row: Record) -> bool:
    """One without a statement waits for a connection, or is delayed."""
    return _has_run(row) or not row["info"]


def _has_more_slow_statements(counters: Mapping[str, int], rises: Mapping[str, int]) -> bool:
    """Whether their share is over twice what it has been since ProxySQL started."""
    slow, ended = rises.get(counts.SLOW, 0), rises.get(counts.STATEMENTS, 0)
    return slow > 0 and slow * counters[counts.STATEMENTS] > 2 * ended * (counters[counts.SLOW] - slow)


def _kind(command: str | None, words: str) -> WaitsFor:
    if command in ("Connect", "Delay"):
        return WaitsFor.CONNECTION if command == "Connect" else WaitsFor.DELAY
    if words.split()[:1] == ["commit"]:
        return WaitsFor.COMMIT
    return WaitsFor.WRITE if _WRITES.match(words) else WaitsFor.READ


def failing_statement(error: RecentError, digests: QueryCounts) -> Row | None:
    """The row for an error that exactly one digest fits. ProxySQL counts the two apart, but with the same times."""
    fitting = {
        key.digest: total.text
        for key, total in digests.totals.items()
        if (key.user, key.hostgroup) == (error.user, error.hostgroup) and _fits(total, error)
    }
    return (error.user, str(error.errno), str(error.hostgroup), *fitting.popitem()) if len(fitting) == 1 else None


def _fits(total: QueryTotal, error: RecentError) -> bool:
    """It has never had a row, and it began when the error did and has run about as often."""
    pace = error.times / max(1, error.last_seen - error.first_seen)
    due = error.times + pace * (total.last_seen - error.last_seen)
    began_with_it = abs(total.first_seen - error.first_seen) <= _SECONDS_APART
    return not total.rows and began_with_it and abs(total.times - due) <= max(pace, _SHARE_APART * due)
