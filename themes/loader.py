"""Themes: a style for each named part of the screen, from a built-in file or the user's own."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rich.errors import StyleSyntaxError
from rich.style import Style

from proxydeck.errors import InputError
from proxydeck.settings.files import TomlFile
from proxydeck.settings.parsing import suggest
from proxydeck.storage import config_folder

VERSION = 1
BUILT_IN = ("dark", "light", "high-contrast", "colour-blind", "16-colour")
PARTS = ("text", "muted", "heading", "rule", "accent", "bar", "selected", "sql")
ROLES = ("writer", "standby", "reader", "offline", "failing", "missing")
SEVERITIES = ("good", "info", "warning", "critical")
NAMES = (*PARTS, *ROLES, *SEVERITIES)
_KEYS = ("version", "extends", "styles")


class ThemeFile(NamedTuple):
    name: str
    # One for each of NAMES.
    styles: Mapping[str, Style]


def user_folder() -> Path:
    return config_folder(os.environ, Path.home()) / "themes"


def available() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *_user_files()]))


def load(name: str) -> ThemeFile:
    """A user's file wins over the built-in theme of the same name."""
    name = name.strip().lower()
    if path := _user_files().get(name):
        return ThemeFile(name, _read(path, "dark"))
    name = name.replace("color", "colour")
    if name not in BUILT_IN:
        raise InputError(f"There is no theme {name!r}. {suggest(name, available())} Your own go in {user_folder()}.")
    return ThemeFile(name, _built_in(name))


def next_after(name: str) -> tuple[ThemeFile, InputError | None]:
    """The next theme that can be read, and the error of a broken one that was passed over."""
    names, problem = available(), None
    start = names.index(name) + 1 if name in names else 0
    for candidate in names[start:] + names[:start]:
        try:
            return load(candidate), problem
        except InputError as error:
            problem = error
    assert problem
    raise problem


def _user_files() -> dict[str, Path]:
    try:
        return {path.stem.lower(): path for path in sorted(user_folder().iterdir()) if path.suffix.lower() == ".toml"}
    except OSError:
        return {}


def _built_in(name: str) -> dict[str, Style]:
    return _read(Path(__file__).with_name(f"{name}.toml"), None)


def _read(path: Path, base: str | None) -> dict[str, Style]:
    file = TomlFile(path)
    version = file.table.get("version")
    if type(version) is int and version > VERSION:
        raise InputError(
            f"{file.where('version')}: the theme is version {version}, and this proxydeck reads version {VERSION}. "
            "Upgrade proxydeck."
        )
    if type(version) is not int or version != VERSION:
        raise InputError(f"{file.where('version')}: write version = {VERSION} at the top.")
    for key in file.table:
        if key not in _KEYS:
            hint = "Styles go under [styles]." if key in NAMES else suggest(key, _KEYS)
            raise InputError(f"{file.where(key)}: unknown key {key!r}. {hint}")
    base = file.table.get("extends", base)
    if base is not None and base not in BUILT_IN:
        raise InputError(f"{file.where('extends')}: only a built-in theme can be extended: {', '.join(BUILT_IN)}.")
    styles = file.table.get("styles", {})
    if not isinstance(styles, dict):
        raise InputError(f"{file.where('styles')}: a [styles] table is expected here.")
    own = {name: _style(file.where("styles", name), name, value) for name, value in styles.items()}
    return {**(_built_in(base) if base else {}), **own}


def _style(where: str, name: str, value: object) -> Style:
    if name not in NAMES:
        raise InputError(f"{where}: nothing on screen is called {name!r}. {suggest(name, NAMES)}")
    try:
        style = Style.parse(value) if isinstance(value, str) else None
    except StyleSyntaxError:
        style = None
    if style is None or style.link or style.blink or style.blink2 or style.conceal:
        raise InputError(f'{where}: {value!r} is not a style. Write one such as "bold #ff8800" or "white on blue".')
    return style
