"""`add`: one more node for a cluster that ProxySQL already has."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from proxydeck.actions.execution.monitor_login import LoginTrial, running_login
from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.change import Change, hostgroup_option
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.draining import keeping_writers, leaving_maintenance, second_writer
from proxydeck.actions.planning.edits import Edit, joined, server_edits
from proxydeck.actions.planning.monitor_account import row_tls
from proxydeck.actions.planning.plan import Context, Guard, Plan
from proxydeck.actions.planning.ranking import Nodes, edit_nodes, keep_writers
from proxydeck.actions.planning.setup_rows import are_by_role, new_row, role_rows, tls_note, weight_below
from proxydeck.actions.verbs.reweight import parse_weight
from proxydeck.actions.verbs.setup import NODE_PORT
from proxydeck.errors import InputError
from proxydeck.model.address import Address, parse_address, split_address
from proxydeck.model.catalog import Layer
from proxydeck.model.cluster import Cluster, Role
from proxydeck.model.config import Definition, Kind
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.discovery import discover
from proxydeck.observe.observer import Observer


@dataclass(frozen=True)
class Add(Intent):
    """Add a node to a cluster. Unless it is given a weight, the node ranks below the writer."""

    verb = "add"
    node: str
    weight: int | None = None
    # The hostgroup to add it to. One that no definition has is a plain hostgroup, and need not exist yet.
    hostgroup: int | None = None
    # The address that `look` found for `node`.
    address: Address | None = None
    # The result of trying the monitor's login on that node.
    trial: LoginTrial | None = None

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        snapshot = await observer.read()
        if not snapshot.clusters and self.hostgroup is None:
            return snapshot, self
        address = await find_unrouted(observer, snapshot, self.node) or _address(snapshot, self.node)
        snapshot, found = await discover(observer, [address], search=False)
        address = found.spelling.get(address, address)
        return snapshot, replace(self, address=address, trial=await _try_monitor(observer, snapshot, address))

    def plan(self, context: Context) -> Plan:
        snapshot = context.snapshot
        node = self.address or _address(snapshot, self.node)
        if self.weight is not None:
            parse_weight(str(self.weight))
        cluster = self._cluster(snapshot, node, context.options.cluster)
        self.require_support(snapshot, cluster)
        topology = snapshot.topology_of(cluster)
        state = snapshot.nodes.get(node)
        needs_tls = bool(self.trial and self.trial.needs_tls)

        def join(own: Cluster, nodes: Nodes) -> Nodes:
            if node in nodes:
                return nodes
            leads = [rows[0] for rows in nodes.values()]
            ceiling = min((nodes[writer][0].weight for writer in own.writers if writer in nodes), default=None)
            weight = weight_below([row.weight for row in leads], ceiling) if self.weight is None else self.weight
            tls = needs_tls or bool(row_tls(nodes, node, state))
            row = new_row(snapshot.proxy, own.definition, node, 1 if weight is None else weight, leads, tls=tls)
            rows = role_rows(own.definition, row, writes=False) if are_by_role(own.definition, nodes) else [row]
            grown = {**nodes, node: rows}
            # With no free weight under the writer's, the writer rises.
            return keep_writers(own, grown, returning=node) if weight is None else grown

        if topology.monitor.rebuilds_rows:
            edits = edit_nodes(snapshot, cluster, join)
        else:
            edits = [e for p in snapshot.answering for e in self._join_beside(snapshot, p, cluster, node, needs_tls)]
            edits = joined(edits, keeping_writers(snapshot, cluster, node, edits) if self.weight is None else ())
        member = cluster.by_address.get(node)
        missing = member is not None and member.role is Role.MISSING
        already = f"{node} is already a node of {cluster.definition.name}."
        if member and self.weight not in (None, member.weight):
            already += f" Its weight stays {member.weight}: `proxydeck reweight` changes it."
        secured = any(edit.before is None and edit.after and edit.after.get("use_ssl") == "1" for edit in edits)
        notes = [tls_note([node])] if secured else []
        if self.trial and self.trial.refused:
            # This is a note and not a guard, because the account may admit only the proxy's host, and the other nodes
            # go on serving.
            notes.append(
                f"The monitor's login {self.trial.refusal} If ProxySQL is refused too, the node stays offline."
            )
        change = Change(
            f"add {node}{'' if self.weight is None else f' --weight {self.weight}'}{hostgroup_option(self.hostgroup)}",
            cluster.definition.writer,
            node,
            edits,
            leaving_maintenance(snapshot, cluster, node) if edits else (),
            reconcile={node} if missing else (),
            guards=list(_objections(snapshot, cluster, node)) if edits or missing else [],
            notes=notes,
            already=already,
        )
        return plan_change(context, change)

    def _cluster(self, snapshot: Snapshot, node: Address, name: str | None) -> Cluster:
        if self.hostgroup is None:
            return _home(snapshot, node, name)
        new = Cluster(Definition(self.hostgroup, None, None, None, kind=Kind.PLAIN), ())
        return next((each for each in snapshot.clusters if self.hostgroup in each.definition.hostgroups), new)

    def _join_beside(self, snapshot: Snapshot, proxy: Proxy, cluster: Cluster, node: Address, tls: bool) -> list[Edit]:
        """Where no election ranks the nodes, a new one gets the limits and the lowest weight of the others."""
        definition = cluster.definition
        nodes = definition.rows(proxy.servers_in(definition.hostgroups, Layer.MEMORY))
        if node in nodes:
            return []
        peers = [rows[-1] for rows in nodes.values()]
        weight = min((row.weight for row in peers if row.weight), default=1) if self.weight is None else self.weight
        tls = tls or bool(row_tls(nodes, node, snapshot.nodes.get(node)))
        row = new_row(proxy, definition, node, weight, peers, tls=tls)
        return server_edits(proxy.address, [], snapshot.topology_of(cluster).new_rows(definition, row))


async def _try_monitor(observer: Observer, snapshot: Snapshot, node: Address) -> LoginTrial | None:
    """Try the monitor's login on a new node.

    It is sent only to a node whose UUID shows that it is in a known cluster.
    """
    state, proxy = snapshot.nodes.get(node), snapshot.proxy
    home = next((c for c in snapshot.clusters if state and state.uuid in _uuids(c, node)), None)
    if home is None or node in home.by_address:
        return None
    rows = home.definition.rows(proxy.servers_in(home.definition.hostgroups, Layer.MEMORY))
    login = await running_login(observer.network, proxy)
    return await LoginTrial.of(observer.network, snapshot, {node: row_tls(rows, node, state)}, *login)


async def find_unrouted(observer: Observer, snapshot: Snapshot, name: str) -> Address | None:
    """The member that has this name or host, whether or not ProxySQL routes to it."""
    host, port = split_address(name)
    seeds = {state.uuid: address for address, state in snapshot.nodes.items() if state.uuid and port is None}
    matches = []
    for seed in seeds.values():
        seen, found = await discover(observer, [seed])
        matches += [address for address in found.members if host in (seen.nodes[address].name, address.host)]
    if len(matches) > 1:
        raise InputError(f"{name!r} matches {', '.join(map(str, matches))}. Give host:port.")
    return matches[0] if matches else None


def _address(snapshot: Snapshot, text: str) -> Address:
    """Parse a node's address. If it has no port, use the port that most other nodes have."""
    ports = Counter(member.address.port for cluster in snapshot.clusters for member in cluster.members)
    return parse_address(text, next((port for port, _ in ports.most_common() if port), NODE_PORT))


def _uuids(cluster: Cluster, node: Address) -> set[str]:
    """The cluster UUIDs that the writers report or, if no writer answers, those that the other nodes report."""
    known = [(m.role, m.state.uuid) for m in cluster.members if m.state and m.state.uuid and m.address != node]
    return {uuid for role, uuid in known if role is Role.WRITER} or {uuid for _, uuid in known}


def _home(snapshot: Snapshot, node: Address, name: str | None) -> Cluster:
    state = snapshot.nodes.get(node)
    own = [c for c in snapshot.clusters if node in c.by_address or (state and state.uuid in _uuids(c, node))]
    own = [cluster for cluster in own if cluster.definition.has_writer]
    if (
        name is None
        and not any(cluster.definition.has_writer for cluster in snapshot.clusters)
        and snapshot.clusters[1:]
    ):
        raise InputError("There are several hostgroups. Say which with --hostgroup.")
    return own[0] if name is None and len(own) == 1 else snapshot.one_cluster(name)


def _objections(snapshot: Snapshot, cluster: Cluster, node: Address) -> Iterator[Guard]:
    """Refuse a node that is not shown to be in the cluster.

    ProxySQL never compares UUIDs, and would serve reads from a node with other data.
    """
    state, uuids, kind = snapshot.nodes.get(node), _uuids(cluster, node), cluster.definition.kind
    name = "Group Replication" if kind is Kind.GROUP_REPLICATION else "Galera"
    if kind is Kind.PLAIN:
        if state and state.is_unreachable:
            yield Guard("target-unhealthy", f"{state.error} It would get traffic at once.")
    elif state is None:
        yield Guard("target-foreign", f"Nothing shows that {node} belongs to this cluster. Give --node-user.")
    elif state.error:
        yield Guard("target-foreign", f"{state.error} So nothing shows that it belongs to this cluster.")
    elif kind is Kind.REPLICATION:
        yield from _not_a_replica(cluster, snapshot.topology_of(cluster).as_checked(state, cluster.definition))
    elif not state.uuid:
        yield Guard("target-foreign", f"{node} is not a {name} node.")
    elif not uuids and set(cluster.by_address) - {node}:
        yield Guard("target-foreign", f"No other node answers, so nothing shows that {node} belongs to this cluster.")
    elif uuids and state.uuid not in uuids:
        message = f"{node} belongs to another {name} cluster: its UUID is {state.uuid}, not {min(uuids)}."
        yield Guard("target-foreign", message)


def _not_a_replica(cluster: Cluster, state: NodeState) -> Iterator[Guard]:
    facts, node = state.facts, state.address
    if facts and not facts.read_only and cluster.writers:
        yield second_writer(cluster, node)
    elif facts and facts.read_only and state.values.get("replica_io") is None:
        yield Guard("target-foreign", f"Nothing shows that {node} replicates from anywhere.")
    elif facts and not facts.in_sync:
        yield Guard("target-unhealthy", f"{node} is not replicating ({facts.summary}), so it would serve old data.")
    elif (
        facts and facts.read_only and cluster.members and state.values["replica_source"] not in _sources(cluster, node)
    ):
        source = state.values["replica_source"]
        yield Guard("target-foreign", f"{node} replicates from {source}, and nothing shows that to be in this cluster.")


def _sources(cluster: Cluster, node: Address) -> Iterator[str]:
    """The addresses that are known to give this cluster's data: each member's, and a working replica's source."""
    for member in (member for member in cluster.members if member.address != node):
        values = member.state.values if member.state else {}
        hosts = (member.address.host, values.get("hostname"), values.get("report_host"))
        yield from (f"{host}:{member.address.port}" for host in hosts if host)
        if member.role is Role.READER and member.synced and not member.why_unfit:
            yield values.get("replica_source", "")
