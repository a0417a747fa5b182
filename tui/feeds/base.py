"""A feed is a source of snapshots: real servers, a recording, or a rehearsal in the sandbox."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from proxydeck.actions.planning.journal_entry import Entry
from proxydeck.health.assessment import Assessment
from proxydeck.model.health import Check
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.history import History
from proxydeck.observe.hostgroups import HostgroupRow, hostgroup_rows
from proxydeck.observe.readings import Reading
from proxydeck.tui.feeds.header_status import HeaderStatus


class Mode(Enum):
    LIVE = "LIVE"
    DEMO = "DEMO"
    REPLAY = "REPLAY"
    REHEARSAL = "REHEARSAL"


class Needs(NamedTuple):
    """What is on screen, as far as it costs a feed extra work."""

    # Costly tables to poll.
    readings: Collection[Reading] = ()
    # The writer hostgroups of the clusters whose nodes are shown. None is all of them.
    focus: Collection[int] | None = ()
    findings: bool = False
    locks: bool = False


@dataclass(frozen=True, eq=False)
class Observation:
    """A snapshot, and all that a feed has worked out from it. Nothing in it is changed afterwards."""

    snapshot: Snapshot
    history: History
    assessment: Assessment
    hostgroups: Sequence[HostgroupRow]
    # The checks of all nodes, newest first.
    checks: Sequence[Check]
    status: HeaderStatus
    # The journal's latest entries for these proxies, oldest first.
    entries: Sequence[Entry] = ()

    @classmethod
    def of(cls, snapshot: Snapshot, history: History, status: HeaderStatus, silence: frozenset[str]) -> "Observation":
        """Make one on a feed's worker, so that the screens find their rows ready."""
        history = history.copy()
        assessment = Assessment(snapshot, history.service, silence)
        # Roles and conditions are cached once they have been asked for.
        assessment.problems()
        checks = sorted(chain.from_iterable(history.checks.values()), key=attrgetter("at"), reverse=True)
        return cls(snapshot, history, assessment, hostgroup_rows(snapshot.proxy, history.rates), checks, status)


class Feed(ABC):
    """Its methods and callbacks all run on the console's loop. The work itself runs on a `Worker`."""

    mode: Mode
    read_only = False

    def __init__(self) -> None:
        self.latest: Observation | None = None
        # Why the feed has ended, if it has.
        self.problem = ""
        self.on_change: Callable[[], None] = lambda: None
        self.on_notice: Callable[[str], None] = lambda text: None
        self.on_error: Callable[[BaseException], None] = lambda error: None

    def is_silent(self, proxy: Proxy) -> bool:
        return bool(proxy.error)

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    def provide(self, needs: Needs) -> None: ...

    @abstractmethod
    def change_pace(self, faster: bool) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


def next_step(steps: Sequence[float], value: float, up: bool) -> float:
    """The nearest step above or below `value`, or `value` if there is none."""
    if up:
        return min((step for step in steps if step > value), default=value)
    return max((step for step in steps if step < value), default=value)
