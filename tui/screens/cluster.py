"""Who writes and why: a row for each node, what the selected one says of itself, and what has just happened."""

from collections.abc import Collection, Hashable, Sequence
from functools import partial

from textual.app import ComposeResult

from proxydeck.errors import InputError
from proxydeck.model.cluster import Member
from proxydeck.observe import readings
from proxydeck.observe.readings import Reading
from proxydeck.topology import operations_of
from proxydeck.tui.messages import OpenCluster
from proxydeck.tui.screens import bindings
from proxydeck.tui.screens.node_columns import node_columns
from proxydeck.tui.screens.view import View
from proxydeck.tui.text import Line, Paragraph
from proxydeck.tui.widgets.changes import ChangesPane
from proxydeck.tui.widgets.charts import Charts
from proxydeck.tui.widgets.columns import Column
from proxydeck.tui.widgets.node import node_lines, node_title
from proxydeck.tui.widgets.pane import Pane, Panes
from proxydeck.tui.widgets.proxies import proxy_lines
from proxydeck.tui.widgets.queries import busiest_lines
from proxydeck.tui.widgets.switch import next_step, switch_lines

# Nobody has asked for the digests here, so they are read seldom, and only while they are small.
BUSIEST = readings.query_counts(every=10, limit=100, most_mb=8)
_BUSIEST_SHOWN = 12


class ClusterView(View[Member]):
    TAB = "cluster"
    OWN_BINDINGS = bindings.CLUSTER

    def __init__(self) -> None:
        super().__init__()
        self._switch, self._proxies, self._changes = Pane("switch"), Pane("proxies"), ChangesPane()
        self._charts, self._busiest = Charts(), Pane("busiest")
        self.panes += [self._switch, self._proxies, self._changes, self._charts, self._busiest]

    def readings(self) -> Collection[Reading]:
        # The admin port answers nobody else while the digests are copied, which could delay an action.
        return [BUSIEST] if self._shows_busiest and not self.state.action else ()

    @property
    def _shows_busiest(self) -> bool:
        return self.has_class("-wide", "-tall")

    def unavailable(self) -> str | None:
        return self.state.snapshot.proxy.why_no_definitions

    def empty(self) -> str:
        if self.state.cluster:
            return "This definition has no servers. `proxydeck add` adds one."
        return self.state.assessment.of_proxy(self.state.snapshot.proxy).service.cause

    def heading(self) -> Paragraph:
        if self.state.cluster is None:
            return super().heading()
        d = self.state.cluster.definition
        groups = self.state.snapshot.topology_of(d).describe(d)
        inactive = "" if d.active else "  INACTIVE"
        return [(d.name, "heading"), (inactive, "warning"), (f"  {groups}", "muted")]

    def columns(self) -> Sequence[Column[Member]]:
        return node_columns(self.state.snapshot, self.state.history, self.state.cluster) if self.state.cluster else ()

    def rows(self) -> Sequence[Member]:
        return self.state.cluster.members if self.state.cluster else ()

    def identity(self, row: Member) -> Hashable:
        return row.address

    def offers(self, name: str) -> bool:
        cluster, member = self.state.cluster, self.table.selected
        if member is None:
            return super().offers(name)
        facts = member.state.facts if member.state else member.checks[-1].facts if member.checks else None
        # Percona XtraDB Cluster enters maintenance by itself while it has no quorum.
        drained = member.drained or bool(facts and facts.maintenance and facts.has_quorum)
        rejects = bool(facts and facts.rejects)
        offered = {
            "bootstrap": bool(cluster and cluster.lacks_quorum),
            "drain": not drained,
            "undrain": drained,
            "reject": not rejects,
            "accept": rejects,
            "hold": any(each.takes_writer_back for each in self.table.rows),
        }
        operations = cluster and operations_of(self.state.snapshot, cluster)
        refused = operations and name in operations.refusals and name not in operations.verbs
        return offered.get(name, True) and not refused

    def detail_title(self, row: Member) -> str:
        return node_title(row)

    def detail_lines(self, row: Member, width: int) -> list[Line]:
        return node_lines(self.state, row, width)

    def compose_panes(self) -> ComposeResult:
        yield self._switch
        yield self._proxies
        yield self._charts
        with Panes(id="panes"):
            with Panes(id="left"):
                yield self.detail_pane
                yield self._busiest
            yield self._changes

    def show_panes(self) -> None:
        super().show_panes()
        state, cluster = self.state, self.state.cluster
        self._changes.show_changes(state)
        self._charts.show(state)
        title = [("Busiest queries now", "heading"), (f"  {self.key('queries')} opens them", "muted")]
        self._busiest.show(partial(busiest_lines, state, _BUSIEST_SHOWN), title)
        if cluster is None:
            self._switch.clear()
            self._proxies.clear()
        else:
            # The plan behind the verdict on a switch takes it for granted that open transactions can end.
            advice = next_step(state, cluster)
            readiness = {} if advice else state.shown.status.readiness
            self._switch.show(partial(switch_lines, state.snapshot, cluster, readiness, advice))
            self._proxies.show(partial(proxy_lines, state.assessment, cluster, state.is_silent))

    def action_open(self) -> None:
        from proxydeck.tui.screens.node import NodeView

        if member := self.table.selected:
            self.app.push_screen(NodeView(member.address))

    def go_back(self) -> None:
        self.post_message(OpenCluster(None))

    def action_node(self, verb: str) -> None:
        from proxydeck.tui.dialogs import verbs

        cluster, member = self.state.cluster, self.table.selected
        if cluster is None or member is None:
            raise InputError("No node is selected.")
        if verb == "bootstrap":
            self.post_message(verbs.bootstrap(member, cluster, self.state.history.last_positions))
        else:
            self.post_message(verbs.for_node(verb, self.state.snapshot, cluster, member))
