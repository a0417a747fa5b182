"""Opening the console on a terminal, and leaving it safely however it ends."""

import asyncio
import concurrent.futures
import contextlib
import gc
import importlib
import os
import selectors
import signal
import sys
import termios
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from proxydeck.errors import Exit, InputError
from proxydeck.model.text import printable
from proxydeck.settings.values import Settings
from proxydeck.themes import loader
from proxydeck.tui import abilities
from proxydeck.tui.controller import Controller
from proxydeck.tui.feeds.base import Mode
from proxydeck.tui.feeds.live import LiveFeed, LiveRecording
from proxydeck.tui.feeds.replay import ReplayFeed

if TYPE_CHECKING:
    from proxydeck.recording.player import Player
    from proxydeck.tui.app import Resolve

T = TypeVar("T")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# The seconds that a terminal gets to take the last output after a signal.
_GRACE_SECONDS = 3
# The switch intervals of `_PrioritySelector`.
_SHORT_SECONDS, _LONG_SECONDS = 0.0002, 0.005


def require_terminal() -> None:
    if not (os.isatty(0) and os.isatty(1)) or os.environ.get("TERM") == "dumb":
        raise InputError(
            "The console needs a terminal. Over SSH, use `ssh -t`. "
            "In a script, use `proxydeck status`, or see `proxydeck --help`."
        )


def open_live(settings: Settings, resolve: "Resolve", record: Path | None = None) -> NoReturn:
    """`resolve` turns what is typed into the connection form into settings."""
    # The feed's thread would import the driver while this one draws, and two busy threads take longer than one.
    importlib.import_module("proxydeck.connect.live")
    theme, feed = _theme(settings), LiveFeed(settings, is_first=True)
    if record:
        feed.recording = LiveRecording(record)
    sys.exit(_run(Controller(settings, feed), theme, None if record or settings.configured else resolve))


def open_replay(player: "Player", settings: Settings, *, demo: bool) -> NoReturn:
    require_terminal()
    sys.exit(_run(Controller(settings, ReplayFeed(player, settings, demo)), _theme(settings), None))


def _theme(settings: Settings) -> loader.ThemeFile:
    return loader.load(settings.theme or abilities.detect().default_theme)


def _run(controller: Controller, theme: loader.ThemeFile, resolve: "Resolve | None") -> int:
    # Textual waits for its next frame before it draws the answer to a key.
    os.environ.setdefault("TEXTUAL_FPS", "240")
    os.environ.setdefault("ESCDELAY", "30")
    # Every key of ours is one that all terminals send the same way.
    os.environ.setdefault("TEXTUAL_DISABLE_KITTY_KEY", "1")
    if not os.environ.get("NO_COLOR"):
        # Textual would obey an empty value too.
        os.environ.pop("NO_COLOR", None)
    signals: list[int] = []
    serving = _serve(controller, theme, resolve, signals)
    # Drawing must not lengthen the pause in a switch, nor the wait for the first snapshot.
    failure = _run_with_priority(serving, unless=lambda: controller.is_acting or not controller.feed.latest)
    action = controller.action
    outcome = action.outcome if action else None
    if action and outcome:
        title = f"Rehearsal of {action.title}" if controller.feed.mode is Mode.REHEARSAL else action.title
        with contextlib.suppress(OSError):
            for line in (f"{title}: {outcome.status}. {outcome.message}", *map(str, outcome.clients)):
                print(printable(line), flush=True)
    if failure:
        raise failure
    if outcome and outcome.exit is not Exit.OK:
        return outcome.exit
    return 128 + signals[0] if signals else Exit.OK


async def _serve(
    controller: Controller, theme: loader.ThemeFile, resolve: "Resolve | None", signals: list[int]
) -> Exception | None:
    """Run the application. Returns the bug that ended it, if one did."""
    gc.disable()
    # The proxy is asked while Textual is imported, which hides the round trips.
    controller.start()
    # Textual reads its variables as it is imported.
    from proxydeck.tui.app import DeckApp

    importlib.import_module("proxydeck.tui.screens.cluster")
    try:
        app = DeckApp(controller, theme, abilities.detect(), resolve)
        # What has been imported stays for good, so the collector need never look at it.
        gc.freeze()
        # A large fleet has so many objects that a full collection delays a key, so those are made rare.
        gc.set_threshold(5000, 5, 200)
        gc.enable()
        with _ending_on_signals(controller, lambda: app.call_later(app.action_quit), signals):
            await app.run_async(mouse=controller.settings.mouse)
            await controller.end_action()
        return app.failure
    finally:
        await controller.close()


@contextlib.contextmanager
def _ending_on_signals(controller: Controller, quit_: Callable[[], object], signals: list[int]) -> Iterator[None]:
    """The handler stops an action itself, since the console's loop may be waiting for a stalled terminal."""
    loop, modes = asyncio.get_running_loop(), termios.tcgetattr(0)

    def restore() -> None:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSANOW, modes)

    def give_up() -> None:
        if controller.action:
            concurrent.futures.wait([controller.action.future])
        time.sleep(_GRACE_SECONDS)
        restore()
        os._exit(128 + signals[0])

    def handle(number: int, _frame: object) -> None:
        if controller.action:
            controller.action.stop()
        if not signals:
            signals.append(number)
            loop.call_soon_threadsafe(quit_)
            threading.Thread(target=give_up, daemon=True).start()

    previous = {each: signal.signal(each, handle) for each in _SIGNALS}
    try:
        yield
    finally:
        restore()
        for each, handler in previous.items():
            signal.signal(each, signal.SIG_IGN if signals else handler)


class _PrioritySelector(selectors.DefaultSelector):  # type: ignore[valid-type, misc, unused-ignore]
    """Puts the drawing thread before the threads that poll, so that keys stay quick on a large fleet.

    A Python thread that wants to run waits for the switch interval, and then takes its turn. So that interval is made
    short while this loop waits for its turn, and long while it has it.
    """

    def __init__(self, gives_way: Callable[[], bool]) -> None:
        super().__init__()
        self._gives_way = gives_way

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        sys.setswitchinterval(_SHORT_SECONDS)
        ready: list[tuple[selectors.SelectorKey, int]] = super().select(timeout)
        if not self._gives_way():
            sys.setswitchinterval(_LONG_SECONDS)
        return ready


def _run_with_priority(main: Coroutine[Any, Any, T], unless: Callable[[], bool]) -> T:
    """Like `asyncio.run`, which before Python 3.12 cannot be given a loop."""
    loop = asyncio.SelectorEventLoop(_PrioritySelector(unless))
    asyncio.set_event_loop(loop)
    try:
        return loop.run_until_complete(main)
    finally:
        left = asyncio.all_tasks(loop)
        for task in left:
            task.cancel()
        loop.run_until_complete(asyncio.gather(*left, return_exceptions=True))
        loop.close()
