"""Aurora's hostgroups. They are shown as its monitor has placed them, and no verb changes them."""

from collections.abc import Collection, Mapping, Sequence

from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.config import Definition, Kind
from proxydeck.model.frame import NodeFrame, Table
from proxydeck.model.monitor import Tables
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import number
from proxydeck.model.topology import Topology
from proxydeck.topology import members, server
from proxydeck.topology.monitors import PingMonitor, two_hostgroups
from proxydeck.topology.move import FollowedMove
from proxydeck.topology.operations import Operations

_LEFT_ALONE = "ProxySQL's Aurora monitor adds and places these servers. Make the change in AWS."


class AuroraMonitor(PingMonitor):
    kind = Kind.AURORA
    definitions_table = "mysql_aws_aurora_hostgroups"
    moves_rows = True

    def find_definitions(self, tables: Tables, taken: Collection[int]) -> Sequence[Definition]:
        found = (
            two_hostgroups(row, self.kind)._replace(
                active=row.get("active") != "0", reader_mode=number(row.get("writer_is_also_reader"))
            )
            for row in tables(self.definitions_table).parse(Table.records)
        )
        return sorted((each for each in found if each.writer not in taken), key=lambda each: each.writer)

    def discovers(self, node: Address) -> bool:
        return True


class Aurora(Topology):
    name = "Aurora"
    monitor = AuroraMonitor()
    node_status = server.STATUS
    node_variables = server.VARIABLES
    further_values = (server.TRANSACTIONS,)
    name_variable = "hostname"

    def with_answer(self, values: Mapping[str, str], answer: Table | None) -> Mapping[str, str]:
        """An Aurora replica is marked by innodb_read_only."""
        return server.counted({**values, **({"read_only": "ON"} if values.get("innodb_read_only") == "ON" else {})})

    def node(self, frame: NodeFrame) -> NodeState:
        return server.ServerNode(frame)

    def read_cluster(self, proxy: Proxy, definition: Definition, nodes: Mapping[Address, NodeState]) -> Cluster:
        return members.explained(proxy, definition, members.read_members(proxy, definition, nodes), _placement)


class AuroraMove(FollowedMove):
    # Its monitor's own log is not read.
    check_placing_rows = None


class AuroraOperations(Operations):
    move = AuroraMove
    verbs = ()
    refusals = dict.fromkeys((*Operations.verbs, *Operations.refusals), _LEFT_ALONE)


def _placement(member: Member) -> str:
    return "Placed by ProxySQL's Aurora monitor." if member.role.present else members.why_shunned(member)
