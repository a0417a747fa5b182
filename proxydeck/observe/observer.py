"""Snapshots of a network of proxies and nodes, one at a time or as a stream."""

import asyncio
import operator
import time
from collections.abc import AsyncGenerator, Callable, Collection, Coroutine, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from proxydeck import topology
from proxydeck.clients.locks import sessions_of
from proxydeck.connect.link import Network
from proxydeck.errors import LinkCause
from proxydeck.model import client_counts as counts
from proxydeck.model.address import Address
from proxydeck.model.frame import Frame, NodeFrame
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.stored_programs import NodePrograms
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES
from proxydeck.observe.node import read_node, with_locks
from proxydeck.observe.proxy import ProxyReader
from proxydeck.observe.readings import SEEN_STATEMENTS, Reading
from proxydeck.observe.stored_programs import programs_of
from proxydeck.rules import new_programs, split

# Seconds before a node that refused the login is asked again. Repeated failures can lock an account.
_LOGIN_BACKOFF = 30
# How long a stream waits for the slower servers once a proxy has answered.
_GRACE = 0.25
# Clients that give up may try again in step with the readings, and never be seen. This then shortens the interval.
_OUT_OF_STEP = 0.62
# Seconds between two readings of the stored programs in a stream. A node may have to look at all its tables for one.
_PROGRAMS_EVERY = 600
# Where rules name them, they decide the condition. They are then read this often, within this share of the time.
_NAMED_EVERY, _NAMED_SHARE = 30, 1 / 500
# For this many seconds after a lock timeout, the nodes' locks are read.
_TIMED_OUT_LATELY = 5
# Seconds between two looks at a node's locks. The waits of clients that have given up may show nowhere else.
_LOCKS_EVERY = 5


class Observer:
    def __init__(self, network: Network, clock: Callable[[], float] = time.time) -> None:
        self.network = network
        self.clock = clock
        # Costly tables to read as well.
        self.wanted: Collection[Reading] = ()
        # The writer hostgroups of the clusters whose nodes are read. None is all of them.
        self.focus: Collection[int] | None = None
        # Whether to read how the clients are served. If they wait, the nodes' locks are then read too.
        self.counts_clients = False
        # Whether to read the nodes' locks in any case.
        self.reads_locks = False
        # Seconds between the snapshots of `watch`.
        self.interval = 1.0
        self._readers = [ProxyReader(network.proxy(address), address, clock) for address in network.proxies]
        self._interpreted = topology.interpret(Frame(0, tuple(reader.frame for reader in self._readers)))
        self._nodes: dict[Address, NodeFrame] = {}
        self._looked_at_locks: dict[Address, float] = {}
        self._programs: Mapping[Address, NodePrograms] | None = None
        self._programs_due = 0.0
        self._patterns: set[str | None] = set()
        self._running: dict[object, asyncio.Task[object]] = {}
        self._nudged = asyncio.Event()

    async def read(self, *, whole: bool = True, also: Iterable[Address] = ()) -> Snapshot:
        """Read every server, each within its own deadline. `also` names nodes that no proxy routes to yet."""
        await self.read_proxies(whole=whole)
        return await self.read_nodes(also)

    async def read_nodes(self, also: Iterable[Address] = ()) -> Snapshot:
        """Like `read`, but the proxies are as last read."""
        nodes = list(dict.fromkeys([*self._node_addresses(), *also]))
        await asyncio.gather(*map(self._read_node, nodes))
        return self._snapshot(nodes)

    async def read_proxies(self, *, whole: bool = True, only: Collection[Address] | None = None) -> Snapshot:
        """Like `read`, but the nodes are as last read. With `only`, the other proxies are left out."""
        if whole:
            self._expire()
        readers = (reader for reader in self._readers if only is None or reader.frame.address in only)
        await asyncio.gather(*(reader.read(self.wanted, self.counts_clients) for reader in readers))
        snapshot = self._snapshot(self._node_addresses())
        return snapshot if only is None else snapshot.of_proxies(only)

    async def read_with_counts(self, *, nodes: bool = True) -> Snapshot:
        """A further reading for a short watch. A busy proxy's counts are otherwise left out at times."""
        for reader in self._readers:
            reader.count_again()
        return await (self.read if nodes else self.read_proxies)(whole=False)

    @contextmanager
    def wanting(self, readings: Collection[Reading], *, locks: bool = False) -> Iterator[None]:
        """Inside this, these are the costly tables that are read."""
        before = self.wanted, self.reads_locks
        self.wanted, self.reads_locks = readings, locks or self.reads_locks
        try:
            yield
        finally:
            self.wanted, self.reads_locks = before

    def waited(self, proxy: Address) -> float:
        """Seconds for which a proxy has left a statement unanswered. Safe from any thread."""
        return max((reader.waited for reader in self._readers if reader.frame.address == proxy), default=0.0)

    def nudge(self, *, whole: bool = False) -> None:
        """Make `watch` refresh at once."""
        if whole:
            self._expire()
            self._programs_due = 0.0
        self._nudged.set()

    async def watch(self) -> AsyncGenerator[Snapshot, None]:
        """Yield a snapshot every interval. A slow server is shown as it was last read, and delays nothing."""
        try:
            if not self._snapshot(()).proxy.frame.at:
                # The first snapshot does not wait for the nodes.
                await self._poll(nodes=())
                yield self._snapshot(())
            while True:
                self._nudged.clear()
                started, used = time.monotonic(), time.process_time()
                nodes = self._node_addresses()
                await self._poll(nodes)
                yield self._with_programs(self._snapshot(nodes))
                # A fleet that is too large for the interval is polled less often, so that most of a core stays free.
                busy = time.process_time() - used
                may_give_up = any(reader.may_clients_be_giving_up for reader in self._readers)
                interval = self.interval * (_OUT_OF_STEP if may_give_up else 1)
                interval = min([interval, *(reader.longest_gap for reader in self._readers)])
                delay = max(interval - (time.monotonic() - started), 3 * busy if busy > self.interval / 3 else 0)
                # This avoids wait_for, which before Python 3.12 loses a cancellation that arrives together with a
                # nudge.
                timer = asyncio.get_running_loop().call_later(delay, self._nudged.set)
                await self._nudged.wait()
                timer.cancel()
        finally:
            for task in self._running.values():
                task.cancel()

    async def with_programs_for_rules(self, snapshot: Snapshot) -> Snapshot:
        """What `watch` does for rules that name programs or tables, for a single snapshot."""
        are_named = _naming_patterns(snapshot)
        return replace(snapshot, programs=await programs_of(self.network, snapshot)) if are_named else snapshot

    def _with_programs(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot with the stored programs as last read. They are read only if clients may run some."""
        patterns = _naming_patterns(snapshot)
        statements = (seen for p in snapshot.answering if SEEN_STATEMENTS in self.wanted for seen in p.seen_statements)
        if patterns != self._patterns:
            # The new rules may know more than the last reading does.
            self._patterns, self._programs = patterns, None
        is_due = self.clock() >= self._programs_due or not snapshot.nodes.keys() <= (self._programs or {}).keys()
        if is_due and snapshot.nodes and (patterns or any(seen.is_insert or seen.is_call for seen in statements)):
            self._start(programs_of, lambda: self._read_programs(snapshot))
        return replace(snapshot, programs=self._programs)

    async def _read_programs(self, snapshot: Snapshot) -> None:
        began = self.clock()
        self._programs = await programs_of(self.network, snapshot)
        if_named = max(_NAMED_EVERY, (self.clock() - began) / _NAMED_SHARE)
        self._programs_due = began + (if_named if self._patterns else _PROGRAMS_EVERY)

    async def _poll(self, nodes: Iterable[Address]) -> None:
        """Read every server that has finished its previous read."""
        for task in [self._running.pop(key) for key, task in list(self._running.items()) if task.done()]:
            if not task.cancelled():
                task.result()
        late = set(self._running.values())
        proxies = [
            self._start(reader, lambda r=reader: r.read(self.wanted, self.counts_clients)) for reader in self._readers
        ]
        for address in nodes:
            self._start(address, lambda a=address: self._read_node(a))
        first = not any(reader.frame.at or reader.frame.error for reader in self._readers)
        await asyncio.wait(proxies, timeout=None if first else self.interval, return_when=asyncio.FIRST_COMPLETED)
        if pending := {task for task in self._running.values() if not task.done()} - late:
            await asyncio.wait(pending, timeout=min(_GRACE, self.interval / 2))

    def _start(self, key: object, read: Callable[..., Coroutine[Any, Any, object]]) -> "asyncio.Task[object]":
        if key not in self._running:
            self._running[key] = asyncio.create_task(read())
        return self._running[key]

    async def _read_node(self, address: Address) -> None:
        last = self._nodes.get(address)
        if last and last.cause is LinkCause.LOGIN_REFUSED and self.clock() < last.at + _LOGIN_BACKOFF:
            return
        if link := self.network.node(address):
            kind = self._proxies_now().topology_at(address)
            node = await read_node(link, address, kind, self.clock())
            name = self.network.node_name(address, kind.node(node).name)
            if node.error and name:
                node = replace(node, values={kind.name_variable: name})
            elif not node.error and (self.reads_locks or _has_lock_waits(last) or self._clients_are_held_up()):
                node = await with_locks(link, node, kind)
            elif not node.error and self._is_time_to_look_at_locks(address):
                seen = await with_locks(link, node, kind)
                node = seen if _has_lock_waits(seen) else node
            self._nodes[address] = node

    def _is_time_to_look_at_locks(self, address: Address) -> bool:
        now = self.clock()
        is_due = self.counts_clients and now - self._looked_at_locks.setdefault(address, now) >= _LOCKS_EVERY
        if is_due:
            self._looked_at_locks[address] = now
        return is_due

    def _clients_are_held_up(self) -> bool:
        if any(reader.are_clients_giving_up for reader in self._readers):
            return True
        proxies = self._proxies_now().answering
        if any(map(_has_lock_timeouts, proxies)):
            return True
        groups = (group for proxy in proxies for group in proxy.waiting_clients)
        return any(group.is_overdue or (group.long_waiting and group.pace is not counts.Pace.USUAL) for group in groups)

    def _proxies_now(self) -> Snapshot:
        """The proxies as last read. They are interpreted once for each reading, however many nodes there are."""
        frames = tuple(reader.frame for reader in self._readers)
        if not all(map(operator.is_, frames, self._interpreted.frame.proxies)):
            self._interpreted = topology.interpret(Frame(0, frames))
        return self._interpreted

    def _expire(self) -> None:
        for reader in self._readers:
            reader.expire()

    def _node_addresses(self) -> list[Address]:
        addresses: dict[Address, None] = {}
        for proxy in self._proxies_now().proxies:
            for definition in proxy.definitions():
                if self.focus is None or definition.writer in self.focus:
                    for layer in (Layer.RUNTIME, Layer.MEMORY):
                        addresses.update((row.address, None) for row in proxy.servers_in(definition.hostgroups, layer))
        return list(addresses)

    def _snapshot(self, nodes: Iterable[Address]) -> Snapshot:
        known = {address: self._nodes[address] for address in nodes if address in self._nodes}
        proxies = (
            frame if frame.at or frame.error else replace(frame, error=f"{frame.address} has not answered yet.")
            for frame in (reader.frame for reader in self._readers)
        )
        return topology.interpret(Frame(self.clock(), tuple(proxies), tuple(known.values())))


def _has_lock_waits(node: NodeFrame | None) -> bool:
    """Whether a session has waited for a second. Once that is seen, the node's locks are read until it ends."""
    return node is not None and any(each.waits_for and each.seconds for each in sessions_of(node).values())


def _has_lock_timeouts(proxy: Proxy) -> bool:
    """Whether statements have just waited for a lock in vain. Those that say NOWAIT get the same error at once."""
    errors = (each for each in proxy.recent_errors if each.errno == counts.LOCK_TIMEOUT)
    waited = proxy.counters.get(counts.OVER_A_SECOND, 0)
    return any(proxy.now - each.last_seen <= _TIMED_OUT_LATELY and 2 * waited >= each.times for each in errors)


def _naming_patterns(snapshot: Snapshot) -> set[str | None]:
    """The patterns of the rules that are right only as long as they know all of the nodes' programs and tables."""
    rules = (rule for proxy in snapshot.answering for rule in proxy.records(RULES, Layer.RUNTIME))
    return {rule.get("match_pattern") for rule in rules if split.is_reader_rule(rule) or new_programs.is_rule(rule)}
