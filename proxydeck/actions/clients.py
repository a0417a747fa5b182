"""Reading the sessions that hold a backend connection which an action is waiting for."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from proxydeck.actions import temporary
from proxydeck.actions.run import Run
from proxydeck.actions.staging import Key
from proxydeck.connect.link import Link
from proxydeck.model import catalog
from proxydeck.model.address import Address
from proxydeck.model.frame import Table
from proxydeck.model.holds import Holds
from proxydeck.model.sessions import Session
from proxydeck.model.stats import PoolRow, read_pool
from proxydeck.observe import readings
from proxydeck.observe.tables import TableStore

# These are by proxy.
Rows = Mapping[Address, Collection[Key]]
Pools = Mapping[Address, Iterable[PoolRow]]
Found = Mapping[Address, Sequence[Session]]
# Says of a proxy and one of its sessions whether to take that session.
Choice = Callable[[Address, Session], bool]
_HOLDERS = readings.sessions(limit=20_000, holding=True)
# ProxySQL stops each of its threads to list the sessions, so that gets no more than this share of the time.
_DUTY = 1 / 5


async def pools(run: Run) -> dict[Address, tuple[PoolRow, ...]]:
    async def read(_: Address, link: Link) -> tuple[PoolRow, ...]:
        return read_pool(await link.query(readings.POOL.selects[0][1]))

    return await run.all(read)


def in_use(pools: Pools, rows: Rows, but: Found | None = None) -> int:
    """The connections in use on those rows, less those of the sessions in `but`."""
    excused = Counter((proxy, session.row) for proxy, sessions in (but or {}).items() for session in sessions)
    own = ((proxy, row) for proxy, pool in pools.items() for row in pool if row.key in rows.get(proxy, ()))
    return sum(max(0, row.used - excused[proxy, row.key]) for proxy, row in own)


async def find(run: Run, rows: Rows) -> Found:
    """Each session once for every connection that it holds on those rows."""
    planned = {proxy.address: proxy for proxy in run.snapshot.proxies}

    async def read(address: Address, link: Link) -> list[Session]:
        store, proxy = TableStore(link), planned[address]
        await store.read(_HOLDERS)
        table = run.held_times[address].stamp(store.tables.get(catalog.SESSIONS, Table()), time.monotonic())
        holds = Holds(table, temporary.as_running(proxy, run.temporary), proxy.seen_statements, proxy.pool)
        return [session for own in holds.by_session for session in own if session.row in rows.get(address, ())]

    started = time.monotonic()
    found = await run.all(read)
    run.listing_pause = (time.monotonic() - started) * (1 / _DUTY - 1)
    return found


def only(found: Found, chosen: Choice) -> Found:
    return {proxy: [session for session in own if chosen(proxy, session)] for proxy, own in found.items()}


def flat(found: Found) -> tuple[Session, ...]:
    return tuple(session for sessions in found.values() for session in sessions)
