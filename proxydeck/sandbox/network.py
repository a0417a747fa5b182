"""The sandbox as the rest of the program sees it: a network of links."""

import asyncio
import inspect
import sqlite3
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from proxydeck.connect.link import Link, Network, NodeLink
from proxydeck.errors import InputError, LinkCause, LinkError
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.config import Definition, Kind
from proxydeck.model.frame import Frame, NodeFrame, Table
from proxydeck.model.monitor import Facts, failures_in_a_row
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import number
from proxydeck.sandbox.monitor import refused
from proxydeck.sandbox.node import SimNode, values_of
from proxydeck.sandbox.proxy import SimProxy, answer
from proxydeck.sandbox.store import Answer
from proxydeck.settings.values import ReplicationLogin, Settings
from proxydeck.topology import TOPOLOGIES, interpret
from proxydeck.topology.galera.node import SYNCED, GaleraFacts, GaleraNode
from proxydeck.topology.server import TRANSACTIONS

_STATEMENTS_KEPT = 20_000


class SentStatement(NamedTuple):
    address: Address
    sql: str

    @property
    def reads_only(self) -> bool:
        return self.sql.lstrip().upper().startswith(("SELECT", "SHOW", "CHECKSUM", "PRAGMA", "SET SESSION"))


# A hook may raise an error, to fail the statement. It may be a coroutine function, to delay the statement.
Hook = Callable[[SentStatement], object]


class Sandbox:
    """Simulated servers that start in the state of `frame`. Recorded times are shifted so that it is at `clock()`."""

    def __init__(self, frame: Frame, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        # The latest statements that links were given, oldest first.
        self.statements: list[SentStatement] = []
        # An error from a `before` hook means that the statement did not run, and from an `after` hook that it did.
        self.before: list[Hook] = []
        self.after: list[Hook] = []
        self.node_login = bool(frame.nodes)
        self.stats_user = False
        self.settings: Settings | None = None
        self.replication_login: ReplicationLogin | None = ReplicationLogin("rehearsal")
        # A replica that was a few transactions behind when it was read would have applied them a moment later.
        position = max((number(node.values.get(TRANSACTIONS)) for node in frame.nodes), default=0)
        self.sim_nodes = {node.address: SimNode(node, self.catch_up, clock, position) for node in _nodes(frame)}
        self._links: dict[tuple[bool, Address], _Link] = {}
        shift = clock() - frame.at
        try:
            self.sim_proxies = {
                p.address: SimProxy(p, clock, self._probe, shift, serve=self._serve, ask=self._answer_check)
                for p in frame.proxies
            }
        except (sqlite3.Error, ValueError, OverflowError) as error:
            raise InputError(f"This frame cannot be rehearsed: its tables are not ProxySQL's ({error}).") from None
        for node in self.sim_nodes.values():
            node.peers = self.sim_nodes
            node.replication.peers = {address: each.replication for address, each in self.sim_nodes.items()}
        for proxy in self.sim_proxies.values():
            proxy.peers = self.sim_proxies
        for recorded in interpret(frame).proxies:
            for address in _briefly_slow_nodes(recorded, frame.nodes):
                self.sim_proxies[recorded.address].monitor.cut_off.pop(address, None)

    def _probe(self, address: Address, user: str, password: str) -> GaleraFacts | str:
        node = self.sim_nodes.get(address)
        return node.probe(user, password) if node else refused(address)

    def _answer_check(self, address: Address, definition: Definition) -> Facts | str | None:
        node = self.sim_nodes.get(address)
        if node is None or not node.alive:
            return refused(address) if node else None
        topology = TOPOLOGIES[definition.kind]
        state = topology.as_checked(topology.node(NodeFrame(address, values=node.values)), definition)
        return state.facts or "the check's tables are missing"

    def _serve(self, address: Address, writes: float) -> bool:
        return address not in self.sim_nodes or self.sim_nodes[address].serve(writes)

    def catch_up(self) -> None:
        for proxy in self.sim_proxies.values():
            proxy.catch_up()

    @property
    def proxies(self) -> Sequence[Address]:
        return tuple(self.sim_proxies)

    def proxy(self, address: Address) -> Link:
        return self._links.setdefault((True, address), _Link(self, address, self._ask_proxy))

    def node(self, address: Address) -> NodeLink | None:
        if not self.node_login:
            return None
        return self._links.setdefault((False, address), _Link(self, address, self._ask_node))

    def node_name(self, address: Address, reported: str | None) -> str | None:
        node = self.sim_nodes.get(address)
        return reported or (node.values.get("wsrep_node_name") if node else None)

    async def try_login(
        self,
        address: Address,
        user: str,
        password: str,
        *,
        tls: bool = False,
        only_tls: bool = False,
        then: Sequence[str] = (),
    ) -> LinkError | None:
        node = self.sim_nodes.get(address)
        if node is None or node.error:
            return _silence(address, node)
        if denial := node.refuses(user, password):
            return LinkError(denial, LinkCause.LOGIN_REFUSED)
        prepares = any(statement.startswith("PREPARE ") for statement in then)
        return LinkError("A simulated node has no tables for which to prepare a statement.") if prepares else None

    async def ask_as_replica(self, address: Address, sql: str) -> Table:
        """A simulated node has only the console's own privileges to show."""
        assert self.replication_login
        if error := await self.try_login(address, self.replication_login.user, self.replication_login.password):
            raise error
        return self._ask_node(address, sql).table

    def fork(self) -> Network:
        """The sandbox itself. No statement waits for another here, so the same links can be used."""
        return self

    def close(self) -> None:
        """There is no connection to close, and the simulated servers outlive their clients as real ones do."""

    def _ask_proxy(self, address: Address, sql: str) -> Answer:
        proxy = self.sim_proxies.get(address)
        if proxy is None or proxy.error:
            raise _silence(address, proxy)
        proxy.catch_up()
        return answer(proxy, sql, stats_user=self.stats_user)

    def _ask_node(self, address: Address, sql: str) -> Answer:
        node = self.sim_nodes.get(address)
        if node is None or node.error:
            raise _silence(address, node)
        return node.answer(sql)


@frozen
class _Link:
    sandbox: Sandbox
    address: Address
    ask: Callable[[Address, str], Answer]

    @property
    def handshake_version(self) -> str:
        return GaleraNode(NodeFrame(self.address, values=self.sandbox.sim_nodes[self.address].values)).handshake_version

    async def query(self, sql: str) -> Table:
        return (await self._send(sql)).table

    async def execute(self, sql: str) -> int:
        return (await self._send(sql)).matched

    async def _send(self, sql: str) -> Answer:
        # As with a real server, other tasks get their turn at every statement.
        await asyncio.sleep(0)
        statement = SentStatement(self.address, sql)
        await _run(self.sandbox.before, statement)
        self.sandbox.statements.append(statement)
        del self.sandbox.statements[:-_STATEMENTS_KEPT]
        result = self.ask(self.address, sql)
        await _run(self.sandbox.after, statement)
        return result


async def _run(hooks: list[Hook], statement: SentStatement) -> None:
    for hook in tuple(hooks):
        if inspect.isawaitable(result := hook(statement)):
            await result


def _briefly_slow_nodes(proxy: Proxy, nodes: Sequence[NodeFrame]) -> list[Address]:
    """Nodes that answer us, and whose checks have timed out too few times to count, as when a peer has just died."""
    answering = ((node.address, proxy.checks_by(Kind.GALERA).get(node.address, ())) for node in nodes if not node.error)
    late = ((address, checks) for address, checks in answering if checks and checks[-1].timed_out)
    return [address for address, checks in late if failures_in_a_row(checks) < proxy.timing(Kind.GALERA).max_timeouts]


def _silence(address: Address, server: SimProxy | SimNode | None) -> LinkError:
    if server and server.error:
        return LinkError(server.error, server.cause)
    return LinkError(_absent(address), LinkCause.UNREACHABLE)


def _absent(address: Address) -> str:
    return f"Cannot connect to {address}: the sandbox has no such server."


def _nodes(frame: Frame) -> list[NodeFrame]:
    """The frame's nodes, and for those that it has no reading of, what the Galera log last saw."""
    nodes = {node.address: _caught_up(node, frame.nodes) for node in frame.nodes}
    for proxy in interpret(frame).proxies:
        for address, checks in proxy.checks_by(Kind.GALERA).items():
            node = nodes.get(address, NodeFrame(address, error=_absent(address)))
            facts = next((c.facts for c in reversed(checks) if isinstance(c.facts, GaleraFacts)), GaleraFacts())
            nodes[address] = replace(node, values={**values_of(facts), **node.values} if node.error else node.values)
        for address, checks in proxy.checks.items():
            if address not in nodes and (last := checks[-1].facts):
                nodes[address] = NodeFrame(address, error=_absent(address), values=values_of(last))
    return list(nodes.values())


def _caught_up(frame: NodeFrame, others: Sequence[NodeFrame]) -> NodeFrame:
    """The frame with a Synced node's position moved up to the highest in its cluster.

    A node that was a few writes behind when it was read would have applied them a moment later.
    """
    node, position = GaleraNode(frame), "wsrep_last_committed"
    if node.count("wsrep_local_state") != SYNCED or position not in node.values:
        return frame
    furthest = max(other.count(position) for other in map(GaleraNode, others) if other.uuid == node.uuid)
    return replace(frame, values={**frame.values, position: str(furthest)})
