"""The columns of the Cluster view."""

from collections.abc import Callable
from functools import partial

from proxydeck.clients.pools import pools_of
from proxydeck.model import quorum
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import age
from proxydeck.observe.history import History
from proxydeck.tui.text import role_style, sparkline
from proxydeck.tui.widgets.columns import Column, milliseconds, rate
from proxydeck.tui.widgets.node import has_own_name

_TREND = 20


def role_text(member: Member) -> str:
    """Roles that call for attention are in capitals, so that they stand out without colour."""
    if member.role in (Role.STANDBY, Role.READER, Role.SERVER):
        return member.label
    return member.label.replace(str(member.role), str(member.role).upper())


def _role_style(member: Member) -> str:
    if member.role.present and (member.lacks_quorum or member.why_unusable):
        return "critical"
    return "warning" if member.drained else role_style(str(member.role))


def node_columns(snapshot: Snapshot, history: History, cluster: Cluster) -> list[Column[Member]]:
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
        (True, Column("NODE", lambda m: m.address, style=lambda m: "bold", shrink=21)),
        (any(map(has_own_name, members)), Column("NAME", lambda m: m.name, spare=1, shrink=12)),
        (True, Column("ROLE", role_text, style=_role_style)),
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
        return role_text(members[member.address]) if member.address in members else None

    def style(member: Member) -> str:
        return "muted" if role(member) in (None, role_text(member)) else "critical"

    return Column(f"ON {proxy.address}", role, style=style, spare=1 if snapshot.disagree(cluster) else 7)
