"""The duty that writes the rolling recording. A full disk stops it for a while, and stops nothing else."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from proxydeck.errors import DeckError
from proxydeck.model.events import Event
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.history import MAX_EVENTS
from proxydeck.recording import recorder
from proxydeck.recording.rolling import RollingRecording
from proxydeck.watch.loop import Log

# What `record` reads, but less often, because this runs for good.
WANTED = tuple(replace(reading, every=max(20, 2 * reading.every)) for reading in recorder.WANTED)
_RETRY_SECONDS = 30


class Keeper:
    def __init__(self, recording: RollingRecording, log: Log) -> None:
        self._recording, self._log = recording, log
        self._failed_at: float | None = None
        self._unwritten: deque[Event] = deque(maxlen=MAX_EVENTS)

    @property
    def is_working(self) -> bool:
        return self._failed_at is None

    async def __call__(self, snapshot: Snapshot, events: Sequence[Event]) -> None:
        self._unwritten += events
        if self._failed_at is not None and 0 <= snapshot.at - self._failed_at < _RETRY_SECONDS:
            return
        try:
            self._recording.add(snapshot.frame, list(self._unwritten))
        except DeckError as error:
            if self.is_working:
                self._log(f"not recording: {error} Trying again every {_RETRY_SECONDS} s.")
            self._failed_at = snapshot.at
        else:
            if not self.is_working:
                self._log("recording again")
            self._failed_at = None
            self._unwritten.clear()
