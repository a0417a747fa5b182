"""Text to read and scroll."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..keys import GENERAL, TABLE
from ..text import Line, plain
from ..widgets.footer import Hint
from .base import Dialog

if TYPE_CHECKING:
    from ..app import App

# Wide enough that copied text has no line breaks of our making.
_UNWRAPPED = 100_000


class Pager(Dialog):
    def __init__(self, app: "App", title: str, lines: Callable[[int], Sequence[Line]]) -> None:
        """`lines` gives the text for a width."""
        super().__init__(app)
        self._title = title
        self._lines = lines
        self._laid_out: tuple[int, Sequence[Line]] = 0, ()

    def draw(self, width: int, height: int) -> list[Line]:
        if self._laid_out[0] != width:
            self._laid_out = width, self._lines(width)
        return self.window(self._title, self._laid_out[1], width, height)

    def hints(self) -> Sequence[Hint]:
        return [("Up/Down", "scroll"), (self.app.keymap.first("copy"), "copy"), ("Esc", "close")]

    def press(self, key: str) -> None:
        found = self.app.keymap.find(key, (*TABLE, *GENERAL))
        action = found.action if found else None
        if key == "escape" or action in ("open", "back", "quit", "help", "changes"):
            self.close()
        elif action == "copy":
            self.app.copy("\n".join(plain(line).strip() for line in self._lines(_UNWRAPPED)), "the text")
        else:
            self.scroll(key)
