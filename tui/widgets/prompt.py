"""One line of input above the footer. The view stays in sight while it is typed."""

from collections.abc import Callable
from typing import ClassVar

from textual.binding import Binding

from proxydeck.tui.widgets.controls import TextField


class PromptLine(TextField):
    """It takes the focus when it is mounted, and removes itself when it is done."""

    BINDINGS: ClassVar = [
        Binding("enter", "done", "done", priority=True),
        Binding("escape", "cancel", "cancel"),
        Binding("tab,shift+tab", "done", show=False),
    ]

    def __init__(self, label: str, value: str, take: Callable[[str], None], *, as_typed: bool = False) -> None:
        """`take` may raise, which keeps the prompt open. With `as_typed` it gets every edit, and "" on Esc."""
        super().__init__(label, value)
        self._take = take
        self._as_typed = as_typed

    def on_mount(self) -> None:
        self.screen.set_focus(self.control, scroll_visible=False)

    def on_input_changed(self) -> None:
        if self._as_typed:
            self._take(self.value)

    def on_descendant_blur(self) -> None:
        self.remove()

    def action_done(self) -> None:
        self._take(self.value)
        self.screen.focus_next()

    def action_cancel(self) -> None:
        if self._as_typed:
            self._take("")
        self.screen.focus_next()
