"""The drawing thread's event loop. It comes before the threads that poll, so keys stay quick on a large fleet.

A Python thread that wants to run waits for the switch interval, and then takes its turn. So that interval is made short
while this loop waits for its turn, and long while it has it.
"""

import asyncio
import selectors
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
_SHORT_SECONDS, _LONG_SECONDS = 0.0002, 0.005


class _PrioritySelector(selectors.DefaultSelector):  # type: ignore[valid-type, misc, unused-ignore]
    def __init__(self, gives_way: Callable[[], bool]) -> None:
        super().__init__()
        self._gives_way = gives_way

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        sys.setswitchinterval(_SHORT_SECONDS)
        ready: list[tuple[selectors.SelectorKey, int]] = super().select(timeout)
        if not self._gives_way():
            sys.setswitchinterval(_LONG_SECONDS)
        return ready


def run_with_priority(main: Coroutine[Any, Any, T], unless: Callable[[], bool]) -> T:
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
