"""The layouts that a LOAD of servers goes through.

A LOAD makes runtime exactly memory until the monitor's next round. Memory usually lists every node as a writer
and no readers, so loading it as it stands means several writers and no reads for up to a check interval. Instead
memory is given the layout that the monitor would settle on, loaded, and then put back.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from proxydeck.actions.edits import SERVERS_TABLE, Edit, Statement, back_to_runtime
from proxydeck.connect import quoting
from proxydeck.model import catalog, drift
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer
from proxydeck.model.config import OFFLINE_HARD, OFFLINE_SOFT, ONLINE, SHUNNED, Definition, Server
from proxydeck.model.election import settle
from proxydeck.model.health import Verdict
from proxydeck.model.proxy import Proxy

Key = tuple[int, Address]
Layout = Mapping[Key, Server]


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
    def usurpers(self) -> list[Address]:
        """Nodes that will be offline but outrank a writer, and so take its place, unfenced, when they return."""
        seats = [row.rank for row in self.final if row.hostgroup == self.definition.writer and row.online]
        offline = (row for row in self.final if row.hostgroup == self.definition.offline)
        return [
            row.address for row in offline if len(seats) >= self.definition.max_writers > 0 and row.rank > min(seats)
        ]

    @property
    def held(self) -> tuple[Server, ...]:
        """The rows that take no new work during the hold, as they are then."""
        return (*self.emptied, *self.flushed)

    @cached_property
    def flushed(self) -> tuple[Server, ...]:
        """Reader rows that get a weight again. Their idle connections are dead if the node was restarted meanwhile.

        ProxySQL would hand those to clients, and retries a query only once. It closes them while a row is not ONLINE.
        """
        drained = {
            row.key for row in self.now if row.hostgroup == self.definition.reader and row.online and not row.weight
        }
        return tuple(row.at(row.hostgroup, OFFLINE_SOFT) for row in self.final if row.key in drained and row.serving)

    @cached_property
    def emptied(self) -> tuple[Server, ...]:
        """The rows that must be idle before the final layout is loaded."""
        writer, reader = self.definition.writer, self.definition.reader
        final = {row.key: row for row in self.final}
        # A row that leaves runtime has its connections cut, so it is emptied first.
        held = {row.key: row for row in self.now if row.hostgroup in (writer, reader) and row.key not in final}
        held = {key: row for key, row in held.items() if row.online or self.switches}
        if self.switches:
            held |= {key: row for key, row in final.items() if row.hostgroup == writer}
        if held:
            # A new reader row waits for the release, or going back would cut the reads that it had taken.
            present = {row.key for row in self.now}
            held |= {key: row for key, row in final.items() if row.hostgroup == reader and key not in present}
        return tuple(row.at(row.hostgroup, OFFLINE_SOFT) for row in held.values())

    @property
    def awaited(self) -> set[Key]:
        """The emptied rows, bar those that take writes afterwards."""
        return {row.key for row in self.emptied} - {(self.definition.writer, node) for node in self.new_writers}


@dataclass(frozen=True)
class Staging:
    """One proxy's part in a LOAD of servers."""

    proxy: Address
    moves: tuple[Move, ...]
    # Memory as it was read, and as it is to be left.
    before: Layout
    after: Layout
    # What is loaded in the end, and what is loaded to go back.
    final: Layout
    fallback: Layout
    # From the module's other tables as they are to be, to those tables as runtime has them now.
    redefinitions: tuple[Edit, ...]

    @property
    def _outsiders(self) -> list[Server]:
        """The rows of hostgroups outside the clusters, as they are before the LOAD."""
        ours = {hostgroup for move in self.moves for hostgroup in move.definition.hostgroups}
        return [row for row in self.fallback.values() if row.hostgroup not in ours]

    @cached_property
    def hold(self) -> Layout:
        """Hostgroups outside the clusters change only with the release."""
        if not self.holds:
            return self.final
        return _layout([*self._outsiders, *(row for move in self.moves for row in (*move.final, *move.held))])

    @property
    def cut(self) -> list[Server]:
        """Rows that leave runtime without being emptied first."""
        others = (row for row in self._outsiders if not row.removed)
        return [row for row in others if row.key not in self.final or self.final[row.key].removed]

    @property
    def holds(self) -> bool:
        return any(move.held for move in self.moves)

    @cached_property
    def touched(self) -> dict[Key, Server]:
        """The rows that differ between any two of the layouts, each with one of its forms."""
        layouts = (self.before, self.fallback, self.after, self.final, self.hold)
        forms = {key: row for layout in layouts for key, row in layout.items()}
        return {key: forms[key] for key in sorted(forms) if len({layout.get(key) for layout in layouts}) > 1}

    def move(self, cluster: int | None) -> Move | None:
        return next((move for move in self.moves if move.definition.writer == cluster), None)

    def write(self, layout: Layout, over: Layout | None = None) -> list[Statement]:
        """Put `layout` in memory in one statement, so that anyone's LOAD ships all of it or none of it.

        A row that the layout lacks is marked OFFLINE_HARD, which a LOAD treats as absent. Without `over`, what
        memory is known to hold, every touched row is written.
        """
        rows = [
            layout.get(key) or form._replace(status=OFFLINE_HARD)
            for key, form in self.touched.items()
            if over is None or layout.get(key) != over.get(key)
        ]
        return self._replace(rows)

    def restore(self, layout: Layout) -> list[Statement]:
        """Put the DBA's own rows back, then delete the staged ones."""
        statements = self._replace([layout[key] for key in self.touched if key in layout])
        if extra := [
            (hostgroup, *address) for hostgroup, address in self.touched if (hostgroup, address) not in layout
        ]:
            keys = ", ".join(map(quoting.row, extra))
            sql = f"DELETE FROM {SERVERS_TABLE} WHERE (hostgroup_id, hostname, port) IN (VALUES {keys})"
            statements.append(Statement.plain(self.proxy, sql))
        return statements

    def journal_rows(self) -> list[Edit]:
        def record(layout: Layout, key: Key) -> dict[str, str | None] | None:
            return layout[key].record() if key in layout else None

        return [
            Edit(self.proxy, SERVERS_TABLE, _key(form), record(self.before, key), record(self.after, key))
            for key, form in self.touched.items()
        ]

    def _replace(self, rows: Sequence[Server]) -> list[Statement]:
        return [Statement.plain(self.proxy, quoting.insert(SERVERS_TABLE, map(_values, rows)))] if rows else []


def stage(proxy: Proxy, wanted: Proxy, health: Mapping[int, Mapping[Address, Verdict]]) -> Staging:
    """Stage the memory of `wanted` over the runtime of `proxy`. `health` is by writer hostgroup."""
    after = _layout(wanted.servers(Layer.MEMORY))
    runtime = _layout(row for row in proxy.servers() if not row.removed)
    moves = [
        _move(proxy, wanted, definition, health.get(definition.writer, {}))
        for definition in wanted.definitions(Layer.MEMORY)
        if definition.active
    ]
    galera = {hostgroup for move in moves for hostgroup in move.definition.hostgroups}
    untouched = {hostgroup for group in drift.monitored_groups(proxy) for hostgroup in group} - _edited_groups(wanted)
    final = _overlaid(after, runtime, untouched - galera)
    final = {key: row for key, row in final.items() if key[0] not in galera} | _layout(
        r for m in moves for r in m.final
    )
    before = _layout(proxy.servers(Layer.MEMORY))
    fallback = _overlaid(before, runtime, galera | untouched | _edited_groups(wanted) | _edited_groups(proxy))
    # Here SHUNNED marks a standby, and stays.
    fallback |= _layout(row for d in proxy.definitions() for row in proxy.servers_in(d.hostgroups) if not row.removed)
    redefinitions = tuple(edit for table in catalog.SERVERS.tables[1:] for edit in back_to_runtime(wanted, table))
    return Staging(proxy.address, tuple(moves), before, after, final, fallback, redefinitions)


def _overlaid(memory: Layout, runtime: Layout, hostgroups: Collection[int]) -> dict[Key, Server]:
    """Memory, with some hostgroups as runtime has them. A shun that lifts by itself would be for good once loaded."""
    live = (row.at(row.hostgroup, ONLINE if row.status == SHUNNED else row.status) for row in runtime.values())
    stored = (row for row in memory.values() if row.hostgroup not in hostgroups)
    return _layout([*stored, *(row for row in live if row.hostgroup in hostgroups)])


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
    final = _layout(settle(definition, start, health))
    if definition.reader_mode == 1:
        # A writer that is loaded in place keeps a reader weight of its own.
        for address in definition.writers(final.values()):
            final |= _layout(row.at(row.hostgroup) for row in configured[address] if row.hostgroup == definition.reader)
    unchecked = tuple(address for address in configured if address not in health and address not in now)
    return Move(definition, tuple(row for rows in now.values() for row in rows), tuple(final.values()), unchecked)


def _edited_groups(proxy: Proxy) -> set[int]:
    """Hostgroups for which memory has news, with those that a monitor moves their servers to."""
    differences = drift.compare(proxy, catalog.SERVERS, Layer.MEMORY, Layer.RUNTIME)
    edited = {difference.hostgroup for difference in differences if difference.hostgroup is not None}
    redefined = {d.subject for d in differences if d.table.endswith("_hostgroups")}
    groups = (g for g in drift.monitored_groups(proxy) if not edited.isdisjoint(g) or str(g[0]) in redefined)
    return edited.union(*groups)


def _layout(rows: Iterable[Server]) -> dict[Key, Server]:
    return {row.key: row for row in rows}


def _key(row: Server) -> dict[str, str | None]:
    return {column: row.record()[column] for column in catalog.KEYS[SERVERS_TABLE]}


def _values(row: Server) -> dict[str, quoting.Value]:
    """Numbers unquoted, so that the statement reads as a DBA would write it."""
    text = ("hostname", "comment")
    return {
        column: int(cell) if column not in text and cell and cell.isascii() and cell.isdigit() else cell
        for column, cell in row.record().items()
    }
