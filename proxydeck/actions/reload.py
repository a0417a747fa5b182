"""The step that loads servers. It is fenced wherever clients have to let go of a row first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from proxydeck.actions import clients
from proxydeck.actions.edits import Edit, NodeEdit, Statement
from proxydeck.actions.fence import Fence
from proxydeck.actions.freeing import FreeSessions
from proxydeck.actions.pin_guards import SwitchRows
from proxydeck.actions.plan import Step
from proxydeck.actions.run import Run, on_all
from proxydeck.actions.staging import LOAD, Move, Staging, deletion, over, replacement
from proxydeck.model.snapshot import Snapshot


@dataclass(frozen=True)
class Reload(Step):
    stagings: tuple[Staging, ...]
    # Edits to the module's other tables, such as the Galera definitions.
    edits: tuple[Edit, ...] = ()
    # Made while the node is idle and no check can see the change before the layout that goes with it.
    node_edits: tuple[NodeEdit, ...] = ()
    # Edits to those tables that are made after the LOAD, and stay unloaded.
    afterwards: tuple[Edit, ...] = ()
    # The plan's earlier step, for sessions that turn up after it has run.
    freeing: FreeSessions | None = None

    @property
    def moves(self) -> list[Move]:
        return [move for staging in self.stagings for move in staging.moves]

    @property
    def holds(self) -> bool:
        return any(staging.held for staging in self.stagings)

    @property
    def waits(self) -> bool:
        """Whether any client has to let go of something."""
        return any(move.emptied for move in self.moves)

    @property
    def awaited(self) -> clients.Rows:
        return {s.proxy: {key for move in s.moves for key in move.awaited} for s in self.stagings}

    def switch_rows(self, snapshot: Snapshot) -> SwitchRows:
        awaited = self.awaited
        retrying = {p.address for p in snapshot.answering if p.variables().get("mysql-query_retries_on_failure") != "0"}
        staying, retried = {}, {}
        for staging in self.stagings:
            readers = {move.definition.reader for move in staging.moves if staging.proxy in retrying}
            staying[staging.proxy] = [key for key in awaited[staging.proxy] if key in staging.final]
            retried[staging.proxy] = [k for k in awaited[staging.proxy] if k[0] in readers and k not in staging.final]
        return SwitchRows(awaited, staying, retried)

    @property
    def title(self) -> str:
        if any(move.switches for move in self.moves):
            return "Hold new transactions, wait for open ones, switch the writer"
        return (
            "Wait for clients to leave the rows being removed, then load the layout"
            if self.waits
            else "Load the settled layout"
        )

    @property
    def statements(self) -> Sequence[Statement]:
        """What is sent when nothing goes wrong, less the conditions that each write carries."""
        memory = {staging.proxy: staging.before for staging in self.stagings}
        load = on_all(list(memory), LOAD)

        def written(*, final: bool) -> Iterator[Statement]:
            for staging in self.stagings:
                old = memory[staging.proxy]
                memory[staging.proxy] = over(old, staging.final if final else staging.hold(staging.held))
                if sql := replacement(old, memory[staging.proxy]):
                    yield Statement.plain(staging.proxy, sql)

        found = [*written(final=not self.holds), *(edit.statement() for edit in self.edits)]
        if self.holds:
            found += [*load, *written(final=True)]
        found += [*(edit.statement() for edit in self.node_edits), *load]
        for staging in self.stagings:
            restoring = (change(memory[staging.proxy], staging.after) for change in (replacement, deletion))
            found += (Statement.plain(staging.proxy, sql) for sql in restoring if sql)
        return [*found, *(edit.statement() for edit in self.afterwards)]

    async def run(self, run: Run) -> None:
        await Fence(self, run).carry_out()
        await run.edit(self.afterwards)
