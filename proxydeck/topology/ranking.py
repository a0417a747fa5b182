"""The smallest changes of weight that make ProxySQL elect the wanted writer.

Weights also decide each node's share of the reads, so they are changed as little as possible.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from proxydeck.model import weight_tags
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Role
from proxydeck.model.config import MAX_WEIGHT, Definition, Server, by_rank
from proxydeck.model.edits import Edit, server_edits
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer

# One cluster's memory rows on one proxy, by node, leading row first.
Nodes = Mapping[Address, Sequence[Server]]


def edit_nodes(snapshot: Snapshot, cluster: Cluster, change: Callable[[Cluster, Nodes], Nodes]) -> list[Edit]:
    """Apply `change` to the cluster's memory rows on every proxy that has the cluster."""
    edits = []
    for proxy, own in snapshot.views_of(cluster):
        nodes = proxy.nodes_in(own.definition, Layer.MEMORY)
        edits += server_edits(proxy.address, _rows(nodes), _rows(change(own, nodes)))
    return edits


def map_rows(nodes: Nodes, node: Address, change: Callable[[Server], Server]) -> Nodes:
    return {**nodes, node: [change(row) for row in nodes[node]]} if node in nodes else nodes


def without_failback(nodes: Nodes) -> Nodes:
    """Remove the failback tags.

    A writer that the operator chose must stay, so `guard --failback` must forget the node that it was waiting for.
    """
    return {node: [weight_tags.without_failback(row) for row in rows] for node, rows in nodes.items()}


def with_rank(nodes: Nodes, node: Address, weight: int) -> Nodes:
    """Give the node the weight that decides its rank. A separate reader weight stays as it is."""
    old = nodes[node][0].weight
    return map_rows(nodes, node, lambda row: row._replace(weight=weight) if row.weight == old else row)


def rank_first(cluster: Cluster, nodes: Nodes, chosen: Collection[Address], rivals: Collection[Address] = ()) -> Nodes:
    """Make `chosen` outrank every other node, absent ones included, and read-only ones if among `rivals`."""
    readers = {member.address for member in cluster.members if member.role is Role.READER}.difference(rivals)
    leads = by_rank(rows[0] for rows in nodes.values())
    others = [row for row in leads if row.address not in chosen and row.address not in readers]
    behind = [row for row in reversed(leads) if row.address in chosen and others and row.rank < others[0].rank]
    if not behind:
        return nodes
    floor = min(others[0].weight, MAX_WEIGHT - len(behind))
    for step, row in enumerate(behind, start=1):
        nodes = with_rank(nodes, row.address, floor + step)
    # If no higher weight is possible, the others are lowered instead, and keep their order.
    for row in others:
        if row.weight <= floor:
            break
        nodes = with_rank(nodes, row.address, floor)
        floor -= 1
    return nodes


def keep_writers(cluster: Cluster, nodes: Nodes, returning: Address | None = None) -> Nodes:
    """Make the present writers outrank the rest. With `returning`, only if that node would displace one."""
    sitting = by_rank(nodes[node][0] for node in cluster.writers if node in nodes and nodes[node][0].weight)
    # With fewer writers than max_writers, a node that returns displaces nobody.
    if not sitting or len(sitting) != cluster.definition.max_writers:
        return nodes
    if returning and (
        returning in cluster.writers or returning not in nodes or nodes[returning][0].rank < sitting[-1].rank
    ):
        return nodes
    return rank_first(cluster, nodes, [row.address for row in sitting], [returning] if returning else nodes)


def readmit(cluster: Cluster, nodes: Nodes, node: Address, failback: bool) -> Nodes:
    """Rank a node that comes back, so that the present writers stay.

    With `failback` it is ranked first again instead, if an action had raised the writer above it.
    """
    passed = node in nodes and weight_tags.failback_weight(nodes[node][0]) == nodes[node][0].weight
    nodes = map_rows(nodes, node, weight_tags.without_failback) if passed else nodes
    if failback:
        return rank_first(cluster, nodes, [node]) if passed else nodes
    return keep_writers(cluster, nodes, returning=node)


def rank_below(cluster: Cluster, nodes: Nodes, node: Address, writers: Collection[Address]) -> Nodes:
    """Lower one node to just under those writers. Where that would mean weight 0, the writers rise instead."""
    rows = by_rank(nodes[address][0] for address in writers if address in nodes and nodes[address][0].weight)
    if node not in nodes or not rows or nodes[node][0].rank < rows[-1].rank:
        return nodes
    taken = {own[0].weight for own in nodes.values()}
    weight = next((weight for weight in range(rows[-1].weight - 1, 0, -1) if weight not in taken), None)
    if weight:
        return with_rank(nodes, node, weight)
    return rank_first(cluster, nodes, [row.address for row in rows], nodes)


def _rows(nodes: Nodes) -> Iterable[Server]:
    return (row for rows in nodes.values() for row in rows)


def weight_below(weights: Collection[int], ceiling: int | None = None) -> int | None:
    """An unused weight for a new node: the lowest of all if there is room, and always under `ceiling`."""
    used = {weight for weight in weights if weight}
    if not used:
        return 1000
    if (usual := min(used) - max(1, max(used) // 10)) > 0:
        return usual
    below = range(min(used) - 1, 0, -1) or range((ceiling or min(used)) - 1, 0, -1)
    return next((weight for weight in below if weight not in used), None)


def are_by_role(definition: Definition, nodes: Mapping[Address, Sequence[Server]]) -> bool:
    """Whether these rows of memory have the standbys in the backup hostgroup, and not in the writer hostgroup."""
    return any(rows[0].hostgroup == definition.backup for rows in nodes.values())


def role_rows(definition: Definition, row: Server, writes: bool) -> list[Server]:
    """A node's ONLINE rows as a writer, or as a standby."""
    reads = definition.reader_mode == 1 or (definition.reader_mode == 2 and not writes)
    return [row.at(definition.writer if writes else definition.backup), *([row.at(definition.reader)] * reads)]
