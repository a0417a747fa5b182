"""`bootstrap`: make a node that has lost its quorum go on without the others."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from proxydeck.actions.execution.steps import carry_out
from proxydeck.actions.halt import Halt
from proxydeck.actions.intent import MOVES_NO_CLIENT, Intent, NodeIntent
from proxydeck.actions.planning.finishing import finish
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Context, Plan, Step
from proxydeck.actions.run import Run
from proxydeck.actions.switch.node_variables import send_once
from proxydeck.errors import InputError, LinkError, Refused
from proxydeck.frozen import frozen
from proxydeck.model import quorum
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.edits import Guard, Statement
from proxydeck.model.node import NodeState
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import clock, listing, plural, printable
from proxydeck.observe.node import read_state
from proxydeck.observe.observer import Observer

_POLL_SECONDS = 0.2
_ADVICE = {1227: "Give --node-user an account with that privilege."}


@frozen
class Bootstrap(NodeIntent):
    """After quorum is lost, make a running node go on without the others."""

    verb = "bootstrap"
    unused_options = MOVES_NO_CLIENT | {"save"}
    # Each node's last transaction when the console last saw it. That is all there is of one that has stopped answering.
    last_positions: tuple[tuple[Address, int], ...] = ()
    # The members that the node itself has been configured with. ProxySQL may not know them all.
    configured: tuple[str, ...] = ()

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        snapshot, _ = await super().look(observer)
        node = next((each for each in snapshot.nodes if snapshot.is_called(each, self.node)), None)
        if node is None or not snapshot.nodes[node].is_member:
            return snapshot, self
        link, members = observer.network.node(node), snapshot.topology_at(node).members
        if not (link and members):
            return snapshot, self
        listed = "".join(row[-1] or "" for row in (await link.query(members.configured_peers.sql)).rows)
        peers = members.peer_addresses(listed, node.port, members.configured_peers.has_client_ports)
        return snapshot, replace(self, configured=tuple(peer.host for peer in peers))

    def plan(self, context: Context) -> Plan:
        snapshot = context.snapshot
        cluster, member = snapshot.find(self.node, context.options.cluster)
        self.operations(snapshot, cluster)
        members = snapshot.topology_of(cluster).members
        assert members
        state, group = _state_of(snapshot, cluster, member), cluster.definition.writer
        # The plan names no writers. Without quorum, ProxySQL's writer of last resort may change at any check.
        plan = Plan(f"bootstrap {member.address}", cluster=group)
        if not member.lacks_quorum:
            already = f"{member.called} is already in a Primary component."
            return finish(context, replace(plan, writers=cluster.writers, notes=(already,)))
        others = [other for other in cluster.members if other is not member]
        known_ahead = {node: position for node, position in self.last_positions if position > state.position}
        notes = (
            quorum.positions_sentence(cluster),
            f"{member.called} takes writes again, together with the nodes that it is still connected to.",
            "If other nodes are running with a quorum of their own, the two parts get different data for good. "
            "Only nodes that ProxySQL knows were asked. A bootstrap cannot be undone.",
            *_without_readers(snapshot, cluster, alone=state.cluster_size <= 1),
        )
        variable, value = members.bootstrap_setting
        sql = f"SET GLOBAL {variable}={value}" if variable in state.values else members.bootstrap_sql
        plan = replace(
            plan,
            steps=(_Bootstrap(member.address, sql), _AwaitWriter(group)),
            guards=(
                *_has_quorum(snapshot, cluster),
                *_behind(member, state, others),
                *_unseen(snapshot, others, known_ahead),
                *_unknown_to_proxy(member, cluster, self.configured),
            ),
            notes=notes,
            changes=(f"{member.called} forms a new Primary component at position {state.position}",),
            confirm_names=tuple(printable(name) for name in (member.called, member.address.host, str(member.address))),
        )
        return finish(context, plan)


def _state_of(snapshot: Snapshot, cluster: Cluster, member: Member) -> NodeState:
    if quorum.is_all_down(cluster):
        seen = quorum.seen_last_sentence(cluster, snapshot.proxy.frame.skew)
        raise Refused(
            f"No node answers, and a bootstrap needs one that runs. {seen} "
            + snapshot.topology_of(cluster).cold_start_advice
        )
    if member.state is None:
        raise InputError(f"This runs on {member.address} itself. Give a node login with --node-user.")
    if member.state.error:
        raise LinkError(member.state.error)
    if not member.state.is_member:
        raise Refused(f"{member.address} is not a Galera node.")
    return member.state


def _has_quorum(snapshot: Snapshot, cluster: Cluster) -> Iterator[Guard]:
    """A node that does not answer us may still answer any one of the proxies."""
    members = (member for _, view in snapshot.views_of(cluster) for member in view.members)
    if names := list(dict.fromkeys(member.called for member in members if member.facts and member.facts.has_quorum)):
        yield Guard(
            "has-quorum",
            f"There is a Primary component, with {listing(names)}. A second one would split the data. "
            "Restore the network path to it, and this node rejoins by itself.",
        )


def _behind(member: Member, own: NodeState, others: Sequence[Member]) -> Iterator[Guard]:
    if own.position < 0:
        yield Guard("node-behind", f"{member.called} has no position, so it may not have the cluster's data.")
        return
    for other in others:
        theirs = other.state
        if not (theirs and theirs.is_member) or theirs.position < 0:
            continue
        if theirs.uuid != own.uuid:
            yield Guard("target-foreign", f"{other.called} has another cluster UUID, so the two hold different data.")
        elif theirs.position > own.position:
            yield Guard(
                "node-behind",
                f"{other.called} has committed {plural(theirs.position - own.position, 'transaction')} that "
                f"{member.called} lacks. Bootstrap the node with the highest position.",
            )


def _unseen(snapshot: Snapshot, others: Sequence[Member], known_ahead: Mapping[Address, int]) -> Iterator[Guard]:
    def described(member: Member) -> str:
        at = quorum.last_seen(member)
        return member.called if at is None else f"{member.called} (seen at {clock(at - snapshot.proxy.frame.skew)})"

    if unseen := [member for member in others if not (member.state and member.state.is_member)]:
        ahead = listing((f"{m.called} had {known_ahead[m.address]}" for m in unseen if m.address in known_ahead), "")
        yield Guard(
            "unseen-nodes",
            f"There is no answer from {listing(map(described, unseen))}. A node that cannot be seen may be Primary, "
            "or may have later transactions." + (f" SOME WOULD BE LOST: {ahead} when last seen." if ahead else ""),
            ("Make sure on those hosts that the servers have stopped. Then use --override unseen-nodes.",),
        )


def _unknown_to_proxy(member: Member, cluster: Cluster, configured: Sequence[str]) -> Iterator[Guard]:
    """The two lists may spell a host differently, so only their lengths are compared."""
    if len(configured) > len(cluster.members):
        yield Guard(
            "unseen-nodes",
            f"{member.called} is configured with {len(configured)} members ({listing(configured)}), and ProxySQL knows "
            f"{len(cluster.members)}. The others were not asked, and may be Primary or have later transactions.",
            ("Make sure on those hosts that they are not Primary. Then use --override unseen-nodes.",),
        )


def _without_readers(snapshot: Snapshot, cluster: Cluster, *, alone: bool) -> Iterator[str]:
    definition = cluster.definition
    if alone and definition.reader_mode != 1 and snapshot.proxy.routed_to(definition.reader):
        yield (
            f"Reads in hostgroup {definition.reader} fail until a second node is back. "
            "`proxydeck set writer_is_also_reader 1` lets the writer serve them."
        )


@frozen
class _Bootstrap(Step):
    node: Address
    sql: str

    @property
    def title(self) -> str:
        return f"Bootstrap {self.node}, and wait until it is Primary"

    @property
    def statements(self) -> Sequence[Statement]:
        return [Statement.plain(self.node, self.sql)]


@carry_out.register
async def _bootstrap(step: _Bootstrap, run: Run) -> None:
    link, topology = await send_once(run, step.statements[0], _ADVICE), run.snapshot.topology_at(step.node)
    deadline = time.monotonic() + run.options.timeout
    while not ((facts := (await read_state(link, step.node, topology)).facts) and facts.in_sync):
        if time.monotonic() >= deadline:
            raise Halt(Status.DIVERGED, f"{step.node} is not Primary and Synced yet. See its log.")
        await run.sleep(_POLL_SECONDS)


@frozen
class _AwaitWriter(Step):
    title = "Wait until ProxySQL has a writer that passes its checks"
    resumes = True
    cluster: int


@carry_out.register
async def _await_writer(step: _AwaitWriter, run: Run) -> None:
    def has_writer(cluster: Cluster) -> bool:
        facts = (cluster.by_address[writer].last_facts for writer in cluster.writers)
        return any(each and each.takes_writes for each in facts)

    deadline = time.monotonic() + run.options.timeout
    while True:
        snapshot = await run.read(whole=False)
        views = [view for proxy in snapshot.answering if (view := snapshot.cluster_on(proxy, step.cluster))]
        if all(map(has_writer, views)):
            for view in views:
                for remark in _without_readers(snapshot, view, alone=not view.readers):
                    run.report.remark(remark)
            return
        if time.monotonic() >= deadline:
            raise Halt(Status.DIVERGED, "The node is Primary, but ProxySQL has no writer yet. See `proxydeck status`.")
        await run.sleep(_POLL_SECONDS)
