"""Edits to the rows of one node, in any topology."""

from collections.abc import Callable, Collection, Sequence

from proxydeck.actions.planning.edits import Edit, server_edits
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer
from proxydeck.model.cluster import Cluster
from proxydeck.model.config import OFFLINE_SOFT, ONLINE, Definition, Server
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot

RowsChange = Callable[[Sequence[Server]], Sequence[Server]]


def chosen_hostgroups(snapshot: Snapshot, cluster: Cluster, hostgroup: int | None) -> tuple[int, ...]:
    """The hostgroups that `--hostgroup` stands for. Where rows are copies of each other, it means them all."""
    if hostgroup is None or snapshot.topology_of(cluster).rows_go_together:
        return cluster.definition.hostgroups
    return (hostgroup,)


def edit_rows(
    snapshot: Snapshot, cluster: Cluster, node: Address, hostgroups: Collection[int], change: RowsChange
) -> list[Edit]:
    """Apply `change` to the node's memory rows in those hostgroups, on every proxy that has the cluster."""
    edits = []
    for proxy, view in snapshot.views_of(cluster):
        definition = view.definition
        stored = definition.rows(proxy.servers_in(definition.hostgroups, Layer.MEMORY)).get(node, [])
        is_whole = set(definition.hostgroups) <= set(hostgroups)
        rows = [*stored, *_only_at_runtime(proxy, definition, node, stored, is_whole)]
        chosen = [row for row in rows if row.hostgroup in hostgroups]
        if (changed := list(change(chosen))) != chosen:
            edits += server_edits(proxy.address, stored, [*(row for row in rows if row not in chosen), *changed])
    return edits


def _only_at_runtime(
    proxy: Proxy, definition: Definition, node: Address, stored: Sequence[Server], is_whole: bool
) -> list[Server]:
    """The rows that a monitor has made, and that memory needs in order to say something about them."""
    monitor = proxy.monitors[definition.kind]
    is_needed = not is_whole if stored else monitor.discovers(node)
    if monitor.rebuilds_rows or not (monitor.moves_rows and is_needed):
        return []
    live, known = definition.rows(proxy.servers_in(definition.hostgroups)).get(node, []), {r.hostgroup for r in stored}
    return [row.at(row.hostgroup, OFFLINE_SOFT if row.soft else ONLINE) for row in live if row.hostgroup not in known]
