"""The request loop of the Python clients: eight threads, each with about one request a second."""

import json
import os
import random
import select
import sys
import threading
import time
from collections.abc import Callable

HOST, PORT, SECONDS = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
USER, PASSWORD = os.environ["APP_USER"], os.environ["APP_PASSWORD"]
INSERT = "INSERT INTO orders (node) VALUES (whoami())"


def serve(driver: str, request: Callable[[], None]) -> None:
    report = {"driver": driver, "acknowledged": 0, "errors": [], "slowest_ms": 0}
    lock, stopped = threading.Lock(), threading.Event()

    def work() -> None:
        while not stopped.is_set():
            timed, began, failure = report["acknowledged"] > 0, time.monotonic(), None
            try:
                request()
            except Exception as error:
                failure = str(error)
            with lock:
                if timed:
                    report["slowest_ms"] = max(report["slowest_ms"], round(1000 * (time.monotonic() - began)))
                if failure is not None:
                    report["errors"].append(failure)
                else:
                    report["acknowledged"] += 1
                    if report["acknowledged"] == 1:
                        print("ready", flush=True)
            stopped.wait(random.expovariate(1))

    threads = [threading.Thread(target=work, daemon=True) for _ in range(8)]
    for thread in threads:
        thread.start()
    select.select([sys.stdin], [], [], SECONDS)
    stopped.set()
    for thread in threads:
        thread.join()
    print(json.dumps(report))
