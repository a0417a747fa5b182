"""Who writes and why: a row for each node, what the selected one says of itself, and what has just happened."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from proxydeck.errors import InputError
from proxydeck.model.catalog import Layer
from proxydeck.model.cluster import Cluster, Member

from ..keys import Key
from ..text import Line, Text, beside, padded, rule
from ..widgets.changes import change_lines
from ..widgets.node import node_detail
from ..widgets.node_columns import node_columns
from ..widgets.proxies import proxy_lines
from ..widgets.switch import switch_lines
from ..widgets.table import Column
from .base import View
from .fleet import FleetView

if TYPE_CHECKING:
    from ..app import App

# From this width on, the node's pane and the changes stand side by side.
_WIDE = 160


class ClusterView(View[Member]):
    name, title = "cluster", "Cluster"
    keys = (
        Key("promote", "P", "Make the selected node the writer", "promote", changes=True),
        Key("drain", "D", "Move all traffic off the selected node", "drain", changes=True),
        Key("undrain", "U", "Give a drained node its weight back", "undrain", changes=True),
        Key("reweight", "W", "Set the selected node's weight", "weight", changes=True),
        Key("reject", "R", "Have the selected node reject queries", "reject", changes=True),
        Key("accept", "A", "Have a rejecting node take queries again", "accept", changes=True),
        Key("hold", "H", "Keep the present writer when an absent node returns", "hold", changes=True),
    )

    def __init__(self, app: "App") -> None:
        super().__init__(app)
        self._fleet = FleetView(app)

    @property
    def current(self) -> View[Any]:
        return self._fleet if self.app.cluster is None and self.app.snapshot.clusters else self

    def expire(self) -> None:
        super().expire()
        self._fleet.expire()

    def unavailable(self) -> str | None:
        return self.app.snapshot.proxy.why_not("mysql_galera_hostgroups", Layer.RUNTIME)

    def empty(self) -> str:
        if self.app.cluster:
            return "This definition has no servers. `proxydeck add` adds one."
        rows = self.app.keymap.first("view_hostgroups")
        return f"This proxy has no Galera definition. {rows} shows its rows, and `proxydeck setup` creates one."

    def heading(self) -> Text:
        if self.app.cluster is None:
            return self.title
        d = self.app.cluster.definition
        groups = f"  write {d.writer}  read {d.reader}  backup {d.backup}  offline {d.offline}"
        inactive = "" if d.active else "  INACTIVE"
        return [(d.name, "heading"), (inactive, "warning"), (f"{groups}  max_writers {d.max_writers}", "muted")]

    def columns(self) -> Sequence[Column[Member]]:
        return node_columns(self.app.snapshot, self.app.history, self.app.cluster) if self.app.cluster else ()

    def rows(self) -> Sequence[Member]:
        return self.app.cluster.members if self.app.cluster else ()

    def identity(self, row: Member) -> Hashable:
        return row.address

    def offers(self, key: Key) -> bool:
        member = self.selected
        if member is None:
            return key not in self.keys
        facts = member.state.facts if member.state else member.checks[-1].facts if member.checks else None
        drained, rejects = member.drained or bool(facts and facts.maintenance), bool(facts and facts.rejects)
        offered = {
            "drain": not drained,
            "undrain": drained,
            "reject": not rejects,
            "accept": rejects,
            "hold": any(each.takes_writer_back for each in self.rows()),
        }
        return offered.get(key.action, True)

    def detail_title(self, row: Member) -> str:
        return f"{row.address} ({row.name})" if row.name and row.name != row.address.host else str(row.address)

    def draw_detail(self, row: Member, width: int) -> list[Line]:
        return node_detail(self.app, row, width)

    def draw(self, width: int, height: int) -> list[Line]:
        member, cluster = self.selected, self.app.cluster
        if member is None or cluster is None:
            top = [*self.draw_table(width, height), ()]
            return [*top, *self._changes(width, height - len(top))]
        proxies = proxy_lines(self.app.snapshot, cluster, self.app.feed.is_silent, width)[: height // 3]
        below = [*switch_lines(self.app.snapshot, cluster, self.app.feed.appraisal.readiness, width), *proxies]
        top = [*self.draw_table(width, min(len(self.table.rows) + 2, max(5, height - len(below) - 10))), *below]
        left = height - len(top)
        if width >= _WIDE:
            half = width // 2
            return [*top, *beside(self._node(member, half - 1, left), self._changes(width - half, left), half)]
        node = self._node(member, width, left - min(4, left // 3))
        return [*top, *node, *self._changes(width, left - len(node))]

    def _node(self, member: Member, width: int, height: int) -> list[Line]:
        lines = self.draw_detail(member, width)
        note = f"{self.app.keymap.first('open')} shows all" if len(lines) >= height else ""
        return [rule(self.detail_title(member), width, note), *lines][:height]

    def _changes(self, width: int, height: int) -> list[Line]:
        lines = change_lines(self.app, width, limit=height, cluster=self.app.cluster)
        note = f"{self.app.keymap.first('changes')} shows all" if len(lines) >= height else ""
        return padded([rule("Changes", width, note), *lines], max(0, height))

    def action_back(self) -> None:
        if not self.table.filter:
            self.app.choose_cluster(None)
        super().action_back()

    def action_promote(self) -> None:
        self._act("promote")

    def action_drain(self) -> None:
        self._act("drain")

    def action_undrain(self) -> None:
        self._act("undrain")

    def action_reweight(self) -> None:
        self._act("reweight")

    def action_reject(self) -> None:
        self._act("reject")

    def action_accept(self) -> None:
        self._act("accept")

    def action_hold(self) -> None:
        from proxydeck.actions.verbs.hold import Hold

        self.app.propose(Hold(), title="hold", cluster=self._target()[0])

    def _act(self, verb: str) -> None:
        from ..dialogs.verbs import NODE_VERBS

        cluster, member = self._target()
        make, fields = NODE_VERBS[verb](member)
        self.app.propose(make, fields, title=f"{verb} {member.address}", cluster=cluster)

    def _target(self) -> tuple[Cluster, Member]:
        if self.app.cluster is None or self.selected is None:
            raise InputError("No node is selected.")
        return self.app.cluster, self.selected
