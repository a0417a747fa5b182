"""Make the screenshots here from the console itself, on the demo's recordings: python docs/images/make.py

It needs rsvg-convert and the DejaVu Sans Mono font.
"""

import asyncio
import os
import subprocess
import time
from html import escape
from pathlib import Path

from proxydeck.connect.settings import Settings
from proxydeck.recording.demos import open_demo
from proxydeck.recording.player import Player
from proxydeck.themes import loader
from proxydeck.tui.abilities import Abilities
from proxydeck.tui.app import App
from proxydeck.tui.feeds.replay import ReplayFeed
from proxydeck.tui.terminal import Terminal
from proxydeck.tui.widgets.canvas import Canvas

FOLDER = Path(__file__).parent
# In pixels: the font, a cell and the margin.
FONT, WIDE, HIGH, MARGIN = 15, 9, 19, 10


def after_failover(app):
    cluster = app.cluster
    settled = app.replay.player.position - app.replay.player.start > 21
    return (
        settled and len(cluster.serving) == 2 and cluster.writers and any(m.takes_writer_back for m in cluster.members)
    )


def after_failback(app):
    return any(event.kind == "writer" and "is back" in event.why for event in app.history.events)


def at_the_end(app):
    return app.replay.player.snapshot.at >= app.replay.player.end


# File, scenario, moment, size, theme and keys.
SHOTS = (
    ("cluster", "crash", after_failover, (100, 28), "dark", "G"),
    ("promote", "healthy", at_the_end, (100, 32), "dark", "jPdb2"),
    ("wide", "crash", after_failback, (170, 24), "dark", ""),
    ("log", "crash", after_failback, (120, 26), "light", "3c"),
    ("doctor", "misconfigured", at_the_end, (100, 28), "dark", "7"),
)


def svg(strips, size, theme):
    """Each character is placed in its own cell, as a terminal does."""
    width, height = size[0] * WIDE + 2 * MARGIN, size[1] * HIGH + 2 * MARGIN
    ground = theme.styles["text"].bgcolor.get_truecolor().hex
    boxes, letters = [f'<rect width="{width}" height="{height}" rx="8" fill="{ground}"/>'], []
    for row, strip in enumerate(strips):
        x, y = MARGIN, MARGIN + row * HIGH
        for text, style, _ in strip:
            colours = [colour.get_truecolor().hex for colour in (style.color, style.bgcolor)]
            ink, paper = reversed(colours) if style.reverse else colours
            if paper != ground:
                boxes.append(f'<rect x="{x}" y="{y}" width="{len(text) * WIDE}" height="{HIGH}" fill="{paper}"/>')
            look = f'y="{y + FONT - 1}" fill="{ink}" font-weight="{"bold" if style.bold else "normal"}"'
            letters += (f'<text x="{x + i * WIDE}" {look}>{escape(c)}</text>' for i, c in enumerate(text) if c != " ")
            x += len(text) * WIDE
    root = f'xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" shape-rendering="crispEdges"'
    return f'<svg {root} font-family="DejaVu Sans Mono" font-size="{FONT}">{"".join(boxes + letters)}</svg>'


async def shoot(name, scenario, moment, size, theme, keys):
    player = Player(open_demo(scenario))
    player.playing = False
    app = App(Settings(), ReplayFeed(player, Settings(), demo=True), loader.load(theme))
    app.start()
    while not moment(app):
        if at_the_end(app):
            raise RuntimeError(f"The scenario {scenario} has no such moment as {moment.__name__}.")
        app.press("right")
    terminal = Terminal(app, Abilities())
    async with terminal.run_test(size=size) as pilot:
        for key in keys:
            await pilot.press(key)
            await pilot.pause(0.1)
            while app.is_waiting:
                await pilot.pause(0.1)
        await pilot.pause(0.1)
        canvas = terminal.query_one(Canvas)
        picture = svg(canvas.render_lines(canvas.size.region), size, app.theme)
    await app.close()
    subprocess.run(["rsvg-convert", "--zoom", "1.5", "-o", FOLDER / f"{name}.png"], input=picture.encode(), check=True)


if __name__ == "__main__":
    os.environ["TZ"] = "UTC"
    time.tzset()
    for shot in SHOTS:
        asyncio.run(shoot(*shot))
