"""The row of tabs, one for each view."""

from collections.abc import Sequence

from textual import events

from proxydeck.tui.keys import TABS
from proxydeck.tui.messages import ShowTab
from proxydeck.tui.state import State
from proxydeck.tui.text import Line
from proxydeck.tui.widgets.lines import StateLines


class TabBar(StateLines):
    def __init__(self, open_tab: str) -> None:
        super().__init__()
        self._open_tab = open_tab

    def lines_of(self, state: State, width: int) -> Sequence[Line]:
        if not state.has_data:
            return ()
        gap, labels = _labels(state, width)
        styles = {tab: "accent reverse" if tab == self._open_tab else "muted" for tab in TABS}
        return [[span for tab, label in labels.items() for span in ((gap, ""), (label, styles[tab]))]]

    def on_click(self, event: events.Click) -> None:
        gap, labels = _labels(self.state, self.size.width) if self.state else ("", {})
        end = 0
        for tab, label in labels.items():
            end += len(gap + label)
            if event.x < end:
                self.post_message(ShowTab(tab))
                return


def _labels(state: State, width: int) -> tuple[str, dict[str, str]]:
    """The gap before each label, which is empty if there is no room for one, and the labels."""
    labels = {tab: f" {state.keys.first(f'view_{tab}')} {title} " for tab, title in TABS.items()}
    return " " if sum(len(label) + 1 for label in labels.values()) <= width else "", labels
