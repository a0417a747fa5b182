"""Waiting for a scheduler script, and making it wait.

Nothing on the admin port shows its runs, only what they have done to the rows.
"""

import asyncio
import contextlib
import time

from proxydeck.actions.halt import Halt
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.scripts import AwaitScript
from proxydeck.actions.planning.steps import RESTART_TIMERS, Reload
from proxydeck.actions.records.claim import Changed, ClaimedProxy
from proxydeck.actions.run import Run
from proxydeck.model import drift
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.observe.tables import read_module

_POLL = 0.25
# The script may need several runs, since it retries before it believes a change.
_RUNS = 5
# A run that is under way is given one interval to end, but at least and at most this many seconds.
_SHORTEST_RUN, _LONGEST_RUN = 1.0, 5.0


async def await_script(step: AwaitScript, run: Run) -> None:
    patience = max(run.options.timeout, _RUNS * step.script.interval)
    deadline = time.monotonic() + patience
    while True:
        snapshot = await run.read(whole=False)
        clusters = (snapshot.cluster_on(proxy, step.cluster) for proxy in snapshot.answering)
        if (views := list(filter(None, clusters))) and all(_has_acted(step, view) for view in views):
            return
        if time.monotonic() >= deadline:
            message = f"{step.node} has the new setting, but {step.script.name} has not acted on it in {patience:g} s."
            raise Halt(Status.DIVERGED, f"{message} Look at the script's log. `proxydeck undo` takes the setting back.")
        await run.sleep(_POLL)


def _has_acted(step: AwaitScript, cluster: Cluster) -> bool:
    member = cluster.by_address.get(step.node)
    return bool(cluster.writers) and bool(member and member.role.present) == step.serving


class Postponement:
    """Keeps scripts from running during a pause, since a run would open the paused rows.

    A LOAD of the scheduler makes every job wait for a whole interval again, so repeating it puts the runs off. Nothing
    is edited. However the action ends, the scripts run again one interval later.
    """

    def __init__(self, run: Run, step: Reload) -> None:
        self._run = run
        self._intervals = [script.interval for script in step.postponed]
        self._repeating: asyncio.Future[None] | None = None
        self._ended = asyncio.Event()

    async def begin(self) -> None:
        """Put off the next run, and wait until one that is under way has had time to end."""
        if not self._intervals or self._repeating:
            return
        await self._run.all(self._restart_timers)
        self._ended.clear()
        self._repeating = asyncio.ensure_future(self._repeat())
        await self._run.sleep(min(max(*self._intervals, _SHORTEST_RUN), _LONGEST_RUN))

    async def end(self) -> None:
        repeating, self._repeating = self._repeating, None
        self._ended.set()
        if repeating:
            await repeating

    async def _repeat(self) -> None:
        while True:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._ended.wait(), min(self._intervals) / 3)
                return
            await self._run.each(self._restart_timers)

    async def _restart_timers(self, address: Address, link: ClaimedProxy) -> None:
        planned = self._run.planned(address)

        async def look() -> None:
            now = await read_module(link, planned, catalog.SCHEDULER)
            if _unloaded_jobs(now) - _unloaded_jobs(planned):
                raise Changed(f"Somebody has edited the scheduler on {address}.")

        await link.command(RESTART_TIMERS, look)


def _unloaded_jobs(proxy: Proxy) -> set[str]:
    return set(map(str, drift.compare(proxy, catalog.SCHEDULER, Layer.MEMORY, Layer.RUNTIME)))
