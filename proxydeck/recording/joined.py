"""Reads what `watch` has kept: as one recording, or as the past from which a history goes on."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from proxydeck.errors import InputError
from proxydeck.model.events import Event
from proxydeck.model.frame import Frame
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.history import History
from proxydeck.recording import kept
from proxydeck.recording.format import Header
from proxydeck.recording.kept import KeptPart
from proxydeck.recording.reader import Recording
from proxydeck.topology import interpret

# After a break of up to this many seconds, the next snapshot is simply compared with the last one that was kept.
_SHORT_BREAK = 30


class JoinedRecording:
    """The parts as one `Recording`. A part that does not open is left out: `watch` may have deleted it."""

    # The last part is usually still being written, which is no cause for a warning.
    cut_short = False

    def __init__(self, folder: Path) -> None:
        self.path = folder
        self.header = Header(0, title=f"Kept for {', '.join(kept.read_manifest(folder))}")
        self._parts = kept.parts(folder)
        self._open = lru_cache(maxsize=4)(_open)
        newest = next(self._opened(reversed(self._parts)), None)
        if newest is None:
            raise InputError(f"{folder} has no complete frame. Let `proxydeck watch` run first.")
        self.last, self.end = newest.last, newest.end

    @property
    def first(self) -> Frame:
        return next((each.first for each in self._opened(self._parts)), self.last)

    @property
    def start(self) -> float:
        return self.first.at

    def events(self) -> list[Event]:
        """What `watch` saw up to the last frame, oldest first."""
        events = (event for part in self._parts for event in part.events() if event.at <= self.end + 0.001)
        return sorted(events, key=lambda event: event.at)

    def frames(self, since: float = 0.0) -> Iterator[Frame]:
        frames = (frame for each in self._opened(self._from(since)) for frame in each.frames(since))
        return self._in_order(frames)

    def until(self, at: float, count: int = 1) -> list[Frame]:
        found: list[Frame] = []
        for each in self._opened(reversed(self._up_to(at))):
            if each.start <= at:
                found[:0] = each.until(min(at, self.end), count - len(found))
            if len(found) == count:
                break
        return list(self._in_order(found)) or [self.first]

    def changes(self, after: float = 0.0, *, with_lead_in: bool = False) -> Iterator[Frame]:
        eventful = self._opened(part for part in self._from(after) if part.changes.exists())
        return self._in_order(frame for each in eventful for frame in each.changes(after, with_lead_in=with_lead_in))

    def changes_before(self, at: float, *, with_lead_in: bool = False) -> Iterator[list[Frame]]:
        for each in self._opened(part for part in reversed(self._up_to(at)) if part.changes.exists()):
            yield from filter(None, each.changes_before(at, with_lead_in=with_lead_in))

    def _up_to(self, at: float) -> Sequence[KeptPart]:
        return [part for part in self._parts if part.start <= at]

    def _from(self, at: float) -> Sequence[KeptPart]:
        """The part that was being written at that time, and the later ones."""
        return self._parts[max(0, len(self._up_to(at)) - 1) :]

    def _opened(self, parts: Iterable[KeptPart]) -> Iterator[Recording]:
        return filter(None, map(self._open, parts))

    def _in_order(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Parts overlap if the clock has been set back, and the last one grows while it is being read."""
        latest = 0.0
        for frame in frames:
            if latest < frame.at <= self.end:
                latest = frame.at
                yield frame


def _open(part: KeptPart) -> Recording | None:
    try:
        return Recording(part.recording)
    except InputError:
        return None


AnyRecording = Recording | JoinedRecording


def open_recording(path: Path) -> AnyRecording:
    """A recording's file, or a folder of `watch`."""
    return JoinedRecording(path) if path.is_dir() else Recording(path)


def past_before(present: Snapshot, folder: Path | None, history: History, frames: int) -> list[Event]:
    """Prepare a new history for the present snapshot, and return all earlier events, oldest first.

    Its rates and charts come from that many of the latest frames. A folder that cannot be read counts as empty.
    """
    try:
        recording = JoinedRecording(folder) if folder else None
        latest = recording.until(present.at, frames) if recording else []
    except (InputError, OSError):
        recording = None
    if recording is None or latest[-1].at > present.at:
        return []
    end, proxies = latest[-1].at, [proxy.address for proxy in present.proxies]
    events = [each for each in recording.events() if each.at <= end + 0.001 and each.proxy in (None, *proxies)]
    if present.at - end <= _SHORT_BREAK:
        for snapshot in (interpret(frame).of_proxies(proxies) for frame in latest):
            if snapshot.proxies:
                history.update(snapshot)
    history.go_on_from(events, end)
    return events
