"""How long a cluster goes without a writer that can take writes. A dead node can sit in the writer hostgroup."""

from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.events import Outage, held, unusable_since
from proxydeck.model.snapshot import Snapshot


class WriterOutage:
    """One cluster's. Feed it every snapshot that brings an event; the others make no difference."""

    def __init__(self) -> None:
        self.since: float | None = None
        self._held = self._doubtful = False
        # Since when each node has not answered our own login.
        self._silent: dict[Address, float] = {}
        # Writers that ProxySQL shunned: when, and how many connections it had made to them by then.
        self._shunned: dict[Address, tuple[float, int]] = {}

    def update(self, old: Cluster | None, cluster: Cluster, snapshot: Snapshot) -> Outage | None:
        """The gap, if it has just ended."""
        at, skew = snapshot.proxy.frame.at, snapshot.proxy.frame.skew
        self._silent = {
            member.address: self._silent.get(member.address, member.state.frame.at)
            for member in cluster.members
            if member.state and member.state.error
        }
        sitting = [cluster.by_address[a] for a in (old or cluster).writers if a in cluster.by_address]
        shunned = {member.address: (at, _connections(member)) for member in sitting if member.role is Role.FAILING}
        self._shunned = {
            address: shun
            for address, shun in (self._shunned | shunned).items()
            if address in cluster.by_address and not _proved(cluster.by_address[address], shun, skew)
        }
        usable = [m for m in cluster.members if m.role is Role.WRITER and self._usable(m)]

        if self.since is None:
            # A writer can fail and be replaced between two snapshots, so those that sat before are looked at too.
            failed = [since for member in sitting if (since := self._failed_at(member, at, skew)) is not None]
            if sitting and len(failed) == len(sitting):
                self.since, self._held, self._doubtful = max(failed), False, True
            elif not usable:
                self.since, self._held, self._doubtful = at, held(cluster), False
        if self.since is None:
            return None
        self._doubtful = self._doubtful and all(m in usable or _only_slow(m) for m in sitting)
        if not usable:
            self._held = self._held and held(cluster)
            return None
        # For a writer that was in place already, the check that it passed is nearer the truth than our reading.
        passed = [m.checks[-1].at - skew for m in usable if m.checks and old and m.address in old.writers]
        end = min((moment for moment in passed if self.since < moment < at), default=at)
        since, self.since = self.since, None
        return Outage(max(0.0, end - since), self._held, self._doubtful)

    def _usable(self, writer: Member) -> bool:
        return writer.weight > 0 and unusable_since(writer) is None and writer.address not in self._shunned

    def _failed_at(self, writer: Member, at: float, skew: float) -> float | None:
        since = unusable_since(writer)
        if since is None and writer.address not in self._shunned:
            return None
        failed = at if since is None else min(at, since - skew)
        good = max((check.at - skew for check in writer.checks if since is None or check.at < since), default=failed)
        # We ask more often than ProxySQL does. Our silence counts only if no good check came after it.
        silent = self._silent.get(writer.address, failed)
        return silent if good < silent < failed else failed


def _only_slow(writer: Member) -> bool:
    silent = writer.state is not None and writer.state.error is not None
    slow = bool(writer.checks) and writer.checks[-1].timed_out and "connection" not in (writer.checks[-1].error or "")
    return writer.role is Role.WRITER and slow and not silent


def _connections(member: Member) -> int:
    return sum(row.connected for row in member.pool)


def _proved(member: Member, shun: tuple[float, int], skew: float) -> bool:
    """ProxySQL lifts a shun just to try again, so only a later check or a new connection says anything."""
    at, connections = shun
    return _connections(member) > connections or not member.checks or member.checks[-1].at - skew > at
