"""How `setup` builds Galera hostgroups."""

from proxydeck.model.config import Definition, Server
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.topology.blueprint import Blueprint
from proxydeck.topology.ranking import Nodes, are_by_role, role_rows


class GaleraBlueprint(Blueprint):
    can_split = True

    def name(self, state: NodeState) -> str:
        return state.values.get("wsrep_cluster_name", "")

    def rows(
        self, definition: Definition, row: Server, state: NodeState, proxy: Proxy, present: Nodes, *, ranks_first: bool
    ) -> list[Server]:
        """A new cluster's rows are where the monitor will put them, so that even a LOAD typed by hand moves nothing."""
        return role_rows(definition, row, ranks_first) if not present or are_by_role(definition, present) else [row]
