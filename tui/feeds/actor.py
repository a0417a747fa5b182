"""Plans and applies the console's actions, on a worker and with connections of its own."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from proxydeck.actions.execution.executor import Executor, Proposal
from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.outcome import Outcome
from proxydeck.actions.planning.plan import Context, Options
from proxydeck.actions.records.journal import Journal
from proxydeck.actions.review.plan_review import Gathered
from proxydeck.connect.link import Network
from proxydeck.observe.observer import Observer
from proxydeck.tui.feeds.base import Worker

if TYPE_CHECKING:
    from proxydeck.actions.verbs.export.export import Written


class Actor:
    def __init__(
        self, network: Network, journal: Journal | None, read_only: bool, clock: Callable[[], float], worker: Worker
    ) -> None:
        self._network, self._journal, self._clock = network, journal, clock
        self._executor = Executor(network, journal, read_only=read_only, clock=clock)
        self._worker = worker
        # A proposal that was cancelled must have left the executor before the next one enters it.
        self._turn = asyncio.Lock()
        self._stop = asyncio.Event()

    async def propose(self, intent: Intent, options: Options) -> Proposal:
        """Read the cluster and make a plan. This changes nothing, and may be cancelled."""

        async def work() -> Proposal:
            async with self._turn:
                return await self._executor.propose(intent, options)

        return await asyncio.wrap_future(self._worker.submit(work()))

    async def plan_again(self, intent: Intent, context: Context, gathered: Gathered) -> Proposal:
        """Make a plan from an earlier reading. This sends nothing."""

        async def work() -> Proposal:
            return Proposal.of(intent, context, gathered)

        return await asyncio.wrap_future(self._worker.submit(work()))

    async def export(self, path: Path, with_secrets: bool) -> "Written":
        async def work() -> "Written":
            from proxydeck.actions.verbs.export.export import export_to

            async with self._turn:
                observer = Observer(self._network, self._clock)
                return await export_to(path, observer, self._journal, with_secrets=with_secrets)

        return await asyncio.wrap_future(self._worker.submit(work()))

    def apply(self, proposal: Proposal, progress: Callable[[str], None]) -> "Future[Outcome]":
        """Start the action. `progress` is called on the console's loop.

        Never cancel the result: call `stop`, and wait for it.
        """
        stop = self._stop = asyncio.Event()

        async def work() -> Outcome:
            async with self._turn:
                return await self._executor.apply(
                    proposal, lambda text: self._worker.reply(partial(progress, text)), stop
                )

        return self._worker.submit(work())

    def stop(self) -> None:
        """Finish or take back the step under way. This is safe from a signal handler."""
        self._worker.call(self._stop.set)

    def close(self) -> None:
        self._worker.call(self._network.close)
        self._worker.close()
