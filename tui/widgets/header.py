"""The lines above every view and dialog: where we are, how fresh the data is, and what needs attention."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from proxydeck.actions.outcome import Status
from proxydeck.model.cluster import Condition
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import age, clock, listing, plural

from ..text import Line, badge, fit, flow, join, length, spread, styled, wrap

if TYPE_CHECKING:
    from proxydeck.doctor.finding import Finding

    from ..app import App

CONDITION_STYLES = {
    Condition.NO_WRITER: "critical",
    Condition.SPLIT: "critical",
    Condition.DEGRADED: "warning",
    Condition.UNMONITORED: "warning",
    Condition.HEALTHY: "good",
}


def header(app: "App", width: int) -> list[Line]:
    lines: list[Line] = [fit(_identity(app, width), width, "bar")]
    if snapshot := app.feed.snapshot:
        lines += _banner(app, snapshot, width)
        lines += flow(_flags(app, snapshot), width, indent=1, gap=2)[:3]
    return lines


def tabs(app: "App", width: int) -> Line:
    items = [
        [(f" {app.keymap.first(f'view_{view.name}')} {view.title} ", "accent reverse" if view is app.tab else "muted")]
        for view in app.views
    ]
    roomy = join(items, " ")
    return [(" ", ""), *roomy] if length(roomy) < width else join(items, "")


def _identity(app: "App", width: int) -> Line:
    feed, settings = app.feed, app.settings
    marks = (
        (feed.mode, "info"),
        (not feed.mode and settings.label, "warning"),
        (feed.read_only and "READ-ONLY", "info"),
        (feed.tape and "REC", "critical"),
        (app.paused and "PAUSED", "warning"),
    )
    left: list[Line] = [[(" proxydeck", "accent")], *([badge(text, style)] for text, style in marks if text)]
    if settings.profile and not feed.mode:
        left.append(styled(settings.profile, "bold"))
    right = [(f" {clock(feed.now(), date=bool(feed.mode) and width >= 100)} ", "")]
    if app.has_snapshot and feed.snapshot:
        proxy, others = feed.snapshot.proxy, len(feed.snapshot.proxies) - 1
        left.append(styled(f"{proxy.address}{f' +{others}' if others else ''}", ""))
        if proxy.frame.at and not feed.mode:
            old = app.paused or feed.is_silent(proxy)
            right.append((f" {age(feed.now() - app.snapshot.proxy.frame.at)} ago ", "warning" if old else "muted"))
        version = styled(f"ProxySQL {proxy.version}", "muted")
        if proxy.version and length(join([*left, version])) + length(right) <= width:
            left.append(version)
    return spread(join(left), right, width)


def _banner(app: "App", snapshot: Snapshot, width: int) -> list[Line]:
    silent = [proxy for proxy in snapshot.proxies if app.feed.is_silent(proxy)]
    if not silent or (app.dialog and not snapshot.proxy.frame.at):
        return []
    first = silent[0]
    since = f" for {age(app.feed.now() - first.frame.at)}" if first.frame.at else ""
    text = f"NO ANSWER from {listing(proxy.address for proxy in silent)}{since}."
    if snapshot.proxy in silent and snapshot.proxy.frame.at:
        text += f" Showing {clock(snapshot.proxy.frame.at)}."
    # With nothing to show, the view has the room for the whole error.
    lines = wrap(f"{text} {first.error or ''}" if snapshot.proxy.frame.at else text, width, indent=1)
    return [fit(line, width, "critical reverse") for line in lines[:2]]


def _flags(app: "App", snapshot: Snapshot) -> Iterator[Line]:
    if not snapshot.proxy.frame.at:
        return
    yield _condition(snapshot, app.feed.is_silent(snapshot.proxy))
    appraisal, key = app.feed.appraisal, app.keymap.first
    if len(snapshot.proxies) > 1 and any(map(snapshot.disagree, snapshot.clusters)):
        yield [badge("PROXIES DISAGREE", "critical")]
    if unfinished := [entry for entry in app.feed.entries if entry.status is Status.UNFINISHED]:
        yield [badge("UNFINISHED", "critical"), (f" {unfinished[-1].title}: {key('recover')} recovers", "critical")]
    for flag, modules in (("NOT LOADED", appraisal.not_loaded), ("UNSAVED", appraisal.unsaved)):
        if modules:
            yield [(flag, "warning bold"), (f" {listing(modules)}", "warning")]
    yield from _doctor(appraisal.findings)
    if not app.feed.mode and (members := snapshot.unlisted_members):
        yield styled(f"{plural(len(members), 'more member')}: {key('members')} adds", "warning")


def _doctor(findings: Sequence["Finding"]) -> Iterator[Line]:
    counts = Counter(str(finding.severity) for finding in findings)
    words = {"critical": f"{counts['critical']} critical", "warning": plural(counts["warning"], "warning")}
    if found := [styled(text, severity) for severity, text in words.items() if counts[severity]]:
        yield [("Doctor: ", ""), *join(found, ", ")]


def _condition(snapshot: Snapshot, old: bool) -> Line:
    clusters = snapshot.clusters
    if not clusters:
        return styled("No Galera cluster to show", "muted")
    worst = min(clusters, key=lambda cluster: cluster.condition.order)
    summary = worst.summary
    if len(clusters) > 1:
        healthy = sum(cluster.condition is Condition.HEALTHY for cluster in clusters)
        summary = f"{healthy} of {len(clusters)} clusters healthy"
    if old:
        return styled(f"Last known: {worst.condition}, {summary}", "muted")
    return [badge(worst.condition, CONDITION_STYLES[worst.condition]), (f" {summary}", "")]
