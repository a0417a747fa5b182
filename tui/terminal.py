"""Fits Textual to the terminal: one behind a slow or broken SSH link, or one without Unicode or colour.

This is the only file that uses private parts of Textual. pyproject.toml sets a ceiling on its version, and
tests/tui/test_textual_internals.py fails if those parts move.
"""

import asyncio
import codecs
import contextlib
import os
import re
import select
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import RenderableType
from rich.segment import Segment
from textual import events
from textual._xterm_parser import XTermParser
from textual.app import App
from textual.color import Color
from textual.command import CommandPalette
from textual.drivers.linux_driver import LinuxDriver
from textual.filter import LineFilter, NoColor
from textual.message_pump import MessagePump
from textual.screen import Screen
from textual.widget import Widget

from proxydeck.tui.abilities import Abilities
from proxydeck.tui.text import BARS, FULL_BAR

Typed = events.Key | events.Paste
# A slow link delivers Esc together with the key after it. Textual reads that as Alt and drops the Esc, so Enter would
# reach a dialog that had been cancelled. The keypad's middle key, which does nothing, is put between them.
_AFTER_ESCAPE, _IDLE_KEY = re.compile(r"(?<=\x1b)(?=[^\[O\x1b])"), "\x1b[E"
# Textual's loop blocks once 30 writes are waiting for the terminal. Drawing stops well before that.
_LONGEST_BACKLOG = 10
_RETRY_SECONDS = 0.25
_PLAIN = str.maketrans(f"─━│┌┐└┘├●•…▲▼{BARS}{FULL_BAR}", "-=|+++++O*~^v_.-=+*##")


class _Output:
    """Standard output that ignores errors. One would end Textual's writer thread, and the exit would hang."""

    def write(self, text: str) -> None:
        data = text.encode(errors="replace")
        with contextlib.suppress(OSError):
            while data:
                data = data[os.write(self.fileno(), data) :]

    def flush(self) -> None:
        """Nothing is buffered."""

    def fileno(self) -> int:
        return 1


class TerminalDriver(LinuxDriver):
    def __init__(self, app: App[Any], **options: Any) -> None:
        super().__init__(app, **options)
        self._file = _Output()  # type: ignore[assignment]

    @property
    def is_stalled(self) -> bool:
        return self._writer_thread is not None and self._writer_thread._queue.qsize() >= _LONGEST_BACKLOG

    def run_input_thread(self) -> None:
        """Unlike Textual's own, this reports Esc promptly, drops bytes that are not UTF-8, and quits on a hang-up."""
        parser, decode = XTermParser(), codecs.getincrementaldecoder("utf-8")("ignore").decode
        typed, last = 0.0, ""
        with contextlib.suppress(OSError):
            while not self.exit_event.is_set():
                # Only time tells Esc from the start of another key's sequence.
                if select.select([self.fileno], [], [], 0.01 if time.monotonic() - typed < 0.2 else 0.2)[0]:
                    typed, data = time.monotonic(), os.read(self.fileno, 4096)
                    if not data:
                        break
                    text = _AFTER_ESCAPE.sub(_IDLE_KEY, last + decode(data))[len(last) :]
                    last = text[-1:] or last
                    for message in parser.feed(text) if text else ():
                        self.process_message(message)
                for message in parser.tick():
                    self.process_message(message)
        if not self.exit_event.is_set():
            self._app.call_later(self._app.action_quit)


class AsciiFilter(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [segment if segment.text.isascii() else _in_ascii(segment) for segment in segments]


def _in_ascii(segment: Segment) -> Segment:
    text = "".join(char if char.isascii() else "?" * cell_len(char) for char in segment.text.translate(_PLAIN))
    return segment._replace(text=text)


class TerminalApp(App[None], inherit_bindings=False):
    def __init__(self, abilities: Abilities) -> None:
        super().__init__(driver_class=TerminalDriver, ansi_color=True)
        self._has_skipped_drawing = False
        self._own_filters: list[LineFilter] = [] if abilities.unicode else [AsciiFilter()]
        if not abilities.colour:
            self._own_filters.append(NoColor())

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._own_filters]

    @property
    def failure(self) -> Exception | None:
        """The bug that ended the application, if one did."""
        return self._exception

    def fail(self, error: Exception) -> None:
        self._handle_exception(error)

    def _fatal_error(self) -> None:
        """End without Textual's traceback, which prints every local variable, and so would print passwords."""
        self.panic()

    def _display(self, screen: Screen[Any], renderable: RenderableType | None) -> None:
        """Draw nothing while the terminal is not reading, and draw everything once it reads again."""
        if not (isinstance(self._driver, TerminalDriver) and self._driver.is_stalled):
            super()._display(screen, renderable)
        elif not self._has_skipped_drawing:
            self._has_skipped_drawing = True
            self.set_timer(_RETRY_SECONDS, self._draw_everything)

    def _draw_everything(self) -> None:
        self._has_skipped_drawing = False
        self.screen.refresh()


class TypeAhead:
    """Gives Textual one key at a time.

    Textual sends a key to the focused widget as soon as it arrives. Over a slow link several keys arrive together, and
    the later ones would miss the dialog that the first one opens, or reach the one that it closes.
    """

    def __init__(self, app: App[Any], deliver: Callable[[Typed], Awaitable[None]]) -> None:
        self._app = app
        self._deliver = deliver
        self._waiting: asyncio.Queue[Typed] = asyncio.Queue()

    def add(self, event: Typed) -> None:
        self._waiting.put_nowait(event)

    async def join(self) -> None:
        """Wait until all that was typed has taken effect."""
        await self._waiting.join()

    async def run(self) -> None:
        while True:
            event = await self._waiting.get()
            if isinstance(event, events.Key) and event.key == "enter":
                await self._palette_has_searched()
            self._app.call_later(self._deliver, event)
            await _has_handled_its_messages(self._app)
            await self._settled()
            self._waiting.task_done()

    async def _settled(self) -> None:
        """Follow the messages from the focused widget up to the application, until they lead to no more."""
        path: list[MessagePump] = []
        while path != self._path() or any(node.message_queue_size for node in path):
            path = self._path()
            for node in path:
                await _has_handled_its_messages(node)

    def _path(self) -> list[MessagePump]:
        return list((self._app.focused or self._app.screen).ancestors_with_self)

    async def _palette_has_searched(self) -> None:
        """The palette searches in the background, and until it is done, Enter would run an earlier match."""
        while any(isinstance(worker.node, CommandPalette) and not worker.is_finished for worker in self._app.workers):
            await asyncio.sleep(0.01)


async def _has_handled_its_messages(node: MessagePump) -> None:
    reached: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    if node.call_later(lambda: reached.set_result(None)):
        # A widget that is removed meanwhile never gets that far, but its task ends.
        ends = [reached, node.task] if isinstance(node, Widget) else [reached]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
