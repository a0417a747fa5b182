"""Disk, memory and runtime side by side, for the values in which they differ."""

from collections.abc import Iterator
from typing import NamedTuple

from proxydeck.model import catalog, drift
from proxydeck.model.catalog import Layer, Module
from proxydeck.model.config import read_server
from proxydeck.model.frame import Cell, Record
from proxydeck.model.normalise import keyed
from proxydeck.model.proxy import Proxy
from proxydeck.model.secrets import hide

PRESENT, ABSENT, INACTIVE = "present", "absent", "inactive"
# A row is summed up by the first of these columns that it has.
_MAIN_COLUMNS = ("variable_value", "weight", "default_hostgroup", "destination_hostgroup", "filename")


class Comparison(NamedTuple):
    """One value in all three layers.

    With no `column`, it says whether the row exists. Secrets are replaced by stars.
    """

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
    return ", ".join(word for word, applies in (("NOT LOADED", not_loaded), ("UNSAVED", unsaved)) if applies)


def why_not(proxy: Proxy, module: Module) -> str | None:
    """Why the module's layers cannot be compared, or None."""
    return next(filter(None, (proxy.why_not(module.tables[0], layer) for layer in Layer)), None)


def side_by_side(proxy: Proxy, module: Module) -> list[Comparison]:
    runtime, disk = (
        {
            (difference.table, difference.subject, column): pair
            for difference in drift.compare(proxy, module, Layer.MEMORY, layer)
            for column, pair in _values(difference)
        }
        for layer in (Layer.RUNTIME, Layer.DISK)
    )
    lines = []
    off_on_disk, off_in_memory = (_inactive_rows(proxy, module, layer) for layer in (Layer.DISK, Layer.MEMORY))
    running = _running_rows(proxy, module)
    for key in dict.fromkeys([*runtime, *disk]):
        table, row, column = key
        memory = (disk.get(key) or runtime[key])[0]
        # A layer that lacks the whole row has no value for one of its columns.
        old = [(each.get(key) or each.get((table, row, None)) or (memory, memory))[1] for each in (disk, runtime)]
        if (table, row) in off_in_memory:
            # A LOAD leaves an inactive row out, so the comparison with runtime says nothing about its values.
            old[1] = PRESENT if (table, row) in running else INACTIVE
            if column is None:
                memory, old[0] = INACTIVE, old[0] if key in disk else PRESENT
        if column is None and (table, row) in off_on_disk:
            old[0] = INACTIVE
        lines.append(Comparison(table, row, column, old[0], memory, old[1], key in runtime, key in disk))
    return lines


def _inactive_rows(proxy: Proxy, module: Module, layer: Layer) -> set[tuple[str, str]]:
    """The users or rules that have active=0 in a layer."""
    return _users_or_rules(proxy, module, layer, active="0")


def _running_rows(proxy: Proxy, module: Module) -> set[tuple[str, str]]:
    return _users_or_rules(proxy, module, Layer.RUNTIME, active="1")


def _users_or_rules(proxy: Proxy, module: Module, layer: Layer, active: str) -> set[tuple[str, str]]:
    table = module.tables[0]
    rows = proxy.records(table, layer) if module in (catalog.USERS, catalog.RULES) else ()
    return {(table, row.get(catalog.KEYS[table][0]) or "") for row in rows if row.get("active") == active}


def _values(difference: drift.Difference) -> Iterator[tuple[str | None, tuple[str, str]]]:
    """By column, what memory has and what the other layer has."""
    if not difference.changes:
        yield None, (PRESENT, ABSENT) if difference.kind == "added" else (ABSENT, PRESENT)
    for change in difference.changes:
        yield label(change.column), (shown(change.new), shown(change.old))


def shown(cell: Cell) -> str:
    return "NULL" if cell is None else hide(cell) or "''"


def agreeing(proxy: Proxy, module: Module) -> list[Comparison]:
    """The values that are the same in all layers, which `side_by_side` leaves out.

    There is a line for each variable, for each field of a definition, and for each other row.
    """
    differing = {line[:3] for line in side_by_side(proxy, module)}
    rows = {key[:2] for key in differing if key[0] not in catalog.DEFINITIONS or key[2] is None}
    lines = []
    for table in module.tables:
        for row in keyed(table, proxy.table(table), module.prefix, False).values():
            name = row_name(table, row)
            whole = table in catalog.DEFINITIONS
            for column, value in () if (table, name) in rows else _main_values(table, row, whole=whole):
                if (table, name, column) not in differing:
                    lines.append(Comparison(table, name, column, value, value, value, False, False))
    return sorted(lines, key=lambda line: line.row) if module.prefix else list(dict.fromkeys(lines))


def size(proxy: Proxy, module: Module, layer: Layer) -> int:
    """How many servers, users, rules, variables or jobs a layer has, however many rows each takes."""
    table = module.tables[0]
    if module is catalog.SERVERS:
        return len({row.address for row in proxy.servers(layer) if not row.removed})
    column = catalog.KEYS[table][0]
    return len({name for row in proxy.records(table, layer) if (name := row[column] or "").startswith(module.prefix)})


def row_name(table: str, row: Record) -> str:
    if table == "mysql_servers":
        server = read_server(row)
        return f"{server.address} in {server.hostgroup}"
    return drift.subject(table, tuple(row.get(column) for column in catalog.KEYS[table]))


def _main_values(table: str, row: Record, *, whole: bool) -> list[tuple[str | None, str]]:
    if whole:
        return [(column, shown(cell)) for column, cell in row.items() if column not in catalog.KEYS[table]]
    if row.get("active") == "0":
        return [(None, INACTIVE)]
    column = next((column for column in _MAIN_COLUMNS if column in row), None)
    return [(None, PRESENT) if column is None else (label(column), shown(row[column]))]


def label(column: str) -> str:
    return "value" if column == "variable_value" else column
