"""Reads that are tried again after a short-lived error. Everything that an action reads goes through these links."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from proxydeck.connect.link import Link, Network, NodeLink
from proxydeck.errors import DeckError, LinkCause, LinkError, StatementError
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.frame import Table
from proxydeck.settings.values import ReplicationLogin, Settings

T = TypeVar("T")
L = TypeVar("L", bound=Link)
TRIES = 3
_RETRY_DELAY = 0.01
# A server that took this many seconds to fail is frozen or out of reach, and asking again would only add to the wait.
_QUICK = 0.5


def is_passing(error: DeckError, seconds: float) -> bool:
    """Whether an error that came after that many seconds is worth another try."""
    # SQLite's "no such table" or column will not change, and repeated logins can lock an account.
    return seconds < _QUICK and error.cause is not LinkCause.LOGIN_REFUSED and "no such " not in str(error)


async def retried(call: Callable[[], Awaitable[T]]) -> T:
    """Make a call, and try it again after a short-lived error.

    Use it only for a call that is harmless when made twice.
    """
    for _ in range(TRIES - 1):
        started = time.monotonic()
        try:
            return await call()
        except (LinkError, StatementError) as error:
            if not is_passing(error, time.monotonic() - started):
                raise
        await asyncio.sleep(_RETRY_DELAY)
    return await call()


@frozen
class _RetryingLink(Generic[L]):
    link: L

    async def query(self, sql: str) -> Table:
        return await retried(lambda: self.link.query(sql))

    async def execute(self, sql: str) -> int:
        return await self.link.execute(sql)


class _RetryingNode(_RetryingLink[NodeLink]):
    @property
    def handshake_version(self) -> str:
        return self.link.handshake_version


class RetryingNetwork:
    """A network whose links repeat a read that fails. They never repeat a write."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self.try_login = network.try_login
        self.node_name = network.node_name
        self.fork = network.fork
        self.close = network.close

    @property
    def proxies(self) -> Sequence[Address]:
        return self._network.proxies

    @property
    def settings(self) -> Settings | None:
        return self._network.settings

    @property
    def replication_login(self) -> ReplicationLogin | None:
        return self._network.replication_login

    async def ask_as_replica(self, address: Address, sql: str) -> Table:
        return await self._network.ask_as_replica(address, sql)

    def proxy(self, address: Address) -> Link:
        return _RetryingLink(self._network.proxy(address))

    def node(self, address: Address) -> NodeLink | None:
        link = self._network.node(address)
        return link and _RetryingNode(link)
