"""What one source says: checked values, each with its origin."""

import os
from collections.abc import Callable, Iterable
from dataclasses import field
from typing import Any, TypeVar

from proxydeck.errors import InputError
from proxydeck.frozen import frozen
from proxydeck.model.address import split_address
from proxydeck.settings.passwords import Command, Prompt
from proxydeck.settings.values import SslMode

T = TypeVar("T")

DEFAULT = "default"
TRUTH = {"1": True, "true": True, "on": True, "yes": True, "0": False, "false": False, "off": False, "no": False}


@frozen
class Setting:
    value: Any = field(repr=False)
    origin: str


class Source(dict[str, Setting]):
    """The settings from one place, such as a file or the command line.

    Keys are the long options with `_` for `-`. A password command is stored under the key of its password.
    """

    def put(self, key: str, raw: object, origin: str) -> None:
        self[key.removesuffix("_command")] = Setting(checked(origin, PARSERS[key], raw), origin)

    def value(self, key: str, default: Any = None) -> Any:
        return self[key].value if key in self else default

    def is_default(self, key: str) -> bool:
        return key not in self or self[key].origin == DEFAULT

    def only(self, *keys: str) -> "Source":
        return Source({key: self[key] for key in keys if key in self})


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def checked(origin: str, read: Callable[..., T], *raw: object) -> T:
    """Call `read`, and put the origin in front of any error message."""
    try:
        return read(*raw)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def suggest(word: str, known: Iterable[str]) -> str:
    import difflib

    choices = sorted(known)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}."


def text(raw: object) -> str:
    if not isinstance(raw, str):
        raise InputError("the value must be text in quotes.")
    if not raw.strip():
        raise InputError("the value is empty. Give one, or leave the setting out.")
    if not raw.strip().isprintable():
        raise InputError("the value holds an invisible character, or is not UTF-8. Type it again, and save as UTF-8.")
    return raw.strip()


def label(raw: object) -> str:
    """Parse a label. The invisible character that joins emoji is removed, since terminals disagree on its width."""
    return text(raw.replace("\u200d", "") if isinstance(raw, str) else raw)


def words(raw: object) -> tuple[str, ...]:
    """A list, a comma-separated text, or a list of such texts."""
    items = raw if isinstance(raw, list | tuple) else [raw]
    return tuple(word.strip() for item in items for word in text(item).split(",") if word.strip())


def hosts(raw: object) -> tuple[tuple[str, int | None], ...]:
    names = words(raw)
    if not names:
        raise InputError("no proxy is named. Write host, host:port or [v6]:port.")
    if any("@" in name or "://" in name for name in names):
        raise InputError("write host, host:port or [v6]:port, and give the user and the password separately.")
    return tuple(map(split_address, names))


def port(raw: object) -> int:
    digits = str(raw).strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 5 and 0 < int(digits) < 65536):
        raise InputError("the port must be a number from 1 to 65535.")
    return int(digits)


def seconds(raw: object) -> float:
    try:
        number = float(str(raw))
    except ValueError:
        number = 0
    if not 0.05 <= number <= 3600:
        raise InputError("the value must be a number of seconds from 0.05 to 3600, such as 2 or 0.5.")
    return number


def switch(raw: object) -> bool:
    word = str(raw).strip().lower()
    if word not in TRUTH:
        raise InputError("the value must be true or false.")
    return TRUTH[word]


def path(raw: object) -> str:
    return os.path.abspath(os.path.expanduser(text(raw)))


def ssl_mode(raw: object) -> SslMode:
    name = text(raw).upper().replace("-", "_")
    if name not in SslMode.__members__:
        raise InputError(f"the TLS mode must be one of {', '.join(SslMode.__members__)}.")
    return SslMode[name]


def password(raw: object) -> str | Prompt:
    if not isinstance(raw, str | Prompt):
        raise InputError("the password must be text in quotes.")
    if isinstance(raw, str) and any("\ud800" <= character <= "\udfff" for character in raw):
        raise InputError("the password is not valid UTF-8. Save or type it as UTF-8.")
    return raw


_FOR_EACH_LOGIN: dict[str, Callable[[object], object]] = {
    "user": text,
    "password": password,
    "password_command": Command.parse,
    "ssl_mode": ssl_mode,
    "ssl_ca": path,
    "ssl_cert": path,
    "ssl_key": path,
}
LOGIN_KEYS = tuple(key for key in _FOR_EACH_LOGIN if key != "password_command")
REPLICATION_KEYS = ("replication_user", "replication_password")
PARSERS: dict[str, Callable[[object], object]] = {
    "host": hosts,
    "port": port,
    "socket": path,
    **_FOR_EACH_LOGIN,
    **{f"node_{key}": parser for key, parser in _FOR_EACH_LOGIN.items()},
    **{f"replication_{key}": _FOR_EACH_LOGIN[key] for key in ("user", "password", "password_command")},
    "connect_timeout": seconds,
    "members": switch,
    "read_only": switch,
    "label": label,
    "theme": text,
    "mouse": switch,
    "refresh": seconds,
    "silence": lambda raw: frozenset(code.lower() for code in words(raw)),
}
