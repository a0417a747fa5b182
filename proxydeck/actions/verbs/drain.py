"""`drain`: moving all traffic off a node."""

from dataclasses import dataclass

from proxydeck.actions.intent import NodeIntent
from proxydeck.actions.planning.change import Change, hostgroup_option
from proxydeck.actions.planning.draft import Draft
from proxydeck.actions.planning.draining import Draining
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.errors import InputError


@dataclass(frozen=True)
class Drain(NodeIntent):
    """Take all traffic off a node, in every hostgroup unless one is given."""

    verb = "drain"
    # Use the node's maintenance mode, which every proxy sees, and leave the weights alone.
    maint_mode: bool = False
    hostgroup: int | None = None

    def plan(self, context: Context) -> Plan:
        clusters, node = self.find_everywhere(context, self.hostgroup)
        main = context.snapshot.topology_of(clusters[0])
        if self.maint_mode and not (main.monitor.rebuilds_rows or main.drains_on_node):
            raise InputError(
                f"Nothing in {clusters[0].definition.name} looks at the maintenance mode. Drop --maint-mode."
            )
        draining = Draining(context.snapshot, node, self.hostgroup)
        for cluster in clusters:
            draining.drain(cluster, on_node=self.maint_mode)
        change = Change(
            f"drain {node}{' --maint-mode' * self.maint_mode}{hostgroup_option(self.hostgroup)}",
            clusters[0].definition.writer,
            node,
            draining.edits,
            draining.node_edits,
            notes=draining.notes,
            already=f"{node} is already drained.",
        )
        draft = Draft(context, change)
        if not self.maint_mode:
            draft.rank_new_writers_first()
        draft.add_loads()
        draft.guard_unloaded_weight()
        draft.add_wait_until_unused(node, draining.hostgroups)
        return draft.plan()
