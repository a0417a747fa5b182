"""Textual's controls, one line high, with labels that are never read as markup and states that show without colour."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import HorizontalGroup
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Button, Checkbox, Input, Label, Select

from proxydeck.model.text import printable

_LONGEST_TEXT = 10_000


def _plain(text: str) -> Content:
    return Content(printable(text))


class PushButton(Button):
    """It runs one of its screen's actions."""

    BINDINGS: ClassVar = [Binding("enter", "press", "press"), Binding("space", "press", show=False)]

    def __init__(self, caption: str, action: str) -> None:
        super().__init__(Content(f"[ {caption} ]"), action=f"screen.{action}", compact=True)
        self.caption = caption
        self.active_effect_duration = 0

    def relabel(self, caption: str, *, is_blocked: bool) -> None:
        """A blocked button can still be pressed, so that its action can say what is in the way."""
        self.label = Content(f"( {caption} )" if is_blocked else f"[ {caption} ]")
        if caption != self.caption:
            self.caption = caption
            self.refresh(layout=True)
        self.set_class(is_blocked, "-blocked")


class TickBox(Checkbox):
    BINDINGS: ClassVar = [Binding("space", "toggle_button", "tick")]

    def __init__(self, caption: str, *, risky: bool = False) -> None:
        super().__init__(_plain(caption), compact=True, classes="-risky" if risky else None)
        self.caption = caption

    def render(self) -> Content:
        """Textual's own box differs only in colour when it is ticked."""
        return Content.assemble("[x] " if self.value else "[ ] ", self.label)


class Labelled(HorizontalGroup):
    """A control with its label in front."""

    def __init__(self, caption: str, control: Input | Select[int]) -> None:
        super().__init__()
        self.caption = caption
        self.control = control
        self.label = Label(_plain(caption))

    def compose(self) -> ComposeResult:
        yield self.label
        yield self.control

    def relabel(self, caption: str) -> None:
        if caption != self.caption:
            self.caption = caption
            self.label.update(_plain(caption))


class TextField(Labelled):
    control: Input

    def __init__(
        self, caption: str, value: str = "", *, width: int | None = None, secret: bool = False, hint: str = ""
    ) -> None:
        """With no width it fills the line. A server's value that a terminal would act on is not filled in."""
        value = value if value.isprintable() else ""
        longest = len(value) + _LONGEST_TEXT
        super().__init__(caption, Input(value, hint, password=secret, max_length=longest, compact=True))
        self.control.cursor_blink = False
        if width:
            self.control.styles.width, self.styles.width = width, "auto"

    @property
    def value(self) -> str:
        return self.control.value


class OptionalField(TextField):
    """A field that is usually left empty, so that typing never goes there by itself."""


class ChoiceField(Labelled):
    control: Select[int]
    BINDINGS: ClassVar = [
        Binding("left", "step(-1)", "choose", key_display="Left/Right"),
        Binding("right", "step(1)", show=False),
    ]

    def __init__(self, caption: str, options: Sequence[str], index: int = 0) -> None:
        numbered = [(_plain(option), number) for number, option in enumerate(options)]
        super().__init__(caption, Select(numbered, value=index, allow_blank=False, compact=True))
        self._options = options

    @property
    def index(self) -> int:
        return self.control.selection or 0

    @property
    def value(self) -> str:
        return self._options[self.index]

    def action_step(self, by: int) -> None:
        self.control.value = (self.index + by) % len(self._options)


def align_labels(fields: Sequence[Widget]) -> None:
    """Give the labels of fields that stand below each other one width."""
    labelled = [field for field in fields if isinstance(field, Labelled)]
    for field in labelled:
        field.label.styles.width = max(len(other.caption) for other in labelled)


class PromptLine(TextField):
    """One line of input above the footer. It takes the focus when it is mounted, and removes itself when it is done."""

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
