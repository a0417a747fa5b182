"""Every view and dialog over generated snapshots, so that no value from a server can crash one."""

import os
import random
from dataclasses import replace
from functools import cache

import pytest

from proxydeck import topology
from proxydeck.model.frame import Table
from proxydeck.tui import keys
from proxydeck.tui.screens.catalog import OVERLAYS
from tests.lab import simulate, topologies
from tests.recording.test_untrusted import CELLS

SEEDS = int(os.environ.get("FUZZ_ROUNDS", "4"))
SHARED = {binding.id for binding in keys.CONFIGURATION}
SET_UPS = (None, topologies.replication, topologies.group, topologies.plain)
# Bytes that are not UTF-8 reach a snapshot as escapes, but no server can send any other surrogate.
ODD = [cell for cell in CELLS if cell != "\ud800"] + ["[bold", "\\", "字" * 90, "a\nb\r\tc", "x " * 300]


def spoiler(seed):
    """A function that gives a frame odd cells in about one column of twelve, and always the same ones."""

    @cache
    def odd(*place):
        draw = random.Random(f"{seed} {place}")
        return (draw.choice(ODD), draw.choice([0.4, 1])) if draw.random() < 0.08 else (None, 0)

    @cache
    def table(name, own):
        columns = [odd(name, column) for column in own.columns]
        draw = random.Random(f"{seed} {name}")
        rows = (
            tuple(new if draw.random() < share else old for old, (new, share) in zip(row, columns, strict=True))
            for row in own.rows
        )
        return Table(own.columns, tuple(rows))

    def server(own):
        return replace(own, tables={name: table(name, each) for name, each in own.tables.items()})

    def node(own):
        values = {name: odd(name)[0] or value for name, value in own.values.items()}
        return replace(server(own), values=values)

    return lambda frame: replace(frame, proxies=tuple(map(server, frame.proxies)), nodes=tuple(map(node, frame.nodes)))


async def try_every_key(deck, with_shared):
    """Open whatever the view offers for its selected row, look at it, and come back. Returns what was opened."""
    view, opened = deck.app.screen, set()
    changing = (each.binding for each in view.active_bindings.values() if each.binding.group is keys.CHANGES_SERVERS)
    offered = {binding.key for binding in changing if with_shared or binding.id not in SHARED}
    for key in ("enter", *["?"] * with_shared, *sorted(offered)):
        await deck.press(key)
        await deck.until(lambda: not getattr(deck.app.screen, "is_planning", False))
        assert not {"\x1b", "\0", "\r"} & set(deck.screen)
        assert "internal error" not in deck.text
        opened.add(type(deck.app.screen).__name__)
        for _ in range(3):
            if deck.app.screen is not view and len(deck.app.screen_stack) > 2:
                await deck.press("escape")
        if deck.app.screen is not view:
            break
    return opened


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_every_view_and_dialog_draws(console, monkeypatch, seed):
    sim = simulate(proxies=1 + seed % 2)
    if set_up := SET_UPS[seed % len(SET_UPS)]:
        topologies.rearrange(sim, set_up)
    sim.pin(sim.nodes[0], age=90)
    sim.client().sql("SELECT * FROM orders WHERE id = 1", "INSERT INTO orders VALUES (1)")
    deck = await console(sim, size=random.Random(seed).choice([(80, 24), (170, 45)]))
    interpret, plain = topology.interpret, deck.app.state.snapshot
    spoil = spoiler(seed)
    monkeypatch.setattr(topology, "interpret", lambda frame: interpret(spoil(frame)))
    await deck.until(lambda: deck.app.state.snapshot.at > plain.at + 0.5)
    stored = (name for name in plain.proxy.frame.tables if not name.startswith(("stats", "mysql_server_")))
    assert any(deck.app.state.snapshot.proxy.table(name) != plain.proxy.table(name) for name in stored)

    opened = set()
    overlay_keys = [binding.key for binding in keys.GENERAL if binding.id in OVERLAYS]
    for key in (*map(str, range(1, len(keys.TABS) + 1)), *overlay_keys):
        await deck.press(key, "j")
        opened |= await try_every_key(deck, with_shared=key == "1")
        await deck.press("escape")
    assert {"PlanDialog", "Form"} <= opened
    assert sim.changes == []
