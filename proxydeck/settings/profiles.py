"""config.toml: settings for every connection, and named profiles."""

import os
from collections.abc import Callable, Iterator
from dataclasses import field
from pathlib import Path
from typing import Any

from proxydeck.errors import InputError
from proxydeck.frozen import frozen
from proxydeck.model.address import parse_address
from proxydeck.settings.files import Remarks, TomlFile
from proxydeck.settings.merge import ADDRESS_KEYS
from proxydeck.settings.parsing import PARSERS, Setting, Source, checked, hosts, path, suggest, text, words
from proxydeck.settings.values import ADMIN_PORT, NODE_PORT

VERSION = 1
FILE_KEYS = ("version", "default_profile", "profiles")
PROFILE_KEYS = ("proxies", "node_map", "keys", *(key for key in PARSERS if key not in ADDRESS_KEYS))

Keys = tuple[str, ...]


@frozen
class Profiles:
    path: Path
    shared: Source = field(default_factory=Source)
    named: dict[str, Source] = field(default_factory=dict)
    default: Setting | None = None

    def pick(self, name: Setting) -> Source:
        """The profile, with its own name as a value."""
        wanted = name.value.strip().casefold()
        for known, source in self.named.items():
            if known.casefold() == wanted:
                return Source(source, profile=Setting(known, name.origin))
        hint = suggest(wanted, self.named) if self.named else "Add it there as a [profiles.NAME] table."
        raise InputError(f"{name.origin}: there is no profile {name.value!r} in {self.path}. {hint}")


def read_profiles(location: Path, remarks: Remarks) -> Profiles:
    """Read config.toml. A file that exists but cannot be read is an error, since it may ask for read-only mode."""
    try:
        location.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return Profiles(location)
    except OSError:
        pass  # Reading it names the cause.
    file = TomlFile(location)
    _check_version(file)
    top = {key: (at, raw) for key, at, raw in _items(file, (), file.table, (*FILE_KEYS, *PROFILE_KEYS))}
    named = _named(file, *top["profiles"], remarks) if "profiles" in top else {}
    default = next((Setting(name, str(location)) for name in named if name.casefold() == "default"), None)
    if "default_profile" in top:
        at, raw = top["default_profile"]
        default = Setting(checked(file.where(*at), text, raw), file.where(*at))
    shared = _source(file, [(key, at, raw) for key, (at, raw) in top.items() if key not in FILE_KEYS], remarks)
    return Profiles(location, shared, named, default)


def _check_version(file: TomlFile) -> None:
    """Check the version. This comes before any other key, since a newer file may have keys that are unknown here."""
    for key, version in file.table.items():
        if key.lower() != "version" or str(version) == str(VERSION):
            continue
        if str(version).isdecimal() and int(version) > VERSION:
            raise InputError(
                f"{file.where(key)}: the file is version {version}, and this proxydeck reads version {VERSION}. "
                "Upgrade proxydeck."
            )
        raise InputError(f"{file.where(key)}: write version = {VERSION}.")


def _table(file: TomlFile, at: Keys, raw: object) -> dict[str, Any]:
    if not isinstance(raw, dict):
        raise InputError(f"{file.where(*at)}: a table is expected here, such as [profiles.prod] or [keys].")
    return raw


def _items(file: TomlFile, at: Keys, raw: object, known: Keys) -> Iterator[tuple[str, Keys, Any]]:
    """Each key in its usual spelling, its place, and its value."""
    seen = set()
    for written, value in _table(file, at, raw).items():
        key, where = written.strip().lower().replace("-", "_"), file.where(*at, written)
        if key in FILE_KEYS and key not in known:
            raise InputError(f"{where}: {key} belongs at the top of the file. Move it above the first [table].")
        if key not in known:
            hint = 'Write proxies = ["host:port"].' if key in (*ADDRESS_KEYS, "hosts") else suggest(key, known)
            raise InputError(f"{where}: unknown key {written!r}. {hint}")
        if key.removesuffix("_command") in seen:
            raise InputError(f"{where}: the {key.removesuffix('_command')} is given twice. Keep one.")
        seen.add(key.removesuffix("_command"))
        yield key, (*at, written), value


def _named(file: TomlFile, at: Keys, raw: object, remarks: Remarks) -> dict[str, Source]:
    named: dict[str, Source] = {}
    for name, table in _table(file, at, raw).items():
        where = file.where(*at, name)
        if checked(where, text, name).casefold() in map(str.casefold, named):
            raise InputError(
                f"{where}: two profiles are called {name!r}, if upper and lower case are ignored. Rename one."
            )
        named[name.strip()] = _source(file, list(_items(file, (*at, name), table, PROFILE_KEYS)), remarks)
    return named


def _source(file: TomlFile, items: list[tuple[str, Keys, Any]], remarks: Remarks) -> Source:
    source = Source()
    for key, at, raw in items:
        where = file.where(*at)
        if key == "proxies":
            # The port is filled in here, so that a weaker source's port cannot move a profile's proxies.
            found = tuple((host, ADMIN_PORT if port is None else port) for host, port in checked(where, hosts, raw))
            source["host"] = Setting(found, where)
        elif key in TABLES:
            source[key] = Setting(_pairs(file, at, raw, TABLES[key]), where)
        elif PARSERS[key] is path:
            source.put(key, str(file.path.parent / os.path.expanduser(checked(where, text, raw))), where)
        else:
            source.put(key, raw, where)
        _check_permissions(file.path, key, where, remarks)
    return source


def _check_permissions(location: Path, key: str, where: str, remarks: Remarks) -> None:
    if key.endswith("password"):
        remarks.check_password_file(location)
    if key.endswith("_command") and location.stat().st_mode & 0o002:
        raise InputError(f"{where}: every user can change this file, and so this command. Run: chmod 600 {location}")


def _pairs(file: TomlFile, at: Keys, raw: object, read: Callable[[str, object], tuple[Any, Any]]) -> dict[Any, Any]:
    pairs = {}
    for written, value in _table(file, at, raw).items():
        where = file.where(*at, written)
        key, value = checked(where, read, written, value)
        if key in pairs:
            raise InputError(f"{where}: {key} is given twice. Keep one.")
        pairs[key] = value
    return pairs


def _mapped_node(node: str, target: object) -> tuple[Any, Any]:
    if not isinstance(target, str):
        raise InputError('write both addresses in quotes: "db1:3306" = "127.0.0.1:13306". Settings go above the table.')
    return parse_address(node, NODE_PORT), parse_address(target, NODE_PORT)


def _bound_action(action: str, keys: object) -> tuple[Any, Any]:
    name = text(action).lower().replace("-", "_")
    if name == "read_only" or not isinstance(keys, str | list):
        raise InputError('write an action and its keys, such as quit = "q". Settings go above the table.')
    return name, ",".join(words(keys))


TABLES = {"node_map": _mapped_node, "keys": _bound_action}
