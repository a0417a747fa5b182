"""Finding a Galera cluster's members from some of them. An address counts only once a node has answered there."""

import asyncio
import contextlib
import ipaddress
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from proxydeck.connect.link import NodeLink
from proxydeck.errors import DeckError, InputError
from proxydeck.model.address import Address, split_address
from proxydeck.model.node import NodeState
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.node import read_node
from proxydeck.observe.observer import Observer

# Where a node lists its peers, best first, and whether the ports there are the ones for clients.
_SOURCES = (
    ("SHOW GLOBAL STATUS LIKE 'wsrep_incoming_addresses'", True),
    ("SELECT node_incoming_address FROM mysql.wsrep_cluster_members", True),
    ("SHOW GLOBAL VARIABLES LIKE 'wsrep_cluster_address'", False),
    ("SELECT node_name FROM mysql.wsrep_cluster_members", False),
)
_UNKNOWN = ("auto", "unspecified", "0.0.0.0", "::")


@dataclass(frozen=True)
class Discovery:
    # One address for each node of the first seed's cluster: a proxy's spelling, else as typed, else as reported.
    members: tuple[Address, ...] = ()
    # Every address at which a member answered, and that member's address in `members`.
    spelling: Mapping[Address, Address] = field(default_factory=dict)
    # Reported addresses that were not taken, each with the reason.
    passed_over: tuple[str, ...] = ()
    # The cluster's size by its own account.
    size: int = 0


async def discover(observer: Observer, seeds: Sequence[Address], *, search: bool = True) -> tuple[Snapshot, Discovery]:
    """The snapshot includes the seeds and the members. Without `search`, only tell which seeds are the same node."""
    snapshot = await observer.read(also=seeds)
    first = next((snapshot.nodes[s] for s in seeds if s in snapshot.nodes and snapshot.nodes[s].uuid), None)
    if first is None:
        return snapshot, Discovery()
    finder = _Finder(observer, first)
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


def reported_addresses(text: str, port: int, *, client_ports: bool) -> list[Address]:
    """The addresses in a list as Galera writes it. `port` stands in where it gives none, 0, or its own."""
    found = []
    for item in text.partition("?")[0].removeprefix("gcomm://").split(","):
        with contextlib.suppress(InputError):
            host, own = split_address(item.strip().removesuffix(":0"))
            if host.lower() not in _UNKNOWN and own != 0:
                found.append(Address(host, own if own and client_ports else port))
    return found


class _Finder:
    def __init__(self, observer: Observer, seed: NodeState) -> None:
        self._observer = observer
        self._seed = seed
        self._identities: dict[object, Address] = {}
        self.size = seed.count("wsrep_cluster_size")
        self.spelling: dict[Address, Address] = {}
        self.passed_over: list[str] = []

    async def search(self, tried: set[Address]) -> None:
        seed = self._seed.address
        for sql, client_ports in _SOURCES:
            if len(self._identities) >= self.size:
                return
            text = ",".join(await self._cells(seed, sql))
            reported = dict.fromkeys(reported_addresses(text, seed.port, client_ports=client_ports))
            # A remote node's loopback address is not ours.
            fresh = [a for a in reported if a not in tried and (_is_loopback(seed) or not _is_loopback(a))]
            tried.update(fresh)
            reads = (read_node(link, address, 0) for address, link in self._links(fresh))
            for frame in await asyncio.gather(*reads):
                await self.consider(NodeState(frame))

    async def consider(self, node: NodeState) -> None:
        if node.error:
            self.passed_over.append(node.error)
        elif node.uuid != self._seed.uuid:
            self.passed_over.append(f"{node.address} is not a member of this cluster.")
        else:
            # Names need not be unique, so they serve only where the node gives no id.
            own_id = tuple(await self._cells(node.address, "SHOW GLOBAL STATUS LIKE 'wsrep_gcomm_uuid'"))
            identity = own_id or (node.name, node.values.get("wsrep_node_address"), node.values.get("port"))
            self.spelling[node.address] = self._identities.setdefault(identity, node.address)

    def _links(self, addresses: Iterable[Address]) -> list[tuple[Address, NodeLink]]:
        return [(address, link) for address in addresses if (link := self._observer.network.node(address))]

    async def _cells(self, node: Address, sql: str) -> list[str]:
        """The last column. Nothing if the server lacks that table or the account may not read it."""
        for _, link in self._links([node]):
            with contextlib.suppress(DeckError):
                return [cell for row in (await link.query(sql)).rows if (cell := row[-1])]
        return []


def _is_routed(snapshot: Snapshot, address: Address) -> bool:
    return any(address in cluster.by_address for p in snapshot.answering for cluster in snapshot.clusters_of(p))


def _is_loopback(address: Address) -> bool:
    try:
        return ipaddress.ip_address(address.host).is_loopback
    except ValueError:
        return address.host.lower() == "localhost"
