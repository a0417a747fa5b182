"""The nodes whose weight `guard` has lowered. It lowers them again if a restart of ProxySQL loses the change."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from proxydeck.connect.link import Network
from proxydeck.errors import DeckError
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer
from proxydeck.model.cluster import Cluster, Role
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import number

_UPTIME = "SELECT Variable_Value FROM stats_mysql_global WHERE Variable_Name = 'ProxySQL_Uptime'"


class _Sighting(NamedTuple):
    """The last time that a node was seen ranked below the writers."""

    at: float
    writers: tuple[Address, ...]


class LoweredNodes:
    def __init__(self) -> None:
        # By proxy, writer hostgroup and node. None until the change has been seen.
        self._nodes: dict[tuple[Address, int, Address], _Sighting | None] = {}
        self._started: Mapping[Address, float] = {}

    def add(self, proxy: Address, cluster: int, node: Address) -> None:
        self._nodes.setdefault((proxy, cluster, node), None)

    async def read_start_times(self, network: Network, snapshot: Snapshot) -> None:
        """Read when each proxy started. Only that shows whether a restart or a DBA gave a node its rank back."""
        started = {}
        for proxy in snapshot.answering if self._nodes else ():
            with contextlib.suppress(DeckError):
                for (uptime,) in (await network.proxy(proxy.address).query(_UPTIME)).rows:
                    started[proxy.address] = snapshot.at - number(uptime)
        self._started = started

    def lost(self, proxy: Proxy, cluster: Cluster, now: float) -> Iterator[tuple[Address, tuple[Address, ...]]]:
        """Each node that a restart has made a writer again, with the writers that it has displaced."""
        definition = cluster.definition
        stored = definition.rows(proxy.servers_in(definition.hostgroups, Layer.MEMORY))
        ready = {member.address for member in cluster.members if member.role in (Role.WRITER, Role.STANDBY)}
        lowest = cluster.by_address[cluster.writers[-1]].rows[0]
        for node, rows in stored.items():
            key = proxy.address, definition.writer, node
            if key not in self._nodes or proxy.address not in self._started:
                continue
            seen = self._nodes[key]
            if rows[0].rank < lowest.rank and node not in cluster.writers:
                self._nodes[key] = _Sighting(now, cluster.writers)
            elif node not in cluster.writers:
                continue
            elif seen and self._started[proxy.address] > seen.at and ready.issuperset(seen.writers):
                yield node, seen.writers
            else:
                del self._nodes[key]
