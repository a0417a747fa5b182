"""The query digests by what they cost now. ProxySQL copies its whole digest table, so it is read only while shown."""

from collections.abc import Collection, Hashable, Sequence

from proxydeck.observe import readings
from proxydeck.observe.rates import BusyQuery
from proxydeck.observe.readings import Reading
from proxydeck.tui import keys
from proxydeck.tui.screens.view import View
from proxydeck.tui.text import Paragraph, styled
from proxydeck.tui.widgets.cluster_panes import QUERY_COLUMNS, why_no_queries
from proxydeck.tui.widgets.table import Column

_READING = readings.query_counts(every=1.9)


class QueriesView(View[BusyQuery]):
    TAB = "sessions"
    IS_OVERLAY = True
    OWN_BINDINGS = keys.QUERIES_VIEW

    def readings(self) -> Collection[Reading]:
        # The admin port answers nobody else during the copy, which could delay an action.
        return () if self.state.action else [_READING]

    def heading(self) -> Paragraph:
        rates = self.state.history.queries
        window = f"  over {rates.seconds:.0f} s" if rates.busiest else ""
        left_out = f"  {rates.left_out} small ones not read" if rates.left_out else ""
        return [("Queries now", "heading"), (window, ""), (left_out, "warning"), self.back_hint]

    def empty(self) -> str:
        return why_no_queries(self.state)

    def columns(self) -> Sequence[Column[BusyQuery]]:
        return QUERY_COLUMNS

    def rows(self) -> Sequence[BusyQuery]:
        return self.state.history.queries.busiest or ()

    def identity(self, row: BusyQuery) -> Hashable:
        return row.key

    def detail_title(self, row: BusyQuery) -> str:
        return f"{row.key.digest}, {row.key.user} in {row.key.schema}"

    def detail(self, row: BusyQuery) -> Sequence[Paragraph]:
        return [row.text, styled("LOAD is how many of it run at once, on average. A run counts when it ends.", "muted")]

    def action_rule(self) -> None:
        from proxydeck.tui.dialogs import verbs

        self.post_message(verbs.digest_rule(self.require_row("Select a query first.")))
