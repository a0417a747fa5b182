"""Disk, memory and runtime side by side, for the values in which they differ."""

from collections.abc import Iterator
from typing import NamedTuple

from proxydeck.model import drift
from proxydeck.model.address import Address
from proxydeck.model.config import read_server, read_servers
from proxydeck.model.frame import Cell, Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.tables.secrets import hide
from proxydeck.model.text import some

PRESENT, ABSENT, INACTIVE = "present", "absent", "inactive"
# A row is summed up by the first of these columns that it has.
_MAIN_COLUMNS = ("variable_value", "weight", "default_hostgroup", "destination_hostgroup", "filename")
# A table, a row and a column.
_Place = tuple[str, str, str | None]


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
    # Whether it is a variable whose new value, in memory or on disk, takes effect only when ProxySQL starts.
    needs_restart: bool = False

    @property
    def state(self) -> str:
        return state(not_loaded=self.not_loaded, unsaved=self.unsaved, needs_restart=self.needs_restart)


def state(*, not_loaded: bool, unsaved: bool, needs_restart: bool) -> str:
    words = {"NOT LOADED": not_loaded, "UNSAVED": unsaved, "NEXT RESTART": needs_restart}
    return ", ".join(word for word, applies in words.items() if applies)


def why_not(proxy: Proxy, module: Module) -> str | None:
    """Why the module's layers cannot be compared, or None."""
    # Older versions of ProxySQL lack some of the tables that proxydeck knows, but never the first.
    tables = proxy.tables_of(module)
    needed = (*tables[:1], *(name for name in tables if name in proxy.discovered))
    return next(filter(None, (proxy.why_not(name, layer) for name in needed for layer in Layer)), None)


def not_compared(proxy: Proxy) -> list[str]:
    """The names of the discovered modules that have not been read, as is usual for a very large one."""
    return [name for name, module in proxy.modules.items() if name not in catalog.MODULES and why_not(proxy, module)]


def not_covered(proxy: Proxy) -> str | None:
    """A sentence about the configuration that cannot be compared or exported, or None if there is none."""
    if reason := proxy.frame.unavailable.get(catalog.SCHEMA):
        return f"The list of tables of {proxy.address} cannot be read, so some may be missing here: {reason}."
    if tables := [name for name in proxy.schemas if name not in catalog.KEYS and name not in proxy.discovered]:
        return f"Not covered, for lack of a primary key that proxydeck can use: {some(tables)} on {proxy.address}."
    if modules := not_compared(proxy):
        return f"Not read, and so not compared: {some(modules)} on {proxy.address}."
    return None


def pgsql_servers(proxy: Proxy) -> list[Address]:
    rows = proxy.table(drift.PGSQL_SERVERS, Layer.RUNTIME).parse(read_servers)
    return list(dict.fromkeys(row.address for row in rows if not row.removed))


def only_pgsql(proxy: Proxy) -> str | None:
    """What to say in place of "This proxy has no servers" if it has PostgreSQL servers, or None if it has none."""
    if live := pgsql_servers(proxy):
        return f"This proxy has only PostgreSQL servers, whose health proxydeck does not judge: {some(live)}."
    return None


def side_by_side(proxy: Proxy, module: Module) -> list[Comparison]:
    runtime, disk = dict(_differing(proxy, module, Layer.RUNTIME)), dict(_differing(proxy, module, Layer.DISK))
    lines = []
    off_on_disk = _users_or_rules(proxy, module, Layer.DISK, active="0")
    off_in_memory = _users_or_rules(proxy, module, Layer.MEMORY, active="0")
    running = _users_or_rules(proxy, module, Layer.RUNTIME, active="1")
    for key in dict.fromkeys([*runtime, *disk]):
        table, row, column = key
        memory = (disk.get(key) or runtime[key])[0]
        # A layer that lacks the whole row has no value for one of its columns.
        pairs = (each.get(key) or each.get((table, row, None)) for each in (disk, runtime))
        on_disk, at_runtime = (pair[1] if pair else memory for pair in pairs)
        if module.prefix and column and key not in runtime:
            # Runtime may have made 8 of memory's "8h".
            at_runtime = shown(proxy.variables().get(row, memory))
        if (table, row) in off_in_memory:
            # A LOAD leaves an inactive row out, so the comparison with runtime says nothing about its values.
            at_runtime = PRESENT if (table, row) in running else INACTIVE
            if column is None:
                memory, on_disk = INACTIVE, on_disk if key in disk else PRESENT
        if column is None and (table, row) in off_on_disk:
            on_disk = INACTIVE
        lines.append(Comparison(table, row, column, on_disk, memory, at_runtime, key in runtime, key in disk))
    waiting = {line.row: line for line in awaiting_restart(proxy, module)}
    return [*(line for line in lines if line.row not in waiting), *waiting.values()]


def awaiting_restart(proxy: Proxy, module: Module) -> Iterator[Comparison]:
    """The variables whose new value, in memory or on disk, takes effect only when ProxySQL starts."""
    layers = (Layer.MEMORY, Layer.DISK) if module.prefix else ()
    for name in dict.fromkeys(name for layer in layers for name in drift.awaiting_restart(proxy, layer)):
        if name.startswith(module.prefix):
            disk, memory, runtime = (shown(proxy.variables(layer).get(name)) for layer in Layer)
            is_unsaved = proxy.variables(Layer.DISK).get(name) != proxy.variables(Layer.MEMORY).get(name)
            yield Comparison(module.tables[0], name, "value", disk, memory, runtime, False, is_unsaved, True)


def restart_advice(proxy: Proxy, line: Comparison) -> str:
    """What to say about a line of `awaiting_restart`."""
    if line.unsaved and line.row in drift.awaiting_restart(proxy):
        module = catalog.module_of(line.table, line.row)
        return f"{line.row} = {line.memory} takes effect at the next restart, after `proxydeck save {module.name}`."
    return f"{line.row} = {line.disk} takes effect at the next restart."


def _users_or_rules(proxy: Proxy, module: Module, layer: Layer, active: str) -> set[tuple[str, str]]:
    tables = (name for name in proxy.tables_of(module) if catalog.kind_of(name) in ("mysql_users", "mysql_query_rules"))
    rows = ((table, row) for table in tables for row in proxy.records(table, layer) if row.get("active") == active)
    return {(table, row.get(proxy.key_of(table)[0]) or "") for table, row in rows}


def _differing(proxy: Proxy, module: Module, layer: Layer) -> Iterator[tuple[_Place, tuple[str, str]]]:
    """Each place in which a layer differs from memory, with what memory has and what that layer has."""
    for difference in drift.compare(proxy, module, Layer.MEMORY, layer):
        table, row = difference.table, difference.subject
        if not difference.changes:
            yield (table, row, None), (PRESENT, ABSENT) if difference.kind == "added" else (ABSENT, PRESENT)
        for change in difference.changes:
            yield (table, row, label(change.column)), (shown(change.new), shown(change.old))


def shown(cell: Cell) -> str:
    return "NULL" if cell is None else hide(cell) or "''"


def agreeing(proxy: Proxy, module: Module) -> list[Comparison]:
    """The values that are the same in all layers, which `side_by_side` leaves out.

    There is a line for each variable, for each field of a definition, and for each other row.
    """
    differing = {line[:3] for line in side_by_side(proxy, module)}
    rows = {key[:2] for key in differing if key[0] not in catalog.DEFINITIONS or key[2] is None}
    lines = []
    for table in proxy.tables_of(module):
        for row in proxy.rows_by_key(table, Layer.MEMORY, module.prefix, as_loaded=False).values():
            name = row_name(proxy, table, row)
            for column, value in () if (table, name) in rows else _main_values(table, row):
                if (table, name, column) not in differing:
                    lines.append(Comparison(table, name, column, value, value, value, False, False))
    return sorted(lines, key=lambda line: line.row) if module.prefix else list(dict.fromkeys(lines))


def size(proxy: Proxy, module: Module, layer: Layer) -> int:
    """How many servers, users, rules, variables or jobs a layer has, however many rows each takes. Otherwise, rows."""
    table, *others = proxy.tables_of(module)
    if catalog.kind_of(table) == "mysql_servers":
        return len({row.address for row in proxy.table(table, layer).parse(read_servers) if not row.removed})
    if catalog.kind_of(table) not in catalog.KEYS:
        return sum(len(proxy.table(name, layer).rows) for name in (table, *others))
    column = proxy.key_of(table)[0]
    names = {row.get(column) or "" for row in proxy.records(table, layer)}
    return sum(name.startswith(module.prefix) for name in names)


def row_name(proxy: Proxy, table: str, row: Record) -> str:
    if table == "mysql_servers":
        server = read_server(row)
        return f"{server.address} in {server.hostgroup}"
    return drift.subject(table, tuple(map(row.get, proxy.key_of(table))))


def _main_values(table: str, row: Record) -> list[tuple[str | None, str]]:
    if table in catalog.DEFINITIONS:
        return [(column, shown(cell)) for column, cell in row.items() if column not in catalog.KEYS[table]]
    if row.get("active") == "0":
        return [(None, INACTIVE)]
    column = next((column for column in _MAIN_COLUMNS if column in row), None)
    return [(None, PRESENT) if column is None else (label(column), shown(row[column]))]


def label(column: str) -> str:
    return "value" if column == "variable_value" else column
