"""`undrain`: giving a drained node its traffic back."""

from dataclasses import dataclass

from proxydeck.actions.intent import NodeIntent
from proxydeck.actions.planning.change import Change, hostgroup_option
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.draining import Draining
from proxydeck.actions.planning.plan import Context, Guard, Plan
from proxydeck.connect.wording import LOGIN_REFUSED
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster


@dataclass(frozen=True)
class Undrain(NodeIntent):
    """Take a drain back. Unless `failback`, the writer is raised above the node where weights choose the writer."""

    verb = "undrain"
    failback: bool = False
    hostgroup: int | None = None

    def plan(self, context: Context) -> Plan:
        clusters, node = self.find_everywhere(context, self.hostgroup)
        draining = Draining(context.snapshot, node, self.hostgroup)
        for cluster in clusters:
            draining.undrain(cluster, failback=self.failback)
        change = Change(
            f"undrain {node}{' --failback' * self.failback}{hostgroup_option(self.hostgroup)}",
            clusters[0].definition.writer,
            node,
            draining.edits,
            draining.node_edits,
            notes=draining.notes,
            already=f"{node} is not drained.",
        )
        draft = Draft(context, change)
        draft.add_usual_steps()
        for cluster in clusters:
            if not (context.snapshot.topology_of(cluster).monitor.pause_status or cluster.definition.script):
                draft.guards_if_acting += _unready(cluster, node)
        if self.failback:
            draft.guard_failback(node)
        return draft.plan()


def _unready(cluster: Cluster, node: Address) -> list[Guard]:
    """Refuse a node that cannot serve, where no monitor would keep clients away from it."""
    member = cluster.by_address[node]
    facts = member.state.facts if member.state else None
    if facts and (facts.rejects or not facts.in_sync):
        return [
            Guard("target-unhealthy", f"{node} is not fit to serve ({facts.summary}), and would get traffic at once.")
        ]
    is_silent = member.state and member.state.error and LOGIN_REFUSED not in member.state.error
    if not facts and (member.failed_check if not member.checks_stale else is_silent):
        return [Guard("target-unhealthy", f"{node} does not answer, and would get traffic at once.")]
    return []
