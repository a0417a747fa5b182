"""Making a plan last: which of its changes go to disk, or the reason why they cannot."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from proxydeck.actions.planning.disk_rows import (
    DiskRows,
    started_from,
    still_needed,
    with_cells_of,
    with_disk,
    with_saved_weights,
)
from proxydeck.actions.planning.finishing import finish, listed
from proxydeck.actions.planning.plan import Context, Plan, Step
from proxydeck.actions.planning.recovered_rows import RecoveredRows, RowId
from proxydeck.actions.planning.session_plan import AwaitIdle
from proxydeck.actions.planning.steps.disk import SaveOwn
from proxydeck.actions.planning.steps.servers import Reload
from proxydeck.actions.planning.steps.simple import saves_of
from proxydeck.actions.planning.whole_saves import as_saved, guard_saves
from proxydeck.errors import DeckError
from proxydeck.model import drift
from proxydeck.model.address import Address
from proxydeck.model.edits import Edit, NodeEdit, edited
from proxydeck.model.node import GROUP_PRIMARY
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import listing, some

Planner = Callable[[Context], Plan]

TRIAL = "This is a trial: it is not written to disk, and a restart of ProxySQL takes it back."
# A node has these values after a restart too, unless its own configuration says otherwise.
_USUAL_ON_A_NODE = ("OFF", "NONE", "DISABLED")


def lasting_plan(planner: Planner, context: Context) -> Plan:
    """The verb's plan, with what it takes for a restart of ProxySQL to change nothing."""
    plan = planner(context)
    own = _own_edits(plan)
    plan = guard_saves(context, plan, own)
    if plan.recovery:
        return _lasting_recovery(context, plan)
    if not plan.lasts:
        return plan
    if context.options.trial:
        return replace(plan, notes=(*plan.notes, *[TRIAL] * bool(own)), disk_only=(), not_lasting={})
    return _with_disk_edits(planner, context, plan, own)


def _with_disk_edits(planner: Planner, context: Context, plan: Plan, own: Sequence[Edit]) -> Plan:
    # The proxies as the action will leave their memory. After --save, disk is the same.
    proxies = [as_saved(edited(proxy, own), saves_of(plan)) for proxy in context.snapshot.answering]
    disk_only = () if context.options.save else (*plan.disk_only, *_drains_on_disk(context, own, plan.disk_only))
    apart = {edit.row_id for edit in disk_only}

    def shares_of(edits: Sequence[Edit]) -> list[DiskRows]:
        return [DiskRows(p, [e for e in edits if e.proxy == p.address], disk_only) for p in proxies]

    own = [edit for edit in own if edit.row_id not in apart]
    missed, blocked = _missed_by_a_restart(planner, context, shares_of(own), apart)
    if drains := _drains_on_disk(context, missed, disk_only):
        disk_only, apart = (*disk_only, *drains), apart | {edit.row_id for edit in drains}
        missed = [edit for edit in missed if edit.row_id not in apart]
    shares = shares_of([*missed, *own])
    reasons = blocked | ({} if context.options.save else dict(plan.not_lasting))
    reasons |= {share.proxy.address: share.why_not for share in shares if share.why_not}
    edits = tuple(edit for share in shares for edit in share.edits)
    unusual = {*apart, *(edit.row_id for edit in missed)}
    on_disk = listed(context, ((edit.proxy, f"disk {edit.difference()}") for edit in edits if edit.row_id in unusual))
    plan = replace(
        plan,
        changes=(*plan.changes, *on_disk),
        notes=(*plan.notes, *why_not_lasting(reasons)),
        lasting=(*missed, *own),
        not_lasting=reasons,
        disk_only=disk_only,
    )
    return finish(context, _with_step(plan, edits)) if edits else plan


def why_not_lasting(reasons: Mapping[Address, str]) -> list[str]:
    sentences = [
        f"This will NOT LAST over a restart of {listing(proxy for proxy in reasons if reasons[proxy] == why)}: {why}."
        for why in dict.fromkeys(reasons.values())
    ]
    advice = "Other changes there are not saved. `proxydeck diff` lists them, and the command that saves them."
    return [*sentences, advice] if sentences else []


def forgotten_by_nodes(edits: Sequence[NodeEdit]) -> Iterator[str]:
    for edit in edits:
        if edit.variable != GROUP_PRIMARY and edit.after not in _USUAL_ON_A_NODE:
            yield f"{edit.node} forgets {edit.variable} when it restarts."


def _own_edits(plan: Plan) -> list[Edit]:
    """The edits to memory, after any that a later step overwrites: a `remove` that stops half-way leaves its drain."""
    final = {edit.row_id: edit for edit in plan.rows if edit.before != edit.after}
    stagings = (staging for step in plan.steps if isinstance(step, Reload) for staging in step.stagings)
    loaded = (edit for staging in stagings for edit in staging.journal_rows() if edit.before != edit.after)
    return [*plan.lasting, *(edit for edit in loaded if edit != final.get(edit.row_id, edit)), *final.values()]


def _drains_on_disk(context: Context, own: Sequence[Edit], disk_only: Sequence[Edit]) -> list[Edit]:
    given = {edit.row_id for edit in disk_only}
    # A row that is edited twice, as by `remove`, does not end up drained.
    times = Counter(edit.row_id for edit in own)
    others = [edit for edit in own if edit.row_id not in given and times[edit.row_id] == 1]
    return [edit for proxy in context.snapshot.answering for edit in with_saved_weights(proxy, others)]


def _missed_by_a_restart(
    planner: Planner, context: Context, shares: Sequence[DiskRows], apart: Collection[RowId]
) -> tuple[list[Edit], dict[Address, str]]:
    """Plan the verb again for the proxies as they would start, to see whether it would have to be repeated.

    It would after an earlier trial, for instance, which leaves this run nothing to change in memory. Returns the edits
    that are in force already and so can go to disk too, and by proxy the reason why others cannot.
    """
    proxies = {share.proxy.address: with_disk(share.proxy, share.edits) for share in shares}
    if not any(map(drift.unsaved, proxies.values())):
        return [], {}
    started = context.snapshot.with_proxies(started_from(proxy, Layer.DISK) for proxy in proxies.values())
    try:
        again = planner(replace(context, snapshot=started, options=replace(context.options, save=False)))
    except DeckError:
        # After edits of its own, the command is done or `DiskRows.why_not` says what disk lacks. Without any, it made
        # sense only because of something that is not saved.
        unsaved = (s.proxy.address for s in shares if not (s.own or apart) and drift.unsaved(s.proxy))
        return [], dict.fromkeys(unsaved, "what the command is about has never been saved")
    missed, blocked = [], dict[Address, list[str]]()
    for edit in (edit for edit in again.rows if edit.before != edit.after and edit.row_id not in apart):
        proxy = proxies[edit.proxy]
        if running := _as_in_force(edit, proxy):
            missed.append(running)
        elif drift.compare(proxy, edit.module, Layer.MEMORY, Layer.DISK):
            blocked.setdefault(edit.proxy, []).append(str(edit.difference()))
    if again.writers != again.predicted_writers and again.writers:
        return missed, dict.fromkeys(blocked, f"{listing(again.writers)} would be the writer")
    return missed, {address: f"the command would have to be repeated ({some(own)})" for address, own in blocked.items()}


def _as_in_force(edit: Edit, proxy: Proxy) -> Edit | None:
    """The edit with the values that memory has, or None if memory does not have what it asks for.

    One cell of a changed row is enough, since the others may follow from the old values, as the mark of a drain does.
    """
    live = edit.current(proxy)
    if live is None or edit.after is None:
        return edit if live is edit.after else None
    same = [live.get(column) == cell for column, cell in edit.changes.items()]
    if not (any(same) if edit.before else all(same)):
        return None
    return replace(edit, after=with_cells_of(edit.after, edit, live), secrets={})


def _lasting_recovery(context: Context, plan: Plan) -> Plan:
    assert plan.recovery
    entry, complete = plan.recovery.entry, plan.recovery.complete
    entry = entry.as_trial() if context.options.trial else entry
    edits: list[Edit] = []
    for proxy in context.snapshot.answering:
        left = RecoveredRows(entry, proxy, complete).memory(overwrite=False)
        # By then runtime will be as memory is.
        loaded = started_from(left, Layer.MEMORY)
        stored = {name: table for name, table in proxy.frame.tables.items() if name.startswith(Layer.DISK.value)}
        edits += still_needed(entry, loaded.with_tables(stored), in_force=complete)
    plan = replace(plan, lasting=entry.lasting, disk_only=entry.disk_only) if complete else plan
    return _with_step(plan, tuple(edits)) if edits else plan


def _with_step(plan: Plan, edits: tuple[Edit, ...]) -> Plan:
    """Write to disk once the change is verified, and before the steps at the end that only wait."""
    step, place = SaveOwn(plan.lasting, plan.disk_only, edits), len(plan.steps)
    while place and _only_waits(plan.steps[place - 1]):
        place -= 1
    return replace(plan, steps=(*plan.steps[:place], step, *plan.steps[place:]))


def _only_waits(step: Step) -> bool:
    return step.restores or isinstance(step, AwaitIdle)
