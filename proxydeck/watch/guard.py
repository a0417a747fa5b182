"""Failback control, which ProxySQL lacks.

Without it, a node that comes back takes over as the writer with no pause, and transactions may fail.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.intent import Intent
from proxydeck.actions.planning import session_plan
from proxydeck.actions.planning.journal_entry import BY_GUARD, Status
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.records.journal import Journal
from proxydeck.actions.verbs.failback import PREFIX, GuardAction, GuardTask
from proxydeck.actions.verbs.recover import Recover
from proxydeck.connect.link import Network
from proxydeck.errors import DeckError
from proxydeck.model import weight_tags
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import Kind, Server
from proxydeck.model.edits import Guard
from proxydeck.model.events import Event
from proxydeck.model.monitor import Health
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import listing, number
from proxydeck.observe.observer import Observer
from proxydeck.watch.loop import Duty, Log

_UPTIME = "SELECT Variable_Value FROM stats_mysql_global WHERE Variable_Name = 'ProxySQL_Uptime'"


class _Sighting(NamedTuple):
    """The last time that a node was seen ranked below the writers."""

    at: float
    writers: tuple[Address, ...]


class LoweredNodes:
    def __init__(self) -> None:
        # By proxy, writer hostgroup and node. None until the change has been seen.
        self._nodes: dict[tuple[Address, int, Address], _Sighting | None] = {}
        self._started: Mapping[Address, float] = {}

    def add(self, proxy: Address, cluster: int, node: Address) -> None:
        self._nodes.setdefault((proxy, cluster, node), None)

    async def read_start_times(self, network: Network, snapshot: Snapshot) -> None:
        """Read when each proxy started. Only that shows whether a restart or a DBA gave a node its rank back."""
        started = {}
        for proxy in snapshot.answering if self._nodes else ():
            with contextlib.suppress(DeckError):
                for (uptime,) in (await network.proxy(proxy.address).query(_UPTIME)).rows:
                    started[proxy.address] = snapshot.at - number(uptime)
        self._started = started

    def lost(self, proxy: Proxy, cluster: Cluster, now: float) -> Iterator[tuple[Address, tuple[Address, ...]]]:
        """Each node that a restart has made a writer again, with the writers that it has displaced."""
        definition = cluster.definition
        stored = proxy.nodes_in(definition, Layer.MEMORY)
        ready = {member.address for member in cluster.members if member.role in (Role.WRITER, Role.STANDBY)}
        lowest = cluster.by_address[cluster.writers[-1]].rows[0]
        for node, rows in stored.items():
            key = proxy.address, definition.writer, node
            if key not in self._nodes or proxy.address not in self._started:
                continue
            seen = self._nodes[key]
            if rows[0].rank < lowest.rank and node not in cluster.writers:
                self._nodes[key] = _Sighting(now, cluster.writers)
            elif node not in cluster.writers:
                continue
            elif seen and self._started[proxy.address] > seen.at and ready.issuperset(seen.writers):
                yield node, seen.writers
            else:
                del self._nodes[key]


# Seconds before another try: after a refusal, and after a switch that paused transactions and then gave up.
_RETRY, _RETRY_SWITCH = 2.0, 300.0


class Decision(NamedTuple):
    intent: Intent
    why: str


class Policy:
    """Decides from a series of snapshots what the guard should do.

    `failback_after` is how many seconds a node must be Synced before it becomes the writer again. None means never.
    """

    def __init__(self, failback_after: float | None, cluster: str | None = None) -> None:
        self._after = failback_after
        self._cluster = cluster
        self._synced_since: dict[Address, float] = {}
        self._seen_as: set[tuple[Address, Role]] = set()
        self.lowered = LoweredNodes()

    def decide(self, snapshot: Snapshot) -> list[Decision]:
        """The actions that are needed, the most urgent first."""
        chosen = {cluster.definition.writer for cluster in snapshot.select(self._cluster) if _is_elected(cluster)}
        pairs = [(p, c) for p in snapshot.answering for c in snapshot.clusters_of(p) if c.definition.writer in chosen]
        members = [member for _, cluster in pairs for member in cluster.members]
        self._seen_as.update((member.address, member.role) for member in members)
        unsteady = {member.address for member in members if not (member.role.present and member.synced)}
        steady = (member.address for member in members if member.address not in unsteady)
        self._synced_since = {node: self._synced_since.get(node, snapshot.at) for node in steady}
        found = {
            decision.intent: decision
            for proxy, cluster in pairs
            if cluster.definition.active and len(cluster.writers) == cluster.definition.max_writers > 0
            for decision in self._for_cluster(proxy, cluster, snapshot.at)
        }
        return list(found.values())

    def _for_cluster(self, proxy: Proxy, cluster: Cluster, now: float) -> Iterator[Decision]:
        definition = cluster.definition
        stored = proxy.nodes_in(definition, Layer.MEMORY)
        members = [(member, stored[member.address]) for member in cluster.members if member.address in stored]
        lowest = cluster.by_address[cluster.writers[-1]].rows[0]

        def decision(task: GuardTask, member: Member, why: str, below: tuple[Address, ...] = ()) -> Decision:
            return Decision(GuardAction(task, definition.writer, member.address, self._after is not None, below), why)

        for node, writers in self.lowered.lost(proxy, cluster, now):
            why = f"a restart of {proxy.address} has given the writer back to {node}"
            yield decision(GuardTask.LOWER, cluster.by_address[node], why, writers)
        for member, rows in members:
            demoted = member.role is Role.READER and (member.address, Role.WRITER) in self._seen_as
            if (member.role in (Role.OFFLINE, Role.FAILING) or demoted) and rows[0].rank > lowest.rank:
                self.lowered.add(proxy.address, definition.writer, member.address)
                yield decision(
                    GuardTask.LOWER, member, f"{member.address} is out and would take the writer from {lowest.address}"
                )
        for member, rows in members:
            if self._lost_weight(cluster, member, rows):
                yield decision(
                    GuardTask.REPAIR, member, f"ProxySQL has mixed up the rank and reader weight of {member.address}"
                )
            waited = now - self._synced_since.get(member.address, now + 1)
            ready = member.role in (Role.WRITER, Role.STANDBY) and not member.drained
            if self._after is not None and waited >= self._after and ready and weight_tags.failback_weight(rows[0]):
                yield decision(GuardTask.FAIL_BACK, member, f"{member.address} has been Synced for {self._after:g} s")

    def _lost_weight(self, cluster: Cluster, member: Member, stored: list[Server]) -> bool:
        definition = cluster.definition
        reads = next((row.weight for row in stored if row.hostgroup == definition.reader), stored[0].weight)
        if reads == stored[0].weight or member.role not in (Role.WRITER, Role.STANDBY):
            return False
        if member.weight == stored[0].weight:
            live = [row.weight for row in member.rows if row.hostgroup == definition.reader]
            return member.role is Role.WRITER and definition.reader_mode == 1 and live != [reads]
        # If the node has not been out of service, the difference is somebody's edit that is not loaded yet.
        was_out = (member.address, Role.OFFLINE) in self._seen_as or any(
            check.facts is None or check.facts.verdict(definition.max_behind).health is not Health.WRITABLE
            for check in member.checks
        )
        return member.weight == reads and was_out


class Watchdog:
    """Carries out a policy's decisions through the same executor as any action, and logs each."""

    def __init__(
        self, policy: Policy, executor: Executor, journal: Journal, options: Options, log: Log, *, dry_run: bool
    ) -> None:
        self._policy = policy
        self._executor = executor
        self._journal = journal
        self._options = options
        self._log = log
        self._not_before: dict[Intent, float] = {}
        self._last_said: dict[Intent, str] = {}
        self._dry_run = dry_run
        self._is_waiting = False
        self._acted_until = 0.0

    @contextlib.asynccontextmanager
    async def on_duty(self, observer: Observer, stop: asyncio.Event) -> AsyncIterator[Duty]:
        """Its duty in the loop. An action runs beside the loop, and is brought to its end before the block is left."""
        acting: asyncio.Task[None] | None = None

        async def duty(snapshot: Snapshot, events: Sequence[Event]) -> None:
            nonlocal acting
            # The loop's other work must not lengthen the pause in a switch.
            await self._executor.at_rest()
            if acting is None or acting.done():
                if acting:
                    acting.result()
                acting = asyncio.create_task(self._consider(observer, snapshot, stop))

        try:
            yield duty
        finally:
            stop.set()
            if acting:
                await acting

    async def _consider(self, observer: Observer, snapshot: Snapshot, stop: asyncio.Event) -> None:
        has_work = any(map(_is_elected, snapshot.clusters))
        if not has_work and not self._is_waiting:
            self._log(f"waiting: {snapshot.proxy.error or 'no Galera definition can be read'}")
        self._is_waiting = not has_work
        if snapshot.at <= self._acted_until:
            return
        await self._policy.lowered.read_start_times(observer.network, snapshot)
        if snapshot.answering and has_work and await self._step(snapshot, stop):
            # A reading that is under way may still show the state before the action.
            self._acted_until = observer.clock() + observer.interval / 2
            observer.nudge(whole=True)

    async def _step(self, snapshot: Snapshot, stop: asyncio.Event) -> bool:
        """Try the decisions in order. Returns True if it acted, which makes the snapshot out of date."""
        unfinished = self._journal.unfinished([proxy.address for proxy in snapshot.proxies])
        own = [
            Decision(Recover(e.id), f"`{e.title}` was cut off")
            for e in unfinished
            if e.origin == BY_GUARD and not e.closes
        ]
        decisions = [*own, *self._policy.decide(snapshot)]
        self._last_said = {d.intent: self._last_said[d.intent] for d in decisions if d.intent in self._last_said}
        for intent, why in decisions:
            if snapshot.at < self._not_before.get(intent, 0):
                continue
            self._not_before[intent] = snapshot.at + _RETRY
            try:
                result, acted = await self._attempt(intent, why, stop)
            except DeckError as error:
                result, acted = f"cannot act: {error}", False
            if acted or self._last_said.get(intent) != result:
                self._log(f"{why}: {result}")
            self._last_said[intent] = result
            if acted:
                return True
        return False

    async def _attempt(self, intent: Intent, why: str, stop: asyncio.Event) -> tuple[str, bool]:
        proposal = await self._executor.propose(
            intent, replace(self._options, reason=self._options.reason or why, origin=BY_GUARD)
        )
        plan = proposal.plan
        if obstacles := plan.obstacles(self._options):
            self._back_off(intent, obstacles, proposal.context.snapshot)
            return f"refused by {' '.join(map(str, obstacles))}", False
        if not plan.steps:
            return "already dealt with", False
        what = f"{plan.title.removeprefix(PREFIX)} ({listing(plan.changes, 'memory is right, runtime is not')})"
        if self._dry_run:
            return f"would {what}", False
        outcome = await self._executor.apply(proposal, lambda _: None, stop)
        if outcome.status is Status.ROLLED_BACK:
            self._not_before[intent] = proposal.context.snapshot.at + _RETRY_SWITCH
        self._back_off(intent, outcome.guards, proposal.context.snapshot)
        return f"{what}: {outcome.message}", True

    def _back_off(self, intent: Intent, guards: Iterable[Guard], snapshot: Snapshot) -> None:
        """Wait longer before the next try if sessions block the switch.

        They stay pinned for a long time, and each look at them makes the proxy copy its digests.
        """
        if any(guard.name in session_plan.NAMES for guard in guards):
            self._not_before[intent] = snapshot.at + _RETRY_SWITCH


def _is_elected(cluster: Cluster) -> bool:
    """Only Galera's monitor lets a returning node take the writer back by its weight."""
    return cluster.definition.kind is Kind.GALERA
