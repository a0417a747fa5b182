"""What is wrong with each proxy and each cluster in one snapshot. `alerts.py` decides when to tell anybody."""

from collections.abc import Collection, Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from proxydeck.model import layers
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Condition, Member
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe import causes, problems
from proxydeck.observe.service import ServiceWatch

# The name of the one trouble that is critical: clients are not being served, or their data is at risk.
OUTAGE = "outage"


class Standing(NamedTuple):
    """How one proxy, or one cluster, is doing."""

    # As `status` names it in JSON. A proxy is healthy, no_answer, no_servers or unreadable.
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


def standings(snapshot: Snapshot, watch: ServiceWatch, known: Mapping[int, str]) -> Iterator[Standing]:
    """`known` has the names of the clusters that were there before. One whose state cannot be told is left out."""
    yield from map(_of_proxy, snapshot.proxies)
    proxies = [proxy for proxy in snapshot.answering if snapshot.clusters_of(proxy)]
    if not proxies:
        return
    usable = snapshot if len(proxies) == len(snapshot.proxies) else snapshot.of_proxies([p.address for p in proxies])
    clusters = {c.definition.writer: c for proxy in reversed(usable.proxies) for c in usable.clusters_of(proxy)}
    for cluster in problems.that_matter(usable, list(clusters.values())):
        yield _of_cluster(usable, watch, cluster)
    for group in known.keys() - clusters.keys():
        lost = {OUTAGE: f"Clients are still sent to hostgroup {group}, which has no server."}
        is_needed = any(proxy.is_in_use(group) for proxy in proxies)
        condition = "no_server" if is_needed else "removed"
        yield Standing(condition, lost if is_needed else {}, str(usable.proxy.address), known[group], group)


def _of_proxy(proxy: Proxy) -> Standing:
    address = str(proxy.address)
    if proxy.error:
        return Standing("no_answer", {OUTAGE: proxy.error}, address)
    if reason := proxy.why_no_definitions:
        return Standing("unreadable", {"unreadable": f"Its clusters cannot be watched: {reason}."}, address)
    if not proxy.definitions() and (only_pgsql := layers.only_pgsql(proxy)):
        return Standing("unreadable", {"unreadable": only_pgsql}, address)
    if not proxy.definitions():
        return Standing("no_servers", {OUTAGE: "It has no servers at runtime."}, address)
    return Standing("healthy", {}, address)


def _of_cluster(snapshot: Snapshot, watch: ServiceWatch, cluster: Cluster) -> Standing:
    service, views = problems.worst_service(snapshot, watch, cluster), snapshot.views_of(cluster)
    proxy, worst = min(views, key=lambda pair: pair[1].condition.order)
    troubles = {}
    if service.condition.is_critical:
        troubles[OUTAGE] = service.explanation or f"{worst.summary}."
    elif snapshot.disagree(cluster):
        troubles[OUTAGE] = "The proxies disagree on the writer."
    for _, view in views:
        troubles |= {str(m.address): f"{m.called}: {_trouble(m)}." for m in _in_trouble(view)}
    for _, member in snapshot.left_behind(cluster):
        troubles[f"writes on {member.address}"] = problems.stray_writes(member)
    if service.condition is Condition.UNMONITORED:
        troubles["unmonitored"] = service.explanation or "ProxySQL would not notice that a node has failed."
    for other in snapshot.proxies:
        if snapshot.cluster_on(other, cluster.definition.writer) is None:
            troubles[f"proxy {other.address}"] = f"Proxy {other.address} has no such cluster."
    definition, writers = cluster.definition, tuple(map(str, worst.writers))
    condition = service.condition.name.lower()
    down = (m for m in cluster.members if m.drained and (m.failed_check or not m.role.present))
    maintenance = {f"drained {m.address}": f"{m.called}: drained, and still out ({m.state_word})." for m in down}
    return Standing(condition, troubles, str(proxy.address), definition.name, definition.writer, writers, maintenance)


def _in_trouble(cluster: Cluster) -> Collection[Member]:
    """A drained node is out on purpose."""
    serving: set[Address] = {member.address for member in cluster.serving}
    return [m for m in cluster.members if not m.drained and (m.address not in serving or m.why_unfit)]


def _trouble(member: Member) -> str:
    return member.why_unusable or member.why_unfit or f"{member.role} ({causes.trouble_of(member)})"
