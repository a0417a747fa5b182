"""The connections with which a handover reads and changes its servers, and its lock on each.

A statement that changes read_only does nothing unless its connection has the server's lock. Before anybody concludes
something from a server's read_only, they take that lock, and end the connection that has it. So no statement that is
still on its way, and no console that was suspended, can make a second server writable afterwards.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import TypeVar

from proxydeck.actions import retries
from proxydeck.actions.records.claim import ClaimLost
from proxydeck.actions.run import Run
from proxydeck.connect.link import NodeLink
from proxydeck.errors import DeckError, LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.edits import NodeEdit, Statement
from proxydeck.model.frame import NodeFrame
from proxydeck.model.node import NodeState
from proxydeck.observe.replication import read_position, read_replica_state, read_server
from proxydeck.topology.replication.channel import ReplicationServer
from proxydeck.topology.replication.dialect import Dialect, Position, dialect_of
from proxydeck.topology.replication.handover import LOCK, locked
from proxydeck.topology.server import ServerNode

T = TypeVar("T")
# The text in statements is quoted for the default sql_mode. read_only waits for commits and table locks, but not long.
SESSION = "SET SESSION sql_mode = '', lock_wait_timeout = 1"
HOLDER = f"SELECT IS_USED_LOCK({LOCK}), CONNECTION_ID()"
TAKE, RELEASE = f"SELECT GET_LOCK({LOCK}, 1)", f"DO RELEASE_LOCK({LOCK})"


class ServerLinks:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._network = run.network.fork()
        self._dialects = {node: dialect_of(state.values) for node, state in run.snapshot.nodes.items()}
        # For each server, the ids of the connections with which we have had its lock.
        self._own: dict[Address, set[str | None]] = {}
        # The servers whose last statement got no answer.
        self._silent: set[Address] = set()

    def link(self, node: Address) -> NodeLink:
        link = self._network.node(node)
        if link is None:
            raise LinkError(f"Changing {node} needs a node login. Give --node-user.")
        return link

    async def lock(self, node: Address, *, takes_over: bool) -> None:
        """`takes_over` says that the lock may be taken from another console, as long as this one has the claim."""
        link, own = self.link(node), self._own.setdefault(node, set())
        self._silent.add(node)
        holder, connection = (await link.query(HOLDER)).rows[0]
        self._silent.discard(node)
        if holder == connection:
            return
        if holder and (holder in own or (takes_over and await self.has_claim())):
            # The connection may have ended by now.
            with contextlib.suppress(StatementError):
                await link.execute(f"KILL CONNECTION {int(holder)}")
        own.add(connection)
        await link.execute(SESSION)
        if (await link.query(TAKE)).rows[0][0] != "1":
            raise StatementError(f"Another change of primary is under way on {node}, in its session {holder}.")

    async def has_claim(self) -> bool:
        await self._run.renew(within=0)
        return bool(self._run.proxies) and not any(isinstance(why, ClaimLost) for why in self._run.lost.values())

    async def locked_states(self, nodes: Collection[Address]) -> dict[Address, NodeState]:
        """What each server says once we have its lock. One whose lock cannot be had counts as silent."""

        async def read(node: Address) -> NodeState:
            try:
                await retries.retried(lambda: self.lock(node, takes_over=True))
            except DeckError as error:
                return ServerNode(NodeFrame(node, error=str(error), cause=error.cause))
            return await self.state(node)

        return await on_each(nodes, read)

    async def state(self, node: Address) -> NodeState:
        state = await read_replica_state(self.link(node), node)
        if not state.error:
            self._dialects[node] = dialect_of(state.values)
        return state

    async def server(self, node: Address) -> ReplicationServer:
        return await read_server(self.link(node), node)

    def dialect(self, node: Address) -> Dialect:
        return self._dialects[node]

    async def position(self, node: Address) -> Position:
        return await read_position(self.link(node), self._dialects[node])

    async def set(self, edits: Iterable[NodeEdit]) -> None:
        await self.send(map(locked, edits))

    async def send(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            node = statement.server
            try:
                await self.link(node).execute(statement.sql)
            except StatementError as error:
                # The server's own words can quote the statement.
                words = f": {str(error).rstrip('.')}" if statement.sql == statement.shown else ""
                name = " ".join(statement.shown.partition("=")[0].split()[:3])
                raise StatementError(f"{node} refused {name} with error {error.code}{words}.", error.code) from None

    async def close(self) -> None:
        async def release(node: Address) -> None:
            with contextlib.suppress(DeckError):
                await self.link(node).execute(RELEASE)

        try:
            await on_each(self._own.keys() - self._silent, release)
        finally:
            self._network.close()


async def on_each(nodes: Collection[Address], call: Callable[[Address], Awaitable[T]]) -> dict[Address, T]:
    """Call for all at once, and wait for them all before any error is raised."""
    answers: dict[Address, T] = {}

    async def ask(node: Address) -> None:
        answers[node] = await call(node)

    for failure in filter(None, await asyncio.gather(*map(ask, nodes), return_exceptions=True)):
        raise failure
    return {node: answers[node] for node in nodes}
