"""The steps that only a recovery has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from proxydeck.actions import proxy_journal
from proxydeck.actions.claimed import ClaimedProxy
from proxydeck.actions.edits import Edit, Statement
from proxydeck.actions.holding import reopen
from proxydeck.actions.memory import StagedMemory
from proxydeck.actions.plan import Step
from proxydeck.actions.run import Run
from proxydeck.actions.staging import Key, Layout, as_layout, deletion, replacement
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer


@dataclass(frozen=True)
class KeepEdits(Step):
    """A recovery sets other people's edits aside for its LOAD, and may itself be cut off."""

    optional = True
    edits: tuple[Edit, ...]

    @property
    def title(self) -> str:
        return "Note the edits that others have made since, so that they are kept"

    async def run(self, run: Run) -> None:
        async def note(address: Address, proxy: ClaimedProxy) -> None:
            await proxy_journal.add_rows(proxy, run.recorded_as, "kept", [e for e in self.edits if e.proxy == address])

        await run.all(note)


@dataclass(frozen=True)
class EndHold(Step):
    """Its statements follow from runtime as it is at that moment, so a plan does not list them."""

    held: Mapping[Address, dict[Key, str | None]]

    @property
    def title(self) -> str:
        return "End the hold"

    async def run(self, run: Run) -> None:
        async def end(address: Address, proxy: ClaimedProxy) -> None:
            if address in self.held:
                found = as_layout(run.planned(address).servers(Layer.MEMORY))
                memory = StagedMemory(run, proxy, found)
                await reopen(run, proxy, memory, self.held[address])
                await memory.restore(found)

        with run.staging():
            await run.all(end)
        # The steps that follow compare runtime with this reading.
        run.snapshot = (await run.read()).with_traffic_of(run.snapshot)


@dataclass(frozen=True)
class RestoreRows(Step):
    """Changes memory alone."""

    found: Mapping[Address, Layout]
    goals: Mapping[Address, Layout]
    # To other tables than mysql_servers.
    edits: tuple[Edit, ...]

    @property
    def title(self) -> str:
        return "Replace the staged rows in memory with the configured ones"

    @property
    def statements(self) -> Sequence[Statement]:
        changes = (
            (a, change(self.found[a], goal)) for a, goal in self.goals.items() for change in (replacement, deletion)
        )
        return [*(Statement.plain(a, sql) for a, sql in changes if sql), *(edit.statement() for edit in self.edits)]

    async def run(self, run: Run) -> None:
        async def restore(address: Address, proxy: ClaimedProxy) -> None:
            await StagedMemory(run, proxy, self.found[address]).restore(self.goals[address])

        await run.all(restore)
        await run.edit(self.edits)
        run.committed = True
