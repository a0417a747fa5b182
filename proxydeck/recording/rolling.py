"""Writing the rolling recording of `watch`, within its bounds in time and size."""

import contextlib
import fcntl
import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from proxydeck.errors import InputError, Refused
from proxydeck.model.address import Address
from proxydeck.model.events import Event
from proxydeck.model.frame import Frame
from proxydeck.recording import kept
from proxydeck.recording.kept import KeptPart
from proxydeck.recording.recorder import Recorder
from proxydeck.storage import state_folder

_HOUR, _DAY, _MEGABYTE = 3600, 86400, 10**6
_SECONDS = {"": _DAY, "d": _DAY, "day": _DAY, "days": _DAY, "h": _HOUR, "hour": _HOUR, "hours": _HOUR}
_BYTES = {"mb": _MEGABYTE, "mib": 2**20, "gb": 10**9, "g": 10**9, "gib": 2**30}
# One part takes at most this share of either bound, so that little is lost when the oldest is deleted.
_PART_SHARE = 0.1


class Keep(NamedTuple):
    seconds: float = 7 * _DAY
    size: float = 200 * _MEGABYTE

    @classmethod
    def parse(cls, texts: Iterable[str]) -> "Keep":
        """From values such as 7d, 200MB or 7d,200MB. A number alone is days."""
        keep = cls()
        for text in (word.strip() for given in texts for word in given.split(",")):
            found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([a-z]*)", text.lower())
            if found and found[2] in _SECONDS:
                keep = keep._replace(seconds=float(found[1]) * _SECONDS[found[2]])
            elif found and found[2] in _BYTES:
                keep = keep._replace(size=float(found[1]) * _BYTES[found[2]])
            else:
                raise InputError(f"--keep takes days or hours (7d, 12h), or MB or GB (200MB), not {text!r}.")
        if keep.seconds < _HOUR or keep.size < _MEGABYTE:
            raise InputError("--keep must allow at least 1h and 1MB. Give a larger value.")
        return keep

    def __str__(self) -> str:
        time = f"{self.seconds / _DAY:g}d" if self.seconds >= _DAY else f"{self.seconds / _HOUR:g}h"
        return f"{time} or {self.size / _MEGABYTE:g} MB"


class RollingRecording:
    """Owns a folder until it is closed. After a failure, the next frame begins a new part."""

    def __init__(self, folder: Path, proxies: Collection[Address], keep: Keep, *, share: bool = False) -> None:
        """With `share`, the folder's group may read it."""
        self.folder = folder
        self._proxies, self._keep = proxies, keep
        self._part_seconds = min(_HOUR, keep.seconds * _PART_SHARE)
        self._file_mode, self._folder_mode = (0o640, 0o750) if share else (0o600, 0o700)
        self._lock: int | None = None
        self._current: tuple[KeptPart, Recorder] | None = None
        self._changes_size = 0
        self._claim_folder()

    def add(self, frame: Frame, events: Sequence[Event]) -> None:
        """Raises InputError if the frame cannot be written."""
        try:
            if self._current is None or self._is_finished(*self._current, frame.at):
                self._end_part()
                self._current = self._begin_part(frame.at)
            part, recorder = self._current
            # The events come first, so that a reader never finds a frame without them.
            if events:
                self._changes_size += self._append(part.changes, b"".join(map(kept.event_line, events)))
            recorder.add(frame, events)
        except OSError as error:
            self._end_part()
            raise InputError(f"Cannot write in {self.folder}: {error.strerror}. Check the disk.") from None
        except InputError:
            self._end_part()
            raise

    def close(self) -> None:
        self._end_part()
        self._release_folder()

    def _claim_folder(self) -> None:
        path = self.folder / kept.MANIFEST
        self._release_folder()
        state_folder().mkdir(self._folder_mode, parents=True, exist_ok=True)
        for folder in (self.folder.parent, self.folder):
            folder.mkdir(exist_ok=True)
            folder.chmod(self._folder_mode)
        self._lock = os.open(path, os.O_RDWR | os.O_CREAT, self._file_mode)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._release_folder()
            raise Refused(f"Another `proxydeck watch` is writing to {self.folder}. Stop that one first.") from None
        if path.stat().st_size:
            kept.read_manifest(self.folder)
        manifest = kept.manifest(self._proxies)
        os.ftruncate(self._lock, os.pwrite(self._lock, manifest, 0))
        for file in self.folder.iterdir():
            file.chmod(self._file_mode)

    def _release_folder(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _is_finished(self, part: KeptPart, recorder: Recorder, at: float) -> bool:
        is_full = recorder.size + self._changes_size >= self._keep.size * _PART_SHARE
        is_in_time = part.start <= at < part.start + self._part_seconds
        return is_full or not is_in_time or not part.recording.exists()

    def _begin_part(self, at: float) -> tuple[KeptPart, Recorder]:
        if self._lock is None or not (self.folder / kept.MANIFEST).exists():
            self._claim_folder()
        self._delete_old_parts(at)
        part = KeptPart.starting_at(self.folder, at)
        self._changes_size = 0
        return part, Recorder(part.recording, mode=self._file_mode)

    def _end_part(self) -> None:
        if self._current:
            (part, recorder), self._current = self._current, None
            recorder.close()
            if not recorder.frames:
                with contextlib.suppress(OSError):
                    part.changes.unlink()

    def _delete_old_parts(self, now: float) -> None:
        """Leave room for the part that begins now, and for the frame with which it passes its size."""
        room = self._keep.size * (1 - 2 * _PART_SHARE)
        for part in reversed(kept.parts(self.folder)):
            files = [path for path in (part.changes, part.recording) if path.exists()]
            room -= sum(path.stat().st_size for path in files)
            if room < 0 or part.start < now + self._part_seconds - self._keep.seconds:
                for path in files:
                    path.unlink(missing_ok=True)

    def _append(self, path: Path, data: bytes) -> int:
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, self._file_mode)) as file:
            return file.write(data)
