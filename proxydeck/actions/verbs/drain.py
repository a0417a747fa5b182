from dataclasses import dataclass

from proxydeck.actions.change import Change, plan_change
from proxydeck.actions.edits import node_edit
from proxydeck.actions.plan import Context, NodeIntent, Plan
from proxydeck.actions.ranking import edit_nodes, map_rows
from proxydeck.model import marks


@dataclass(frozen=True)
class Drain(NodeIntent):
    """Take all traffic off a node. Weight 0 does that, and unlike OFFLINE_SOFT the monitor leaves it alone."""

    # Percona XtraDB Cluster only: use pxc_maint_mode, which every proxy sees, and leave the weights alone.
    maint_mode: bool = False

    def plan(self, context: Context) -> Plan:
        cluster, member = context.snapshot.find(self.node, context.options.cluster)
        node = member.address
        edits, node_edits = [], []
        if self.maint_mode:
            node_edits = node_edit(context.snapshot, node, "pxc_maint_mode", "MAINTENANCE")
        else:
            edits = edit_nodes(context.snapshot, cluster, lambda _, nodes: map_rows(nodes, node, marks.drained))
        title = f"drain {node}{' --maint-mode' * self.maint_mode}"
        already = f"{node} is already drained."
        change = Change(
            title,
            cluster.definition.writer,
            node,
            edits,
            node_edits,
            empties=True,
            already=already,
            keeps_ranks=self.maint_mode,
        )
        return plan_change(context, change)
