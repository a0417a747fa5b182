"""Every cluster of the proxy on a line, the troubled ones first."""

from collections.abc import Hashable, Sequence

from textual.app import ComposeResult

from proxydeck.errors import InputError
from proxydeck.health.assessment import ClusterHealth
from proxydeck.model.cluster import Cluster
from proxydeck.model.condition import Condition
from proxydeck.model.text import listing, plural
from proxydeck.tui import keys
from proxydeck.tui.messages import OpenCluster
from proxydeck.tui.screens.view import View
from proxydeck.tui.text import Paragraph
from proxydeck.tui.widgets.changes import ChangesPane
from proxydeck.tui.widgets.header import style_of
from proxydeck.tui.widgets.table import Column, rate


class FleetView(View[Cluster]):
    TAB = "cluster"
    OWN_BINDINGS = keys.CLUSTER_VIEW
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
            Column("CONDITION", self._condition, style=lambda c: style_of(self._health(c).condition)),
            Column("WRITER", lambda c: listing(c.writers) if c.definition.has_writer else "", shrink=21),
            Column("SERVING", lambda c: f"{len(c.serving)}/{len(c.members)}"),
            Column("USED", self._used, number=True, spare=2, measured=True),
            Column("QPS", self._queries, rate, number=True, spare=1, measured=True),
            Column("TROUBLE", lambda c: _trouble(self._health(c)), spare=4, shrink=16),
        ]

    def rows(self) -> Sequence[Cluster]:
        return sorted(self.state.snapshot.clusters, key=lambda cluster: self._health(cluster).condition.order)

    def identity(self, row: Cluster) -> Hashable:
        return row.definition.writer

    def offers(self, name: str) -> bool:
        return all(name != binding.id for binding in keys.CLUSTER_VIEW)

    def compose_panes(self) -> ComposeResult:
        yield self._changes

    def show_panes(self) -> None:
        self._changes.show_changes(self.state)

    def action_open(self) -> None:
        self.post_message(OpenCluster(self.table.selected))

    def action_node(self, verb: str) -> None:
        raise InputError(f"Open a cluster first, with {self.key('open')}.")

    def _condition(self, cluster: Cluster) -> str:
        is_disputed = any(finding.code == "proxies-disagree" for finding in self._health(cluster).findings)
        return "PROXIES DISAGREE" if is_disputed else str(self._health(cluster).condition)

    def _health(self, cluster: Cluster) -> ClusterHealth:
        return self.state.assessment.of(cluster)

    def _used(self, cluster: Cluster) -> int:
        return sum(self.state.snapshot.used(cluster, member) for member in cluster.members)

    def _queries(self, cluster: Cluster) -> float | None:
        known = (self.state.history.rates.queries(cluster, member) for member in cluster.members)
        rates = [each for each in known if each is not None]
        return sum(rates) if rates else None


def _trouble(health: ClusterHealth) -> str:
    if health.explanation or health.condition is Condition.HEALTHY:
        return health.explanation
    serving = {member.address for member in health.cluster.serving}
    out = (member for member in health.cluster.members if member.address not in serving)
    return "; ".join(f"{member.address} {member.label} ({member.state_word})" for member in out)
