"""Waiting on a condition instead of sleeping."""

import asyncio
import inspect
import time

TIMEOUT = 30.0
STEP = 0.02


def _gave_up(condition, what, timeout, last):
    name = what or f"{condition.__code__.co_filename}:{condition.__code__.co_firstlineno}"
    return AssertionError(f"Waited {timeout:g} s for {name}; the last answer was {last!r}.")


def wait_until(condition, timeout=TIMEOUT, what=None):
    """Call `condition` until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (last := condition()):
        if time.monotonic() > deadline:
            raise _gave_up(condition, what, timeout, last)
        time.sleep(STEP)
    return last


async def async_wait_until(condition, timeout=TIMEOUT, what=None):
    """The same without blocking the event loop. `condition` may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        last = condition()
        if inspect.isawaitable(last):
            last = await last
        if last:
            return last
        if time.monotonic() > deadline:
            raise _gave_up(condition, what, timeout, last)
        await asyncio.sleep(STEP)
