"""Keeping a handover's pause away from ProxySQL's checks of read_only, as far as that can be done in a moment.

A check that began before the pause could move a row after it. No check ends the pause, so none limits it.
"""

import asyncio
import time

from proxydeck.actions.records.claim import ClaimedProxy
from proxydeck.actions.run import Run
from proxydeck.model.address import Address
from proxydeck.model.text import number
from proxydeck.observe.readings import NOW
from proxydeck.topology.replication.topology import CHECKS, ReadOnlyMonitor

# The checks of one round are all in the log after this many seconds.
_ROUND = 0.03
# For this many seconds no check should be due, so that the pause is loaded before it.
_GAP = 0.15
_POLL = 0.02
_PATIENCE = 2.5
_AGE = f"SELECT CAST(1000 * {NOW} - MAX(time_start_us) / 1000 AS INT) FROM {CHECKS}"


async def await_gap(run: Run) -> None:
    async def is_quiet(address: Address, proxy: ClaimedProxy) -> bool:
        cell = (await proxy.query(_AGE)).rows[0][0]
        interval = run.planned(address).seconds(ReadOnlyMonitor.interval_variable, ReadOnlyMonitor.default_interval_ms)
        age, needed = number(cell) / 1000, min(_GAP, 0.6 * interval / len(run.claimed))
        return not cell or age >= 2 * interval or _ROUND < age < interval - needed

    give_up = time.monotonic() + _PATIENCE
    while not all((await run.each(is_quiet)).values()) and time.monotonic() < give_up:
        await asyncio.sleep(_POLL)
