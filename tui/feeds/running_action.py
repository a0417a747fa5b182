"""An action from the moment that it is confirmed until its outcome has been read."""

import asyncio
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.errors import DeckError

if TYPE_CHECKING:
    from proxydeck.actions.execution.executor import Proposal
    from proxydeck.actions.planning.outcome import Outcome
    from proxydeck.tui.feeds.actor import Actor


class ActionProgress(NamedTuple):
    title: str
    # What the action has reported, each with the seconds since it began.
    reports: tuple[tuple[float, str], ...]
    seconds: float
    is_stopping: bool
    outcome: "Outcome | None"


class RunningAction:
    def __init__(self, actor: "Actor", proposal: "Proposal", on_report: Callable[[], None]) -> None:
        self.title = proposal.plan.title
        self.outcome: Outcome | None = None
        self._actor = actor
        self._on_report = on_report
        self._started = time.monotonic()
        self._reports: list[tuple[float, str]] = []
        self._is_stopping = False
        # Any thread can wait for `future`. The console's loop waits for `ended`, by when `outcome` is set.
        self.future = actor.apply(proposal, self._report)
        self.ended = asyncio.create_task(self._wait())

    @property
    def progress(self) -> ActionProgress:
        seconds = time.monotonic() - self._started
        return ActionProgress(self.title, tuple(self._reports), seconds, self._is_stopping, self.outcome)

    def stop(self) -> None:
        """Finish or take back the step under way. This is safe from a signal handler."""
        self._is_stopping = True
        self._actor.stop()

    def _report(self, text: str) -> None:
        self._reports.append((time.monotonic() - self._started, text))
        self._on_report()

    async def _wait(self) -> None:
        from proxydeck.actions.planning.outcome import Outcome

        try:
            self.outcome = await asyncio.shield(asyncio.wrap_future(self.future))
        except DeckError as error:
            # The journal could not be written, which is found out before the first statement is sent.
            self.outcome = Outcome(Status.REFUSED, error.exit, str(error))
