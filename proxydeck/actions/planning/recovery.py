"""The plan that completes or reverts an action that was cut off.

`recover` shows this plan, and an action that has lost a proxy makes the same plan for itself.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from proxydeck.actions.planning import staging
from proxydeck.actions.planning.draft import Draft, plan_change
from proxydeck.actions.planning.finishing import finish, listed
from proxydeck.actions.planning.handover_recovery import HandoverRecovery, StayUnfinished
from proxydeck.actions.planning.journal_entry import Entry, Status
from proxydeck.actions.planning.lasting import SaveOwn
from proxydeck.actions.planning.plan import Context, Options, Plan, Recovery, Step
from proxydeck.actions.planning.recovered_rows import RecoveredRows, applied, is_in_place, is_same
from proxydeck.actions.planning.session_plan import RestoreDelays, RestoreRest
from proxydeck.actions.planning.staging import Layout, as_layout, deletion, replacement
from proxydeck.actions.planning.steps import Repoint
from proxydeck.frozen import frozen
from proxydeck.model import drift, weight_tags
from proxydeck.model.address import Address
from proxydeck.model.config import OFFLINE_SOFT
from proxydeck.model.edits import (
    SERVERS_TABLE,
    Change,
    Edit,
    Guard,
    NodeEdit,
    Statement,
    back_to_runtime,
    edited,
    joined,
    node_edit,
    server_edits,
    servers_as_running,
)
from proxydeck.model.frame import Cell, Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.secrets import has_token
from proxydeck.model.text import listing, some
from proxydeck.rules import temporary_settings
from proxydeck.topology import move_of
from proxydeck.topology.move import RowKey
from proxydeck.topology.replication.handover import Handover

_CHOICES = (
    "--keep leaves the later changes as they are, and takes only the staged rows out.",
    "--override changed-since overwrites them.",
)
_IN_PLACE = "Everything is already in place."


@frozen
class KeepEdits(Step):
    """Records other people's edits on the proxies.

    A recovery sets those edits aside for its LOAD, and they must not be lost if it is cut off too.
    """

    title = "Note the edits that others have made since, so that they are kept"
    optional = True
    edits: tuple[Edit, ...]


@frozen
class EndPause(Step):
    """Ends a pause that an action left behind.

    The statements depend on runtime at that moment, so a plan does not list them.
    """

    title = "End the pause"
    paused: Mapping[Address, dict[RowKey, str | None]]
    # The servers of a handover are placed by what they say of themselves at that moment.
    handover: Handover | None = None

    @property
    def is_due_in_any_case(self) -> bool:
        return self.handover is not None


@frozen
class RestoreRows(Step):
    """Replaces the staged rows in memory with the configured ones. It loads nothing."""

    title = "Replace the staged rows in memory with the configured ones"
    found: Mapping[Address, Layout]
    goals: Mapping[Address, Layout]
    # The edits to tables other than mysql_servers.
    edits: tuple[Edit, ...]

    @property
    def statements(self) -> Sequence[Statement]:
        changes = (
            (a, change(self.found[a], goal)) for a, goal in self.goals.items() for change in (replacement, deletion)
        )
        return [*(Statement.plain(a, sql) for a, sql in changes if sql), *(edit.statement() for edit in self.edits)]


class RecoveryPlanner(Recovery):
    """Makes the plan for a recovery."""

    def context(self, context: Context) -> Context:
        """The context with the entry marked recovered, so that its staged rows and claim do not block this plan."""
        entries = (
            replace(e, status=Status.RECOVERED) if self.entry.id in (e.id, e.closes) else e for e in context.entries
        )
        return replace(context, entries=list(entries))

    def plan(self, context: Context) -> Plan:
        entry = self.entry
        title = f"recover --{'complete' if self.complete else 'revert'} {entry.title}"
        paused, servers = pauses_of(entry, context.snapshot), self._on_servers(context)
        snapshot = servers.after_first_steps(context.snapshot) if servers else context.snapshot
        context = replace(
            self.context(context), snapshot=_without_pause(snapshot, paused, servers.recorded if servers else None)
        )
        shares = [RecoveredRows(entry, proxy, self.complete) for proxy in context.snapshot.answering]
        node_edits, conflicts = (servers.node_edits, servers.conflicts) if servers else self._node_edits(context)
        conflicts += (
            e.difference().subject
            for share in shares
            for e in share.conflicts
            if not (servers and _is_drained(e, share))
        )
        guards = [] if self.keep or not conflicts else [changed_since(conflicts, _CHOICES)]
        overwrite = context.options.waives("changed-since") and not self.keep
        left = [share.memory(overwrite=overwrite) for share in shares]
        loaded = [self.to_load(share, memory) for share, memory in zip(shares, left, strict=True)]
        drains = [edit for proxy in left for edit in servers.drains(proxy)] if servers else []
        if servers:
            left, loaded = ([edited(proxy, servers.drains(proxy)) for proxy in each] for each in (left, loaded))
        guards += self._undefined(loaded)

        if self.reloads or node_edits or drains or any(own_differences(entry, proxy) for proxy in loaded):
            change = self._change(title, context.snapshot.answering, loaded, left, node_edits)
            # The monitor's last checks of the servers of a handover are from before it.
            failed = {*self.failed, *(servers.recorded.nodes if servers else ())}
            # The weights are to be exactly those of the entry, so no writer is raised here.
            draft = Draft(context, replace(change, failed=failed))
            draft.add_loads()
            plan = draft.plan()
        else:
            plan = self._memory_only(context, title, left)
        plan = _with_first_steps(replace(plan, guards=(*guards, *plan.guards)), shares, paused, servers, drains)
        return finish(context, _with_servers_part(plan, servers, self._lasting(servers, left)) if servers else plan)

    def _lasting(self, servers: HandoverRecovery, left: Sequence[Proxy]) -> list[Edit]:
        """What disk gets beside a server that does not answer. An action that stays unfinished saves nothing else."""
        drains = [edit for proxy in left for edit in servers.drains_in_force(proxy)]
        return list(joined(self.entry.lasting if self.complete else (), drains)) if drains else []

    def first_aid(self, context: Context) -> Plan:
        """The plan that only gets writes going again after a handover, on the proxies that answer."""
        paused, servers = pauses_of(self.entry, context.snapshot), self._on_servers(context)
        assert servers
        steps = [*servers.first_steps, *[EndPause(paused, servers.recorded)] * bool(paused)]
        steps += (step for step in servers.last_steps if isinstance(step, Repoint))
        ending = StayUnfinished("The pause has been ended, and no more.")
        plan = Plan(f"recover {self.entry.title}", (*steps, ending) if steps else (), is_urgent=True)
        return finish(self.context(context), replace(plan, cluster=self.entry.cluster, recovery=self))

    def _on_servers(self, context: Context) -> HandoverRecovery | None:
        return _handover_recovery(self.entry, context.snapshot, context.options, complete=self.complete)

    def _change(
        self,
        title: str,
        now: Sequence[Proxy],
        loaded: Sequence[Proxy],
        left: Sequence[Proxy],
        nodes: Sequence[NodeEdit],
    ) -> Change:
        edits, unloaded = self._between(now, loaded), self._between(loaded, left)
        named = (*edits, *unloaded, *self.entry.rows, *self.entry.reverse)
        return Change(
            title,
            self.entry.cluster,
            edits=edits,
            unloaded=unloaded,
            node_edits=nodes,
            reconcile={edit.about for edit in named},
            reloads=self.reloads,
            already=_IN_PLACE,
        )

    def _memory_only(self, context: Context, title: str, left: Sequence[Proxy]) -> Plan:
        """The plan for when runtime is already right. It changes memory and loads no server."""
        edits = self._between(context.snapshot.answering, left)
        tidy = context.snapshot.with_proxies(left)
        change = Change(title, self.entry.cluster, already="" if edits else _IN_PLACE)
        plan = plan_change(replace(context, snapshot=tidy), change)
        if not edits:
            return plan
        found = {proxy.address: as_layout(proxy.servers(Layer.MEMORY)) for proxy in context.snapshot.answering}
        goals = {proxy.address: as_layout(proxy.servers(Layer.MEMORY)) for proxy in left}
        restore = RestoreRows(found, goals, tuple(edit for edit in edits if edit.table != SERVERS_TABLE))
        return replace(
            plan,
            steps=(restore, *plan.steps),
            changes=(*listed(context, ((edit.proxy, edit.difference()) for edit in edits)), *plan.changes),
            notes=("The servers at runtime are as they should be, so no server is loaded.", *filter(None, plan.notes)),
        )

    def to_load(self, share: RecoveredRows, left: Proxy) -> Proxy:
        """Memory as it must be for the LOAD: with the action's changes, and without other people's unloaded edits."""
        entry, address = self.entry, left.address
        # After a restart, all that memory had of the action's nodes is to be loaded again.
        reloaded = () if address in entry.followed_on else {edit.node for edit in share.rows.values()}
        changes = [edit for edit in share.rows.values() if edit.before != edit.after]
        proxy = edited(left, (edit for edit in _others_unloaded_servers(left, changes) if edit.node not in reloaded))
        proxy = edited(proxy, _unloaded_taken_back(left, changes))
        # A `load` changes no row itself. It loads rows that somebody had edited.
        changed = {edit.row_id for edit in changes}
        shipped = [edit for edit in share.reverse if edit.row_id not in changed]
        # A node that goes must also lose the rows that only the monitor gave it, such as a standby's writer row.
        going = {edit.node for edit in changes if edit.table == SERVERS_TABLE and edit.after is None}
        changes += (e for e in share.rows.values() if e.before is e.after is None and e.node in going)
        loading = [*changes, *map(Edit.reversed, shipped)] if self.complete else changes
        proxy = _edited_in_turn(proxy, loading, lambda edit, row: _row_to_load(edit, edit.current(left), row))
        return proxy if self.complete else _edited_in_turn(proxy, shipped, applied)

    def _between(self, olds: Sequence[Proxy], news: Sequence[Proxy]) -> list[Edit]:
        """The edits that turn each proxy's old memory into its new one."""
        edits: list[Edit] = []
        for old, new in zip(olds, news, strict=True):
            others = (e for e in (*self.entry.rows, *self.entry.reverse) if e.proxy == old.address)
            rows = {edit.row_id: edit for edit in others if edit.table != SERVERS_TABLE}.values()
            # A new row names only some columns, and the rest get ProxySQL's defaults.
            named = (replace(edit, before=edit.current(old), after=_named(edit, new)) for edit in rows)
            edits += (edit for edit in named if not is_same(edit.after, edit.before))
            edits += server_edits(old.address, old.servers(Layer.MEMORY), new.servers(Layer.MEMORY))
        return edits

    def _node_edits(self, context: Context) -> tuple[Sequence[NodeEdit], list[str]]:
        wanted = [edit if self.complete else edit.reversed() for edit in self.entry.node_edits]
        edits, conflicts = node_edits_now(context.snapshot, wanted)
        return [edit for edit in edits if not (self.keep and edit in conflicts)], [edit.subject for edit in conflicts]

    def _undefined(self, proxies: Iterable[Proxy]) -> Iterator[Guard]:
        """Refuse if the cluster's definition is gone, because nothing would then elect one writer among its rows."""
        entry = self.entry
        # An action on a plain hostgroup names no cluster.
        if entry.cluster is None or any(edit.table in catalog.DEFINITIONS for edit in entry.rows):
            return
        for proxy in proxies:
            is_defined = any(d.writer == entry.cluster and d.has_writer for d in proxy.definitions(Layer.MEMORY))
            if own_differences(self.entry, proxy) and not is_defined:
                yield changed_since([f"The definition {entry.cluster} on {proxy.address}"])


def _handover_recovery(
    entry: Entry, snapshot: Snapshot, options: Options, *, complete: bool
) -> HandoverRecovery | None:
    if (handover := entry.handover(snapshot)) is None:
        return None
    may_be_released = not pauses_of(entry, snapshot).keys() >= set(entry.proxies)
    return HandoverRecovery(handover, snapshot, options, complete, may_be_released)


def _with_servers_part(plan: Plan, servers: HandoverRecovery, lasting: Sequence[Edit]) -> Plan:
    """If no server can be made the writer, the rest must be done all the same, since it includes ending the pause."""
    saving = [SaveOwn(tuple(lasting), (), ())] if lasting and not servers.options.trial else []
    steps = (*servers.first_steps, *plan.steps, *saving, *servers.last_steps)
    guards = (g for g in plan.guards if servers.node_edits or g.name not in ("last-writer", "last-reader"))
    notes = (note for note in plan.notes if note != _IN_PLACE or not steps)
    handover = plan.handover or servers.recorded
    return replace(
        plan, steps=steps, guards=(*servers.guards, *guards), notes=(*servers.notes, *notes), handover=handover
    )


def _is_drained(edit: Edit, share: RecoveredRows) -> bool:
    """An earlier try may have drained a server that did not answer."""
    rows = (
        row for row in share.proxy.servers(Layer.MEMORY) if edit.table == SERVERS_TABLE and row.address == edit.node
    )
    return any(weight_tags.weight_before_drain(row) is not None and not row.weight for row in rows)


def own_differences(entry: Entry, proxy: Proxy) -> list[drift.Difference]:
    """What a LOAD would change in the rows that an entry is about."""
    named = [edit for edit in (*entry.rows, *entry.reverse) if edit.proxy == proxy.address]
    subjects = {edit.about for edit in named}
    modules = {edit.module for edit in named}
    found = (d for module in modules for d in drift.compare(proxy, module, Layer.MEMORY, Layer.RUNTIME))
    return [difference for difference in found if (difference.node or difference.subject) in subjects]


def took_effect(entry: Entry, snapshot: Snapshot) -> bool:
    """Whether any of the action has reached a node or a proxy's runtime, or cannot be taken back."""
    if lost_secrets(entry, snapshot):
        return True
    if servers := _handover_recovery(entry, snapshot, Options(), complete=True):
        return servers.has_happened
    if entry.node_edits:
        return not node_edits_now(snapshot, entry.node_edits)[0]

    def distance(proxy: Proxy, complete: bool) -> int:
        share = RecoveredRows(entry, proxy, complete)
        wanted = RecoveryPlanner(entry, complete).to_load(share, share.memory(overwrite=False))
        return sum(len(difference.changes) or 1 for difference in own_differences(entry, wanted))

    def changes_show(proxy: Proxy) -> bool:
        if proxy.address not in entry.followed_on:
            return distance(proxy, True) < distance(proxy, False)
        return distance(proxy, False) > 0

    return any(map(changes_show, snapshot.answering))


def lost_secrets(entry: Entry, snapshot: Snapshot) -> list[Edit]:
    """The edits that have taken a secret out of a proxy's memory. Only completing the action then leaves it whole."""
    proxies = {proxy.address: proxy for proxy in snapshot.answering}
    unsaved = {edit.row_id for edit in entry.disk}

    def is_made(edit: Edit, proxy: Proxy) -> bool:
        now, stored = edit.current(proxy), edit.current(proxy, Layer.DISK)
        if is_in_place(edit, now) or not (now and stored) or edit.row_id in unsaved:
            return is_in_place(edit, now)
        # The journal's tokens mean nothing to another process, but disk still has the secret from before.
        return any(has_token(stored.get(name)) and stored.get(name) != now.get(name) for name in edit.changes)

    losing = (edit for edit in entry.rows if edit.loses_a_secret and edit.proxy in proxies)
    return [edit for edit in losing if is_made(edit, proxies[edit.proxy])]


def missing_secrets(entry: Entry, snapshot: Snapshot) -> str:
    """Says which of the action's new secrets some proxy lacks, as it does after a restart. Empty if none does.

    No recovery can write one, since the journal keeps none.
    """
    proxies = {proxy.address: proxy for proxy in snapshot.answering}
    found: dict[str, set[tuple[Cell, ...] | None]] = {}
    for edit in (edit for edit in entry.rows if edit.proxy in proxies):
        if names := [name for name, cell in edit.changes.items() if has_token(cell)]:
            row = edit.current(proxies[edit.proxy])
            name = f"{edit.table} {edit.difference().subject}"
            found.setdefault(name, set()).add(None if row is None else tuple(map(row.get, names)))
    if lacking := [name for name, own in found.items() if len(own) > 1 or None in own]:
        return f"Not every proxy has the new secret of {some(lacking)}, and the journal keeps none. Repeat the action."
    return ""


def pauses_of(entry: Entry, snapshot: Snapshot) -> dict[Address, dict[RowKey, str | None]]:
    """By proxy, the rows that are still OFFLINE_SOFT because of the action's pause."""
    is_handover = entry.handover(snapshot) is not None
    return {proxy.address: keys for proxy in snapshot.answering if (keys := _paused_rows(entry, proxy, is_handover))}


def _paused_rows(entry: Entry, proxy: Proxy, is_handover: bool) -> dict[RowKey, str | None]:
    hostgroups = [group for definition in proxy.elections() if definition.active for group in definition.hostgroups]
    closed = [row for row in proxy.servers_in(hostgroups) if row.status == OFFLINE_SOFT]
    # There a drain has the same status, but with its mark.
    handed = (g for each in proxy.definitions() if is_handover and move_of(each).has_handovers for g in each.hostgroups)
    closed += (
        row for row in proxy.servers_in(list(handed)) if row.soft and weight_tags.weight_before_drain(row) is None
    )
    if not closed:
        return {}
    rows = (edit for edit in RecoveredRows(entry, proxy, False).rows.values() if edit.table == SERVERS_TABLE)
    own = {(e.key["hostgroup_id"], e.node) for e in rows if (e.after or {}).get("status") != OFFLINE_SOFT}
    return {row.key: None for row in closed if (str(row.hostgroup), row.address) in own}


def node_edits_now(snapshot: Snapshot, edits: Iterable[NodeEdit]) -> tuple[list[NodeEdit], list[NodeEdit]]:
    """Two lists: the edits that are still to be made, starting from the nodes' present values, and those among them
    whose variable somebody else has changed.
    """
    pairs = [(edit, now) for edit in edits for now in node_edit(snapshot, edit.node, edit.variable, edit.after)]
    return [now for _, now in pairs], [now for edit, now in pairs if now.before != edit.before]


def changed_since(subjects: Iterable[str], choices: tuple[str, ...] = ()) -> Guard:
    return Guard("changed-since", f"{listing(dict.fromkeys(subjects))} has been changed again since.", choices)


def _unloaded_taken_back(proxy: Proxy, own: Sequence[Edit]) -> Iterator[Edit]:
    """The edits that make those rows in memory what they are at runtime, except for secrets.

    Servers and users are left out, because runtime has them under other keys.
    """
    own = [edit for edit in own if edit.table != SERVERS_TABLE and catalog.kind_of(edit.table) != "mysql_users"]
    rows = {edit.row_id for edit in own}
    for table, prefix in {(edit.table, edit.module.prefix) for edit in own}:
        found = (edit for edit in back_to_runtime(proxy, table, prefix) if edit.row_id in rows)
        yield from (edit for edit in found if not any(map(has_token, edit.changes.values())))


def _row_to_load(edit: Edit, kept: Record | None, running: Record | None) -> Record | None:
    """The form in which to load a row that the action changes.

    `kept` is the row that memory will be left with, and `running` is the row at runtime.
    """
    if is_in_place(edit, kept):
        return kept and {**(running or kept), **(edit.changes if edit.before else kept)}
    # Somebody has changed it again. Their change counts only if they have loaded it.
    untouched = is_in_place(edit, running) or is_in_place(edit.reversed(), running)
    return applied(edit, running) if untouched else running


def _others_unloaded_servers(proxy: Proxy, own: Sequence[Edit]) -> Iterator[Edit]:
    """The edits that would undo the unloaded changes to servers, but bring back no node that `own` deletes.

    An elected node would come back in its cluster's first hostgroup, which need not be where its row was.
    """
    groups = {str(hostgroup): group for group in drift.monitored_groups(proxy) for hostgroup in group}

    def place(edit: Edit) -> object:
        return edit.node, groups.get(edit.key["hostgroup_id"] or "", edit.key["hostgroup_id"])

    deleted = {place(edit) for edit in own if edit.table == SERVERS_TABLE and edit.after is None}
    return (edit for edit in servers_as_running(proxy) if edit.before or place(edit) not in deleted)


def _named(edit: Edit, proxy: Proxy) -> dict[str, str | None] | None:
    row = edit.current(proxy)
    named = {**(edit.before or {}), **(edit.after or {})}
    return None if row is None else {column: cell for column, cell in row.items() if column in named}


def _without_pause(
    snapshot: Snapshot, paused: dict[Address, dict[RowKey, str | None]], handover: Handover | None
) -> Snapshot:
    """The snapshot as it will be once the pause is ended."""
    verdicts = handover.verdicts(snapshot.nodes) if handover else {}

    def opened(proxy: Proxy) -> Proxy:
        runtime = staging.as_running(as_layout(proxy.servers()), proxy.elections())
        layout = staging.reopened(runtime, proxy.elections(), paused[proxy.address])
        return staging.with_servers(proxy, Layer.RUNTIME, staging.placed_by(verdicts, layout, proxy))

    return snapshot.with_proxies(opened(proxy) for proxy in snapshot.answering if proxy.address in paused)


def _with_first_steps(
    plan: Plan,
    shares: Sequence[RecoveredRows],
    paused: Mapping[Address, dict[RowKey, str | None]],
    servers: HandoverRecovery | None,
    drains: Sequence[Edit],
) -> Plan:
    """Begin by noting other people's edits, and by ending a pause that is still in force.

    The drains of servers that do not answer are noted like those edits, so that a later recovery keeps them too.
    """
    first: list[Step] = [EndPause(paused, servers.recorded if servers else None)] if paused else []
    if plan.steps and (kept := (*(edit for share in shares for edit in share.others_edits), *drains)):
        first.insert(0, KeepEdits(kept))
    notes = ["New transactions are still paused. The pause is ended first."] * bool(paused)
    if on_disk := [share.proxy.address for share in shares if share.has_staged_rows(Layer.DISK)]:
        notes.append(f"Somebody has saved staged rows to disk on {listing(on_disk)}. They are replaced there too.")
    return replace(plan, steps=(*first, *plan.steps), notes=(*notes, *plan.notes))


def _edited_in_turn(
    proxy: Proxy, edits: Iterable[Edit], result: Callable[[Edit, Record | None], Record | None]
) -> Proxy:
    """Give each edit's row the form that `result` makes of it, as the earlier edits have left it."""
    made: dict[object, Edit] = {}
    for edit in edits:
        row = made.pop(edit.row_id).after if edit.row_id in made else edit.current(proxy)
        made[edit.row_id] = replace(edit, after=result(edit, row))
    return edited(proxy, made.values())


def with_leftovers(context: Context, plan: Plan, journalled: Sequence[Edit] = ()) -> Plan:
    """The plan, followed by the steps that undo the temporary settings that are still in force, and bring back the
    unloaded edits that the recovered action had set aside.

    They come last, because a switch in the plan needs the auto-increment delay to be off.
    """
    left = tuple(edit for proxy in context.snapshot.answering for edit in temporary_settings.left_on(proxy, journalled))
    recovered = (entry for entry in context.entries if entry.status is Status.RECOVERED)
    aside = [edit for entry in recovered for edit in entry.set_aside]
    if not (left or aside):
        return plan
    delays = [RestoreDelays(left)] if temporary_settings.delays_of(left) else []
    ending = ((edit.proxy, f"temporary setting ends: {temporary_settings.describe(edit)}") for edit in left)
    returning = ((edit.proxy, f"memory as before the action: {edit.difference()}") for edit in aside)
    changes = listed(context, (*ending, *returning))
    whole = replace(
        plan,
        steps=(*plan.steps, *delays, RestoreRest(left)),
        changes=(*plan.changes, *changes),
        notes=plan.notes if plan.steps else (),
        leftovers=left,
    )
    return finish(context, whole)
