"""Writes a proxy's configuration as TOML. The same configuration always gives the same bytes."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import tomlkit

from proxydeck import storage
from proxydeck.actions.verbs.export.exported import FORMAT, Exported, FileRow
from proxydeck.errors import InputError
from proxydeck.model.frame import Cell
from proxydeck.model.normalise import is_text_variable
from proxydeck.model.tables.secrets import is_secret_variable

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_PLAIN = re.compile(r"[\w .-]*", re.ASCII)
_HEADER = "A ProxySQL configuration. `proxydeck apply FILE` gives it to a proxy."
_WITH_SECRETS = "This file has PASSWORDS in it. `proxydeck export --no-secrets` leaves them out."
_WITHOUT_SECRETS = "Secrets are left out. A proxy keeps the ones that it has."
_OF_THE_HOST = "These belong to the host that was exported. They are never applied."


def as_toml(exported: Exported, *, has_secrets: bool) -> str:
    """The lines are joined here, because a tomlkit document of a firewall's long list takes many seconds to build."""
    lines = [f"# {_HEADER}", f"# {_WITH_SECRETS if has_secrets else _WITHOUT_SECRETS}", f"format = {FORMAT}"]
    # An empty table is written too, because --prune leaves alone the tables that a file does not mention.
    lines += (f"{name} = []" for name, rows in exported.tables.items() if not rows)
    for name, rows in exported.tables.items():
        for row in rows:
            cells = (_line(row, column, typed=column in row.numbers) for column in row.cells)
            lines.append("\n".join(["", f"[[{name}]]", *cells]))
    lines += ["", "[variables]", *_variables(exported.variables)]
    lines += ["", f"[host_variables] # {_OF_THE_HOST}", *_variables(exported.host_variables)]
    return "\n".join([*lines, ""])


def _variables(row: FileRow) -> Iterator[str]:
    return (_line(row, name, typed=not (is_text_variable(name) or is_secret_variable(name))) for name in row.cells)


def _line(row: FileRow, name: str, *, typed: bool) -> str:
    value = "{left_out = true}" if name in row.left_out else _value(row.cells[name], typed=typed)
    return f"{_key(name)} = {value}"


@cache
def _key(name: str) -> str:
    return tomlkit.key(name).as_string()


def _value(text: Cell, *, typed: bool) -> str:
    if text is None:
        return "{null = true}"
    if typed and (text in ("true", "false") or _INTEGER.fullmatch(text)):
        return text
    if _PLAIN.fullmatch(text):
        return f'"{text}"'
    if not re.sub(r"[\n\r\t]", "", text).isprintable():
        # TOML cannot hold bytes that are not UTF-8, and a reviewer could not see the other characters.
        return f'{{hex = "{text.encode(errors="surrogateescape").hex()}"}}'
    # In single quotes a regular expression or JSON needs no escapes.
    is_literal = text.isprintable() and "'" not in text and ("\\" in text or '"' in text)
    return tomlkit.string(text, literal=is_literal).as_string()


def write_whole(path: Path, text: str, *, private: bool) -> None:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not an ordinary file. Give the name of a file.")
        storage.write_whole(path, text, private=private)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Check the folder and its permissions.") from None
