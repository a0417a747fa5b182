"""The console without a terminal: press keys, and read the screen as text.

async def test_drain(console):                  # the fixture is in conftest.py
    sim = simulate()
    deck = await console(sim)                   # or console(settings=lab.settings); Settings fields as keywords
    deck.press("j", "D")
    await deck.sees("Plan: drain db2:3306")
    await deck.apply()                          # types the name if it is asked for, and waits for the outcome
"""

import re

from proxydeck.tui.text import fit, plain
from tests.lab import async_wait_until


class Driver:
    def __init__(self, app, size=(80, 24)):
        self.app = app
        self.size = size
        self.clipboard = []
        app.to_clipboard = self.clipboard.append

    @property
    def lines(self):
        if self.app.failure:
            raise self.app.failure
        return [plain(fit(line, self.size[0])).rstrip() for line in self.app.draw(*self.size)]

    @property
    def screen(self):
        return "\n".join(self.lines)

    @property
    def text(self):
        """The screen with single spaces and no line breaks, for sentences that wrap."""
        return " ".join(self.screen.split())

    @property
    def selected(self):
        return " ".join(next(line for line in self.lines if line.startswith(">")).split()[1:])

    def row(self, start):
        """The words of the first line that starts so."""
        return next(words for line in self.lines if (words := line.lstrip("> ").split()) and words[0] == start)

    def press(self, *keys):
        for key in keys:
            self.app.draw(*self.size)
            self.app.press(key)

    def type(self, text):
        self.press(*("space" if char == " " else char for char in text))

    def focus(self, label):
        """Tab to the control whose label starts so."""
        for _ in range(30):
            if self.app.dialog.focus.label.startswith(label):
                return
            self.press("tab")
        raise AssertionError(f"no control {label!r} in\n{self.screen}")

    async def until(self, condition, timeout=20):
        try:
            await async_wait_until(condition, timeout=timeout)
        except Exception as error:
            raise AssertionError(f"the screen is\n{self.screen}") from error

    async def sees(self, *texts, timeout=20):
        await self.until(lambda: all(text in self.text for text in texts), timeout)

    async def planned(self):
        await self.until(lambda: "Plan:" in self.text and "Reading the cluster" not in self.text)

    async def start(self):
        await self.planned()
        if asked := re.search(r"Type (\S+) to go ahead", self.text):
            self.focus("Type")
            self.type(asked[1])
        self.focus("Apply")
        self.press("enter")
        assert self.app.action, self.screen

    async def apply(self):
        """Returns the outcome, which is left on screen."""
        await self.start()
        await self.until(lambda: self.app.action.outcome, timeout=60)
        return self.app.action.outcome
