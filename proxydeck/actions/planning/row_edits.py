"""Adding, changing and removing rows of any configuration table, as edits. `tables/columns.py` says what is valid.

An edit writes only the cells that it changes, so columns that proxydeck does not know keep their values.
"""

import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from proxydeck.errors import InputError, Refused
from proxydeck.model import drift
from proxydeck.model.edits import Edit, edited
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog, columns
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.secrets import hide, masked
from proxydeck.model.text import listing

# Values as the operator typed them, by column. None stands for NULL.
Typed = Mapping[str, str | None]


def require_table(snapshot: Snapshot, table: str, needed: Collection[str] = ()) -> None:
    """Raise unless every proxy that answers shows the table, and has those columns in it."""
    for proxy in snapshot.answering:
        if reason := proxy.why_not(table) or proxy.why_not(table, Layer.RUNTIME):
            raise Refused(f"{table} of {proxy.address} cannot be read: {reason}.")
        if lacking := [name for name in needed if name not in proxy.table(table).columns]:
            raise InputError(
                f"The ProxySQL on {proxy.address} has no column {listing(lacking)} in {table}. Leave it out."
            )


def rows_with(proxy: Proxy, table: str, cells: Record, layer: Layer = Layer.MEMORY) -> list[Record]:
    return [row for row in proxy.records(table, layer) if cells.items() <= row.items()]


def new_row(proxy: Proxy, table: str, cells: Record) -> Record:
    """The cells, with the default of every other column that both the proxy and proxydeck know."""
    whole = {**columns.defaults(table), **cells}
    return {name: whole[name] for name in proxy.table(table).columns if name in whole}


def add_row(proxy: Proxy, table: str, cells: Record) -> Edit:
    """The edit that inserts a row. A password among the cells is in clear, and the edit keeps it out of sight."""
    row = new_row(proxy, table, cells)
    _check(table, row)
    # NULL is left to the table, which keeps the statement short. A default that is not NULL must be overwritten.
    given = {name: cell for name, cell in row.items() if cell is not None or columns.defaults(table).get(name)}
    return Edit.of(proxy.address, table, None, masked(table, given), _secrets(table, given))


def change_rows(proxy: Proxy, table: str, rows: Iterable[Record], cells: Record) -> Iterator[Edit]:
    """The edits that give those cells to each row that lacks them. The cells must not be part of the key."""
    for row in rows:
        after = {**row, **masked(table, cells)}
        if after != row:
            _check(table, after)
            secrets = {name: value for name, value in _secrets(table, cells).items() if after[name] != row.get(name)}
            yield Edit.of(proxy.address, table, row, after, secrets)


def remove_rows(proxy: Proxy, table: str, rows: Iterable[Record]) -> Iterator[Edit]:
    return (Edit.of(proxy.address, table, row, None) for row in rows)


def _check(table: str, row: Record) -> None:
    if problem := next(columns.row_problems(table, row), None):
        raise InputError(problem)


def _secrets(table: str, cells: Record) -> dict[str, str]:
    shown = masked(table, cells)
    return {name: cell for name, cell in cells.items() if cell is not None and shown[name] != cell}


def meant_to_load(
    snapshot: Snapshot, table: str, edits: Sequence[Edit], subject: object, own: Collection[str] | None
) -> set[object]:
    """`Change.reconcile` for a verb that sets the `own` columns of one node or named row. None is the whole row.

    The set is empty if that row also has somebody else's unloaded edit, which the guard must still refuse.
    """
    module = catalog.module_of(table)

    def is_own(difference: drift.Difference) -> bool:
        if own is None or not difference.changes:
            return own is None or "active" in own
        return all(change.column in own for change in difference.changes)

    found = (
        difference
        for proxy in snapshot.answering
        for difference in drift.compare(edited(proxy, edits), module, Layer.MEMORY, Layer.RUNTIME)
        if difference.table == table and (difference.node or difference.subject) == subject
    )
    return {subject} if all(map(is_own, found)) else set()


def as_options(table: str, cells: Record) -> str:
    """The cells as they would be typed after a command, with stars for any secret. It begins with a space."""
    return "".join(
        f" --null {name}" if cell is None else f" {columns.option_name(name)} {shlex.quote(hide(cell))}"
        for name, cell in masked(table, cells).items()
    )
