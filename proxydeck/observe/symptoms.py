"""The rules that turn the clients' counters into a symptom, of a whole cluster or of a part of its clients.

Each gives None, or nothing, if its symptom is absent.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from proxydeck.clients import locks
from proxydeck.model import client_counts as counts
from proxydeck.model.address import Address
from proxydeck.model.client_counts import RecentError, WaitingClients, WaitsFor
from proxydeck.model.cluster import Cluster
from proxydeck.model.condition import Condition
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import USERS
from proxydeck.model.tables.secrets import quoted
from proxydeck.model.text import age, plural
from proxydeck.observe import causes
from proxydeck.observe.activity import Activity, Course
from proxydeck.observe.causes import Cause, CauseKind
from proxydeck.observe.waits import IMPAIRED_SHARE, STALL_SHARE, Waits, delays, is_for
from proxydeck.rules.chain import BLOCKED

# FAILING needs this many failures, so that one client's mistakes on a quiet proxy raise no alarm, and this share.
_FEWEST_FAILURES = 5
_SHARE_OF_STATEMENTS, _SHARE_OF_LOGINS = 0.2, 0.5
# Wrong passwords raise no alarm while they are fewer than this share of the statements.
_STRAY_SHARE = 0.05
# Statements are called slow if their mean time is this many times the usual one, and at least this many seconds.
_SLOW_FACTOR, _SLOW_SECONDS = 5, 0.02
# A new connection is set up with a few statements of its own.
_SENT_FOR_AN_ATTEMPT = 3

# An error must have happened this often, over this many seconds.
_FEWEST_REPEATS, _SHORTEST_SPAN = 5, 4
# Errors that come less often than every so many seconds do not keep coming.
_LONGEST_INTERVAL = 5

# Commits are slow if half of them are, where since ProxySQL started at most this share has been.
_USUAL_SHARE_OF_SLOW_COMMITS = 0.15
# Statements pile up if this many more wait on a node than the proxies have connections in use there.
_FEWEST_ABANDONED = 2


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
    return Service.because(Condition.STALLED, symptom, causes.of_stall(snapshot, cluster, waiting, activity))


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
    prepared_again = min(activity.counters[counts.PREPARES], activity.discarded + bool(activity.discarded))
    return activity.counters[counts.WRITES] <= prepared_again or any(
        group.waits_for is WaitsFor.COMMIT for group in waiting
    )


def failing(snapshot: Snapshot, cluster: Cluster, activity: Activity, course: Course) -> Service | None:
    refused, logins = activity.refused_logins, max(activity.counters[counts.LOGINS], activity.refused_logins)
    # An application with a pool seldom logs in, so one stray client with a wrong password can make most logins.
    is_stray = refused == activity.counters[counts.WRONG_PASSWORD] < _STRAY_SHARE * activity.counters[counts.QUESTIONS]
    is_many = refused >= _FEWEST_FAILURES or (refused and _keeps_refusing(snapshot, course))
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
    fewest = (
        1 if any(_lasting_errors(snapshot, course)) or _keeps_failing_itself(snapshot, course) else _FEWEST_FAILURES
    )
    for count, total, what in ((failed, sent, "statements"), (on_writer, to_writer, "statements on the writer")):
        if count >= fewest and count >= _SHARE_OF_STATEMENTS * total:
            symptom = f"{count} of {total} {what} failed in {activity.seconds:.0f}s."
            return Service.because(Condition.FAILING, symptom, causes.of_failures(snapshot, cluster, activity))
    return None


def slow(snapshot: Snapshot, cluster: Cluster, waits: Waits, activity: Activity) -> Service | None:
    """Some clients wait for a known reason while others commit. That is worth saying before it is an alarm."""
    if not (waits.long or any(group.waits_for is WaitsFor.CONNECTION for group in waits.now)):
        return None
    cause = causes.of_waiting(snapshot, cluster, waits.now, activity)
    symptom = f"{waits.describe(waits.long)}." if waits.long else ""
    return Service.because(Condition.HEALTHY, symptom, cause) if cause else None


def slow_commits(cluster: Cluster, activity: Activity) -> Service | None:
    cause = causes.of_slow_commits(cluster, activity)
    return Service.because(Condition.HEALTHY, "Commits are slow.", cause) if cause else None


def slow_statements(
    snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients], activity: Activity
) -> Service | None:
    """The usual time is ProxySQL's mean since it started. It is not counted by hostgroup, so this needs one cluster."""
    ended, symptom = activity.counters[counts.STATEMENTS], ""
    long = [group for group in waiting if group.long_waiting]
    if ended >= _FEWEST_FAILURES and len(snapshot.clusters) == 1:
        mean = activity.counters[counts.STATEMENT_MICROSECONDS] / ended / 1e6
        usual = _total(snapshot, counts.STATEMENT_MICROSECONDS) / max(1, _total(snapshot, counts.STATEMENTS)) / 1e6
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


def _lasting_errors(snapshot: Snapshot, course: Course) -> Iterator[RecentError]:
    """The errors that keep coming, as opposed to one client's mistake or a burst that is over."""
    for proxy in snapshot.answering:
        for error in proxy.recent_errors:
            is_old = error.times >= _FEWEST_REPEATS and error.last_seen - error.first_seen >= _SHORTEST_SPAN
            if is_old and not _is_wanted(error, course) and _goes_on(error, proxy.now, course):
                yield error


def _is_wanted(error: RecentError, course: Course) -> bool:
    """`rule block` is there to fail statements, and so is NOWAIT."""
    waited = sum(step.counters[counts.OVER_A_SECOND] for step in course.steps)
    failed = sum(step.errors_of_users[error.key] for step in course.steps)
    has_waited = 2 * waited >= max(1, failed) or not any(step.counts_statements for step in course.steps)
    return BLOCKED in error.message or (error.errno == counts.LOCK_TIMEOUT and not has_waited)


def _goes_on(error: RecentError, now: float, course: Course) -> bool:
    """For a quiet application, ProxySQL's own times of the error stand in for a longer watch."""
    interval = (error.last_seen - error.first_seen) / (error.times - 1)
    is_too_quiet = sum(step.seconds for step in course.steps) < 3 * interval <= 3 * _LONGEST_INTERVAL
    # Those times are in whole seconds.
    is_due = now - error.last_seen <= 1.5 * interval + 1
    return (is_too_quiet and is_due) or course.keeps(lambda step: step.errors_of_users[error.key])


def _total(snapshot: Snapshot, *names: str) -> int:
    return sum(proxy.counters.get(name, 0) for proxy in snapshot.answering for name in names)


def _keeps_refusing(snapshot: Snapshot, course: Course) -> bool:
    return _total(snapshot, *counts.REFUSALS) >= _FEWEST_REPEATS and course.keeps(lambda step: step.refused_logins)


def _keeps_failing_itself(snapshot: Snapshot, course: Course) -> bool:
    """For the errors that ProxySQL makes and counts, but does not list."""
    counters = counts.OWN_ERRORS, counts.LOCKED_TO_HOSTGROUP, counts.RULE_ERRORS
    return _total(snapshot, *counters) >= _FEWEST_REPEATS and course.keeps(lambda step: step.own_errors)


def impairments(snapshot: Snapshot, cluster: Cluster, waits: Waits, window: Activity, course: Course) -> list[Service]:
    """One for each part of the cluster's clients that keeps failing, keeps waiting or is far slower than usual."""
    found = chain(
        _paused_proxies(snapshot),
        _failing_parts(snapshot, cluster, window, course),
        _waiting_parts(snapshot, cluster, waits, window),
        _piled_up(snapshot, cluster),
        () if waits.is_settling else _slow_parts(snapshot, cluster, window, course),
        _slow_node(cluster, window),
    )
    by_part: dict[str, Service] = {}
    for each in found:
        by_part.setdefault(each.part, each)
    return list(by_part.values())


def _impaired(part: object, symptom: str, cause: Cause) -> Service:
    return Service.because(Condition.IMPAIRED, symptom, cause, str(part))


def _paused_proxies(snapshot: Snapshot) -> Iterator[Service]:
    for proxy in snapshot.answering:
        if proxy.counters.get(counts.LISTENER_PAUSED):
            yield _impaired(proxy.address, f"Proxy {proxy.address} takes no new clients.", causes.of_paused([proxy]))


def _failing_parts(snapshot: Snapshot, cluster: Cluster, window: Activity, course: Course) -> Iterator[Service]:
    for error in _lasting_errors(snapshot, course):
        if is_for(snapshot, cluster, error.hostgroup):
            symptom = f"Statements of user {error.user} keep failing."
            yield _impaired(error.user, symptom, causes.of_error(snapshot, error))
    if window.refused_logins and _keeps_refusing(snapshot, course):
        yield _impaired("logins", "Logins keep being refused.", causes.of_refusals(snapshot, window))
    if window.own_errors and _keeps_failing_itself(snapshot, course):
        yield _impaired("errors", "ProxySQL keeps failing statements.", causes.of_own_errors(snapshot, window))
    cut = [each for proxy in snapshot.answering for each in proxy.cut_transactions if each.total]
    for each in (each for each in cut if is_for(snapshot, cluster, each.hostgroup)):
        symptom = f"Transactions of user {each.user} keep being cut off before they commit."
        yield _impaired(each.user, symptom, causes.of_kills(snapshot))
    if not cut and course.keeps(lambda step: step.counters[counts.KILLED_SESSIONS]):
        yield _impaired("limits", "ProxySQL keeps ending sessions.", causes.of_kills(snapshot))


def _waiting_parts(snapshot: Snapshot, cluster: Cluster, waits: Waits, window: Activity) -> Iterator[Service]:
    by_user: dict[str, list[WaitingClients]] = {}
    for group in waits.lasting:
        if group.waits_for is not WaitsFor.DELAY or not all(each.is_ours for each in delays(snapshot.answering)):
            by_user.setdefault(group.user, []).append(group)
    for user, groups in by_user.items():
        longest = max(groups, key=lambda group: group.seconds)
        what = "for a connection" if longest.waits_for is WaitsFor.CONNECTION else ""
        if longest.statement:
            what = f"in {quoted(longest.statement)} (usually {_milliseconds(longest.usual)})"
        who = f"User {user}" if user else "A user"
        symptom = f"{who} keeps waiting {what}".rstrip() + f": {waits.describe(groups)}."
        yield _impaired(user or "waits", symptom, causes.of_stall(snapshot, cluster, groups, window))
    if waits.are_any_giving_up(IMPAIRED_SHARE) and not by_user:
        # ProxySQL has more reasons to discard a connection than it counts, so this needs a second sign.
        cause = causes.of_stall(snapshot, cluster, (), window)
        # A lock also shows whose clients they are.
        is_explained = cause.kind is not CauseKind.UNKNOWN and waits.are_giving_up(IMPAIRED_SHARE)
        if is_explained or cause.kind is CauseKind.LOCK:
            yield _impaired("waits", f"Clients keep giving up: {waits.describe(())}.", cause)


def _piled_up(snapshot: Snapshot, cluster: Cluster) -> Iterator[Service]:
    """A statement that waits for a lock stays on the node after its client has given up, which a proxy cannot show."""
    for member in cluster.members:
        blocker = causes.main_blocker(snapshot, member)
        if not (member.state and blocker and blocker.session.lasted >= counts.STALLED_WAIT):
            continue
        users = {row.get("username") for proxy in snapshot.answering for row in proxy.records(USERS, Layer.RUNTIME)}
        waiting = [each for each in locks.sessions_of(member.state.frame).values() if each.waits_for and each.seconds]
        in_use = sum(row.used for proxy in snapshot.answering for row in proxy.pool if row.address == member.address)
        for user, count in Counter(each.user for each in waiting if each.user in users).items():
            if count >= in_use + _FEWEST_ABANDONED:
                symptom = f"User {user} keeps waiting: {count} of its statements have piled up behind a lock."
                yield _impaired(user, symptom, Cause(CauseKind.LOCK, causes.blocking(member, blocker), member.address))


def _slow_parts(snapshot: Snapshot, cluster: Cluster, window: Activity, course: Course) -> Iterator[Service]:
    if cluster is snapshot.main_cluster and (mean := _slow_commit_seconds(snapshot, window, course)):
        symptom = f"Commits take {_milliseconds(mean)}, and most used to take under 50 ms."
        yield _impaired("commits", symptom, causes.of_slowness(snapshot, cluster, window))
    elif course.keeps(lambda step: step.counters[counts.SLOW]):
        slowed = (each for proxy in snapshot.answering for each in proxy.slowed_statements)
        for each in (each for each in slowed if each.hostgroup in cluster.definition.hostgroups):
            times = f"{_milliseconds(each.mean)}, against {_milliseconds(each.usual)} usually"
            symptom = f"{quoted(each.statement)} of user {each.user} takes {times}."
            yield _impaired(each.user, symptom, causes.of_slowness(snapshot, cluster, window))


def _slow_node(cluster: Cluster, window: Activity) -> Iterator[Service]:
    """The monitor's log reaches further back than a short watch, in which few statements may run.

    A statement's time leaves out the wait while its connection is made ready, so none of them need count as slow.
    """
    cause = causes.slow_node(cluster, for_long=True)
    if not (cause and cause.node and (member := cluster.by_address[cause.node]).role.present):
        return
    if slow := window.counters[counts.SLOW]:
        yield _impaired(member.called, f"{plural(slow, 'statement')} took over 100 ms in {window.seconds:.0f}s.", cause)
    elif any(row.serving and window.queries[row.hostgroup] for row in member.rows):
        yield _impaired(member.called, "Statements are sent to a slow node.", cause)


def _slow_commit_seconds(snapshot: Snapshot, window: Activity, course: Course) -> float | None:
    """The usual is a share of all commits, and so an earlier incident hardly moves it."""
    slow, commits = window.counters[counts.SLOW_COMMITS], window.counters[counts.COMMITS]
    if not (2 * slow >= commits > 0 and course.keeps(lambda step: step.counters[counts.SLOW_COMMITS])):
        return None
    slow_ever, ever = _total(snapshot, counts.SLOW_COMMITS), _total(snapshot, counts.COMMITS)
    mean = window.counters[counts.COMMIT_MICROSECONDS] / commits / 1e6
    return mean if mean >= counts.SHORT_WAIT and slow_ever <= _USUAL_SHARE_OF_SLOW_COMMITS * ever else None


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"
