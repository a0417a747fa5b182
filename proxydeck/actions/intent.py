"""What the operator asked for: the base class of every verb."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from proxydeck.actions.planning.journal_entry import Claim, Entry
from proxydeck.actions.planning.lasting import lasting_plan
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.errors import Refused
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.observer import Observer
from proxydeck.observe.readings import Reading

# Reads the journal entries and the claims that concern some proxies.
Known = Callable[[Sequence[Address]], Awaitable[tuple[list[Entry], Mapping[Address, Claim]]]]


class Intent(ABC):
    """What the operator asked for. A verb is a frozen dataclass that derives from this."""

    # The command's name, by which a topology may refuse it.
    verb: ClassVar[str] = ""

    @property
    def wanted(self) -> Sequence[Reading]:
        """The costly tables that the action needs in every reading, from its plan to its verification."""
        return ()

    def require_support(self, snapshot: Snapshot, cluster: Cluster) -> None:
        topology = snapshot.topology_of(cluster)
        if reason := topology.refusals.get(self.verb):
            where = f"{cluster.definition.name} ({topology.name})"
            raise Refused(f"`{self.verb}` does not work on {where}. {reason} Nothing was changed.")

    @abstractmethod
    def plan(self, context: Context) -> Plan:
        """Make the plan, without reading from or writing to any server.

        Raises InputError for a request that makes no sense. Anything unsafe becomes a guard on the plan.
        """

    def whole_plan(self, context: Context) -> Plan:
        """The plan to show and to carry out: the verb's own, with the step that makes it last."""
        return lasting_plan(self.plan, context)

    async def look_with_journal(self, observer: Observer, known: Known) -> tuple[Snapshot, "Intent"]:
        """Do the first reading. A verb that needs the journal returns a copy of itself that contains the entries."""
        return await self.look(observer)

    async def look(self, observer: Observer) -> tuple[Snapshot, "Intent"]:
        """Read what planning needs.

        A verb that learns more than the snapshot contains returns a copy of itself with those facts.
        """
        return await observer.read(), self


@dataclass(frozen=True)
class NodeIntent(Intent):
    """A verb about one node. If there are several clusters, it connects only to the nodes of that node's cluster."""

    node: str

    def find(self, context: Context, hostgroup: int | None = None) -> tuple[Cluster, Member]:
        """The node in its cluster. Raises Refused if the verb does not work there."""
        cluster, member = context.snapshot.find(self.node, context.options.cluster, hostgroup)
        self.require_support(context.snapshot, cluster)
        return cluster, member

    def find_everywhere(self, context: Context, hostgroup: int | None) -> tuple[list[Cluster], Address]:
        """The node's clusters, its main one first, and its address."""
        found = context.snapshot.find_everywhere(self.node, context.options.cluster, hostgroup)
        for cluster, _ in found:
            self.require_support(context.snapshot, cluster)
        return [cluster for cluster, _ in found], found[0][1].address

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        snapshot = await observer.read_proxies()
        # A node's own name can only be found by asking every node.
        observer.focus = snapshot.homes_of(self.node) or None
        try:
            return await observer.read_nodes(), self
        finally:
            observer.focus = None
