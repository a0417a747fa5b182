"""Failed transactions and stalls when the writer moves, on a real ProxySQL (PROXYSQL_BIN) at its default 5 s checks.

    python -m bench.switchover               everything, in about a quarter of an hour
    python -m bench.switchover --quick       one run of each
    python -m bench.switchover --only slow   the rows whose name contains a word

Each run has traffic of its own (tests/lab/load.py) and starts at a random point of the check interval.
"""

import argparse
import asyncio
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.verbs.promote import Promote
from proxydeck.connect.live import LiveNetwork
from tests.lab import Lab
from tests.lab.galera import Galera
from tests.lab.host import Site
from tests.lab.proxy import proxysql_binary
from tests.lab.runbook import rolling_restart
from tests.lab.traffic import Result

INTERVAL = 5
SLOW_LINK = 0.2
Method = Callable[[Lab], object]


def standby(lab: Lab) -> str:
    return random.choice([node.name for node in lab.nodes if str(node) not in lab.writers()])


def command(lab: Lab, *arguments: str) -> None:
    result = lab.run(*arguments, "--yes")
    if result.returncode:
        sys.exit(f"proxydeck {' '.join(arguments)} exited {result.returncode}:\n{result.stderr}")


def promote(lab: Lab) -> None:
    command(lab, "promote", standby(lab))


def drain(lab: Lab) -> None:
    command(lab, "drain", lab.writers()[0])


def promote_from_afar(lab: Lab) -> None:
    """The proxy and every node are behind a relay that delays each round trip."""
    nodes = {node.address: lab.relay(node.address, SLOW_LINK).address for node in lab.nodes}
    settings = replace(lab.settings, proxies=(lab.relay(round_trip=SLOW_LINK).address,), node_map=nodes)

    async def act() -> None:
        with closing(LiveNetwork(settings)) as network:
            executor = Executor(network, None)
            outcome = await executor.apply(await executor.propose(Promote(standby(lab)), Options()), lambda _: None)
            if outcome.exit:
                sys.exit(outcome.message)

    asyncio.run(act())


def raise_weight_by_hand(lab: Lab) -> None:
    lab.sql(
        f"UPDATE mysql_servers SET weight=2000 WHERE hostname='{lab.nodes[1].host}'", "LOAD MYSQL SERVERS TO RUNTIME"
    )
    time.sleep(INTERVAL + 1)


def reject_by_hand(lab: Lab) -> None:
    lab.nodes[0].sql("SET GLOBAL wsrep_reject_queries=ALL")
    time.sleep(INTERVAL + 1)


def nothing(lab: Lab) -> None:
    time.sleep(INTERVAL + 1)


def trials(lab: Lab, method: Method, runs: int, reader_mode: int = 2, second: str = "") -> Iterator[Result]:
    """`second` adds a proxy: "independent" or "clustered"."""
    for run in range(runs):
        if run == 0 or method is not promote:
            lab.reset(reader_mode=reader_mode, interval_ms=INTERVAL * 1000)
            if second:
                lab.add_proxy(clustered=second == "clustered")
        with lab.traffic() as traffic:
            time.sleep(random.uniform(0, INTERVAL))
            method(lab)
        if lost := set(traffic.result.acknowledged) - set.intersection(*map(lab.ledger, _serving(lab))):
            sys.exit(f"{len(lost)} acknowledged writes are missing")
        if method not in (raise_weight_by_hand, reject_by_hand):
            for failure in {*traffic.result.failed_writes, *traffic.result.failed_reads}:
                print(failure, file=sys.stderr)
        yield traffic.result


def _serving(lab: Lab) -> list[int]:
    return [n for n, node in enumerate(lab.nodes) if node.sql("SELECT @@wsrep_reject_queries") == [("NONE",)]]


def row(name: str, results: list[Result]) -> str:
    def spread(values: list[float]) -> str:
        return f"{statistics.median(values):.0f} ({min(values):.0f}-{max(values):.0f})"

    cells = [
        name,
        len(results),
        sum(len(result.acknowledged) for result in results),
        spread([len(result.failed_writes) for result in results]),
        spread([len(result.failed_reads) for result in results]),
        spread([result.writer_changes for result in results]),
        spread([result.longest_stall * 1000 for result in results]),
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    binary = proxysql_binary() or sys.exit("This needs a real ProxySQL: set PROXYSQL_BIN.")
    random.seed(0)
    proxies = {"": ("one proxy", 8), "independent": ("two proxies", 5), "clustered": ("two clustered proxies", 4)}
    plan = [
        *(
            (f"`promote`, reader mode {mode}, {label}", partial(trials, reader_mode=mode, second=second), promote, runs)
            for mode in range(3)
            for second, (label, runs) in proxies.items()
        ),
        ("`drain` of the writer", trials, drain, 3),
        (f"`promote` over a slow link ({SLOW_LINK * 1000:.0f} ms)", trials, promote_from_afar, 3),
        ("`restart --failback` of all three nodes", trials, rolling_restart, 3),
        ("By hand: raise the weight, LOAD", trials, raise_weight_by_hand, 5),
        ("By hand: `wsrep_reject_queries=ALL`", trials, reject_by_hand, 5),
        ("Nothing, as a control", trials, nothing, 3),
    ]
    print("Median (range) per run.\n")
    print("| Method | Runs | Writes in all | Failed writes | Failed reads | Changes of writer | Longest stall, ms |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    promotions: list[Result] = []
    with (
        tempfile.TemporaryDirectory() as home,
        closing(Site()) as site,
        closing(Galera(site)) as galera,
        closing(Lab(galera, binary)) as lab,
    ):
        os.environ.update(HOME=home, XDG_STATE_HOME=home, XDG_CONFIG_HOME=home)
        for name, run, method, runs in plan:
            if options.only in name:
                results = list(run(lab, method, 1 if options.quick else runs))
                promotions += results if method is promote else []
                print(row(name, results), flush=True)
    if promotions:
        print(row("**All local promotions**", promotions))


if __name__ == "__main__":
    main()
