"""Servers outside Galera's monitor: in plain and replication hostgroups, in a group, or under a script."""

from collections.abc import Iterator

from proxydeck.health.finding import Severity
from proxydeck.health.registry import EVERY_KIND, GALERA, MEMORY, WITH_WRITER, ClusterScope, Evidence, cluster_check
from proxydeck.model.cluster import Member, Role
from proxydeck.model.condition import Condition
from proxydeck.model.config import Kind
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import number, some
from proxydeck.observe import causes
from proxydeck.topology.replication.topology import LAG_CHECKS

_OTHERS = EVERY_KIND - GALERA
_REPLICATION = frozenset({Kind.REPLICATION})
_GROUP = frozenset({Kind.GROUP_REPLICATION})
# A replica that is this many seconds behind is reported although no limit is set.
_LONG_LAG = 30


@cluster_check("server-down", Severity.WARNING, "It serves nobody, and the others carry its share.", kinds=_OTHERS)
def server_down(scope: ClusterScope) -> Iterator[Evidence]:
    is_outage = scope.cluster.lacks_server and scope.proxy.is_in_use(scope.definition.writer)
    for member in scope.members:
        is_out = member.role in (Role.OFFLINE, Role.FAILING) or member.failed_check or member.seems_down
        if is_out and not (member.drained or member.is_shunned_for_lag):
            yield Evidence(
                f"{member.address} is not serving in {scope.definition.name}. {member.reason}",
                f"Look at that server. {scope.drain(member, 'To keep it out for a while, run {}.')}",
                member.address,
                Severity.CRITICAL if is_outage else None,
            )


@cluster_check(
    "server-unfit", Severity.WARNING, "Its clients get old data or errors, and nothing takes it out.", kinds=_OTHERS
)
def server_unfit(scope: ClusterScope) -> Iterator[Evidence]:
    for member in (member for member in scope.members if member.why_unfit):
        errno = member.state.count("replica_errno") if member.state else 0
        yield Evidence(
            f"{member.address}: {member.why_unfit}.{f' Its last replication error is {errno}.' if errno else ''}",
            f"Repair it. {scope.drain(member, '{} keeps clients off it meanwhile.')}",
            member.address,
        )


@cluster_check(
    "several-writers",
    Severity.CRITICAL,
    "Writes are spread over these servers. Without replication in both directions, their data drifts apart.",
    kinds=WITH_WRITER - GALERA,
    vital=True,
)
def several_writers(scope: ClusterScope) -> Iterator[Evidence]:
    if not scope.cluster.has_too_many_writers:
        return
    checked = scope.definition.check_type
    fix = f"Set {checked}=1 on every server but the primary. If two primaries are meant, silence this finding."
    if script := scope.definition.script:
        fix = (
            f"{script.name} should have parked all but {scope.definition.max_writers}. See in its log whether it runs."
        )
    elif scope.definition.kind is Kind.GROUP_REPLICATION:
        fix = "The next check moves them. A plain LOAD is the usual cause: use `proxydeck load`."
    writers = some(scope.cluster.writers)
    cause = f"{checked} is off on {writers}, so writes are spread over servers that may not share them."
    evidence = Evidence(f"{writers} all take writes in hostgroup {scope.definition.writer}.", fix)
    yield evidence.causing(Condition.SPLIT, cause if scope.definition.kind is Kind.REPLICATION else None)


def lag_limit(member: Member) -> int:
    return max(number(dict(row.extra).get("max_replication_lag")) for row in member.rows)


@cluster_check(
    "replica-behind",
    Severity.WARNING,
    "Its readers see old data or, once ProxySQL shuns it, lose their connections.",
    kinds=_REPLICATION | {Kind.PLAIN},
)
def replica_behind(scope: ClusterScope) -> Iterator[Evidence]:
    for member in (member for member in scope.members if not member.drained):
        lag = "stopped" if member.lag is None else f"{member.lag} s behind"
        if member.is_shunned_for_lag:
            message = f"{member.address} is shunned: it is {lag}, and max_replication_lag is {lag_limit(member)}."
            yield Evidence(message, "Look at its replication. ProxySQL takes it back by itself.", member.address)
        elif member.role in (Role.READER, Role.SERVER) and (member.lag or 0) > (lag_limit(member) or _LONG_LAG):
            fix = scope.drain(member, "Run {} until it has caught up.")
            yield Evidence(f"{member.address} is {lag}, and serves reads.", fix, member.address)


@cluster_check(
    "lag-unchecked",
    Severity.WARNING,
    "A replica that stops or falls behind goes on serving old data.",
    LAG_CHECKS,
    kinds=_REPLICATION,
)
def lag_unchecked(scope: ClusterScope) -> Iterator[Evidence]:
    replicas = [member for member in scope.members if member.role is Role.READER]
    rows = sorted(scope.proxy.records(LAG_CHECKS), key=lambda row: number(row.get("time_start_us")))
    errors = {(row.get("hostname"), number(row.get("port"))): row.get("error") for row in rows}
    for member in replicas:
        if lag_limit(member) and not member.failed_check and (error := errors.get(member.address)):
            yield Evidence(
                f"ProxySQL's lag check of {member.address} fails: {error.rstrip('.')}.",
                "The monitor needs REPLICATION CLIENT (MariaDB: REPLICA MONITOR). MySQL 8.4 needs ProxySQL 3.",
                member.address,
            )
    if unlimited := [member.address for member in replicas if not lag_limit(member)]:
        fix = "Run `proxydeck set max_replication_lag SECONDS --node NODE`."
        yield Evidence(f"max_replication_lag is 0 for {some(unlimited)}.", fix, severity=Severity.INFO)


@cluster_check(
    "old-writer-in-memory",
    Severity.INFO,
    "A LOAD typed by hand, or a restart, sends writes there until the next check, and they fail with error 1290.",
    MEMORY,
    kinds=_REPLICATION | _GROUP,
)
def old_writer_in_memory(scope: ClusterScope) -> Iterator[Evidence]:
    listed = scope.definition.writers(scope.proxy.servers_in([scope.definition.writer], Layer.MEMORY))
    if readers := [node for node in listed if scope.cluster.by_address[node].role is Role.READER]:
        yield Evidence(
            f"Memory has {some(readers)} in writer hostgroup {scope.definition.writer}, where runtime has not.",
            "`proxydeck load servers` keeps the roles. `proxydeck save servers --from-runtime` updates memory.",
        )


@cluster_check("group-no-majority", Severity.CRITICAL, "Nothing can commit.", kinds=_GROUP, vital=True)
def group_no_majority(scope: ClusterScope) -> Iterator[Evidence]:
    if scope.cluster.lacks_quorum:
        states = some(f"{member.address} is {member.state_word}" for member in scope.members)
        yield Evidence(
            f"No member is in a part of the group that has the majority: {states}.",
            "Bring the other members back. If they are gone, set group_replication_force_members on a survivor.",
        ).causing(Condition.NO_QUORUM, causes.of_lost_quorum(scope.cluster))
