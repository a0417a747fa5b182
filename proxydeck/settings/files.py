"""Reading settings files as text or as TOML, with the notes and warnings that `proxydeck config` shows."""

import json
import os
import re
import stat
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from proxydeck.errors import InputError

CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"

# The TOML parser's time and memory grow faster than the input with each of these, so they are checked before it runs.
_LONGEST = 1 << 20
_MOST_LINES = 4_000_000
_MOST_KEY_PARTS = 16
_LONGEST_WORD = 256

NAME = r"""(?:[\w-]+|"[^"]*"|'[^']*')"""
DOTTED = rf"{NAME}(?:\s*\.\s*{NAME}){{0,{_MOST_KEY_PARTS}}}"
_LONG_LINE = re.compile(rf"^[^\n]{{{_LONGEST + 1}}}", re.MULTILINE)
# A comment, a text of several lines, the start of one that does not end in time, or a text within a line.
_TEXT = re.compile(
    r"#[^\n]*"
    rf'|""".{{0,{_LONGEST}}}?(?<!\\)(?:\\\\)*"{{3,5}}'
    rf"|'''.{{0,{_LONGEST}}}?'{{3,5}}"
    r"""|(?P<endless>"{3}|'{3})|"[^"\\\n]*(?:\\[^\n][^"\\\n]*)*"?|'[^'\n]*'?|(?P<space>\xa0)""",
    re.DOTALL,
)
_DEEP_KEY = re.compile(rf"\.(?:[\w \t-]*\.){{{_MOST_KEY_PARTS - 1}}}")
_LONG_WORD = re.compile(rf"\b\w{{{_LONGEST_WORD + 1}}}")


@dataclass
class Remarks:
    """For `proxydeck config`: notes say why something was not used, and warnings ask for a fix."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def check_password_file(self, path: Path) -> None:
        mode = path.stat().st_mode
        if stat.S_ISREG(mode) and mode & stat.S_IROTH:
            self.warn(f"{path} holds a password and every user can read it. Run: chmod 600 {path}")
        elif stat.S_ISREG(mode) and mode & stat.S_IRGRP:
            self.warn(f"{path} holds a password and its group can read it. Unless that is meant, run: chmod 600 {path}")


def read_bytes(path: Path, largest_mb: int = 1) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read((largest_mb << 20) + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    if len(data) > largest_mb << 20:
        raise InputError(f"{path} is over {largest_mb} MB, too large for a settings file. Check the path.")
    return data


def read_text(path: Path, largest_mb: int = 1) -> str:
    """The file's text, with LF line ends.

    Bytes that are not UTF-8 become surrogates, which are harmless in a comment and refused in a value.
    """
    data = read_bytes(path, largest_mb)
    try:
        # The standard library's detection covers UTF-8, UTF-16 and UTF-32, with a byte order mark or without.
        text = data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not a text file, or is cut short. Check the path, and save the file as UTF-8.")
    # Files that were joined with cat have a byte order mark at the start of each part.
    text = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    return re.sub("\n\ufeff+", "\n", text).lstrip("\ufeff")


def is_readable(path: Path, remarks: Remarks) -> bool:
    """Whether a default file exists and can be read. Nobody named it, so an unreadable one is only noted."""
    if not os.path.isfile(path):
        return False
    if not os.access(path, os.R_OK):
        remarks.notes.append(f"{path} is not used: this user may not read it.")
        return False
    return True


class TomlFile:
    """A TOML file whose keys can be traced to their lines."""

    def __init__(self, path: Path, largest_mb: int = 1) -> None:
        import tomli

        self.path = path
        text = read_text(path, largest_mb)
        self._check_limits(text)
        # Text that was copied from a web page often has no-break spaces outside its quotes.
        self._text = _TEXT.sub(lambda found: " " if found["space"] else found[0], text) if "\xa0" in text else text
        try:
            self.table: dict[str, Any] = tomli.loads(self._text)
        except tomli.TOMLDecodeError as error:
            raise self._syntax_error(str(error)) from None
        except (RecursionError, ValueError):
            raise InputError(f"{path} holds a value that is too long or too deeply nested. Remove it.") from None

    def where(self, *path: str | int) -> str:
        """The file and line of a key. For one in an inline table, the line of that table.

        Below the name of an array of tables, the next key is the index: ("rows", 0, "port").
        """
        keys = tuple(map(str, path))
        while keys and keys not in self._numbers:
            keys = keys[:-1]
        return f"{self.path}:{self._numbers.get(keys, 1)}"

    def _check_limits(self, text: str) -> None:
        def refuse(found: re.Match[str], cause: str) -> NoReturn:
            line = found.string.count("\n", 0, found.start()) + 1
            raise InputError(f"{self.path}:{line}: {cause}")

        def emptied(found: re.Match[str]) -> str:
            if found["endless"]:
                refuse(found, "the text in triple quotes does not end within 1 MB. Close it, or shorten it.")
            return " " + "\n" * found[0].count("\n")

        if text.count("\n") > _MOST_LINES:
            raise InputError(f"{self.path} has over {_MOST_LINES:,} lines. Check the path.")
        if found := _LONG_LINE.search(text):
            refuse(found, "the line is over 1 MB long. Check the path, or shorten the value.")
        # An export repeats most of its lines, and only a text in triple quotes can span several.
        if '"""' not in text and "'''" not in text:
            distinct = _TEXT.sub(" ", "\n".join(set(text.split("\n"))))
            if not (_DEEP_KEY.search(distinct) or _LONG_WORD.search(distinct)):
                return
        structure = _TEXT.sub(emptied, text)
        if found := _DEEP_KEY.search(structure):
            refuse(found, f"a key has over {_MOST_KEY_PARTS} parts. If this is text, put it in quotes.")
        if found := _LONG_WORD.search(structure):
            refuse(found, f"a name or a number is too long, at over {_LONGEST_WORD} characters. Text goes in quotes.")

    @cached_property
    def _numbers(self) -> dict[tuple[str, ...], int]:
        """The line of each key. This costs as much as parsing the file, so it is found only for a message."""
        numbers: dict[tuple[str, ...], int] = {}
        table: tuple[str, ...] = ()
        counts: Counter[tuple[str, ...]] = Counter()
        # The lines within a long text may look like keys and tables.
        text = _TEXT.sub(lambda found: "\n" * found[0].count("\n") or found[0], self._text)
        for number, line in enumerate(text.split("\n"), 1):
            if header := re.match(rf"\s*\[+\s*({DOTTED})\s*\]", line):
                keys = table = _split(header[1])
                if line.lstrip().startswith("[["):
                    counts[table] += 1
                    keys = table = (*table, str(counts[table] - 1))
            elif pair := re.match(rf"\s*({DOTTED})\s*=", line):
                keys = table + _split(pair[1])
            else:
                continue
            for length in range(len(keys)):
                numbers.setdefault(keys[: length + 1], number)
        return numbers

    def _syntax_error(self, message: str) -> InputError:
        cause, _, place = message.rpartition(" (at ")
        found = re.match(r"line (\d+)", place)
        number = int(found[1]) if found else self._text.rstrip().count("\n") + 1
        lines = self._text.split("\n")
        line = lines[number - 1]
        hint = "Text goes in quotes, true and false in lower case, and each key is given once."
        empty = f"{line.strip().strip('[]')} = []"
        if empty in lines:
            hint = f"The table has a row now, so delete the line `{empty}`."
        elif any(quote in line for quote in CURLY_QUOTES):
            hint = "Replace the curly quotes with straight ones."
        elif "\\" in line:
            hint = "Put text with a backslash in single quotes."
        return InputError(f"{self.path}:{number}: not valid TOML ({cause or message}). {hint}")


def _split(dotted: str) -> tuple[str, ...]:
    return tuple(name.strip("'\"") for name in re.findall(NAME, dotted))
