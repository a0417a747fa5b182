"""The base of the dialogs that have fields and buttons."""

from typing import ClassVar

from textual import events
from textual.binding import Binding
from textual.widget import Widget
from textual.widgets import Button, Input, OptionList

from proxydeck.tui.state_screen import Dialog
from proxydeck.tui.widgets.controls import TextField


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
