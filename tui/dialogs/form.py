"""Dialogs with fields and buttons: their keys, and the short form that most of them are."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import HorizontalGroup, VerticalGroup
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Button, Input, OptionList

from proxydeck.tui.state_screen import Dialog
from proxydeck.tui.text import Paragraph, paragraphs
from proxydeck.tui.widgets.controls import PushButton, TextField, align_labels
from proxydeck.tui.widgets.lines import Pane

SHOW_PLAN = "Show the plan"
# More fields than this scroll, so that the buttons stay in sight on a small terminal.
_MOST_FIELDS = 9


class ControlsDialog(Dialog):
    """A dialog with controls. Tab moves through them, and Enter acts only on a button."""

    BINDINGS: ClassVar = [
        Binding("tab", "app.focus_next", "next"),
        Binding("shift+tab", "app.focus_previous", "previous"),
        Binding("right,down", "app.focus_next", show=False),
        Binding("left,up", "app.focus_previous", show=False),
        Binding("enter", "leave_field", "go on", priority=True),
        Binding("escape", "cancel", "cancel"),
    ]

    def field_for_typing(self) -> TextField | None:
        """Where text goes that is typed while a button has the focus."""
        return None

    def after_enter(self) -> Widget | None:
        """Where Enter in a field leads, if not to the next control."""
        return None

    def footer_bindings(self, bindings: list[Binding]) -> list[Binding]:
        """Tab comes first, so that the keys do not change places as the focus moves."""
        return sorted(bindings, key=lambda binding: not binding.key.endswith("tab"))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if isinstance(self.focused, OptionList):
            # The open list of a Select has keys of its own.
            return False
        return not (action == "leave_field" and isinstance(self.focused, Button))

    def action_leave_field(self) -> None:
        if target := self.after_enter():
            self.set_focus(target)
        else:
            self.focus_next()

    def action_cancel(self) -> None:
        if self.is_active:
            self.dismiss()

    def on_key(self, event: events.Key) -> None:
        if event.is_printable and event.key != "space" and (field := self._focus_for_typing()):
            event.stop()
            field.post_message(events.Key(event.key, event.character))

    def on_paste(self, event: events.Paste) -> None:
        if field := self._focus_for_typing():
            event.stop()
            field.post_message(events.Paste(event.text))

    def _focus_for_typing(self) -> Input | None:
        field = self.field_for_typing() if isinstance(self.focused, Button) else None
        if field is None:
            return None
        self.set_focus(field.control)
        return field.control


class Form(ControlsDialog):
    """It starts on Cancel."""

    AUTO_FOCUS = "PushButton:last-of-type"

    def __init__(
        self,
        title: str,
        texts: Sequence[Paragraph],
        button: str,
        submit: Callable[[], Message | None],
        fields: Sequence[Widget] = (),
        typed_into: TextField | None = None,
    ) -> None:
        """`submit` may return a message for the application. It may also raise, which keeps the form open."""
        super().__init__()
        self._button, self._submit, self._fields = button, submit, fields
        self._typed_into = typed_into or next((field for field in fields if isinstance(field, TextField)), None)
        self._is_long = len(fields) > _MOST_FIELDS
        self._text = Pane()
        self._text.show(partial(paragraphs, [*texts, ""]), title)
        align_labels(fields)

    def compose_body(self) -> ComposeResult:
        yield self._text
        if self._is_long:
            yield VerticalGroup(*self._fields, id="many-fields")
        else:
            yield from self._fields
        yield HorizontalGroup(PushButton(self._button, "submit"), PushButton("Cancel", "cancel"), classes="buttons")

    def after_enter(self) -> Widget | None:
        """Few of a long form's fields are ever filled in, so Enter skips the rest."""
        return self.query(PushButton).first() if self._is_long else None

    def field_for_typing(self) -> TextField | None:
        return self._typed_into

    def action_submit(self) -> None:
        if self.is_active:
            message = self._submit()
            self.dismiss()
            if message:
                self.app.post_message(message)
