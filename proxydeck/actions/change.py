"""From edits to a plan: the steps, the guards and the words. Every verb that changes configuration ends here."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from proxydeck.actions import clients, describe, guards
from proxydeck.actions.edits import SERVERS_TABLE, Edit, NodeEdit, edited, joined
from proxydeck.actions.forecast import Forecast
from proxydeck.actions.freeing import RestoreDelays, RestoreRest
from proxydeck.actions.outcome import Status
from proxydeck.actions.pin_guards import SwitchRows
from proxydeck.actions.plan import Context, Guard, Plan, Step
from proxydeck.actions.reload import Reload
from proxydeck.actions.session_plan import SessionPlan
from proxydeck.actions.staging import as_layout
from proxydeck.actions.steps import Copy, SetOnNode
from proxydeck.actions.usurpers import secure_new_writers
from proxydeck.actions.verify import AwaitIdle, Verify
from proxydeck.model import catalog, drift
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer, Module
from proxydeck.model.sessions import Session
from proxydeck.model.text import listing, printable

T = TypeVar("T")
# The monitor's login comes before the servers that it checks, and those before whatever is routed to them.
_ORDER = (catalog.VARIABLES, catalog.ADMIN_VARIABLES, catalog.SERVERS, catalog.USERS, catalog.RULES, catalog.SCHEDULER)


@dataclass(frozen=True)
class Change:
    """What a verb wants. With no edit, nothing to ship and nobody to wait for, there is nothing to do."""

    title: str
    # The writer hostgroup of the cluster concerned.
    cluster: int | None = None
    # The node that the action is about.
    node: Address | None = None
    edits: Sequence[Edit] = ()
    node_edits: Sequence[NodeEdit] = ()
    # Made in memory once the rest has been loaded: the edits of others, which are to go on waiting there.
    unloaded: Sequence[Edit] = ()
    # Nodes that have just failed as the writer, whatever the monitor's last check says.
    failed: Collection[Address] = ()
    # Leave the weights as the edits have them, even if an absent node then outranks a new writer.
    keeps_ranks: bool = False
    # Modules whose unloaded edits are to be loaded, rather than guarded against.
    ship: Collection[Module] = ()
    # Nodes, or the names of other rows, whose memory is known to differ from runtime, and is to win.
    reconcile: Collection[object] = ()
    # Load the settled layout even with no edit, if runtime is not in it.
    settles: bool = False
    # `node` must be fit to write, even if the election would not pick it.
    promotes: bool = False
    # If `node` ranks first, it must be fit to take the writer now, fenced, rather than later by itself.
    failback: bool = False
    # Wait until no client uses `node`.
    empties: bool = False
    # Make the node edits at once, and leave the rows to the monitor.
    at_once: bool = False
    # What --save covers even when nothing is loaded. By default, the servers.
    saves: Collection[Module] = ()
    guards: Sequence[Guard] = ()
    notes: Sequence[str] = ()
    # What to say when there is nothing to do.
    already: str = "Nothing to change."


def plan_change(context: Context, change: Change) -> Plan:
    builder = _Builder(context, change)
    secures = not (change.keeps_ranks or change.at_once) and (change.node_edits or builder.touches(catalog.SERVERS))
    if secures and (more := secure_new_writers(builder.forecast, change.node, change.node_edits)):
        builder = _Builder(context, replace(change, edits=joined(change.edits, more)))
    return builder.build()


def finish(context: Context, plan: Plan) -> Plan:
    """Add what every plan gets. Only a plan that would do something can be refused."""
    notes = [entry.reminder for entry in context.entries if entry.status is Status.UNFINISHED and not entry.closes]
    known = {entry.id for entry in context.entries}
    notes += (
        f"An action on {proxy} never ended ({claim.holder}). `proxydeck recover` on that machine tidies up."
        for proxy, claim in context.claims.items()
        if claim.seconds_left <= 0 and claim.token not in known
    )
    general = list(guards.permission(context))
    if not plan.steps:
        # Nobody can say that there is nothing to do on a proxy that is silent or in mid-change.
        general = [guard for guard in general if guard.name != "read-only"]
    return replace(plan, guards=_unique([*general, *plan.guards]), notes=_unique([*plan.notes, *notes]))


def listed(context: Context, lines: Iterable[tuple[Address, object]]) -> tuple[str, ...]:
    """Lines about proxies, naming the proxy only where they do not all share the line."""
    proxies: dict[str, list[Address]] = {}
    for proxy, line in lines:
        proxies.setdefault(str(line), []).append(proxy)
    everywhere = len(context.snapshot.answering)
    return tuple(
        line if len(set(own)) == everywhere else f"{line} (on {', '.join(map(str, own))})"
        for line, own in proxies.items()
    )


def _unique(items: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))


@dataclass
class _Builder:
    context: Context
    change: Change
    steps: list[Step] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    rows: list[Edit] = field(default_factory=list)
    blockers: tuple[Session, ...] = ()
    temporary: tuple[Edit, ...] = ()

    def __post_init__(self) -> None:
        self.snapshot = self.context.snapshot
        change = self.change
        self.forecast = Forecast(self.snapshot, change.cluster, change.edits, change.node_edits, change.failed)
        self.wanted = self.forecast.wanted
        # Each proxy with the memory that it is left with.
        self.left = {address: edited(proxy, change.unloaded) for address, proxy in self.wanted.items()}
        self.stagings = tuple(
            replace(staging, after=as_layout(self.left[staging.proxy].servers(Layer.MEMORY)))
            if change.unloaded
            else staging
            for staging in self.forecast.stagings
        )

    def build(self) -> Plan:
        change, context = self.change, self.context
        loaded = [module for module in _ORDER if self.touches(module)]
        for module in _ORDER:
            if module is catalog.SERVERS and (module in loaded or change.node_edits):
                self._servers(loads=module in loaded or (not change.at_once and self.forecast.moves_rows))
            elif module in loaded:
                self._load(module)
        if change.node and not (self.steps or change.promotes) and self._weight_waits(change.node):
            # Memory alone would say that there is nothing to do.
            self._guard_unloaded(catalog.SERVERS)
        self._await_idle()
        self._deal_with_sessions()
        if change.node and (change.empties or change.at_once):
            self._note_other_hostgroups(change.node)
        changes = listed(context, self._changes(loaded)) + tuple(map(str, change.node_edits))
        if context.options.save:
            saved = [module for module in _ORDER if module in loaded or module in change.saves] or [catalog.SERVERS]
            changes += self._save(saved)
            for module in saved:
                self._guard_unloaded(module)
        awaits_seat = change.failback and any(change.node in move.usurpers for _, move in self.forecast.moves)
        promoted = change.promotes and (self.steps or change.settles)
        if change.node and (promoted or (awaits_seat and self.steps)):
            self.guards += self.forecast.fitness(change.node, change.cluster)
        if self.steps:
            self.guards += guards.unfinished(context)

        move = self.forecast.main_move
        verified = any(isinstance(step, Verify) for step in self.steps)
        disruptive = verified and any(m.switches for s in self.stagings for m in s.moves)
        disruptive = disruptive or bool(self.steps and (change.empties or change.at_once))
        plan = Plan(
            title=change.title,
            steps=tuple(self.steps),
            guards=(*change.guards, *self.guards),
            notes=(*(self.notes if self.steps or self.guards or change.guards else [change.already]), *change.notes),
            changes=changes,
            roles=describe.roles(move) if move and verified else (),
            blockers=self.blockers,
            cluster=move.definition.writer if move else change.cluster,
            writers=self.forecast.writers_now,
            predicted_writers=move.new_writers if move and verified else self.forecast.writers_now,
            confirm_names=self._names(change.node or next(iter(move.new_writers), None)) if move and disruptive else (),
            rows=tuple(self.rows),
            node_edits=tuple(change.node_edits),
            reverse=tuple(edit.reversed() for edit in change.edits),
            temporary=self.temporary,
        )
        return finish(context, plan)

    def _names(self, node: Address | None) -> tuple[str, ...]:
        if node is None:
            return ()
        name = self.snapshot.nodes[node].name if node in self.snapshot.nodes else None
        return tuple(printable(each) for each in (name, node.host, str(node)) if each)

    def touches(self, module: Module) -> bool:
        if any(edit.module is module for edit in self.change.edits):
            return True
        if module is catalog.SERVERS and self.change.settles and (self.forecast.moves_rows or not self.forecast.moves):
            return True
        found = self._unloaded(module)
        if module in self.change.ship:
            return any(found)
        return bool(self.change.reconcile) and any((d.node or d.subject) in self.change.reconcile for d in found)

    def _unloaded(self, module: Module) -> Iterable[drift.Difference]:
        for proxy in self.snapshot.answering:
            yield from drift.compare(proxy, module, Layer.MEMORY, Layer.RUNTIME)

    def _own_edits(self, module: Module) -> tuple[Edit, ...]:
        return tuple(edit for edit in self.change.edits if edit.module is module)

    def _guard_unloaded(self, module: Module) -> None:
        if module not in self.change.ship:
            for proxy in self.snapshot.answering:
                self.guards += guards.unloaded_edits(proxy, module, self.change.reconcile)

    def _load(self, module: Module) -> None:
        self._guard_unloaded(module)
        for proxy in self.snapshot.answering:
            self.guards += guards.temporary_settings(proxy, module)
        edits = self._own_edits(module)
        self.rows += edits
        behind = [
            address
            for address, wanted in self.wanted.items()
            if any(edit.proxy == address for edit in edits)
            or drift.compare(wanted, module, Layer.MEMORY, Layer.RUNTIME)
        ]
        afterwards = tuple(edit for edit in self.change.unloaded if edit.module is module)
        proxies = tuple(self.wanted[address] for address in behind)
        self.steps.append(Copy(module, Layer.MEMORY, Layer.RUNTIME, proxies, edits, afterwards, self._added))
        reloaded = any(isinstance(step, Reload) for step in self.steps)
        for proxy, staging in zip(self.snapshot.answering, self.stagings, strict=True):
            serving = {
                row.hostgroup for row in (staging.final.values() if reloaded else proxy.servers()) if row.serving
            }
            self.guards += guards.destinations(self.wanted[staging.proxy], module, serving)

    @property
    def _added(self) -> frozenset[str]:
        new = (edit for edit in self.change.edits if edit.before is None and edit.table != SERVERS_TABLE)
        return frozenset(drift.subject(edit.table, tuple(edit.key.values())) for edit in new)

    def _servers(self, *, loads: bool) -> None:
        change, node_edits = self.change, tuple(self.change.node_edits)
        if loads:
            others = tuple(edit for edit in self._own_edits(catalog.SERVERS) if edit.table != SERVERS_TABLE)
            afterwards = tuple(e for e in change.unloaded if e.module is catalog.SERVERS and e.table != SERVERS_TABLE)
            reload = Reload(self.stagings, others, node_edits, afterwards)
            self.steps.append(reload)
            shipped = (e for s in self.stagings for e in s.redefinitions if all(e.key != own.key for own in others))
            self.rows += (replace(edit, after=edit.before) for edit in shipped)
            self.rows += [*others, *(row for staging in self.stagings for row in staging.journal_rows())]
            self.notes += describe.effects(self.context, reload, change.cluster)
            self._guard_unloaded(catalog.SERVERS)
            self.guards += guards.members(self.context)
            self.guards += guards.abandoned(self.snapshot, self.stagings)
        else:
            self.steps += map(SetOnNode, node_edits)
        waiting = frozenset(e.node if e.table == SERVERS_TABLE else e.difference().subject for e in change.unloaded)
        self.steps.append(Verify(self.stagings, change.cluster, node_edits, loaded=loads, unloaded=waiting))
        self.guards += self.forecast.objections()

    def _await_idle(self) -> None:
        node, moves = self.change.node, self.forecast.moves
        rows: dict[Address, set[tuple[int, Address]]] = {staging.proxy: set() for staging in self.stagings}
        for staging, move in moves:
            if self.change.empties and node:
                rows[staging.proxy] |= {(group, node) for group in move.definition.hostgroups}
            elif move.switches and any(isinstance(step, Reload) for step in self.steps):
                rows[staging.proxy] |= {
                    (move.definition.writer, old) for old in move.writers if old not in move.new_writers
                }
        busy = clients.in_use({proxy.address: proxy.pool for proxy in self.snapshot.answering}, rows)
        if any(rows.values()) and (self.steps or busy):
            empties = self.change.empties
            self.steps.append(AwaitIdle(str(node) if empties else "the old writer", rows, entirely=empties))

    def _deal_with_sessions(self) -> None:
        """Wrap the steps that wait for clients in those that free them, and that undo it afterwards."""
        reload = next((step for step in self.steps if isinstance(step, Reload)), None)
        idle = next((step for step in self.steps if isinstance(step, AwaitIdle)), None)
        switch = reload.switch_rows(self.snapshot) if reload else SwitchRows({}, {}, {})
        rows = {p: {*switch.awaited.get(p, ()), *(idle.rows[p] if idle else ())} for p in self.wanted}
        if not any(rows.values()):
            return
        sessions = SessionPlan(self.context, rows, switch)
        self.blockers = sessions.blockers
        self.guards += sessions.guards()
        self.notes += sessions.notes()
        if (freeing := sessions.step) is None:
            return
        self.temporary = freeing.edits
        # The delay goes back straight after the LOAD, so that it is off for no longer than it must be.
        first = next(i for i, step in enumerate(self.steps) if isinstance(step, Reload | SetOnNode | AwaitIdle))
        switching = [replace(reload, freeing=freeing)] if reload else []
        restoring = [RestoreDelays(freeing.edits)] if freeing.delays else []
        self.steps[first : first + len(switching)] = [freeing, *switching, *restoring]
        self.steps += [RestoreRest(freeing.edits)] if freeing.edits else []

    def _weight_waits(self, node: Address) -> bool:
        found = self._unloaded(catalog.SERVERS)
        return any(d.node == node and any(change.column == "weight" for change in d.changes) for d in found)

    def _note_other_hostgroups(self, node: Address) -> None:
        for proxy, hostgroup in self.forecast.serves_elsewhere(node):
            users = proxy.routed_to(hostgroup)
            still = f"{node} is also in hostgroup {hostgroup}, which this leaves alone"
            if users and self.change.node_edits:
                self.guards.append(Guard("other-hostgroups", f"{still}. Queries of {listing(users[:5])} go there."))
            else:
                self.notes.append(f"{still}. It goes on taking any traffic that is sent there.")

    def _changes(self, loaded: Sequence[Module]) -> Iterable[tuple[Address, object]]:
        yield from ((edit.proxy, edit.difference()) for edit in self.change.edits)
        edited_nodes = {edit.node for edit in self.change.edits if edit.table == SERVERS_TABLE}
        for module in loaded:
            for proxy in self.snapshot.answering:
                for difference in drift.compare(proxy, module, Layer.MEMORY, Layer.RUNTIME):
                    if module in self.change.ship or difference.node not in edited_nodes:
                        yield proxy.address, f"runtime {difference}"

    def _save(self, modules: Sequence[Module]) -> tuple[str, ...]:
        lines = []
        for module in modules:
            found = {a: drift.compare(wanted, module, Layer.MEMORY, Layer.DISK) for a, wanted in self.left.items()}
            if behind := tuple(address for address, differences in found.items() if differences):
                proxies = tuple(self.left[address] for address in behind)
                self.steps.append(Copy(module, Layer.MEMORY, Layer.DISK, proxies, added=self._added))
                lines += [(address, f"disk {difference}") for address in behind for difference in found[address]]
        return listed(self.context, lines)
