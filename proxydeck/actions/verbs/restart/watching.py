"""Reading one cluster during a rolling restart: whether it can spare a node now, and waiting for its nodes."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping

from proxydeck.actions.halt import Halt
from proxydeck.actions.run import Progress
from proxydeck.connect.link import Network, patience
from proxydeck.errors import DeckError, LinkError, StatementError
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.edits import Guard
from proxydeck.model.goals import Goal, obstacle
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import some
from proxydeck.model.weight_tags import weight_before_drain
from proxydeck.observe.before_restart import StartTime, read_backup, read_start_time, read_votes
from proxydeck.observe.observer import Observer
from proxydeck.topology import operations_of
from proxydeck.topology.operations import Operations

POLL = 0.5
# A wait that goes on for the same reason is mentioned again after this many seconds.
_REMIND_EVERY = 30
# A member may take this many seconds to answer the statement with which it joins its group.
_SLOW_START = 120


@frozen
class ClusterCheck:
    """One reading of a cluster, with each answering node's votes and any sign of a backup.

    The guards of `drain` add whether a writer and readers remain.
    """

    snapshot: Snapshot
    cluster: Cluster
    votes: Mapping[Address, int | None]
    backups: Mapping[Address, str]

    @classmethod
    async def read(cls, network: Network, snapshot: Snapshot, cluster: Cluster) -> "ClusterCheck":
        topology, votes, backups = snapshot.topology_of(cluster), {}, {}
        for member in cluster.members:
            node, state, link = member.address, member.state, network.node(member.address)
            if link and state and state.is_member:
                try:
                    votes[node] = await read_votes(link, topology.members) if topology.members else state.votes
                    backup = state.transfer or await read_backup(link, state.frame, topology)
                except DeckError as error:
                    backup = f"cannot be asked about backups ({str(error).rstrip('.')})"
                if backup:
                    backups[node] = backup
        return cls(snapshot, cluster, votes, backups)

    @property
    def operations(self) -> Operations:
        return operations_of(self.snapshot, self.cluster)

    def guards(self, node: Address, *, is_ours: bool) -> Iterator[Guard]:
        """The objections to restarting the node. `is_ours` says that this run has already taken it out."""
        yield from self._quorum(self.cluster.by_address[node])
        yield from self._replicas(self.cluster.by_address[node])
        yield from self.operations.why_not_spare(self.cluster.by_address[node])
        for member in self.cluster.members:
            is_target = member.address == node
            if backup := self.backups.get(member.address):
                yield Guard("backup-running", f"{member.called} {backup}. Try again when that has ended.")
            elif not (is_target and is_ours) and (why := self._why_out(member, is_target=is_target)):
                yield Guard("node-out", why)

    def _quorum(self, member: Member) -> Iterator[Guard]:
        """A clean shutdown costs no quorum, but a command can end in a crash, so the others must have a majority."""
        state, own = member.state, self.votes.get(member.address)
        if state and own is not None and not member.lacks_quorum and 2 * own >= state.cluster_votes:
            yield Guard(
                "quorum",
                f"{member.called} has {own} of the cluster's {state.cluster_votes} votes. Unless it shuts down "
                "cleanly, the others lose quorum. Add a node or an arbitrator, or lower its weight in the quorum.",
            )

    def _replicas(self, source: Member) -> Iterator[Guard]:
        snapshot = self.snapshot
        names = {str(source.address), f"{source.name}:{source.address.port}"}
        others = (each for each in snapshot.every_cluster if snapshot.matters(each))
        served = (m for each in others for m in each.serving if not self.operations.repoints(source, m))
        fed = (m for m in served if m.state and (m.state.source in names or m.source == source.address))
        if replicas := some(dict.fromkeys(member.called for member in fed)):
            yield Guard(
                "feeds-replica",
                f"{source.called} is the source of {replicas}, whose clients would get OLD data during the restart and "
                "until it has connected again. Drain it first, or point it at another node.",
            )

    def _why_out(self, member: Member, *, is_target: bool) -> str | None:
        name, node = member.called, member.address
        if is_target and is_drained(self.snapshot, self.cluster, node):
            # It is restarted as it is, and stays drained.
            return None
        views = [view for _, view in self.snapshot.views_of(self.cluster) if node in view.by_address]
        if any(view.by_address[node].drained for view in views) and not is_target:
            return f"{name} is drained, and not by this run. Undrain it first."
        if is_target and has_drain_mark(self.snapshot, node):
            return (
                f"Somebody has drained some of the rows of {name}, and its undrain would open them. Undrain it first."
            )
        if member.state and member.state.error:
            return f"{name} does not answer: {member.state.error}"
        if not member.synced or member.facts is None or member.facts.rejects or member.facts.maintenance:
            return f"{name} is out of service ({member.state_word}). Bring it back first."
        if why := why_apart(self.cluster, member):
            return f"{name} is {self.operations.rejoined}, but {why}."
        if any(view.by_address[node] not in view.serving for view in views):
            return f"ProxySQL is not using {name}. See `proxydeck status`."
        return None


def is_drained(snapshot: Snapshot, cluster: Cluster, node: Address) -> bool:
    """Whether the node is drained on every proxy."""
    return all(view.by_address[node].drained for _, view in snapshot.views_of(cluster) if node in view.by_address)


def has_drain_mark(snapshot: Snapshot, node: Address) -> bool:
    """Whether `drain` has closed any of the node's rows, in any hostgroup and on any proxy."""
    rows = (row for proxy in snapshot.answering for row in proxy.servers(Layer.MEMORY) if row.address == node)
    return any(weight_before_drain(row) is not None for row in rows)


def why_apart(cluster: Cluster, member: Member) -> str | None:
    """Why a Synced node is not in one cluster with the others. A command that bootstraps a node causes this."""
    states = [each.state for each in cluster.members if each.state and each.synced]
    own = member.state
    if own is None or own.uuid is None or own not in states:
        return None
    with_same_uuid = sum(state.uuid == own.uuid for state in states)
    if 2 * with_same_uuid <= len(states):
        return "it has another cluster UUID than the other nodes"
    if own.cluster_size < with_same_uuid:
        return f"it is in a cluster of size {own.cluster_size}, apart from other Synced nodes"
    return None


class ClusterWatch:
    def __init__(
        self, observer: Observer, first: Snapshot, cluster: Cluster, say: Progress, stop: asyncio.Event
    ) -> None:
        self._observer = observer
        self._hostgroup = cluster.definition.writer
        # A proxy that did not answer at the start was left out by an override, and is not waited for.
        self._proxies = [proxy.address for proxy in first.answering]
        self._say = say
        self._stop = stop
        # These two are as last read.
        self.snapshot = first
        self.cluster = cluster

    async def read(self, node: Address | None = None, *, whole: bool = True) -> None:
        """Read the cluster, which must still have the node."""
        self.snapshot = (await self._observer.read(whole=whole)).of_proxies(self._proxies).require_proxy()
        cluster = self.snapshot.cluster_on(self.snapshot.proxy, self._hostgroup)
        if cluster is None or (node and node not in cluster.by_address):
            raise Halt.stop(f"{self.snapshot.proxy.address} no longer has {node or 'the cluster'}.")
        self.cluster = cluster

    async def check(self, node: Address) -> ClusterCheck:
        await self.read(node)
        return await ClusterCheck.read(self._observer.network, self.snapshot, self.cluster)

    @property
    def operations(self) -> Operations:
        return operations_of(self.snapshot, self.cluster)

    def values_to_keep(self, node: Address) -> dict[str, str]:
        state = self.cluster.by_address[node].state
        return {
            n: value for n, value in (state.values if state else {}).items() if n in self.operations.kept_across_restart
        }

    async def send_back_to_work(self, node: Address, before: Mapping[str, str], timeout: float) -> None:
        """Give a restarted node what it has lost. It is drained, so no client is affected."""
        network = self._observer.network

        async def find_obstacle() -> str | None:
            await self.read(node, whole=False)
            member, login, link = self.cluster.by_address[node], network.replication_login, network.node(node)
            if member.state is None or member.state.error or link is None:
                return "it does not answer"
            for statement in self.operations.rejoining(member, before, (login.user, login.password) if login else ()):
                self._say(f"  {statement.shown}")
                try:
                    with patience(_SLOW_START):
                        await link.execute(statement.sql)
                except StatementError as error:
                    raise Halt.stop(
                        f"{member.called} refused {statement.shown} with error {error.code}. Read its error log."
                    ) from None
            return None

        if before and (why := await self.until(find_obstacle, timeout)):
            raise Halt.stop(f"{self.name(node)} has restarted, but {why}.")

    def name(self, node: Address) -> str:
        member = self.cluster.by_address.get(node)
        return member.called if member else str(node)

    def heed_interruption(self) -> None:
        if self._stop.is_set():
            raise Halt.stop("Interrupted.")

    async def until(self, find_obstacle: Callable[[], Awaitable[str | None]], timeout: float) -> str | None:
        """Wait until there is no obstacle, and return None. After the timeout, return the obstacle."""
        began, shown, shown_at = time.monotonic(), None, 0.0
        while True:
            self.heed_interruption()
            try:
                why = await find_obstacle()
            except LinkError as error:
                why = str(error)
            waited = time.monotonic() - began
            if why is None or waited >= timeout:
                return why and why.rstrip(".")
            if why != shown or waited - shown_at >= _REMIND_EVERY:
                self._say(f"  Waiting ({waited:.0f} s): {why}")
                shown, shown_at = why, waited
            await asyncio.sleep(POLL)

    async def reaches(self, node: Address, goal: Goal, timeout: float) -> str | None:
        """Wait as `proxydeck wait` does. Returns what is still in the way after the timeout, or None."""
        since = self._observer.clock()

        async def find_obstacle() -> str | None:
            await self.read(node, whole=False)
            why = obstacle(goal, self.snapshot, self._hostgroup, node, since, patient=True)
            member = self.cluster.by_address[node]
            why = why or why_apart(self.cluster, member)
            return why or (self.operations.why_behind(member) if goal is Goal.SYNCED else None)

        return await self.until(find_obstacle, timeout)

    def why_in_use(self, node: Address) -> str | None:
        """Why the node was not drained and idle in every hostgroup at the last reading, or None."""
        homes = (cluster.definition.writer for cluster in self.snapshot.clusters if node in cluster.by_address)
        found = (obstacle(Goal.DRAINED, self.snapshot, home, node, 0, patient=False) for home in homes)
        return next(filter(None, found), None)

    async def start_time(self, node: Address) -> StartTime | None:
        """When the node's server started. None if it does not answer."""
        with contextlib.suppress(DeckError):
            if link := self._observer.network.node(node):
                return await read_start_time(link)
        return None
