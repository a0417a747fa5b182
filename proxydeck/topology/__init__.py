"""The topologies that proxydeck knows. Each has a `Topology` that reads it, and `Operations` that change it."""

from collections.abc import Sequence

from proxydeck.model.cluster import Cluster
from proxydeck.model.config import Definition
from proxydeck.model.edits import NodeEdit
from proxydeck.model.frame import Frame, ProxyFrame
from proxydeck.model.node import SOURCE, NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.topology import Topology
from proxydeck.topology.aurora import Aurora, AuroraOperations
from proxydeck.topology.blueprint import Blueprint
from proxydeck.topology.galera.operations import GaleraOperations
from proxydeck.topology.galera.topology import Galera
from proxydeck.topology.group_replication import GroupOperations, GroupReplication
from proxydeck.topology.move import Move
from proxydeck.topology.operations import Operations
from proxydeck.topology.plain import Plain, topology_by_values
from proxydeck.topology.replication.handover import Handover
from proxydeck.topology.replication.operations import ReplicationOperations
from proxydeck.topology.replication.topology import Replication
from proxydeck.topology.scripted import CheckerOperations, GaleraChecker, PerconaOperations, PerconaScheduler

# In the order of the kinds.
_ALL: dict[Topology, type[Operations]] = {
    Galera(): GaleraOperations,
    GroupReplication(): GroupOperations,
    GaleraChecker(): CheckerOperations,
    PerconaScheduler(): PerconaOperations,
    Replication(): ReplicationOperations,
    Aurora(): AuroraOperations,
    Plain(): Operations,
}
TOPOLOGIES = {each.kind: each for each in _ALL}
_MONITORS = {each.kind: each.monitor for each in _ALL}
LOGS = {log.name: log for each in _ALL for log in each.monitor.logs}


def interpret(frame: Frame) -> Snapshot:
    return Snapshot(frame, TOPOLOGIES)


def interpret_proxy(frame: ProxyFrame) -> Proxy:
    return Proxy(frame, _MONITORS)


def needed_columns(table: str) -> tuple[str, ...]:
    """The columns without which a table, in any layer, would be misread."""
    return LOGS[table].needed_columns if table in LOGS else catalog.NEEDED.get(catalog.in_memory(table), ())


def operations_of(snapshot: Snapshot, cluster: Cluster) -> Operations:
    return _ALL[TOPOLOGIES[cluster.definition.kind]](snapshot, cluster)


def move_of(definition: Definition) -> type[Move]:
    return _ALL[TOPOLOGIES[definition.kind]].move


def handover_of(snapshot: Snapshot, edits: Sequence[NodeEdit], *, by_command: bool = False) -> Handover | None:
    """The change of an asynchronous primary that those edits of nodes amount to, if they do."""
    is_one = any(e.variable == SOURCE or _ALL[snapshot.topology_at(e.node)].move.has_handovers for e in edits)
    return Handover.of(edits, by_command=by_command) if is_one else None


def blueprint_for(state: NodeState) -> tuple[Topology, Blueprint]:
    """The topology that `setup` builds for such a server, and how."""
    topology = TOPOLOGIES[topology_by_values(state.values).kind]
    blueprint = _ALL[topology].blueprint
    assert blueprint
    return topology, blueprint
