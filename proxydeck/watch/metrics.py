"""The Prometheus metrics of `status` and `watch`. docs/monitoring.md lists them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from proxydeck.clients.pools import pools_of
from proxydeck.doctor.readiness import Outlook, readiness
from proxydeck.health.assessment import Assessment, ClusterHealth
from proxydeck.health.finding import Finding, Severity
from proxydeck.model import drift
from proxydeck.model.cluster import Cluster, Role
from proxydeck.model.condition import OF_CLUSTERS
from proxydeck.model.events import Event
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import printable

PREFIX = "proxydeck_"
# A name that ends in _total is a counter, and the others are gauges.
HELP = {
    "last_poll_timestamp_seconds": "When the proxies were last polled.",
    "problems": "The proxies and clusters that are not healthy. With none, `status --check` passes.",
    "proxy_up": "Whether the proxy's admin port answers.",
    "proxy_unsaved_modules": "Modules whose runtime configuration is not on disk.",
    "clients": "Clients connected to the proxies.",
    "clients_waiting": "Clients that wait for a connection, or have waited long for a statement.",
    "cluster_condition": "1 for the cluster's condition on the proxy where it is worst, and 0 for the others.",
    "cluster_not_examined": "Checks that could change the cluster's condition, and cannot decide.",
    "cluster_nodes": "Nodes in the cluster.",
    "cluster_nodes_serving": "Nodes that are placed to take traffic, and can take it.",
    "cluster_nodes_drained": "Nodes that are drained.",
    "cluster_proxies_disagree": "Whether the proxies have different writers.",
    "switch_readiness": "1 for the outlook of a switch to the next standby, and 0 for the others.",
    "last_writer_change_timestamp_seconds": "When the writer last changed, if that is known.",
    "node_role": "1 for the node's role on a proxy, and 0 for the others.",
    "node_drained": "Whether the node is drained on a proxy.",
    "node_serves_reads": "Whether a proxy sends reads to the node.",
    "node_connections_used": "Connections to the node that are in use, over all proxies.",
    "node_connections_limit": "The limit of those connections, over all proxies.",
    "findings": "The doctor's findings, by severity.",
    "finding": "The doctor's findings, by code.",
    "writer_changes_total": "Changes of writer since watch started. In a failover, the old writer had failed.",
    "recording_up": "Whether watch is writing its recording.",
    "alerts_undelivered_total": "Events that the --on-change command did not take.",
}


class Measurement(NamedTuple):
    name: str
    labels: Mapping[str, object]
    value: float


class Family(NamedTuple):
    """All samples of one metric, ready to be published."""

    name: str
    help: str
    kind: str
    samples: Sequence[tuple[dict[str, str], float]]


def families(samples: Iterable[Measurement]) -> list[Family]:
    by_name: dict[str, list[tuple[dict[str, str], float]]] = {}
    for name, labels, value in samples:
        texts = {label: printable(str(text)) for label, text in labels.items()}
        by_name.setdefault(name, []).append((texts, float(value)))
    return [
        Family(PREFIX + name, HELP[name], "counter" if name.endswith("_total") else "gauge", own)
        for name, own in by_name.items()
    ]


def cluster_labels(cluster: Cluster) -> dict[str, object]:
    # Two clusters can have the same name.
    return {"cluster": cluster.definition.name, "hostgroup": cluster.definition.writer}


def samples(assessment: Assessment, events: Sequence[Event], cluster: str | None = None) -> Iterator[Measurement]:
    """While no proxy answers, nothing is said of the clusters. Their last state would look like the present one."""
    snapshot, watch = assessment.snapshot, assessment.watch
    yield Measurement("last_poll_timestamp_seconds", {}, round(snapshot.at, 3))
    yield from (Measurement("proxy_up", {"proxy": proxy.address}, not proxy.error) for proxy in snapshot.proxies)
    yield Measurement("problems", {}, len(assessment.problems(cluster if snapshot.answering else None)))
    if not snapshot.answering:
        return
    for proxy in snapshot.answering:
        yield Measurement("proxy_unsaved_modules", {"proxy": proxy.address}, len(drift.unsaved(proxy)))
    if watch.totals:
        yield Measurement("clients", {}, watch.totals.clients)
        yield Measurement("clients_waiting", {}, watch.totals.waiting)
    findings = assessment.report(cluster).findings
    yield from _of_findings(findings)
    for health in assessment.that_matter(cluster):
        each = health.cluster
        yield from _of_cluster(snapshot, health, findings)
        yield from _of_nodes(snapshot, each)
        changes = [e.at for e in events if e.cluster == each.definition.writer and e.has_new_writer]
        if changes:
            yield Measurement("last_writer_change_timestamp_seconds", cluster_labels(each), round(max(changes), 3))


def _of_findings(findings: Sequence[Finding]) -> Iterator[Measurement]:
    for severity in Severity:
        yield Measurement("findings", {"severity": severity}, sum(each.severity is severity for each in findings))
    for (code, severity), count in Counter((each.code, each.severity) for each in findings).items():
        yield Measurement("finding", {"code": code, "severity": severity}, count)


def _of_cluster(snapshot: Snapshot, health: ClusterHealth, findings: Sequence[Finding]) -> Iterator[Measurement]:
    cluster, labels = health.cluster, cluster_labels(health.cluster)
    for each in OF_CLUSTERS:
        yield Measurement("cluster_condition", {**labels, "condition": each.key}, each is health.condition)
    yield Measurement("cluster_not_examined", labels, len(health.not_examined))
    yield Measurement("cluster_nodes", labels, len(cluster.members))
    yield Measurement("cluster_nodes_serving", labels, len(cluster.serving))
    yield Measurement("cluster_nodes_drained", labels, sum(member.drained for member in cluster.members))
    yield Measurement("cluster_proxies_disagree", labels, snapshot.disagree(cluster))
    if ready := readiness(snapshot, cluster, findings):
        for outlook in Outlook:
            yield Measurement("switch_readiness", {**labels, "outlook": outlook.value}, outlook is ready.outlook)


def _of_nodes(snapshot: Snapshot, cluster: Cluster) -> Iterator[Measurement]:
    for proxy, view in snapshot.views_of(cluster):
        for member in view.members:
            labels = {**cluster_labels(cluster), "proxy": proxy.address, "node": member.address}
            yield from (Measurement("node_role", {**labels, "role": role}, role is member.role) for role in Role)
            yield Measurement("node_drained", labels, member.drained)
            yield Measurement("node_serves_reads", labels, member.serves_reads)
    for member in cluster.members:
        labels = {**cluster_labels(cluster), "node": member.address}
        yield Measurement("node_connections_used", labels, snapshot.used(cluster, member))
        yield Measurement(
            "node_connections_limit", labels, sum(pool.limit for pool in pools_of(snapshot, cluster, member))
        )
