"""The real proxies and nodes that the settings name."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from proxydeck.connect.driver import require_hooks
from proxydeck.connect.link import Link, NodeLink
from proxydeck.connect.members import listed_members, unlisted_followers
from proxydeck.connect.node_names import NodeNames
from proxydeck.connect.server import ServerLink
from proxydeck.errors import DeckError, LinkCause, LinkError
from proxydeck.model.address import Address, is_local
from proxydeck.model.frame import Table
from proxydeck.settings.values import Login, Settings, SslMode


class LiveNetwork:
    def __init__(self, settings: Settings) -> None:
        require_hooks()
        self.settings = settings
        self.replication_login = settings.replication_login
        self._proxies: dict[Address, ServerLink] = {}
        self._nodes: dict[Address, ServerLink] = {}
        self._names = [NodeNames(proxy) for proxy in settings.proxies]

    @property
    def proxies(self) -> Sequence[Address]:
        return self.settings.proxies

    def proxy(self, address: Address) -> Link:
        if address not in self._proxies:
            settings = self.settings
            self._proxies[address] = ServerLink(address, settings.login, settings.connect_timeout, admin=True)
        return self._proxies[address]

    def node(self, address: Address) -> NodeLink | None:
        if self.settings.node_login is None:
            return None
        if self._is_out_of_reach(address):
            return _ProxyLocalNode(address)
        if address not in self._nodes:
            self._nodes[address] = self._node_link(address, self.settings.node_login)
        return self._nodes[address]

    def node_name(self, address: Address, reported: str | None) -> str | None:
        if reported:
            for names in self._names:
                names.remember(address, reported)
        return reported or next(filter(None, (names.recall(address) for names in self._names)), None)

    async def try_login(
        self,
        address: Address,
        user: str,
        password: str,
        *,
        tls: bool = False,
        only_tls: bool = False,
        then: Sequence[str] = (),
    ) -> DeckError | None:
        if self._is_out_of_reach(address):
            return LinkError(_ProxyLocalNode(address).problem)
        own = (self.settings.node_login or self.settings.login).tls
        if own.mode in (SslMode.DISABLED, SslMode.PREFERRED):
            # With use_ssl=1, ProxySQL still connects to a node that offers no TLS.
            mode = SslMode.REQUIRED if only_tls else SslMode.PREFERRED
            own = replace(own, mode=mode if tls else SslMode.DISABLED)
        elif address.port and not tls:
            return LinkError("The nodes' TLS mode allows no connection without TLS.", LinkCause.PLAIN_FORBIDDEN)
        try:
            with closing(self._node_link(address, Login(user, password, own))) as link:
                for statement in then or ["SHOW GLOBAL STATUS LIKE 'Uptime'"]:
                    await link.query(statement)
        except DeckError as error:
            return error
        return None

    async def ask_as_replica(self, address: Address, sql: str) -> Table:
        login, tls = self.replication_login, (self.settings.node_login or self.settings.login).tls
        assert login
        with closing(self._node_link(address, Login(login.user, login.password, tls))) as link:
            return await link.query(sql)

    def fork(self) -> "LiveNetwork":
        return LiveNetwork(self.settings)

    def close(self) -> None:
        for link in (*self._proxies.values(), *self._nodes.values()):
            link.close()

    def _node_link(self, address: Address, login: Login) -> ServerLink:
        settings = self.settings
        return ServerLink(settings.node_map.get(address, address), login, settings.connect_timeout, admin=False)

    def _is_out_of_reach(self, node: Address) -> bool:
        """Whether the node has a local address on a remote proxy. On this machine that address is some other server."""
        is_beside_a_proxy = any(not proxy.port or is_local(proxy.host) for proxy in self.proxies)
        return (not node.port or is_local(node.host)) and node not in self.settings.node_map and not is_beside_a_proxy


class _ProxyLocalNode:
    handshake_version = ""

    def __init__(self, address: Address) -> None:
        self.problem = f"{address} is local to the proxy's host. Map it to an address that reaches it from here."

    async def query(self, sql: str) -> Table:
        raise LinkError(self.problem)

    async def execute(self, sql: str) -> int:
        raise LinkError(self.problem)


async def open_network(settings: Settings) -> LiveNetwork:
    """Open the network. With `settings.members`, this first asks the given proxies for the other members."""
    if not settings.members:
        return LiveNetwork(settings)
    for find in (listed_members, lambda network: unlisted_followers(network, network.proxies)):
        with closing(LiveNetwork(settings)) as known:
            # A proxy that does not answer stays in the list, where it is reported like any other.
            settings = replace(settings, proxies=tuple(dict.fromkeys([*settings.proxies, *await find(known)])))
    return LiveNetwork(settings)
