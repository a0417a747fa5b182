"""What a LOAD does to replication hostgroups, and what it pauses when the primary changes."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.config import Server
from proxydeck.model.monitor import Health
from proxydeck.model.snapshot import Snapshot
from proxydeck.topology.move import FollowedMove, Move, Placing, RowKey


@frozen
class ReplicationMove(FollowedMove):
    # The servers that exchange their roles. Without any, the monitor alone moves the writer, and nothing is paused.
    parties: tuple[Address, ...] = ()

    has_handovers = True

    @classmethod
    def _place(cls, placing: Placing) -> tuple[Iterable[Server], Iterable[Address]]:
        """A server whose role changes is loaded as memory has it, if memory has it in the new role."""
        writer = placing.definition.writer

        def writes(rows: Iterable[Server]) -> bool:
            return any(row.hostgroup == writer for row in rows)

        known = {node: each.health for node, each in placing.health.items() if each.health is not Health.OFFLINE}
        ready = {
            node: rows
            for node, rows in placing.configured.items()
            if node in known and node in placing.now
            if writes(placing.now[node]) != writes(rows) == (known[node] is Health.WRITABLE)
        }
        final, unchecked = super()._place(placing)
        own = (row.at(row.hostgroup, row.status.upper()) for rows in ready.values() for row in rows)
        return [*(row for row in final if row.address not in ready), *own], unchecked

    def between(self, parties: Collection[Address]) -> Move:
        return replace(self, parties=tuple(node for node in parties if any(row.address == node for row in self.now)))

    @property
    def can_pause_writes(self) -> bool:
        return bool(self.parties)

    @property
    def paused(self) -> set[RowKey]:
        """The monitor does not check a server whose rows are all closed, so it cannot act on half a handover."""
        return super().paused | {row.key for row in self.now if row.address in self.parties and row.online}

    def about_new_writer(self, snapshot: Snapshot) -> Iterator[str]:
        if self.parties:
            yield (
                "If proxydeck is killed, a second process on this machine ends the pause. If this machine or its link "
                "is lost during the pause, WRITES STOP until `proxydeck recover` is run on another."
            )
