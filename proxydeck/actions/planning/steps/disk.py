"""The step that writes an action's own rows to disk, and its statements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from proxydeck.actions.planning.plan import Step
from proxydeck.model import quoting
from proxydeck.model.edits import Edit, Statement
from proxydeck.model.frame import Record
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.secrets import has_token


class DiskWrite(NamedTuple):
    sql: str
    # True while the rows are as they were read, so that a SAVE by somebody else is not overwritten.
    condition: str


@dataclass(frozen=True)
class SaveOwn(Step):
    title = "Write this action's changes to disk"
    resumes = True
    # The plan's `lasting` and `disk_only`, and the edits to disk that it expects them to need. The step works those out
    # again from what it reads.
    own: tuple[Edit, ...]
    disk_only: tuple[Edit, ...]
    edits: tuple[Edit, ...]

    @property
    def statements(self) -> Sequence[Statement]:
        return [
            Statement.plain(proxy, write.sql)
            for proxy in dict.fromkeys(edit.proxy for edit in self.edits)
            for write in disk_writes([edit for edit in self.edits if edit.proxy == proxy])
        ]


def disk_writes(edits: Sequence[Edit]) -> Iterator[DiskWrite]:
    """The statements that make one proxy's edits on disk: one that writes a table's rows, and one that deletes."""
    tables: dict[tuple[int, str], list[Edit]] = {}
    for edit in edits:
        tables.setdefault((_turn(edit), edit.table), []).append(edit)
    for turn in sorted(tables):
        if written := [edit for edit in tables[turn] if edit.after]:
            yield _replacement(written)
    for turn in sorted(tables, reverse=True):
        if deleted := [edit for edit in tables[turn] if edit.after is None]:
            keys = ", ".join(quoting.row(edit.key[column] for column in deleted[0].key) for edit in deleted)
            where = f"({_as_text(list(deleted[0].key))}) IN (VALUES {keys})"
            yield DiskWrite(f"DELETE FROM {Layer.DISK.value}{turn[1]} WHERE {where}", "1")


def _turn(edit: Edit) -> int:
    """The admin port has no transactions, so the order must keep disk fit to start from after each statement.

    The monitor's settings come first, then the definitions, their servers, and what points at those. The other
    variables come last, because they may switch on something that needs its tables.
    """
    if edit.module.prefix:
        return -1 if "-monitor_" in (edit.key["variable_name"] or "") else 3
    if edit.table in catalog.DEFINITIONS:
        return 0
    return 1 if edit.table.endswith("_servers") else 2


def _replacement(edits: Sequence[Edit]) -> DiskWrite:
    table, columns = Layer.DISK.value + edits[0].table, list(edits[0].after or ())
    rows = ", ".join(f"({', '.join(_value(edit, column) for column in columns)})" for edit in edits)
    sql = f"REPLACE INTO {table} ({', '.join(map(quoting.identifier, columns))}) VALUES {rows}"
    old = [edit.before for edit in edits if edit.before]
    known = [column for column in columns if not any(has_token(row.get(column)) for row in old)]
    sources = [_source(edit) for edit in edits if any(map(has_token, edit.changes.values()))]
    in_memory = _has_rows(f"main.{edits[0].table}", list(_source(edits[0])), sources)
    return DiskWrite(sql, f"{_has_rows(table, known, old)} AND {in_memory}")


def _has_rows(table: str, columns: Sequence[str], rows: Sequence[Record]) -> str:
    if not rows:
        return "1"
    values = ", ".join(quoting.row(map(row.get, columns)) for row in rows)
    return f"NOT EXISTS (SELECT * FROM (VALUES {values}) EXCEPT SELECT {_as_text(columns)} FROM {table})"


def _source(edit: Edit) -> Record:
    """What identifies the row of memory that has the edit's secrets. A user may be one row there, or two."""
    return {"username": edit.key["username"]} if catalog.kind_of(edit.table) in catalog.USERS.tables else edit.key


def _value(edit: Edit, column: str) -> str:
    """A cell as SQL. A secret is known only by its token, so the proxy copies it from a row of its own."""
    cell = (edit.after or {}).get(column)
    if not has_token(cell):
        return quoting.literal(cell)
    if (edit.before or {}).get(column) == cell:
        return f"(SELECT {column} FROM {Layer.DISK.value}{edit.table} WHERE {quoting.matching(edit.key)})"
    rows = f"main.{edit.table} WHERE {quoting.matching(_source(edit))}"
    return f"(SELECT {column} FROM {rows} ORDER BY {quoting.matching(edit.key)} DESC)"


def _as_text(columns: Sequence[str]) -> str:
    return ", ".join(f"CAST({quoting.identifier(column)} AS TEXT)" for column in columns)
