"""A TOML file whose keys can be traced to their lines."""

import re
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from proxydeck.errors import InputError
from proxydeck.settings.files import CURLY_QUOTES, read_text

# The parser's time and memory grow faster than the input with each of these, so they are checked before it runs.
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


class TomlFile:
    def __init__(self, path: Path, largest_mb: int = 1) -> None:
        import tomli

        self.path = path
        text = read_text(path, largest_mb)
        self._check_limits(text)
        # Text that was copied from a web page often has no-break spaces outside its quotes.
        text = _TEXT.sub(lambda found: " " if found["space"] else found[0], text) if "\xa0" in text else text
        self._text = text
        try:
            self.table: dict[str, Any] = tomli.loads(text)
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
