"""How much of each connection pool is in use. A pool is one server row on one proxy."""

from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.config import Server
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import number


class PoolUse(NamedTuple):
    hostgroup: int
    node: Address
    used: int
    # The row's max_connections.
    limit: int

    @property
    def is_full(self) -> bool:
        return self.used >= self.limit


def _pool_use(proxy: Proxy, row: Server) -> PoolUse:
    used = proxy.pool_by_key[row.key].used if row.key in proxy.pool_by_key else 0
    return PoolUse(row.hostgroup, row.address, used, number(dict(row.extra).get("max_connections"), 1000))


def usable_pools(proxy: Proxy, hostgroup: int) -> list[PoolUse]:
    """The pools from which the hostgroup's clients can get a connection."""
    return [_pool_use(proxy, row) for row in proxy.usable_in([hostgroup])]


def pools_of(snapshot: Snapshot, cluster: Cluster, member: Member) -> list[PoolUse]:
    """The node's ONLINE pools as a writer and as a reader, on all proxies."""
    hostgroups = cluster.definition.serving_hostgroups
    proxies = snapshot.answering or (snapshot.proxy,)
    rows = ((proxy, row) for proxy in proxies for row in proxy.servers_in(hostgroups))
    return [_pool_use(proxy, row) for proxy, row in rows if row.online and row.address == member.address]
