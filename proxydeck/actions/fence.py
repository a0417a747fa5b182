"""The staged LOAD of servers, and the fence around it when the writer changes.

Hold: load the new ranks with every writer row OFFLINE_SOFT, so that new transactions queue inside ProxySQL.
Wait: until the open ones have ended and the new writer has applied them. Release: load the final layout.
A hold is undone by the monitor's next check, so a console that dies in one leaves no lasting outage.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from proxydeck.actions import blockers, clients, nodes
from proxydeck.actions.edits import Edit, NodeEdit, Statement
from proxydeck.actions.freeing import FreeSessions
from proxydeck.actions.outcome import Halt, Status
from proxydeck.actions.pin_guards import SwitchRows
from proxydeck.actions.plan import Options, Step
from proxydeck.actions.quiet import Lookout, Window
from proxydeck.actions.run import Run, on_all
from proxydeck.actions.staging import Move, Staging
from proxydeck.errors import DeckError, Exit, LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.config import ONLINE
from proxydeck.model.sessions import Session
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing, plural

LOAD = "LOAD MYSQL SERVERS TO RUNTIME"
_IN_THE_WAY = "Some sessions did not let go of their connections."
_POLL = 0.002
_GRACE = 0.5
# Most holds are over by then, and need no look at the sessions.
_FIRST_LOOK = 0.05
# The claim cannot be renewed during a hold, so no hold is longer than this.
_LONGEST = 5.0


def hold_limit(snapshot: Snapshot, options: Options) -> float:
    """The longest that new transactions are made to wait: at most half of what ProxySQL lets them."""
    return min(options.timeout, _LONGEST, *(proxy.client_patience / 2 for proxy in snapshot.answering))


@dataclass(frozen=True)
class Reload(Step):
    stagings: tuple[Staging, ...]
    # Edits to the module's other tables, such as the Galera definitions.
    edits: tuple[Edit, ...] = ()
    # Made while the node is idle and no check can see the change before the layout that goes with it.
    node_edits: tuple[NodeEdit, ...] = ()
    # The plan's earlier step, for sessions that turn up after it has run.
    freeing: FreeSessions | None = None

    @property
    def moves(self) -> list[Move]:
        return [move for staging in self.stagings for move in staging.moves]

    @property
    def holds(self) -> bool:
        return any(staging.holds for staging in self.stagings)

    @property
    def waits(self) -> bool:
        """Whether any client has to let go of something."""
        return any(move.emptied for move in self.moves)

    @property
    def awaited(self) -> clients.Rows:
        return {s.proxy: {key for move in s.moves for key in move.awaited} for s in self.stagings}

    def switch_rows(self, snapshot: Snapshot) -> SwitchRows:
        awaited = self.awaited
        retrying = {p.address for p in snapshot.answering if p.variables().get("mysql-query_retries_on_failure") != "0"}
        staying, retried = {}, {}
        for staging in self.stagings:
            readers = {move.definition.reader for move in staging.moves if staging.proxy in retrying}
            staying[staging.proxy] = [key for key in awaited[staging.proxy] if key in staging.final]
            retried[staging.proxy] = [k for k in awaited[staging.proxy] if k[0] in readers and k not in staging.final]
        return SwitchRows(awaited, staying, retried)

    @property
    def title(self) -> str:
        if any(move.switches for move in self.moves):
            return "Hold new transactions, wait for open ones, switch the writer"
        return "Empty the rows that will go, then load the layout" if self.waits else "Load the settled layout"

    @property
    def statements(self) -> Sequence[Statement]:
        hold = [*self.stage_first(), *self.load()] if self.holds else []
        stage = self.stage_release() if self.holds else self.stage_first()
        node_statements = [edit.statement() for edit in self.node_edits]
        return [*hold, *stage, *node_statements, *self.load(), *self.for_each(lambda s: s.restore(s.after))]

    def for_each(self, make: Callable[[Staging], Iterable[Statement]]) -> list[Statement]:
        return [statement for staging in self.stagings for statement in make(staging)]

    def load(self) -> list[Statement]:
        return on_all([staging.proxy for staging in self.stagings], LOAD)

    def stage_first(self) -> list[Statement]:
        return [*self.for_each(lambda s: s.write(s.hold, s.before)), *(edit.statement() for edit in self.edits)]

    def stage_release(self) -> list[Statement]:
        return self.for_each(lambda s: s.write(s.final, s.hold))

    async def run(self, run: Run) -> None:
        await _Fence(self, run).carry_out()


class _Fence:
    def __init__(self, step: Reload, run: Run) -> None:
        self._step = step
        self._run = run
        self._lookout = Lookout(run, {node for m in step.moves for node in m.new_writers if node not in m.writers})
        self._limit = hold_limit(run.snapshot, run.options) if step.holds else 0.0
        self._changed_before = run.changed
        self._wait = blockers.BlockerWait(run, run.started)
        self._rows = step.switch_rows(run.snapshot)
        # Whether the last look found sessions that a hold does not wait for.
        self._excusing = False
        self._held_since = self._held_in_all = 0.0

    async def carry_out(self) -> None:
        step, run = self._step, self._run
        # These are sure to outlast a hold, so nobody is held up for their sake.
        stuck = await self._in_the_way(lambda session: session.outlasts_its_work) if step.waits else {}
        while True:
            if step.freeing and step.freeing.can_free(run, clients.only(stuck, lambda _, session: session.lasting)):
                await step.freeing.run(run)
                stuck = await self._in_the_way(lambda session: session.outlasts_its_work)
            if stuck := await self._wait.outwait(stuck, step.awaited):
                raise self._given_up(_IN_THE_WAY, stuck)
            window = await self._lookout.wait(self._limit if step.waits else 0)
            if step.freeing and step.waits and self._wait.overdue < 0:
                # Others may have turned up during the waits.
                stuck = await self._in_the_way(lambda session: session.outlasts_its_work and session.lasting)
                if clients.flat(stuck):
                    continue
            await self._stage()
            obstacle = await self._hold(window) if step.holds else None
            if obstacle is None:
                break
            # Looked up first: once the hold ends, every client is on these rows again.
            stuck = await self._in_the_way() if obstacle == _IN_THE_WAY else {}
            await self._go_back(loaded=True)
            spent = self._held_in_all >= self._limit and not self._wait.will_kill and not any(stuck.values())
            if run.lost or run.stop.is_set() or self._wait.over or spent or self._held_in_all >= 3 * self._limit:
                raise self._given_up(obstacle, stuck)
            run.say(f"{obstacle} Traffic runs as before until the next try.")
        await self._release()

    def _excused(self, proxy: Address, session: Session) -> bool:
        return self._rows.excuses(proxy, session, self._run.options)

    async def _in_the_way(self, chosen: Callable[[Session], bool] = lambda _: True) -> clients.Found:
        found = await clients.find(self._run, self._step.awaited)
        self._excusing = bool(clients.flat(clients.only(found, self._excused)))
        return clients.only(found, lambda proxy, session: chosen(session) and not self._excused(proxy, session))

    async def _stage(self) -> None:
        run = self._run
        await run.send(self._step.stage_first())
        if run.lost:
            # That proxy has loaded nothing, so the others must not move either.
            await self._go_back(loaded=False)
            raise run.cut_off()

    async def _hold(self, window: Window) -> str | None:
        """None once the switch can go ahead, or else what is in the way. Nothing is printed while clients wait."""
        run, step = self._run, self._step
        self._held_since = time.monotonic()
        run.straggle = max(self._limit / 2, 4 * window.round_trip)
        await run.send(step.load())
        # Going back takes a look at the sessions and the pool, a statement and a LOAD, all before the next check.
        closes = window.closes - 4 * window.round_trip - 0.03
        at_once = self._excusing or self._wait.overdue >= 0
        next_look = self._held_since + (0 if at_once else max(_FIRST_LOOK, 4 * window.round_trip))
        while True:
            pools = await clients.pools(run)
            if not run.proxies:
                raise run.cut_off()
            now, deadline = time.monotonic(), min(closes, self._held_since + self._limit)
            if self._ended_by_a_check(pools):
                # A check has elected somebody. Going either way from here unfenced would run two writers.
                await run.send(step.load())
                closes = max(closes, now + window.interval / 2)
                if now < self._held_since + self._limit:
                    continue
            else:
                busy = clients.in_use(pools, step.awaited)
                if busy and next_look <= now < deadline:
                    busy = await self._look(pools, deadline)
                    next_look = time.monotonic() + min(run.listing_pause, 0.25)
                if not busy:
                    return await self._catch_up(max(deadline, time.monotonic() + 2 * window.round_trip + 0.02))
            if run.stop.is_set():
                return "Interrupted."
            if now >= deadline:
                return _IN_THE_WAY
            await self._breathe(deadline)

    async def _look(self, pools: clients.Pools, deadline: float) -> int:
        """How many connections the hold still has to wait for. Ends their sessions if --kill-after is due.

        No connection is handed out in a hold, so the sessions read now are among those that `pools` counted.
        """
        found = await clients.find(self._run, self._step.awaited)
        if (overdue := self._wait.overdue) >= 0:
            elapsed = min(overdue, time.monotonic() - self._held_since)
            stuck = clients.only(found, lambda proxy, session: not self._excused(proxy, session))
            await self._wait.kill(stuck, elapsed, elapsed + deadline - time.monotonic())
        return clients.in_use(pools, self._step.awaited, but=clients.only(found, self._excused))

    def _ended_by_a_check(self, pools: clients.Pools) -> bool:
        held = {(s.proxy, row.key) for s in self._step.stagings for move in s.moves for row in move.held}
        return any(row.status == ONLINE and (proxy, row.key) in held for proxy, pool in pools.items() for row in pool)

    async def _catch_up(self, deadline: float) -> str | None:
        """Stages the release meanwhile: with the rows idle, it no longer matters if someone else's LOAD ships it."""
        run = self._run
        staged = asyncio.ensure_future(run.send(self._step.stage_release()))
        try:
            for old, new in {(move.writers, move.new_writers) for move in self._step.moves if move.switches}:
                race = nodes.Race(run, old, new)
                try:
                    while await asyncio.wait_for(race.behind(), deadline - time.monotonic()) > 0:
                        if run.stop.is_set():
                            return "Interrupted."
                        await self._breathe(deadline)
                except (DeckError, asyncio.TimeoutError):
                    if race.lag is None:
                        return "A node did not answer in time, so the new writer was not seen to have caught up."
                    return f"{listing(new)} is still {plural(race.lag, 'transaction')} behind."
        finally:
            await staged
        return None

    async def _breathe(self, deadline: float) -> None:
        """Polls come less often as a hold goes on, adding a twentieth to it at most."""
        now = time.monotonic()
        await asyncio.sleep(max(_POLL, min((now - self._held_since) / 20, deadline - now)))

    async def _release(self) -> None:
        step, run = self._step, self._run
        if not run.proxies:
            raise run.cut_off()
        try:
            for edit in step.node_edits:
                await nodes.set_variable(run, edit)
        except StatementError as error:
            await self._go_back(loaded=step.holds)
            raise self._given_up(str(error), {}) from None
        except LinkError as error:
            await self._go_back(loaded=step.holds)
            raise nodes.unconfirmed(run, error) from None
        await run.send(step.load())
        self._end_hold()
        await run.send(step.for_each(lambda s: s.restore(s.after)))
        # This also purges removed rows, which the monitor could otherwise bring back.
        await run.read(whole=False)
        if step.waits and run.proxies:
            run.say(f"Released after {(run.longest_hold or 0) * 1000:.0f} ms.")
        self._wait.report_kills()

    async def _go_back(self, *, loaded: bool) -> None:
        step, run = self._step, self._run
        if loaded:
            await self._hold_again()
            # Memory may hold definitions that the hold has shipped, and that must leave runtime again.
            former = [edit for staging in step.stagings for edit in staging.redefinitions]
            layout = step.for_each(lambda s: s.write(s.fallback))
            await run.send([*(edit.statement() for edit in former), *layout, *step.load()])
            self._end_hold()
            await run.send(edit.reversed().statement() for edit in former)
        await run.send(edit.reversed().statement() for edit in step.edits)
        await run.send(step.for_each(lambda s: s.restore(s.before)))
        run.changed = self._changed_before or bool(run.lost) or bool(self._wait.killed)

    async def _hold_again(self) -> None:
        """If a check has elected the new writer meanwhile, going back is a switch too, and is fenced as one."""
        step, run = self._step, self._run
        if not self._ended_by_a_check(await clients.pools(run)):
            return
        await run.send([*step.for_each(lambda s: s.write(s.hold)), *step.load()])
        elected = {
            s.proxy: {(m.definition.writer, node) for m in s.moves if m.switches for node in m.new_writers}
            for s in step.stagings
        }
        deadline = time.monotonic() + _GRACE
        while clients.in_use(await clients.pools(run), elected) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL)

    def _end_hold(self) -> None:
        self._run.straggle = None
        if self._step.waits:
            held = time.monotonic() - self._held_since
            self._held_in_all += held
            self._run.longest_hold = max(self._run.longest_hold or 0, held)

    def _given_up(self, why: str, stuck: clients.Found) -> Halt:
        run = self._run
        self._wait.report_kills()
        if run.lost:
            return run.cut_off()
        if run.stop.is_set() and not run.changed:
            return Halt(Status.ROLLED_BACK, "Interrupted, and taken back.", Exit.REFUSED)
        if why == _IN_THE_WAY:
            why += f" {blockers.advice(stuck)}"
        return Halt(Status.ROLLED_BACK, f"{why} The layout is as it was before.", clients=clients.flat(stuck))
