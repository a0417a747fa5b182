"""Holds a proxy's statements against their digests, to tell a blocked one from a long report and find one that fails.

The digests are costly, so they are read only on a sign of trouble. A frame gets only the result of the comparison.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from proxydeck.clients import run_times
from proxydeck.clients.query_counts import QueryCounts
from proxydeck.connect.link import Link
from proxydeck.model import client_counts as counts
from proxydeck.model.client_counts import Pace, WaitsFor
from proxydeck.model.frame import Record, Row, Table
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.text import number
from proxydeck.observe import readings
from proxydeck.observe.failing_statements import FailingStatements
from proxydeck.observe.giving_up import GivingUp
from proxydeck.observe.habits import LONGEST_GAP, LONGEST_LAG, SILENT_SECONDS, Habits, Sighting
from proxydeck.observe.sightings import Sightings
from proxydeck.observe.tables import TableStore
from proxydeck.observe.waits import delays_are_long
from proxydeck.rules.digest_text import shape

# The seconds between two readings of the digests: while something is wrong, while clients give up, and otherwise.
_SOON, _IN_BETWEEN, _LATER = 0.9, 5, 30
# While more statements are slow or one lingers, a quiet application takes several readings to show what is wrong.
_WHILE_UNCLEAR = (0.25, 0.25, 0.25, 0.25, 0.25, 2, 2, 2)
# The readings take this share of the time at most. What was unused in so many seconds is saved for a short watch.
_TIME_SHARE, _SAVED_SECONDS = 1 / 20, 10
_LATE = (Pace.OVERDUE, Pace.STOPPED)
# For a lingering statement that is not known to be rare, the digests are read again only after this many seconds.
_MUCH_LATER = 600
_COUNTS = readings.query_counts(every=0)
_DIGESTS = replace(_COUNTS, selects=(*_COUNTS.selects, (run_times.COMMANDS, run_times.SELECT)))
# With their columns known, even the first reading has these tables in one statement.
_COLUMNS = {**readings.QUERY_COUNTS_COLUMNS, run_times.COMMANDS: run_times.COLUMNS}
_WRITES = re.compile(r"(insert|update|delete|replace|load)\b|.*\bfor update\b")
_WAITING_KEY = ("hostgroup", "srv_host", "srv_port", "username", "waits_for", "pace", "digest_text", "usual_us")
_SLOWED_COLUMNS = ("username", "hostgroup", "digest_text", "mean_us", "usual_us")


class UsualTimes:
    def __init__(self, link: Link, clock: Callable[[], float]) -> None:
        self._store = TableStore(link, {name: Table(columns) for name, columns in _COLUMNS.items()})
        self._clock = clock
        self._habits = Habits()
        self._counters: Mapping[str, int] = {}
        self._looked_at = self._read_at = self._may_read_at = -float("inf")
        # How many readings in a row have shown nothing wrong.
        self._in_vain = 0
        self._failing = FailingStatements()
        self._is_slower = False
        self._sightings = Sightings()
        self.giving_up = GivingUp(clock)

    @property
    def are_suffering(self) -> bool:
        return self.giving_up.is_certain or self._is_slower

    @property
    def _is_fresh(self) -> bool:
        return self._clock() - self._read_at <= LONGEST_GAP

    async def compare(
        self, proxy: Proxy, running: Table | None, counters: Mapping[str, int], rises: Mapping[str, int]
    ) -> dict[str, Table]:
        """The waiting clients, and the slowed and failing statements.

        `running` is None if the process list was not read. `rises` are the counters' since the last call.
        """
        self._failing.note(proxy.all_recent_errors, self._clock())
        latest = self._habits.latest
        if (shown := QueryCounts.of(proxy)) and not (latest and shown.at <= latest.at):
            # Digests that were read for another purpose serve as well. They are as old as the last call's counters.
            self._take(shown)
        self._counters, found = counters, running.records() if running else ()
        if running is None:
            self._sightings.forget()
        self._looked_at = self._clock()
        self._sightings.take(found, self._looked_at, counters.get(counts.DISCARDED, 0))
        if has_discarded := rises.get(counts.DISCARDED, 0) > rises.get(counts.RESET, 0):
            self.giving_up.note_discards(are_proof=proxy.counts_broken_off)
        may_give_up, lingering = has_discarded or self.giving_up.is_certain, list(filter(self._lingers, found))
        self._is_slower = _has_more_slow_statements(counters, rises)
        looks_at_all = may_give_up or self._is_slower or (self._is_fresh and self._habits.has_stuck)
        chosen = (row for row in found if looks_at_all or _is_notable(row) or row in lingering or self._is_watched(row))
        rows = [(row, shape(row["info"] or "")) for row in chosen]
        if self._is_due(rows, may_give_up=may_give_up, lingers=bool(lingering)) or (
            self._clock() >= self._may_read_at
            and self.giving_up.has_new_lead(self._sightings, self._habits, counters.get(counts.DISCARDED, 0))
        ):
            await self._read(proxy)
        await self._trace_errors(proxy)
        self.giving_up.forget_if_over()
        return {
            catalog.FAILING_STATEMENTS: self._failing.table(proxy.now),
            catalog.WAITING_CLIENTS: self._waiting(proxy, rows),
            catalog.SLOWED_STATEMENTS: Table(_SLOWED_COLUMNS, tuple(self._slowed())),
        }

    def _is_watched(self, row: Record) -> bool:
        """Whether the last reading of the digests was made while this statement was being found."""
        return self._sightings.streak(row).at < self._read_at

    def _lingers(self, row: Record) -> bool:
        """Whether the statement is found running more often than its usual time explains, or may be given up on."""
        if self.giving_up.is_possible and row["srv_host"]:
            return True
        if _is_notable(row) or not self._sightings.was_found_before(row):
            return False
        habit = self._habits.of(row["user"], shape(row["info"] or ""))
        return bool(habit and habit.is_rare) or self._clock() - self._read_at >= _MUCH_LATER

    async def _trace_errors(self, proxy: Proxy) -> None:
        now, latest = self._clock(), self._habits.latest
        if self._failing.wants_comparing(now) and now >= max(self._may_read_at, self._read_at + _SOON / 2):
            await self._read(proxy)
        elif self._failing.has_untraced and not (latest and proxy.now - latest.at <= LONGEST_GAP / 4):
            if now < max(self._may_read_at, self._read_at + _IN_BETWEEN):
                return
            await self._read(proxy)
        if self._failing.has_untraced:
            self._failing.trace(self._habits.latest)

    def _is_due(self, rows: Sequence[tuple[Record, str]], *, may_give_up: bool, lingers: bool) -> bool:
        is_late = any(number(row["long_waiting"]) or (may_give_up and _has_run(row)) for row, words in rows if words)
        habits = (self._habits.of(row["user"], words) for row, words in rows)
        is_late = is_late or any(habit.has_stopped or habit.is_crawling for habit in habits if habit)
        if not (is_late or lingers or self.are_suffering):
            return False
        paces = (self._pace(row, words) for row, words in rows)
        is_wrong = self.giving_up.statements or any(pace in _LATE for pace in paces) or any(self._slowed())
        rest = _SOON if is_wrong else _IN_BETWEEN if self.giving_up.is_certain else _LATER
        if (self._is_slower or lingers) and self._in_vain < len(_WHILE_UNCLEAR):
            rest = min(rest, _WHILE_UNCLEAR[self._in_vain])
        if any(self._may_have_resumed(row, words) for row, words in rows):
            rest = 0
        return self._clock() >= max(self._may_read_at, self._read_at + rest)

    def _may_have_resumed(self, row: Record, words: str) -> bool:
        """Whether the statement was silent at a reading just before this run began. It may only come in bursts."""
        habit, since = self._habits.of(row["user"], words), self._looked_at - self._read_at
        return bool(habit and habit.has_stopped) and number(row["time_ms"]) / 1000 < since < LONGEST_LAG

    async def _read(self, proxy: Proxy) -> None:
        started = time.monotonic()
        self._in_vain = 0 if self._clock() - self._read_at >= _LATER else self._in_vain
        await self._store.read(_DIGESTS)
        self._read_at = self._clock()
        self._may_read_at = max(self._may_read_at, self._read_at - _SAVED_SECONDS)
        self._may_read_at += (time.monotonic() - started) / _TIME_SHARE
        is_readable = not self._store.unavailable and proxy.variables().get("mysql-query_digests") != "false"
        if is_readable and (latest := QueryCounts.of(proxy.with_tables(self._store.tables))):
            self._take(latest)
        else:
            self._habits.forget_readings()
        self.giving_up.find_statements(self._sightings, self._habits, self._counters.get(counts.DISCARDED, 0))
        self._in_vain = 0 if any(self._slowed()) else self._in_vain + 1

    def _take(self, latest: QueryCounts) -> None:
        spread = run_times.RunTimes.of(self._store.tables.get(run_times.COMMANDS, Table()))
        self._habits.take(latest, self._counters, spread, self._sightings.looks)
        self._failing.take(latest)

    def _pace(self, row: Record, words: str) -> Pace:
        if (row["user"], words) in self.giving_up.statements:
            return Pace.STOPPED
        first, age = self._sightings.streak(row), number(row["time_ms"]) / 1000
        looks, is_same_session = self._sightings.looks - first.look + 1, first.session == row["session"]
        run = Sighting(age, self._clock() - first.at, self._read_at - first.at, is_same_session, looks)
        is_fresh = self._is_fresh and not self._may_have_resumed(row, words)
        return self._habits.pace(row["user"], words, run, is_fresh=is_fresh)

    def _with_own_age(self, row: Record) -> Record:
        """The row of a statement that has stopped, with the time that we have seen it run while its age lags."""
        age, seen = number(row["time_ms"]) / 1000, self._clock() - self._sightings.streak(row).at
        return {**row, "time_ms": f"{1000 * max(age, min(seen, LONGEST_LAG)):.0f}"}

    def _waiting(self, proxy: Proxy, rows: Sequence[tuple[Record, str]]) -> Table:
        groups: dict[Row, list[Record]] = {}
        are_delays_long = any(row["command"] == "Delay" for row, _ in rows) and delays_are_long(proxy)
        # Those clients are still not served at a moment between two of their attempts.
        found_now = {(row["user"], words) for row, words in rows}
        absent = [(each.last_found, key[1]) for key, each in self.giving_up.statements.items() if key not in found_now]
        for row, words in (*rows, *absent):
            given_up = self.giving_up.statements.get((row["user"], words))
            habit, kind = self._habits.of(row["user"], words), _kind(row["command"], words)
            pace = Pace.OVERDUE if kind is WaitsFor.DELAY and are_delays_long else self._pace(row, words)
            is_suspect = pace in _LATE or (self.giving_up.is_certain and pace is not Pace.USUAL and _has_run(row))
            is_held_back = kind is WaitsFor.CONNECTION or (kind is WaitsFor.DELAY and _has_run(row))
            if number(row["long_waiting"]) or is_held_back or is_suspect:
                history = (habit.text, f"{habit.usual_at(pace) * 1e6:.0f}") if habit else (None, None)
                place = row["hostgroup"], row["srv_host"], row["srv_port"], row["user"]
                aged = self._with_own_age(row) if pace is Pace.STOPPED and not given_up else row
                broken_off = str(given_up.broken_off if given_up else 0)
                groups.setdefault((*place, kind.value, pace.value, *history, broken_off), []).append(aged)

        def figures(own: Sequence[Record]) -> Row:
            sums = (sum(number(row[column]) for row in own) for column in ("total", "long_waiting"))
            return tuple(map(str, (*sums, max(number(row["time_ms"]) for row in own))))

        found = tuple((*key, *figures(own)) for key, own in groups.items())
        return Table((*_WAITING_KEY, "broken_off", "total", "long_waiting", "time_ms"), found)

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
