"""The checks of a file that need a proxy: whether it would take the variables, the rows and the rules."""

import difflib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from proxydeck.actions.verbs.export.reader import Exported, FileRow, check_duplicates
from proxydeck.errors import InputError
from proxydeck.model import quoting, variables
from proxydeck.model.edits import Edit
from proxydeck.model.frame import Cell, Record
from proxydeck.model.normalise import is_ignored
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import columns
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES, USERS, ColumnKind
from proxydeck.model.tables.schema import TableSchema
from proxydeck.model.tables.secrets import HIDDEN, is_secret_variable, variable_token
from proxydeck.model.text import number, some
from proxydeck.model.variables import RANGES
from proxydeck.rules import rule_checks
from proxydeck.rules.chain import Router
from proxydeck.rules.dead_rules import dead_rules


def checked_values(proxy: Proxy, given: FileRow) -> dict[str, str]:
    """The file's values as ProxySQL spells them. Raises InputError with the line of a mistake."""
    running = proxy.variables()
    ignored = {*not_emptied(proxy, given), *without_pgsql(proxy, given)}
    if unknown := [name for name in given.cells if name not in running and name not in ignored]:
        close = difflib.get_close_matches(unknown[0], running, 1, cutoff=0.85)
        advice = f"Did you mean {close[0]}?" if close else "Correct the name, or delete the line."
        more = f" It also lacks {some(unknown[1:], 30)}." if unknown[1:] else ""
        cause = f"{proxy.address} (ProxySQL {proxy.version}) has no variable {unknown[0]!r}. {advice}{more}"
        raise given.mistake(unknown[0], cause)
    values = {}
    for name, text in given.cells.items():
        try:
            if text is not None and name not in ignored:
                values[name] = _checked_value(proxy, name, text)
        except InputError as error:
            raise given.mistake(name, error) from None
    return values


def not_emptied(proxy: Proxy, given: FileRow) -> list[str]:
    """The variables that are empty in the file, and that a running ProxySQL does not let go of."""
    running = proxy.variables()
    return [name for name, text in given.cells.items() if text == "" and is_ignored(name, "") and running.get(name)]


def without_pgsql(proxy: Proxy, given: FileRow) -> list[str]:
    """The file's PostgreSQL variables if the proxy has none. Every export of ProxySQL 3 has them, used or not."""
    return [] if "pgsql-variables" in proxy.modules else [name for name in given.cells if name.startswith("pgsql-")]


def _checked_value(proxy: Proxy, name: str, text: str) -> str:
    current = proxy.variables()[name]
    stored = variable_token(name, text) if is_secret_variable(name) else text
    if stored == current:
        return text
    if is_secret_variable(name) and text == HIDDEN:
        raise InputError(f"{name} is only the stars that hide a secret. Give the real one, or delete the line.")
    # A later ProxySQL may have wider ranges. There, a value that it refuses is found when the result is read back.
    if name in RANGES and not proxy.at_least(3, 1):
        variables.parse_number(name, text, *RANGES[name])
    return variables.checked(name, text, current)


def check_absent_table(proxy: Proxy, table: str, file: Exported) -> None:
    """Raise InputError for a table that the proxy lacks, unless it is empty and so asks for nothing, and is no typo."""
    names = [name for module in proxy.modules.values() if not module.prefix for name in proxy.tables_of(module)]
    close = [name for name in names if name.endswith(f"_{table}")] or difflib.get_close_matches(table, names, 1, 0.88)
    if table.startswith("pgsql_"):
        close = [name for name in close if name.startswith("pgsql_")]
    if file.tables[table] or close:
        advice = f"Did you mean {close[0]}?" if close else "Correct the name, or delete its rows."
        cause = f"{proxy.address} (ProxySQL {proxy.version}) has no table {table!r}"
        raise InputError(f"{file.source.where(table)}: {cause}. {advice}")


def checked_rows(schema: TableSchema, rows: Iterable[FileRow]) -> list[FileRow]:
    """The rows of a table that only the proxy defines, spelled as it would store them. Raises InputError."""
    checked = [_checked_row(schema, row) for row in rows]
    check_duplicates(schema.name, checked, [schema.key], columns.defaults(schema.name, schema.columns))
    return checked


def _checked_row(schema: TableSchema, row: FileRow) -> FileRow:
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


def about_rules(snapshot: Snapshot, file: Exported, proxy: Proxy, wanted: Proxy) -> Iterator[str]:
    """Notes on the file's rules that do not run yet, which `wanted` has in memory. Raises InputError for a mistake.

    While no proxy has a user, a mistake is only a warning: it can harm no client, and any export must be restorable.
    """
    rows = {number(row.cells["rule_id"]): row for row in file.tables.get(RULES, ())}
    if not rows:
        return
    old, new = Router(proxy).chain.rules, Router(wanted, Layer.MEMORY).chain.rules
    running, was_dead, dead = {rule["rule_id"]: rule for rule in old}, dead_rules(old), dead_rules(new)
    variables = wanted.variables(Layer.MEMORY)
    for rule in new:
        rule_id = number(rule["rule_id"])
        is_changed = rule_id in rows and rule != running.get(rule["rule_id"])
        for column, mistake in rule_checks.mistakes(rule, variables) if is_changed else ():
            if any(each.records(USERS, Layer.RUNTIME) for each in snapshot.answering):
                raise rows[rule_id].mistake(column, mistake)
            yield f"WARNING: {rows[rule_id].mistake(column, mistake)}"
        if rule_id in dead and (is_changed or rule_id not in was_dead):
            yield f"Rule {rule_id} matches NOTHING: {dead[rule_id].reason}."
