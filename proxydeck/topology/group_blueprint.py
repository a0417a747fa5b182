"""How `setup` builds the hostgroups of a replication group, and finds its members from one of them."""

from collections.abc import Sequence

from proxydeck.model.address import Address
from proxydeck.model.config import Definition, Server
from proxydeck.model.frame import Table
from proxydeck.model.node import GROUP_PRIMARY, NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import number
from proxydeck.topology.blueprint import Blueprint, Lead, MonitorNeeds
from proxydeck.topology.ranking import Nodes, role_rows

_MEMBERS = "SELECT MEMBER_HOST, MEMBER_PORT, MEMBER_ID FROM performance_schema.replication_group_members"


class GroupBlueprint(Blueprint):
    def _reader_mode(self, spare: int, members: Sequence[NodeState]) -> int:
        """The secondaries of a single-primary group are readers, and not standbys."""
        mode = super()._reader_mode(spare, members)
        return 0 if mode == 2 and any(GROUP_PRIMARY in state.values for state in members) else mode

    def rows(
        self, definition: Definition, row: Server, state: NodeState, proxy: Proxy, present: Nodes, *, ranks_first: bool
    ) -> list[Server]:
        if state.flag("read_only"):
            return [row.at(definition.reader)]
        if GROUP_PRIMARY in state.values:
            return [row.at(definition.writer), *[row.at(definition.reader)] * bool(definition.reader_mode)]
        return role_rows(definition, row, ranks_first)

    def why_not(self, members: Sequence[NodeState]) -> str | None:
        first = members[0]
        if first.facts is None:
            return f"The node login cannot see the group of {first.address}. Grant it SELECT ON performance_schema.*."
        return (
            None if first.facts.has_quorum else f"{first.address} is {first.facts.membership}. Give a working member."
        )

    def monitor_needs(self, state: NodeState, proxy: Proxy) -> MonitorNeeds:
        queues = "SELECT 1 FROM performance_schema.replication_group_member_stats"
        return MonitorNeeds([_MEMBERS, queues], "SELECT ON performance_schema.*")

    def leads_sql(self, state: NodeState) -> Sequence[str]:
        return [_MEMBERS]

    def leads(self, state: NodeState, answers: Sequence[Table]) -> list[Lead]:
        return [Lead(Address(host, number(port)), member) for host, port, member in answers[0].rows if host]
