"""Everything that views and plans work from: one frame, interpreted."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import TypeVar

from proxydeck.errors import InputError, LinkCause, LinkError, Refused
from proxydeck.frozen import frozen
from proxydeck.model.address import Address, split_address
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.config import Definition, Kind, with_use_of
from proxydeck.model.frame import Frame, ProxyFrame
from proxydeck.model.node import NodeState
from proxydeck.model.proxy import Proxy
from proxydeck.model.stored_programs import NodePrograms
from proxydeck.model.tables.catalog import POOL, SEEN_STATEMENTS, SESSIONS, WAITING_CLIENTS
from proxydeck.model.text import listing
from proxydeck.model.topology import Topology

T = TypeVar("T")
_TRAFFIC = (SESSIONS, SEEN_STATEMENTS)


def _with_traffic(own: ProxyFrame, other: ProxyFrame) -> ProxyFrame:
    def mixed(old: Mapping[str, T], new: Mapping[str, T]) -> dict[str, T]:
        kept = {name: value for name, value in old.items() if name not in _TRAFFIC}
        return kept | {name: value for name, value in new.items() if name in _TRAFFIC}

    tables = mixed(own.tables, other.tables)
    if WAITING_CLIENTS in other.tables:
        tables.setdefault(WAITING_CLIENTS, other.tables[WAITING_CLIENTS])
    if POOL in own.tables and POOL in other.tables:
        tables[POOL] = with_use_of(own.tables[POOL], other.tables[POOL])
    return replace(own, tables=tables, unavailable=mixed(own.unavailable, other.unavailable))


@frozen
class Snapshot:
    # `asyncio.run` takes the repr of its result, which would take seconds with the rows of a large proxy.
    frame: Frame = field(repr=False)
    topologies: Mapping[Kind, Topology]
    # The nodes' triggers, routines and views. It is None unless they were asked for, and empty without a node login.
    programs: Mapping[Address, NodePrograms] | None = None

    @property
    def at(self) -> float:
        return self.frame.at

    @cached_property
    def proxies(self) -> tuple[Proxy, ...]:
        monitors = {kind: topology.monitor for kind, topology in self.topologies.items()}
        return tuple(Proxy(frame, monitors) for frame in self.frame.proxies)

    @property
    def answering(self) -> tuple[Proxy, ...]:
        return tuple(proxy for proxy in self.proxies if proxy.error is None)

    @cached_property
    def proxy(self) -> Proxy:
        """The proxy that views show: the first with the most clusters. If none answers, the one heard from last."""
        fullest = max(self.answering, key=lambda proxy: len(proxy.definitions()), default=None)
        return fullest or max(self.proxies, key=lambda proxy: proxy.frame.at)

    @cached_property
    def nodes(self) -> Mapping[Address, NodeState]:
        return {node.address: self.topology_at(node.address).node(node) for node in self.frame.nodes}

    def topology_of(self, cluster: Cluster | Definition) -> Topology:
        return self.topologies[(cluster.definition if isinstance(cluster, Cluster) else cluster).kind]

    def topology_at(self, node: Address) -> Topology:
        """The topology through which a node is read. One that no proxy has may be of any kind, as a plain one may."""
        kinds = (proxy.kind_of.get(node, Kind.PLAIN) for proxy in self.proxies)
        return self.topologies[min(kinds, key=lambda kind: kind.order)]

    @property
    def node_switches(self) -> tuple[str, ...]:
        """The variables that `set --node` turns on and off."""
        controls = (topology.controls for topology in self.topologies.values() if topology.controls)
        return tuple(dict.fromkeys(name for each in controls for name in each.switches))

    @cached_property
    def _clusters(self) -> dict[Address, tuple[Cluster, ...]]:
        return {}

    def clusters_of(self, proxy: Proxy) -> tuple[Cluster, ...]:
        if proxy.address not in self._clusters:
            found = (self.topology_of(each).read_cluster(proxy, each, self.nodes) for each in proxy.definitions())
            self._clusters[proxy.address] = tuple(found)
        return self._clusters[proxy.address]

    @property
    def clusters(self) -> tuple[Cluster, ...]:
        return self.clusters_of(self.proxy)

    @cached_property
    def every_cluster(self) -> tuple[Cluster, ...]:
        """The `clusters`, and then those that only other proxies have."""
        found: dict[int, Cluster] = {}
        for cluster in (each for proxy in (self.proxy, *self.answering) for each in self.clusters_of(proxy)):
            found.setdefault(cluster.definition.writer, cluster)
        return tuple(found.values())

    @property
    def main_cluster(self) -> Cluster | None:
        """The only cluster, not counting any plain hostgroups beside it."""
        found = [cluster for cluster in self.clusters if cluster.definition.has_writer] or self.clusters
        return found[0] if len(found) == 1 else None

    def matters(self, cluster: Cluster) -> bool:
        """A plain hostgroup to which no client is sent may be a place where somebody has parked a server."""
        return cluster.definition.has_writer or any(p.is_in_use(cluster.definition.writer) for p in self.proxies)

    def cluster_on(self, proxy: Proxy, writer_hostgroup: int) -> Cluster | None:
        return next((c for c in self.clusters_of(proxy) if c.definition.writer == writer_hostgroup), None)

    def writers_by_proxy(self, cluster: Cluster) -> dict[Address, tuple[Address, ...]]:
        """The cluster's writers on each proxy that answers and has its definition."""
        return {proxy.address: view.writers for proxy, view in self.views_of(cluster)}

    def left_behind(self, cluster: Cluster) -> list[tuple[Address, Member]]:
        """The former writers on which sessions can still write, each with the proxy that those sessions use."""
        return [(proxy.address, m) for proxy, view in self.views_of(cluster) for m in view.members if m.left_behind]

    def views_of(self, cluster: Cluster) -> list[tuple[Proxy, Cluster]]:
        """The cluster as each answering proxy that has its definition routes it."""
        views = ((proxy, self.cluster_on(proxy, cluster.definition.writer)) for proxy in self.answering)
        return [(proxy, view) for proxy, view in views if view]

    def used(self, cluster: Cluster, member: Member) -> int:
        """The connections to a node that are in use, over all proxies."""
        twins = [view.by_address.get(member.address) for _, view in self.views_of(cluster)]
        return sum(twin.used for twin in twins if twin) if twins else member.used

    def disagree(self, cluster: Cluster) -> bool:
        return len({frozenset(writers) for writers in self.writers_by_proxy(cluster).values()}) > 1

    @property
    def unlisted_members(self) -> tuple[Address, ...]:
        """Members of the proxies' ProxySQL Cluster that are not among the proxies."""
        given = {proxy.address for proxy in self.proxies}
        members = dict.fromkeys(member for proxy in self.answering for member in proxy.members)
        unmatched = tuple(member for member in members if member not in given)
        # A proxy reached by socket, tunnel or another name is listed under an address that we cannot match.
        return unmatched if len(unmatched) > len(given.difference(members)) else ()

    def with_traffic_of(self, other: "Snapshot | None") -> "Snapshot":
        """This snapshot with the sessions, statements, used connections and stored programs of `other`.

        With None, it has no sessions.
        """
        theirs = {frame.address: frame for frame in other.frame.proxies} if other else {}
        frames = (_with_traffic(own, theirs.get(own.address) or ProxyFrame(own.address)) for own in self.frame.proxies)
        return replace(self._with_frames(frames), programs=other.programs if other else None)

    def with_proxies(self, proxies: Iterable[Proxy]) -> "Snapshot":
        """This snapshot, with each given proxy replacing the one that has the same address."""
        frames = {proxy.address: proxy.frame for proxy in proxies}
        return self._with_frames(frames.get(own.address, own) for own in self.frame.proxies)

    def of_proxies(self, addresses: Collection[Address]) -> "Snapshot":
        """This snapshot without the other proxies."""
        return self._with_frames(own for own in self.frame.proxies if own.address in addresses)

    def _with_frames(self, frames: Iterable[ProxyFrame]) -> "Snapshot":
        return replace(self, frame=replace(self.frame, proxies=tuple(frames)))

    def require_proxy(self) -> "Snapshot":
        """Return this snapshot, or raise LinkError if no proxy answers."""
        if not self.answering:
            is_refused = any(proxy.frame.cause is LinkCause.LOGIN_REFUSED for proxy in self.proxies)
            message = " ".join(proxy.error or "" for proxy in self.proxies)
            raise LinkError(message, LinkCause.LOGIN_REFUSED if is_refused else LinkCause.OTHER)
        return self

    def select(self, name: str | None, among: tuple[Cluster, ...] = ()) -> tuple[Cluster, ...]:
        """All clusters, or the one named by its writer hostgroup or its comment."""
        clusters = among or self.clusters
        if name is None:
            return clusters
        found = tuple(c for c in clusters if name in (str(c.definition.writer), c.definition.comment))
        if len(found) != 1:
            problem = "Several clusters are" if found else "No cluster is"
            raise InputError(f"{problem} called {name!r}. Give --cluster one of: {_choices(found or clusters)}.")
        return found

    def one_cluster(self, name: str | None) -> Cluster:
        """The named cluster, or else the only one of the first kind."""
        found = self._managed(name)
        found = tuple(cluster for cluster in found if cluster.definition.kind is found[0].definition.kind)
        if len(found) > 1:
            raise InputError(f"There are several clusters. Give --cluster one of: {_choices(found)}.")
        return found[0]

    def find(self, node: str, cluster: str | None = None, hostgroup: int | None = None) -> tuple[Cluster, Member]:
        """The node that `host`, `host:port`, `[v6]:port` or a name stands for, in its cluster of the first kind."""
        found = _of_first_kind(self._matches(node, cluster, hostgroup))
        if len(found) > 1:
            raise _ambiguous(node, found)
        return found[0]

    def find_everywhere(
        self, node: str, cluster: str | None = None, hostgroup: int | None = None
    ) -> list[tuple[Cluster, Member]]:
        """A node in every cluster that has it, the named one first. With `hostgroup`, only in the one that has that."""
        first = self._matches(node, cluster, hostgroup)[0]
        address = first[1].address
        others = (each for each in self.clusters if address in each.by_address and each is not first[0])
        return [first, *((each, each.by_address[address]) for each in others if hostgroup is None)]

    def _matches(self, node: str, cluster: str | None, hostgroup: int | None) -> list[tuple[Cluster, Member]]:
        """One node in each of its clusters."""
        everyone = [(c, member) for c in self._managed(cluster) for member in c.members]
        found = [pair for pair in everyone if self.is_called(pair[1].address, node)]
        found = [pair for pair in found if str(pair[1].address) == node] or found
        if not found:
            raise self._unknown(node, (member for _, member in everyone))
        if hostgroup is not None:
            found = _in_hostgroup(node, found, hostgroup)
        leading = _of_first_kind(found)
        if len({member.address for _, member in leading}) > 1:
            raise _ambiguous(node, leading)
        return [pair for pair in found if pair[1].address == leading[0][1].address]

    def _unknown(self, node: str, members: Iterable[Member]) -> InputError:
        distinct = list({member.address: member for member in members}.values())
        known = listing(f"{m.address} ({m.name})" if m.name else m.address for m in distinct[:20])
        hint = "" if self.nodes else " A node's own name works only with a node login (--node-user)."
        return InputError(f"No node is called {node!r}. The nodes are: {known}.{hint}")

    def is_called(self, address: Address, text: str) -> bool:
        return _has_address(address, text) or (address in self.nodes and self.nodes[address].name == text)

    def homes_of(self, node: str) -> set[int]:
        """The writer hostgroups of the clusters that have a node of this address."""
        return {c.definition.writer for c in self.clusters if any(_has_address(a, node) for a in c.by_address)}

    def _managed(self, name: str | None) -> tuple[Cluster, ...]:
        if reason := self.proxy.why_no_definitions:
            raise Refused(f"The definitions cannot be read: {reason}.")
        if not self.clusters:
            raise Refused("This proxy has no servers at runtime. `proxydeck setup` or `proxydeck add` adds some.")
        return self.select(name)


def _has_address(address: Address, text: str) -> bool:
    try:
        host, port = split_address(text)
    except InputError:
        return False
    return address.host.lower() == host.lower() and port in (None, address.port)


def _of_first_kind(found: Sequence[tuple[Cluster, Member]]) -> list[tuple[Cluster, Member]]:
    return [pair for pair in found if pair[0].definition.kind is found[0][0].definition.kind]


def _ambiguous(node: str, found: Sequence[tuple[Cluster, Member]]) -> InputError:
    if len({member.address for _, member in found}) == 1 and not found[0][0].definition.has_writer:
        hostgroups = listing(cluster.definition.writer for cluster, _ in found)
        return InputError(f"{node} is in the hostgroups {hostgroups}. Give --hostgroup.")
    matches = listing(f"{member.address} in {cluster.definition.writer}" for cluster, member in found)
    return InputError(f"{node!r} matches {matches}. Give host:port, and --cluster if that is not enough.")


def _choices(clusters: tuple[Cluster, ...]) -> str:
    definitions = (cluster.definition for cluster in clusters)
    return listing(f"{d.writer} ({d.comment})" if d.comment else d.writer for d in definitions)


def _in_hostgroup(node: str, found: Sequence[tuple[Cluster, Member]], hostgroup: int) -> list[tuple[Cluster, Member]]:
    if own := [pair for pair in found if hostgroup in pair[0].definition.hostgroups]:
        return own
    groups = sorted({row.hostgroup for _, member in found for row in member.rows})
    raise InputError(f"{node} is not in hostgroup {hostgroup}. It is in: {listing(groups)}.")
