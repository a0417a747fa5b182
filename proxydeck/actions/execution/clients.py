"""Reading the sessions that keep a backend connection which an action is waiting for."""

import time

from proxydeck.actions.execution.run import Run
from proxydeck.actions.planning import temporary_settings
from proxydeck.actions.planning.session_rows import Found, Rows
from proxydeck.connect.link import Link
from proxydeck.model import catalog
from proxydeck.model.address import Address
from proxydeck.model.frame import Table
from proxydeck.model.session_reasons import SessionReasons
from proxydeck.model.sessions import Session
from proxydeck.model.stats import PoolRow, read_pool
from proxydeck.observe import readings
from proxydeck.observe.tables import TableStore

_WITH_CONNECTION = readings.sessions(limit=20_000, keeping=True)
# ProxySQL stops each of its threads to list the sessions, so we spend at most this share of the time on that.
_DUTY = 1 / 5


async def pools(run: Run) -> dict[Address, tuple[PoolRow, ...]]:
    async def read(_: Address, link: Link) -> tuple[PoolRow, ...]:
        return read_pool(await link.query(readings.POOL.selects[0][1]))

    return await run.all(read)


async def find(run: Run, rows: Rows) -> Found:
    """The sessions on those rows. A session is listed once for each connection that it has there."""
    planned = {proxy.address: proxy for proxy in run.snapshot.proxies}

    async def read(address: Address, link: Link) -> list[Session]:
        store, proxy = TableStore(link), planned[address]
        await store.read(_WITH_CONNECTION)
        table = run.kept_times[address].stamp(store.tables.get(catalog.SESSIONS, Table()), time.monotonic())
        reasons = SessionReasons(
            table, temporary_settings.as_running(proxy, run.temporary), proxy.seen_statements, proxy.pool
        )
        return [session for own in reasons.by_session for session in own if session.row in rows.get(address, ())]

    started = time.monotonic()
    found = await run.all(read)
    run.listing_interval = (time.monotonic() - started) * (1 / _DUTY - 1)
    return found
