"""What views and dialogs share: the header, the footer, and the state."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.geometry import Size
from textual.screen import ModalScreen, Screen

from proxydeck.tui.state import State
from proxydeck.tui.text import Line, paragraphs
from proxydeck.tui.widgets.footer import KeyFooter
from proxydeck.tui.widgets.header import status_lines
from proxydeck.tui.widgets.lines import Lines, Pane

Result = TypeVar("Result")
MIN_WIDTH, MIN_HEIGHT = 80, 24
# From this width on, panes can stand side by side.
_WIDE = 160
# From this height on, there is room for charts.
_TALL = 32


def is_too_small(size: Size) -> bool:
    return size.width < MIN_WIDTH or size.height < MIN_HEIGHT


class TooSmall(Lines):
    """The notice that covers a screen while the terminal is too small for it. app.tcss shows and hides it."""

    def visible_lines(self, width: int, height: int) -> Sequence[Line]:
        text = f"proxydeck needs {MIN_WIDTH}x{MIN_HEIGHT}, and this terminal is {width}x{height}."
        return paragraphs([text, "Enlarge it, or quit with Ctrl+C."], width, indent=0)


class StateScreen(Screen[Result], inherit_bindings=False):
    """The application calls `show` before the screen is composed, and then whenever the state changes.

    So a subclass makes its widgets in `__init__`, and yields them from `compose_body`.
    """

    BINDINGS: ClassVar = []
    BLANK = True
    state: State

    def __init__(self) -> None:
        super().__init__()
        self._header = Pane()
        self._styled_for = ""

    def compose(self) -> ComposeResult:
        self._set_size_classes(self.app.size, update=False)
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

    def on_resize(self, event: events.Resize) -> None:
        self._set_size_classes(event.size)

    def _set_size_classes(self, size: Size, update: bool = True) -> None:
        """app.tcss refers to these. Textual's breakpoints would style and lay out each new screen twice."""
        self.set_class(is_too_small(size), "-too-small", update=update)
        self.set_class(size.width >= _WIDE, "-wide", update=update)
        self.set_class(size.height >= _TALL, "-tall", update=update)

    def on_mount(self) -> None:
        self._styled_for = self.app.theme

    def show(self, state: State) -> None:
        self.state = state
        self._header.show(partial(status_lines, state))


class Dialog(StateScreen[None], ModalScreen[None], inherit_bindings=False):
    """It covers the view, but keeps the header with the cluster's condition."""

    BINDINGS: ClassVar = []
