"""What the console costs: time to start, CPU, terminal output, memory, key latency and load on the proxy.

    python -m bench.console --dolphie PATH      every part, in about 15 minutes
    python -m bench.console fleet day           some parts

    beside      start, CPU, bytes and memory beside dolphie's hostgroup panel: real servers under traffic, 240x40, 1 s
    keys        how soon a key is answered, with the proxy and a node frozen
    status      the time that `proxydeck status` takes
    statements  admin statements in a steady refresh
    fleet       30 clusters and 1,000 rows, then 300 and 10,000, on the sandbox over the wire, with no node login
    day         memory over a simulated day, in process

The first four need Galera and a real ProxySQL (PROXYSQL_BIN). Install dolphie in a virtual environment of its own.
Its check for updates is pointed at a port of ours on loopback. Exits 1 if a target is missed.
"""

import argparse
import asyncio
import compileall
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, aclosing, closing, contextmanager
from pathlib import Path

from bench import console_day, ttybench
from bench.console_fleet import fleet
from proxydeck.connect.live import LiveNetwork
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer
from proxydeck.tui.screens.cluster import BUSIEST
from tests.lab import ADMIN, galera
from tests.lab.host import Site
from tests.lab.lab import COMMAND, Lab
from tests.lab.proxy import proxysql_binary

ON_THE_LAB = ("beside", "keys", "status", "statements")
PARTS = (*ON_THE_LAB, "fleet", "day")
ROOT = Path(__file__).parent.parent
SIZE = (240, 40)
# On a shared host one start can take half as long again as the next, so the median needs this many.
STARTS = 15
# Each key, and text that is on screen only once it has been answered. The title of Hostgroups holds the number of
# the selected row, if there are more rows than fit.
KEYS = (
    "?=>Lower-case",
    "\\e=>CONDITION",
    "2=>STATUS",
    "j=>── Hostgroups",
    "s=>── Hostgroups",
    "G=>── Hostgroups",
    "r=>── Hostgroups",
    "/=>Filter",
    "7=>filter '7'",
    "\\e=>sort",
    "3=>RESULT",
    "6=>MODULE",
    "7=>SEVERITY",
    "1=>CONDITION",
)
missed = []


def report(what, value, unit="", at_most=None, note=""):
    verdict = "" if at_most is None else f"{'ok' if value <= at_most else 'MISSED'} (at most {at_most:g})"
    print(f"  {what:<44}{value:>10.2f} {unit:<4} {verdict}  {note}".rstrip(), flush=True)
    if "MISSED" in verdict:
        missed.append(what)


@contextmanager
def running(command, marker):
    """Yields the terminal, and the seconds until `marker` was on it."""
    terminal = ttybench.Terminal([str(word) for word in command], *SIZE, "xterm-256color")
    try:
        seen = terminal.watch(300, marker.encode())
        if seen is None:
            raise RuntimeError(f"{command[0]} never showed {marker!r}.")
        yield terminal, seen - terminal.started
    finally:
        terminal.stop()


def start_time(command, marker):
    with running(command, marker) as (_, seconds):
        return seconds


def steady(terminal, seconds):
    terminal.watch(5)
    figures = ttybench.steady_state(terminal, seconds)
    if not figures:
        raise RuntimeError("The program ended while it was being measured.")
    return figures


def report_keys(terminal, keys, at_most):
    results = ttybench.key_latency(terminal, list(keys), repeat=8, gap=0.3, timeout=10)
    if any(result["missed"] for result in results):
        raise RuntimeError(f"A key was not answered: {results}")
    samples = [sample for result in results for sample in result["samples_ms"]]
    report("key answered, median", statistics.median(samples), "ms", at_most)
    slowest = max(results, key=lambda result: result["max_ms"])
    report(f"key answered, slowest of {len(samples)}", slowest["max_ms"], "ms", at_most, slowest["key"])


def beside(lab, options):
    marker = lab.nodes[0].host
    # Bound and not listening, so that a connection to it is refused and can reach nothing else.
    with socket.socket() as closed, lab.traffic(limit=3600):
        closed.bind(("127.0.0.1", 0))
        login = ["-h", lab.proxy.host, "-P", lab.proxy.port, "-u", ADMIN.user, "-p", ADMIN.password]
        panel = ["--panels", "proxysql_hostgroup_summary", "--refresh-interval", 1]
        updates = ["--pypi-repo", f"http://127.0.0.1:{closed.getsockname()[1]}/"]
        commands = [[COMMAND], [options.dolphie, *login, *panel, *updates]]
        # They take turns, and the first round, which fills the caches, does not count.
        starts = [[start_time(command, marker) for command in commands] for _ in range(STARTS + 1)][1:]
        figures = []
        for command, times in zip(commands, zip(*starts, strict=True), strict=True):
            with running(command, marker) as (terminal, _):
                figures.append({"start": statistics.median(times), **steady(terminal, options.seconds)})
    for key, what, at_most in (
        ("start", "start to first node row, s", 0.25),
        ("cpu_s_per_min", "CPU per minute, s", 0.15),
        ("bytes_per_min", "terminal bytes per minute", 0.3),
        ("rss_mib", "memory, MiB", 0.7),
    ):
        ours, theirs = (each[key] for each in figures)
        report(what, ours / theirs, "x", at_most, f"{ours:.6g} against {theirs:.6g}")


def keys(lab, _options):
    with running([COMMAND], lab.nodes[0].host) as (terminal, _), ExitStack() as frozen:
        terminal.watch(2)
        for server in (lab.proxy, lab.nodes[2]):
            server.freeze()
            frozen.callback(server.thaw)
        began = time.monotonic()
        report("banner after the proxy froze", terminal.watch(30, b"NO ANSWER") - began, "s")
        report_keys(terminal, [key.replace("CONDITION", "GALERA") for key in KEYS if "──" not in key], 100)
        began = time.monotonic()
        os.write(terminal.fd, b"q")
        terminal.watch(30)
        report("exit", time.monotonic() - began, "s", 1)
    lab.reset(interval_ms=5000)


def status(lab, _options):
    times = []
    for _ in range(11):
        began = time.monotonic()
        subprocess.run([COMMAND, "status"], check=True, capture_output=True)
        times.append(time.monotonic() - began)
    report("status, median of 10", statistics.median(times[1:]), "s", 0.4)


def statements(lab, options):
    async def count():
        with lab.traffic(), closing(LiveNetwork(lab.settings)) as network:
            link, sent, counts = network.proxy(lab.proxy.address), [], []
            query = link.query
            link.query = lambda sql: sent.append(sql) or query(sql)
            observer = Observer(network)
            # What the first screen asks for on a large terminal.
            observer.counts_clients, observer.wanted = True, (BUSIEST, *readings.TRAFFIC)
            async with aclosing(observer.watch()) as snapshots:
                async for _ in snapshots:
                    counts.append(len(sent))
                    sent.clear()
                    if len(counts) > options.seconds + 2:
                        return counts[2:]

    counts = asyncio.run(count())
    report("admin statements per refresh, mean", statistics.mean(counts))
    report(f"admin statements per refresh, most of {len(counts)}", max(counts), "", 6)


def large_fleets(options):
    for clusters, every, key_ms in ((30, 1.1, 100), (300, None, 150)):
        print(f" {clusters} clusters, {clusters * 34} rows", flush=True)
        with fleet(clusters) as (port, refreshes):
            login = ["-h", "127.0.0.1", "-P", port, "-u", ADMIN.user, f"-p{ADMIN.password}"]
            # The sandbox takes far longer over large tables than ProxySQL does.
            with running([COMMAND, *login, "--connect-timeout", 60], "DEGRADED") as (terminal, _):
                report("CPU until the first cluster row", terminal.usage()[0], "s")
                terminal.watch(5)
                before, began = refreshes.value, time.monotonic()
                figures = steady(terminal, options.seconds)
                report("between refreshes", (time.monotonic() - began) / max(1, refreshes.value - before), "s", every)
                report("CPU per minute", figures["cpu_s_per_min"], "s")
                report("memory", figures["rss_mib"], "MiB")
                report_keys(terminal, KEYS, key_ms)


def simulated_day(options):
    sizes = asyncio.run(console_day.day(options.hours))
    print("  MiB by hour: " + " ".join(f"{size:.1f}" for size in sizes))
    report("growth over the second half", sizes[-1] - sizes[(len(sizes) - 1) // 2], "MiB", 2)


def isolate(home):
    """Neither program reads the user's settings, and both keep compiled bytecode, as installed programs do."""
    for name in [name for name in os.environ if name.startswith(("PROXYDECK_", "DOLPHIE_", "XDG_", "MYSQL_"))]:
        del os.environ[name]
    for name in ("PYTHONDONTWRITEBYTECODE", "NO_COLOR", "LC_ALL"):
        os.environ.pop(name, None)
    os.environ.update(HOME=home, LANG="C.UTF-8", PYTHONPYCACHEPREFIX=f"{home}/bytecode")
    imports = "import proxydeck.commands.main, proxydeck.connect.live, proxydeck.tui.launch, proxydeck.tui.app"
    subprocess.run([sys.executable, "-c", imports], check=True)


def on_the_lab(parts, options):
    with closing(Site()) as site, closing(galera.Galera(site)) as nodes:
        nodes.start()
        with closing(Lab(nodes, proxysql_binary())) as lab:
            lab.configure(interval_ms=5000)
            os.environ.update(lab.env)
            for part in (beside, status, statements, keys):
                if part.__name__ in parts:
                    print(part.__name__, flush=True)
                    part(lab, options)
            for name in lab.env:
                del os.environ[name]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--dolphie", metavar="PATH", help="the dolphie command")
    parser.add_argument("--seconds", type=int, default=60, help="length of each steady measurement (60)")
    parser.add_argument("--hours", type=int, default=24, help="length of the simulated day (24)")
    options = parser.parse_args()
    parts = set(options.parts or PARTS)
    if parts.difference(PARTS):
        parser.error(f"the parts are: {', '.join(PARTS)}")
    if "beside" in parts and not options.dolphie:
        parser.error("beside needs --dolphie")
    if parts.intersection(ON_THE_LAB) and (
        reason := galera.missing() or (not proxysql_binary() and "Set PROXYSQL_BIN.")
    ):
        parser.error(reason)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, Python {sys.version.split()[0]}")
    # pip does this when it installs a package. A checkout may lack the bytecode, and be forbidden to write it.
    for part in ("proxydeck", "commands", "tui", "themes"):
        compileall.compile_dir(ROOT / part, quiet=1)
    with tempfile.TemporaryDirectory() as home:
        isolate(home)
        if parts.intersection(ON_THE_LAB):
            on_the_lab(parts, options)
        for name, part in (("fleet", large_fleets), ("day", simulated_day)):
            if name in parts:
                print(name, flush=True)
                part(options)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
