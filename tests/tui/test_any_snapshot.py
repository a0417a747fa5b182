"""Every view and dialog over generated snapshots, so that no value from a server can crash one."""

import os
import random
from dataclasses import replace

import pytest

from proxydeck import topology
from proxydeck.model.frame import Table
from proxydeck.tui import keys
from proxydeck.tui.screens.catalog import OVERLAYS
from tests.lab import simulate, topologies
from tests.recording.test_untrusted import CELLS

SEEDS = int(os.environ.get("FUZZ_ROUNDS", "4"))
SET_UPS = (None, topologies.replication, topologies.group, topologies.plain)
# Bytes that are not UTF-8 reach a snapshot as escapes, but no server can send any other surrogate.
ODD = [cell for cell in CELLS if cell != "\ud800"] + ["[bold", "\\", "字" * 90, "a\nb\r\tc", "x " * 300]


def spoiled(frame, seed):
    """The frame with odd cells in about one column of twelve. A seed always picks the same cells."""

    def odd(*place):
        draw = random.Random(f"{seed} {place}")
        return (draw.choice(ODD), draw.choice([0.4, 1])) if draw.random() < 0.08 else (None, 0)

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

    return replace(frame, proxies=tuple(map(server, frame.proxies)), nodes=tuple(map(node, frame.nodes)))


async def try_every_key(deck):
    """Open whatever the view offers for its selected row, look at it, and come back. Returns what was opened."""
    view, opened = deck.app.screen, set()
    offered = (each.binding for each in view.active_bindings.values() if each.binding.group is keys.CHANGES_SERVERS)
    for key in ("enter", "?", *dict.fromkeys(binding.key for binding in offered)):
        await deck.press(key)
        await deck.until(lambda: not getattr(deck.app.screen, "is_planning", False))
        assert not {"\x1b", "\0", "\r"} & set(deck.screen)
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
    monkeypatch.setattr(topology, "interpret", lambda frame: interpret(spoiled(frame, seed)))
    await deck.until(lambda: deck.app.state.snapshot.at > plain.at + 0.5)
    assert deck.app.state.snapshot.proxy.table("global_variables") is not plain.proxy.table("global_variables")

    opened = set()
    overlay_keys = [binding.key for binding in keys.GENERAL if binding.id in OVERLAYS]
    for key in (*map(str, range(1, len(keys.TABS) + 1)), *overlay_keys):
        await deck.press(key, "j")
        opened |= await try_every_key(deck)
        await deck.press("escape")
    assert {"PlanDialog", "Form"} <= opened
    assert sim.changes == []
