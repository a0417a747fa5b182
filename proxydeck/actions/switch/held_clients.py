"""Deciding when a pause is no longer worth what it costs the clients that it holds.

A pause that holds nobody costs nothing, and may run to its limit.
"""

import math
import time
from collections import defaultdict

from proxydeck.actions.planning import session_rows
from proxydeck.actions.planning.effects import LONGEST_HOLD
from proxydeck.actions.planning.session_rows import Found, Pools, Rows
from proxydeck.actions.run import Run
from proxydeck.actions.switch import clients
from proxydeck.model.address import Address
from proxydeck.model.sessions import Session

# A pause is given up once a client has waited this many seconds. The rest of LONGEST_HOLD is for noticing that, and for
# going back.
PATIENCE = LONGEST_HOLD - 0.4
# A session that is idle for this many seconds longer than usual is taken to be waiting for another one.
_STALLED_AFTER = 0.2
# Traffic runs for this many seconds between two pauses, so that a request which one has held is not held again.
_REST = 0.8
_POLL = 0.1


class Futile(Exception):
    """Ends a pause, or its lead-in, that would hold clients in vain.

    If no session is `stalled`, something is taking too long. `why` says what, unless it is the open transactions.
    """

    def __init__(self, stalled: Found, why: str | None = None) -> None:
        self.stalled = stalled
        self.why = why


class HeldClients:
    def __init__(self, run: Run) -> None:
        self._run = run
        # For each user, the longest that a session was seen idle with a connection while traffic was running: since the
        # last pause, and in the whole action.
        self._idle_lately: dict[str, float] = defaultdict(float)
        self._idle_ever: dict[str, float] = defaultdict(float)
        # Whether transactions are always so long that only a pause of full length can succeed.
        self.must_wait = False
        self._idle_since: dict[object, float] = {}
        self._waiting_since = math.inf

    def begin_pause(self) -> None:
        self._idle_since, self._waiting_since = {}, math.inf

    def note_running(self, found: Found, paused_for: float = 0.0) -> None:
        """Learn how long sessions stay idle when nothing holds them."""
        for session in (session for session in session_rows.flat(found) if session.idle):
            user, idle = session.user, session.age - paused_for
            self._idle_ever[user] = max(self._idle_ever[user], idle)
            if idle < PATIENCE:
                self._idle_lately[user] = max(self._idle_lately[user], idle)

    async def judge(
        self, blocking: Found, pools: Pools, rows: Rows, seconds: float, *, is_last_look: bool
    ) -> Futile | None:
        """Whether to give up a pause that has lasted that many seconds, and still waits for those sessions."""
        self.note_running(blocking, seconds)
        blocking = self._with_true_ages(blocking, pools)
        margin = _STALLED_AFTER / 2 if is_last_look else _STALLED_AFTER

        def is_stalled(_: Address, session: Session) -> bool:
            usual = 2 * self._idle_ever[session.user] if self.must_wait else self._idle_lately[session.user]
            return session.idle and seconds >= margin and session.age >= usual + margin

        stalled = session_rows.only(blocking, is_stalled)
        patience = math.inf if self.must_wait else PATIENCE
        is_long = any(max(s.age, s.transaction_age or 0) > patience for s in session_rows.flat(blocking))
        if not (is_long or session_rows.flat(stalled) or seconds >= _STALLED_AFTER):
            return None
        if (waited := await self._longest_wait(rows)) is None:
            return None
        if session_rows.flat(stalled) and not is_long and waited >= margin:
            return Futile(stalled)
        return Futile({}) if is_long or waited >= patience else None

    def _with_true_ages(self, found: Found, pools: Pools) -> Found:
        """The sessions, each idle one with the time for which it has really been idle.

        The process list gives each age as of the last time that the session's thread woke, which may be 2 s ago. But a
        session that was idle at one look in a pause has been idle ever since, if no statement has been sent to its row.
        """
        now = time.monotonic()
        sent: dict[object, int] = {(proxy, row.key): row.queries for proxy, pool in pools.items() for row in pool}

        def age(proxy: Address, session: Session) -> float:
            key = proxy, session.id, sent.get((proxy, session.row))
            self._idle_since[key] = min(self._idle_since.get(key, now), now - session.age)
            return now - self._idle_since[key]

        return {p: [s._replace(age=age(p, s)) if s.idle else s for s in own] for p, own in found.items()}

    async def have_waited_enough(self, rows: Rows, seconds: float) -> bool:
        """Whether to give up a pause that has lasted that many seconds, and waits only for the new writer."""
        if self.must_wait or seconds < _STALLED_AFTER:
            return False
        return (await self._longest_wait(rows) or 0.0) >= PATIENCE

    async def _longest_wait(self, rows: Rows) -> float | None:
        if (waited := await clients.longest_wait(self._run, rows)) is None:
            return None
        self._waiting_since = min(self._waiting_since, time.monotonic() - waited)
        return time.monotonic() - self._waiting_since

    async def rest(self, stalled: Found, rows: Rows) -> Found:
        """Let traffic run after a pause. Returns the stalled sessions that stay idle: it was not what held them."""
        run, began = self._run, time.monotonic()
        self._idle_lately.clear()
        earlier: dict[tuple[Address, int], float] = {}
        while (elapsed := time.monotonic() - began) < _REST:
            await run.sleep(min(_REST - elapsed, max(_POLL, run.listing_interval)))
            elapsed, found = time.monotonic() - began, await clients.find(run, rows)
            self.note_running({p: [s._replace(age=min(s.age, elapsed)) for s in own] for p, own in found.items()})
            ages = {(proxy, s.id): s.age for proxy, own in found.items() for s in own if s.idle}
            # An age that has not changed at all comes from a thread that has had nothing to do.
            idle = {key for key, age in ages.items() if age > elapsed or age == earlier.get(key)}
            stalled = {proxy: [s for s in own if (proxy, s.id) in idle] for proxy, own in stalled.items()}
            earlier = ages
        return stalled
