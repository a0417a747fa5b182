"""A recording that the console starts and ends while the poller's thread writes it."""

import threading
from collections.abc import Collection
from pathlib import Path

from proxydeck.model.frame import Frame
from proxydeck.observe.readings import Reading, together
from proxydeck.recording.recorder import WANTED, Recorder


class LiveRecording:
    def __init__(self, path: Path, redact: bool = False) -> None:
        self.path = path
        self._recorder = Recorder(path, redact)
        self._lock = threading.Lock()
        self._open = True

    def readings(self, shown: Collection[Reading]) -> list[Reading]:
        """The tables to poll: those that are shown, and those that every recording holds."""
        return together(shown, WANTED)

    def add(self, frame: Frame) -> None:
        with self._lock:
            if self._open:
                self._recorder.add(frame)

    def close(self) -> int:
        """Returns the number of frames."""
        with self._lock:
            self._open = False
            self._recorder.close()
        return self._recorder.frames
