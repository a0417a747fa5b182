"""What the rest of the program asks of a connection. Real servers and the sandbox both provide it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from proxydeck.errors import DeckError
from proxydeck.model.address import Address
from proxydeck.model.frame import Table
from proxydeck.settings.values import ReplicationLogin, Settings

# The seconds that a link waits for an answer on top of its own deadline.
EXTRA_SECONDS = ContextVar("extra_seconds", default=0.0)


@contextmanager
def patience(seconds: float) -> Iterator[None]:
    """Give the statements that are sent inside that much more time, because the server has much to do."""
    token = EXTRA_SECONDS.set(seconds)
    try:
        yield
    finally:
        EXTRA_SECONDS.reset(token)


class Link(Protocol):
    """One server. It connects on first use and again after a failure, and never repeats a statement.

    Calls raise `StatementError` when the server refuses a statement, and `LinkError` for everything else.
    """

    async def query(self, sql: str) -> Table: ...

    async def execute(self, sql: str) -> int:
        """Run a statement and return the number of rows that it matched."""


class NodeLink(Link, Protocol):
    @property
    def handshake_version(self) -> str:
        """What the node announced when the link last connected. It can differ from the variable `version`."""


class Network(Protocol):
    """One set of connections: asking twice for the same server gives the same link."""

    @property
    def proxies(self) -> Sequence[Address]: ...

    @property
    def settings(self) -> Settings | None:
        """What another process needs in order to reach these servers. None for simulated ones."""

    @property
    def replication_login(self) -> ReplicationLogin | None: ...

    def proxy(self, address: Address) -> Link: ...

    def node(self, address: Address) -> NodeLink | None:
        """None without a node login."""

    def node_name(self, address: Address, reported: str | None) -> str | None:
        """The name that a node has just reported, which is remembered, or else the last one that it did report."""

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
        """Log in to a node once, as ProxySQL would for a row whose use_ssl is `tls`. Returns why that failed, or None.

        If the settings demand TLS and `tls` is off, nothing is sent and the cause is PLAIN_FORBIDDEN.
        With `only_tls`, the login fails on a node that offers no TLS, to which ProxySQL would connect without.
        It also fails if one of the statements in `then` does, which are run in that session.
        """

    async def ask_as_replica(self, address: Address, sql: str) -> Table:
        """Log in to a node once with the replication login, and run a statement."""

    def fork(self) -> "Network":
        """The same servers on connections of their own, so that an action never waits behind the poller."""

    def close(self) -> None: ...
