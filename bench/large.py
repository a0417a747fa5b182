"""What proxydeck costs on a very large proxy, with default options.

    PROXYSQL_BIN=/path/to/proxysql python -m bench.large

The proxy has 5,000 users, 5,000 rules, 100,000 fast-routing rows and 200 hostgroups. It exits with 1 if a command fails
or a target is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import IO, NamedTuple

from tests.lab import READER, Lab, config
from tests.lab.galera import Galera, missing
from tests.lab.host import Site
from tests.lab.lab import COMMAND, environment
from tests.lab.proxy import proxysql_binary

USERS, RULES, FAST_ROUTES, HOSTGROUPS = 5000, 5000, 100_000, 200
FIRST_HOSTGROUP = 1000
LOOKING = (("status", "--format", "nagios"), ("promote", "db2", "--dry-run"))


class Cost(NamedTuple):
    cpu_seconds: float
    megabytes: float


def numbers(count: int) -> str:
    return f"(WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < {count - 1}) SELECT i FROM n)"


def enlarge(lab: Lab) -> None:
    hostgroup, node = f"{FIRST_HOSTGROUP} + i % {HOSTGROUPS}", lab.nodes[2]
    lab.sql(
        "INSERT INTO mysql_servers (hostgroup_id, hostname, port) "
        f"SELECT {hostgroup}, '{node.host}', {node.port} FROM {numbers(HOSTGROUPS)}",
        "INSERT INTO mysql_users (username, password, default_hostgroup) "
        f"SELECT 'tenant' || i, 'secret' || i, {hostgroup} FROM {numbers(USERS)}",
        "INSERT INTO mysql_query_rules (rule_id, active, username, match_digest, destination_hostgroup, apply) "
        f"SELECT 1000 + i, 1, 'tenant' || i, '^SELECT .* FROM report' || i, {READER}, 1 FROM {numbers(RULES)}",
        "INSERT INTO mysql_query_rules_fast_routing (username, schemaname, destination_hostgroup, comment) "
        f"SELECT 'tenant' || (i % {USERS}), 'shard' || i, {hostgroup}, '' FROM {numbers(FAST_ROUTES)}",
        *config.load_and_save(config.MODULES),
    )
    lab.wait_until(lambda: len(lab.writers()) == 1)


def start(lab: Lab, *arguments: object, output: IO[bytes] | int) -> subprocess.Popen:
    command = [COMMAND, *map(str, arguments)]
    return subprocess.Popen(command, env=environment(lab.env), stdout=output, stderr=subprocess.STDOUT)


def cost(lab: Lab, *arguments: object) -> Cost:
    with tempfile.TemporaryFile() as output:
        process = start(lab, *arguments, output=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(f"`{arguments[0]}` failed: {output.read().decode()[-1000:]}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def usual_cost(lab: Lab, *arguments: object) -> Cost:
    return Cost(*map(statistics.median, zip(*(cost(lab, *arguments) for _ in range(3)), strict=True)))


def share_of_a_core(pid: int, seconds: float) -> float:
    def used() -> float:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    before = used()
    time.sleep(seconds)
    return (used() - before) / seconds


def cost_of_watching(lab: Lab, seconds: float) -> float:
    """The percentage of a core that the proxy uses beyond what it uses unwatched."""
    idle = share_of_a_core(lab.proxy.pid, seconds / 4)
    process = start(lab, "watch", output=subprocess.PIPE)
    next(line for line in process.stdout if b"watching" in line)
    watched = share_of_a_core(lab.proxy.pid, seconds)
    process.terminate()
    process.wait()
    return 100 * (watched - idle)


def meets(what: str, value: float, unit: str, limit: float) -> bool:
    print(f"{what}: {value:.1f}{unit}, at most {limit:g}{'' if value <= limit else '  MISSED'}", flush=True)
    return value <= limit


def measure(lab: Lab, seconds: float) -> list[bool]:
    small = [usual_cost(lab, *arguments) for arguments in LOOKING]
    enlarge(lab)
    met = []
    for arguments, usual in zip(LOOKING, small, strict=True):
        large, name = usual_cost(lab, *arguments), " ".join(arguments)
        what = f"{name}, {large.cpu_seconds:.2f} CPU s against {usual.cpu_seconds:.2f} on a small proxy"
        met += meets(what, large.cpu_seconds / usual.cpu_seconds, " times", 4), meets(name, large.megabytes, " MB", 120)
    met.append(meets("watch, on the proxy", cost_of_watching(lab, seconds), "% of a core", 2))
    file = lab.galera.site.folder / "large.toml"
    exporting = cost(lab, "export", file)
    lab.sql("UPDATE mysql_query_rules_fast_routing SET comment = 'edited' WHERE rowid % 1000 = 0")
    lab.sql(*config.load_and_save(["MYSQL QUERY RULES"]))
    for name, each in (("export", exporting), ("apply, of 100 changed rows", cost(lab, "apply", file, "--yes"))):
        met += meets(name, each.cpu_seconds, " CPU s", 15), meets(name, each.megabytes, " MB", 300)
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=600, help="for how long to watch (default: 600)")
    options, binary = parser.parse_args(), proxysql_binary()
    if problem := missing() or (not binary and "Set PROXYSQL_BIN to a ProxySQL."):
        sys.exit(problem)
    with closing(Site()) as site, closing(Galera(site)) as galera, closing(Lab(galera, binary)) as lab:
        os.environ.update(dict.fromkeys(("HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME"), str(site.folder)))
        lab.reset(interval_ms=5000)
        sys.exit(not all(measure(lab, options.seconds)))


if __name__ == "__main__":
    main()
