"""The sessions that hold a backend connection which an action is waiting for."""

import contextlib
import math
import time
from collections.abc import Collection, Iterable, Mapping, Sequence

from proxydeck.actions.run import Run
from proxydeck.actions.staging import Key
from proxydeck.connect.link import Link
from proxydeck.errors import StatementError
from proxydeck.model import catalog
from proxydeck.model.address import Address
from proxydeck.model.stats import PoolRow, Session, read_pool, read_sessions
from proxydeck.model.text import plural
from proxydeck.observe import readings
from proxydeck.observe.tables import TableStore

# A session that has held a connection this long without being pinned is worth a line in a plan.
_LONG = 1.0
# These are by proxy.
Rows = Mapping[Address, Collection[Key]]
Pools = Mapping[Address, Iterable[PoolRow]]
Found = Mapping[Address, Sequence[Session]]


def on_rows(sessions: Iterable[Session], rows: Collection[Key]) -> list[Session]:
    return [session for session in sessions if (session.hostgroup, session.node) in rows]


def likely_to_stay(sessions: Iterable[Session], rows: Collection[Key]) -> list[Session]:
    return [session for session in on_rows(sessions, rows) if session.pins or session.age >= _LONG]


async def pools(run: Run) -> dict[Address, tuple[PoolRow, ...]]:
    async def read(_: Address, link: Link) -> tuple[PoolRow, ...]:
        return read_pool(await link.query(readings.POOL.selects[0][1]))

    return await run.each(read)


def in_use(pools: Pools, rows: Rows) -> int:
    return sum(row.used for proxy, pool in pools.items() for row in pool if row.key in rows.get(proxy, ()))


async def find(run: Run, rows: Rows, *, pinned: bool = False) -> Found:
    async def read(address: Address, link: Link) -> list[Session]:
        store = TableStore(link)
        await store.read(readings.sessions(limit=20_000, holding=True))
        table = store.tables.get(catalog.SESSIONS)
        sessions = on_rows(read_sessions(table), rows.get(address, ())) if table else []
        return [session for session in sessions if session.pins or not pinned]

    return await run.each(read)


def flat(found: Found) -> tuple[Session, ...]:
    return tuple(session for sessions in found.values() for session in sessions)


class Patience:
    """--timeout and --kill-after, both counted from now."""

    def __init__(self, run: Run) -> None:
        self._run = run
        now, kill_after = time.monotonic(), run.options.kill_after
        self._kill_at = math.inf if kill_after is None else now + kill_after
        self._deadline = now + run.options.timeout if kill_after is None else self._kill_at + run.options.timeout
        self.killed: dict[tuple[Address, int], Session] = {}

    @property
    def over(self) -> bool:
        return time.monotonic() >= self._deadline

    @property
    def will_kill(self) -> bool:
        return self._kill_at < math.inf and not self.killed

    async def outwait(self, stuck: Found, rows: Rows) -> Found:
        """Wait until those sessions have let go, or may be ended. Returns any that are left at the timeout."""
        if any(stuck.values()) and time.monotonic() < self._kill_at:
            self._run.say(f"Waiting for {plural(len(flat(stuck)), 'session')}, with traffic running as before.")
        while any(stuck.values()) and time.monotonic() < self._kill_at:
            if self.over:
                return stuck
            await self._run.pause(min(0.25, self._kill_at - time.monotonic()))
            ids = {(proxy, session.id) for proxy, sessions in stuck.items() for session in sessions}
            found = await find(self._run, rows)
            stuck = {proxy: [s for s in sessions if (proxy, s.id) in ids] for proxy, sessions in found.items()}
        return {}

    async def kill_if_due(self, rows: Rows) -> None:
        """End the sessions that hold those rows right now, and no others."""
        if time.monotonic() < self._kill_at:
            return
        found = await find(self._run, rows)

        async def end(address: Address, link: Link) -> None:
            for session in found.get(address, ()):
                # An error means that it has left by itself.
                with contextlib.suppress(StatementError):
                    await link.execute(f"KILL CONNECTION {session.id}")
                    self.killed[address, session.id] = session
                    self._run.changed = True

        await self._run.each(end)

    def report_kills(self) -> None:
        for session in self.killed.values():
            self._run.say(f"Ended {session}.")
        self._run.ended += self.killed.values()

    def advice(self, stuck: Found) -> str:
        if not any(stuck.values()):
            return "ProxySQL's process list does not show whose they are."
        return "Try again later, or end them with --kill-after SECONDS."
