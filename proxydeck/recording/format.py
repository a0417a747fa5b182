"""The container: gzip members of JSON lines, each a header and then frames. See docs/recording-format.md."""

import json
import re
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

NAME = "proxydeck-recording"
VERSION = 1
# A gzip header with no time and a comment. Lines are ASCII, so their text cannot imitate it.
SIGNATURE = b"\x1f\x8b\x08\x10\0\0\0\0\0\xffproxydeck\0"

MIB = 1 << 20
HEADER_LIMIT = 4096
FRAME_LIMIT = 32 * MIB
SEGMENT_LIMIT = 64 * MIB
SEGMENT_FRAME_LIMIT = 10_000
# The year 2242.
TIME_LIMIT = 2**33

# Surrogates other than those that stand for a byte, and the tail of a number too long to compute with.
_UNUSABLE = re.compile(r"[\ud800-\udc7f\udd00-\udfff]|(?<=[\d_]{64})[\d_]+")


class Malformed(ValueError):
    """A recording is damaged. The message completes the sentence "the file is damaged: ..."."""


class NewerVersion(Malformed):
    """The recording has a newer format version. The message is that version."""


class Header(NamedTuple):
    # The time of the segment's first frame, and of the latest frame before it that is marked as a change.
    start: float
    last_change: float = 0.0
    redacted: bool = False
    title: str = ""
    intro: tuple[str, ...] = ()

    def line(self) -> bytes:
        return dump({"format": NAME, "version": VERSION, **{k: v for k, v in self._asdict().items() if v}})


def dump(document: dict[str, Any]) -> bytes:
    return json.dumps(document, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def load(line: bytes) -> dict[str, Any]:
    try:
        document = json.loads(line.decode())
    except (ValueError, RecursionError):
        raise Malformed("a line is not JSON") from None
    return expect(document, dict, "a line")


def read_header(document: dict[str, Any]) -> Header:
    if document.get("format") != NAME:
        raise Malformed("a segment has no header")
    version = expect(document.get("version"), int, "the version")
    if version != VERSION:
        raise NewerVersion(str(version)[:20]) if version > VERSION else Malformed("there is no such version")
    header = Header(
        moment(document.get("start", 0)),
        moment(document.get("last_change", 0)),
        expect(document.get("redacted", False), bool, "`redacted`"),
        text(document.get("title", "")),
        tuple(map(text, expect(document.get("intro", []), list, "`intro`")))[:2],
    )
    if header.last_change > header.start:
        raise Malformed("its times are out of order")
    return header


def expect(value: object, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise Malformed(f"{what} has the wrong type")
    return value


def text(value: object) -> str:
    if type(value) is not str:
        raise Malformed("a text has the wrong type")
    return value if len(value) <= 64 and value.isascii() else _UNUSABLE.sub("\ufffd", value)


def moment(value: object, lowest: float = 0) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not lowest <= value <= TIME_LIMIT:
        raise Malformed("a time is not a possible one")
    return float(value)
