"""Keeping a handover away from ProxySQL's checks of replicating servers, as far as that can be done in a moment.

A check of read_only that began before the pause could move a row after it. And a check of the lag shuns a server that
it finds with its replication stopped, as each is for a few milliseconds. Neither ends a pause, so neither limits one.
"""

import asyncio
import time
from collections.abc import Mapping

from proxydeck.actions.records.claim import ClaimedProxy
from proxydeck.actions.run import Run
from proxydeck.model.address import Address
from proxydeck.model.text import number
from proxydeck.observe.readings import NOW
from proxydeck.topology.replication.topology import Rounds

# The checks of one round are all in the log after this many seconds.
_ROUND = 0.03
_POLL = 0.02
_PATIENCE = 2.5


async def await_gap(run: Run, wanted: Mapping[Rounds, float]) -> None:
    """Return when none of those rounds is due for so many seconds, or for as long as their intervals allow."""

    async def is_quiet(address: Address, proxy: ClaimedProxy) -> bool:
        logs = ", ".join(f"(SELECT CAST(1000 * {NOW} - MAX(time_start_us) / 1000 AS INT) FROM {r.log})" for r in wanted)
        for rounds, cell in zip(wanted, (await proxy.query(f"SELECT {logs}")).rows[0], strict=True):
            interval, age = run.planned(address).seconds(rounds.variable, rounds.default_ms), number(cell) / 1000
            needed = min(wanted[rounds], 0.6 * interval / len(run.claimed))
            if cell and age < 2 * interval and not _ROUND < age < interval - needed:
                return False
        return True

    give_up = time.monotonic() + _PATIENCE
    while not all((await run.each(is_quiet)).values()) and time.monotonic() < give_up:
        await asyncio.sleep(_POLL)
