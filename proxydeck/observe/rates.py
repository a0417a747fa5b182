"""Counters turned into rates per second."""

from collections import deque
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member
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


def _pool_rates(before: Proxy, after: Proxy) -> dict[tuple[int, Address], PoolRate]:
    seconds, rates = after.frame.at - before.frame.at, {}
    for row in after.pool:
        old = before.pool_by_key.get(row.key)
        queries = per_second(old.queries if old else 0, row.queries, seconds)
        rates[row.key] = PoolRate(queries, per_second(old.errors if old else 0, row.errors, seconds))
    return rates


class Rates:
    """The rates of the pool and of the nodes. A rate is absent until there have been two readings."""

    def __init__(self) -> None:
        # The rows of the proxy that views show.
        self.pool: dict[tuple[int, Address], PoolRate] = {}
        self.nodes: dict[Address, NodeRate] = {}
        # Each node's queries per second over all of its hostgroups and all proxies, oldest first.
        self.trends: dict[Address, deque[float]] = {}
        # Each row's queries per second over all proxies.
        self._queries: dict[tuple[int, Address], float] = {}
        self._proxies: dict[Address, Proxy] = {}
        self._pools: dict[Address, dict[tuple[int, Address], PoolRate]] = {}
        self._states: dict[Address, NodeState] = {}

    def queries(self, cluster: Cluster, member: Member) -> float | None:
        keys = ((hostgroup, member.address) for hostgroup in cluster.definition.hostgroups)
        rates = [self._queries[key] for key in keys if key in self._queries]
        return sum(rates) if rates else None

    def update(self, snapshot: Snapshot) -> None:
        self._update_pools(snapshot)
        self._update_nodes(snapshot)

    def _update_pools(self, snapshot: Snapshot) -> None:
        before, self._proxies = self._proxies, {proxy.address: proxy for proxy in snapshot.answering}
        pools, is_new = {}, False
        for address, proxy in self._proxies.items():
            old = before.get(address)
            if old and proxy.frame.at > old.frame.at:
                pools[address], is_new = _pool_rates(old, proxy), True
            elif old and address in self._pools:
                pools[address] = self._pools[address]
        self._pools, self.pool, self._queries = pools, pools.get(snapshot.proxy.address, {}), {}
        totals: dict[Address, float] = {}
        for key, rate in (item for pool in pools.values() for item in pool.items()):
            self._queries[key] = self._queries.get(key, 0) + rate.queries
            totals[key[1]] = totals.get(key[1], 0) + rate.queries
        if is_new:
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
