"""An event loop on which waiting takes no time, so that tests of deadlines are quick and do not depend on load."""

import asyncio
import time

EPOCH = 1_800_000_000.0


class VirtualTime:
    """Call it for the wall clock. Use it only where everything that is awaited is in process."""

    def __init__(self, monkeypatch):
        self.elapsed = 1000.0
        selector = asyncio.get_running_loop()._selector
        select = selector.select

        def skip_ahead(timeout):
            assert timeout is not None, "every task is waiting for something that will never happen"
            # asyncio runs a timer that is due within a nanosecond, so a clock that stood still could miss it for ever.
            self.elapsed += max(timeout, 1e-11)
            return select(0)

        monkeypatch.setattr(selector, "select", skip_ahead)
        monkeypatch.setattr(time, "monotonic", lambda: self.elapsed)

    def advance(self, seconds):
        self.elapsed += seconds

    def __call__(self):
        return EPOCH + self.elapsed
