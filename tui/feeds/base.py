"""A feed is a source of snapshots on a thread of its own: real servers, a recording, or a rehearsal in the sandbox."""

import asyncio
import contextlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Coroutine, Sequence
from concurrent.futures import Future
from enum import Enum
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from proxydeck.actions.planning.journal_entry import Entry
from proxydeck.frozen import frozen
from proxydeck.health.assessment import Assessment
from proxydeck.model.monitor import Check
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.history import History
from proxydeck.observe.hostgroups import HostgroupRow, hostgroup_rows
from proxydeck.observe.readings import Reading
from proxydeck.tui.feeds.header_status import HeaderStatus

T = TypeVar("T")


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


@frozen(eq=False)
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


class Worker:
    """An event loop on a thread of its own, which neither drawing nor a stalled terminal can delay.

    It must be created on the console's loop. Tests that change a sandbox while the console reads it pass
    `threaded=False`, so that both use one thread.
    """

    def __init__(self, threaded: bool = True) -> None:
        self._console_loop = asyncio.get_running_loop()
        self._loop = asyncio.new_event_loop() if threaded else self._console_loop
        if threaded:
            threading.Thread(target=self._serve, name="proxydeck-worker", daemon=True).start()

    def submit(self, work: Coroutine[Any, Any, T]) -> "Future[T]":
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def call(self, function: Callable[[], object]) -> None:
        """Call a function on the worker's loop. This is safe from any thread, and from a signal handler."""
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(function)

    def reply(self, function: Callable[[], object]) -> None:
        """Call a function on the console's loop, without waiting for it."""
        with contextlib.suppress(RuntimeError):
            self._console_loop.call_soon_threadsafe(function)

    def close(self) -> None:
        if self._loop is not self._console_loop:
            self.call(self._loop.stop)

    def _serve(self) -> None:
        loop = self._loop
        loop.run_forever()
        while tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
