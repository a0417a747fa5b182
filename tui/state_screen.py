"""What views and dialogs share: the header, the footer, and the state."""

from typing import ClassVar, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen

from proxydeck.tui.state import State
from proxydeck.tui.widgets.footer import KeyFooter
from proxydeck.tui.widgets.header import StatusHeader
from proxydeck.tui.widgets.too_small import MIN_HEIGHT, MIN_WIDTH, TooSmall

Result = TypeVar("Result")
# A screen has the class of its size, to which app.tcss refers.
_WIDTHS = [(0, "-too-narrow"), (MIN_WIDTH, "-normal"), (160, "-wide")]
_HEIGHTS = [(0, "-too-short"), (MIN_HEIGHT, "-tall")]


class StateScreen(Screen[Result], inherit_bindings=False):
    """The application calls `show` before the screen is composed, and then whenever the state changes.

    So a subclass makes its widgets in `__init__`, and yields them from `compose_body`.
    """

    BINDINGS: ClassVar = []
    HORIZONTAL_BREAKPOINTS = _WIDTHS
    VERTICAL_BREAKPOINTS = _HEIGHTS
    state: State

    def __init__(self) -> None:
        super().__init__()
        self._header = StatusHeader()
        self._styled_for = ""

    def compose(self) -> ComposeResult:
        yield self._header
        yield from self.compose_body()
        yield KeyFooter(self.footer_bindings)
        yield TooSmall()

    def compose_body(self) -> ComposeResult:
        raise NotImplementedError

    def footer_bindings(self, bindings: list[Binding]) -> list[Binding]:
        """Which of the active bindings the footer shows, and in what order."""
        return bindings

    def on_screen_resume(self, event: events.ScreenResume) -> None:
        """Textual would work out every style again, which takes most of the time of a change of view."""
        event.refresh_styles = self._styled_for != self.app.theme
        self._styled_for = self.app.theme

    def on_mount(self) -> None:
        self._styled_for = self.app.theme

    def show(self, state: State) -> None:
        self.state = state
        self._header.show(state)
