"""The one loop of `record`, `guard` and `watch`: it polls, and gives each snapshot to their duties."""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing

from proxydeck.errors import LinkCause
from proxydeck.model.events import Event
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.history import History
from proxydeck.observe.observer import Observer

# It gets each snapshot with the events that it brought. Anything slow belongs in a task of the duty's own.
Duty = Callable[[Snapshot, Sequence[Event]], Awaitable[None]]
Log = Callable[[str], None]


def short_history() -> History:
    """Nobody looks at old checks here, so only those that judging a node needs are held in memory."""
    return History(most_checks=0)


async def keep_watching(
    observer: Observer, first: Snapshot, history: History, duties: Sequence[Duty], stop: asyncio.Event
) -> None:
    """Run until `stop` is set, or a duty fails. `first` is the observer's latest snapshot."""

    # The command starts with the garbage collector all but off, to start quickly. This is Python's usual setting.
    gc.set_threshold(700)

    async def take(snapshot: Snapshot) -> None:
        events = history.update(snapshot)
        for duty in duties:
            await duty(snapshot, events)

    async def poll() -> None:
        await take(first)
        await asyncio.sleep(observer.interval)
        async with aclosing(observer.watch()) as snapshots:
            async for snapshot in snapshots:
                await take(snapshot)

    polling, stopping = asyncio.create_task(poll()), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([polling, stopping], return_when=asyncio.FIRST_COMPLETED)
    finally:
        polling.cancel()
        stopping.cancel()
    await asyncio.wait([polling])
    if not polling.cancelled():
        polling.result()


def logging_changes(log: Log) -> Duty:
    """Logs what happens to the writers, the proxies and the clients, and a login that a node begins to refuse."""

    async def duty(snapshot: Snapshot, events: Sequence[Event]) -> None:
        for event in events:
            if event.kind in ("writer", "proxy", "service") or event.cause is LinkCause.LOGIN_REFUSED:
                log(f"saw: {event.what}{f' ({event.why})' if event.why else ''}")

    return duty
