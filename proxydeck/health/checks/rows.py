"""The nodes' rows in mysql_servers: weights, statuses and limits that do not do what they seem to."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from proxydeck.health.finding import Evidence, Severity
from proxydeck.health.registry import ClusterScope, Kinds, Need, ProxyScope, cluster_check, costs, proxy_check
from proxydeck.model import drift
from proxydeck.model.cluster import Member, Role
from proxydeck.model.condition import Condition
from proxydeck.model.config import Server, by_rank
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import number, some


@cluster_check("weight-tie", Severity.WARNING)
@costs("The order of election depends on how addresses sort as text. The last wins: db2 beats db10, and db3 beats db1.")
def weight_tie(scope: ClusterScope) -> Iterator[Evidence]:
    max_writers, ahead = scope.definition.max_writers, 0
    ranked = by_rank(m.rows[0] for m in scope.members if m.role is not Role.READER and m.weight)
    for weight, group in groupby(ranked if scope.definition.active else (), lambda row: row.weight):
        tied = [row.address for row in group]
        # Among nodes that all write, equal weights are an even share and decide nothing.
        if len(tied) > 1 and ahead + len(tied) > max_writers:
            yield Evidence(
                f"{some(tied)} have the same weight, {weight}. Of these {tied[0]} ranks first, by its address alone.",
                f"For another order, use {scope.command('reweight NODE WEIGHT')}.",
                severity=Severity.WARNING if ahead < max_writers else Severity.INFO,
                repair="makes the weights distinct, keeping the order and nearly the same read shares",
            )
        ahead += len(tied)


@cluster_check("uneven-weights", Severity.WARNING)
@costs("The monitor copies one of a node's rows over the others, so a weight is ignored, or becomes the node's rank.")
def uneven_weights(scope: ClusterScope) -> Iterator[Evidence]:
    for member in scope.members if scope.definition.active else ():
        configured = scope.configured.get(member.address, ())
        for layer, rows in ((Layer.MEMORY, configured), (Layer.RUNTIME, member.rows)):
            if len({row.weight for row in _ranking_rows(scope, member, rows)}) > 1:
                weights = some(f"{row.weight} in {row.hostgroup}" for row in rows)
                repair = f"gives all of its rows weight {configured[0].weight}" if configured else ""
                fix = f"For another weight, run {scope.command(f'reweight {member.address} WEIGHT')}."
                yield Evidence(f"{member.address} has weight {weights} ({layer}).", fix, member.address, repair=repair)
                break


@cluster_check("reader-weight", Severity.INFO)
@costs(
    "ProxySQL keeps it only on the current writer or a read-only node. After an outage it is lost, or sets the rank."
)
def reader_weight(scope: ClusterScope) -> Iterator[Evidence]:
    reader = scope.definition.reader
    for member in scope.members if scope.definition.active else ():
        rows = scope.configured.get(member.address, ())
        own = next((row for row in rows if row.hostgroup == reader), None)
        if own and own.weight != rows[0].weight and _may_have_reader_weight(scope, member):
            live = any(row.hostgroup == reader and row.weight == own.weight for row in member.rows)
            yield Evidence(
                f"{member.address} ranks with weight {rows[0].weight} and has a reader weight of {own.weight}, "
                f"which is {'in force' if live else 'not in force now'}.",
                f"To drop it, run {scope.command(f'reweight {member.address} {rows[0].weight}')}.",
                member.address,
            )


def _may_have_reader_weight(scope: ClusterScope, member: Member) -> bool:
    facts = scope.facts.get(member.address)
    return scope.definition.reader_mode == 1 or member.role is Role.READER or bool(facts and facts.read_only)


def _ranking_rows(scope: ClusterScope, member: Member, rows: Sequence[Server]) -> Sequence[Server]:
    if _may_have_reader_weight(scope, member):
        return [row for row in rows if row.hostgroup != scope.definition.reader]
    return rows


@cluster_check("node-missing", Severity.WARNING, Need.MEMORY, kinds=Kinds.ALL)
@costs("It is not checked, takes no traffic and cannot be elected. The next LOAD of servers adds it without warning.")
def node_missing(scope: ClusterScope) -> Iterator[Evidence]:
    for member in scope.members:
        if member.role is Role.MISSING:
            yield Evidence(
                f"{member.address} is in mysql_servers, but in none of the cluster's hostgroups at runtime.",
                f"If it should not be there, run {scope.command(f'remove {member.address}')}.",
                member.address,
                repair="loads it",
            )


@cluster_check("offline-soft-ignored", Severity.WARNING, Need.MEMORY)
@costs("Whoever set it believes that the node is out of service. The monitor sets it ONLINE at each check.")
def offline_soft_ignored(scope: ClusterScope) -> Iterator[Evidence]:
    if not scope.definition.active or scope.staged_rows(scope.definition):
        return
    for member in scope.members:
        offline_readers = {
            row.key for row in member.rows if row.hostgroup == scope.definition.reader and not row.online
        }
        rows = scope.configured.get(member.address, ())
        soft = [row.hostgroup for row in rows if row.soft and row.key not in offline_readers]
        if soft and member.role.present and not member.drained:
            yield Evidence(
                f"{member.address} is OFFLINE_SOFT in hostgroup {some(soft)} in memory, and yet it is {member.label}.",
                f"To take it out of service, run {scope.command(f'drain {member.address}')}.",
                member.address,
                repair="sets the status in memory back to ONLINE",
            )


@cluster_check("staged-rows", Severity.WARNING, Need.MEMORY)
@costs("A LOAD or SAVE treats them as configuration, and may leave no writer or the wrong one until the next check.")
def staged_rows(scope: ClusterScope) -> Iterator[Evidence]:
    if rows := scope.staged_rows(scope.definition):
        yield Evidence(
            f"Memory holds rows as an action leaves them when it is cut off: {_statuses(rows)}.",
            "Unless an action is running now, run `proxydeck recover`. If that finds nothing to do, "
            "`proxydeck diff` shows the rows to correct.",
        )


@cluster_check("staged-rows-saved", Severity.WARNING, Need.MEMORY, *Need.DISK)
@costs("A restart of ProxySQL loads them, and may have no writer or the wrong one until its first check.")
def staged_rows_saved(scope: ClusterScope) -> Iterator[Evidence]:
    rows = scope.staged_rows(scope.definition, Layer.DISK)
    if rows and not scope.staged_rows(scope.definition):
        yield Evidence(
            f"Somebody saved the servers in the middle of an action, so disk has: {_statuses(rows)}.",
            "`proxydeck save servers` replaces them with what memory holds.",
        )


def _statuses(rows: list[Server]) -> str:
    return some(f"{row.address} {row.status} in {row.hostgroup}" for row in rows)


@cluster_check("online-limit", Severity.WARNING, Need.MEMORY, kinds=Kinds.ALL, vital=True)
@costs("A hostgroup with more ONLINE rows than its limit refuses all traffic, and fails the connections in use.")
def online_limit(scope: ClusterScope) -> Iterator[Evidence]:
    for row in scope.proxy.records("mysql_hostgroup_attributes", Layer.RUNTIME):
        group, limit = number(row.get("hostgroup_id"), -1), number(row.get("max_num_online_servers"), 1_000_000)
        if group not in (scope.definition.writer, scope.definition.reader):
            continue
        now, loaded = (
            sum(server.online for server in scope.proxy.servers_in([group], layer))
            for layer in (Layer.RUNTIME, Layer.MEMORY)
        )
        fix = "Raise max_num_online_servers in mysql_hostgroup_attributes, then run `proxydeck load servers`."
        start = f"Hostgroup {group} has max_num_online_servers={limit}"
        if now > limit:
            yield Evidence(f"{start} and {now} ONLINE.", fix, severity=Severity.CRITICAL).causing(Condition.NO_SERVER)
        elif loaded > limit:
            yield Evidence(f"{start}, and a restart or a LOAD typed by hand makes {loaded} ONLINE.", fix)


@proxy_check("overlapping-hostgroups", Severity.WARNING, Need.DEFINITIONS)
@costs("Each definition checks and moves the other's nodes, so one cluster's queries can reach another's data.")
def overlapping_hostgroups(scope: ProxyScope) -> Iterator[Evidence]:
    owners: dict[int, list[int]] = {}
    for group in drift.monitored_groups(scope.proxy):
        for hostgroup in group:
            owners.setdefault(hostgroup, []).append(group[0])
    galera = {cluster.definition.writer for cluster in scope.clusters}
    for hostgroup, writers in owners.items():
        for writer in sorted(galera.intersection(writers)) if len(writers) > 1 else ():
            yield Evidence(
                f"Hostgroup {hostgroup} belongs to the definitions with writer hostgroups {some(writers)}.",
                "Give each definition hostgroups of its own, then run `proxydeck load servers`.",
                cluster=writer,
            )
