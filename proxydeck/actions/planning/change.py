"""What a verb wants changed. `draft.py` turns it into a plan."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from proxydeck.actions.planning.edits import Edit, NodeEdit
from proxydeck.actions.planning.plan import Guard
from proxydeck.model.address import Address
from proxydeck.model.catalog import Module


@dataclass(frozen=True)
class Change:
    """The edits that a verb wants made, with its own guards and notes."""

    title: str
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
    guards: Sequence[Guard] = ()
    notes: Sequence[str] = ()
    # What to say when there is nothing to do.
    already: str = "Nothing to change."


def hostgroup_option(hostgroup: int | None) -> str:
    """The end of a title."""
    return "" if hostgroup is None else f" --hostgroup {hostgroup}"
