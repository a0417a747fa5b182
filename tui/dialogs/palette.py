"""Every command, found by typing part of its name."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from proxydeck.themes import loader

from ..keys import MOVING
from ..text import Line, rule
from ..widgets.fields import Input
from ..widgets.footer import Hint
from ..widgets.table import Column, Table
from .base import Dialog

if TYPE_CHECKING:
    from ..app import App


class Command(NamedTuple):
    name: str
    key: str
    help: str
    call: Callable[[], None]


_COLUMNS: Sequence[Column[Command]] = (
    Column("COMMAND", lambda command: command.name, style=lambda _: "bold"),
    Column("KEY", lambda command: command.key, style=lambda _: "accent"),
    Column("WHAT IT DOES", lambda command: command.help, shrink=20),
)


class Palette(Dialog):
    def __init__(self, app: "App") -> None:
        super().__init__(app)
        keys = (key for key in app.keys if key not in MOVING and key.action != "palette" and app.allows(key))
        self._commands = [
            *(
                Command(k.action.replace("_", " "), app.keymap.first(k.action), k.help, partial(app.call, k))
                for k in keys
            ),
            *(
                Command(f"theme {name}", "", "Use this theme", partial(app.use_theme, name))
                for name in loader.available()
            ),
        ]
        self._input = Input("Command", width=40)
        self._table: Table[Command] = Table(lambda command: command.name)
        self._search()

    def draw(self, width: int, height: int) -> list[Line]:
        rows = self._table.draw(width, height - 2)
        return [rule("Commands", width, self._table.position), self._input.draw(True), *rows]

    def hints(self) -> Sequence[Hint]:
        return [("Up/Down", "choose"), ("Enter", "run"), ("Esc", "cancel")]

    def press(self, key: str) -> None:
        if key in ("enter", "escape"):
            self.close()
            if key == "enter" and (command := self._table.selected):
                command.call()
        elif self._input.press(key):
            self._search()
        else:
            page = self._table.page
            self._table.move({"down": 1, "tab": 1, "up": -1, "pagedown": page, "pageup": -page}.get(key, 0))

    def paste(self, text: str) -> None:
        self._input.insert(text)
        self._search()

    def _search(self) -> None:
        typed = self._table.filter = self._input.value.strip().lower()
        ranked = sorted(
            self._commands, key=lambda command: (not command.name.startswith(typed), typed not in command.name)
        )
        self._table.fill(_COLUMNS, ranked)
        self._table.cursor = 0
