"""One verdict over all proxies. The header, `status`, the metrics, the alerts and the doctor only show it.

A condition is not judged apart from the findings: it is the worst condition that any of them causes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from typing import NamedTuple

from proxydeck.frozen import frozen
from proxydeck.health import examine
from proxydeck.health.finding import Finding, Gap, Severity
from proxydeck.model import layers
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster
from proxydeck.model.condition import Condition
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing
from proxydeck.observe import causes
from proxydeck.observe.service import ServiceWatch
from proxydeck.observe.symptoms import Service

_NO_SERVERS = "This proxy has no servers. `proxydeck setup` adds a Galera cluster, and `proxydeck add` a server."
_FINE = Service(Condition.HEALTHY)
# A drained node may be down for this many seconds. After that, a restart has probably failed or been forgotten.
LONGEST_MAINTENANCE = 1800


class ProxyHealth(NamedTuple):
    """How a proxy is doing, apart from its clusters."""

    proxy: Proxy
    service: Service
    # The findings that cause a condition, the worst first.
    findings: Sequence[Finding] = ()

    @property
    def condition(self) -> Condition:
        return self.service.condition


class ClusterHealth(NamedTuple):
    """How a cluster is doing. `proxy` is the one on which it is worst, and `cluster` is as that proxy routes it."""

    proxy: Proxy
    cluster: Cluster
    service: Service
    findings: Sequence[Finding]
    by_proxy: Mapping[Address, Condition]
    # The checks that could have caused a condition, and could not decide.
    gaps: Sequence[Gap]

    @property
    def condition(self) -> Condition:
        return self.service.condition

    @property
    def not_examined(self) -> list[str]:
        return sorted({code for gap in self.gaps for code in gap.codes})

    @property
    def is_only_drained(self) -> bool:
        """Whether nothing is amiss but that nodes have been drained."""
        drained = {member.address for member in self.cluster.members if member.drained}
        is_planned = all(each.severity is Severity.INFO and each.node in drained for each in self.findings)
        return self.condition is Condition.DEGRADED and is_planned

    @property
    def explanation(self) -> str:
        """The symptom and its cause. It names the proxies if some are better off than others."""
        worst = sorted(address for address, own in self.by_proxy.items() if own is self.condition)
        where = f"On {listing(worst)}." if len(worst) < len(self.by_proxy) else ""
        drained = listing(member.called for member in self.cluster.members if member.drained)
        planned = f"Drained for maintenance: {drained}." if self.is_only_drained else ""
        return " ".join(filter(None, (planned, self.service.explanation, where)))


class Problem(NamedTuple):
    """One reason why all is not healthy."""

    condition: Condition
    text: str
    # None for a problem of a proxy.
    cluster: ClusterHealth | None = None


@frozen(eq=False)
class Assessment:
    """The conditions are cheap enough for every refresh. `report` also runs the costly checks."""

    snapshot: Snapshot
    # This has been given the snapshots up to this one, and so knows what the clients experience.
    watch: ServiceWatch = field(default_factory=ServiceWatch)
    silence: frozenset[str] = frozenset()

    def report(self, cluster: str | int | None = None) -> examine.Report:
        return examine.report(self.snapshot, self.silence, cluster, self.watch)

    @cached_property
    def proxies(self) -> Sequence[ProxyHealth]:
        return [self.of_proxy(proxy) for proxy in self.snapshot.proxies]

    @cached_property
    def clusters(self) -> Mapping[int, ClusterHealth]:
        """Every cluster that any proxy has, by its writer hostgroup."""
        return {each.definition.writer: self._of_cluster(each) for each in self.snapshot.every_cluster}

    def of(self, cluster: Cluster) -> ClusterHealth:
        return self.clusters[cluster.definition.writer]

    def select(self, name: str | None = None) -> list[ClusterHealth]:
        """All clusters, or the one that is named by its writer hostgroup or its comment."""
        return list(map(self.of, self.snapshot.select(name, self.snapshot.every_cluster)))

    def that_matter(self, name: str | None = None) -> list[ClusterHealth]:
        """Like `select`, but without the hostgroups in which servers are only parked."""
        chosen = self.select(name)
        return [each for each in chosen if len(chosen) == 1 or self.snapshot.matters(each.cluster)]

    def problems(self, name: str | None = None) -> list[Problem]:
        """What is not healthy about the proxies, and about the cluster of that name or all. The worst comes first."""
        found = (each for each in self._all_verdicts(name) if each.condition is not Condition.HEALTHY)
        return sorted(found, key=lambda problem: (problem.condition.order, problem.text))

    def _all_verdicts(self, name: str | None) -> Iterator[Problem]:
        for proxy, service, _ in self.proxies:
            if proxy.error:
                yield Problem(service.condition, f"Proxy {proxy.address} does not answer.")
            else:
                yield Problem(service.condition, f"{proxy.address}: " * (len(self.proxies) > 1) + service.explanation)
        for each in self.that_matter(name):
            text = f"{each.cluster.definition.name}: {each.condition}, {each.cluster.summary}. {each.explanation}"
            yield Problem(each.condition, text.rstrip(), each)

    @cached_property
    def _vital(self) -> examine.CheckResults:
        return examine.causing_conditions(self.snapshot, self.silence, self.watch)

    @cached_property
    def _findings(self) -> Mapping[int | None, Sequence[Finding]]:
        """The findings that cause a condition, by cluster and the worst first. None stands for a whole proxy."""
        found: dict[int | None, list[Finding]] = {}
        causing = self._vital.findings
        for finding in sorted(causing, key=lambda each: (each.condition.order, not _service(each).explanation)):
            found.setdefault(finding.cluster, []).append(finding)
        return found

    def of_proxy(self, proxy: Proxy) -> ProxyHealth:
        if proxy.error:
            return ProxyHealth(proxy, Service(Condition.NO_ANSWER, cause=proxy.error))
        if reason := proxy.why_no_definitions:
            cause = f"Roles cannot be shown: {reason}. `proxydeck hostgroups` shows the rows."
            return ProxyHealth(proxy, Service(Condition.UNREADABLE, cause=cause))
        if not proxy.definitions():
            only_pgsql = layers.only_pgsql(proxy)
            condition = Condition.UNREADABLE if only_pgsql else Condition.NO_SERVERS
            return ProxyHealth(proxy, Service(condition, cause=only_pgsql or _NO_SERVERS))
        findings = [finding for finding in self._findings.get(None, ()) if proxy.address in finding.proxies]
        return ProxyHealth(proxy, next(map(_service, findings), _FINE), findings)

    def _of_cluster(self, cluster: Cluster) -> ClusterHealth:
        findings = self._findings.get(cluster.definition.writer, ())
        # While no proxy answers, the last reading stands for them.
        views = self.snapshot.views_of(cluster) or [(self.snapshot.proxy, cluster)]
        services = {
            proxy.address: next((_service(each) for each in findings if proxy.address in each.proxies), _FINE)
            for proxy, _ in views
        }
        proxy, view = min(views, key=lambda pair: (services[pair[0].address].condition.order, _rank(pair[1])))
        service, felt = services[proxy.address], self.watch.felt_in(cluster)
        if view.is_pausing and not service.condition.is_critical:
            service = Service(service.condition, cause=causes.PAUSED)
        elif felt and not (service.condition.order <= Condition.IMPAIRED.order and service.explanation):
            # Clients may be slow without any alarm, and that says more than which node is out.
            service = felt._replace(condition=service.condition)
        gaps = [gap for gap in self._vital.gaps if gap.cluster in (None, cluster.definition.writer)]
        return ClusterHealth(proxy, view, service, findings, {a: each.condition for a, each in services.items()}, gaps)


def _rank(view: Cluster) -> tuple[object, ...]:
    """Of the views with the same condition, the fullest is shown. The order of the proxies does not matter."""
    return -len(view.members), sorted((member.address, member.role.value, member.weight) for member in view.members)


def _service(finding: Finding) -> Service:
    return finding.service or _FINE
