"""An action under way, and then its outcome. The dialog cannot be closed before that."""

from functools import partial
from typing import ClassVar

from textual import events
from textual.binding import Binding

from proxydeck.tui import keys
from proxydeck.tui.dialogs.pager import ScrollingDialog
from proxydeck.tui.dialogs.plan_text import outcome_lines
from proxydeck.tui.messages import StopAction
from proxydeck.tui.state import ActionProgress, State
from proxydeck.tui.text import Line, styled, wrap


class RunningDialog(ScrollingDialog):
    BINDINGS: ClassVar = [
        *keys.MOVING,
        Binding("enter", "close", "close"),
        Binding("escape", "close", show=False),
        Binding("q", "close", show=False, id="quit"),
        Binding("escape", "stop", "stop safely", key_display="Esc Esc"),
        Binding("q", "stop_and_quit", "stop safely and quit", id="quit"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._has_ended = False
        self._escape_was_pressed = False

    def show(self, state: State) -> None:
        super().show(state)
        if action := state.action:
            self.pane.show(partial(self._lines, action), styled(action.title, "accent"))
            if action.outcome is None:
                self.pane.scroll_to_bottom()
            elif not self._has_ended:
                self._has_ended = True
                self.pane.scroll_to_top()
                self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in (("stop", "stop_and_quit") if self._has_ended else ("close",))

    def on_key(self, event: events.Key) -> None:
        if event.key != "escape":
            self._escape_was_pressed = False

    def action_close(self) -> None:
        self.dismiss()

    def action_stop(self) -> None:
        if self._escape_was_pressed:
            self.post_message(StopAction())
        self._escape_was_pressed = True
        self.show(self.state)

    async def action_stop_and_quit(self) -> None:
        await self.app.action_quit()

    def _lines(self, action: ActionProgress, width: int) -> list[Line]:
        reports: list[Line] = []
        for seconds, text in action.reports:
            reports += wrap([(f"{seconds:5.1f} s  ", "muted"), (text, "")], width, hang=9)
        if action.outcome:
            return [*outcome_lines(action.outcome, action.is_stopping, width), (), *reports]
        doing = "Stopping: the step under way is finished or taken back" if action.is_stopping else "Running"
        lines = [*reports, (), *wrap(styled(f"{doing}... {action.seconds:.0f} s", "info"), width)]
        if self._escape_was_pressed and not action.is_stopping:
            lines += wrap(styled("Press Esc again to stop it.", "warning"), width)
        return lines
