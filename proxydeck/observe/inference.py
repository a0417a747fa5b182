"""The changes of writer that nobody watched, worked out from ProxySQL's checks and the weights.

ProxySQL logs its checks but not its moves. So the logged checks are put through the election again.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from proxydeck.model import weight_tags
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Role
from proxydeck.model.events import Event
from proxydeck.model.health import Check, Verdict, outcome
from proxydeck.model.proxy import Proxy
from proxydeck.model.quorum import ONE_ROUND_SECONDS
from proxydeck.model.text import listing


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


class _Election:
    """ProxySQL's election, run again from each node's oldest logged check."""

    def __init__(self, proxy: Proxy, cluster: Cluster, first: Sequence[_Turn]) -> None:
        self._definition, self._monitor = cluster.definition, proxy.monitors[cluster.definition.kind]
        present = (row for member in cluster.members if member.role is not Role.MISSING for row in member.rows)
        # `guard --failback` notes the weight that a failed writer had.
        self._rows = tuple(row._replace(weight=weight_tags.failback_weight(row) or row.weight) for row in present)
        self.lowered = {row.address for row in self._rows if weight_tags.failback_weight(row)}
        self._latest: dict[Address, _Turn] = {}
        self.take(first, first_run=True)

    def take(self, turns: Sequence[_Turn], *, first_run: bool = False) -> None:
        self._latest |= {turn.node: turn for turn in turns}
        health = {node: turn.verdict for node, turn in self._latest.items()}
        self._rows = self._monitor.settle(self._definition, self._rows, health, first_run=first_run)

    @property
    def writers(self) -> tuple[Address, ...]:
        """A writer of last resort does not count, unless it does take writes."""
        elected = (node for node in self._definition.writers(self._rows) if node in self._latest)
        return tuple(node for node in elected if (facts := self._latest[node].checks[-1].facts) and facts.takes_writes)


def inferred_changes(proxy: Proxy, cluster: Cluster) -> list[Event]:
    """The changes, oldest first. There are none unless they lead to the writer that the cluster has now."""
    definition = cluster.definition
    if not (definition.active and proxy.monitors[definition.kind].rebuilds_rows) or definition.max_writers != 1:
        return []
    turns = [list(_turns(proxy, cluster, member.checks)) for member in cluster.members]
    later = sorted((turn for own in turns for turn in own[1:]), key=lambda turn: turn.at)
    if not later:
        return []
    election = _Election(proxy, cluster, [own[0] for own in turns if own])
    events = list(_changes(proxy, cluster, election, later))
    has_none = cluster.lacks_writer or cluster.lacks_quorum
    return events if election.writers == (() if has_none else cluster.writers) else []


def _changes(proxy: Proxy, cluster: Cluster, election: _Election, turns: Sequence[_Turn]) -> Iterator[Event]:
    # The checksum `mysql_servers` would also show the monitor's own moves.
    stop, loaded = None, proxy.last_load("mysql_servers_v2")
    for group in _rounds(turn for turn in turns if turn.node not in election.lowered or turn.at <= loaded):
        before = election.writers
        election.take(group)
        if (writers := election.writers) == before:
            continue
        failed = next((turn for turn in group if turn.node in before), None)
        turn = failed or next((turn for turn in group if turn.node in writers), group[-1])
        stop = _stop_of(failed.checks) if failed else stop
        # Before the last LOAD, the weights may have been others.
        if turn.at > loaded or (failed and failed.node in election.lowered):
            yield _event(proxy, cluster, turn, before, writers, stop)
        stop = None if writers else stop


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
