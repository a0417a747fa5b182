"""The fence around a LOAD of servers.

Hold: load the layout as it stands, with the rows that must empty OFFLINE_SOFT, so that new transactions queue inside
ProxySQL. Wait: until the open ones have ended, and the new writer is fit and has applied them. Release: load the final
layout. A hold keeps the old ranks, so until the release every fault leads back to the old writer: the monitor's next
check ends a hold that nobody else does, and a proxy that restarts has never heard of the new one.
"""

import asyncio
import itertools
import math
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from proxydeck.actions import blockers, clients, nodes
from proxydeck.actions.claimed import Changed
from proxydeck.actions.edits import SERVERS_TABLE
from proxydeck.actions.holding import Holding
from proxydeck.actions.outcome import Halt, Status
from proxydeck.actions.plan import Options
from proxydeck.actions.quiet import Lookout, Window
from proxydeck.actions.run import Run
from proxydeck.actions.staging import Layout, Staging
from proxydeck.actions.target import Target
from proxydeck.errors import Exit, LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.proxy import Proxy
from proxydeck.model.sessions import Session
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import number

if TYPE_CHECKING:
    from proxydeck.actions.reload import Reload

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
# The claim is not renewed during a hold, so no hold is longer than this.
_LONGEST = 5.0
_LEAST_URGENT, _LONGEST_URGENT = 0.25, 1.0


def hold_limit(snapshot: Snapshot, options: Options) -> float:
    """The longest that new transactions are made to wait: at most half of what ProxySQL lets them."""
    limits = (min(proxy.client_patience / 2, _unsynced_for(proxy)) for proxy in snapshot.answering)
    return min(options.timeout, _LONGEST, *limits)


def _unsynced_for(proxy: Proxy) -> float:
    """Seconds for which a hold is safe from being pulled by a member of a ProxySQL Cluster.

    A member pulls at the poll at which it has seen the same strange checksum so many times.
    """
    polls = number(proxy.variables().get("admin-cluster_mysql_servers_diffs_before_sync"), 3)
    return max(0.25, 0.75 * (polls - 1) * _sync_interval(proxy)) if proxy.members and polls else math.inf


def _sync_interval(proxy: Proxy) -> float:
    return proxy.seconds("admin-cluster_check_interval_ms", 1000) if proxy.members else 0.0


class _Obstacle(Exception):
    """Ends a hold that cannot be released. Another may follow, unless it is `final`."""

    def __init__(self, why: str, *, final: bool = False) -> None:
        super().__init__(why)
        self.final = final


class Fence:
    def __init__(self, step: "Reload", run: Run) -> None:
        self._step = step
        self._run = run
        self._edited_before = set(run.edited_by_others)
        self._holdings = {staging.proxy: Holding(run, staging, step.edits) for staging in step.stagings}
        self._target = Target(run, step.moves, step.node_edits)
        self._lookout = Lookout(run, self._target.nodes)
        limit = _LONGEST_URGENT if run.urgent else hold_limit(run.snapshot, run.options)
        self._limit = limit if step.holds else 0.0
        self._wait = blockers.BlockerWait(run, run.started)
        self._rows = step.switch_rows(run.snapshot)
        self._readers = {s.proxy: s.held_readers & set(step.awaited[s.proxy]) for s in step.stagings}
        # Whether the last look found sessions that a hold does not wait for.
        self._excusing = False
        # Whether the reader rows are emptied by a hold of their own, with the writes still running.
        self._reads_first = False
        self._stuck: clients.Found = {}
        self._held_since: float | None = None
        self._held_in_all = self._deadline = 0.0

    async def carry_out(self) -> None:
        step, run = self._step, self._run
        await self._on_all(Holding.prepare)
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

    async def _await_moment(self) -> Window:
        """Wait, with traffic running, until no session is sure to block the hold and no check is due."""
        step, run = self._step, self._run
        while not run.urgent:
            if step.freeing and step.freeing.can_free(run, clients.only(self._stuck, lambda _, s: s.lasting)):
                await step.freeing.run(run)
                await self._find(lambda session: session.outlasts_its_work)
            self._stuck = await self._wait.outwait(self._stuck, step.awaited)
            if self._stuck:
                raise self._given_up(_IN_THE_WAY)
            window = await self._lookout.wait(self._limit if step.waits else 0)
            if step.freeing and self._wait.overdue < 0:
                # Others may have turned up during the waits.
                await self._find(lambda session: session.outlasts_its_work and session.lasting)
            if not clients.flat(self._stuck):
                return window
        return await self._lookout.wait(_LEAST_URGENT)

    async def _attempt(self, window: Window) -> None:
        """One hold and its release. However this ends, no proxy that answers is left holding, or with staged rows."""
        run, step = self._run, self._step
        await run.all(lambda address, _: self._holdings[address].follow(*self._lookout.pools[address]))
        with run.staging():
            try:
                try:
                    await self._up_to_release(window)
                    await self._set_nodes(window)
                except Changed as change:
                    raise _Obstacle(str(change)) from None
                await run.each(lambda address, _: self._holdings[address].release())
                self._note_hold_over()
            except (Exception, asyncio.CancelledError):
                await run.each(lambda address, _: self._leave(self._holdings[address]))
                self._note_hold_over()
                raise
            await run.all(lambda address, _: self._holdings[address].restore())
        for edit in step.node_edits:
            await nodes.await_variable(run, edit)

    async def _leave(self, holding: Holding) -> None:
        """Go back, unless another proxy has the new writer already."""
        if not holding.released and any(each.released for each in self._holdings.values()):
            await holding.release()
        await holding.end_hold()
        await holding.restore()

    async def _up_to_release(self, window: Window) -> None:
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

    async def _timed(self, hold: Callable[[Window], Awaitable[None]], window: Window) -> None:
        """The deadline covers every statement of a hold, however slow."""
        now = time.monotonic()
        # Going back takes a look at the sessions and at runtime, a statement and a LOAD, all before the next check.
        closes = window.closes - 4 * window.round_trip - 0.03
        self._deadline = max(min(closes, now + self._limit), now + 4 * window.round_trip + 0.02)
        try:
            await asyncio.wait_for(hold(window), self._deadline - now + 3 * window.round_trip + 0.1)
        except asyncio.TimeoutError:
            raise _Obstacle(self._target.waiting_for or "A proxy did not answer in time.") from None

    async def _empty_readers(self, window: Window) -> None:
        await self._on_all(lambda holding: holding.hold(holding.staging.hold(holding.staging.held_readers)))
        await self._until_idle(self._readers, window)

    async def _empty_all(self, window: Window) -> None:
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
            await self._on_all(Holding.look)

    async def _until_idle(self, rows: clients.Rows, window: Window) -> None:
        began = time.monotonic()
        at_once = self._excusing or self._wait.overdue >= 0
        next_look = began + (0 if at_once else max(_FIRST_LOOK, 4 * window.round_trip))
        while True:
            pools = await self._on_all(Holding.look)
            now, busy, excused = time.monotonic(), clients.in_use(pools, rows), None
            if busy and next_look <= now:
                excused = await self._look_at_sessions(rows, began)
                busy = clients.in_use(pools, rows, but=excused)
                next_look = min(time.monotonic() + min(self._run.listing_pause, 0.25), self._deadline)
            if not busy:
                return
            only_reads = busy == clients.in_use(pools, self._readers, but=excused)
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

    async def _look_at_sessions(self, rows: clients.Rows, began: float) -> clients.Found:
        """The sessions that a hold need not wait for. Ends the others if --kill-after is due.

        No connection is handed out in a hold, so the sessions read now are among those that the pool last counted.
        """
        found = await clients.find(self._run, rows)
        self._stuck = clients.only(found, lambda proxy, session: not self._excused(proxy, session))
        if (overdue := self._wait.overdue) >= 0:
            elapsed = min(overdue, time.monotonic() - began)
            await self._wait.kill(self._stuck, elapsed, elapsed + self._deadline - time.monotonic())
        return clients.only(found, self._excused)

    async def _breathe(self, waiting_for: str, since: float, looked: float | None = None) -> None:
        """Polls come less often as a hold goes on, adding a twentieth to it at most."""
        now = time.monotonic()
        if self._run.stop.is_set():
            raise _Obstacle("Interrupted.", final=True)
        if (looked or now) >= self._deadline:
            raise _Obstacle(waiting_for)
        await asyncio.sleep(max(_POLL, min((now - since) / 20, self._deadline - now)))

    async def _set_nodes(self, window: Window) -> None:
        """If a node does not confirm in time, the fence goes whichever way sends it no writes."""
        run = self._run
        for edit in self._step.node_edits:
            patience = max(self._deadline - time.monotonic(), 2 * window.round_trip + 0.3)
            try:
                await nodes.set_variable(run, edit, patience)
            except StatementError as error:
                raise _Obstacle(str(error), final=True) from None
            except LinkError as error:
                if not any(edit.node in move.new_writers for move in self._step.moves):
                    continue
                raise nodes.unconfirmed(error) from None

    async def _on_all(self, call: Callable[[Holding], Awaitable[T]]) -> dict[Address, T]:
        """A change that somebody else has made ends the hold, but does not make its proxy drop out."""
        changes: list[Changed] = []
        answers: dict[Address, T] = {}

        async def ask(address: Address, _: object) -> None:
            try:
                answers[address] = await call(self._holdings[address])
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
        self._excusing = bool(clients.flat(clients.only(found, self._excused)))
        found = clients.only(found, lambda proxy, session: not self._excused(proxy, session))
        reads = clients.only(found, lambda proxy, s: s.row in self._readers[proxy] and s.age > _FOR_READS)
        self._reads_first = self._reads_first or (self._holds_writes and bool(clients.flat(reads)))
        self._stuck = clients.only(found, lambda _, session: chosen(session))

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
        await run.pause(1.2 * max(map(_sync_interval, run.snapshot.answering)))

    def _given_up(self, why: str) -> Halt:
        if self._run.stop.is_set() and not (self._run.changed or self._wait.killed):
            return Halt(Status.ROLLED_BACK, "Interrupted, and taken back.", Exit.REFUSED)
        if why == _IN_THE_WAY:
            why += f" {blockers.advice(self._stuck)}"
        return Halt(Status.ROLLED_BACK, why, clients=clients.flat(self._stuck))
