"""An assessment as named troubles of each proxy and each cluster. `alerts.py` decides when to tell anybody."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from proxydeck.health.assessment import Assessment, ClusterHealth, ProxyHealth
from proxydeck.health.finding import Finding, Severity
from proxydeck.health.registry import IMPAIRED
from proxydeck.model.condition import Condition

# The name of the one trouble that is critical: clients are not being served, or their data is at risk.
OUTAGE = "outage"
# The names of the other troubles, by the code of their finding. They are stored, so they must stay as they are.
_NAMES = {
    "not-serving": "{node}",
    "old-writer-in-use": "writes on {node}",
    "cluster-missing": "proxy {value}",
    IMPAIRED: "impaired {value}",
}


class Standing(NamedTuple):
    """How one proxy, or one cluster, is doing."""

    # As `status` names it in JSON.
    condition: str
    # A sentence for each trouble, the worst first. The trouble of a node is named by its address.
    troubles: Mapping[str, str]
    proxy: str
    cluster: str | None = None
    writer_hostgroup: int | None = None
    writers: tuple[str, ...] = ()
    # The drained nodes that are not in working order, as in `troubles`. That is trouble only if it goes on for long.
    in_maintenance: Mapping[str, str] = MappingProxyType({})

    @property
    def subject(self) -> str:
        return f"proxy {self.proxy}" if self.writer_hostgroup is None else f"hostgroup {self.writer_hostgroup}"


def standings(assessment: Assessment, known: Mapping[int, str]) -> Iterator[Standing]:
    """`known` has the names of the clusters that were there before. One whose state cannot be told is left out."""
    yield from (_of_proxy(each, known) for each in assessment.proxies)
    proxies = [proxy for proxy in assessment.snapshot.answering if proxy.definitions()]
    if not proxies:
        return
    yield from map(_of_cluster, assessment.that_matter())
    for group in known.keys() - assessment.clusters.keys():
        lost = {OUTAGE: f"Clients are still sent to hostgroup {group}, which has no server."}
        is_needed = any(proxy.is_in_use(group) for proxy in proxies)
        condition = Condition.NO_SERVER.key if is_needed else "removed"
        yield Standing(condition, lost if is_needed else {}, str(proxies[0].address), known[group], group)


def _of_proxy(health: ProxyHealth, known: Mapping[int, str]) -> Standing:
    condition, address = health.condition, str(health.proxy.address)
    # A hostgroup that used to be a cluster has an incident of its own.
    is_told = bool(health.findings) and {finding.value for finding in health.findings} <= set(map(str, known))
    if is_told or condition is Condition.HEALTHY:
        return Standing(Condition.HEALTHY.key, {}, address)
    return Standing(condition.key, {OUTAGE if condition.is_critical else condition.key: health.service.cause}, address)


def _of_cluster(health: ClusterHealth) -> Standing:
    cluster = health.cluster
    troubles = {OUTAGE: health.explanation or f"{cluster.summary}."} if health.condition.is_critical else {}
    troubles |= {_name(finding): finding.message for finding in health.findings if _is_lesser_trouble(finding, health)}
    down = (m for m in cluster.members if m.drained and (m.failed_check or not m.role.present))
    maintenance = {f"drained {m.address}": f"{m.called}: drained, and still out ({m.state_word})." for m in down}
    name, group, writers = cluster.definition.name, cluster.definition.writer, tuple(map(str, cluster.writers))
    return Standing(health.condition.key, troubles, str(health.proxy.address), name, group, writers, maintenance)


def _is_lesser_trouble(finding: Finding, health: ClusterHealth) -> bool:
    """What was done on purpose, such as a drain, is no trouble. The checks of a node that is out stop too."""
    follows = finding.condition is Condition.UNMONITORED and health.condition is not Condition.UNMONITORED
    return not (finding.condition.is_critical or finding.severity is Severity.INFO or follows)


def _name(finding: Finding) -> str:
    return _NAMES.get(finding.code, finding.code).format(node=finding.node, value=finding.value)
