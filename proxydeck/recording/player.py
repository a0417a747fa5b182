"""A recording with a position in it: play, seek and step, and fork a frame into the sandbox."""

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from proxydeck.model.frame import Frame
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.history import History
from proxydeck.observe.rates import TREND_POINTS
from proxydeck.recording.joined import AnyRecording
from proxydeck.topology import interpret

if TYPE_CHECKING:
    from proxydeck.sandbox import Sandbox

# A seek rebuilds the history from the last _RECENT frames, which fill a trend, and from earlier frames that have
# events.
_RECENT = TREND_POINTS + 1
_CHANGES = 100
_CHANGED_SEGMENTS = 12


def fork(frame: Frame) -> tuple["Sandbox", Callable[[], float]]:
    """A sandbox that starts from the frame, and its clock, which goes on from the frame's time at real speed."""
    from proxydeck.sandbox import Sandbox

    forked = time.monotonic()

    def clock() -> float:
        return frame.at + time.monotonic() - forked

    return Sandbox(frame, clock), clock


class Player:
    """Plays a recording.

    `history` is a new object after a jump. A move that meets damaged data raises InputError and stops the playing.
    """

    snapshot: Snapshot
    history: History
    _next: Frame | None
    _upcoming: Iterator[Frame]

    def __init__(self, recording: AnyRecording) -> None:
        self.recording = recording
        self.start, self.end = recording.start, recording.end
        self.title = recording.header.title or recording.path.name
        self.intro = recording.header.intro
        self.playing = self.start < self.end
        self.speed = 1.0
        # The playhead. `snapshot` is the latest frame at or before it.
        self.position = self.start
        self._rebuild(self.start)

    def advance(self, real_seconds: float) -> bool:
        """Let time pass, if playing. True if `snapshot` is another one now. Playing stops at the end."""
        if not self.playing:
            return False
        shown, self.playing = self.snapshot, False
        self.seek(self.position + real_seconds * self.speed)
        self.playing = self.position < self.end
        return self.snapshot is not shown

    def seek(self, at: float) -> None:
        at = min(max(at, self.start), self.end)
        if at < self.snapshot.at or at - self.snapshot.at > 5 * _RECENT:
            self._rebuild(at)
        for _ in range(5 * _RECENT):
            if self._next is None or self._next.at > at:
                break
            self._take(self._next)
        else:
            self._rebuild(at)
        self.position = at

    def step(self, frames: int) -> None:
        """Pause, and move by that many frames, backwards if negative."""
        self.playing = False
        if frames < 0:
            self._rebuild(self.recording.until(self.snapshot.at, 1 - frames)[0].at)
        for _ in range(frames):
            if self._next is None:
                break
            self._take(self._next)
        self.position = self.snapshot.at

    def next_change(self) -> bool:
        """Go to the next frame that brought an event. False, and no move, if there is none."""
        return self._go(next(self.recording.changes(self.snapshot.at), None))

    def previous_change(self) -> bool:
        found = (frame for frames in self.recording.changes_before(self.snapshot.at) for frame in frames)
        return self._go(next(found, None))

    def _go(self, frame: Frame | None) -> bool:
        if frame:
            self.seek(frame.at)
        return frame is not None

    def _take(self, frame: Frame) -> None:
        self._next = None
        self.snapshot = interpret(frame)
        self.history.update(self.snapshot)
        self._next = next(self._upcoming, None)

    def _rebuild(self, at: float) -> None:
        oldest = self.recording.until(at, _RECENT)[0].at
        history = History()
        for frame in self._frames_with_events(oldest):
            history.update(interpret(frame))
        upcoming = self.recording.frames(oldest)
        snapshot = interpret(next(upcoming, self.recording.last))
        history.update(snapshot)
        history.restart_rates_and_checks()
        while (following := next(upcoming, None)) and following.at <= at:
            history.update(snapshot := interpret(following))
        self.history, self.snapshot = history, snapshot
        self._upcoming, self._next = upcoming, following

    def _frames_with_events(self, before: float) -> list[Frame]:
        """The earlier frames that a history needs, oldest first. The others have no event."""
        found: list[Frame] = []
        for count, frames in enumerate(self.recording.changes_before(before, with_lead_in=True), start=1):
            found += frames
            if len(found) > _CHANGES or count > _CHANGED_SEGMENTS:
                # The history then starts midway, so a role may be older than it shows.
                return found[:_CHANGES][::-1]
        if self.start < (found[-1].at if found else before):
            found.append(self.recording.first)
        return found[::-1]
