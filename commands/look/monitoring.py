"""`status` for monitoring systems: a Nagios plugin's line, and Prometheus' text format."""

import json
import time
from collections.abc import Iterator, Sequence

from proxydeck.commands.support import source
from proxydeck.commands.support.output import PluginState, print_plugin_state, warn
from proxydeck.commands.support.service import read_for_doctor, read_service
from proxydeck.errors import LinkCause, LinkError
from proxydeck.health.assessment import Assessment, ClusterHealth
from proxydeck.model.cluster import Cluster
from proxydeck.model.frame import Frame, ProxyFrame
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing, some
from proxydeck.observe.history import History
from proxydeck.observe.service import ServiceWatch
from proxydeck.settings.precedence import Resolver
from proxydeck.topology import interpret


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
    if not problems:
        state, sentences = PluginState.OK, list(map(_all_is_well, assessment.that_matter(cluster)))
    elif problems[0].condition.is_critical:
        state = PluginState.CRITICAL
    else:
        state = PluginState.UNKNOWN if snapshot.proxy.why_no_definitions else PluginState.WARNING
        sentences += (sentence for each in shown for sentence in _who_is_out(each))
    figures = " ".join(_performance_data(snapshot, assessment.watch, shown))
    return print_plugin_state(state, some(sentences, 3, " "), figures)


def _all_is_well(health: ClusterHealth) -> str:
    cluster = health.cluster
    writer = f", writer {listing(cluster.writers)}" if cluster.definition.has_writer else ""
    but = f" Not examined: {listing(health.not_examined)}." if health.gaps else ""
    return f"{cluster.definition.name}: HEALTHY, {cluster.summary}{writer}.{but}"


def _who_is_out(cluster: Cluster) -> Iterator[str]:
    if out := [f"{m.called} is {m.label} ({m.state_word})" for m in cluster.members if m not in cluster.serving]:
        writer = f" The writer is {listing(cluster.writers)}." if cluster.definition.has_writer else ""
        yield f"{some(out, 3, '; ')}.{writer}"


def _performance_data(snapshot: Snapshot, watch: ServiceWatch, clusters: Sequence[Cluster]) -> Iterator[str]:
    yield f"proxies={len(snapshot.answering)};;;0;{len(snapshot.proxies)}"
    for each in clusters:
        yield f"serving_{each.definition.writer}={len(each.serving)};;;0;{len(each.members)}"
    totals = watch.totals._asdict() if watch.totals else {}
    for name, value in totals.items():
        if value is not None:
            number = f"{value:.6f}".rstrip("0").rstrip(".")
            yield f"{name}={number}{'s' if name.endswith('_seconds') else ''};;;0"


def print_prometheus(resolve: Resolver, recording: source.Recorded | None, cluster: str | None) -> bool:
    """Returns whether all is healthy. Proxies that do not answer are a result here, and no error."""
    from proxydeck.recording.kept import find_folder
    from proxydeck.recording.past import past_before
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
    return bool(snapshot.answering) and not assessment.problems(cluster)
