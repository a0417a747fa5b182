"""One proxy's part in the fence: loading the hold, loading the final layout, and going back."""

import contextlib
from collections.abc import Collection, Iterable, Sequence

from proxydeck.actions.execution.claimed import Changed, ClaimedProxy, Moment
from proxydeck.actions.execution.run import Run
from proxydeck.actions.execution.staged_memory import StagedMemory
from proxydeck.actions.planning.edits import Edit
from proxydeck.actions.planning.staging import Layout, RowKey, Staging, as_running, over, reopened, with_hostgroups_of
from proxydeck.model.catalog import Layer
from proxydeck.model.config import OFFLINE_HARD, ONLINE, SHUNNED, Server
from proxydeck.model.stats import PoolRow, read_pool
from proxydeck.observe import readings


class ProxyPause:
    def __init__(self, run: Run, staging: Staging, edits: Iterable[Edit]) -> None:
        """`edits` are to the module's other tables, such as the Galera definitions."""
        self._run = run
        self.staging = staging
        self._proxy: ClaimedProxy = run.claimed[staging.proxy]
        self._memory = StagedMemory(run, self._proxy, staging.before)
        self._edits = [edit for edit in edits if edit.proxy == staging.proxy]
        self._made: list[Edit] = []
        # Runtime as it should be now, and as it was last read for the hostgroups that other monitors look after.
        self._loaded = self._outside = staging.fallback
        self._looked: Moment | None = None
        self._held = False
        self.released = False

    async def prepare(self) -> None:
        staging = self.staging
        layouts = (staging.hold(staging.held), staging.hold(staging.held_readers), staging.fallback, staging.final)
        await self._memory.record([staging.after, *(over(staging.before, layout) for layout in layouts)])

    async def look(self) -> tuple[PoolRow, ...]:
        """Read the pool. Raises Changed if rows of a Galera cluster have moved, as they do when a check ends a hold."""
        sent = self._proxy.now()
        pool = read_pool(await self._proxy.query(readings.POOL.selects[0][1]))
        await self.follow(pool, sent)
        own = {hostgroup for move in self.staging.moves for hostgroup in move.definition.hostgroups}
        if _statuses(pool, own) != _statuses(self._loaded.values(), own):
            raise Changed(f"{self._proxy.address} has moved a node.")
        return pool

    async def follow(self, pool: Sequence[PoolRow], read_at: Moment) -> None:
        """Take in what other monitors have done, so that the next LOAD does not undo it."""
        followed = self.staging.followed
        if _statuses(pool, followed, ONLINE) != _statuses(self._outside.values(), followed, ONLINE):
            self._outside = as_running(await self._memory.read(Layer.RUNTIME), ())
        self._looked = read_at

    async def stage(self, layout: Layout) -> None:
        await self._memory.stage(with_hostgroups_of(layout, self._outside, self.staging.followed))
        for edit in self._edits[len(self._made) :]:
            self._made.append(edit)
            await self._proxy.edit(edit)

    async def hold(self, layout: Layout) -> None:
        """Load a hold that has been staged."""
        self._held = True
        await self._load(layout)

    async def release(self) -> None:
        """Load the final layout, which has been staged."""
        await self._load(self.staging.final)
        self._held, self.released = False, True

    async def _load(self, layout: Layout) -> None:
        before = self._loaded

        async def look_again() -> None:
            # A LOAD whose answer was lost may have arrived.
            try:
                self._loaded = layout
                await self.look()
            except Changed:
                self._loaded = before
                await self.look()
            await self.stage(layout)

        await self._memory.load(look_again, self._looked, self._run.commit if layout is self.staging.final else None)
        self._loaded = layout

    async def end_hold(self) -> None:
        """Open the held rows again. All else stays as runtime has it now, whoever has changed it."""
        if not self._held:
            return
        staging = self.staging
        # Memory may hold definitions that the hold has shipped, and that must leave runtime again.
        former = staging.redefinitions
        for edit in former:
            await self._proxy.edit(edit)
        await reopen(self._run, self._proxy, self._memory, {k: staging.fallback[k].status for k in staging.held})
        self._held, self._loaded = False, staging.fallback
        for edit in former:
            await self._proxy.edit(edit.reversed())

    async def restore(self) -> None:
        """Put the DBA's own rows in memory: with the action's change if it was released, and otherwise without."""
        if self.released:
            await self._memory.restore(self.staging.after)
            # This purges removed rows, which the monitor could otherwise bring back.
            await self._memory.read(Layer.RUNTIME)
            return
        while self._made:
            with contextlib.suppress(Changed):
                await self._proxy.edit(self._made[-1].reversed())
            self._made.pop()
        if self._memory.staged:
            await self._memory.restore(self.staging.before)


async def reopen(run: Run, proxy: ClaimedProxy, memory: StagedMemory, held: dict[RowKey, str | None]) -> None:
    """End a hold on one proxy. `held` has the status that each held row had before, where that is known."""
    definitions = run.planned(proxy.address).definitions()

    async def stage() -> None:
        runtime = as_running(await memory.read(Layer.RUNTIME), definitions)
        await memory.stage_anyway(reopened(runtime, definitions, held))

    looked = proxy.now()
    await stage()
    await memory.load(stage, looked)


def _statuses(rows: Iterable[PoolRow | Server], hostgroups: Collection[int], shun: str = SHUNNED) -> dict[RowKey, str]:
    own = ((row.key, row.status.upper()) for row in rows if row.hostgroup in hostgroups)
    return {key: shun if status.startswith(SHUNNED) else status for key, status in own if status != OFFLINE_HARD}
