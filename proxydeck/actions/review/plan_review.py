"""Adds to a plan what its result would mean for clients: a guard for harm, and a note for anything less."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, replace

from proxydeck.actions.planning import user_nodes
from proxydeck.actions.planning.afterwards import changes_runtime, state_after, with_temporary_rules
from proxydeck.actions.planning.plan import Plan
from proxydeck.actions.review import findings, handover, limits, locked_sessions, prepared, statements, unused_ways
from proxydeck.actions.review.logins import ChangedLogins, changes_default_schemas
from proxydeck.actions.review.new_sql import NewSql
from proxydeck.actions.review.node_tls import ChangedTls
from proxydeck.actions.review.transition import Remarks, Transition
from proxydeck.clients.query_counts import QueryCounts
from proxydeck.errors import LinkCause
from proxydeck.frozen import frozen
from proxydeck.model import variables
from proxydeck.model.address import Address
from proxydeck.model.edits import Guard
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.stored_programs import NodePrograms
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import USERS
from proxydeck.model.text import some
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer
from proxydeck.observe.stored_programs import programs_of
from proxydeck.observe.traffic import read_with_queries
from proxydeck.rules import keeping_rules
from proxydeck.rules.rule_checks import Rerouting
from proxydeck.rules.split import functions_with_effects

# These guards are about clients alone, so they do not stop an export from being restored to a proxy without any.
_ABOUT_CLIENTS = (
    "app-login",
    "empty-hostgroup",
    "wrong-hostgroup",
    "pinned-sessions",
    "split-unsafe",
    "target-unhealthy",
)


@frozen
class Gathered:
    """What the review has read beyond the snapshot. A plan from a recording is reviewed with none of it."""

    # The proxies with their digests.
    counted: Mapping[Address, Proxy] = field(default_factory=dict)
    use: Mapping[Address, limits.LiveUse | None] = field(default_factory=dict)
    # When the use began to be watched, on our own clock.
    watched_since: float = 0
    nodes: Mapping[Address, NodeState] = field(default_factory=dict)
    programs: Mapping[Address, NodePrograms] | None = None
    from_trials: Sequence[Guard | str] = ()
    prepared_on: Mapping[Address, Sequence[prepared.Prepared] | None] = field(default_factory=dict)
    # The proxies with the sessions that keep a connection, and the statements that pin them.
    seeing: Mapping[Address, Proxy] = field(default_factory=dict)


class PlanReview:
    def __init__(self, plan: Plan, snapshot: Snapshot) -> None:
        self._plan, self._before = plan, snapshot
        # A recovery only ends what was reviewed when it began, and nothing may keep it from that.
        self._applies = changes_runtime(plan) and not plan.recovery
        self._after = state_after(snapshot, plan) if self._applies else snapshot
        self._transitions = list(map(Transition, snapshot.answering, self._after.answering)) if self._applies else []
        # Each with what to do if its rules would fail a prepared statement.
        moments = [
            *((each, prepared.HOLD_IT_BACK) for each in self._transitions),
            *(
                (Transition(each.before, with_temporary_rules(each.before, plan)), prepared.DURING_A_SWITCH)
                for each in self._transitions
            ),
        ]
        self._failing = [(each, advice) for each, advice in moments if prepared.may_be_hit(each)]

    async def gather(self, observer: Observer) -> Gathered:
        """Read what these changes make it necessary to know, and try the logins that they change."""
        if not self._applies:
            return Gathered()
        network, since = observer.network, observer.clock()
        in_need = (each for each in self._transitions if limits.needs_live_use(each) or statements.needs_clients(each))
        limited = [each.before.address for each in in_need]
        watched = await asyncio.gather(*(limits.LiveUse.watched(network.proxy(address)) for address in limited))
        counted = await self._with_digests(observer, always=bool(limited))
        on_nodes = await limits.transactions_on_nodes(observer, self._transitions)
        watched = [use and replace(use, on_nodes=on_nodes) for use in watched]
        unread = [node for node in self._new_servers() if node not in self._before.nodes]
        rerouting = self._rerouting(counted)
        lacks_programs = not self._before.programs and statements.needs_functions(rerouting)
        # An urgent rule does not wait for the nodes, so they have not been read for a rule.
        lacks_nodes = unread or (lacks_programs and not self._before.nodes)
        snapshot = await observer.read_nodes(unread) if lacks_nodes else self._before
        is_foreign = any(guard.name == "target-foreign" for guard in self._plan.guards)
        logins = ChangedLogins(network, snapshot, self._transitions, self._plan.rows)
        from_trials = await logins.remarks(trusts_new_nodes=not is_foreign)
        from_trials += await ChangedTls(network, snapshot, logins).remarks(self._transitions)
        for each in self._transitions:
            from_trials += await logins.default_schemas(each, counted.get(each.before.address, each.before))
        from_trials += await NewSql(network, logins).remarks(self._transitions, rerouting)
        if self._plan.handover:
            from_trials += await handover.remarks(network, self._before, self._plan.handover)
        failing = {each.before.address for each, _ in self._failing}
        return Gathered(
            counted,
            dict(zip(limited, watched, strict=True)),
            since,
            snapshot.nodes,
            await programs_of(network, snapshot) if lacks_programs else None,
            from_trials,
            {address: await prepared.read(network.proxy(address)) for address in failing},
            await self._with_pinned_sessions(observer),
        )

    async def _with_digests(self, observer: Observer, *, always: bool) -> dict[Address, Proxy]:
        asking = (each for each in self._transitions if statements.needs_digests(each) or changes_default_schemas(each))
        # If this guard is overridden, the switch's rules fail statements that are in use.
        fails_some = any(guard.name == "last-insert-id" for guard in self._plan.guards)
        if not (always or fails_some or any(not QueryCounts.of(each.before) for each in asking)):
            return {}
        return {proxy.address: proxy for proxy in (await read_with_queries(observer, whole=False)).answering}

    async def _with_pinned_sessions(self, observer: Observer) -> dict[Address, Proxy]:
        moving = [each.before.address for each in self._transitions if locked_sessions.may_be_hit(each)]
        afresh = [replace(reading, every=0) for reading in readings.TRAFFIC]
        with observer.wanting(readings.together(afresh, observer.wanted)):
            seeing = (await observer.read_proxies(whole=False)).answering if moving else ()
        return {proxy.address: proxy for proxy in seeing if proxy.address in moving}

    def reviewed(self, gathered: Gathered, *, restores: bool, warns: bool = True) -> Plan:
        """`restores` says that the plan brings back an export, which must be possible on any proxy without users.

        Without `warns`, the costly checks that can only give a warning are left out.
        """
        plan = self._plan
        if not self._applies:
            return plan
        counted = {each.before.address: each.before for each in self._transitions} | dict(gathered.counted)
        rerouting = self._rerouting(counted, self._programs(gathered))
        remarks = self._new_remarks(self._remarks(gathered, counted, rerouting), warns=warns)
        guards = [*plan.guards, *(each for each in remarks if isinstance(each, Guard))]
        notes = [*plan.notes, *(each for each in remarks if isinstance(each, str))]
        if restores and not any(proxy.records(USERS, Layer.RUNTIME) for proxy in self._before.answering):
            excused = dict.fromkeys(_ABOUT_CLIENTS, "")
        else:
            excused = unused_ways.excused(self._transitions, rerouting) if guards else {}
        notes += (f"WARNING ({g.name}): {g.message} {excused[g.name]}".rstrip() for g in guards if g.name in excused)
        guards = [each for each in guards if each.name not in excused]
        return replace(plan, guards=tuple(dict.fromkeys(guards)), notes=tuple(dict.fromkeys(notes)))

    def _rerouting(self, counted: Mapping[Address, Proxy], nodes: Collection[NodePrograms] = ()) -> Rerouting:
        if not any(map(statements.needs_digests, self._transitions)):
            return Rerouting(())
        pairs = (t.routers._replace(before=counted.get(t.before.address, t.before)) for t in self._transitions)
        return Rerouting(pairs, functions_with_effects(nodes))

    def _new_remarks(self, found: Remarks, *, warns: bool) -> list[Guard | str]:
        """A guard that objects already is not repeated."""
        known = {guard.name for guard in self._plan.guards}
        remarks = [each for each in found if isinstance(each, str) or each.name not in known]
        known.update(each.name for each in remarks if isinstance(each, Guard))
        more = findings.remarks(self._before, self._after, known, warns=warns)
        return remarks + [each for each in more if isinstance(each, str) or each.name not in known]

    def _remarks(self, gathered: Gathered, counted: Mapping[Address, Proxy], rerouting: Rerouting) -> Remarks:
        yield from gathered.from_trials
        for transition in self._transitions:
            proxy = counted[transition.before.address]
            for name, value in transition.new_variables.items():
                yield from variables.objections(name, value)
                yield from variables.effects(name, value)
            # With the programs at hand, the doctor's own check says this.
            if not self._before.programs and (lost := keeping_rules.lost_programs(transition.before, transition.after)):
                yield f"WARNING (leaked-state): Afterwards other clients get whatever the {some(lost)} leaves behind."
            yield from limits.remarks(transition, gathered.use.get(proxy.address), _active_users(proxy, gathered))
        for transition, advice in self._failing:
            if (address := transition.before.address) in gathered.prepared_on:
                yield from prepared.remarks(transition, counted[address], gathered.prepared_on[address], advice)
        if rerouting.pairs:
            yield from self._about_statements(gathered, rerouting)
        yield from self._silent_servers({**self._before.nodes, **gathered.nodes})

    def _about_statements(self, gathered: Gathered, rerouting: Rerouting) -> Remarks:
        for each in (each for each in self._transitions if each.before.address in gathered.seeing):
            yield from locked_sessions.remarks(each, rerouting, gathered.seeing[each.before.address])
        clients = {address: use.all_clients for address, use in gathered.use.items() if use}
        yield from statements.remarks(self._transitions, rerouting, self._programs(gathered), clients)

    def _programs(self, gathered: Gathered) -> Collection[NodePrograms]:
        return (gathered.programs or self._before.programs or {}).values()

    def _new_servers(self) -> dict[Address, bool]:
        """The servers that are new to a cluster or a plain hostgroup and can serve, and whether clients go there."""
        found: dict[Address, bool] = {}
        for each in self._transitions:
            present = {row.key for row in each.before.servers() if not row.removed}
            for row in (row for row in each.after.servers() if row.serving and row.key not in present):
                groups = user_nodes.with_siblings(each.after, row.hostgroup)
                if all((group, row.address) not in present for group in groups):
                    found[row.address] = found.get(row.address) or any(map(each.after.is_in_use, groups))
        return found

    def _can_do_without(self, node: Address, new: Collection[Address]) -> bool:
        """Whether it is no writer, and a server that is not new serves beside it wherever clients go."""
        for proxy in (each.after for each in self._transitions):
            groups = {row.hostgroup for row in proxy.servers() if row.address == node and row.serving}
            kept = {row.hostgroup for row in proxy.servers_in(groups) if row.serving and row.address not in new}
            writers = {each.writer for each in proxy.definitions() if each.has_writer}
            if groups & writers or any(map(proxy.is_in_use, groups - kept)):
                return False
        return True

    def _silent_servers(self, nodes: Mapping[Address, NodeState]) -> Remarks:
        """One that refuses the node login has answered."""
        new = {} if any(guard.name.startswith("target-") for guard in self._plan.guards) else self._new_servers()
        for node in (node for node in new if node in nodes and nodes[node].is_unreachable):
            message = f"{nodes[node].error} It could not serve. Check its address."
            # ProxySQL tries another server at once if a port is closed. For a silent host, its clients must wait.
            is_spare = nodes[node].frame.cause is LinkCause.PORT_CLOSED and self._can_do_without(node, new)
            yield Guard("target-unhealthy", message) if new[node] and not is_spare else f"WARNING: {message}"
        if unasked := [node for node in new if node not in nodes]:
            yield f"Without a node login it is not known whether {some(unasked)} can serve. Give --node-user."


def _active_users(proxy: Proxy, gathered: Gathered) -> Collection[str]:
    """The users that ran a statement while the use was watched. ProxySQL gives that time in whole seconds."""
    counts, since = QueryCounts.of(proxy), gathered.watched_since + proxy.frame.skew
    return {key.user for key, total in counts.totals.items() if total.last_seen > since} if counts and since else ()
