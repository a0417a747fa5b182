"""What the verbs do in replication hostgroups, where every server that is not read-only is a writer."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from proxydeck.model.address import Address
from proxydeck.model.change import Guard
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import Server
from proxydeck.model.node import NodeState
from proxydeck.topology.move import FollowedMove
from proxydeck.topology.operations import Operations, unseen


class ReplicationOperations(Operations):
    move = FollowedMove
    refusals: ClassVar[Mapping[str, str]] = {
        **Operations.refusals,
        "promote": "Promoting a replica means repointing the other replicas, which is the job of a topology "
        "manager such as orchestrator or replication-manager. ProxySQL then follows read_only by itself.",
    }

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
        values = member.state.values if member.state else {}
        hosts = (member.address.host, values.get("hostname"), values.get("report_host"))
        yield from (f"{host}:{member.address.port}" for host in hosts if host)
        if member.role is Role.READER and member.synced and not member.why_unfit:
            yield values.get("replica_source", "")
