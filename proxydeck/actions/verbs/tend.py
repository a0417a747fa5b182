"""What `guard` does to a cluster: rank a node down, give it its rank back, or repair its weights."""

from dataclasses import dataclass
from enum import Enum

from proxydeck.actions.change import Change, plan_change
from proxydeck.actions.plan import Context, Intent, Plan
from proxydeck.actions.ranking import Nodes, edit_nodes, map_rows, rank_below, rank_first, with_rank
from proxydeck.model import marks
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster

PREFIX = "guard: "


class Care(Enum):
    LOWER = "lower"
    FAIL_BACK = "fail back to"
    REPAIR = "restore the weights of"


@dataclass(frozen=True)
class Tend(Intent):
    care: Care
    cluster: int
    node: Address
    # Note a lowered node's weight in its comment, for a failback.
    remember: bool = False
    # The writers to lower it below, where it has taken their place.
    below: tuple[Address, ...] = ()

    def plan(self, context: Context) -> Plan:
        cluster, _ = context.snapshot.find(str(self.node), str(self.cluster))
        change = Change(
            f"{PREFIX}{self.care.value} {self.node}",
            self.cluster,
            self.node,
            edit_nodes(context.snapshot, cluster, self._fail_back if self.care is Care.FAIL_BACK else self._lower),
            reconcile=[self.node] if self.care is Care.REPAIR else [],
            settles=self.care is Care.REPAIR,
        )
        return plan_change(context, change)

    def _lower(self, cluster: Cluster, nodes: Nodes) -> Nodes:
        """A repair comes here too: giving a standby its rank back must not move the writer."""
        writers = self.below or cluster.writers
        if self.node in writers or rank_below(cluster, nodes, self.node, writers) == nodes:
            return nodes
        marked = map_rows(nodes, self.node, marks.awaiting_failback) if self.remember else nodes
        return rank_below(cluster, marked, self.node, writers)

    def _fail_back(self, cluster: Cluster, nodes: Nodes) -> Nodes:
        weight = marks.failback_weight(nodes[self.node][0]) if self.node in nodes else None
        if weight is None:
            return nodes
        cleared = map_rows(nodes, self.node, marks.without_failback)
        if weight != nodes[self.node][0].weight:
            return with_rank(cleared, self.node, weight)
        # It could not go lower at the time, so the writer was raised instead.
        return rank_first(cluster, cleared, [self.node])
