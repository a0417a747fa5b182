"""The most likely cause of a cluster's condition, in a sentence with its evidence. See also wait_causes.py."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from proxydeck.model import client_counts as counts
from proxydeck.model import quorum
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import Kind
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.text import some
from proxydeck.observe.activity import Activity

_LONGEST_MESSAGE = 100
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
        text = "These errors come from ProxySQL, and its log has them. A node may be refusing the user's login."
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
        # The refusals are counted over all proxies, so a limit is named only if they agree on it.
        limit, *others = {proxy.variables().get("mysql-max_connections") for proxy in snapshot.proxies}
        named = f", {limit}" if limit and not others else ""
        text = f"The proxy has all the clients that mysql-max_connections allows{named}."
        return Cause(CauseKind.CLIENT_LIMIT, text)
    rows = (row for proxy in snapshot.answering for row in proxy.records(catalog.FULL_USERS))
    users = some(dict.fromkeys(f"{row.get('username')} ({row.get('total')})" for row in rows), 3)
    text = f"A user has all the clients that its max_connections allows{f': {users}' if users else ''}."
    return Cause(CauseKind.USER_LIMIT, text)
