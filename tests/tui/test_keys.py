"""Bindings, typing ahead, and the mouse."""

import asyncio
import json

import pytest
from textual import events

from proxydeck.tui import keys
from proxydeck.tui.app import DeckApp
from proxydeck.tui.keys import BY_VIEW
from proxydeck.tui.screens.catalog import TAB_SCREENS, view_class
from proxydeck.tui.widgets.table import RowTable
from tests.lab import simulate
from tests.released.runs import SURFACE

VIEWS = list(map(view_class, TAB_SCREENS))


def every_binding(view):
    return [*view.OWN_BINDINGS, *keys.SHARED]


def test_every_released_action_keeps_its_name_and_its_keys():
    today = {each.id: each.key.split(",") for view in VIEWS for each in every_binding(view)}
    released = json.loads(SURFACE.read_text())["keys"]
    assert {name: today.get(name) for name in released} == released


@pytest.mark.parametrize("view", VIEWS)
def test_every_binding_has_an_action(view):
    """Textual ignores a key whose action is misspelled."""
    assert not view.OWN_BINDINGS or view.OWN_BINDINGS in BY_VIEW
    methods = [f"action_{binding.action.partition('(')[0]}" for binding in every_binding(view)]
    assert [name for name in methods if not any(hasattr(owner, name) for owner in (RowTable, view, DeckApp))] == []


@pytest.mark.parametrize(
    ("key", "shown"),
    [("slash", "/"), ("/", "/"), ("question_mark", "?"), ("G", "G"), ("enter", "Enter"), ("up", "Up"), ("f5", "F5")],
)
def test_a_key_is_shown_as_it_is_typed(key, shown):
    assert keys.display(key) == shown


async def test_a_notice_covers_the_footer_and_no_more(console):
    deck = await console(simulate())
    for name in ("light", "high-contrast"):
        await deck.press("t")
        await deck.until(lambda name=name: deck.lines[-1] == f" Theme: {name}")
    await deck.press("2")
    assert "/ filter" in deck.lines[-1]


async def test_remapped_keys_work_in_tables_and_pagers_and_may_be_swapped(console):
    deck = await console(simulate(), keys={"down": "k", "up": "j", "open": "comma", "quit": "ctrl+x"})
    await deck.press("2", "k", "k", "j", "comma")
    assert deck.dialog and "── db2:3306" in deck.text
    await deck.press("q", "enter")
    assert deck.dialog
    await deck.press("ctrl+x", "q")
    assert deck.dialog is None and not deck.has_quit
    await deck.press("ctrl+x")
    assert deck.has_quit


async def test_keys_that_arrive_together_reach_the_dialog_that_the_first_one_opens(console):
    sim = simulate()
    deck = await console(sim)
    await deck.type("GW70")
    await deck.sees("Plan: reweight db3:3306 70")
    assert sim.changes == []


async def test_enter_applies_no_plan_that_has_not_been_shown(console):
    sim = simulate()
    deck = await console(sim)
    await deck.press("G", "W")
    await deck.planned()
    never = asyncio.Event()
    deck.controller.feed.actor().plan_again = lambda *_: never.wait()
    await deck.type("70\r\r")
    await deck.sees("The plan is still being made.")
    assert deck.controller.action is None and sim.changes == []


async def test_a_key_that_the_settings_already_use_is_not_taken_by_a_newer_action(console):
    deck = await console(simulate(), keys={"next_view": "l"})
    await deck.press("l")
    assert "── Hostgroups" in deck.text
    await deck.press("?", "G", "pageup")
    assert "(no key) Show who blocks whom" in deck.text


async def test_text_typed_into_a_prompt_runs_no_action(console):
    deck = await console(simulate())
    await deck.type("/qP 2?")
    assert "filter 'qP 2?'" in deck.text and deck.dialog is None and not deck.has_quit
    await deck.press("escape", "j")
    assert "Filter" not in deck.text and deck.selected.startswith("db2:3306")


async def click(deck, text, **options):
    y, line = next((y, line) for y, line in enumerate(deck.lines) if text in line)
    await deck.click((line.index(text) + 1, y), **options)


async def test_rows_tabs_the_footer_and_buttons_can_be_clicked(console):
    sim = simulate()
    deck = await console(sim, mouse=True)
    await click(deck, "db3:3306")
    assert deck.selected.startswith("db3:3306")
    await click(deck, "D drain")
    await deck.sees("Plan: drain db3:3306")
    await deck.planned()
    await click(deck, "changes")
    await click(deck, "nothing")
    await deck.sees("This is a trial")
    await click(deck, "[ Cancel ]")
    await click(deck, "2 Hostgroups")
    await click(deck, "db2:3306", times=2)
    await deck.until(lambda: deck.dialog and "── db2:3306 in" in deck.text)
    assert sim.changes == []


async def test_the_wheel_scrolls(console):
    deck = await console(simulate(), mouse=True)
    await deck.press("?")
    deck.app.post_message(events.MouseScrollDown(None, 10, 10, 0, 0, 0, False, False, False))
    await deck.sees("lines 4-")
