"""What the proxies' clients have done between two snapshots, summed over the proxies."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from proxydeck.model import client_counts as counts
from proxydeck.model.address import Address
from proxydeck.model.client_counts import ErrorTotal
from proxydeck.model.snapshot import Snapshot


class _ProxyCounts(NamedTuple):
    counters: Mapping[str, int]
    errors: Mapping[tuple[int, int], ErrorTotal]
    # The statements sent, by hostgroup.
    queries: Mapping[int, int]


class _NodeCounts(NamedTuple):
    at: float
    position: int
    paused_ns: int
    pauses_asked: int


class Sample(NamedTuple):
    """The counters of one snapshot."""

    at: float
    proxies: Mapping[Address, _ProxyCounts]
    nodes: Mapping[Address, _NodeCounts]

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Sample | None":
        """None if no proxy's counters were read."""
        counted = [proxy for proxy in snapshot.answering if proxy.counters]
        if not counted:
            return None
        proxies = {}
        for proxy in counted:
            queries: Counter[int] = Counter()
            for row in proxy.pool:
                queries[row.hostgroup] += row.queries
            proxies[proxy.address] = _ProxyCounts(proxy.counters, proxy.error_totals, queries)
        nodes = {
            address: _NodeCounts(node.frame.at, node.position, node.paused_ns, node.pauses_asked)
            for address, node in snapshot.nodes.items()
            if node.has_position
        }
        return cls(max(proxy.frame.at for proxy in counted), proxies, nodes)


@dataclass
class Activity:
    seconds: float
    # By how much each counter has risen. A counter that has fallen was reset, and counts as 0.
    counters: Counter[str] = field(default_factory=Counter)
    # The nodes' errors by hostgroup and error number, and a message for each number.
    errors: Counter[tuple[int, int]] = field(default_factory=Counter)
    messages: dict[int, str] = field(default_factory=dict)
    # The statements sent to each hostgroup.
    queries: Counter[int] = field(default_factory=Counter)
    # Each node's last transaction at the start, and at the end.
    positions: dict[Address, tuple[int, int]] = field(default_factory=dict)
    # The share of the time for which each node saw replication paused, and how often it asked for a pause itself.
    paused: dict[Address, float] = field(default_factory=dict)
    pauses_asked: Counter[Address] = field(default_factory=Counter)
    # False if a proxy has mysql-commands_stats off, and so counts no commits and writes.
    counts_statements: bool = True

    @classmethod
    def between(cls, old: Sample, new: Sample) -> "Activity":
        activity = cls(new.at - old.at)
        for address in new.proxies.keys() & old.proxies.keys():
            before, after = old.proxies[address], new.proxies[address]
            activity.counters += Counter(after.counters) - Counter(before.counters)
            activity.queries += Counter(after.queries) - Counter(before.queries)
            activity.errors += _times(after.errors) - _times(before.errors)
            activity.messages |= {errno: total.message for (_, errno), total in after.errors.items()}
            activity.counts_statements &= bool(after.counters.get(counts.STATEMENTS))
        for address in new.nodes.keys() & old.nodes.keys():
            earlier, later = old.nodes[address], new.nodes[address]
            activity.positions[address] = earlier.position, later.position
            activity.pauses_asked[address] = max(0, later.pauses_asked - earlier.pauses_asked)
            if later.at > earlier.at:
                paused = max(0, later.paused_ns - earlier.paused_ns) / 1e9
                activity.paused[address] = min(1.0, paused / (later.at - earlier.at))
        return activity

    @property
    def refused_logins(self) -> int:
        return sum(self.counters[name] for name in counts.REFUSALS)

    @property
    def own_errors(self) -> int:
        """The statements that ProxySQL itself has failed. The two counters overlap, so the larger is taken."""
        return max(self.counters[counts.OWN_ERRORS] - self.refused_logins, self.counters[counts.LOCKED_TO_HOSTGROUP])

    def paused_share(self, nodes: Iterable[Address]) -> float:
        return max((self.paused.get(node, 0.0) for node in nodes), default=0.0)

    def commits(self, nodes: Iterable[Address]) -> int | None:
        """The transactions that the cluster of these nodes has committed, or None if no node could be asked."""
        # A node that is catching up applies old transactions, so only the furthest position counts.
        known = [self.positions[node] for node in nodes if node in self.positions]
        return max(0, max(end for _, end in known) - max(start for start, _ in known)) if known else None


def _times(errors: Mapping[tuple[int, int], ErrorTotal]) -> Counter[tuple[int, int]]:
    return Counter({key: total.times for key, total in errors.items()})
