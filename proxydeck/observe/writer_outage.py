"""Measures how long a cluster has no usable writer. A dead node can still be in the writer hostgroup."""

from collections.abc import Sequence

from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.events import Outage, unusable_since
from proxydeck.model.snapshot import Snapshot


class WriterOutage:
    """Tracks the outages of one cluster. Give it every snapshot that has an event; the others make no difference."""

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
