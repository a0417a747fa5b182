"""Reads a large configuration table in all three layers, without fetching any row twice.

The proxy compares the layers, and sends memory with only the differences of the other two. It packs the rows as JSON,
because the driver is slow to read them one by one.
"""

import json
from collections.abc import Iterator, Sequence

from proxydeck.connect.link import Link
from proxydeck.model import quoting
from proxydeck.model.frame import Cell, Row, Table
from proxydeck.model.tables.catalog import Layer

# One cell of the answer has at most this many rows.
_ROWS_PER_CELL = 2000
_OTHERS = (Layer.RUNTIME, Layer.DISK)


async def read_layers(link: Link, name: str, columns: tuple[str, ...], earlier: Table) -> dict[Layer, Table]:
    """A layer that is the same as memory is the same object. It takes one statement, so no edit can come between.

    The rows that `earlier` has too are shared with it.
    """
    selects = [_packed("memory", name, columns)]
    for layer in _OTHERS:
        own = layer.value + name
        selects += _packed(f"only {layer}", own, columns, but=name), _packed(f"not {layer}", name, columns, but=own)
    answer = await link.query(" UNION ALL ".join(selects))
    # Most values occur in many rows, and are kept once.
    shared: dict[Cell, Cell] = {}
    known = dict(zip(earlier.rows, earlier.rows, strict=True))

    def rows(part: str) -> Iterator[Row]:
        for cell in (cell for label, cell in answer.rows if label == part and cell):
            yield from (known.get(tuple(row)) or tuple(map(shared.setdefault, row, row)) for row in json.loads(cell))

    memory = Table(columns, tuple(rows("memory")))
    layers = {Layer.MEMORY: memory}
    for layer in _OTHERS:
        added, lacking = tuple(rows(f"only {layer}")), set(rows(f"not {layer}"))
        kept = (row for row in memory.rows if row not in lacking)
        layers[layer] = Table(columns, (*kept, *added)) if added or lacking else memory
    return layers


def _packed(label: str, table: str, columns: Sequence[str], but: str | None = None) -> str:
    """A SELECT for the rows of `table`, without those that the table `but` has too."""
    names = list(map(quoting.identifier, columns))
    cells = ", ".join(f"CAST(own.{name} AS TEXT)" for name in names)
    same = " AND ".join(f"other.{name} IS own.{name}" for name in names)
    where = f"NOT EXISTS (SELECT 1 FROM {but} other WHERE {same})" if but else "1"
    source = f"FROM {table} own WHERE {where} GROUP BY own.rowid / {_ROWS_PER_CELL}"
    return f"SELECT '{label}', json_group_array(json_array({cells})) {source}"
