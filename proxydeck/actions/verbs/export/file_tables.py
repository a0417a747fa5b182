"""Checks a file's rows against a proxy's own definition of a table, where proxydeck has none."""

import difflib
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from proxydeck.actions.verbs.export.exported import Exported, FileRow
from proxydeck.actions.verbs.export.reader import check_duplicates
from proxydeck.errors import InputError
from proxydeck.model import quoting
from proxydeck.model.edits import Edit
from proxydeck.model.frame import Cell, Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import columns
from proxydeck.model.tables.columns import ColumnKind
from proxydeck.model.tables.schema import TableSchema
from proxydeck.model.tables.secrets import HIDDEN


def check_absent_table(proxy: Proxy, table: str, file: Exported) -> None:
    """Raise InputError for a table that the proxy lacks, unless it is empty and so asks for nothing, and is no typo."""
    names = [name for module in proxy.modules.values() if not module.prefix for name in proxy.tables_of(module)]
    close = [name for name in names if name.endswith(f"_{table}")] or difflib.get_close_matches(table, names, 1, 0.88)
    if table.startswith("pgsql_"):
        close = [name for name in close if name.startswith("pgsql_")]
    if file.tables[table] or close:
        advice = f"Did you mean {close[0]}?" if close else "Correct the name, or delete its rows."
        cause = f"{proxy.address} (ProxySQL {proxy.version}) has no table {table!r}"
        raise InputError(f"{file.places[table]}: {cause}. {advice}")


def checked_rows(schema: TableSchema, rows: Iterable[FileRow]) -> list[FileRow]:
    """The rows, spelled as the proxy would store them. Raises InputError with the line of a mistake."""
    checked = [_checked(schema, row) for row in rows]
    check_duplicates(schema.name, checked, [schema.key], columns.defaults(schema.name, schema.columns))
    return checked


def _checked(schema: TableSchema, row: FileRow) -> FileRow:
    cells: dict[str, Cell] = {}
    left_out = set()
    for typed, text in row.cells.items():
        try:
            column = columns.find_column(schema.name, typed, schema.columns)
            if column.name in cells:
                raise InputError(f"{column.name} is given twice. Delete one.")
            if typed in row.left_out and (column.name in schema.key or column.kind is ColumnKind.NUMBER):
                raise InputError(f"{column.name} is no secret, so it cannot be left out. Give its value.")
            if column.secret and text == HIDDEN:
                raise InputError(f"{column.name} is only the stars that hide one. Give the real one.")
            text = {"true": "1", "false": "0"}.get(text or "", text) if column.kind is ColumnKind.NUMBER else text
            cells[column.name] = None if typed in row.left_out else column.parse(text)
        except InputError as error:
            raise row.mistake(typed, error) from None
        left_out |= {column.name} if typed in row.left_out else set()
    for name in (name for name in schema.key if name not in cells and schema.columns[name].required):
        raise row.mistake("", f"in this row of {schema.name}, {name} is missing.")
    return replace(row, cells=cells, left_out=frozenset(left_out))


def try_edits(
    schema: TableSchema, stored: Sequence[Record], edits: Iterable[Edit], origins: Mapping[object, FileRow]
) -> None:
    """Make the edits on a scratch copy of the table, so that its constraints object before anything is changed.

    `origins` has the file's row for the `row_id` of each edit that writes one.
    """
    with schema.scratch_copy() as database:
        # The stored rows have tokens in place of secrets, which a check might refuse.
        database.execute("PRAGMA ignore_check_constraints = ON")
        for row in stored:
            database.execute(quoting.insert(schema.name, [row]))
        database.execute("PRAGMA ignore_check_constraints = OFF")
        for edit in edits:
            try:
                database.execute(edit.statement().sql.replace("INSERT OR IGNORE", "INSERT", 1))
            except sqlite3.Error as error:
                raise origins[edit.row_id].mistake("", f"{schema.name} does not take this row: {error}.") from None
