"""`guard`: keep watching, and control failback."""

import asyncio

from proxydeck.commands.support import source
from proxydeck.commands.support.options import ConnectionOptions
from proxydeck.commands.support.unattended import GuardOptions, first_reading, log
from proxydeck.model.text import listing
from proxydeck.watch.loop import keep_watching, logging_changes, short_history


def guard(guarding: GuardOptions, resolve: ConnectionOptions) -> None:
    """Keep running, and stop a node that returns after a failover from taking the writer back."""
    settings = resolve()
    guarding.check(settings)

    async def run() -> None:
        async with source.observing(settings) as observer, guarding.on_duty(observer) as (duty, stop):
            first = await first_reading(observer)
            log(f"watching {listing(observer.network.proxies)}, {guarding.mode}")
            await keep_watching(observer, first, short_history(), [logging_changes(log), duty], stop)
        log("stopped")

    asyncio.run(run())
