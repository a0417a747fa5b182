"""The loop of `record`, `guard` and `watch`."""

import asyncio
import gc

from proxydeck.watch.loop import keep_watching


async def test_garbage_does_not_pile_up_although_the_command_starts_without_collecting(night):
    usual, stop, collections = gc.get_threshold(), asyncio.Event(), []

    async def duty(snapshot, events):
        before = gc.get_stats()[0]["collections"]
        for _ in range(20_000):
            circle = []
            circle.append(circle)
        collections.append(gc.get_stats()[0]["collections"] - before)
        stop.set()

    gc.collect()
    gc.set_threshold(200_000)
    try:
        await keep_watching(night.observer, night.history.latest, night.history, [duty], stop)
    finally:
        gc.set_threshold(*usual)
    assert collections[0] > 0
