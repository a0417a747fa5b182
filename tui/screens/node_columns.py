"""The columns of the Cluster view."""

from collections.abc import Callable
from functools import partial

from proxydeck.model import quorum
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.node import NodeState
from proxydeck.model.pools import pools_of
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import age
from proxydeck.observe.history import History
from proxydeck.tui.text import role_style, sparkline
from proxydeck.tui.widgets.columns import Column, milliseconds, rate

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

    returns = any(member.takes_writer_back for member in cluster.members)
    is_ranked = bool(topology.monitor.rebuilds_rows or cluster.definition.script)
    has_queue = is_ranked or "queue" in topology.monitor.fact_names
    named = any(member.name and member.name != member.address.host for member in cluster.members)
    others = [proxy for proxy in snapshot.proxies if proxy is not snapshot.proxy]
    columns: list[Column[Member] | None] = [
        Column("NODE", lambda m: m.address, style=lambda m: "bold", shrink=21),
        Column("NAME", lambda m: m.name, spare=1, shrink=12) if named else None,
        Column("ROLE", role_text, style=_role_style),
        *(_role_on(snapshot, proxy, cluster) for proxy in others),
        Column("NEXT", _next, style=lambda m: "warning" if m.takes_writer_back else "muted", spare=0 if returns else 2)
        if is_ranked
        else None,
        Column(topology.state_title, _state_word, style=lambda m: "" if _is_well(m, _state_word(m)) else "warning"),
        Column("WEIGHT", lambda m: m.weight, number=True),
        _positions(history, cluster) if cluster.lacks_quorum and snapshot.nodes else None,
        Column(
            "POOL",
            partial(_pool, snapshot, cluster),
            lambda use: "/".join(map(str, use)),
            style=pool_style,
            number=True,
            spare=1,
            measured=True,
        ),
        Column("QPS", lambda m: rates.queries(cluster, m), rate, number=True, spare=3, measured=True),
        Column("QPS TREND", trend, style=lambda m: "info", spare=9, measured=True),
        Column("QUEUE", _queue, number=True, spare=5, measured=True) if has_queue else None,
        Column(
            "LATENCY", lambda m: m.latency_us and m.latency_us / 1000, milliseconds, number=True, spare=6, measured=True
        ),
        Column("FOR", lasted, spare=4),
    ]
    if not has_queue and any(member.lag is not None for member in cluster.members):
        columns.append(Column("LAG", lambda m: m.lag, "{} s".format, number=True, spare=2, measured=True))
    if has_queue and any(member.state for member in cluster.members):
        columns.append(Column("LAG", lambda m: m.lag, number=True, spare=7, measured=True))
    if is_ranked and any(member.state for member in cluster.members):
        columns += [
            Column("FLOW", paused, "{:.0%}".format, number=True, spare=8, measured=True),
            Column("CERT/S", conflicts, rate, number=True, spare=10, measured=True),
            Column("SEND", _own(lambda node: node.send_queue), number=True, spare=11, measured=True),
            Column("SIZE", _own(lambda node: node.cluster_size), number=True, spare=12),
        ]
    if any(member.state for member in cluster.members):
        columns.append(Column("VERSION", lambda m: m.state and m.state.values.get("version"), spare=13, shrink=16))
    columns.append(Column("REASON", lambda m: m.reason, style=lambda m: "muted", spare=14, shrink=30))
    return [column for column in columns if column]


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
