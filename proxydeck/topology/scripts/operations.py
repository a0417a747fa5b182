"""What the verbs do under a scheduler script, which acts on memory and on the nodes' own states at its next run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from proxydeck.model.address import Address
from proxydeck.model.change import Change, Guard
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.config import MAX_WEIGHT, OFFLINE_SOFT, Script, Server
from proxydeck.model.edits import Edit, node_edit
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.topology.galera.operations import CONTROLS, NodeOperations
from proxydeck.topology.move import Move
from proxydeck.topology.ranking import Nodes

_CHOOSES = "The script chooses the writer. `proxydeck reweight` sets the order in which it chooses"


class ScriptedMove(Move):
    soft_is_drained = False

    @property
    def scripts(self) -> Sequence[Script]:
        return [self.definition.script] if self.definition.script else []

    def seconds_until_settled(self, proxy: Proxy) -> float:
        """A run that began before the change may still be under way, so two intervals must pass."""
        return 2 * self.scripts[0].interval

    def about_new_writer(self, snapshot: Snapshot) -> Iterator[str]:
        yield (
            f"A switch by {self.scripts[0].name} is NOT FENCED, so proxydeck makes this one itself, behind a pause. If "
            "proxydeck is killed during the pause, only the script's next run or `proxydeck recover` ends it."
        )


class RewrittenMove(ScriptedMove):
    def mismatches(self, proxy: Proxy) -> Iterator[str]:
        """The script works the rows out again by settings that SQL cannot read, so only a removal can be verified."""
        deleted = {row.address for row in self.now} - {row.address for row in self.final}
        present = proxy.nodes_in(self.definition)
        return (f"The script has put {node} back." for node in deleted.intersection(present))


class ScriptedOperations(NodeOperations):
    move: ClassVar[type[Move]] = ScriptedMove
    verbs = (*NodeOperations.verbs, "reject", "accept", "bootstrap")
    refusals: ClassVar[Mapping[str, str]] = {
        "promote": f"{_CHOOSES}, and `proxydeck drain` moves the writer away.",
        "keep-writer": f"{_CHOOSES}.",
        "restart": "The script, not proxydeck, decides when a restarted node gets traffic again. "
        "Use `drain`, `wait` and `undrain` instead.",
    }

    @property
    def _script(self) -> Script:
        assert self.definition.script
        return self.definition.script

    def _before_rejecting(self, member: Member, *, now: bool) -> Change:
        """ProxySQL's own script never looks at the variable, and Percona's cut the node's connections for it."""
        node = member.address
        if not now:
            note = f"{node} is drained first. `proxydeck accept` takes both back."
            return replace(self.drain(node, None), notes=[note])
        note = f"Every query sent to {node} FAILS until {self._script.name} takes it out. Not every script does."
        return Change(notes=[note] * member.role.present)

    def _readmitting(self, node: Address, *, failback: bool) -> Change:
        return self.undrain(node, None, failback=failback)

    def _with_writers_kept(self, own: Cluster, nodes: Nodes, returning: Address) -> Nodes:
        """Raise only the writers' own rows. Of two equal weights, the address that sorts first wins."""
        definition = own.definition
        rival = next((row for row in nodes.get(returning, ()) if row.hostgroup == definition.writer), None)
        if rival is None or returning in own.writers or len(own.writers) < definition.max_writers:
            return nodes

        def raised(row: Server) -> Server:
            is_beaten = (-rival.weight, rival.address) < (-row.weight, row.address)
            if row.hostgroup == definition.writer and row.address in own.writers and row.weight and is_beaten:
                return row._replace(weight=min(rival.weight + 1, MAX_WEIGHT))
            return row

        return {address: [raised(row) for row in rows] for address, rows in nodes.items()}


class CheckerOperations(ScriptedOperations):
    def can_remove_alone(self, member: Member, hostgroup: int) -> bool:
        return True

    def _new_rows(self, row: Server) -> list[Server]:
        return [row.at(group, OFFLINE_SOFT) for group in self.definition.serving_hostgroups]


class PerconaOperations(ScriptedOperations):
    """No change to a row would last, so a drain is the node's maintenance mode."""

    move = RewrittenMove

    def drain(self, node: Address, hostgroup: int | None) -> Change:
        return replace(self._entering_maintenance(node, hostgroup), edits=self._handing_over(node))

    def drain_on_node(self, node: Address, hostgroup: int | None) -> Change | None:
        return self.drain(node, hostgroup)

    def drain_for_removal(self, member: Member, hostgroup: int | None) -> Change:
        """A node that the script has taken out gets no new clients."""
        return self.drain(member.address, hostgroup) if member.role.present else Change()

    def undrain(self, node: Address, hostgroup: int | None, *, failback: bool, is_main: bool = True) -> Change:
        is_out = not self.cluster.by_address[node].role.present
        edits = (
            node_edit(self.snapshot, node, *CONTROLS.leave_maintenance) if is_out else self._leaving_maintenance(node)
        )
        return replace(self._about(hostgroup), node_edits=edits)

    def reweight(self, member: Member, weight: int, hostgroup: int | None, *, reads: bool) -> Change:
        change = super().reweight(member, weight, hostgroup, reads=reads)
        if self._script.lists:
            note = "A higher weight moves the writer only if the script has failBack on. That is NOT FENCED."
            return replace(change, notes=[note] * bool(change.edits))
        guard = Guard("scheduler-managed", f"{self._script.name} sets the weights itself, and may undo this.")
        return replace(change, guards=[guard] * bool(change.edits))

    def add(self, node: Address, weight: int | None, *, tls: bool) -> Change:
        """`remove` leaves a node in maintenance mode."""
        change, state = super().add(node, weight, tls=tls), self.snapshot.nodes.get(node)
        if change.edits and state and state.facts and state.facts.maintenance:
            return replace(change, node_edits=node_edit(self.snapshot, node, *CONTROLS.leave_maintenance))
        return change

    def _hostgroups(self, hostgroup: int | None) -> Sequence[int]:
        return self.definition.hostgroups

    def _weighed_in(self, hostgroup: int | None) -> Sequence[int]:
        """The script copies the weights from its lists over those of the rows that get traffic."""
        pairs = zip(self.definition.serving_hostgroups, self._script.lists, strict=False)
        lists = (listed for group, listed in pairs if group == hostgroup)
        return self.definition.hostgroups if hostgroup is None else [hostgroup, *lists]

    def _new_rows(self, row: Server) -> list[Server]:
        return [*map(row.at, self._script.lists), row.at(self.definition.serving_hostgroups[-1], OFFLINE_SOFT)]

    def _handing_over(self, node: Address) -> list[Edit]:
        """The edits with which a script that keeps a list of candidates would replace its only writer.

        The action loads them itself, because the script would not pause the writes.
        """
        heir = next((member for member in self.cluster.members if member.next_in_line), None)
        if not (self._script.lists and self.cluster.writers == (node,) and heir):
            return []
        writer, candidates = self.definition.writer, self._script.lists[0]

        def opened(rows: Sequence[Server]) -> list[Server]:
            listed = [row for row in rows if row.hostgroup == candidates]
            return [*listed, *(row.at(writer) for row in listed or rows)]

        return [
            *self.edit_rows(node, [writer], lambda rows: [row.at(writer, OFFLINE_SOFT) for row in rows]),
            *self.edit_rows(heir.address, [writer, candidates], opened),
        ]
