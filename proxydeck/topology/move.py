"""What a LOAD of servers does to one cluster on one proxy. Each topology has its own kind of `Move`."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import ClassVar

from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, role_label, role_of
from proxydeck.model.config import OFFLINE_SOFT, SHUNNED, Definition, Kind, Script, Server
from proxydeck.model.edits import Guard
from proxydeck.model.monitor import Health, Monitor, Verdict, failure
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import listing
from proxydeck.rules import split
from proxydeck.topology import jobs
from proxydeck.topology.ranking import Nodes

RowKey = tuple[int, Address]


@frozen
class Move:
    """One cluster on one proxy: its runtime rows now, and after the LOAD. Here nothing moves the rows afterwards."""

    definition: Definition
    monitor: Monitor
    now: tuple[Server, ...]
    final: tuple[Server, ...]
    # Nodes that nobody has checked. They are loaded where they get no writes, and the monitor brings them in.
    unchecked: tuple[Address, ...] = ()
    # The hostgroups whose connections must all be closed, because they were opened with other settings.
    renewed: tuple[int, ...] = ()
    # Drained rows whose idle connections must be closed although they stay drained.
    idle: frozenset[RowKey] = frozenset()

    # Whether OFFLINE_SOFT counts as a drain, as weight 0 does. It does not where a monitor or a script undoes it.
    soft_is_drained: ClassVar[bool] = True
    # Whether proxydeck itself changes the writer on the servers, in a pause that nothing in ProxySQL would end.
    has_handovers: ClassVar[bool] = False

    # Staging

    @classmethod
    def is_needed(cls, definition: Definition, touched: Collection[int]) -> bool:
        """Whether a LOAD must stage the cluster. `touched` are the writer hostgroups of those that it changes."""
        return definition.writer in touched

    @classmethod
    def relies_on_checks(cls, *, is_moved: bool) -> bool:
        """Whether a plan is right only while the monitor checks the nodes, and acts on what they report."""
        return False

    @classmethod
    def is_overlooked(cls, member: Member) -> bool:
        """Whether the monitor's verdict may be old. It does not check a node whose rows are all closed."""
        return member.drained

    @classmethod
    def plan(cls, proxy: Proxy, wanted: Proxy, definition: Definition, health: Mapping[Address, Verdict]) -> "Move":
        """The move that loads the memory of `wanted` on `proxy`, with every row where its monitor would put it."""
        layers = ((proxy, Layer.RUNTIME), (proxy, Layer.MEMORY), (wanted, Layer.MEMORY))
        nodes = (each.nodes_in(definition, layer) for each, layer in layers)
        placing = Placing(definition, proxy.monitors[definition.kind], health, *nodes)
        running = tuple(row for rows in placing.now.values() for row in rows)
        final, unchecked = cls._place(placing)
        renewed = tuple(split.begin_to_wait(proxy, wanted, definition))
        return cls(definition, placing.monitor, running, tuple(final), tuple(unchecked), renewed)

    @classmethod
    def _place(cls, placing: "Placing") -> tuple[Iterable[Server], Iterable[Address]]:
        """The rows to load, and the nodes among them that nobody has checked."""
        own = placing.configured.items()
        return [_still_shunned(row, placing.now.get(node, ())) for node, rows in own for row in rows], ()

    def between(self, parties: Collection[Address]) -> "Move":
        """This move, while those servers exchange their roles in a handover."""
        return self

    @property
    def is_placed(self) -> bool:
        """Whether a monitor puts the rows where they belong, so that `final` is not what memory has."""
        return self.monitor.moves_rows and self.definition.active

    @property
    def writers(self) -> tuple[Address, ...]:
        return self.definition.writers(self.now)

    @property
    def new_writers(self) -> tuple[Address, ...]:
        return self.definition.writers(self.final)

    @property
    def incoming(self) -> list[Address]:
        return [node for node in self.new_writers if node not in self.writers]

    @property
    def changes_writer(self) -> bool:
        return bool(self.writers) and set(self.writers) != set(self.new_writers)

    @property
    def will_take_over(self) -> list[Address]:
        """Nodes that will be offline but outrank a writer. They take over when back, and transactions may fail then."""
        return []

    # The pause

    @property
    def switches(self) -> bool:
        """Whether the writer changes behind a pause."""
        return self.changes_writer and self.can_pause_writes

    @property
    def can_pause_writes(self) -> bool:
        """Whether something would end the pause if proxydeck were killed during it."""
        return bool(self.check_ending_pause or self.scripts)

    @property
    def check_ending_pause(self) -> Kind | None:
        return self.definition.kind if self.monitor.pause_status else None

    @property
    def scripts(self) -> Sequence[Script]:
        """The scheduler jobs whose next run would end a pause."""
        return ()

    @property
    def pause_status(self) -> str:
        return self.monitor.pause_status or OFFLINE_SOFT

    @property
    def paused(self) -> set[RowKey]:
        """The rows that take no new work during the pause."""
        # A row that is closed for good must not get a status that the monitor ends.
        return (self.emptied | self.flushed) - {row.key for row in self.now if not row.online}

    @cached_property
    def flushed(self) -> set[RowKey]:
        """The drained rows that are paused only so that ProxySQL closes their idle connections.

        Besides `idle`, these are the reader rows that get a weight again. Their connections are dead if the node was
        restarted meanwhile. ProxySQL would hand those to clients, and retries a query only once.
        """
        hostgroup = self.definition.reader if self.definition.has_writer else self.definition.writer
        reopened = {row.key for row in self.final if row.hostgroup == hostgroup and row.serving}
        return {row.key for row in self.now if row.drained} & (reopened | self.idle)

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

    @property
    def holds_clients(self) -> bool:
        """Whether the pause leaves a hostgroup without a row that takes work, so that its clients wait."""
        serving = {row.key for row in self.now if row.serving}
        left = {hostgroup for hostgroup, _ in serving - self.emptied}
        return self.switches or any(hostgroup not in left for hostgroup, _ in serving & self.emptied)

    @property
    def flickering(self) -> Collection[int]:
        """The hostgroups in which SHUNNED means only that ProxySQL will try a failing server again in a moment."""
        return self.definition.hostgroups

    # Guards

    def objections(self, wanted: Proxy, running: Cluster | None, health: Mapping[Address, Verdict]) -> Iterator[Guard]:
        """Refuse to leave a hostgroup that is in use without a usable server."""
        definition = self.definition
        down = {node for node, verdict in health.items() if verdict.health is Health.OFFLINE}
        for group in definition.serving_hostgroups:
            before, after = (
                [row for row in rows if row.hostgroup == group and row.serving and row.address not in down]
                for rows in (self.now, self.final)
            )
            if after or not before:
                continue
            if definition.has_writer and group == definition.writer:
                yield last_writer(definition)
            elif wanted.is_in_use(group):
                senders = listing(wanted.routed_to(group)[:5] or ["its clients"])
                message = f"Hostgroup {group} would have no usable server, so the queries of {senders} would fail."
                yield Guard("last-reader" if definition.has_writer else "last-server", message)

    def to_be_judged(self, objections: Sequence[Guard]) -> Sequence[Address]:
        """The new writers whose fitness the plan answers for."""
        return self.incoming if self.switches and not objections else ()

    # Verifying

    @property
    def check_placing_rows(self) -> Kind | None:
        """The kind of check after which the result can be verified, if there is one to wait for."""
        return self.definition.kind if self.monitor.moves_rows else None

    def seconds_until_settled(self, proxy: Proxy) -> float:
        """How long to wait before verifying. Where nothing is known to place the rows, any job may be what does."""
        return 0 if self.check_ending_pause else 2 * max(jobs.short_intervals(proxy), default=0)

    def mismatches(self, proxy: Proxy) -> Iterator[str]:
        """A sentence for each way in which runtime is not as planned."""
        definition = self.definition
        shunned = {row.key for row in self.final if row.status == SHUNNED and row.hostgroup in self.flickering}
        found = proxy.servers_in(definition.hostgroups)
        rows = [row.at(row.hostgroup, SHUNNED) if row.online and row.key in shunned else row for row in found]
        writers = definition.writers(rows)
        if set(writers) - set(self.unchecked) != set(self.new_writers):
            yield f"The writer is {listing(writers)}, not {listing(self.new_writers)}."
            return
        for node in self.incoming:
            if (checks := proxy.checks.get(node)) and checks[-1].error:
                yield f"{node} is the writer, but its last check failed: {failure(checks[-1])}."
        layouts = planned, live, _ = [definition.rows(each) for each in (self.final, rows, self.now)]
        for node in dict.fromkeys([*planned, *live]):
            wanted, role, was = (role_of(definition, nodes.get(node, ())) for nodes in layouts)
            # A node that was failing may since have gone offline or recovered, which the action did not cause.
            if role is not wanted and node not in self.unchecked and (was is not wanted or node not in planned):
                yield f"{node} is {role}, not {wanted}."

    # Describing

    def label(self, rows: Sequence[Server]) -> str:
        """The role of a node that has these rows."""
        drained = all(row.weight == 0 or (row.soft and self.soft_is_drained) for row in rows)
        return role_label(role_of(self.definition, rows), reads=bool(self.definition.readers(rows)), drained=drained)

    def about_new_writer(self, snapshot: Snapshot) -> Iterable[str]:
        """What else to know if the writer changes."""
        return ()

    def about_emptied_rows(self, seconds: float) -> str:
        """What clients feel if rows are emptied, and the writer stays."""
        return f"The rows that go take no new work, and what is open on them gets {seconds:g} s to end."


class FollowedMove(Move):
    """A monitor moves the rows between hostgroups, and keeps the rest of each as it was loaded."""

    @classmethod
    def _place(cls, placing: "Placing") -> tuple[Iterable[Server], Iterable[Address]]:
        if not placing.definition.active:
            return super()._place(placing)
        now, monitor, known = placing.now, placing.monitor, {*placing.before, *placing.configured}
        discovered = (
            row for node, rows in now.items() if node not in known and monitor.discovers(node) for row in rows
        )
        # A node that does not answer stays where the monitor has left it.
        health = {n: each for n, each in placing.health.items() if n not in now or each.health is not Health.OFFLINE}
        final = monitor.settle(placing.definition, [*placing.rows(), *discovered], health)
        return final, [*placing.unchecked, *placing.reopened_unchecked]


def last_writer(definition: Definition) -> Guard:
    return Guard("last-writer", f"No other node of {definition.name} can take writes, so they would all fail.")


@frozen
class Placing:
    """What a move is planned from."""

    definition: Definition
    monitor: Monitor
    health: Mapping[Address, Verdict]
    now: Nodes
    # Memory before the edits, and after them.
    before: Nodes
    configured: Nodes

    @property
    def unchecked(self) -> list[Address]:
        return [node for node in self.configured if node not in self.health and node not in self.now]

    @cached_property
    def reopened_unchecked(self) -> list[Address]:
        """The nodes that come back from a drain, during which ProxySQL did not check them."""
        closed = (node for node, rows in self.now.items() if all(row.soft for row in rows) and node not in self.health)
        return [node for node in closed if any(row.online for row in self.configured.get(node, ()))]

    def rows(self) -> Iterator[Server]:
        """The configured rows, where runtime has their nodes. Memory may still name a writer of long ago."""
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
