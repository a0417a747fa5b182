"""When a cluster lost its writer, and for how long: as watched, or as inferred from ProxySQL's checks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from proxydeck.model import weight_tags
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.events import Event, Outage, unusable_since
from proxydeck.model.monitor import Check, Verdict, outcome
from proxydeck.model.proxy import Proxy
from proxydeck.model.quorum import ONE_ROUND_SECONDS
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing


class WriterOutage:
    """Measures how long one cluster has no usable writer. A dead node can still be in the writer hostgroup.

    Give it every snapshot that has an event; the others make no difference.
    """

    def __init__(self) -> None:
        self.since: float | None = None
        self._paused = self._doubtful = False
        # Since when each node has not answered our own login.
        self._silent: dict[Address, float] = {}
        # Writers that ProxySQL shunned: when, and how many connections it had made to them by then.
        self._shunned: dict[Address, tuple[float, int]] = {}

    def update(self, old: Cluster | None, cluster: Cluster, snapshot: Snapshot) -> Outage | None:
        """Take the next snapshot, and return the outage if it has just ended."""
        at, skew = snapshot.proxy.frame.at, snapshot.proxy.frame.skew
        old_writers = [cluster.by_address[a] for a in (old or cluster).writers if a in cluster.by_address]
        self._note_troubles(cluster, old_writers, at, skew)
        usable = [m for m in cluster.members if m.role is Role.WRITER and self._usable(m)]
        if self.since is None:
            self._begin_if_failed(cluster, old_writers, at, skew, has_writer=bool(usable))
        if self.since is None:
            return None
        self._doubtful = self._doubtful and all(m in usable or _only_slow(m) for m in old_writers)
        if not usable:
            self._paused = self._paused and cluster.paused
            return None
        # If the writer was already in place, the time of its good check is more exact than the time of our reading.
        passed = [m.checks[-1].at - skew for m in usable if m.checks and old and m.address in old.writers]
        end = min((moment for moment in passed if self.since < moment < at), default=at)
        since, self.since = self.since, None
        return Outage(max(0.0, end - since), self._paused, self._doubtful)

    def _note_troubles(self, cluster: Cluster, old_writers: Sequence[Member], at: float, skew: float) -> None:
        """Remember since when each node has been silent, and each writer shunned."""
        self._silent = {
            member.address: self._silent.get(member.address, member.state.frame.at)
            for member in cluster.members
            if member.state and member.state.error
        }
        shunned = {member.address: (at, _connections(member)) for member in old_writers if member.role is Role.FAILING}
        self._shunned = {
            address: shun
            for address, shun in (self._shunned | shunned).items()
            if address in cluster.by_address and not _has_news_since_shun(cluster.by_address[address], shun, skew)
        }

    def _begin_if_failed(
        self, cluster: Cluster, old_writers: Sequence[Member], at: float, skew: float, *, has_writer: bool
    ) -> None:
        # A writer can fail and be replaced between two snapshots, so the writers of the previous one are looked at.
        failed = [since for member in old_writers if (since := self._failed_at(member, at, skew)) is not None]
        if old_writers and len(failed) == len(old_writers):
            self.since, self._paused, self._doubtful = max(failed), False, True
        elif not has_writer:
            self.since, self._paused, self._doubtful = at, cluster.paused, False

    def _usable(self, writer: Member) -> bool:
        return writer.weight > 0 and unusable_since(writer) is None and writer.address not in self._shunned

    def _failed_at(self, writer: Member, at: float, skew: float) -> float | None:
        since = unusable_since(writer)
        if since is None and writer.address not in self._shunned:
            return None
        failed = at if since is None else min(at, since - skew)
        good = max((check.at - skew for check in writer.checks if since is None or check.at < since), default=failed)
        # We poll more often than ProxySQL checks, so we may see a failure first. That counts only if no good check came
        # after it.
        silent = self._silent.get(writer.address, failed)
        return silent if good < silent < failed else failed


def _only_slow(writer: Member) -> bool:
    silent = writer.state is not None and writer.state.error is not None
    slow = bool(writer.checks) and writer.checks[-1].timed_out and "connection" not in (writer.checks[-1].error or "")
    return writer.role is Role.WRITER and slow and not silent


def _connections(member: Member) -> int:
    return sum(row.connected for row in member.pool)


def _has_news_since_shun(member: Member, shun: tuple[float, int], skew: float) -> bool:
    """Whether there was a check or a new connection after the shun.

    The end of a shun proves nothing, because ProxySQL ends it only to try the node again.
    """
    at, connections = shun
    return _connections(member) > connections or not member.checks or member.checks[-1].at - skew > at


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
    """The changes that nobody watched, oldest first. There are none unless they lead to the present writer.

    ProxySQL logs its checks but not its moves. So the logged checks are put through the election again.
    """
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
