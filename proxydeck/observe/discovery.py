"""Finds all members of a Galera cluster from some of them. An address counts only if a node answers there."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import field

from proxydeck.connect.link import Network
from proxydeck.errors import DeckError
from proxydeck.frozen import frozen
from proxydeck.model.address import Address, is_local
from proxydeck.model.config import Kind
from proxydeck.model.node import NodeState
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.topology import Topology
from proxydeck.observe.node import read_state
from proxydeck.observe.observer import Observer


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
