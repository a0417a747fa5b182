"""The lead-in: temporary query rules just before a pause, for users whose requests an earlier pause has stalled.

An action whose first pause succeeds has none. `rules/lead_in_rules.py` has the rules, and says why they help.
"""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from proxydeck.actions.planning import guards, session_rows
from proxydeck.actions.planning.session_rows import Found, Rows
from proxydeck.actions.run import Run
from proxydeck.actions.switch import clients, temporary
from proxydeck.actions.switch.check_window import FreeTime
from proxydeck.model.edits import Edit
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.rules import lead_in_rules, temporary_settings
from proxydeck.rules.lead_in_rules import Method, Way
from proxydeck.rules.temporary_settings import POLL_TIMEOUT

# The process list's command for a session whose statement a rule is delaying.
_DELAYED = "Delay"
_POLL = 0.02
_AWAKE_MS = "50"
# A statement that has run for this many seconds in a stalled pause is taken to be waiting for a lock.
_QUEUED_AFTER = 0.15
# A session that is still at work this many seconds after a pause belongs to a pool, not to one request.
_LONGEST_REQUEST = 2.5


class LeadIn:
    def __init__(self, run: Run, rows: Rows, writers: Mapping[int, int]) -> None:
        """`rows` are those that the pause waits for, and `writers` maps their reader to their writer hostgroups."""
        self._run = run
        self._rows = rows
        self._writers = writers
        self._methods: dict[str, Iterator[Method]] = {}
        self._chosen: dict[str, Method] = {}
        # Since when statements are being delayed, and by how many seconds.
        self.delaying_since: float | None = None
        self.delay = 0.0
        self._awake: list[Edit] = []

    @property
    def users(self) -> list[str]:
        """The users whose requests have stalled a pause."""
        return sorted(self._chosen)

    @property
    def seconds(self) -> float:
        """How long the delays of the next lead-in may run before its pause begins."""
        return max((method.seconds for method in self._chosen.values() if method.way is not Way.KEEP), default=0.0)

    async def keep_threads_awake(self) -> None:
        """Make ProxySQL's threads wake often, until `let_threads_sleep`.

        A thread with nothing else to do can miss the end of a delay, and then sleeps for 2 s. It also shows its
        sessions with the ages that they had when it last woke.
        """
        run, proxies = self._run, self._run.snapshot.answering
        # A password that waits in memory cannot be set aside, and would be loaded.
        if self._awake or any(guard for proxy in proxies for guard in guards.unloaded_passwords(proxy)):
            return
        self._awake = [e for proxy in proxies for e in temporary_settings.variable(proxy, POLL_TIMEOUT, _AWAKE_MS)]
        await temporary.make_unplanned(run, self._awake)

    async def let_threads_sleep(self) -> None:
        if self._awake:
            await asyncio.sleep(max(0.0, self._run.temporary.loaded_at + self.delay - time.monotonic()))
            await temporary.put_back(self._run, self._awake)

    async def try_another_way(self, users: Sequence[str], blocking: Found, paused_at: float) -> None:
        """Choose the next method for these users. The others keep theirs, since it has worked.

        `blocking` are all the sessions that the pause was still waiting for.
        """
        run = self._run
        if new := [user for user in users if user not in self._methods]:
            pooled = await self._pooled(new, paused_at)
            seen = [statement for proxy in run.snapshot.answering for statement in proxy.seen_statements]
            for user in new:
                own = (session for session in session_rows.flat(blocking) if session.user == user)
                running = [s.query for s in own if s.query and not s.idle and s.age >= _QUEUED_AFTER]
                counts = await clients.statement_counts(run, user) if running else {}
                self._methods[user] = lead_in_rules.methods(
                    user, seen, running, counts, connects_per_request=user not in pooled
                )
        for user in users:
            self._chosen[user] = method = next(self._methods[user])
            run.say(f"A request of {user} seems to use two connections. Before the next pause, {method.way.value}.")

    async def _pooled(self, users: Sequence[str], paused_at: float) -> set[str]:
        """The users that have a session which is in use and outlives a request."""
        run, end = self._run, time.monotonic() + _LONGEST_REQUEST
        staying = await clients.of_users(run, users)
        while True:
            known = {(proxy, session.id) for proxy, sessions in staying.items() for session in sessions}
            since = time.monotonic() - paused_at
            staying = {
                proxy: [session for session in sessions if (proxy, session.id) in known and session.age <= since]
                for proxy, sessions in (await clients.of_users(run, users)).items()
            }
            if not session_rows.flat(staying) or time.monotonic() >= end:
                return {session.user for session in session_rows.flat(staying)}
            await run.sleep(max(0.25, run.listing_interval))

    async def keep_connections(self) -> bool:
        """Do the part that makes no client wait. Returns whether there is such a part."""
        keeping = {user: method.seconds for user, method in self._chosen.items() if method.way is Way.KEEP}
        if keeping:
            await self._load(lambda proxy: lead_in_rules.keeping(proxy, sorted(keeping), self._writers))
            await self._run.sleep(max(keeping.values()))
        return bool(keeping)

    async def delay_statements(self, window: FreeTime) -> Found:
        """Do the part that delays statements. The pause must begin right afterwards.

        Returns the sessions that were delayed in the middle of a request. If there are any, a pause is of no use.
        """
        run = self._run
        chosen = {user: method for user, method in self._chosen.items() if method.way is not Way.KEEP}
        ways = {user: method.way for user, method in chosen.items()}
        if not ways:
            return {}
        # The lead-in, the last delay of a COMMIT and the pause must all fit before the next check.
        share = 2.5 if Way.COMMIT in ways.values() else 1.5
        seconds = max(0.05, min(self.seconds, (window.closes - time.monotonic()) / share))
        self.delay = lead_in_rules.delay_of(seconds)
        await self._load(lambda proxy: lead_in_rules.delaying(proxy, chosen, seconds))
        self.delaying_since = run.temporary.loaded_at
        while True:
            own = session_rows.only(await clients.find(run, self._rows), lambda _, session: session.user in ways)
            caught = session_rows.only(own, lambda _, s: s.command == _DELAYED and ways[s.user] is not Way.COMMIT)
            if session_rows.flat(caught):
                return caught
            # Requests that are about to begin would slip past the delay of a COMMIT, so that has to run in full.
            ready = not session_rows.flat(own) and Way.COMMIT not in ways.values()
            if ready or (left := self.delaying_since + seconds - time.monotonic()) <= 0:
                return {}
            await run.sleep(min(left, max(_POLL, run.listing_interval)))

    async def end(self) -> None:
        await temporary.end_lead_in(self._run)
        self.delaying_since = None

    async def _load(self, edits: Callable[[Proxy], list[Edit]]) -> None:
        run = self._run
        proxies = await run.all(lambda _, link: temporary.read(run, link, catalog.RULES))
        await temporary.make(run, [edit for proxy in proxies.values() for edit in edits(proxy)])
