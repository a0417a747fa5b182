"""The sessions that hold a backend connection which an action is waiting for."""

from collections.abc import Collection, Iterable, Mapping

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
Rows = Mapping[Address, Collection[Key]]


def on_rows(sessions: Iterable[Session], rows: Collection[Key]) -> list[Session]:
    return [session for session in sessions if (session.hostgroup, session.node) in rows]


def likely_to_stay(sessions: Iterable[Session], rows: Collection[Key]) -> list[Session]:
    return [session for session in on_rows(sessions, rows) if session.pins or session.age >= _LONG]


async def pools(run: Run) -> dict[Address, tuple[PoolRow, ...]]:
    async def read(_: Address, link: Link) -> tuple[PoolRow, ...]:
        return read_pool(await link.query(readings.POOL.selects[0][1]))

    return await run.each(read)


def in_use(pools: Mapping[Address, Iterable[PoolRow]], rows: Rows) -> int:
    return sum(row.used for proxy, pool in pools.items() for row in pool if row.key in rows.get(proxy, ()))


async def find(run: Run, rows: Rows) -> dict[Address, list[Session]]:
    async def read(address: Address, link: Link) -> list[Session]:
        store = TableStore(link)
        await store.read(readings.sessions(limit=20_000, holding=True))
        table = store.tables.get(catalog.SESSIONS)
        return on_rows(read_sessions(table), rows.get(address, ())) if table else []

    return await run.each(read)


async def kill(run: Run, rows: Rows) -> list[Session]:
    """End the sessions that hold those rows right now, and no others."""
    found = await find(run, rows)

    async def end(address: Address, link: Link) -> list[Session]:
        ended = []
        for session in found.get(address, ()):
            try:
                await link.execute(f"KILL CONNECTION {session.id}")
            except StatementError:
                # It left by itself.
                continue
            ended.append(session)
        return ended

    return [session for ended in (await run.each(end)).values() for session in ended]


def report(count: int, sessions: Collection[Session]) -> str:
    unseen = " ProxySQL's process list does not show whose." if not sessions else ""
    return f"{plural(count, 'connection')} stayed in use.{unseen}"
