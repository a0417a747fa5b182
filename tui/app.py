"""The console: keys in, lines of styled text out. terminal.py connects it to a terminal through Textual."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any

from proxydeck.connect.settings import Settings
from proxydeck.errors import DeckError, InputError, Refused
from proxydeck.model.cluster import Cluster
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe import readings
from proxydeck.observe.history import History
from proxydeck.themes import loader

from . import keys, layout
from .actions import Actions
from .dialogs.base import Dialog
from .feeds.base import Feed
from .feeds.live import LiveFeed
from .feeds.replay import ReplayFeed
from .keys import Key, Keymap
from .text import Line
from .views import VIEWS
from .views.base import View
from .widgets.fields import Control

if TYPE_CHECKING:
    from proxydeck.actions.plan import Intent

    from .dialogs.running import Running

_MESSAGE_SECONDS = 8
# With more clusters than this, only the nodes of the open one are connected to.
_FEW_CLUSTERS = 3
_SPINNER = "|/-\\"


class App:
    why_read_only = "Read-only mode (--read-only, or read_only in the settings): no key changes a server."

    def __init__(self, settings: Settings, feed: Feed, theme: loader.Theme) -> None:
        self.settings, self.feed, self.theme = settings, feed, theme
        # The recording, also while `feed` is a rehearsal of it.
        self.replay: ReplayFeed | None = None
        self.views: list[View[Any]] = [view(self) for view in VIEWS]
        self.tab = self.views[0]
        self.view_keys = [Key(f"view_{v.name}", str(n), f"Show the {v.title} view") for n, v in enumerate(VIEWS, 1)]
        shared = [*keys.MOVING, *keys.TABLE, *keys.CHANGING, *keys.GENERAL, *keys.LIVE, *keys.REPLAY, *self.view_keys]
        self.keymap = Keymap(shared, (view.keys for view in VIEWS), settings.keys)
        self.dialog: Dialog | None = None
        # The action under way, or whose outcome is on screen.
        self.action: Running | None = None
        # An error that is ours and not the operator's. It ends the console.
        self.failure: BaseException | None = None
        self.done = asyncio.Event()
        # The terminal sets these two.
        self.redraw: Callable[[], None] = lambda: None
        self.to_clipboard: Callable[[str], None] = lambda text: None
        # Called if the first attempt to connect fails.
        self.on_unreachable: Callable[[], None] | None = None
        # Whether the last drawing showed a wait, and so goes out of date sooner.
        self.is_waiting = False
        self._actions = Actions(self)
        self._rehearsed = False
        self._message: tuple[Line, float] = (), 0.0
        self._paused: tuple[Snapshot, History] | None = None
        self._cluster: int | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    # What there is to show

    @property
    def has_snapshot(self) -> bool:
        return self.feed.snapshot is not None

    @property
    def snapshot(self) -> Snapshot:
        assert self.feed.snapshot
        return self._paused[0] if self._paused else self.feed.snapshot

    @property
    def history(self) -> History:
        return self._paused[1] if self._paused else self.feed.history

    @property
    def paused(self) -> bool:
        return self._paused is not None

    @property
    def simulated(self) -> bool:
        return self.feed.mode == "REHEARSAL"

    @property
    def cluster(self) -> Cluster | None:
        """The only cluster, or the one that was opened from the fleet."""
        clusters = self.snapshot.clusters
        return next((c for c in clusters if len(clusters) == 1 or c.definition.writer == self._cluster), None)

    @property
    def view(self) -> View[Any]:
        return self.tab.current if self.has_snapshot else self.tab

    @property
    def keys(self) -> list[Key]:
        """Those that do something here."""
        if not self.has_snapshot:
            return [key for key in keys.GENERAL if key.action in ("help", "quit")]
        own = keys.REPLAY if self.replay else keys.LIVE
        acts = any(key.changes for key in self.view.keys)
        shared = (*keys.CHANGING, *keys.TABLE) if acts else (*keys.TABLE, *keys.CHANGING)
        return [*self.view.keys, *shared, *self.view_keys, *own, *keys.GENERAL, *keys.MOVING]

    @property
    def message(self) -> Line:
        return self._message[0] if time.monotonic() < self._message[1] else ()

    def draw(self, width: int, height: int) -> list[Line]:
        self.is_waiting = False
        return layout.screen(self, width, height)

    def draw_view(self, width: int, height: int) -> list[Line]:
        return layout.view(self, width, height)

    def waiting(self, what: str) -> Line:
        self.is_waiting = True
        return [(f"{what} ", "info"), (_SPINNER[int(time.monotonic() * 4) % len(_SPINNER)], "accent")]

    # For views and dialogs

    def say(self, text: str, style: str = "info") -> None:
        self._message = [(text, style)], time.monotonic() + _MESSAGE_SECONDS

    def copy(self, text: str, what: str) -> None:
        self.to_clipboard(text)
        self.say(f"Sent {what} to the terminal's clipboard (OSC 52).")

    def open(self, dialog: Dialog) -> None:
        self.dialog = dialog

    def close_dialog(self, dialog: Dialog) -> None:
        if self.dialog is dialog:
            self.dialog = None
            if self.simulated and not self._rehearsed:
                self.leave_rehearsal()

    def propose(
        self,
        intent: "Intent | Callable[[], Intent]",
        fields: Sequence[Control] = (),
        *,
        title: str = "",
        cluster: Cluster | None = None,
    ) -> None:
        """Open the plan dialog. Given `fields`, `intent` is a function that builds one from their values."""
        from .dialogs.action import ActionDialog

        if self.feed.read_only:
            raise Refused(self.why_read_only)
        self.pause(False)
        if isinstance(self.feed, ReplayFeed):
            self._rehearsed = False
            self.use_feed(self.feed.rehearsal())
        assert isinstance(self.feed, LiveFeed)
        make = intent if callable(intent) else lambda: intent
        group = str(cluster.definition.writer) if cluster else None
        self.open(ActionDialog(self, self.feed.actor, make, fields, title, group))

    def leave_rehearsal(self) -> None:
        if self.replay and self.simulated:
            self.use_feed(self.replay)

    def acted(self) -> None:
        self._rehearsed = True
        if isinstance(self.feed, LiveFeed):
            self.feed.refresh(whole=True)

    def choose_cluster(self, cluster: Cluster | None) -> None:
        self._cluster = cluster.definition.writer if cluster else None
        self._expire()

    def use_theme(self, name: str) -> None:
        self.theme = loader.load(name)
        self.say(f"Theme: {self.theme.name}")

    def pause(self, paused: bool) -> None:
        """Hold the views still. Polling goes on, so that no change is missed."""
        self._paused = (self.snapshot, self.history.copy()) if paused else None
        self._expire()

    def spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    # Input

    def press(self, key: str) -> None:
        """`key` is a character, or a name such as `enter`."""
        if self.done.is_set():
            return
        self._message = (), 0.0
        try:
            if key == "ctrl+c":
                self.action_quit()
            elif self.dialog:
                self.dialog.press(key)
            elif found := self.keymap.find(key, self.keys):
                self.call(found)
            elif self.has_snapshot and self.keymap.find(key, self.tab.keys):
                raise InputError(f"Open a cluster first, with {self.keymap.first('open')}.")
        except DeckError as error:
            self.say(str(error), "warning")
        self._direct_feed()
        self.redraw()

    def paste(self, text: str) -> None:
        if self.dialog:
            self.dialog.paste(text)
            self.redraw()

    def allows(self, key: Key) -> bool:
        return not (key.changes and self.feed.read_only)

    def call(self, key: Key) -> None:
        if not self.allows(key):
            raise Refused(self.why_read_only)
        if key in self.view_keys:
            self.tab = self.views[self.view_keys.index(key)]
            return
        view, name = self.view, f"action_{key.action}"
        if self.has_snapshot:
            view.update()
        next(getattr(owner, name) for owner in (view, self._actions, self) if hasattr(owner, name))()
        if key in view.keys:
            view.expire()

    def action_quit(self) -> None:
        """An action under way is first brought to a safe end."""
        if self.action and not self.action.ended.done():
            self.action.stop()
            self.action.ended.add_done_callback(lambda _: self.done.set())
        else:
            self.done.set()

    # Life

    def start(self) -> None:
        if isinstance(self.feed, ReplayFeed):
            self.replay = self.feed
        self.feed.on_change, self.feed.on_error = self._changed, self._feed_failed
        self.feed.start()

    def use_feed(self, feed: Feed) -> None:
        self.feed.close()
        self.feed = feed
        self.pause(False)
        self.start()

    def fail(self, error: BaseException) -> None:
        self.failure = self.failure or error
        self.action_quit()

    async def close(self) -> None:
        self.action_quit()
        if self.action:
            await asyncio.wait([self.action.ended])
        for task in self._tasks:
            task.cancel()
        self.feed.close()

    def _reap(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)
        self.redraw()

    def _feed_failed(self, error: BaseException) -> None:
        if isinstance(error, DeckError):
            self._message = [(str(error), "critical")], math.inf
            self.redraw()
        else:
            self.fail(error)

    def _changed(self) -> None:
        if self.dialog:
            self.dialog.on_snapshot()
        elif self.on_unreachable and not self.snapshot.proxy.frame.at:
            self.on_unreachable()
        if not self._paused:
            self._expire()
        self._direct_feed()
        self.redraw()

    def _expire(self) -> None:
        for view in self.views:
            view.expire()

    def _direct_feed(self) -> None:
        if self.has_snapshot:
            focus = [self.cluster.definition.writer] if self.cluster else []
            wanted = readings.together(self.view.wanted(), readings.TRAFFIC)
            self.feed.want(wanted, None if len(self.snapshot.clusters) <= _FEW_CLUSTERS else focus)
