"""Opening the console on a terminal, and leaving it safely however it ends."""

import asyncio
import concurrent.futures
import contextlib
import gc
import os
import signal
import sys
import termios
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from proxydeck.actions.journal import Journal
from proxydeck.connect.settings import Settings
from proxydeck.errors import Exit, InputError
from proxydeck.model.text import printable
from proxydeck.themes import loader

from . import abilities
from .app import App
from .dialogs.connect import ConnectForm, Resolve
from .feeds.base import Feed
from .feeds.live import LiveFeed
from .feeds.replay import ReplayFeed

if TYPE_CHECKING:
    from proxydeck.recording.player import Player

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# Seconds that a terminal gets to take the last output after a signal.
_LAST_WORDS = 3


def require_terminal() -> None:
    if not (os.isatty(0) and os.isatty(1)) or os.environ.get("TERM") == "dumb":
        raise InputError(
            "The console needs a terminal. Over SSH, use `ssh -t`. "
            "In a script, use `proxydeck status`, or see `proxydeck --help`."
        )


def open_live(settings: Settings, resolve: Resolve, record: Path | None = None) -> NoReturn:
    """`resolve` makes settings of what is typed into the connection form."""
    app = _app(settings, LiveFeed(settings, Journal()))
    if record:
        from .feeds.tape import Tape

        if os.path.lexists(record):
            raise InputError(f"{record} already exists. Choose another name.")
        app.feed.tape = Tape(record)
    elif not settings.configured:
        app.on_unreachable = lambda: app.open(ConnectForm(app, resolve))
    sys.exit(_run(app))


def open_replay(player: "Player", settings: Settings, *, demo: bool) -> NoReturn:
    require_terminal()
    sys.exit(_run(_app(settings, ReplayFeed(player, settings, demo))))


def _app(settings: Settings, feed: Feed) -> App:
    return App(settings, feed, loader.load(settings.theme or abilities.detect().default_theme))


def _run(app: App) -> int:
    # Polling and actions have threads of their own, and must not wait long for the one that draws, nor it for them.
    sys.setswitchinterval(0.001)
    os.environ.setdefault("ESCDELAY", "30")
    # Every key of ours is one that all terminals send the same way.
    os.environ.setdefault("TEXTUAL_DISABLE_KITTY_KEY", "1")
    received: list[int] = []
    asyncio.run(_serve(app, received))
    outcome = app.action.outcome if app.action else None
    if app.action and outcome:
        title = f"{'Rehearsal of ' * app.simulated}{app.action.title}"
        with contextlib.suppress(OSError):
            for line in (f"{title}: {outcome.status}. {outcome.message}", *map(str, outcome.clients)):
                print(printable(line), flush=True)
    if app.failure:
        raise app.failure
    if outcome and outcome.exit is not Exit.OK:
        return outcome.exit
    return 128 + received[0] if received else Exit.OK


async def _serve(app: App, received: list[int]) -> None:
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(lambda _, context: app.fail(context["exception"]) if "exception" in context else None)
    with _ending_on_signals(app, received):
        gc.disable()
        app.start()
        try:
            # The feed connects meanwhile.
            from .terminal import Terminal

            terminal = Terminal(app, abilities.detect())
            # What has been imported stays for good, so the collector need never look at it.
            gc.freeze()
            gc.enable()
            await terminal.run_async(mouse=False)
        finally:
            await app.close()


@contextlib.contextmanager
def _ending_on_signals(app: App, received: list[int]) -> Iterator[None]:
    """The handler itself stops an action, since the console's loop may be stuck behind the terminal."""
    loop, modes = asyncio.get_running_loop(), termios.tcgetattr(0)

    def restore() -> None:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSANOW, modes)

    def give_up() -> None:
        if app.action:
            concurrent.futures.wait([app.action.future])
        time.sleep(_LAST_WORDS)
        restore()
        os._exit(128 + received[0])

    def handle(number: int, _frame: object) -> None:
        if app.action:
            app.action.stop()
        if not received:
            received.append(number)
            loop.call_soon_threadsafe(app.action_quit)
            threading.Thread(target=give_up, daemon=True).start()

    previous = {each: signal.signal(each, handle) for each in _SIGNALS}
    try:
        yield
    finally:
        restore()
        for each, handler in previous.items():
            signal.signal(each, signal.SIG_IGN if received else handler)
