"""Whether the verdict agrees with what clients feel, on a real ProxySQL (PROXYSQL_BIN).

    python -m bench.situations                          200 situations
    python -m bench.situations --first 17 --count 1     one of them again

A situation's number decides what happens, the clients' habits, the topology, the number of proxies, and whether there
is a node login. After 10 s, `status --check` and a running console give their verdicts. Exits 1 if they miss over 2% of
the situations in which clients suffered throughout, name under 85% of the causes with a node login, or raise an alarm
in over 1% of those without a fault.
"""

import argparse
import asyncio
import json
import os
import random
import re
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, aclosing, closing, contextmanager
from dataclasses import replace
from typing import NamedTuple

from bench import labs
from bench.situation_faults import FAULTS, HARMLESS
from proxydeck.connect.live import LiveNetwork
from proxydeck.health.assessment import Assessment
from proxydeck.observe.history import History
from proxydeck.observe.observer import Observer
from tests.lab import topologies, wait_until
from tests.lab.galera import Galera
from tests.lab.host import Site
from tests.lab.proxy import proxysql_binary, version_of
from tests.lab.replication import Replicas
from tests.lab.shop import ADD_OTHER, SCHEMA, Habits, Shop

WARM_UP, SECONDS, CHECK_INTERVAL_MS = 3, 10, 1000
# Each proxy has served this many requests before.
PAST = 1500
# A request has suffered if it fails, or takes this many seconds. It usually takes a hundredth of that.
TOO_SLOW = 0.25
TOPOLOGIES = {"galera": None, "replication": topologies.replication, "plain": topologies.plain}
NO_NODE_LOGIN = {"PROXYDECK_NODE_USER": None, "PROXYDECK_NODE_PASSWORD": None}


class Situation(NamedTuple):
    number: int
    topology: str
    happening: object
    habits: Habits
    proxies: int
    node_login: bool
    # After `setup` on MariaDB, ProxySQL recycles no connection.
    recycles: bool

    @classmethod
    def drawn(cls, number):
        draw = random.Random(number)
        topology, happenings = draw.choice(["galera", *TOPOLOGIES]), FAULTS if draw.random() < 0.65 else HARMLESS
        habits = Habits.drawn(draw)
        happening, proxies = draw.choice(happenings), draw.choice([1, 2])
        return cls(number, topology, happening, habits, proxies, draw.random() < 0.6, draw.random() < 0.5)


class Result(NamedTuple):
    suffered: bool
    is_sound: bool
    # Whether `status --check` and every refresh of the console meanwhile said so, and whether any ever did.
    noticed: bool
    alarmed: bool
    # None without a node login.
    explained: bool | None


@contextmanager
def console(settings):
    """Yields a list to which every refresh adds its time and its problems."""
    seen, stop = [], threading.Event()

    async def watch():
        with closing(LiveNetwork(settings)) as network:
            observer, history = Observer(network), History()
            observer.counts_clients = True
            async with aclosing(observer.watch()) as snapshots:
                async for snapshot in snapshots:
                    history.update(snapshot)
                    problems = Assessment(snapshot, history.service).problems()
                    seen.append((time.monotonic(), " ".join(problem.text for problem in problems)))
                    if stop.is_set():
                        return

    thread = threading.Thread(target=asyncio.run, args=[watch()])
    thread.start()
    try:
        yield seen
    finally:
        stop.set()
        thread.join()


def arrange(lab, situation):
    for node in lab.nodes:
        if node.running:
            node.thaw()
    lab.proxy.kill()
    if layout := TOPOLOGIES[situation.topology]:
        lab.arrange(layout(lab.nodes), CHECK_INTERVAL_MS, proxies=situation.proxies)
    else:
        lab.reset(interval_ms=CHECK_INTERVAL_MS)
        if situation.proxies > 1:
            lab.add_proxy()
    lab.nodes[0].sql(*SCHEMA)
    for node in lab.nodes:
        wait_until(lambda node=node: node.sql("SHOW TABLES IN app LIKE 'notes'"))
    for proxy in lab.proxies:
        proxy.sql(*ADD_OTHER)
        if not situation.recycles:
            proxy.sql("SET mysql-connpoll_reset_queue_length = 0", "LOAD MYSQL VARIABLES TO RUNTIME")


def has_suffered(requests, began):
    """Whether in each third of the time, and on into the check, some request was going badly."""
    bad = [each for each in requests if each.error or each.ended - each.began >= TOO_SLOW]
    thirds = [(began + n * SECONDS / 3, began + (n + 1) * SECONDS / 3) for n in range(4)]
    return all(any(each.began < end and each.ended > start for each in bad) for start, end in thirds)


def trial(lab, situation):
    arrange(lab, situation)
    happening, draw = situation.happening, random.Random(situation.number)
    settings = lab.settings if situation.node_login else replace(lab.settings, node_login=None)
    addresses = [proxy.client_address for proxy in lab.proxies]
    with ExitStack() as fault, Shop(addresses, situation.habits, PAST) as shop, console(settings) as seen:
        time.sleep(WARM_UP)
        fault.enter_context(happening.cause_it(lab, draw))
        began = time.monotonic()
        time.sleep(SECONDS)
        check = lab.run("status", "--check", "--format", "json", env={} if situation.node_login else NO_NODE_LOGIN)
        requests, refreshes = shop.requests(), list(seen)
    # A command that ends in an error has noticed nothing, unless the error is true: the proxy has crashed.
    status = " ".join(json.loads(check.stdout).get("problems", ()))
    if not status and not lab.proxy.running and "Cannot connect" in check.stderr:
        status = check.stderr
    meanwhile = [text for at, text in refreshes if at >= began + SECONDS]
    alarm = status or next((text for at, text in refreshes if text and at >= began), "")
    result = Result(
        suffered=bool(happening.cause) and has_suffered(requests, began),
        is_sound=not happening.cause and not any(each.error for each in requests if each.ended >= began),
        noticed=bool(status) and all(meanwhile),
        alarmed=bool(alarm),
        explained=bool(re.search(happening.cause, status, re.IGNORECASE)) if situation.node_login else None,
    )
    about = f"{situation.number} {happening.name}, {situation.topology}, {situation.habits}"
    about += f", {situation.proxies} proxies, node login {situation.node_login}, recycles {situation.recycles}"
    said = (
        f"status: {status or check.stderr}\n    console: {meanwhile[-1] or alarm} {[bool(text) for text in meanwhile]}"
    )
    print(f"{mark_of(result)} {about}\n    {said}", file=sys.stderr, flush=True)
    return result


def mark_of(result):
    if result.suffered:
        return "MISSED" if not result.noticed else "UNEXPLAINED" if result.explained is False else "ok"
    return ("FALSE-ALARM" if result.alarmed else "ok") if result.is_sound else "neither"


def try_all(numbers):
    situations, results = [Situation.drawn(number) for number in numbers], []
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, XDG_CONFIG_HOME=home, XDG_STATE_HOME=home)
        for servers in (Galera, Replicas):
            own = [each for each in situations if (each.topology == "galera") == (servers is Galera)]
            with (
                closing(Site()) as site,
                closing(servers(site)) as nodes,
                closing(topologies.TopologyLab(nodes, proxysql_binary())) as lab,
            ):
                results += [trial(lab, each) for each in own]
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first situation's number (0)")
    parser.add_argument("--count", type=int, default=200, help="how many (200)")
    labs.add_option(parser)
    options = parser.parse_args()
    binary = proxysql_binary() or sys.exit("This needs a real ProxySQL: set PROXYSQL_BIN.")
    numbers = range(options.first, options.first + options.count)
    results = labs.shared_out(try_all, numbers, options.labs)
    noticed = [each.noticed for each in results if each.suffered]
    explained = [each.explained for each in results if each.suffered and each.explained is not None]
    alarmed = [each.alarmed for each in results if each.is_sound]
    print(f"ProxySQL {version_of(binary)}: {len(results)} situations.")
    for what, own in (("Noticed", noticed), ("Explained", explained), ("False alarms", alarmed)):
        print(f"{what}: {sum(own)} of {len(own)}")
    is_missed = sum(noticed) < 0.98 * len(noticed) or sum(explained) < 0.85 * len(explained)
    return int(is_missed or sum(alarmed) > 0.01 * len(alarmed))


if __name__ == "__main__":
    sys.exit(main())
