"""`make lab`: leave the lab running, with traffic, until Ctrl+C."""

import signal
import sys
import time
from contextlib import closing, suppress

from tests.lab import galera
from tests.lab.host import Site
from tests.lab.lab import COMMAND, Lab
from tests.lab.proxy import proxysql_binary

REPORT_EVERY = 30


def describe(lab):
    if lab.real:
        print(f"ProxySQL is at {lab.proxy}, and clients are writing and reading through it.")
    else:
        print(f"No ProxySQL in PROXYSQL_BIN or PATH, so {lab.proxy} is the SANDBOX, a stand-in for its admin port.")
        print("It checks the real nodes, but its traffic figures are simulated.")
    print("Galera nodes: " + ", ".join(f"{node.name} at {node}" for node in lab.nodes))
    print("\nIn another terminal:\n")
    for name, value in lab.env.items():
        print(f"    export {name}={value}")
    print(f"    {COMMAND}\n\nCtrl+C stops the lab and deletes its data.", flush=True)


def report_traffic(lab):
    try:
        with lab.traffic(limit=2 * REPORT_EVERY) as traffic:
            time.sleep(REPORT_EVERY)
    except RuntimeError:
        return "the clients cannot work through the proxy"
    result = traffic.result
    return (
        f"{len(result.acknowledged)} writes on {' > '.join(result.writers[:8])}, {len(result.failed_writes)} failed; "
        f"{sum(result.reads.values())} reads, {len(result.failed_reads)} failed; "
        f"longest stall {result.longest_stall:.2f} s"
    )


def main():
    if reason := galera.missing():
        sys.exit(reason)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting three Galera nodes...", flush=True)
    with suppress(KeyboardInterrupt), closing(Site()) as site, closing(galera.Galera(site)) as nodes:
        nodes.start()
        with closing(Lab(nodes, proxysql_binary(), simulate_traffic=True)) as lab:
            lab.configure(interval_ms=2000)
            describe(lab)
            while lab.real:
                line = report_traffic(lab)
                print(time.strftime("%H:%M:%S"), line, flush=True)
            signal.pause()


main()
