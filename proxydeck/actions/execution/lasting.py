"""Writing an action's own changes to disk, and saying what was read back from there."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from proxydeck.actions import retries
from proxydeck.actions.planning.disk_rows import DiskRows, has_changes, still_needed
from proxydeck.actions.planning.journal_entry import Entry
from proxydeck.actions.planning.lasting import TRIAL, SaveOwn, disk_writes, forgotten_by_nodes, why_not_lasting
from proxydeck.actions.planning.plan import Plan
from proxydeck.actions.records.claim import ClaimedProxy
from proxydeck.actions.run import Run, why_unreadable
from proxydeck.errors import StatementError
from proxydeck.model.address import Address
from proxydeck.model.edits import Edit
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import listing, some
from proxydeck.observe.tables import read_module


class OnDisk(NamedTuple):
    """What the disks were seen to have after the last write."""

    # Whether a restart of any proxy would keep the action's changes. None if it has none that could be on disk.
    saved: bool | None = None
    sentences: Sequence[str] = ()
    # Whether a write that the plan promised has failed.
    failed: bool = False


async def save_own(step: SaveOwn, run: Run) -> None:
    """Write the changes as soon as they are verified. `settle` reads them back, and deals with a write that failed."""

    async def save(address: Address, link: ClaimedProxy) -> None:
        proxy = run.planned(address)
        for module in dict.fromkeys(edit.module for edit in (*step.own, *step.disk_only) if edit.proxy == address):
            proxy = await read_module(link, proxy, module)
        if edits := DiskRows.of_running(proxy, step.own, step.disk_only).edits:
            run.commit()
            await _write(link, edits)

    await run.all(save)


async def settle(run: Run, plan: Plan, entry: Entry, *, in_force: bool, is_complete: bool) -> tuple[Snapshot, OnDisk]:
    """Give each disk what it still needs now that the action has ended. Returns the reading after the last write."""
    errors: dict[Address, str | None] = {}
    needed: dict[Address, list[Edit]] = {}

    async def write(address: Address, link: ClaimedProxy) -> None:
        errors[address] = await _write(link, needed.get(address, ()))

    for tries_left in reversed(range(retries.TRIES + 1)):
        snapshot = await run.observer.read_proxies()
        proxies = [proxy for proxy in snapshot.proxies if proxy.address in run.proxies and not why_unreadable(proxy)]
        needed = {p.address: edits for p in proxies if (edits := still_needed(entry, p, in_force=in_force))}
        if not (needed and tries_left):
            break
        await run.each(write)
    if needed:
        failures = (f"{address} ({errors.get(address) or 'its rows there keep changing'})" for address in needed)
        sentence = f"Disk could NOT BE WRITTEN on {listing(failures)}. Mend that, and repeat the command."
        return snapshot, OnDisk(False, [sentence], failed=True)
    if not in_force:
        return snapshot, OnDisk()
    return snapshot, _verdict(run, plan, entry, proxies, is_complete=is_complete)


def _verdict(run: Run, plan: Plan, entry: Entry, proxies: Sequence[Proxy], *, is_complete: bool) -> OnDisk:
    on_nodes = [] if entry.handover(run.snapshot) else list(forgotten_by_nodes(entry.node_edits))
    if not (entry.lasting or entry.disk_only):
        is_trial = run.options.trial and plan.lasts and any(edit.before != edit.after for edit in entry.rows)
        return OnDisk(False, [TRIAL, *on_nodes]) if is_trial else OnDisk(None, on_nodes)
    promised = _promised(plan, entry) if is_complete else []
    found = {
        proxy.address: DiskRows.of_running(proxy, entry.lasting, entry.disk_only).why_not or _lacking(proxy, promised)
        for proxy in proxies
    }
    reasons: Mapping[Address, str] = {**plan.not_lasting, **{address: why for address, why in found.items() if why}}
    if reasons:
        return OnDisk(False, [*why_not_lasting(reasons), *on_nodes])
    if len(proxies) < len(run.claimed):
        return OnDisk(False, on_nodes)
    return OnDisk(True, ["It is saved to disk.", *on_nodes])


def _promised(plan: Plan, entry: Entry) -> list[Edit]:
    """The plan's edits to disk. A new row is new in every cell, even where it replaces one that only disk had."""
    added = {edit.row_id for edit in entry.lasting if edit.before is None}
    planned = (edit for step in plan.steps if isinstance(step, SaveOwn) for edit in step.edits)
    return [replace(edit, before=None) if edit.row_id in added else edit for edit in planned]


def _lacking(proxy: Proxy, promised: Sequence[Edit]) -> str | None:
    """Why disk is not as the plan promised. A row that somebody has edited meanwhile is not written there."""
    stored = ((edit, edit.current(proxy, Layer.DISK)) for edit in promised if edit.proxy == proxy.address)
    lacking = [edit for edit, row in stored if not has_changes(_without_defaults(edit), row)]
    names = some(f"{edit.table} {edit.difference().subject}" for edit in lacking)
    return f"{names} was edited again before it could be saved" if lacking else None


def _without_defaults(edit: Edit) -> Edit:
    """A new row is planned with NULL in the columns that ProxySQL then fills with its defaults."""
    if edit.before or not edit.after:
        return edit
    return replace(edit, after={column: cell for column, cell in edit.after.items() if cell is not None})


async def _write(link: ClaimedProxy, edits: Sequence[Edit]) -> str | None:
    """Send the statements in order, until one does not go through. Returns the proxy's error, if it gave one."""
    for sql, condition in disk_writes(edits):
        link.note_write()
        try:
            if not await retries.retried(lambda: link.write(sql, condition)):  # noqa: B023
                break
        except StatementError as error:
            await link.confirm()
            return str(error)
    return None
