"""Snapshots of servers as they are now: real ones, or a rehearsal's sandbox."""

import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING

from proxydeck.actions.journal import Entry, Journal
from proxydeck.actions.known import entries_to_show
from proxydeck.actions.outcome import Status
from proxydeck.connect.link import Network
from proxydeck.connect.settings import Settings
from proxydeck.errors import DeckError
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.observer import Observer
from proxydeck.observe.readings import Reading

from .appraisal import Appraisal, Appraiser
from .base import Feed, next_step
from .worker import Worker

if TYPE_CHECKING:
    from .actor import Actor
    from .tape import Tape

# Seconds without an answer after which a proxy is called silent, ahead of its deadline.
_LATE = 1.0
# Seconds between two looks for actions that other consoles have begun.
_OTHERS_ACTIONS_EVERY = 10.0
_INTERVALS = (0.25, 0.5, 1, 2, 5, 10, 30, 60)


class LiveFeed(Feed):
    """Real servers are read on a thread, where each snapshot is also interpreted, so that keys never wait for that."""

    def __init__(
        self,
        settings: Settings,
        journal: Journal | None,
        sandbox: Network | None = None,
        clock: Callable[[], float] = time.time,
        mode: str = "",
    ) -> None:
        super().__init__()
        self.mode = mode
        self.read_only = settings.read_only
        self.interval = settings.refresh
        self._settings = settings
        self._journal = journal
        self._journal_stamp: int | None = None
        self._journal_due = 0.0
        self._network = sandbox
        self._threaded = sandbox is None
        self._clock = clock
        self._wanted: tuple[Collection[Reading], Collection[int] | None] = (), ()
        self._observer: Observer | None = None
        self._actor: Actor | None = None

    def start(self) -> None:
        self._worker = Worker(self._threaded)
        self._watching = self._worker.submit(self._watch())
        self._watching.add_done_callback(self._ended)

    def now(self) -> float:
        return self._clock()

    def is_silent(self, proxy: Proxy) -> bool:
        return bool(proxy.error or (self._observer and self._observer.waited(proxy.address) > _LATE))

    @property
    def actor(self) -> "Actor":
        """There is one from the first snapshot on."""
        from .actor import Actor

        assert self._network
        if self._actor is None:
            self._actor = Actor(self._network.fork(), self._journal, self.read_only, self._clock, self._threaded)
        return self._actor

    def want(self, readings: Collection[Reading], focus: Collection[int] | None) -> None:
        if (readings, focus) != self._wanted:
            self._wanted = readings, focus
            self.refresh()

    def change_pace(self, faster: bool) -> str:
        self.interval = next_step(_INTERVALS, self.interval, not faster)
        self.refresh()
        return f"Refreshing every {self.interval:g} s."

    def refresh(self, *, whole: bool = False) -> None:
        self._worker.call(partial(self._direct, whole))

    def record(self, tape: "Tape | None") -> int:
        """Returns the number of frames in the recording that this ends."""
        ended, self.tape = self.tape, tape
        self.refresh()
        return ended.close() if ended else 0

    def close(self) -> None:
        self.record(None)
        self._watching.cancel()
        self._worker.close()
        if self._actor:
            self._actor.close()

    def _direct(self, whole: bool = False) -> None:
        if observer := self._observer:
            observer.interval = self.interval
            tape = self.tape
            observer.wanted, observer.focus = (tape.readings(self._wanted[0]), None) if tape else self._wanted
            observer.nudge(whole=whole)

    async def _watch(self) -> None:
        if self._network is None:
            from proxydeck.connect.live import open_network

            self._network = await open_network(self._settings)
        self._observer = Observer(self._network, self._clock)
        self._direct()
        appraise = Appraiser(self._settings.silence)
        try:
            async with aclosing(self._observer.watch()) as snapshots:
                async for snapshot in snapshots:
                    for proxy in snapshot.proxies:
                        snapshot.clusters_of(proxy)
                    if self.snapshot is None:
                        # The first picture does not wait for the doctor.
                        self._worker.reply(partial(self._take, snapshot, self.appraisal, None))
                    appraisal = appraise(snapshot, self._wanted[1])
                    self._worker.reply(partial(self._take, snapshot, appraisal, await self._read_journal(snapshot)))
                    self._add_to_tape(snapshot)
        finally:
            self._network.close()

    def _add_to_tape(self, snapshot: Snapshot) -> None:
        nodes_to_come = self._settings.node_login and snapshot.clusters and not snapshot.nodes
        if (tape := self.tape) and snapshot.proxy.frame.at and not nodes_to_come:
            try:
                tape.add(snapshot.frame)
            except DeckError as error:
                self.record(None)
                self._worker.reply(partial(self.on_error, error))

    async def _read_journal(self, snapshot: Snapshot) -> Sequence[Entry] | None:
        """None if it is not due. An entry of this account's begins as a new file, and changes only while it runs."""
        if self._journal is None or self._network is None:
            return None
        try:
            stamp = self._journal.folder.stat().st_mtime_ns
        except OSError:
            stamp = 0
        if stamp == self._journal_stamp and snapshot.at < self._journal_due:
            return None
        answering = [proxy.address for proxy in snapshot.answering if not self.is_silent(proxy)]
        entries = await entries_to_show(self._network, self._journal, answering, limit=100)
        self._journal_stamp = None if any(entry.status is Status.RUNNING for entry in entries) else stamp
        self._journal_due = snapshot.at + _OTHERS_ACTIONS_EVERY
        return entries

    def _take(self, snapshot: Snapshot, appraisal: Appraisal, entries: Sequence[Entry] | None) -> None:
        if self._watching.cancelled():
            return
        if snapshot is not self.snapshot:
            self.history.update(snapshot)
        self.snapshot, self.appraisal = snapshot, appraisal
        if entries is not None:
            self.entries = entries
        self.on_change()

    def _ended(self, watching: "Future[None]") -> None:
        if not watching.cancelled() and (error := watching.exception()):
            self._worker.reply(partial(self.on_error, error))
