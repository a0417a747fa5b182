"""Ranks a new writer above the absent nodes.

An absent node that outranks the writer takes over when back. There is no pause then, so transactions may fail.
"""

from collections.abc import Iterator, Sequence

from proxydeck.actions.planning.forecast import Forecast
from proxydeck.model import weight_tags
from proxydeck.model.address import Address
from proxydeck.model.change import Change
from proxydeck.model.cluster import Cluster
from proxydeck.model.edits import Edit, server_edits
from proxydeck.model.tables.catalog import Layer
from proxydeck.topology.move import Move
from proxydeck.topology.ranking import Nodes, map_rows, rank_first, with_rank


def raise_new_writers(forecast: Forecast, change: Change) -> Iterator[Edit]:
    """The further edits that rank each new writer above every absent node."""
    for staging, move in forecast.moves:
        if move.switches and (absent := [each for each in move.will_take_over if each not in move.unchecked]):
            proxy, definition = forecast.wanted[staging.proxy], move.definition
            nodes = proxy.nodes_in(definition, Layer.MEMORY)
            cluster = forecast.snapshot.topology_of(definition).read_cluster(proxy, definition, {})
            ranked = _ranked(cluster, nodes, move, absent, change.node)
            # The tag tells `accept --failback` that this node was the writer.
            for leaving in {edit.node for edit in change.node_edits}.intersection(absent):
                ranked = map_rows(ranked, leaving, weight_tags.awaiting_failback)
            before, after = ([row for rows in each.values() for row in rows] for each in (nodes, ranked))
            yield from server_edits(proxy.address, before, after)


def _ranked(cluster: Cluster, nodes: Nodes, move: Move, absent: Sequence[Address], node: Address | None) -> Nodes:
    """Raise the new writers above the absent nodes.

    If the action has just set a writer's weight, lower the absent nodes instead.
    """
    lowest = min(nodes[writer][0].weight for writer in move.new_writers)
    if node in move.new_writers and lowest > 1:
        for each in absent:
            nodes = with_rank(nodes, each, lowest - 1)
        return nodes
    return rank_first(cluster, nodes, move.new_writers) if lowest else nodes
