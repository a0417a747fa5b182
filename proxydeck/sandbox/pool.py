"""Simulated traffic: the connection pool's counters."""

from collections.abc import Callable
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.config import Server, read_pool
from proxydeck.model.tables import catalog
from proxydeck.model.text import number
from proxydeck.sandbox.layers import Layers, PoolKey
from proxydeck.sandbox.sessions import Sessions
from proxydeck.sandbox.store import Store, Values

_QUERIES_PER_CONNECTION = 45
_BYTES_SENT, _BYTES_RECEIVED = 40, 120


class Demand(NamedTuple):
    """What the clients ask of one hostgroup. It is shared among the serving rows by weight."""

    queries_per_second: float
    connections: int


class Pool:
    def __init__(
        self, store: Store, layers: Layers, sessions: Sessions, now: float, serve: Callable[[Address, float], bool]
    ) -> None:
        """`serve` offers a node a number of writes, and returns whether it accepts clients."""
        self._serve = serve
        self._refused: dict[PoolKey, float] = {}
        self._store = store
        self._layers = layers
        self._at = now
        table = store.read(catalog.POOL)
        recorded = read_pool(table)
        self._recorded = {row.key: record for row, record in zip(recorded, table.records(), strict=True)}
        self._served: dict[PoolKey, float] = {}
        # The idle connections of each row. A row keeps them at weight 0, and loses them while it is not ONLINE.
        self._idle = {row.key: row.free for row in recorded}
        self._sessions = sessions
        self.demand: dict[int, Demand] = {}
        for group in {row.hostgroup for row in recorded if row.queries}:
            connections = max(1, sum(row.used + row.free for row in recorded if row.hostgroup == group))
            self.demand[group] = Demand(_QUERIES_PER_CONNECTION * connections, connections)

    def _shares(self) -> dict[PoolKey, float]:
        serving: dict[int, list[Server]] = {}
        for row in self._layers.servers.values():
            if row.serving and row.hostgroup in self.demand:
                serving.setdefault(row.hostgroup, []).append(row)
        totals = {group: sum(row.weight for row in rows) for group, rows in serving.items()}
        return {row.key: row.weight / totals[group] for group, rows in serving.items() for row in rows}

    def advance(self, now: float) -> None:
        """Count the traffic up to `now`, spread over the rows as they are."""
        if now <= self._at:
            return
        elapsed, self._at = now - self._at, now
        writers = {definition.writer for definition in self._layers.definitions}
        writers |= self._layers.primaries
        for key, share in self._shares().items():
            queries = elapsed * share * self.demand[key[0]].queries_per_second
            allowed = self._layers.servers[key].record().get("max_connections") != "0"
            taken = allowed and self._serve(key[1], queries if key[0] in writers else 0)
            counts = self._served if taken else self._refused
            counts[key] = counts.get(key, 0) + queries

    def purge(self) -> None:
        """Forget removed rows that no client uses. Their counters start again if they return."""
        self._layers.purge(self._sessions.held(self._at))
        self._recorded = {key: row for key, row in self._recorded.items() if key in self._layers.servers}
        self._served = {key: count for key, count in self._served.items() if key in self._layers.servers}
        self._refused = {key: count for key, count in self._refused.items() if key in self._layers.servers}

    def write_pool(self, latency_us: dict[Address, int]) -> None:
        shares, pinned = self._shares(), self._sessions.held(self._at)
        self._idle = {key: self._idle.get(key, 0) for key, row in self._layers.servers.items() if row.online}
        self._idle |= {key: self._connections(key, share) // 2 for key, share in shares.items()}
        rows = (
            self._pool_row(row, shares.get(key, 0.0), pinned[key], latency_us.get(row.address, 0))
            for key, row in self._layers.servers.items()
        )
        self._store.fill(catalog.POOL, rows)

    def _connections(self, key: PoolKey, share: float) -> int:
        return max(1, round(share * self.demand[key[0]].connections)) if share else 0

    def _pool_row(self, row: Server, share: float, pinned: int, latency_us: int) -> Values:
        recorded = self._recorded.get(row.key, {})
        served = int(self._served.get(row.key, 0))
        connections = self._connections(row.key, share)
        used = (connections + 1) // 2 + pinned
        grown = {
            "Queries": served,
            "ConnERR": int(self._refused.get(row.key, 0)),
            "Bytes_data_sent": served * _BYTES_SENT,
            "Bytes_data_recv": served * _BYTES_RECEIVED,
        }
        return {
            **recorded,
            **{column: number(recorded.get(column)) + more for column, more in grown.items()},
            "hostgroup": row.hostgroup,
            "srv_host": row.address.host,
            "srv_port": row.address.port,
            "status": row.status,
            "ConnUsed": used,
            "ConnFree": self._idle.get(row.key, 0),
            "ConnOK": max(number(recorded.get("ConnOK")), connections + pinned),
            "MaxConnUsed": max(number(recorded.get("MaxConnUsed")), used),
            "Latency_us": number(recorded.get("Latency_us")) or latency_us,
        }

    def totals(self) -> dict[str, int]:
        """The pool's part of `stats_mysql_global`."""
        recorded = sum(number(row.get("Queries")) for row in self._recorded.values())
        clients = len(self._sessions.clients) + sum(demand.connections for demand in self.demand.values())
        return {"Questions": recorded + int(sum(self._served.values())), "Client_Connections_connected": clients}
