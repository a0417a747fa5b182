"""A LOAD of a Galera cluster's servers. The monitor elects the writer, and rebuilds every row at each check."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from proxydeck.model.address import Address
from proxydeck.model.change import Guard
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.config import Definition, Server
from proxydeck.model.health import Health, Verdict
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing, some
from proxydeck.topology.move import Move, Placing, RowKey, last_writer


class ElectedMove(Move):
    soft_is_drained = False
    # SHUNNED marks the standbys here.
    flickering = ()

    @classmethod
    def is_needed(cls, definition: Definition, touched: Collection[int]) -> bool:
        """Memory never has the result of an election, so every LOAD stages it."""
        return definition.active

    @classmethod
    def relies_on_checks(cls, *, is_moved: bool) -> bool:
        return True

    @classmethod
    def is_overlooked(cls, member: Member) -> bool:
        return False

    @classmethod
    def _place(cls, placing: Placing) -> tuple[Iterable[Server], Iterable[Address]]:
        definition, now, configured = placing.definition, placing.now, placing.configured
        start: list[Server] = []
        for address, rows in configured.items():
            if address in placing.health:
                start += rows
            elif address in now:
                start += (rows[0].at(row.hostgroup, row.status) for row in now[address])
            else:
                start.append(rows[0].at(definition.offline))
        final = {row.key: row for row in placing.monitor.settle(definition, start, placing.health)}
        if definition.reader_mode == 1:
            # A writer that is loaded in place keeps a reader weight of its own.
            own = [row for address in definition.writers(final.values()) for row in configured[address]]
            final |= {row.key: row.at(row.hostgroup) for row in own if row.hostgroup == definition.reader}
        return final.values(), placing.unchecked

    @property
    def will_take_over(self) -> list[Address]:
        ranks = [row.rank for row in self.final if row.hostgroup == self.definition.writer and row.online]
        offline = (row for row in self.final if row.hostgroup == self.definition.offline)
        return [
            row.address for row in offline if len(ranks) >= self.definition.max_writers > 0 and row.rank > min(ranks)
        ]

    @property
    def paused(self) -> set[RowKey]:
        return self.emptied | self.flushed

    def objections(self, wanted: Proxy, running: Cluster | None, health: Mapping[Address, Verdict]) -> Iterator[Guard]:
        """Refuse to leave the cluster without a usable writer, or without a reader that is needed."""
        definition = self.definition
        if self._loses_its_writer(running, health):
            yield last_writer(definition)
        users = wanted.routed_to(definition.reader)
        if users and definition.readers(self.now) and not definition.readers(self.final):
            message = f"Reader hostgroup {definition.reader} would be empty, so the reads of {listing(users[:5])}"
            yield Guard("last-reader", f"{message} would fail.")
        for node in (node for node in self.will_take_over if self.writers and node in self.unchecked):
            message = f"{node} outranks the writer. It would take over once checked, and transactions may fail then."
            yield Guard("target-unhealthy", f"{message} Give a node login, or add it with a lower weight.")

    def _loses_its_writer(self, running: Cluster | None, health: Mapping[Address, Verdict]) -> bool:
        # ProxySQL makes one of these the writer only if it has no other.
        last_resorts = {node for node, verdict in health.items() if verdict.health is not Health.WRITABLE}
        # If the present writer is already only a last resort, the change makes nothing worse.
        last_resorts -= {node for node in self.writers if running and running.health.get(node) == health.get(node)}
        before, after = (
            {row.address for row in rows if row.serving and row.hostgroup == self.definition.writer}
            for rows in (self.now, self.final)
        )
        return bool(before) and after <= last_resorts

    def to_be_judged(self, objections: Sequence[Guard]) -> Sequence[Address]:
        return () if last_writer(self.definition) in objections else self.incoming

    def about_new_writer(self, snapshot: Snapshot) -> Iterator[str]:
        programs = snapshot.programs or {}
        if tables := {name for node in self.writers if node in programs for name in programs[node].unreplicated}:
            yield (
                f"Galera copies only InnoDB tables unless it is told otherwise, so the new writer may LACK THE ROWS of "
                f"{some(sorted(tables))}. Convert them to InnoDB first."
            )

    def about_emptied_rows(self, seconds: float) -> str:
        reads = "wait for new connections" if self.renewed else "move away"
        return f"The writer stays. Reads {reads}, and open ones get {seconds:g} s to end."
