"""Why a cluster's clients wait, in a sentence with its evidence."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_low

from proxydeck.clients import locks
from proxydeck.clients.pools import usable_pools
from proxydeck.model import client_counts as counts
from proxydeck.model.client_counts import WaitingClients, WaitsFor
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.health import failure
from proxydeck.model.proxy import Proxy
from proxydeck.model.sessions import whose
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.secrets import quoted
from proxydeck.model.text import age, plural, some
from proxydeck.observe.activity import Activity
from proxydeck.observe.blockers import blocking, holding, main_blocker
from proxydeck.observe.causes import Cause, CauseKind, of_kills
from proxydeck.observe.delays import Delay, delays

# Galera pauses replication when a node's queue has this many transactions, unless it is set otherwise.
_LONG_QUEUE = 16
# A node whose last answer to our own login is this many seconds older than the snapshot has stopped answering.
_SILENT_SECONDS = 2.5
# Flow control is named as a cause if it pauses replication for this share of the time.
SLOWING_SHARE = 0.25
# A monitor's check that takes fewer seconds than this says nothing about a node.
_SLOW_CHECK = 0.02
# A node is slow in itself if half of so many checks have taken this many seconds.
_LAST_CHECKS, _VERY_SLOW_CHECK = 7, 0.05


def of_stall(snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients], activity: Activity) -> Cause:
    """Why these clients get nowhere. What stops the whole cluster comes before the lock waits that it leads to."""
    commits_hang = any(group.waits_for is WaitsFor.COMMIT for group in waiting)
    was_killed = activity.counters[counts.KILLED_QUERIES] or activity.counters[counts.KILLED_SESSIONS]
    return (
        _schema_change(snapshot, cluster, waiting)
        or _stopped_replication(snapshot, cluster, waiting, activity)
        or (_silent_node(snapshot, cluster) if commits_hang else None)
        or of_waiting(snapshot, cluster, waiting, activity)
        or _silent_node(snapshot, cluster)
        or (of_kills(snapshot) if was_killed else None)
        or slow_node(cluster)
        or _what_threads_do(snapshot, _places(cluster, waiting))
    )


def of_waiting(
    snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients], activity: Activity
) -> Cause | None:
    """Why these clients wait, or None if that is not known. A lock comes before the full pool that it leads to."""
    are_in_statements = not waiting or any(group.node for group in waiting)
    return (
        _stopped_replication(snapshot, cluster, waiting, activity)
        or (_lock(snapshot, _places(cluster, waiting)) if are_in_statements else None)
        or _delay(snapshot, waiting)
        or _full_pool(snapshot, cluster, waiting)
        or _cannot_connect(snapshot, cluster, waiting)
    )


def of_slowness(snapshot: Snapshot, cluster: Cluster, activity: Activity) -> Cause:
    """Why statements that do end take so long."""
    if activity.paused_share(cluster.by_address) >= SLOWING_SHARE:
        return of_slow_commits(cluster, activity)
    return (
        slow_node(cluster)
        or _lock(snapshot, cluster.members)
        or _delay_of(delays(snapshot.answering))
        or _what_threads_do(snapshot, cluster.members)
    )


def _places(cluster: Cluster, waiting: Sequence[WaitingClients]) -> Sequence[Member]:
    """The nodes on which these clients wait. If that is not known, it may be any."""
    nodes = {group.node for group in waiting}
    return [member for member in cluster.members if member.address in nodes] or cluster.members


def slow_node(cluster: Cluster, *, for_long: bool = False) -> Cause | None:
    """A node whose latest checks took many times as long as its own quickest, and as those of the others."""
    times = {m.address: own for m in cluster.members if (own := [check.took for check in m.checks if check.took])}
    latest = {address: max(own[-2:]) for address, own in times.items()}
    if for_long:
        latest = {address: min(took, median_low(times[address][-_LAST_CHECKS:])) for address, took in latest.items()}
    if not latest:
        return None
    *others, slowest = sorted(latest, key=latest.__getitem__)
    took, best = latest[slowest], min(times[slowest])
    if took < max(
        _VERY_SLOW_CHECK if for_long else _SLOW_CHECK, 10 * best, *(10 * latest[other] for other in others[:1])
    ):
        return None
    figures = f"{took * 1000:.0f} ms, against {best * 1000:.1f} ms at best"
    text = f"{cluster.by_address[slowest].called} is slow: its check took {figures}."
    return Cause(CauseKind.SLOW_NODE, text, slowest)


def of_slow_commits(cluster: Cluster, activity: Activity) -> Cause:
    """For flow control that comes and goes, so that no queue may be long at the moment of the reading."""
    slowest = max(cluster.members, key=lambda member: activity.pauses_asked[member.address])
    who = f"{slowest.called} cannot keep up, and" if activity.pauses_asked[slowest.address] else "Flow control"
    share = activity.paused_share(cluster.by_address)
    return Cause(CauseKind.FLOW_CONTROL, f"{who} pauses replication {share:.0%} of the time.")


def _stopped_replication(
    snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients], activity: Activity
) -> Cause | None:
    """The length at which a queue pauses replication is a setting, so a long queue alone proves nothing."""
    is_counted = not activity.paused.keys().isdisjoint(cluster.by_address)
    commits_hang = any(group.waits_for is WaitsFor.COMMIT for group in waiting)
    if is_counted and not commits_hang and activity.paused_share(cluster.by_address) < SLOWING_SHARE:
        return None
    queues = {m.address: m.facts.queue for m in cluster.members if m.facts and m.facts.in_sync}
    slowest = max(queues, key=queues.__getitem__, default=None)
    if slowest is None or queues[slowest] < _LONG_QUEUE:
        return None
    member = cluster.by_address[slowest]
    sentence = f"{member.called} has paused replication with {queues[slowest]} transactions in its queue"
    if blocker := main_blocker(snapshot, member):
        return Cause(CauseKind.LOCK, f"{sentence}: {holding(blocker)}.", slowest)
    return Cause(CauseKind.FLOW_CONTROL, f"{sentence}.")


def _lock(snapshot: Snapshot, members: Sequence[Member]) -> Cause | None:
    for member in members:
        if blocker := main_blocker(snapshot, member):
            return Cause(CauseKind.LOCK, blocking(member, blocker), member.address)
        rows = locks.lock_rows(snapshot, member.state.frame) if member.state else []
        long_waits = (row.session.waits_for for row in rows if row.session.waits_for and row.session.seconds > 1)
        if (kinds := Counter(long_waits)) and not rows[0].session.is_committing:
            [(kind, count)] = kinds.most_common(1)
            text = f"On {member.called}, {count} wait for {locks.LOCK_KINDS[kind]}. No one session has had it for long."
            return Cause(CauseKind.LOCK, text)
    return None


def _full_pool(snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients]) -> Cause | None:
    queues: Counter[int] = Counter()
    for group in waiting:
        queues[group.hostgroup] += group.clients if group.waits_for is WaitsFor.CONNECTION else 0
    for hostgroup, clients in (+queues).most_common():
        name = "The writer's pool" if hostgroup == cluster.definition.writer else "The readers' pool"
        for proxy in snapshot.answering:
            pools = usable_pools(proxy, hostgroup)
            used, limit = sum(pool.used for pool in pools), sum(pool.limit for pool in pools)
            where = f" on {proxy.address}" if len(snapshot.proxies) > 1 else ""
            if not pools:
                return Cause(CauseKind.NO_SERVER, f"Hostgroup {hostgroup} has no usable server{where}.")
            if used >= limit:
                text = f"{name} is full{where}, {used} of {limit} (max_connections), with {clients} waiting."
                return Cause(CauseKind.FULL_POOL, f"{text} {pool_users(proxy, hostgroup)}".rstrip())
    return None


def pool_users(proxy: Proxy, hostgroup: int) -> str:
    """A sentence about the sessions that have the hostgroup's connections. Empty if they were not read."""
    sessions = [session for session in proxy.keepers if session.hostgroup == hostgroup]
    # The list may be older than the pool's figures.
    fits = 0 < len(sessions) <= sum(row.used for row in proxy.pool if row.hostgroup == hostgroup)
    return f"In use by {whose(sessions)}." if fits else ""


def _cannot_connect(snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients]) -> Cause | None:
    """For clients that wait long for a connection although the pool has room."""
    hostgroups = {group.hostgroup for group in waiting if _lacks_connection(group)}
    # ProxySQL tries in bursts, so the counter may not have risen in the last seconds.
    failed = sum(row.errors for proxy in snapshot.answering for row in proxy.pool if row.hostgroup in hostgroups)
    if not failed:
        return None
    evidence = f"ProxySQL gets no new connection ({plural(failed, 'attempt')} failed so far)"
    for member in cluster.members:
        if member.state and member.state.is_full:
            limit = member.state.count("max_connections")
            return Cause(CauseKind.FULL_NODE, f"{evidence}: {member.called} has all {limit} that it allows.")
    users = some(dict.fromkeys(group.user for group in waiting if _lacks_connection(group) and group.user), 3)
    pools = (row for proxy in snapshot.answering for row in proxy.pool if row.hostgroup in hostgroups and row.errors)
    where = f" to {some(dict.fromkeys(row.address for row in pools), 3)}{f' as {users}' if users else ''}"
    text = f"{evidence}{where}. A node may be down or full, or may refuse a user's login. ProxySQL's log tells which."
    return Cause(CauseKind.NO_CONNECTION, text)


def _lacks_connection(group: WaitingClients) -> bool:
    return group.waits_for is WaitsFor.CONNECTION and group.seconds >= counts.SHORT_WAIT


def _schema_change(snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients]) -> Cause | None:
    """Of a schema change's sessions, the client's own is named."""
    waited = max((group.seconds for group in waiting), default=0)
    running = [
        (member, session)
        for member in cluster.members
        if member.state and (session := locks.stopping_change(snapshot, member.state.frame, waited))
    ]
    if not running:
        return None
    member, session = min(running, key=lambda pair: pair[1].is_system)
    text = f"A schema change stops all commits until it ends: on {member.called}, {_described(session)}."
    return Cause(CauseKind.SCHEMA_CHANGE, text)


def _silent_node(snapshot: Snapshot, cluster: Cluster) -> Cause | None:
    """Commits wait for every member until the others have given up on it. The writer is looked at first."""
    for member in cluster.members:
        state = member.state
        is_silent = state is not None and (state.error or snapshot.at - state.frame.at > _SILENT_SECONDS)
        if (member.role.present or member.used) and (member.failed_check or is_silent):
            check = f" ProxySQL's last check: {failure(member.checks[-1])}." if member.failed_check else ""
            return Cause(CauseKind.SILENT_NODE, f"{member.called} ({member.role}) does not answer.{check}")
    return None


def _delay(snapshot: Snapshot, waiting: Sequence[WaitingClients]) -> Cause | None:
    is_delayed = any(group.waits_for is WaitsFor.DELAY for group in waiting)
    return _delay_of(delays(snapshot.answering)) if is_delayed else None


def _delay_of(settings: Sequence[Delay]) -> Cause | None:
    return Cause(CauseKind.DELAY, f"ProxySQL delays their statements: {some(settings, 3)}.") if settings else None


def _what_threads_do(snapshot: Snapshot, members: Sequence[Member]) -> Cause:
    """Say what can be seen, or what it takes to see more."""
    threads = [(m, each) for m in members if m.state for each in locks.sessions_of(m.state.frame).values()]
    running = [(member, each) for member, each in threads if each.query and not each.is_system]
    if not any(each.seconds or each.is_held for _, each in running):
        more = "" if snapshot.nodes else " A node login (--node-user) shows the locks."
        return Cause(CauseKind.UNKNOWN, f"The cause is unknown.{more}")
    member, longest = max(running, key=lambda pair: (pair[1].is_held, pair[1].seconds))
    alike = sum(other is member and each.state == longest.state for other, each in running)
    state = f" The State of {plural(alike, 'thread')} there is '{longest.state}'." if longest.state else ""
    if longest.is_held and longest.seconds:
        return Cause(CauseKind.NODE_STATE, f"On {member.called}, {_described(longest)}.{state}", member.address)
    seen = f"Just now nobody has waited long for a lock on {member.called}, where {_described(longest)}.{state}"
    return Cause(CauseKind.UNKNOWN, f"The cause is unknown. {seen}")


def _described(session: locks.NodeSession) -> str:
    return f"session {session.id} ({session.who}) has been running {quoted(session.query)} for {age(session.seconds)}"
