"""The configuration tables that a proxy has, from its own definitions of them.

A table is configuration if it is in memory, at runtime and on disk. SQLite itself reads each definition.
"""

import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property

from proxydeck.frozen import frozen
from proxydeck.model.frame import Cell, Table
from proxydeck.model.tables import catalog, job_arguments
from proxydeck.model.tables.columns import COLUMNS, ColumnKind, TableColumn
from proxydeck.model.tables.secrets import mask, token

SELECT = (
    "SELECT name AS table_name, sql AS definition FROM sqlite_master WHERE type = 'table' "
    "AND 'runtime_' || name IN (SELECT name FROM sqlite_master) AND name IN (SELECT name FROM disk.sqlite_master)"
)
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")

_LARGEST = 2**63 - 1
_LITERAL = re.compile(r"(-?[0-9]+(?:\.[0-9]+)?)|'((?:[^']|'')*)'")
# Text in a column of any other name may be a secret.
_HARMLESS = {name for table in COLUMNS.values() for name in table}
_HARMLESS -= {"password", "attributes", "variable_value", *job_arguments.COLUMNS}
_HARMLESS |= {"client_address", "database", "mode", "method", "script", "frontend_entity", "backend_entity"}
_SECRET_NAME = re.compile(r"pass|secret|token", re.IGNORECASE)


@frozen
class TableSchema:
    name: str
    # The CREATE TABLE statement, as the proxy has it.
    definition: str

    @contextmanager
    def scratch_copy(self) -> Iterator[sqlite3.Connection]:
        """A database in this process that has only the table, empty. Raises sqlite3.Error for a bad definition."""
        header = re.match(r"CREATE TABLE (\w+)\s*\(", self.definition)
        if not (NAME.fullmatch(self.name) and header and header[1] == self.name):
            raise sqlite3.DataError("not the definition of a table")
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
            database.execute(self.definition)
            yield database

    @cached_property
    def _described(self) -> list[tuple[str, str, int, str | None, int]]:
        """The name, type, NOT NULL, default and place in the key of each column. Empty if SQL cannot name them all."""
        try:
            with self.scratch_copy() as database:
                described = [row[1:] for row in database.execute(f"PRAGMA table_info({self.name})")]
                if not all(NAME.fullmatch(name) for name, *_ in described):
                    return []
                database.execute(f"SELECT {', '.join(name for name, *_ in described)} FROM {self.name}")
        except (sqlite3.Error, sqlite3.Warning, ValueError):
            return []
        return described

    @cached_property
    def columns(self) -> Mapping[str, TableColumn]:
        return {
            name: TableColumn(
                name,
                ColumnKind.NUMBER if "INT" in kind.upper() else ColumnKind.TEXT,
                _literal(default),
                nullable=not (not_null or place),
                low=-_LARGEST,
                high=_LARGEST,
                secret=not (place or "INT" in kind.upper() or _is_harmless(self.name, name)),
            )
            for name, kind, not_null, default, place in self._described
        }

    @cached_property
    def key(self) -> tuple[str, ...]:
        """The columns that identify a row. Empty if there are none, or if they could not be shown."""
        if catalog.kind_of(self.name) == "mysql_users" and self.columns.keys() >= {*catalog.KEYS["mysql_users"]}:
            return catalog.KEYS["mysql_users"]
        key = tuple(name for name, *_, place in sorted(self._described, key=lambda column: column[-1]) if place)
        return () if any(map(_SECRET_NAME.search, key)) else key


def _is_harmless(table: str, column: str) -> bool:
    return column in _HARMLESS or column == "auto_generated" or (table, column) == ("restapi_routes", "uri")


def _literal(default: str | None) -> Cell:
    """The value of a default, or None if it is NULL or is computed."""
    found = _LITERAL.fullmatch(default or "")
    return found and (found[1] or found[2].replace("''", "'"))


def read_schema(table: Table) -> dict[str, TableSchema]:
    rows = ((row.get("table_name") or "", row.get("definition") or "") for row in table.records())
    return {name: TableSchema(name, definition) for name, definition in sorted(rows)}


def discovered(table: Table) -> dict[str, TableSchema]:
    """The tables beyond those that `catalog` lists, without any whose rows cannot be told apart."""
    return {name: each for name, each in table.parse(read_schema).items() if name not in catalog.KEYS and each.key}


def without_secrets(name: str, table: Table, schemas: Mapping[str, TableSchema]) -> Table:
    """A table of any layer with tokens for its secrets, and for all text that is not known to be harmless."""
    name = catalog.in_memory(name)
    kind = catalog.kind_of(name)
    known = COLUMNS[kind] if name in catalog.KEYS or kind == "mysql_users" else {}
    table = mask(kind, table)
    # Actions move the rows of these two tables by writing them whole, which a token would spoil.
    if name not in schemas or name in ("mysql_servers", "mysql_query_rules"):
        return table
    described = schemas[name].columns if any(column not in known for column in table.columns) else {}
    unknown = [
        c not in known and (described[c].secret if c in described else not _is_harmless(name, c)) for c in table.columns
    ]
    if not any(unknown):
        return table
    rows = (
        tuple(token(cell) if cell and hidden else cell for cell, hidden in zip(row, unknown, strict=True))
        for row in table.rows
    )
    return Table(table.columns, tuple(rows))
