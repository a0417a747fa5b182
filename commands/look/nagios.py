"""`status --format nagios`: the verdict as the one line and the exit code of a monitoring plugin."""

from collections.abc import Iterator, Sequence

from proxydeck.commands.support import source
from proxydeck.commands.support.output import PluginState, print_plugin_state
from proxydeck.commands.support.service import read_service
from proxydeck.errors import LinkCause, LinkError
from proxydeck.health.assessment import LONGEST_MAINTENANCE, Assessment, ClusterHealth
from proxydeck.model.cluster import Cluster
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing, some
from proxydeck.observe.service import ServiceWatch
from proxydeck.settings.precedence import Resolver

# So many of the latest records of the shared history are searched for the action that began a maintenance.
_RECORDS = 50
_OVERDUE = f"A drained node is still out, and no action of the last {LONGEST_MAINTENANCE // 60} minutes explains it."


def print_nagios(resolve: Resolver, recording: source.Recorded | None, cluster: str | None) -> PluginState:
    try:
        assessment = read_service(resolve, recording, always=True)
    except LinkError as error:
        # A proxy that refuses our login may be serving its clients well.
        return print_plugin_state(
            PluginState.UNKNOWN if error.cause is LinkCause.LOGIN_REFUSED else PluginState.CRITICAL, str(error)
        )
    snapshot, problems = assessment.snapshot, assessment.problems(cluster)
    shown = [each.cluster for each in assessment.that_matter(cluster)]
    sentences = [problem.text for problem in problems]
    are_drains = all(problem.cluster and problem.cluster.is_only_drained for problem in problems)
    if are_drains and not _is_down_for_too_long(resolve, recording, assessment, shown):
        state, sentences = PluginState.OK, list(map(_all_is_well, assessment.that_matter(cluster)))
    elif problems[0].condition.is_critical:
        state = PluginState.CRITICAL
    else:
        state = PluginState.UNKNOWN if snapshot.proxy.why_no_definitions else PluginState.WARNING
        sentences += [_OVERDUE] * are_drains
        sentences += (sentence for each in shown for sentence in _who_is_out(each))
    figures = " ".join(_performance_data(snapshot, assessment.watch, shown))
    return print_plugin_state(state, some(sentences, 3, " "), figures)


def _is_down_for_too_long(
    resolve: Resolver, recording: source.Recorded | None, assessment: Assessment, clusters: Sequence[Cluster]
) -> bool:
    """A plugin remembers nothing between its runs, so the time counts from the last action on the cluster's nodes."""
    from proxydeck.actions.records.known_actions import entries_to_show

    down = {each.definition.writer for each in clusters if any(m.is_down_for_maintenance for m in each.members)}
    if not down or recording:
        return bool(down)
    proxies, since = (
        [each.address for each in assessment.snapshot.answering],
        assessment.snapshot.at - LONGEST_MAINTENANCE,
    )
    entries = source.live(resolve(), lambda observer: entries_to_show(observer.network, None, proxies, _RECORDS))
    return not down <= {entry.cluster for entry in entries if entry.at >= since and entry.footprint.moves_nodes}


def _all_is_well(health: ClusterHealth) -> str:
    cluster = health.cluster
    writer = f", writer {listing(cluster.writers)}" if cluster.definition.has_writer else ""
    but = f" Not examined: {listing(health.not_examined)}." if health.gaps else ""
    drained = f" {health.explanation}" if health.is_only_drained else ""
    return f"{cluster.definition.name}: {health.condition}, {cluster.summary}{writer}.{drained}{but}"


def _who_is_out(cluster: Cluster) -> Iterator[str]:
    if absent := [f"{m.called} is {m.label} ({m.state_word})" for m in cluster.members if m not in cluster.serving]:
        writer = f" The writer is {listing(cluster.writers)}." if cluster.definition.has_writer else ""
        yield f"{some(absent, 3, '; ')}.{writer}"


def _performance_data(snapshot: Snapshot, watch: ServiceWatch, clusters: Sequence[Cluster]) -> Iterator[str]:
    yield f"proxies={len(snapshot.answering)};;;0;{len(snapshot.proxies)}"
    for each in clusters:
        yield f"serving_{each.definition.writer}={len(each.serving)};;;0;{len(each.members)}"
    totals = watch.totals._asdict() if watch.totals else {}
    for name, value in totals.items():
        if value is not None:
            number = f"{value:.6f}".rstrip("0").rstrip(".")
            yield f"{name}={number}{'s' if name.endswith('_seconds') else ''};;;0"
