"""The proxies and nodes as they will be once some edits are made, and the guards that object to that."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from proxydeck.actions.planning import guards
from proxydeck.actions.planning.load_order import with_new_routing
from proxydeck.actions.planning.staging import Staging, stage, touched_clusters
from proxydeck.model.address import Address
from proxydeck.model.config import Definition
from proxydeck.model.edits import SERVERS_TABLE, Change, Guard, edited, with_node_edits
from proxydeck.model.monitor import Health, Verdict
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import number
from proxydeck.topology import handover_of, move_of
from proxydeck.topology.move import Move


class Forecast:
    """Predicts the state after a change. If that names no cluster, it concerns all of them."""

    def __init__(self, snapshot: Snapshot, change: Change) -> None:
        # For these nodes we use what the node itself reports, which is newer than the monitor's last check.
        self._failed = change.failed
        self.snapshot = snapshot
        self._cluster = change.cluster
        self._nodes = with_node_edits(snapshot, change.node_edits).nodes if change.node_edits else snapshot.nodes
        self._changed_nodes = {node for edit in change.node_edits for node in edit.affected(snapshot)}
        self.handover = handover_of(snapshot, change.node_edits, by_command=change.command is not None)
        # Each proxy with the edits in its memory.
        self.wanted = {proxy.address: edited(proxy, change.edits) for proxy in snapshot.answering}
        # The proxies whose users and rules are loaded before their servers, as they are between the two.
        rerouted = {address: with_new_routing(wanted, change) for address, wanted in self.wanted.items()}
        self.rerouted = {address: proxy for address, proxy in rerouted.items() if proxy}
        proxies = [(proxy, self.wanted[proxy.address]) for proxy in snapshot.answering]
        touched = {group for pair in proxies for group in touched_clusters(*pair, self._changed_nodes)}
        self._health = {proxy.address: self._verdicts(proxy, touched) for proxy in snapshot.answering}
        parties = self.handover.parties if self.handover else ()
        self.stagings = tuple(stage(p, wanted, self._health[p.address], touched, parties) for p, wanted in proxies)
        self._edited = {number(edit.key["hostgroup_id"]) for edit in change.edits if edit.table == SERVERS_TABLE}

    def concerns(self, definition: Definition) -> bool:
        return self._cluster in (None, definition.writer) or not self._edited.isdisjoint(definition.hostgroups)

    @property
    def moves(self) -> list[tuple[Staging, Move]]:
        moves = ((staging, move) for staging in self.stagings for move in staging.moves)
        return [(staging, move) for staging, move in moves if self.concerns(move.definition)]

    @property
    def changes_runtime(self) -> bool:
        return any(set(move.now) != set(move.final) for _, move in self.moves)

    @property
    def main_move(self) -> Move | None:
        """The move that the plan shows: its cluster's, or the first that changes a writer, or the first of all."""
        moves = [move for _, move in self.moves if self._cluster in (None, move.definition.writer)]
        return next((move for move in moves if move.changes_writer), moves[0] if moves else None)

    @property
    def writers_now(self) -> tuple[Address, ...]:
        if move := self.main_move:
            return move.writers
        cluster = self.snapshot.cluster_on(self.snapshot.proxy, self._cluster or 0)
        return cluster.writers if cluster else ()

    def objections(self) -> Iterator[Guard]:
        groups = {move.definition.writer for _, move in self.moves if move.definition.has_writer}
        yield from guards.agreement(self.stagings, groups)
        for proxy in self.snapshot.answering:
            for cluster in self.snapshot.clusters_of(proxy):
                definition = cluster.definition
                needs_checks = move_of(definition).relies_on_checks(is_moved=definition.writer in groups)
                if needs_checks and self.concerns(definition):
                    is_named = self._cluster == definition.writer
                    yield from guards.management(self.snapshot, proxy, cluster, self.wanted[proxy.address], is_named)
                elif not self._edited.isdisjoint(definition.hostgroups):
                    yield from guards.other_managers(self.snapshot, proxy, cluster)
            yield from guards.switchover(proxy)
        # A change to a node affects every cluster that has the node.
        everywhere = [(staging, move) for staging in self.stagings for move in staging.moves]
        for staging, move in everywhere if self._changed_nodes else self.moves:
            yield from self._objections_to(staging.proxy, move)

    def serves_elsewhere(self, node: Address, hostgroups: Collection[int]) -> Iterator[tuple[Proxy, int]]:
        """The hostgroups, other than those, that will still send the node traffic."""
        for staging in self.stagings:
            proxy = self.wanted[staging.proxy]
            serving = {group for each in proxy.definitions(Layer.MEMORY) for group in each.serving_hostgroups}
            for row in staging.final.values():
                if row.address == node and row.serving and row.hostgroup in serving.difference(hostgroups):
                    yield proxy, row.hostgroup

    def fitness(self, node: Address, cluster: int | None) -> Iterator[Guard]:
        """The guards that object to the node as the writer, on any proxy."""
        is_edited = node in self._changed_nodes
        for wanted in self.wanted.values():
            for definition in wanted.definitions(Layer.MEMORY):
                rows = wanted.nodes_in(definition, Layer.MEMORY).get(node)
                if definition.writer == cluster and rows:
                    topology = self.snapshot.topology_of(definition)
                    own = topology.read_cluster(wanted, definition, self._nodes)
                    yield from guards.fitness(topology, wanted, own, own.by_address[node], rows[0], edited=is_edited)

    def _objections_to(self, proxy: Address, move: Move) -> Iterator[Guard]:
        group, wanted = move.definition.writer, self.wanted[proxy]
        cluster = self.snapshot.cluster_on(wanted, group)
        own = list(move.objections(self.rerouted.get(proxy, wanted), cluster, self._health[proxy][group]))
        yield from own
        for node in move.to_be_judged(own):
            yield from self.fitness(node, group)

    def _verdicts(self, proxy: Proxy, touched: Collection[int]) -> Mapping[int, Mapping[Address, Verdict]]:
        """The monitor's verdicts, or what it will conclude about a node that the plan changes or it has not seen."""
        health: dict[int, Mapping[Address, Verdict]] = defaultdict(dict)
        wanted = self.wanted[proxy.address]
        for definition in wanted.definitions(Layer.MEMORY):
            move = move_of(definition)
            if not move.is_needed(definition, touched):
                continue
            running = self.snapshot.cluster_on(proxy, definition.writer)
            cluster = self.snapshot.topology_of(definition).read_cluster(wanted, definition, self._nodes)
            is_checked = running and running.definition.active and running.definition.kind is definition.kind
            verdicts = cluster.health if is_checked else {}
            for member in cluster.members:
                facts = member.state.facts if member.state else None
                unreachable = member.checks and member.checks[-1].error and not member.checks_stale
                outdated = member.address in (*self._changed_nodes, *self._failed) or member.address not in verdicts
                # The last check of a server that has died in a handover may show the role that it has given up.
                is_silent = move.has_handovers and member.state and member.state.error
                if facts and not unreachable and (outdated or move.is_overlooked(member)):
                    verdicts[member.address] = facts.verdict(definition.max_behind)
                elif member.address in self._failed and (unreachable or is_silent):
                    verdicts[member.address] = Verdict(Health.OFFLINE, "does not answer")
            health[definition.writer] = verdicts
        return health
