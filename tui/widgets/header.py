"""The lines above every view and dialog: where we are, how fresh the data is, and what needs attention."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.model.cluster import Cluster, Condition
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import age, clock, listing, plural
from proxydeck.observe.symptoms import Service
from proxydeck.tui.feeds.base import Observation
from proxydeck.tui.state import State
from proxydeck.tui.text import Line, badge, fit, flow, join, length, spread, styled, wrap
from proxydeck.tui.widgets.lines import StateLines

if TYPE_CHECKING:
    from proxydeck.health.finding import Finding

CONDITION_STYLES = {
    Condition.NO_QUORUM: "critical",
    Condition.NO_WRITER: "critical",
    Condition.NO_SERVER: "critical",
    Condition.STALLED: "critical",
    Condition.FAILING: "critical",
    Condition.SPLIT: "critical",
    Condition.DEGRADED: "warning",
    Condition.UNMONITORED: "warning",
    Condition.HEALTHY: "good",
}


class StatusHeader(StateLines):
    """It shows the latest data, also while the view below it is paused."""

    def lines_of(self, state: State, width: int) -> Sequence[Line]:
        lines: list[Line] = [fit(_identity(state, width), width, "bar")]
        if state.problem:
            lines += _banner(state.problem, width)
        if state.latest and state.has_data:
            lines += _banner(_silence(state, state.latest.snapshot), width)
            worst = _worst(state.latest)
            lines += flow(_flags(state, state.latest, worst), width, indent=1, gap=2)[:3]
            if worst and not state.is_silent(state.latest.snapshot.proxy):
                lines += _cause(*worst, len(state.latest.snapshot.clusters) > 1, width)
        return lines


def _identity(state: State, width: int) -> Line:
    settings = state.settings
    marks = (
        (settings.label, "warning") if state.is_live else (state.mode.value, "info"),
        (state.read_only and "READ-ONLY", "info"),
        (state.recording_to and "REC", "critical"),
        (state.paused_on and "PAUSED", "warning"),
    )
    left: list[Line] = [[(" proxydeck", "accent")], *([badge(text, style)] for text, style in marks if text)]
    if settings.profile and state.is_live:
        left.append(styled(settings.profile, "bold"))
    right = [(f" {clock(state.now, date=not state.is_live and width >= 100)} ", "")]
    if state.latest:
        proxy, others = state.latest.snapshot.proxy, len(state.latest.snapshot.proxies) - 1
        left.append(styled(f"{proxy.address}{f' +{others}' if others else ''}", ""))
        if state.has_data and state.is_live:
            is_old = state.paused_on or state.is_silent(proxy)
            right.append((f" {age(state.now - state.snapshot.proxy.frame.at)} ago ", "warning" if is_old else "muted"))
        version = styled(f"ProxySQL {proxy.version}", "muted")
        if proxy.version and length(join([*left, version])) + length(right) <= width:
            left.append(version)
    return spread(join(left), right, width)


def _banner(text: str, width: int) -> list[Line]:
    return [fit(line, width, "critical reverse") for line in wrap(text, width, indent=1)[:2]] if text else []


def _silence(state: State, snapshot: Snapshot) -> str:
    """Which proxies do not answer, since when, and why."""
    silent = [proxy for proxy in snapshot.proxies if state.is_silent(proxy)]
    if not silent:
        return ""
    first = silent[0]
    since = f" for {age(state.now - first.frame.at)}" if first.frame.at else ""
    showing = f" Showing {clock(snapshot.proxy.frame.at)}." if state.is_silent(snapshot.proxy) else ""
    # The error's first sentence has the cause. The rest is advice about the connection options.
    cause = (first.error or "").removeprefix(f"Cannot connect to {first.address}: ").partition(". ")[0].rstrip(".")
    who = listing(proxy.address for proxy in silent)
    return f"NO ANSWER from {who}{since}{f': {cause}' if cause else ''}.{showing}"


def _worst(latest: Observation) -> tuple[Cluster, Service] | None:
    clusters = tuple(filter(latest.snapshot.matters, latest.snapshot.clusters)) or latest.snapshot.clusters
    services = ((cluster, latest.history.service.of(cluster)) for cluster in clusters)
    return min(services, key=lambda pair: (pair[1].condition.order, not pair[1].explanation), default=None)


def _cause(cluster: Cluster, service: Service, names_the_cluster: bool, width: int) -> list[Line]:
    if not service.explanation:
        return []
    name = f"{cluster.definition.name}: " if names_the_cluster else ""
    style = "critical" if CONDITION_STYLES[service.condition] == "critical" else "warning"
    return wrap(styled(name + service.explanation, style), width, indent=1)[:3]


def _flags(state: State, latest: Observation, worst: tuple[Cluster, Service] | None) -> Iterator[Line]:
    snapshot, status, key = latest.snapshot, latest.status, state.keys.first
    yield _condition(latest, worst, state.is_silent(snapshot.proxy))
    if len(snapshot.proxies) > 1 and any(map(snapshot.disagree, snapshot.clusters)):
        yield [badge("PROXIES DISAGREE", "critical")]
    if unfinished := [entry for entry in latest.entries if entry.status is Status.UNFINISHED]:
        yield [badge("UNFINISHED", "critical"), (f" {unfinished[-1].title}: {key('recover')} recovers", "critical")]
    if state.action and state.action.outcome is None:
        # The action's own temporary edits would be flagged.
        return
    for flag, modules in (("NOT LOADED", status.not_loaded), ("UNSAVED", status.unsaved)):
        if modules:
            yield [(flag, "warning bold"), (f" {listing(modules)}", "warning")]
    yield from _doctor(status.report.findings if status.report else ())
    if state.is_live and (members := snapshot.unlisted_members):
        yield styled(f"{plural(len(members), 'more member')}: {key('members')} adds", "warning")


def _doctor(findings: Sequence["Finding"]) -> Iterator[Line]:
    counts = Counter(str(finding.severity) for finding in findings)
    words = {"critical": f"{counts['critical']} critical", "warning": plural(counts["warning"], "warning")}
    if found := [styled(text, severity) for severity, text in words.items() if counts[severity]]:
        yield [("Doctor: ", ""), *join(found, ", ")]


def _condition(latest: Observation, worst: tuple[Cluster, Service] | None, is_old: bool) -> Line:
    clusters = latest.snapshot.clusters
    if worst is None:
        return styled("No servers to show", "muted")
    summary, condition = worst[0].summary, worst[1].condition
    if len(clusters) > 1:
        healthy = sum(latest.history.service.of(cluster).condition is Condition.HEALTHY for cluster in clusters)
        summary = f"{healthy} of {len(clusters)} clusters healthy"
    if is_old:
        return styled(f"Last known: {condition}, {summary}", "muted")
    return [badge(condition, CONDITION_STYLES[condition]), (f" {summary}", "")]
