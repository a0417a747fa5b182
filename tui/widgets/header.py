"""The lines at the top: where we are, how fresh the data is, what needs attention, the tabs and the client totals."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from textual import events

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.health.assessment import Assessment
from proxydeck.health.finding import Finding
from proxydeck.model.condition import Condition
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import age, clock, listing, plural
from proxydeck.observe.service import ClientTotals
from proxydeck.tui.feeds.base import Observation
from proxydeck.tui.keys import TABS
from proxydeck.tui.messages import ShowTab
from proxydeck.tui.state import State
from proxydeck.tui.text import Line, Span, badge, fit, flow, join, labelled, length, spread, styled, wrap
from proxydeck.tui.widgets.lines import Lines
from proxydeck.tui.widgets.table import milliseconds, rate


def style_of(condition: Condition) -> str:
    return "critical" if condition.is_critical else "good" if condition is Condition.HEALTHY else "warning"


class Headline(NamedTuple):
    condition: Condition
    summary: str
    explanation: str


def status_lines(state: State, width: int) -> Sequence[Line]:
    """They stand above every view and dialog, and show the latest data also while the view is paused."""
    lines: list[Line] = [fit(_identity(state, width), width, "bar")]
    if state.problem:
        lines += _banner(state.problem, width)
    if state.latest and state.has_data:
        lines += _banner(_silence(state, state.latest.snapshot), width)
        worst = worst_of(state.latest.assessment)
        lines += flow(_flags(state, state.latest, worst), width, indent=1, gap=2)[:3]
        if worst and not state.is_silent(state.latest.snapshot.proxy):
            lines += _cause(state, worst, width)
    return lines


def _cause(state: State, worst: Headline, width: int) -> list[Line]:
    style = "critical" if worst.condition.is_critical else "warning"
    lines = wrap(styled(worst.explanation, style), width, indent=1) if worst.explanation else []
    if len(lines) > 4:
        lines[3:] = [styled(f" ... {state.keys.first('view_doctor')} (Doctor) has the rest.", "muted")]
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


def worst_of(assessment: Assessment) -> Headline | None:
    """The worst of the clusters and the proxies. A proxy that does not answer has a banner instead."""
    everyone = assessment.select()
    if not everyone:
        return None
    headlines = []
    for each in assessment.that_matter() or everyone:
        name = f"{each.cluster.definition.name}: " if everyone[1:] and each.explanation else ""
        headlines.append(Headline(each.condition, each.cluster.summary, name + each.explanation))
    for proxy, service, _ in assessment.proxies:
        if not proxy.error and service.condition is not Condition.HEALTHY:
            headlines.append(
                Headline(service.condition, headlines[0].summary, f"{proxy.address}: {service.explanation}")
            )
    worst = min(headlines, key=lambda headline: (headline.condition.order, not headline.explanation))
    healthy = sum(each.condition is Condition.HEALTHY for each in everyone)
    return worst._replace(summary=f"{healthy} of {len(everyone)} clusters healthy") if everyone[1:] else worst


def _flags(state: State, latest: Observation, worst: Headline | None) -> Iterator[Line]:
    snapshot, status, key = latest.snapshot, latest.status, state.keys.first
    yield _condition(worst, state.is_silent(snapshot.proxy))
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
    if codes := sorted({code for each in latest.assessment.select() for code in each.not_examined}):
        yield [("NOT EXAMINED", "info bold"), (f" {listing(codes)}", "info")]
    yield from _doctor(status.report.findings if status.report else ())
    if state.is_live and (members := snapshot.unlisted_members):
        yield styled(f"{plural(len(members), 'more member')}: {key('members')} adds", "warning")


def _doctor(findings: Sequence[Finding]) -> Iterator[Line]:
    counts = Counter(str(finding.severity) for finding in findings)
    words = {"critical": f"{counts['critical']} critical", "warning": plural(counts["warning"], "warning")}
    if found := [styled(text, severity) for severity, text in words.items() if counts[severity]]:
        yield [("Doctor: ", ""), *join(found, ", ")]


def _condition(worst: Headline | None, is_old: bool) -> Line:
    if worst is None:
        return styled("No servers to show", "muted")
    if is_old:
        return styled(f"Last known: {worst.condition}, {worst.summary}", "muted")
    return [badge(worst.condition, style_of(worst.condition)), (f" {worst.summary}", "")]


class TabBar(Lines):
    def __init__(self, open_tab: str) -> None:
        super().__init__()
        self._open_tab = open_tab
        self._labels: dict[str, str] = {}

    def show(self, state: State) -> None:
        tabs = TABS if state.has_data else {}
        self._labels = {tab: f" {state.keys.first(f'view_{tab}')} {title} " for tab, title in tabs.items()}
        self.redraw()

    def lines(self, width: int) -> Sequence[Line]:
        line: list[Span] = []
        for tab, label in self._labels.items():
            line += [(self._gap(width), ""), (label, "accent reverse" if tab == self._open_tab else "muted")]
        return [line] if line else []

    def on_click(self, event: events.Click) -> None:
        end = 0
        for tab, label in self._labels.items():
            end += len(self._gap(self.size.width) + label)
            if event.x < end:
                self.post_message(ShowTab(tab))
                return

    def _gap(self, width: int) -> str:
        """The space before each label, if there is room for one."""
        return " " if sum(len(label) + 1 for label in self._labels.values()) <= width else ""


def totals_line(totals: ClientTotals | None, is_simulated: bool, width: int) -> list[Line]:
    """The sums over all proxies, as far as they fit. A recording that lacks the counters has no such line."""
    if totals is None:
        return []
    mark = "~" if is_simulated else ""
    waiting = f", {totals.waiting} waiting" if totals.waiting else ""
    items = [labelled("clients", f"{mark}{totals.clients} ({totals.active} active{waiting})", bool(waiting))]
    rates = {"queries": totals.queries_per_s, "commits": totals.commits_per_s, "errors": totals.errors_per_s}
    items += (labelled(label, f"{mark}{rate(value)}/s") for label, value in rates.items() if value is not None)
    if seconds := totals.query_seconds:
        items.append(labelled("mean", mark + (f"{seconds:.1f} s" if seconds >= 1 else milliseconds(seconds * 1000))))
    return flow(items, width, gap=2)[:1]
