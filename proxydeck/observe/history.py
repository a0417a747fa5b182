"""What a series of snapshots shows: events, charts, how long each role has lasted, and more checks than ProxySQL's."""

import copy
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from proxydeck.model import events
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Role
from proxydeck.model.events import Event
from proxydeck.model.monitor import Check
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.proxy import FEWEST_CHECKS
from proxydeck.observe.rates import QueryRates, Rates
from proxydeck.observe.service import ClientTotals, ServiceWatch
from proxydeck.observe.writer_changes import WriterOutage, inferred_changes

MAX_EVENTS = 2000
# ProxySQL keeps 100 checks of each node. Here the nodes share this limit, which covers over five hours of three
# nodes at the default interval.
MAX_CHECKS = 12_000

# A chart is drawn again once for each point, so this sets how much it writes to the terminal.
POINT_SECONDS = 4
_MOST_POINTS = 300


class History:
    """The events, checks and rates of the snapshots given to `update`, in order. Its memory use is bounded."""

    def __init__(self, most_checks: int = MAX_CHECKS) -> None:
        self.events: deque[Event] = deque(maxlen=MAX_EVENTS)
        self.checks: dict[Address, deque[Check]] = {}
        # The checks that the latest update brought, oldest first.
        self.new_checks: list[Check] = []
        self.rates = Rates()
        self.service = ServiceWatch()
        self.queries = QueryRates()
        self.chart = ChartPoints()
        # Each node's last transaction when it last answered.
        self.last_positions: Mapping[Address, int] = {}
        self.latest: Snapshot | None = None
        self._since: dict[tuple[int, Address], tuple[Role, float, bool]] = {}
        self._outages: dict[int, WriterOutage] = {}
        self._most_checks = most_checks
        self._known_until = 0.0

    def go_on_from(self, earlier: Iterable[Event], until: float) -> None:
        """Take these events as all that happened up to that time."""
        self.events = deque(earlier, maxlen=MAX_EVENTS)
        self._known_until = until

    def update(self, snapshot: Snapshot) -> list[Event]:
        """Add the next snapshot, and return the new events, oldest first."""
        before, self.latest = self.latest, snapshot
        found = list(self._take_checks(snapshot, before))
        if before:
            found += events.proxy_changes(before, snapshot)
        for cluster in snapshot.clusters:
            found += self._take_cluster(cluster, snapshot, before)
        self.rates.update(snapshot)
        found += self.service.update(snapshot)
        self.queries.update(snapshot)
        self.chart = self.chart.added(snapshot.at, self.service.totals)
        members = (state for state in snapshot.nodes.values() if state.has_position)
        self.last_positions = {**self.last_positions, **{n.address: n.position for n in members}}
        if self._known_until and not (before and before.proxy.frame.at):
            # ProxySQL's log of checks reaches back into the time that is already known.
            found = [event for event in found if event.at > self._known_until]
            found += [] if before else [events.break_in_watching(self._known_until, snapshot.at)]
        found.sort(key=lambda event: event.at)
        self._insert_in_order(found)
        return found

    def copy(self) -> "History":
        """A copy that can be updated without changing this history."""
        other = copy.copy(self)
        other.events, other._since = self.events.copy(), self._since.copy()
        other.checks = {address: checks.copy() for address, checks in self.checks.items()}
        other._outages = {group: copy.copy(outage) for group, outage in self._outages.items()}
        other.rates = copy.copy(self.rates)
        other.service = copy.copy(self.service)
        other.queries = copy.copy(self.queries)
        other.rates.trends = {address: trend.copy() for address, trend in self.rates.trends.items()}
        return other

    def restart_rates_and_checks(self) -> None:
        """Start again from the latest snapshot. Call it after skipping snapshots, which would leave holes in both."""
        self.rates = Rates()
        if self.latest:
            self.rates.update(self.latest)
            latest = self.latest.proxy.checks
            self.checks = {a: deque(latest.get(a, kept), kept.maxlen) for a, kept in self.checks.items()}

    def role_since(self, cluster: Cluster, node: Address) -> tuple[float, bool]:
        """When the node took its role, and whether that change was seen. If it was not, the role may be older."""
        return self._since[cluster.definition.writer, node][1:]

    def without_writer_since(self, cluster: Cluster) -> float | None:
        """Since when the cluster has had no usable writer, if it has none."""
        outage = self._outages.get(cluster.definition.writer)
        return outage.since if outage else None

    def _insert_in_order(self, found: list[Event]) -> None:
        """Insert events by their time. A check that times out is logged late, under the time when it began."""
        later = []
        while found and self.events and self.events[-1].at > found[0].at:
            later.append(self.events.pop())
        self.events.extend(sorted([*reversed(later), *found], key=lambda event: event.at))

    def _take_checks(self, snapshot: Snapshot, before: Snapshot | None) -> Iterator[Event]:
        proxy = snapshot.proxy
        self.new_checks = []
        if before and before.proxy.checks is proxy.checks:
            return
        homes = {
            member.address: cluster.definition for cluster in snapshot.clusters[::-1] for member in cluster.members
        }
        for address, checks in proxy.checks.items():
            kept = self.checks.setdefault(
                address, deque(maxlen=max(FEWEST_CHECKS, self._most_checks // len(proxy.checks)))
            )
            last = [kept[-1]] if kept else []
            fresh = checks[bisect_right(checks, last[0].at, key=lambda check: check.at) :] if last else checks
            home = homes.get(address)
            # Without the definition, as for the stats user, the limit on a read-only node's queue is unknown.
            limit, group = (home.max_behind, home.writer) if home else (2**63, None)
            yield from events.check_changes([*last, *fresh], limit, proxy.frame.skew, group)
            kept.extend(fresh)
            self.new_checks += fresh
        self.new_checks.sort(key=lambda check: check.at)

    def _take_cluster(self, cluster: Cluster, snapshot: Snapshot, before: Snapshot | None) -> Iterator[Event]:
        group, at = cluster.definition.writer, snapshot.proxy.frame.at
        old = before.cluster_on(before.proxy, group) if before else None
        for member in cluster.members:
            known = self._since.get((group, member.address))
            if known is None or known[0] is not member.role:
                self._since[group, member.address] = member.role, at, old is not None

        if old:
            yield from events.node_changes(old, cluster)
            yield from events.member_changes(old, cluster, at)
        if not cluster.definition.has_writer:
            return
        if group not in self._outages:
            yield from inferred_changes(snapshot.proxy, cluster)
        gap = self._outages.setdefault(group, WriterOutage()).update(old, cluster, snapshot)
        if change := events.writer_change(old or cluster, cluster, at, gap):
            yield change


class ChartPoint(NamedTuple):
    """The mean of the rates over POINT_SECONDS, and the highest of the other figures."""

    # Which period it covers: see `period_of`.
    period: int
    queries_per_s: float
    errors_per_s: float
    query_seconds: float
    active: int
    waiting: int


def period_of(at: float) -> int:
    return int(at // POINT_SECONDS)


class ChartPoints(NamedTuple):
    """The client totals over time."""

    finished: Sequence[ChartPoint] = ()
    # The period under way, and its readings so far.
    period: int = 0
    readings: Sequence[ClientTotals] = ()

    def added(self, at: float, totals: ClientTotals | None) -> "ChartPoints":
        new = (totals,) if totals and totals.queries_per_s is not None else ()
        if period_of(at) == self.period:
            return self._replace(readings=(*self.readings, *new))
        finished = (*self.finished[1 - _MOST_POINTS :], self._point()) if self.readings else self.finished
        return ChartPoints(finished, period_of(at), new)

    def _point(self) -> ChartPoint:
        return ChartPoint(
            self.period,
            sum(each.queries_per_s or 0 for each in self.readings) / len(self.readings),
            sum(each.errors_per_s or 0 for each in self.readings) / len(self.readings),
            max(each.query_seconds or 0 for each in self.readings),
            max(each.active for each in self.readings),
            max(each.waiting for each in self.readings),
        )
