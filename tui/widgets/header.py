"""The lines above every view and dialog: where we are, how fresh the data is, and what needs attention."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.model.cluster import Condition
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import age, clock, listing, plural
from proxydeck.tui.feeds.base import Observation
from proxydeck.tui.state import State
from proxydeck.tui.text import Line, badge, fit, flow, join, length, spread, styled, wrap
from proxydeck.tui.widgets.lines import StateLines

if TYPE_CHECKING:
    from proxydeck.doctor.finding import Finding

CONDITION_STYLES = {
    Condition.NO_WRITER: "critical",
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
            lines += flow(_flags(state, state.latest), width, indent=1, gap=2)[:3]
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


def _flags(state: State, latest: Observation) -> Iterator[Line]:
    snapshot, status, key = latest.snapshot, latest.status, state.keys.first
    yield _condition(snapshot, state.is_silent(snapshot.proxy))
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


def _condition(snapshot: Snapshot, is_old: bool) -> Line:
    clusters = snapshot.clusters
    if not clusters:
        return styled(f"No {snapshot.topology.name} cluster to show", "muted")
    worst = min(clusters, key=lambda cluster: cluster.condition.order)
    summary = worst.summary
    if len(clusters) > 1:
        healthy = sum(cluster.condition is Condition.HEALTHY for cluster in clusters)
        summary = f"{healthy} of {len(clusters)} clusters healthy"
    if is_old:
        return styled(f"Last known: {worst.condition}, {summary}", "muted")
    return [badge(worst.condition, CONDITION_STYLES[worst.condition]), (f" {summary}", "")]
