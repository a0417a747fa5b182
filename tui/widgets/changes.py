"""What has happened, newest first: the events seen in snapshots, merged with the journal."""

import heapq

from proxydeck.actions.planning.journal_entry import Entry, Status
from proxydeck.model.cluster import Cluster
from proxydeck.model.events import Event
from proxydeck.model.text import clock
from proxydeck.tui.state import State
from proxydeck.tui.text import Line, styled, wrap
from proxydeck.tui.widgets.pane import Pane

STATUS_STYLES = {
    Status.DONE: "good",
    Status.UNCHANGED: "good",
    Status.RECOVERED: "good",
    Status.RUNNING: "info",
    Status.REFUSED: "warning",
    Status.ROLLED_BACK: "warning",
    Status.DIVERGED: "critical",
    Status.UNFINISHED: "critical",
}
_DAY = 86400


class ChangesPane(Pane):
    def show_changes(self, state: State) -> None:
        """Show those of the open cluster, or of all."""
        self.show(
            lambda width: change_lines(state, state.cluster, max(1, self.screen.size.height), width),
            "Changes",
            f"{state.keys.first('changes')} shows all",
        )


def change_lines(state: State, cluster: Cluster | None, limit: int, width: int) -> list[Line]:
    """The latest `limit` changes of one cluster, or of all."""
    changes: list[Event | Entry] = [*state.shown.entries, *state.history.events]
    if cluster:
        changes = [change for change in changes if change.cluster in (None, cluster.definition.writer)]
    lines: list[Line] = []
    # Of the changes of one moment, the last to be noted is the conclusion, and goes on top.
    for change in heapq.nlargest(limit, reversed(changes), key=_when):
        when = clock(_when(change), date=state.snapshot.at - change.at > _DAY / 2)
        text = _event(change) if isinstance(change, Event) else _entry(change)
        lines += wrap([(f"{when}  ", "muted"), *text], width, hang=10)
    return lines or wrap(styled("None so far.", "muted"), width)


def _when(change: Event | Entry) -> float:
    """An action stands at its end, above the moves that it made."""
    return change.at + (change.seconds or 0) if isinstance(change, Entry) else change.at


def _event(event: Event) -> Line:
    style = "critical" if event.bad else "bold" if event.kind == "writer" else ""
    return [(event.what, style), (f"  {event.why}" if event.why else "", "muted")]


def _entry(entry: Entry) -> Line:
    reason = f' "{entry.reason}"' if entry.reason else ""
    took = f" in {entry.seconds:.1f} s" if entry.status is Status.DONE and entry.seconds is not None else ""
    trouble = f" {entry.message}" if entry.status is not Status.DONE and entry.message else ""
    return [
        (entry.title, "accent"),
        (f"{reason}  ", ""),
        (f"{entry.status}{took}", STATUS_STYLES[entry.status]),
        (f", by {entry.who}.{trouble}", "muted"),
    ]
