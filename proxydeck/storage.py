"""What proxydeck stores: its folders, which follow the XDG Base Directory Specification, and versioned JSON."""

import json
import os
import secrets
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict, TypeVar

T = TypeVar("T")


class Damaged(ValueError):
    """Stored data is not what proxydeck wrote."""


class Newer(Damaged):
    """Stored data has the format of a later release."""


class _Versioned(TypedDict):
    version: int


def as_type(document: object, shape: type[T], version: int | None = None) -> T:
    """A JSON document as that type. With `version`, it must say that it has that format or an earlier one."""
    # Most commands read nothing stored, and start faster without this.
    import msgspec

    try:
        if version and msgspec.convert(document, _Versioned)["version"] > version:
            raise Newer("a newer proxydeck wrote it")
        return msgspec.convert(document, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Damaged("it is damaged") from error


def parsed(text: str | bytes, shape: type[T], version: int | None = None) -> T:
    """As `as_type`. Only the standard parser keeps the escapes for a server's bytes that are not UTF-8."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Damaged("it is damaged") from error
    return as_type(document, shape, version)


def state_folder() -> Path:
    return _folder(os.environ.get("XDG_STATE_HOME"), Path.home() / ".local" / "state")


def config_folder(environ: Mapping[str, str], home: Path) -> Path:
    return _folder(environ.get("XDG_CONFIG_HOME"), home / ".config")


def _folder(given: str | None, default: Path) -> Path:
    """A relative path is ignored, as the specification says. It would move with the working folder."""
    return (Path(given) if given and os.path.isabs(given) else default) / "proxydeck"


def privately(name: str, flags: int) -> int:
    """An `opener` for a file that only its owner may read."""
    return os.open(name, flags, 0o600)


def write_whole(path: Path, text: str, *, private: bool = True) -> None:
    """Replace the file in one step. A private file is never readable by others, not even while it is written."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".proxydeck-{secrets.token_hex(6)}.tmp"
    try:
        with open(draft, "xb", opener=privately if private else None) as file:
            if not private and target.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def try_to_save(path: Path, document: object) -> bool:
    """Write a JSON file that the program can do without. Returns False if that fails, as on a full disk."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(path, json.dumps(document))
    except OSError:
        return False
    return True
