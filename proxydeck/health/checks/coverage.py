"""The plain facts behind a condition, whatever their cause.

These make sure that no trouble reads as HEALTHY just because no other check knows it. The doctor shows such a finding
only if none of those in `covered_by` says more.
"""

from collections.abc import Iterator

from proxydeck.health.finding import Evidence, Severity
from proxydeck.health.registry import ClusterScope, Kinds, cluster_check, costs
from proxydeck.model.cluster import SEEMS_DOWN, Member
from proxydeck.model.condition import Condition
from proxydeck.observe import causes

ABOUT_A_NODE = (
    "node-out", "node-drained", "donor", "desynced", "non-primary", "not-galera", "server-down", "server-unfit",
    "monitor-login", "node-unusable", "replica-behind", "replication-lag-limit", "node-missing",
    "new-connections-failing", "checks-timing-out",
)  # fmt: skip
_ABOUT_ALL_NODES = ("all-nodes-down", "no-quorum", "group-no-majority", "no-writer", "staged-rows")


@cluster_check(
    "no-server",
    Severity.CRITICAL,
    kinds=Kinds.ALL,
    vital=True,
    covered_by=("server-down", "node-unusable", "no-quorum"),
)
@costs("Queries sent there wait for mysql-connect_timeout_server_max, and then fail.")
def no_server(scope: ClusterScope) -> Iterator[Evidence]:
    if scope.cluster.lacks_server:
        is_parked = len(scope.clusters) > 1 and not scope.snapshot.matters(scope.cluster)
        reasons = " ".join(f"{member.called}: {member.reason}" for member in scope.members[:3])
        yield Evidence(
            f"Hostgroup {scope.definition.writer} has no usable server. {reasons}",
            f"Bring a server back into service. See {scope.command('status')}.",
            severity=Severity.INFO if is_parked else None,
        ).causing(Condition.NO_SERVER, reasons)


@cluster_check(
    "not-serving", Severity.WARNING, kinds=Kinds.ALL, vital=True, covered_by=(*ABOUT_A_NODE, *_ABOUT_ALL_NODES)
)
@costs("The other nodes carry its share.")
def not_serving(scope: ClusterScope) -> Iterator[Evidence]:
    serving = {member.address for member in scope.cluster.serving}
    for member in (member for member in scope.members if member.address not in serving or member.why_unfit):
        # In most cases the node's own row says it all.
        hidden = SEEMS_DOWN if member.seems_down else member.why_unfit
        yield Evidence(
            f"{member.called}: {_trouble(member)}.",
            f"{scope.command('status')} gives the reason for each node.",
            member.address,
            Severity.INFO if member.drained else None,
        ).causing(Condition.DEGRADED, f"{member.called}: {hidden}." if hidden else "")


def _trouble(member: Member) -> str:
    if member.drained:
        return "drained"
    return member.why_unusable or member.why_unfit or f"{member.role} ({causes.trouble_of(member)})"


@cluster_check(
    "unmonitored",
    Severity.WARNING,
    kinds=Kinds.ALL,
    vital=True,
    covered_by=("inactive-definition", "monitor-disabled", "checks-stale", *_ABOUT_ALL_NODES),
)
@costs("There is no failover.")
def unmonitored(scope: ClusterScope) -> Iterator[Evidence]:
    is_off = scope.proxy.monitors[scope.definition.kind].moves_rows and not scope.proxy.is_monitoring
    if is_off or not scope.cluster.watched:
        message = "ProxySQL would not notice that a node has failed."
        yield Evidence(message, "`proxydeck log` shows its last checks.").causing(Condition.UNMONITORED, "")


@cluster_check("cluster-missing", Severity.WARNING, kinds=Kinds.ALL, vital=True, covered_by=("proxies-differ",))
@costs("Clients of that proxy cannot reach the cluster.")
def cluster_missing(scope: ClusterScope) -> Iterator[Evidence]:
    # A proxy that shows no cluster at all has a condition of its own.
    for proxy in (proxy for proxy in scope.snapshot.answering if proxy.definitions()):
        if scope.snapshot.cluster_on(proxy, scope.definition.writer) is None:
            yield Evidence(
                f"Proxy {proxy.address} has no such cluster.",
                "Give the proxies the same servers. `proxydeck diff` shows how they differ.",
                severity=None if scope.snapshot.matters(scope.cluster) else Severity.INFO,
                value=str(proxy.address),
            ).causing(Condition.DEGRADED)
