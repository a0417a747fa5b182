"""Values as SQL text for the admin port, which speaks SQLite and takes no bound parameters."""

import re
from collections.abc import Iterable, Mapping, Sequence

from proxydeck.errors import InputError

# A backslash is literal here. At the end it would hide the closing quote if the SQL were pasted into mysql.
_PLAIN = re.compile(r"[A-Za-z0-9 _.,:;=/@()\[\]^$*+?!|\\-]*(?<!\\)")
# ProxySQL acts on these words wherever they stand in a statement, literals included.
_TRIGGERS = re.compile(
    r"stats_|runtime_|mysql_server|global_variables|(?<!show_)processlist|show |  |/\*|--", re.IGNORECASE
)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

Value = str | int | None


def literal(value: Value) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, int):
        return str(int(value))
    if "\0" in value:
        raise InputError("ProxySQL cuts text short at a NUL character. Remove it from the value.")
    if _PLAIN.fullmatch(value) and not _TRIGGERS.search(value):
        return f"'{value}'"
    return f"CAST(X'{value.encode(errors='surrogateescape').hex()}' AS TEXT)"


def identifier(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(f"{name!r} is not a column name.")
    return name


def on_node(name: str) -> str:
    """Any name as an identifier in a statement for a node."""
    return "`{}`".format(name.replace("`", "``"))


def text_on_node(text: str) -> str:
    """Any text as a literal for a node, in a session whose sql_mode lacks NO_BACKSLASH_ESCAPES."""
    return "'{}'".format(text.replace("\\", "\\\\").replace("'", "''"))


def row(values: Iterable[Value]) -> str:
    return f"({', '.join(map(literal, values))})"


def insert(table: str, rows: Iterable[Mapping[str, Value]], verb: str = "REPLACE") -> str:
    """One statement that writes all the rows, so the change is atomic. The rows must have the same columns."""
    rows = list(rows)
    columns = list(rows[0])
    values = ", ".join(row(record[column] for column in columns) for record in rows)
    return f"{verb} INTO {table} ({', '.join(map(identifier, columns))}) VALUES {values}"


def matching(key: Mapping[str, Value]) -> str:
    return " AND ".join(f"{identifier(column)}={literal(value)}" for column, value in key.items())


def update(table: str, values: Mapping[str, Value], key: Mapping[str, Value]) -> str:
    assignments = ", ".join(f"{identifier(column)}={literal(value)}" for column, value in values.items())
    return f"UPDATE {table} SET {assignments} WHERE {matching(key)}"


def only_if(sql: str, condition: str) -> str:
    """A statement from `insert`, or an UPDATE or DELETE with a WHERE, made to do nothing unless `condition` is true."""
    if sql.startswith(("UPDATE", "DELETE")):
        return f"{sql} AND {condition}"
    target, _, values = sql.partition(") VALUES ")
    return f"{target}) SELECT * FROM (VALUES {values}) WHERE {condition}"


def has_row(table: str, key: Mapping[str, Value], cells: Mapping[str, str | None]) -> str:
    """An SQL condition: the row exists and has those cells, compared as text."""
    same = (f"CAST({identifier(column)} AS TEXT) IS {literal(cell)}" for column, cell in cells.items())
    return f"EXISTS (SELECT 1 FROM {table} WHERE {' AND '.join([matching(key), *same])})"


def table_is(table: str, rows: Sequence[Mapping[str, str | None]]) -> str:
    """The condition that a table has those rows and no other."""
    counted = f"(SELECT COUNT(*) FROM {table}) = {len(rows)}"
    if not rows:
        return counted
    columns = list(rows[0])
    values = ", ".join(row(record.get(column) for column in columns) for record in rows)
    as_text = ", ".join(f"CAST({identifier(column)} AS TEXT)" for column in columns)
    return f"{counted} AND NOT EXISTS (SELECT * FROM (VALUES {values}) EXCEPT SELECT {as_text} FROM {table})"
