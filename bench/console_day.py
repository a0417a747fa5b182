"""For bench.console: the console's memory over a simulated day, at one refresh and one repaint a second."""

import asyncio
import os
from pathlib import Path

from proxydeck.settings.values import Settings
from proxydeck.themes import loader
from proxydeck.tui.abilities import Abilities
from proxydeck.tui.app import DeckApp
from proxydeck.tui.controller import Controller
from proxydeck.tui.feeds.base import Worker
from proxydeck.tui.feeds.live import LiveFeed, Simulated
from tests.lab import DBA, Clock, simulate

# Seconds between crashes of the writer, each of which lasts a minute.
CRASH_EVERY = 600


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


async def day(hours):
    """Resident MiB after each hour. The sandbox is in the same process, and counts too."""
    clock = Clock()
    sim = simulate(clock=clock, interval_ms=5000)
    settings = Settings(proxies=tuple(sim.proxies), node_login=DBA, refresh=3600)
    feed = LiveFeed(settings, Simulated(sim, clock, Worker(threaded=False)))
    controller = Controller(settings, feed)
    app = DeckApp(controller, loader.load("dark"), Abilities())
    controller.start()
    sizes = []
    async with app.run_test(size=(240, 40)) as pilot:
        for second in range(1, hours * 3600 + 1):
            clock.advance(1)
            if second % CRASH_EVERY == 0:
                sim.nodes[0].kill()
            elif second % CRASH_EVERY == 60:
                sim.nodes[0].start()
            if second % 300 == 0:
                await pilot.press("tab")
            sim.statements.clear()
            feed.refresh()
            while not (app.state.has_data and app.state.snapshot.at == clock.now):
                await asyncio.sleep(0)
            await pilot.pause(0)
            if second % 3600 == 0:
                sizes.append(resident_mib())
    await controller.close()
    return sizes
