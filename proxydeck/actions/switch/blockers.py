"""Waiting for the sessions that block an action, and ending them when --kill-after says so."""

import math
import time

from proxydeck.actions.halt import Halt
from proxydeck.actions.planning import session_rows
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.session_plan import AwaitIdle, is_left
from proxydeck.actions.planning.session_rows import Choice, Found, Rows
from proxydeck.actions.records.claim import ClaimedProxy
from proxydeck.actions.run import Run
from proxydeck.actions.switch import clients
from proxydeck.model.address import Address
from proxydeck.model.sessions import DETAILS_VARIABLE, LASTING, Session, Until, count, summary, whose
from proxydeck.model.text import plural

# Pools test a connection before they lend it if it has been idle for a while: half a second in HikariCP.
_TESTED_AFTER = 0.5
# These are seconds since --kill-after was due. After _IDLE_AFTER any idle session is ended, and after _ANY_AFTER any
# session at all.
_IDLE_AFTER, _ANY_AFTER = 0.6, 1.5
_POLL = 0.25


def advice(stuck: Found) -> str:
    """Says which sessions block the action, and what the operator can do."""
    sessions = session_rows.flat(stuck)
    if not sessions:
        return f"ProxySQL's process list does not show whose they are. With {DETAILS_VARIABLE}=1 it shows more."
    if not any(session.staying or (session.transaction_age or 0) >= LASTING for session in sessions):
        return f"The last were {whose(sessions)}. None had kept its connection for long, so try again."
    what = "Try again when they have ended"
    if any(session.outlasts_its_work for session in sessions):
        what = "They keep their connections after their work ends. See `proxydeck doctor`"
    return f"Blocked by: {summary(sessions)}. {what}, or end them with --kill-after SECONDS."


class BlockerWait:
    """The wait for sessions that block an action.

    --timeout counts from the creation of this object, and --kill-after from `since`.
    """

    def __init__(self, run: Run, since: float) -> None:
        self._run = run
        now, kill_after = time.monotonic(), run.options.kill_after
        self._kill_at = math.inf if kill_after is None else since + kill_after
        self._deadline = (now if kill_after is None else max(now, self._kill_at)) + run.options.timeout
        self.killed: dict[tuple[Address, int], Session] = {}

    @property
    def over(self) -> bool:
        return time.monotonic() >= self._deadline

    @property
    def half_over(self) -> bool:
        return time.monotonic() >= self._deadline - self._run.options.timeout / 2

    @property
    def will_kill(self) -> bool:
        return self._kill_at < math.inf and not self.killed

    @property
    def overdue(self) -> float:
        """Seconds since --kill-after was due. It is negative before that."""
        return time.monotonic() - self._kill_at

    async def wait_for_sessions(self, stuck: Found, rows: Rows, excused: Choice) -> Found:
        """Wait until those sessions have freed their connections, are `excused`, or may be ended.

        Returns those that are left at the timeout.
        """
        began = time.monotonic()
        if session_rows.flat(stuck) and self.overdue < 0:
            self._run.say(
                f"Waiting for {plural(count(session_rows.flat(stuck)), 'session')}, with traffic running as before."
            )
        while session_rows.flat(stuck) and self.overdue < 0:
            if self.over:
                return stuck
            await self._run.sleep(min(max(_POLL, self._run.listing_interval), -self.overdue))
            stuck = await self._remaining(stuck, rows, excused, time.monotonic() - began)
        return {}

    async def _remaining(self, stuck: Found, rows: Rows, excused: Choice, waited: float) -> Found:
        ids = {(proxy, session.id) for proxy, sessions in stuck.items() for session in sessions}

        def remains(proxy: Address, session: Session) -> bool:
            return (proxy, session.id) in ids and _still_blocks(session, waited) and not excused(proxy, session)

        return session_rows.only(await clients.find(self._run, rows), remains)

    async def kill(self, found: Found, elapsed: float, allowed: float = math.inf) -> None:
        """End the sessions that it harms least.

        More are ended as `elapsed` grows, and all of them before it reaches `allowed` seconds.
        """

        def due(_: Address, session: Session) -> bool:
            if elapsed >= min(_ANY_AFTER, allowed * 2 / 3):
                return True
            # These sessions will soon free their connections by themselves.
            if not session.idle or session.in_transaction or session.until in (Until.WORK_ENDS, Until.UNSURE):
                return False
            unnoticed = session.in_transaction is False and session.age >= _TESTED_AFTER
            return unnoticed or elapsed >= min(_IDLE_AFTER, allowed / 3)

        chosen = session_rows.only(found, due)

        async def end(address: Address, proxy: ClaimedProxy) -> None:
            for session in sorted(chosen.get(address, ()), key=lambda session: session.age, reverse=True):
                if (address, session.id) not in self.killed and await proxy.kill(session.id):
                    self.killed[address, session.id] = session
                    self._run.report.ended.append(session)

        if session_rows.flat(chosen):
            await self._run.all(end)

    def report_kills(self) -> None:
        for session in self.killed.values():
            self._run.say(f"Ended {session}.")


def _still_blocks(session: Session, waited: float) -> bool:
    """Whether the session still blocks with the same work.

    A busy session has some connection at every reading, so that alone says nothing.
    """
    if session.until is Until.WORK_ENDS and session.in_transaction is not None:
        return max(session.age, session.transaction_age or 0) >= waited - _POLL / 2
    return True


async def await_idle(step: AwaitIdle, run: Run) -> None:
    started, shown = time.monotonic(), 0
    wait = BlockerWait(run, started)
    while not run.urgent and session_rows.in_use(pools := await clients.pools(run), step.rows):
        found = await clients.find(run, step.rows)
        staying = session_rows.only(found, lambda _, session: _may_stay(step, session, run))
        run.report.left = tuple(session for session in session_rows.flat(staying) if session.outlasts_its_work)
        if not (count := session_rows.in_use(pools, step.rows, but=staying)):
            break
        stuck = session_rows.only(found, lambda _, session: not _may_stay(step, session, run))
        if wait.over:
            message = f"No new traffic goes to {step.what}, but it has {plural(count, 'connection')} in use."
            raise Halt(Status.DIVERGED, f"{message} {advice(stuck)}", clients=session_rows.flat(stuck))
        if wait.overdue >= 0:
            await wait.kill(stuck, wait.overdue)
        waited = time.monotonic() - started
        if count != shown and waited > 0.5:
            run.say(f"{plural(count, 'connection')} still in use.")
            shown = count
        await run.sleep(max(run.listing_interval, min(0.1 if wait.overdue > -0.5 else 0.5, max(0.01, waited / 5))))
    wait.report_kills()


def _may_stay(step: AwaitIdle, session: Session, run: Run) -> bool:
    return not step.entirely and (session.moves_by_itself or is_left(session, run.options))
