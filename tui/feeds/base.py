"""What the console asks of a source of snapshots."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from proxydeck.actions.journal import Entry
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.history import History
from proxydeck.observe.readings import Reading

from .appraisal import Appraisal

if TYPE_CHECKING:
    from .tape import Tape


class Feed(ABC):
    # DEMO, REPLAY or REHEARSAL. Empty for real servers.
    mode = ""
    read_only = False
    # Where snapshots are being recorded.
    tape: "Tape | None" = None
    # The journal's latest entries for these proxies, oldest first.
    entries: Sequence[Entry] = ()

    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None
        self.history = History()
        self.appraisal = Appraisal()
        self.on_change: Callable[[], None] = lambda: None
        # For an error that ends the feed or its recording.
        self.on_error: Callable[[BaseException], None] = lambda error: None

    def is_silent(self, proxy: Proxy) -> bool:
        return bool(proxy.error)

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    def want(self, readings: Collection[Reading], focus: Collection[int] | None) -> None:
        """The costly tables that are on screen, and the clusters whose nodes are."""

    @abstractmethod
    def change_pace(self, faster: bool) -> str:
        """Returns the new pace in words."""

    @abstractmethod
    def close(self) -> None: ...


def next_step(steps: Sequence[float], value: float, up: bool) -> float:
    """The nearest step above or below `value`, or `value` if there is none."""
    if up:
        return min((step for step in steps if step > value), default=value)
    return max((step for step in steps if step < value), default=value)
