"""What dialogs share: text that scrolls, and controls with one focus."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..keys import MOVING
from ..text import Line, Text, flow, padded, rule
from ..widgets.fields import Button, Control, Input
from ..widgets.footer import Hint

if TYPE_CHECKING:
    from ..app import App


class Dialog(ABC):
    def __init__(self, app: "App") -> None:
        self.app = app
        self._top = 0
        self._page = 1

    @abstractmethod
    def draw(self, width: int, height: int) -> list[Line]:
        """All between the header and the footer."""

    @abstractmethod
    def hints(self) -> Sequence[Hint]: ...

    @abstractmethod
    def press(self, key: str) -> None: ...

    def paste(self, text: str) -> None:  # noqa: B027
        """Pasted text goes into a field or nowhere. It never counts as keys."""

    def on_snapshot(self) -> None:  # noqa: B027
        """The feed has a new one."""

    def close(self) -> None:
        self.app.close_dialog(self)

    def window(self, title: Text, lines: Sequence[Line], width: int, height: int) -> list[Line]:
        """A title, and the part of `lines` that has been scrolled to."""
        self._page = max(1, height - 1)
        self._top = max(0, min(self._top, len(lines) - self._page))
        end = min(len(lines), self._top + self._page)
        note = f"lines {self._top + 1}-{end} of {len(lines)}" if len(lines) > self._page else ""
        return [rule(title, width, note), *padded(lines[self._top : end], self._page)]

    def scroll(self, key: str) -> bool:
        found = self.app.keymap.find(key, MOVING)
        if found:
            steps = {"down": 1, "up": -1, "page_down": self._page, "page_up": -self._page, "bottom": 10**9}
            self._top = max(0, self._top + steps.get(found.action, -self._top))
        return found is not None


class Form(Dialog):
    """Tab moves through the controls, Esc closes, and Enter acts only on a button."""

    focus: Control

    @abstractmethod
    def controls(self) -> Sequence[Sequence[Control]]:
        """In groups, each of which starts a line."""

    def edited(self, control: Control) -> None:
        """A key or a paste has gone to a field."""

    def field_for_typing(self) -> Input | None:
        """Where text goes that is typed while a button has the focus."""
        return None

    def after_enter(self) -> Control:
        """Where Enter in a field leads."""
        return self._neighbour(1)

    def hints(self) -> Sequence[Hint]:
        verb = [("Enter", "press")] if isinstance(self.focus, Button) else [("Space", "change")]
        return [("Tab", "next"), *([("Enter", "done")] if isinstance(self.focus, Input) else verb), ("Esc", "cancel")]

    def draw_controls(self, width: int) -> list[Line]:
        groups = ([control.draw(control is self.focus) for control in group] for group in self.controls())
        return [line for group in groups for line in flow(group, width, indent=1, gap=1)]

    def press(self, key: str) -> None:
        if len(key) == 1:
            self._focus_for_typing()
        focus = self.focus
        if key == "escape":
            self.close()
        elif focus.press(key):
            if not isinstance(focus, Button):
                self.edited(focus)
        elif key == "enter":
            self.focus = self.after_enter()
        elif key in ("tab", "right", "down", "shift+tab", "left", "up"):
            self.focus = self._neighbour(1 if key in ("tab", "right", "down") else -1)

    def paste(self, text: str) -> None:
        self._focus_for_typing()
        if isinstance(self.focus, Input):
            self.focus.insert(text)
            self.edited(self.focus)

    def _focus_for_typing(self) -> None:
        if isinstance(self.focus, Button) and (field := self.field_for_typing()):
            self.focus = field

    def _neighbour(self, step: int) -> Control:
        order = [control for group in self.controls() for control in group]
        return order[(order.index(self.focus) + step) % len(order)]
