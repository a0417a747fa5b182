"""The most likely cause of a cluster's condition, in a sentence with its evidence."""

from collections import Counter
from collections.abc import Sequence

from proxydeck.model import catalog, locks
from proxydeck.model import client_counts as counts
from proxydeck.model.client_counts import WaitingClients, WaitsFor
from proxydeck.model.cluster import Cluster, Condition, Member, Role
from proxydeck.model.events import is_paused
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import number, plural, some
from proxydeck.observe.activity import Activity

# Galera pauses replication when a node's queue has this many transactions, unless it is set otherwise.
_LONG_QUEUE = 16
_LONGEST_MESSAGE = 100


def of_placement(cluster: Cluster) -> str:
    """For the conditions that one snapshot shows. It is empty where the nodes' own rows say it all."""
    if cluster.condition is Condition.NO_QUORUM:
        cut_off = some(member.called for member in cluster.members if member.lacks_quorum)
        silent = some(member.called for member in cluster.members if not member.facts)
        return f"Without a majority, nothing can commit on {cut_off}." + (
            f" No answer from {silent}." if silent else ""
        )
    if cluster.condition is not Condition.NO_WRITER:
        return ""
    if is_paused(cluster):
        return "Writes are paused for a switch."
    for writer in (member for member in cluster.members if member.role is Role.WRITER):
        if writer.why_unusable:
            return f"ProxySQL sends nothing to the writer {writer.called}: {writer.why_unusable}."
        return f"The writer {writer.called} {'is drained' if writer.drained else 'does not pass its checks'}."
    states = (f"{member.called} is {member.role} ({_trouble(member)})" for member in cluster.members)
    return f"No node can write: {some(states, 3)}." if cluster.members else "The cluster has no servers."


def _trouble(member: Member) -> str:
    return (member.verdict.reason if member.verdict else "") or member.state_word


def of_waiting(snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients]) -> str | None:
    """Why clients wait, or None if that is not known. A lock comes before the full pool that it leads to."""
    return (
        _flow_control(snapshot, cluster)
        or _lock(snapshot, cluster)
        or _full_pool(snapshot, cluster, waiting)
        or _cannot_connect(snapshot, cluster, waiting)
    )


def _flow_control(snapshot: Snapshot, cluster: Cluster) -> str | None:
    queues = {m.address: m.facts.queue for m in cluster.members if m.facts and m.facts.in_sync}
    slowest = max(queues, key=queues.__getitem__, default=None)
    if slowest is None or queues[slowest] < _LONG_QUEUE:
        return None
    member = cluster.by_address[slowest]
    sentence = f"{member.called} has paused replication with {queues[slowest]} transactions in its queue"
    blocker = _main_blocker(snapshot, member)
    return f"{sentence}: {_holding(blocker)}." if blocker else f"{sentence}."


def _lock(snapshot: Snapshot, cluster: Cluster) -> str | None:
    for writer in (member for member in cluster.members if member.role is Role.WRITER):
        if blocker := _main_blocker(snapshot, writer):
            return f"On {writer.called}, {_holding(blocker)}, and blocks {plural(blocker.blocks, 'session')}."
        rows = locks.lock_rows(snapshot, writer.state.frame) if writer.state else []
        if kinds := Counter(row.session.waits_for for row in rows if row.session.waits_for):
            [(kind, count)] = kinds.most_common(1)
            return f"On {writer.called}, {count} wait for {locks.LOCK_KINDS[kind]}. The node does not tell who has it."
    return None


def _main_blocker(snapshot: Snapshot, member: Member) -> locks.LockRow | None:
    rows = locks.lock_rows(snapshot, member.state.frame) if member.state else []
    # A session that has only just begun is the head of a queue that moves, and not the reason why others wait long.
    lasts = rows and max(rows[0].session.seconds, rows[0].session.transaction_seconds or 0) >= 1
    return rows[0] if lasts and rows[0].blocks else None


def _holding(blocker: locks.LockRow) -> str:
    session, has = blocker.session, "probably has" if blocker.is_guess else "has"
    return f"session {session.id} ({session.who}, {session.doing}) {has} {locks.LOCK_KINDS[blocker.holds]}"


def _full_pool(snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients]) -> str | None:
    queues: Counter[int] = Counter()
    for group in waiting:
        queues[group.hostgroup] += group.clients if group.waits_for is WaitsFor.CONNECTION else 0
    for hostgroup, clients in (+queues).most_common():
        pool = "The writer's pool" if hostgroup == cluster.definition.writer else "The readers' pool"
        for proxy in snapshot.answering:
            rows = [row for row in proxy.servers_in([hostgroup]) if row.serving and not proxy.why_unusable(row)]
            used = sum(proxy.pool_by_key[row.key].used for row in rows if row.key in proxy.pool_by_key)
            limit = sum(number(dict(row.extra).get("max_connections"), 1000) for row in rows)
            where = f" on {proxy.address}" if len(snapshot.proxies) > 1 else ""
            if not rows:
                return f"Hostgroup {hostgroup} has no usable server{where}."
            if used >= limit:
                return f"{pool} is full{where}, {used} of {limit} (max_connections), with {clients} waiting."
    return None


def _cannot_connect(snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients]) -> str | None:
    """For clients that wait long for a connection although the pool has room."""
    hostgroups = {group.hostgroup for group in waiting if group.waits_for is WaitsFor.CONNECTION and group.long_waiting}
    # ProxySQL tries in bursts, so the counter may not have risen in the last seconds.
    failed = sum(row.errors for proxy in snapshot.answering for row in proxy.pool if row.hostgroup in hostgroups)
    if not failed:
        return None
    evidence = f"ProxySQL gets no new connection ({plural(failed, 'attempt')} failed so far)"
    for member in cluster.members:
        if member.state and member.state.is_full:
            return f"{evidence}: {member.called} has all {member.state.count('max_connections')} that it allows."
    return f"{evidence}. A node may be down or full, or may refuse a user's login. ProxySQL's log tells which."


def of_failures(activity: Activity, hostgroups: Sequence[int]) -> str:
    """The error that clients get most."""
    kinds = {
        f"error {errno} from hostgroup {hostgroup}: {_shortened(activity.messages[errno])}": times
        for (hostgroup, errno), times in activity.errors.items()
        if hostgroup in hostgroups and errno not in counts.ORDINARY_ERRORS
    }
    kinds["error 9001: no connection to a node was to be had in time"] = activity.counters[counts.NO_CONNECTION_IN_TIME]
    locked = "error 9006: a SET has locked the session to one hostgroup, and a rule sends it to another"
    kinds[locked] = activity.counters[counts.LOCKED_TO_HOSTGROUP]
    commonest = max(kinds, key=kinds.__getitem__)
    if not kinds[commonest]:
        return "ProxySQL fails them itself, as it does when a node refuses the user's login. Its log has the errors."
    return f"Most get {commonest}."


def _shortened(message: str) -> str:
    message = message.rstrip(".")
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}.."


def of_refusals(snapshot: Snapshot, activity: Activity) -> str:
    commonest = max(counts.REFUSALS, key=activity.counters.__getitem__)
    if commonest == counts.WRONG_PASSWORD:
        return "They give a wrong user or password (error 1045)."
    if commonest == counts.TOO_MANY_CLIENTS:
        limit = snapshot.proxy.variables().get("mysql-max_connections")
        return f"The proxy has all the clients that mysql-max_connections allows{f', {limit}' if limit else ''}."
    rows = (row for proxy in snapshot.answering for row in proxy.records(catalog.FULL_USERS))
    users = some(dict.fromkeys(f"{row.get('username')} ({row.get('total')})" for row in rows), 3)
    return f"A user has all the clients that its max_connections allows{f': {users}' if users else ''}."
