"""Results on stdout as a table, JSON or TSV, and everything else on stderr. Text from servers is escaped."""

import contextlib
import json
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from enum import Enum, IntEnum
from itertools import chain
from typing import TYPE_CHECKING, Any

from proxydeck.model.address import Address
from proxydeck.model.text import printable

if TYPE_CHECKING:
    from proxydeck.model.sessions import Session

SCHEMA = 1
Document = Mapping[str, Any]


class Format(str, Enum):
    TABLE = "table"
    JSON = "json"
    TSV = "tsv"


class PluginState(IntEnum):
    """The exit code of a Nagios plugin."""

    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


def out(line: str = "") -> None:
    print(printable(line))


def note(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def try_to_note(line: str) -> None:
    """Like `note`, but a closed terminal must not cut a step short or end a recording."""
    with contextlib.suppress(OSError):
        note(line)


def warn(*warnings: object) -> None:
    for warning in warnings:
        note(f"warning: {warning}")


def print_json(document: Document, *, one_line: bool = False) -> None:
    print(json_text(document, one_line=one_line))


def json_text(document: Document, *, one_line: bool = False) -> str:
    return json.dumps(_plain({"schema": SCHEMA, **document}), indent=None if one_line else 2)


def error_record(message: str, exit_code: int) -> Document:
    return {"error": {"message": message, "exit_code": int(exit_code)}}


def keep_reason_record(session: "Session") -> Document:
    """The JSON fields that say why the session keeps its connection."""
    return {
        "why": session.why or None,
        "kind": session.kind,
        "pinned": session.pinned,
        "pinned_by": (session.keep_reason.statement.strip("`") or None) if session.keep_reason else None,
        "transaction_seconds": None if session.transaction_age is None else round(session.transaction_age, 3),
    }


def print_plugin_state(state: PluginState, text: str, performance_data: str = "") -> PluginState:
    # Nagios takes all that follows the first bar as performance data.
    line = f"PROXYDECK {state.name} - {text.replace('|', '/')}"
    out(f"{line} | {performance_data}" if performance_data else line)
    return state


def print_records(form: Format, key: str, records: Sequence[Document], columns: Sequence[str], **more: Any) -> None:
    """Print records. JSON has every field, in a list under `key`, plus `more`. A table and TSV have only `columns`."""
    rows = ([record[column] for column in columns] for record in records)
    if form is Format.JSON:
        print_json({key: records, **more})
    elif form is Format.TSV:
        print_tsv(columns, rows)
    else:
        print_table([column.upper().replace("_", " ") for column in columns], rows)


def print_tsv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows as TSV, with a header line unless `columns` is empty."""
    for cells in chain([columns] if columns else [], rows):
        print("\t".join(_cell(value, "", ("true", "false")) for value in cells))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for line in table_lines(headings, rows):
        print(line)


def table_lines(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """The lines of a table. Numbers are aligned right. No cell is cut short, so that a script can rely on it."""
    rows = list(rows)
    numeric = [any(type(row[index]) in (int, float) for row in rows) for index in range(len(headings))]
    cells = [list(headings), *([_cell(value, "-", ("yes", "no")) for value in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def pad(cell: str, width: int, right: bool) -> str:
        space = " " * (width - _width(cell))
        return space + cell if right else cell + space

    return ["  ".join(map(pad, row, widths, numeric)).rstrip() for row in cells]


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at).astimezone().isoformat(timespec="milliseconds")


@contextlib.contextmanager
def waiting(what: str) -> Iterator[None]:
    """Say what is being waited for, if a person is watching and it takes a while."""
    timer = threading.Timer(0.7, note, [f"{what} ..."])
    timer.daemon = True
    if sys.stderr.isatty():
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _cell(value: object, empty: str, truth: tuple[str, str]) -> str:
    if value is None:
        return empty
    if isinstance(value, bool):
        return truth[not value]
    if isinstance(value, list | tuple) and not isinstance(value, Address):
        return printable(",".join(map(str, value))) or empty
    return printable(str(value))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _plain(value: Any) -> Any:
    if isinstance(value, Address | Enum):
        return _plain(str(value))
    if isinstance(value, str):
        # Bytes that were not UTF-8 become \xNN, which every JSON parser accepts.
        return value if value.isascii() else "".join(printable(c) if "\ud800" <= c <= "\udfff" else c for c in value)
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
