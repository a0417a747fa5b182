"""The fence: a LOAD of servers with a pause, so that no transaction is cut off.

Pause: load the present layout with the rows that must become idle closed: OFFLINE_SOFT, or SHUNNED in a replication
group. New transactions then queue inside ProxySQL.

Wait: until the open transactions have ended, and the new writer can write and has applied them.

Release: load the final layout.

A pause that holds clients in vain is given up early (`held_clients.py`). If it has stalled requests that use two
connections, the next one gets a lead-in (`lead_in.py`).

A pause keeps the old ranks, so until the release every fault leads back to the old writer. The monitor's next check
ends a pause that nobody else ends, and a proxy that restarts knows nothing of the new writer.

The nodes' part is a `Succession`. With an asynchronous primary that is a handover, whose pause no monitor ends.
"""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

from proxydeck.actions.halt import Halt, TakenBack
from proxydeck.actions.planning import session_rows
from proxydeck.actions.planning.effects import pause_limit, sync_interval
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.outcome import Pause
from proxydeck.actions.planning.staging import Layout, Staging
from proxydeck.actions.planning.steps import Reload
from proxydeck.actions.records.claim import Changed
from proxydeck.actions.run import Run
from proxydeck.actions.switch import blockers, clients, freeing, set_aside
from proxydeck.actions.switch.catch_up import CatchUp
from proxydeck.actions.switch.check_window import CheckWindow, FreeTime
from proxydeck.actions.switch.commanded_change import CommandedChange
from proxydeck.actions.switch.held_clients import PATIENCE, Futile, HeldClients
from proxydeck.actions.switch.lead_in import LeadIn
from proxydeck.actions.switch.primary_change import PrimaryChange
from proxydeck.actions.switch.proxy_pause import ProxyPause
from proxydeck.actions.switch.scripts import Postponement
from proxydeck.actions.switch.succession import Obstacle, Succession
from proxydeck.errors import Exit
from proxydeck.model.address import Address
from proxydeck.model.edits import SERVERS_TABLE
from proxydeck.model.monitor import Verdict
from proxydeck.model.sessions import Session
from proxydeck.model.text import listing

T = TypeVar("T")
_READS_FIRST = "Reads are still running on a row that is being removed."
_TOO_LONG = "Open transactions were taking too long for the clients that had to wait."
_EDITED = "The rows have changed since the plan was made."
_OVERRUN = (
    "A pause ran into one of ProxySQL's checks. Another node may then have taken writes for a moment, and transactions "
    "may have FAILED."
)
_TOO_SLOW = "The proxy answers too slowly for a pause to end between two checks. Raise the interval of the checks."
_POLL = 0.002
_FRESH = 0.25
# Most pauses are over after this many seconds, so the sessions are not read before then.
_FIRST_LOOK = 0.05
# Writes are paused for at most this many seconds while only reads are still running.
_FOR_READS = 0.2
_LEAST_URGENT, _LONGEST_URGENT = 0.25, 1.0
# Whatever --timeout says, no more pauses than this are given up early.
_MOST_FUTILE = 16


class _Blocked(Obstacle):
    def __init__(self) -> None:
        super().__init__("Some sessions kept their connections.")


class Fence:
    def __init__(self, step: Reload, run: Run) -> None:
        self._step = step
        self._run = run
        self._edited_before = set(run.report.edited_by_others)
        self._pauses = {staging.proxy: ProxyPause(run, staging, step.edits) for staging in step.stagings}
        self._target = _succession(step, run)
        self._check_window = CheckWindow(run, step.stagings, self._target.nodes)
        limit = _LONGEST_URGENT if run.urgent else pause_limit(run.snapshot, run.options)
        self._limit = limit if step.pauses else 0.0
        self._wait = blockers.BlockerWait(run, run.started)
        self._rows = step.switch_rows(run.snapshot)
        self._readers = {s.proxy: s.paused_readers & set(step.awaited[s.proxy]) for s in step.stagings}
        # Whether the last look found sessions that a pause does not wait for.
        self._excusing = False
        # Whether the reader rows are emptied by a pause of their own, with the writes still running.
        self._reads_first = False
        self._stuck: session_rows.Found = {}
        self._paused_since: float | None = None
        self._paused_in_all = self._deadline = 0.0
        self._held = HeldClients(run)
        self._scripts = Postponement(run, step)
        definitions = [move.definition for move in step.moves if move.switches]
        self._lead_in = LeadIn(run, step.awaited, {d.reader: d.writer for d in definitions if d.reader is not None})
        # How many pauses were given up early: in all, and because transactions were long.
        self._futile = self._too_long = 0
        # How many pauses of writes were still going on when a check was due.
        self._overruns = 0

    async def carry_out(self) -> None:
        step, run = self._step, self._run
        # An action that died may have left the rules of its lead-in.
        await self._lead_in.end()
        await self._on_all(ProxyPause.prepare)
        # These sessions are sure to last longer than a pause, so no pause begins while they are there.
        await self._find(lambda session: session.outlasts_its_work)
        try:
            while True:
                try:
                    await self._try_once()
                    break
                except Futile as futile:
                    await self._prepare_another_try(futile)
                except Obstacle as obstacle:
                    await self._give_up_or_wait(obstacle)
                if self._overruns > 1 and not run.options.waives("no-quiet-moment"):
                    raise self._given_up(Obstacle(_TOO_SLOW))
        finally:
            self._wait.report_kills()
        await self._lead_in.let_threads_sleep()
        if step.holds_clients:
            run.say(f"The pause ended after {run.report.pauses[-1].seconds * 1000 if run.report.pauses else 0:.0f} ms.")

    async def _try_once(self) -> None:
        """Make one pause, with its lead-in if it has one. However this ends, the lead-in's rules are taken out."""
        try:
            await self._attempt(await self._await_moment())
        except (Exception, asyncio.CancelledError):
            await self._end_try(is_released=False)
            raise
        await self._end_try(is_released=True)

    async def _end_try(self, *, is_released: bool) -> None:
        try:
            await self._lead_in.end()
        finally:
            try:
                await self._scripts.end()
            finally:
                await self._target.finish(is_released=is_released)

    async def _await_moment(self) -> FreeTime:
        """Wait, with traffic running, until no session is sure to block the pause and no check is due."""
        step, run = self._step, self._run
        while not run.urgent:
            if step.freeing and freeing.can_free(
                step.freeing, run, session_rows.only(self._stuck, lambda _, s: s.lasting)
            ):
                await freeing.free_sessions(step.freeing, run)
                await self._find(lambda session: session.outlasts_its_work)
            self._stuck = await self._wait.wait_for_sessions(self._stuck, step.awaited, self._excused)
            if self._stuck:
                raise self._given_up(_Blocked())
            await self._scripts.begin()
            keeping = await self._lead_in.keep_connections()
            await self._target.prepare()
            window = await self._check_window.wait(self._time_needed)
            if step.freeing and self._wait.overdue < 0 and not keeping:
                # Other sessions may have appeared during the waits.
                await self._find(lambda session: session.outlasts_its_work and session.staying)
            if not session_rows.flat(self._stuck):
                return window
            await self._scripts.end()
        await self._target.prepare()
        return await self._check_window.wait(_LEAST_URGENT)

    @property
    def _time_needed(self) -> float:
        """For how many seconds no check should be due."""
        if self._futile and not self._held.must_wait:
            return self._lead_in.seconds + min(self._limit, PATIENCE)
        return self._limit if self._step.waits else 0

    async def _attempt(self, window: FreeTime) -> None:
        """Make one pause and its release.

        However this ends, no proxy that answers is left paused or with staged rows.
        """
        run = self._run
        await run.all(lambda address, _: self._pauses[address].follow(*self._check_window.pools[address]))
        with run.staging():
            try:
                try:
                    await self._up_to_release(window)
                    await self._target.commit(self._deadline, window.round_trip)
                except Changed as change:
                    raise Obstacle(str(change)) from None
                await run.each(lambda address, _: self._pauses[address].release())
                if not self._target.holds_commits:
                    await self._end_holding(window)
                await self._target.after_release()
                await self._end_holding(window)
            except (Exception, asyncio.CancelledError):
                verdicts = await self._target.abandon()
                await run.each(lambda address, _: self._leave(self._pauses[address], verdicts))
                await self._end_holding(window)
                raise
            await run.all(lambda address, _: self._pauses[address].restore())

    async def _leave(self, pause: ProxyPause, verdicts: Mapping[Address, Verdict]) -> None:
        """End the pause on one proxy. It goes back to the old writer, unless another proxy already has the new one."""
        if not pause.released and any(each.released for each in self._pauses.values()):
            await pause.release()
        await pause.end(verdicts)
        await pause.restore()

    async def _up_to_release(self, window: FreeTime) -> None:
        """Do everything before the release. On return the final layout is staged, and no session blocks it.

        Nothing is printed while clients wait.
        """
        self._target.waiting_for = None
        if not self._step.pauses:
            return await self._stage(lambda staging: staging.final)
        if self._reads_first:
            await self._stage(lambda staging: staging.paused_layout(staging.paused_readers))
            await self._with_deadline(self._empty_readers, window)
        if caught := await self._lead_in.delay_statements(window):
            raise Futile(caught)
        await self._stage(lambda staging: staging.paused_layout(staging.paused))
        await self._with_deadline(self._empty_all, window)

    async def _stage(self, layout: Callable[[Staging], Layout]) -> None:
        await self._on_all(lambda pause: pause.stage(layout(pause.staging)))

    async def _with_deadline(self, empty: Callable[[FreeTime], Awaitable[None]], window: FreeTime) -> None:
        """Run a pause under a deadline, which covers every one of its statements, however slow."""
        now = time.monotonic()
        # Going back takes two looks at the sessions and one at runtime, a statement and a LOAD, before the next check.
        closes = window.closes - 5 * window.round_trip - 0.03
        self._deadline = max(min(closes, now + self._limit), now + 4 * window.round_trip + 0.02)
        try:
            await asyncio.wait_for(empty(window), self._deadline - now + 3 * window.round_trip + 0.1)
        except asyncio.TimeoutError:
            raise Obstacle(self._target.waiting_for or "A proxy did not answer in time.") from None

    async def _empty_readers(self, window: FreeTime) -> None:
        await self._on_all(lambda pause: pause.begin(pause.staging.paused_layout(pause.staging.paused_readers)))
        await self._until_idle(self._readers, window)

    async def _empty_all(self, window: FreeTime) -> None:
        self._paused_since = self._target.paused_at = time.monotonic()
        await self._on_all(lambda pause: pause.begin(pause.staging.paused_layout(pause.staging.paused)))
        await self._until_idle(self._step.awaited, window)
        self._target.begin()
        for turn in itertools.count():
            asked = time.monotonic()
            # Once the rows are idle, it does no harm if somebody else's LOAD loads the final layout.
            results = await asyncio.gather(
                self._stage(lambda staging: staging.final), self._target.ask(), return_exceptions=True
            )
            for failure in filter(None, results):
                raise failure
            if self._target.cannot_write:
                raise Obstacle(self._target.cannot_write, final=True)
            # An answer that took this long may be out of date, unless the node always takes so long.
            fresh = turn > 1 or time.monotonic() - asked < _FRESH + 4 * window.round_trip
            if fresh and not self._target.waiting_for:
                return
            why = self._target.waiting_for or "The new writer answers too slowly."
            paused_for = time.monotonic() - self._paused_since
            if not self._run.urgent and await self._held.have_waited_enough(self._step.awaited, paused_for):
                self._stuck = {}
                raise Futile({}, why)
            await self._sleep_or_give_up(Obstacle(why), self._paused_since)
            await self._on_all(ProxyPause.look)

    async def _until_idle(self, rows: session_rows.Rows, window: FreeTime) -> None:
        began = time.monotonic()
        self._held.begin_pause()
        at_once = self._excusing or self._wait.overdue >= 0
        next_look = began + (0 if at_once else max(_FIRST_LOOK, 4 * window.round_trip))
        while True:
            pools = await self._on_all(ProxyPause.look)
            now, busy, excused = time.monotonic(), session_rows.in_use(pools, rows), None
            if busy and next_look <= now:
                excused = await self._look_at_sessions(rows, began)
                busy = session_rows.in_use(pools, rows, but=excused)
                next_look = min(time.monotonic() + min(self._run.listing_interval, 0.25), self._deadline)
            if not busy:
                return
            only_reads = busy == session_rows.in_use(pools, self._readers, but=excused)
            if only_reads and self._pauses_writes and not self._reads_first and now > began + _FOR_READS:
                self._reads_first = True
                raise Obstacle(_READS_FIRST)
            if excused is not None and not self._run.urgent and self._wait.overdue < 0:
                is_last_look = now >= self._deadline
                if futile := await self._held.judge(self._stuck, pools, rows, now - began, is_last_look=is_last_look):
                    raise futile
            if now >= self._deadline and self._run.urgent:
                self._run.report.remark(
                    "Some transactions were still open on the failing writer, and may yet commit there."
                )
                return
            await self._sleep_or_give_up(_Blocked(), began, now)

    @property
    def _pauses_writes(self) -> bool:
        return any(move.switches for move in self._step.moves) and not self._run.urgent

    async def _look_at_sessions(self, rows: session_rows.Rows, began: float) -> session_rows.Found:
        """Return the sessions that a pause need not wait for, and end the others if --kill-after is due.

        ProxySQL hands out no connection during a pause, so these sessions are among those that the pool last counted.
        """
        found = await clients.find(self._run, rows)
        self._stuck = session_rows.only(found, lambda proxy, session: not self._excused(proxy, session))
        if (overdue := self._wait.overdue) >= 0:
            elapsed = min(overdue, time.monotonic() - began)
            await self._wait.kill(self._stuck, elapsed, elapsed + self._deadline - time.monotonic())
        return session_rows.only(found, self._excused)

    async def _sleep_or_give_up(self, obstacle: Obstacle, since: float, looked: float | None = None) -> None:
        """Sleep until the next poll, or raise the obstacle at the deadline, and another on an interruption.

        Polls come less often as a pause goes on, and make it at most a twentieth longer.
        """
        now = time.monotonic()
        if self._run.stop.is_set():
            raise Obstacle("Interrupted.", final=True)
        if (looked or now) >= self._deadline:
            raise obstacle
        await asyncio.sleep(max(_POLL, min((now - since) / 20, self._deadline - now)))

    async def _on_all(self, call: Callable[[ProxyPause], Awaitable[T]]) -> dict[Address, T]:
        """Call every proxy's pause. A change by somebody else ends the pause, but does not make its proxy drop out."""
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

    async def _end_holding(self, window: FreeTime) -> None:
        """After a pause, end the lead-in's delays too, and note for how long clients were held."""
        run, paused, delaying = self._run, self._paused_since, self._lead_in.delaying_since
        self._paused_since, ended = None, time.monotonic()
        if paused is not None and self._step.waits:
            self._paused_in_all += ended - paused
        if paused is not None and self._pauses_writes and not self._step.handover and ended > window.closes:
            self._overruns += 1
            run.report.remark(_OVERRUN)
        if delaying is not None:
            await self._lead_in.end()
            ended = max(ended, run.temporary.loaded_at, delaying + self._lead_in.delay)
        if (began := paused if delaying is None else delaying) is not None and self._step.holds_clients:
            run.report.pauses.append(Pause(run.observer.clock() - (time.monotonic() - began), ended - began))

    def _excused(self, proxy: Address, session: Session) -> bool:
        return self._rows.excuses(proxy, session, self._run.options)

    async def _find(self, chosen: Callable[[Session], bool]) -> None:
        """Note which of the chosen sessions block the switch, and whether any blocking session is a long read."""
        found = await clients.find(self._run, self._step.awaited) if self._step.waits else {}
        self._held.note_running(found)
        self._excusing = bool(session_rows.flat(session_rows.only(found, self._excused)))
        found = session_rows.only(found, lambda proxy, session: not self._excused(proxy, session))
        reads = session_rows.only(found, lambda proxy, s: s.row in self._readers[proxy] and s.age > _FOR_READS)
        self._reads_first = self._reads_first or (self._pauses_writes and bool(session_rows.flat(reads)))
        self._stuck = session_rows.only(found, lambda _, session: chosen(session))

    async def _prepare_another_try(self, futile: Futile) -> None:
        """Find out, with traffic running, why a pause was futile, and choose what to do differently."""
        run, stuck, stalled, too_long = self._run, self._stuck, futile.stalled, futile.why or _TOO_LONG
        paused_at = time.monotonic() - PATIENCE
        self._futile, self._paused_in_all, self._stuck = self._futile + 1, 0.0, {}
        run.check_proxies()
        run.say("The pause was given up, because it could not succeed soon. Traffic runs as before until the next try.")
        if session_rows.flat(stalled):
            await self._lead_in.keep_threads_awake()
        idle = await self._held.rest(stalled, self._step.awaited)
        waiting = session_rows.only(stalled, lambda proxy, session: session not in idle[proxy])
        users = sorted({session.user for session in session_rows.flat(waiting)})
        if self._wait.over or self._futile >= _MOST_FUTILE:
            raise self._given_up(Obstacle(_two_connections(self._lead_in.users or users) if users else too_long))
        if users:
            await self._lead_in.try_another_way(users, stuck, paused_at)
            self._stuck = idle
        else:
            self._stuck, self._too_long = stuck, self._too_long + 1
            # A lead-in's own delays can make transactions long.
            slowed = {session.user for session in session_rows.flat(stuck)}.intersection(self._lead_in.users)
            await self._lead_in.try_another_way(sorted(slowed), stuck, paused_at)
        is_late = self._wait.half_over or self._futile >= _MOST_FUTILE / 2
        if is_late and self._too_long > 1 and not self._held.must_wait:
            self._held.must_wait = True
            run.say(f"{too_long} Short pauses keep failing, so the next may last up to {self._limit:g} s.")
        await self._let_members_see_the_end()

    async def _give_up_or_wait(self, obstacle: Obstacle) -> None:
        run = self._run
        run.check_proxies()
        if not isinstance(obstacle, _Blocked):
            self._stuck = {}
        edited = run.report.edited_by_others != self._edited_before
        if edited and not (self._paused_in_all or self._futile):
            raise Halt.stale_plan(f"somebody has edited {SERVERS_TABLE}.")
        spent = self._paused_in_all >= self._limit and not self._wait.will_kill and not any(self._stuck.values())
        over = self._wait.over or spent or self._paused_in_all >= 3 * self._limit
        if obstacle.final or over or edited or run.stop.is_set():
            raise self._given_up(Obstacle(_EDITED) if edited and not obstacle.final else obstacle)
        run.say(f"{obstacle} Traffic runs as before until the next try.")
        await self._let_members_see_the_end()

    async def _let_members_see_the_end(self) -> None:
        """A member of a ProxySQL Cluster must see that a pause has ended, or it would count the next as the same."""
        await self._run.sleep(1.2 * max(map(sync_interval, self._run.snapshot.answering)))

    def _given_up(self, obstacle: Obstacle) -> Halt:
        if self._run.stop.is_set() and not (self._run.changed or self._wait.killed):
            return TakenBack("Interrupted, and taken back.", Exit.REFUSED)
        why = f"{obstacle} {blockers.advice(self._stuck)}" if isinstance(obstacle, _Blocked) else str(obstacle)
        return Halt(Status.ROLLED_BACK, why, clients=session_rows.flat(self._stuck))


def _succession(step: Reload, run: Run) -> Succession:
    if step.handover and step.command:
        return CommandedChange(run, step.handover, step.command)
    return PrimaryChange(run, step.handover) if step.handover else CatchUp(run, step.moves, step.node_edits)


def _two_connections(users: Sequence[str]) -> str:
    return (
        f"Requests of {listing(users)} keep one connection while they wait for another, and a pause holds that other "
        "one. They are healthy, and none needs to be ended. Try again with a longer --timeout, or with less traffic."
    )


async def load_servers(step: Reload, run: Run) -> None:
    async with set_aside.until_loaded(run, step.afterwards):
        await Fence(step, run).carry_out()
