"""Who writes and why: a row for each node, what the selected one says of itself, and what has just happened."""

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial

from textual.app import ComposeResult

from proxydeck.clients.pools import pools_of
from proxydeck.errors import InputError
from proxydeck.model import quorum
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import age
from proxydeck.observe import readings
from proxydeck.observe.history import History
from proxydeck.observe.readings import Reading
from proxydeck.topology import operations_of
from proxydeck.tui import keys
from proxydeck.tui.messages import OpenCluster
from proxydeck.tui.screens.view import View
from proxydeck.tui.text import Line, Paragraph, role_style, sparkline
from proxydeck.tui.widgets.changes import ChangesPane
from proxydeck.tui.widgets.charts import Charts
from proxydeck.tui.widgets.cluster_panes import (
    busiest_lines,
    has_own_name,
    node_lines,
    node_title,
    proxy_lines,
    switch_lines,
)
from proxydeck.tui.widgets.lines import Pane, Panes
from proxydeck.tui.widgets.table import Column, milliseconds, rate

# Nobody has asked for the digests here, so they are read seldom, and only while they are small.
BUSIEST = readings.query_counts(every=10, limit=100, most_mb=8)
_TREND = 20


class ClusterView(View[Member]):
    TAB = "cluster"
    OWN_BINDINGS = keys.CLUSTER_VIEW

    def __init__(self) -> None:
        super().__init__()
        self._switch, self._proxies, self._changes = Pane(), Pane("proxies"), ChangesPane()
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
        return _node_columns(self.state.snapshot, self.state.history, self.state.cluster) if self.state.cluster else ()

    def rows(self) -> Sequence[Member]:
        return self.state.cluster.as_tree if self.state.cluster else ()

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
        state = self.state
        self._changes.show_changes(state)
        self._charts.show(state)
        title = [("Busiest queries now", "heading"), (f"  {self.key('queries')} opens them", "muted")]
        self._busiest.show(partial(busiest_lines, state), title)
        self._switch.show(partial(switch_lines, state))
        self._proxies.show(partial(proxy_lines, state))

    def action_open(self) -> None:
        from proxydeck.tui.screens.sessions import NodeView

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


def _in_tree(cluster: Cluster, member: Member) -> object:
    """A replica is drawn as a branch of its source."""
    if not (depth := len(cluster.sources_of(member))):
        return member.address
    *_, last = (each for each in cluster.as_tree if each.source == member.source)
    return f"{'  ' * (depth - 1)}{'└' if last is member else '├'} {member.address}"


def _role_text(member: Member) -> str:
    """Roles that call for attention are in capitals, so that they stand out without colour."""
    if member.role in (Role.STANDBY, Role.READER, Role.SERVER):
        return member.label
    return member.label.replace(str(member.role), str(member.role).upper())


def _role_style(member: Member) -> str:
    if member.role.present and (member.lacks_quorum or member.why_unusable):
        return "critical"
    return "warning" if member.drained else role_style(str(member.role))


def _node_columns(snapshot: Snapshot, history: History, cluster: Cluster) -> list[Column[Member]]:
    rates, topology = history.rates, snapshot.topology_of(cluster)

    def seconds_in_role(member: Member) -> float:
        return snapshot.proxy.frame.at - history.role_since(cluster, member.address)[0]

    def lasted(member: Member) -> str:
        return ("" if history.role_since(cluster, member.address)[1] else ">") + age(seconds_in_role(member))

    def paused(member: Member) -> float | None:
        return rates.nodes[member.address].paused if member.address in rates.nodes else None

    def conflicts(member: Member) -> float | None:
        return rates.nodes[member.address].cert_failures if member.address in rates.nodes else None

    def trend(member: Member) -> str:
        return sparkline(rates.trends.get(member.address, ()), _TREND)

    def pool_style(member: Member) -> str:
        return "critical" if any(pool.is_full for pool in pools_of(snapshot, cluster, member)) else ""

    members, shows = cluster.members, topology.shows
    has_states, is_returning = any(m.state for m in members), any(m.takes_writer_back for m in members)
    has_flow = "flow" in shows and has_states
    counted: Callable[..., Column[Member]] = partial(Column, number=True, measured=True)
    lag = counted("LAG", lambda m: m.lag, spare=7), counted("LAG", lambda m: m.lag, "{} s".format, spare=2)
    columns: list[tuple[object, Column[Member]]] = [
        (True, Column("NODE", partial(_in_tree, cluster), style=lambda m: "bold", shrink=21)),
        (any(map(has_own_name, members)), Column("NAME", lambda m: m.name, spare=1, shrink=12)),
        (True, Column("ROLE", _role_text, style=_role_style)),
        *((True, _role_on(snapshot, proxy, cluster)) for proxy in snapshot.proxies if proxy is not snapshot.proxy),
        ("next" in shows, Column("NEXT", _next, style=_next_style, spare=0 if is_returning else 2)),
        (True, Column(topology.state_title, _state_word, style=_state_style)),
        (True, Column("WEIGHT", lambda m: m.weight, number=True)),
        (cluster.lacks_quorum and snapshot.nodes, _positions(history, cluster)),
        (True, counted("POOL", partial(_pool, snapshot, cluster), _used_of_limit, style=pool_style, spare=1)),
        (True, counted("QPS", lambda m: rates.queries(cluster, m), rate, spare=3)),
        (True, Column("QPS TREND", trend, style=lambda m: "info", spare=9, measured=True)),
        ("queue" in shows, counted("QUEUE", _queue, spare=5)),
        (True, counted("LATENCY", _latency, milliseconds, spare=6)),
        (True, Column("FOR", lasted, spare=4)),
        (has_states, lag[0]) if "queue" in shows else (any(m.lag is not None for m in members), lag[1]),
        (has_flow, counted("FLOW", paused, "{:.0%}".format, spare=8)),
        (has_flow, counted("CERT/S", conflicts, rate, spare=10)),
        (has_flow, counted("SEND", _own(lambda node: node.send_queue), spare=11)),
        (has_flow, Column("SIZE", _own(lambda node: node.cluster_size), number=True, spare=12)),
        (has_states, Column("VERSION", lambda m: m.state and m.state.values.get("version"), spare=13, shrink=16)),
        (True, Column("REASON", lambda m: m.reason, style=lambda m: "muted", spare=14, shrink=30)),
    ]
    return [column for is_shown, column in columns if is_shown]


def _next_style(member: Member) -> str:
    return "warning" if member.takes_writer_back else "muted"


def _state_style(member: Member) -> str:
    return "" if _is_well(member, _state_word(member)) else "warning"


def _latency(member: Member) -> float | None:
    return member.latency_us and member.latency_us / 1000


def _used_of_limit(use: tuple[int, ...]) -> str:
    return "/".join(map(str, use))


def _pool(snapshot: Snapshot, cluster: Cluster, member: Member) -> tuple[int, ...]:
    """The connections in use and, if the node is placed to get traffic, their limit."""
    pools = pools_of(snapshot, cluster, member)
    return snapshot.used(cluster, member), *([sum(pool.limit for pool in pools)] if pools else [])


def _positions(history: History, cluster: Cluster) -> Column[Member]:
    """Each node's last transaction. For one that does not answer it is the last that was seen, marked as "at least"."""
    highest = max((position for _, position in quorum.positions(cluster)), default=None)

    def text(member: Member) -> str | None:
        if member.state and member.state.is_member:
            return str(member.state.position)
        return f">={history.last_positions[member.address]}" if member.address in history.last_positions else None

    return Column("POSITION", text, style=lambda m: "good bold" if text(m) == str(highest) else "warning", number=True)


def _is_well(member: Member, word: str) -> bool:
    return bool(member.facts and member.facts.in_sync and word == member.facts.membership)


def _state_word(member: Member) -> str:
    """Our own reading and ProxySQL's last check are made at different moments, and either may have failed."""
    checked = member.checks[-1] if member.checks else None
    if member.state and member.state.error and checked and checked.facts and not member.checks_stale:
        return f"{member.state_word}?"
    return "check failed" if _is_well(member, member.state_word) and checked and checked.error else member.state_word


def _next(member: Member) -> str:
    return "takes over when back" if member.takes_writer_back else "next" if member.next_in_line else ""


def _own(read: Callable[[NodeState], int]) -> Callable[[Member], int | None]:
    return lambda member: read(member.state) if member.state and member.state.is_member else None


def _queue(member: Member) -> int | None:
    facts = member.state.facts if member.state else None
    if facts is None and member.checks and not member.checks_stale:
        facts = member.checks[-1].facts
    return facts.queue if facts else None


def _role_on(snapshot: Snapshot, proxy: Proxy, cluster: Cluster) -> Column[Member]:
    """The node's role on another proxy."""
    twin = None if proxy.error else snapshot.cluster_on(proxy, cluster.definition.writer)
    members = twin.by_address if twin else {}

    def role(member: Member) -> str | None:
        return _role_text(members[member.address]) if member.address in members else None

    def style(member: Member) -> str:
        return "muted" if role(member) in (None, _role_text(member)) else "critical"

    return Column(f"ON {proxy.address}", role, style=style, spare=1 if snapshot.disagree(cluster) else 7)
