"""`status`: who writes, and why. It is printed for people, for scripts, or for Nagios and Prometheus."""

import json
import re
import time
from collections.abc import Sequence
from enum import Enum
from typing import Annotated

import typer

from proxydeck.clients.pools import pools_of
from proxydeck.commands.look.nagios import print_nagios
from proxydeck.commands.support import source
from proxydeck.commands.support.options import ClusterOption, ConnectionOptions
from proxydeck.commands.support.output import (
    Document,
    note,
    out,
    print_json,
    print_table,
    print_tsv,
    timestamp,
    warn,
)
from proxydeck.commands.support.service import read_for_doctor, read_service
from proxydeck.errors import Exit, LinkError
from proxydeck.health.assessment import Assessment, ClusterHealth
from proxydeck.model import drift, layers, quorum
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.condition import Condition
from proxydeck.model.frame import Frame, ProxyFrame
from proxydeck.model.node import NodeState
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import clock, listing, plural, some
from proxydeck.observe.writer_changes import inferred_changes
from proxydeck.settings.precedence import Resolver
from proxydeck.topology import interpret
from proxydeck.topology.server import SEMI_SYNC_COUNT

_NUMBERS = frozenset((
    "applier_queue", "group_reachable", "group_size", "gtid_transactions", "innodb_flush_log_at_trx_commit",
    "lower_case_table_names", "max_allowed_packet", "max_connections", "max_user_connections", "port", "replica_errno",
    "replica_delay", "replica_lag", "replica_source_id", "server_id", *SEMI_SYNC_COUNT,
    "sync_binlog", "threads_connected", "wait_timeout", "wsrep_cert_deps_distance",
    "wsrep_cluster_size", "wsrep_cluster_weight", "wsrep_flow_control_paused", "wsrep_flow_control_paused_ns",
    "wsrep_flow_control_sent", "wsrep_last_committed", "wsrep_local_bf_aborts", "wsrep_local_cert_failures",
    "wsrep_local_recv_queue", "wsrep_local_send_queue", "wsrep_local_state", "wsrep_sync_wait",
))  # fmt: skip


def typed(name: str, text: str) -> str | float | None:
    """A number that the server does not know, and shows as empty or as nan, is None."""
    if name not in _NUMBERS:
        return text
    if re.fullmatch(r"-?[0-9]{1,20}", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?[0-9]{1,20}(\.[0-9]*)?(e[-+]?[0-9]{1,2})?", text) else None


_TSV = ("address", "role", "weight", "serves_reads", "drained", "state_word", "connections_used", "name", "reason")
_INFERRED_SHOWN = 2


class StatusFormat(str, Enum):
    TABLE = "table"
    JSON = "json"
    TSV = "tsv"
    NAGIOS = "nagios"
    PROMETHEUS = "prometheus"


def status(
    resolve: ConnectionOptions,
    recording: source.RecordingOptions,
    check: Annotated[bool, typer.Option("--check", help="Watch for 2-3 s; exit 1 unless all is healthy.")] = False,
    cluster: ClusterOption = None,
    form: Annotated[
        StatusFormat, typer.Option("--format", case_sensitive=False, help="How to print the result.")
    ] = StatusFormat.TABLE,
) -> None:
    """Show each node's role and the reason for it."""
    if form is StatusFormat.NAGIOS:
        raise typer.Exit(print_nagios(resolve, recording, cluster))
    if form is StatusFormat.PROMETHEUS:
        raise typer.Exit(_print_prometheus(resolve, recording, cluster, check))
    assessment = read_service(resolve, recording, always=check)
    snapshot, clusters = assessment.snapshot, assessment.select(cluster)
    problems = [problem.text for problem in assessment.problems(cluster)]
    if form is StatusFormat.JSON:
        print_json({**_document(assessment, clusters), "problems": problems})
    elif form is StatusFormat.TSV:
        views = (each.cluster for each in clusters)
        nodes = ((each.definition.writer, _node(snapshot, each, member)) for each in views for member in each.members)
        print_tsv(("writer_hostgroup", *_TSV), ([group, *(node[column] for column in _TSV)] for group, node in nodes))
        for gap in (gap for each in clusters for gap in each.gaps):
            note(f"NOT EXAMINED  {gap.reason}")
    else:
        _print(assessment, clusters)
    if not clusters or check:
        for problem in problems:
            note(problem)
    if check and problems:
        raise typer.Exit(Exit.FOUND)


def _document(assessment: Assessment, clusters: Sequence[ClusterHealth]) -> Document:
    snapshot, watch = assessment.snapshot, assessment.watch
    proxies = [
        {
            "address": proxy.address,
            "version": proxy.version or None,
            "error": proxy.error,
            "condition": service.condition.key,
            "unsaved": drift.unsaved(proxy),
            "not_loaded": drift.not_loaded(proxy),
        }
        for proxy, service, _ in assessment.proxies
    ]
    return {
        "at": timestamp(snapshot.at),
        "proxies": proxies,
        "clusters": [_cluster(snapshot, each) for each in clusters],
        "clients": watch.totals and {name: value and round(value, 6) for name, value in watch.totals._asdict().items()},
    }


def _cluster(snapshot: Snapshot, health: ClusterHealth) -> Document:
    cluster, service, definition = health.cluster, health.service, health.cluster.definition
    return {
        "writer_hostgroup": definition.writer,
        "backup_writer_hostgroup": definition.backup,
        "reader_hostgroup": definition.reader,
        "offline_hostgroup": definition.offline,
        "name": definition.name,
        "topology": definition.kind,
        "condition": service.condition.key,
        "condition_by_proxy": {address: own.key for address, own in health.by_proxy.items()},
        "symptom": service.symptom or None,
        "cause": service.cause or None,
        "not_examined": [{"reason": gap.reason, "codes": gap.codes} for gap in health.gaps],
        "writers": cluster.writers,
        "writers_by_proxy": snapshot.writers_by_proxy(cluster),
        "proxies_disagree": snapshot.disagree(cluster),
        "sessions_left_behind": sum(member.left_behind for _, member in snapshot.left_behind(cluster)),
        "nodes": [_node(snapshot, cluster, member) for member in cluster.members],
    }


def _node(snapshot: Snapshot, cluster: Cluster, member: Member) -> Document:
    return {
        "address": member.address,
        "name": member.name,
        "role": member.role,
        "reason": member.reason,
        "weight": member.weight,
        "serves_reads": member.serves_reads,
        "drained": member.drained,
        "next_in_line": member.next_in_line,
        "takes_writer_back": member.takes_writer_back,
        "connections_used": snapshot.used(cluster, member),
        "connections_limit": sum(pool.limit for pool in pools_of(snapshot, cluster, member)),
        "sessions_left_behind": member.left_behind,
        "state_word": member.state_word,
        "state": member.state and _state(member.state, member.lag),
    }


def _state(state: NodeState, lag: int | None) -> Document:
    """The node's values under the server's own names."""
    return {"error": state.error, "lag": lag, **{name: typed(name, text) for name, text in state.values.items()}}


def _print(assessment: Assessment, clusters: Sequence[ClusterHealth]) -> None:
    snapshot = assessment.snapshot
    for proxy, service, _ in assessment.proxies:
        flags = [("UNSAVED", drift.unsaved(proxy)), ("NOT LOADED", drift.not_loaded(proxy))]
        flags.append(("NOT COMPARED", layers.not_compared(proxy)))
        state = "NO ANSWER" if proxy.error else "  ".join(f"{flag} {listing(names)}" for flag, names in flags if names)
        out(f"ProxySQL {proxy.version or '?'} at {proxy.address}  {state}".rstrip())
        if clusters and not proxy.error and service.condition is not Condition.HEALTHY:
            out(f"{service.condition}: {service.explanation}")
        if clusters and (pgsql := layers.pgsql_servers(proxy)):
            out(f"Its PostgreSQL servers are not judged here: {some(pgsql)}.")
    if unlisted := snapshot.unlisted_members:
        out(f"Clustered with {listing(unlisted)}. Add --members to include them.")
    for health in clusters:
        _print_cluster(snapshot, health)


def _print_cluster(snapshot: Snapshot, health: ClusterHealth) -> None:
    cluster = health.cluster
    d, topology = cluster.definition, snapshot.topology_of(cluster)
    out()
    out(f"{d.name}: {health.condition}, {cluster.summary}")
    if health.explanation:
        out(health.explanation)
    for gap in health.gaps:
        out(f"NOT EXAMINED  {gap.reason}")
    if quorum.is_all_down(cluster) and topology.cold_start_advice:
        out(topology.cold_start_advice)
    out(topology.describe(d))
    if len(snapshot.proxies) > 1 and d.has_writer:
        views = "; ".join(f"{listing(w)} on {proxy}" for proxy, w in snapshot.writers_by_proxy(cluster).items())
        out(f"{'PROXIES DISAGREE' if snapshot.disagree(cluster) else 'Writer'}: {views}")
    print_table(
        ("NODE", "NAME", "ROLE", topology.state_title, "WEIGHT", "USED", "LAG", "REASON"),
        [
            (m.address, m.name, m.label, m.state_word, m.weight, snapshot.used(cluster, m), m.lag, m.reason)
            for m in cluster.members
        ],
    )
    for address, member in snapshot.left_behind(cluster):
        where = f" through {address}" if len(snapshot.proxies) > 1 else ""
        out(f"Still on the old writer {member.address}{where}: {plural(member.left_behind, 'session')}.")
    for error in (member.state.error for member in cluster.members if member.state and member.state.error):
        out(error)
    for event in inferred_changes(snapshot.proxy, cluster)[-_INFERRED_SHOWN:]:
        out(f"Earlier, at {clock(event.at)}: {event.what}: {event.why}.")


def _print_prometheus(resolve: Resolver, recording: source.Recorded | None, cluster: str | None, check: bool) -> Exit:
    """Returns the exit code. Proxies that do not answer are a result here, and no error."""
    from proxydeck.observe.history import History
    from proxydeck.recording.joined import past_before
    from proxydeck.recording.kept import find_folder
    from proxydeck.watch import metrics

    settings = resolve.without_secrets()
    try:
        assessment = read_for_doctor(resolve, recording)
    except LinkError as error:
        if recording:
            raise
        warn(error)
        proxies = tuple(ProxyFrame(address, error=str(error)) for address in settings.proxies)
        assessment = Assessment(interpret(Frame(time.time(), proxies)))
    snapshot = assessment.snapshot
    history, folder = History(), None if recording else find_folder(settings.proxies)
    events = [*past_before(snapshot, folder, history, frames=1), *history.update(snapshot)]
    for family in metrics.families(metrics.samples(assessment, events, cluster)):
        print(f"# HELP {family.name} {family.help}\n# TYPE {family.name} {family.kind}")
        for labels, value in family.samples:
            # A label has no control characters, and JSON then quotes it exactly as Prometheus does.
            pairs = ",".join(f"{name}={json.dumps(text, ensure_ascii=False)}" for name, text in labels.items())
            print(f"{family.name}{{{pairs}}} {value:.15g}" if labels else f"{family.name} {value:.15g}")
    is_healthy = bool(snapshot.answering) and not assessment.problems(cluster)
    return Exit.FOUND if check and not is_healthy else Exit.OK
