"""The busiest queries, as the Queries view and the first screen both show them."""

from collections.abc import Sequence

from proxydeck.clients.query_counts import CACHE_HOSTGROUP
from proxydeck.model.tables import catalog
from proxydeck.observe.queries import BusyQuery
from proxydeck.tui.state import State
from proxydeck.tui.text import Line, role_style, styled, wrap
from proxydeck.tui.widgets.columns import Column, grid, milliseconds, rate

QUERY_COLUMNS: Sequence[Column[BusyQuery]] = (
    Column("LOAD", lambda q: q.load, "{:.2f}".format, number=True, measured=True),
    Column("PER S", lambda q: q.per_second, rate, number=True, measured=True),
    Column("MEAN", lambda q: q.mean_ms, milliseconds, number=True, measured=True),
    Column("ROWS/S", lambda q: q.rows_per_second, rate, number=True, spare=4, measured=True),
    Column("HG", lambda q: None if q.key.hostgroup == CACHE_HOSTGROUP else q.key.hostgroup, number=True, spare=3),
    Column("GROUP", lambda q: q.role, style=lambda q: role_style(q.role), spare=1),
    Column("USER", lambda q: q.key.user, spare=2, shrink=10),
    Column("QUERY", lambda q: q.text, shrink=36),
)


def why_no_queries(state: State) -> str:
    proxy = state.snapshot.proxy
    if reason := proxy.frame.unavailable.get(catalog.QUERY_COUNTS):
        return f"Not available: {reason.rstrip('.')}."
    if proxy.variables().get("mysql-query_digests") == "false":
        return "ProxySQL counts no queries, because mysql-query_digests is false."
    if state.history.queries.busiest is not None:
        return "No statement has ended in the last seconds."
    if state.is_live or state.is_rehearsal or catalog.QUERY_COUNTS in proxy.frame.tables:
        return "Measuring: it takes two readings."
    return "The recording does not have the queries."


def busiest_lines(state: State, limit: int, width: int) -> list[Line]:
    if busiest := state.history.queries.busiest:
        return grid(QUERY_COLUMNS, busiest[:limit], width)
    return wrap(styled(why_no_queries(state), "muted"), width)
