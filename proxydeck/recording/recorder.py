"""Writing a recording. A frame is in the file, and readable, by the time `add` returns."""

import contextlib
import os
import struct
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from proxydeck.errors import InputError
from proxydeck.model.events import Event
from proxydeck.model.frame import Cell, Frame, Table
from proxydeck.model.tables import catalog
from proxydeck.model.tables.secrets import without_values
from proxydeck.observe import readings
from proxydeck.observe.history import History
from proxydeck.recording import codec, format
from proxydeck.recording.format import FRAME_LIMIT, MIB, SEGMENT_LIMIT, Header
from proxydeck.recording.redact import Redactor
from proxydeck.topology import interpret

# Listing sessions locks each of the proxy's worker threads, and reading digests copies the whole table.
WANTED = (
    replace(readings.sessions(limit=100), every=5),
    readings.RULE_HITS,
    replace(readings.ERRORS, every=10),
    replace(readings.DIGESTS, every=60),
    readings.SEEN_STATEMENTS,
    readings.query_counts(every=10, limit=100),
)
# A seek decodes up to this many frames, and each segment costs one whole frame.
SEGMENT_FRAMES = 300


def check_target(path: Path, overwrite: bool) -> None:
    """Raise InputError if `Recorder` would refuse this path. This lets a command fail before it connects."""
    if os.path.lexists(path) and (os.path.islink(path) or not os.path.isfile(path)):
        raise InputError(f"{path} is not a regular file. Choose another name.")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or add --overwrite.")
    if not os.path.isdir(path.parent):
        raise InputError(f"There is no folder {path.parent}. Create it, or choose another name.")


class Recorder:
    """Writes frames to a file. Any failure raises InputError and closes it; the earlier frames stay readable."""

    def __init__(
        self,
        path: Path,
        redact: bool = False,
        overwrite: bool = False,
        *,
        title: str = "",
        intro: tuple[str, ...] = (),
        mode: int = 0o600,
    ) -> None:
        self.path = Path(path)
        self.frames = 0
        self.size = 0
        self._header = Header(0.0, 0.0, redact, title, intro)
        self._redactor = Redactor() if redact else None
        self._history = History()
        self._previous = codec.NOTHING
        self._member: _Member | None = None
        check_target(self.path, overwrite)
        try:
            # A file that is to be overwritten stays until there is a frame to replace it with.
            descriptor, self._draft = (
                tempfile.mkstemp(prefix=".proxydeck-", dir=self.path.parent)
                if overwrite
                else (os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), str(path))
            )
        except OSError as error:
            raise InputError(f"Cannot create {path}: {error.strerror}. Choose another name.") from None
        self._file = open(descriptor, "wb", buffering=0)  # noqa: SIM115

    def add(self, frame: Frame, events: Sequence[Event] | None = None) -> None:
        """A caller that keeps a history gives each frame's events, which saves working them out again."""
        if self._file.closed:
            raise InputError(f"The recording to {self.path} has ended. Start another.")
        frame = self._redactor.frame(frame) if self._redactor else _without_values(frame)
        # Seeking relies on times that only rise, whatever the clock does.
        frame = replace(frame, at=round(max(frame.at, self._previous.at + 0.001), 3))
        if events is None:
            events = self._history.update(interpret(frame))
        try:
            self._append(frame, events)
            if not self.frames:
                os.replace(self._draft, self.path)
        except OSError as error:
            self._member = None
            raise self._failure(error.strerror, "Free some space, or record to another disk.") from None
        self.frames += 1
        self._previous = frame
        if events:
            self._header = self._header._replace(last_change=frame.at)

    def close(self) -> None:
        """Close the file. If no frame was added, the file is removed."""
        if self._file.closed:
            return
        # The frames are already written. Without its last few bytes the file still opens.
        with contextlib.suppress(OSError), self._file:
            if self.frames:
                self._end_member()
            else:
                os.unlink(self._draft)

    def _append(self, frame: Frame, events: Sequence[Event]) -> None:
        if self._member and self._member.frames < SEGMENT_FRAMES:
            line, size = _line(frame, self._previous, events)
            if len(line) <= FRAME_LIMIT and self._member.size + size <= SEGMENT_LIMIT // 2:
                self._write(self._member.add(line, size))
                return
        line, size = _line(frame, codec.NOTHING, events)
        if len(line) > FRAME_LIMIT or size > SEGMENT_LIMIT - format.HEADER_LIMIT:
            raise self._failure(f"a frame is over the limit of {FRAME_LIMIT // MIB} MiB", "Record fewer proxies.")
        self._end_member()
        self._member = _Member()
        self._write(format.SIGNATURE + self._member.add(self._header._replace(start=frame.at).line() + line, size))

    def _end_member(self) -> None:
        member, self._member = self._member, None
        if member:
            self._write(member.end())
            os.fsync(self._file.fileno())

    def _write(self, data: bytes) -> None:
        """Write all of the data or none of it. Otherwise a frame could be readable although it was not counted."""
        try:
            rest = data
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            with contextlib.suppress(OSError):
                self._file.truncate(self.size)
            raise
        self.size += len(data)

    def _failure(self, cause: str | None, advice: str) -> InputError:
        self.close()
        kept = f" It keeps the frames so far: {self.frames}." if self.frames else ""
        return InputError(f"Cannot write to {self.path}: {cause}.{kept} {advice}")


def _without_values(frame: Frame) -> Frame:
    def cleaned(tables: Mapping[str, Table], name: str) -> Mapping[str, Table]:
        return {**tables, name: tables[name].parse(_sessions_without_values)} if name in tables else tables

    return replace(
        frame,
        proxies=tuple(replace(each, tables=cleaned(each.tables, catalog.SESSIONS)) for each in frame.proxies),
        nodes=tuple(replace(each, tables=cleaned(each.tables, catalog.NODE_SESSIONS)) for each in frame.nodes),
    )


def _sessions_without_values(table: Table) -> Table:
    def cleaned(column: str, cell: Cell) -> Cell:
        return without_values(cell) if cell and column == "info" else cell

    return Table(table.columns, tuple(tuple(map(cleaned, table.columns, row)) for row in table.rows))


def _line(frame: Frame, before: Frame, events: Sequence[Event]) -> tuple[bytes, int]:
    """The frame's line, and the size that it adds towards the segment's limit."""
    marks = {"change": bool(events), "symptom": any(event.kind == "service" for event in events)}
    line = format.dump(codec.encode(frame, before) | {name: True for name, is_set in marks.items() if is_set})
    return line, len(line) + codec.decoded_overhead(frame, before)


class _Member:
    """One gzip member. Each line is flushed to a byte boundary, and still compresses against those before it."""

    def __init__(self) -> None:
        self.frames = self.size = 0
        self._deflater = zlib.compressobj(9, wbits=-zlib.MAX_WBITS)
        self._checksum = self._length = 0

    def add(self, data: bytes, size: int) -> bytes:
        self.frames += 1
        self.size += size
        self._checksum, self._length = zlib.crc32(data, self._checksum), self._length + len(data)
        return self._deflater.compress(data) + self._deflater.flush(zlib.Z_SYNC_FLUSH)

    def end(self) -> bytes:
        return self._deflater.flush() + struct.pack("<II", self._checksum, self._length)
