"""Settings that an action changes only while it runs, and how they are put back.

They fail safe. A variable is changed at runtime alone, so anybody's LOAD or SAVE restores it. So are the rules of a
lead-in. The rules that protect insert ids are in memory too, so nobody's LOAD drops them. They go in before the delay
goes off, and come out only once every INSERT made without the delay is older than the delay's own timeout.
"""

import asyncio
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from proxydeck.actions.halt import Halt
from proxydeck.actions.records import proxy_journal
from proxydeck.actions.records.claim import ClaimedProxy, check_memory
from proxydeck.actions.run import Run
from proxydeck.actions.switch import set_aside
from proxydeck.errors import StatementError
from proxydeck.model.address import Address
from proxydeck.model.edits import Edit, back_to_runtime, edited
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.tables.columns import RULES, VARIABLES_TABLE
from proxydeck.model.tables.secrets import is_secret_variable
from proxydeck.model.text import listing
from proxydeck.observe.tables import read_module
from proxydeck.rules.temporary_settings import (
    HARMLESS,
    delays_of,
    is_in,
    is_lead_in,
    is_ours,
    name_of,
    rule_wait,
    value_of,
)


def adopt(run: Run, leftovers: Sequence[Edit], *, is_recovery: bool) -> None:
    """Take over an earlier action's temporary settings. Its delay may have been put back only a moment ago."""
    for proxy in run.claimed.values():
        proxy.has_set_aside = is_recovery
    if leftovers:
        run.temporary.edits += leftovers
        run.commit()
        run.temporary.rules_needed_until = time.monotonic() + rule_wait(run.snapshot.answering, leftovers)


async def read(run: Run, link: ClaimedProxy, module: Module) -> Proxy:
    """Read a module, after bringing back whatever a LOAD that was cut off has left set aside."""
    await set_aside.bring_back(run, link)
    return await read_module(link, run.planned(link.address), module)


async def make(run: Run, edits: Sequence[Edit]) -> None:
    """Put edits of one module in force, and read them back."""
    if not (edits := [edit for edit in edits if edit not in run.temporary.edits]):
        return
    module = edits[0].module
    proxies = await run.all(lambda _, link: read(run, link, module))
    if taken := [edit for edit in edits if not _is_free(edit, proxies[edit.proxy])]:
        raise Halt.stale_plan(f"somebody has changed {listing(edit.difference().subject for edit in taken)}.")
    run.temporary.edits += edits
    await run.all(lambda address, link: _send(run, link, proxies[address], edits, undo=False))


async def make_unplanned(run: Run, edits: Sequence[Edit]) -> None:
    """Like `make`, for variables that the journal entry does not list. `recover` learns of them from the proxies."""

    async def note(address: Address, link: ClaimedProxy) -> None:
        await proxy_journal.add_rows(link, run.recorded_as, "temporary", [e for e in edits if e.proxy == address])

    await run.all(note)
    await make(run, edits)


async def put_back(run: Run, edits: Sequence[Edit]) -> None:
    """Undo edits of one module.

    A proxy on which that cannot be verified drops out, and its edits stay in `run.temporary.edits`.
    """
    if not (edits := [edit for edit in edits if edit in run.temporary.edits]):
        return

    async def undo(address: Address, link: ClaimedProxy) -> None:
        await _send(run, link, await read(run, link, edits[0].module), edits, undo=True)
        run.temporary.forget(address, edits)

    await run.each(undo)


async def end_lead_in(run: Run) -> None:
    await put_back(run, [edit for edit in run.temporary.edits if is_lead_in(edit)])


async def restore_delays(run: Run) -> None:
    if delays := [edit for edit in delays_of(run.temporary.edits) if edit.proxy in run.proxies]:
        await put_back(run, delays)
        run.temporary.rules_needed_until = time.monotonic() + rule_wait(run.snapshot.answering, delays)
        run.say(f"Put back: {listing(dict.fromkeys(f'{name_of(edit)}={value_of(edit.before)}' for edit in delays))}.")


async def restore_all(run: Run) -> None:
    """Undo all temporary settings. Neither an interruption nor a failed step cuts this short."""
    await run.each(lambda _, link: set_aside.bring_back(run, link))
    await end_lead_in(run)
    await restore_delays(run)
    await put_back(run, [edit for edit in run.temporary.edits if name_of(edit) in HARMLESS])
    rules = [edit for edit in run.temporary.edits if edit.table == RULES and edit.proxy in run.proxies]
    if rules and (left := run.temporary.rules_needed_until - time.monotonic()) > 0:
        run.say(f"The rules that protect insert ids stay for another {left:.0f} s. Traffic is not paused.")
        while run.proxies and (left := run.temporary.rules_needed_until - time.monotonic()) > 0:
            await run.renew()
            await asyncio.sleep(min(left, 1))
    await put_back(run, rules)


def _is_free(edit: Edit, proxy: Proxy) -> bool:
    """Whether the edit would still change what it was planned to. A rule's id must be free in memory too."""
    layers = (Layer.RUNTIME,) if edit.table == VARIABLES_TABLE else (Layer.RUNTIME, Layer.MEMORY)
    return all(is_in(edit.reversed(), proxy, layer) for layer in layers)


async def _send(run: Run, link: ClaimedProxy, proxy: Proxy, edits: Sequence[Edit], *, undo: bool) -> None:
    """Load this proxy's share of the edits, or their reverse. Unloaded edits of others are set aside for the LOAD."""
    module = edits[0].module
    own = [edit for edit in edits if edit.proxy == proxy.address]
    if undo:
        own = [edit for edit in own if is_ours(edit, proxy)]
        # Once memory and runtime are clean, `recover` would not know that there is anything to look for.
        await _take_off_disk(link, proxy, own)
    if not own:
        return
    changes = [edit.reversed() if undo else edit for edit in own]
    aside = _set_aside(proxy, module, own)
    afterwards = [edit.reversed() for edit in (*aside, *(edit for edit in own if is_lead_in(edit) and not undo))]
    afterwards += _back_to_stored(proxy, own, changes) if module is catalog.VARIABLES else ()
    loading = [*aside, *(replace(change, before=change.current(proxy)) for change in changes)]

    async def look() -> None:
        await check_memory(link, edited(proxy, loading), module, [edit.difference().subject for edit in own])

    await set_aside.note(run, link, afterwards)
    looked = link.now()
    for edit in loading:
        await link.edit(edit)
    await link.command(f"LOAD {module.keyword} TO RUNTIME", look, looked)
    run.temporary.loaded_at = time.monotonic()
    run.note_load_of(module)
    await set_aside.bring_back(run, link)
    now = await read_module(link, proxy, module)
    if missed := [edit.difference().subject for edit in changes if not is_in(edit, now, Layer.RUNTIME)]:
        raise StatementError(f"runtime did not take the change of {listing(missed)}")
    if undo:
        await _take_off_disk(link, now, own)


def _set_aside(proxy: Proxy, module: Module, own: Sequence[Edit]) -> list[Edit]:
    """The edits that take other people's unloaded edits out of memory."""
    keys = [edit.key for edit in own]
    pending = (edit for table in module.tables for edit in back_to_runtime(proxy, table, module.prefix))
    # We do not know a password, so it cannot be set aside. The plan is refused if one is waiting.
    return [edit for edit in pending if edit.key not in keys and not is_secret_variable(name_of(edit))]


def _back_to_stored(proxy: Proxy, own: Sequence[Edit], changes: Sequence[Edit]) -> Iterator[Edit]:
    """Memory keeps the values that its variables had, unless a SAVE FROM RUNTIME has put ours there."""
    for edit, change in zip(own, changes, strict=True):
        stored = edit.before if edit.current(proxy) == edit.after else edit.current(proxy)
        if stored != change.after:
            yield replace(change, before=change.after, after=stored)


async def _take_off_disk(link: ClaimedProxy, proxy: Proxy, edits: Sequence[Edit]) -> None:
    """Somebody may have saved meanwhile, and a restart would then bring the settings back."""
    for edit in (edit for edit in edits if is_in(edit, proxy, Layer.DISK)):
        await link.write(replace(edit.reversed(), table=Layer.DISK.value + edit.table).statement().sql)
