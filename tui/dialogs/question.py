"""A short form: some text, perhaps some fields, and buttons."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..text import Line, Text, paragraphs, rule
from ..widgets.fields import Button, Control
from .base import Form

if TYPE_CHECKING:
    from ..app import App


class Question(Form):
    """It starts on Cancel. `answer` may raise, to keep it open."""

    def __init__(
        self,
        app: "App",
        title: str,
        texts: Sequence[Text],
        button: str,
        answer: Callable[[], None],
        fields: Sequence[Control] = (),
    ) -> None:
        super().__init__(app)
        self._title, self._texts, self._answer, self._fields = title, texts, answer, fields
        self._buttons = [Button(button, self._go), Button("Cancel", self.close)]
        self.focus = self._buttons[-1]

    def controls(self) -> Sequence[Sequence[Control]]:
        return [*([field] for field in self._fields), self._buttons]

    def draw(self, width: int, height: int) -> list[Line]:
        return [rule(self._title, width), *paragraphs([*self._texts, ""], width), *self.draw_controls(width)]

    def _go(self) -> None:
        self._answer()
        self.close()
