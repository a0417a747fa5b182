"""What the console does, apart from how it looks: it owns the feed and the running action, and makes each State.

It imports nothing of Textual, so that it can connect while Textual is still loading, and end an action safely after
the terminal has gone.
"""

import asyncio
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.errors import DeckError, Refused
from proxydeck.model.cluster import Cluster
from proxydeck.model.text import plural
from proxydeck.observe import readings
from proxydeck.observe.readings import Reading
from proxydeck.settings.values import Settings
from proxydeck.tui.feeds.base import Feed, Needs, Observation
from proxydeck.tui.feeds.live import LiveFeed, LiveRecording
from proxydeck.tui.feeds.replay import ReplayFeed
from proxydeck.tui.state import WHY_READ_ONLY, ActionProgress, State

if TYPE_CHECKING:
    from proxydeck.actions.execution.executor import Proposal
    from proxydeck.actions.planning.outcome import Outcome
    from proxydeck.actions.verbs.export.export import Written
    from proxydeck.tui.feeds.actor import Actor
    from proxydeck.tui.keys import Keys

# With more clusters than this, the console connects only to the nodes of the open one.
_FEW_CLUSTERS = 3


class RunningAction:
    """An action from the moment that it is confirmed until its outcome has been read."""

    def __init__(self, actor: "Actor", proposal: "Proposal", on_report: Callable[[], None]) -> None:
        self.title = proposal.plan.title
        self.outcome: Outcome | None = None
        self._actor = actor
        self._on_report = on_report
        self._started = time.monotonic()
        self._reports: list[tuple[float, str]] = []
        self._is_stopping = False
        # Any thread can wait for `future`. The console's loop waits for `ended`, by when `outcome` is set.
        self.future = actor.apply(proposal, self._report)
        self.ended = asyncio.create_task(self._wait())

    @property
    def progress(self) -> ActionProgress:
        seconds = time.monotonic() - self._started
        return ActionProgress(self.title, tuple(self._reports), seconds, self._is_stopping, self.outcome)

    def stop(self) -> None:
        """Finish or take back the step under way. This is safe from a signal handler."""
        self._is_stopping = True
        self._actor.stop()

    def _report(self, text: str) -> None:
        self._reports.append((time.monotonic() - self._started, text))
        self._on_report()

    async def _wait(self) -> None:
        from proxydeck.actions.planning.outcome import Outcome

        try:
            self.outcome = await asyncio.shield(asyncio.wrap_future(self.future))
        except DeckError as error:
            # The journal could not be written, which is found out before the first statement is sent.
            self.outcome = Outcome(Status.REFUSED, error.exit, str(error))


class Controller:
    def __init__(self, settings: Settings, feed: Feed) -> None:
        self.settings, self.feed = settings, feed
        # The recording's feed, also while `feed` is a rehearsal of it.
        self.replay: ReplayFeed | None = None
        self.action: RunningAction | None = None
        # Errors that came before the application was there to take them.
        self.early_errors: list[BaseException] = []
        # The application sets these three.
        self.on_change: Callable[[], None] = lambda: None
        self.on_notice: Callable[[str], None] = lambda text: None
        self.on_error: Callable[[BaseException], None] = self.early_errors.append
        self._paused_on: Observation | None = None
        self._opened_cluster: int | None = None
        self._lists_clusters = False
        self._has_rehearsed = False

    def state(self, keys: "Keys") -> State:
        feed = self.feed
        proxies = feed.latest.snapshot.proxies if feed.latest else ()
        return State(
            settings=self.settings,
            keys=keys,
            mode=feed.mode,
            read_only=feed.read_only,
            now=feed.now(),
            latest=feed.latest,
            paused_on=self._paused_on,
            silent=frozenset(proxy.address for proxy in proxies if feed.is_silent(proxy)),
            opened_cluster=self._opened_cluster,
            lists_clusters=self._lists_clusters,
            recording_to=feed.recording.path if isinstance(feed, LiveFeed) and feed.recording else None,
            playback=self.replay.playback if self.replay else None,
            action=self.action.progress if self.action else None,
            problem=feed.problem,
        )

    def start(self) -> None:
        if isinstance(self.feed, ReplayFeed):
            self.replay = self.feed
        self.feed.on_change = lambda: self.on_change()
        self.feed.on_notice = lambda text: self.on_notice(text)
        self.feed.on_error = lambda error: self.on_error(error)
        self.feed.start()

    async def close(self) -> None:
        await self.end_action()
        self.feed.close()
        if self.replay and self.replay is not self.feed:
            self.replay.close()

    def first_screen_drawn(self) -> None:
        """The doctor has waited for this, so as not to compete with the start for the processor."""
        if isinstance(self.feed, LiveFeed):
            self.feed.go_on()

    # Looking

    def provide(self, state: State, tables: Collection[Reading], findings: bool, locks: bool) -> None:
        """Tell the feed what the view on screen needs."""
        focus = [state.cluster.definition.writer] if state.cluster else []
        few = sum(each.definition.has_writer for each in state.snapshot.clusters) <= _FEW_CLUSTERS
        self.feed.provide(Needs(readings.together(tables, readings.TRAFFIC), None if few else focus, findings, locks))

    def open_cluster(self, cluster: Cluster | None) -> None:
        self._opened_cluster = cluster.definition.writer if cluster else None
        self._lists_clusters = cluster is None
        self.on_change()

    def pause_or_resume(self) -> None:
        """A live feed goes on polling while the views stand still, so that no change is missed."""
        if isinstance(self.feed, ReplayFeed):
            self.feed.play_or_pause()
        else:
            self._paused_on = None if self._paused_on else self.feed.latest
            self.on_change()

    def start_recording(self, path: Path, redact: bool) -> None:
        self._live_feed.record(LiveRecording(path, redact))
        self.on_change()

    def stop_recording(self) -> None:
        if recording := self._live_feed.recording:
            frames = plural(self._live_feed.record(None), "frame")
            self.on_notice(f"Wrote {frames} to {recording.path}. `proxydeck replay` opens it.")
            self.on_change()

    async def export(self, path: Path, with_secrets: bool) -> "Written":
        return await self._live_feed.actor().export(path, with_secrets)

    # Changing the feed

    def connect(self, settings: Settings, earlier: Observation | None = None) -> None:
        self.settings = settings
        self._replace_feed(LiveFeed(settings, earlier=earlier))

    def add_members(self) -> None:
        """Also connect to the members of the ProxySQL Cluster that the console was not given."""
        assert self.feed.latest
        snapshot = self.feed.latest.snapshot
        proxies = (*(proxy.address for proxy in snapshot.proxies), *snapshot.unlisted_members)
        self.connect(replace(self.settings, proxies=proxies, members=False), self.feed.latest)

    def open_demo(self) -> None:
        from proxydeck.recording.demos import open_demo
        from proxydeck.recording.player import Player

        self._replace_feed(ReplayFeed(Player(open_demo()), self.settings, demo=True))

    def leave_rehearsal(self) -> None:
        if self.replay and self.feed is not self.replay:
            self.feed.close()
            self.feed, self._paused_on = self.replay, None
            self.replay.is_suspended = False
            self.on_change()

    # Acting

    @property
    def is_acting(self) -> bool:
        return self.action is not None and not self.action.ended.done()

    def begin_planning(self) -> "Actor":
        """Return what plans an action. In a replay, this starts a rehearsal of the frame on screen."""
        if self.feed.read_only:
            raise Refused(WHY_READ_ONLY)
        if isinstance(self.feed, ReplayFeed):
            rehearsal = self.feed.rehearsal()
            self.feed.is_suspended = True
            self.feed, self._has_rehearsed = rehearsal, False
            self.start()
        self._paused_on = None
        return self._live_feed.actor()

    def cancel_planning(self) -> None:
        """A rehearsal in which nothing was done gives way to the recording again."""
        if not self._has_rehearsed:
            self.leave_rehearsal()

    def apply(self, proposal: "Proposal") -> None:
        self._has_rehearsed = True
        self.action = RunningAction(self._live_feed.actor(), proposal, lambda: self.on_change())
        self.action.ended.add_done_callback(self._action_ended)

    def stop_action(self) -> None:
        if self.action:
            self.action.stop()
            self.on_change()

    async def end_action(self) -> None:
        """Bring an action that is under way to a safe end."""
        if self.action:
            self.action.stop()
            await asyncio.wait([self.action.ended])

    def forget_action(self) -> None:
        """The operator has read the outcome."""
        self.action = None

    @property
    def _live_feed(self) -> LiveFeed:
        assert isinstance(self.feed, LiveFeed)
        return self.feed

    def _replace_feed(self, feed: Feed) -> None:
        self.feed.close()
        self.feed, self._paused_on = feed, None
        self.start()
        self.on_change()

    def _action_ended(self, ended: "asyncio.Task[None]") -> None:
        if not ended.cancelled() and (error := ended.exception()):
            self.on_error(error)
        self._live_feed.refresh(whole=True)
        self.on_change()
