"""For bench.console: the console's memory over a simulated day, at one refresh and one repaint a second."""

import asyncio
import os
from pathlib import Path

from proxydeck.settings.values import Settings
from proxydeck.themes import loader
from proxydeck.tui.abilities import Abilities
from proxydeck.tui.app import App
from proxydeck.tui.feeds.live import LiveFeed
from proxydeck.tui.terminal import Terminal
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
    feed = LiveFeed(settings, None, sim, clock)
    app = App(settings, feed, loader.load("dark"))
    app.start()
    sizes = []
    async with Terminal(app, Abilities()).run_test(size=(240, 40)):
        drawn, draw = asyncio.Event(), app.draw

        def draw_and_tell(width, height):
            if app.has_snapshot and app.snapshot.at == clock.now:
                drawn.set()
            return draw(width, height)

        app.draw = draw_and_tell
        for second in range(1, hours * 3600 + 1):
            clock.advance(1)
            if second % CRASH_EVERY == 0:
                sim.nodes[0].kill()
            elif second % CRASH_EVERY == 60:
                sim.nodes[0].start()
            if second % 300 == 0:
                app.press("tab")
            sim.statements.clear()
            drawn.clear()
            feed.refresh()
            await drawn.wait()
            if second % 3600 == 0:
                sizes.append(resident_mib())
    await app.close()
    return sizes
