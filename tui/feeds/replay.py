"""Snapshots from a recording."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from proxydeck.settings.values import Settings
from proxydeck.tui.feeds.base import Feed, Mode, Needs, Observation, Worker, next_step
from proxydeck.tui.feeds.header_status import HeaderStatusCache
from proxydeck.tui.feeds.live import LiveFeed, Simulated

if TYPE_CHECKING:
    from proxydeck.recording.player import Player

_SPEEDS = (0.25, 0.5, 1, 2, 4, 8, 16, 60, 300)
_TICK_SECONDS = 0.2


class Playback(NamedTuple):
    """Where a replay is. The times are those of the recording."""

    start: float
    end: float
    position: float
    speed: float
    playing: bool
    # A demo's opening words.
    intro: Sequence[str]

    @classmethod
    def of(cls, player: "Player") -> "Playback":
        return cls(player.start, player.end, player.position, player.speed, player.playing, player.intro)


class ReplayFeed(Feed):
    """Only its worker touches the player, since a jump in a long recording takes a while."""

    def __init__(self, player: "Player", settings: Settings, demo: bool) -> None:
        super().__init__()
        self.mode = Mode.DEMO if demo else Mode.REPLAY
        self.playback = Playback.of(player)
        # While a rehearsal is on screen, time stands still in the recording.
        self.is_suspended = False
        self._player = player
        self._settings = settings
        self._cache = HeaderStatusCache()
        self._needs = Needs()
        self._published: tuple[Observation, Playback] | None = None

    def start(self) -> None:
        self._worker = Worker()
        self._worker.submit(self._play())

    def now(self) -> float:
        return self.playback.position

    def provide(self, needs: Needs) -> None:
        """A recording cannot be asked for more tables, but the doctor can look at other clusters."""
        if needs != self._needs:
            self._needs = needs
            self._ask(lambda player: None)

    def change_pace(self, faster: bool) -> None:
        def change(player: "Player") -> str:
            player.speed = next_step(_SPEEDS, player.speed, faster)
            return f"Playing at {player.speed:g}x."

        self._ask(change)

    def close(self) -> None:
        self._worker.close()

    def play_or_pause(self) -> None:
        """At the end of the recording, playing starts again from the beginning."""

        def toggle(player: "Player") -> None:
            if not player.playing and player.position >= player.end:
                player.seek(player.start)
            player.playing = not player.playing

        self._ask(toggle)

    def step(self, frames: int) -> None:
        self._ask(lambda player: player.step(frames))

    def go_to(self, text: str) -> None:
        """Raises InputError if the text is not a time in the recording."""
        from proxydeck.recording.times import parse_time

        at = parse_time(text, self.playback.start, self.playback.end, self.playback.position)
        self._ask(lambda player: player.seek(at))

    def next_change(self) -> None:
        self._ask(lambda player: None if player.next_change() else "Nothing changes after this.")

    def previous_change(self) -> None:
        self._ask(lambda player: None if player.previous_change() else "Nothing changed before this.")

    def rehearsal(self) -> LiveFeed:
        """A feed of the frame on screen, brought to life in the sandbox."""
        from proxydeck.recording.player import fork

        assert self.latest
        simulated = Simulated(*fork(self.latest.snapshot.frame), Worker())
        settings = replace(self._settings, read_only=False)
        return LiveFeed(settings, simulated, mode=Mode.REHEARSAL, earlier=self.latest)

    def _ask(self, move: Callable[["Player"], str | None]) -> None:
        """Have the worker call `move`, which may return a notice for the operator."""
        self._worker.call(partial(self._move, move))

    # The methods below run on the worker.

    async def _play(self) -> None:
        self._move(lambda player: None)
        while True:
            since = time.monotonic()
            await asyncio.sleep(_TICK_SECONDS)
            if self._player.playing and not self.is_suspended:
                self._move(partial(_advance, since))

    def _move(self, move: Callable[["Player"], str | None]) -> None:
        try:
            try:
                notice = move(self._player)
            finally:
                # A move that meets damage in the file stops short of it, and that place is shown.
                self._publish()
        except Exception as error:
            self._worker.reply(partial(self.on_error, error))
        else:
            if notice:
                self._worker.reply(partial(self.on_notice, notice))

    def _publish(self) -> None:
        player, playback = self._player, Playback.of(self._player)
        observation = self._published[0] if self._published else None
        if observation is None or observation.snapshot is not player.snapshot:
            observation = Observation.of(player.snapshot, player.history, self._cache.status, self._settings.silence)
        status = self._cache.update(observation.assessment, self._needs.focus, self._needs.findings)
        if observation.status is not status:
            observation = replace(observation, status=status)
        # The screen shows whole seconds.
        shown = observation, playback._replace(position=int(playback.position))
        if shown != self._published:
            self._published = shown
            self._worker.reply(partial(self._take, observation, playback))

    def _take(self, observation: Observation, playback: Playback) -> None:
        self.latest, self.playback = observation, playback
        self.on_change()


def _advance(since: float, player: "Player") -> None:
    # Time for which the console was suspended or busy does not count.
    player.advance(min(1.0, time.monotonic() - since))
