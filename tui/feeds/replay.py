"""Snapshots from a recording."""

import asyncio
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from proxydeck.connect.settings import Settings
from proxydeck.errors import DeckError
from proxydeck.observe.readings import Reading

from .appraisal import Appraiser
from .base import Feed, next_step
from .live import LiveFeed

if TYPE_CHECKING:
    from proxydeck.recording.player import Player

_SPEEDS = (0.25, 0.5, 1, 2, 4, 8, 16, 60, 300)
_TICK = 0.2


class ReplayFeed(Feed):
    def __init__(self, player: "Player", settings: Settings, demo: bool) -> None:
        super().__init__()
        self.mode = "DEMO" if demo else "REPLAY"
        self.player = player
        self._settings = settings
        self._appraise = Appraiser(settings.silence)
        self._focus: Collection[int] | None = ()
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._show()
        self._wait()

    def now(self) -> float:
        return self.player.position

    def want(self, readings: Collection[Reading], focus: Collection[int] | None) -> None:
        """A recording holds what it holds."""
        if focus != self._focus:
            self._focus = focus
            self.appraisal = self._appraise(self.player.snapshot, focus)

    def change_pace(self, faster: bool) -> str:
        self.player.speed = next_step(_SPEEDS, self.player.speed, faster)
        return f"Playing at {self.player.speed:g}x."

    def close(self) -> None:
        """`start` takes it up again where it was."""
        if self._timer:
            self._timer.cancel()

    def move(self, how: Callable[["Player"], object]) -> object:
        """Move the playhead, and show wherever it ends up, even if that is short of damage in the file."""
        try:
            return how(self.player)
        finally:
            if self.player.snapshot is not self.snapshot:
                self._show()

    def toggle(self) -> None:
        """At the end, play starts over."""
        if not self.player.playing and self.player.position >= self.player.end:
            self.move(lambda player: player.seek(player.start))
        self.player.playing = not self.player.playing

    def rehearsal(self) -> LiveFeed:
        """The frame on screen, alive in the sandbox."""
        sandbox, clock = self.player.fork()
        feed = LiveFeed(replace(self._settings, read_only=False), None, sandbox, clock, "REHEARSAL")
        feed.snapshot, feed.history, feed.appraisal = self.snapshot, self.history.copy(), self.appraisal
        return feed

    def _show(self) -> None:
        self.snapshot, self.history = self.player.snapshot, self.player.history
        self.appraisal = self._appraise(self.snapshot, self._focus)
        self.on_change()

    def _wait(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_TICK, self._tick, time.monotonic())

    def _tick(self, since: float) -> None:
        self._wait()
        try:
            # Time for which the console was suspended or busy does not count.
            self.move(lambda player: player.advance(min(1.0, time.monotonic() - since)))
        except DeckError as error:
            self.on_error(error)
