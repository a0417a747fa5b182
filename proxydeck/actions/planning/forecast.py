"""The proxies and nodes as they will be once some edits are made, and the guards that object to that."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from proxydeck.actions.planning import guards
from proxydeck.actions.planning.edits import Edit, NodeEdit, edited
from proxydeck.actions.planning.plan import Guard
from proxydeck.actions.planning.staging import Move, Staging, stage
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer
from proxydeck.model.health import Health, Verdict
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot


class Forecast:
    """Predicts the state after some edits.

    `cluster` is the writer hostgroup of the cluster concerned, or None for all clusters.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        cluster: int | None,
        edits: Sequence[Edit],
        node_edits: Sequence[NodeEdit],
        failed: Collection[Address] = (),
    ) -> None:
        """For the `failed` nodes we use what the node itself reports, which is newer than the monitor's last check."""
        self._failed = failed
        self._snapshot = snapshot
        self.topology = snapshot.topology
        self._cluster = cluster
        self._changed_nodes = {edit.node for edit in node_edits}
        self._nodes = dict(snapshot.nodes)
        for edit in node_edits:
            self._nodes[edit.node] = self._nodes[edit.node].with_values({edit.variable: edit.after})
        # Each proxy with the edits in its memory.
        self.wanted = {proxy.address: edited(proxy, edits) for proxy in snapshot.answering}
        self._health = {proxy.address: self._verdicts(proxy) for proxy in snapshot.answering}
        self.stagings = tuple(stage(p, self.wanted[p.address], self._health[p.address]) for p in snapshot.answering)

    @property
    def moves(self) -> list[tuple[Staging, Move]]:
        moves = ((staging, move) for staging in self.stagings for move in staging.moves)
        return [(staging, move) for staging, move in moves if self._cluster in (None, move.definition.writer)]

    @property
    def moves_rows(self) -> bool:
        return any(set(move.now) != set(move.final) for _, move in self.moves)

    @property
    def main_move(self) -> Move | None:
        """The move that the plan shows: the first that changes a writer, or else the first of all."""
        moves = [move for _, move in self.moves]
        return next((move for move in moves if move.switches), moves[0] if moves else None)

    @property
    def writers_now(self) -> tuple[Address, ...]:
        if move := self.main_move:
            return move.writers
        cluster = self._snapshot.cluster_on(self._snapshot.proxy, self._cluster or 0)
        return cluster.writers if cluster else ()

    def objections(self) -> Iterator[Guard]:
        yield from guards.agreement(self.stagings, self._cluster)
        for proxy in self._snapshot.answering:
            yield from guards.management(self._snapshot, proxy, self._cluster, self.wanted[proxy.address])
        # A change to a node affects every cluster that has the node.
        everywhere = [(staging, move) for staging in self.stagings for move in staging.moves]
        for staging, move in everywhere if self._changed_nodes else self.moves:
            yield from self._objections_to(staging.proxy, move)

    def serves_elsewhere(self, node: Address) -> Iterator[tuple[Proxy, int]]:
        """The hostgroups outside the cluster that will still send the node traffic."""
        for staging in self.stagings:
            idle = {group for move in staging.moves for group in (move.definition.backup, move.definition.offline)}
            own = staging.move(self._cluster)
            known = idle.union(own.definition.hostgroups) if own else None
            for row in staging.final.values():
                if known and row.address == node and row.serving and row.hostgroup not in known:
                    yield self.wanted[staging.proxy], row.hostgroup

    def fitness(self, node: Address, cluster: int | None) -> Iterator[Guard]:
        """The guards that object to the node as the writer, on any proxy."""
        for wanted in self.wanted.values():
            for definition in wanted.definitions(Layer.MEMORY):
                rows = definition.rows(wanted.servers_in(definition.hostgroups, Layer.MEMORY)).get(node)
                if definition.writer == cluster and rows:
                    own = self.topology.read_cluster(wanted, definition, self._nodes)
                    yield from guards.fitness(
                        self.topology,
                        wanted,
                        own,
                        own.by_address[node],
                        rows[0],
                        edited=node in self._changed_nodes,
                    )

    def _objections_to(self, proxy: Address, move: Move) -> Iterator[Guard]:
        group = move.definition.writer
        health, running = self._health[proxy][group], self._snapshot.cluster_on(self.wanted[proxy], group)
        # If the present writer is already only a last resort, the change makes nothing worse.
        last_resorts = {node for node, verdict in health.items() if verdict.health is not Health.WRITABLE}
        last_resorts -= {node for node in move.writers if running and running.health.get(node) == health.get(node)}
        routing = list(guards.routing(move, self.wanted[proxy], last_resorts))
        yield from routing
        if all(guard.name != "last-writer" for guard in routing):
            for node in (node for node in move.new_writers if node not in move.writers):
                yield from self.fitness(node, group)
        for node in (node for node in move.will_take_over if move.writers and node in move.unchecked):
            message = f"{node} outranks the writer. It would take over once checked, and transactions may fail then."
            yield Guard("target-unhealthy", f"{message} Give a node login, or add it with a lower weight.")

    def _verdicts(self, proxy: Proxy) -> Mapping[int, Mapping[Address, Verdict]]:
        """The monitor's verdicts, or what it will conclude about a node that the plan changes or it has not seen."""
        health = {}
        for definition in self.wanted[proxy.address].definitions(Layer.MEMORY):
            running = self._snapshot.cluster_on(proxy, definition.writer)
            cluster = self.topology.read_cluster(self.wanted[proxy.address], definition, self._nodes)
            verdicts = cluster.health if running and running.definition.active else {}
            for member in cluster.members:
                facts = member.state.facts if member.state else None
                unreachable = member.checks and member.checks[-1].error and not member.checks_stale
                outdated = member.address in (*self._changed_nodes, *self._failed) or member.address not in verdicts
                if facts and not unreachable and outdated:
                    verdicts[member.address] = facts.verdict(definition.max_behind)
                elif member.address in self._failed and unreachable:
                    verdicts[member.address] = Verdict(Health.OFFLINE, "does not answer")
            health[definition.writer] = verdicts
        return health
