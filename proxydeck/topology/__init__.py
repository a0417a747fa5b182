"""The topologies that proxydeck knows, and the choice of one for a reading. `model/topology.py` says what one is."""

from collections.abc import Sequence

from proxydeck.model import catalog
from proxydeck.model.catalog import Layer
from proxydeck.model.frame import Frame, ProxyFrame
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.topology import Topology
from proxydeck.topology.galera.topology import Galera

TOPOLOGIES: list[Topology] = [Galera()]


def of(proxies: Sequence[ProxyFrame]) -> Topology:
    """The first topology that has a definition at runtime on any of the proxies. The default is the first one."""
    for topology in TOPOLOGIES:
        tables = (proxy.tables.get(Layer.RUNTIME.value + topology.monitor.definitions_table) for proxy in proxies)
        if any(table and table.rows for table in tables):
            return topology
    return TOPOLOGIES[0]


def interpret(frame: Frame) -> Snapshot:
    return Snapshot(frame, of(frame.proxies))


def needed_columns(table: str) -> tuple[str, ...]:
    """The columns without which a table, in any layer, would be misread."""
    logs = {each.monitor.log_table: each.monitor.needed_log_columns for each in TOPOLOGIES}
    return logs.get(table) or catalog.NEEDED.get(catalog.in_memory(table), ())
