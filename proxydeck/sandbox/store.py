"""The SQLite databases behind one simulated admin port."""

import itertools
import re
import sqlite3
import uuid
import weakref
from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

from proxydeck.errors import StatementError
from proxydeck.model.frame import Cell, Table
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.schema import TableSchema
from proxydeck.sandbox.schema import CONFIGURATION, STATS, TABLES

Values = Mapping[str, str | int | None]
_COLUMN = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_DDL = re.compile(r"(CREATE|ALTER|DROP)\s", re.IGNORECASE)


class Answer(NamedTuple):
    """A result set or, if that has no columns, the number of rows matched."""

    table: Table = Table()
    matched: int = 0


def refusal(text: object) -> StatementError:
    return StatementError(f"ProxySQL Admin Error: {text}")


def _bind(value: str | int | None) -> bytes | None:
    return None if value is None else str(value).encode(errors="surrogateescape")


class Store:
    """The tables of one proxy, under the names that frames use. A dropped table reads as empty and ignores writes."""

    def __init__(self, disk: str = ":memory:") -> None:
        self._shared = f"file:sandbox-{uuid.uuid4().hex}-{{}}?mode=memory&cache=shared"
        self._columns: dict[str, list[str]] = {}
        # The name with its database of every table, and the names of the configuration tables.
        self._places = {name: place for name, (place, _) in TABLES.items()}
        self.configuration = list(CONFIGURATION)
        self._admin = self._open(":memory:", "stats", "monitor")
        self._admin.execute("ATTACH ? AS disk", (disk,))
        self._admin.execute("PRAGMA disk.synchronous = OFF")
        for name, columns in TABLES.values():
            self._admin.execute(f"CREATE TABLE IF NOT EXISTS {name} ({', '.join(columns)})")
        # The stats user's main database is `stats`, with a one-row `global_variables` of its own.
        self._stats = self._open(self._shared.format("stats"), "monitor")
        self._stats.execute(
            "CREATE TEMP TABLE global_variables AS "
            "SELECT 'mysql-max_allowed_packet' AS variable_name, '4194304' AS variable_value"
        )

    def add(self, schema: TableSchema) -> None:
        """Add a configuration table to all three layers, as another version of ProxySQL has it."""
        if schema.name in self.configuration or not schema.columns:
            return
        columns = schema.definition[schema.definition.index("(") :]
        for layer in Layer:
            name = layer.value + schema.name
            self._places[name] = name if layer is Layer.DISK else f"main.{name}"
            self._admin.execute(f"CREATE TABLE IF NOT EXISTS {self._places[name]} {columns}")
        self.configuration.append(schema.name)

    @property
    def names(self) -> list[str]:
        return list(self._places)

    def _open(self, main: str, *attached: str) -> sqlite3.Connection:
        connection = sqlite3.connect(main, uri=True, isolation_level=None, check_same_thread=False)
        weakref.finalize(self, connection.close)
        connection.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
        for name in attached:
            connection.execute(f"ATTACH ? AS {name}", (self._shared.format(name),))
        return connection

    def _cell(self, value: object) -> Cell:
        if isinstance(value, bytes):
            return value.decode(errors="surrogateescape")
        if isinstance(value, float):
            return self._cell(self._admin.execute("SELECT CAST(? AS TEXT)", (value,)).fetchone()[0])
        return None if value is None else str(value)

    def _answer(self, cursor: sqlite3.Cursor) -> Answer:
        rows = tuple(
            tuple([cell if cell is None or type(cell) is str else self._cell(cell) for cell in row])
            for row in cursor.fetchall()
        )
        return Answer(Table(tuple(column[0] for column in cursor.description or ()), rows), max(0, cursor.rowcount))

    def run(self, sql: str, *, read_only: bool, stats_user: bool) -> Answer:
        """Run a client's statement."""
        connection = self._stats if stats_user else self._admin
        locked = read_only or stats_user
        if _DDL.search(sql):
            self._columns.clear()
        try:
            if locked:
                connection.execute("PRAGMA query_only = ON")
            return self._answer(connection.execute(sql))
        except (sqlite3.Error, sqlite3.Warning, UnicodeError) as error:
            raise refusal(error) from None
        finally:
            if locked:
                connection.execute("PRAGMA query_only = OFF")

    def columns(self, name: str) -> list[str]:
        if name not in self._columns:
            database, table = self._places[name].split(".")
            described = self._admin.execute(f"PRAGMA {database}.table_info({table})")
            self._columns[name] = [row[1] for row in described]
        return self._columns[name]

    def read(self, name: str, clause: str = "") -> Table:
        if not self.columns(name):
            return Table()
        return self._answer(self._admin.execute(f"SELECT * FROM {self._places[name]} {clause}")).table

    def delete(self, name: str, where: str = "1", *values: str | int) -> None:
        if self.columns(name):
            self._admin.execute(
                f"DELETE FROM {self._places[name]} WHERE {where.replace('?', 'CAST(? AS TEXT)')}", [*map(_bind, values)]
            )

    def put(self, name: str, rows: Iterable[Values]) -> None:
        """Insert or replace rows. Values for columns that the table lacks are left out."""
        known = self.columns(name)
        for given, alike in itertools.groupby(rows if known else (), key=tuple):
            columns = [column for column in known if column in given]
            names, places = ", ".join(f'"{c}"' for c in columns), ", ".join(["CAST(? AS TEXT)"] * len(columns))
            values = ([_bind(row[column]) for column in columns] for row in alike)
            self._admin.executemany(f"REPLACE INTO {self._places[name]} ({names}) VALUES ({places})", list(values))

    def fill(self, name: str, rows: Iterable[Values]) -> None:
        rows = list(rows)
        self.delete(name)
        self.put(name, rows)

    def adopt(self, name: str, table: Table) -> None:
        """Take a recorded table, with any configuration columns that its version of ProxySQL adds."""
        known = {column.lower() for column in self.columns(name)}
        for column in table.columns if name not in STATS else ():
            if column.lower() not in known and _COLUMN.fullmatch(column):
                self._admin.execute(f'ALTER TABLE {self._places[name]} ADD COLUMN "{column}" VARCHAR')
                self._columns.pop(name, None)
        self.fill(name, table.records())

    def drop(self, name: str) -> None:
        self._admin.execute(f"DROP TABLE {self._places[name]}")
        self._columns.pop(name, None)

    def drop_clients_tables(self) -> None:
        """Drop the tables that clients created in memory, as a restart of ProxySQL does."""
        listed = self._admin.execute("SELECT name FROM main.sqlite_master WHERE type = 'table'").fetchall()
        for (name,) in listed:
            if name not in self._places and not name.startswith("sqlite_"):
                self._admin.execute('DROP TABLE main."{}"'.format(name.replace('"', '""')))
