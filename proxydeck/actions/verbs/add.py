"""`add`: one more node for a cluster that ProxySQL already has."""

from collections import Counter
from dataclasses import replace
from typing import Annotated

from proxydeck.actions.intent import Intent, NodeName, UserInput
from proxydeck.actions.planning.draft import plan_change
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.planning.setup_rows import tls_note
from proxydeck.actions.review.login_trial import LoginTrial, running_login
from proxydeck.actions.verbs.reweight import parse_weight
from proxydeck.actions.verbs.setup import NODE_PORT
from proxydeck.errors import InputError
from proxydeck.frozen import frozen
from proxydeck.model.address import Address, parse_address, split_address
from proxydeck.model.cluster import Cluster, Role
from proxydeck.model.edits import Change, hostgroup_option
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.observe.discovery import discover
from proxydeck.observe.observer import Observer
from proxydeck.topology.operations import row_tls, uuids_of
from proxydeck.topology.plain import plain_hostgroup


@frozen
class Add(Intent):
    """Add a server to a cluster or to a hostgroup."""

    verb = "add"
    node: NodeName
    weight: Annotated[int | None, UserInput("Default: one that ranks it below the writer.", "WEIGHT", parse_weight)] = (
        None
    )
    hostgroup: Annotated[int | None, UserInput("The hostgroup, which may be a new one.", "N")] = None
    # The address that `look` found for `node`.
    address: Address | None = None
    # The result of trying the monitor's login on that node.
    trial: LoginTrial | None = None

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        snapshot = await observer.read()
        if not snapshot.clusters and self.hostgroup is None:
            return snapshot, self
        address = await _find_unrouted(observer, snapshot, self.node) or _address(snapshot, self.node)
        snapshot, found = await discover(observer, [address], search=False)
        address = found.spelling.get(address, address)
        return snapshot, replace(self, address=address, trial=await _try_monitor(observer, snapshot, address))

    def plan(self, context: Context) -> Plan:
        snapshot = context.snapshot
        node = self.address or _address(snapshot, self.node)
        if self.weight is not None:
            parse_weight(str(self.weight))
        cluster = _home(snapshot, node, context.options.cluster, self.hostgroup)
        operations = self.operations(snapshot, cluster)
        own = operations.add(node, self.weight, tls=bool(self.trial and self.trial.needs_tls))
        member = cluster.by_address.get(node)
        missing = member is not None and member.role is Role.MISSING
        already = f"{node} is already a node of {cluster.definition.name}."
        if member and self.weight not in (None, member.weight):
            already += f" Its weight stays {member.weight}: `proxydeck reweight` changes it."
        uses_tls = any(edit.before is None and edit.after and edit.after.get("use_ssl") == "1" for edit in own.edits)
        change = Change(
            f"add {node}{'' if self.weight is None else f' --weight {self.weight}'}{hostgroup_option(self.hostgroup)}",
            cluster.definition.writer,
            node,
            reconcile={node} if missing else (),
            guards=list(operations.why_foreign(node)) if own.edits or missing else [],
            notes=[tls_note([node])] if uses_tls else [],
            already=already,
        )
        return plan_change(context, change.including(own))


async def _try_monitor(observer: Observer, snapshot: Snapshot, node: Address) -> LoginTrial | None:
    """Try the monitor's login on a new node.

    It is sent only to a node whose UUID shows that it is in a known cluster.
    """
    state, proxy = snapshot.nodes.get(node), snapshot.proxy
    home = next((c for c in snapshot.clusters if state and state.uuid in uuids_of(c, node)), None)
    if home is None or node in home.by_address:
        return None
    rows = proxy.nodes_in(home.definition, Layer.MEMORY)
    login = await running_login(observer.network, proxy)
    return await LoginTrial.of(observer.network, snapshot, {node: row_tls(rows, node, state)}, *login)


async def _find_unrouted(observer: Observer, snapshot: Snapshot, name: str) -> Address | None:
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


def _home(snapshot: Snapshot, node: Address, name: str | None, hostgroup: int | None) -> Cluster:
    """The cluster that a new node joins."""
    if hostgroup is not None:
        new = Cluster(plain_hostgroup(hostgroup), ())
        return next((each for each in snapshot.clusters if hostgroup in each.definition.hostgroups), new)
    state = snapshot.nodes.get(node)
    with_writer = [cluster for cluster in snapshot.clusters if cluster.definition.has_writer]
    own = [c for c in with_writer if node in c.by_address or (state and state.uuid in uuids_of(c, node))]
    if name is None and not with_writer and len(snapshot.clusters) > 1:
        raise InputError("There are several hostgroups. Say which with --hostgroup.")
    return own[0] if name is None and len(own) == 1 else snapshot.one_cluster(name)
