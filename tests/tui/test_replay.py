"""Replay and rehearsal, which must reach no network."""

import socket
import threading
from contextlib import closing

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.records.journal import Journal
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.health import examine
from proxydeck.observe.observer import Observer
from proxydeck.recording import demos
from proxydeck.recording.player import Player
from proxydeck.recording.reader import Recording
from proxydeck.recording.recorder import Recorder
from proxydeck.settings.values import Settings
from proxydeck.tui.feeds.replay import ReplayFeed
from proxydeck.tui.keys import TABS
from tests.lab import Clock, simulate


@pytest.fixture(autouse=True)
async def no_network(monkeypatch):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no network")

    for owner, name in ((socket.socket, "connect"), (socket.socket, "connect_ex"), (socket, "getaddrinfo")):
        monkeypatch.setattr(owner, name, refuse)
    yield
    assert attempts == []


@pytest.fixture
async def player(tmp_path):
    """Twenty seconds. db1 is read-only from the tenth on."""
    sim = simulate(clock=Clock())
    observer = Observer(sim, sim.clock)
    with closing(Recorder(tmp_path / "r.rec")) as recorder:
        for second in range(21):
            if second == 10:
                sim.nodes[0].set(read_only="ON")
                sim.check()
            recorder.add((await observer.read()).frame)
            sim.clock.advance(1)
    player = Player(Recording(tmp_path / "r.rec"))
    player.playing = False
    return player


async def test_the_timeline(console, player):
    deck = await console(feed=ReplayFeed(player, Settings(), demo=False))
    assert "REPLAY" in deck.lines[0] and "PAUSED 0:00" in deck.text
    await deck.press("]")
    await deck.sees("PAUSED 0:10")
    assert deck.row("db2:3306")[1] == "WRITER"
    await deck.press("left")
    await deck.sees("PAUSED 0:09")
    assert deck.row("db1:3306")[1] == "WRITER"
    await deck.press("right", "right", "[")
    await deck.sees("PAUSED 0:10")
    await deck.press("@", "x", "enter")
    assert deck.focused.startswith("Go to") and "'x'" in deck.text
    await deck.press("backspace")
    await deck.type("15s\r]")
    await deck.sees("Nothing changes after this")
    assert "PAUSED 0:15" in deck.text, deck.screen
    await deck.press(*"++++", "space")
    await deck.sees("16x")
    await deck.sees("END 0:20")
    await deck.press(*"------", "p")
    await deck.sees("0.25x 0:00")


async def test_an_action_is_rehearsed_and_one_key_returns(console, player):
    deck = await console(feed=ReplayFeed(player, Settings(read_only=True), demo=False))
    await deck.press("G", "P")
    assert "REHEARSAL" in deck.lines[0]
    assert (await deck.apply()).status is Status.DONE
    await deck.press("enter")
    await deck.until(lambda: deck.row("db3:3306")[1] == "WRITER")
    assert "REHEARSAL" in deck.lines[0] and "~QPS" in deck.text and "~ marks made-up figures" in deck.text
    await deck.press("b")
    assert "REPLAY" in deck.lines[0] and deck.row("db1:3306")[1] == "WRITER"
    assert "~" not in deck.text and "->" not in deck.text
    assert not Journal().folder.exists()


async def test_cancelling_returns_to_the_recording(console, player):
    deck = await console(feed=ReplayFeed(player, Settings(), demo=True))
    await deck.press("D")
    await deck.planned()
    await deck.press("enter")
    assert "DEMO" in deck.lines[0]


@pytest.mark.parametrize("name", demos.NAMES)
async def test_every_demo_draws_in_every_view_at_every_change(console, name):
    player = Player(demos.open_demo(name))
    deck = await console(feed=ReplayFeed(player, Settings(), demo=True))
    assert all(line in deck.text for line in player.intro)
    await deck.press("p")
    while "Nothing changes after" not in deck.text:
        before = deck.app.state.snapshot
        await deck.type("\t" * len(TABS))
        await deck.press("]")
        await deck.until(lambda before=before: deck.app.state.snapshot is not before or "Nothing changes" in deck.text)
        assert "DEMO" in deck.lines[0]


async def test_planning_and_examining_never_run_on_the_drawing_thread(console, player, monkeypatch):
    threads = {}

    def spy(owner, name):
        original = getattr(owner, name)

        def spying(*arguments, **options):
            threads.setdefault(name, set()).add(threading.current_thread())
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, spying)

    spy(Reweight, "plan")
    spy(examine, "report")
    deck = await console(feed=ReplayFeed(player, Settings(), demo=False))
    await deck.press("7", "right", "1", "G", "W")
    await deck.planned()
    await deck.type("7")
    assert (await deck.apply()).status is Status.DONE
    assert threads.keys() == {"plan", "report"}
    assert threading.main_thread() not in set.union(*threads.values())
