"""Success is what is read back. The OK of a statement proves nothing: ProxySQL gives it whatever happened."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from proxydeck.actions import blockers, clients, nodes
from proxydeck.actions.edits import NodeEdit
from proxydeck.actions.outcome import Halt, Status
from proxydeck.actions.plan import Step
from proxydeck.actions.quiet import phase
from proxydeck.actions.run import Run
from proxydeck.actions.staging import Move, Staging
from proxydeck.actions.trial import WriterTrial
from proxydeck.model import catalog, drift
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer
from proxydeck.model.cluster import role_of
from proxydeck.model.health import failure
from proxydeck.model.proxy import Proxy
from proxydeck.model.sessions import Session
from proxydeck.model.text import listing, number, plural

_POLL, _POLL_CHECKS, _POLL_WRITER = 0.05, 0.2, 0.5
# More connections than the monitor has been seen to keep to one node.
_MONITOR_POOL = 4


@dataclass(frozen=True)
class Verify(Step):
    """The planned layout, still standing after a check that began once the change was made."""

    stagings: tuple[Staging, ...]
    # The writer hostgroup of the one cluster to look at, or None for all.
    cluster: int | None
    node_edits: tuple[NodeEdit, ...] = ()
    loaded: bool = True
    # The nodes, and the names of other rows, whose memory is meant to differ from runtime.
    unloaded: Collection[object] = ()
    # Further new writers to watch, each with its hostgroup.
    watched: tuple[tuple[int, Address], ...] = ()

    @property
    def title(self) -> str:
        return "Verify after ProxySQL's next check"

    def after_repair(self) -> Step | None:
        """The repair has read the layout back, but may not have seen the new writer take writes."""
        seats = tuple(self._new_writers())
        return Verify((), self.cluster, watched=seats) if seats else None

    async def run(self, run: Run) -> None:
        trials = [WriterTrial(run, *seat) for seat in self._new_writers() if not run.urgent]
        await self._hold_true(run, trials)
        if delay := max((_sync_delay(proxy) for proxy in run.snapshot.answering), default=0):
            run.say(f"Verifying again in {delay:.0f} s, once the proxies have had time to sync.")
            await run.pause(delay)
            await self._hold_true(run, trials)
        run.verified, run.trial_verdict = True, " ".join(trial.verdict for trial in trials)
        for edit in self.node_edits:
            if not await nodes.holds(run, edit):
                raise Halt(
                    Status.DIVERGED, f"{edit.node} does not show {edit.variable}={edit.after}. Look at the node."
                )
            if edit.after == "ALL_KILL":
                await _outwait_dead_connections(run, edit.node)

    def _new_writers(self) -> list[tuple[int, Address]]:
        moves = (move for staging in self.stagings for move in staging.moves if move.switches and self.loaded)
        seats = ((m.definition.writer, node) for m in moves for node in m.new_writers if node not in m.writers)
        return sorted({*seats, *self.watched})

    async def _hold_true(self, run: Run, trials: Sequence[WriterTrial]) -> None:
        since = run.observer.clock()
        slowest = max(proxy.check_interval + proxy.check_timeout for proxy in run.snapshot.answering)
        deadline = time.monotonic() + 3 * slowest + 1
        while True:
            snapshot = await run.read(whole=False)
            run.check()
            for trial in trials:
                await trial.look(snapshot)
            waits = [self._wait_for_check(proxy, since) for proxy in snapshot.answering]
            waits += (_POLL_CHECKS for trial in trials if trial.undecided)
            problems = [] if any(waits) else await self._problems(run)
            if not any(waits) and not problems:
                return
            if time.monotonic() >= deadline:
                problem = " ".join(problems) or "ProxySQL made no check that could confirm the change."
                raise Halt(Status.DIVERGED, f"{problem} Look at `proxydeck status` and `proxydeck log --changes`.")
            await run.pause(min(max(*waits, 0.2 if problems else 0), _POLL_WRITER if trials else 1))

    def _wait_for_check(self, proxy: Proxy, since: float) -> float:
        """Seconds until it is worth looking again, or 0 if a whole round has begun and ended after `since`."""
        current = phase(proxy)
        if current is None:
            # A definition that has only just been loaded has had no check yet.
            fresh = any(move.final and not move.now for staging in self.stagings for move in staging.moves)
            return 0.2 if fresh else 0
        if proxy.now + current.next_round - current.interval < since + proxy.frame.skew:
            return max(_POLL, current.next_round)
        return 0 if current.settled else _POLL

    async def _problems(self, run: Run) -> list[str]:
        snapshot = await run.read()
        proxies = {proxy.address: proxy for proxy in snapshot.proxies if proxy.address in run.proxies}
        problems = []
        for staging in self.stagings:
            if proxy := proxies.get(staging.proxy):
                prefix = f"On {proxy.address}: " if len(self.stagings) > 1 else ""
                problems += [prefix + problem for problem in self._mismatches(staging, proxy, run.edited_by_others)]
        return problems

    def _mismatches(self, staging: Staging, proxy: Proxy, others: Collection[Address]) -> Iterator[str]:
        for move in staging.moves:
            if self.cluster in (None, move.definition.writer):
                yield from _layout_mismatches(move, proxy)
        if not self.loaded:
            return
        # A member of a ProxySQL Cluster may have its memory rewritten by a sync.
        memory = {row.key: row for row in proxy.servers(Layer.MEMORY)}
        own = (key for key in staging.touched if key[1] not in others)
        if not proxy.members and any(memory.get(key) != staging.after.get(key) for key in own):
            yield "Memory does not hold the planned rows."
        for row in (row for row in proxy.servers() if row.address in others and not row.removed):
            before, wanted = staging.fallback.get(row.key), staging.final.get(row.key)
            if wanted and row.weight != wanted.weight and not (before and before.weight == wanted.weight):
                yield f"Somebody else has loaded the weight {row.weight} for {row.address}, not {wanted.weight}."
                break
        found = drift.compare(proxy, catalog.SERVERS, Layer.MEMORY, Layer.RUNTIME)
        for difference in [d for d in found if (d.node or d.subject) not in (*self.unloaded, *others)][:3]:
            yield f"Not at runtime: {difference}."


async def _outwait_dead_connections(run: Run, node: Address) -> None:
    """ALL_KILL ends the monitor's pooled connections too, and each of them fails one check.

    Until they are used up the monitor cannot tell what the node says, and an `accept` could not predict the layout.
    """
    interval = max(proxy.check_interval for proxy in run.snapshot.answering)
    for turn in range(int(_MONITOR_POOL * interval / _POLL_CHECKS)):
        checks = (proxy.checks.get(node) for proxy in (await run.read(whole=False)).answering)
        if not any(own[-1].error and not own[-1].timed_out for own in checks if own):
            return
        if not turn:
            run.say(f"Waiting for ProxySQL's monitor to connect to {node} again.")
        await run.pause(_POLL_CHECKS)


def _layout_mismatches(move: Move, proxy: Proxy) -> Iterator[str]:
    definition = move.definition
    rows = proxy.servers_in(definition.hostgroups)
    writers = definition.writers(rows)
    if set(writers) - set(move.unchecked) != set(move.new_writers):
        yield f"The writer is {listing(writers)}, not {listing(move.new_writers)}."
        return
    for node in (node for node in move.new_writers if node not in move.writers):
        if (checks := proxy.checks.get(node)) and checks[-1].error:
            yield f"{node} is the writer, but its last check failed: {failure(checks[-1])}."
    found, planned = definition.rows(rows), definition.rows(move.final)
    for node in dict.fromkeys([*planned, *found]):
        role, wanted = (role_of(definition, nodes.get(node, ())) for nodes in (found, planned))
        # A node that was failing may since have gone offline or recovered, which is none of the action's doing.
        was = role_of(definition, definition.rows(move.now).get(node, ()))
        if role is not wanted and node not in move.unchecked and (was is not wanted or node not in planned):
            yield f"{node} is {role}, not {wanted}."


def _sync_delay(proxy: Proxy) -> float:
    if not proxy.members:
        return 0
    polls = number(proxy.variables().get("admin-cluster_mysql_servers_diffs_before_sync"), 3)
    return (polls + 1) * proxy.seconds("admin-cluster_check_interval_ms", 1000) + 0.5


@dataclass(frozen=True)
class AwaitIdle(Step):
    """No client left on some rows: those of a drained node, or the old writer's."""

    what: str
    rows: clients.Rows
    # A node that is to be restarted must have no connection at all. An old writer may keep those that the fence left.
    entirely: bool = True

    @property
    def title(self) -> str:
        return f"Wait until no client uses {self.what}"

    @property
    def resumes(self) -> bool:
        return True

    async def run(self, run: Run) -> None:
        started, shown = time.monotonic(), 0
        wait = blockers.BlockerWait(run, started)
        while not run.urgent and clients.in_use(pools := await clients.pools(run), self.rows):
            found = await clients.find(run, self.rows)
            staying = clients.only(found, lambda _, session: self._may_stay(session, run))
            run.left = tuple(session for session in clients.flat(staying) if session.outlasts_its_work)
            if not (count := clients.in_use(pools, self.rows, but=staying)):
                break
            stuck = clients.only(found, lambda _, session: not self._may_stay(session, run))
            if wait.over:
                message = f"No new traffic goes to {self.what}, but it has {plural(count, 'connection')} in use."
                raise Halt(Status.DIVERGED, f"{message} {blockers.advice(stuck)}", clients=clients.flat(stuck))
            if wait.overdue >= 0:
                await wait.kill(stuck, wait.overdue)
            waited = time.monotonic() - started
            if count != shown and waited > 0.5:
                run.say(f"{plural(count, 'connection')} still in use.")
                shown = count
            await run.pause(max(run.listing_pause, min(0.1 if wait.overdue > -0.5 else 0.5, max(0.01, waited / 5))))
        wait.report_kills()

    def _may_stay(self, session: Session, run: Run) -> bool:
        left = run.options.leave_pinned and session.outlasts_its_work
        return not self.entirely and (session.moves_by_itself or left)
