"""The states of a node that a runbook can wait for."""

from enum import Enum

from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import Kind
from proxydeck.model.monitor import failure
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import plural


class Goal(str, Enum):
    SYNCED = "synced"
    DRAINED = "drained"
    WRITER = "writer"
    SERVING = "serving"


def obstacle(
    goal: Goal,
    snapshot: Snapshot,
    cluster: int,
    node: Address,
    since: float,
    *,
    patient: bool,
    hostgroup: int | None = None,
) -> str | None:
    """Why the node has not reached the goal on every proxy, or None. Checks made before `since` do not count.

    With `patient`, it is not enough that the node reports being in sync: ProxySQL must have seen that too.
    """
    for proxy in snapshot.proxies:
        own = snapshot.cluster_on(proxy, cluster)
        if proxy.error or own is None or node not in own.by_address:
            return proxy.error or f"{proxy.address} does not have it"
        member = own.by_address[node]
        if hostgroup is not None and goal in (Goal.DRAINED, Goal.SERVING):
            why = _row_obstacle(goal, member, hostgroup)
        elif goal is Goal.SYNCED:
            why = _why_not_synced(proxy, own, member, since, patient)
        elif goal is Goal.DRAINED:
            why = _why_not_drained(own, member)
        else:
            why = _why_not_serving(goal, own, member)
        if why:
            return f"{why} on {proxy.address}" if len(snapshot.proxies) > 1 else why
    return None


def _row_obstacle(goal: Goal, member: Member, hostgroup: int) -> str | None:
    is_open = member.role is not Role.MISSING and any(row.hostgroup == hostgroup and row.serving for row in member.rows)
    if goal is Goal.SERVING:
        is_up = not (member.failed_check or member.seems_down)
        return None if is_open and is_up else f"it is not serving in hostgroup {hostgroup}"
    used = sum(row.used for row in member.pool if row.hostgroup == hostgroup)
    in_use = f"it has {plural(used, 'connection')} in use" if used else None
    return f"it is ONLINE in hostgroup {hostgroup}" if is_open else in_use


def _why_not_serving(goal: Goal, cluster: Cluster, member: Member) -> str | None:
    if member not in cluster.serving or (goal is Goal.WRITER and member.role is not Role.WRITER):
        return "it does not answer" if member.seems_down else f"it is {member.label}"
    if goal is Goal.WRITER and len(cluster.writers) > cluster.definition.max_writers:
        return "it is one of too many writers"
    return None


def _why_not_synced(proxy: Proxy, cluster: Cluster, member: Member, since: float, patient: bool) -> str | None:
    if member.state and not member.synced:
        return member.state.error or f"it is {member.state_word}"
    monitored = not all(each.checks_stale for each in cluster.members)
    # Pings and read_only checks do not show whether a node is in sync.
    awaits_check = proxy.monitors[cluster.definition.kind].pause_status is not None
    if member.state and not (patient and monitored and awaits_check):
        return None
    if not awaits_check:
        return "only the node can say that it is in sync, which takes a node login (--node-user)"
    return _why_monitor_lags(member, since + proxy.frame.skew, patient)


def _why_not_drained(cluster: Cluster, member: Member) -> str | None:
    where = "" if cluster.definition.has_writer else f" in {cluster.definition.name}"
    # A server that is merely shunned is tried again after a few seconds.
    is_open = member.role.present or (member.role is Role.FAILING and cluster.definition.kind is not Kind.GALERA)
    if is_open and not member.drained:
        return f"it is {member.label}{where}"
    return f"it has {plural(member.used, 'connection')} in use{where}" if member.used else None


def _why_monitor_lags(member: Member, since: float, patient: bool) -> str | None:
    """Why the monitor has not yet seen the node in sync and placed it, or None if it has.

    Until then, the next action could collide with the monitor's move. After a quick restart of the node, the
    monitor's first check fails on its old connection, and the monitor takes the node offline for that.
    """
    if not member.checks or member.checks_stale or member.checks[-1].at <= since:
        return "ProxySQL has not checked it since the wait began"
    facts = member.checks[-1].facts
    if facts is None:
        return f"ProxySQL's last check of it failed: {failure(member.checks[-1])}"
    if not facts.in_sync:
        return f"ProxySQL last saw it {facts.membership}"
    return "ProxySQL has not brought it back yet" if patient and member.returning else None
