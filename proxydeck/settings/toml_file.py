"""A TOML file whose keys can be traced to their lines."""

import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from proxydeck.errors import InputError
from proxydeck.settings.files import CURLY_QUOTES, read_text

NAME = r"""(?:[\w-]+|"[^"]*"|'[^']*')"""
DOTTED = rf"{NAME}(?:\s*\.\s*{NAME})*"


class TomlFile:
    def __init__(self, path: Path, largest_mb: int = 1) -> None:
        if sys.version_info >= (3, 11):
            import tomllib
        else:
            import tomli as tomllib

        self.path = path
        self._lines = [_plain_spaces(line) for line in read_text(path, largest_mb).split("\n")]
        try:
            self.table: dict[str, Any] = tomllib.loads("\n".join(self._lines))
        except tomllib.TOMLDecodeError as error:
            raise self._syntax_error(str(error)) from None
        except (RecursionError, ValueError):
            raise InputError(f"{path} holds a value that is too long or too deeply nested. Remove it.") from None
        self._numbers = self._number_keys()

    def where(self, *keys: str) -> str:
        """The file and line of a key. For one in an inline table, the line of that table.

        Below the name of an array of tables, the next key is the index: ("rows", "0", "port").
        """
        while keys and keys not in self._numbers:
            keys = keys[:-1]
        return f"{self.path}:{self._numbers.get(keys, 1)}"

    def _number_keys(self) -> dict[tuple[str, ...], int]:
        numbers: dict[tuple[str, ...], int] = {}
        table: tuple[str, ...] = ()
        counts: Counter[tuple[str, ...]] = Counter()
        for number, line in enumerate(self._lines, 1):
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
        number = int(found[1]) if found else len("\n".join(self._lines).rstrip().split("\n"))
        hint = "Text goes in quotes, true and false in lower case, and each key is given once."
        empty = f"{self._lines[number - 1].strip().strip('[]')} = []"
        if empty in self._lines:
            hint = f"The table has a row now, so delete the line `{empty}`."
        elif any(quote in self._lines[number - 1] for quote in CURLY_QUOTES):
            hint = "Replace the curly quotes with straight ones."
        elif "\\" in self._lines[number - 1]:
            hint = "Put text with a backslash in single quotes."
        return InputError(f"{self.path}:{number}: not valid TOML ({cause or message}). {hint}")


def _plain_spaces(line: str) -> str:
    """Replace no-break spaces outside quotes with spaces. Text that was copied from a web page often has them."""
    return re.sub(r"""('[^']*'|"(?:\\.|[^"\\])*")|\xa0""", lambda found: found[1] or " ", line)


def _split(dotted: str) -> tuple[str, ...]:
    return tuple(name.strip("'\"") for name in re.findall(NAME, dotted))
