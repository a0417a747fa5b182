"""From a change to a plan. A verb adds the steps and guards that it needs to a draft, and the draft does the rest.

draft = Draft(context, change)
draft.add_usual_steps()
draft.add_wait_until_unused(node)
return draft.plan()
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from proxydeck.actions.planning import (
    effects,
    guards,
    idle_connections,
    load_order,
    monitor_start,
    scripts,
    session_rows,
)
from proxydeck.actions.planning.finishing import finish, listed
from proxydeck.actions.planning.forecast import Forecast
from proxydeck.actions.planning.plan import Context, Plan, Step
from proxydeck.actions.planning.session_plan import AwaitIdle, RestoreDelays, RestoreRest, SessionPlan, SwitchRows
from proxydeck.actions.planning.staging import as_layout
from proxydeck.actions.planning.steps import Copy, Reload, Repoint, SetOnNode, Verify
from proxydeck.clients.program_state import locking_through_programs
from proxydeck.model import drift, weight_tags
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster
from proxydeck.model.edits import SERVERS_TABLE, Change, Edit, Guard, NodeEdit, edited, joined, server_edits
from proxydeck.model.sessions import SLOW_REQUEST, Session
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.text import listing, printable
from proxydeck.rules import split_rows, temporary_settings
from proxydeck.topology.move import Move, RowKey
from proxydeck.topology.ranking import Nodes, map_rows, rank_first, with_rank
from proxydeck.topology.replication.handover import Handover


def plan_change(context: Context, change: Change) -> Plan:
    """The plan of a verb that needs only the usual steps."""
    draft = Draft(context, change)
    draft.add_usual_steps()
    return draft.plan()


class Draft:
    """A plan that is being built. Call its methods in the order in which they are defined here."""

    def __init__(self, context: Context, change: Change) -> None:
        self.context = context
        self.snapshot = context.snapshot
        self.steps: list[Step] = []
        self.guards: list[Guard] = []
        # These count only if the plan turns out to have a step.
        self.guards_if_acting: list[Guard] = []
        self.notes: list[str] = []
        self._rows: list[Edit] = []
        self._blockers: tuple[Session, ...] = ()
        self._temporary: tuple[Edit, ...] = ()
        self._disrupts_node = False
        self._wait_until_unused: AwaitIdle | None = None
        self._make_forecast(change)
        self._order = load_order.in_order(self.wanted.values(), routing_first=bool(self.forecast.rerouted))
        self._loaded = {module for module in self._order if self._touches(module)}
        if catalog.VARIABLES in self._loaded and any(move.renewed for _, move in self.forecast.moves):
            self._loaded.add(catalog.SERVERS)
        if change.reloads or (change.corrects_runtime and (self.forecast.changes_runtime or not self.forecast.moves)):
            self._loaded.add(catalog.SERVERS)

    def _make_forecast(self, change: Change) -> None:
        self.change = change
        self.forecast = Forecast(self.snapshot, change)
        self.wanted = self.forecast.wanted
        # Each proxy, with the memory that it will have at the end of the action.
        self.left = {address: edited(proxy, change.unloaded) for address, proxy in self.wanted.items()}
        self.stagings = self.forecast.stagings
        if change.unloaded:
            layouts = {address: as_layout(proxy.servers(Layer.MEMORY)) for address, proxy in self.left.items()}
            self.stagings = tuple(replace(staging, after=layouts[staging.proxy]) for staging in self.stagings)

    def add_usual_steps(self) -> None:
        self.rank_new_writers_first()
        self.add_loads()
        self.guard_unloaded_weight()

    def rank_new_writers_first(self) -> None:
        """Add edits of weight, so that no absent node takes over from a new writer when it comes back.

        Under a script, add the edits of status that it would make.
        """
        change = self.change
        if not (change.node_edits or catalog.SERVERS in self._loaded):
            return
        if more := [*_raise_new_writers(self.forecast, change), *scripts.statuses(self.forecast)]:
            edits = [edit for edit in joined(change.edits, more) if edit.before != edit.after]
            self._make_forecast(replace(change, edits=edits))
            if self._touches(catalog.SERVERS) or change.node_edits:
                self._loaded.add(catalog.SERVERS)
            else:
                self._loaded.discard(catalog.SERVERS)

    def add_loads(self) -> None:
        """Add the steps that make the edits and load them, with a pause where clients must first leave a row."""
        for module in self._order:
            if module is catalog.SERVERS and (module in self._loaded or self.change.node_edits):
                self._servers(
                    loads=module in self._loaded or self.forecast.changes_runtime or bool(self.forecast.handover)
                )
            elif module in self._loaded:
                self._load(module)
        for wanted in self.wanted.values():
            self.guards += guards.other_modules(wanted, self._loaded)

    def add_node_edits_at_once(self, node: Address) -> None:
        """Change the node while it still has traffic, and let the monitor move the rows.

        Use this in place of `add_loads`.
        """
        if self.change.node_edits:
            self._verified_servers(tuple(self.change.node_edits), loads=False)
        self._disrupt(node, self._own_hostgroups)

    @property
    def _own_hostgroups(self) -> tuple[int, ...]:
        found = (each for proxy in self.snapshot.answering for each in proxy.definitions())
        return tuple(group for each in found if each.writer == self.change.cluster for group in each.hostgroups)

    def guard_unloaded_weight(self) -> None:
        """Refuse if the plan is empty only because somebody has edited the node's weight and not loaded it."""
        own = (d for d in self._unloaded(catalog.SERVERS) if d.node and d.node == self.change.node)
        if not self.steps and any(change.column == "weight" for d in own for change in d.changes):
            self._guard_unloaded(catalog.SERVERS)

    def add_wait_until_unused(self, node: Address, hostgroups: Collection[int] | None = None) -> None:
        """Wait until no client uses the node in those hostgroups, which by default are those of the cluster."""
        hostgroups = self._own_hostgroups if hostgroups is None else hostgroups
        idle = self._wait_until_unused = self._await_idle(node, hostgroups)
        busy = session_rows.in_use({proxy.address: proxy.pool for proxy in self.snapshot.answering}, idle.rows)
        if hostgroups and (self.steps or busy) and not self._has(AwaitIdle):
            self.steps.append(idle)
        self._disrupt(node, hostgroups)

    def _await_idle(self, node: Address, hostgroups: Collection[int]) -> AwaitIdle:
        return AwaitIdle(str(node), {each.proxy: {(group, node) for group in hostgroups} for each in self.stagings})

    def guard_failback(self, node: Address) -> None:
        """Refuse if the node will rank first but cannot write yet.

        It would take over later with no pause, and transactions could fail.
        """
        if any(node in move.will_take_over for _, move in self.forecast.moves):
            self.guards_if_acting += self.forecast.fitness(node, self.change.cluster)

    def plan(self, *, closes_idle: bool = True) -> Plan:
        """Add what follows from the steps so far: dealing with sessions, saving, and the general guards."""
        change, context = self.change, self.context
        self._await_old_writers()
        if closes_idle:
            self._close_idle_connections()
        if catalog.VARIABLES in self._loaded:
            self.steps += monitor_start.steps_after(self.steps, self.snapshot)
        self._deal_with_sessions()
        loaded = [module for module in self._order if module in self._loaded]
        changes = listed(context, self._changes(loaded)) + tuple(map(str, change.node_edits))
        if context.options.save:
            changes += self._save(loaded)
        if self.steps:
            self.guards += [*self.guards_if_acting, *guards.unfinished(context)]
        move = self.forecast.main_move
        plan = Plan(
            title=change.title,
            steps=tuple(self.steps),
            guards=(*change.guards, *self.guards),
            notes=(*(self.notes if self.steps or self.guards or change.guards else [change.already]), *change.notes),
            changes=changes,
            blockers=self._blockers,
            cluster=self._with_writer(move.definition.writer if move else change.cluster),
            writers=self.forecast.writers_now,
            predicted_writers=self.forecast.writers_now,
            rows=tuple(self._rows),
            node_edits=tuple(change.node_edits),
            handover=self.forecast.handover,
            reverse=tuple(edit.reversed() for edit in change.edits),
            temporary=self._temporary,
            lasts=not change.modules_to_load,
        )
        return finish(context, self._with_prediction(plan, move) if move else plan)

    def _with_prediction(self, plan: Plan, move: Move) -> Plan:
        """Add the roles that the plan will verify and, if it disrupts clients, the names that confirm it."""
        verified = self._has(Verify)
        if verified:
            plan = replace(plan, roles=effects.roles(move), predicted_writers=move.new_writers)
        moves_writer = verified and any(each.changes_writer for s in self.stagings for each in s.moves)
        if moves_writer or (self.steps and self._disrupts_node):
            plan = replace(plan, confirm_names=self._names(self.change.node or next(iter(move.new_writers), None)))
        return plan

    def _with_writer(self, cluster: int | None) -> int | None:
        """A plan names its cluster in order to say who writes there. A plain hostgroup has no writer."""
        layers = ((proxy, layer) for proxy in self.wanted.values() for layer in (Layer.MEMORY, Layer.RUNTIME))
        own = [each for proxy, layer in layers for each in proxy.definitions(layer) if each.writer == cluster]
        return None if own and not any(each.has_writer for each in own) else cluster

    def _names(self, node: Address | None) -> tuple[str, ...]:
        if node is None:
            return ()
        name = self.snapshot.nodes[node].name if node in self.snapshot.nodes else None
        return tuple(printable(each) for each in (name, node.host, str(node)) if each)

    def _touches(self, module: Module) -> bool:
        if any(edit.module is module for edit in self.change.edits):
            return True
        found = self._unloaded(module)
        if module in self.change.modules_to_load:
            return any(found)
        return bool(self.change.reconcile) and any((d.node or d.subject) in self.change.reconcile for d in found)

    def _unloaded(self, module: Module) -> Iterable[drift.Difference]:
        for proxy in self.snapshot.answering:
            yield from drift.compare(proxy, module, Layer.MEMORY, Layer.RUNTIME)

    def _own_edits(self, module: Module) -> tuple[Edit, ...]:
        return tuple(edit for edit in self.change.edits if edit.module is module)

    def _guard_unloaded(self, module: Module) -> None:
        if module not in self.change.modules_to_load:
            for proxy in self.snapshot.answering:
                self.guards += guards.unloaded_edits(proxy, module, self.change.reconcile)

    def _load(self, module: Module) -> None:
        self._guard_unloaded(module)
        for proxy in self.snapshot.answering:
            self.guards += guards.left_settings(proxy, module)
            if module is catalog.RULES:
                self.guards += split_rows.stranded_sessions(proxy, self.wanted[proxy.address])
            elif module is catalog.USERS:
                self.guards += split_rows.unchecked_users(proxy, self.wanted[proxy.address])
        edits = self._own_edits(module)
        self._rows += edits
        behind = [
            address
            for address, wanted in self.wanted.items()
            if any(edit.proxy == address for edit in edits)
            or drift.compare(wanted, module, Layer.MEMORY, Layer.RUNTIME)
        ]
        afterwards = tuple(edit for edit in self.change.unloaded if edit.module is module)
        proxies = tuple(self.wanted[address] for address in behind)
        copy = Copy(module, Layer.MEMORY, Layer.RUNTIME, proxies, edits, afterwards, self._added)
        if later := tuple(edit for edit in edits if edit in self.change.later):
            without = tuple(edited(proxy, [edit.reversed() for edit in later]) for proxy in proxies)
            first = tuple(edit for edit in edits if edit not in later)
            self.steps.append(replace(copy, proxies=without, edits=first, afterwards=()))
            copy = replace(copy, edits=later, delay=SLOW_REQUEST)
        self.steps.append(copy)
        self._guard_destinations(module)

    def _guard_destinations(self, module: Module) -> None:
        reloaded = self._has(Reload)
        for proxy, staging in zip(self.snapshot.answering, self.stagings, strict=True):
            rows = staging.final.values() if reloaded else proxy.servers()
            serving = {row.hostgroup for row in rows if row.serving}
            self.guards += guards.destinations(self.wanted[staging.proxy], module, serving)

    @property
    def _added(self) -> frozenset[str]:
        new = (edit for edit in self.change.edits if edit.before is None and edit.table != SERVERS_TABLE)
        return frozenset(drift.subject(edit.table, tuple(edit.key.values())) for edit in new)

    def _servers(self, *, loads: bool) -> None:
        paused = scripts.paused_writers(self.forecast)
        first, monitored, last = scripts.in_turns(self.snapshot, self.change.node_edits, paused)
        self.steps += map(SetOnNode, first)
        if loads or monitored:
            self._verified_servers(tuple(monitored), loads=loads)
        for step in scripts.waits(self.snapshot, [*first, *monitored]):
            self.steps.append(step)
            self.guards += scripts.objections(self.snapshot, step)
            self.notes += scripts.notes(self.snapshot, step, paused)
        for edit in last:
            self.steps += [self._await_idle(edit.node, self._own_hostgroups), SetOnNode(edit)]

    def _verified_servers(self, node_edits: tuple[NodeEdit, ...], *, loads: bool) -> None:
        change, handover = self.change, self.forecast.handover
        if loads:
            others = tuple(edit for edit in self._own_edits(catalog.SERVERS) if edit.table != SERVERS_TABLE)
            afterwards = tuple(e for e in change.unloaded if e.module is catalog.SERVERS and e.table != SERVERS_TABLE)
            locking = locking_through_programs(self.snapshot)
            reload = Reload(self.stagings, others, node_edits, afterwards, locking_users=locking)
            self.steps += self._handing_over(reload, handover) if handover else [reload]
            shipped = (e for s in self.stagings for e in s.redefinitions if all(e.key != own.key for own in others))
            self._rows += (replace(edit, after=edit.before) for edit in shipped)
            self._rows += [*others, *(row for staging in self.stagings for row in staging.journal_rows())]
            self.notes += effects.notes(self.context, reload, change.cluster)
            self._guard_unloaded(catalog.SERVERS)
            self._guard_pause(reload)
            self.guards += guards.abandoned(self.snapshot, self.stagings)
        else:
            self.steps += map(SetOnNode, node_edits)
        waiting = frozenset(e.about for e in change.unloaded)
        expected = () if change.command else node_edits
        self.steps.append(Verify(self.stagings, change.cluster, expected, loaded=loads, unloaded=waiting))
        self.guards += self.forecast.objections()

    def _handing_over(self, reload: Reload, handover: Handover) -> list[Step]:
        if handover.former:
            own = (move.definition for move in reload.moves if move.has_handovers)
            self._warn_of_other_hostgroups(handover.former, [group for each in own for group in each.hostgroups])
        for proxy in self.snapshot.answering:
            for edit in temporary_settings.patience_with_lag(proxy, handover.nodes):
                self.guards += guards.unloaded_passwords(proxy)
                setting = temporary_settings.describe(edit)
                self.notes.append(f"While it runs, {setting} keeps ProxySQL from shunning a server that is repointed.")
        if self.change.command:
            self.notes.append(effects.of_a_command(self.context))
        return [
            replace(reload, node_edits=(), handover=handover, command=self.change.command),
            Repoint(handover, tuple(handover.after_release(self.snapshot.nodes))),
        ]

    def _guard_pause(self, reload: Reload) -> None:
        if reload.postponed:
            self._guard_unloaded(catalog.SCHEDULER)
        self.guards += guards.members(self.context)

    def _close_idle_connections(self) -> None:
        if step := idle_connections.step_after(self.steps, self.snapshot, self.stagings, self._wait_until_unused):
            self.steps.append(step)
            self._guard_pause(step.foreseen)
            if self.change.node and not step.wait:
                self._warn_of_other_hostgroups(self.change.node, self._own_hostgroups)
            known, rows = {edit.row_id for edit in self._rows}, (each.journal_rows() for each in step.foreseen.stagings)
            self._rows += (row for own in rows for row in own if row.row_id not in known)

    def _await_old_writers(self) -> None:
        if not self._has(Reload) or self._has(AwaitIdle):
            return
        rows: dict[Address, set[RowKey]] = {staging.proxy: set() for staging in self.stagings}
        for staging, move in self.forecast.moves:
            leaving = (old for old in move.writers if move.switches and old not in move.new_writers)
            rows[staging.proxy] |= {(move.definition.writer, old) for old in leaving}
        if any(rows.values()):
            self.steps.append(AwaitIdle("the old writer", rows, entirely=False))

    def _has(self, kind: type[Step]) -> bool:
        return any(isinstance(step, kind) for step in self.steps)

    def _deal_with_sessions(self) -> None:
        """Add the steps that free sessions before the wait for clients, and those that undo this after it."""
        reload = next((step for step in self.steps if isinstance(step, Reload)), None)
        idle = next((step for step in self.steps if isinstance(step, AwaitIdle)), None)
        switch = reload.switch_rows(self.snapshot) if reload else SwitchRows({}, {}, {})
        rows = {p: {*switch.awaited.get(p, ()), *(idle.rows[p] if idle else ())} for p in self.wanted}
        if not any(rows.values()):
            return
        sessions = SessionPlan(self.context, rows, switch)
        self._blockers = sessions.blockers
        self.guards += sessions.guards()
        self.notes += sessions.notes()
        if (freeing := sessions.step) is None:
            return
        self._temporary = freeing.edits
        # The auto-increment delay is restored right after the LOAD, so that it is off for as short a time as possible.
        begins = (i for i, step in enumerate(self.steps) if isinstance(step, Reload | SetOnNode | AwaitIdle))
        first = self.steps.index(reload) if reload else next(begins)
        switching = [replace(reload, freeing=freeing)] if reload else []
        restoring = [RestoreDelays(freeing.edits)] if freeing.delays else []
        if idle and not reload and self.change.node_edits:
            # A script moves the rows at its own time. A busy session that got its delay back before then would stay.
            waited = self.steps.index(idle) + 1
            self.steps[waited:waited], restoring = restoring, []
        self.steps[first : first + len(switching)] = [freeing, *switching, *restoring]
        self.steps += [RestoreRest(freeing.edits)] if freeing.edits else []

    def _disrupt(self, node: Address, hostgroups: Collection[int]) -> None:
        """Make the operator type the node's name, and warn of other hostgroups that still send it traffic."""
        self._disrupts_node = True
        self._warn_of_other_hostgroups(node, hostgroups)

    def _warn_of_other_hostgroups(self, node: Address, hostgroups: Collection[int]) -> None:
        for proxy, hostgroup in self.forecast.serves_elsewhere(node, hostgroups):
            users = proxy.routed_to(hostgroup)
            still = f"{node} is also in hostgroup {hostgroup}, which this action does not change"
            if users and any(edit.node == node for edit in self.change.node_edits):
                message = f"{still}. Queries of {listing(users[:5])} go there. Drain it first."
                self.guards.append(Guard("other-hostgroups", message))
            else:
                self.notes.append(f"{still}. It goes on taking any traffic that is sent there.")

    def _changes(self, loaded: Sequence[Module]) -> Iterable[tuple[Address, object]]:
        yield from ((edit.proxy, edit.difference()) for edit in self.change.edits)
        edited_nodes = {edit.node for edit in self.change.edits if edit.table == SERVERS_TABLE}
        for module in loaded:
            for proxy in self.snapshot.answering:
                for difference in drift.compare(proxy, module, Layer.MEMORY, Layer.RUNTIME):
                    if module in self.change.modules_to_load or difference.node not in edited_nodes:
                        yield proxy.address, f"runtime {difference}"

    def _save(self, loaded: Sequence[Module]) -> tuple[str, ...]:
        modules = [m for m in self._order if m in loaded or m in self.change.saves] or [catalog.SERVERS]
        lines = []
        for module in modules:
            self._guard_unloaded(module)
            found = {a: drift.compare(wanted, module, Layer.MEMORY, Layer.DISK) for a, wanted in self.left.items()}
            if behind := tuple(address for address, differences in found.items() if differences):
                proxies = tuple(self.left[address] for address in behind)
                self.steps.append(Copy(module, Layer.MEMORY, Layer.DISK, proxies, added=self._added))
                lines += [(address, f"disk {difference}") for address in behind for difference in found[address]]
        return listed(self.context, lines)


def _raise_new_writers(forecast: Forecast, change: Change) -> Iterator[Edit]:
    """The further edits that rank each new writer above every absent node.

    An absent node that outranks the writer takes over when back. There is no pause then, so transactions may fail.
    """
    for staging, move in forecast.moves:
        if move.switches and (absent := [each for each in move.will_take_over if each not in move.unchecked]):
            proxy, definition = forecast.wanted[staging.proxy], move.definition
            nodes = proxy.nodes_in(definition, Layer.MEMORY)
            cluster = forecast.snapshot.topology_of(definition).read_cluster(proxy, definition, {})
            ranked = _ranked(cluster, nodes, move, absent, change.node)
            # The tag tells `accept --failback` that this node was the writer.
            for leaving in {edit.node for edit in change.node_edits}.intersection(absent):
                ranked = map_rows(ranked, leaving, weight_tags.awaiting_failback)
            before, after = ([row for rows in each.values() for row in rows] for each in (nodes, ranked))
            yield from server_edits(proxy.address, before, after)


def _ranked(cluster: Cluster, nodes: Nodes, move: Move, absent: Sequence[Address], node: Address | None) -> Nodes:
    """Raise the new writers above the absent nodes.

    If the action has just set a writer's weight, lower the absent nodes instead.
    """
    lowest = min(nodes[writer][0].weight for writer in move.new_writers)
    if node in move.new_writers and lowest > 1:
        for each in absent:
            nodes = with_rank(nodes, each, lowest - 1)
        return nodes
    return rank_first(cluster, nodes, move.new_writers) if lowest else nodes
