"""`add` and `remove`: one node more or less for a cluster that ProxySQL already has.

Deleting a row at runtime cuts whatever still uses it, so `remove` drains the node first.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from proxydeck.actions.execution.steps import carry_out
from proxydeck.actions.halt import Halt
from proxydeck.actions.intent import Intent, NodeName, OneRow, UserInput
from proxydeck.actions.planning.draft import Draft, plan_change
from proxydeck.actions.planning.finishing import listed
from proxydeck.actions.planning.plan import Context, Plan, Step
from proxydeck.actions.planning.setup_rows import tls_note
from proxydeck.actions.planning.staging import with_servers
from proxydeck.actions.planning.steps.servers import Reload
from proxydeck.actions.planning.steps.simple import Copy
from proxydeck.actions.review.login_trial import LoginTrial, running_login
from proxydeck.actions.run import Run
from proxydeck.actions.verbs.reweight import parse_weight
from proxydeck.actions.verbs.setup import NODE_PORT
from proxydeck.errors import DeckError, InputError
from proxydeck.model.address import Address, parse_address, split_address
from proxydeck.model.change import Change, Guard, hostgroup_option
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.edits import SERVERS_TABLE, NodeEdit, Statement, joined
from proxydeck.model.node import GROUP_PRIMARY
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import listing
from proxydeck.observe.discovery import discover
from proxydeck.observe.observer import Observer
from proxydeck.topology import operations_of
from proxydeck.topology.operations import row_tls, uuids_of
from proxydeck.topology.plain import plain_hostgroup
from proxydeck.topology.scripts.topology import rewritten_hostgroups


@dataclass(frozen=True)
class Add(Intent):
    """Add a server to a cluster or to a hostgroup."""

    verb = "add"
    node: NodeName
    weight: Annotated[int | None, UserInput("Default: one that ranks it below the writer.", "WEIGHT", parse_weight)] = (
        None
    )
    hostgroup: Annotated[int | None, UserInput("The hostgroup, which may be a new one.", "N")] = None
    # The address that `look` found for `node`.
    address: Address | None = None
    # The result of trying the monitor's login on that node.
    trial: LoginTrial | None = None

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        snapshot = await observer.read()
        if not snapshot.clusters and self.hostgroup is None:
            return snapshot, self
        address = await _find_unrouted(observer, snapshot, self.node) or _address(snapshot, self.node)
        snapshot, found = await discover(observer, [address], search=False)
        address = found.spelling.get(address, address)
        return snapshot, replace(self, address=address, trial=await _try_monitor(observer, snapshot, address))

    def plan(self, context: Context) -> Plan:
        snapshot = context.snapshot
        node = self.address or _address(snapshot, self.node)
        if self.weight is not None:
            parse_weight(str(self.weight))
        cluster = _home(snapshot, node, context.options.cluster, self.hostgroup)
        operations = self.operations(snapshot, cluster)
        own = operations.add(node, self.weight, tls=bool(self.trial and self.trial.needs_tls))
        member = cluster.by_address.get(node)
        missing = member is not None and member.role is Role.MISSING
        already = f"{node} is already a node of {cluster.definition.name}."
        if member and self.weight not in (None, member.weight):
            already += f" Its weight stays {member.weight}: `proxydeck reweight` changes it."
        uses_tls = any(edit.before is None and edit.after and edit.after.get("use_ssl") == "1" for edit in own.edits)
        change = Change(
            f"add {node}{'' if self.weight is None else f' --weight {self.weight}'}{hostgroup_option(self.hostgroup)}",
            cluster.definition.writer,
            node,
            reconcile={node} if missing else (),
            guards=list(operations.why_foreign(node)) if own.edits or missing else [],
            notes=[tls_note([node])] if uses_tls else [],
            already=already,
        )
        return plan_change(context, change.including(own))


async def _try_monitor(observer: Observer, snapshot: Snapshot, node: Address) -> LoginTrial | None:
    """Try the monitor's login on a new node.

    It is sent only to a node whose UUID shows that it is in a known cluster.
    """
    state, proxy = snapshot.nodes.get(node), snapshot.proxy
    home = next((c for c in snapshot.clusters if state and state.uuid in uuids_of(c, node)), None)
    if home is None or node in home.by_address:
        return None
    rows = proxy.nodes_in(home.definition, Layer.MEMORY)
    login = await running_login(observer.network, proxy)
    return await LoginTrial.of(observer.network, snapshot, {node: row_tls(rows, node, state)}, *login)


async def _find_unrouted(observer: Observer, snapshot: Snapshot, name: str) -> Address | None:
    """The member that has this name or host, whether or not ProxySQL routes to it."""
    host, port = split_address(name)
    seeds = {state.uuid: address for address, state in snapshot.nodes.items() if state.uuid and port is None}
    matches = []
    for seed in seeds.values():
        seen, found = await discover(observer, [seed])
        matches += [address for address in found.members if host in (seen.nodes[address].name, address.host)]
    if len(matches) > 1:
        raise InputError(f"{name!r} matches {', '.join(map(str, matches))}. Give host:port.")
    return matches[0] if matches else None


def _address(snapshot: Snapshot, text: str) -> Address:
    """Parse a node's address. If it has no port, use the port that most other nodes have."""
    ports = Counter(member.address.port for cluster in snapshot.clusters for member in cluster.members)
    return parse_address(text, next((port for port, _ in ports.most_common() if port), NODE_PORT))


def _home(snapshot: Snapshot, node: Address, name: str | None, hostgroup: int | None) -> Cluster:
    """The cluster that a new node joins."""
    if hostgroup is not None:
        new = Cluster(plain_hostgroup(hostgroup), ())
        return next((each for each in snapshot.clusters if hostgroup in each.definition.hostgroups), new)
    state = snapshot.nodes.get(node)
    with_writer = [cluster for cluster in snapshot.clusters if cluster.definition.has_writer]
    own = [c for c in with_writer if node in c.by_address or (state and state.uuid in uuids_of(c, node))]
    if name is None and not with_writer and len(snapshot.clusters) > 1:
        raise InputError("There are several hostgroups. Say which with --hostgroup.")
    return own[0] if name is None and len(own) == 1 else snapshot.one_cluster(name)


@dataclass(frozen=True)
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
        draft = Draft(unsaved, Change(whole.title, group, node, drain.edits, drain.node_edits, already=""))
        draft.add_usual_steps()
        draft.add_wait_until_unused(node, None if only is None else [only])
        first = draft.plan()
        # By then no session is left on the node.
        drained = _after(snapshot, first).with_traffic_of(None)
        second = plan_change(replace(context, snapshot=drained), _deletion(drained, cluster, node, only))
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


@dataclass(frozen=True)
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

    return snapshot.with_proxies(loaded(proxy) for proxy in snapshot.answering if proxy.address in stagings)


def _on_server(edits: Sequence[NodeEdit]) -> str:
    if not edits:
        return "The server itself is not changed."
    if edits[0].variable == GROUP_PRIMARY:
        return "Another member becomes the group's primary first."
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
