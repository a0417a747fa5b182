"""Everything that keeps `status --check` from passing, and how serious each thing is."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from proxydeck.model import layers
from proxydeck.model.cluster import Cluster, Condition, Member
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import plural
from proxydeck.observe.service import ServiceWatch
from proxydeck.observe.symptoms import Service

_NO_SERVERS = "This proxy has no servers. `proxydeck setup` adds a Galera cluster, and `proxydeck add` a server."


class Problem(NamedTuple):
    text: str
    # Whether clients are not being served, or their data is at risk.
    is_critical: bool


def no_servers(proxy: Proxy) -> str:
    return layers.only_pgsql(proxy) or _NO_SERVERS


def that_matter(snapshot: Snapshot, clusters: Sequence[Cluster]) -> list[Cluster]:
    return [each for each in clusters if len(clusters) == 1 or snapshot.matters(each)]


def find_problems(snapshot: Snapshot, watch: ServiceWatch, clusters: Sequence[Cluster]) -> list[Problem]:
    found = [Problem(f"Proxy {proxy.address} does not answer.", True) for proxy in snapshot.proxies if proxy.error]
    if reason := snapshot.proxy.why_no_definitions:
        found.append(Problem(f"Roles cannot be shown: {reason}. `proxydeck hostgroups` shows the rows.", False))
    elif not clusters:
        found.append(Problem(no_servers(snapshot.proxy), not layers.only_pgsql(snapshot.proxy)))
    for cluster in that_matter(snapshot, clusters):
        name, service = cluster.definition.name, watch.of(cluster)
        if service.condition is not Condition.HEALTHY:
            text = f"{name}: {service.condition}, {cluster.summary}. {service.explanation}".rstrip()
            found.append(Problem(text, service.condition.is_critical))
        found += _on_other_proxies(snapshot, cluster)
    return found


def worst_service(snapshot: Snapshot, watch: ServiceWatch, cluster: Cluster) -> Service:
    """The cluster's condition on the proxy where it is worst."""
    services = [watch.of(cluster), *(watch.of(view) for _, view in snapshot.views_of(cluster))]
    return min(services, key=lambda service: service.condition.order)


def stray_writes(member: Member) -> str:
    """`status --check` passes in spite of these, but monitoring warns of them."""
    return f"{member.called} is not the writer, but {plural(member.left_behind, 'session')} can write there."


def _on_other_proxies(snapshot: Snapshot, cluster: Cluster) -> Iterator[Problem]:
    name = cluster.definition.name
    for condition, summary in {view.condition: view.summary for _, view in snapshot.views_of(cluster)}.items():
        if condition not in (Condition.HEALTHY, cluster.condition):
            yield Problem(f"{name}: {condition}, {summary}.", condition.is_critical)
    for proxy in snapshot.answering:
        if not proxy.why_no_definitions and snapshot.cluster_on(proxy, cluster.definition.writer) is None:
            yield Problem(f"{name}: proxy {proxy.address} has no such cluster.", False)
    if snapshot.disagree(cluster):
        yield Problem(f"{name}: the proxies disagree on the writer.", True)
