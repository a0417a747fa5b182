from dataclasses import replace

import pytest

from proxydeck.actions.journal import Journal
from proxydeck.connect.settings import Settings
from proxydeck.themes import loader
from proxydeck.tui.app import App
from proxydeck.tui.feeds.live import LiveFeed
from tests.lab import DBA
from tests.tui.driver import Driver


@pytest.fixture
async def console():
    """Opens the console on a sandbox, a feed or the servers of `settings`, and waits until the nodes have been read."""
    apps = []

    async def open_console(sim=None, settings=None, size=(80, 24), feed=None, **changes):
        settings = settings or (Settings() if feed else None)
        settings = settings or Settings(proxies=tuple(sim.proxies), node_login=DBA if sim.node_login else None)
        settings = replace(settings, **{"refresh": 0.05 if sim else 0.25, "connect_timeout": 20, **changes})
        feed = feed or LiveFeed(settings, Journal(), *((sim, sim.clock) if sim else ()))
        app = App(settings, feed, loader.load("dark"))
        apps.append(app)
        app.start()
        driver = Driver(app, size)
        await driver.until(lambda: app.has_snapshot)
        if settings.node_login and app.cluster:
            await driver.until(lambda: app.snapshot.nodes)
        return driver

    yield open_console
    for app in apps:
        await app.close()
        assert app.failure is None
