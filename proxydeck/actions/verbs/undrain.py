from dataclasses import dataclass

from proxydeck.actions.change import Change, plan_change
from proxydeck.actions.edits import node_edit
from proxydeck.actions.plan import Context, NodeIntent, Plan
from proxydeck.actions.ranking import Nodes, edit_nodes, keep_writers, map_rows
from proxydeck.errors import InputError
from proxydeck.model import marks
from proxydeck.model.cluster import Cluster
from proxydeck.model.config import Server


@dataclass(frozen=True)
class Undrain(NodeIntent):
    """Give a drained node its weight back. Unless `failback`, the writer is raised above it."""

    failback: bool = False

    def plan(self, context: Context) -> Plan:
        cluster, member = context.snapshot.find(self.node, context.options.cluster)
        node = member.address
        facts = member.state.facts if member.state else member.checks[-1].facts if member.checks else None
        node_edits = (
            node_edit(context.snapshot, node, "pxc_maint_mode", "DISABLED") if facts and facts.maintenance else []
        )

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
        change = Change(
            title,
            cluster.definition.writer,
            node,
            edits,
            node_edits,
            failback=self.failback,
            already=f"{node} is not drained.",
        )
        return plan_change(context, change)


def _restored(row: Server) -> Server:
    """A weight that somebody has set by hand since the drain stays."""
    return marks.unmarked(row)._replace(weight=row.weight or marks.weight_before_drain(row) or 0)
