"""`proxydeck config`: the settings in force, and where each came from."""

from collections.abc import Mapping

from proxydeck.commands.support.options import ConnectionOptions, FormatOption
from proxydeck.commands.support.output import Document, Format, note, print_records
from proxydeck.errors import InputError
from proxydeck.settings.merge import problems
from proxydeck.settings.parsing import DEFAULT, LOGIN_KEYS, REPLICATION_KEYS, Source
from proxydeck.settings.passwords import Command, Prompt
from proxydeck.settings.values import SslMode

ORDER = (
    "profile",
    "proxies",
    *LOGIN_KEYS,
    *(f"node_{key}" for key in LOGIN_KEYS),
    *REPLICATION_KEYS,
    "node_map",
    "members",
    "connect_timeout",
    "read_only",
    "label",
    "theme",
    "mouse",
    "refresh",
    "keys",
    "silence",
)
MASK = "********"


def config(resolve: ConnectionOptions, form: FormatOption = Format.TABLE) -> None:
    """Show the settings in force and where each came from. Connects to nothing."""
    values, remarks = resolve.values, resolve.remarks
    records = [_record(values, name, form) for name in ORDER]
    if form is Format.TABLE:
        records = [row for row in records if row["value"] is not None or row["name"] in ("password", "node_user")]
    more = {"file": str(resolve.profiles.path), "notes": remarks.notes, "warnings": remarks.warnings}
    print_records(form, "settings", records, ("name", "value", "origin"), **more)
    if form is not Format.JSON:
        for kind, lines in (("Note", remarks.notes), ("Warning", remarks.warnings)):
            for line in lines:
                note(f"{kind}: {line}")
    if found := problems(values):
        raise InputError(" ".join(found))


def _record(values: Source, name: str, form: Format) -> Document:
    value = values.value(name)
    shown = _masked(value) if name.endswith("password") else _plain(value, form)
    return {"name": name, "value": shown, "origin": values[name].origin if name in values else DEFAULT}


def _masked(password: str | Prompt | Command | None) -> str | None:
    if isinstance(password, Command):
        return f"(printed by {password.words[0]})"
    if isinstance(password, Prompt):
        return "(asked at the terminal)"
    return None if password is None else MASK


def _plain(value: object, form: Format) -> object:
    if isinstance(value, SslMode):
        return value.value
    if isinstance(value, frozenset):
        return sorted(value)
    if form is not Format.JSON and isinstance(value, Mapping):
        return " ".join(f"{key}={item}" for key, item in value.items())
    # A number is returned as text, because a table would right-align the whole column for it.
    return f"{value:g}" if form is not Format.JSON and isinstance(value, float) else value
