"""Drains and promotions outside Galera's monitor, under the lab's load, with every failure counted.

    PROXYSQL_BIN=... MYSQLD_BIN=... python -m bench.topologies [--rounds N] [replication] [group] [checker]

ProxySQL has its default check intervals, and the script runs once a second. Exits 1 if a transaction fails.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from tests.lab import topologies
from tests.lab.galera import Galera
from tests.lab.host import Site
from tests.lab.proxy import proxysql_binary
from tests.lab.replication import Group, Replicas

# Each case has a name, and a function that gives the commands of one round.
Case = tuple[str, Any]


def _out_and_back(node: object, *options: object) -> list[tuple[object, ...]]:
    return [("drain", node, *options), ("undrain", node, *options)]


def replication(lab: Any) -> Iterator[Case]:
    db1, _, db3 = lab.nodes
    lab.arrange(topologies.replication(lab.nodes), interval_ms=1000)
    yield "a replica", lambda: _out_and_back(db3)
    yield "the primary's reader row", lambda: _out_and_back(db1, "--hostgroup", topologies.READER)


def group(lab: Any) -> Iterator[Case]:
    lab.arrange(topologies.group(lab.nodes), interval_ms=5000)
    yield "a secondary", lambda: _out_and_back(lab.nodes[2])
    targets = itertools.cycle([*lab.nodes[1:], lab.nodes[0]])
    yield "promote", lambda: [("promote", next(targets))]
    yield "the primary", lambda: _out_and_back(lab.writers()[0])


def checker(lab: Any) -> Iterator[Case]:
    lab.arrange(topologies.checker(lab.nodes, lab.install_checker()))
    yield "a spare writer", lambda: _out_and_back(lab.nodes[2])
    yield "the writer", lambda: _out_and_back(lab.writers()[0])


def measure(lab: Any, name: str, commands: Any, rounds: int) -> int:
    codes, results = [], []
    for _ in range(rounds):
        with lab.traffic() as traffic:
            for command in commands():
                done = lab.run(*command, "--yes")
                codes.append(done.returncode)
                if done.returncode:
                    print(f"  {command[0]} ended with {done.returncode}: {done.stderr.strip()}", flush=True)
        results.append(traffic.result)
    failed = sum(len(each.failed_writes) + len(each.failed_reads) for each in results)
    stalls = [each.longest_stall * 1000 for each in results]
    print(
        f"{name}: {codes.count(0)} of {len(codes)} actions done, {sum(len(each.acknowledged) for each in results)} "
        f"writes, {failed} failures, stall {statistics.median(stalls):.0f} ms (at most {max(stalls):.0f})",
        flush=True,
    )
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--rounds", type=int, default=5, help="how often each case is run (5)")
    arguments = parser.parse_args()
    servers = {replication: Replicas, group: lambda site: Group(site, os.environ["MYSQLD_BIN"]), checker: Galera}
    failed = 0
    with tempfile.TemporaryDirectory() as os.environ["XDG_STATE_HOME"]:
        for part in (each for each in servers if each.__name__ in arguments.parts or not arguments.parts):
            with (
                closing(Site()) as site,
                closing(servers[part](site)) as nodes,
                closing(topologies.TopologyLab(nodes, proxysql_binary())) as lab,
            ):
                for name, commands in part(lab):
                    failed += measure(lab, f"{part.__name__}, {name}", commands, arguments.rounds)
    sys.exit(int(failed > 0))


if __name__ == "__main__":
    main()
