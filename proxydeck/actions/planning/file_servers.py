"""The edits that give mysql_servers the rows of a file, without ending a drain."""

from collections.abc import Collection, Iterator, Sequence

from proxydeck.actions.planning.staging import Layout, as_layout
from proxydeck.model import own_servers
from proxydeck.model.catalog import Layer
from proxydeck.model.config import SHUNNED, Server
from proxydeck.model.edits import Edit, server_edits
from proxydeck.model.own_servers import Group
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import some
from proxydeck.topology.move import RowKey


class ServerDifference:
    """`others` are all proxies of the action. A node that is new here is drained if it is drained on one of them."""

    def __init__(self, proxy: Proxy, listed: Sequence[Server], others: Sequence[Proxy], *, prune: bool) -> None:
        self._proxy = proxy
        self._groups = own_servers.elected_groups(proxy)
        self._group_of = {hostgroup: group for group in self._groups for hostgroup in group}
        self._present = as_layout(own_servers.without_copies(proxy.servers(Layer.MEMORY), self._groups))
        self._leads = {self._node(row): row for row in reversed(self._present.values())}
        rows = (row for other in others for row in other.servers(Layer.MEMORY))
        self._drained_elsewhere = {self._node(row): row for row in rows if own_servers.is_drained(row)}
        self._listed = as_layout(map(self._with_marks, listed))
        self.unlisted = [row for key, row in self._present.items() if key not in self._listed]
        self._wanted = self._listed if prune else {**self._present, **self._listed}

    def _node(self, row: Server) -> RowKey:
        """The same for all of a node's rows in one cluster."""
        return self._group_of.get(row.hostgroup, (row.hostgroup,))[0], row.address

    def _with_marks(self, row: Server) -> Server:
        node = self._node(row)
        marked = self._present.get(row.key) or self._leads.get(node) or self._drained_elsewhere.get(node)
        return own_servers.with_marks_of(marked, row) if marked else row

    @property
    def edits(self) -> list[Edit]:
        """A cluster that is as the file has it gets no edit. Any other also loses the monitor's copies in memory."""
        same = {hostgroup for group in self._groups if self._is_as_wanted(group) for hostgroup in group}
        stored = as_layout(row for row in self._proxy.servers(Layer.MEMORY) if row.hostgroup not in same)
        wanted = (row for row in self._wanted.values() if row.hostgroup not in same)
        return server_edits(self._proxy.address, stored.values(), (_as_spelled(row, stored) for row in wanted))

    def _is_as_wanted(self, group: Group) -> bool:
        return _only(self._present, group) == _only(self._wanted, group)

    @property
    def notes(self) -> Iterator[str]:
        if drained := list(dict.fromkeys(row.address for row in self._listed.values() if own_servers.is_drained(row))):
            yield f"Still drained: {some(drained)}. `proxydeck undrain` then gives it the weight in the file."
        for row in self._listed.values():
            old = self._present.get(row.key)
            if old and row.serving and not old.serving and old.status != SHUNNED:
                state = old.status if old.weight else "weight 0"
                yield f"This UNDRAINS {row.address} in {row.hostgroup}: it has {state} now, and will get traffic again."


def _only(layout: Layout, hostgroups: Collection[int]) -> set[Server]:
    return {row for row in layout.values() if row.hostgroup in hostgroups}


def _as_spelled(row: Server, stored: Layout) -> Server:
    """ProxySQL takes a status in any case, so another spelling is no reason for an edit."""
    old = stored.get(row.key)
    return row._replace(status=old.status) if old and old.status.upper() == row.status else row
