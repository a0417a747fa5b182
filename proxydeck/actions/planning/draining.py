"""The edits that take a node's traffic away and give it back, by the means that lasts in each of its clusters."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from proxydeck.actions.planning.edits import Edit, NodeEdit, edited, joined, node_edit
from proxydeck.actions.planning.node_rows import chosen_hostgroups, edit_rows
from proxydeck.actions.planning.plan import Guard
from proxydeck.actions.planning.ranking import Nodes, edit_nodes, keep_writers
from proxydeck.errors import InputError
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import MAX_WEIGHT, OFFLINE_SOFT, Server
from proxydeck.model.health import Health
from proxydeck.model.node import GROUP_PRIMARY
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.weight_tags import weight_before_drain


@dataclass
class Draining:
    """Collects the edits for one node. `hostgroup` narrows them to one of its rows."""

    snapshot: Snapshot
    node: Address
    hostgroup: int | None = None
    edits: list[Edit] = field(default_factory=list)
    node_edits: list[NodeEdit] = field(default_factory=list)
    # The hostgroups that the edits are about.
    hostgroups: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def drain(self, cluster: Cluster, *, on_node: bool = False) -> None:
        """With `on_node`, a cluster whose monitor sees the node's maintenance mode is drained by that."""
        topology, hostgroups = self.snapshot.topology_of(cluster), self._choose(cluster)
        if topology.controls and (topology.drains_on_node or (on_node and topology.monitor.rebuilds_rows)):
            self._set(*topology.controls.enter_maintenance)
            self.edits += _handing_over(self.snapshot, cluster, self.node)
            return
        self.edits += edit_rows(
            self.snapshot, cluster, self.node, hostgroups, lambda rows: [*map(topology.drained, rows)]
        )
        if self.node in cluster.writers and cluster.definition.writer in hostgroups and (heir := _heir(cluster)):
            self.node_edits += primary_edit(self.snapshot, heir.address)

    def undrain(self, cluster: Cluster, *, failback: bool) -> None:
        topology, hostgroups = self.snapshot.topology_of(cluster), self._choose(cluster)
        member = cluster.by_address[self.node]
        facts = member.state.facts if member.state else member.checks[-1].facts if member.checks else None
        leaves_maintenance = bool(topology.controls and facts and facts.maintenance)
        if topology.controls and (leaves_maintenance or (topology.drains_on_node and not member.role.present)):
            self._set(*topology.controls.leave_maintenance)
        if topology.drains_on_node:
            return

        def restored(rows: Sequence[Server]) -> Sequence[Server]:
            # If a drain has marked some rows, any others that are closed were closed on purpose.
            rows = [topology.undrained(row) if _is_marked(row) or not self._has_marks else row for row in rows]
            if rows and not rows[0].weight and not self._has_marks and len(self.hostgroups) == len(hostgroups):
                raise InputError(
                    f"{self.node} has weight 0 and no note of an earlier weight. Give it one with `proxydeck reweight`."
                )
            return rows

        edits = edit_rows(self.snapshot, cluster, self.node, hostgroups, restored)
        if not failback and (edits or leaves_maintenance):
            edits = joined(edits, keeping_writers(self.snapshot, cluster, self.node, edits))
        self.edits += edits

    @property
    def _has_marks(self) -> bool:
        rows = (row for proxy in self.snapshot.answering for row in proxy.servers(Layer.MEMORY))
        return any(
            _is_marked(row) for row in rows if row.address == self.node and self.hostgroup in (None, row.hostgroup)
        )

    def _choose(self, cluster: Cluster) -> tuple[int, ...]:
        is_on_node = self.snapshot.topology_of(cluster).drains_on_node
        hostgroups = chosen_hostgroups(self.snapshot, cluster, None if is_on_node else self.hostgroup)
        if self.hostgroup is not None and len(hostgroups) > 1:
            self.notes.append(f"A node's rows in {cluster.definition.name} cannot differ, so this covers them all.")
        self.hostgroups += hostgroups
        return hostgroups

    def _set(self, variable: str, value: str) -> None:
        self.node_edits += (e for e in node_edit(self.snapshot, self.node, variable, value) if e not in self.node_edits)


def _is_marked(row: Server) -> bool:
    return weight_before_drain(row) is not None


def _handing_over(snapshot: Snapshot, cluster: Cluster, node: Address) -> list[Edit]:
    """The edits with which a script that keeps a list of candidates would replace its only writer.

    The action loads them itself, because the script would not pause the writes.
    """
    definition, heir = cluster.definition, next((member for member in cluster.members if member.next_in_line), None)
    if not (definition.script and definition.script.lists and cluster.writers == (node,) and heir):
        return []
    writer, candidates = definition.writer, definition.script.lists[0]

    def opened(rows: Sequence[Server]) -> list[Server]:
        listed = [row for row in rows if row.hostgroup == candidates]
        return [*listed, *(row.at(writer) for row in listed or rows)]

    return [
        *edit_rows(snapshot, cluster, node, [writer], lambda rows: [row.at(writer, OFFLINE_SOFT) for row in rows]),
        *edit_rows(snapshot, cluster, heir.address, [writer, candidates], opened),
    ]


def primary_edit(snapshot: Snapshot, node: Address) -> list[NodeEdit]:
    """The edit that makes a node the primary of its group."""
    state = snapshot.nodes.get(node)
    return node_edit(snapshot, node, GROUP_PRIMARY, state.values.get("server_uuid", "").upper() if state else "")


def _heir(cluster: Cluster) -> Member | None:
    """The secondary that should take over in a single-primary group. None in any other cluster."""
    ready = [m for m in cluster.serving if m.role is Role.READER and m.state and GROUP_PRIMARY in m.state.values]
    return max((member for member in ready if member.synced), key=lambda member: member.rows[0].rank, default=None)


def keeping_writers(snapshot: Snapshot, cluster: Cluster, node: Address, edits: Sequence[Edit]) -> list[Edit]:
    """The further edits that stop a node, which `edits` bring into service, from displacing a writer by its weight."""
    monitor, member = snapshot.topology_of(cluster).monitor, cluster.by_address.get(node)
    is_writable = member is not None and member.verdict is not None and member.verdict.health is Health.WRITABLE

    def keep(own: Cluster, nodes: Nodes) -> Nodes:
        return _above(own, nodes, node) if own.definition.script else keep_writers(own, nodes, returning=node)

    if not (cluster.definition.script or monitor.rebuilds_rows or (monitor.pause_status and is_writable)):
        return []
    return edit_nodes(snapshot.with_proxies(edited(proxy, edits) for proxy in snapshot.answering), cluster, keep)


def _above(cluster: Cluster, nodes: Nodes, node: Address) -> Nodes:
    """Under a script, raise only the writers' own rows. Of two equal weights, the address that sorts first wins."""
    definition = cluster.definition
    rival = next((row for row in nodes.get(node, ()) if row.hostgroup == definition.writer), None)
    if rival is None or node in cluster.writers or len(cluster.writers) < definition.max_writers:
        return nodes

    def raised(row: Server) -> Server:
        is_beaten = (-rival.weight, rival.address) < (-row.weight, row.address)
        if row.hostgroup == definition.writer and row.address in cluster.writers and row.weight and is_beaten:
            return row._replace(weight=min(rival.weight + 1, MAX_WEIGHT))
        return row

    return {address: [raised(row) for row in rows] for address, rows in nodes.items()}


def leaving_maintenance(snapshot: Snapshot, cluster: Cluster, node: Address) -> list[NodeEdit]:
    """The edit that a new node needs where a drain is maintenance mode, in which `remove` leaves a node."""
    topology, state = snapshot.topology_of(cluster), snapshot.nodes.get(node)
    if topology.controls and topology.drains_on_node and state and state.facts and state.facts.maintenance:
        return node_edit(snapshot, node, *topology.controls.leave_maintenance)
    return []


def second_writer(cluster: Cluster, node: Address) -> Guard:
    checked = cluster.definition.check_type
    return Guard("target-foreign", f"{node} has {checked} off, so ProxySQL would make it a second writer.")


def unready(snapshot: Snapshot, cluster: Cluster, node: Address) -> list[Guard]:
    """Refuse to open the rows of a node that cannot serve, where no monitor would keep clients away from it."""
    if snapshot.topology_of(cluster).monitor.pause_status or cluster.definition.script:
        return []
    member = cluster.by_address[node]
    facts = member.state.facts if member.state else None
    if facts and (facts.rejects or not facts.in_sync):
        return [
            Guard("target-unhealthy", f"{node} is not fit to serve ({facts.summary}), and would get traffic at once.")
        ]
    if facts and not facts.read_only and cluster.definition.has_writer and member.drained and cluster.writers:
        return [second_writer(cluster, node)]
    if not facts and (member.seems_down or (member.failed_check and not member.checks_stale)):
        return [Guard("target-unhealthy", f"{node} does not answer, and would get traffic at once.")]
    return []
