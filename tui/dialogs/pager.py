"""Text to read, scroll and copy."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding

from proxydeck.tui import keys
from proxydeck.tui.messages import CopyText
from proxydeck.tui.state_screen import Dialog
from proxydeck.tui.text import plain
from proxydeck.tui.widgets.lines import LinesFor, ScrollingPane

# This is wide enough that copied text has no line breaks of our making.
_UNWRAPPED = 100_000


class ScrollingDialog(Dialog):
    """A dialog with a pane that scrolls. It has the actions of `keys.MOVING`, and a subclass binds keys to them."""

    def __init__(self) -> None:
        super().__init__()
        self.pane = ScrollingPane()

    def compose_body(self) -> ComposeResult:
        yield self.pane

    def action_move(self, lines: int) -> None:
        self.pane.scroll_by(lines)

    def action_move_pages(self, pages: int) -> None:
        self.pane.scroll_by(pages * self.pane.page)

    def action_top(self) -> None:
        self.pane.scroll_to_top()

    def action_bottom(self) -> None:
        self.pane.scroll_to_bottom()


class Pager(ScrollingDialog):
    BINDINGS: ClassVar = [
        *keys.MOVING,
        Binding("escape", "dismiss", "close"),
        Binding("y", "copy", "copy", id="copy"),
        # The keys that open a pager also close it.
        Binding("enter", "dismiss", show=False, id="open"),
        Binding("?", "dismiss", show=False, id="help"),
        Binding("q", "dismiss", show=False, id="quit"),
    ]

    def __init__(self, title: str, text: LinesFor) -> None:
        super().__init__()
        self._text = text
        self.pane.show(text, title)

    def action_copy(self) -> None:
        self.post_message(CopyText("\n".join(plain(line).strip() for line in self._text(_UNWRAPPED)), "the text"))
