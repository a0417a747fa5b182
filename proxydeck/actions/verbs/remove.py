"""`remove`: drain a node, then delete its rows. Deleting a row at runtime cuts whatever still uses it."""

from collections.abc import Sequence
from dataclasses import replace

from proxydeck.actions.execution.steps import carry_out
from proxydeck.actions.halt import Halt
from proxydeck.actions.intent import Intent, NodeName, OneRow
from proxydeck.actions.planning.draft import Draft, plan_change
from proxydeck.actions.planning.finishing import listed
from proxydeck.actions.planning.plan import Context, Plan, Step
from proxydeck.actions.planning.staging import with_servers
from proxydeck.actions.planning.steps import Copy, Reload
from proxydeck.actions.run import Run
from proxydeck.actions.verbs.add import _find_unrouted
from proxydeck.errors import DeckError, InputError
from proxydeck.frozen import frozen
from proxydeck.model.address import Address, split_address
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.edits import (
    SERVERS_TABLE,
    Change,
    Guard,
    NodeEdit,
    Statement,
    hostgroup_option,
    joined,
    with_node_edits,
)
from proxydeck.model.node import GROUP_PRIMARY, SOURCE
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import listing
from proxydeck.observe.observer import Observer
from proxydeck.topology import operations_of
from proxydeck.topology.scripted import rewritten_hostgroups


@frozen
class Remove(Intent):
    """Drain a node, then delete it from ProxySQL."""

    verb = "remove"
    node: NodeName
    hostgroup: OneRow = None
    # Set by `look` for a member of the cluster that ProxySQL does not have.
    unrouted: Address | None = None

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        snapshot = await observer.read()
        if any(self.node in (m.name, m.address.host) for cluster in snapshot.clusters for m in cluster.members):
            return snapshot, self
        return snapshot, replace(self, unrouted=await _find_unrouted(observer, snapshot, self.node))

    def plan(self, context: Context) -> Plan:
        snapshot = context.snapshot
        if gone := self._gone(context):
            return plan_change(context, Change(f"remove {gone}", already=f"ProxySQL no longer has {gone}."))
        cluster, member = snapshot.find(self.node, context.options.cluster, self.hostgroup)
        operations, node, group = self.operations(snapshot, cluster), member.address, cluster.definition.writer
        is_alone = self.hostgroup is not None and operations.can_remove_alone(member, self.hostgroup)
        only = self.hostgroup if is_alone else None
        whole, drain = _deletion(snapshot, cluster, node, only), operations.drain_for_removal(member, only)
        unsaved = replace(context, options=replace(context.options, save=False))
        draft = Draft(unsaved, Change(whole.title, group, node, already="").including(drain))
        draft.add_usual_steps()
        draft.add_wait_until_unused(node, None if only is None else [only])
        # Deleting the rows closes their connections.
        first = draft.plan(closes_idle=False)
        # By then no session is left on the node.
        drained = _after(snapshot, first).with_traffic_of(None)
        # The monitor's last checks are from before any change of primary.
        deletion = replace(
            _deletion(drained, cluster, node, only), failed=first.handover.nodes if first.handover else ()
        )
        second = plan_change(replace(context, snapshot=drained), deletion)
        saving = [step for step in second.steps if isinstance(step, Copy)]
        deleting = _DeleteRows(node, group, only, [step for step in second.steps if step not in saving])
        before = {role.node: role for role in reversed((*first.roles, *second.roles))}
        return replace(
            second,
            steps=(*first.steps, deleting, *saving) if first.steps else second.steps,
            guards=tuple(dict.fromkeys([*first.guards, *second.guards, *_rediscovered(snapshot, cluster, member)])),
            notes=(
                *filter(None, (first if first.steps else second).notes),
                *_removal_notes(snapshot, cluster, node, only, first.node_edits),
            ),
            changes=(
                *listed(context, ((edit.proxy, edit.difference()) for edit in whole.edits)),
                *map(str, first.node_edits),
                *(line for line in second.changes if line.startswith(("disk ", "runtime "))),
            ),
            roles=tuple(
                before[role.node]._replace(after=role.after, weight_after=role.weight_after) for role in second.roles
            ),
            blockers=first.blockers,
            temporary=first.temporary,
            node_edits=first.node_edits,
            handover=first.handover,
            writers=first.writers,
            confirm_names=tuple(filter(None, (member.name, node.host, str(node)))),
            rows=tuple(joined(first.rows, second.rows)),
            reverse=tuple(e for e in joined(second.reverse, first.reverse) if e.before != e.after),
        )

    def _gone(self, context: Context) -> Address | None:
        """The node's address if it was in a cluster and is in none any more.

        An unknown name raises InputError, as it is a typing mistake.
        """
        snapshot = context.snapshot
        try:
            snapshot.find(self.node, context.options.cluster, self.hostgroup)
        except InputError:
            host, port = split_address(self.node)
            removed = (edit.node for entry in context.entries for edit in entry.rows if edit.table == SERVERS_TABLE)
            former = [a for a in (*snapshot.proxy.checks, *removed) if a.host == host and port in (None, a.port)]
            found = [self.unrouted] if self.unrouted else former
            clusters = (cluster for proxy in snapshot.answering for cluster in snapshot.clusters_of(proxy))
            rows = (row for cluster in clusters for member in cluster.members for row in member.rows)
            routed = {row.address for row in rows if self.hostgroup in (None, row.hostgroup)}
            if not found or routed.intersection(found):
                raise
            return found[0]
        return None


@frozen
class _DeleteRows(Step):
    """Deletes the rows of a drained node.

    It is planned again after the drain, because a LOAD is refused if the rows have changed since the plan's reading.
    """

    node: Address
    cluster: int
    only: int | None
    foreseen: Sequence[Step]

    @property
    def title(self) -> str:
        return f"Delete the rows of {self.node}, and verify that they do not come back"

    @property
    def parts(self) -> Sequence[Step]:
        return self.foreseen

    @property
    def statements(self) -> Sequence[Statement]:
        return [statement for step in self.foreseen for statement in step.statements]


@carry_out.register
async def _delete(step: _DeleteRows, run: Run) -> None:
    await run.read()
    snapshot = (await run.observer.read_nodes()).of_proxies(run.proxies)
    try:
        cluster = snapshot.one_cluster(str(step.cluster))
        plan = plan_change(
            Context(snapshot, replace(run.options, save=False)), _deletion(snapshot, cluster, step.node, step.only)
        )
    except DeckError as error:
        raise _stale(step, str(error)) from None
    if obstacles := plan.obstacles(run.options):
        raise _stale(step, str(obstacles[0]))
    # A script that drains the node itself also moves its rows, so the statements cannot be foreseen.
    if plan.statements != step.statements and step.cluster not in rewritten_hostgroups(snapshot.proxy):
        raise _stale(step, "the configuration or the nodes' roles have changed.")
    run.snapshot = snapshot
    for each in plan.steps:
        await carry_out(each, run)


def _stale(step: _DeleteRows, why: str) -> Halt:
    message = f"{step.node} is drained but not removed: {why} Repeat the action."
    return Halt.refusal(Guard("state-changed", message))


def _deletion(snapshot: Snapshot, cluster: Cluster, node: Address, only: int | None) -> Change:
    hostgroups = cluster.definition.hostgroups if only is None else [only]
    edits = operations_of(snapshot, cluster).edit_rows(node, hostgroups, lambda _: [])
    return Change(f"remove {node}{hostgroup_option(only)}", cluster.definition.writer, node, edits, reconcile={node})


def _rediscovered(snapshot: Snapshot, cluster: Cluster, member: Member) -> list[Guard]:
    facts = member.facts
    if not (snapshot.topology_of(cluster).monitor.discovers(member.address) and facts and facts.in_sync):
        return []
    message = f"{member.address} is still a member, so ProxySQL would find it and add it again, undrained."
    return [Guard("rediscovered", f"{message} Drain it, take it out of its group, and then remove it.")]


def _after(snapshot: Snapshot, plan: Plan) -> Snapshot:
    """The snapshot as it will be once the plan's LOAD of servers is done."""
    stagings = {s.proxy: s for step in plan.steps if isinstance(step, Reload) for s in step.stagings}

    def loaded(proxy: Proxy) -> Proxy:
        staging = stagings[proxy.address]
        return with_servers(with_servers(proxy, Layer.MEMORY, staging.after), Layer.RUNTIME, staging.final)

    after = snapshot.with_proxies(loaded(proxy) for proxy in snapshot.answering if proxy.address in stagings)
    return with_node_edits(after, plan.node_edits) if plan.handover else after


def _on_server(edits: Sequence[NodeEdit]) -> str:
    if not edits:
        return "The server itself is not changed."
    if any(edit.variable in (GROUP_PRIMARY, SOURCE) for edit in edits):
        return "Another server becomes the primary first."
    return (
        f"The server KEEPS {edits[0].variable}={edits[0].after}, so every other proxy and balancer stops using it too. "
        "`proxydeck add` or `undo` ends that."
    )


def _removal_notes(
    snapshot: Snapshot, cluster: Cluster, node: Address, only: int | None, node_edits: Sequence[NodeEdit]
) -> list[str]:
    place = "ProxySQL" if only is None else f"hostgroup {only}"
    notes = [f"{node} is deleted from {place} once no client uses it. {_on_server(node_edits)}"]
    own = cluster.definition.hostgroups if only is None else (only,)
    rows = (row for proxy in snapshot.answering for row in proxy.servers(Layer.MEMORY))
    if others := sorted({row.hostgroup for row in rows if row.address == node and row.hostgroup not in own}):
        notes.append(f"Left alone: its row in hostgroup {listing(others)}. `--hostgroup` removes that.")
    return notes
