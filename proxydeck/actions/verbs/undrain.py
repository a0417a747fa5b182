"""`undrain`: giving a drained node its traffic back."""

from dataclasses import dataclass

from proxydeck.actions.intent import NodeIntent
from proxydeck.actions.planning.change import Change, hostgroup_option
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.draining import Draining, unready
from proxydeck.actions.planning.plan import Context, Plan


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
            draft.guards_if_acting += unready(context.snapshot, cluster, node)
        if self.failback:
            draft.guard_failback(node)
        return draft.plan()
