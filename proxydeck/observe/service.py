"""Whether a cluster's clients are being served, judged from what they experience over the last few seconds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from proxydeck.model import client_counts as counts
from proxydeck.model.address import Address
from proxydeck.model.client_counts import Pace, WaitingClients
from proxydeck.model.cluster import Cluster
from proxydeck.model.condition import Condition
from proxydeck.model.events import Event
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe import symptoms
from proxydeck.observe.activity import Activity, Course, Sample
from proxydeck.observe.causes import CauseKind
from proxydeck.observe.cut_transactions import Limits
from proxydeck.observe.symptoms import Service
from proxydeck.observe.waits import Waits

# ProxySQL's threads add to some counters only once a second, so a shorter window could miss every commit.
SHORTEST_WINDOW = 1.4
# Rates and failures are taken over about this many seconds.
_WINDOW = 3.0
# Counters that were read this many seconds ago say nothing about the present.
_TOO_OLD = 3 * _WINDOW
# The doctor looks back this far, so that a finding does not come and go with every refresh.
_RECENT = 30.0
# The pause in a switch is no alarm, unless it lasts for this many seconds.
_LONGEST_PAUSE = 6
# An impairment stands for this many seconds after it was last seen, so that it does not come and go.
_IMPAIRED_SECONDS = 4
_ALARMS = (Condition.STALLED, Condition.FAILING, Condition.NO_QUORUM)


class ClientTotals(NamedTuple):
    """Sums over all proxies. A rate is None until there have been two readings, or if it is not counted."""

    clients: int
    # The backend connections in use, and the clients that wait for one or have waited long for a statement.
    active: int
    waiting: int
    queries_per_s: float | None = None
    # This needs a node login.
    commits_per_s: float | None = None
    errors_per_s: float | None = None
    query_seconds: float | None = None


class ServiceWatch:
    """Give it snapshots in order. Its attributes are replaced and never changed, so a shallow copy is independent."""

    def __init__(self) -> None:
        self.totals: ClientTotals | None = None
        self._services: Mapping[int, Service] = {}
        self._samples: Sequence[Sample] = ()
        self._course = Course()
        # By cluster and part, each with when it was last seen.
        self._impairments: Mapping[int, Mapping[str, tuple[Service, float]]] = {}
        # By cluster, the clients of which it is not known whether they are held up.
        self._undecided: Mapping[int, Sequence[WaitingClients]] = {}
        # When each cluster's clients were last seen waiting in a stall.
        self._stalled_at: Mapping[int, float] = {}
        # When each cluster's writes were last seen paused for a switch.
        self._paused_at: Mapping[int, float] = {}
        # The last reading of each proxy on which nothing was paused.
        self._before_pause: Mapping[Address, Proxy] = {}

    def felt_in(self, cluster: Cluster) -> Service | None:
        """What the cluster's clients experience, if there is anything to say."""
        return self._services.get(cluster.definition.writer)

    def impairments_in(self, cluster: Cluster) -> list[Service]:
        return [service for service, _ in self._impairments.get(cluster.definition.writer, {}).values()]

    def undecided_in(self, cluster: Cluster) -> Sequence[WaitingClients]:
        return self._undecided.get(cluster.definition.writer, ())

    @property
    def has_signs(self) -> bool:
        """Whether anything has happened that a longer watch could show to be trouble."""
        counters = counts.KILLED_SESSIONS, counts.SLOW, counts.SLOW_COMMITS, counts.NO_FREE_CONNECTION
        return any(
            step.discarded or step.errors or step.own_errors or step.refused_logins or step.failed_connections
            or any(step.counters[name] for name in counters)
            or (step.open_transactions and not step.counters[counts.COMMITS])
            or any(group.pace is not Pace.USUAL for group in step.waiting)
            for step in self._course.steps
        )  # fmt: skip

    def without_pauses(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot, with each proxy that is in the pause of a switch as it was just before."""
        earlier = (self._before_pause.get(proxy.address) for proxy in snapshot.answering if _pauses(snapshot, proxy))
        recent = [proxy for proxy in earlier if proxy and snapshot.at - proxy.frame.at < _LONGEST_PAUSE]
        return snapshot.with_proxies(recent) if recent else snapshot

    @property
    def has_rates(self) -> bool:
        return bool(self._samples) and self._samples[-1].at - self._samples[0].at >= SHORTEST_WINDOW

    def unwatched(self, snapshot: Snapshot) -> list[Address]:
        """The proxies of which it is not known how their clients are served."""
        return [p.address for p in snapshot.answering if not (self._has_rates_of(p) or rules_out_trouble(p))]

    def _has_rates_of(self, proxy: Proxy) -> bool:
        times = [each.proxies[proxy.address].at for each in self._samples if proxy.address in each.proxies]
        return bool(times) and times[-1] - times[0] >= SHORTEST_WINDOW and proxy.frame.at - times[-1] <= _TOO_OLD

    def recent(self) -> Activity | None:
        """What has happened in up to half a minute. None until there have been two readings."""
        return Activity.between(self._samples[0], self._samples[-1]) if self.has_rates else None

    def update(self, snapshot: Snapshot) -> list[Event]:
        """Returns an event for each cluster that has begun or ceased to be in trouble."""
        paused = {cluster.definition.writer: snapshot.at for cluster in snapshot.clusters if cluster.paused}
        self._paused_at = {**self._paused_at, **paused}
        running = {proxy.address: proxy for proxy in snapshot.answering if not _pauses(snapshot, proxy)}
        self._before_pause = {**self._before_pause, **running}
        sample = Sample.of(snapshot)
        if sample is None or (self._samples and sample.at <= self._samples[-1].at):
            if self._samples and snapshot.at - self._samples[-1].at > _TOO_OLD:
                self.totals, self._services, self._samples = None, {}, ()
                self._course, self._impairments, self._undecided = Course(), {}, {}
            return []
        window, latest = self._take(sample, snapshot)
        self.totals = _totals(snapshot, window)
        before, impaired = self._services, self._impairments
        self._judge_all(snapshot, window, latest)
        events = [event for cluster in snapshot.clusters if (event := self._change(cluster, before, sample.at))]
        return [*events, *self._changed_impairments(impaired, sample.at)]

    def _take(self, sample: Sample, snapshot: Snapshot) -> tuple[Activity | None, Activity | None]:
        """Returns what has happened in the whole window, and in the shortest stretch at its end."""
        if self._samples:
            sample = sample.with_last_counts(self._samples[-1], snapshot)
            self._course = self._course.then(Activity.between(self._samples[-1], sample))
        outside = [each for each in self._samples if sample.at - each.at >= _WINDOW]
        in_window = self._samples[max(0, len(outside) - 1) :]
        self._samples = (*(each for each in outside[:-1] if sample.at - each.at <= _RECENT), *in_window, sample)
        long_enough = [each for each in in_window if sample.at - each.at >= SHORTEST_WINDOW]
        if not long_enough:
            return None, None
        return Activity.between(long_enough[0], sample), Activity.between(long_enough[-1], sample)

    def _judge_all(self, snapshot: Snapshot, window: Activity | None, latest: Activity | None) -> None:
        services, impaired, undecided = {}, {}, {}
        for cluster in snapshot.clusters:
            group = cluster.definition.writer
            # In a switch, the clients are made to wait on purpose.
            was_paused = snapshot.at - self._paused_at.get(group, 0) < _WINDOW
            waits = Waits(snapshot, cluster, self._course, was_paused=was_paused)
            before, service = self._services.get(group), self._judge(snapshot, cluster, waits, window, latest)
            if service and service.condition is Condition.STALLED and service is not before:
                self._stalled_at = {**self._stalled_at, group: snapshot.at}
            if service:
                services[group] = _with_known_cause(service, before)
            if window and not (service and service.condition in _ALARMS):
                found = symptoms.impairments(snapshot, cluster, waits, window, self._course)
                impaired[group], undecided[group] = self._standing(group, found, snapshot.at), waits.undecided
        self._services, self._impairments, self._undecided = services, impaired, undecided

    def _judge(
        self, snapshot: Snapshot, cluster: Cluster, waits: Waits, window: Activity | None, latest: Activity | None
    ) -> Service | None:
        """The worst symptom that the cluster has."""
        certain = symptoms.without_quorum(cluster) or symptoms.not_listening(snapshot)
        if not (window and latest):
            return certain or symptoms.slow(snapshot, cluster, waits, Activity(seconds=0))
        return (
            certain
            or symptoms.stalled(snapshot, cluster, waits, latest)
            or self._still_stalled(cluster, snapshot.at, latest)
            or symptoms.failing(snapshot, cluster, window, self._course)
            or symptoms.slow(snapshot, cluster, waits, window)
            or symptoms.slow_commits(cluster, window)
            or symptoms.slow_statements(snapshot, cluster, waits.now, window)
        )

    def _standing(self, group: int, found: Sequence[Service], at: float) -> dict[str, tuple[Service, float]]:
        before = {
            part: own for part, own in self._impairments.get(group, {}).items() if at - own[1] < _IMPAIRED_SECONDS
        }
        known = {part: service for part, (service, _) in before.items()}
        return before | {each.part: (_with_known_cause(each, known.get(each.part)), at) for each in found}

    def _changed_impairments(
        self, before: Mapping[int, Mapping[str, tuple[Service, float]]], at: float
    ) -> Iterator[Event]:
        for group, now in self._impairments.items():
            for service in (service for part, (service, _) in now.items() if part not in before.get(group, {})):
                yield Event(at, "service", f"IMPAIRED: {service.symptom.rstrip('.')}", service.cause, group, bad=True)
            if before.get(group) and not now:
                yield Event(at, "service", "no longer IMPAIRED", "", group)

    def _still_stalled(self, cluster: Cluster, at: float, activity: Activity) -> Service | None:
        """Clients that time out together and start again leave a moment in which none has waited long."""
        group = cluster.definition.writer
        before = self._services.get(group)
        is_recent = before and before.condition is Condition.STALLED and at - self._stalled_at[group] <= _WINDOW + 1
        commits = activity.commits(cluster.by_address)
        if commits is None:
            commits = activity.counters[counts.COMMITS] + activity.counters[counts.WRITES]
        return before if is_recent and (activity.broken_off or not commits) else None

    def _change(self, cluster: Cluster, before: Mapping[int, Service], at: float) -> Event | None:
        group = cluster.definition.writer
        old, new = (
            each if each and each.condition in _ALARMS else None
            for each in (before.get(group), self._services.get(group))
        )
        # The nodes' locks are read only once clients wait, so the cause may be found a moment after the alarm.
        is_explained = old and new and old.kind is CauseKind.UNKNOWN and new.kind is not CauseKind.UNKNOWN
        if new and (old is None or old.condition is not new.condition or is_explained):
            what = f"{new.condition}: {new.symptom.rstrip('.')}" if new.symptom else str(new.condition)
            return Event(at, "service", what, new.cause, group, bad=True)
        if old and new is None:
            what = "quorum is back" if old.condition is Condition.NO_QUORUM else f"no longer {old.condition}"
            return Event(at, "service", what, "", group)
        return None


def rules_out_trouble(proxy: Proxy) -> bool:
    """One reading cannot tell whether a counter is rising, unless it is still at 0."""
    is_counted = any(proxy.counters.get(name) for name in counts.OF_TROUBLE)
    is_counted |= Limits.of(proxy) is not None and bool(proxy.counters.get(counts.RESET))
    return bool(proxy.counters) and not (is_counted or proxy.waiting_clients or proxy.all_recent_errors)


def _with_known_cause(new: Service, old: Service | None) -> Service:
    """A reading between two attempts of the clients shows no lock wait, but the cause is still the same."""
    if old and old.condition is new.condition and new.cause and new.kind is CauseKind.UNKNOWN is not old.kind:
        return new._replace(cause=old.cause, kind=old.kind, node=old.node)
    return new


def _pauses(snapshot: Snapshot, proxy: Proxy) -> bool:
    return any(cluster.is_pausing for cluster in snapshot.clusters_of(proxy))


def _totals(snapshot: Snapshot, activity: Activity | None) -> ClientTotals:
    proxies = snapshot.answering
    totals = ClientTotals(
        clients=sum(proxy.counters.get(counts.CONNECTED, 0) for proxy in proxies),
        active=sum(row.used for proxy in proxies for row in proxy.pool),
        waiting=sum(group.counted for proxy in proxies for group in proxy.waiting_clients),
    )
    if activity is None:
        return totals
    # A cluster's nodes may be in other hostgroups too, and replicas repeat its commits. Each must count once.
    commits, seen = list[int | None](), set[Address]()
    for cluster in snapshot.clusters:
        only_repeats = bool(cluster.members) and all(m.state and m.state.source for m in cluster.members)
        if seen.isdisjoint(cluster.by_address) and not (only_repeats and commits):
            commits.append(activity.commits(cluster.by_address))
        seen.update(cluster.by_address)
    ended = activity.counters[counts.STATEMENTS]
    return totals._replace(
        queries_per_s=activity.counters[counts.QUESTIONS] / activity.seconds,
        commits_per_s=sum(filter(None, commits)) / activity.seconds if commits and None not in commits else None,
        errors_per_s=(activity.errors.total() + activity.own_errors + activity.refused_logins) / activity.seconds,
        query_seconds=activity.counters[counts.STATEMENT_MICROSECONDS] / ended / 1e6 if ended else None,
    )
