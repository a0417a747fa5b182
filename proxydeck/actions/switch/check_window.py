"""Finding a moment when no check is due. A check would end a pause early.

This names Galera, because its election is staged at every LOAD. So its checks count whichever cluster is changed.
"""

import math
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from proxydeck.actions.halt import Halt
from proxydeck.actions.planning import guards
from proxydeck.actions.planning.staging import Staging
from proxydeck.actions.records.claim import ClaimedProxy, Moment
from proxydeck.actions.run import Run
from proxydeck.actions.switch.proxy_pause import moved_in, moved_nodes
from proxydeck.errors import StatementError
from proxydeck.model.address import Address
from proxydeck.model.config import Kind, PoolRow
from proxydeck.model.edits import SERVERS_TABLE, Guard
from proxydeck.model.monitor import Check, failure
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import listing
from proxydeck.observe import readings
from proxydeck.observe.tables import TableStore

# The round trips from the end of a round of checks to the release: stage, LOAD, poll, two for the new writer, LOAD, and
# a spare.
ROUND_TRIPS = 7
# A claim that is no older than this lasts through the longest pause.
_RENEWED_BEFORE_PAUSE = 1.0
_POLL = 0.02
# When the writer is failing, we wait at most this many seconds for a gap between checks.
_URGENT_WAIT = 0.6
# A check that has ended a pause moves the rows back one by one, which a busy proxy takes up to this many seconds for.
_MOVES_WITHIN = 1.0


class FreeTime(NamedTuple):
    # When the next check starts, on the monotonic clock.
    closes: float
    round_trip: float


class Cycle(NamedTuple):
    """Where a proxy's monitor is in its cycle, in seconds from now."""

    next_round: float
    interval: float
    # Whether every check of the last round has been logged and acted on.
    settled: bool
    # How long a round keeps the monitor busy.
    length: float


def phase(proxy: Proxy, kind: Kind) -> Cycle | None:
    """Where the proxy's monitor is in its cycle, or None if it is not checking anything."""
    interval, timeout, _ = proxy.timing(kind)
    logs = _current_logs(proxy, kind)
    if not logs:
        return None
    newest = max(checks[-1].at for checks in logs)
    # A node is checked once a round for each definition that has it.
    rounds = [[check for check in checks if check.at > newest - interval / 2] for checks in logs]
    this_round = [check for checks in rounds for check in checks]
    started = min(check.at for check in this_round)
    # If the previous round had a check that this round lacks, that check is still to come, is timing out, or is not
    # made any more.
    awaited = any(
        len(now) < sum(started - 1.5 * interval < check.at < started for check in checks)
        for now, checks in zip(rounds, logs, strict=True)
    )
    busy_until = max(check.at + (check.took or 0) for check in this_round)
    # The monitor logs a check first, and moves rows after.
    margin = min(0.1, interval / 10)
    length = busy_until + margin - started
    if awaited:
        busy_until = newest + timeout + proxy.seconds("mysql-monitor_connect_timeout", 600)
    return Cycle(started + interval - proxy.now, interval, proxy.now > busy_until + margin, length)


def _current_logs(proxy: Proxy, kind: Kind) -> list[Sequence[Check]]:
    """The checks of each node that the monitor is still checking."""
    definitions = (each for each in proxy.definitions() if each.active and each.kind is kind)
    monitored = {row.address for each in definitions for row in proxy.servers_in(each.hostgroups)}
    own = (checks for node, checks in proxy.checks_by(kind).items() if node in monitored)
    return [checks for checks in own if not proxy.is_stale(checks[-1], kind)]


def longest_gap(phases: Sequence[Cycle]) -> float:
    """The longest stretch in which none of the proxies is checking."""
    horizon = 2 * max(each.interval for each in phases)
    rounds = sorted(
        each.next_round % each.interval + turn * each.interval
        for each in phases
        for turn in range(math.ceil(horizon / each.interval))
    )
    return max(later - earlier for earlier, later in pairwise(rounds)) - max(each.length for each in phases)


class CheckWindow:
    """Finds a gap between ProxySQL's checks.

    The same reading also shows whether memory and runtime are still as planned.
    """

    def __init__(self, run: Run, stagings: Sequence[Staging], incoming: Collection[Address]) -> None:
        self._run = run
        self._stagings = {staging.proxy: staging for staging in stagings}
        pausing = filter(None, (move.check_ending_pause for staging in stagings for move in staging.moves))
        self._kinds = list(dict.fromkeys([*pausing, Kind.GALERA]))
        self._incoming = incoming
        self._planned = {proxy.address: proxy for proxy in run.snapshot.answering}
        self._slowest_round = max((proxy.slowest_round for proxy in self._planned.values()), default=0.0)
        # Each proxy's pool at the last look, and when that was.
        self.pools: dict[Address, tuple[Sequence[PoolRow], Moment]] = {}
        self._stores = {
            address: TableStore(run.network.proxy(address), proxy.frame.tables)
            for address, proxy in self._planned.items()
        }

    async def wait(self, wanted: float) -> FreeTime:
        """Return when no check is due for `wanted` seconds, or for as long as the check intervals allow."""
        run = self._run
        if (early := run.extra_check_by - time.monotonic()) > 0:
            await run.sleep(early)
        began = time.monotonic()
        give_up = began + 4 * self._slowest_round + 3
        round_trip, announced = math.inf, False
        while True:
            await run.renew(within=_RENEWED_BEFORE_PAUSE)
            sent, seen = await self._read_when_still(began + _MOVES_WITHIN)
            now = time.monotonic()
            round_trip = min(round_trip, now - sent)
            phases = await self._phases(seen.values())
            if not phases or (run.urgent and now > began + _URGENT_WAIT):
                return FreeTime(math.inf, round_trip)
            free, gap = min(each.next_round for each in phases), longest_gap(phases)
            intervals = [each.interval for each in phases]
            least = (ROUND_TRIPS - 1) * round_trip
            enough = max(least, min(wanted + least, 0.7 * gap - 2 * round_trip))
            behind = self._behind(seen.values())
            if behind and now > give_up:
                raise Halt.refusal(behind)
            if free >= enough and all(each.settled for each in phases) and not behind:
                return FreeTime(now + free, round_trip)
            # An extra check makes one round look long, so we watch a whole interval before giving up.
            watched = now > began + max(intervals)
            too_dense = gap < ROUND_TRIPS * round_trip
            if now > give_up or (too_dense and (watched or not wanted)):
                return self._no_moment(wanted, gap, round_trip)
            if not announced:
                run.say("Waiting for ProxySQL's next check to pass.")
                announced = True
            await run.sleep(max(_POLL, free - round_trip / 2) if free < enough else _POLL)

    async def _read_when_still(self, latest: float) -> tuple[float, dict[Address, Proxy]]:
        """Read the proxies, and again up to `latest` while rows are out of place. Also returns when it last asked."""
        while True:
            sent, seen = time.monotonic(), await self._run.all(self._read_proxy)
            if time.monotonic() >= latest or not any(map(self._moved, seen.values())):
                return sent, seen
            await self._run.sleep(_POLL)

    async def _phases(self, proxies: Collection[Proxy]) -> list[Cycle]:
        """Where each monitor is in its cycle. Halts if a proxy is no longer as the plan found it."""
        self._run.check()
        try:
            for proxy in proxies:
                self._compare(proxy)
        except Halt:
            # The most likely cause is a restart of the proxy, and renewing the claim shows that.
            await self._run.renew(within=0)
            self._run.check_proxies()
            raise
        return [found for proxy in proxies for kind in self._kinds if (found := phase(proxy, kind))]

    def _behind(self, proxies: Iterable[Proxy]) -> Guard | None:
        """The guard for a new writer that lags.

        Without a node login, only the receive queue in the monitor's log shows that.
        """
        blind = [node for node in self._incoming if node not in self._run.snapshot.nodes]
        last = (checks[-1] for proxy in proxies for node in blind if (checks := proxy.checks.get(node)))
        late = (check for check in last if check.facts and check.facts.queue > guards.LONGEST_QUEUE)
        found = (guards.behind(check.address, check.facts.queue) for check in late if check.facts)
        return None if self._run.urgent or self._run.options.waives("target-behind") else next(found, None)

    def _no_moment(self, wanted: float, gap: float, round_trip: float) -> FreeTime:
        if wanted and not self._run.options.waives("no-quiet-moment"):
            message = (
                f"The switch does not fit between two checks: {max(gap, 0):.2f} s are free, and a round trip takes "
                f"{round_trip * 1000:.0f} ms. Run it closer to the proxy, or raise "
                f"{self._run.snapshot.topologies[self._kinds[0]].monitor.interval_variable}."
            )
            raise Halt.refusal(Guard("no-quiet-moment", message))
        return FreeTime(math.inf, round_trip)

    async def _read_proxy(self, address: Address, link: ClaimedProxy) -> Proxy:
        planned, store, sent = self._planned[address], self._stores[address], link.now()
        clock = self._run.observer.clock
        now, recent = clock() + planned.frame.skew, []
        for kind in self._kinds:
            interval, _, max_timeouts = planned.timing(kind)
            recent.append(readings.checks(planned.monitors[kind].logs[0], now - (max_timeouts + 4) * interval - 2))
        memory = (SERVERS_TABLE, f"SELECT * FROM {SERVERS_TABLE}")
        await store.read(readings.Reading((*recent, *readings.POOL.selects, memory), 0))
        if reason := next(iter(store.unavailable.values()), None):
            raise StatementError(reason)
        proxy = replace(planned, frame=replace(planned.frame, at=clock(), tables=dict(store.tables)))
        self.pools[address] = proxy.pool, sent
        return proxy

    def _moved(self, proxy: Proxy) -> list[Address]:
        """The nodes that the pool shows otherwise than the plan found them."""
        hostgroups = {group for definition in proxy.elections() for group in definition.hostgroups}
        if proxy.pool_disagrees(hostgroups) and (nodes := moved_nodes(proxy.pool, proxy.servers(), hostgroups)):
            return nodes
        staging = self._stagings[proxy.address]
        return moved_in([move for move in staging.moves if move.flickering], proxy.pool, staging.fallback)

    def _compare(self, proxy: Proxy) -> None:
        planned = self._planned[proxy.address]
        if set(proxy.servers(Layer.MEMORY)) != set(planned.servers(Layer.MEMORY)):
            raise Halt.stale_plan(f"somebody has edited {SERVERS_TABLE} on {proxy.address}.")
        if nodes := self._moved(proxy):
            raise Halt.stale_plan(f"{proxy.address} has changed the hostgroup or status of {listing(nodes)}.")
        for cluster in (c for c in self._run.snapshot.clusters_of(planned) if c.definition.kind in self._kinds):
            for member in cluster.members:
                # The monitor tolerates one failed check, but a node should not become the writer right after one.
                checks = proxy.checks_by(cluster.definition.kind).get(member.address, ())
                if member.address in self._incoming and checks and checks[-1].error and not member.failed_check:
                    raise Halt.stale_plan(f"a check of {member.address} has failed: {failure(checks[-1])}.")
                verdict = proxy.verdict(checks, cluster.definition)
                if verdict and member.verdict and verdict.health is not member.verdict.health:
                    raise Halt.stale_plan(f"a check of {member.address} has given another result: {verdict.reason}.")
