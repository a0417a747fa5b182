"""Gives Textual one key at a time.

Textual sends a key to the focused widget as soon as it arrives. Over a slow link several keys arrive together, and
the later ones would miss the dialog that the first one opens, or reach the one that it closes.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from textual import events
from textual.app import App
from textual.command import CommandPalette
from textual.message_pump import MessagePump
from textual.widget import Widget

Typed = events.Key | events.Paste


class TypeAhead:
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
