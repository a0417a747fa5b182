"""The doctor's findings that the state after a plan has, and the present one has not."""

from collections.abc import Collection

from proxydeck.actions.review.transition import Remarks
from proxydeck.health import examine
from proxydeck.health.checks import all_checks
from proxydeck.health.checks.coverage import ABOUT_A_NODE
from proxydeck.health.finding import Finding, Severity
from proxydeck.health.registry import Need, proxy_check
from proxydeck.model.edits import Guard
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.columns import RULES, USERS

# The guard for each finding that means harm to clients. Any other that causes a critical condition is `no-service`.
_GUARDS = {
    "no-writer": "last-writer",
    "empty-reader-hostgroup": "last-reader",
    "node-unusable": "last-reader",
    "no-server": "last-server",
    "route-to-empty": "empty-hostgroup",
    "route-to-offline": "empty-hostgroup",
    "route-to-backup": "empty-hostgroup",
    "proxies-disagree": "proxies-differ",
}
_WRONG_RESULTS = {"split-transactions": "split-unsafe", "wrong-reads": "split-unsafe"}
# The plan's own guards that say why clients would get no server.
_EXPLAINING = ("last-", "target-", "empty-hostgroup", "proxies-differ", "inactive-definition", "other-hostgroups")
# The plan itself says which nodes go out of service. The monitor's later checks, and what is saved, are not predicted.
_UNPREDICTED = {*ABOUT_A_NODE, "not-serving", "unmonitored", "checks-stale", "not-loaded"} - {"node-unusable"}
_CHECKS = all_checks()
_CODES = {
    code for code, check in _CHECKS.items() if {Need.MEMORY, *Need.DISK}.isdisjoint(check.needs) or check.vital
} - _UNPREDICTED
_CAN_REFUSE = {code for code in _CODES if _CHECKS[code].vital or code in _WRONG_RESULTS}
# These go through all users and rules, which takes long on a large proxy, and have nothing to say about a switch.
_ONLY_OF_ROUTING = {"stale-reads"} | {
    check.code for check in proxy_check if not check.vital and not {*Need.ROUTES, RULES, USERS}.isdisjoint(check.needs)
}


def remarks(before: Snapshot, after: Snapshot, guards: Collection[str], *, warns: bool) -> Remarks:
    """`guards` has the names of those that object to the plan already."""
    codes = _CODES if warns else _CAN_REFUSE
    if all(map(_has_same_routing, before.answering, after.answering)):
        codes = codes - _ONLY_OF_ROUTING
    found = [each for each in examine.findings(after, codes) if each.severity is not Severity.INFO]
    old = examine.findings(before, {each.code for each in found}) if found else []
    is_explained = any(name.startswith(_EXPLAINING) for name in guards)
    for finding in found:
        if any(_is_same(finding, each) for each in old):
            continue
        message = f"Afterwards: {finding.message} {finding.cost}"
        if finding.code in _WRONG_RESULTS:
            yield Guard(_WRONG_RESULTS[finding.code], message)
        elif not _stops_clients(finding, before):
            yield f"WARNING ({finding.code}): {message}"
        elif not is_explained:
            yield Guard(_guard_for(finding, after), message)


def _guard_for(finding: Finding, after: Snapshot) -> str:
    name = _GUARDS.get(finding.code, "no-service")
    plain = {cluster.definition.writer for cluster in after.clusters if not cluster.definition.has_writer}
    return "last-server" if name == "last-reader" and finding.cluster in plain else name


def _has_same_routing(before: Proxy, after: Proxy) -> bool:
    return all(before.table(name) is after.table(name) for name in (*Need.ROUTES, Need.VARIABLES))


def _is_same(new: Finding, old: Finding) -> bool:
    subject = (new.code, new.cluster, new.node) == (old.code, old.cluster, old.node)
    # In a cluster's outage the value is only what the fix would set. Elsewhere it may name a user or a hostgroup.
    has_same_value = new.value == old.value or (new.condition.is_critical and new.cluster is not None)
    return (
        subject and has_same_value and new.severity.order >= old.severity.order and set(new.proxies) <= set(old.proxies)
    )


def _stops_clients(finding: Finding, before: Snapshot) -> bool:
    is_unused = finding.code == "no-server" and not any(p.is_in_use(finding.cluster or 0) for p in before.answering)
    return finding.condition.is_critical and not is_unused
