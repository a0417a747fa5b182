"""What the journal knows of one action, and the claim that a running action has on a proxy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.config import read_server
from proxydeck.model.edits import SERVERS_TABLE, Edit, NodeEdit
from proxydeck.model.events import Event
from proxydeck.model.frame import Record
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.text import StrEnum
from proxydeck.model.weight_tags import weight_before_drain
from proxydeck.topology import handover_of
from proxydeck.topology.replication.handover import Handover

# An action's last move may be seen this many seconds after the action has ended.
_LATE_SECONDS = 2
BY_GUARD = "guard"


class Status(StrEnum):
    DONE = "done"
    UNCHANGED = "unchanged"
    REFUSED = "refused"
    # The action began and was then taken back.
    ROLLED_BACK = "rolled back"
    # The action was carried out, but what was read back is not what was planned.
    DIVERGED = "diverged"
    # The action was cut off between two statements. `recover` deals with it.
    UNFINISHED = "unfinished"
    # All that could be done is done, but it is less than was asked for. The journal has such an action as done.
    INCOMPLETE = "incomplete"
    # These two appear only in the journal, never in an outcome.
    RUNNING = "running"
    RECOVERED = "recovered"
    # The shared history says that the action was left unfinished, but no proxy has its entry any more.
    UNKNOWN = "unknown"

    @property
    def is_open(self) -> bool:
        """Whether the action has not ended."""
        return self in (Status.UNFINISHED, Status.RUNNING)


class Footprint(NamedTuple):
    """What is needed to tell which events an action has caused."""

    # Whether it wrote rows of a cluster's nodes, or set a variable on a node.
    moves_nodes: bool
    # The nodes on which it set a variable.
    set_on: tuple[Address, ...]


@frozen
class Entry:
    id: str
    at: float
    who: str
    title: str
    reason: str
    proxies: tuple[Address, ...]
    cluster: int | None
    statements: tuple[str, ...]
    rows: tuple[Edit, ...]
    node_edits: tuple[NodeEdit, ...]
    reverse: tuple[Edit, ...]
    status: Status = Status.UNFINISHED
    message: str = ""
    seconds: float | None = None
    temporary: tuple[Edit, ...] = ()
    # The rows of `rows` that were different on disk. Each `after` is the row on disk, which a restart brings back.
    disk: tuple[Edit, ...] = ()
    # For a `recover`, the entry that it deals with.
    closes: str | None = None
    # The edits that are to reach disk. A trial has none.
    lasting: tuple[Edit, ...] = ()
    disk_only: tuple[Edit, ...] = ()
    # The key of the action's seal: see `records/seals.py`. Only the account's own journal has it.
    seal_key: str = ""
    # What began the action, unless a person did: BY_GUARD, or the id of a rolling restart.
    origin: str = ""
    # Whether the site's own command was to change the nodes. `node_edits` are then what was expected of it.
    by_command: bool = False
    # The remaining fields are read from the proxies. `staged` has every form in which the action has staged a row, and
    # `kept` has the edits that it has seen others make. `kept_on` are the proxies that store this entry.
    # `followed_on` are those that have stored it since the action began.
    staged: tuple[Edit, ...] = ()
    kept: tuple[Edit, ...] = ()
    # The edits that bring back other people's unloaded edits, which the action has set aside for a LOAD.
    set_aside: tuple[Edit, ...] = ()
    kept_on: frozenset[Address] = frozenset()
    followed_on: frozenset[Address] = frozenset()
    # Set on an entry that is known only from the shared history, where it stands in for the edits.
    shared_footprint: Footprint | None = None

    @property
    def is_only_shared(self) -> bool:
        """Whether it is known only from the shared history. That has no edits, so it cannot be undone from here."""
        return self.shared_footprint is not None

    @property
    def only_saved(self) -> bool:
        """Whether all it did was to put on disk what was in force already, as the repeat of a trial does."""
        return bool(self.lasting) and not (self.reverse or self.node_edits or self.closes)

    def handover(self, snapshot: Snapshot) -> Handover | None:
        return handover_of(snapshot, self.node_edits, by_command=self.by_command)

    def as_trial(self) -> "Entry":
        return replace(self, lasting=(), disk_only=())

    @property
    def footprint(self) -> Footprint:
        set_on = tuple(dict.fromkeys(edit.node for edit in self.node_edits))
        return self.shared_footprint or Footprint(bool(set_on or self.nodes), set_on)

    def readdressed(self, addresses: Mapping[Address, Address]) -> "Entry":
        def moved(edits: tuple[Edit, ...]) -> tuple[Edit, ...]:
            return tuple(replace(edit, proxy=addresses.get(edit.proxy, edit.proxy)) for edit in edits)

        proxies = tuple(addresses.get(proxy, proxy) for proxy in self.proxies)
        return replace(
            self, proxies=proxies, rows=moved(self.rows), reverse=moved(self.reverse), temporary=moved(self.temporary),
            disk=moved(self.disk), lasting=moved(self.lasting), disk_only=moved(self.disk_only),
        )  # fmt: skip

    @property
    def nodes(self) -> list[Address]:
        """The nodes whose rows the action wrote. ProxySQL may not have them any more."""
        return [edit.node for edit in self.rows if edit.table == SERVERS_TABLE and self.cluster is not None]

    def drains(self, node: Address) -> bool:
        def is_marked(row: Record | None) -> bool:
            return row is not None and weight_before_drain(read_server(row)) is not None

        own = (edit for edit in self.rows if edit.table == SERVERS_TABLE and edit.node == node)
        return any(edit.before and is_marked(edit.after) > is_marked(edit.before) for edit in own)

    @property
    def lingers(self) -> bool:
        """Whether the action has ended, but a proxy could not be told and still shows it to others as unfinished."""
        return bool(self.kept_on) and not self.status.is_open

    def recovers(self, other: "Entry") -> bool:
        """Whether this is a `recover` that closes the other: the action itself, or an earlier try to recover it."""
        return bool(self.closes) and other.status.is_open and self.closes in (other.id, other.closes)

    @property
    def reminder(self) -> str:
        if self.status is Status.RUNNING:
            return f"`{self.title}` by {self.who} is under way. If it has been cut off, run `proxydeck recover`."
        return f"`{self.title}` ({self.id}) by {self.who} is unfinished. `proxydeck recover` completes or reverts it."

    @property
    def credit(self) -> str:
        """What was done, by whom and why."""
        return f"`{self.title}` by {self.who}" + (f': "{self.reason}"' if self.reason else "")

    def has_caused(self, event: Event) -> bool:
        end = math.inf if self.status is Status.RUNNING else self.at + (self.seconds or 0) + _LATE_SECONDS
        if not (self.at <= event.at <= end and event.cluster == self.cluster) or self.status is Status.REFUSED:
            return False
        # A failure in the middle of an action is an incident of its own.
        moves_nodes, set_on = self.footprint
        return moves_nodes and event.kind != "service" and (not event.bad or event.node in set_on)

    def concerns(self, snapshot: Snapshot) -> bool:
        """Whether the entry is about these proxies.

        It is not if none of its servers is known here. The same address then led to another proxy, perhaps through a
        tunnel.
        """
        found = {edit.node for edit in self.rows if edit.table == SERVERS_TABLE and edit.before and edit.after}
        known = {row.address for proxy in snapshot.proxies for layer in Layer for row in proxy.servers(layer)}
        return not found or not found.isdisjoint(known)


def action_behind(event: Event, entries: Sequence[Entry]) -> Entry | None:
    """The latest of the entries, which are oldest first, whose action has caused the event."""
    return next((entry for entry in reversed(entries) if entry.has_caused(event)), None)


LIFETIME = 15


class Claim(NamedTuple):
    # The id of the journal entry of the action that has the claim.
    token: str
    holder: str
    seconds_left: float

    @property
    def idle(self) -> float:
        """Seconds since it was last renewed."""
        return LIFETIME - self.seconds_left
