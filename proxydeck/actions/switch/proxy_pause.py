"""One proxy's part in the fence: loading the pause, loading the final layout, and going back."""

import contextlib
from collections.abc import Collection, Iterable, Sequence

from proxydeck.actions.planning.staging import Layout, Staging, as_running, over, reopened, with_hostgroups_of
from proxydeck.actions.records.claimed import Changed, ClaimedProxy, Moment
from proxydeck.actions.run import Run
from proxydeck.actions.switch.staged_memory import StagedMemory
from proxydeck.model.address import Address
from proxydeck.model.config import OFFLINE_HARD, ONLINE, SHUNNED, Server
from proxydeck.model.edits import Edit
from proxydeck.model.stats import PoolRow, read_pool
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import listing
from proxydeck.observe import readings
from proxydeck.topology.move import Move, RowKey


class ProxyPause:
    def __init__(self, run: Run, staging: Staging, edits: Iterable[Edit]) -> None:
        """`edits` are the changes to the module's other tables, such as the Galera definitions."""
        self._run = run
        self.staging = staging
        self._proxy: ClaimedProxy = run.claimed[staging.proxy]
        self._memory = StagedMemory(run, self._proxy, staging.before)
        self._edits = [edit for edit in edits if edit.proxy == staging.proxy]
        self._made: list[Edit] = []
        # `_loaded` is what runtime should be at present. `_outside` is runtime as it was last read, and is used for the
        # hostgroups that other monitors manage.
        self._loaded = self._outside = staging.fallback
        self._looked: Moment | None = None
        self._paused = False
        self.released = False

    async def prepare(self) -> None:
        staging = self.staging
        layouts = (
            staging.paused_layout(staging.paused),
            staging.paused_layout(staging.paused_readers),
            staging.fallback,
            staging.final,
        )
        await self._memory.record([staging.after, *(over(staging.before, layout) for layout in layouts)])

    async def look(self) -> tuple[PoolRow, ...]:
        """Read the pool. Raises Changed if rows of a staged cluster have moved, as when a check ends a pause."""
        sent = self._proxy.now()
        pool = read_pool(await self._proxy.query(readings.POOL.selects[0][1]))
        await self.follow(pool, sent)
        if moved := moved_in(self.staging.moves, pool, self._loaded):
            raise Changed(f"{self._proxy.address} has changed the hostgroup or status of {listing(moved)}.")
        return pool

    async def follow(self, pool: Sequence[PoolRow], read_at: Moment) -> None:
        """Note what other monitors have changed, so that the next LOAD does not undo it."""
        followed = self.staging.followed
        if _statuses(pool, followed, ONLINE) != _statuses(self._outside.values(), followed, ONLINE):
            self._outside = as_running(await self._memory.read(Layer.RUNTIME), ())
        self._looked = read_at

    async def stage(self, layout: Layout) -> None:
        await self._memory.stage(with_hostgroups_of(layout, self._outside, self.staging.followed))
        for edit in self._edits[len(self._made) :]:
            self._made.append(edit)
            await self._proxy.edit(edit)

    async def begin(self, layout: Layout) -> None:
        """Load a pause that has been staged."""
        self._paused = True
        await self._load(layout)

    async def release(self) -> None:
        """Load the final layout, which has been staged."""
        await self._load(self.staging.final)
        self._paused, self.released = False, True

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

    async def end(self) -> None:
        """End the pause by opening the paused rows. All else stays as runtime has it, whoever has changed it."""
        if not self._paused:
            return
        staging = self.staging
        # The LOAD of the pause may also have loaded new definitions from memory. They must be taken out of runtime
        # again.
        former = staging.redefinitions
        for edit in former:
            await self._proxy.edit(edit)
        await reopen(self._run, self._proxy, self._memory, {k: staging.fallback[k].status for k in staging.paused})
        self._paused, self._loaded = False, staging.fallback
        for edit in former:
            await self._proxy.edit(edit.reversed())

    async def restore(self) -> None:
        """Put the configured rows back in memory. They include the action's change only if it was released."""
        if self.released:
            await self._memory.restore(self.staging.after)
            # Reading runtime makes ProxySQL purge the removed rows, which the monitor could otherwise bring back.
            await self._memory.read(Layer.RUNTIME)
            return
        while self._made:
            with contextlib.suppress(Changed):
                await self._proxy.edit(self._made[-1].reversed())
            self._made.pop()
        if self._memory.staged:
            await self._memory.restore(self.staging.before)


async def reopen(run: Run, proxy: ClaimedProxy, memory: StagedMemory, paused: dict[RowKey, str | None]) -> None:
    """End a pause on one proxy. `paused` has the status that each paused row had before, where that is known."""
    definitions = run.planned(proxy.address).elections()

    async def stage() -> None:
        runtime = as_running(await memory.read(Layer.RUNTIME), definitions)
        await memory.stage_anyway(reopened(runtime, definitions, paused))

    looked = proxy.now()
    await stage()
    await memory.load(stage, looked)


def moved_in(moves: Sequence[Move], pool: Sequence[PoolRow], expected: Layout) -> list[Address]:
    """Like `moved_nodes`, but for a shun that comes and goes by itself."""
    hostgroups = {group for move in moves for group in move.definition.hostgroups}
    flickering = {group for move in moves for group in move.flickering}
    open_rows = {key for key, row in expected.items() if row.online and key[0] in flickering}
    steady = (r._replace(status=ONLINE) if r.key in open_rows and r.status.startswith(SHUNNED) else r for r in pool)
    return moved_nodes(steady, expected.values(), hostgroups)


def moved_nodes(pool: Iterable[PoolRow], expected: Iterable[Server], hostgroups: Collection[int]) -> list[Address]:
    """The nodes that the pool shows in another of those hostgroups, or with another status, than expected."""
    differing = _statuses(pool, hostgroups).items() ^ _statuses(expected, hostgroups).items()
    return sorted({node for (_, node), _ in differing})


def _statuses(
    rows: Iterable[PoolRow | Server], hostgroups: Collection[int], shunned_as: str = SHUNNED
) -> dict[RowKey, str]:
    own = ((row.key, row.status.upper()) for row in rows if row.hostgroup in hostgroups)
    return {key: shunned_as if status.startswith(SHUNNED) else status for key, status in own if status != OFFLINE_HARD}
