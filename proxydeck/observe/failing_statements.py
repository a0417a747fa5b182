"""Finds the statement behind an error. ProxySQL counts errors and statements apart, but with the same times."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from proxydeck.clients.query_counts import QueryCounts, QueryKey, QueryTotal
from proxydeck.model.client_counts import RecentError
from proxydeck.model.frame import Row, Table
from proxydeck.observe.habits import FEWEST_RUNS, LONGEST_GAP

_COLUMNS = ("username", "errno", "hostgroup", "digest", "digest_text")
# Errors and digests are not read at the same moment, so their counts may be this share apart, and their times this
# many seconds.
_SHARE_APART, _SECONDS_APART = 0.3, 2
# While ordinary errors keep coming, the digests are compared for so many seconds in every so many.
_COMPARING_SECONDS, _EVERY = 4, 60
# A statement has ceased to work after this many runs without a row, if it used to have this many rows in a run.
_FEWEST_FAILURES, _USUAL_ROWS = 5, 0.4

_ErrorKey = tuple[str, int, int]


class _Reading(NamedTuple):
    digests: QueryCounts
    errors: Mapping[_ErrorKey, int]


class FailingStatements:
    """Give it one proxy's recent errors at each refresh, and every reading of its digests."""

    def __init__(self) -> None:
        self._errors: Sequence[RecentError] = ()
        self._readings: Sequence[_Reading] = ()
        # The unusual errors for which a statement has been looked for, each with the row of the one that was found.
        self._traced: dict[_ErrorKey, Row | None] = {}
        self._are_ordinary_rising, self._comparing_since = False, -float("inf")

    def note(self, errors: Sequence[RecentError], now: float) -> None:
        before = {error.key: error.times for error in self._errors}
        self._errors = [error for error in errors if error.nodes and error.times >= FEWEST_RUNS]
        # An error that has stopped may come back from another statement.
        self._traced = {error.key: self._traced[error.key] for error in self._errors if error.key in self._traced}
        ordinary = (error for error in self._errors if error.is_ordinary)
        self._are_ordinary_rising = any(error.times > before.get(error.key, error.times) for error in ordinary)
        if self._are_ordinary_rising and now - self._comparing_since >= _EVERY:
            self._comparing_since = now

    def take(self, digests: QueryCounts) -> None:
        kept = (each for each in self._readings if 0 < digests.at - each.digests.at <= LONGEST_GAP)
        self._readings = (*kept, _Reading(digests, {error.key: error.times for error in self._errors}))

    @property
    def has_untraced(self) -> bool:
        return any(not error.is_ordinary and error.key not in self._traced for error in self._errors)

    def trace(self, digests: QueryCounts | None) -> None:
        """Look once for the statement behind each unusual error."""
        for error in (error for error in self._errors if not error.is_ordinary):
            found = failing_statement(error, digests) if digests else None
            self._traced[error.key] = self._traced.get(error.key) or found

    def wants_comparing(self, now: float) -> bool:
        """Whether a reading of the digests could show that an ordinary error now meets every run of a statement."""
        is_time = now - self._comparing_since < _COMPARING_SECONDS
        return self._are_ordinary_rising and (is_time or any(self._no_longer_working()))

    def table(self, proxy_now: float) -> Table:
        is_fresh = self._readings and proxy_now - self._readings[-1].digests.at <= LONGEST_GAP / 4
        return Table(_COLUMNS, (*filter(None, self._traced.values()), *(self._no_longer_working() if is_fresh else ())))

    def _no_longer_working(self) -> Iterator[Row]:
        """A duplicate key is ordinary, but not for every run of an INSERT that used to work."""
        for error in (error for error in self._errors if error.is_ordinary):
            known = [each for each in self._readings if error.key in each.errors]
            if len(known) < 2:
                continue
            last = known[-1]
            own = (key for key in last.digests.totals if (key.user, key.hostgroup) == (error.user, error.hostgroup))
            for key in own:
                if any(_always_failed(key, error, earlier, last) for earlier in known[:-1]):
                    yield _row(error, key.digest, last.digests.totals[key].text)
                    break


def _always_failed(key: QueryKey, error: RecentError, earlier: _Reading, later: _Reading) -> bool:
    old, new = earlier.digests.totals.get(key), later.digests.totals[key]
    if old is None or new.rows != old.rows or old.rows < max(FEWEST_RUNS, _USUAL_ROWS * old.times):
        return False
    # Preparing a statement counts as a run.
    runs, failures = new.times - old.times, later.errors[error.key] - earlier.errors[error.key]
    return min(runs, failures) >= _FEWEST_FAILURES and 3 * failures >= runs


def _row(error: RecentError, digest: str, text: str) -> Row:
    return error.user, str(error.errno), str(error.hostgroup), digest, text


def failing_statement(error: RecentError, digests: QueryCounts) -> Row | None:
    """The row for an error that exactly one digest fits."""
    fitting = {
        key.digest: total.text
        for key, total in digests.totals.items()
        if (key.user, key.hostgroup) == (error.user, error.hostgroup) and _fits(total, error)
    }
    return _row(error, *fitting.popitem()) if len(fitting) == 1 else None


def _fits(total: QueryTotal, error: RecentError) -> bool:
    """It has never had a row, and it began when the error did and has run about as often."""
    pace = error.times / max(1, error.last_seen - error.first_seen)
    due = error.times + pace * (total.last_seen - error.last_seen)
    began_with_it = abs(total.first_seen - error.first_seen) <= _SECONDS_APART
    return not total.rows and began_with_it and abs(total.times - due) <= max(pace, _SHARE_APART * due)
