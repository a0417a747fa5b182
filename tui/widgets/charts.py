"""Charts of the client totals, side by side on one time axis, with a mark at each change of writer and each action."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import dropwhile, groupby
from operator import itemgetter
from typing import NamedTuple

from proxydeck.model.text import age
from proxydeck.observe.history import POINT_SECONDS, ChartPoint, period_of
from proxydeck.tui.state import State
from proxydeck.tui.text import BARS, FULL_BAR, Line, Span, fit, rule, spread
from proxydeck.tui.widgets.lines import Lines

_NARROWEST = 39
# The scale, and the line between it and the bars.
_SCALE_WIDTH = 7
# The title, the time axis and its labels.
_OTHER_LINES = 3
_LEGEND = "W writer changed  A action"


class _Chart(NamedTuple):
    title: str
    value: Callable[[ChartPoint], float]
    label: Callable[[float], str]
    # A second figure on the same scale, which is bad when it is above 0. It is drawn as x.
    bad_title: str = ""
    bad_value: Callable[[ChartPoint], float] = lambda point: 0
    # The scale never ends below this.
    least: float = 2


def _count(value: float) -> str:
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1000:g}k" if value >= 1000 else f"{value:g}"


def _seconds(value: float) -> str:
    return f"{value:g}s" if value >= 1 else f"{value * 1000:g}ms"


_CHARTS = (
    _Chart("Queries a second", lambda p: p.queries_per_s, _count, "errors", lambda p: p.errors_per_s),
    _Chart("Connections in use", lambda p: p.active, _count, "waiting", lambda p: p.waiting),
    _Chart("Mean query time", lambda p: p.query_seconds, _seconds, least=0.001),
)


class Charts(Lines):
    """It is drawn again only when a point or a mark is added, since every line then moves."""

    def __init__(self) -> None:
        super().__init__()
        self._points: Sequence[ChartPoint] = ()
        self._marks: Mapping[int, str] = {}
        self._last_period = 0
        self._was_faded = False

    def show(self, state: State) -> None:
        shown = state.history.chart.finished, _marks(state), state.history.chart.period - 1, self.is_faded
        if shown != (self._points, self._marks, self._last_period, self._was_faded):
            self._points, self._marks, self._last_period, self._was_faded = shown
            self.redraw()

    def visible_lines(self, width: int, height: int) -> Sequence[Line]:
        charts = _CHARTS[: max(1, width // _NARROWEST)]
        each = width // len(charts)
        if height <= _OTHER_LINES + 1 or each <= _SCALE_WIDTH + 2:
            return ()
        drawn = [self._lines_of(chart, each - 1, height - _OTHER_LINES) for chart in charts]
        return [[span for line in lines for span in fit(line, each)] for lines in zip(*drawn, strict=True)]

    def _lines_of(self, chart: _Chart, width: int, rows: int) -> list[Line]:
        periods = range(self._last_period + 1 - (width - _SCALE_WIDTH), self._last_period + 1)
        by_period = {point.period: point for point in self._points}
        points = [by_period.get(period) for period in periods]
        recorded = dropwhile(lambda point: point is None, points)
        values = [(chart.value(point), chart.bad_value(point)) if point else (0, 0) for point in recorded]
        top = round_up(max([chart.least, *map(max, values)]))
        before = " " * (len(points) - len(values)), "info"
        legend = [(f"  x {chart.bad_title}", "critical" if any(bad for _, bad in values) else "muted")]
        lines = [rule([(chart.title, "heading"), *legend[: bool(chart.bad_title)]], width)]
        for row in reversed(range(rows)):
            # A label gives the value at the top of its line.
            label = chart.label(top * (row + 1) / rows) if row == rows - 1 or 2 * (row + 1) == rows else ""
            cells = (_cell(value / top * rows, bad / top * rows, row) for value, bad in values)
            lines.append([(f"{label:>{_SCALE_WIDTH - 1}}", "muted"), ("│", "rule"), *_runs([before, *cells])])
        axis = ((mark, "accent bold") if (mark := self._marks.get(period)) else ("─", "rule") for period in periods)
        lines.append([(f"{0:>{_SCALE_WIDTH - 1}}", "muted"), ("└", "rule"), *_runs(axis)])
        start = f"{'':{_SCALE_WIDTH}}-{age(len(periods) * POINT_SECONDS)}"
        has_marks = chart is _CHARTS[0] and any(period in self._marks for period in periods)
        return [
            *lines,
            spread([(f"{start}  {_LEGEND * has_marks}", "muted")], [] if has_marks else [("now", "muted")], width),
        ]


def round_up(value: float) -> float:
    """The next of 1, 2, 4, 6, 10, 20 and so on. A scale that changes seldom is easier to read."""
    mantissa, exponent = f"{value:e}".split("e")
    return float(f"{next(step for step in (1, 2, 4, 6, 10) if step >= float(mantissa))}e{exponent}")


def _cell(height: float, bad_height: float, row: int) -> Span:
    """One cell of a bar. The heights are in lines, and anything above 0 shows."""
    if row >= max(height, bad_height):
        return " ", "info"
    if row < bad_height <= row + 1:
        return "x", "critical bold"
    eighths = min(8, max(round(8 * (height - row)), height > 0 and row == 0))
    return f" {BARS}{FULL_BAR}"[eighths], "info"


def _runs(cells: Iterable[Span]) -> Iterator[Span]:
    """Neighbours of one style joined together, which are far quicker to draw."""
    return (("".join(text for text, _ in run), style) for style, run in groupby(cells, key=itemgetter(1)))


def _marks(state: State) -> dict[int, str]:
    groups = None, state.cluster.definition.writer if state.cluster else None
    actions = (entry for entry in state.shown.entries if entry.cluster in groups)
    changes = (each for each in state.history.events if each.kind in ("writer", "inferred") and each.cluster in groups)
    return {period_of(entry.at): "A" for entry in actions} | {period_of(event.at): "W" for event in changes}
