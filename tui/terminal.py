"""The Textual application: it gives the console the terminal's keys and size, and paints what the console draws."""

import asyncio
import codecs
import contextlib
import os
import re
import select
import time
from collections.abc import Iterator
from typing import Any

from textual import events
from textual._xterm_parser import XTermParser
from textual.app import App as TextualApp
from textual.app import ComposeResult
from textual.drivers.linux_driver import LinuxDriver

from .abilities import Abilities
from .app import App
from .layout import too_small
from .widgets.canvas import Canvas

# Seconds until the screen is drawn again if nothing happens. A little over the usual refresh, which then does it.
_IDLE, _WAITING = 1.1, 0.25
# A slow link delivers Esc together with the key after it. Textual reads that as Alt and drops the Esc, so Enter would
# reach a dialog that had been cancelled. A sequence that Textual ignores keeps the two apart.
_AFTER_ESCAPE, _IGNORED = re.compile(r"(?<=\x1b)(?=[^\[O\x1b])"), "\x1b[E"


class _Output:
    """Standard output for Textual's writer thread, which an error would end, leaving the rest waiting for it."""

    def __init__(self) -> None:
        self._writing_since: float | None = None

    @property
    def stalled(self) -> bool:
        since = self._writing_since
        return since is not None and time.monotonic() - since > _WAITING

    def write(self, text: str) -> None:
        data = text.encode(errors="replace")
        self._writing_since = time.monotonic()
        with contextlib.suppress(OSError):
            while data:
                data = data[os.write(self.fileno(), data) :]
        self._writing_since = None

    def flush(self) -> None:
        """Nothing is buffered."""

    def fileno(self) -> int:
        return 1


class _Driver(LinuxDriver):
    def __init__(self, app: "Terminal", **options: Any) -> None:
        super().__init__(app, **options)
        self._file = app.output  # type: ignore[assignment]
        self._console = app.deck

    def run_input_thread(self) -> None:
        """Unlike Textual's own, it reports Esc promptly, drops bytes that are not UTF-8, and survives a hang-up."""
        parser, decode = XTermParser(), codecs.getincrementaldecoder("utf-8")("ignore").decode
        typed, last = 0.0, ""
        with contextlib.suppress(OSError):
            while not self.exit_event.is_set():
                # Only time tells Esc from the start of another key's sequence.
                if select.select([self.fileno], [], [], 0.01 if time.monotonic() - typed < 0.2 else 0.2)[0]:
                    typed, data = time.monotonic(), os.read(self.fileno, 4096)
                    if not data:
                        break
                    text = _AFTER_ESCAPE.sub(_IGNORED, last + decode(data))[len(last) :]
                    last = text[-1:] or last
                    for message in parser.feed(text) if text else ():
                        self.process_message(message)
                for message in parser.tick():
                    self.process_message(message)
        if not self.exit_event.is_set():
            self._loop.call_soon_threadsafe(self._console.action_quit)


class Terminal(TextualApp[None], inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, deck: App, abilities: Abilities) -> None:
        super().__init__(driver_class=_Driver, ansi_color=True)
        self.deck = deck
        self.output = _Output()
        self._canvas = Canvas(abilities)
        self._next_paint: asyncio.Handle | None = None

    def compose(self) -> ComposeResult:
        yield self._canvas

    def on_mount(self) -> None:
        self.deck.redraw, self.deck.to_clipboard = self._paint_in, self.copy_to_clipboard
        self.run_worker(self._exit_when_done())
        self._paint()

    def on_unmount(self) -> None:
        self.deck.redraw = lambda: None
        if self._next_paint:
            self._next_paint.cancel()

    def on_resize(self) -> None:
        self._paint_in()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key):
            key = event.character if event.is_printable and event.character not in (None, " ") else event.key
            # Nothing can be confirmed on a screen too small to show it.
            if not too_small(*self.size) or key == "ctrl+c" or key == self.deck.keymap.first("quit"):
                with self._guarded():
                    self.deck.press(key or "")
        elif isinstance(event, events.Paste):
            with self._guarded():
                self.deck.paste(event.text)
        else:
            await super().on_event(event)

    async def _exit_when_done(self) -> None:
        await self.deck.done.wait()
        self.exit()

    def _paint_in(self, seconds: float = 0) -> None:
        if self._next_paint:
            self._next_paint.cancel()
        self._next_paint = asyncio.get_running_loop().call_later(seconds, self._paint)

    def _paint(self) -> None:
        """A terminal that is not reading gets no backlog of old screens."""
        stalled = self.output.stalled
        if not stalled:
            with self._guarded(), self._context():
                width, height = self.size
                self._canvas.show(self.deck.draw(width, height), width, self.deck.theme)
        self._paint_in(_WAITING if stalled or self.deck.is_waiting else _IDLE)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Textual would print every local variable, and would not wait for an action under way."""
        try:
            yield
        except Exception as error:
            self.deck.fail(error)
