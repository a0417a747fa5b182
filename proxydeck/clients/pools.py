"""How much of each connection pool is in use. A pool is one server row on one proxy."""

from collections.abc import Iterable
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member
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


def pools_in(proxy: Proxy, hostgroups: Iterable[int]) -> list[PoolUse]:
    """The pools of the ONLINE rows in these hostgroups."""
    return [
        PoolUse(
            row.hostgroup,
            row.address,
            proxy.pool_by_key[row.key].used if row.key in proxy.pool_by_key else 0,
            number(dict(row.extra).get("max_connections"), 1000),
        )
        for row in proxy.servers_in(hostgroups)
        if row.online
    ]


def usable_pools(proxy: Proxy, hostgroup: int) -> list[PoolUse]:
    """The pools from which the hostgroup's clients can get a connection."""
    usable = {row.address for row in proxy.servers_in([hostgroup]) if row.serving and not proxy.why_unusable(row)}
    return [pool for pool in pools_in(proxy, [hostgroup]) if pool.node in usable]


def pools_of(snapshot: Snapshot, cluster: Cluster, member: Member) -> list[PoolUse]:
    """The node's pools as a writer and as a reader, on all proxies."""
    hostgroups = cluster.definition.serving_hostgroups
    proxies = snapshot.answering or (snapshot.proxy,)
    return [pool for proxy in proxies for pool in pools_in(proxy, hostgroups) if pool.node == member.address]
