"""The executor, on connections of its own and out of the screen's reach."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from proxydeck.actions.executor import Executor, Proposal
from proxydeck.actions.journal import Journal
from proxydeck.actions.outcome import Outcome
from proxydeck.actions.plan import Intent, Options
from proxydeck.connect.link import Network

from .worker import Worker


class Actor:
    def __init__(
        self, network: Network, journal: Journal | None, read_only: bool, clock: Callable[[], float], threaded: bool
    ) -> None:
        self._network = network
        self._executor = Executor(network, journal, read_only=read_only, clock=clock)
        self._worker = Worker(threaded)
        # A proposal that was cancelled must be out of the executor before the next goes in.
        self._turn = asyncio.Lock()
        self._stop = asyncio.Event()

    async def propose(self, intent: Intent, options: Options) -> Proposal:
        """Only reads, and may be cancelled."""

        async def work() -> Proposal:
            async with self._turn:
                return await self._executor.propose(intent, options)

        return await asyncio.wrap_future(self._worker.submit(work()))

    def apply(self, proposal: Proposal, progress: Callable[[str], None]) -> "Future[Outcome]":
        """Never cancel the result: call `stop`, and wait for it. `progress` is called on the console's loop."""
        stop = self._stop = asyncio.Event()

        async def work() -> Outcome:
            async with self._turn:
                return await self._executor.apply(
                    proposal, lambda text: self._worker.reply(partial(progress, text)), stop
                )

        return self._worker.submit(work())

    def stop(self) -> None:
        """Finish or take back the step under way. Safe from a signal handler."""
        self._worker.call(self._stop.set)

    def close(self) -> None:
        self._worker.call(self._network.close)
        self._worker.close()
