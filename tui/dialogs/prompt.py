"""One line of input under the view, which stays in sight."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..text import Line
from ..widgets.fields import Input
from ..widgets.footer import Hint
from .base import Dialog

if TYPE_CHECKING:
    from ..app import App


class Prompt(Dialog):
    def __init__(
        self, app: "App", label: str, value: str, take: Callable[[str], None], *, as_typed: bool = False
    ) -> None:
        """`take` may raise, to keep the prompt open. With `as_typed` it gets every edit, and Esc gives it nothing."""
        super().__init__(app)
        self._input = Input(label, value, 72 - len(label))
        self._take = take
        self._as_typed = as_typed

    def draw(self, width: int, height: int) -> list[Line]:
        return [*self.app.draw_view(width, height - 1), self._input.draw(True)]

    def hints(self) -> Sequence[Hint]:
        return [("Enter", "done"), ("Esc", "clear" if self._as_typed else "cancel")]

    def press(self, key: str) -> None:
        if key == "enter":
            self._take(self._input.value)
        elif self._as_typed and (key == "escape" or self._input.press(key)):
            self._take("" if key == "escape" else self._input.value)
        else:
            self._input.press(key)
        if key in ("enter", "escape"):
            self.close()

    def paste(self, text: str) -> None:
        self._input.insert(text)
        if self._as_typed:
            self._take(self._input.value)
