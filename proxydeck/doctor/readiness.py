"""Whether a switch would succeed at this moment. The answer comes from a real plan for the next standby."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from proxydeck.actions.planning.plan import Context, Options, Plan
from proxydeck.actions.verbs.promote import Promote
from proxydeck.errors import DeckError
from proxydeck.health.finding import Finding, Severity
from proxydeck.model.cluster import Cluster
from proxydeck.model.sessions import Keeping, count
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.text import plural
from proxydeck.rules import temporary_settings


class Outlook(Enum):
    READY = "ready"
    UNCERTAIN = "uncertain"
    BLOCKED = "blocked"


class Readiness(NamedTuple):
    outlook: Outlook
    # A sentence that fits on one line.
    text: str


def readiness(snapshot: Snapshot, cluster: Cluster, findings: Sequence[Finding]) -> Readiness | None:
    """Whether a switch would succeed. None if the sessions have not been read, or nothing elects a standby."""
    if not snapshot.answering or any(proxy.why_not(catalog.SESSIONS) for proxy in snapshot.answering):
        return None
    if cluster.definition not in snapshot.proxy.elections():
        return None
    if any(finding.code in ("staged-rows", "switch-leftovers") for finding in findings):
        return Readiness(Outlook.BLOCKED, "A switch would be refused: an action is under way, or needs `recover`.")
    next_writer = next((member for member in cluster.members if member.next_in_line), None)
    if next_writer is None:
        return Readiness(Outlook.UNCERTAIN, "There is no standby to switch to.")
    try:
        plan = Promote(str(next_writer.address)).plan(Context(snapshot, Options(str(cluster.definition.writer))))
    except DeckError:
        return None
    switch = f"A switch to {next_writer.name or next_writer.address}"
    if guards := [guard.name for guard in plan.guards if guard.name != "read-only"]:
        return Readiness(Outlook.BLOCKED, f"{switch} would be refused: {_refusal(plan, guards[0])}.")
    return _given_the_sessions(snapshot, plan, findings, switch)


def _given_the_sessions(snapshot: Snapshot, plan: Plan, findings: Sequence[Finding], switch: str) -> Readiness:
    """The outlook of a switch that no guard refuses."""
    if any(finding.code == "driver-pins" and finding.severity is Severity.WARNING for finding in findings):
        return Readiness(Outlook.UNCERTAIN, f"{switch} may be refused: a driver pins its sessions.")
    if any(finding.code == "pinned-sessions" and finding.severity is Severity.INFO for finding in findings):
        return Readiness(Outlook.UNCERTAIN, f"{switch} would go through, unless unlisted sessions are pinned.")
    waited_for = (session for session in plan.blockers if not session.moves_by_itself)
    if busy := [session for session in waited_for if session.kind is Keeping.WARNING or not session.may_keep_insert_id]:
        return Readiness(Outlook.UNCERTAIN, f"{switch} would first wait for {plural(count(busy), 'session')}.")
    if temporary_settings.delays_of(plan.temporary) and snapshot.programs is None:
        # A recording does not have the nodes' stored programs.
        return Readiness(Outlook.UNCERTAIN, f"{switch} would go through, unless a trigger or routine reads insert ids.")
    if temporary_settings.delays_of(plan.temporary):
        return Readiness(
            Outlook.READY,
            f"{switch} would go through, but may first wait a few seconds for sessions that have just inserted a row.",
        )
    return Readiness(Outlook.READY, f"{switch} would go through now.")


def _refusal(plan: Plan, guard: str) -> str:
    if guard in ("pinned-sessions", "multiplexing-off"):
        return plural(count(session for session in plan.blockers if session.pinned), "pinned session")
    return f"guard {guard}"
