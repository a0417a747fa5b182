"""The text of the panes under a cluster's nodes. The views of one node and of the queries show some of it too."""

from collections.abc import Iterator, Sequence

from proxydeck.clients.query_counts import CACHE_HOSTGROUP
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.condition import Condition
from proxydeck.model.monitor import Check, Health
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.text import age, listing, plural
from proxydeck.observe.causes import CauseKind
from proxydeck.observe.rates import BusyQuery
from proxydeck.topology import operations_of
from proxydeck.tui.state import State
from proxydeck.tui.text import Line, Paragraph, Span, flow, labelled, role_style, rule, styled, wrap
from proxydeck.tui.widgets.header import style_of
from proxydeck.tui.widgets.table import Column, grid, milliseconds, rate

_OUTLOOK_STYLES = {"ready": "good", "uncertain": "muted", "blocked": "warning"}
# A node's own figures are called old after this many seconds.
_OLD_SECONDS = 3
_CHECKS_SHOWN = 40
_BUSIEST_SHOWN = 12
_CHECK_LEGEND = {"!": "cannot serve", "x": "check failed"}
QUERY_COLUMNS: Sequence[Column[BusyQuery]] = (
    Column("LOAD", lambda q: q.load, "{:.2f}".format, number=True, measured=True),
    Column("PER S", lambda q: q.per_second, rate, number=True, measured=True),
    Column("MEAN", lambda q: q.mean_ms, milliseconds, number=True, measured=True),
    Column("ROWS/S", lambda q: q.rows_per_second, rate, number=True, spare=4, measured=True),
    Column("HG", lambda q: None if q.key.hostgroup == CACHE_HOSTGROUP else q.key.hostgroup, number=True, spare=3),
    Column("GROUP", lambda q: q.role, style=lambda q: role_style(q.role), spare=1),
    Column("USER", lambda q: q.key.user, spare=2, shrink=10),
    Column("QUERY", lambda q: q.text, shrink=36),
)


def switch_lines(state: State, width: int) -> list[Line]:
    """What to do, or else whether a switch would go through, and who is left behind."""
    if (cluster := state.cluster) is None:
        return []
    advice = _advice(state, cluster)
    lines = wrap(styled(advice, "accent"), width) if advice else []
    if left := [member for _, member in state.snapshot.left_behind(cluster)]:
        nodes = listing(dict.fromkeys(member.name or member.address for member in left))
        sessions = plural(sum(member.left_behind for member in left), "session")
        warning = f"Still on the old writer {nodes}: {sessions}, whose writes can conflict."
        lines += wrap(styled(warning, "warning bold"), width)
    # The plan behind the verdict on a switch takes it for granted that open transactions can end.
    if not advice and (readiness := state.shown.status.readiness.get(cluster.definition.writer)):
        lines += wrap(styled(readiness.text, _OUTLOOK_STYLES[readiness.outlook.value]), width)
    return lines


def _advice(state: State, cluster: Cluster) -> str:
    """A sentence, or nothing if clients are being served without trouble."""
    service, key = state.assessment.of(cluster).service, state.keys.first
    doctor = f"{key('view_doctor')} (Doctor) says what to do."
    if not service.explanation or cluster.paused:
        return ""
    can_bootstrap = not state.read_only and "bootstrap" in operations_of(state.snapshot, cluster).verbs
    if service.condition is Condition.NO_QUORUM and can_bootstrap:
        return (
            f"If the others cannot come back, select the node with the highest POSITION and press {key('bootstrap')}."
        )
    if service.kind is CauseKind.LOCK:
        kill = "" if state.read_only else f" {key('kill')} there ends a session."
        return f"{key('locks')} shows who blocks whom.{kill}"
    if service.kind is CauseKind.FULL_POOL:
        return f"{key('open')} shows a node's sessions, and {key('queries')} the busiest queries. {doctor}"
    if service.kind is CauseKind.ERRORS:
        return f"To list the nodes' errors, press {key('view_rules')} and then {key('errors')}."
    if service.kind is CauseKind.SLOW_STATEMENTS:
        return f"{key('queries')} shows which queries take the time, and {key('view_sessions')} those still running."
    if service.condition is Condition.STALLED and service.kind is CauseKind.UNKNOWN:
        return f"{key('view_sessions')} shows what the clients are running, and {key('locks')} the nodes' locks."
    return doctor


def proxy_lines(state: State, width: int) -> list[Line]:
    """The cluster as each proxy routes it, or nothing if there is only one proxy."""
    snapshot, cluster, is_silent = state.snapshot, state.cluster, state.is_silent
    if cluster is None or len(snapshot.proxies) < 2:
        return []
    conditions = state.assessment.of(cluster).by_proxy
    disputed = snapshot.disagree(cluster)

    def twin(proxy: Proxy) -> Cluster | None:
        return None if is_silent(proxy) else snapshot.cluster_on(proxy, cluster.definition.writer)

    def condition(proxy: Proxy) -> str:
        return str(Condition.NO_ANSWER if is_silent(proxy) else conditions.get(proxy.address, "NO DEFINITION"))

    def style(proxy: Proxy) -> str:
        own = None if is_silent(proxy) else conditions.get(proxy.address)
        return style_of(own) if own else "critical"

    writer_style = "critical" if disputed else "writer"
    columns: list[Column[Proxy]] = [
        Column("PROXY", lambda p: p.address),
        Column("CONDITION", condition, style=style),
        Column("WRITER", lambda p: listing(own.writers) if (own := twin(p)) else None, style=lambda p: writer_style),
        Column("READERS", lambda p: listing(own.readers) if (own := twin(p)) else None, spare=1, shrink=18),
        Column("VERSION", lambda p: p.version or None, spare=2),
    ]
    title: Paragraph = [("Proxies DISAGREE on the writer", "critical")] if disputed else "Proxies"
    return [rule(title, width), *grid(columns, snapshot.proxies, width)]


def has_own_name(member: Member) -> bool:
    return member.name not in (None, "", member.address.host)


def node_title(member: Member) -> str:
    return f"{member.address} ({member.name})" if has_own_name(member) else str(member.address)


def node_lines(state: State, member: Member, width: int) -> list[Line]:
    """Why the node has its role, and what it says of itself."""
    reason = [(member.reason, "warning" if member.takes_writer_back else "")]
    if member.takes_writer_back and not state.read_only:
        reason.append((f" {state.keys.first('hold')} keeps the present writer.", "accent"))
    lines = wrap(reason, width)
    node = member.state
    if node is None:
        lines += wrap(styled(_why_no_state(state), "muted"), width)
    elif node.error:
        lines += wrap(styled(node.error, "warning"), width)
    elif not node.is_member:
        lines += wrap(styled(f"It answers, but it is not a member: {node.not_a_member}.", "warning"), width)
    else:
        lines += flow(_facts(state, member, node), width, gap=2)
    if member.checks:
        limit = state.cluster.definition.max_behind if state.cluster else 0
        marks = [_mark(check, limit) for check in member.checks[-_CHECKS_SHOWN:]]
        legend = ", ".join(f"{mark} {_CHECK_LEGEND[mark]}" for mark in sorted({mark for mark, _ in marks} - {"."}))
        lines.append([("  checks ", "muted"), *marks, (f"  ({legend or 'all passed'})", "muted")])
    return lines


def _why_no_state(state: State) -> str:
    if not state.is_live:
        return "The recording does not hold this node's own state."
    if state.settings.node_login:
        return "Asking the node for its own state..."
    return "Give a node login (--node-user) to see the node's own state."


def _mark(check: Check, max_behind: int) -> Span:
    if check.facts is None:
        return "x", "critical"
    can_serve = check.facts.verdict(max_behind).health in (Health.WRITABLE, Health.READ_ONLY)
    return (".", "good") if can_serve else ("!", "warning")


def _facts(state: State, member: Member, node: NodeState) -> Iterator[Line]:
    mark = "~" if state.is_rehearsal else ""
    if (seconds := state.snapshot.at - node.frame.at) > _OLD_SECONDS:
        yield styled(f"As of {age(seconds)} ago:", "warning bold")
    yield from (labelled(*detail) for detail in node.details)
    peers = [other.state for other in state.cluster.members if other.state] if state.cluster else []
    is_foreign = any(peer.uuid and peer.uuid != node.uuid for peer in peers)
    if node.uuid:
        yield labelled("UUID", node.uuid if is_foreign else node.uuid[:8], is_foreign)
    if node.uuid and member.lag is not None:
        yield labelled("lag", f"{mark}{member.lag}")
    if node.has_flow_counters:
        yield labelled("queues", f"{mark}{node.facts.queue if node.facts else 0} in, {mark}{node.send_queue} out")
        rates = state.history.rates.nodes.get(member.address)
        paused = f"{mark}{rates.paused:.0%}" if rates else "-"
        yield labelled("flow control", paused, bool(rates and rates.paused >= 0.01))
        lately = f" ({rate(rates.cert_failures)}/s)" if rates and rates.cert_failures else ""
        yield labelled("cert failures", f"{mark}{node.conflicts}{lately}", bool(lately))
    yield labelled("version", node.values.get("version", "?"))


def why_no_queries(state: State) -> str:
    proxy = state.snapshot.proxy
    if reason := proxy.frame.unavailable.get(catalog.QUERY_COUNTS):
        return f"Not available: {reason.rstrip('.')}."
    if proxy.variables().get("mysql-query_digests") == "false":
        return "ProxySQL counts no queries, because mysql-query_digests is false."
    if state.history.queries.busiest is not None:
        return "No statement has ended in the last seconds."
    if state.is_live or state.is_rehearsal or catalog.QUERY_COUNTS in proxy.frame.tables:
        return "Measuring: it takes two readings."
    return "The recording does not have the queries."


def busiest_lines(state: State, width: int) -> list[Line]:
    if busiest := state.history.queries.busiest:
        return grid(QUERY_COLUMNS, busiest[:_BUSIEST_SHOWN], width)
    return wrap(styled(why_no_queries(state), "muted"), width)
