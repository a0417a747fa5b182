"""Reading one cluster during a rolling restart, and waiting for its nodes."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from proxydeck.actions.halt import Halt
from proxydeck.actions.run import Progress
from proxydeck.actions.verbs.restart.checks import ClusterCheck, why_apart
from proxydeck.errors import DeckError, LinkError
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster
from proxydeck.model.goals import Goal, obstacle
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.before_restart import StartTime, read_start_time
from proxydeck.observe.observer import Observer

POLL = 0.5
# A wait that goes on for the same reason is mentioned again after this many seconds.
_REMIND_EVERY = 30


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
            return why or why_apart(self.cluster, self.cluster.by_address[node])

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
