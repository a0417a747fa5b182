"""One proxy's mysql_servers while an action stages layouts in it.

Each write goes through only if the whole table is as we left it. If it is not, somebody else has edited it. Their
edit is then set aside for as long as it takes to end the pause, and is put back in memory with the configured rows.
"""

from collections.abc import Callable, Iterable, Mapping

from proxydeck.actions import retries
from proxydeck.actions.planning import merge
from proxydeck.actions.planning.staging import LOAD, Layout, as_layout, deletion, over, replacement
from proxydeck.actions.records import proxy_journal
from proxydeck.actions.records.claimed import Changed, ClaimedProxy, Look, Moment
from proxydeck.actions.run import Run
from proxydeck.model import quoting
from proxydeck.model.config import Server, read_servers
from proxydeck.model.edits import SERVERS_TABLE, Edit
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import listing
from proxydeck.topology.move import RowKey
from proxydeck.topology.scripts.topology import rewritten_hostgroups


class StagedMemory:
    def __init__(self, run: Run, proxy: ClaimedProxy, found: Layout) -> None:
        self._run = run
        self._proxy = proxy
        self._found = found
        # What the table should contain. After a write that got no answer, it is one of two layouts.
        self._expected = [found]
        self._checked: Moment | None = None
        self._recorded: set[Server] = set()
        # Each time that somebody else's edit was noticed: the forms that we expected, and what was there.
        self._edits: list[tuple[Mapping[RowKey, merge.Forms], Layout]] = []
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
                wanted = merge.merged_servers(wanted, forms, found)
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
            last = min(self._expected, key=lambda layout: len(merge.differing_forms([layout], found)))
            forms = merge.differing_forms([last], found)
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
