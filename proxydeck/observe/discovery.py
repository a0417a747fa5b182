"""Finds all members of a cluster from some of them. An address counts only if a node answers there."""

import asyncio
import contextlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import field

from proxydeck.connect.link import Network
from proxydeck.errors import DeckError
from proxydeck.frozen import frozen
from proxydeck.model.address import Address, is_local
from proxydeck.model.config import Kind
from proxydeck.model.frame import Table
from proxydeck.model.node import NodeState
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.topology import Topology
from proxydeck.observe.node import read_state
from proxydeck.observe.observer import Observer
from proxydeck.topology import blueprint_for
from proxydeck.topology.blueprint import Blueprint, Lead


@frozen
class Discovery:
    # One address for each node of the first seed's cluster. A proxy's address for the node is preferred, then the one
    # that was typed, then the one that the cluster reports.
    members: tuple[Address, ...] = ()
    # Every address at which a member answered, and that member's address in `members`.
    spelling: Mapping[Address, Address] = field(default_factory=dict)
    # Reported addresses that were not taken, each with the reason.
    passed_over: tuple[str, ...] = ()
    # The size that the cluster itself reports.
    size: int = 0


async def discover(observer: Observer, seeds: Sequence[Address], *, search: bool = True) -> tuple[Snapshot, Discovery]:
    """Find the members of the seeds' cluster, and return them with a snapshot that includes seeds and members.

    Without `search`, it only finds out which seeds are the same node.
    """
    snapshot = await observer.read(also=seeds)
    galera = snapshot.topologies[Kind.GALERA]
    known = (snapshot.nodes[seed] for seed in seeds if seed in snapshot.nodes)
    first = next((state for state in known if galera.node(state.frame).uuid), None)
    if first is None:
        return snapshot, Discovery()
    finder = _Finder(observer.network, galera, first)
    routed = [address for address in snapshot.nodes if _is_routed(snapshot, address)]
    for address in dict.fromkeys([*routed, *seeds]):
        await finder.consider(snapshot.nodes[address])
    finder.passed_over.clear()
    if search:
        await finder.search(set(snapshot.nodes))
    typed = [finder.spelling[seed] for seed in seeds if seed in finder.spelling]
    members = tuple(dict.fromkeys([*typed, *sorted(finder.spelling.values())]))
    if set(members).difference(snapshot.nodes):
        snapshot = await observer.read(whole=False, also=[*seeds, *members])
    return snapshot, Discovery(members, finder.spelling, tuple(finder.passed_over), finder.size)


async def discover_any(observer: Observer, seeds: Sequence[Address]) -> tuple[Snapshot, Discovery]:
    """Like `discover`, which is for Galera, but for whichever kind of server the first seed is."""
    snapshot = await observer.read(also=seeds)
    first = snapshot.nodes.get(seeds[0])
    if first is None or first.error:
        return snapshot, Discovery()
    topology, blueprint = blueprint_for(first)
    if topology.members:
        return await discover(observer, seeds)
    walk = _Walk(observer.network, topology, blueprint, first)
    homes = (each for each in snapshot.every_cluster if not each.by_address.keys().isdisjoint(seeds))
    await walk.through(
        [*seeds[1:], *(node for each in homes if each.definition.has_writer for node in each.by_address)]
    )
    # A proxy's own address for a member is preferred.
    routed = {
        _fingerprint(blueprint, s): a for a, s in snapshot.nodes.items() if _is_routed(snapshot, a) and not s.error
    }
    spelling = {
        address: routed.get(_fingerprint(blueprint, state), walk.members[blueprint.identity(state)].address)
        for address, state in walk.answered.items()
    }
    members = tuple(dict.fromkeys([spelling[seeds[0]], *sorted(spelling.values())]))
    snapshot = await observer.read(whole=False, also=[*seeds, *members])
    return snapshot, Discovery(members, spelling, tuple(walk.passed_over), len({*walk.members, *walk.named}))


def _fingerprint(blueprint: Blueprint, state: NodeState) -> Hashable:
    """An id alone may also be that of a server in another cluster."""
    return blueprint.identity(state), state.source, *map(state.values.get, ("hostname", "report_host", "port"))


class _Walk:
    """Goes from each member to the servers that it names."""

    def __init__(self, network: Network, topology: Topology, blueprint: Blueprint, first: NodeState) -> None:
        self._network, self._topology, self._blueprint, self._first = network, topology, blueprint, first
        # The members by their ids, each address at which one has answered, and the ids that members have named.
        self.members = {blueprint.identity(first): first}
        self.answered = {first.address: first}
        self.named: set[str] = set()
        self.passed_over: list[str] = []
        self._read: dict[Address, NodeState] = {}

    async def through(self, given: Sequence[Address]) -> None:
        asked: set[str] = set()
        while identity := next((each for each in self.members if each not in asked), None):
            asked.add(identity)
            for address in given:
                await self._try(address)
            for lead, named in await self._leads(self.members[identity]):
                self.named.update(filter(None, [named]))
                # A loopback address that a remote node reports would lead to this machine, not to that node.
                is_near = lead and (is_local(self._first.address.host) or not is_local(lead.host))
                if lead and is_near and named not in self.members:
                    await self._try(lead)
        self.passed_over = [
            s.error or f"{a} is not a member of this cluster." for a, s in self._read.items() if a not in self.answered
        ]

    async def _leads(self, state: NodeState) -> list[Lead]:
        answers, link = [], self._network.node(state.address)
        assert link
        for sql in self._blueprint.leads_sql(state):
            try:
                answers.append(await link.query(sql))
            except DeckError:
                answers.append(Table())
        return self._blueprint.leads(state, answers)

    async def _try(self, address: Address) -> None:
        if address not in self._read and (link := self._network.node(address)):
            self._read[address] = await read_state(link, address, self._topology)
        state, blueprint = self._read[address], self._blueprint
        if state.error:
            return
        known = self.members.get(blueprint.identity(state))
        if known is None and blueprint.is_joined(state, {each.address: each for each in self.members.values()}):
            known = self.members[blueprint.identity(state)] = state
        if known and _fingerprint(blueprint, known) == _fingerprint(blueprint, state):
            self.answered[address] = state


class _Finder:
    def __init__(self, network: Network, topology: Topology, seed: NodeState) -> None:
        assert topology.members
        self._topology, self._members = topology, topology.members
        self._network = network
        self._seed = seed
        self._identities: dict[object, Address] = {}
        self.size = seed.cluster_size
        self.spelling: dict[Address, Address] = {}
        self.passed_over: list[str] = []

    async def search(self, tried: set[Address]) -> None:
        seed = self._seed.address
        for sql, client_ports in self._members.peer_lists:
            if len(self._identities) >= self.size:
                return
            text = ",".join(await self._cells(seed, sql))
            reported = dict.fromkeys(self._members.peer_addresses(text, seed.port, client_ports))
            # A loopback address that a remote node reports would lead to this machine, not to that node.
            fresh = [a for a in reported if a not in tried and (is_local(seed.host) or not is_local(a.host))]
            tried.update(fresh)
            links = [(address, link) for address in fresh if (link := self._network.node(address))]
            reads = (read_state(link, address, self._topology) for address, link in links)
            for state in await asyncio.gather(*reads):
                await self.consider(state)

    async def consider(self, node: NodeState) -> None:
        if node.error:
            self.passed_over.append(node.error)
        elif node.uuid != self._seed.uuid:
            self.passed_over.append(f"{node.address} is not a member of this cluster.")
        else:
            # Names need not be unique, so they are used only if the node gives no id.
            own_id = tuple(await self._cells(node.address, self._members.identity_sql))
            identity = own_id or node.identity
            self.spelling[node.address] = self._identities.setdefault(identity, node.address)

    async def _cells(self, node: Address, sql: str) -> list[str]:
        """The values in the last column. Empty if the server lacks that table or the account may not read it."""
        if link := self._network.node(node):
            with contextlib.suppress(DeckError):
                return [cell for row in (await link.query(sql)).rows if (cell := row[-1])]
        return []


def _is_routed(snapshot: Snapshot, address: Address) -> bool:
    return any(address in cluster.by_address for p in snapshot.answering for cluster in snapshot.clusters_of(p))
