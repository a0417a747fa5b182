"""Running every check on a snapshot. Nothing here connects to anything."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from proxydeck.health.checks import all_checks, vital_checks
from proxydeck.health.finding import Evidence, Finding, Gap, Severity, Undecided
from proxydeck.health.registry import IMPAIRED, ClusterScope, DoctorCheck, Need, ProxyScope, cluster_check, proxy_check
from proxydeck.health.root_causes import by_root_cause
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing, plural, some
from proxydeck.observe.activity import Activity
from proxydeck.observe.service import ServiceWatch


class CheckResults(NamedTuple):
    findings: Sequence[Finding]
    # Where a check ran, and could not decide.
    gaps: Sequence[Gap]


class Report(NamedTuple):
    # Root causes first, and then worst first.
    findings: tuple[Finding, ...]
    # The findings that follow from one of those.
    explained: tuple[Finding, ...]
    silenced: tuple[Finding, ...]
    gaps: tuple[Gap, ...]
    # Warnings about silenced codes that do not belong to any check.
    warnings: tuple[str, ...]

    @property
    def summary(self) -> str:
        counts = Counter(finding.severity for finding in self.findings)
        words = (plural(n, "warning") if s is Severity.WARNING else f"{n} {s}" for s, n in counts.items())
        found = ", ".join(words) or "No finding"
        if self.gaps and counts.keys() <= {Severity.INFO}:
            found += " in what could be examined"
        return f"{found}; {len(self.silenced)} silenced" if self.silenced else found


def report(
    snapshot: Snapshot,
    silence: frozenset[str] = frozenset(),
    cluster: str | int | None = None,
    watch: ServiceWatch | None = None,
) -> Report:
    """The findings, and what could not be examined.

    With `cluster` (a name or a writer hostgroup), it covers only that cluster and what concerns a whole proxy. `watch`
    has been given the snapshots up to this one, and so knows the present rates.
    """
    if isinstance(cluster, str):
        cluster = snapshot.select(cluster, snapshot.every_cluster)[0].definition.writer
    unknown = sorted(code for code in silence.difference(all_checks()) if not code.startswith(f"{IMPAIRED}:"))
    watch = watch or ServiceWatch()
    scopes = _scopes(snapshot, watch, snapshot.answering)
    vital = _run_checks(_vital_scopes(snapshot, watch) if scopes else [], cluster, vital_checks())
    others = _run_checks(scopes, cluster, all_checks().keys() - vital_checks().keys())
    found = _worst_first([*vital.findings, *others.findings], all_checks())
    findings = [finding for finding in found if not _is_covered(finding, found)]
    # Without any rates, every check that needs them is listed anyway.
    unwatched = _unwatched(snapshot, watch) if watch.has_rates else ()
    return Report(
        *by_root_cause([finding for finding in findings if not _is_silenced(finding, silence)]),
        tuple(finding for finding in findings if _is_silenced(finding, silence)),
        (*_gaps(_scopes(snapshot, watch, snapshot.proxies), cluster), *unwatched, *vital.gaps, *others.gaps),
        tuple(f"The settings silence {code!r}, which is not a finding. {suggestion(code)}" for code in unknown),
    )


def causing_conditions(snapshot: Snapshot, silence: frozenset[str], watch: ServiceWatch) -> CheckResults:
    """The findings that cause a condition. This runs only the checks that can give one.

    A finding about where users and rules point may concern no client at all, and an impaired part may be a known case.
    So silencing those lifts their condition.
    """
    vital = vital_checks()
    lifted = {code for code in silence.intersection(vital) if set(Need.ROUTES) <= set(vital[code].needs)}
    lifted |= {code for code in silence if code.partition(":")[0] == IMPAIRED}
    found, gaps = _run_checks(_vital_scopes(snapshot, watch), None, vital)
    gaps = [*gaps, *_unwatched(snapshot, watch)]
    causing = (finding for finding in found if finding.service and not _is_silenced(finding, lifted))
    return CheckResults(_worst_first(causing, vital), [gap for gap in gaps if not lifted.issuperset(gap.codes)])


def _unwatched(snapshot: Snapshot, watch: ServiceWatch) -> Iterator[Gap]:
    if proxies := some(watch.unwatched(snapshot)):
        codes = tuple(code for code, check in vital_checks().items() if Need.RATES in check.needs)
        yield Gap(f"How the clients of {proxies} are served is not known without two readings of the counters.", codes)


def _is_silenced(finding: Finding, silence: Collection[str]) -> bool:
    return finding.code in silence or (finding.code == IMPAIRED and f"{IMPAIRED}:{finding.value}" in silence)


def findings(snapshot: Snapshot, codes: Collection[str]) -> list[Finding]:
    """What those checks find in the snapshot alone, the worst first."""
    checks, scopes = all_checks(), _scopes(snapshot, ServiceWatch(), snapshot.answering)
    found = _run_checks(scopes, None, checks.keys() & codes).findings
    return _worst_first((finding for finding in found if not _is_covered(finding, found)), checks)


def suggestion(code: str) -> str:
    """A hint for somebody who gave an unknown code."""
    import difflib

    close = difflib.get_close_matches(code, all_checks())
    return f"Did you mean {listing(close)}?" if close else "`proxydeck doctor` shows each finding's code."


def _scopes(snapshot: Snapshot, watch: ServiceWatch, proxies: Iterable[Proxy]) -> list[ProxyScope]:
    recent = watch.recent() or Activity(seconds=0)
    return [ProxyScope(snapshot, proxy, watch, recent) for proxy in proxies]


def _vital_scopes(snapshot: Snapshot, watch: ServiceWatch) -> list[ProxyScope]:
    """The pause of a switch is no trouble. While no proxy answers, the last reading gives the last known condition."""
    steady = watch.without_pauses(snapshot)
    return _scopes(steady, watch, steady.answering or [steady.proxy])


def _run_checks(scopes: Iterable[ProxyScope], group: int | None, codes: Collection[str]) -> CheckResults:
    """The results of all proxies. One that several proxies share is listed once."""
    proxies: dict[Finding | Gap, dict[Address, None]] = {}
    for scope in scopes:
        for result in _on_proxy(scope, group, codes):
            proxies.setdefault(result, {})[scope.proxy.address] = None
    findings = [replace(each, proxies=tuple(own)) for each, own in proxies.items() if isinstance(each, Finding)]
    return CheckResults(findings, [each for each in proxies if isinstance(each, Gap)])


def _worst_first(found: Iterable[Finding], codes: Iterable[str]) -> list[Finding]:
    places = {code: place for place, code in enumerate(codes)}
    return sorted(found, key=lambda each: (each.severity.order, places[each.code], each.cluster or 0, each.node or ()))


def _is_covered(finding: Finding, others: Iterable[Finding]) -> bool:
    codes = all_checks()[finding.code].covered_by
    return bool(codes) and any(
        other.code in codes
        and other.cluster in (None, finding.cluster)
        and (finding.node is None or other.node in (None, finding.node))
        and (other.severity is Severity.CRITICAL or finding.severity is not Severity.CRITICAL)
        for other in others
    )


def _on_proxy(whole: ProxyScope, group: int | None, codes: Collection[str]) -> Iterator[Finding | Gap]:
    snapshot, proxy = whole.snapshot, whole.proxy
    for check in _possible(proxy_check, whole, codes):
        results = (_result(check, evidence, whole, None) for evidence in check.look(whole))
        yield from (result for result in results if group is None or result.cluster in (None, group))
    checks = _possible(cluster_check, whole, codes)
    for cluster in _clusters(snapshot, proxy, group):
        scope = ClusterScope(snapshot, proxy, whole.watch, whole.recent, cluster)
        for check in (check for check in checks if cluster.definition.kind in check.kinds):
            yield from (_result(check, evidence, scope, cluster.definition.writer) for evidence in check.look(scope))


def _clusters(snapshot: Snapshot, proxy: Proxy, group: int | None) -> list[Cluster]:
    return [cluster for cluster in snapshot.clusters_of(proxy) if group in (None, cluster.definition.writer)]


def _possible(checks: Iterable[DoctorCheck[Any]], scope: ProxyScope, codes: Collection[str]) -> list[DoctorCheck[Any]]:
    return [check for check in checks if check.code in codes and not _lacking(check, scope)]


def _lacking(check: DoctorCheck[Any], scope: ProxyScope) -> str | None:
    proxy, tables = scope.proxy, (need for need in check.needs if need not in (Need.NODES, Need.RATES))
    reasons = (proxy.why_no_checks if need == Need.CHECK_LOG else proxy.why_not(need) for need in tables)
    has_no_rates = Need.RATES in check.needs and not scope.recent.seconds
    return next(filter(None, reasons), "its counters have not been read twice" if has_no_rates else None)


def _result(
    check: DoctorCheck[Any], evidence: Evidence | Undecided, scope: ProxyScope, cluster: int | None
) -> Finding | Gap:
    if isinstance(evidence, Undecided):
        return Gap(evidence.reason, (check.code,), partial=True, cluster=cluster)
    cluster = evidence.cluster if cluster is None else cluster
    repair = evidence.repair and f"{scope.command_in(cluster, f'doctor --fix {check.code}')} {evidence.repair}."
    return Finding(
        code=check.code,
        severity=evidence.severity or check.severity,
        node=evidence.node,
        message=evidence.message,
        cost=check.cost,
        fix=" ".join(filter(None, (repair, evidence.fix))),
        cluster=cluster,
        fixable=bool(repair),
        value=evidence.value,
        service=evidence.service,
    )


def _gaps(scopes: Iterable[ProxyScope], group: int | None) -> tuple[Gap, ...]:
    gaps: list[Gap] = []
    for scope in scopes:
        snapshot, proxy = scope.snapshot, scope.proxy
        if proxy.error:
            gaps.append(Gap(f"Proxy {proxy.address} does not answer.", tuple(all_checks()), partial=True))
        else:
            gaps += [*_unread_tables(scope), *_unread_nodes(snapshot, _clusters(snapshot, proxy, group))]
    return tuple(dict.fromkeys(gaps))


def _unread_tables(scope: ProxyScope) -> Iterator[Gap]:
    codes: dict[str, list[str]] = {}
    for check in (check for check in all_checks().values() if check.kinds.intersection(scope.proxy.kinds)):
        if reason := _lacking(check, scope):
            codes.setdefault(reason, []).append(check.code)
    for reason, own in codes.items():
        yield Gap(f"Part of {scope.proxy.address} cannot be read: {reason}.", tuple(own))


def _unread_nodes(snapshot: Snapshot, clusters: Iterable[Cluster]) -> Iterator[Gap]:
    codes = tuple(check.code for check in all_checks().values() if Need.NODES in check.needs)
    for cluster in (cluster for cluster in clusters if cluster.members):
        states = [member.state for member in cluster.members if member.state]
        if not snapshot.nodes:
            yield Gap("The nodes were not asked: that takes a node login (--node-user).", codes)
        elif not states:
            yield Gap(f"The nodes of {cluster.definition.name} were not asked.", codes)
        some_answered = any(not state.error for state in states)
        yield from (Gap(state.error, codes, some_answered) for state in states if state.error)
