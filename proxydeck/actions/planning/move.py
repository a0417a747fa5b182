"""What a LOAD of servers does to one cluster on one proxy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from proxydeck.model import split
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer
from proxydeck.model.config import OFFLINE_SOFT, SHUNNED, Definition, Server
from proxydeck.model.health import Health, Verdict
from proxydeck.model.monitor import Monitor
from proxydeck.model.proxy import Proxy

RowKey = tuple[int, Address]
Nodes = Mapping[Address, Sequence[Server]]


@dataclass(frozen=True)
class Move:
    """One cluster on one proxy: its runtime rows now, and after the LOAD."""

    definition: Definition
    monitor: Monitor
    now: tuple[Server, ...]
    final: tuple[Server, ...]
    # Nodes that nobody has checked. They are loaded where they get no writes, and the monitor brings them in.
    unchecked: tuple[Address, ...] = ()
    # The hostgroups whose connections must all be closed, because they were opened with other settings.
    renewed: tuple[int, ...] = ()

    @property
    def writers(self) -> tuple[Address, ...]:
        return self.definition.writers(self.now)

    @property
    def new_writers(self) -> tuple[Address, ...]:
        return self.definition.writers(self.final)

    @property
    def changes_writer(self) -> bool:
        return bool(self.writers) and set(self.writers) != set(self.new_writers)

    @property
    def switches(self) -> bool:
        """Whether the writer changes behind a pause."""
        return self.changes_writer and self.can_pause_writes

    @property
    def can_pause_writes(self) -> bool:
        """Whether something would end the pause if proxydeck were killed during it."""
        return self.monitor.pause_status is not None or self.monitor.script_ends_pause

    @property
    def pause_status(self) -> str:
        return self.monitor.pause_status or OFFLINE_SOFT

    @property
    def will_take_over(self) -> list[Address]:
        """Nodes that will be offline but outrank a writer. They take over when back, and transactions may fail then."""
        if not self.monitor.rebuilds_rows:
            return []
        ranks = [row.rank for row in self.final if row.hostgroup == self.definition.writer and row.online]
        offline = (row for row in self.final if row.hostgroup == self.definition.offline)
        return [
            row.address for row in offline if len(ranks) >= self.definition.max_writers > 0 and row.rank > min(ranks)
        ]

    @property
    def paused(self) -> set[RowKey]:
        """The rows that take no new work during the pause."""
        # A row that is closed for good must not get a status that the monitor ends.
        closed = set() if self.monitor.rebuilds_rows else {row.key for row in self.now if not row.online}
        return (self.emptied | self.flushed) - closed

    @cached_property
    def flushed(self) -> set[RowKey]:
        """Reader rows that get a weight again. Their idle connections are dead if the node was restarted meanwhile.

        ProxySQL would hand those to clients, and retries a query only once. It closes them while a row is not ONLINE.
        """
        hostgroup = self.definition.reader if self.definition.has_writer else self.definition.writer
        drained = {row.key for row in self.now if row.hostgroup == hostgroup and row.online and not row.weight}
        return {row.key for row in self.final if row.key in drained and row.serving}

    @cached_property
    def emptied(self) -> set[RowKey]:
        """The rows that must be idle before the final layout is loaded."""
        writer, reader = self.definition.writer, self.definition.reader
        final = {row.key for row in self.final}
        final -= {row.key for row in self.now if row.hostgroup in self.renewed and row.online}
        # A row that leaves runtime has its connections cut, so it is emptied first. A renewed row loses them that way.
        leaving = (row for row in self.now if row.hostgroup in (writer, reader) and row.key not in final)
        if self.switches:
            return {row.key for row in leaving} | {row.key for row in self.now if row.hostgroup == writer}
        return {row.key for row in leaving if row.online}

    @property
    def awaited(self) -> set[RowKey]:
        """The emptied rows, except those that take writes afterwards and may keep their connections."""
        writer = self.definition.writer
        return self.emptied - {(writer, node) for node in self.new_writers if writer not in self.renewed}


def plan_move(proxy: Proxy, wanted: Proxy, definition: Definition, health: Mapping[Address, Verdict]) -> Move:
    """The move that loads the memory of `wanted` on `proxy`, with every row where its monitor would put it."""
    monitor = proxy.monitors[definition.kind]
    now = definition.rows(proxy.servers_in(definition.hostgroups))
    configured = definition.rows(wanted.servers_in(definition.hostgroups, Layer.MEMORY))
    unchecked = [node for node in configured if node not in health and node not in now]
    if monitor.rebuilds_rows:
        final = _elected(monitor, definition, now, configured, health)
    elif monitor.moves_rows and definition.active:
        before = definition.rows(proxy.servers_in(definition.hostgroups, Layer.MEMORY))
        placing = _Placing(definition, now, before, configured, health)
        discovered = (
            rows for node, rows in now.items() if node not in {*before, *configured} and monitor.discovers(node)
        )
        start = [*placing.rows(), *(row for rows in discovered for row in rows)]
        # A node that does not answer stays where the monitor has left it.
        known = {node: each for node, each in health.items() if node not in now or each.health is not Health.OFFLINE}
        final = list(monitor.settle(definition, start, known))
        unchecked += placing.reopened_unchecked
    else:
        final = [_still_shunned(row, now.get(node, ())) for node, rows in configured.items() for row in rows]
        unchecked = []
    running = tuple(row for rows in now.values() for row in rows)
    renewed = tuple(split.begin_to_wait(proxy, wanted, definition))
    return Move(definition, monitor, running, tuple(final), tuple(unchecked), renewed)


def _elected(
    monitor: Monitor, definition: Definition, now: Nodes, configured: Nodes, health: Mapping[Address, Verdict]
) -> list[Server]:
    start: list[Server] = []
    for address, rows in configured.items():
        if address in health:
            start += rows
        elif address in now:
            start += (rows[0].at(row.hostgroup, row.status) for row in now[address])
        else:
            start.append(rows[0].at(definition.offline))
    final = {row.key: row for row in monitor.settle(definition, start, health)}
    if definition.reader_mode == 1:
        # A writer that is loaded in place keeps a reader weight of its own.
        for address in definition.writers(final.values()):
            final |= {
                row.key: row.at(row.hostgroup) for row in configured[address] if row.hostgroup == definition.reader
            }
    return list(final.values())


@dataclass(frozen=True)
class _Placing:
    """Puts the configured rows where runtime has their nodes. Memory may still name a writer of long ago."""

    definition: Definition
    now: Nodes
    # Memory before the edits, and after them.
    before: Nodes
    configured: Nodes
    health: Mapping[Address, Verdict]

    @cached_property
    def reopened_unchecked(self) -> list[Address]:
        """The nodes that come back from a drain, during which ProxySQL did not check them."""
        closed = (node for node, rows in self.now.items() if all(row.soft for row in rows) and node not in self.health)
        return [node for node in closed if any(row.online for row in self.configured.get(node, ()))]

    def rows(self) -> Iterator[Server]:
        definition = self.definition
        has_writer = any(definition.writers(rows) for rows in self.now.values())
        for node, rows in self.configured.items():
            if node in self.now and not (has_writer and node in self.reopened_unchecked):
                yield from self._in_place(node, rows)
            elif node in self.health or not (has_writer or definition.offline is not None):
                yield from rows
            else:
                # It gets no writes until the monitor has seen that it takes them.
                home = definition.reader if definition.offline is None else definition.offline
                own = next((row for row in rows if row.hostgroup == home), rows[0])
                yield own.at(home, own.status.upper())

    def _in_place(self, node: Address, rows: Sequence[Server]) -> Iterator[Server]:
        reader, own = self.definition.reader, {row.hostgroup: row for row in rows}
        hostgroups = [row.hostgroup for row in self.now[node]]
        # Whether a writer reads too is the one choice of hostgroup that memory makes.
        read_before = any(row.hostgroup == reader for row in self.before.get(node, ()))
        if self.definition.writer in hostgroups and reader is not None and read_before != (reader in own):
            hostgroups = [group for group in hostgroups if group != reader] + [reader] * (reader in own)
        for group in hostgroups:
            source = own.get(group, rows[0])
            yield _still_shunned(source.at(group, source.status), self.now[node])


def _still_shunned(row: Server, now: Sequence[Server]) -> Server:
    """A LOAD does not cure a server that ProxySQL has shunned."""
    is_shunned = row.online and any(each.key == row.key and each.status == SHUNNED for each in now)
    return row.at(row.hostgroup, SHUNNED if is_shunned else row.status.upper())
