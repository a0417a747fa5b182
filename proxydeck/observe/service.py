"""Whether a cluster's clients are being served, judged from what they experience over the last few seconds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from proxydeck.model import client_counts as counts
from proxydeck.model.client_counts import WaitingClients, WaitsFor
from proxydeck.model.cluster import Cluster, Condition
from proxydeck.model.events import Event, is_paused
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import age, plural
from proxydeck.observe import causes, wait_causes
from proxydeck.observe.activity import Activity, Sample
from proxydeck.observe.causes import Cause, CauseKind

# ProxySQL's threads add to some counters only once a second, so a shorter window could miss every commit.
SHORTEST_WINDOW = 1.4
# Rates and failures are taken over about this many seconds.
_WINDOW = 3.0
# The doctor looks back this far, so that a finding does not come and go with every refresh.
_RECENT = 30.0
# Flow control is named as slowing the commits if it pauses replication for this share of the time.
_SLOWING_SHARE = 0.25
# FAILING needs this many failures, so that one client's mistakes on a quiet proxy raise no alarm, and this share.
_FEWEST_FAILURES = 5
_SHARE_OF_STATEMENTS, _SHARE_OF_LOGINS = 0.2, 0.5
# The pause in a switch is no alarm, unless it lasts for this many seconds.
_LONGEST_PAUSE = 6
_SYMPTOMS = (Condition.STALLED, Condition.FAILING)


class Service(NamedTuple):
    condition: Condition
    # What clients experience, and the most likely reason. Either may be empty.
    symptom: str = ""
    cause: str = ""
    kind: CauseKind = CauseKind.UNKNOWN

    @classmethod
    def because(cls, condition: Condition, symptom: str, cause: Cause) -> "Service":
        return cls(condition, symptom, cause.text, cause.kind)

    @property
    def explanation(self) -> str:
        return f"{self.symptom} {self.cause}".strip()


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
        self._skew = 0.0
        # When each cluster's writes were last seen paused for a switch.
        self._paused_at: Mapping[int, float] = {}
        # When each cluster was last seen with a writer, and its condition then.
        self._before_pause: Mapping[int, tuple[float, Condition]] = {}

    def of(self, cluster: Cluster) -> Service:
        """The worse of the cluster's own condition and of what its clients experience."""
        group = cluster.definition.writer
        own = self._services.get(group)
        if is_paused(cluster) and group in self._before_pause:
            since, condition = self._before_pause[group]
            if self._paused_at.get(group, since) - since < _LONGEST_PAUSE:
                return Service(condition, cause=causes.PAUSED)
        if own and own.condition in _SYMPTOMS and own.condition.order < cluster.condition.order:
            return own
        if cause := causes.of_placement(cluster, self._skew):
            return Service(cluster.condition, cause=cause)
        return own._replace(condition=cluster.condition) if own else Service(cluster.condition)

    @property
    def has_rates(self) -> bool:
        return bool(self._samples) and self._samples[-1].at - self._samples[0].at >= SHORTEST_WINDOW

    def recent(self) -> Activity | None:
        """What has happened in up to half a minute. None until there have been two readings."""
        return Activity.between(self._samples[0], self._samples[-1]) if self.has_rates else None

    def update(self, snapshot: Snapshot) -> list[Event]:
        """Returns an event for each cluster that has become STALLED or FAILING or lost quorum, or has recovered."""
        paused = {cluster.definition.writer: snapshot.at for cluster in snapshot.clusters if is_paused(cluster)}
        self._paused_at = {**self._paused_at, **paused}
        writing = {c.definition.writer: (snapshot.at, c.condition) for c in snapshot.clusters if c.writers}
        self._before_pause = {**self._before_pause, **writing}
        sample, self._skew = Sample.of(snapshot), snapshot.proxy.frame.skew
        if sample is None or (self._samples and sample.at <= self._samples[-1].at):
            if self._samples and snapshot.at - self._samples[-1].at > 3 * _WINDOW:
                self.totals, self._services, self._samples = None, {}, ()
            return []
        outside = [each for each in self._samples if sample.at - each.at >= _WINDOW]
        in_window = self._samples[max(0, len(outside) - 1) :]
        self._samples = (*(each for each in outside[:-1] if sample.at - each.at <= _RECENT), *in_window, sample)
        long_enough = [each for each in in_window if sample.at - each.at >= SHORTEST_WINDOW]
        window = Activity.between(long_enough[0], sample) if long_enough else None
        latest = Activity.between(long_enough[-1], sample) if long_enough else None
        self.totals = _totals(snapshot, window)
        before, self._services = self._services, self._judge_all(snapshot, window, latest)
        return [event for cluster in snapshot.clusters if (event := self._change(cluster, before, sample.at))]

    def _judge_all(self, snapshot: Snapshot, window: Activity | None, latest: Activity | None) -> dict[int, Service]:
        waiting = [group for proxy in snapshot.answering for group in proxy.waiting_clients]
        services = {}
        for cluster in snapshot.clusters:
            group = cluster.definition.writer
            own = [each for each in waiting if _is_for(snapshot, cluster, each.hostgroup)]
            if snapshot.at - self._paused_at.get(group, 0) < _WINDOW:
                # The clients were made to wait on purpose.
                own = []
            service = (
                _without_quorum(cluster, self._skew)
                or (latest and _stalled(snapshot, cluster, own, latest))
                or (window and _failing(snapshot, cluster, window))
                or _slow(snapshot, cluster, own)
                or (window and _slow_commits(cluster, window))
            )
            if service:
                services[group] = service
        return services

    def _change(self, cluster: Cluster, before: Mapping[int, Service], at: float) -> Event | None:
        group = cluster.definition.writer
        old, new = (
            each if each and each.condition in (*_SYMPTOMS, Condition.NO_QUORUM) else None
            for each in (before.get(group), self._services.get(group))
        )
        # The nodes' locks are read only once clients wait, so the cause may be found a moment after the alarm.
        is_explained = old and new and old.kind is CauseKind.UNKNOWN and new.kind is not CauseKind.UNKNOWN
        if new and (old is None or old.condition is not new.condition or is_explained):
            what = f"{new.condition}: {new.symptom.rstrip('.')}" if new.symptom else str(new.condition)
            return Event(at, "service", what, new.cause, group, bad=True)
        if old and new is None:
            return Event(
                at,
                "service",
                "quorum is back" if old.condition is Condition.NO_QUORUM else f"no longer {old.condition}",
                "",
                group,
            )
        return None


def _totals(snapshot: Snapshot, activity: Activity | None) -> ClientTotals:
    proxies = snapshot.answering
    totals = ClientTotals(
        clients=sum(proxy.counters.get(counts.CONNECTED, 0) for proxy in proxies),
        active=sum(row.used for proxy in proxies for row in proxy.pool),
        waiting=sum(group.clients for proxy in proxies for group in proxy.waiting_clients),
    )
    if activity is None:
        return totals
    commits = [activity.commits(cluster.by_address) for cluster in snapshot.clusters]
    ended = activity.counters[counts.STATEMENTS]
    return totals._replace(
        queries_per_s=activity.per_second(counts.QUESTIONS),
        commits_per_s=sum(filter(None, commits)) / activity.seconds if commits and None not in commits else None,
        errors_per_s=(activity.errors.total() + activity.own_errors + activity.refused_logins) / activity.seconds,
        query_seconds=activity.counters[counts.STATEMENT_MICROSECONDS] / ended / 1e6 if ended else None,
    )


def _without_quorum(cluster: Cluster, skew: float) -> Service | None:
    if cluster.condition is not Condition.NO_QUORUM:
        return None
    return Service(Condition.NO_QUORUM, cause=causes.of_placement(cluster, skew))


def _is_for(snapshot: Snapshot, cluster: Cluster, hostgroup: int) -> bool:
    """With only one cluster, clients that are sent to a hostgroup with no server at all are taken to be its own."""
    if hostgroup in cluster.definition.hostgroups:
        return True
    return len(snapshot.clusters) == 1 and not any(proxy.servers_in([hostgroup]) for proxy in snapshot.answering)


def _held_up(waiting: Sequence[WaitingClients]) -> list[WaitingClients]:
    """A long read is left out, because it may be a report, and blocks no commit."""
    return [group for group in waiting if group.long_waiting and group.waits_for is not WaitsFor.READ]


def _have_waited(groups: Sequence[WaitingClients]) -> str:
    clients, seconds = sum(group.long_waiting for group in groups), max(group.seconds for group in groups)
    return f"{plural(clients, 'client')} waiting for up to {age(seconds)}"


def _stalled(
    snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients], activity: Activity
) -> Service | None:
    reader = cluster.definition.reader
    writers = [group for group in _held_up(waiting) if group.hostgroup != reader]
    readers = [group for group in _held_up(waiting) if group.hostgroup == reader]
    # One long write is one long query. A commit or a connection should never take long.
    is_several = sum(group.long_waiting for group in writers) > 1 or any(
        group.waits_for in (WaitsFor.COMMIT, WaitsFor.CONNECTION) for group in writers
    )
    if is_several and _nothing_commits(cluster, writers, activity):
        symptom = f"Nothing commits: {_have_waited(writers)}."
    elif readers and not activity.queries[reader]:
        symptom = f"No read is served: {_have_waited(readers)}."
    else:
        return None
    return Service.because(Condition.STALLED, symptom, wait_causes.of_stall(snapshot, cluster, waiting))


def _nothing_commits(cluster: Cluster, waiting: Sequence[WaitingClients], activity: Activity) -> bool:
    """Any one sign will do, since others may write past the proxy, and the proxy may serve other clusters."""
    if activity.commits(cluster.by_address) == 0 or not activity.queries[cluster.definition.writer]:
        return True
    if not activity.counts_statements or activity.counters[counts.COMMITS]:
        return False
    # Writes that end are commits under autocommit. While COMMITs hang, they are parts of new transactions.
    return not activity.counters[counts.WRITES] or any(group.waits_for is WaitsFor.COMMIT for group in waiting)


def _failing(snapshot: Snapshot, cluster: Cluster, activity: Activity) -> Service | None:
    refused, logins = activity.refused_logins, max(activity.counters[counts.LOGINS], activity.refused_logins)
    if refused >= _FEWEST_FAILURES and refused >= _SHARE_OF_LOGINS * logins:
        symptom = f"{refused} of {logins} logins were refused in {activity.seconds:.0f}s."
        return Service.because(Condition.FAILING, symptom, causes.of_refusals(snapshot, activity))
    hostgroups = cluster.definition.hostgroups
    unusual = {key: times for key, times in activity.errors.items() if key[1] not in counts.ORDINARY_ERRORS}
    failed = sum(times for (hostgroup, _), times in unusual.items() if hostgroup in hostgroups)
    sent = sum(activity.queries[hostgroup] for hostgroup in hostgroups)
    if len(snapshot.clusters) == 1:
        # ProxySQL does not count its own errors by hostgroup, so only here is it clear whose they are.
        failed, sent = failed + activity.own_errors, sent + activity.own_errors
    sent = max(sent, failed)
    # Where reads far outnumber writes, all writes can fail while few statements do.
    on_writer = sum(times for (hostgroup, _), times in unusual.items() if hostgroup == cluster.definition.writer)
    to_writer = max(activity.queries[cluster.definition.writer], on_writer)
    for count, total, what in ((failed, sent, "statements"), (on_writer, to_writer, "statements on the writer")):
        if count >= _FEWEST_FAILURES and count >= _SHARE_OF_STATEMENTS * total:
            symptom = f"{count} of {total} {what} failed in {activity.seconds:.0f}s."
            return Service.because(Condition.FAILING, symptom, causes.of_failures(activity, hostgroups))
    return None


def _slow(snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients]) -> Service | None:
    """Some clients wait for a known reason while others commit. That is worth saying, and is no alarm."""
    held_up = _held_up(waiting)
    if not (held_up or any(group.waits_for is WaitsFor.CONNECTION for group in waiting)):
        return None
    cause = wait_causes.of_waiting(snapshot, cluster, waiting)
    return Service.because(cluster.condition, f"{_have_waited(held_up)}." if held_up else "", cause) if cause else None


def _slow_commits(cluster: Cluster, activity: Activity) -> Service | None:
    if activity.paused_share(cluster.by_address) < _SLOWING_SHARE:
        return None
    return Service.because(cluster.condition, "Commits are slow.", wait_causes.of_slow_commits(cluster, activity))
