"""`accept`: letting a node take queries again."""

from dataclasses import dataclass

from proxydeck.actions.intent import NodeIntent
from proxydeck.actions.planning.change import Change
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.draining import Draining
from proxydeck.actions.planning.edits import node_edit
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.planning.ranking import edit_nodes, readmit


@dataclass(frozen=True)
class Accept(NodeIntent):
    """Let a rejecting node take queries again. Unless `failback`, the writer is raised above it."""

    verb = "accept"
    failback: bool = False

    def plan(self, context: Context) -> Plan:
        cluster, member = self.find(context)
        node = member.address
        controls = context.snapshot.topology_of(cluster).controls
        assert controls
        node_edits, edits = node_edit(context.snapshot, node, *controls.accept), []
        if node_edits and cluster.definition.script:
            draining = Draining(context.snapshot, node)
            draining.undrain(cluster, failback=self.failback)
            edits, node_edits = draining.edits, [*node_edits, *draining.node_edits]
        elif node_edits:
            edits = edit_nodes(context.snapshot, cluster, lambda own, nodes: readmit(own, nodes, node, self.failback))
        title = f"accept {node}{' --failback' * self.failback}"
        already = f"{node} already accepts queries."
        draft = Draft(context, Change(title, cluster.definition.writer, node, edits, node_edits, already=already))
        draft.add_usual_steps()
        if self.failback:
            draft.guard_failback(node)
        return draft.plan()
