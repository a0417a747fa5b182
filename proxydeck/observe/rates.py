"""Counters turned into rates per second: of the pools, the nodes and the query digests."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from proxydeck.clients.query_counts import CACHE_HOSTGROUP, QueryCounts, QueryKey, QueryTotal
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot

TREND_POINTS = 60

# The rates of digests are taken over about this many seconds, where the readings allow it.
_WINDOW = 10
# After a longer gap than this between two readings, the older one says nothing about the present.
_LONGEST_GAP = 90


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


class BusyQuery(NamedTuple):
    key: QueryKey
    text: str
    # The role of its hostgroup, or "cache".
    role: str | None
    per_second: float
    # The seconds that it takes in each second, which is how many of it run at once on average.
    load: float
    rows_per_second: float

    @property
    def mean_ms(self) -> float:
        return 1000 * self.load / self.per_second


class QueryRates:
    """What each query digest costs now: the rise of its counters between readings, summed over the proxies.

    Give it snapshots in order. Its attributes are replaced and never changed, so a shallow copy is independent.
    """

    def __init__(self) -> None:
        # The greatest load comes first. None until there have been two readings.
        self.busiest: Sequence[BusyQuery] | None = None
        self.seconds = 0.0
        self.left_out = 0
        self._readings: Mapping[Address, Sequence[QueryCounts]] = {}

    def update(self, snapshot: Snapshot) -> None:
        latest = {proxy.address: counts for proxy in snapshot.answering if (counts := QueryCounts.of(proxy))}
        if {address: own[-1].at for address, own in self._readings.items()} == {a: c.at for a, c in latest.items()}:
            return
        self._readings = {address: _with(self._readings.get(address, ()), new) for address, new in latest.items()}
        series = [own for own in self._readings.values() if len(own) > 1]
        self.seconds = max((own[-1].at - own[0].at for own in series), default=0.0)
        self.left_out = max((counts.left_out for counts in latest.values()), default=0)
        self.busiest = _busiest(series, {**snapshot.proxy.roles(), CACHE_HOSTGROUP: "cache"}) if series else None


def _with(readings: Sequence[QueryCounts], new: QueryCounts) -> Sequence[QueryCounts]:
    earlier = [each for each in readings if 0 < new.at - each.at <= _LONGEST_GAP]
    outside = sum(new.at - each.at >= _WINDOW for each in earlier)
    return (*earlier[max(0, outside - 1) :], new)


def _busiest(series: Sequence[Sequence[QueryCounts]], role: Mapping[int, str]) -> list[BusyQuery]:
    rises: dict[QueryKey, list[tuple[QueryTotal, float]]] = defaultdict(list)
    for readings in series:
        for key, rise, seconds in _rises(readings):
            rises[key].append((rise, seconds))
    found = (
        BusyQuery(
            key,
            own[0][0].text,
            role.get(key.hostgroup),
            sum(rise.times / seconds for rise, seconds in own),
            sum(rise.microseconds / 1e6 / seconds for rise, seconds in own),
            sum(rise.rows / seconds for rise, seconds in own),
        )
        for key, own in rises.items()
    )
    return sorted(found, key=lambda query: (-query.load, -query.per_second, query.key))


def _rises(readings: Sequence[QueryCounts]) -> Iterator[tuple[QueryKey, QueryTotal, float]]:
    """Each digest that has run, with the rise of its counters and the seconds that this covers."""
    *earlier, latest = readings
    for key, now in latest.totals.items():
        start = next((each for each in earlier if key in each.totals), None)
        before = start.totals[key] if start else None
        # ProxySQL works out first_seen anew at each reading, so it can differ by a second.
        if start and before and abs(before.first_seen - now.first_seen) <= 1 and before.times <= now.times:
            times, microseconds = now.times - before.times, max(0, now.microseconds - before.microseconds)
            rise, since = now._replace(times=times, microseconds=microseconds, rows=now.rows - before.rows), start.at
        elif now.first_seen >= earlier[0].at - 1:
            # It is new, or somebody has reset the counters. Either way it has been counted from 0.
            rise, since = now, earlier[0].at
        else:
            # It is old, and was over the limit of the earlier readings. The next one gives its rate.
            continue
        if rise.times:
            yield key, rise, latest.at - since
