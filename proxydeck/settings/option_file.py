"""The syntax of MySQL option files."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from proxydeck.errors import InputError
from proxydeck.settings.files import CURLY_QUOTES, read_text
from proxydeck.settings.parsing import checked

ESCAPES = {"b": "\b", "t": "\t", "n": "\n", "r": "\r", "s": " ", "\\": "\\", '"': '"', "'": "'"}
DEEPEST_INCLUDE = 10
# Up to the first # outside quotes. A quote that is never closed runs to the end of the line.
BEFORE_COMMENT = re.compile(r"""(?:[^#'"]|'(?:\\.?|[^'\\])*'?|"(?:\\.?|[^"\\])*"?)*""")


@dataclass(frozen=True)
class OptionLine:
    path: Path
    line: int
    group: str
    name: str = field(repr=False)
    # As written, without the comment. None for an option without `=`.
    written: str | None = field(repr=False)
    # The option has the prefix `loose-`: it is no error if unknown.
    loose: bool
    # A # with no space before it ended the value.
    cut: bool

    @property
    def origin(self) -> str:
        return f"{self.path}:{self.line} [{self.group}]"

    def value(self) -> str | None:
        """The value without quotes and escapes. It is decoded on demand, so other programs' options cause no error."""
        text = self.written
        if not text:
            return text
        if len(text) > 1 and text[0] in "'\"" and text[-1] == text[0]:
            text = text[1:-1]
        elif text[0] in "'\"":
            raise InputError(f"{self.origin}: the value starts with a quote but does not end with it. Match the two.")
        elif text[0] in CURLY_QUOTES and text[-1] in CURLY_QUOTES:
            raise InputError(f"{self.origin}: the value is in curly quotes. Put it in straight ones.")
        elif re.search(r"\s;", text):
            raise InputError(f"{self.origin}: a ; may start a comment or belong to the value. Use # or add quotes.")
        return re.sub(r"\\(.)", lambda match: ESCAPES.get(match[1], match[0]), text)


def parse(text: str, path: Path, parents: tuple[str, ...] = (), *, comments: bool = True) -> Iterator[OptionLine]:
    """Every option in order, with those of included files in their place. A login file has no `comments`."""
    group = None
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        where = f"{path}:{number}"
        if not line or line[0] in "#;":
            continue
        if line[0] == "!":
            yield from _include(line, path, where, (*parents, os.path.realpath(path)))
        elif line[0] == "[":
            if "]" not in line:
                raise InputError(f"{where}: the group's name lacks its closing ]. Add it.")
            group = line[1 : line.index("]")].strip().lower()
        elif group is None:
            raise InputError(f"{where}: this line comes before any group. Put [client] or [proxydeck] above it.")
        else:
            yield _entry(line, path, number, group, comments)


def _entry(line: str, path: Path, number: int, group: str, comments: bool) -> OptionLine:
    kept = next(BEFORE_COMMENT.finditer(line))[0] if comments else line
    name, equals, written = kept.partition("=")
    name = name.strip().lower().removeprefix("--").replace("-", "_")
    cut = kept != line and not kept[-1].isspace() and kept[-1] not in "'\""
    value = written.strip() if equals else None
    return OptionLine(path, number, group, name.removeprefix("loose_"), value, name.startswith("loose_"), cut)


def _include(line: str, path: Path, where: str, parents: tuple[str, ...]) -> Iterator[OptionLine]:
    match = re.fullmatch(r"!\s*include(dir)?\s+(\S.*?)(?:(?<=\S)\s+#.*)?", line, re.IGNORECASE)
    if not match:
        raise InputError(f"{where}: write !include FILE or !includedir FOLDER.")
    target = path.parent / os.path.expanduser(match[2].strip("'\""))
    try:
        files = sorted(file for file in target.iterdir() if file.suffix == ".cnf") if match[1] else [target]
    except OSError as error:
        raise InputError(f"{where}: cannot list {target}: {error.strerror}. Fix or remove the line.") from None
    for file in files:
        if os.path.realpath(file) in parents or len(parents) > DEEPEST_INCLUDE:
            raise InputError(f"{where}: {file} includes itself, or is nested too deeply. Remove the line.")
        yield from parse(checked(where, read_text, file), file, parents)
