"""The staged LOAD of servers, and the fence around it when the writer changes.

Hold: load the new ranks with every writer row OFFLINE_SOFT, so that new transactions queue inside ProxySQL.
Wait: until the open ones have ended and the new writer has applied them. Release: load the final layout.
A hold is undone by the monitor's next check, so a console that dies in one leaves no lasting outage.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from proxydeck.actions import clients, nodes
from proxydeck.actions.edits import Edit, NodeEdit, Statement
from proxydeck.actions.outcome import Halt, Status
from proxydeck.actions.plan import Options, Step
from proxydeck.actions.quiet import Lookout, Window
from proxydeck.actions.run import Run, on_all
from proxydeck.actions.staging import Move, Staging
from proxydeck.errors import DeckError, Exit
from proxydeck.model.config import ONLINE
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.stats import Session
from proxydeck.model.text import listing, plural

LOAD = "LOAD MYSQL SERVERS TO RUNTIME"
_POLL = 0.002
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

    @property
    def moves(self) -> list[Move]:
        return [move for staging in self.stagings for move in staging.moves]

    @property
    def holds(self) -> bool:
        return any(staging.holds for staging in self.stagings)

    @property
    def awaited(self) -> clients.Rows:
        return {s.proxy: {key for move in s.moves for key in move.awaited} for s in self.stagings}

    @property
    def title(self) -> str:
        if any(move.switches for move in self.moves):
            return "Hold new transactions, wait for open ones, switch the writer"
        return "Empty the rows that will go, then load the layout" if self.holds else "Load the settled layout"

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
        self._lookout = Lookout(run)
        self._limit = hold_limit(run.snapshot, run.options) if step.holds else 0.0
        self._changed_before = run.changed
        self._held_since = 0.0
        self._kill_at: float | None = None
        self._killed: list[Session] = []
        self._busy = 0

    async def carry_out(self) -> None:
        step, run = self._step, self._run
        give_up = None
        while True:
            window = await self._lookout.wait(self._limit, memory_untouched=give_up is None)
            await self._stage()
            if not step.holds:
                break
            self._held_since = time.monotonic()
            if give_up is None:
                give_up = self._held_since + self._limit
                if run.options.kill_after is not None:
                    self._kill_at = self._held_since + run.options.kill_after
            await run.send(step.load())
            obstacle = await self._wait(window, give_up)
            if obstacle is None:
                break
            # Looked up first: once the hold ends, every client is on these rows again.
            stuck = await clients.find(run, step.awaited) if self._busy else {}
            await self._go_back(loaded=True)
            give_up = await self._try_again(obstacle, give_up, tuple(s for found in stuck.values() for s in found))
        await self._release()

    async def _stage(self) -> None:
        run = self._run
        lost = len(run.lost)
        await run.send(self._step.stage_first())
        if len(run.lost) > lost:
            # That proxy has loaded nothing, so the others must not move either.
            await self._go_back(loaded=False)
            raise run.cut_off()

    async def _wait(self, window: Window, give_up: float) -> str | None:
        """None once the switch can go ahead, or else what is in the way. Nothing is printed while clients wait."""
        run, step = self._run, self._step
        # Going back takes a look at the sessions, a statement and a LOAD, all before the next check.
        last_moment = min(self._held_since + self._limit, window.closes - 3 * window.round_trip - 0.03)
        deadline = min(last_moment, give_up if self._kill_at is None else max(give_up, self._kill_at + 1))
        held = {s.proxy: {row.key for move in s.moves for row in move.held} for s in step.stagings}
        while True:
            pools = await clients.pools(run)
            if not run.proxies:
                raise run.cut_off()
            self._busy = clients.in_use(pools, step.awaited)
            if any(row.status == ONLINE and row.key in held[proxy] for proxy, pool in pools.items() for row in pool):
                return "A check by ProxySQL ended the hold early."
            if run.stop.is_set():
                return "Interrupted."
            if not self._busy:
                return await self._catch_up(deadline)
            if time.monotonic() >= deadline:
                return "Open transactions or pinned sessions did not let go."
            # A transaction that was merely in flight when the hold began gets a moment to end.
            fair = self._held_since + min(run.options.kill_after or 0, 1, (last_moment - self._held_since) / 2)
            if self._kill_at is not None and time.monotonic() >= max(self._kill_at, fair):
                self._killed += await clients.kill(run, step.awaited)
            await asyncio.sleep(max(_POLL, (time.monotonic() - self._held_since) / 20))

    async def _catch_up(self, deadline: float) -> str | None:
        """Stages the release meanwhile: with the rows idle, it no longer matters if someone else's LOAD ships it."""
        staged = asyncio.ensure_future(self._run.send(self._step.stage_release()))
        switches = {(move.writers, move.new_writers) for move in self._step.moves if move.switches}
        try:
            for old, new in switches:
                while True:
                    patience = max(deadline - time.monotonic(), 0.5)
                    if (lag := await asyncio.wait_for(nodes.behind(self._run, old, new), patience)) <= 0:
                        break
                    if time.monotonic() >= deadline or self._run.stop.is_set():
                        return f"{listing(new)} is still {plural(lag, 'transaction')} behind."
                    await asyncio.sleep(_POLL)
        except (DeckError, asyncio.TimeoutError):
            return "A node stopped answering before the new writer was seen to have caught up."
        finally:
            await staged
        return None

    async def _release(self) -> None:
        step, run = self._step, self._run
        if not run.proxies:
            raise run.cut_off()
        try:
            for edit in step.node_edits:
                await nodes.set_variable(run, edit)
        except DeckError as error:
            await self._go_back(loaded=step.holds)
            raise self._rolled_back(str(error)) from None
        await run.send(step.load())
        self._note_hold()
        await run.send(step.for_each(lambda s: s.restore(s.after)))
        # This also purges removed rows, which the monitor could otherwise bring back.
        await run.read(whole=False)
        if step.holds and run.proxies:
            run.say(f"Released after {(run.longest_hold or 0) * 1000:.0f} ms.")
        for session in dict.fromkeys(self._killed):
            run.say(f"Ended {session}.")

    async def _go_back(self, *, loaded: bool) -> None:
        step, run = self._step, self._run
        await run.send(edit.reversed().statement() for edit in step.edits)
        if loaded:
            await run.send([*step.for_each(lambda s: s.write(s.fallback)), *step.load()])
            self._note_hold()
        await run.send(step.for_each(lambda s: s.restore(s.before)))
        run.changed = self._changed_before or bool(run.lost) or bool(self._killed)

    async def _try_again(self, obstacle: str, give_up: float, stuck: tuple[Session, ...]) -> float:
        """Return the time to give up at if another hold is in order, as it is when checks come too fast for one."""
        run, now = self._run, time.monotonic()
        kill_pending = self._kill_at is not None and not self._killed and self._busy and now < self._kill_at + _LONGEST
        if run.lost or run.stop.is_set() or not (kill_pending or give_up - now > self._limit / 4):
            if self._busy and not run.stop.is_set():
                obstacle += f" {clients.report(self._busy, stuck)}"
                obstacle += "" if self._kill_at else " Wait for them, or end them with --kill-after SECONDS."
            raise self._rolled_back(obstacle, stuck)
        run.say(f"{obstacle} Traffic runs as before until the next try.")
        if self._kill_at is not None and self._kill_at > give_up:
            await run.pause(self._kill_at - now)
        return give_up

    def _rolled_back(self, why: str, stuck: tuple[Session, ...] = ()) -> Halt:
        run = self._run
        if run.lost:
            return run.cut_off()
        if run.stop.is_set() and not run.changed:
            return Halt(Status.ROLLED_BACK, "Interrupted, and taken back.", Exit.REFUSED)
        ended = f" {plural(len(set(self._killed)), 'session')} had been ended." if self._killed else ""
        return Halt(Status.ROLLED_BACK, f"{why} The earlier layout is back in place.{ended}", clients=stuck)

    def _note_hold(self) -> None:
        if self._step.holds:
            self._run.longest_hold = max(self._run.longest_hold or 0, time.monotonic() - self._held_since)
