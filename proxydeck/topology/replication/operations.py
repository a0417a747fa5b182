"""What the verbs do on replication hostgroups."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from proxydeck.errors import InputError, Refused
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import Server
from proxydeck.model.edits import Change, Edit, Guard, SiteCommand, Statement, edited, joined, server_edits
from proxydeck.model.node import NodeState
from proxydeck.model.tables.catalog import Layer
from proxydeck.topology.operations import Operations, unseen
from proxydeck.topology.replication import restarting
from proxydeck.topology.replication.blueprint import ReplicationBlueprint
from proxydeck.topology.replication.move import ReplicationMove
from proxydeck.topology.replication.tree import Tree
from proxydeck.topology.server import ServerFacts, ServerNode, spellings


class ReplicationOperations(Operations):
    move = ReplicationMove
    blueprint = ReplicationBlueprint()
    verbs = (*Operations.verbs, "promote", "restart")
    rejoined = "caught up"
    kept_across_restart = restarting.KEPT

    def choices(self, member: Member) -> set[str]:
        return {*super().choices(member), "command"}

    def promote(self, member: Member, *, even_if_drained: bool) -> Change:
        return self.promote_by(None, member, even_if_drained=even_if_drained)

    def promote_by(self, command: SiteCommand | None, member: Member, *, even_if_drained: bool) -> Change:
        target = member.address
        change = self._tree().handing_to(target, by_command=command is not None)
        drained = Guard("target-drained", f"{target} is drained, so it would get no writes. Undrain it first.")
        return replace(
            change,
            edits=[edit for cluster in self._siblings(target) for edit in self._roles(cluster, target)],
            guards=[*[drained] * (member.drained and not even_if_drained), *change.guards],
            command=command if change.node_edits else None,
            already=f"{target} is already the primary.",
        )

    def drain(self, node: Address, hostgroup: int | None) -> Change:
        """The primary hands over first. If nobody can take over, the drain is refused for leaving no writer."""
        change = super().drain(node, hostgroup)
        if node not in self.cluster.writers or self.definition.writer not in change.hostgroups:
            return change
        try:
            tree = self._tree()
        except (InputError, Refused) as error:
            return replace(change, notes=[*change.notes, f"No replica can take over. {error}"])
        if tree.primary != node or (heir := tree.heir(self._siblings(node)[0].serving)) is None:
            return change
        roles = self._roles(self.cluster, heir)
        afterwards = self.snapshot.with_proxies(edited(proxy, roles) for proxy in self.snapshot.answering)
        drain = Operations(afterwards, self.cluster).drain(node, hostgroup).edits
        edits = [edit for edit in joined(roles, drain) if edit.before != edit.after]
        return replace(change, edits=edits).including(tree.handing_to(heir))

    def _siblings(self, node: Address) -> list[Cluster]:
        """Several pairs of hostgroups may have the same servers."""
        alike = (each for each in self.snapshot.every_cluster if each.definition.kind is self.definition.kind)
        return [each for each in alike if node in each.by_address]

    def _tree(self) -> Tree:
        clusters = (each for node in self.cluster.by_address for each in self._siblings(node))
        return Tree.of(self.snapshot, list(dict.fromkeys(node for each in clusters for node in each.by_address)))

    def _roles(self, cluster: Cluster, primary: Address) -> list[Edit]:
        """The edits that put each row in memory where the monitor would, so that a restart of ProxySQL moves none."""
        verdicts = {node: ServerFacts(read_only=node != primary).verdict(0) for node in cluster.by_address}
        edits = []
        for proxy, view in self.snapshot.views_of(cluster):
            rows = [row for row in proxy.servers_in(view.definition.hostgroups, Layer.MEMORY) if not row.removed]
            edits += server_edits(proxy.address, rows, self.topology.monitor.settle(view.definition, rows, verdicts))
        return edits

    def unready(self, node: Address) -> list[Guard]:
        member = self.cluster.by_address[node]
        facts = member.state.facts if member.state else None
        is_second = facts and not facts.read_only and member.drained and self.cluster.writers
        return super().unready(node) or ([_second_writer(self.cluster, node)] if is_second else [])

    def why_foreign(self, node: Address) -> Iterator[Guard]:
        state = self.snapshot.nodes.get(node)
        if state is None or state.error:
            yield unseen(node, state)
        else:
            yield from _not_a_replica(self.cluster, self.topology.as_checked(state, self.definition))

    def can_remove_alone(self, member: Member, hostgroup: int) -> bool:
        """Whether a writer reads too is the one choice of hostgroup that the monitor leaves alone."""
        return hostgroup == self.definition.reader and len(member.rows) > 1

    def _new_rows(self, row: Server) -> list[Server]:
        """It joins as a reader. The monitor makes it a writer if it has read_only=0."""
        return [row.at(self.definition.reader)]

    @property
    def cluster_id(self) -> str:
        """Replicas share no id, so their addresses stand for one."""
        return " ".join(sorted(map(str, self.cluster.by_address)))

    def repoints(self, source: Member, replica: Member) -> bool:
        return source.address in self.cluster.writers and replica.address in self.cluster.by_address

    def why_not_spare(self, member: Member) -> Iterator[Guard]:
        return restarting.last_acknowledger(self.cluster, member)

    def rejoining(self, member: Member, before: Mapping[str, str], login: Sequence[str]) -> list[Statement]:
        others_write = any(node != member.address for node in self.cluster.writers)
        state = member.state
        return restarting.as_before(state, before, may_write=not others_write) if isinstance(state, ServerNode) else []

    def why_behind(self, member: Member) -> str | None:
        return restarting.why_behind(member)


def _second_writer(cluster: Cluster, node: Address) -> Guard:
    checked = cluster.definition.check_type
    return Guard("target-foreign", f"{node} has {checked} off, so ProxySQL would make it a second writer.")


def _not_a_replica(cluster: Cluster, state: NodeState) -> Iterator[Guard]:
    facts, node = state.facts, state.address
    if facts is None:
        return
    if not facts.read_only and cluster.writers:
        yield _second_writer(cluster, node)
    elif facts.read_only and state.values.get("replica_io") is None:
        yield Guard("target-foreign", f"Nothing shows that {node} replicates from anywhere.")
    elif not facts.in_sync:
        yield Guard("target-unhealthy", f"{node} is not replicating ({facts.summary}), so it would serve old data.")
    elif facts.read_only and cluster.members and state.values["replica_source"] not in _sources(cluster, node):
        source = state.values["replica_source"]
        yield Guard("target-foreign", f"{node} replicates from {source}, and nothing shows that to be in this cluster.")


def _sources(cluster: Cluster, node: Address) -> Iterator[str]:
    """The addresses that are known to give this cluster's data: each member's, and a working replica's source."""
    for member in (member for member in cluster.members if member.address != node):
        yield from spellings(member.state) if member.state else [str(member.address)]
        if member.state and member.role is Role.READER and member.synced and not member.why_unfit:
            yield member.state.source
