"""The layouts that a LOAD of servers goes through.

A layout is a full set of mysql_servers rows. To stage a layout is to write it to memory for a short time, only so that
it can be loaded.

After a LOAD, runtime is exactly memory until the monitor's next round. Memory usually lists every node as a writer and
no readers, so a plain LOAD means several writers and no reads for up to a check interval. Instead we stage the layout
that the monitor would arrive at, load it, and then put the configured rows back in memory.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property

from proxydeck.frozen import frozen
from proxydeck.model import drift, quoting
from proxydeck.model.address import Address
from proxydeck.model.config import OFFLINE_HARD, OFFLINE_SOFT, ONLINE, SHUNNED, Definition, Server, by_rank
from proxydeck.model.edits import SERVERS_TABLE, Edit, back_to_runtime
from proxydeck.model.frame import Record, Table
from proxydeck.model.monitor import Verdict
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.topology import move_of
from proxydeck.topology.move import Move, RowKey

LOAD = "LOAD MYSQL SERVERS TO RUNTIME"
Layout = Mapping[RowKey, Server]


@frozen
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
        """The layout of a pause: runtime as it was read, with those rows closed so that they take no new work."""
        status = {key: move.pause_status for move in self.moves for key in move.paused if key in keys}
        return {key: row.at(row.hostgroup, status.get(key, row.status)) for key, row in self.fallback.items()}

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
    as ONLINE. In the given definitions SHUNNED marks a standby, and stays.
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
    layout, definitions = dict(runtime), list(definitions)
    elected = {hostgroup for definition in definitions for hostgroup in definition.hostgroups}
    others = (runtime[key] for key in paused if key in runtime and key[0] not in elected)
    layout |= as_layout(row.at(row.hostgroup) for row in others if row.soft)
    for definition in definitions:
        layout |= as_layout(_reopened_rows(runtime, definition, paused))
    return layout


def placed_by(verdicts: Mapping[Address, Verdict], layout: Layout, proxy: Proxy) -> Layout:
    """The layout with the servers of a handover where the monitor would put them, if it had these verdicts."""
    for definition in (each for each in proxy.definitions() if verdicts and move_of(each).has_handovers):
        rows = proxy.monitors[definition.kind].settle(definition, layout.values(), verdicts)
        layout = with_hostgroups_of(layout, as_layout(rows), definition.hostgroups)
    return layout


def _reopened_rows(runtime: Layout, definition: Definition, paused: Mapping[RowKey, str | None]) -> Iterator[Server]:
    """A cluster's paused rows. Those that the monitor has replaced during the pause are shunned."""
    free_slots = definition.max_writers - len(definition.writers(runtime.values()))
    closed = (runtime[key] for key in paused if key in runtime and key[0] in definition.hostgroups)
    for row in by_rank(row for row in closed if row.status == OFFLINE_SOFT):
        writes = row.hostgroup == definition.writer
        elsewhere = (definition.backup, definition.offline) if writes else (definition.offline,)
        status = paused[row.key] or ONLINE
        if any((group, row.address) in runtime for group in elsewhere) or (writes and free_slots <= 0):
            status = SHUNNED
        free_slots -= writes and status == ONLINE
        yield row.at(row.hostgroup, status)


def touched_clusters(proxy: Proxy, wanted: Proxy, changed_nodes: Collection[Address]) -> set[int]:
    """The writer hostgroups of the definitions in which a LOAD, or a change to those nodes, would change something."""
    rows = set(proxy.servers(Layer.MEMORY)).symmetric_difference(wanted.servers(Layer.MEMORY))
    hostgroups = _edited_groups(wanted).union(row.hostgroup for row in rows)
    running = {(each.writer, each.kind) for each in proxy.definitions()}
    return {
        each.writer
        for each in (*wanted.definitions(Layer.MEMORY), *proxy.definitions())
        if not hostgroups.isdisjoint(each.hostgroups)
        or (each.writer, each.kind) not in running
        or (
            (move_of(each).relies_on_checks(is_moved=True) or move_of(each).has_handovers)
            and any(row.address in changed_nodes for row in proxy.servers_in(each.hostgroups))
        )
    }


def _definitions_to_move(proxy: Proxy, wanted: Proxy, touched: Collection[int]) -> list[Definition]:
    future = wanted.definitions(Layer.MEMORY)
    hostgroups = {hostgroup for each in future for hostgroup in each.hostgroups}
    emptied = (each for each in proxy.definitions() if not each.has_writer and each.writer not in hostgroups)
    released = {hostgroup for each in proxy.definitions() if each.has_writer for hostgroup in each.hostgroups}
    return [
        each
        for each in (*future, *emptied)
        if move_of(each).is_needed(each, touched) and (each.has_writer or each.writer not in released)
    ]


def stage(
    proxy: Proxy,
    wanted: Proxy,
    health: Mapping[int, Mapping[Address, Verdict]],
    touched: Collection[int],
    parties: Collection[Address] = (),
) -> Staging:
    """Work out the layouts that load the memory of `wanted` on `proxy`.

    `health` is keyed by writer hostgroup. `parties` are the servers that exchange their roles in a handover.
    """
    after = as_layout(wanted.servers(Layer.MEMORY))
    runtime = as_layout(row for row in proxy.servers() if not row.removed)
    definitions = _definitions_to_move(proxy, wanted, touched)
    moves = [
        move_of(each).plan(proxy, wanted, each, health.get(each.writer, {})).between(parties) for each in definitions
    ]
    placed = [move for move in moves if move.is_placed]
    elected = {hostgroup for move in placed for hostgroup in move.definition.hostgroups}
    untouched = {hostgroup for group in drift.monitored_groups(proxy) for hostgroup in group} - _edited_groups(wanted)
    followed = frozenset(untouched - elected)
    running = as_running(runtime, proxy.elections())
    settled = as_running(as_layout(row for move in placed for row in move.final), wanted.elections(Layer.MEMORY))
    final = with_hostgroups_of(with_hostgroups_of(after, running, followed), settled, elected)
    before, disk = as_layout(proxy.servers(Layer.MEMORY)), as_layout(proxy.servers(Layer.DISK))
    defined = {hostgroup for definition in (*proxy.elections(), *definitions) for hostgroup in definition.hostgroups}
    edited = _edited_groups(wanted) | _edited_groups(proxy)
    fallback = with_hostgroups_of(before, running, elected | defined | untouched | edited)
    redefinitions = tuple(edit for table in catalog.SERVERS.tables[1:] for edit in back_to_runtime(wanted, table))
    unsaved = frozenset(key for key in {*before, *disk} if key[0] in elected and before.get(key) != disk.get(key))
    return Staging(proxy.address, tuple(moves), before, after, final, fallback, redefinitions, followed, unsaved)


def _edited_groups(proxy: Proxy) -> set[int]:
    """Hostgroups with edits that are not loaded yet, and those that a monitor moves their servers to."""
    differences = drift.compare(proxy, catalog.SERVERS, Layer.MEMORY, Layer.RUNTIME)
    edited = {difference.hostgroup for difference in differences if difference.hostgroup is not None}
    redefined = {d.subject for d in differences if d.table.endswith("_hostgroups")}
    groups = (g for g in drift.monitored_groups(proxy) if not edited.isdisjoint(g) or str(g[0]) in redefined)
    return edited.union(*groups)


def as_layout(rows: Iterable[Server]) -> dict[RowKey, Server]:
    return {row.key: row for row in rows}


def record(layout: Layout, key: RowKey) -> Record | None:
    return layout[key].record() if key in layout else None


def _key(row: Server) -> dict[str, str | None]:
    return {column: row.record()[column] for column in catalog.KEYS[SERVERS_TABLE]}


def _values(row: Server) -> dict[str, quoting.Value]:
    """The row's values for an INSERT. Numbers are not quoted, so that it reads as a DBA would write it."""
    text = ("hostname", "comment")
    return {
        column: int(cell) if column not in text and cell and cell.isascii() and cell.isdigit() else cell
        for column, cell in row.record().items()
    }
