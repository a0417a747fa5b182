"""`undrain`: giving a drained node its traffic back."""

from dataclasses import dataclass

from proxydeck.actions.intent import NodeIntent
from proxydeck.actions.planning.change import Change
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.edits import node_edit
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.planning.ranking import Nodes, edit_nodes, keep_writers, map_rows
from proxydeck.errors import InputError
from proxydeck.model import weight_tags
from proxydeck.model.cluster import Cluster
from proxydeck.model.config import Server


@dataclass(frozen=True)
class Undrain(NodeIntent):
    """Give a drained node its weight back. Unless `failback`, the writer is raised above it."""

    verb = "undrain"
    failback: bool = False

    def plan(self, context: Context) -> Plan:
        cluster, member = context.snapshot.find(self.node, context.options.cluster)
        node = member.address
        facts = member.state.facts if member.state else member.checks[-1].facts if member.checks else None
        leave = context.snapshot.topology.controls.leave_maintenance
        node_edits = node_edit(context.snapshot, node, *leave) if facts and facts.maintenance else []

        def restore(own: Cluster, nodes: Nodes) -> Nodes:
            restored = map_rows(nodes, node, _restored)
            if node in nodes and not restored[node][0].weight:
                raise InputError(
                    f"{node} has weight 0 and no note of an earlier weight. Give it one with `proxydeck reweight`."
                )
            if self.failback or (restored == nodes and not node_edits):
                return restored
            return keep_writers(own, restored, returning=node)

        edits = edit_nodes(context.snapshot, cluster, restore)
        title = f"undrain {node}{' --failback' * self.failback}"
        already = f"{node} is not drained."
        draft = Draft(context, Change(title, cluster.definition.writer, node, edits, node_edits, already=already))
        draft.add_usual_steps()
        if self.failback:
            draft.guard_failback(node)
        return draft.plan()


def _restored(row: Server) -> Server:
    """The row with its weight from before the drain. A weight that somebody has set since the drain stays."""
    return weight_tags.unmarked(row)._replace(weight=row.weight or weight_tags.weight_before_drain(row) or 0)
