"""One line of client totals, summed over all proxies."""

from proxydeck.observe.service import ClientTotals
from proxydeck.tui.text import Line, flow, labelled
from proxydeck.tui.widgets.columns import milliseconds, rate


def totals_line(totals: ClientTotals | None, is_simulated: bool, width: int) -> list[Line]:
    """What does not fit is left out. There is no line if the counters were not read, as in an older recording."""
    if totals is None:
        return []
    mark = "~" if is_simulated else ""
    waiting = f", {totals.waiting} waiting" if totals.waiting else ""
    items = [labelled("clients", f"{mark}{totals.clients} ({totals.active} active{waiting})", bool(waiting))]
    rates = {"queries": totals.queries_per_s, "commits": totals.commits_per_s, "errors": totals.errors_per_s}
    items += (labelled(label, f"{mark}{rate(value)}/s") for label, value in rates.items() if value is not None)
    if seconds := totals.query_seconds:
        items.append(labelled("mean", mark + (f"{seconds:.1f} s" if seconds >= 1 else milliseconds(seconds * 1000))))
    return flow(items, width, gap=2)[:1]
