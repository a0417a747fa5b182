"""The fence around a LOAD of servers.

KeepReason: load the layout as it stands, with the rows that must empty OFFLINE_SOFT, so that new transactions queue inside
ProxySQL. Wait: until the open ones have ended, and the new writer is fit and has applied them. Release: load the final
layout. A hold keeps the old ranks, so until the release every fault leads back to the old writer: the monitor's next
check ends a hold that nobody else does, and a proxy that restarts has never heard of the new one.
"""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from proxydeck.actions.execution import blockers, clients, freeing, node_variables
from proxydeck.actions.execution.catch_up import CatchUp
from proxydeck.actions.execution.check_window import CheckWindow, FreeTime
from proxydeck.actions.execution.claimed import Changed
from proxydeck.actions.execution.halt import Halt
from proxydeck.actions.execution.proxy_pause import ProxyPause
from proxydeck.actions.execution.run import Run
from proxydeck.actions.planning import session_rows
from proxydeck.actions.planning.edits import SERVERS_TABLE
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.pause_limit import pause_limit, sync_interval
from proxydeck.actions.planning.staging import Layout, Staging
from proxydeck.actions.planning.steps.servers import Reload
from proxydeck.errors import Exit, LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.sessions import Session

T = TypeVar("T")
_IN_THE_WAY = "Some sessions did not let go of their connections."
_READS_FIRST = "Reads are still running on a row that goes."
_EDITED = "The rows are no longer those of the plan."
_POLL = 0.002
_FRESH = 0.25
# Most holds are over by then, and need no look at the sessions.
_FIRST_LOOK = 0.05
# Writes are not held for longer than this for the sake of reads alone.
_FOR_READS = 0.2
_LEAST_URGENT, _LONGEST_URGENT = 0.25, 1.0


class _Obstacle(Exception):
    """Ends a hold that cannot be released. Another may follow, unless it is `final`."""

    def __init__(self, why: str, *, final: bool = False) -> None:
        super().__init__(why)
        self.final = final


class Fence:
    def __init__(self, step: Reload, run: Run) -> None:
        self._step = step
        self._run = run
        self._edited_before = set(run.edited_by_others)
        self._pauses = {staging.proxy: ProxyPause(run, staging, step.edits) for staging in step.stagings}
        self._target = CatchUp(run, step.moves, step.node_edits)
        self._check_window = CheckWindow(run, self._target.nodes)
        limit = _LONGEST_URGENT if run.urgent else pause_limit(run.snapshot, run.options)
        self._limit = limit if step.holds else 0.0
        self._wait = blockers.BlockerWait(run, run.started)
        self._rows = step.switch_rows(run.snapshot)
        self._readers = {s.proxy: s.held_readers & set(step.awaited[s.proxy]) for s in step.stagings}
        # Whether the last look found sessions that a hold does not wait for.
        self._excusing = False
        # Whether the reader rows are emptied by a hold of their own, with the writes still running.
        self._reads_first = False
        self._stuck: session_rows.Found = {}
        self._held_since: float | None = None
        self._held_in_all = self._deadline = 0.0

    async def carry_out(self) -> None:
        step, run = self._step, self._run
        await self._on_all(ProxyPause.prepare)
        # These are sure to outlast a hold, so nobody is held up for their sake.
        await self._find(lambda session: session.outlasts_its_work)
        try:
            while True:
                window = await self._await_moment()
                try:
                    await self._attempt(window)
                    break
                except _Obstacle as obstacle:
                    await self._give_up_or_wait(obstacle)
        finally:
            self._wait.report_kills()
        if step.waits:
            run.say(f"Released after {(run.longest_hold or 0) * 1000:.0f} ms.")

    async def _await_moment(self) -> FreeTime:
        """Wait, with traffic running, until no session is sure to block the hold and no check is due."""
        step, run = self._step, self._run
        while not run.urgent:
            if step.freeing and freeing.can_free(
                step.freeing, run, session_rows.only(self._stuck, lambda _, s: s.lasting)
            ):
                await freeing.free_sessions(step.freeing, run)
                await self._find(lambda session: session.outlasts_its_work)
            self._stuck = await self._wait.outwait(self._stuck, step.awaited)
            if self._stuck:
                raise self._given_up(_IN_THE_WAY)
            window = await self._check_window.wait(self._limit if step.waits else 0)
            if step.freeing and self._wait.overdue < 0:
                # Others may have turned up during the waits.
                await self._find(lambda session: session.outlasts_its_work and session.lasting)
            if not session_rows.flat(self._stuck):
                return window
        return await self._check_window.wait(_LEAST_URGENT)

    async def _attempt(self, window: FreeTime) -> None:
        """One hold and its release. However this ends, no proxy that answers is left holding, or with staged rows."""
        run, step = self._run, self._step
        await run.all(lambda address, _: self._pauses[address].follow(*self._check_window.pools[address]))
        with run.staging():
            try:
                try:
                    await self._up_to_release(window)
                    await self._set_nodes(window)
                except Changed as change:
                    raise _Obstacle(str(change)) from None
                await run.each(lambda address, _: self._pauses[address].release())
                self._note_hold_over()
            except (Exception, asyncio.CancelledError):
                await run.each(lambda address, _: self._leave(self._pauses[address]))
                self._note_hold_over()
                raise
            await run.all(lambda address, _: self._pauses[address].restore())
        for edit in step.node_edits:
            await node_variables.await_variable(run, edit)

    async def _leave(self, holding: ProxyPause) -> None:
        """Go back, unless another proxy has the new writer already."""
        if not holding.released and any(each.released for each in self._pauses.values()):
            await holding.release()
        await holding.end_hold()
        await holding.restore()

    async def _up_to_release(self, window: FreeTime) -> None:
        """Ends with the final layout staged, and nothing in the way. Nothing is printed while clients wait."""
        self._target.waiting_for = None
        if not self._step.holds:
            return await self._stage(lambda staging: staging.final)
        if self._reads_first:
            await self._stage(lambda staging: staging.hold(staging.held_readers))
            await self._timed(self._empty_readers, window)
        await self._stage(lambda staging: staging.hold(staging.held))
        await self._timed(self._empty_all, window)

    async def _stage(self, layout: Callable[[Staging], Layout]) -> None:
        await self._on_all(lambda holding: holding.stage(layout(holding.staging)))

    async def _timed(self, hold: Callable[[FreeTime], Awaitable[None]], window: FreeTime) -> None:
        """The deadline covers every statement of a hold, however slow."""
        now = time.monotonic()
        # Going back takes a look at the sessions and at runtime, a statement and a LOAD, all before the next check.
        closes = window.closes - 4 * window.round_trip - 0.03
        self._deadline = max(min(closes, now + self._limit), now + 4 * window.round_trip + 0.02)
        try:
            await asyncio.wait_for(hold(window), self._deadline - now + 3 * window.round_trip + 0.1)
        except asyncio.TimeoutError:
            raise _Obstacle(self._target.waiting_for or "A proxy did not answer in time.") from None

    async def _empty_readers(self, window: FreeTime) -> None:
        await self._on_all(lambda holding: holding.hold(holding.staging.hold(holding.staging.held_readers)))
        await self._until_idle(self._readers, window)

    async def _empty_all(self, window: FreeTime) -> None:
        self._held_since = time.monotonic()
        await self._on_all(lambda holding: holding.hold(holding.staging.hold(holding.staging.held)))
        await self._until_idle(self._step.awaited, window)
        self._target.begin()
        for turn in itertools.count():
            asked = time.monotonic()
            # With the rows idle, it no longer matters if somebody else's LOAD ships the final layout.
            results = await asyncio.gather(
                self._stage(lambda staging: staging.final), self._target.ask(), return_exceptions=True
            )
            for failure in filter(None, results):
                raise failure
            if self._target.unfit:
                raise _Obstacle(self._target.unfit, final=True)
            # An answer that took this long may be out of date, unless the node always takes so long.
            fresh = turn > 1 or time.monotonic() - asked < _FRESH + 4 * window.round_trip
            if fresh and not self._target.waiting_for:
                return
            await self._breathe(self._target.waiting_for or "The new writer answers too slowly.", self._held_since)
            await self._on_all(ProxyPause.look)

    async def _until_idle(self, rows: session_rows.Rows, window: FreeTime) -> None:
        began = time.monotonic()
        at_once = self._excusing or self._wait.overdue >= 0
        next_look = began + (0 if at_once else max(_FIRST_LOOK, 4 * window.round_trip))
        while True:
            pools = await self._on_all(ProxyPause.look)
            now, busy, excused = time.monotonic(), session_rows.in_use(pools, rows), None
            if busy and next_look <= now:
                excused = await self._look_at_sessions(rows, began)
                busy = session_rows.in_use(pools, rows, but=excused)
                next_look = min(time.monotonic() + min(self._run.listing_pause, 0.25), self._deadline)
            if not busy:
                return
            only_reads = busy == session_rows.in_use(pools, self._readers, but=excused)
            if only_reads and self._holds_writes and not self._reads_first and now > began + _FOR_READS:
                self._reads_first = True
                raise _Obstacle(_READS_FIRST)
            if now >= self._deadline and self._run.urgent:
                self._run.remark("Some transactions were still open on the failing writer, and may yet commit there.")
                return
            await self._breathe(_IN_THE_WAY, began, now)

    @property
    def _holds_writes(self) -> bool:
        return any(move.switches for move in self._step.moves) and not self._run.urgent

    async def _look_at_sessions(self, rows: session_rows.Rows, began: float) -> session_rows.Found:
        """The sessions that a hold need not wait for. Ends the others if --kill-after is due.

        No connection is handed out in a hold, so the sessions read now are among those that the pool last counted.
        """
        found = await clients.find(self._run, rows)
        self._stuck = session_rows.only(found, lambda proxy, session: not self._excused(proxy, session))
        if (overdue := self._wait.overdue) >= 0:
            elapsed = min(overdue, time.monotonic() - began)
            await self._wait.kill(self._stuck, elapsed, elapsed + self._deadline - time.monotonic())
        return session_rows.only(found, self._excused)

    async def _breathe(self, waiting_for: str, since: float, looked: float | None = None) -> None:
        """Polls come less often as a hold goes on, adding a twentieth to it at most."""
        now = time.monotonic()
        if self._run.stop.is_set():
            raise _Obstacle("Interrupted.", final=True)
        if (looked or now) >= self._deadline:
            raise _Obstacle(waiting_for)
        await asyncio.sleep(max(_POLL, min((now - since) / 20, self._deadline - now)))

    async def _set_nodes(self, window: FreeTime) -> None:
        """If a node does not confirm in time, the fence goes whichever way sends it no writes."""
        run = self._run
        for edit in self._step.node_edits:
            patience = max(self._deadline - time.monotonic(), 2 * window.round_trip + 0.3)
            try:
                await node_variables.set_variable(run, edit, patience)
            except StatementError as error:
                raise _Obstacle(str(error), final=True) from None
            except LinkError as error:
                if not any(edit.node in move.new_writers for move in self._step.moves):
                    continue
                raise node_variables.unconfirmed(error) from None

    async def _on_all(self, call: Callable[[ProxyPause], Awaitable[T]]) -> dict[Address, T]:
        """A change that somebody else has made ends the hold, but does not make its proxy drop out."""
        changes: list[Changed] = []
        answers: dict[Address, T] = {}

        async def ask(address: Address, _: object) -> None:
            try:
                answers[address] = await call(self._pauses[address])
            except Changed as change:
                changes.append(change)

        await self._run.all(ask)
        if changes:
            raise changes[0]
        return answers

    def _note_hold_over(self) -> None:
        if self._held_since is not None and self._step.waits:
            held = time.monotonic() - self._held_since
            self._held_in_all += held
            self._run.longest_hold = max(self._run.longest_hold or 0, held)
        self._held_since = None

    def _excused(self, proxy: Address, session: Session) -> bool:
        return self._rows.excuses(proxy, session, self._run.options)

    async def _find(self, chosen: Callable[[Session], bool]) -> None:
        """Note which of the chosen sessions are in the way, and whether a long read is among the others."""
        found = await clients.find(self._run, self._step.awaited) if self._step.waits else {}
        self._excusing = bool(session_rows.flat(session_rows.only(found, self._excused)))
        found = session_rows.only(found, lambda proxy, session: not self._excused(proxy, session))
        reads = session_rows.only(found, lambda proxy, s: s.row in self._readers[proxy] and s.age > _FOR_READS)
        self._reads_first = self._reads_first or (self._holds_writes and bool(session_rows.flat(reads)))
        self._stuck = session_rows.only(found, lambda _, session: chosen(session))

    async def _give_up_or_wait(self, obstacle: _Obstacle) -> None:
        run, why = self._run, str(obstacle)
        run.check_proxies()
        if why != _IN_THE_WAY:
            self._stuck = {}
        edited = run.edited_by_others != self._edited_before
        if edited and not self._held_in_all:
            raise Halt.stale_plan(f"somebody has edited {SERVERS_TABLE}.")
        spent = self._held_in_all >= self._limit and not self._wait.will_kill and not any(self._stuck.values())
        over = self._wait.over or spent or self._held_in_all >= 3 * self._limit
        if obstacle.final or over or edited or run.stop.is_set():
            raise self._given_up(_EDITED if edited and not obstacle.final else why)
        run.say(f"{why} Traffic runs as before until the next try.")
        # A member of a ProxySQL Cluster must see that this hold has ended, or it would count the next as the same one.
        await run.pause(1.2 * max(map(sync_interval, run.snapshot.answering)))

    def _given_up(self, why: str) -> Halt:
        if self._run.stop.is_set() and not (self._run.changed or self._wait.killed):
            return Halt(Status.ROLLED_BACK, "Interrupted, and taken back.", Exit.REFUSED)
        if why == _IN_THE_WAY:
            why += f" {blockers.advice(self._stuck)}"
        return Halt(Status.ROLLED_BACK, why, clients=session_rows.flat(self._stuck))


async def load_servers(step: Reload, run: Run) -> None:
    await Fence(step, run).carry_out()
    await run.edit(step.afterwards)
