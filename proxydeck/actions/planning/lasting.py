"""Making a plan last: the step that writes its own changes to disk, or the reason why they cannot go there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from proxydeck.actions.planning import guards
from proxydeck.actions.planning.disk_rows import DiskRows, still_needed, with_disk
from proxydeck.actions.planning.edits import Edit, NodeEdit, edited
from proxydeck.actions.planning.finishing import finish, listed
from proxydeck.actions.planning.plan import Context, Plan, Step
from proxydeck.actions.planning.recovered_rows import RecoveredRows
from proxydeck.actions.planning.restarted import started_from
from proxydeck.actions.planning.steps.disk import SaveOwn
from proxydeck.actions.planning.steps.servers import Reload
from proxydeck.actions.planning.steps.sessions import AwaitIdle
from proxydeck.actions.planning.steps.simple import Copy
from proxydeck.errors import DeckError, InputError
from proxydeck.model import drift
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer
from proxydeck.model.node import GROUP_PRIMARY
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import some

Planner = Callable[[Context], Plan]

TRIAL = "This is a trial: it is not written to disk, and a restart of ProxySQL takes it back."
# A node has these values after a restart too, unless its own configuration says otherwise.
_USUAL_ON_A_NODE = ("OFF", "NONE", "DISABLED")


def lasting_plan(planner: Planner, context: Context) -> Plan:
    """The verb's plan, with what it takes for a restart of ProxySQL to change nothing."""
    plan = _guard_saves(context, planner(context))
    if plan.recovery:
        return _lasting_recovery(context, plan)
    own = _own_edits(plan)
    if not plan.lasts:
        return plan
    if context.options.trial:
        return replace(plan, notes=(*plan.notes, *[TRIAL] * bool(own)))
    # The proxies as the action will leave their memory. After --save, disk is the same.
    proxies = [_as_saved(edited(proxy, own), plan) for proxy in context.snapshot.answering]
    missed, blocked = _missed_by_a_restart(planner, context, [_share(proxy, own) for proxy in proxies])
    shares = [_share(proxy, [*missed, *own]) for proxy in proxies]
    reasons = blocked | {share.proxy.address: share.why_not for share in shares if share.why_not}
    edits = tuple(edit for share in shares for edit in share.edits)
    earlier = listed(context, ((e.proxy, f"disk {e.difference()}") for e in missed if e.proxy not in reasons))
    plan = replace(
        plan,
        changes=(*plan.changes, *earlier),
        notes=(*plan.notes, *(why_not_lasting(why, address) for address, why in reasons.items())),
        lasting=(*missed, *own),
        not_lasting=reasons,
    )
    return finish(context, _with_step(plan, SaveOwn(plan.lasting, edits))) if edits else plan


def why_not_lasting(reason: str, proxy: Address) -> str:
    return (
        f"This will NOT LAST over a restart of {proxy}, because of other changes that are not saved: {reason}. "
        "Look at `proxydeck diff`, then run `proxydeck save`."
    )


def forgotten_by_nodes(edits: Sequence[NodeEdit]) -> Iterator[str]:
    for edit in edits:
        if edit.variable != GROUP_PRIMARY and edit.after not in _USUAL_ON_A_NODE:
            yield f"{edit.node} forgets {edit.variable} when it restarts."


def _own_edits(plan: Plan) -> list[Edit]:
    """The edits to memory, after any that a later step overwrites: a `remove` that stops half-way leaves its drain."""
    final = {edit.row_id: edit for edit in plan.rows if edit.before != edit.after}
    stagings = (staging for step in plan.steps if isinstance(step, Reload) for staging in step.stagings)
    loaded = (edit for staging in stagings for edit in staging.journal_rows() if edit.before != edit.after)
    return [*(edit for edit in loaded if edit != final.get(edit.row_id, edit)), *final.values()]


def _share(proxy: Proxy, edits: Sequence[Edit]) -> DiskRows:
    return DiskRows(proxy, [edit for edit in edits if edit.proxy == proxy.address])


def _saves(plan: Plan) -> list[Copy]:
    return [step for step in plan.steps if isinstance(step, Copy) and step.target is Layer.DISK]


def _guard_saves(context: Context, plan: Plan) -> Plan:
    """Refuse to save a whole module while it has the temporary settings of a switch that was cut off."""
    if _saves(plan) and context.options.trial:
        raise InputError(f"`{plan.title}` is there to write to disk, so it cannot be a trial. Leave out --no-save.")
    pairs = ((proxy, step.module) for step in _saves(plan) for proxy in context.snapshot.answering)
    found = [guard for pair in pairs for guard in guards.left_settings(*pair) if not plan.leftovers]
    return replace(plan, guards=tuple(dict.fromkeys([*plan.guards, *found])))


def _as_saved(proxy: Proxy, plan: Plan) -> Proxy:
    names = (name for step in _saves(plan) for name in proxy.tables_of(step.module) if not proxy.why_not(name))
    return proxy.with_tables({Layer.DISK.value + name: proxy.table(name) for name in names})


def _missed_by_a_restart(
    planner: Planner, context: Context, shares: Sequence[DiskRows]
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
        # What the command is about is not on disk, which `DiskRows.why_not` reports.
        return [], {}
    missed, blocked = [], dict[Address, list[str]]()
    for edit in (edit for edit in again.rows if edit.before != edit.after):
        proxy = proxies[edit.proxy]
        if running := _as_in_force(edit, proxy):
            missed.append(running)
        elif drift.compare(proxy, edit.module, Layer.MEMORY, Layer.DISK):
            blocked.setdefault(edit.proxy, []).append(str(edit.difference()))
    return missed, {address: f"a restart would call for {some(lines)}" for address, lines in blocked.items()}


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
    return replace(edit, after={**edit.after, **{column: live.get(column) for column in edit.changes}}, secrets={})


def _lasting_recovery(context: Context, plan: Plan) -> Plan:
    assert plan.recovery
    entry, complete = plan.recovery.entry, plan.recovery.complete
    entry = replace(entry, lasting=()) if context.options.trial else entry
    edits: list[Edit] = []
    for proxy in context.snapshot.answering:
        left = RecoveredRows(entry, proxy, complete).memory(overwrite=False)
        # By then runtime will be as memory is.
        loaded = started_from(left, Layer.MEMORY)
        stored = {name: table for name, table in proxy.frame.tables.items() if name.startswith(Layer.DISK.value)}
        edits += still_needed(entry, loaded.with_tables(stored), in_force=complete)
    plan = replace(plan, lasting=entry.lasting if complete else ())
    return _with_step(plan, SaveOwn(plan.lasting, tuple(edits))) if edits else plan


def _with_step(plan: Plan, step: SaveOwn) -> Plan:
    """Write to disk once the change is verified, and before the steps at the end that only wait."""
    place = len(plan.steps)
    while place and _only_waits(plan.steps[place - 1]):
        place -= 1
    return replace(plan, steps=(*plan.steps[:place], step, *plan.steps[place:]))


def _only_waits(step: Step) -> bool:
    return step.restores or isinstance(step, AwaitIdle)
