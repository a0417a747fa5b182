"""What `guard` does to a cluster: rank a node down, give it its rank back, or repair its weights."""

from enum import Enum

from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.frozen import frozen
from proxydeck.model import weight_tags
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster
from proxydeck.model.edits import Change
from proxydeck.topology.ranking import Nodes, edit_nodes, map_rows, rank_below, rank_first, with_rank

PREFIX = "guard: "


class GuardTask(Enum):
    LOWER = "lower"
    FAIL_BACK = "fail back to"
    REPAIR = "restore the weights of"


@frozen
class GuardAction(Intent):
    task: GuardTask
    cluster: int
    node: Address
    # Note a lowered node's weight in its comment, for a failback.
    remember: bool = False
    # The writers to rank the node below, if it has already taken their place.
    below: tuple[Address, ...] = ()

    def plan(self, context: Context) -> Plan:
        cluster, _ = context.snapshot.find(str(self.node), str(self.cluster))
        change = Change(
            f"{PREFIX}{self.task.value} {self.node}",
            self.cluster,
            self.node,
            edit_nodes(context.snapshot, cluster, self._fail_back if self.task is GuardTask.FAIL_BACK else self._lower),
            reconcile=[self.node] if self.task is GuardTask.REPAIR else [],
            corrects_runtime=self.task is GuardTask.REPAIR,
        )
        return plan_change(context, change)

    def _lower(self, cluster: Cluster, nodes: Nodes) -> Nodes:
        """Rank the node below the writers.

        A repair does this too, because giving a standby its rank back must not move the writer.
        """
        writers = self.below or cluster.writers
        if self.node in writers or rank_below(cluster, nodes, self.node, writers) == nodes:
            return nodes
        marked = map_rows(nodes, self.node, weight_tags.awaiting_failback) if self.remember else nodes
        return rank_below(cluster, marked, self.node, writers)

    def _fail_back(self, cluster: Cluster, nodes: Nodes) -> Nodes:
        weight = weight_tags.failback_weight(nodes[self.node][0]) if self.node in nodes else None
        if weight is None:
            return nodes
        cleared = map_rows(nodes, self.node, weight_tags.without_failback)
        if weight != nodes[self.node][0].weight:
            return with_rank(cleared, self.node, weight)
        # The node could not be lowered at the time, so the writer was raised instead.
        return rank_first(cluster, cleared, [self.node])
