"""The client totals over time, for the charts."""

from collections.abc import Sequence
from typing import NamedTuple

from proxydeck.observe.service import ClientTotals

# A chart is drawn again once for each point, so this sets how much it writes to the terminal.
POINT_SECONDS = 4
_MOST_POINTS = 300


class ChartPoint(NamedTuple):
    """The mean of the rates over POINT_SECONDS, and the highest of the other figures."""

    # Which period it covers: see `period_of`.
    period: int
    queries_per_s: float
    errors_per_s: float
    query_seconds: float
    active: int
    waiting: int


def period_of(at: float) -> int:
    return int(at // POINT_SECONDS)


class ChartPoints(NamedTuple):
    finished: Sequence[ChartPoint] = ()
    # The period under way, and its readings so far.
    period: int = 0
    readings: Sequence[ClientTotals] = ()

    def added(self, at: float, totals: ClientTotals | None) -> "ChartPoints":
        new = (totals,) if totals and totals.queries_per_s is not None else ()
        if period_of(at) == self.period:
            return self._replace(readings=(*self.readings, *new))
        finished = (*self.finished[1 - _MOST_POINTS :], self._point()) if self.readings else self.finished
        return ChartPoints(finished, period_of(at), new)

    def _point(self) -> ChartPoint:
        return ChartPoint(
            self.period,
            sum(each.queries_per_s or 0 for each in self.readings) / len(self.readings),
            sum(each.errors_per_s or 0 for each in self.readings) / len(self.readings),
            max(each.query_seconds or 0 for each in self.readings),
            max(each.active for each in self.readings),
            max(each.waiting for each in self.readings),
        )
