"""The parts of a cluster's clients that keep failing, keep waiting or are far slower than usual."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from proxydeck.clients import locks
from proxydeck.model import client_counts as counts
from proxydeck.model.client_counts import WaitingClients, WaitsFor
from proxydeck.model.cluster import Cluster
from proxydeck.model.condition import Condition
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.names import USERS
from proxydeck.model.tables.secrets import quoted
from proxydeck.model.text import plural
from proxydeck.observe import causes, wait_causes
from proxydeck.observe.activity import Activity, Course
from proxydeck.observe.blockers import blocking, main_blocker
from proxydeck.observe.causes import Cause, CauseKind
from proxydeck.observe.delays import delays
from proxydeck.observe.failures import keeps_failing_itself, keeps_refusing, lasting_errors
from proxydeck.observe.symptoms import Service
from proxydeck.observe.waits import IMPAIRED_SHARE, Waits, is_for

# Commits are slow if half of them are, where since ProxySQL started at most this share has been.
_USUAL_SHARE_OF_SLOW_COMMITS = 0.15
# Statements pile up if this many more wait on a node than the proxies have connections in use there.
_FEWEST_ABANDONED = 2


def impairments(snapshot: Snapshot, cluster: Cluster, waits: Waits, window: Activity, course: Course) -> list[Service]:
    """One for each part."""
    found = chain(
        _paused_proxies(snapshot),
        _failing(snapshot, cluster, window, course),
        _waiting(snapshot, cluster, waits, window),
        _piled_up(snapshot, cluster),
        () if waits.is_settling else _slow(snapshot, cluster, window, course),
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


def _failing(snapshot: Snapshot, cluster: Cluster, window: Activity, course: Course) -> Iterator[Service]:
    for error in lasting_errors(snapshot, course):
        if is_for(snapshot, cluster, error.hostgroup):
            symptom = f"Statements of user {error.user} keep failing."
            yield _impaired(error.user, symptom, causes.of_error(snapshot, error))
    if window.refused_logins and keeps_refusing(snapshot, course):
        yield _impaired("logins", "Logins keep being refused.", causes.of_refusals(snapshot, window))
    if window.own_errors and keeps_failing_itself(snapshot, course):
        yield _impaired("errors", "ProxySQL keeps failing statements.", causes.of_own_errors(snapshot, window))
    if course.keeps(lambda step: step.counters[counts.KILLED_SESSIONS]):
        yield _impaired("limits", "ProxySQL keeps ending sessions.", causes.of_kills(snapshot))


def _waiting(snapshot: Snapshot, cluster: Cluster, waits: Waits, window: Activity) -> Iterator[Service]:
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
        yield _impaired(user or "waits", symptom, wait_causes.of_stall(snapshot, cluster, groups, window))
    if waits.are_any_giving_up(IMPAIRED_SHARE) and not by_user:
        # ProxySQL has more reasons to discard a connection than it counts, so this needs a second sign.
        cause = wait_causes.of_stall(snapshot, cluster, (), window)
        # A lock also shows whose clients they are.
        is_explained = cause.kind is not CauseKind.UNKNOWN and waits.are_giving_up(IMPAIRED_SHARE)
        if is_explained or cause.kind is CauseKind.LOCK:
            yield _impaired("waits", f"Clients keep giving up: {waits.describe(())}.", cause)


def _piled_up(snapshot: Snapshot, cluster: Cluster) -> Iterator[Service]:
    """A statement that waits for a lock stays on the node after its client has given up, which a proxy cannot show."""
    for member in cluster.members:
        blocker = main_blocker(snapshot, member)
        if not (member.state and blocker and blocker.session.lasted >= counts.STALLED_WAIT):
            continue
        users = {row.get("username") for proxy in snapshot.answering for row in proxy.records(USERS, Layer.RUNTIME)}
        waiting = [each for each in locks.sessions_of(member.state.frame).values() if each.waits_for and each.seconds]
        in_use = sum(row.used for proxy in snapshot.answering for row in proxy.pool if row.address == member.address)
        for user, count in Counter(each.user for each in waiting if each.user in users).items():
            if count >= in_use + _FEWEST_ABANDONED:
                symptom = f"User {user} keeps waiting: {count} of its statements have piled up behind a lock."
                yield _impaired(user, symptom, Cause(CauseKind.LOCK, blocking(member, blocker), member.address))


def _slow(snapshot: Snapshot, cluster: Cluster, window: Activity, course: Course) -> Iterator[Service]:
    if cluster is snapshot.main_cluster and (mean := _slow_commit_seconds(snapshot, window, course)):
        symptom = f"Commits take {_milliseconds(mean)}, and most used to take under 50 ms."
        yield _impaired("commits", symptom, wait_causes.of_slowness(snapshot, cluster, window))
    elif course.keeps(lambda step: step.counters[counts.SLOW]):
        slowed = (each for proxy in snapshot.answering for each in proxy.slowed_statements)
        for each in (each for each in slowed if each.hostgroup in cluster.definition.hostgroups):
            times = f"{_milliseconds(each.mean)}, against {_milliseconds(each.usual)} usually"
            symptom = f"{quoted(each.statement)} of user {each.user} takes {times}."
            yield _impaired(each.user, symptom, wait_causes.of_slowness(snapshot, cluster, window))


def _slow_node(cluster: Cluster, window: Activity) -> Iterator[Service]:
    """The monitor's log reaches further back than a short watch, in which few statements may run."""
    cause = wait_causes.slow_node(cluster, for_long=True) if window.counters[counts.SLOW] else None
    if cause and cause.node and (member := cluster.by_address[cause.node]).role.present:
        symptom = f"{plural(window.counters[counts.SLOW], 'statement')} took over 100 ms in {window.seconds:.0f}s."
        yield _impaired(member.called, symptom, cause)


def _slow_commit_seconds(snapshot: Snapshot, window: Activity, course: Course) -> float | None:
    """The usual is a share of all commits, and so an earlier incident hardly moves it."""
    slow, commits = window.counters[counts.SLOW_COMMITS], window.counters[counts.COMMITS]
    if not (2 * slow >= commits > 0 and course.keeps(lambda step: step.counters[counts.SLOW_COMMITS])):
        return None
    slow_ever, ever = (
        sum(proxy.counters.get(name, 0) for proxy in snapshot.answering)
        for name in (counts.SLOW_COMMITS, counts.COMMITS)
    )
    mean = window.counters[counts.COMMIT_MICROSECONDS] / commits / 1e6
    return mean if mean >= counts.SHORT_WAIT and slow_ever <= _USUAL_SHARE_OF_SLOW_COMMITS * ever else None


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"
