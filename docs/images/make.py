"""Make the screenshots here from the console itself, on the demo's recordings: python -m docs.images.make

It needs rsvg-convert and the DejaVu Sans Mono font.
"""

import asyncio
import os
import subprocess
import time
from html import escape
from pathlib import Path

from rich.terminal_theme import MONOKAI

from proxydeck.recording.demos import open_demo
from proxydeck.recording.player import Player
from proxydeck.settings.values import Settings
from proxydeck.themes import loader
from proxydeck.tui.abilities import Abilities
from proxydeck.tui.app import DeckApp
from proxydeck.tui.controller import Controller
from proxydeck.tui.feeds.replay import ReplayFeed
from tests.tui.driver import Driver, strips_of

FOLDER = Path(__file__).parent
# In pixels: the font, a cell and the margin.
FONT, WIDE, HIGH, MARGIN = 15, 9, 19, 10


def after_failover(player):
    [cluster] = player.snapshot.clusters
    is_past_the_intro = player.position - player.start > 21
    returns = any(member.takes_writer_back for member in cluster.members)
    return is_past_the_intro and len(cluster.serving) == 2 and cluster.writers and returns


def after_failback(player):
    return any(event.kind == "writer" and "is back" in event.why for event in player.history.events)


def in_the_stall(player):
    return player.position - player.start > 45


def at_the_end(player):
    return player.snapshot.at >= player.end


# File, scenario, moment, size, theme and keys.
SHOTS = (
    ("cluster", "crash", after_failover, (100, 28), "dark", "G"),
    ("promote", "healthy", at_the_end, (100, 32), "dark", "jPdb2"),
    ("wide", "locks", in_the_stall, (170, 40), "dark", ""),
    ("log", "crash", after_failback, (120, 26), "light", "3c"),
    ("doctor", "misconfigured", at_the_end, (100, 28), "dark", "7"),
)


def svg(app):
    """Each character is placed in its own cell, as a terminal does."""
    width, height = app.size.width * WIDE + 2 * MARGIN, app.size.height * HIGH + 2 * MARGIN
    ground = app.current_theme.styles["text"].bgcolor.get_truecolor(MONOKAI, foreground=False).hex
    boxes, letters = [f'<rect width="{width}" height="{height}" rx="8" fill="{ground}"/>'], []
    for row, strip in enumerate(strips_of(app)):
        x, y = MARGIN, MARGIN + row * HIGH
        for text, style, _ in strip:
            style = app.current_theme.styles["text"] + style
            colours = [style.color.get_truecolor(MONOKAI).hex, style.bgcolor.get_truecolor(MONOKAI, False).hex]
            ink, paper = reversed(colours) if style.reverse else colours
            if paper != ground:
                boxes.append(f'<rect x="{x}" y="{y}" width="{len(text) * WIDE}" height="{HIGH}" fill="{paper}"/>')
            if style.underline:
                boxes.append(f'<rect x="{x}" y="{y + HIGH - 2}" width="{len(text) * WIDE}" height="1" fill="{ink}"/>')
            look = f'y="{y + FONT - 1}" fill="{ink}" font-weight="{"bold" if style.bold else "normal"}"'
            letters += (f'<text x="{x + i * WIDE}" {look}>{escape(c)}</text>' for i, c in enumerate(text) if c != " ")
            x += len(text) * WIDE
    root = f'xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" shape-rendering="crispEdges"'
    return f'<svg {root} font-family="DejaVu Sans Mono" font-size="{FONT}">{"".join(boxes + letters)}</svg>'


async def shoot(name, scenario, moment, size, theme, keys):
    player = Player(open_demo(scenario))
    player.playing = False
    while not moment(player):
        if at_the_end(player):
            raise RuntimeError(f"The scenario {scenario} has no such moment as {moment.__name__}.")
        player.step(1)
    controller = Controller(Settings(), ReplayFeed(player, Settings(), demo=True))
    deck = Driver(DeckApp(controller, loader.load(theme), Abilities()))
    controller.start()
    await deck.open(size)
    await deck.until(lambda: deck.app.state.has_data)
    for key in keys:
        await deck.press(key)
        if deck.dialog:
            await deck.planned()
    await deck.sees("quit" if deck.dialog is None else "cancel")
    picture = svg(deck.app)
    await deck.close()
    subprocess.run(["rsvg-convert", "--zoom", "1.5", "-o", FOLDER / f"{name}.png"], input=picture.encode(), check=True)


if __name__ == "__main__":
    os.environ["TZ"] = "UTC"
    time.tzset()
    for shot in SHOTS:
        asyncio.run(shoot(*shot))
