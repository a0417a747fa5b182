"""Which findings follow from others. The cause is put first, and what it explains is left out."""

from collections.abc import Sequence
from dataclasses import replace

from proxydeck.health.finding import Finding, Severity
from proxydeck.observe.causes import CauseKind

_SYMPTOMS = ("clients-stalled", "clients-failing")
_WAITING = ("pool-full", "connection-timeouts", "long-transactions")
_NO_SERVICE = (
    *_SYMPTOMS, *_WAITING, "no-writer", "last-resort-writer", "no-standby", "failback-pending", "drained-next-in-line",
    "node-out", "node-drained", "empty-reader-hostgroup", "last-reader", "checks-stale", "checks-timing-out",
    "checks-slow", "checks-flapping", "new-connections-failing", "old-writer-in-use", "pinned-sessions",
    "flow-control", "quorum-at-risk", "route-to-backup",
)  # fmt: skip
# Each cause, and what it explains in its cluster. A cause stands above those that it can explain.
_EXPLAINS = {
    "all-nodes-down": _NO_SERVICE,
    "no-quorum": (*_NO_SERVICE, "non-primary"),
    "group-no-majority": (*_NO_SERVICE, "server-down"),
    "server-down": (*_SYMPTOMS, "route-to-empty", "connection-timeouts"),
    "monitor-login": (*_SYMPTOMS, "no-writer", "no-standby", "empty-reader-hostgroup", "connection-timeouts"),
    "writer-weight-zero": (*_SYMPTOMS, "no-writer", "connection-timeouts"),
    "node-unusable": (*_SYMPTOMS, "no-writer", *_WAITING, "pool-above-node-limit"),
    "replication-lag-limit": (*_SYMPTOMS, "no-writer", "connection-timeouts"),
    "no-writer": (*_SYMPTOMS, *_WAITING, "no-standby"),
    "lock-waits": (*_WAITING, "flow-control"),
    "flow-control": _WAITING,
    "node-limit": ("new-connections-failing", "connection-timeouts"),
    "pool-full": ("connection-timeouts",),
    "empty-reader-hostgroup": ("connection-timeouts",),
    "route-to-empty": ("connection-timeouts",),
    "leaked-state": ("unknown-program",),
}
# The findings that say more about each cause of a symptom than the symptom's own finding does.
_CODES_OF_CAUSES = {
    CauseKind.LOCK: ("lock-waits",),
    CauseKind.FLOW_CONTROL: ("flow-control",),
    CauseKind.FULL_POOL: ("pool-full",),
    CauseKind.NO_SERVER: ("empty-reader-hostgroup", "route-to-empty", "route-to-offline", "route-to-backup"),
    CauseKind.FULL_NODE: ("node-limit",),
    CauseKind.NO_CONNECTION: ("route-to-empty", "route-to-offline", "empty-reader-hostgroup", "node-user-limit"),
    CauseKind.LOCKED_TO_HOSTGROUP: ("hostgroup-locked",),
    CauseKind.WRONG_PASSWORD: ("logins-refused",),
    CauseKind.CLIENT_LIMIT: ("client-limit",),
    CauseKind.USER_LIMIT: ("user-limit",),
    CauseKind.BLOCKED_HOST: ("host-blocked",),
}
# With these causes, the symptom's own finding is the root, and those who have locks are victims too.
_STOP_EVERYTHING = (CauseKind.SCHEMA_CHANGE, CauseKind.SILENT_NODE)


def by_root_cause(findings: Sequence[Finding]) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
    """The findings to show, and those that they explain. `findings` are in order of severity."""
    found = list(findings)
    for place, symptom in enumerate(findings):
        if symptom.code in _SYMPTOMS:
            _merge_with_cause(found, place)
    for code, effects in _EXPLAINS.items():
        for cause in [finding for finding in found if finding.code == code and not finding.explained_by]:
            found = _explained(found, cause, effects)
    causes = {*_SYMPTOMS, *(finding.explained_by for finding in found)}
    shown = (finding for finding in found if not finding.explained_by)
    return (
        tuple(sorted(shown, key=lambda finding: (finding.severity.order, finding.code not in causes))),
        tuple(finding for finding in found if finding.explained_by),
    )


def _merge_with_cause(found: list[Finding], place: int) -> None:
    """Make the finding about a symptom's cause critical, and have it tell the symptom too."""
    symptom = found[place]
    assert symptom.service
    if symptom.service.kind in _STOP_EVERYTHING:
        found[:] = _explained(found, symptom, ("lock-waits", "flow-control", "checks-timing-out", *_WAITING))
    codes, felt = _CODES_OF_CAUSES.get(symptom.service.kind, ()), symptom.service.symptom
    own = (i for i, each in enumerate(found) if each.code in codes and _is_about(each, symptom))
    if (index := next(own, None)) is not None:
        cause = found[index]
        message = cause.message if felt in cause.message else f"{cause.message} {felt}"
        found[index] = replace(cause, severity=Severity.CRITICAL, message=message)
        found[place] = replace(symptom, explained_by=cause.code)
        if cause.code in ("lock-waits", "flow-control"):
            # Once commits have stopped, the sessions that have locks on other nodes are victims too.
            for other, each in enumerate(found):
                if each.code == "lock-waits" and each.node != cause.node and _follows(each, found[index]):
                    found[other] = replace(each, explained_by=cause.code)


def _explained(found: Sequence[Finding], cause: Finding, effects: Sequence[str]) -> list[Finding]:
    return [replace(f, explained_by=cause.code) if f.code in effects and _follows(f, cause) else f for f in found]


def _is_about(finding: Finding, symptom: Finding) -> bool:
    node = symptom.service.node if symptom.service else None
    return finding.cluster in (None, symptom.cluster) and node in (None, finding.node)


def _follows(effect: Finding, cause: Finding) -> bool:
    """A cause hides nothing that is more serious than itself, or that is also on a proxy where it is not."""
    return (
        not effect.explained_by
        and (effect.cluster in (None, cause.cluster) or cause.cluster is None)
        and cause.severity.order <= effect.severity.order
        and set(effect.proxies) <= set(cause.proxies)
    )
