"""The lines under a cluster's nodes: what to do or whether a switch would go through, and who is left behind."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from proxydeck.model.cluster import Cluster
from proxydeck.model.condition import Condition
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing, plural
from proxydeck.observe.causes import CauseKind
from proxydeck.topology import operations_of
from proxydeck.tui.state import State
from proxydeck.tui.text import Line, styled, wrap

if TYPE_CHECKING:
    from proxydeck.doctor.readiness import Readiness

_STYLES = {"ready": "good", "uncertain": "muted", "blocked": "warning"}


def switch_lines(
    snapshot: Snapshot, cluster: Cluster, outlooks: Mapping[int, "Readiness | None"], advice: str, width: int
) -> list[Line]:
    lines = wrap(styled(advice, "accent"), width) if advice else []
    if left := [member for _, member in snapshot.left_behind(cluster)]:
        nodes = listing(dict.fromkeys(member.name or member.address for member in left))
        sessions = plural(sum(member.left_behind for member in left), "session")
        lines += wrap(
            styled(f"Still on the old writer {nodes}: {sessions}, whose writes can conflict.", "warning bold"), width
        )
    if readiness := outlooks.get(cluster.definition.writer):
        lines += wrap(styled(readiness.text, _STYLES[readiness.outlook.value]), width)
    return lines


def next_step(state: State, cluster: Cluster) -> str:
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
