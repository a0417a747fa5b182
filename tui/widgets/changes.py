"""What has happened, newest first: one entry for each incident, and one for each action, whoever took it."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from proxydeck.actions.planning.journal_entry import Entry, Status, action_behind
from proxydeck.model.cluster import Cluster
from proxydeck.model.events import Event
from proxydeck.model.text import age, clock
from proxydeck.observe.incidents import Incident, incidents
from proxydeck.tui.state import State
from proxydeck.tui.text import Line, join, styled, wrap
from proxydeck.tui.widgets.lines import Pane

STATUS_STYLES = {
    Status.DONE: "good",
    Status.UNCHANGED: "good",
    Status.RECOVERED: "good",
    Status.RUNNING: "info",
    Status.REFUSED: "warning",
    Status.ROLLED_BACK: "warning",
    Status.UNKNOWN: "warning",
    Status.INCOMPLETE: "warning",
    Status.DIVERGED: "critical",
    Status.UNFINISHED: "critical",
}
_DAY = 86400
_ADDRESS = re.compile(r"[\w.\[\]:-]+:[0-9]+")


class ChangeEntry(NamedTuple):
    """An incident, or an action with the events that it caused."""

    at: float
    end: float
    cluster: int | None
    steps: Sequence[Event]
    action: Entry | None = None


def change_entries(state: State, cluster: Cluster | None) -> list[ChangeEntry]:
    """Those of one cluster, or of all. The one that was active last comes first."""

    def is_shown(change: Event | Entry) -> bool:
        return cluster is None or change.cluster in (None, cluster.definition.writer)

    actions = list(filter(is_shown, state.shown.entries))
    steps: dict[str | None, list[Event]] = {}
    for event in filter(is_shown, state.history.events):
        action = action_behind(event, actions)
        steps.setdefault(action.id if action else None, []).append(event)
    entries = [ChangeEntry(each.moment, each.end, each.cluster, each.steps) for each in incidents(steps.get(None, ()))]
    entries += (ChangeEntry(a.at, a.at + (a.seconds or 0), a.cluster, steps.get(a.id, ()), a) for a in actions)
    return sorted(entries, key=lambda entry: entry.end)[::-1]


def time_of(state: State, at: float) -> str:
    return clock(at, date=state.snapshot.at - at > _DAY / 2)


def headline(state: State, entry: ChangeEntry) -> Line:
    if entry.action:
        return _with_names(state, _action_line(entry.action))
    incident = Incident(entry.steps)
    style = "critical" if _is_bad_now(state, incident) else "bold"
    parts = [_event_line(event, style) for event in incident.conclusions]
    if incident.symptom_seconds is not None and incident.conclusions[0].kind in ("service", "proxy"):
        parts.append([(f"Over after {age(incident.symptom_seconds)}.", "good")])
    return _with_names(state, join(parts, " "))


def step_lines(state: State, entry: ChangeEntry) -> list[Line]:
    """The entry's events, oldest first."""
    return [
        [(f"{time_of(state, step.at)}  ", "muted"), *_with_names(state, _event_line(step, ""))] for step in entry.steps
    ]


def _is_bad_now(state: State, incident: Incident) -> bool:
    """Whether its symptom goes on, or a node that it took out has not been back since."""
    cluster = next((each for each in state.snapshot.clusters if each.definition.writer == incident.cluster), None)
    failed = {step.node for step in incident.steps if step.bad}
    out = (m for m in cluster.members if m.address in failed and m not in cluster.serving) if cluster else ()
    return incident.has_open_symptom or any(
        not is_seen or since <= incident.end
        for since, is_seen in (state.history.role_since(cluster, member.address) for member in out if cluster)
    )


def _event_line(event: Event, style: str) -> Line:
    why = event.why.rstrip(".")
    # These two kinds give their reason in whole sentences.
    rest = "." if not why else f". {why}." if event.kind in ("service", "proxy") else f" ({why})."
    return [(event.what, style), (rest, "muted")]


def _action_line(entry: Entry) -> Line:
    reason = f' "{entry.reason}"' if entry.reason else ""
    took = f" in {entry.seconds:.1f} s" if entry.status is Status.DONE and entry.seconds is not None else ""
    trouble = f" {entry.message}" if entry.status is not Status.DONE and entry.message else ""
    return [
        (entry.title, "accent"),
        (f"{reason}  ", ""),
        (f"{entry.status}{took}", STATUS_STYLES[entry.status]),
        (f", by {entry.who}.{trouble}", "muted"),
    ]


def _with_names(state: State, line: Iterable[tuple[str, str]]) -> Line:
    """The line with each node's name in place of its address, where that name is known and is no other node's."""
    nodes = state.snapshot.nodes
    taken = [node.name for node in nodes.values()]
    names = {str(a): n.name for a, n in nodes.items() if n.name and n.name != a.host and taken.count(n.name) == 1}
    return [(_ADDRESS.sub(lambda found: names.get(found[0]) or found[0], text), style) for text, style in line]


class ChangesPane(Pane):
    def show_changes(self, state: State) -> None:
        """Show those of the open cluster, or of all."""
        title = [("Changes", "heading"), (f"  {state.keys.first('changes')} opens them", "muted")]
        self.show(partial(self._lines, state), title)

    def _lines(self, state: State, width: int) -> list[Line]:
        lines: list[Line] = []
        for entry in change_entries(state, state.cluster)[: max(1, self.screen.size.height)]:
            lines += wrap([(f"{time_of(state, entry.at)}  ", "muted"), *headline(state, entry)], width, hang=10)
        return lines or wrap(styled("None so far.", "muted"), width)
