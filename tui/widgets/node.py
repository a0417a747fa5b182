"""All that is known of one node: why it has its role, and what it says of itself."""

from collections.abc import Iterator

from proxydeck.model.cluster import Member
from proxydeck.model.health import Check, Health
from proxydeck.model.node import NodeState
from proxydeck.model.text import age
from proxydeck.tui.state import State
from proxydeck.tui.text import Line, Span, flow, labelled, styled, wrap
from proxydeck.tui.widgets.columns import rate

# A node's own figures are called old after this many seconds.
_OLD_SECONDS = 3
_CHECKS_SHOWN = 40
_LEGEND = {"!": "cannot serve", "x": "check failed"}


def has_own_name(member: Member) -> bool:
    return member.name not in (None, "", member.address.host)


def node_title(member: Member) -> str:
    return f"{member.address} ({member.name})" if has_own_name(member) else str(member.address)


def node_lines(state: State, member: Member, width: int) -> list[Line]:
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
        legend = ", ".join(f"{mark} {_LEGEND[mark]}" for mark in sorted({mark for mark, _ in marks} - {"."}))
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
