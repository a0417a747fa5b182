"""Reads any moment of a recording. Memory use does not grow with the recording's length."""

import os
import stat
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from proxydeck.errors import InputError
from proxydeck.model.frame import Frame
from proxydeck.recording import codec, format
from proxydeck.recording.format import (
    FRAME_LIMIT,
    MIB,
    SEGMENT_FRAME_LIMIT,
    SEGMENT_LIMIT,
    SIGNATURE,
    Header,
    Malformed,
    NewerVersion,
)

_CHUNK = 32 * 1024
_GZIP = 31
_TOO_LARGE = f"it expands past the limit of {FRAME_LIMIT // MIB} MiB a frame or {SEGMENT_LIMIT // MIB} MiB a segment"
# Opening checks the checksums of this much text, two days or so. Later segments are checked when they are read.
_CHECKED_ON_OPENING = 96 * MIB
_MIN_SEGMENT_COST = 32 * 1024
# This many frames cover the window over which symptoms are judged, at the shortest refresh interval.
_LEAD_IN_FRAMES = 14


class _NotARecording(Malformed):
    """The file was not written by proxydeck."""


class Segment(NamedTuple):
    offset: int
    header: Header


class Segments:
    """Finds and inflates a file's gzip members, with no index and within the format's limits.

    It sees the file as it was when opened, without what a recorder appends afterwards.
    """

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor = descriptor
        self._size = size
        # Whether the last member was never closed. Known once it has been read.
        self.cut_short = False

    def first(self) -> Segment:
        try:
            line = self._first_line(0)
            document = format.load(line) if line else {}
        except Malformed:
            document = {}
        if document.get("format") != format.NAME:
            is_ours = self._read(0, len(SIGNATURE)) == SIGNATURE
            raise Malformed("it has no complete frame") if is_ours else _NotARecording()
        return Segment(0, format.read_header(document))

    def after(self, segment: Segment) -> Segment | None:
        return self._starting_in(segment.offset + 1, self._size)

    def last_where(self, passes: Callable[[Header], bool], low: Segment) -> Segment:
        """The last segment from `low` on whose header passes the test, found by binary search. `low` is not tested."""
        high = self._size
        while high - low.offset > 1:
            middle = (low.offset + high + 1) // 2
            found = self._starting_in(middle, high)
            if found and passes(found.header):
                low = found
            else:
                high = middle
        return low

    def drop_from(self, segment: Segment) -> None:
        self._size, self.cut_short = segment.offset, True

    def lines(self, segment: Segment) -> list[bytes]:
        """The complete lines after the header. A closed member has passed its checksum."""
        end = self._find(segment.offset + 1, self._size)
        packed = self._read(segment.offset, (end or self._size) - segment.offset)
        # After a power cut, a file can end in zeros that were never written.
        if packed.endswith(bytes(8)) and not end and not _closes(packed):
            packed = packed.rstrip(b"\0")
        data, closed, rest = _inflate(packed, SEGMENT_LIMIT + 1)
        if len(data) > SEGMENT_LIMIT:
            raise Malformed(_TOO_LARGE)
        if (end and (rest or not closed)) or not SIGNATURE.startswith(rest.rstrip(b"\0")):
            raise Malformed("a segment does not end where the next begins")
        if data.count(b"\n") > SEGMENT_FRAME_LIMIT + 1:
            raise Malformed(f"a segment has over {SEGMENT_FRAME_LIMIT} frames")
        lines = data.split(b"\n")
        if max(map(len, lines)) > FRAME_LIMIT:
            raise Malformed(_TOO_LARGE)
        if closed and lines[-1]:
            raise Malformed("a line has no end")
        self.cut_short |= bool(rest) or not closed
        return lines[1:-1]

    def _starting_in(self, start: int, end: int) -> Segment | None:
        offset = self._find(start, end)
        if offset is None:
            return None
        if line := self._first_line(offset):
            return Segment(offset, format.read_header(format.load(line)))
        if self._find(offset + 1, self._size):
            raise Malformed("a segment has no header")
        self.cut_short = True
        return None

    def _first_line(self, offset: int) -> bytes | None:
        packed = self._read(offset, 2 * format.HEADER_LIMIT).rstrip(b"\0")
        # It is inflated in small steps, so that damage further on is not reported as a bad header.
        for limit in (128, 512, format.HEADER_LIMIT):
            line, newline, _ = _inflate(packed, limit)[0].partition(b"\n")
            if newline:
                return line
        return None

    def _find(self, start: int, end: int) -> int | None:
        for offset in range(start, end, _CHUNK):
            if offset - start > SEGMENT_LIMIT:
                raise Malformed(_TOO_LARGE)
            found = self._read(offset, _CHUNK + len(SIGNATURE) - 1).find(SIGNATURE)
            if found >= 0:
                return offset + found if offset + found < end else None
        return None

    def _read(self, offset: int, count: int) -> bytes:
        return os.pread(self._descriptor, min(count, self._size - offset), offset)


def _closes(packed: bytes) -> bool:
    try:
        return _inflate(packed, SEGMENT_LIMIT + 1)[1]
    except Malformed:
        return False


def _inflate(packed: bytes, limit: int) -> tuple[bytes, bool, bytes]:
    """The data, whether the member ended, and what follows it."""
    inflater = zlib.decompressobj(_GZIP)
    try:
        return inflater.decompress(packed, limit), inflater.eof, inflater.unused_data
    except zlib.error:
        raise Malformed("its compressed data is corrupt") from None


class _Entry(NamedTuple):
    frame: Frame
    # The recorder saw an event in this frame.
    change: bool
    # One of those events is about how clients are served, and so follows from the frames before it too.
    is_symptom: bool


class Recording:
    """An open recording. Every method raises InputError on damaged data. The file closes when the object is freed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._as_input_error():
            # Without O_NONBLOCK, opening a named pipe would wait for a writer.
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            weakref.finalize(self, os.close, descriptor)
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise InputError(f"{path} is not a regular file. Give the path of a recording.")
            self._segments = Segments(descriptor, status.st_size)
            self._first = self._segments.first()
        self.header = self._first.header
        self._check()
        self.last = self._last_frame()
        self.first = next(self.frames())
        self.start, self.end = self.first.at, self.last.at
        if self.start > self.end:
            raise InputError(f"{path} is damaged: its times are out of order. Use another copy of it.")

    @property
    def cut_short(self) -> bool:
        """Whether its recorder was killed, ran out of disk, or is still running."""
        return self._segments.cut_short

    def frames(self, since: float = 0.0) -> Iterator[Frame]:
        """The frames in order, starting with the one that was current at `since`."""
        current: list[Frame] = []
        for frame in self._frames_from(self._segment_at(since)):
            if frame.at <= since:
                current = [frame]
            else:
                yield from (*current, frame)
                current = []
        yield from current

    def until(self, at: float, count: int = 1) -> list[Frame]:
        """The frame that was current at `at` and those before it, `count` at most, oldest first."""
        at = max(at, self.start)
        found: list[Frame] = []
        segment: Segment | None = self._segment_at(at)
        while segment and len(found) < count:
            frames = (entry.frame for entry in self._entries(segment))
            found[:0] = deque(takewhile(lambda frame: frame.at <= at, frames), maxlen=count - len(found))
            segment = self._earlier(segment, segment.header.start - 1e-4)
        return found or [self.first]

    def changes(self, after: float = 0.0, *, with_lead_in: bool = False) -> Iterator[Frame]:
        """The later frames that brought an event. Segments that have none are skipped unread.

        `with_lead_in` adds the frames that are needed to work out each event again.
        """
        segment = self._segment_at(after)
        while True:
            yield from (frame for frame in self._changes_in(segment, with_lead_in) if frame.at > after)
            with self._as_input_error():
                following = self._segments.after(segment)
            if following is None:
                return
            segment = self._first_with_change(following)

    def changes_before(self, at: float, *, with_lead_in: bool = False) -> Iterator[list[Frame]]:
        """The earlier frames that brought an event, a segment at a time, latest first."""
        segment: Segment | None = self._segment_at(at)
        while segment:
            yield list(takewhile(lambda frame: frame.at < at, self._changes_in(segment, with_lead_in)))[::-1]
            segment = self._earlier(segment, segment.header.last_change) if segment.header.last_change else None

    def _changes_in(self, segment: Segment, with_lead_in: bool) -> Iterator[Frame]:
        with self._as_input_error(segment):
            lines = self._segments.lines(segment)
        while lines and b'"change"' not in lines[-1]:
            lines.pop()
        lead_in: deque[Frame] = deque(maxlen=_LEAD_IN_FRAMES)
        for entry in self._decode(segment, lines):
            if entry.change:
                yield from lead_in if with_lead_in and entry.is_symptom else ()
                yield entry.frame
                lead_in.clear()
            else:
                lead_in.append(entry.frame)

    def _first_with_change(self, low: Segment) -> Segment:
        with self._as_input_error():
            return self._segments.last_where(lambda header: header.last_change < low.header.start, low)

    def _segment_at(self, at: float) -> Segment:
        with self._as_input_error():
            return self._segments.last_where(lambda header: header.start <= at, self._first)

    def _earlier(self, segment: Segment, at: float) -> Segment | None:
        found = self._segment_at(at)
        return found if found.offset < segment.offset else None

    def _frames_from(self, segment: Segment | None) -> Iterator[Frame]:
        frame = codec.NOTHING
        while segment:
            for entry in self._entries(segment, frame):
                frame = entry.frame
                yield frame
            with self._as_input_error(segment):
                segment = self._segments.after(segment)

    def _entries(self, segment: Segment, previous: Frame = codec.NOTHING) -> Iterator[_Entry]:
        with self._as_input_error(segment):
            return self._decode(segment, self._segments.lines(segment), previous)

    def _decode(self, segment: Segment, lines: list[bytes], previous: Frame = codec.NOTHING) -> Iterator[_Entry]:
        base, size = codec.NOTHING, 0
        with self._as_input_error(segment):
            for line in lines:
                document = format.load(line)
                if "format" in document:
                    # A file that was unpacked and packed again has all of its segments in one member.
                    format.read_header(document)
                    base = codec.NOTHING
                    continue
                frame = codec.decode(document, base)
                size += len(line) + codec.decoded_overhead(frame, base)
                if size > SEGMENT_LIMIT:
                    raise Malformed(_TOO_LARGE)
                if frame.at <= previous.at or frame.at < segment.header.start:
                    raise Malformed("its times are out of order")
                base = previous = codec.reuse_tables(frame, previous) if base is codec.NOTHING else frame
                yield _Entry(base, document.get("change") is True, document.get("symptom") is True)

    def _check(self) -> None:
        budget = _CHECKED_ON_OPENING
        segment: Segment | None = self._first
        while segment and budget > 0:
            with self._as_input_error(segment):
                budget -= max(_MIN_SEGMENT_COST, sum(map(len, self._segments.lines(segment))))
                segment = self._segments.after(segment)

    def _last_frame(self) -> Frame:
        # A recorder that was stopped may have begun a segment and finished no frame of it.
        for _ in range(2):
            segment = self._segment_at(format.TIME_LIMIT)
            if last := deque(self._entries(segment), maxlen=1):
                return last[0].frame
            if not segment.offset:
                break
            self._segments.drop_from(segment)
        raise InputError(f"{self.path} has no complete frame. Record again.")

    @contextmanager
    def _as_input_error(self, segment: Segment | None = None) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}. Give the path of a recording.") from None
        except _NotARecording:
            raise InputError(
                f"{self.path} is not a proxydeck recording. `proxydeck record` and `proxydeck snapshot` make one."
            ) from None
        except NewerVersion as version:
            raise InputError(
                f"{self.path} has format version {version}, and this proxydeck reads version {format.VERSION}. "
                "Upgrade proxydeck."
            ) from None
        except Malformed as error:
            advice = "Use another copy of it."
            if segment and segment.offset:
                advice = f"`head -c {segment.offset}` of it keeps the frames before the damage."
            raise InputError(f"{self.path} is damaged: {error}. {advice}") from None
