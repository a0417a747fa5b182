"""An event loop on a thread of its own, which neither drawing nor a stalled terminal can delay."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class Worker:
    """Runs work away from the console's loop, on which it must be created.

    Tests that change a sandbox while the console reads it pass `threaded=False`, so that both use one thread.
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
