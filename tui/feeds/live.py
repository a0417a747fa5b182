"""Snapshots of servers as they are now: real ones, or those of a sandbox."""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import aclosing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from proxydeck.actions.planning.journal_entry import Entry, Status
from proxydeck.connect.link import Network
from proxydeck.errors import DeckError, InputError
from proxydeck.model.frame import Frame
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.history import History
from proxydeck.observe.observer import Observer
from proxydeck.observe.readings import together
from proxydeck.settings.values import Settings
from proxydeck.tui.feeds.base import Feed, Mode, Needs, Observation, Worker, next_step
from proxydeck.tui.feeds.header_status import HeaderStatusCache

if TYPE_CHECKING:
    from proxydeck.actions.records.journal import Journal
    from proxydeck.tui.feeds.actor import Actor

# A proxy is called silent after this many seconds without an answer, well before its connection times out.
_SILENT_AFTER = 1.0
# The seconds between two looks for actions that other consoles have begun.
_OTHERS_ACTIONS_EVERY = 10.0
# The charts and trends begin with this many of the frames that `watch` has kept.
_FRAMES_OF_THE_PAST = 150
_INTERVALS = (0.25, 0.5, 1, 2, 5, 10, 30, 60)


class Simulated(NamedTuple):
    """A sandbox to read in place of real servers. It serves one thread, so actions share the feed's worker."""

    network: Network
    clock: Callable[[], float]
    worker: Worker


class LiveRecording:
    """A recording that the console starts and ends while the poller's thread writes it."""

    def __init__(self, path: Path, redact: bool = False) -> None:
        from proxydeck.recording.recorder import WANTED, Recorder

        if os.path.lexists(path):
            raise InputError(f"{path} already exists. Choose another name.")
        self.path = path
        # The tables that every recording holds, whatever is shown.
        self.readings = WANTED
        self._recorder = Recorder(path, redact)
        self._lock = threading.Lock()
        self._open = True

    def add(self, frame: Frame) -> None:
        with self._lock:
            if self._open:
                self._recorder.add(frame)

    def close(self) -> int:
        """Returns the number of frames."""
        with self._lock:
            self._open = False
            self._recorder.close()
        return self._recorder.frames


class LiveFeed(Feed):
    def __init__(
        self,
        settings: Settings,
        simulated: Simulated | None = None,
        *,
        mode: Mode = Mode.LIVE,
        earlier: Observation | None = None,
        is_first: bool = False,
    ) -> None:
        """`earlier` is shown until the first snapshot arrives, and its history is continued.

        With `is_first`, the feed rests after its first snapshot until `go_on` is called.
        """
        super().__init__()
        self.mode = mode
        self.latest = earlier
        self.read_only = settings.read_only
        self.recording: LiveRecording | None = None
        self._interval = settings.refresh
        self._settings = settings
        self._simulated = simulated
        self._network = simulated.network if simulated else None
        self._clock = simulated.clock if simulated else time.time
        self._history = earlier.history.copy() if earlier else History()
        self._needs = Needs()
        self._is_first = is_first
        self._may_go_on = asyncio.Event()
        self._entries: Sequence[Entry] = ()
        self._journal_stamp: int | None = None
        self._journal_due = 0.0
        self._observer: Observer | None = None
        self._actor: Actor | None = None

    @cached_property
    def _journal(self) -> "Journal | None":
        """A rehearsal has none."""
        from proxydeck.actions.records.journal import Journal

        return Journal() if self.mode is Mode.LIVE else None

    def start(self) -> None:
        self._worker = self._simulated.worker if self._simulated else Worker()
        self._watching = self._worker.submit(self._watch())
        self._watching.add_done_callback(self._ended)

    def go_on(self) -> None:
        self._worker.call(self._may_go_on.set)

    def now(self) -> float:
        return self._clock()

    def is_silent(self, proxy: Proxy) -> bool:
        return bool(proxy.error or (self._observer and self._observer.waited(proxy.address) > _SILENT_AFTER))

    def actor(self) -> "Actor":
        from proxydeck.tui.feeds.actor import Actor

        if self._network is None:
            raise DeckError("The console is still connecting. Try again in a moment.")
        if self._actor is None:
            worker = self._worker if self._simulated else Worker()
            self._actor = Actor(self._network.fork(), self._journal, self.read_only, self._clock, worker)
        return self._actor

    def provide(self, needs: Needs) -> None:
        if needs != self._needs:
            self._needs = needs
            self.refresh()

    def change_pace(self, faster: bool) -> None:
        self._interval = next_step(_INTERVALS, self._interval, not faster)
        self.refresh()
        self.on_notice(f"Refreshing every {self._interval:g} s.")

    def refresh(self, *, whole: bool = False) -> None:
        """Poll now. With `whole`, also read the tables that are otherwise read only now and then."""
        self._worker.call(partial(self._instruct_observer, whole))

    def record(self, recording: LiveRecording | None) -> int:
        """End the present recording, and go on with the one given. Returns the number of frames in the old one."""
        ended, self.recording = self.recording, recording
        self.refresh()
        return ended.close() if ended else 0

    def close(self) -> None:
        self.record(None)
        self._watching.cancel()
        if self._actor:
            self._actor.close()
        if not (self._actor and self._simulated):
            self._worker.close()

    # The methods below run on the worker.

    def _instruct_observer(self, whole: bool = False) -> None:
        if observer := self._observer:
            needs, recording = self._needs, self.recording
            observer.interval = self._interval
            observer.wanted = together(needs.readings, recording.readings) if recording else needs.readings
            observer.focus = None if recording else needs.focus
            observer.reads_locks = needs.locks
            observer.nudge(whole=whole)

    async def _watch(self) -> None:
        if self._network is None:
            from proxydeck.connect.live import open_network

            self._network = await open_network(self._settings)
        self._observer = Observer(self._network, self._clock)
        self._instruct_observer()
        cache = HeaderStatusCache()
        try:
            async with aclosing(self._observer.watch()) as snapshots:
                async for snapshot in snapshots:
                    self._history.update(snapshot)
                    # This is set only now, so that the first screen does not wait for the counts.
                    self._observer.counts_clients = True
                    observation = Observation.of(snapshot, self._history, cache.status, self._settings.silence)
                    if self.latest is None:
                        # The first picture does not wait for the doctor.
                        self._publish(observation)
                        if self._is_first:
                            await self._may_go_on.wait()
                        observation = self._with_past(observation)
                    status = cache.update(observation.assessment, self._needs.focus, self._needs.findings)
                    await self._read_journal(snapshot)
                    self._publish(replace(observation, status=status, entries=self._entries))
                    self._record(snapshot)
        finally:
            self._network.close()

    def _with_past(self, first: Observation) -> Observation:
        """Put what `watch` has kept for these proxies in front of the first snapshot."""
        from proxydeck.recording.kept import find_folder

        snapshot = first.snapshot
        if self.mode is not Mode.LIVE or not (folder := find_folder([each.address for each in snapshot.proxies])):
            return first
        from proxydeck.recording.joined import past_before

        self._history = History()
        past_before(snapshot, folder, self._history, _FRAMES_OF_THE_PAST)
        self._history.update(snapshot)
        return Observation.of(snapshot, self._history, first.status, self._settings.silence)

    def _publish(self, observation: Observation) -> None:
        def take() -> None:
            if not self._watching.cancelled():
                self.latest = observation
                self.on_change()

        self._worker.reply(take)

    def _record(self, snapshot: Snapshot) -> None:
        nodes_to_come = self._settings.node_login and snapshot.clusters and not snapshot.nodes
        if (recording := self.recording) and snapshot.proxy.frame.at and not nodes_to_come:
            try:
                recording.add(snapshot.frame)
            except DeckError as error:
                self.record(None)
                self._worker.reply(partial(self.on_error, error))

    async def _read_journal(self, snapshot: Snapshot) -> None:
        """Read it if that is due. An entry of this account's begins as a new file, and changes only while it runs."""
        from proxydeck.actions.records.known_actions import entries_to_show

        if self._journal is None or self._network is None:
            return
        try:
            stamp = self._journal.folder.stat().st_mtime_ns
        except OSError:
            stamp = 0
        if stamp == self._journal_stamp and snapshot.at < self._journal_due:
            return
        answering = [proxy.address for proxy in snapshot.answering if not self.is_silent(proxy)]
        self._entries = await entries_to_show(self._network, self._journal, answering, limit=100)
        self._journal_stamp = None if any(entry.status is Status.RUNNING for entry in self._entries) else stamp
        self._journal_due = snapshot.at + _OTHERS_ACTIONS_EVERY

    def _ended(self, watching: "Future[None]") -> None:
        if not watching.cancelled() and (error := watching.exception()):
            self.problem = str(error)
            self._worker.reply(self.on_change if isinstance(error, DeckError) else partial(self.on_error, error))
