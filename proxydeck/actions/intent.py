"""What the operator asked for: the base classes of the verbs."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import Field, field, fields, replace
from typing import Annotated, Any, ClassVar, cast

from proxydeck.actions.planning.journal_entry import Claim, Entry, Status
from proxydeck.actions.planning.lasting import lasting_plan
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.errors import InputError
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster, Member
from proxydeck.model.edits import Guard
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing
from proxydeck.observe.observer import Observer
from proxydeck.observe.readings import Reading
from proxydeck.observe.tables import wanted_for
from proxydeck.topology import operations_of
from proxydeck.topology.operations import Operations

# Reads the journal entries and the claims that concern some proxies.
Known = Callable[[Sequence[Address]], Awaitable[tuple[list[Entry], Mapping[Address, Claim]]]]

# The unused options of a verb that moves no client, and those of an edit that belongs to no cluster either.
MOVES_NO_CLIENT = frozenset({"kill_after", "leave_pinned"})
EDITS_WHOLE_PROXY = MOVES_NO_CLIENT | {"timeout", "cluster"}
NO_PASSWORDS = "Passwords stay as they are: the journal keeps none."


@frozen
class UserInput:
    """Marks a field of a verb that the operator gives. The command's parameter and the dialog's control follow from it.

    A field with no default is an argument of the command, and any other is an option with the field's name.
    """

    help: str
    metavar: str | None = None
    # Turns the text into the field's value, unless that is the text itself, a switch or a hostgroup.
    parse: Callable[[str], object] | None = None
    # The label of its control. Without one, the dialog has none.
    label: str = ""
    is_argument: bool = False


NodeName = Annotated[str, UserInput("host, host:port, [v6]:port or the node's own name.", "NODE")]
# A dialog that is opened on one row always gives its hostgroup for a `OneRow`, and offers to for an `OptionalRow`.
OneRow = Annotated[int | None, UserInput("Only its row in this hostgroup.", "N")]
OptionalRow = Annotated[int | None, UserInput("Only its row in this hostgroup.", "N", label="Only in hostgroup")]
Failback = Annotated[
    bool,
    UserInput(
        "If it outranks the writer, switch to it, as promote does.",
        label="Fail back: let it become the writer if it ranks above the present one",
    ),
]


class Intent(ABC):
    """What the operator asked for. A verb is a frozen dataclass that derives from this.

    Its fields are declared with `UserInput`, and the first line of its docstring is the command's help.
    """

    # The command's name, by which a topology may refuse it.
    verb: ClassVar[str] = ""
    # The fields of Options that mean nothing for it. Neither the command's help nor the dialog shows them.
    unused_options: ClassVar[frozenset[str]] = frozenset()
    # Whether it brings back an export. The review lets that through on a proxy that has no users yet.
    restores: ClassVar[bool] = False

    @classmethod
    def inputs(cls) -> Iterator[tuple[Field[Any], UserInput]]:
        for each in fields(cast(Any, cls)):
            marks = getattr(each.type, "__metadata__", ())
            yield from ((each, mark) for mark in marks if isinstance(mark, UserInput))

    @property
    def wanted(self) -> Sequence[Reading]:
        """The costly tables that the action needs in every reading, from its plan to its verification."""
        return ()

    def uses(self, option: str) -> bool:
        """Whether that field of Options means something for this request."""
        return option not in self.unused_options

    def operations(self, snapshot: Snapshot, cluster: Cluster) -> Operations:
        """What the verbs do in that cluster. Raises Refused if this one does not work there."""
        operations = operations_of(snapshot, cluster)
        operations.require(self.verb)
        return operations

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


@frozen
class NodeIntent(Intent):
    """A verb about one node. If there are several clusters, it connects only to the nodes of that node's cluster."""

    node: NodeName

    def find(self, context: Context, hostgroup: int | None = None) -> tuple[Operations, Member]:
        """The operations of the node's cluster, and the node."""
        cluster, member = context.snapshot.find(self.node, context.options.cluster, hostgroup)
        return self.operations(context.snapshot, cluster), member

    def find_everywhere(self, context: Context, hostgroup: int | None) -> tuple[list[Operations], Address]:
        """The operations of the node's clusters, its main one first, and its address."""
        found = context.snapshot.find_everywhere(self.node, context.options.cluster, hostgroup)
        return [self.operations(context.snapshot, cluster) for cluster, _ in found], found[0][1].address

    async def look(self, observer: Observer) -> tuple[Snapshot, Intent]:
        snapshot = await observer.read_proxies()
        # A node's own name can only be found by asking every node.
        observer.focus = snapshot.homes_of(self.node) or None
        try:
            return await observer.read_nodes(), self
        finally:
            observer.focus = None


@frozen
class JournalIntent(Intent):
    """A verb about one journal entry: `undo` or `recover`."""

    entry: Annotated[
        str | None,
        UserInput("An id from `history`, or its start or end. Default: the latest.", "[ENTRY]", is_argument=True),
    ] = None
    journal: Sequence[Entry] = field(default=(), repr=False, compare=False, kw_only=True)

    async def look_with_journal(self, observer: Observer, known: Known) -> tuple[Snapshot, Intent]:
        snapshot = (await observer.read_proxies()).require_proxy()
        entries, _ = await known([proxy.address for proxy in snapshot.answering])
        return await replace(self, journal=entries).look(observer)

    async def _read(self, observer: Observer, statuses: Sequence[Status]) -> Snapshot:
        """Read the proxies and the nodes. This includes the entry's nodes, which ProxySQL may not have any more."""
        proxies = (await observer.read_proxies()).require_proxy()
        entry = find_entry([each for each in self.journal if each.concerns(proxies)], self.entry, statuses)
        if entry and (wanted := wanted_for([edit.module.name for edit in (*entry.rows, *entry.reverse)])):
            observer.wanted = wanted
            await observer.read_proxies(whole=False)
        return await observer.read_nodes(entry.nodes if entry else ())


def find_entry(entries: Sequence[Entry], name: str | None, statuses: Sequence[Status]) -> Entry | None:
    if name is None:
        # The repeat that has made a trial last stands for that trial.
        found = [e for e in entries if e.status in statuses and not (e.only_saved and e.status is Status.DONE)]
        return found[-1] if found else None
    found = [entry for entry in entries if name and (entry.id.startswith(name) or entry.id.endswith(name))]
    if len(found) != 1:
        problem = (
            "Several journal entries for these proxies match" if found else "No journal entry for these proxies matches"
        )
        how = "only from the account that took it, and only if its file there is whole"
        others = "" if found else f" An action in `history --shared` can be undone {how}."
        raise InputError(f"{problem} {name!r}. See `proxydeck history`.{others}")
    return found[0]


def absent_proxies(entry: Entry, snapshot: Snapshot) -> list[Guard]:
    missing = sorted(set(entry.proxies).difference(proxy.address for proxy in snapshot.proxies))
    return (
        [Guard("unreachable-proxy", f"The action also ran on {listing(missing)}. Give it with -h.")] if missing else []
    )
