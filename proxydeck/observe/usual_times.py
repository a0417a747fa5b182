"""Holds a proxy's statements against their own earlier runs, which tells a blocked statement from a long report.

The digests are costly, so they are read only on a sign of trouble. A frame gets only the result of the comparison.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from proxydeck.clients import run_times
from proxydeck.clients.query_counts import QueryCounts, QueryKey, QueryTotal
from proxydeck.connect.link import Link
from proxydeck.model import client_counts as counts
from proxydeck.model.client_counts import Pace, WaitsFor
from proxydeck.model.frame import Cell, Record, Row, Table
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.text import number
from proxydeck.observe import readings
from proxydeck.observe.failing_statements import FAILING_COLUMNS, failing_statement
from proxydeck.observe.tables import TableStore
from proxydeck.rules.digest_text import shape

# A statement has a history once it has ended this often.
_FEWEST_RUNS = 3
# One run is overdue, and several are slow, at this many times the usual time.
_OVERDUE_FACTOR, _SLOW_FACTOR = 20, 10
# It has as good as stopped if its latest runs have taken this many times as long.
_CRAWLING_FACTOR = 100
# A statement has stopped if no run has ended for this many seconds, and for this many times its usual interval.
_SILENT_SECONDS, _SILENT_FACTOR = 4, 3
# The seconds between two readings of the digests: while something is wrong, while clients give up, and otherwise.
_SOON, _IN_BETWEEN, _LATER = 0.9, 5, 30
# While more statements are slow, a quiet application takes several readings to show which.
_WHILE_SLOWER = (_SOON, _SOON, 2, 2, 2, 2)
_TIME_SHARE = 1 / 20
# Two readings that are further apart than this many seconds do not show the present.
_LONGEST_GAP = 12
# ProxySQL works out a statement's age from a clock that an idle thread winds on only about once a second.
_AGE_LAG = 1
_LATE = (Pace.OVERDUE, Pace.STOPPED)
_MOST_REMEMBERED = 5000
# A statement is rare if it runs for less than this share of the time, so that readings seldom come upon it.
_RARE_SHARE = 0.03
# A statement lingers if two readings within this many seconds find it running.
_LINGERING_SECONDS = 3
# For one without a history, the digests are read again only after this many seconds.
_MUCH_LATER = 600
_COUNTS = readings.query_counts(every=0)
_DIGESTS = replace(_COUNTS, selects=(*_COUNTS.selects, (run_times.COMMANDS, run_times.SELECT)))
_WRITES = re.compile(r"(insert|update|delete|replace|load)\b|.*\bfor update\b")
_WAITS_ON_PURPOSE = re.compile(r"\b(sleep|get_lock|\w+_(pos|gtid)_wait|wait_for_\w+)\b")
_WAITING_KEY = ("hostgroup", "srv_host", "srv_port", "username", "waits_for", "pace", "digest_text", "usual_us")
_SLOWED_COLUMNS = ("username", "hostgroup", "digest_text", "mean_us", "usual_us")


class _Habit(NamedTuple):
    text: str
    # Its usual time. The second figure leaves out a slow tenth of its runs, be that an incident or its nature.
    seconds: float
    quick: float
    is_rare: bool
    has_stopped: bool
    is_crawling: bool

    def usual_at(self, pace: Pace) -> float:
        """The time against which a run was found to have that pace."""
        return self.quick if pace is Pace.STOPPED else self.seconds


class UsualTimes:
    def __init__(self, link: Link, clock: Callable[[], float]) -> None:
        self._store, self._clock = TableStore(link), clock
        self._readings: Sequence[QueryCounts] = ()
        self._shapes: dict[str, str] = {}
        # By user and shape. The lowest time that has been seen is kept, so that an incident does not raise it.
        self._habits: dict[tuple[str, str], _Habit] = {}
        self._read_at = self._may_read_at = self._gave_up_at = -float("inf")
        # How many readings in a row have shown nothing wrong.
        self._in_vain = 0
        # The errors for which a statement has been looked for, each with the row of the one that was found.
        self._traced: dict[tuple[str, int, int], Row | None] = {}
        self._is_slower = False
        # The proxy's count of slow statements: now, and at each reading that is kept.
        self._slow, self._slow_at = 0, dict[float, int]()
        # When each running statement was last seen, by its user and its text.
        self._seen_at: dict[tuple[Cell, Cell], float] = {}

    @property
    def are_giving_up(self) -> bool:
        return self._clock() - self._gave_up_at < _SILENT_SECONDS

    @property
    def are_suffering(self) -> bool:
        return self.are_giving_up or self._is_slower

    async def compare(
        self, proxy: Proxy, running: Table, counters: Mapping[str, int], rises: Mapping[str, int]
    ) -> dict[str, Table]:
        """The waiting clients, and the slowed and failing statements. `rises` are the counters' since the last call."""
        self._slow = counters.get(counts.SLOW, 0)
        if (shown := QueryCounts.of(proxy)) and not (self._readings and shown.at <= self._readings[-1].at):
            # Digests that were read for another purpose serve as well.
            self._take(shown)
        has_discarded = rises.get(counts.DISCARDED, 0) > rises.get(counts.RESET, 0)
        if has_discarded and proxy.counts_broken_off:
            self._gave_up_at = self._clock()
        looks_at_all = has_discarded or self.are_giving_up
        lingering = self._lingering(running)
        chosen = (row for row in running.records() if looks_at_all or _is_notable(row) or row in lingering)
        rows = [(row, shape(row["info"] or "")) for row in chosen]
        self._is_slower = _has_more_slow_statements(counters, rises)
        if self._is_due(rows, may_give_up=looks_at_all, lingers=bool(lingering)):
            await self._read(proxy)
        await self._trace_errors(proxy)
        return {
            catalog.FAILING_STATEMENTS: Table(FAILING_COLUMNS, tuple(filter(None, self._traced.values()))),
            catalog.WAITING_CLIENTS: self._waiting(rows),
            catalog.SLOWED_STATEMENTS: Table(_SLOWED_COLUMNS, tuple(self._slowed())),
        }

    def _lingering(self, running: Table) -> list[Record]:
        """The statements that are found running more often than their usual time explains.

        Their age would not show it: an idle thread of ProxySQL winds its clock on only every two seconds.
        """
        now = self._clock()
        before = {key: at for key, at in self._seen_at.items() if now - at <= _LINGERING_SECONDS}
        young = {(row["user"], row["info"]): row for row in running.records() if not _is_notable(row)}
        self._seen_at = before | {(row["user"], row["info"]): now for row in running.records()}

        def is_unexplained(user: Cell, text: Cell) -> bool:
            habit = self._habits.get((user or "", shape(text or "")))
            return habit.is_rare if habit else now - self._read_at >= _MUCH_LATER

        return [row for key, row in young.items() if key in before and is_unexplained(*key)]

    async def _trace_errors(self, proxy: Proxy) -> None:
        """Look once for the statement behind each error that has come several times."""
        errors = [error for error in proxy.recent_errors if error.nodes and error.times >= _FEWEST_RUNS]
        # An error that has stopped may come back from another statement.
        self._traced = {error.key: self._traced[error.key] for error in errors if error.key in self._traced}
        if len(self._traced) == len({error.key for error in errors}):
            return
        if not (self._readings and proxy.now - self._readings[-1].at <= _LONGEST_GAP / 4):
            if self._clock() < max(self._may_read_at, self._read_at + _IN_BETWEEN):
                return
            await self._read(proxy)
        for error in errors:
            found = failing_statement(error, self._readings[-1]) if self._readings else None
            self._traced[error.key] = self._traced.get(error.key) or found

    def _is_due(self, rows: Sequence[tuple[Record, str]], *, may_give_up: bool, lingers: bool) -> bool:
        is_late = any(number(row["long_waiting"]) or (may_give_up and _has_run(row)) for row, words in rows if words)
        habits = (self._habits.get((row["user"] or "", words)) for row, words in rows)
        is_late = is_late or any(habit.has_stopped or habit.is_crawling for habit in habits if habit)
        if not (is_late or lingers or self.are_suffering):
            return False
        is_wrong = any(self._pace(row, words) in _LATE for row, words in rows) or any(self._slowed())
        may_have_stopped = self.are_giving_up or (lingers and self._in_vain < _FEWEST_RUNS)
        rest = _SOON if is_wrong else _IN_BETWEEN if may_have_stopped else _LATER
        if self._is_slower and self._in_vain < len(_WHILE_SLOWER):
            rest = min(rest, _WHILE_SLOWER[self._in_vain])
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
            self._readings = ()
        self._in_vain = 0 if any(self._slowed()) else self._in_vain + 1

    def _take(self, latest: QueryCounts) -> None:
        self._readings = (*(each for each in self._readings if 0 < latest.at - each.at <= _LONGEST_GAP), latest)
        self._slow_at = {each.at: self._slow_at.get(each.at, self._slow) for each in self._readings}
        spread = run_times.RunTimes.of(self._store.tables.get(run_times.COMMANDS, Table()))
        self._shapes = {each.text: self._shapes.get(each.text) or shape(each.text) for each in latest.totals.values()}
        alike: dict[tuple[str, str], list[QueryTotal]] = {}
        lately: dict[tuple[str, str], float] = {}
        for key, total in latest.totals.items():
            alike.setdefault(name := (key.user, self._shapes[total.text]), []).append(total)
            if mean := self._mean_lately(key)[1]:
                lately[name] = min(mean, lately.get(name, mean))
        if len(self._habits) > _MOST_REMEMBERED:
            self._habits = {}
        for name, totals in alike.items():
            if not (known := [total for total in totals if total.times >= _FEWEST_RUNS]):
                continue
            slowest, last = max(known, key=_usual_seconds), max(total.last_seen for total in totals)
            interval = min((total.last_seen - total.first_seen) / total.times for total in known)
            has_stopped = latest.at - last - 1 >= max(_SILENT_SECONDS, _SILENT_FACTOR * interval)
            before = self._habits.get(name)
            seconds = min(_usual_seconds(slowest), before.seconds) if before else _usual_seconds(slowest)
            quick = min(seconds, spread.most_end_within(name[1].partition(" ")[0], slowest.times) or seconds)
            is_crawling = lately.get(name, 0) >= max(counts.SHORT_WAIT, _CRAWLING_FACTOR * quick)
            is_rare = quick < _RARE_SHARE * interval
            self._habits[name] = _Habit(slowest.text, seconds, quick, is_rare, has_stopped, is_crawling)

    def _mean_lately(self, key: QueryKey) -> tuple[int, float]:
        """The runs since the first reading that is kept, and their mean seconds, or that of the last ones if lower."""
        totals = [each.totals[key] for each in self._readings if key in each.totals]
        if len(totals) < 2:
            return 0, 0.0
        runs, mean = _runs_between(totals[0], totals[-1])
        return runs, min(mean, _runs_between(totals[-2], totals[-1])[1] or mean)

    def _pace(self, row: Record, words: str) -> Pace:
        habit, age = self._habits.get((row["user"] or "", words)), number(row["time_ms"]) / 1000
        if _WAITS_ON_PURPOSE.search(words):
            return Pace.USUAL
        if habit is None:
            return Pace.NEW if words and self._readings else Pace.UNKNOWN
        due, at_the_latest = (max(counts.SHORT_WAIT, _OVERDUE_FACTOR * each) for each in (habit.quick, habit.seconds))
        has_stopped = (habit.has_stopped and age + _AGE_LAG >= due) or (habit.is_crawling and age >= due)
        if has_stopped and self._clock() - self._read_at <= _LONGEST_GAP:
            return Pace.STOPPED
        return Pace.OVERDUE if age >= at_the_latest else Pace.USUAL

    def _waiting(self, rows: Sequence[tuple[Record, str]]) -> Table:
        groups: dict[Row, list[Record]] = {}
        for row, words in rows:
            habit, kind = self._habits.get((row["user"] or "", words)), _kind(row["command"], words)
            pace = self._pace(row, words)
            is_suspect = pace in _LATE or (self.are_giving_up and pace is not Pace.USUAL and _has_run(row))
            if number(row["long_waiting"]) or kind is WaitsFor.CONNECTION or is_suspect:
                history = (habit.text, f"{habit.usual_at(pace) * 1e6:.0f}") if habit else (None, None)
                place = row["hostgroup"], row["srv_host"], row["srv_port"], row["user"]
                groups.setdefault((*place, kind.value, pace.value, *history), []).append(row)

        def figures(own: Sequence[Record]) -> Row:
            sums = (sum(number(row[column]) for row in own) for column in ("total", "long_waiting"))
            return tuple(map(str, (*sums, max(number(row["time_ms"]) for row in own))))

        found = tuple((*key, *figures(own)) for key, own in groups.items())
        return Table((*_WAITING_KEY, "total", "long_waiting", "time_ms"), found)

    def _slowed(self) -> Iterator[Row]:
        """The statements that have been slow since the first reading that is kept, and still are."""
        if len(self._readings) < 2 or self._clock() - self._read_at > _SILENT_SECONDS:
            return
        for key, now in self._readings[-1].totals.items():
            runs, mean = self._mean_lately(key)
            if runs < _FEWEST_RUNS or mean < counts.SHORT_WAIT:
                continue
            habit = self._habits.get((key.user, words := self._shapes[now.text]))
            if habit is None or _WAITS_ON_PURPOSE.search(words):
                continue
            # A statement that is slow now and then by its nature is not so in most of its runs.
            are_most_slow = self._slow - self._slow_at[self._readings[0].at] >= max(_FEWEST_RUNS, runs / 2)
            if mean >= _SLOW_FACTOR * (usual := habit.quick if are_most_slow else habit.seconds):
                yield key.user, str(key.hostgroup), now.text, f"{mean * 1e6:.0f}", f"{usual * 1e6:.0f}"


def _has_run(row: Record) -> bool:
    return number(row["time_ms"]) >= 1000 * counts.SHORT_WAIT


def _is_notable(row: Record) -> bool:
    """One without a statement waits for a connection, or is delayed."""
    return _has_run(row) or not row["info"]


def _usual_seconds(total: QueryTotal) -> float:
    """The mean without the slowest run."""
    return max(0, total.microseconds - total.longest) / (total.times - 1) / 1e6


def _runs_between(old: QueryTotal, new: QueryTotal) -> tuple[int, float]:
    """How many runs ended, and their mean seconds."""
    runs = new.times - old.times
    return runs, (new.microseconds - old.microseconds) / runs / 1e6 if runs > 0 else 0.0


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
