"""Finding and inflating a recording's gzip members, with no index and within the format's limits."""

import os
import zlib
from collections.abc import Callable
from typing import NamedTuple

from proxydeck.recording import format
from proxydeck.recording.format import (
    FRAME_LIMIT,
    MIB,
    SEGMENT_FRAME_LIMIT,
    SEGMENT_LIMIT,
    SIGNATURE,
    Header,
    Malformed,
)

_CHUNK = 32 * 1024
_GZIP = 31
TOO_LARGE = f"it expands past the limit of {FRAME_LIMIT // MIB} MiB a frame or {SEGMENT_LIMIT // MIB} MiB a segment"


class NotARecording(Malformed):
    """The file was not written by proxydeck."""


class Segment(NamedTuple):
    offset: int
    header: Header


class Segments:
    """The segments of a file as it was when opened. What a recorder appends afterwards is not seen."""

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
            raise (
                Malformed("it has no complete frame") if self._read(0, len(SIGNATURE)) == SIGNATURE else NotARecording()
            )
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
            raise Malformed(TOO_LARGE)
        if (end and (rest or not closed)) or not SIGNATURE.startswith(rest.rstrip(b"\0")):
            raise Malformed("a segment does not end where the next begins")
        if data.count(b"\n") > SEGMENT_FRAME_LIMIT + 1:
            raise Malformed(f"a segment has over {SEGMENT_FRAME_LIMIT} frames")
        lines = data.split(b"\n")
        if max(map(len, lines)) > FRAME_LIMIT:
            raise Malformed(TOO_LARGE)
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
                raise Malformed(TOO_LARGE)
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
