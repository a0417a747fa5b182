"""An action under way, and then how it ended. It cannot be closed before that."""

import asyncio
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from proxydeck.actions.executor import Proposal
from proxydeck.actions.outcome import Outcome, Status
from proxydeck.errors import DeckError

from ..feeds.actor import Actor
from ..text import Line, styled, wrap
from ..widgets.footer import Hint
from .base import Dialog
from .plan_text import outcome_lines

if TYPE_CHECKING:
    from ..app import App


class Running(Dialog):
    def __init__(self, app: "App", actor: Actor, proposal: Proposal) -> None:
        super().__init__(app)
        self.title = proposal.plan.title
        self.outcome: Outcome | None = None
        self._actor = actor
        self._started = time.monotonic()
        self._steps: list[tuple[float, str]] = []
        self._asked_to_stop = self._stopping = False
        self.future = actor.apply(proposal, self._progress)
        app.action = self
        self.ended = app.spawn(self._finish())

    def stop(self) -> None:
        """Safe from a signal handler."""
        self._stopping = True
        self._actor.stop()

    def draw(self, width: int, height: int) -> list[Line]:
        steps = [
            line for at, text in self._steps for line in wrap([(f"{at:5.1f} s  ", "muted"), (text, "")], width, hang=9)
        ]
        if self.outcome:
            lines = [*outcome_lines(self.outcome, width), (), *steps]
        else:
            doing = "Stopping: the step under way is finished or taken back" if self._stopping else "Running"
            lines = [*steps, (), *wrap(self.app.waiting(doing), width)]
            if self._asked_to_stop and not self._stopping:
                lines += wrap(styled("Press Esc again to stop it.", "warning"), width)
            self._top = len(lines)
        return self.window([(self.title, "accent")], lines, width, height)

    def hints(self) -> Sequence[Hint]:
        if self.outcome:
            return [("Enter", "close"), ("Up/Down", "scroll")]
        return [("Esc Esc", "stop safely"), ("Ctrl+C", "stop safely and quit")]

    def press(self, key: str) -> None:
        quits = self.app.keymap.first("quit") == key
        if self.outcome:
            if key in ("enter", "escape") or quits:
                self.app.action = None
                self.close()
            self.scroll(key)
        elif quits:
            self.app.action_quit()
        elif key == "escape" and self._asked_to_stop:
            self.stop()
        else:
            self._asked_to_stop = key == "escape"

    def _progress(self, text: str) -> None:
        self._steps.append((time.monotonic() - self._started, text))
        self.app.redraw()

    async def _finish(self) -> None:
        try:
            self.outcome = await asyncio.shield(asyncio.wrap_future(self.future))
        except DeckError as error:
            # The journal could not be written, which is found out before the first statement.
            self.outcome = Outcome(Status.REFUSED, error.exit, str(error))
        self._top = 0
        self.app.acted()
