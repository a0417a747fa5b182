"""ProxySQL's checks of the nodes, newest first, or only the changes that they led to."""

import sys
from collections.abc import Hashable, Sequence
from typing import Any

from proxydeck.model.address import Address
from proxydeck.model.events import Event
from proxydeck.model.monitor import Check, is_usual, outcome
from proxydeck.model.text import clock
from proxydeck.tui import keys
from proxydeck.tui.screens.view import View
from proxydeck.tui.text import Paragraph, styled
from proxydeck.tui.widgets.table import Column, milliseconds, next_in_turn


class CheckLogView(View[Any]):
    """Its rows are checks, or events while only changes are shown."""

    TAB = "log"
    OWN_BINDINGS = keys.LOG_VIEW
    FOLLOWS_TOP = True

    def __init__(self) -> None:
        super().__init__()
        self._changes_only = False
        self._node: Address | None = None
        self._limits: dict[Address, int] = {}

    def unavailable(self) -> str | None:
        return self.state.snapshot.proxy.why_no_checks

    def heading(self) -> Paragraph:
        cluster = self.state.cluster
        nodes = self._node or (f"all nodes of {cluster.definition.name}" if cluster else "all nodes")
        return [("Changes only" if self._changes_only else "Every check", "heading"), (f"  {nodes}", "muted")]

    def empty(self) -> str:
        return "Nothing has changed." if self._changes_only else "ProxySQL has logged no check."

    def columns(self) -> Sequence[Column[Any]]:
        return _EVENT_COLUMNS if self._changes_only else self._check_columns()

    def rows(self) -> Sequence[Check | Event]:
        nodes, history = self._addresses(), self.state.history
        if self._node not in nodes:
            self._node = None
        shown = {self._node} if self._node else set(nodes)
        if self._changes_only:
            events = [event for event in history.events if event.node is None or event.node in shown]
            return sorted(events, key=lambda event: event.at)[::-1]
        self._limits = {m.address: c.definition.max_behind for c in self.state.snapshot.clusters for m in c.members}
        checks = self.state.shown.checks
        return checks if shown.issuperset(history.checks) else [check for check in checks if check.address in shown]

    def identity(self, row: Check | Event) -> Hashable:
        return row if isinstance(row, Event) else (row.address, row.at)

    def detail_title(self, row: Check | Event) -> str:
        if isinstance(row, Event):
            return clock(row.at, date=True)
        return f"{row.address} at {clock(row.at - self.state.snapshot.proxy.frame.skew, date=True)}"

    def detail(self, row: Check | Event) -> Sequence[Paragraph]:
        if isinstance(row, Event):
            return [row.what, styled(row.why, "muted")]
        if row.facts is None:
            return [styled(row.error, "critical"), styled("The check failed, so the node's state is unknown.", "muted")]
        return [", ".join(f"{name} {value}" for name, value in row.facts.in_words.items() if value)]

    def action_changes_only(self) -> None:
        self._changes_only = not self._changes_only
        self.reload()
        self.table.action_top()

    def action_next_node(self) -> None:
        self._node = next_in_turn(self._addresses(), self._node)
        self.reload()
        self.table.action_top()

    def _addresses(self) -> list[Address]:
        return sorted(self.state.cluster.by_address if self.state.cluster else self.state.history.checks)

    def _limit(self, check: Check) -> int:
        return self._limits.get(check.address, sys.maxsize)

    def _style(self, check: Check) -> str:
        if check.facts is None:
            return "critical"
        return "good" if is_usual(check.facts, self._limit(check)) else "warning"

    def _check_columns(self) -> Sequence[Column[Check]]:
        proxy, cluster = self.state.snapshot.proxy, self.state.cluster
        monitors = [proxy.monitors[kind] for kind in ([cluster.definition.kind] if cluster else proxy.kinds)]
        skew, facts = proxy.frame.skew, {title: name for each in monitors for title, name in each.fact_columns.items()}
        queue = Column("QUEUE", _queue, number=True, spare=2, measured=True)
        return (
            Column("TIME", lambda c: c.at - skew, clock),
            Column("NODE", lambda c: c.address, shrink=21),
            Column("RESULT", lambda c: outcome(c, self._limit(c)), style=self._style, shrink=24),
            Column("TOOK", lambda c: c.took and c.took * 1000, milliseconds, number=True, spare=1, measured=True),
            *([queue] if any("queue" in monitor.fact_names for monitor in monitors) else []),
            *(_fact_column(title, name, spare) for spare, (title, name) in enumerate(facts.items(), start=3)),
            Column("ERROR", lambda c: c.error or "", spare=3 + len(facts), shrink=20),
        )


def _queue(check: Check) -> object:
    return check.facts.values.get("queue") if check.facts else None


def _fact_column(title: str, name: str, spare: int) -> Column[Check]:
    return Column(title, lambda check: check.facts.in_words.get(name) if check.facts else None, spare=spare)


_EVENT_COLUMNS: Sequence[Column[Event]] = (
    Column("TIME", lambda e: e.at, clock),
    Column("WHAT", lambda e: e.what, style=lambda e: "critical" if e.bad else "bold" * (e.kind == "writer"), shrink=40),
    Column("WHY", lambda e: e.why, shrink=20),
)
