"""The most likely cause of a cluster's condition, in a sentence with its evidence."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from proxydeck.model import catalog, locks, quorum
from proxydeck.model import client_counts as counts
from proxydeck.model.client_counts import WaitingClients, WaitsFor
from proxydeck.model.cluster import Cluster, Condition, Member, Role
from proxydeck.model.events import is_paused
from proxydeck.model.pools import usable_pools
from proxydeck.model.proxy import Proxy
from proxydeck.model.sessions import whose
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import plural, some
from proxydeck.observe.activity import Activity

# Galera pauses replication when a node's queue has this many transactions, unless it is set otherwise.
_LONG_QUEUE = 16
_LONGEST_MESSAGE = 100
PAUSED = "Writes are paused for a switch."


class CauseKind(Enum):
    UNKNOWN = auto()
    LOCK = auto()
    FLOW_CONTROL = auto()
    FULL_POOL = auto()
    NO_SERVER = auto()
    FULL_NODE = auto()
    NO_CONNECTION = auto()
    ERRORS = auto()
    LOCKED_TO_HOSTGROUP = auto()
    WRONG_PASSWORD = auto()
    CLIENT_LIMIT = auto()
    USER_LIMIT = auto()
    BLOCKED_HOST = auto()


class Cause(NamedTuple):
    kind: CauseKind
    text: str


def of_placement(cluster: Cluster, skew: float) -> str:
    """For the conditions that one snapshot shows. It is empty where the nodes' own rows say it all."""
    if cluster.condition is Condition.NO_QUORUM:
        cut_off = some(member.called for member in cluster.members if member.lacks_quorum)
        silent = some(member.called for member in cluster.members if not member.facts)
        sentences = (
            f"Without a majority, nothing can commit on {cut_off}.",
            silent and f"No answer from {silent}.",
            quorum.positions_sentence(cluster),
        )
        return " ".join(filter(None, sentences))
    if cluster.condition is not Condition.NO_WRITER:
        return ""
    if quorum.is_all_down(cluster):
        return f"No node answers. {quorum.seen_last_sentence(cluster, skew)}"
    if is_paused(cluster):
        return PAUSED
    for writer in (member for member in cluster.members if member.role is Role.WRITER):
        if writer.why_unusable:
            return f"ProxySQL sends nothing to the writer {writer.called}: {writer.why_unusable}."
        return f"The writer {writer.called} {'is drained' if writer.drained else 'does not pass its checks'}."
    states = (f"{member.called} is {member.role} ({_trouble(member)})" for member in cluster.members)
    return f"No node can write: {some(states, 3)}." if cluster.members else "The cluster has no servers."


def _trouble(member: Member) -> str:
    if member.is_shunned_for_lag:
        return "shunned by max_replication_lag"
    return (member.verdict.reason if member.verdict else "") or member.state_word


def of_waiting(snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients]) -> Cause | None:
    """Why clients wait, or None if that is not known. A lock comes before the full pool that it leads to."""
    return (
        _stopped_replication(snapshot, cluster)
        or _lock(snapshot, cluster)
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
        return Cause(CauseKind.LOCK, f"{sentence}: {holding(blocker)}.")
    return Cause(CauseKind.FLOW_CONTROL, f"{sentence}.")


def _lock(snapshot: Snapshot, cluster: Cluster) -> Cause | None:
    for writer in (member for member in cluster.members if member.role is Role.WRITER):
        if blocker := main_blocker(snapshot, writer):
            text = f"On {writer.called}, {holding(blocker)}, and blocks {plural(blocker.blocks, 'session')}."
            return Cause(CauseKind.LOCK, text)
        rows = locks.lock_rows(snapshot, writer.state.frame) if writer.state else []
        if kinds := Counter(row.session.waits_for for row in rows if row.session.waits_for):
            [(kind, count)] = kinds.most_common(1)
            text = f"On {writer.called}, {count} wait for {locks.LOCK_KINDS[kind]}. No one session has had it for long."
            return Cause(CauseKind.LOCK, text)
    return None


def main_blocker(snapshot: Snapshot, member: Member) -> locks.LockRow | None:
    rows = locks.lock_rows(snapshot, member.state.frame) if member.state else []
    # A session that has only just begun is the head of a queue that moves, and not the reason why others wait long.
    lasts = rows and max(rows[0].session.seconds, rows[0].session.transaction_seconds or 0) >= 1
    return rows[0] if lasts and rows[0].blocks else None


def holding(blocker: locks.LockRow) -> str:
    session, has = blocker.session, "probably has" if blocker.is_guess else "has"
    return f"session {session.id} ({session.who}, {session.doing}) {has} {locks.LOCK_KINDS[blocker.holds]}"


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
    return f"In use by {whose(sessions)}." if sessions else ""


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


def of_failures(activity: Activity, hostgroups: Sequence[int]) -> Cause:
    """The error that clients get most."""
    kinds = {
        Cause(
            CauseKind.ERRORS, f"error {errno} from hostgroup {hostgroup}: {_shortened(activity.messages[errno])}"
        ): times
        for (hostgroup, errno), times in activity.errors.items()
        if hostgroup in hostgroups and errno not in counts.ORDINARY_ERRORS
    }
    timed_out = Cause(CauseKind.NO_CONNECTION, "error 9001: ProxySQL got no connection to a node in time")
    kinds[timed_out] = activity.counters[counts.NO_CONNECTION_IN_TIME]
    locked = "error 9006: a SET has locked the session to one hostgroup, and a rule sends it to another"
    kinds[Cause(CauseKind.LOCKED_TO_HOSTGROUP, locked)] = activity.counters[counts.LOCKED_TO_HOSTGROUP]
    commonest = max(kinds, key=kinds.__getitem__)
    if not kinds[commonest]:
        text = "ProxySQL fails them itself, as it does when a node refuses the user's login. Its log has the errors."
        return Cause(CauseKind.UNKNOWN, text)
    return commonest._replace(text=f"Most get {commonest.text}.")


def _shortened(message: str) -> str:
    message = message.rstrip(".")
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}.."


def of_refusals(snapshot: Snapshot, activity: Activity) -> Cause:
    commonest = max(counts.REFUSALS, key=activity.counters.__getitem__)
    if commonest == counts.WRONG_PASSWORD:
        return Cause(CauseKind.WRONG_PASSWORD, "They give a wrong user or password (error 1045).")
    if commonest == counts.BLOCKED_HOST:
        text = "ProxySQL has blocked their host after failed logins (mysql-client_host_error_counts)."
        return Cause(CauseKind.BLOCKED_HOST, text)
    if commonest == counts.TOO_MANY_CLIENTS:
        limit = snapshot.proxy.variables().get("mysql-max_connections")
        text = f"The proxy has all the clients that mysql-max_connections allows{f', {limit}' if limit else ''}."
        return Cause(CauseKind.CLIENT_LIMIT, text)
    rows = (row for proxy in snapshot.answering for row in proxy.records(catalog.FULL_USERS))
    users = some(dict.fromkeys(f"{row.get('username')} ({row.get('total')})" for row in rows), 3)
    text = f"A user has all the clients that its max_connections allows{f': {users}' if users else ''}."
    return Cause(CauseKind.USER_LIMIT, text)
