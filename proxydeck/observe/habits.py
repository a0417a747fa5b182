"""What a proxy's digests show of each statement: how long it usually takes, and whether it has slowed or stopped."""

import re
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from proxydeck.clients.query_counts import QueryCounts, QueryKey, QueryTotal
from proxydeck.clients.run_times import RunTimes
from proxydeck.model import client_counts as counts
from proxydeck.model.client_counts import Pace, SlowedStatement
from proxydeck.observe.sightings import SeenRun
from proxydeck.rules.digest_text import shape

# A statement has a history once it has ended this often.
FEWEST_RUNS = 3
# Two readings that are further apart than this many seconds do not show the present.
LONGEST_GAP = 12
# A statement has stopped if no run has ended for this many seconds, and for this many times its usual interval.
SILENT_SECONDS, _SILENT_FACTOR = 4, 3
# Fewer will do if one run has been watched all that time.
_WATCHED_SECONDS = 2
# One run is overdue, and several are slow, at this many times the usual time.
_OVERDUE_FACTOR, _SLOW_FACTOR = 20, 10
# It has as good as stopped if its latest runs have taken this many times as long.
_CRAWLING_FACTOR = 100
# A statement is rare if it runs for less than this share of the time, so that readings seldom come upon it.
_RARE_SHARE = 0.03
# So many looks in a row do not find a rare statement by chance, even in hours of watching.
_NO_CHANCE = 6
# ProxySQL works out a statement's age from a clock that an idle thread seldom winds on. These are the usual and the
# longest lag, in seconds.
_AGE_LAG, LONGEST_LAG = 1, 2
# How often a statement runs lately is taken over at least this many seconds.
_LATELY = 0.9
# A statement usually has rows if its digest has this many for each run. Preparing it counts as a run, and has none.
_ROWS_OF_A_RUN = 0.25
_MOST_REMEMBERED = 5000
_WAITS_ON_PURPOSE = re.compile(r"\b(sleep|get_lock|\w+_(pos|gtid)_wait|wait_for_\w+)\b")


class Habit(NamedTuple):
    text: str
    # Its usual time. The second figure leaves out a slow tenth of its runs, be that an incident or its nature.
    seconds: float
    quick: float
    is_rare: bool
    has_stopped: bool
    is_crawling: bool
    # The usual seconds from one run to the next, and those for which the latest readings show that none has ended.
    interval: float
    unchanged_for: float

    def usual_at(self, pace: Pace) -> float:
        """The time against which a run was found to have that pace."""
        return self.quick if pace is Pace.STOPPED else self.seconds


class Sighting(NamedTuple):
    """A statement that is found running."""

    # In seconds: its age according to ProxySQL, and for how long every look has found it.
    age: float
    found_for: float
    # The seconds from the first of those looks to the last reading of the digests.
    read_after: float
    # Whether that look found it in the same session.
    is_same_session: bool
    # How many looks those are.
    looks: int


class _Reading(NamedTuple):
    digests: QueryCounts
    # The proxy's counters at about that moment.
    counters: Mapping[str, int]
    # How many looks at the process list came before it.
    looks: int


class Habits:
    """Give it the readings of one proxy in order. A statement is known by its user and its `shape`."""

    def __init__(self) -> None:
        self._readings: Sequence[_Reading] = ()
        self._shapes: dict[str, str] = {}
        self._alike: dict[tuple[str, str], list[QueryKey]] = {}
        # The lowest time that has been seen is kept, so that an incident does not raise it.
        self._habits: dict[tuple[str, str], Habit] = {}

    @property
    def latest(self) -> QueryCounts | None:
        return self._readings[-1].digests if self._readings else None

    @property
    def has_stuck(self) -> bool:
        return any(habit.is_crawling or habit.has_stopped for habit in self._habits.values())

    def of(self, user: str | None, words: str) -> Habit | None:
        return self._habits.get((user or "", words))

    def forget_readings(self) -> None:
        self._readings = ()

    def take(self, latest: QueryCounts, counters: Mapping[str, int], spread: RunTimes, looks: int) -> None:
        kept = (each for each in self._readings if 0 < latest.at - each.digests.at <= LONGEST_GAP)
        self._readings = (*kept, _Reading(latest, counters, looks))
        self._shapes = {each.text: self._shapes.get(each.text) or shape(each.text) for each in latest.totals.values()}
        self._alike = {}
        for key, total in latest.totals.items():
            self._alike.setdefault((key.user, self._shapes[total.text]), []).append(key)
        if len(self._habits) > _MOST_REMEMBERED:
            self._habits = {}
        for name, keys in self._alike.items():
            if any(latest.totals[key].times >= FEWEST_RUNS for key in keys):
                self._habits[name] = self._habit(latest, name, keys, spread)

    def _habit(self, latest: QueryCounts, name: tuple[str, str], keys: Sequence[QueryKey], spread: RunTimes) -> Habit:
        totals = [latest.totals[key] for key in keys]
        known = [total for total in totals if total.times >= FEWEST_RUNS]
        slowest, before = max(known, key=_usual_seconds), self._habits.get(name)
        seconds = min(_usual_seconds(slowest), before.seconds) if before else _usual_seconds(slowest)
        quick = min(seconds, spread.most_end_within(name[1].partition(" ")[0], slowest.times) or seconds)
        interval = min((total.last_seen - total.first_seen) / total.times for total in known)
        # The time of the last run is in whole seconds.
        silent = latest.at - max(total.last_seen for total in totals) - 1
        lately = min(filter(None, (self._mean_lately(key)[1] for key in keys)), default=0)
        runs = sum(total.times for total in totals)
        unchanged = (each.digests for each in self._readings if _runs_of(each.digests, keys) == runs)
        return Habit(
            slowest.text,
            seconds,
            quick,
            is_rare=quick < _RARE_SHARE * (self._interval_lately(keys) or max(interval, silent)),
            has_stopped=silent >= max(SILENT_SECONDS, _SILENT_FACTOR * interval),
            is_crawling=lately >= max(counts.SHORT_WAIT, _CRAWLING_FACTOR * quick),
            interval=interval,
            unchanged_for=latest.at - min(each.at for each in unchanged),
        )

    def _interval_lately(self, keys: Sequence[QueryKey]) -> float | None:
        """The seconds from one run to the next over the last second or more, at least."""
        if len(self._readings) < 2:
            return None
        *earlier, new = (each.digests for each in self._readings)
        old = next((each for each in reversed(earlier) if new.at - each.at >= _LATELY), earlier[0])
        return (new.at - old.at) / max(1, _runs_of(new, keys) - _runs_of(old, keys))

    def _mean_lately(self, key: QueryKey) -> tuple[int, float]:
        """The runs since the first reading that is kept, and their mean seconds, or that of the last ones if lower."""
        totals = [each.digests.totals[key] for each in self._readings if key in each.digests.totals]
        if len(totals) < 2:
            return 0, 0.0
        runs, mean = _runs_between(totals[0], totals[-1])
        return runs, min(mean, _runs_between(totals[-2], totals[-1])[1] or mean)

    def pace(self, user: str | None, words: str, run: Sighting, *, is_fresh: bool) -> Pace:
        """That of a run. Without `is_fresh`, the last reading says nothing about now."""
        if _WAITS_ON_PURPOSE.search(words):
            return Pace.USUAL
        if (habit := self.of(user, words)) is None:
            return Pace.NEW if words and self._readings else Pace.UNKNOWN
        due, at_the_latest = (max(counts.SHORT_WAIT, _OVERDUE_FACTOR * each) for each in (habit.quick, habit.seconds))
        is_one_run = run.is_same_session and min(run.read_after, habit.unchanged_for) >= _WATCHED_SECONDS / 2
        watched = run.found_for if is_one_run and is_fresh else 0
        is_always_found = not run.is_same_session and run.found_for >= LONGEST_LAG and run.looks >= _NO_CHANCE
        is_silent = habit.has_stopped or watched >= max(_WATCHED_SECONDS, _SILENT_FACTOR * habit.interval)
        is_stuck = is_silent or habit.is_crawling or (is_always_found and habit.is_rare)
        if is_fresh and is_stuck and max(run.age + _AGE_LAG, watched) >= due:
            return Pace.STOPPED
        return Pace.OVERDUE if max(run.age, watched) >= at_the_latest else Pace.USUAL

    def has_not_ended(self, words: str, run: SeenRun) -> bool:
        """Whether the digests prove that this run of a usually quick statement had not ended at their last reading."""
        habit, keys = self.of(run.row["user"], words), self._alike.get((run.row["user"] or "", words))
        if not (habit and keys and self._readings) or _WAITS_ON_PURPOSE.search(words):
            return False
        last = self._readings[-1]
        if last.looks < run.look or run.age + _AGE_LAG < _OVERDUE_FACTOR * habit.quick:
            return False
        if run.age >= counts.SHORT_WAIT and all(last.digests.totals[key].longest / 1e6 < run.age for key in keys):
            return True
        before = next((each for each in reversed(self._readings) if each.looks < run.look), None)
        return before is not None and _leaves_no_room_for(run, keys, before, last)

    def slowed(self) -> Iterator[SlowedStatement]:
        """The statements that have been slow since the first reading that is kept, and still are."""
        if len(self._readings) < 2:
            return
        first, last = self._readings[0], self._readings[-1]
        slow = last.counters.get(counts.SLOW, 0) - first.counters.get(counts.SLOW, 0)
        for key, now in last.digests.totals.items():
            runs, mean = self._mean_lately(key)
            habit = self.of(key.user, words := self._shapes[now.text])
            if runs < FEWEST_RUNS or mean < counts.SHORT_WAIT or habit is None or _WAITS_ON_PURPOSE.search(words):
                continue
            # A statement that is slow now and then by its nature is not so in most of its runs.
            usual = habit.quick if slow >= max(FEWEST_RUNS, runs / 2) else habit.seconds
            if mean >= _SLOW_FACTOR * usual:
                yield SlowedStatement(key.user, key.hostgroup, now.text, mean, usual)


def _leaves_no_room_for(run: SeenRun, keys: Sequence[QueryKey], before: _Reading, after: _Reading) -> bool:
    """Whether the runs that ended between two readings were too short together, or were none at all."""
    if not all(key in before.digests.totals for key in keys):
        return False
    old, new = ([each.digests.totals[key] for key in keys] for each in (before, after))
    runs, microseconds, rows = (
        sum(map(figure, new)) - sum(map(figure, old)) for figure in map(attrgetter, ("times", "microseconds", "rows"))
    )
    if runs < 0 or microseconds / 1e6 >= max(run.age, counts.SHORT_WAIT):
        return False
    prepares = after.counters.get(counts.PREPARES, 0) - before.counters.get(counts.PREPARES, 0)
    has_rows = sum(total.rows for total in old) >= _ROWS_OF_A_RUN * sum(total.times for total in old)
    # The counters are read a moment before the digests, and may lack the last preparing.
    were_only_prepared = has_rows and not rows and 0 < runs <= 2 * prepares
    return run.age >= counts.SHORT_WAIT or not runs or were_only_prepared


def _runs_of(digests: QueryCounts, keys: Sequence[QueryKey]) -> int:
    return sum(digests.totals[key].times for key in keys if key in digests.totals)


def _usual_seconds(total: QueryTotal) -> float:
    """The mean without the slowest run."""
    return max(0, total.microseconds - total.longest) / (total.times - 1) / 1e6


def _runs_between(old: QueryTotal, new: QueryTotal) -> tuple[int, float]:
    """How many runs ended, and their mean seconds."""
    runs = new.times - old.times
    return runs, (new.microseconds - old.microseconds) / runs / 1e6 if runs > 0 else 0.0
