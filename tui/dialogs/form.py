"""A short form: some text, perhaps some fields, and two buttons."""

from collections.abc import Callable, Sequence
from functools import partial

from textual.app import ComposeResult
from textual.containers import HorizontalGroup, VerticalGroup
from textual.message import Message
from textual.widget import Widget

from proxydeck.tui.dialogs.with_controls import ControlsDialog
from proxydeck.tui.text import Paragraph, paragraphs
from proxydeck.tui.widgets.controls import PushButton, TextField, align_labels
from proxydeck.tui.widgets.pane import Pane

SHOW_PLAN = "Show the plan"
# More fields than this scroll, so that the buttons stay in sight on a small terminal.
_MOST_FIELDS = 9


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
