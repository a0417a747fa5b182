"""Clients that do the same thing again and again."""

import threading
from contextlib import contextmanager, suppress

from tests.lab.client import SqlError


@contextmanager
def repeating(work, every=0.02, clients=1, errors=(SqlError,)):
    """Each client calls `work`, goes on after any of `errors`, and rests for `every` seconds in between."""
    stop = threading.Event()

    def run():
        while not stop.is_set():
            with suppress(*errors):
                work()
            stop.wait(every)

    threads = [threading.Thread(target=run) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
