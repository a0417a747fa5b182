"""The most likely cause of a cluster's condition, of its clients' errors or of their waits, with its evidence."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from statistics import median_low
from typing import NamedTuple

from proxydeck.clients import locks
from proxydeck.clients.pools import usable_pools
from proxydeck.model import client_counts as counts
from proxydeck.model import quorum
from proxydeck.model.address import Address
from proxydeck.model.client_counts import RecentError, WaitingClients, WaitsFor
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import Kind
from proxydeck.model.frame import Record
from proxydeck.model.monitor import failure
from proxydeck.model.proxy import Proxy
from proxydeck.model.sessions import whose
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES, USERS
from proxydeck.model.tables.secrets import quoted
from proxydeck.model.text import age, number, plural, some
from proxydeck.observe.activity import Activity
from proxydeck.observe.waits import delays, is_for
from proxydeck.rules.split import init_connect

_LONGEST_MESSAGE = 100
# The variables by which ProxySQL ends a statement or a session. A limit of over an hour is not the reason for a stream.
_TIME_LIMITS = ("default_query_timeout", "max_transaction_time", "max_transaction_idle_time", "wait_timeout")
_HOUR_MS = 3_600_000
# The errors of a statement that ProxySQL has ended, and that of a write on a read-only node.
_ENDED, _READ_ONLY = (1317, 1907), 1290
_WHY_FAILED = "A node may be down or full, or may refuse a user's login. ProxySQL's log tells which."
PAUSED = "Writes are paused for a switch."

# A node whose last answer to our own login is this many seconds older than the snapshot has stopped answering.
_SILENT_SECONDS = 2.5
# Flow control is named as a cause if it pauses replication for this share of the time.
_SLOWING_SHARE = 0.25
# A monitor's check that takes fewer seconds than this says nothing about a node.
_SLOW_CHECK = 0.02
# A node is slow in itself if half of so many checks have taken this many seconds.
_LAST_CHECKS, _VERY_SLOW_CHECK = 7, 0.05


class CauseKind(Enum):
    UNKNOWN = auto()
    LOCK = auto()
    SCHEMA_CHANGE = auto()
    SILENT_NODE = auto()
    DELAY = auto()
    SLOW_STATEMENTS = auto()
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
    PAUSED_PROXY = auto()
    TIME_LIMIT = auto()
    NODE_STATE = auto()
    SLOW_NODE = auto()


class Cause(NamedTuple):
    kind: CauseKind
    text: str
    # The node on which to act, where that is not obvious.
    node: Address | None = None


def of_lost_quorum(cluster: Cluster) -> str:
    cut_off = some(member.called for member in cluster.members if member.lacks_quorum)
    silent = some(member.called for member in cluster.members if not (member.facts or member.lacks_quorum))
    sentences = (
        f"Without a majority, nothing can commit on {cut_off}.",
        silent and f"No answer from {silent}.",
        quorum.positions_sentence(cluster),
    )
    return " ".join(filter(None, sentences))


def of_no_writer(cluster: Cluster, skew: float) -> str:
    if quorum.is_all_down(cluster):
        return f"No node answers. {quorum.seen_last_sentence(cluster, skew)}"
    if cluster.paused:
        return PAUSED
    for writer in (member for member in cluster.members if member.role is Role.WRITER):
        if writer.why_unusable:
            return f"ProxySQL sends nothing to the writer {writer.called}: {writer.why_unusable}."
        return f"The writer {writer.called} {'is drained' if writer.drained else 'does not pass its checks'}."
    if cause := next(_candidates_held_back(cluster), None):
        return cause
    states = (f"{member.called} is {member.role} ({trouble_of(member)})" for member in cluster.members)
    return f"No node can write: {some(states, 3)}." if cluster.members else "The cluster has no servers."


def _candidates_held_back(cluster: Cluster) -> Iterator[str]:
    """Why each node that seems fit to be the writer is not."""
    for member in (member for member in cluster.members if member.role is Role.FAILING and member.returning):
        if member.state and member.state.error:
            chooser = cluster.definition.script.name if cluster.definition.script else "ProxySQL"
            yield f"{member.called} does not answer, and {chooser} has not elected another writer yet."
        elif not member.is_shunned_for_lag:
            yield f"ProxySQL has shunned {member.called} after failed connections, {_why_refusing(cluster, member)}."
    for member in (member for member in cluster.members if member.drained and member.state):
        if cluster.definition.kind is Kind.REPLICATION and member.facts and member.facts.takes_writes:
            yield f"{member.called} is writable, but drained. `proxydeck undrain {member.called}` lets it take writes."


def _why_refusing(cluster: Cluster, member: Member) -> str:
    if member.state and member.state.is_full:
        return f"and {member.called} has all {member.state.count('max_connections')} that it allows"
    if cluster.definition.script:
        return "although its last ping passed. It may have gone down since, refuse a user's login, or be full"
    return "although it passes its checks. It may refuse a user's login, or be full. ProxySQL's log tells which"


def trouble_of(member: Member) -> str:
    if member.is_shunned_for_lag:
        return "shunned by max_replication_lag"
    if member.role is Role.FAILING and not member.failed_check:
        # Its last check is from before the failure.
        return "shunned after failed connections"
    return (member.verdict.reason if member.verdict else "") or member.state_word


def of_failures(snapshot: Snapshot, cluster: Cluster, activity: Activity) -> Cause:
    """The error that clients get most."""
    listed = {key: times for key, times in activity.unusual_errors.items() if is_for(snapshot, cluster, key[0])}
    if not listed or activity.own_errors > max(listed.values()):
        return of_own_errors(snapshot, activity)
    hostgroup, errno = max(listed, key=listed.__getitem__)
    recent = (each for proxy in snapshot.answering for each in proxy.recent_errors)
    users = list(dict.fromkeys(each.user for each in recent if (each.hostgroup, each.errno) == (hostgroup, errno)))
    text = f"Most get error {errno} from hostgroup {hostgroup}: {_shortened(activity.messages[errno])}."
    whose = f" They are of user {some(users, 3)}." if users else ""
    behind = _behind_error(snapshot, errno, activity.messages[errno], hostgroup, users)
    return Cause(CauseKind.ERRORS, f"{text}{whose}{behind}")


def of_error(snapshot: Snapshot, error: RecentError) -> Cause:
    where = f"{some(error.nodes, 3)} in hostgroup {error.hostgroup}" if error.nodes else "ProxySQL"
    text = f"They get error {error.errno} from {where}: {_shortened(error.message)}."
    return Cause(
        CauseKind.ERRORS, text + _behind_error(snapshot, error.errno, error.message, error.hostgroup, [error.user])
    )


def _behind_error(snapshot: Snapshot, errno: int, message: str, hostgroup: int, users: Sequence[str]) -> str:
    """What leads to that error of those users, as sentences with a space in front."""
    if errno in _ENDED:
        return f" {of_kills(snapshot).text}"
    if errno == counts.LOCK_TIMEOUT:
        members = (m for each in snapshot.clusters if hostgroup in each.definition.hostgroups for m in each.members)
        blockers = (blocking(member, row) for member in members if (row := main_blocker(snapshot, member)))
        return f" {next(blockers, '`proxydeck locks` shows who has the lock.')}"
    if errno == counts.RULE_ERROR:
        return f" {_failing_rules(snapshot, message)}"
    tables = (proxy.table(catalog.FAILING_STATEMENTS) for proxy in snapshot.answering)
    traced = (table.parse(counts.read_failing_statements) for table in tables)
    found = next(filter(None, (own.get((user, errno, hostgroup)) for own in traced for user in users)), None)
    statement = f" The counts point to {quoted(found[1])}, digest {found[0]}." if found else ""

    def sends_there(rule: Record) -> bool:
        return rule.get("destination_hostgroup") == str(hostgroup) and rule.get("username") in (None, *users)

    is_for_readers = any(cluster.definition.reader == hostgroup for cluster in snapshot.clusters)
    rules = _rules(snapshot, sends_there) if is_for_readers or errno == _READ_ONLY else []
    return f"{statement} Statements are sent there by {some(rules, 3)}." if rules else statement


def _rules(snapshot: Snapshot, is_meant: Callable[[Record], object]) -> list[str]:
    rules = (rule for proxy in snapshot.answering for rule in proxy.records(RULES, Layer.RUNTIME))
    return list(dict.fromkeys(f"rule {rule.get('rule_id')}" for rule in rules if is_meant(rule)))


def _failing_rules(snapshot: Snapshot, message: str | None = None) -> str:
    """The rules with that message or, if none has it, with any."""
    rules = _rules(snapshot, lambda rule: message and (rule.get("error_msg") or "").startswith(message))
    rules = rules or _rules(snapshot, lambda rule: rule.get("error_msg") is not None)
    return f"An error_msg is set by {some(rules, 3) or 'no rule any more'}."


def of_own_errors(snapshot: Snapshot, activity: Activity) -> Cause:
    """ProxySQL 2 does not list its own errors, but it has a counter for some of them."""
    timed_out = "Most get error 9001: ProxySQL got no connection to a node in time."
    locked = "Most get error 9006: a SET has locked the session to one hostgroup, and a rule sends it to another."
    by_rule = f"Most get error 1148. {_failing_rules(snapshot)}"
    kinds = {
        Cause(CauseKind.NO_CONNECTION, timed_out): activity.counters[counts.NO_CONNECTION_IN_TIME],
        Cause(CauseKind.LOCKED_TO_HOSTGROUP, locked): activity.counters[counts.LOCKED_TO_HOSTGROUP],
        Cause(CauseKind.ERRORS, by_rule): activity.counters[counts.RULE_ERRORS],
        of_kills(snapshot): activity.counters[counts.KILLED_QUERIES],
    }
    commonest = max(kinds, key=kinds.__getitem__)
    if kinds[commonest]:
        return commonest
    if failed := activity.failed_connections:
        return Cause(
            CauseKind.NO_CONNECTION, f"Meanwhile {plural(failed, 'connection')} to nodes failed. {_WHY_FAILED}"
        )
    return Cause(CauseKind.UNKNOWN, "These errors come from ProxySQL, and its log has them.")


def time_limits(proxies: Iterable[Proxy]) -> list[str]:
    """Every limit by which these proxies may have ended a statement or a session."""
    found = []
    for proxy in proxies:
        rules = (rule for rule in proxy.records(RULES, Layer.RUNTIME) if number(rule.get("timeout")))
        found += [f"rule {rule.get('rule_id')} {rule['timeout']} ms" for rule in rules]
        values = {f"mysql-{name}": number(proxy.variables().get(f"mysql-{name}")) for name in _TIME_LIMITS}
        found += [f"{name} {value} ms" for name, value in values.items() if 0 < value < _HOUR_MS]
    return list(dict.fromkeys(found))


def of_kills(snapshot: Snapshot) -> Cause:
    if limits := time_limits(snapshot.answering):
        return Cause(CauseKind.TIME_LIMIT, f"ProxySQL's time limits are: {some(limits)}.")
    return Cause(CauseKind.UNKNOWN, "ProxySQL has no time limit under an hour, so somebody may be sending KILL.")


def of_paused(proxies: Iterable[Proxy]) -> Cause:
    where = some(proxy.address for proxy in proxies)
    return Cause(CauseKind.PAUSED_PROXY, f"PROXYSQL PAUSE is in force on {where}. PROXYSQL RESUME there ends it.")


def _shortened(message: str) -> str:
    message = message.rstrip(".")
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}.."


def of_refusals(snapshot: Snapshot, activity: Activity) -> Cause:
    commonest = max(counts.REFUSALS, key=activity.counters.__getitem__)
    if commonest == counts.WRONG_PASSWORD:
        everyone = (row for proxy in snapshot.answering for row in proxy.records(USERS, Layer.RUNTIME))
        with_tls = some(dict.fromkeys(row.get("username") for row in everyone if row.get("use_ssl") == "1"), 3)
        other = f", or connect without TLS as a user that has use_ssl=1: {with_tls}" if with_tls else ""
        return Cause(CauseKind.WRONG_PASSWORD, f"They give a wrong user or password (error 1045){other}.")
    if commonest == counts.BLOCKED_HOST:
        text = "ProxySQL has blocked their host after failed logins (mysql-client_host_error_counts)."
        return Cause(CauseKind.BLOCKED_HOST, text)
    if commonest == counts.TOO_MANY_CLIENTS:
        # The refusals are counted over all proxies, so a limit is named only if they agree on it.
        limit, *others = {proxy.variables().get("mysql-max_connections") for proxy in snapshot.proxies}
        named = f", {limit}" if limit and not others else ""
        text = f"The proxy has all the clients that mysql-max_connections allows{named}."
        return Cause(CauseKind.CLIENT_LIMIT, text)
    rows = (row for proxy in snapshot.answering for row in proxy.records(catalog.FULL_USERS))
    users = some(dict.fromkeys(f"{row.get('username')} ({row.get('total')})" for row in rows), 3)
    text = f"A user has all the clients that its max_connections allows{f': {users}' if users else ''}."
    return Cause(CauseKind.USER_LIMIT, text)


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
        or _not_getting_ready(waiting)
        or _with_init_connect(_what_threads_do(snapshot, _places(cluster, waiting)), snapshot, cluster, waiting)
    )


def of_waiting(
    snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients], activity: Activity
) -> Cause | None:
    """Why these clients wait, or None if that is not known. A lock comes before the full pool that it leads to."""
    are_in_statements = not waiting or any(group.node for group in waiting)
    return (
        _stopped_replication(snapshot, cluster, waiting, activity)
        or (_lock(snapshot, _places(cluster, waiting)) if are_in_statements else None)
        or (_delay(snapshot) if any(group.waits_for is WaitsFor.DELAY for group in waiting) else None)
        or _full_pool(snapshot, cluster, waiting)
        or _cannot_connect(snapshot, cluster, waiting)
    )


def of_slowness(snapshot: Snapshot, cluster: Cluster, activity: Activity) -> Cause:
    """Why statements that do end take so long."""
    return (
        of_slow_commits(cluster, activity)
        or slow_node(cluster)
        or _lock(snapshot, cluster.members)
        or _delay(snapshot)
        or _what_threads_do(snapshot, cluster.members)
    )


def _places(cluster: Cluster, waiting: Sequence[WaitingClients]) -> Sequence[Member]:
    """The nodes on which these clients wait. If that is not known, it may be any."""
    nodes = {group.node for group in waiting}
    return [member for member in cluster.members if member.address in nodes] or cluster.members


def slow_node(cluster: Cluster, *, for_long: bool = False) -> Cause | None:
    """A node whose latest checks took many times as long as its own quickest, and as those of the others."""
    times = {m.address: own for m in cluster.members if (own := [check.took for check in m.checks if check.took])}
    latest = {address: max(own[-3 if for_long else -2 :]) for address, own in times.items()}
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


def of_slow_commits(cluster: Cluster, activity: Activity) -> Cause | None:
    """For flow control that comes and goes, so that no queue may be long at the moment of the reading."""
    if (share := activity.paused_share(cluster.by_address)) < _SLOWING_SHARE:
        return None
    slowest = max(cluster.members, key=lambda member: activity.pauses_asked[member.address])
    who = f"{slowest.called} cannot keep up, and" if activity.pauses_asked[slowest.address] else "Flow control"
    return Cause(CauseKind.FLOW_CONTROL, f"{who} pauses replication {share:.0%} of the time.")


def _stopped_replication(
    snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients], activity: Activity
) -> Cause | None:
    """The length at which a queue pauses replication is a setting, so a long queue alone proves nothing."""
    is_counted = not activity.paused.keys().isdisjoint(cluster.by_address)
    commits_hang = any(group.waits_for is WaitsFor.COMMIT for group in waiting)
    if is_counted and not commits_hang and activity.paused_share(cluster.by_address) < _SLOWING_SHARE:
        return None
    if (member := cluster.with_long_queue) is None:
        return None
    sentence = f"{member.called} has paused replication with {member.queue_in_sync} transactions in its queue"
    if blocker := main_blocker(snapshot, member):
        return Cause(CauseKind.LOCK, f"{sentence}: {holding(blocker)}.", member.address)
    return Cause(CauseKind.FLOW_CONTROL, f"{sentence}.")


def _lock(snapshot: Snapshot, members: Sequence[Member]) -> Cause | None:
    for member in members:
        if blocker := main_blocker(snapshot, member):
            also = _kept_by_delays(snapshot) * blocker.session.is_idle
            return Cause(CauseKind.LOCK, blocking(member, blocker) + also, member.address)
        rows = locks.lock_rows(snapshot, member.state.frame) if member.state else []
        long_waits = (row.session.waits_for for row in rows if row.session.waits_for and row.session.seconds > 1)
        if (kinds := Counter(long_waits)) and not rows[0].session.is_committing:
            [(kind, count)] = kinds.most_common(1)
            text = f"On {member.called}, {count} wait for {locks.LOCK_KINDS[kind]}. No one session has had it for long."
            return Cause(CauseKind.LOCK, text + _kept_by_delays(snapshot))
    return None


def _kept_by_delays(snapshot: Snapshot) -> str:
    """To its node, a session that ProxySQL delays looks idle."""
    settings = some(delays(snapshot.answering), 3)
    return f" ProxySQL's delays may be why locks are kept so long: {settings}." if settings else ""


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
    return Cause(CauseKind.NO_CONNECTION, f"{evidence}{where}. {_WHY_FAILED}")


def _not_getting_ready(waiting: Sequence[WaitingClients]) -> Cause | None:
    stuck = [group for group in waiting if _lacks_connection(group) and group.node and group.long_waiting]
    nodes, users = (some(dict.fromkeys(own), 3) for own in ((g.node for g in stuck), (g.user for g in stuck)))
    text = f"ProxySQL gets no connection to {nodes} ready for {users}. {_WHY_FAILED}"
    return Cause(CauseKind.NO_CONNECTION, text) if stuck else None


def _with_init_connect(cause: Cause, snapshot: Snapshot, cluster: Cluster, waiting: Sequence[WaitingClients]) -> Cause:
    """ProxySQL counts a connection whose init_connect fails just as it counts one whose client has given up."""
    settings = (init_connect(proxy, group) for proxy in snapshot.answering for group in cluster.definition.hostgroups)
    if waiting or cause.kind is not CauseKind.UNKNOWN or not (setting := next(filter(None, settings), "")):
        return cause
    text = f"Nobody is seen to wait, so a node may be refusing the init_connect, {quoted(setting)}."
    return cause._replace(text=f"{text} Clients then get its error, which ProxySQL only logs.")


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


def _delay(snapshot: Snapshot) -> Cause | None:
    settings = delays(snapshot.answering)
    return Cause(CauseKind.DELAY, f"ProxySQL delays their statements: {some(settings, 3)}.") if settings else None


def _what_threads_do(snapshot: Snapshot, members: Sequence[Member]) -> Cause:
    """Say what can be seen, or what it takes to see more."""
    threads = [(m, each) for m in members if m.state for each in locks.sessions_of(m.state.frame).values()]
    # Any statement is held for a moment in its commit.
    running = [(m, each) for m, each in threads if each.query and not each.is_system]
    running = [(m, each) for m, each in running if each.seconds or not each.is_committing]
    if not running:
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


def main_blocker(snapshot: Snapshot, member: Member) -> locks.LockRow | None:
    """The session on a node whose lock holds the others up."""
    rows = locks.lock_rows(snapshot, member.state.frame) if member.state else []
    # A session that has only just begun is the head of a queue that moves, and not the reason why others wait long.
    lasts = rows and rows[0].session.lasted >= 1
    # One that hangs in its COMMIT is a victim of replication, and ending it would not help.
    return rows[0] if lasts and rows[0].blocks and not rows[0].session.is_committing else None


def blocking(member: Member, blocker: locks.LockRow) -> str:
    return f"On {member.called}, {holding(blocker)}, and blocks {plural(blocker.blocks, 'session')}."


def holding(blocker: locks.LockRow) -> str:
    session, has = blocker.session, "probably has" if blocker.is_guess else "has"
    doing = f"in {quoted(session.query)} for {age(session.seconds)}" if session.query else session.doing
    return f"session {session.id} ({session.who}, {doing}) {has} {locks.LOCK_KINDS[blocker.holds]}"
