"""One proxy's part in the fence: loading the pause, loading the final layout, and going back."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from proxydeck.actions import retries
from proxydeck.actions.planning import recovered_rows
from proxydeck.actions.planning.staging import (
    LOAD,
    Layout,
    Staging,
    as_layout,
    as_running,
    deletion,
    over,
    placed_by,
    reopened,
    replacement,
    with_hostgroups_of,
)
from proxydeck.actions.records import proxy_journal
from proxydeck.actions.records.claim import Changed, ClaimedProxy, Look, Moment
from proxydeck.actions.run import Run
from proxydeck.model import quoting
from proxydeck.model.address import Address
from proxydeck.model.config import OFFLINE_HARD, ONLINE, SHUNNED, PoolRow, Server, read_pool, read_servers
from proxydeck.model.edits import SERVERS_TABLE, Edit
from proxydeck.model.monitor import Verdict
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import listing
from proxydeck.observe import readings
from proxydeck.topology.move import Move, RowKey
from proxydeck.topology.scripted import rewritten_hostgroups


class StagedMemory:
    """One proxy's mysql_servers while an action stages layouts in it.

    Each write goes through only if the whole table is as we left it. If it is not, somebody else has edited it. Their
    edit is then set aside for as long as it takes to end the pause, and is put back in memory with the configured rows.
    """

    def __init__(self, run: Run, proxy: ClaimedProxy, found: Layout) -> None:
        self._run = run
        self._proxy = proxy
        self._found = found
        # What the table should contain. After a write that got no answer, it is one of two layouts.
        self._expected = [found]
        self._checked: Moment | None = None
        self._recorded: set[Server] = set()
        # Each time that somebody else's edit was noticed: the forms that we expected, and what was there.
        self._edits: list[tuple[Mapping[RowKey, recovered_rows.Forms], Layout]] = []
        self.staged = False

    async def record(self, layouts: Iterable[Layout]) -> None:
        """Record rows in the proxy's journal before they are written, so that `recover` can tell that they are ours."""
        new = {row for layout in layouts for row in layout.values() if row != self._found.get(row.key)}
        edits = [self._edit(self._found.get(row.key), row) for row in sorted(new - self._recorded, key=str)]
        await proxy_journal.add_rows(self._proxy, self._run.recorded_as, "staged", edits)
        self._recorded |= new
        self._proxy.staged += edits

    async def stage(self, layout: Layout) -> None:
        """Write a layout to memory.

        If somebody else has edited the table since the last write, this writes nothing and raises Changed.
        """
        if len(self._expected) > 1:
            await self._read_back()
        if not await self._replace(over(self._expected[0], layout)):
            raise Changed(f"Somebody has edited {SERVERS_TABLE} on {self._proxy.address}.")

    async def stage_anyway(self, layout: Layout) -> None:
        """Like `stage`, but somebody else's edit is set aside."""
        for _ in range(retries.TRIES):
            if len(self._expected) > 1:
                await self._read_back()
            if await self._replace(over(self._expected[0], layout)):
                return
        raise Changed(f"Somebody keeps editing {SERVERS_TABLE} on {self._proxy.address}.")

    async def load(self, look: Look, looked: Moment | None, on_send: Callable[[], None] | None = None) -> None:
        """Load what is staged. `look` stages it again if need be, and is called unless `looked` is recent."""
        await self._proxy.command(LOAD, look, looked and self._checked and min(looked, self._checked), on_send)

    async def restore(self, goal: Layout) -> None:
        """Leave those rows in memory, with every edit that somebody else has made, and no staged row."""
        for _ in range(retries.TRIES):
            if len(self._expected) > 1:
                await self._read_back()
            wanted = goal
            for forms, found in self._edits:
                wanted = recovered_rows.merged_servers(wanted, forms, found)
            if await self._replace({**self._expected[0], **wanted}) and await self._delete_all_but(wanted):
                self.staged = False
                return
        raise Changed(f"Somebody keeps editing {SERVERS_TABLE} on {self._proxy.address}.")

    async def read(self, layer: Layer) -> dict[RowKey, Server]:
        return as_layout(read_servers(await self._proxy.query(f"SELECT * FROM {layer.value}{SERVERS_TABLE}")))

    async def _replace(self, wanted: Layout) -> bool:
        await self.record([wanted])
        return await self._write(replacement(self._expected[0], wanted), wanted)

    async def _delete_all_but(self, wanted: Layout) -> bool:
        sql = deletion(self._expected[0], wanted)
        return sql is None or await self._write(sql, wanted)

    async def _write(self, sql: str | None, wanted: Layout) -> bool:
        """Send a write, or only check the table if `sql` is None.

        Returns False if somebody else has edited the table.
        """
        known, sent = len(self._edits), self._proxy.now()
        unchanged = quoting.table_is(SERVERS_TABLE, [row.record() for row in self._expected[0].values()])

        async def is_settled() -> bool:
            await self._read_back()
            if len(self._edits) > known or self._expected == [wanted]:
                return True
            self._expected.append(wanted)
            return False

        if sql is None:
            if not await self._proxy.is_true(unchanged):
                await self._proxy.confirm()
                await self._read_back()
        else:
            self._expected = [self._expected[0], wanted]
            was_staged, self.staged = self.staged, True
            self._proxy.note_write()
            if await self._proxy.write_until(sql, unchanged, is_settled):
                self._expected = [wanted]
            elif not was_staged and self._recorded.isdisjoint(self._expected[0].values()):
                self.staged = False
        self._checked = sent if len(self._edits) == known else None
        return len(self._edits) == known

    async def _read_back(self) -> None:
        found = await self.read(Layer.MEMORY)
        if found not in self._expected:
            # A statement is applied whole or not at all, so the table is nearer to one of the two layouts.
            last = min(self._expected, key=lambda layout: len(recovered_rows.differing_forms([layout], found)))
            forms = recovered_rows.differing_forms([last], found)
            kept = [self._edit(last.get(key), found.get(key)) for key in forms]
            await proxy_journal.add_rows(self._proxy, self._run.recorded_as, "kept", kept)
            self._edits.append((forms, found))
            nodes = dict.fromkeys(node for _, node in forms)
            self._run.report.edited_by_others.update(nodes)
            by_script = {group for group, _ in forms} <= rewritten_hostgroups(self._run.planned(self._proxy.address))
            who, fate = ("The script", "") if by_script else ("Somebody", " Their edit is kept in memory.")
            self._run.report.remark(f"{who} edited the rows of {listing(nodes)} meanwhile.{fate}")
        self._expected = [found]

    def _edit(self, before: Server | None, after: Server | None) -> Edit:
        return Edit.of(self._proxy.address, SERVERS_TABLE, before and before.record(), after and after.record())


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

    async def end(self, verdicts: Mapping[Address, Verdict]) -> None:
        """End the pause by opening the paused rows. All else stays as runtime has it, whoever has changed it."""
        if not self._paused:
            return
        staging = self.staging
        # The LOAD of the pause may also have loaded new definitions from memory. They must be taken out of runtime
        # again.
        former = staging.redefinitions
        for edit in former:
            await self._proxy.edit(edit)
        await reopen(
            self._run, self._proxy, self._memory, {k: staging.fallback[k].status for k in staging.paused}, verdicts
        )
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


async def reopen(
    run: Run,
    proxy: ClaimedProxy,
    memory: StagedMemory,
    paused: dict[RowKey, str | None],
    verdicts: Mapping[Address, Verdict],
) -> None:
    """End a pause on one proxy.

    `paused` has the status that each paused row had before, where that is known. `verdicts` place a handover's servers.
    """
    planned = run.planned(proxy.address)
    definitions = planned.elections()

    async def stage() -> None:
        runtime = as_running(await memory.read(Layer.RUNTIME), definitions)
        await memory.stage_anyway(placed_by(verdicts, reopened(runtime, definitions, paused), planned))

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
