"""The rules that turn the clients' counters into a symptom. Each gives None if its symptom is absent."""

from collections.abc import Sequence
from typing import NamedTuple

from proxydeck.model import client_counts as counts
from proxydeck.model.address import Address
from proxydeck.model.client_counts import WaitingClients, WaitsFor
from proxydeck.model.cluster import Cluster
from proxydeck.model.condition import Condition
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import age
from proxydeck.observe import causes, wait_causes
from proxydeck.observe.activity import Activity, Course
from proxydeck.observe.causes import Cause, CauseKind
from proxydeck.observe.failures import keeps_failing_itself, keeps_refusing, lasting_errors
from proxydeck.observe.waits import STALL_SHARE, Waits, is_for

# FAILING needs this many failures, so that one client's mistakes on a quiet proxy raise no alarm, and this share.
_FEWEST_FAILURES = 5
_SHARE_OF_STATEMENTS, _SHARE_OF_LOGINS = 0.2, 0.5
# Wrong passwords raise no alarm while they are fewer than this share of the statements.
_STRAY_SHARE = 0.05
# Statements are called slow if their mean time is this many times the usual one, and at least this many seconds.
_SLOW_FACTOR, _SLOW_SECONDS = 5, 0.02
# A new connection is set up with a few statements of its own.
_SENT_FOR_AN_ATTEMPT = 3


class Service(NamedTuple):
    # HEALTHY if the symptom is no alarm.
    condition: Condition
    # What clients experience, and the most likely reason. Either may be empty.
    symptom: str = ""
    cause: str = ""
    kind: CauseKind = CauseKind.UNKNOWN
    node: Address | None = None
    # For IMPAIRED, the part that suffers: a user's name, a proxy's address, or a word such as `commits`.
    part: str = ""

    @classmethod
    def because(cls, condition: Condition, symptom: str, cause: Cause, part: str = "") -> "Service":
        return cls(condition, symptom, cause.text, cause.kind, cause.node, part)

    @property
    def explanation(self) -> str:
        return f"{self.symptom} {self.cause}".strip()


def without_quorum(cluster: Cluster) -> Service | None:
    return Service(Condition.NO_QUORUM, cause=causes.of_lost_quorum(cluster)) if cluster.lacks_quorum else None


def not_listening(snapshot: Snapshot) -> Service | None:
    if snapshot.answering and all(proxy.counters.get(counts.LISTENER_PAUSED) for proxy in snapshot.answering):
        return Service.because(Condition.FAILING, "No new client can connect.", causes.of_paused(snapshot.answering))
    return None


def stalled(snapshot: Snapshot, cluster: Cluster, waits: Waits, activity: Activity) -> Service | None:
    reader = cluster.definition.reader
    held = list(dict.fromkeys([*waits.long, *waits.lasting]))
    writers = [group for group in held if group.hostgroup != reader]
    readers = [group for group in held if group.hostgroup == reader]
    if _is_more_than_one_statement(writers, waits) and _is_stopped(cluster, writers, waits, activity):
        are_reads = bool(writers) and all(group.waits_for is WaitsFor.READ for group in writers)
        what = "Nothing commits" if cluster.definition.has_writer and not are_reads else "Statements do not end"
        symptom, held = f"{what}: {waits.describe(writers)}.", writers
    elif reader is not None and _is_more_than_one_statement(readers, waits) and _is_unserved(readers, waits, activity):
        symptom, held = f"No read is served: {waits.describe(readers)}.", readers
    elif not held and waits.are_giving_up(STALL_SHARE) and _nothing_commits(cluster, (), activity):
        symptom = f"Nothing commits: {waits.describe(())}."
    else:
        return None
    hostgroups = {group.hostgroup for group in held}
    waiting = list(dict.fromkeys([*held, *(group for group in waits.now if group.hostgroup in hostgroups)]))
    return Service.because(Condition.STALLED, symptom, wait_causes.of_stall(snapshot, cluster, waiting, activity))


def _is_more_than_one_statement(groups: Sequence[WaitingClients], waits: Waits) -> bool:
    """One late statement is one late statement. A commit or a connection should never take long."""
    return sum(group.long_waiting for group in groups) > 1 or any(
        group.waits_for in (WaitsFor.COMMIT, WaitsFor.CONNECTION) or group in waits.lasting for group in groups
    )


def _is_stopped(cluster: Cluster, groups: Sequence[WaitingClients], waits: Waits, activity: Activity) -> bool:
    if all(group.waits_for is WaitsFor.READ for group in groups):
        return _is_unserved(groups, waits, activity)
    return _nothing_commits(cluster, groups, activity)


def _is_unserved(groups: Sequence[WaitingClients], waits: Waits, activity: Activity) -> bool:
    """Whether these clients' hostgroups got no statement apart from those that wait or were given up."""
    sent = sum(activity.queries[hostgroup] for hostgroup in {group.hostgroup for group in groups})
    attempts = waits.gave_up + sum(group.clients for group in groups if group.seconds < activity.seconds)
    return sent <= _SENT_FOR_AN_ATTEMPT * attempts


def _nothing_commits(cluster: Cluster, waiting: Sequence[WaitingClients], activity: Activity) -> bool:
    """Any one sign will do, since others may write past the proxy, and the proxy may serve other clusters."""
    if activity.commits(cluster.by_address) == 0 or not activity.queries[cluster.definition.writer]:
        return True
    if not activity.counts_statements or activity.counters[counts.COMMITS]:
        return False
    # Writes that end are commits under autocommit. While COMMITs hang, they are parts of new transactions.
    # ProxySQL counts the preparing of a write as a write, and a client that has given up prepares it again.
    prepared_again = min(activity.counters[counts.PREPARES], activity.broken_off + bool(activity.broken_off))
    return activity.counters[counts.WRITES] <= prepared_again or any(
        group.waits_for is WaitsFor.COMMIT for group in waiting
    )


def failing(snapshot: Snapshot, cluster: Cluster, activity: Activity, course: Course) -> Service | None:
    refused, logins = activity.refused_logins, max(activity.counters[counts.LOGINS], activity.refused_logins)
    # An application with a pool seldom logs in, so one stray client with a wrong password can make most logins.
    is_stray = refused == activity.counters[counts.WRONG_PASSWORD] < _STRAY_SHARE * activity.counters[counts.QUESTIONS]
    is_many = refused >= _FEWEST_FAILURES or (refused and keeps_refusing(snapshot, course))
    if is_many and refused >= _SHARE_OF_LOGINS * logins and not is_stray:
        symptom = f"{refused} of {logins} logins were refused in {activity.seconds:.0f}s."
        return Service.because(Condition.FAILING, symptom, causes.of_refusals(snapshot, activity))
    hostgroups, unusual = cluster.definition.hostgroups, activity.unusual_errors
    failed = sum(times for (hostgroup, _), times in unusual.items() if is_for(snapshot, cluster, hostgroup))
    sent = sum(activity.queries[hostgroup] for hostgroup in hostgroups)
    if cluster is snapshot.main_cluster:
        # ProxySQL does not count its own errors by hostgroup, so only here is it clear whose they are.
        failed, sent = failed + activity.own_errors, sent + activity.own_errors
    sent = max(sent, failed)
    # Where reads far outnumber writes, all writes can fail while few statements do.
    on_writer = sum(times for (hostgroup, _), times in unusual.items() if hostgroup == cluster.definition.writer)
    to_writer = max(activity.queries[cluster.definition.writer], on_writer)
    fewest = 1 if any(lasting_errors(snapshot, course)) or keeps_failing_itself(snapshot, course) else _FEWEST_FAILURES
    for count, total, what in ((failed, sent, "statements"), (on_writer, to_writer, "statements on the writer")):
        if count >= fewest and count >= _SHARE_OF_STATEMENTS * total:
            symptom = f"{count} of {total} {what} failed in {activity.seconds:.0f}s."
            return Service.because(Condition.FAILING, symptom, causes.of_failures(snapshot, cluster, activity))
    return None


def slow(snapshot: Snapshot, cluster: Cluster, waits: Waits, activity: Activity) -> Service | None:
    """Some clients wait for a known reason while others commit. That is worth saying before it is an alarm."""
    if not (waits.long or any(group.waits_for is WaitsFor.CONNECTION for group in waits.now)):
        return None
    cause = wait_causes.of_waiting(snapshot, cluster, waits.now, activity)
    symptom = f"{waits.describe(waits.long)}." if waits.long else ""
    return Service.because(Condition.HEALTHY, symptom, cause) if cause else None


def slow_commits(cluster: Cluster, activity: Activity) -> Service | None:
    if activity.paused_share(cluster.by_address) < wait_causes.SLOWING_SHARE:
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
