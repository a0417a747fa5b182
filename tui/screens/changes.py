"""Every incident and action, with the steps of the selected one."""

from collections.abc import Hashable, Sequence

from proxydeck.tui.screens.view import View
from proxydeck.tui.text import Line, Paragraph, paragraphs, plain
from proxydeck.tui.widgets.changes import ChangeEntry, change_entries, headline, step_lines, time_of
from proxydeck.tui.widgets.table import Column


def _person(entry: ChangeEntry) -> str | None:
    """The first name in `alice as root@host` or `alice@host`. The headline has the whole of it."""
    return entry.action.who.partition(" as ")[0].partition("@")[0] if entry.action else None


class ChangesView(View[ChangeEntry]):
    TAB = "log"
    IS_OVERLAY = True
    FOLLOWS_TOP = True

    def heading(self) -> Paragraph:
        return [("Changes", "heading"), self.back_hint]

    def empty(self) -> str:
        return "None so far."

    def columns(self) -> Sequence[Column[ChangeEntry]]:
        state = self.state
        names = {cluster.definition.writer: cluster.definition.name for cluster in state.snapshot.clusters}
        cluster = Column[ChangeEntry]("CLUSTER", lambda entry: names.get(entry.cluster or -1), shrink=12)
        return [
            Column("TIME", lambda entry: entry.at, lambda at: time_of(state, at)),
            *[cluster] * (len(names) > 1),
            *[Column[ChangeEntry]("WHO", _person, shrink=8)] * bool(state.shown.entries),
            Column("STEPS", lambda entry: len(entry.steps) or None, number=True),
            Column("WHAT", lambda e: plain(headline(state, e)), style=lambda e: headline(state, e)[0][1], shrink=30),
        ]

    def rows(self) -> Sequence[ChangeEntry]:
        return change_entries(self.state, None)

    def identity(self, row: ChangeEntry) -> Hashable:
        return row.action.id if row.action else (row.cluster, row.at)

    def detail_title(self, row: ChangeEntry) -> str:
        return f"{'Action' if row.action else 'Incident'} at {time_of(self.state, row.at)}"

    def detail_lines(self, row: ChangeEntry, width: int) -> Sequence[Line]:
        texts = [*[headline(self.state, row)] * bool(row.action), *step_lines(self.state, row)]
        return paragraphs(texts, width, hang=10)
