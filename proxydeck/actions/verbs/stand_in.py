"""The process that stands by during a handover, and runs `recover` if the action dies or is suspended.

It prints nothing. What it has done is in the journal and in the shared history, like any other recovery.
"""

import asyncio
import contextlib
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.execution.watchdog import READY, Orders
from proxydeck.actions.planning.journal_entry import Entry, Status
from proxydeck.actions.records import claim
from proxydeck.actions.records.journal import Journal
from proxydeck.actions.verbs.recover import Recover
from proxydeck.connect.link import Network
from proxydeck.connect.live import LiveNetwork
from proxydeck.errors import DeckError
from proxydeck.observe.replication import read_replica_state

_POLL = 0.05
_LOOKS_EVERY = 0.5
# The seconds that it gives to a command which is still at work, and those between its tries.
_FOR_A_COMMAND = 5
_TRIES_AFTER = (0, 1, 5, 15, 60, 120)
_REASON = "The action's own process was cut off."


async def stand_in(
    network: Network, orders: Orders, has_died: Callable[[], bool], clock: Callable[[], float] = time.time
) -> None:
    while not (has_died() or await _is_abandoned(network, orders.entry)):
        look_again = time.monotonic() + _LOOKS_EVERY
        while not has_died() and time.monotonic() < look_again:
            await asyncio.sleep(_POLL)
    journal = Journal(orders.journal)
    executor = Executor(network, journal, clock=clock, standing_by=None)
    options = replace(orders.options, reason=_REASON, cluster=None, kill_after=None)
    for delay in _TRIES_AFTER:
        await asyncio.sleep(delay)
        # If all cannot be done, as when a proxy is down, the pause is ended on the others.
        for first_aid in (False, True):
            entry = next((each for each in journal.entries(limit=0) if each.id == orders.entry), None)
            if entry is None or not entry.status.is_open:
                return
            with contextlib.suppress(DeckError):
                if entry.by_command and not (delay or first_aid):
                    await _let_the_command_work(network, entry)
                proposal = await executor.propose(Recover(entry.id, keep=True, first_aid=first_aid), options)
                if (await executor.apply(proposal, lambda _: None)).status is Status.DONE:
                    return


async def _is_abandoned(network: Network, entry: str) -> bool:
    """A process that is suspended does not renew its claim."""
    for proxy in network.proxies:
        with contextlib.suppress(DeckError):
            if found := await claim.read(network.proxy(proxy)):
                return found.token == entry and found.idle >= claim.ABANDONED_AFTER
    return False


async def _let_the_command_work(network: Network, entry: Entry) -> None:
    give_up = time.monotonic() + _FOR_A_COMMAND
    for edit in (edit for edit in entry.node_edits if edit.variable == "read_only"):
        while (link := network.node(edit.node)) and time.monotonic() < give_up:
            if (await read_replica_state(link, edit.node)).has(edit.variable, edit.after):
                break
            await asyncio.sleep(_POLL)


def main() -> None:
    orders: Orders = pickle.load(sys.stdin.buffer)
    assert orders.settings
    network = LiveNetwork(orders.settings)
    parent = threading.Thread(target=os.read, args=(sys.stdin.fileno(), 1), daemon=True)
    parent.start()
    sys.stdout.buffer.write(READY)
    sys.stdout.buffer.flush()
    asyncio.run(stand_in(network, orders, lambda: not parent.is_alive()))


if __name__ == "__main__":
    main()
