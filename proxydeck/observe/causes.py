"""The most likely cause of a cluster's condition, in a sentence with its evidence. See also wait_causes.py."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from proxydeck.model import client_counts as counts
from proxydeck.model import quorum
from proxydeck.model.address import Address
from proxydeck.model.client_counts import RecentError
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import Kind
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.names import RULES, USERS
from proxydeck.model.tables.secrets import quoted
from proxydeck.model.text import number, plural, some
from proxydeck.observe.activity import Activity
from proxydeck.observe.blockers import blocking, main_blocker
from proxydeck.observe.waits import is_for

_LONGEST_MESSAGE = 100
# The variables by which ProxySQL ends a statement or a session. A limit of over an hour is not the reason for a stream.
_TIME_LIMITS = ("default_query_timeout", "max_transaction_time", "max_transaction_idle_time", "wait_timeout")
_HOUR_MS = 3_600_000
# The errors of a statement that ProxySQL has ended, and that of a write on a read-only node.
_ENDED, _READ_ONLY = (1317, 1907), 1290
PAUSED = "Writes are paused for a switch."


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
    return Cause(CauseKind.ERRORS, f"{text}{whose}{_behind_error(snapshot, errno, hostgroup, users)}")


def of_error(snapshot: Snapshot, error: RecentError) -> Cause:
    where = f"{some(error.nodes, 3)} in hostgroup {error.hostgroup}" if error.nodes else "ProxySQL"
    text = f"They get error {error.errno} from {where}: {_shortened(error.message)}."
    return Cause(CauseKind.ERRORS, text + _behind_error(snapshot, error.errno, error.hostgroup, [error.user]))


def _behind_error(snapshot: Snapshot, errno: int, hostgroup: int, users: Sequence[str]) -> str:
    """What leads to that error of those users, as sentences with a space in front."""
    if errno in _ENDED:
        return f" {of_kills(snapshot).text}"
    if errno == counts.LOCK_TIMEOUT:
        members = (m for each in snapshot.clusters if hostgroup in each.definition.hostgroups for m in each.members)
        blockers = (blocking(member, row) for member in members if (row := main_blocker(snapshot, member)))
        return f" {next(blockers, '`proxydeck locks` shows who has the lock.')}"
    if errno == counts.RULE_ERROR:
        return f" {_failing_rules(snapshot)}"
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


def _failing_rules(snapshot: Snapshot) -> str:
    rules = _rules(snapshot, lambda rule: rule.get("error_msg") is not None)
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
        text = "A node may be down or full, or may refuse a user's login. ProxySQL's log tells which."
        return Cause(CauseKind.NO_CONNECTION, f"Meanwhile {plural(failed, 'connection')} to nodes failed. {text}")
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
