"""Every cluster of the proxy on a line, the troubled ones first."""

from collections.abc import Hashable, Sequence
from typing import ClassVar

from textual.app import ComposeResult

from proxydeck.errors import InputError
from proxydeck.model.cluster import Cluster, Condition
from proxydeck.model.text import listing, plural
from proxydeck.observe.symptoms import Service
from proxydeck.tui.messages import OpenCluster
from proxydeck.tui.screens import bindings
from proxydeck.tui.screens.view import View
from proxydeck.tui.text import Paragraph
from proxydeck.tui.widgets.changes import ChangesPane
from proxydeck.tui.widgets.columns import Column, rate
from proxydeck.tui.widgets.header import CONDITION_STYLES


class FleetView(View[Cluster]):
    TAB = "cluster"
    BINDINGS: ClassVar = [*bindings.CLUSTER]
    OWN_BINDINGS = bindings.CLUSTER
    FOLLOWS_TOP = True

    def __init__(self) -> None:
        super().__init__()
        self._changes = ChangesPane()
        self.panes.append(self._changes)

    def heading(self) -> Paragraph:
        opens, back = self.key("open"), self.key("back")
        count = plural(len(self.state.snapshot.clusters), "cluster")
        return [(count, "heading"), (f"  {opens} opens one, {back} comes back", "muted")]

    def columns(self) -> Sequence[Column[Cluster]]:
        return [
            Column("CLUSTER", lambda c: c.definition.name, shrink=12),
            Column("TOPOLOGY", lambda c: self.state.snapshot.topology_of(c).name, spare=5),
            Column("HG", lambda c: c.definition.writer, number=True, spare=3),
            Column("CONDITION", self._condition, style=self._style),
            Column("WRITER", lambda c: listing(c.writers) if c.definition.has_writer else "", shrink=21),
            Column("SERVING", lambda c: f"{len(c.serving)}/{len(c.members)}"),
            Column("USED", self._used, number=True, spare=2, measured=True),
            Column("QPS", self._queries, rate, number=True, spare=1, measured=True),
            Column("TROUBLE", lambda c: self._service(c).explanation or _trouble(c), spare=4, shrink=16),
        ]

    def rows(self) -> Sequence[Cluster]:
        return sorted(
            self.state.snapshot.clusters, key=lambda c: (not self._disputed(c), self._service(c).condition.order)
        )

    def identity(self, row: Cluster) -> Hashable:
        return row.definition.writer

    def offers(self, name: str) -> bool:
        return all(name != binding.id for binding in bindings.CLUSTER)

    def compose_panes(self) -> ComposeResult:
        yield self._changes

    def show_panes(self) -> None:
        self._changes.show_changes(self.state)

    def action_open(self) -> None:
        self.post_message(OpenCluster(self.table.selected))

    def action_node(self, verb: str) -> None:
        raise InputError(f"Open a cluster first, with {self.key('open')}.")

    def _disputed(self, cluster: Cluster) -> bool:
        return len(self.state.snapshot.proxies) > 1 and self.state.snapshot.disagree(cluster)

    def _condition(self, cluster: Cluster) -> str:
        return "PROXIES DISAGREE" if self._disputed(cluster) else str(self._service(cluster).condition)

    def _style(self, cluster: Cluster) -> str:
        return "critical" if self._disputed(cluster) else CONDITION_STYLES[self._service(cluster).condition]

    def _service(self, cluster: Cluster) -> Service:
        return self.state.history.service.of(cluster)

    def _used(self, cluster: Cluster) -> int:
        return sum(self.state.snapshot.used(cluster, member) for member in cluster.members)

    def _queries(self, cluster: Cluster) -> float | None:
        known = (self.state.history.rates.queries(cluster, member) for member in cluster.members)
        rates = [each for each in known if each is not None]
        return sum(rates) if rates else None


def _trouble(cluster: Cluster) -> str:
    if cluster.condition is Condition.HEALTHY:
        return ""
    serving = {member.address for member in cluster.serving}
    return "; ".join(f"{m.address} {m.label} ({m.state_word})" for m in cluster.members if m.address not in serving)
