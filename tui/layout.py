"""The whole screen, from top to bottom."""

from typing import TYPE_CHECKING

from proxydeck.model.text import listing

from .text import Line, fit, padded, paragraphs, styled, wrap
from .widgets.footer import Hint, footer
from .widgets.header import header, tabs
from .widgets.timeline import timeline

if TYPE_CHECKING:
    from .app import App

MIN_WIDTH, MIN_HEIGHT = 80, 24


def too_small(width: int, height: int) -> bool:
    return width < MIN_WIDTH or height < MIN_HEIGHT


def screen(app: "App", width: int, height: int) -> list[Line]:
    if too_small(width, height):
        text = f"proxydeck needs {MIN_WIDTH}x{MIN_HEIGHT}, and this terminal is {width}x{height}."
        return padded(paragraphs([text, "Enlarge it, or quit with Ctrl+C."], width, indent=0), height)
    top = header(app, width)
    bottom = [*(wrap(app.message, width, indent=1)[:3] if app.message else ()), _footer(app, width)]
    if app.replay and not app.dialog:
        bottom[:0] = timeline(app, app.replay, width)
    room = height - len(top) - len(bottom)
    body = app.dialog.draw(width, room) if app.dialog else view(app, width, room)
    return [*top, *padded(body, room), *bottom]


def view(app: "App", width: int, height: int) -> list[Line]:
    if not app.has_snapshot:
        return padded([(), *wrap(app.waiting(f"Connecting to {listing(app.settings.proxies)}"), width)], height)
    snapshot = app.snapshot
    if not snapshot.proxy.frame.at:
        errors = (styled(proxy.error, "critical") for proxy in snapshot.proxies if proxy.error)
        return padded(paragraphs(["", *errors, "", "It is tried again at every refresh."], width), height)
    lines = app.view.draw(width, height - 1)
    if app.feed.is_silent(snapshot.proxy):
        # Old data looks old.
        lines = [[(text, "muted") for text, _ in fit(line, width)] for line in lines]
    return padded([tabs(app, width), *lines], height)


def _footer(app: "App", width: int) -> Line:
    if app.dialog:
        return footer(app.dialog.hints(), (), width)
    keys = [key for key in app.keys if key.label and app.allows(key) and (not app.has_snapshot or app.view.offers(key))]
    hints: list[Hint] = [(app.keymap.first(key.action), key.label) for key in keys]
    if app.feed.read_only:
        hints.insert(0, ("Read-only:", "actions are off"))
    return footer(hints[:-2], hints[-2:], width)
