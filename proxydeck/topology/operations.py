"""What the verbs do in a topology. Each operation gives a `Change`, of which the verb makes its plan.

The operations here are those of a plain hostgroup, whose rows stay as they are loaded. Others override what differs.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from proxydeck.errors import InputError, Refused
from proxydeck.frozen import frozen
from proxydeck.model import weight_tags
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import OFFLINE_SOFT, ONLINE, Definition, Server, read_server
from proxydeck.model.edits import (
    SERVERS_TABLE,
    Change,
    Edit,
    Guard,
    NodeEdit,
    SiteCommand,
    Statement,
    edited,
    hostgroup_option,
    joined,
    server_edits,
)
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import listing
from proxydeck.model.topology import Topology
from proxydeck.topology.blueprint import Blueprint
from proxydeck.topology.move import Move
from proxydeck.topology.ranking import Nodes, edit_nodes

RowsChange = Callable[[Sequence[Server]], Sequence[Server]]


STOCK_POOL = 1000


@frozen(eq=False)
class Operations:
    """One cluster's operations, in one snapshot."""

    snapshot: Snapshot
    cluster: Cluster

    move: ClassVar[type[Move]] = Move
    # How `setup` builds such a cluster. None if it does not.
    blueprint: ClassVar[Blueprint | None] = None
    # The verbs that work here, and for others the reason and the next step.
    verbs: ClassVar[Collection[str]] = ("drain", "undrain", "reweight", "add", "remove")
    refusals: ClassVar[Mapping[str, str]] = {
        "promote": "It has no writer to move. Change its rows with `add`, `drain` and `reweight`.",
        "reject": "It sets wsrep_reject_queries, which nothing here would notice. Use `proxydeck drain`.",
        "accept": "It clears wsrep_reject_queries, which nothing here would notice. Use `proxydeck undrain`.",
        "keep-writer": "Weights do not choose the writer here, so no returning node takes over by its weight.",
        "bootstrap": "It is for Galera's pc.bootstrap.",
        "restart": "Nothing tells which servers depend on each other here. Use `drain`, `wait` and `undrain` instead.",
    }
    # The word for a restarted node that is fit to serve again, and the values that `rejoining` needs from before.
    rejoined: ClassVar[str] = "Synced"
    kept_across_restart: ClassVar[Collection[str]] = ()

    @property
    def definition(self) -> Definition:
        return self.cluster.definition

    @property
    def topology(self) -> Topology:
        return self.snapshot.topology_of(self.cluster)

    def require(self, verb: str) -> None:
        if verb not in self.verbs:
            where, why = f"{self.definition.name} ({self.topology.name})", self.refusals.get(verb, "")
            raise Refused(" ".join(filter(None, [f"`{verb}` does not work on {where}.", why, "Nothing was changed."])))

    def choices(self, member: Member) -> set[str]:
        """The names of the verbs' optional fields that mean something for the node."""
        return set() if self.definition.reader is None else {"reads"}

    def promote(self, member: Member, *, even_if_drained: bool) -> Change:
        raise NotImplementedError

    def promote_by(self, command: SiteCommand | None, member: Member, *, even_if_drained: bool) -> Change:
        """A promotion that the site's own command makes, if there is one."""
        if command:
            where = f"{self.definition.name} ({self.topology.name})"
            raise InputError(f"--command is for replication hostgroups. In {where} a promotion needs none, so drop it.")
        return self.promote(member, even_if_drained=even_if_drained)

    def reject(self, member: Member, *, kill: bool, now: bool) -> Change:
        raise NotImplementedError

    def accept(self, node: Address, *, failback: bool) -> Change:
        raise NotImplementedError

    def switch(self, node: Address, variable: str, *, on: bool) -> Change:
        """Turn a variable of the node on or off."""
        raise Refused(
            f"{variable} can be set only on nodes that ProxySQL's Galera monitor places. In {self.definition.name} "
            f"({self.topology.name}) that is the job of whatever manages the nodes. Nothing was changed."
        )

    def drain(self, node: Address, hostgroup: int | None) -> Change:
        change = self._about(hostgroup)
        return replace(change, edits=self.edit_rows(node, change.hostgroups, lambda rows: [*map(self._drained, rows)]))

    def drain_on_node(self, node: Address, hostgroup: int | None) -> Change | None:
        """The drain by the node's maintenance mode, or None if nothing here would notice that."""
        return None

    def undrain(self, node: Address, hostgroup: int | None, *, failback: bool, is_main: bool = True) -> Change:
        """`is_main` says whether this is the first of the node's clusters, in which it must have a weight."""
        change = self._about(hostgroup)
        stored = (row for proxy in self.snapshot.answering for row in proxy.servers(Layer.MEMORY))
        has_marks = any(_is_marked(row) for row in stored if row.address == node and hostgroup in (None, row.hostgroup))

        def restored(rows: Sequence[Server]) -> Sequence[Server]:
            # If a drain has marked some rows, any others that are closed were closed on purpose.
            rows = [self._undrained(row) if _is_marked(row) or not has_marks else row for row in rows]
            if rows and not rows[0].weight and not has_marks and is_main:
                raise InputError(
                    f"{node} has weight 0 and no note of an earlier weight. Give it one with `proxydeck reweight`."
                )
            return rows

        edits, on_node = self.edit_rows(node, change.hostgroups, restored), self._leaving_maintenance(node)
        if not failback and (edits or on_node):
            edits = joined(edits, self._keeping_writers(node, edits))
        return replace(change, edits=edits, node_edits=on_node or ())

    def unready(self, node: Address) -> list[Guard]:
        """Refuse to open the rows of a node that cannot serve, where no monitor would keep clients away from it."""
        member = self.cluster.by_address[node]
        facts = member.state.facts if member.state else None
        if facts and (facts.rejects or not facts.in_sync):
            message = f"{node} is not fit to serve ({facts.summary}), and would get traffic at once."
            return [Guard("target-unhealthy", message)]
        if not facts and (member.seems_down or (member.failed_check and not member.checks_stale)):
            return [Guard("target-unhealthy", f"{node} does not answer, and would get traffic at once.")]
        return []

    def reweight(self, member: Member, weight: int, hostgroup: int | None, *, reads: bool) -> Change:
        """Its title has the options that say which rows were meant."""
        hostgroup = self.definition.reader if reads else hostgroup
        if reads and hostgroup is None:
            raise InputError(f"{self.definition.name} has no reader hostgroup. Drop --reads.")
        if hostgroup is not None and all(row.hostgroup != hostgroup for row in member.rows):
            present = listing(row.hostgroup for row in member.rows)
            raise InputError(f"{member.address} has no row in hostgroup {hostgroup} now. It is in: {present}.")
        edits = self.edit_rows(
            member.address, self._weighed_in(hostgroup), lambda own: [weighed(r, weight) for r in own]
        )
        return Change(hostgroup_option(hostgroup), edits=edits)

    def add(self, node: Address, weight: int | None, *, tls: bool) -> Change:
        """Where no election ranks the nodes, a new one gets the limits and the lowest weight of the others."""
        definition, edits = self.definition, []
        for proxy in self.snapshot.answering:
            nodes = proxy.nodes_in(definition, Layer.MEMORY)
            peers = [rows[-1] for rows in nodes.values()]
            own = min((row.weight for row in peers if row.weight), default=1) if weight is None else weight
            uses_tls = tls or bool(row_tls(nodes, node, self.snapshot.nodes.get(node)))
            row = new_row(proxy, definition, node, own, peers, tls=uses_tls)
            edits += server_edits(proxy.address, [], [] if node in nodes else self._new_rows(row))
        return Change(edits=joined(edits, self._keeping_writers(node, edits) if weight is None else ()))

    def why_foreign(self, node: Address) -> Iterator[Guard]:
        """Refuse to add a node that is not shown to belong here."""
        if (state := self.snapshot.nodes.get(node)) and state.is_unreachable:
            yield Guard("target-unhealthy", f"{state.error} It would get traffic at once.")

    def drain_for_removal(self, member: Member, hostgroup: int | None) -> Change:
        return self.drain(member.address, hostgroup)

    def can_remove_alone(self, member: Member, hostgroup: int) -> bool:
        """Whether one row can go while the node's others stay. A monitor would make most rows again."""
        return True

    @property
    def cluster_id(self) -> str | None:
        """The id that most of the nodes give their cluster. None if no node has quorum."""
        members = self.cluster.members
        known = Counter(m.state.uuid for m in members if m.state and m.state.uuid and not m.lacks_quorum)
        return known.most_common(1)[0][0] if known else None

    def repoints(self, source: Member, replica: Member) -> bool:
        """Whether a drain of the source gives that replica another."""
        return False

    def why_not_spare(self, member: Member) -> Iterator[Guard]:
        """The topology's own objections to restarting a node."""
        yield from ()

    def rejoining(self, member: Member, before: Mapping[str, str], login: Sequence[str]) -> list[Statement]:
        """What a restarted node must be told in order to go back to its work. `login` is the replication login."""
        return []

    def why_behind(self, member: Member) -> str | None:
        """Why a restarted node that is in sync should still get no traffic."""
        return None

    def edit_rows(self, node: Address, hostgroups: Collection[int], change: RowsChange) -> list[Edit]:
        """Apply `change` to the node's memory rows in those hostgroups, on every proxy that has the cluster."""
        edits = []
        for proxy, view in self.snapshot.views_of(self.cluster):
            definition = view.definition
            stored = proxy.nodes_in(definition, Layer.MEMORY).get(node, [])
            is_whole = set(definition.hostgroups) <= set(hostgroups)
            rows = [*stored, *_only_at_runtime(proxy, definition, node, stored, is_whole)]
            chosen = [row for row in rows if row.hostgroup in hostgroups]
            if (changed := list(change(chosen))) != chosen:
                edits += server_edits(proxy.address, stored, [*(row for row in rows if row not in chosen), *changed])
        return edits

    def _hostgroups(self, hostgroup: int | None) -> Sequence[int]:
        """The hostgroups that `--hostgroup` stands for in a drain."""
        return self.definition.hostgroups if hostgroup is None else (hostgroup,)

    def _weighed_in(self, hostgroup: int | None) -> Sequence[int]:
        return self._hostgroups(hostgroup)

    def _about(self, hostgroup: int | None) -> Change:
        hostgroups = self._hostgroups(hostgroup)
        note = f"A node's rows in {self.definition.name} cannot differ, so this covers them all."
        return Change(hostgroups=hostgroups, notes=[note] * (hostgroup is not None and len(hostgroups) > 1))

    def _drained(self, row: Server) -> Server:
        """The row in a form that gets no traffic, and that stays as it is."""
        return weight_tags.set_soft(row)

    def _undrained(self, row: Server) -> Server:
        return weight_tags.reopened(row)

    def _new_rows(self, row: Server) -> list[Server]:
        """The rows with which a node joins, each a copy of `row`."""
        return [row.at(self.definition.writer)]

    def _leaving_maintenance(self, node: Address) -> list[NodeEdit]:
        return []

    def _keeping_writers(self, node: Address, edits: Sequence[Edit]) -> list[Edit]:
        """The further edits that stop a node, which `edits` bring into service, from displacing a writer."""
        afterwards = self.snapshot.with_proxies(edited(proxy, edits) for proxy in self.snapshot.answering)
        return edit_nodes(afterwards, self.cluster, lambda own, nodes: self._with_writers_kept(own, nodes, node))

    def _with_writers_kept(self, own: Cluster, nodes: Nodes, returning: Address) -> Nodes:
        return nodes


class ClusterOperations(Operations):
    """For nodes that share their data, and that something checks and takes out of service."""

    # The name of the software that joins them.
    software: ClassVar[str]

    def unready(self, node: Address) -> list[Guard]:
        return []

    def can_remove_alone(self, member: Member, hostgroup: int) -> bool:
        return False

    def why_foreign(self, node: Address) -> Iterator[Guard]:
        """ProxySQL never compares UUIDs, and would serve reads from a node with other data."""
        state, uuids = self.snapshot.nodes.get(node), uuids_of(self.cluster, node)
        if state is None or state.error:
            yield unseen(node, state)
        elif not state.uuid:
            yield Guard("target-foreign", f"{node} is not a {self.software} node.")
        elif not uuids and set(self.cluster.by_address) - {node}:
            yield Guard(
                "target-foreign", f"No other node answers, so nothing shows that {node} belongs to this cluster."
            )
        elif uuids and state.uuid not in uuids:
            message = f"{node} belongs to another {self.software} cluster: its UUID is {state.uuid}, not {min(uuids)}."
            yield Guard("target-foreign", message)


def unseen(node: Address, state: NodeState | None) -> Guard:
    if state is None:
        return Guard("target-foreign", f"Nothing shows that {node} belongs to this cluster. Give --node-user.")
    return Guard("target-foreign", f"{state.error} So nothing shows that it belongs to this cluster.")


def uuids_of(cluster: Cluster, node: Address) -> set[str]:
    """The cluster UUIDs that the writers report or, if no writer answers, those that the other nodes report."""
    known = [(m.role, m.state.uuid) for m in cluster.members if m.state and m.state.uuid and m.address != node]
    return {uuid for role, uuid in known if role is Role.WRITER} or {uuid for _, uuid in known}


def weighed(row: Server, weight: int) -> Server:
    if row.soft and _is_marked(row) and weight:
        # It stays drained, and comes back with this weight.
        return row._replace(weight=weight)
    if weight == 0:
        return weight_tags.drained(row)
    return weight_tags.without_failback(weight_tags.unmarked(row))._replace(weight=weight)


def _is_marked(row: Server) -> bool:
    return weight_tags.weight_before_drain(row) is not None


def new_row(
    proxy: Proxy,
    definition: Definition,
    node: Address,
    weight: int,
    peers: Iterable[Server],
    pool: int = STOCK_POOL,
    *,
    tls: bool,
) -> Server:
    """A row in the writer hostgroup, with the limits of the other nodes. It has TLS if they do, or with `tls`."""
    blank = read_server({**dict.fromkeys(proxy.table(SERVERS_TABLE).columns, "0"), "max_connections": str(pool)})
    model = next(iter(peers), blank)
    extra = tuple((column, "1" if tls and column == "use_ssl" else cell) for column, cell in model.extra)
    return Server(definition.writer, node, weight=weight, extra=extra)


def row_tls(rows: Mapping[Address, Sequence[Server]], node: Address, state: NodeState | None) -> bool | None:
    """Whether ProxySQL will use TLS to a node, given the cluster's rows. None if it is new and a trial must decide."""
    if node in rows:
        return any(row.uses_tls for row in rows[node])
    peers_do = next((own[0].uses_tls for own in rows.values()), False)
    return True if peers_do or (node.port and state and state.flag("require_secure_transport")) else None


def _only_at_runtime(
    proxy: Proxy, definition: Definition, node: Address, stored: Sequence[Server], is_whole: bool
) -> list[Server]:
    """The rows that a monitor has made, and that memory needs in order to say something about them."""
    monitor = proxy.monitors[definition.kind]
    is_needed = not is_whole if stored else monitor.discovers(node)
    if monitor.rebuilds_rows or not (monitor.moves_rows and is_needed):
        return []
    live, known = proxy.nodes_in(definition).get(node, []), {r.hostgroup for r in stored}
    return [row.at(row.hostgroup, OFFLINE_SOFT if row.soft else ONLINE) for row in live if row.hostgroup not in known]
