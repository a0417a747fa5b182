"""Finds the proxies of a ProxySQL Cluster.

Satellites are not listed in proxysql_servers. They are found because they connect to the proxies that they follow.
"""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence

from proxydeck.connect.link import Link, Network
from proxydeck.errors import DeckError, InputError
from proxydeck.model.address import Address, split_address
from proxydeck.model.frame import Row
from proxydeck.model.tables import catalog
from proxydeck.model.text import number

# A proxy that follows another asks it for its checksums at every `admin-cluster_check_interval_ms`.
_INTERVAL = "SELECT variable_value FROM global_variables WHERE variable_name = 'admin-cluster_check_interval_ms'"
_FOLLOWERS = (
    "SELECT uuid, hostname, admin_mysql_ifaces FROM stats_proxysql_servers_clients_status "
    f"WHERE last_seen_at > strftime('%s', 'now') - 5 - 3 * ({_INTERVAL}) / 1000 ORDER BY last_seen_at"
)
_UUID = "SELECT variable_value FROM disk.global_settings WHERE variable_name = 'uuid'"
_ANY_ADDRESS = ("0.0.0.0", "::", "")


async def listed_members(network: Network) -> list[Address]:
    """The members listed in the proxies' proxysql_servers. A proxy that does not answer adds none."""
    answers = await _ask_all(network, network.proxies, f"SELECT hostname, port FROM {catalog.MEMBERS}")
    return [Address(host or "", number(port)) for host, port in answers]


async def unlisted_followers(network: Network, proxies: Sequence[Address]) -> list[Address]:
    """The admin addresses of other proxies that pull their configuration from `proxies`."""
    followers = {
        uuid: address
        for uuid, host, interfaces in await _ask_all(network, proxies, _FOLLOWERS)
        for address in list(_admin_ports(host or "", interfaces or ""))[:1]
    }
    known = {uuid for (uuid,) in await _ask_all(network, proxies, _UUID)} if followers else set()
    return sorted({address for uuid, address in followers.items() if uuid not in known}.difference(network.proxies))


async def unwritable(network: Network, proxies: Sequence[Address]) -> list[Address]:
    """The proxies whose admin port refuses changes. Under leader election a follower does, and no variable shows it."""
    answers = await asyncio.gather(*(_ask_all(network, [proxy], "SELECT @@global.read_only") for proxy in proxies))
    return [proxy for proxy, rows in zip(proxies, answers, strict=True) if rows == [("1",)]]


async def _ask_all(network: Network, proxies: Sequence[Address], sql: str) -> list[Row]:
    async def ask(link: Link) -> tuple[Row, ...]:
        try:
            return (await link.query(sql)).rows
        except DeckError:
            return ()

    return [row for rows in await asyncio.gather(*(ask(network.proxy(a)) for a in proxies)) for row in rows]


def _admin_ports(caller: str, interfaces: str) -> Iterator[Address]:
    """A proxy's admin addresses, from its admin-mysql_ifaces and the address that it connects from."""
    for interface in interfaces.split(";"):
        with contextlib.suppress(InputError):
            host, port = split_address(interface)
            if port:
                yield Address(caller if host in _ANY_ADDRESS else host, port)
