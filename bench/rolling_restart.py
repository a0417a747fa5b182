"""A rolling restart under real drivers and pools, on a real ProxySQL (PROXYSQL_BIN) at its default 5 s checks.

    python -m bench.rolling_restart                    all applications at once, in about three minutes
    python -m bench.rolling_restart django go --runs 3 some of them, through three rolling restarts

The proxy is prepared with `doctor --fix`, the applications (bench/clients) start, and the command in docs/runbooks.md
restarts the three nodes and fails back. No application retries. The exit code is 1 if a transaction fails, a write is
lost, a node keeps its process, or the writer changes other than there and back in each run.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import groupby
from pathlib import Path

from bench.applications import AFTERMATH, DELAY, INTERVAL, WARM_UP, act, committed, create_table, install, line
from bench.clients.install import INSTALLERS, Command, default_cache
from bench.clients.running import ClientError, Report, Running
from tests.lab import Lab
from tests.lab.config import load_and_save
from tests.lab.galera import Galera, missing
from tests.lab.host import Site
from tests.lab.proxy import proxysql_binary
from tests.lab.runbook import rolling_restart

RUN_LIMIT = 900


def start(stack: ExitStack, lab: Lab, commands: dict[str, Command], seconds: int) -> dict[str, Running]:
    clients = {}
    for name, command in commands.items():
        log = lab.galera.site.folder / f"{name}.log"
        clients[name] = stack.enter_context(closing(Running(command, lab.proxy.client_address, seconds, log)))
        clients[name].wait_ready()
    time.sleep(WARM_UP)
    return clients


def prepare(lab: Lab, commands: dict[str, Command]) -> None:
    """Begin with a proxy as ProxySQL ships it, and let the doctor prepare it from what the applications send."""
    lab.reset(interval_ms=INTERVAL * 1000, variables={f"{DELAY}_timeout_ms": 10_000}, driver_rule=False)
    lab.sql("DELETE FROM mysql_query_rules", *load_and_save(["MYSQL QUERY RULES"]))
    first = "sysbench" if "sysbench" in commands else next(iter(commands))
    create_table(lab, first, commands[first])
    fixes = [act(lab, "doctor", "--fix", "server-version")]
    with ExitStack() as stack:
        clients = start(stack, lab, commands, RUN_LIMIT)
        fixes.append(act(lab, "doctor", "--fix", "driver-pins"))
        for client in clients.values():
            client.stop()
    for fix in fixes:
        if fix.exit:
            sys.exit(f"`{fix.command}` exited {fix.exit}: {fix.message}")
    lab.nodes[0].sql("TRUNCATE app.orders")


def restart_once(lab: Lab, verbose: bool) -> Iterator[str]:
    """Restart the cluster, print how long that took, and yield what was wrong."""
    began = time.monotonic()

    def show(text: str) -> None:
        if verbose:
            print(f"{time.monotonic() - began:6.1f} {text}", end="", file=sys.stderr, flush=True)

    order = rolling_restart(lab, show=show)
    seconds = time.monotonic() - began
    print(f"Restarted {', '.join(order)} and failed back in {seconds:.0f} s.", flush=True)
    for node in lab.nodes:
        if int(node.sql("SHOW GLOBAL STATUS LIKE 'Uptime'")[0][1]) > seconds:
            yield f"{node.name} was not restarted."


def judge(lab: Lab, reports: dict[str, Report], runs: int) -> Iterator[str]:
    """Print the results, and yield what was wrong."""
    print(f"\n{line(['Application', 'Acknowledged', 'Failed', 'Slowest request, ms'])}\n|---|--:|--:|--:|")
    for name, report in reports.items():
        print(line([report.driver, report.acknowledged, len(report.errors), report.slowest_ms]))
        yield from (f"{name}: {count} failed with: {error}" for error, count in Counter(report.errors).most_common())
    # sysbench deletes a row for each that it inserts, so its writes cannot be counted afterwards.
    acknowledged = sum(report.acknowledged for name, report in reports.items() if name != "sysbench")
    committed(lab)
    rows = [[node for (node,) in each.sql("SELECT node FROM app.orders ORDER BY id")] for each in lab.nodes]
    writers = [node for node, _ in groupby(rows[0])]
    stored = ", ".join(str(len(own)) for own in rows)
    print(f"\nApart from sysbench: {acknowledged} acknowledged, {stored} stored, written by {' '.join(writers)}.")
    if any(len(own) != acknowledged for own in rows):
        yield "The nodes do not hold exactly the writes that were acknowledged."
    if acknowledged and len(writers) != 2 * runs + 1:
        yield "The writer did not change exactly twice in each run."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("applications", nargs="*", help=f"any of {', '.join(INSTALLERS)} (default: all)")
    parser.add_argument("--runs", type=int, default=1, help="how many rolling restarts (default: 1)")
    parser.add_argument("--verbose", action="store_true", help="show proxydeck's output")
    parser.add_argument("--cache", type=Path, default=default_cache(), help="where to build (default: %(default)s)")
    options = parser.parse_args()
    if unknown := [name for name in options.applications if name not in INSTALLERS]:
        parser.error(f"There is no application {unknown[0]}. Choose from {', '.join(INSTALLERS)}.")
    if options.runs < 1:
        parser.error("--runs must be at least 1.")
    binary = proxysql_binary() or sys.exit("This needs a real ProxySQL: set PROXYSQL_BIN.")
    if problem := missing():
        sys.exit(problem)
    commands = install(options.applications or [*INSTALLERS], options.cache)
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ.update(HOME=home, XDG_STATE_HOME=home, XDG_CONFIG_HOME=home)
        galera = stack.enter_context(closing(Galera(stack.enter_context(closing(Site())))))
        lab = stack.enter_context(closing(Lab(galera, binary)))
        try:
            prepare(lab, commands)
            [(proxy,)] = lab.sql("SELECT variable_value FROM global_variables WHERE variable_name = 'admin-version'")
            [(server,)] = lab.nodes[0].sql("SELECT SUBSTRING_INDEX(@@version, '-', 1)")
            print(f"ProxySQL {proxy}, MariaDB {server}.")
            clients = start(stack, lab, commands, options.runs * RUN_LIMIT)
            problems = [problem for _ in range(options.runs) for problem in restart_once(lab, options.verbose)]
            time.sleep(AFTERMATH)
            problems += judge(lab, {name: client.stop() for name, client in clients.items()}, options.runs)
        except (ClientError, AssertionError) as error:
            problems = [str(error)]
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()
