"""LOAD and SAVE: how each module moves between disk, memory and runtime, and the checksums that follow it."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator

from proxydeck.model.address import Address
from proxydeck.model.config import ONLINE, SHUNNED, Definition, Server, read_servers
from proxydeck.model.frame import Record
from proxydeck.model.normalise import why_rule_is_dropped
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.text import number
from proxydeck.sandbox import variables
from proxydeck.sandbox.store import Store
from proxydeck.topology.galera.monitor import read_definitions

PoolKey = tuple[int, Address]


class Layers:
    """The tables, and beside them the parts of runtime that the monitor and the pool work from."""

    def __init__(self, store: Store, now: Callable[[], float]) -> None:
        self._store = store
        self._now = now
        # A removed row stays here as OFFLINE_HARD, with its old weight, until it is purged.
        self.servers: dict[PoolKey, Server] = {
            row.key: row for row in read_servers(store.read("runtime_mysql_servers"))
        }
        self.definitions: tuple[Definition, ...] = read_definitions(store.read("runtime_mysql_galera_hostgroups"))
        self.primaries = self._primaries()
        self.variables = self._variables(Layer.RUNTIME)

    def _primaries(self) -> set[int]:
        """The writer hostgroups of replication."""
        return {
            number(cell)
            for (cell,) in self._store.read("runtime_mysql_replication_hostgroups").cells("writer_hostgroup")
        }

    @property
    def modules(self) -> dict[str, Module]:
        """The modules, by the keyword of their LOAD and SAVE."""
        tables = (catalog.module_of(name) for name in self._store.configuration if name != "global_variables")
        variables = (catalog.module_of("global_variables", name) for name in self.variables)
        return {module.keyword: module for module in (*catalog.MODULES.values(), *tables, *variables)}

    def tables_of(self, module: Module) -> list[str]:
        if module.prefix:
            return list(module.tables)
        return [table for table in self._store.configuration if catalog.module_of(table) is module]

    def _variables(self, layer: Layer) -> dict[str, str]:
        rows = self._store.read(layer.value + "global_variables").records()
        return {row["variable_name"] or "": row["variable_value"] or "" for row in rows}

    def _put_variables(self, layer: Layer, values: dict[str, str]) -> None:
        rows = ({"variable_name": name, "variable_value": value} for name, value in values.items())
        self._store.put(layer.value + "global_variables", rows)

    def install(self, values: dict[str, str]) -> None:
        """Give every layer these variables, apart from any that are already saved on disk."""
        self.variables = {**values, **self._variables(Layer.DISK)}
        for layer in Layer:
            self._put_variables(layer, self.variables)

    def copy(self, module: Module, source: Layer, target: Layer) -> None:
        if module.prefix:
            values = {name: value for name, value in self._variables(source).items() if name.startswith(module.prefix)}
            self._put_variables(target, self._take_variables(values) if target is Layer.RUNTIME else values)
        elif module is catalog.USERS and source is Layer.RUNTIME:
            # Users that runtime lacks are not deleted but switched off.
            self._store.fill("mysql_users", ({**row, "active": 0} for row in self._store.read("mysql_users").records()))
            self._store.put("mysql_users", self._store.read("runtime_mysql_users").records())
        else:
            if module is catalog.SERVERS and source is Layer.RUNTIME:
                self.write_servers()
            for table in self.tables_of(module):
                change = _CHANGES.get((catalog.kind_of(table), source, target), iter)
                self._store.fill(target.value + table, change(self._store.read(source.value + table).records()))
        if target is Layer.RUNTIME:
            self._loaded(module)

    def _take_variables(self, values: dict[str, str]) -> dict[str, str]:
        """Load variables into runtime.

        An unknown name is deleted from memory, and a bad value is reset there, with no error.
        """
        for name, value in values.items():
            if name not in self.variables:
                self._store.delete("global_variables", "variable_name = ?", name)
            elif (taken := variables.loaded(name, value, self.variables[name])) is None:
                self._put_variables(Layer.MEMORY, {name: self.variables[name]})
            else:
                self.variables[name] = taken
        return {name: self.variables[name] for name in values if name in self.variables}

    def _loaded(self, module: Module) -> None:
        if module is catalog.SERVERS:
            self.definitions = read_definitions(self._store.read("runtime_mysql_galera_hostgroups"))
            self.primaries = self._primaries()
            self.place(read_servers(self._store.read("runtime_mysql_servers")), lambda row: True)
        if module is catalog.RULES:
            rules = self._store.read("runtime_mysql_query_rules").records()
            self._store.fill(catalog.RULE_HITS, ({"rule_id": rule["rule_id"]} for rule in rules))
        for name in module.checksums:
            self._update_checksum(name, module, versions=1)

    def place(self, rows: Iterable[Server], replaces: Callable[[Server], bool] = lambda row: False) -> None:
        """Make `rows` the runtime rows, in place of those that `replaces` picks."""
        for key, row in self.servers.items():
            if replaces(row):
                self.servers[key] = row._replace(status="OFFLINE_HARD")
        self.servers.update({row.key: row._replace(status=row.status.upper()) for row in rows})

    def rearrange(self, definition: Definition, live: Iterable[Server], layout: Collection[Server]) -> None:
        """Give the definition's hostgroups the layout that a monitor has settled on, unless they have it."""
        if set(layout) != set(live):
            self.place(layout, lambda row: row.hostgroup in definition.hostgroups)
            self.moved()

    def moved(self) -> None:
        """Update the checksum after the monitor has moved rows. Its epoch changes too, but not its version."""
        self._update_checksum("mysql_servers", catalog.SERVERS, versions=0)

    def purge(self, in_use: Iterable[PoolKey]) -> None:
        keep = set(in_use)
        self.servers = {key: row for key, row in self.servers.items() if not row.removed or key in keep}

    def write_servers(self) -> None:
        self._store.fill("runtime_mysql_servers", (self.servers[key].record() for key in sorted(self.servers)))

    def _update_checksum(self, name: str, module: Module, versions: int) -> None:
        content: list[object] = []
        for table in self.tables_of(module):
            if table != "mysql_servers":
                rows = self._store.read(f"runtime_{table}").rows
                content += [row for row in rows if (row[0] or "").startswith(module.prefix)]
            else:
                # No checksum sees removed rows, or tells SHUNNED from ONLINE.
                content += _unshunned(row.record() for row in self.servers.values() if not row.removed)
        for old in self._store.read(catalog.CHECKSUMS).records():
            if old["name"] == name:
                new = {"version": number(old["version"]) + versions, "epoch": int(self._now())}
                self._store.put(catalog.CHECKSUMS, [{**old, **new, "checksum": checksum(content)}])


def checksum(rows: Iterable[object]) -> str:
    """A checksum that is equal for equal content. It is not the number that ProxySQL would compute."""
    lines = sorted(map(ascii, rows))
    return "0x" + (hashlib.sha256("".join(lines).encode()).hexdigest()[:16].upper() if lines else "0" * 16)


def _unshunned(rows: Iterable[Record]) -> Iterator[Record]:
    return ({**row, "status": ONLINE} if row["status"] == SHUNNED else row for row in rows)


def _users_loaded(rows: Iterable[Record]) -> Iterator[Record]:
    for row in rows:
        if row["active"] == "1" and number(row["default_hostgroup"]) >= 0:
            filled = {column: cell or "" for column, cell in row.items()}
            if row["frontend"] == "1":
                yield {**filled, "frontend": "1", "backend": "0"}
            if row["backend"] == "1":
                yield {**filled, "frontend": "0", "backend": "1"}


def _rules_loaded(rows: Iterable[Record]) -> Iterator[Record]:
    for row in rows:
        if row["active"] == "1" and not why_rule_is_dropped(row):
            words = (row["re_modifiers"] or "").upper().split(",")
            yield {**row, "re_modifiers": ",".join(word for word in ("CASELESS", "GLOBAL") if word in words)}


_CHANGES: dict[tuple[str, Layer, Layer], Callable[[list[Record]], Iterator[Record]]] = {
    ("mysql_servers", Layer.RUNTIME, Layer.MEMORY): _unshunned,
    ("mysql_users", Layer.MEMORY, Layer.RUNTIME): _users_loaded,
    ("mysql_query_rules", Layer.MEMORY, Layer.RUNTIME): _rules_loaded,
}
