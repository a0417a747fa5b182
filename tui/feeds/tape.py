"""A recording that the console starts and ends while the poller's thread writes it."""

import threading
from collections.abc import Collection
from pathlib import Path

from proxydeck.model.frame import Frame
from proxydeck.observe.readings import Reading
from proxydeck.recording.recorder import WANTED, Recorder


class Tape:
    def __init__(self, path: Path, redact: bool = False) -> None:
        self.path = path
        self._recorder = Recorder(path, redact)
        self._lock = threading.Lock()
        self._open = True

    def readings(self, shown: Collection[Reading]) -> list[Reading]:
        """What a recording needs beside `shown`. Two readings of one table would take turns in it."""
        tables = {name for reading in shown for name, _ in reading.selects}
        return [*shown, *(reading for reading in WANTED if tables.isdisjoint(dict(reading.selects)))]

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
