"""Drives the real application with Textual's Pilot, and reads its screen as text.

async def test_drain(console):                  # the fixture is in conftest.py
    sim = simulate()
    deck = await console(sim)                   # or console(settings=lab.settings); Settings fields as keywords
    await deck.press("j", "D")
    await deck.sees("Plan: drain db2:3306")
    await deck.apply()                          # types the name if it is asked for, and waits for the outcome
"""

import asyncio
import re

from textual import events
from textual.keys import _character_to_key
from textual.screen import ModalScreen

from tests.lab import async_wait_until


def strips_of(app):
    """The lines that are on the screen now, with their styles."""
    with app._context():
        update = app.screen._compositor.render_update(full=True, screen_stack=app._background_screens)
    return [[segment for strip in line for segment in strip] for line in update.strips]


class Driver:
    def __init__(self, app):
        self.app = app
        self.controller = app.controller
        self._pilot = None
        self._closing = asyncio.Event()

    async def open(self, size):
        """The application gets a task of its own, because a fixture ends in another task than the one it began in."""
        started = asyncio.Event()

        async def run():
            async with self.app.run_test(size=size, notifications=True) as self._pilot:
                started.set()
                await self._closing.wait()

        self._running = asyncio.create_task(run())
        await asyncio.wait([self._running, asyncio.create_task(started.wait())], return_when=asyncio.FIRST_COMPLETED)
        if self._running.done():
            self._running.result()

    async def close(self):
        """Raises the error that ended the application, if one did."""
        self._closing.set()
        try:
            await self._running
        finally:
            await self.controller.close()

    @property
    def has_quit(self):
        return self.app.return_code is not None

    @property
    def dialog(self):
        return self.app.screen if isinstance(self.app.screen, ModalScreen) else None

    @property
    def lines(self):
        if self.app.failure:
            raise self.app.failure
        return ["".join(segment.text for segment in line).rstrip() for line in strips_of(self.app)]

    @property
    def screen(self):
        return "\n".join(self.lines)

    @property
    def text(self):
        """The screen with single spaces and no line breaks, for sentences that wrap."""
        return " ".join(self.screen.split())

    @property
    def selected(self):
        return " ".join(next((line for line in self.lines if line.startswith(">")), "").split()[1:])

    @property
    def focused(self):
        """The caption of the control that has the focus."""
        nodes = self.app.focused.ancestors_with_self if self.app.focused else ()
        return next((node.caption for node in nodes if hasattr(node, "caption")), "")

    def row(self, start):
        """The words of the first line that starts so."""
        return next((words for line in self.lines if (words := line.lstrip("> ").split()) and words[0] == start), [])

    async def press(self, *keys):
        for key in keys:
            await self._piloted(self._pilot.press(key))
            await self.settle()

    async def type(self, text):
        """All at once, as a slow link delivers it."""
        for char in text:
            self.app.post_message(events.Key({"\r": "enter", "\t": "tab"}.get(char) or _character_to_key(char), char))
        await self.settle()

    async def paste(self, text):
        self.app.post_message(events.Paste(text))
        await self.settle()

    async def settle(self):
        """Wait until the keys have taken effect, and the screen has been laid out."""
        if self.has_quit:
            return
        await self._piloted(self._pilot.pause(0))
        typed = asyncio.create_task(self.app.type_ahead.join())
        await self.until(lambda: typed.done() or self.has_quit)
        typed.cancel()
        for _ in range(3):
            if not self.has_quit:
                await self._piloted(self._pilot.pause(0))

    async def click(self, offset, **options):
        await self._piloted(self._pilot.click(offset=offset, **options))
        await self.settle()

    async def resize(self, width, height):
        await self._piloted(self._pilot.resize_terminal(width, height))

    async def _piloted(self, call):
        """Pilot may start a new screen's timer from the test's task, and a timer fails without the active app."""
        with self.app._context():
            await call

    async def focus(self, caption):
        """Tab to the control whose caption starts so."""
        for _ in range(30):
            if self.focused.startswith(caption):
                return
            await self.type("\t")
        raise AssertionError(f"no control {caption!r} in\n{self.screen}")

    async def until(self, condition, timeout=20):
        try:
            await async_wait_until(lambda: self.app.failure or condition(), timeout=timeout)
        except Exception as error:
            raise AssertionError(f"the screen is\n{self.screen}") from error
        if self.app.failure:
            raise self.app.failure

    async def sees(self, *texts, timeout=20):
        await self.until(lambda: all(text in self.text for text in texts), timeout)

    async def planned(self):
        await self.until(lambda: "Plan:" in self.text and not self.dialog.is_planning)
        await self.settle()

    async def start(self):
        await self.planned()
        if asked := re.search(r"Type (\S+) to go ahead", self.text):
            await self.focus("Type")
            await self.type(asked[1])
        await self.focus("Apply")
        await self.press("enter")
        assert self.controller.action, self.screen

    async def apply(self):
        """Returns the outcome, which is left on screen."""
        await self.start()
        await self.until(lambda: self.app.state.action.outcome, timeout=60)
        await self.settle()
        return self.app.state.action.outcome
