"""The changes of writer that nobody watched, worked out from ProxySQL's checks and the weights.

ProxySQL logs its checks but not its moves. So the logged checks are put through the election again.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from proxydeck.model import catalog, weight_tags
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Role
from proxydeck.model.events import Event
from proxydeck.model.health import Check, Verdict, outcome
from proxydeck.model.proxy import Proxy
from proxydeck.model.quorum import ONE_ROUND_SECONDS
from proxydeck.model.text import listing, number


class _Turn(NamedTuple):
    """A check after which the monitor thought differently of a node."""

    # When the monitor acted on it, on the proxy's clock.
    at: float
    verdict: Verdict
    # The node's checks up to and including this one.
    checks: Sequence[Check]

    @property
    def node(self) -> Address:
        return self.checks[-1].address


class _Stop(NamedTuple):
    """Writes stopped at some moment between these two."""

    earliest: float
    latest: float


def inferred_changes(proxy: Proxy, cluster: Cluster) -> list[Event]:
    """The changes, oldest first. There are none unless they lead to the writer that the cluster has now."""
    definition = cluster.definition
    monitor = proxy.monitors[definition.kind]
    if not (definition.active and monitor.rebuilds_rows) or definition.max_writers != 1:
        return []
    turns = {member.address: list(_turns(proxy, cluster, member.checks)) for member in cluster.members}
    later = sorted((turn for own in turns.values() for turn in own[1:]), key=lambda turn: turn.at)
    if not later:
        return []
    health = {address: own[0].verdict for address, own in turns.items() if own}
    present = (row for member in cluster.members if member.role is not Role.MISSING for row in member.rows)
    # `guard --failback` notes the weight that a failed writer had.
    rows = tuple(row._replace(weight=weight_tags.failback_weight(row) or row.weight) for row in present)
    lowered = {row.address for row in rows if weight_tags.failback_weight(row)}
    rows = monitor.settle(definition, rows, health, first_run=True)
    latest = {address: own[0].checks for address, own in turns.items() if own}

    def usable_writers() -> tuple[Address, ...]:
        """A writer of last resort does not count, unless it does take writes."""
        facts = ((node, latest[node][-1].facts) for node in definition.writers(rows) if node in latest)
        return tuple(node for node, own in facts if own and own.takes_writes)

    writers, stop, events = usable_writers(), None, []
    loaded = _last_load(proxy)
    for group in _rounds(turn for turn in later if turn.node not in lowered or turn.at <= loaded):
        health |= {turn.node: turn.verdict for turn in group}
        latest |= {turn.node: turn.checks for turn in group}
        rows = monitor.settle(definition, rows, health)
        before, writers = writers, usable_writers()
        if writers == before:
            continue
        failed = next((turn for turn in group if turn.node in before), None)
        turn = failed or next((turn for turn in group if turn.node in writers), group[-1])
        stop = _stop_of(failed.checks) if failed else stop
        # Before the last LOAD, the weights may have been others.
        if turn.at > loaded or (failed and failed.node in lowered):
            events.append(_event(proxy, cluster, turn, before, writers, stop))
        stop = None if writers else stop
    has_none = cluster.lacks_writer or cluster.lacks_quorum
    return events if writers == (() if has_none else cluster.writers) else []


def _rounds(turns: Iterable[_Turn]) -> list[list[_Turn]]:
    """The turns of each round of checks. What the monitor did between two checks of one round is not known."""
    rounds: list[list[_Turn]] = []
    for turn in turns:
        if not rounds or turn.checks[-1].at - rounds[-1][0].checks[-1].at > ONE_ROUND_SECONDS:
            rounds.append([])
        rounds[-1].append(turn)
    return rounds


def _turns(proxy: Proxy, cluster: Cluster, checks: Sequence[Check]) -> Iterator[_Turn]:
    last = None
    for count, check in enumerate(checks, start=1):
        verdict = proxy.verdict(checks[:count], cluster.definition)
        if verdict and (verdict.health, verdict.last_resort) != last:
            last = verdict.health, verdict.last_resort
            yield _Turn(check.at + (check.took or 0), verdict, checks[:count])


def _last_load(proxy: Proxy) -> int:
    """When the servers were last loaded. The checksum `mysql_servers` would also show the monitor's own moves."""
    rows = (row for row in proxy.records(catalog.CHECKSUMS) if row.get("name") == "mysql_servers_v2")
    return max((number(row.get("epoch")) for row in rows), default=0)


def _stop_of(checks: Sequence[Check]) -> _Stop | None:
    """When the node stopped taking writes. None if it took them to the end, as a node does that is desynced."""
    first_bad = None
    for check in reversed(checks):
        if check.facts and check.facts.takes_writes:
            return _Stop(check.at, first_bad) if first_bad else None
        first_bad = check.at
    return None


def _event(
    proxy: Proxy, cluster: Cluster, turn: _Turn, old: Sequence[Address], new: Sequence[Address], stop: _Stop | None
) -> Event:
    check, definition = turn.checks[-1], cluster.definition
    has_failed = check.address in old
    reasons = [
        f"{check.address}: {outcome(check, definition.max_behind)}" if has_failed else f"{check.address} is back"
    ]
    gap = None
    if stop and new:
        shortest, gap = turn.at - stop.latest, turn.at - stop.earliest
        reasons.append(f"no usable writer for {shortest:.1f} to {gap:.1f} s")
    what = f"writer {listing(old)} -> {listing(new)} (inferred)"
    at, node = turn.at - proxy.frame.skew, next(iter(new or old))
    return Event(
        at, "inferred", what, "; ".join(reasons), definition.writer, node, has_failed, gap, (tuple(old), tuple(new))
    )
