"""Reading the sessions that keep a backend connection which an action is waiting for."""

import time
from collections import Counter
from collections.abc import Collection

from proxydeck.actions.halt import Halt
from proxydeck.actions.planning.session_rows import Found, Rows
from proxydeck.actions.run import Run
from proxydeck.connect.link import Link, patience
from proxydeck.model import quoting
from proxydeck.model.address import Address
from proxydeck.model.config import PoolRow, read_pool
from proxydeck.model.frame import Table
from proxydeck.model.session_reasons import SessionReasons
from proxydeck.model.sessions import DETAILS_VARIABLE, Session
from proxydeck.model.tables import catalog
from proxydeck.model.text import number
from proxydeck.observe import readings
from proxydeck.observe.tables import TableStore
from proxydeck.rules import temporary_settings

_WITH_CONNECTION = readings.sessions(limit=20_000, keeping=True)
# ProxySQL stops each of its threads to list the sessions, so we spend at most this share of the time on that.
_DUTY = 1 / 5
# How long a busy proxy may take over the details of one session.
_SECONDS_FOR_DETAILS = 0.002


async def pools(run: Run) -> dict[Address, tuple[PoolRow, ...]]:
    tables = await run.all(lambda _, link: link.query(readings.POOL.selects[0][1]))
    return {proxy: read_pool(table) for proxy, table in tables.items()}


async def longest_wait(run: Run, rows: Rows) -> float | None:
    """For how many seconds a session has been waiting for a connection in those rows' hostgroups, if any is."""

    async def read(address: Address, link: Link) -> list[float]:
        hostgroups = quoting.row(sorted({hostgroup for hostgroup, _ in rows.get(address, ())}))
        waiting = f"command = 'Connect' AND srv_host IS NULL AND hostgroup IN {hostgroups}"
        table = await link.query(f"SELECT MAX(time_ms) FROM {catalog.SESSIONS} WHERE {waiting}")
        return [number(longest) / 1000 for (longest,) in table.rows if longest is not None]

    return max((seconds for own in (await run.all(read)).values() for seconds in own), default=None)


async def of_users(run: Run, users: Collection[str]) -> Found:
    """All sessions of those users, whether or not they keep a connection."""
    sql = f"SELECT SessionID, user, time_ms FROM {catalog.SESSIONS} WHERE user IN {quoting.row(sorted(users))}"
    tables = await run.all(lambda _, link: link.query(sql))
    return {proxy: [own[0] for own in SessionReasons(table, {}, (), ()).by_session] for proxy, table in tables.items()}


async def users_with_switch_on(run: Run, variable: str) -> list[str]:
    """The users that have a session with that variable on. This needs the details of the process list."""
    value = f"CASE WHEN json_valid(extended_info) THEN json_extract(extended_info, '$.conn.{variable}') END"
    is_on = f"MAX(upper({value}) IN ('ON', '1', 'TRUE'))"

    async def read(address: Address, link: Link) -> list[str]:
        with patience(run.planned(address).session_reasons.connected * _SECONDS_FOR_DETAILS):
            table = await link.query(f"SELECT user, {is_on}, COUNT(extended_info) FROM {catalog.SESSIONS} GROUP BY 1")
        if table.rows and not any(number(detailed) for *_, detailed in table.rows):
            raise Halt.stale_plan(f"somebody has turned {DETAILS_VARIABLE} off on {address}.")
        return [user or "" for user, has_it_on, _ in table.rows if has_it_on == "1"]

    return sorted({user for users in (await run.all(read)).values() for user in users})


async def statement_counts(run: Run, user: str) -> Counter[str]:
    """How often the user has run each of the busiest digests, by their text."""

    async def read(_: Address, link: Link) -> Table:
        store = TableStore(link)
        await store.read(readings.query_counts(0))
        return store.tables.get(catalog.QUERY_COUNTS, Table())

    counts = Counter[str]()
    for row in (row for table in (await run.all(read)).values() for row in table.records()):
        if row.get("username") == user:
            counts[row.get("digest_text") or ""] += number(row.get("count_star"))
    return counts


async def find(run: Run, rows: Rows) -> Found:
    """The sessions on those rows. A session is listed once for each connection that it has there."""

    async def read(address: Address, link: Link) -> list[Session]:
        store, proxy = TableStore(link), run.planned(address)
        await store.read(_WITH_CONNECTION)
        table = run.claimed[address].kept_time.stamp(store.tables.get(catalog.SESSIONS, Table()), time.monotonic())
        reasons = SessionReasons(
            table, temporary_settings.as_running(proxy, run.temporary.edits), proxy.seen_statements, proxy.pool
        )
        return [session for own in reasons.by_session for session in own if session.row in rows.get(address, ())]

    started = time.monotonic()
    found = await run.all(read)
    run.listing_interval = (time.monotonic() - started) * (1 / _DUTY - 1)
    return found
