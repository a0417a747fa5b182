from dataclasses import replace

import pytest

from proxydeck.settings.values import Settings
from proxydeck.themes import loader
from proxydeck.tui.abilities import Abilities
from proxydeck.tui.app import DeckApp
from proxydeck.tui.controller import Controller
from proxydeck.tui.feeds.base import Worker
from proxydeck.tui.feeds.live import LiveFeed, Simulated
from tests.lab import DBA
from tests.tui.driver import Driver


@pytest.fixture
async def console():
    """Opens the console on a sandbox, a feed or the servers of `settings`, and waits until the nodes have been read."""
    drivers = []

    async def open_console(sim=None, settings=None, size=(80, 24), feed=None, resolve=None, **changes):
        settings = settings or (Settings() if feed else None)
        settings = settings or Settings(proxies=tuple(sim.proxies), node_login=DBA if sim.node_login else None)
        settings = replace(settings, **{"refresh": 0.25, "connect_timeout": 20, **changes})
        feed = feed or LiveFeed(settings, sim and Simulated(sim, sim.clock, Worker(threaded=False)))
        controller = Controller(settings, feed)
        deck = Driver(DeckApp(controller, loader.load(settings.theme or "dark"), Abilities(), resolve))
        controller.start()
        drivers.append(deck)
        await deck.open(size)
        await deck.until(lambda: deck.app.state.latest and deck.app.state.latest.status.report)
        if settings.node_login and deck.app.state.cluster:
            await deck.until(lambda: deck.app.state.snapshot.nodes)
        await deck.settle()
        return deck

    yield open_console
    for deck in reversed(drivers):
        await deck.close()
