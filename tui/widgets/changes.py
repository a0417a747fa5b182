"""The latest incidents and actions."""

from functools import partial

from proxydeck.tui.change_list import change_entries, headline, time_of
from proxydeck.tui.state import State
from proxydeck.tui.text import Line, styled, wrap
from proxydeck.tui.widgets.pane import Pane


class ChangesPane(Pane):
    def show_changes(self, state: State) -> None:
        """Show those of the open cluster, or of all."""
        title = [("Changes", "heading"), (f"  {state.keys.first('changes')} opens them", "muted")]
        self.show(partial(self._lines, state), title)

    def _lines(self, state: State, width: int) -> list[Line]:
        lines: list[Line] = []
        for entry in change_entries(state, state.cluster)[: max(1, self.screen.size.height)]:
            lines += wrap([(f"{time_of(state, entry.at)}  ", "muted"), *headline(state, entry)], width, hang=10)
        return lines or wrap(styled("None so far.", "muted"), width)
