"""The rules that turn the clients' counters into a symptom. Each gives None if its symptom is absent."""

from collections.abc import Sequence
from typing import NamedTuple

from proxydeck.model import client_counts as counts
from proxydeck.model.address import Address
from proxydeck.model.client_counts import WaitingClients, WaitsFor
from proxydeck.model.cluster import Cluster
from proxydeck.model.condition import Condition
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import age, plural
from proxydeck.observe import causes, wait_causes
from proxydeck.observe.activity import Activity
from proxydeck.observe.causes import Cause, CauseKind

# FAILING needs this many failures, so that one client's mistakes on a quiet proxy raise no alarm, and this share.
_FEWEST_FAILURES = 5
_SHARE_OF_STATEMENTS, _SHARE_OF_LOGINS = 0.2, 0.5
# Wrong passwords raise no alarm while they are fewer than this share of the statements.
_STRAY_SHARE = 0.05
# Statements are called slow if their mean time is this many times the usual one, and at least this many seconds.
_SLOW_FACTOR, _SLOW_SECONDS = 5, 0.02
# Flow control is named as slowing the commits if it pauses replication for this share of the time.
_SLOWING_SHARE = 0.25


class Service(NamedTuple):
    # HEALTHY if the symptom is no alarm.
    condition: Condition
    # What clients experience, and the most likely reason. Either may be empty.
    symptom: str = ""
    cause: str = ""
    kind: CauseKind = CauseKind.UNKNOWN
    node: Address | None = None

    @classmethod
    def because(cls, condition: Condition, symptom: str, cause: Cause) -> "Service":
        return cls(condition, symptom, cause.text, cause.kind, cause.node)

    @property
    def explanation(self) -> str:
        return f"{self.symptom} {self.cause}".strip()


def without_quorum(cluster: Cluster) -> Service | None:
    return Service(Condition.NO_QUORUM, cause=causes.of_lost_quorum(cluster)) if cluster.lacks_quorum else None


def is_for(snapshot: Snapshot, cluster: Cluster, hostgroup: int) -> bool:
    """With only one cluster, clients that are sent to a hostgroup with no server at all are taken to be its own."""
    if hostgroup in cluster.definition.hostgroups:
        return True
    return cluster is snapshot.main_cluster and not any(proxy.servers_in([hostgroup]) for proxy in snapshot.answering)


def _held_up(waiting: Sequence[WaitingClients]) -> list[WaitingClients]:
    """A long read is left out, because it may be a report, and blocks no commit."""
    return [group for group in waiting if group.long_waiting and group.waits_for is not WaitsFor.READ]


def _have_waited(groups: Sequence[WaitingClients]) -> str:
    clients, seconds = sum(group.long_waiting for group in groups), max(group.seconds for group in groups)
    return f"{plural(clients, 'client')} waiting for up to {age(seconds)}"


def stalled(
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
        what = "Nothing commits" if cluster.definition.has_writer else "Statements do not end"
        symptom = f"{what}: {_have_waited(writers)}."
        waiting = [group for group in waiting if group.hostgroup != reader]
    elif readers and reader is not None and not activity.queries[reader]:
        symptom = f"No read is served: {_have_waited(readers)}."
        waiting = [group for group in waiting if group.hostgroup == reader]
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


def failing(snapshot: Snapshot, cluster: Cluster, activity: Activity) -> Service | None:
    refused, logins = activity.refused_logins, max(activity.counters[counts.LOGINS], activity.refused_logins)
    # An application with a pool seldom logs in, so one stray client with a wrong password can make most logins.
    is_stray = refused == activity.counters[counts.WRONG_PASSWORD] < _STRAY_SHARE * activity.counters[counts.QUESTIONS]
    if refused >= _FEWEST_FAILURES and refused >= _SHARE_OF_LOGINS * logins and not is_stray:
        symptom = f"{refused} of {logins} logins were refused in {activity.seconds:.0f}s."
        return Service.because(Condition.FAILING, symptom, causes.of_refusals(snapshot, activity))
    hostgroups = cluster.definition.hostgroups
    unusual = {key: times for key, times in activity.errors.items() if key[1] not in counts.ORDINARY_ERRORS}
    failed = sum(times for (hostgroup, _), times in unusual.items() if hostgroup in hostgroups)
    sent = sum(activity.queries[hostgroup] for hostgroup in hostgroups)
    if cluster is snapshot.main_cluster:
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


def slow(snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients]) -> Service | None:
    """Some clients wait for a known reason while others commit. That is worth saying, and is no alarm."""
    held_up = _held_up(waiting)
    if not (held_up or any(group.waits_for is WaitsFor.CONNECTION for group in waiting)):
        return None
    cause = wait_causes.of_waiting(snapshot, cluster, waiting)
    return Service.because(Condition.HEALTHY, f"{_have_waited(held_up)}." if held_up else "", cause) if cause else None


def slow_commits(cluster: Cluster, activity: Activity) -> Service | None:
    if activity.paused_share(cluster.by_address) < _SLOWING_SHARE:
        return None
    return Service.because(Condition.HEALTHY, "Commits are slow.", wait_causes.of_slow_commits(cluster, activity))


def slow_statements(
    snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients], activity: Activity
) -> Service | None:
    """The usual time is ProxySQL's mean since it started. It is not counted by hostgroup, so this needs one cluster."""

    def total(counter: str) -> int:
        return sum(proxy.counters.get(counter, 0) for proxy in snapshot.answering)

    ended, symptom = activity.counters[counts.STATEMENTS], ""
    long = [group for group in waiting if group.long_waiting]
    if ended >= _FEWEST_FAILURES and len(snapshot.clusters) == 1:
        mean = activity.counters[counts.STATEMENT_MICROSECONDS] / ended / 1e6
        usual = total(counts.STATEMENT_MICROSECONDS) / max(1, total(counts.STATEMENTS)) / 1e6
        if mean >= max(_SLOW_SECONDS, _SLOW_FACTOR * usual):
            symptom = f"Statements are slow: {mean * 1000:.0f} ms on average, against {usual * 1000:.1f} ms usually."
    # Each hostgroup in which several statements have run long, while hardly any other was sent.
    for hostgroup in dict.fromkeys(group.hostgroup for group in long):
        own = [group for group in long if group.hostgroup == hostgroup]
        count = sum(group.long_waiting for group in own)
        if count > 1 and activity.queries[hostgroup] <= count:
            seconds = age(max(group.seconds for group in own))
            symptom = f"Hostgroup {hostgroup} is slow: {count} statements have been running for up to {seconds}."
    return Service(Condition.HEALTHY, symptom, kind=CauseKind.SLOW_STATEMENTS) if symptom else None
