"""What a verb, or a topology on its behalf, wants changed. `actions/planning/draft.py` turns it into a plan."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.edits import Edit, NodeEdit
from proxydeck.model.tables.catalog import Module


class Guard(NamedTuple):
    """A guard that objects."""

    name: str
    message: str
    # What the operator can do about it. Each is a sentence that also states the cost.
    choices: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}: {self.message}"


@dataclass(frozen=True)
class Change:
    """The edits that a verb wants made, with its own guards and notes."""

    title: str = ""
    # The writer hostgroup of the cluster concerned.
    cluster: int | None = None
    # The node that the action is about.
    node: Address | None = None
    edits: Sequence[Edit] = ()
    node_edits: Sequence[NodeEdit] = ()
    # Other people's unloaded edits. They are made in memory after the LOAD, so that they stay unloaded.
    unloaded: Sequence[Edit] = ()
    # Those of `edits` that would fail a request which began before the others. They are loaded once it has ended.
    later: Collection[Edit] = ()
    # Nodes that have just failed as the writer, whatever the monitor's last check says.
    failed: Collection[Address] = ()
    # Modules whose unloaded edits are meant to be loaded, so the unloaded-edits guard lets them pass.
    modules_to_load: Collection[Module] = ()
    # Nodes, or the names of other rows, whose memory is known to differ from runtime and is meant to be loaded.
    reconcile: Collection[object] = ()
    # The modules that --save saves even when nothing is loaded. By default, the servers.
    saves: Collection[Module] = ()
    # Whether to load the servers even with no edit, if runtime does not have the roles that ProxySQL should elect.
    corrects_runtime: bool = False
    # Whether to load the servers even if that changes nothing at runtime.
    reloads: bool = False
    # The hostgroups in which `node` is to get no traffic, or to get it again.
    hostgroups: Sequence[int] = ()
    guards: Sequence[Guard] = ()
    notes: Sequence[str] = ()
    # What to say when there is nothing to do.
    already: str = "Nothing to change."

    def including(self, *parts: "Change") -> "Change":
        """This change, with what a topology's operations have given for it."""
        every = (self, *parts)
        return replace(
            self,
            edits=[edit for part in every for edit in part.edits],
            node_edits=list(dict.fromkeys(edit for part in every for edit in part.node_edits)),
            corrects_runtime=any(part.corrects_runtime for part in every),
            hostgroups=[hostgroup for part in every for hostgroup in part.hostgroups],
            guards=[guard for part in every for guard in part.guards],
            notes=[note for part in every for note in part.notes],
        )


def hostgroup_option(hostgroup: int | None) -> str:
    """The end of a title."""
    return "" if hostgroup is None else f" --hostgroup {hostgroup}"
