"""ProxySQL's Galera checks, newest first, or only the changes that they led to."""

import sys
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from proxydeck.model import catalog
from proxydeck.model.address import Address
from proxydeck.model.events import Event
from proxydeck.model.health import Check, Facts, Health, judge_facts, outcome
from proxydeck.model.text import clock

from ..keys import Key
from ..text import Text, styled
from ..widgets.table import Column, milliseconds
from .base import View

if TYPE_CHECKING:
    from ..app import App


class GaleraLogView(View[Any]):
    """Its rows are checks, or events while only changes are shown."""

    name, title = "log", "Galera log"
    keys = (
        Key("changes_only", "c", "Switch between every check and only the changes", "changes only"),
        Key("next_node", "n", "Show the next node alone, and then all again", "node"),
    )
    detail_height = 3
    follows_top = True

    def __init__(self, app: "App") -> None:
        super().__init__(app)
        self._changes_only = False
        self._node: Address | None = None
        self._limits: dict[Address, int] = {}

    def unavailable(self) -> str | None:
        return self.app.snapshot.proxy.why_not(catalog.CHECKS)

    def heading(self) -> Text:
        cluster = self.app.cluster
        nodes = self._node or (f"all nodes of {cluster.definition.name}" if cluster else "all nodes")
        return [("Changes only" if self._changes_only else "Every check", "heading"), (f"  {nodes}", "muted")]

    def empty(self) -> str:
        return "Nothing has changed." if self._changes_only else "ProxySQL has logged no Galera check."

    def columns(self) -> Sequence[Column[Any]]:
        return _EVENT_COLUMNS if self._changes_only else self._check_columns()

    def rows(self) -> Sequence[Check | Event]:
        nodes, history = self._nodes(), self.app.history
        if self._node not in nodes:
            self._node = None
        shown = {self._node} if self._node else set(nodes)
        if self._changes_only:
            events = [event for event in history.events if event.node is None or event.node in shown]
            return sorted(events, key=lambda event: event.at)[::-1]
        self._limits = {m.address: c.definition.max_behind for c in self.app.snapshot.clusters for m in c.members}
        checks = [check for node in shown for check in history.checks.get(node, ())]
        return sorted(checks, key=lambda check: check.at, reverse=True)

    def identity(self, row: Check | Event) -> Hashable:
        return row

    def detail_title(self, row: Check | Event) -> str:
        if isinstance(row, Event):
            return clock(row.at, date=True)
        return f"{row.address} at {clock(row.at - self.app.snapshot.proxy.frame.skew, date=True)}"

    def detail(self, row: Check | Event) -> Sequence[Text]:
        if isinstance(row, Event):
            return [row.what, styled(row.why, "muted")]
        if row.facts is None:
            return [styled(row.error, "critical"), styled("The check failed, so the node's state is unknown.", "muted")]
        facts = {**row.facts._asdict(), "state": row.facts.state_name}
        return [", ".join(f"{name} {_yes_no(v) if isinstance(v, bool) else v}" for name, v in facts.items())]

    def action_changes_only(self) -> None:
        self._changes_only = not self._changes_only
        self.action_top()

    def action_next_node(self) -> None:
        order = [None, *self._nodes()]
        self._node = order[(order.index(self._node) + 1) % len(order)] if self._node in order else None
        self.action_top()

    def _nodes(self) -> list[Address]:
        return sorted(self.app.cluster.by_address if self.app.cluster else self.app.history.checks)

    def _limit(self, check: Check) -> int:
        return self._limits.get(check.address, sys.maxsize)

    def _style(self, check: Check) -> str:
        if check.facts is None:
            return "critical"
        return "good" if judge_facts(check.facts, self._limit(check)).health is Health.WRITABLE else "warning"

    def _check_columns(self) -> Sequence[Column[Check]]:
        skew = self.app.snapshot.proxy.frame.skew
        return (
            Column("TIME", lambda c: c.at - skew, clock),
            Column("NODE", lambda c: c.address, shrink=21),
            Column("RESULT", lambda c: outcome(c, self._limit(c)), style=self._style, shrink=24),
            Column("TOOK", lambda c: c.took and c.took * 1000, milliseconds, number=True, spare=1, measured=True),
            Column("QUEUE", _fact(lambda f: f.queue), number=True, spare=2, measured=True),
            Column("STATE", _fact(lambda f: f.state_name), spare=5),
            Column("PRIMARY", _fact(lambda f: f.primary), _yes_no, spare=3),
            Column("READ_ONLY", _fact(lambda f: f.read_only), _yes_no, spare=4),
            Column("DESYNC", _fact(lambda f: f.desync), _yes_no, spare=6),
            Column("REJECTS", _fact(lambda f: f.rejects), _yes_no, spare=7),
            Column("MAINT", _fact(lambda f: f.maintenance), _yes_no, spare=8),
            Column("ERROR", lambda c: c.error or "", spare=9, shrink=20),
        )


def _fact(read: Callable[[Facts], object]) -> Callable[[Check], object]:
    return lambda check: read(check.facts) if check.facts else None


def _yes_no(value: bool) -> str:
    return "yes" if value else "no"


_EVENT_COLUMNS: Sequence[Column[Event]] = (
    Column("TIME", lambda e: e.at, clock),
    Column("WHAT", lambda e: e.what, style=lambda e: "critical" if e.bad else "bold" * (e.kind == "writer"), shrink=40),
    Column("WHY", lambda e: e.why, shrink=20),
)
