"""Disk, memory and runtime side by side, for the values in which they differ."""

from collections.abc import Iterator
from typing import NamedTuple

from proxydeck.model import drift
from proxydeck.model.catalog import Layer, Module
from proxydeck.model.frame import Cell
from proxydeck.model.proxy import Proxy
from proxydeck.model.secrets import hide

PRESENT, ABSENT = "present", "absent"


class Line(NamedTuple):
    """One value or, with no column, whether a row is there at all. Secrets are starred out."""

    table: str
    row: str
    column: str | None
    disk: str
    memory: str
    runtime: str
    not_loaded: bool
    unsaved: bool

    @property
    def state(self) -> str:
        return state(not_loaded=self.not_loaded, unsaved=self.unsaved)


def state(*, not_loaded: bool, unsaved: bool) -> str:
    return ", ".join(word for word, holds in (("NOT LOADED", not_loaded), ("UNSAVED", unsaved)) if holds)


def why_not(proxy: Proxy, module: Module) -> str | None:
    """Why the module's layers cannot be compared, or None."""
    return next(filter(None, (proxy.why_not(module.tables[0], layer) for layer in Layer)), None)


def side_by_side(proxy: Proxy, module: Module) -> list[Line]:
    runtime, disk = (
        {
            (difference.table, difference.subject, column): pair
            for difference in drift.compare(proxy, module, Layer.MEMORY, layer)
            for column, pair in _values(difference)
        }
        for layer in (Layer.RUNTIME, Layer.DISK)
    )
    lines = []
    for key in dict.fromkeys([*runtime, *disk]):
        table, row, column = key
        memory = (disk.get(key) or runtime[key])[0]
        # A layer that lacks the whole row has no value for one of its columns.
        old = [(each.get(key) or each.get((table, row, None)) or (memory, memory))[1] for each in (disk, runtime)]
        lines.append(Line(table, row, column, old[0], memory, old[1], key in runtime, key in disk))
    return lines


def _values(difference: drift.Difference) -> Iterator[tuple[str | None, tuple[str, str]]]:
    """By column, what memory has and what the other layer has."""
    if not difference.changes:
        yield None, (PRESENT, ABSENT) if difference.kind == "added" else (ABSENT, PRESENT)
    for change in difference.changes:
        column = "value" if change.column == "variable_value" else change.column
        yield column, (_shown(change.new), _shown(change.old))


def _shown(cell: Cell) -> str:
    return "NULL" if cell is None else hide(cell) or "''"
