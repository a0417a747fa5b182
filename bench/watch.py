"""`watch` through an hour of faults, under traffic, on a real ProxySQL (PROXYSQL_BIN).

    python -m bench.watch
    python -m bench.watch --minutes 10 --seed 3

It runs with a hook, --guard and --listen, and is scraped every 15 s. One fault follows another, each with a quiet time
after it. Exits 1 if a fault's events are not the expected ones, or a figure is over its limit.
"""

import argparse
import itertools
import json
import os
import random
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from proxydeck.recording import kept
from tests.lab import DBA, Client, Lab, wait_until
from tests.lab.galera import Galera
from tests.lab.host import Site
from tests.lab.proxy import proxysql_binary
from tests.watch.test_command import free_port, read_until, scrape

KEEP_BYTES = 1_000_000
# A fault lasts longer than the default of --alert-after.
FAULT_SECONDS = 40
MOST_CPU, MOST_GROWTH_MB = 0.02, 2
INCIDENT = ["opened", "cleared"]


def writer_of(lab: Lab):
    return next(node for node in lab.nodes if str(node) in lab.writers())


def standby_of(lab: Lab):
    return random.choice([node for node in lab.nodes if node is not writer_of(lab)])


@contextmanager
def writer_killed(lab: Lab) -> Iterator[None]:
    (node := writer_of(lab)).kill()
    yield
    node.start()


@contextmanager
def standby_stopped(lab: Lab) -> Iterator[None]:
    (node := standby_of(lab)).stop()
    yield
    node.start()


@contextmanager
def standby_frozen(lab: Lab) -> Iterator[None]:
    (node := standby_of(lab)).freeze()
    yield
    node.thaw()


@contextmanager
def proxy_killed(lab: Lab) -> Iterator[None]:
    lab.proxy.kill()
    yield
    lab.proxy.start()


@contextmanager
def proxy_frozen(lab: Lab) -> Iterator[None]:
    lab.proxy.freeze()
    yield
    lab.proxy.thaw()


@contextmanager
def table_locked(lab: Lab) -> Iterator[None]:
    with Client(writer_of(lab).address, DBA, "app") as client:
        client.sql("LOCK TABLES ledger WRITE")
        yield


@contextmanager
def quorum_lost(lab: Lab) -> Iterator[None]:
    for node in lab.nodes:
        node.isolate()
    yield
    for node in lab.nodes:
        node.isolate(False)


@contextmanager
def promotion(lab: Lab) -> Iterator[None]:
    lab.run("promote", standby_of(lab).name, "--yes", "--save", "--reason", "bench").check_returncode()
    yield


FAULTS = (
    writer_killed,
    standby_stopped,
    standby_frozen,
    proxy_killed,
    proxy_frozen,
    table_locked,
    quorum_lost,
    promotion,
)


class Usage(NamedTuple):
    at: float
    cpu_seconds: float
    memory_mb: float
    descriptors: int
    threads: int
    folder_bytes: int


def usage_of(process: int, folder: Path) -> Usage:
    """The processor time includes that of the hooks which have ended."""
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    sizes = []
    for path in folder.glob("*/*"):
        with suppress(FileNotFoundError):
            sizes.append(path.stat().st_size)
    return Usage(
        time.monotonic(),
        sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK"),
        int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6,
        len(os.listdir(f"/proc/{process}/fd")),
        int(fields[17]),
        sum(sizes),
    )


@contextmanager
def measuring(process: int, folder: Path, port: int) -> Iterator[list[Usage]]:
    samples, stop = [], threading.Event()

    def measure() -> None:
        for second in itertools.count(1):
            if stop.wait(1):
                return
            samples.append(usage_of(process, folder))
            if second % 15 == 0:
                scrape(port)

    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(measure)
        try:
            yield samples
        finally:
            stop.set()
        work.result()


def play(lab: Lab, fault, events: Path) -> bool:
    """Returns whether the hook got the expected events. Flapping is damped, so the last may come minutes later."""
    known = len(events.read_text().splitlines())

    def new() -> list[dict]:
        return list(map(json.loads, events.read_text().splitlines()[known:]))

    with ExitStack() as stack:
        stack.callback((traffic := lab.traffic(limit=1200).start()).abandon)
        time.sleep(5)
        began = time.time()
        with fault(lab):
            time.sleep(FAULT_SECONDS)
        wait_until(lab.galera.healthy, 120)
        # The clients reconnect, because any that a failover has left on a standby would keep the incident open.
        traffic.abandon()
        stack.callback(lab.traffic(limit=1200).start().abandon)
        with suppress(AssertionError):
            wait_until(lambda: new() and new()[-1]["event"] in ("cleared", "changed"), 400)
        time.sleep(5)
    got = new()
    is_right = [each["event"] for each in got] == (["changed"] if fault is promotion else INCIDENT)
    print(f"{fault.__name__}: {'as expected' if is_right else 'WRONG'}", flush=True)
    for each in got:
        after = datetime.fromisoformat(each["time"]).timestamp() - began
        print(f"  {after:4.0f} s  {each['event']}, {each['severity']}: {each['summary']}", flush=True)
    return is_right


def fill_folder(lab: Lab) -> None:
    """Put filler in the place of earlier hours, so that the folder reaches its bound within this one."""
    folder = kept.own_folder([lab.proxy.address])
    folder.mkdir(parents=True)
    for hours in range(1, 9):
        kept.KeptPart.starting_at(folder, time.time() - 3600 * hours).recording.write_bytes(bytes(KEEP_BYTES // 10))


def report(samples: list[Usage]) -> bool:
    """Prints the figures, and returns whether they are within their limits. The first quarter is the warm-up."""
    quarters = [samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4] for n in range(4)]
    memory, descriptors, threads = (
        [statistics.median(getattr(each, name) for each in quarter) for quarter in quarters]
        for name in ("memory_mb", "descriptors", "threads")
    )
    seconds = samples[-1].at - samples[0].at
    cpu, largest = (samples[-1].cpu_seconds - samples[0].cpu_seconds) / seconds, max(s.folder_bytes for s in samples)
    written = sum(max(0, after.folder_bytes - before.folder_bytes) for before, after in itertools.pairwise(samples))
    print(f"{seconds / 60:.0f} minutes at {cpu:.2%} of a core")
    print(
        f"medians by quarter: memory {[round(mb, 1) for mb in memory]} MB, descriptors {descriptors}, threads {threads}"
    )
    print(f"folder: {written / 1000:.0f} kB written, and at most {largest / 1000:.0f} of {KEEP_BYTES // 1000} kB kept")
    is_flat = memory[3] - memory[1] <= MOST_GROWTH_MB and descriptors[3] <= descriptors[0] + 1
    return is_flat and cpu < MOST_CPU and largest <= KEEP_BYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    binary = proxysql_binary() or sys.exit("This needs a real ProxySQL: set PROXYSQL_BIN.")
    random.seed(options.seed)
    with (
        tempfile.TemporaryDirectory() as home,
        closing(Site()) as site,
        closing(Galera(site)) as galera,
        closing(Lab(galera, binary)) as lab,
    ):
        os.environ.update(HOME=home, XDG_CONFIG_HOME=home, XDG_STATE_HOME=home)
        lab.reset(interval_ms=2000)
        port, events = free_port(), Path(home, "events")
        events.touch()
        fill_folder(lab)
        hook = f"cat >> {events}"
        watch = lab.spawn("watch", "--keep", "1MB", "--on-change", hook, "--listen", port, "--guard", "--yes", "--save")
        read_until(watch, "watching")
        # Its log must be read, or it would fill the pipe.
        threading.Thread(target=watch.stdout.read, daemon=True).start()
        results, end = [], time.monotonic() + 60 * options.minutes
        with measuring(watch.pid, Path(home, "proxydeck/watch"), port) as samples:
            for fault in itertools.takewhile(lambda _: time.monotonic() < end, itertools.cycle(FAULTS)):
                results.append(play(lab, fault, events))
        print(f"{sum(results)} of {len(results)} faults gave the expected events")
        is_within_limits = report(samples)
        watch.terminate()
        return int(watch.wait() != 0 or not is_within_limits or not all(results))


if __name__ == "__main__":
    sys.exit(main())
