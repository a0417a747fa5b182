"""Carrying out the steps that only a recovery has."""

from proxydeck.actions.planning.recovery import EndPause, KeepEdits, RestoreRows
from proxydeck.actions.planning.staging import as_layout
from proxydeck.actions.records import proxy_journal
from proxydeck.actions.records.claimed import ClaimedProxy
from proxydeck.actions.run import Run
from proxydeck.actions.switch.proxy_pause import reopen
from proxydeck.actions.switch.staged_memory import StagedMemory
from proxydeck.model.address import Address
from proxydeck.model.tables.catalog import Layer


async def keep_edits(step: KeepEdits, run: Run) -> None:
    async def note(address: Address, proxy: ClaimedProxy) -> None:
        await proxy_journal.add_rows(proxy, run.recorded_as, "kept", [e for e in step.edits if e.proxy == address])

    await run.all(note)


async def end_pause(step: EndPause, run: Run) -> None:
    async def end(address: Address, proxy: ClaimedProxy) -> None:
        if address in step.paused:
            found = as_layout(run.planned(address).servers(Layer.MEMORY))
            memory = StagedMemory(run, proxy, found)
            await reopen(run, proxy, memory, step.paused[address])
            await memory.restore(found)

    with run.staging():
        await run.all(end)
    # The steps that follow compare runtime with this reading.
    run.snapshot = (await run.read()).with_traffic_of(run.snapshot)


async def restore_rows(step: RestoreRows, run: Run) -> None:
    async def restore(address: Address, proxy: ClaimedProxy) -> None:
        await StagedMemory(run, proxy, step.found[address]).restore(step.goals[address])

    await run.all(restore)
    await run.edit(step.edits)
    run.commit()
