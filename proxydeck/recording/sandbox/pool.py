"""Simulated traffic: the connection pool's counters and the clients' sessions."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from proxydeck.model import catalog
from proxydeck.model.address import Address
from proxydeck.model.config import Server
from proxydeck.model.frame import Record
from proxydeck.model.stats import Session, read_pool, read_sessions
from proxydeck.model.text import number
from proxydeck.recording.sandbox.layers import Key, Layers
from proxydeck.recording.sandbox.store import Store, Values

USER_VARIABLE = 0x4
_QUERIES_PER_CONNECTION = 45
_BYTES_SENT, _BYTES_RECEIVED = 40, 120


class Demand(NamedTuple):
    """What the clients ask of one hostgroup. It is shared among the serving rows by weight."""

    queries_per_second: float
    connections: int


@dataclass
class _Client:
    session: Session
    record: Record
    since: float
    # It keeps its backend connection whatever happens to the row.
    pinned: bool

    @property
    def row(self) -> Key | None:
        return None if self.session.node is None else (self.session.hostgroup, self.session.node)


class Pool:
    def __init__(self, store: Store, layers: Layers, now: float) -> None:
        self._store = store
        self._layers = layers
        self._at = now
        table = store.read(catalog.POOL)
        recorded = read_pool(table)
        self._recorded = {row.key: record for row, record in zip(recorded, table.records(), strict=True)}
        self._served: dict[Key, float] = {}
        self._clients: dict[int, _Client] = {}
        self._adopt_sessions(now)
        self.demand: dict[int, Demand] = {}
        for group in {row.hostgroup for row in recorded if row.queries}:
            connections = max(1, sum(row.used + row.free for row in recorded if row.hostgroup == group))
            self.demand[group] = Demand(_QUERIES_PER_CONNECTION * connections, connections)

    def _adopt_sessions(self, now: float, *, pinned: bool = False) -> None:
        table = self._store.read(catalog.SESSIONS)
        for session, record in zip(read_sessions(table), table.records(), strict=True):
            self._clients[session.id] = _Client(session, record, now - session.age, pinned or bool(session.pins))

    def pin(
        self, hostgroup: int, node: Address, user: str = "app", age: float = 0.0, flags: int = USER_VARIABLE
    ) -> int:
        """A client that holds a connection of this row until `end`. With no flags it looks like a transaction."""
        session = max(self._clients, default=0) + 1
        client: Values = {"user": user, "db": "app", "cli_host": "192.0.2.7", "cli_port": 40_000 + session % 20_000}
        backend: Values = {"hostgroup": hostgroup, "srv_host": node.host, "srv_port": node.port, "status_flags": flags}
        state: Values = {"ThreadID": 0, "SessionID": session, "command": "Sleep", "time_ms": round(age * 1000)}
        self._store.fill(catalog.SESSIONS, [{**client, **backend, **state}])
        self._adopt_sessions(self._at, pinned=True)
        return session

    def end(self, session: int) -> bool:
        return self._clients.pop(session, None) is not None

    def pinned(self) -> Counter[Key]:
        return Counter(client.row for client in self._clients.values() if client.pinned and client.row)

    def _shares(self) -> dict[Key, float]:
        serving: dict[int, list[Server]] = {}
        for row in self._layers.servers.values():
            if row.serving and row.hostgroup in self.demand:
                serving.setdefault(row.hostgroup, []).append(row)
        totals = {group: sum(row.weight for row in rows) for group, rows in serving.items()}
        return {row.key: row.weight / totals[group] for group, rows in serving.items() for row in rows}

    def advance(self, now: float) -> None:
        """Let the present layout carry the traffic up to `now`."""
        elapsed, self._at = max(0.0, now - self._at), max(now, self._at)
        for key, share in self._shares().items():
            self._served[key] = self._served.get(key, 0) + elapsed * share * self.demand[key[0]].queries_per_second

    def purge(self) -> None:
        """Forget removed rows that no client holds. Their counters start again if they return."""
        self._layers.purge(self.pinned())
        self._recorded = {key: row for key, row in self._recorded.items() if key in self._layers.servers}
        self._served = {key: count for key, count in self._served.items() if key in self._layers.servers}

    def write_pool(self, latency_us: dict[Address, int]) -> None:
        shares, pinned = self._shares(), self.pinned()
        rows = (
            self._pool_row(row, shares.get(key, 0.0), pinned[key], latency_us.get(row.address, 0))
            for key, row in self._layers.servers.items()
        )
        self._store.fill(catalog.POOL, rows)

    def _pool_row(self, row: Server, share: float, pinned: int, latency_us: int) -> Values:
        recorded = self._recorded.get(row.key, {})
        served = int(self._served.get(row.key, 0))
        connections = max(1, round(share * self.demand[row.hostgroup].connections)) if share else 0
        used = (connections + 1) // 2 + pinned
        grown = {
            "Queries": served,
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
            "ConnFree": connections // 2,
            "ConnOK": max(number(recorded.get("ConnOK")), connections + pinned),
            "MaxConnUsed": max(number(recorded.get("MaxConnUsed")), used),
            "Latency_us": number(recorded.get("Latency_us")) or latency_us,
        }

    def write_sessions(self) -> None:
        self._store.fill(catalog.SESSIONS, map(self._session_row, self._clients.values()))

    def _session_row(self, client: _Client) -> Values:
        if client.pinned:
            return {**client.record, "time_ms": max(0, round((self._at - client.since) * 1000))}
        row = self._layers.servers.get(client.row) if client.row else None
        if row and row.serving:
            return client.record
        released = dict.fromkeys(("l_srv_host", "l_srv_port", "srv_host", "srv_port", "info", "status_flags"))
        return {**client.record, **released, "command": "Sleep"}

    def totals(self) -> dict[str, int]:
        """The pool's part of `stats_mysql_global`."""
        recorded = sum(number(row.get("Queries")) for row in self._recorded.values())
        clients = len(self._clients) + sum(demand.connections for demand in self.demand.values())
        return {"Questions": recorded + int(sum(self._served.values())), "Client_Connections_connected": clients}
