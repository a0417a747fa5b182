"""Carrying out each kind of step. A verb with a step of its own adds it with `@carry_out.register`."""

from collections.abc import Sequence
from functools import partial, singledispatch

from proxydeck.actions.execution import lasting
from proxydeck.actions.halt import Halt, Stuck
from proxydeck.actions.planning.handover_recovery import StayUnfinished
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Step
from proxydeck.actions.planning.recovery import EndPause, KeepEdits, RestoreRows
from proxydeck.actions.planning.staging import as_layout
from proxydeck.actions.planning.steps import Copy
from proxydeck.actions.records import proxy_journal
from proxydeck.actions.records.claim import ClaimedProxy, check_memory
from proxydeck.actions.run import Run
from proxydeck.actions.switch import (
    blockers,
    fence,
    freeing,
    idle_connections,
    node_variables,
    primary_change,
    repointing,
    scripts,
    set_aside,
    verify,
)
from proxydeck.actions.switch.proxy_pause import StagedMemory, reopen
from proxydeck.errors import Exit, StatementError
from proxydeck.model import drift
from proxydeck.model.address import Address
from proxydeck.model.edits import edited
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import VARIABLES_TABLE
from proxydeck.model.text import listing


@singledispatch
async def carry_out(step: Step, run: Run) -> None:
    """Carry out one step. Raises Halt if the action cannot go on."""
    raise NotImplementedError(type(step))


# Each is registered for the type of its first parameter.
carry_out.register(freeing.free_sessions)
carry_out.register(fence.load_servers)
carry_out.register(freeing.restore_delays)
carry_out.register(verify.verify)
carry_out.register(verify.await_checks)
carry_out.register(lasting.save_own)
carry_out.register(blockers.await_idle)
carry_out.register(idle_connections.close_idle)
carry_out.register(freeing.restore_rest)
carry_out.register(scripts.await_script)
carry_out.register(node_variables.set_on_node)
carry_out.register(primary_change.take_over)
carry_out.register(repointing.repoint)


@carry_out.register
async def copy_module(step: Copy, run: Run) -> None:
    if step.delay:
        await run.sleep(step.delay)
    async with set_aside.until_loaded(run, (*step.afterwards, *step.put_back)):
        await _copy(step, run)


async def _copy(step: Copy, run: Run) -> None:
    committed_before, expected = run.committed, {proxy.address: proxy for proxy in step.proxies}
    # The temporary rules of this action's own switch may still be in memory.
    own = {*step.added, *(edit.difference().subject for edit in run.temporary.edits if edit.module is step.module)}
    own |= {edit.difference().subject for edit in step.put_back}

    async def look(address: Address, proxy: ClaimedProxy) -> None:
        await proxy.confirm()
        if address in expected and step.checks:
            await check_memory(proxy, expected[address], step.module, own, saving=step.target is Layer.DISK)

    async def copy(address: Address, proxy: ClaimedProxy) -> None:
        if address in expected:
            await proxy.command(step.sql, lambda: look(address, proxy), looked[address], run.commit)

    if step.module.is_guessed and step.source is Layer.MEMORY:
        await _try_keyword(step, run)
    await run.edit(step.edits)
    looked = {address: run.claimed[address].now() for address in expected}
    await run.all(look)
    await run.all(copy)
    if step.target is Layer.RUNTIME:
        run.note_load_of(step.module)
    await _read_back(step, run, committed_before)


async def _try_keyword(step: Copy, run: Run) -> None:
    """Find out whether ProxySQL knows the module by its derived name, before any edit is made.

    That is a LOAD of what it already runs or, for a step with no edit, the step's own copy.
    """
    for proxy in (run.planned(each.address) for each in step.proxies):
        if not step.edits or not drift.compare(proxy, step.module, Layer.MEMORY, Layer.RUNTIME):
            link = run.claimed[proxy.address]
            await link.ensure_fresh(partial(check_memory, link, proxy, step.module, ()))
            try:
                await link.execute(step.sql)
            except StatementError as error:
                tables = listing(proxy.tables_of(step.module))
                message = f"{proxy.address} refuses {step.sql} ({error}), so {tables} can be copied only by hand."
                raise Halt.stop(message) from None


async def _read_back(step: Copy, run: Run, committed_before: bool) -> None:
    after = await run.read()
    copied = {proxy.address for proxy in step.proxies}
    pairs = [(run.planned(proxy.address), proxy) for proxy in after.proxies if proxy.address in copied]
    missed = [difference for old, new in pairs for difference in _not_taken(step, old, new)]
    if not missed:
        return
    message = f"ProxySQL answered OK, but {step.target} did not take: {listing(dict.fromkeys(missed))}."
    if step.module.prefix and step.target is Layer.RUNTIME:
        message += " It drops a name or value that it does not accept, from memory too. Its log gives the reason."
    unchanged = all(_tables(step, old) == _tables(step, new) for old, new in pairs)
    if unchanged and not committed_before:
        run.take_back_commit()
        raise Halt.stop(message, Exit.BAD_INPUT)
    raise Halt(Status.DIVERGED, message)


def _not_taken(step: Copy, planned: Proxy, now: Proxy) -> Sequence[drift.Difference]:
    if step.module.prefix and step.target is Layer.RUNTIME:
        # ProxySQL resets a refused value in memory as well, so the two layers agree whatever happened.
        wanted = edited(planned, step.edits)
        now = now.with_tables({VARIABLES_TABLE: wanted.table(VARIABLES_TABLE)})
        asked = {d.subject for d in drift.compare(wanted, step.module, step.source, step.target)}
        return [d for d in drift.compare(now, step.module, step.source, step.target) if d.subject in asked]
    return drift.compare(now, step.module, step.source, step.target)


def _tables(step: Copy, proxy: Proxy) -> list[set[object]]:
    return [set(proxy.table(name, layer).rows) for name in proxy.tables_of(step.module) for layer in Layer]


@carry_out.register
async def keep_edits(step: KeepEdits, run: Run) -> None:
    async def note(address: Address, proxy: ClaimedProxy) -> None:
        await proxy_journal.add_rows(proxy, run.recorded_as, "kept", [e for e in step.edits if e.proxy == address])

    await run.all(note)


@carry_out.register
async def stay_unfinished(step: StayUnfinished, run: Run) -> None:
    run.commit()
    raise Stuck(step.why)


@carry_out.register
async def end_pause(step: EndPause, run: Run) -> None:
    verdicts = (
        step.handover.verdicts((await run.observer.read_nodes(step.handover.nodes)).nodes) if step.handover else {}
    )

    async def end(address: Address, proxy: ClaimedProxy) -> None:
        if address in step.paused:
            found = as_layout(run.planned(address).servers(Layer.MEMORY))
            memory = StagedMemory(run, proxy, found)
            await reopen(run, proxy, memory, step.paused[address], verdicts)
            await memory.restore(found)

    with run.staging():
        await run.all(end)
    # The steps that follow compare runtime with this reading.
    run.snapshot = (await run.read()).with_traffic_of(run.snapshot)


@carry_out.register
async def restore_rows(step: RestoreRows, run: Run) -> None:
    async def restore(address: Address, proxy: ClaimedProxy) -> None:
        await StagedMemory(run, proxy, step.found[address]).restore(step.goals[address])

    await run.all(restore)
    await run.edit(step.edits)
    run.commit()
