"""Roles and reasons for the topologies in which a row's status means what it says. Galera has its own."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from proxydeck.model.address import Address
from proxydeck.model.cluster import SEEMS_DOWN, Cluster, Member, Role, role_of
from proxydeck.model.config import OFFLINE_SOFT, SHUNNED_FOR_SWITCHOVER, Definition, Server
from proxydeck.model.monitor import Check, failure, failures_in_a_row
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import age, listing, plural
from proxydeck.model.weight_tags import weight_before_drain

# For this many seconds, a check that passed counts for more than a failure of our own login.
_CHECK_OUTWEIGHS = 30


def nodes_with_roles(proxy: Proxy, definition: Definition) -> Iterator[tuple[list[Server], Role]]:
    """Each node's rows and role. A node that is missing from runtime has its rows in memory."""
    live = proxy.nodes_in(definition)
    configured = proxy.nodes_in(definition, Layer.MEMORY)
    return ((rows, role_of(definition, live.get(address, ()))) for address, rows in {**configured, **live}.items())


def read_members(proxy: Proxy, definition: Definition, nodes: Mapping[Address, NodeState]) -> list[Member]:
    """The members without their reasons: writers first, and then by role and address."""
    placed = nodes_with_roles(proxy, definition)
    members = (_member(proxy, definition, rows, role, nodes.get(rows[0].address)) for rows, role in placed)
    return sorted(members, key=lambda member: (list(Role).index(member.role), member.address))


def _member(proxy: Proxy, definition: Definition, rows: list[Server], role: Role, state: NodeState | None) -> Member:
    address = rows[0].address
    checks, stale = _checks(proxy, definition, address, role)
    pool = (proxy.pool_by_key.get((hostgroup, address)) for hostgroup in definition.hostgroups)
    serving = [row for row in rows if row.hostgroup in definition.serving_hostgroups]
    closed = [row for row in serving or rows if not row.weight or (row.soft and not definition.script)]
    return Member(
        address=address,
        role=role,
        reason="",
        weight=rows[0].weight,
        serves_reads=role is not Role.MISSING and bool(definition.readers(rows)),
        drained=role is not Role.MISSING and len(closed) == len(serving or rows),
        next_in_line=False,
        takes_writer_back=False,
        rows=rows,
        pool=[row for row in pool if row],
        checks=checks,
        checks_stale=stale,
        verdict=None if stale else proxy.verdict(checks, definition),
        state=state,
        lag=None,
        why_unusable=next((proxy.why_unusable(row) for row in serving if row.online), None),
        seems_down=_seems_down(proxy, state, checks),
    )


def _checks(proxy: Proxy, definition: Definition, node: Address, role: Role) -> tuple[Sequence[Check], bool]:
    """The node's checks, and whether they are too old to count."""
    checks = proxy.checks_by(definition.kind).get(node, ()) if definition.active else ()
    stale = not checks or proxy.is_stale(checks[-1], definition.kind)
    # ProxySQL stops checking a node that fails its pings, so an old failure stands for as long as it shuns the node.
    return () if stale and checks and checks[-1].error and role.present else checks, stale


def _seems_down(proxy: Proxy, state: NodeState | None, checks: Sequence[Check]) -> bool:
    """We cannot reach the node, and no recent check shows that ProxySQL can."""
    is_confirmed = bool(checks) and (checks[-1].facts is None or proxy.now - checks[-1].at < _CHECK_OUTWEIGHS)
    return bool(state and state.is_unreachable) and not is_confirmed


def explained(
    proxy: Proxy, definition: Definition, members: Sequence[Member], placement: Callable[[Member], str]
) -> Cluster:
    """The cluster, with a reason for each member. `placement` says why one that is not drained has its role."""

    def reason(member: Member) -> str:
        first = _closed(member, definition) or placement(member)
        return " ".join([first, *_caveats(proxy, definition, member)])

    watched = definition.active and not any(member.lacks_checks for member in members)
    names = Counter(member.name for member in members)
    told = (replace(each, reason=reason(each), shares_name=names[each.name] > 1) for each in members)
    return Cluster(definition, tuple(told), watched=watched)


def _closed(member: Member, definition: Definition) -> str | None:
    if member.role is Role.MISSING:
        return "Configured in memory but absent from runtime."
    if not member.drained:
        return None
    if member.facts and member.facts.maintenance:
        return "Drained (pxc_maint_mode is on)."
    by_us = any(weight_before_drain(row) is not None for row in member.rows)
    means = "Weight 0" if not member.weight else OFFLINE_SOFT
    return f"Drained ({means})." if by_us else f"{means}, so it gets no new traffic."


def why_shunned(member: Member) -> str:
    if member.is_shunned_for_lag:
        return "Shunned because its replication is stopped, or lags by more than the limit."
    if any(row.status == SHUNNED_FOR_SWITCHOVER for row in member.pool):
        return "Shunned until an Amazon RDS blue/green switchover has ended."
    return "Shunned by ProxySQL after failed connections or pings."


def _caveats(proxy: Proxy, definition: Definition, member: Member) -> Iterator[str]:
    if member.seems_down:
        yield f"{SEEMS_DOWN}."
    if member.why_unfit:
        yield f"{member.why_unfit}."
    if member.why_unusable:
        yield f"ProxySQL sends nothing to it: {member.why_unusable}."
    if member.drained and member.used:
        yield f"{plural(member.used, 'connection')} still in use."
    closed = [row.hostgroup for row in member.rows if not row.weight or (row.soft and not definition.script)]
    if closed and member.role.present and not member.drained:
        yield f"It gets no traffic in hostgroup {listing(closed)}."
    if failed := failures_in_a_row(member.checks):
        yield f"{plural(failed, 'check')} failed: {failure(member.checks[-1])}."
    if member.checks_stale and member.role.present and definition.active:
        if not proxy.is_monitoring:
            yield "ProxySQL's monitor is off."
        else:
            yield f"Not checked {f'for {age(proxy.now - member.checks[-1].at)}' if member.checks else 'yet'}."


def transactions_behind(members: Sequence[Member]) -> dict[Address, int]:
    """For each node that answers as a member, how far it is behind the most advanced one."""
    positions = {each.address: each.state.position for each in members if each.state and each.state.is_member}
    furthest = max(positions.values(), default=0)
    return {node: furthest - position for node, position in positions.items()}


def with_replication(member: Member) -> Member:
    """The member with its lag, and with a warning if it serves reads from a replica that has stopped."""
    facts = member.facts
    lag = facts.values.get("lag") if facts else None
    is_stale = facts is not None and not facts.in_sync and member.role.present and not member.drained
    trouble = f"It is not replicating ({facts.membership}), so it serves old data" if facts and is_stale else None
    return replace(member, lag=lag if isinstance(lag, int) else None, why_unfit=trouble)
