"""What a correct read/write split costs, on a real ProxySQL and three Galera nodes.

    PROXYSQL_BIN=/path/to/proxysql python -m bench.split

It compares `setup`, `setup` with a rule that sends every SELECT to the readers, and `setup --split`. It exits with 1 if
a client misses its own write behind `setup --split`, or if no read reaches a reader.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

from tests.lab import APP, MONITOR, READER, Client, Lab
from tests.lab.galera import Galera, missing
from tests.lab.host import Site
from tests.lab.proxy import proxysql_binary

CLIENTS = 4
READ = "SELECT id, n, COALESCE(n, 0) + 1 AS next FROM hot WHERE id IN (1, 2, 3) AND n >= 0 ORDER BY id LIMIT 10"
PLAIN_RULE = (
    "INSERT INTO mysql_query_rules (rule_id, active, match_digest, destination_hostgroup, apply) "
    f"VALUES (10, 1, '^SELECT', {READER}, 1)"
)
CORRECT = "`setup --split`"
COLUMNS = (
    "Routing",
    "Own writes missed",
    "Read, ms",
    "Read after a write, ms",
    "Short session, ms",
    "New connections per short session",
)


class Sample(NamedTuple):
    seconds: float
    missed: bool = False


def read(_: Lab, client: Client) -> Sample:
    started = time.perf_counter()
    client.sql(READ)
    return Sample(time.perf_counter() - started)


def read_own_write(_: Lab, client: Client) -> Sample:
    client.sql("INSERT INTO ledger (node) VALUES ('bench')")
    started = time.perf_counter()
    rows = client.sql(f"SELECT node FROM ledger WHERE id = {client.insert_id}")
    return Sample(time.perf_counter() - started, not rows)


def short_session(lab: Lab, _: Client) -> Sample:
    """A page of WordPress in small. It leaves state on its connection, which ProxySQL must then clean or replace."""
    started = time.perf_counter()
    with Client(lab.proxy.client_address, APP, "app") as client:
        client.sql("SELECT SQL_CALC_FOUND_ROWS n FROM hot LIMIT 1", "SELECT FOUND_ROWS()", READ)
    return Sample(time.perf_counter() - started)


def drive(lab: Lab, step: Callable[[Lab, Client], Sample], seconds: float) -> list[Sample]:
    def work(_: int) -> list[Sample]:
        samples, end = [], time.monotonic() + seconds
        with Client(lab.proxy.client_address, APP, "app") as client:
            while not samples or time.monotonic() < end:
                samples.append(step(lab, client))
        return samples

    with ThreadPoolExecutor(CLIENTS) as pool:
        return [sample for samples in pool.map(work, range(CLIENTS)) for sample in samples]


def set_up(lab: Lab, *options: str) -> None:
    lab.proxy.kill()
    lab.empty()
    passwords = {"PROXYDECK_MONITOR_PASSWORD": MONITOR.password, "PROXYDECK_APP_PASSWORD": APP.password}
    done = lab.run("setup", lab.nodes[0], "--app-user", APP.user, "--yes", *options, env=passwords)
    if done.returncode:
        sys.exit(done.stderr)


def opened(lab: Lab) -> int:
    return int(lab.sql("SELECT SUM(ConnOK) FROM stats_mysql_connection_pool")[0][0])


def timing(samples: list[Sample]) -> str:
    times = sorted(sample.seconds * 1000 for sample in samples)
    return f"{statistics.median(times):.2f} ({times[len(times) * 99 // 100]:.1f})"


def measure(lab: Lab, name: str, seconds: float) -> bool:
    """Print one line of the table. Returns whether the readers answered, and no write was missed."""
    reads, pairs = drive(lab, read, seconds), drive(lab, read_own_write, seconds)
    before = opened(lab)
    sessions = drive(lab, short_session, seconds)
    missed, per_session = sum(sample.missed for sample in pairs), (opened(lab) - before) / len(sessions)
    cells = name, f"{missed:,} of {len(pairs):,}", *map(timing, (reads, pairs, sessions)), f"{per_session:.2f}"
    print(f"| {' | '.join(cells)} |", flush=True)
    [(on_readers,)] = lab.sql(f"SELECT SUM(Queries) FROM stats_mysql_connection_pool WHERE hostgroup = {READER}")
    return not missed and int(on_readers) >= len(reads) + len(pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=5, help="the length of each load (default: 5)")
    seconds = parser.parse_args().seconds
    binary = proxysql_binary() or sys.exit("This needs a real ProxySQL: set PROXYSQL_BIN.")
    if problem := missing():
        sys.exit(problem)
    with (
        tempfile.TemporaryDirectory() as home,
        closing(Site()) as site,
        closing(Galera(site)) as galera,
        closing(Lab(galera, binary)) as lab,
    ):
        os.environ.update(HOME=home, XDG_STATE_HOME=home, XDG_CONFIG_HOME=home)
        lab.reset()
        [(version,)] = lab.sql("SELECT @@admin-version")
        print(f"ProxySQL {version}, {CLIENTS} clients. Times are the median, and the 99th percentile in brackets.\n")
        print(f"| {' | '.join(COLUMNS)} |\n|---{'|--:' * (len(COLUMNS) - 1)}|")
        set_up(lab)
        measure(lab, "No split", seconds)
        set_up(lab)
        lab.sql(PLAIN_RULE, "LOAD MYSQL QUERY RULES TO RUNTIME")
        measure(lab, "`^SELECT` to the readers", seconds)
        set_up(lab, "--split")
        if not measure(lab, CORRECT, seconds):
            sys.exit(f"Behind {CORRECT}, a client missed its own write or the readers did not answer.")


if __name__ == "__main__":
    main()
