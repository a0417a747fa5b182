"""Wording shared by every screen and message."""

import time
import unicodedata
from collections.abc import Iterable
from enum import Enum

# Control and format characters, line separators, and the surrogates that stand for bytes that were not UTF-8.
_UNSAFE = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
_NAMED = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}


class StrEnum(str, Enum):
    """An enum that is shown as its value, as `enum.StrEnum` is from Python 3.11 on."""

    def __str__(self) -> str:
        return str(self.value)


def printable(text: str) -> str:
    """`text` on one line, with escapes in place of the characters that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(_spell(char) if unicodedata.category(char) in _UNSAFE else char for char in text)


def _spell(char: str) -> str:
    code = ord(char)
    if 0xDC80 <= code <= 0xDCFF:
        code -= 0xDC00
    return _NAMED.get(char) or (f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}")


def age(seconds: float) -> str:
    """A length of time in its largest whole unit: 13s, 4m, 3d."""
    for size, unit in ((86400, "d"), (3600, "h"), (60, "m")):
        if seconds >= size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(0, int(seconds))}s"


def clock(at: float, *, date: bool = False) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S" if date else "%H:%M:%S", time.localtime(at))


def listing(items: Iterable[object], empty: str = "none") -> str:
    return ", ".join(map(str, items)) or empty


def some(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """The first `limit` items, followed by the number of the others."""
    names = list(map(str, items))
    return separator.join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def backquoted(text: str, longest: int) -> str:
    return f"`{text}`" if len(text) <= longest else f"`{text[: longest - 4]} ...`"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def number(cell: str | None, default: int = 0) -> int:
    """A table cell as an integer. ProxySQL sends every value as text, and SQLite lets any text into any column."""
    try:
        return int(cell or "")
    except ValueError:
        return default
