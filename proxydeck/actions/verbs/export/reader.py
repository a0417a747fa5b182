"""Reads the file that `export` writes, or one typed by hand. It finds the mistakes that no proxy is needed to find.

docs/export.md describes the format. Unlike a snapshot a file may hold secrets in clear, so no value is in any repr.
"""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field, replace
from functools import lru_cache, partial
from pathlib import Path

from proxydeck.errors import InputError
from proxydeck.frozen import frozen
from proxydeck.model.frame import Cell, Record
from proxydeck.model.normalise import is_host_variable, is_text_variable, why_rule_is_dropped
from proxydeck.model.tables import catalog, columns
from proxydeck.model.tables.columns import COLUMNS, LARGEST, USERS, VARIABLES_TABLE, ColumnKind, TableColumn
from proxydeck.model.tables.secrets import HIDDEN, is_secret_variable
from proxydeck.model.text import listing
from proxydeck.settings.files import TomlFile

FORMAT = 2
# Every empty frozenset is an object of its own, which is too much for 100,000 rows.
_NOTHING = frozenset[str]()
_LARGEST_MB = 64
_SECTIONS = ("format", "variables", "host_variables")
_LEFT_OUT, _NULL = {"left_out": True}, {"null": True}
# The column of each table that must not be empty.
_NAMES = {"mysql_servers": "hostname", USERS: "username"}
_SURROGATE = re.compile("[\ud800-\udfff]")


@frozen(slots=True)
class FileRow:
    """A table's row. The variables are one row too, with a cell for each."""

    cells: Record = field(repr=False)
    # The names of the secrets that the file does not have.
    left_out: frozenset[str]
    # The file, the keys that lead to the row, and each cell's name as it is spelled there.
    source: TomlFile = field(repr=False, compare=False)
    keys: tuple[str | int, ...]
    spellings: Mapping[str, str]

    def place(self, name: str = "") -> str:
        """FILE:LINE of a cell, or of the row if it has no such cell. That is costly to find."""
        cell = [self.spellings[name]] if name and name in self.spellings else []
        return self.source.where(*self.keys, *cell)

    def mistake(self, name: str, cause: object) -> InputError:
        return InputError(f"{self.place(name)}: {cause}")


@frozen
class Exported:
    # A table that the file does not mention is not here, which is different from an empty one.
    tables: Mapping[str, Sequence[FileRow]]
    variables: FileRow
    source: TomlFile = field(repr=False, compare=False)


def read_export(path: Path) -> Exported:
    """Raises InputError, with the line and the cause."""
    file = TomlFile(path, _LARGEST_MB)
    _check_format(file)
    # Which tables there are is known only once a proxy has been read.
    names = dict.fromkeys((*catalog.KEYS, *file.table))
    tables = {name: _rows(file, name) for name in names if name in file.table and name not in _SECTIONS}
    variables = _variables(file, "variables")
    # These are checked too, though they are only for a person to read.
    _variables(file, "host_variables")
    for name in variables.cells:
        if "-" not in name:
            raise variables.mistake(name, f"{name!r} is not a variable. Their names begin like mysql- or admin-.")
        if is_host_variable(name):
            cause = f"{name} belongs to one host, so it is never applied. Move it to [host_variables]."
            raise variables.mistake(name, cause)
    return Exported(tables, variables, file)


def _check_format(file: TomlFile) -> None:
    version = file.table.get("format")
    if type(version) is int and 1 <= version <= FORMAT:
        return
    where = file.where("format")
    if version is None:
        raise InputError(
            f"{where}: the file does not begin with `format = {FORMAT}`. "
            "Add that line above the first table, or give a file that `proxydeck export` wrote."
        )
    if type(version) is not int or version < 1:
        raise InputError(f"{where}: format must be a version number, with no quotes. Write `format = {FORMAT}`.")
    raise InputError(f"{where}: the file has format {version}, and this proxydeck reads {FORMAT}. Upgrade proxydeck.")


def _variables(file: TomlFile, section: str) -> FileRow:
    values = file.table.get(section, {})
    if not isinstance(values, dict):
        raise InputError(f"{file.where(section)}: write [{section}] once, with a line `name = value` for each.")

    def parse(name: str, value: object) -> tuple[str, Cell]:
        text = _text(name, value, only_text=is_text_variable(name) or is_secret_variable(name))
        return name, None if value == _LEFT_OUT else TableColumn(name).parse(text)

    return _cells(file, (section,), values, parse)


def _rows(file: TomlFile, table: str) -> list[FileRow]:
    given = file.table.pop(table)
    if "-" in table or table == VARIABLES_TABLE:
        raise InputError(f"{file.where(table)}: there is no table {table!r}. A variable goes under [variables].")
    if not isinstance(given, list) or not all(isinstance(values, dict) for values in given):
        if close := difflib.get_close_matches(table, _SECTIONS, 1, 0.8):
            raise InputError(f"{file.where(table)}: there is no table {table!r}. Did you mean {close[0]}?")
        raise InputError(f"{file.where(table)}: begin each row with [[{table}]], in double brackets.")
    parse = partial(_cell, table) if table in catalog.KEYS else _cell_as_typed
    # Most values occur in many rows. They are then checked once, and kept once.
    parse_again = lru_cache(maxsize=1024, typed=True)(parse)

    def parse_once(name: str, value: object) -> tuple[str, Cell]:
        return parse_again(name, value) if isinstance(value, str | int) else parse(name, value)

    # Each row gives up the parser's form of itself, so that a large table is not held twice.
    given.reverse()
    rows = [_row(table, _cells(file, (table, index), given.pop(), parse_once)) for index in range(len(given))]
    if table in catalog.KEYS:
        check_duplicates(table, rows, _unique_columns(table), columns.defaults(table))
    return rows


def _row(table: str, row: FileRow) -> FileRow:
    if catalog.kind_of(table) == USERS and "password" not in map(str.lower, row.cells):
        # An account with no password is made only for those who ask for it, with password = "".
        row = replace(row, cells={**row.cells, "password": None}, left_out=row.left_out | {"password"})
    if table not in catalog.KEYS:
        return row
    for name in row.left_out.intersection(COLUMNS[table]):
        column = COLUMNS[table][name]
        if column.kind is ColumnKind.NUMBER or column.required or table in catalog.SERVERS.tables:
            raise row.mistake(name, f"{name} is no secret, so it cannot be left out. Give its value.")
    whole = {**columns.defaults(table), **row.cells}
    for problem in columns.row_problems(table, whole):
        # A column that seems to be missing has more likely been misspelled.
        check_columns(table, row, tuple(COLUMNS[table]))
        raise row.mistake("", f"in this row of {table}, {problem}")
    if table == "mysql_query_rules" and whole["active"] == "1" and (reason := why_rule_is_dropped(whole)):
        raise row.mistake("client_addr", f"ProxySQL would drop rule {whole['rule_id']}: {reason}.")
    if table in _NAMES and whole.get(_NAMES[table]) == "":
        raise row.mistake(_NAMES[table], f"{_NAMES[table]} is empty. Give one, or delete the row.")
    return row


def check_columns(table: str, row: FileRow, present: tuple[str, ...]) -> None:
    for name in (name for name in row.cells if name not in present):
        try:
            columns.column(table, name, present)
        except InputError as error:
            raise row.mistake(name, error) from None


def _cell(table: str, name: str, value: object) -> tuple[str, Cell]:
    column = _column(table, name)
    text = _text(column.name, value, only_text=column.kind is not ColumnKind.NUMBER and column.name in COLUMNS[table])
    if column.secret and text == HIDDEN:
        raise InputError(f"{column.name} is only the stars that hide one. Give the real one, or delete the line.")
    return column.name, None if value == _LEFT_OUT else column.parse(text)


def _cell_as_typed(name: str, value: object) -> tuple[str, Cell]:
    return name, _text(name, value, only_text=name == "password")


@lru_cache(maxsize=256)
def _column(table: str, name: str) -> TableColumn:
    # A newer ProxySQL may have the column, so a name that is not known here is checked when the proxy has been read.
    is_known = name.lower().replace("-", "_") in map(str.lower, COLUMNS[table])
    column = columns.column(table, name, () if is_known else (name,))
    # The ids of rules go below -1, as proxydeck's own do.
    return column._replace(low=-LARGEST) if column.name == "rule_id" else column


def _cells(
    file: TomlFile,
    keys: tuple[str | int, ...],
    values: Mapping[str, object],
    parse: Callable[[str, object], tuple[str, Cell]],
) -> FileRow:
    """`parse` gives a name in its usual spelling, and its value or, for NULL and a secret left out, None."""
    cells: dict[str, Cell] = {}
    left_out = _NOTHING
    for typed, value in values.items():
        try:
            name, cell = parse(typed, value)
        except InputError as error:
            raise InputError(f"{file.where(*keys, typed)}: {error}") from None
        if name in cells:
            raise InputError(f"{file.where(*keys, typed)}: {name} is given twice. Delete one.")
        cells[name] = cell
        if value == _LEFT_OUT:
            left_out |= {name}
    return FileRow(cells, left_out, file, keys, _spellings(tuple(cells), tuple(values)))


@lru_cache(maxsize=256)
def _spellings(names: tuple[str, ...], typed: tuple[str, ...]) -> Mapping[str, str]:
    """Most rows of a table have the same columns, and share this."""
    return dict(zip(names, typed, strict=True))


def _text(name: str, value: object, *, only_text: bool) -> str | None:
    """A value as ProxySQL stores it, or None if it is NULL or left out. No message repeats it: it may be a secret."""
    if value in (_LEFT_OUT, _NULL):
        return None
    if isinstance(value, dict) and list(value) == ["hex"]:
        try:
            return bytes.fromhex(value["hex"]).decode(errors="surrogateescape")
        except (TypeError, ValueError):
            raise InputError(f"the hex of {name} must be pairs of hexadecimal digits, in quotes.") from None
    if isinstance(value, str):
        if _SURROGATE.search(value):
            raise InputError(f"{name} is not valid UTF-8. Save the file as UTF-8.")
        return value
    if only_text or not isinstance(value, int):
        raise InputError(f"{name} must be text in quotes{'' if only_text else ', a whole number, true or false'}.")
    return str(value).lower()


def _unique_columns(table: str) -> list[tuple[str, ...]]:
    """The sets of columns in which no two rows of a table may be equal."""
    if table == USERS:
        return [("username", "frontend"), ("username", "backend")]
    return [catalog.KEYS[table], *((name,) for name, column in COLUMNS[table].items() if column.unique)]


def check_duplicates(table: str, rows: Sequence[FileRow], unique: Iterable[tuple[str, ...]], defaults: Record) -> None:
    for names in unique:
        seen: dict[tuple[Cell, ...], FileRow] = {}
        for row in rows:
            whole = {**defaults, **row.cells}
            first = seen.setdefault(tuple(whole[name] for name in names), row)
            if first is not row:
                same = listing(f"{name} {whole[name]}" for name in names)
                raise row.mistake("", f"{table} already has a row with {same}, at {first.place()}. Delete one.")
