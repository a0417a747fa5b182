"""Where to look, or what to press, about a cluster's present trouble."""

from proxydeck.model.cluster import Cluster
from proxydeck.model.condition import Condition
from proxydeck.observe.causes import CauseKind
from proxydeck.topology import operations_of
from proxydeck.tui.state import State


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
        return f"{key('locks')} shows who blocks whom." + f" {key('kill')} there ends a session." * (
            not state.read_only
        )
    if service.kind is CauseKind.FULL_POOL:
        return f"{key('open')} shows a node's sessions, and {key('queries')} the busiest queries. {doctor}"
    if service.kind is CauseKind.ERRORS:
        return f"To list the nodes' errors, press {key('view_rules')} and then {key('errors')}."
    if service.kind is CauseKind.SLOW_STATEMENTS:
        return f"{key('queries')} shows which queries take the time, and {key('view_sessions')} those still running."
    if service.condition is Condition.STALLED and service.kind is CauseKind.UNKNOWN:
        return f"{key('view_sessions')} shows what the clients are running, and {key('locks')} the nodes' locks."
    return doctor
