"""An event loop on which waiting takes no time, and on which one console can be suspended while the rest go on."""

import asyncio
import contextvars
import functools
import selectors

# The console that a task belongs to. The servers and the faults belong to none.
OWNER = contextvars.ContextVar("owner", default=None)


class _Skipper(selectors.SelectSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every task is waiting for something that will never happen"
        # asyncio runs a timer that is due within a nanosecond, so a clock that stood still could miss it for ever.
        self.now += max(timeout, 1e-11)
        return []


class Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._skipper = _Skipper()
        self._waiting = {}
        super().__init__(self._skipper)

    def time(self):
        return self._skipper.now

    def suspend(self, owner):
        """Like SIGSTOP: none of the owner's code runs, whatever answers arrive and timers run out."""
        self._waiting.setdefault(owner, [])

    def resume(self, owner):
        for run, context in self._waiting.pop(owner, ()):
            super().call_soon(run, context=context)

    def call_soon(self, callback, *args, context=None):
        return self._schedule(super().call_soon, callback, args, context)

    def call_at(self, when, callback, *args, context=None):
        return self._schedule(functools.partial(super().call_at, when), callback, args, context)

    def _schedule(self, schedule, callback, args, context):
        context = contextvars.copy_context() if context is None else context
        if context.get(OWNER) is None:
            return schedule(callback, *args, context=context)

        def run():
            if (waiting := self._waiting.get(context.get(OWNER))) is not None:
                waiting.append((run, context))
            elif not handle.cancelled():
                callback(*args)

        handle = schedule(run, context=context)
        return handle
