"""What the proxies' clients have done between two snapshots, summed over the proxies."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from proxydeck.model import client_counts as counts
from proxydeck.model.address import Address
from proxydeck.model.client_counts import ErrorTotal, RecentError, WaitingClients
from proxydeck.model.snapshot import Snapshot
from proxydeck.rules.chain import BLOCKED

# A course covers this many seconds, so that a quiet application's trouble shows too. What was this long ago is over.
_COURSE_SECONDS, _LATELY = 10, 3.5


class _ProxyCounts(NamedTuple):
    at: float
    counters: Mapping[str, int]
    errors: Mapping[tuple[int, int], ErrorTotal]
    # The statements sent, by hostgroup.
    queries: Mapping[int, int]
    failed_connections: int
    recent_errors: Sequence[RecentError]
    counts_broken_off: bool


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
    waiting: Sequence[WaitingClients]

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
            proxies[proxy.address] = _ProxyCounts(
                proxy.frame.at,
                proxy.counters,
                proxy.error_totals,
                queries,
                sum(row.errors for row in proxy.pool),
                proxy.recent_errors,
                proxy.counts_broken_off,
            )
        nodes = {
            address: _NodeCounts(node.frame.at, node.position, node.paused_ns, node.pauses_asked)
            for address, node in snapshot.nodes.items()
            if node.has_position
        }
        waiting = [group for proxy in counted for group in proxy.waiting_clients]
        return cls(max(proxy.frame.at for proxy in counted), proxies, nodes, waiting)

    def with_last_counts(self, earlier: "Sample", snapshot: Snapshot) -> "Sample":
        """A busy proxy is not counted at every refresh. What happens on it meanwhile then shows when it next is."""
        kept = {
            each.address: earlier.proxies[each.address]
            for each in snapshot.answering
            if each.address in earlier.proxies
        }
        return self._replace(proxies={**kept, **self.proxies})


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
    # The attempts to connect to a node that failed, and the statements that were broken off on a node.
    failed_connections: int = 0
    broken_off: int = 0
    # The discarded connections, each of which may be that of such a statement.
    discarded: int = 0
    # The transactions that were open at the end.
    open_transactions: int = 0
    # By the key of a recent error.
    errors_of_users: Counter[tuple[str, int, int]] = field(default_factory=Counter)
    # The clients that were waiting at the end.
    waiting: Sequence[WaitingClients] = ()

    @classmethod
    def between(cls, old: Sample, new: Sample) -> "Activity":
        activity = cls(new.at - old.at, waiting=new.waiting)
        for address in new.proxies.keys() & old.proxies.keys():
            before, after = old.proxies[address], new.proxies[address]
            rises = Counter(after.counters) - Counter(before.counters)
            if counts.RULE_ERRORS not in before.counters:
                del rises[counts.RULE_ERRORS]
            activity.counters += rises
            failed = max(0, after.failed_connections - before.failed_connections)
            activity.failed_connections += failed
            unexplained = max(0, rises[counts.DISCARDED] - failed - rises[counts.RESET])
            activity.discarded += unexplained
            activity.broken_off += unexplained if after.counts_broken_off else 0
            activity.open_transactions += after.counters.get(counts.OPEN_TRANSACTIONS, 0)
            activity.errors_of_users += _rises(before.recent_errors, after.recent_errors)
            activity.queries += Counter(after.queries) - Counter(before.queries)
            activity.errors += _times(after.errors) - _times(before.errors)
            activity.messages |= {errno: total.message for (_, errno), total in after.errors.items()}
            is_unused = not any(after.queries.values())
            activity.counts_statements &= bool(after.counters.get(counts.STATEMENTS)) or is_unused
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
        """The statements that ProxySQL itself has failed, apart from those that ProxySQL 3 lists in `errors` too."""
        # The first two counters overlap, so the larger is taken.
        made = max(self.counters[counts.OWN_ERRORS] - self.refused_logins, self.counters[counts.LOCKED_TO_HOSTGROUP])
        listed = sum(times for (_, errno), times in self.errors.items() if errno > 9000)
        by_rules = sum(times for (_, errno), times in self.errors.items() if errno == counts.RULE_ERROR)
        return max(0, made - listed) + max(0, self.counters[counts.RULE_ERRORS] - by_rules)

    @property
    def unusual_errors(self) -> Counter[tuple[int, int]]:
        """The `errors` that no working application causes."""
        found = Counter({key: times for key, times in self.errors.items() if key[1] not in counts.ORDINARY_ERRORS})
        for key in found:
            if key[1] == counts.LOCK_TIMEOUT and self.counts_statements:
                found[key] = min(found[key], self.counters[counts.OVER_A_SECOND])
            if key[1] == counts.RULE_ERROR and BLOCKED in self.messages.get(key[1], ""):
                # `rule block` fails statements on purpose, and the hits of its rules are not counted.
                found[key] = min(found[key], self.counters[counts.RULE_ERRORS])
        return +found

    def paused_share(self, nodes: Iterable[Address]) -> float:
        return max((self.paused.get(node, 0.0) for node in nodes), default=0.0)

    def commits(self, nodes: Iterable[Address]) -> int | None:
        """The transactions that the cluster of these nodes has committed, or None if no node could be asked."""
        # A node that is catching up applies old transactions, so only the furthest position counts.
        known = [self.positions[node] for node in nodes if node in self.positions]
        return max(0, max(end for _, end in known) - max(start for start, _ in known)) if known else None


def _times(errors: Mapping[tuple[int, int], ErrorTotal]) -> Counter[tuple[int, int]]:
    return Counter({key: total.times for key, total in errors.items()})


def _rises(old: Sequence[RecentError], new: Sequence[RecentError]) -> Counter[tuple[str, int, int]]:
    """An error that was not recent before has happened at least once since."""
    before = {error.key: error.times for error in old}
    return +Counter({error.key: error.times - before.get(error.key, error.times - 1) for error in new})


class Course(NamedTuple):
    """What happened from each reading to the next in the last seconds, the oldest first."""

    steps: Sequence[Activity] = ()

    def then(self, step: Activity) -> "Course":
        steps = [*self.steps, step]
        while sum(each.seconds for each in steps[1:]) >= _COURSE_SECONDS:
            del steps[0]
        return Course(steps)

    def last(self, seconds: float) -> Sequence[Activity]:
        """The steps that ended within so many seconds."""
        return [step for place, step in enumerate(self.steps) if self._age(place) < seconds]

    def _age(self, place: int) -> float:
        return sum(step.seconds for step in self.steps[place + 1 :])

    @property
    def is_short(self) -> bool:
        return sum(step.seconds for step in self.steps) < _COURSE_SECONDS / 2

    def keeps(self, happened: Callable[[Activity], int]) -> bool:
        """Whether something has happened again and again, up to now. The longer the course, the more it takes."""
        places = [place for place, step in enumerate(self.steps) if happened(step)]
        if len(places) < (2 if self.is_short else 3):
            return False
        interval = (self._age(places[0]) - self._age(places[-1])) / (len(places) - 1)
        return self._age(places[-1]) < min(_LATELY, interval + 1)
