"""`drain`: moving all traffic off a node."""

from dataclasses import dataclass

from proxydeck.actions.intent import NodeIntent
from proxydeck.actions.planning.change import Change
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.edits import node_edit
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.planning.ranking import edit_nodes, map_rows


@dataclass(frozen=True)
class Drain(NodeIntent):
    """Take all traffic off a node."""

    verb = "drain"
    # Use the node's maintenance mode, which every proxy sees, and leave the weights alone.
    maint_mode: bool = False

    def plan(self, context: Context) -> Plan:
        cluster, member = context.snapshot.find(self.node, context.options.cluster)
        node, topology = member.address, context.snapshot.topology
        edits, node_edits = [], []
        if self.maint_mode:
            node_edits = node_edit(context.snapshot, node, *topology.controls.enter_maintenance)
        else:
            edits = edit_nodes(context.snapshot, cluster, lambda _, nodes: map_rows(nodes, node, topology.drained))
        title = f"drain {node}{' --maint-mode' * self.maint_mode}"
        already = f"{node} is already drained."
        draft = Draft(context, Change(title, cluster.definition.writer, node, edits, node_edits, already=already))
        if not self.maint_mode:
            draft.rank_new_writers_first()
        draft.add_loads()
        draft.guard_unloaded_weight()
        draft.add_wait_until_unused(node)
        return draft.plan()
