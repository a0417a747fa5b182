"""The controls of a form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from proxydeck.model.text import printable

from ..text import Line, cut, width_of

_LONGEST = 1000


@dataclass(eq=False)
class Control(ABC):
    label: str

    @abstractmethod
    def draw(self, focused: bool) -> Line: ...

    @abstractmethod
    def press(self, key: str) -> bool:
        """Whether the key was for this control."""

    def _label(self, focused: bool) -> Line:
        return [(">" if focused else " ", "accent"), (self.label, "accent" if focused else "")]


@dataclass(eq=False)
class Button(Control):
    call: Callable[[], object]
    enabled: bool = True

    def draw(self, focused: bool) -> Line:
        style = "bold" if self.enabled else "muted"
        text = f"[ {self.label} ]" if self.enabled else f"( {self.label} )"
        return [(">" if focused else " ", "accent"), (text, "accent reverse" if focused else style)]

    def press(self, key: str) -> bool:
        if key in ("enter", "space"):
            self.call()
        return key in ("enter", "space")


@dataclass(eq=False)
class Checkbox(Control):
    value: bool = False
    style: str = ""

    def draw(self, focused: bool) -> Line:
        box = ("[x]" if self.value else "[ ]", "accent reverse" if focused else "bold")
        return [(">" if focused else " ", "accent"), box, (f" {self.label}", "accent" if focused else self.style)]

    def press(self, key: str) -> bool:
        self.value ^= key == "space"
        return key == "space"


@dataclass(eq=False)
class Choice(Control):
    options: Sequence[str]
    index: int = 0

    @property
    def value(self) -> str:
        return self.options[self.index]

    def draw(self, focused: bool) -> Line:
        shown = f"< {cut(printable(self.value), 58)} >"
        return [*self._label(focused), (" ", ""), (shown, "accent reverse" if focused else "bold")]

    def press(self, key: str) -> bool:
        step = {"left": -1, "right": 1, "space": 1}.get(key, 0)
        self.index = (self.index + step) % len(self.options)
        return bool(step)


@dataclass(eq=False)
class Input(Control):
    """One line of text. Typing replaces the value that it started with, unless the caret was moved first."""

    value: str = ""
    width: int = 20
    secret: bool = False
    # Characters after the caret.
    _behind: int = field(default=0, init=False)
    _untouched: bool = field(default=True, init=False)

    def draw(self, focused: bool) -> Line:
        text = "*" * len(self.value) if self.secret else self.value
        caret = len(text) - self._behind
        before, under, after = text[:caret], text[caret : caret + 1] or "_", text[caret + 1 :]
        while before and width_of(before + under) > self.width:
            before = before[1:]
        after = cut(after, self.width - width_of(before + under))
        rest = "_" * (self.width - width_of(before + under + after))
        middle = (under, "accent reverse" if focused else "bold" if self._behind else "muted")
        return [*self._label(focused), (" ", ""), (before, "bold"), middle, (after, "bold"), (rest, "muted")]

    def press(self, key: str) -> bool:
        caret = len(self.value) - self._behind
        moves = {"left": self._behind + 1, "right": self._behind - 1, "home": len(self.value), "end": 0}
        if len(key) == 1 or key == "space":
            self.insert(" " if key == "space" else key)
        elif key in moves:
            self._behind = max(0, min(len(self.value), moves[key]))
        elif key in ("backspace", "ctrl+u"):
            self.value = self.value[: max(0, caret - 1) if key == "backspace" else 0] + self.value[caret:]
        elif key == "delete":
            self.value = self.value[:caret] + self.value[caret + 1 :]
            self._behind = max(0, self._behind - 1)
        else:
            return False
        self._untouched = False
        return True

    def insert(self, text: str) -> None:
        if self._untouched:
            self.value, self._untouched = "", False
        caret = len(self.value) - self._behind
        text = "".join(filter(str.isprintable, text))[: _LONGEST - len(self.value)]
        self.value = self.value[:caret] + text + self.value[caret:]
