"""Why a cluster's clients wait, in a sentence with its evidence."""

from collections import Counter
from collections.abc import Sequence

from proxydeck.clients import locks
from proxydeck.clients.pools import usable_pools
from proxydeck.model.client_counts import WaitingClients, WaitsFor
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.health import failure
from proxydeck.model.proxy import Proxy
from proxydeck.model.sessions import whose
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.secrets import without_values
from proxydeck.model.text import age, number, plural, some
from proxydeck.observe.activity import Activity
from proxydeck.observe.causes import Cause, CauseKind

# Galera pauses replication when a node's queue has this many transactions, unless it is set otherwise.
_LONG_QUEUE = 16
# A node whose last answer to our own login is this many seconds older than the snapshot has stopped answering.
_SILENT_SECONDS = 2.5
_STATEMENT_SHOWN = 50


def of_stall(snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients]) -> Cause:
    """Why these clients get nowhere. What stops the whole cluster comes before the lock waits that it leads to."""
    commits_hang = any(group.waits_for is WaitsFor.COMMIT for group in waiting)
    return (
        _schema_change(cluster, waiting)
        or _stopped_replication(snapshot, cluster)
        or (_silent_node(snapshot, cluster) if commits_hang else None)
        or of_waiting(snapshot, cluster, waiting)
        or _silent_node(snapshot, cluster)
        or _unknown(snapshot, cluster)
    )


def of_waiting(snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients]) -> Cause | None:
    """Why these clients wait, or None if that is not known. A lock comes before the full pool that it leads to."""
    are_in_statements = any(group.node and group.hostgroup == cluster.definition.writer for group in waiting)
    return (
        _stopped_replication(snapshot, cluster)
        or (_lock(snapshot, cluster) if are_in_statements else None)
        or _delay(snapshot, waiting)
        or _full_pool(snapshot, cluster, waiting)
        or _cannot_connect(snapshot, cluster, waiting)
    )


def of_slow_commits(cluster: Cluster, activity: Activity) -> Cause:
    """For flow control that comes and goes, so that no queue may be long at the moment of the reading."""
    slowest = max(cluster.members, key=lambda member: activity.pauses_asked[member.address])
    who = f"{slowest.called} cannot keep up, and" if activity.pauses_asked[slowest.address] else "Flow control"
    share = activity.paused_share(cluster.by_address)
    return Cause(CauseKind.FLOW_CONTROL, f"{who} pauses replication {share:.0%} of the time.")


def _stopped_replication(snapshot: Snapshot, cluster: Cluster) -> Cause | None:
    queues = {m.address: m.facts.queue for m in cluster.members if m.facts and m.facts.in_sync}
    slowest = max(queues, key=queues.__getitem__, default=None)
    if slowest is None or queues[slowest] < _LONG_QUEUE:
        return None
    member = cluster.by_address[slowest]
    sentence = f"{member.called} has paused replication with {queues[slowest]} transactions in its queue"
    if blocker := main_blocker(snapshot, member):
        return Cause(CauseKind.LOCK, f"{sentence}: {holding(blocker)}.", slowest)
    return Cause(CauseKind.FLOW_CONTROL, f"{sentence}.")


def _lock(snapshot: Snapshot, cluster: Cluster) -> Cause | None:
    for writer in (member for member in cluster.members if member.role is Role.WRITER):
        if blocker := main_blocker(snapshot, writer):
            return Cause(CauseKind.LOCK, blocking(writer, blocker), writer.address)
        rows = locks.lock_rows(snapshot, writer.state.frame) if writer.state else []
        long_waits = (row.session.waits_for for row in rows if row.session.waits_for and row.session.seconds > 1)
        if (kinds := Counter(long_waits)) and not rows[0].session.is_committing:
            [(kind, count)] = kinds.most_common(1)
            text = f"On {writer.called}, {count} wait for {locks.LOCK_KINDS[kind]}. No one session has had it for long."
            return Cause(CauseKind.LOCK, text)
    return None


def main_blocker(snapshot: Snapshot, member: Member) -> locks.LockRow | None:
    rows = locks.lock_rows(snapshot, member.state.frame) if member.state else []
    # A session that has only just begun is the head of a queue that moves, and not the reason why others wait long.
    lasts = rows and max(rows[0].session.seconds, rows[0].session.transaction_seconds or 0) >= 1
    # One that hangs in its COMMIT is a victim of replication, and ending it would not help.
    return rows[0] if lasts and rows[0].blocks and not rows[0].session.is_committing else None


def blocking(member: Member, blocker: locks.LockRow) -> str:
    return f"On {member.called}, {holding(blocker)}, and blocks {plural(blocker.blocks, 'session')}."


def holding(blocker: locks.LockRow) -> str:
    session, has = blocker.session, "probably has" if blocker.is_guess else "has"
    doing = f"in {_quoted(session.query)} for {age(session.seconds)}" if session.query else session.doing
    return f"session {session.id} ({session.who}, {doing}) {has} {locks.LOCK_KINDS[blocker.holds]}"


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
    hostgroups = {group.hostgroup for group in waiting if group.waits_for is WaitsFor.CONNECTION and group.long_waiting}
    # ProxySQL tries in bursts, so the counter may not have risen in the last seconds.
    failed = sum(row.errors for proxy in snapshot.answering for row in proxy.pool if row.hostgroup in hostgroups)
    if not failed:
        return None
    evidence = f"ProxySQL gets no new connection ({plural(failed, 'attempt')} failed so far)"
    for member in cluster.members:
        if member.state and member.state.is_full:
            limit = member.state.count("max_connections")
            return Cause(CauseKind.FULL_NODE, f"{evidence}: {member.called} has all {limit} that it allows.")
    text = f"{evidence}. A node may be down or full, or may refuse a user's login. ProxySQL's log tells which."
    return Cause(CauseKind.NO_CONNECTION, text)


def _schema_change(cluster: Cluster, waiting: Sequence[WaitingClients]) -> Cause | None:
    """A schema change that began no later than the waiting did. Of its sessions, the client's own is named."""
    waited = max((group.seconds for group in waiting), default=0)
    running = [
        (member, session)
        for member in cluster.members
        for session in (locks.sessions_of(member.state.frame).values() if member.state else ())
        if session.is_changing_schema and session.seconds >= max(1, waited - 2)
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
    if not any(group.waits_for is WaitsFor.DELAY for group in waiting):
        return None
    rules = (rule for proxy in snapshot.answering for rule in proxy.records("mysql_query_rules", Layer.RUNTIME))
    delays = dict.fromkeys(f"rule {r.get('rule_id')} ({r.get('delay')} ms)" for r in rules if number(r.get("delay")))
    return Cause(
        CauseKind.DELAY, f"ProxySQL delays their statements: {some(delays, 3) or 'mysql-default_query_delay'}."
    )


def _unknown(snapshot: Snapshot, cluster: Cluster) -> Cause:
    """Say what can be seen, or what it takes to see more."""
    more = "" if snapshot.nodes else " A node login (--node-user) shows the locks."
    for writer in (member for member in cluster.members if member.role is Role.WRITER):
        sessions = locks.sessions_of(writer.state.frame).values() if writer.state else ()
        running = [session for session in sessions if session.query and session.seconds and not session.is_system]
        if running:
            longest = max(running, key=lambda session: session.seconds)
            more = f" Nobody waits for a lock on {writer.called}, where {_described(longest)}."
    return Cause(CauseKind.UNKNOWN, f"The cause is unknown.{more}")


def _described(session: locks.NodeSession) -> str:
    return f"session {session.id} ({session.who}) has been running {_quoted(session.query)} for {age(session.seconds)}"


def _quoted(statement: str) -> str:
    # A cause goes on to logs, to the events that `watch` keeps, and to a chat.
    statement = " ".join(without_values(statement).split())
    return f"`{statement}`" if len(statement) <= _STATEMENT_SHOWN else f"`{statement[: _STATEMENT_SHOWN - 4]} ...`"
