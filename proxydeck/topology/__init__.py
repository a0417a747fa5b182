"""The topologies that proxydeck knows. `model/topology.py` says what one is."""

from proxydeck.model import catalog
from proxydeck.model.frame import Frame, ProxyFrame
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.topology import Topology
from proxydeck.topology.aurora import Aurora
from proxydeck.topology.galera.topology import Galera
from proxydeck.topology.group.topology import GroupReplication
from proxydeck.topology.plain import Plain
from proxydeck.topology.replication import Replication
from proxydeck.topology.scripted import GaleraChecker, PerconaScheduler

# In the order of the kinds.
_ALL: list[Topology] = [
    Galera(),
    GroupReplication(),
    GaleraChecker(),
    PerconaScheduler(),
    Replication(),
    Aurora(),
    Plain(),
]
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
