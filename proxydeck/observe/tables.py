"""A proxy's tables as last read. If one cannot be read, the reason is kept, and the others are still read."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from proxydeck import topology
from proxydeck.connect.link import Link, patience
from proxydeck.errors import StatementError
from proxydeck.model import quoting
from proxydeck.model.digests import digest_megabytes
from proxydeck.model.frame import Cell, Row, Table
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog, schema
from proxydeck.model.tables.catalog import SCHEMA, Layer, Module, in_memory
from proxydeck.model.text import listing, number
from proxydeck.observe.readings import DIGEST_SIZE, ROUTING, RUNTIME_SERVERS, STORED_SERVERS, Reading, in_layers

_ABSENT = "no such table"
_SCHEMA = Reading(((SCHEMA, schema.SELECT),), 0)
# The readings that take the discovered tables along, so that these cost no statement of their own.
_SHARES = {RUNTIME_SERVERS: (Layer.RUNTIME,), STORED_SERVERS: (Layer.MEMORY, Layer.DISK), ROUTING: tuple(Layer)}
# A firewall's list can be so long that reading it would hold up a switch. A discovered module with more rows than this
# is read only while LARGE_MODULES is wanted.
_MOST_ROWS = 500
LARGE_MODULES = Reading((), 60)
# These are always needed, so with more rows than that they are read in a cheaper way instead.
_MAY_BE_LARGE = (*catalog.USERS.tables, *catalog.RULES.tables)
# ProxySQL rebuilds a runtime table for each reading, and answers nobody meanwhile. It gets a second for this many rows.
_ROWS_PER_SECOND = 10_000

# A large table is packed into cells of at most this many rows.
_ROWS_PER_CELL = 2000
_OTHER_LAYERS = (Layer.RUNTIME, Layer.DISK)


class TableStore:
    def __init__(self, link: Link, known: Mapping[str, Table] | None = None) -> None:
        self._link = link
        self.tables = dict(known or {})
        self._errors: dict[str, str] = {}
        # The tables of the modules that are too large to be read along with the others.
        self._large: Collection[str] = ()
        self._counted: Mapping[str, int] = {}

    def _size(self, name: str) -> int:
        return len(self.tables[name].rows) if name in self.tables else self._counted.get(name, 0)

    @property
    def extra_seconds(self) -> float:
        """For how long the proxy may be busy with its large tables, whoever has asked for them."""
        return sum(size for size in map(self._size, _MAY_BE_LARGE) if size > _MOST_ROWS) / _ROWS_PER_SECOND

    @property
    def unavailable(self) -> dict[str, str]:
        stats_only = _ABSENT in self._errors.get("runtime_mysql_servers", "")
        reason = "it needs an admin login, and this one sees only statistics" if stats_only else None
        return {
            name: (reason or f"this ProxySQL has no table {name}") if _ABSENT in error else error
            for name, error in self._errors.items()
        }

    @property
    def _schemas(self) -> Mapping[str, schema.TableSchema]:
        return self.tables.get(SCHEMA, Table()).parse(schema.read_schema)

    @property
    def _discovered(self) -> Mapping[str, schema.TableSchema]:
        return self.tables.get(SCHEMA, Table()).parse(schema.discovered)

    async def read_schema(self, *, again: bool) -> None:
        """Find out which tables the proxy has. They change only with a restart."""
        if again or SCHEMA not in self.tables:
            await self.read(_SCHEMA)
            await self._find_large()

    async def _find_large(self) -> None:
        tables = [name for name in self._discovered if catalog.module_of(name) not in catalog.MODULES.values()]
        if not (names := [*tables, *(name for name in _MAY_BE_LARGE if name in self._schemas)]):
            return
        try:
            counted = await self._link.query(f"SELECT {', '.join(f'(SELECT COUNT(*) FROM {name})' for name in names)}")
        except StatementError as error:
            return self._mark_unavailable(SCHEMA, str(error))
        self._counted = dict(zip(names, map(number, counted.rows[0]), strict=True))
        sizes: Counter[Module] = Counter()
        for name in tables:
            sizes[catalog.module_of(name)] += self._counted[name]
        self._large = [name for name in tables if sizes[catalog.module_of(name)] > _MOST_ROWS]

    def leave_out_large(self) -> None:
        for name, _ in in_layers(self._large):
            self._mark_unavailable(name, f"it has over {_MOST_ROWS} rows, and is read only for a command about it")

    def forget_errors(self) -> None:
        self._errors.clear()

    async def read(self, reading: Reading) -> None:
        if reading is LARGE_MODULES:
            for name, sql in in_layers(self._large):
                await self._read_alone(name, sql)
            return
        reading = self._with_discovered(reading)
        selects = {name: sql for name, sql in reading.selects if _ABSENT not in self._errors.get(name, "")}
        if reason := await self._too_costly(reading):
            for name in selects:
                self._mark_unavailable(name, reason)
            return
        # Every proxy has hundreds of variables, nearly all of them the same in each layer.
        for name in (*catalog.VARIABLES.tables, *(name for name in _MAY_BE_LARGE if self._size(name) > _MOST_ROWS)):
            layers = [layer.value + name for layer in Layer]
            if selects.keys() >= set(layers) and await self._read_large(name):
                selects = {each: sql for each, sql in selects.items() if each not in layers}
        await self._read_all(selects)

    async def _read_all(self, selects: dict[str, str]) -> None:
        """Read the tables with as few statements as possible."""
        # A table has the same columns in every layer, so only its memory layer must be read alone to learn them.
        for name in [name for name in selects if name == in_memory(name) and not self._columns(name)]:
            await self._read_alone(name, selects.pop(name))
        known = {name: sql for name, sql in selects.items() if self._columns(name)}
        if len(known) > 1 and await self._read_together(known):
            selects = {name: sql for name, sql in selects.items() if name not in known}
        for name, sql in selects.items():
            await self._read_alone(name, sql)

    async def _read_large(self, name: str) -> bool:
        """False if that fails, as it does when an upgrade has changed the table."""
        described = self._schemas.get(name)
        if not (described and described.columns):
            return False
        try:
            with patience(self.extra_seconds):
                layers = await _read_layers(self._link, name, tuple(described.columns), self.tables.get(name, Table()))
        except StatementError:
            return False
        self.keep(name, layers[Layer.MEMORY])
        for layer in _OTHER_LAYERS:
            if layers[layer] is layers[Layer.MEMORY] and name in self.tables:
                self.tables[layer.value + name] = self.tables[name]
                self._errors.pop(layer.value + name, None)
            else:
                self.keep(layer.value + name, layers[layer])
        return True

    def _with_discovered(self, reading: Reading) -> Reading:
        # Reading a runtime table of the servers takes the lock that every connection checkout needs.
        of_servers = reading is not ROUTING
        small = (name for name in self._discovered if name not in self._large)
        tables = (name for name in small if (catalog.module_of(name) is catalog.SERVERS) == of_servers)
        more = in_layers(tables, _SHARES[reading]) if reading in _SHARES else ()
        return replace(reading, selects=(*reading.selects, *more))

    async def _too_costly(self, reading: Reading) -> str | None:
        if (limit := reading.most_digest_mb) is None:
            return None
        await self._read_alone(catalog.DIGEST_SIZE, DIGEST_SIZE)
        if digest_megabytes(self.tables.get(catalog.DIGEST_SIZE, Table())) > limit:
            return f"the query digests take over {limit} MB, and reading them would stall the admin port"
        return self._errors.get(catalog.DIGEST_SIZE)

    def _columns(self, name: str) -> tuple[str, ...]:
        table = self.tables.get(name) or self.tables.get(in_memory(name))
        if table:
            return table.columns
        return tuple(found.columns) if (found := self._discovered.get(in_memory(name))) else ()

    async def _read_alone(self, name: str, sql: str) -> None:
        try:
            self.keep(name, await self._link.query(sql))
        except StatementError as error:
            self._mark_unavailable(name, str(error))

    def _mark_unavailable(self, name: str, reason: str) -> None:
        self.tables.pop(name, None)
        self._errors[name] = reason

    async def _read_together(self, selects: dict[str, str]) -> bool:
        """Read several tables in one statement. False if that fails, as it does when an upgrade has changed a table."""
        columns = list(map(self._columns, selects))
        width = max(map(len, columns))
        parts = (
            f"SELECT {index}, *{', NULL' * (width - len(columns[index]))} FROM ({sql})"
            for index, sql in enumerate(selects.values())
        )
        try:
            answer = await self._link.query(" UNION ALL ".join(parts))
        except StatementError:
            return False
        if len(answer.columns) != width + 1:
            return False
        rows: list[list[Row]] = [[] for _ in selects]
        for row in answer.rows:
            index = int(row[0] or 0)
            rows[index].append(row[1 : 1 + len(columns[index])])
        for name, names, own in zip(selects, columns, rows, strict=True):
            self.keep(name, Table(names, tuple(own)))
        return True

    def keep(self, name: str, table: Table) -> None:
        if lacking := [column for column in topology.needed_columns(name) if column not in table.columns]:
            return self._mark_unavailable(name, f"{name} has no column {listing(lacking)}")
        table = schema.without_secrets(name, table, self._schemas)
        self._errors.pop(name, None)
        # An unchanged table stays the same object, along with all that was parsed from it.
        if self.tables.get(name) != table:
            self.tables[name] = table


def wanted_for(names: str | Sequence[str]) -> tuple[Reading, ...]:
    """What must be read, beyond the usual, for a command about those modules."""
    is_usual = all(name in catalog.MODULES for name in ([names] if isinstance(names, str) else names))
    return () if is_usual else (LARGE_MODULES,)


async def read_module(link: Link, proxy: Proxy, module: Module) -> Proxy:
    """The proxy, with all layers of one module read again.

    Raises StatementError if a table that was readable before cannot be read.
    """
    store = TableStore(link, proxy.frame.tables)
    await store.read(Reading(in_layers(proxy.tables_of(module)), 0))
    if reason := next((why for name, why in store.unavailable.items() if name in proxy.frame.tables), None):
        raise StatementError(reason)
    return proxy.with_tables(store.tables)


async def _read_layers(link: Link, name: str, columns: tuple[str, ...], earlier: Table) -> dict[Layer, Table]:
    """Read a large table in all three layers with one statement, so that no edit can come between.

    The proxy compares the layers, and sends memory with only the differences of the other two. It packs the rows as
    JSON, because the driver is slow to read them one by one. A layer that is the same as memory is the same object, and
    the rows that `earlier` has too are shared with it.
    """
    selects = [_packed("memory", name, columns)]
    for layer in _OTHER_LAYERS:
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
    for layer in _OTHER_LAYERS:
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
