"""Every Galera cluster of the proxy on a line, the troubled ones first."""

from collections.abc import Hashable, Sequence

from proxydeck.model.cluster import Cluster, Condition
from proxydeck.model.text import listing, plural

from ..text import Line, Text, padded, rule
from ..widgets.changes import change_lines
from ..widgets.header import CONDITION_STYLES
from ..widgets.table import Column, rate
from .base import View


class FleetView(View[Cluster]):
    name, title = "fleet", "Fleet"
    follows_top = True

    def heading(self) -> Text:
        opens, back = self.app.keymap.first("open"), self.app.keymap.first("back")
        count = plural(len(self.app.snapshot.clusters), "cluster")
        return [(count, "heading"), (f"  {opens} opens one, {back} comes back", "muted")]

    def columns(self) -> Sequence[Column[Cluster]]:
        return [
            Column("CLUSTER", lambda c: c.definition.name, shrink=12),
            Column("HG", lambda c: c.definition.writer, number=True, spare=3),
            Column("CONDITION", self._condition, style=self._style),
            Column("WRITER", lambda c: listing(c.writers), shrink=21),
            Column("SERVING", lambda c: f"{len(c.serving)}/{len(c.members)}"),
            Column("USED", lambda c: sum(m.used for m in c.members), number=True, spare=2, measured=True),
            Column("QPS", self._queries, rate, number=True, spare=1, measured=True),
            Column("TROUBLE", _trouble, spare=4, shrink=16),
        ]

    def rows(self) -> Sequence[Cluster]:
        return sorted(self.app.snapshot.clusters, key=lambda c: (not self._disputed(c), c.condition.order))

    def identity(self, row: Cluster) -> Hashable:
        return row.definition.writer

    def draw(self, width: int, height: int) -> list[Line]:
        self.update()
        top = self.draw_table(width, min(len(self.table.rows) + 2, height - 4))
        left = height - len(top)
        return [*top, *padded([rule("Changes", width), *change_lines(self.app, width, limit=left)], left)]

    def action_open(self) -> None:
        self.app.choose_cluster(self.selected)

    def _disputed(self, cluster: Cluster) -> bool:
        return len(self.app.snapshot.proxies) > 1 and self.app.snapshot.disagree(cluster)

    def _condition(self, cluster: Cluster) -> str:
        return "PROXIES DISAGREE" if self._disputed(cluster) else str(cluster.condition)

    def _style(self, cluster: Cluster) -> str:
        return "critical" if self._disputed(cluster) else CONDITION_STYLES[cluster.condition]

    def _queries(self, cluster: Cluster) -> float | None:
        rates = [each for each in map(self.app.history.rates.queries, cluster.members) if each is not None]
        return sum(rates) if rates else None


def _trouble(cluster: Cluster) -> str:
    if cluster.condition is Condition.HEALTHY:
        return ""
    serving = {member.address for member in cluster.serving}
    return "; ".join(f"{m.address} {m.label} ({m.galera})" for m in cluster.members if m.address not in serving)
