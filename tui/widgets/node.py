"""All that is known of one node: why it has its role, and what it says of itself."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from proxydeck.model.cluster import Member
from proxydeck.model.health import Check, Health, judge_facts
from proxydeck.model.node import NodeState
from proxydeck.model.text import age

from ..text import Line, Span, flow, styled, wrap
from .table import rate

if TYPE_CHECKING:
    from ..app import App

# Seconds after which a node's own figures are called old.
_OLD = 3
_LEGEND = {"!": "unfit", "x": "failed"}
_SWITCHES = (
    ("read_only", "read_only"),
    ("desync", "wsrep_desync"),
    ("reject", "wsrep_reject_queries"),
    ("pxc_maint_mode", "pxc_maint_mode"),
)


def node_detail(app: "App", member: Member, width: int) -> list[Line]:
    reason = [(member.reason, "warning" if member.takes_writer_back else "")]
    if member.takes_writer_back and not app.feed.read_only:
        reason.append((f" {app.keymap.first('hold')} keeps the present writer.", "accent"))
    lines = wrap(reason, width)
    state = member.state
    if state is None:
        lines += wrap(styled(_why_no_state(app), "muted"), width)
    elif state.error:
        lines += wrap(styled(state.error, "warning"), width)
    elif not state.is_galera:
        lines += wrap(styled("It answers, but it is not a Galera node.", "warning"), width)
    else:
        lines += flow(_facts(app, member, state), width, gap=2)
    if member.checks:
        limit = app.cluster.definition.max_behind if app.cluster else 0
        marks = [_mark(check, limit) for check in member.checks[-40:]]
        legend = ", ".join(f"{mark} {_LEGEND[mark]}" for mark in sorted({mark for mark, _ in marks} - {"."}))
        lines.append([("  checks ", "muted"), *marks, (f"  ({legend or 'all passed'})", "muted")])
    return lines


def _why_no_state(app: "App") -> str:
    if app.feed.mode:
        return "The recording does not hold this node's own state."
    if app.settings.node_login:
        return "Asking the node for its own state..."
    return "Give a node login (--node-user) to see the node's own state."


def _mark(check: Check, max_behind: int) -> Span:
    if check.facts is None:
        return "x", "critical"
    fit = judge_facts(check.facts, max_behind).health in (Health.WRITABLE, Health.READ_ONLY)
    return (".", "good") if fit else ("!", "warning")


def _facts(app: "App", member: Member, state: NodeState) -> Iterator[Line]:
    values, mark = state.values, "~" * app.simulated

    def fact(label: str, value: object, bad: bool = False) -> Line:
        return [(f"{label} ", "muted"), (str(value), "warning bold" if bad else "")]

    if (old := app.snapshot.at - state.frame.at) > _OLD:
        yield styled(f"As of {age(old)} ago:", "warning bold")
    word, status = values.get("wsrep_local_state_comment", "?"), values.get("wsrep_cluster_status", "?")
    peers = [other.state for other in app.cluster.members if other.state] if app.cluster else []
    foreign = any(peer.uuid and peer.uuid != state.uuid for peer in peers)
    yield fact("state", word, word != "Synced")
    yield fact("cluster", f"{status}, size {values.get('wsrep_cluster_size', '?')}", status != "Primary")
    yield fact("UUID", (state.uuid or "?") if foreign else (state.uuid or "?")[:8], foreign)
    for label, name in _SWITCHES:
        if name in values:
            yield fact(label, values[name], state.flag(name))
    yield fact("lag", f"{mark}{member.lag}")
    queues = state.count("wsrep_local_recv_queue"), state.count("wsrep_local_send_queue")
    yield fact("queues", f"{mark}{queues[0]} in, {mark}{queues[1]} out")
    rates = app.history.rates.nodes.get(member.address)
    yield fact("flow control", f"{mark}{rates.paused:.0%}" if rates else "-", bool(rates and rates.paused >= 0.01))
    lately = f" ({rate(rates.cert_failures)}/s)" if rates and rates.cert_failures else ""
    yield fact("cert failures", f"{mark}{state.count('wsrep_local_cert_failures')}{lately}", bool(lately))
    yield fact("version", values.get("version", "?"))
