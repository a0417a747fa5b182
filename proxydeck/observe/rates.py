"""Counters turned into rates per second."""

from collections import deque
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.cluster import Member
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot

TREND_POINTS = 60


class PoolRate(NamedTuple):
    queries: float
    errors: float


class NodeRate(NamedTuple):
    # The share of the time for which flow control paused replication, 0 to 1.
    paused: float
    cert_failures: float


def per_second(before: int, after: int, seconds: float) -> float:
    """The rate of a counter. If it went down, it was reset, and has counted `after` since then."""
    return (after - before if after >= before else after) / seconds


class Rates:
    """The rates of the pool and of the nodes. A rate is absent until there have been two readings."""

    def __init__(self) -> None:
        self.pool: dict[tuple[int, Address], PoolRate] = {}
        self.nodes: dict[Address, NodeRate] = {}
        # Each node's queries per second over all of its hostgroups, oldest first.
        self.trends: dict[Address, deque[float]] = {}
        self._proxy: Proxy | None = None
        self._states: dict[Address, NodeState] = {}

    def queries(self, member: Member) -> float | None:
        rates = [self.pool[row.key].queries for row in member.pool if row.key in self.pool]
        return sum(rates) if rates else None

    def update(self, snapshot: Snapshot) -> None:
        self._update_pool(snapshot.proxy)
        self._update_nodes(snapshot)

    def _update_pool(self, proxy: Proxy) -> None:
        before, self._proxy = self._proxy, proxy
        if before is None or proxy.error or before.error or before.address != proxy.address:
            self.pool = {}
            return
        seconds = proxy.frame.at - before.frame.at
        if seconds <= 0:
            return
        self.pool, totals = {}, dict.fromkeys((row.address for row in proxy.pool), 0.0)
        for row in proxy.pool:
            old = before.pool_by_key.get(row.key)
            queries = per_second(old.queries if old else 0, row.queries, seconds)
            self.pool[row.key] = PoolRate(queries, per_second(old.errors if old else 0, row.errors, seconds))
            totals[row.address] += queries
        self.trends = {address: self.trends.get(address) or deque(maxlen=TREND_POINTS) for address in totals}
        for address, total in totals.items():
            self.trends[address].append(total)

    def _update_nodes(self, snapshot: Snapshot) -> None:
        before, self._states = self._states, {a: state for a, state in snapshot.nodes.items() if not state.error}
        rates = {}
        for address, state in self._states.items():
            old = before.get(address)
            if old and (seconds := state.frame.at - old.frame.at) > 0:
                paused = per_second(old.paused_ns, state.paused_ns, seconds)
                failures = per_second(old.conflicts, state.conflicts, seconds)
                rates[address] = NodeRate(min(1.0, paused / 1e9), failures)
            elif address in self.nodes:
                rates[address] = self.nodes[address]
        self.nodes = rates
