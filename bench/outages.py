"""Whether outages are noticed and explained, and how soon, on real servers under traffic (PROXYSQL_BIN).

    python -m bench.outages known invented     the outages of bench/outage_cases.py, in about 10 minutes
    python -m bench.outages quiet              an hour of sysbench with promotions, in which no alarm may be raised

The servers are watched as the console watches them, once a second and with a node login. ProxySQL checks the nodes
every 5 s, which is its default. Exits 1 if a known outage is missed or late, or if there is a false alarm.
"""

import argparse
import asyncio
import itertools
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import aclosing, closing, contextmanager
from typing import NamedTuple

from bench.outage_cases import ALARMS, INVENTED, KNOWN
from proxydeck.connect.live import LiveNetwork
from proxydeck.health.assessment import Assessment
from proxydeck.observe import readings
from proxydeck.observe.history import History
from proxydeck.observe.observer import Observer
from tests.lab import APP, Lab, wait_until
from tests.lab.galera import Galera
from tests.lab.host import Site
from tests.lab.proxy import proxysql_binary

IN_TIME, PATIENCE = 10, 20
PROMOTE_EVERY = 30


class Seen(NamedTuple):
    at: float
    condition: str
    explanation: str
    findings: list[str]


@contextmanager
def watching(lab):
    """Yields a list to which every refresh adds what the console would say."""
    seen, stop = [], threading.Event()

    async def watch():
        with closing(LiveNetwork(lab.settings)) as network:
            observer, history = Observer(network), History()
            observer.counts_clients, observer.wanted = True, readings.TRAFFIC
            async with aclosing(observer.watch()) as snapshots:
                async for snapshot in snapshots:
                    history.update(snapshot)
                    assessment = Assessment(snapshot, history.service)
                    service = assessment.of(snapshot.clusters[0])
                    findings = [each.message for each in assessment.report().findings]
                    seen.append(Seen(time.monotonic(), str(service.condition), service.explanation, findings))
                    if stop.is_set():
                        return

    thread = threading.Thread(target=asyncio.run, args=[watch()])
    thread.start()
    try:
        wait_until(lambda: len(seen) > 3)
        yield seen
    finally:
        stop.set()
        thread.join()


def try_outage(lab, outage):
    """Returns the seconds until it was noticed, and until it was explained. Either is None if that did not happen."""

    def is_noticed(seen):
        return seen.condition in outage.conditions if outage.conditions else is_explained(seen)

    def is_explained(seen):
        if not outage.conditions:
            return any(re.search(outage.cause, text) for text in seen.findings)
        return is_noticed(seen) and re.search(outage.cause, seen.explanation)

    lab.proxy.kill()
    lab.reset(interval_ms=5000)
    with lab.traffic() as traffic, watching(lab) as seen, outage.cause_it(lab):
        began, start = time.monotonic(), len(seen)
        wait_until(lambda: any(map(is_explained, seen[start:])) or time.monotonic() > began + PATIENCE, 60)
        after = seen[start:]
        # The clients would otherwise wait out their timeouts.
        traffic.abandon()
    noticed, explained = (
        next((each.at - began for each in after if test(each)), None) for test in (is_noticed, is_explained)
    )
    said = next(filter(is_explained, after), None) or next(filter(is_noticed, reversed(after)), after[-1])
    times = ("no" if each is None else f"{each:.1f} s" for each in (noticed, explained))
    text = said.explanation if outage.conditions else next((t for t in said.findings if re.search(outage.cause, t)), "")
    print("  {}: noticed {}, explained {}\n      {}. {}".format(outage.title, *times, said.condition, text), flush=True)
    return noticed, explained


def try_all(lab, outages):
    """Returns whether all were explained in time."""
    results = [try_outage(lab, outage) for outage in outages]
    noticed, explained = (
        sum(each is not None and each <= IN_TIME for each in times) for times in zip(*results, strict=True)
    )
    print(f"  Of {len(results)}, within {IN_TIME} s: {noticed} noticed, {explained} explained", flush=True)
    return explained == len(results)


def sysbench(lab, *arguments):
    host, port = lab.proxy.client_address
    login = [
        f"--mysql-host={host}",
        f"--mysql-port={port}",
        f"--mysql-user={APP.user}",
        f"--mysql-password={APP.password}",
    ]
    return ["sysbench", "oltp_read_write", *login, "--mysql-db=app", "--table-size=10000", "--auto-inc=off", *arguments]


def quiet(lab, minutes, rate):
    """Returns whether there was no alarm."""
    lab.reset(interval_ms=5000)
    subprocess.run(sysbench(lab, "prepare"), check=True, capture_output=True)
    running = sysbench(lab, "--threads=8", f"--rate={rate}", f"--time={minutes * 60}", "run")
    promotions, checks = Counter(), Counter()
    with subprocess.Popen(running, stdout=subprocess.PIPE, text=True) as load, watching(lab) as seen:
        for node in itertools.cycle([*lab.nodes[1:], lab.nodes[0]]):
            due, promotion = time.monotonic() + PROMOTE_EVERY, lab.spawn("promote", node.name, "--yes")
            while promotion.poll() is None:
                result = lab.run("status", "--check")
                checks[result.returncode] += 1
                if result.returncode:
                    print(f"  status --check: {result.stderr}", flush=True)
            promotions[promotion.returncode] += 1
            while load.poll() is None and time.monotonic() < due:
                time.sleep(0.5)
            if load.poll() is not None:
                break
        summary = re.findall(r"(?:transactions|ignored errors):\s+\d+|FATAL.*", load.stdout.read())
    alarms = Counter((each.condition, each.explanation) for each in seen if each.condition in ALARMS)
    print(f"  sysbench exited {load.returncode}: {', '.join(' '.join(each.split()) for each in summary)}")
    print(f"  Exit codes of promote: {dict(promotions)}; of status --check meanwhile: {dict(checks)}")
    print(f"  {len(seen)} refreshes: {dict(Counter(each.condition for each in seen))}")
    for (condition, explanation), count in alarms.items():
        print(f"  {count} times {condition}. {explanation}")
    return not alarms and set(checks) == {0} and load.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=["known", "invented", "quiet"])
    parser.add_argument("--only", default="", metavar="PATTERN", help="only the outages whose titles match")
    parser.add_argument("--minutes", type=int, default=60, help="length of the quiet run (60)")
    parser.add_argument("--rate", type=int, default=20, help="its transactions a second (20)")
    options = parser.parse_args()
    if not (binary := proxysql_binary()):
        parser.error("Set PROXYSQL_BIN.")
    passed = True
    with tempfile.TemporaryDirectory() as home, closing(Site()) as site, closing(Galera(site)) as nodes:
        os.environ.update(HOME=home, XDG_CONFIG_HOME=home, XDG_STATE_HOME=home)
        with closing(Lab(nodes, binary)) as lab:
            for part in options.parts:
                print(part, flush=True)
                if part == "quiet":
                    passed &= quiet(lab, options.minutes, options.rate)
                else:
                    chosen = [o for o in (KNOWN if part == "known" else INVENTED) if re.search(options.only, o.title)]
                    passed &= not chosen or try_all(lab, chosen) or part == "invented"
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
