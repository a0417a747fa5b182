from dataclasses import dataclass

from proxydeck.actions.change import Change, plan_change
from proxydeck.actions.edits import node_edit
from proxydeck.actions.plan import Context, NodeIntent, Plan
from proxydeck.actions.ranking import edit_nodes, readmit


@dataclass(frozen=True)
class Accept(NodeIntent):
    """Let a rejecting node take queries again. Unless `failback`, the writer is raised above it."""

    failback: bool = False

    def plan(self, context: Context) -> Plan:
        cluster, member = context.snapshot.find(self.node, context.options.cluster)
        node = member.address
        node_edits = node_edit(context.snapshot, node, "wsrep_reject_queries", "NONE")
        edits = []
        if node_edits:
            edits = edit_nodes(context.snapshot, cluster, lambda own, nodes: readmit(own, nodes, node, self.failback))
        title = f"accept {node}{' --failback' * self.failback}"
        already = f"{node} already accepts queries."
        return plan_change(
            context,
            Change(title, cluster.definition.writer, node, edits, node_edits, failback=self.failback, already=already),
        )
