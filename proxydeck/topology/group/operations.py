"""What the verbs do in a replication group, whose members choose the primary."""

from dataclasses import replace

from proxydeck.errors import InputError, LinkError, Refused
from proxydeck.model.address import Address
from proxydeck.model.change import Change, Guard
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.edits import NodeEdit, node_edit
from proxydeck.model.health import Health
from proxydeck.model.node import GROUP_PRIMARY
from proxydeck.topology.move import FollowedMove
from proxydeck.topology.operations import ClusterOperations
from proxydeck.topology.ranking import Nodes, keep_writers


class GroupMove(FollowedMove):
    @classmethod
    def relies_on_checks(cls, *, is_moved: bool) -> bool:
        return is_moved


class GroupOperations(ClusterOperations):
    move = GroupMove
    verbs = (*ClusterOperations.verbs, "promote")
    software = "Group Replication"

    def promote(self, member: Member, *, even_if_drained: bool) -> Change:
        target, state = member.address, member.state
        if state is None:
            raise InputError(f"This calls group_replication_set_as_primary on {target}. Give a login with --node-user.")
        if state.error:
            raise LinkError(state.error)
        if GROUP_PRIMARY not in state.values:
            raise Refused(
                f"{target} is not in a single-primary group that has a primary: it is {member.state_word}. "
                "In a multi-primary group, `proxydeck drain` moves the writer."
            )
        edits = self._making_primary(member)
        drained = Guard("target-drained", f"{target} is drained, so it would get no writes. Undrain it first.")
        guards = [drained] if edits and member.drained else []
        return Change(node_edits=edits, guards=guards, already=f"{target} is already the primary.")

    def drain(self, node: Address, hostgroup: int | None) -> Change:
        change, heir = super().drain(node, hostgroup), _heir(self.cluster)
        hands_over = node in self.cluster.writers and self.definition.writer in change.hostgroups
        return replace(change, node_edits=self._making_primary(heir)) if heir and hands_over else change

    def _making_primary(self, member: Member) -> list[NodeEdit]:
        uuid = member.state.values.get("server_uuid", "") if member.state else ""
        return node_edit(self.snapshot, member.address, GROUP_PRIMARY, uuid.upper())

    def _with_writers_kept(self, own: Cluster, nodes: Nodes, returning: Address) -> Nodes:
        """Weights choose among the primaries of a multi-primary group."""
        is_writable = (verdict := self.cluster.health.get(returning)) and verdict.health is Health.WRITABLE
        return keep_writers(own, nodes, returning=returning) if is_writable else nodes


def _heir(cluster: Cluster) -> Member | None:
    """The secondary that should take over in a single-primary group. None in any other group."""
    ready = [m for m in cluster.serving if m.role is Role.READER and m.state and GROUP_PRIMARY in m.state.values]
    return max((member for member in ready if member.synced), key=lambda member: member.rows[0].rank, default=None)
