"""The nodes' part in a pause: what the fence asks of them, from before the pause until after its release."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping

from proxydeck.actions.run import Run
from proxydeck.model.address import Address
from proxydeck.model.monitor import Verdict


class Obstacle(Exception):
    """Ends a pause in which the switch cannot be made. Another try may follow, unless it is `final`."""

    def __init__(self, why: str, *, final: bool = False) -> None:
        super().__init__(why)
        self.final = final


class Succession(ABC):
    """The fence calls these in the order in which they are defined."""

    def __init__(self, run: Run, incoming: Collection[Address]) -> None:
        self._run = run
        # The nodes that become writers.
        self.nodes = incoming
        # `ask` sets each of these to a sentence or None. `cannot_write` says why the switch must not be made, and
        # `waiting_for` why it cannot be made yet.
        self.cannot_write: str | None = None
        self.waiting_for: str | None = None
        # When the present pause began, on the monotonic clock.
        self.paused_at: float | None = None

    async def prepare(self) -> None:
        """Get ready for a pause, while traffic runs."""
        return

    @abstractmethod
    def begin(self) -> None:
        """The old writers are idle."""

    @abstractmethod
    async def ask(self) -> None:
        """Find out whether the new writers are ready. This is repeated until they are, and may be cancelled."""

    @abstractmethod
    async def commit(self, deadline: float, round_trip: float) -> None:
        """Make the last changes to the nodes. The release follows at once."""

    async def abandon(self) -> Mapping[Address, Verdict]:
        """The pause has to end without its release. Returns what is known of the nodes that the monitor lacks."""
        return {}

    @property
    def holds_commits(self) -> bool:
        """Whether clients go on waiting after the release, until `after_release` is done."""
        return False

    async def after_release(self) -> None:
        return

    async def finish(self, *, is_released: bool) -> None:
        """This comes last, however the pause has ended. It raises Halt if the nodes are not as they should be."""
        return
