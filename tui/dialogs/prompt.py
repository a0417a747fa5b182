"""One line of input at the bottom of the screen. The view stays in sight above it."""

from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import ModalScreen

from proxydeck.tui.widgets.controls import TextField
from proxydeck.tui.widgets.footer import KeyFooter


class PromptDialog(ModalScreen[None], inherit_bindings=False):
    BINDINGS: ClassVar = [Binding("enter", "done", "done", priority=True), Binding("escape", "cancel", "cancel")]

    def __init__(self, label: str, value: str, take: Callable[[str], None], *, as_typed: bool = False) -> None:
        """`take` may raise, which keeps the prompt open. With `as_typed` it gets every edit, and "" on Esc."""
        super().__init__()
        self._field = TextField(label, value)
        self._take = take
        self._as_typed = as_typed

    def compose(self) -> ComposeResult:
        yield self._field
        yield KeyFooter()

    def on_input_changed(self) -> None:
        if self._as_typed:
            self._take(self._field.value)

    def action_done(self) -> None:
        self._take(self._field.value)
        self.dismiss()

    def action_cancel(self) -> None:
        if self._as_typed:
            self._take("")
        self.dismiss()
