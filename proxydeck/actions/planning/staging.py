"""The layouts that a LOAD of servers goes through.

A layout is a full set of mysql_servers rows. To stage a layout is to write it to memory for a short time, only so that
it can be loaded.

After a LOAD, runtime is exactly memory until the monitor's next round. Memory usually lists every node as a writer and
no readers, so a plain LOAD means several writers and no reads for up to a check interval. Instead we stage the layout
that the monitor would arrive at, load it, and then put the configured rows back in memory.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from proxydeck.actions.planning.edits import SERVERS_TABLE, Edit, back_to_runtime
from proxydeck.connect import quoting
from proxydeck.model import catalog, drift
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer
from proxydeck.model.config import OFFLINE_HARD, OFFLINE_SOFT, ONLINE, SHUNNED, Definition, Server, by_rank
from proxydeck.model.frame import Table
from proxydeck.model.health import Verdict
from proxydeck.model.proxy import Proxy

LOAD = "LOAD MYSQL SERVERS TO RUNTIME"
RowKey = tuple[int, Address]
Layout = Mapping[RowKey, Server]


@dataclass(frozen=True)
class Move:
    """One cluster on one proxy: its runtime rows now, and after the LOAD."""

    definition: Definition
    now: tuple[Server, ...]
    final: tuple[Server, ...]
    # Nodes that nobody has checked. They are loaded as offline, and the monitor brings them in.
    unchecked: tuple[Address, ...] = ()

    @property
    def writers(self) -> tuple[Address, ...]:
        return self.definition.writers(self.now)

    @property
    def new_writers(self) -> tuple[Address, ...]:
        return self.definition.writers(self.final)

    @property
    def switches(self) -> bool:
        return bool(self.writers) and set(self.writers) != set(self.new_writers)

    @property
    def will_take_over(self) -> list[Address]:
        """Nodes that will be offline but outrank a writer. They take over when back, and transactions may fail then."""
        ranks = [row.rank for row in self.final if row.hostgroup == self.definition.writer and row.online]
        offline = (row for row in self.final if row.hostgroup == self.definition.offline)
        return [
            row.address for row in offline if len(ranks) >= self.definition.max_writers > 0 and row.rank > min(ranks)
        ]

    @property
    def paused(self) -> set[RowKey]:
        """The rows that take no new work during the pause."""
        return self.emptied | self.flushed

    @cached_property
    def flushed(self) -> set[RowKey]:
        """Reader rows that get a weight again. Their idle connections are dead if the node was restarted meanwhile.

        ProxySQL would hand those to clients, and retries a query only once. It closes them while a row is not ONLINE.
        """
        drained = {
            row.key for row in self.now if row.hostgroup == self.definition.reader and row.online and not row.weight
        }
        return {row.key for row in self.final if row.key in drained and row.serving}

    @cached_property
    def emptied(self) -> set[RowKey]:
        """The rows that must be idle before the final layout is loaded."""
        writer, reader = self.definition.writer, self.definition.reader
        final = {row.key for row in self.final}
        # A row that leaves runtime has its connections cut, so it is emptied first.
        leaving = (row for row in self.now if row.hostgroup in (writer, reader) and row.key not in final)
        if self.switches:
            return {row.key for row in leaving} | {row.key for row in self.now if row.hostgroup == writer}
        return {row.key for row in leaving if row.online}

    @property
    def awaited(self) -> set[RowKey]:
        """The emptied rows, except those that take writes afterwards."""
        return self.emptied - {(self.definition.writer, node) for node in self.new_writers}


@dataclass(frozen=True)
class Staging:
    """One proxy's part in a LOAD of servers."""

    proxy: Address
    moves: tuple[Move, ...]
    # Memory as it was read, and as it is to be left.
    before: Layout
    after: Layout
    # `final` is what is loaded in the end. `fallback` is runtime as it was read.
    final: Layout
    fallback: Layout
    # The edits that turn the module's other tables, as they are to be, back into what runtime has.
    redefinitions: tuple[Edit, ...]
    # The hostgroups in which another monitor moves servers, and which every LOAD must leave as they are.
    followed: frozenset[int]
    # The clusters' rows that differ between memory and disk, so that a restart would change them.
    unsaved: frozenset[RowKey]

    @cached_property
    def paused(self) -> set[RowKey]:
        return {key for move in self.moves for key in move.paused if key in self.fallback}

    @property
    def paused_readers(self) -> set[RowKey]:
        readers = {move.definition.reader for move in self.moves}
        return {key for key in self.paused if key[0] in readers}

    def paused_layout(self, keys: Collection[RowKey]) -> Layout:
        """The layout of a pause: runtime as it was read, with those rows OFFLINE_SOFT so that they take no new work."""
        return {key: row.at(row.hostgroup, OFFLINE_SOFT) if key in keys else row for key, row in self.fallback.items()}

    @property
    def cut(self) -> list[Server]:
        """Rows of hostgroups outside the clusters that leave runtime. They are not emptied first."""
        ours = {hostgroup for move in self.moves for hostgroup in move.definition.hostgroups}
        others = (row for row in self.fallback.values() if row.hostgroup not in ours and not row.removed)
        return [row for row in others if row.key not in self.final or self.final[row.key].removed]

    @cached_property
    def touched(self) -> list[RowKey]:
        """The rows that differ between any two of the layouts, or from disk."""
        layouts = (self.before, self.fallback, self.after, self.final)
        keys = {key for layout in layouts for key in layout}
        return sorted(
            self.paused | self.unsaved | {key for key in keys if len({each.get(key) for each in layouts}) > 1}
        )

    def move(self, cluster: int | None) -> Move | None:
        return next((move for move in self.moves if move.definition.writer == cluster), None)

    def journal_rows(self) -> list[Edit]:
        def record(layout: Layout, key: RowKey) -> dict[str, str | None] | None:
            return layout[key].record() if key in layout else None

        return [
            Edit(self.proxy, SERVERS_TABLE, _key(Server(*key)), record(self.before, key), record(self.after, key))
            for key in self.touched
        ]


def over(memory: Layout, layout: Layout) -> dict[RowKey, Server]:
    """Memory once a layout is staged in it. Other rows are marked OFFLINE_HARD, which a LOAD treats as absent.

    That takes one statement, so anybody's LOAD takes all of the layout or none of it.
    """
    return {key: row if row.removed else row._replace(status=OFFLINE_HARD) for key, row in memory.items()} | {**layout}


def with_servers(proxy: Proxy, layer: Layer, layout: Layout) -> Proxy:
    """The proxy as it will be when one layer of mysql_servers has that layout."""
    columns = proxy.table(SERVERS_TABLE).columns
    rows = tuple(tuple(map(row.record().get, columns)) for row in layout.values())
    return proxy.with_tables({layer.value + SERVERS_TABLE: Table(columns, rows)})


def replacement(memory: Layout, wanted: Layout) -> str | None:
    """The statement that writes the wanted rows which memory lacks, or has in another form."""
    rows = [wanted[key] for key in sorted(wanted) if wanted[key] != memory.get(key)]
    return quoting.insert(SERVERS_TABLE, map(_values, rows)) if rows else None


def deletion(memory: Layout, wanted: Layout) -> str | None:
    """The statement that deletes the rows which are not wanted."""
    keys = ", ".join(quoting.row((key[0], *key[1])) for key in sorted(memory) if key not in wanted)
    return f"DELETE FROM {SERVERS_TABLE} WHERE (hostgroup_id, hostname, port) IN (VALUES {keys})" if keys else None


def as_running(runtime: Layout, definitions: Iterable[Definition]) -> dict[RowKey, Server]:
    """The rows that leave runtime as it is when they are loaded.

    ProxySQL tries a SHUNNED server again by itself, but never if the row was loaded as SHUNNED. So such a row is loaded
    as ONLINE. Within a definition SHUNNED marks a standby, and stays.
    """
    elected = {hostgroup for definition in definitions for hostgroup in definition.hostgroups}
    rows = (row for row in runtime.values() if not row.removed)
    return as_layout(r.at(r.hostgroup) if r.status == SHUNNED and r.hostgroup not in elected else r for r in rows)


def with_hostgroups_of(layout: Layout, other: Layout, hostgroups: Collection[int]) -> dict[RowKey, Server]:
    own = (row for row in layout.values() if row.hostgroup not in hostgroups)
    return as_layout([*own, *(row for row in other.values() if row.hostgroup in hostgroups)])


def reopened(
    runtime: Layout, definitions: Iterable[Definition], paused: Mapping[RowKey, str | None]
) -> dict[RowKey, Server]:
    """The runtime layout with the pause ended.

    `paused` has the status that each paused row had before, where that is known.
    """
    layout = dict(runtime)
    for definition in definitions:
        free_slots = definition.max_writers - len(definition.writers(runtime.values()))
        closed = (runtime[key] for key in paused if key in runtime and key[0] in definition.hostgroups)
        for row in by_rank(row for row in closed if row.status == OFFLINE_SOFT):
            writes = row.hostgroup == definition.writer
            elsewhere = (definition.backup, definition.offline) if writes else (definition.offline,)
            status = paused[row.key] or ONLINE
            if any((group, row.address) in runtime for group in elsewhere) or (writes and free_slots <= 0):
                status = SHUNNED
            free_slots -= writes and status == ONLINE
            layout[row.key] = row.at(row.hostgroup, status)
    return layout


def stage(proxy: Proxy, wanted: Proxy, health: Mapping[int, Mapping[Address, Verdict]]) -> Staging:
    """Work out the layouts that load the memory of `wanted` on `proxy`. `health` is keyed by writer hostgroup."""
    after = as_layout(wanted.servers(Layer.MEMORY))
    runtime = as_layout(row for row in proxy.servers() if not row.removed)
    moves = [
        _move(proxy, wanted, definition, health.get(definition.writer, {}))
        for definition in wanted.definitions(Layer.MEMORY)
        if definition.active
    ]
    elected = {hostgroup for move in moves for hostgroup in move.definition.hostgroups}
    untouched = {hostgroup for group in drift.monitored_groups(proxy) for hostgroup in group} - _edited_groups(wanted)
    followed = frozenset(untouched - elected)
    running = as_running(runtime, proxy.definitions())
    final = with_hostgroups_of(after, running, followed)
    final = with_hostgroups_of(final, as_layout(row for move in moves for row in move.final), elected)
    before, disk = as_layout(proxy.servers(Layer.MEMORY)), as_layout(proxy.servers(Layer.DISK))
    defined = {hostgroup for definition in proxy.definitions() for hostgroup in definition.hostgroups}
    edited = _edited_groups(wanted) | _edited_groups(proxy)
    fallback = with_hostgroups_of(before, running, elected | defined | untouched | edited)
    redefinitions = tuple(edit for table in catalog.SERVERS.tables[1:] for edit in back_to_runtime(wanted, table))
    unsaved = frozenset(key for key in {*before, *disk} if key[0] in elected and before.get(key) != disk.get(key))
    return Staging(proxy.address, tuple(moves), before, after, final, fallback, redefinitions, followed, unsaved)


def _move(proxy: Proxy, wanted: Proxy, definition: Definition, health: Mapping[Address, Verdict]) -> Move:
    now = definition.rows(proxy.servers_in(definition.hostgroups))
    configured = definition.rows(wanted.servers_in(definition.hostgroups, Layer.MEMORY))
    start: list[Server] = []
    for address, rows in configured.items():
        if address in health:
            start += rows
        elif address in now:
            start += (rows[0].at(row.hostgroup, row.status) for row in now[address])
        else:
            start.append(rows[0].at(definition.offline))
    final = as_layout(proxy.monitor.settle(definition, start, health))
    if definition.reader_mode == 1:
        # A writer that is loaded in place keeps a reader weight of its own.
        for address in definition.writers(final.values()):
            final |= as_layout(
                row.at(row.hostgroup) for row in configured[address] if row.hostgroup == definition.reader
            )
    unchecked = tuple(address for address in configured if address not in health and address not in now)
    return Move(definition, tuple(row for rows in now.values() for row in rows), tuple(final.values()), unchecked)


def _edited_groups(proxy: Proxy) -> set[int]:
    """Hostgroups with edits that are not loaded yet, and those that a monitor moves their servers to."""
    differences = drift.compare(proxy, catalog.SERVERS, Layer.MEMORY, Layer.RUNTIME)
    edited = {difference.hostgroup for difference in differences if difference.hostgroup is not None}
    redefined = {d.subject for d in differences if d.table.endswith("_hostgroups")}
    groups = (g for g in drift.monitored_groups(proxy) if not edited.isdisjoint(g) or str(g[0]) in redefined)
    return edited.union(*groups)


def as_layout(rows: Iterable[Server]) -> dict[RowKey, Server]:
    return {row.key: row for row in rows}


def _key(row: Server) -> dict[str, str | None]:
    return {column: row.record()[column] for column in catalog.KEYS[SERVERS_TABLE]}


def _values(row: Server) -> dict[str, quoting.Value]:
    """The row's values for an INSERT. Numbers are not quoted, so that it reads as a DBA would write it."""
    text = ("hostname", "comment")
    return {
        column: int(cell) if column not in text and cell and cell.isascii() and cell.isdigit() else cell
        for column, cell in row.record().items()
    }
