"""Plain hostgroups: nothing moves their servers, and runtime is what was loaded."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member, Role
from proxydeck.model.config import Definition, Kind, read_servers
from proxydeck.model.frame import NodeFrame, Table
from proxydeck.model.monitor import Tables
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.topology import Topology
from proxydeck.topology import jobs, members, server
from proxydeck.topology.galera.topology import Galera
from proxydeck.topology.group_replication import GroupReplication
from proxydeck.topology.monitors import PingMonitor
from proxydeck.topology.replication.topology import Replication

_GALERA, _GROUP, _REPLICATION = Galera(), GroupReplication(), Replication()


class PlainMonitor(PingMonitor):
    kind = Kind.PLAIN
    definitions_table = "mysql_servers"

    def find_definitions(self, tables: Tables, taken: Collection[int]) -> Sequence[Definition]:
        hostgroups = tables(self.definitions_table).parse(_hostgroups).difference(taken)
        return [plain_hostgroup(group) for group in sorted(hostgroups)]


def plain_hostgroup(hostgroup: int) -> Definition:
    return Definition(hostgroup, None, None, None, kind=Kind.PLAIN)


def _hostgroups(table: Table) -> set[int]:
    return {row.hostgroup for row in table.parse(read_servers) if not row.removed}


class Plain(Topology):
    """A plain hostgroup can have any kind of server, so each is asked what it is."""

    name = "plain hostgroup"
    monitor = PlainMonitor()
    node_status = tuple(dict.fromkeys((*_GALERA.node_status, *server.STATUS)))
    node_variables = tuple(
        dict.fromkeys((*_GALERA.node_variables, *_GROUP.node_variables, *_REPLICATION.node_variables))
    )
    further_values = (*server.FURTHER, *_GROUP.further_values)
    name_variable = "hostname"

    def further_sql(self, values: Mapping[str, str]) -> str | None:
        return topology_by_values(values).further_sql(values)

    def with_answer(self, values: Mapping[str, str], answer: Table | None) -> Mapping[str, str]:
        topology = topology_by_values(values)
        if topology is _GALERA:
            return {name: value for name, value in values.items() if name in _GALERA.value_names}
        return topology.with_answer(values, answer)

    def node(self, frame: NodeFrame) -> NodeState:
        return topology_by_values(frame.values).node(frame)

    def read_cluster(self, proxy: Proxy, definition: Definition, nodes: Mapping[Address, NodeState]) -> Cluster:
        found = [_with_trouble(member) for member in members.read_members(proxy, definition, nodes)]
        total = sum(member.weight for member in found if member.role is Role.SERVER)

        def placement(member: Member) -> str:
            if member.role is not Role.SERVER:
                return members.why_shunned(member)
            return f"ONLINE, with {member.weight / total:.0%} of the hostgroup's weight."

        cluster = members.explained(proxy, definition, found, placement)
        # Nothing depends on the pings here, so an answer to our own login will do as well.
        return replace(cluster, watched=all(map(_is_seen, found)))

    def managers(self, proxy: Proxy, definition: Definition) -> list[str]:
        return jobs.unplaced_managers(proxy, definition)


def topology_by_values(values: Mapping[str, str]) -> Topology:
    """The topology that knows how to read a server with these values."""
    if "wsrep_local_state" in values:
        return _GALERA
    return _GROUP if _GROUP.further_sql(values) else _REPLICATION


def _with_trouble(member: Member) -> Member:
    facts = member.state.facts if member.state else None
    if facts is None or isinstance(facts, server.ServerFacts):
        return members.with_replication(member)
    is_unfit = member.role.present and not member.drained and (facts.rejects or not facts.in_sync)
    return replace(member, why_unfit=f"It is {facts.summary}, which ProxySQL does not check here" if is_unfit else None)


def _is_seen(member: Member) -> bool:
    return not member.lacks_checks or (member.state is not None and not member.state.error)
