"""What the verbs do to Galera's nodes: on the nodes themselves, and in the hostgroups of ProxySQL's own monitor."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from proxydeck.model import weight_tags
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import Definition, Server
from proxydeck.model.edits import Change, Guard, NodeEdit, node_edit
from proxydeck.model.monitor import Health, Verdict
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing, some
from proxydeck.topology.galera.blueprint import GaleraBlueprint
from proxydeck.topology.galera.topology import Galera
from proxydeck.topology.move import Move, Placing, RowKey, last_writer
from proxydeck.topology.operations import ClusterOperations, new_row, row_tls, weighed
from proxydeck.topology.ranking import (
    Nodes,
    are_by_role,
    edit_nodes,
    keep_writers,
    map_rows,
    rank_first,
    readmit,
    role_rows,
    weight_below,
    without_failback,
)

CONTROLS = Galera.controls


class ElectedMove(Move):
    """The monitor elects the writer, and rebuilds every row at each check."""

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


class NodeOperations(ClusterOperations):
    """What is the same whoever places the nodes. A drain is weight 0, since OFFLINE_SOFT would be undone."""

    software = "Galera"

    def choices(self, member: Member) -> set[str]:
        return {*super().choices(member), "failback", "kill", "now"}

    def reject(self, member: Member, *, kill: bool, now: bool) -> Change:
        node, setting = member.address, CONTROLS.reject_and_kill if kill else CONTROLS.reject
        if not (edits := node_edit(self.snapshot, node, *setting)):
            return Change()
        notes = [f"{setting.value} drops every connection to {node}, those that bypass ProxySQL too."] * kill
        return self._before_rejecting(member, now=now).including(Change(node_edits=edits, notes=notes))

    def accept(self, node: Address, *, failback: bool) -> Change:
        edits = node_edit(self.snapshot, node, *CONTROLS.accept)
        return Change(node_edits=edits).including(self._readmitting(node, failback=failback)) if edits else Change()

    def _before_rejecting(self, member: Member, *, now: bool) -> Change:
        raise NotImplementedError

    def _readmitting(self, node: Address, *, failback: bool) -> Change:
        raise NotImplementedError

    def _entering_maintenance(self, node: Address, hostgroup: int | None) -> Change:
        return replace(self._about(hostgroup), node_edits=node_edit(self.snapshot, node, *CONTROLS.enter_maintenance))

    def _drained(self, row: Server) -> Server:
        return weight_tags.drained(row)

    def _undrained(self, row: Server) -> Server:
        return weight_tags.restored(row)

    def _leaving_maintenance(self, node: Address) -> list[NodeEdit]:
        member = self.cluster.by_address[node]
        facts = member.state.facts if member.state else member.checks[-1].facts if member.checks else None
        return node_edit(self.snapshot, node, *CONTROLS.leave_maintenance) if facts and facts.maintenance else []


class GaleraOperations(NodeOperations):
    move = ElectedMove
    blueprint = GaleraBlueprint()
    verbs = (*NodeOperations.verbs, "promote", "reject", "accept", "keep-writer", "bootstrap", "restart")

    def choices(self, member: Member) -> set[str]:
        has_mode = member.state is not None and CONTROLS.enter_maintenance.variable in member.state.values
        return {*super().choices(member), *["maint_mode"] * has_mode}

    def promote(self, member: Member, *, even_if_drained: bool) -> Change:
        target, cluster = member.address, self.cluster

        def elect(own: Cluster, nodes: Nodes) -> Nodes:
            # Raising a drained node would also undrain it, so the target-drained guard refuses instead.
            if target not in nodes or not (nodes[target][0].weight or even_if_drained):
                return nodes
            rivals = [nodes[m.address][0] for m in own.members if m.role is Role.STANDBY and m.address in nodes]
            is_writer = target in own.writers and len(own.writers) <= own.definition.max_writers
            if is_writer and all(rival.rank < nodes[target][0].rank for rival in rivals):
                return nodes
            others = [node for node in own.writers if node != target][: own.definition.max_writers - 1]
            return rank_first(own, without_failback(nodes), [target, *others])

        edits, guards, notes = edit_nodes(self.snapshot, cluster, elect), [], []
        if member.role is Role.MISSING:
            guards.append(Guard("target-unhealthy", f"{target} is absent from runtime. Run `proxydeck load servers`."))
        if self.definition.max_writers == 0:
            guards.append(Guard("last-writer", "max_writers is 0, so ProxySQL elects nobody."))
        if not edits and (returning := [m.address for m in cluster.members if m.takes_writer_back]):
            notes.append(f"{listing(returning)} takes over when back. `proxydeck keep-writer` prevents that.")
        writes_everywhere = all(target in own for own in self.snapshot.writers_by_proxy(cluster).values())
        return Change(
            edits=edits,
            corrects_runtime=not (writes_everywhere and self.definition.active),
            guards=guards,
            notes=notes,
            already=f"{target} is already the writer.",
        )

    def switch(self, node: Address, variable: str, *, on: bool) -> Change:
        if variable not in CONTROLS.switches:
            return super().switch(node, variable, on=on)
        node_edits = node_edit(self.snapshot, node, variable, "ON" if on else "OFF")
        edits = self._keeping_writers(node, ()) if node_edits and not on else []
        notes = [f"{node} forgets this when it restarts."] if node_edits and on else []
        if edits:
            notes.append(f"The writer is raised above {node}, so that it stays. `proxydeck promote` moves it.")
        emptied = self.definition.hostgroups if on and variable in CONTROLS.switches_that_empty else ()
        return Change(edits=edits, node_edits=node_edits, hostgroups=emptied, notes=notes)

    def drain_on_node(self, node: Address, hostgroup: int | None) -> Change | None:
        return self._entering_maintenance(node, hostgroup)

    def drain_for_removal(self, member: Member, hostgroup: int | None) -> Change:
        """A node that the monitor has taken out gets no new clients."""
        return self.drain(member.address, hostgroup) if member.role.present else Change()

    def reweight(self, member: Member, weight: int, hostgroup: int | None, *, reads: bool) -> Change:
        node, reader = member.address, self.definition.reader
        if not (reads or hostgroup == reader):
            change = partial(weighed, weight=weight)
            return Change(edits=edit_nodes(self.snapshot, self.cluster, lambda _, own: map_rows(own, node, change)))

        def with_reader_row(_: Cluster, nodes: Nodes) -> Nodes:
            if node not in nodes:
                return nodes
            others = [row for row in nodes[node] if row.hostgroup != reader]
            own = next((row for row in nodes[node] if row.hostgroup == reader), nodes[node][0].at(reader))
            # Memory may have the node only as a reader. It then needs a second row to keep its rank.
            lead = [] if others or member.role is Role.READER else [own.at(self.definition.writer)]
            return nodes if own.weight == weight else {**nodes, node: [*lead, *others, own._replace(weight=weight)]}

        guards, notes = _reader_weight_warnings(self.cluster, member)
        # After the node has been in the offline hostgroup, memory has the right weight and runtime does not.
        lost = not guards and any(row.hostgroup == reader and row.weight != weight for row in member.rows)
        edits = edit_nodes(self.snapshot, self.cluster, with_reader_row)
        return Change(" --reads", edits=edits, corrects_runtime=lost, guards=guards, notes=notes)

    def add(self, node: Address, weight: int | None, *, tls: bool) -> Change:
        def join(own: Cluster, nodes: Nodes) -> Nodes:
            if node in nodes:
                return nodes
            leads = [rows[0] for rows in nodes.values()]
            ceiling = min((nodes[writer][0].weight for writer in own.writers if writer in nodes), default=None)
            free = weight_below([row.weight for row in leads], ceiling) if weight is None else weight
            uses_tls = tls or bool(row_tls(nodes, node, self.snapshot.nodes.get(node)))
            row = new_row(self.snapshot.proxy, own.definition, node, 1 if free is None else free, leads, tls=uses_tls)
            rows = role_rows(own.definition, row, writes=False) if are_by_role(own.definition, nodes) else [row]
            grown = {**nodes, node: rows}
            # With no free weight under the writer's, the writer rises.
            return keep_writers(own, grown, returning=node) if free is None else grown

        return Change(edits=edit_nodes(self.snapshot, self.cluster, join))

    def _before_rejecting(self, member: Member, *, now: bool) -> Change:
        interval = self.snapshot.proxy.timing(self.definition.kind).interval
        note = f"Every query sent to {member.address} FAILS until ProxySQL's next check, up to {interval:g} s away."
        return Change(notes=[note] * (now and member.role.present))

    def _readmitting(self, node: Address, *, failback: bool) -> Change:
        return Change(edits=edit_nodes(self.snapshot, self.cluster, partial(readmit, node=node, failback=failback)))

    def _hostgroups(self, hostgroup: int | None) -> Sequence[int]:
        """The monitor copies one of a node's rows over its others, so none can be changed alone."""
        return self.definition.hostgroups

    def _with_writers_kept(self, own: Cluster, nodes: Nodes, returning: Address) -> Nodes:
        return keep_writers(own, nodes, returning=returning)


def _reader_weight_warnings(cluster: Cluster, member: Member) -> tuple[list[Guard], list[str]]:
    mode = cluster.definition.reader_mode
    if member.role is Role.READER:
        return [], ["ProxySQL keeps this weight for as long as the node is read-only."]
    if member.role is Role.WRITER and mode == 1:
        return [], [
            "ProxySQL keeps a reader weight only while this node stays the writer. If the node goes offline, "
            "the weight is lost or becomes the node's rank; `proxydeck guard` repairs that."
        ]
    if member.role is Role.WRITER:
        why = f"with writer_is_also_reader={mode} the writer serves no reads"
    else:
        why = f"it rebuilds a {member.role} node's reader row from its writer row"
    return [Guard("reader-weight", f"ProxySQL will not keep a reader weight for {member.address}: {why}.")], []
