"""Writes a proxy's configuration as TOML. The same configuration always gives the same bytes."""

import contextlib
import os
import re
import secrets
import stat
from collections.abc import Mapping
from pathlib import Path

import tomlkit
from tomlkit.items import Item, Table

from proxydeck.errors import InputError
from proxydeck.model.exported import FORMAT, Exported, FileRow
from proxydeck.model.normalise import is_text_variable
from proxydeck.model.secrets import is_secret_variable

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_HEADER = "A ProxySQL configuration. `proxydeck apply FILE` gives it to a proxy."
_WITH_SECRETS = "This file has PASSWORDS in it. `proxydeck export --no-secrets` leaves them out."
_WITHOUT_SECRETS = "Secrets are left out. A proxy keeps the ones that it has."


def as_toml(exported: Exported, *, has_secrets: bool) -> str:
    document = tomlkit.document()
    document.add(tomlkit.comment(_HEADER))
    document.add(tomlkit.comment(_WITH_SECRETS if has_secrets else _WITHOUT_SECRETS))
    document["format"] = FORMAT
    # An empty table is written too, because --prune leaves alone the tables that a file does not mention.
    for name in (name for name, rows in exported.tables.items() if not rows):
        document[name] = tomlkit.array()
    for name, rows in exported.tables.items():
        if rows:
            array = tomlkit.aot()
            array.extend(_row(row) for row in rows)
            document[name] = array
    document["variables"] = _variables(exported.variables)
    host = _variables(exported.host_variables)
    host.comment("These belong to the host that was exported. They are never applied.")
    document["host_variables"] = host
    return tomlkit.dumps(document)


def _row(row: FileRow) -> Table:
    return _table({name: _value(row, name, typed=name in row.numbers) for name in row.cells})


def _variables(row: FileRow) -> Table:
    texts = {name for name in row.cells if is_text_variable(name) or is_secret_variable(name)}
    return _table({name: _value(row, name, typed=name not in texts) for name in row.cells})


def _table(values: Mapping[str, Item]) -> Table:
    table = tomlkit.table()
    table.update(values)
    return table


def _value(row: FileRow, name: str, *, typed: bool) -> Item:
    text = row.cells[name]
    if name in row.left_out:
        return _inline("left_out", True)
    if text is None:
        return _inline("null", True)
    if typed and text in ("true", "false"):
        return tomlkit.item(text == "true")
    if typed and _INTEGER.fullmatch(text):
        return tomlkit.item(int(text))
    if not re.sub(r"[\n\r\t]", "", text).isprintable():
        # TOML cannot hold bytes that are not UTF-8, and a reviewer could not see the other characters.
        return _inline("hex", text.encode(errors="surrogateescape").hex())
    # In single quotes a regular expression or JSON needs no escapes.
    return tomlkit.string(text, literal=text.isprintable() and "'" not in text and ("\\" in text or '"' in text))


def _inline(key: str, value: object) -> Item:
    table = tomlkit.inline_table()
    table[key] = value
    return table


def write_whole(path: Path, text: str, *, private: bool) -> None:
    """Replace the file in one step. A private file is never readable by others, not even while it is written."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".proxydeck-{secrets.token_hex(6)}.tmp"
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not an ordinary file. Give the name of a file.")
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)) as file:
            if not private and target.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Check the folder and its permissions.") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
