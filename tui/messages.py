"""What screens, dialogs and widgets ask of the application. They post these, and never call it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from textual.message import Message
from textual.widget import Widget

from proxydeck.model.cluster import Cluster

if TYPE_CHECKING:
    from proxydeck.actions.execution.executor import Proposal
    from proxydeck.actions.intent import Intent


@dataclass(eq=False, repr=False)
class ShowTab(Message):
    tab: str


@dataclass(eq=False, repr=False)
class OpenCluster(Message):
    """Show one cluster's nodes, or with None the list of clusters."""

    cluster: Cluster | None


class NeedsChanged(Message):
    """The view on screen now needs other tables than before."""


@dataclass(eq=False, repr=False)
class CopyText(Message):
    text: str
    # For the notice, such as "the row".
    what: str


@dataclass(eq=False, repr=False)
class Propose(Message):
    """Open the plan of an action."""

    # Shown until the plan has a title of its own.
    title: str
    # Builds the intent from the values of `fields`. It is called again whenever one of them is edited.
    intent: Callable[[], "Intent"]
    fields: Sequence[Widget] = ()
    cluster: Cluster | None = None

    @classmethod
    def of(cls, title: str, intent: "Intent", cluster: Cluster | None = None) -> "Propose":
        """For an intent that is complete, so that its plan has no fields."""
        return cls(title, lambda: intent, (), cluster)


@dataclass(eq=False, repr=False)
class Apply(Message):
    """The operator has confirmed a plan."""

    proposal: "Proposal"


class StopAction(Message):
    """Finish or take back the step under way."""


@dataclass(eq=False, repr=False)
class Connect(Message):
    # Connection options, named as on the command line. They hold passwords.
    options: Mapping[str, str]

    def __repr__(self) -> str:
        return "Connect()"


class OpenDemo(Message):
    """Leave the servers, and play the demo."""
