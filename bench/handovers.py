"""Moving an asynchronous primary under real drivers and pools, on a real ProxySQL (PROXYSQL_BIN).

    python -m bench.handovers                                     MariaDB and MySQL (MYSQLD_BIN), on one and two proxies
    python -m bench.handovers --servers mysql --proxies 2 --only switches --switches 10

The parts, for each kind of server and number of proxies:

switches      `promote`, under all the applications of bench/clients at once. None of them retries.
others        The same by flipping read_only, and by orchestrator (ORCHESTRATOR_BIN), alone and through --command.
application   WordPress through the rolling restart of docs/runbooks.md.
faults        bench/handover_faults.py: SIGKILL after each statement that changes anything, and each server's crash.

The exit code is 1 if a target is missed: a failed transaction or a lost write under `promote`, two writable servers,
or a median pause of 200 ms or more. The other ways are measured for comparison only.
"""

import argparse
import itertools
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from bench import handover_faults
from bench.applications import AFTERMATH, act, install, line
from bench.clients.install import INSTALLERS, Command, default_cache
from bench.clients.running import ClientError, Running, login
from bench.orchestrator import Orchestrator
from bench.sites.results import Case
from bench.sites.wordpress import WordPress
from bench.whole_applications import Bench
from tests.lab import Lab, topologies, wait_until
from tests.lab.config import load_and_save
from tests.lab.host import Site
from tests.lab.proxy import proxysql_binary, version_of
from tests.lab.replication import Node, Replicas

PARTS = ("switches", "others", "application", "faults")
PAUSE_TARGET_MS = 200
HEADING = [
    "Way",
    "Switches",
    "Transactions",
    "Failed",
    "Lost",
    "Two writable",
    "Pause, ms: median (max)",
    "Slowest, ms",
]
# It moves the primary from one server to another, and returns the pause in milliseconds if it has one.
Way = Callable[[Node, Node], float | None]


class Comparison:
    def __init__(self, lab: Lab, proxies: int, commands: dict[str, Command]) -> None:
        self.lab, self.servers, self.proxies, self.commands = lab, lab.galera, proxies, commands

    def prepare(self) -> None:
        """Proxies with ProxySQL's own check intervals, which the doctor prepares from what the applications send.

        Insert ids are kept for the lab's 1 s. With ProxySQL's 10 s, each switch waits 18 s more, outside its pause.
        """
        lab, defaults = self.lab, {"mysql-monitor_replication_lag_interval": 10_000}
        limit = 0 if self.servers.is_mysql and version_of(proxysql_binary()).startswith("2.") else 10
        lab.arrange(topologies.replication(lab.nodes, max_replication_lag=limit), 1000, defaults, self.proxies)
        for proxy in lab.proxies:
            proxy.sql("DELETE FROM mysql_query_rules", *load_and_save(["MYSQL QUERY RULES"]))
        primary = lab.nodes[0]
        primary.sql(
            "DROP TABLE IF EXISTS app.orders, app.sbtest1",
            "CREATE TABLE app.orders (id BIGINT AUTO_INCREMENT PRIMARY KEY, node VARCHAR(20))",
        )
        if "sysbench" in self.commands:
            arguments = [*self.commands["sysbench"], primary.host, str(primary.port), "prepare"]
            subprocess.run(arguments, env=login(), capture_output=True, check=True)
        fixes = [act(lab, "doctor", "--fix", "server-version")]
        with ExitStack() as stack:
            clients = self._start(stack)
            fixes.append(act(lab, "doctor", "--fix", "driver-pins"))
            for client in clients.values():
                client.stop()
        for fix in (fix for fix in fixes if fix.exit):
            raise ClientError(f"`{fix.command}` exited {fix.exit}: {fix.message}")

    def _start(self, stack: ExitStack) -> dict[str, Running]:
        clients = {}
        for (name, command), proxy in zip(self.commands.items(), itertools.cycle(self.lab.proxies)):
            log = self.servers.site.folder / f"{name}.log"
            clients[name] = stack.enter_context(closing(Running(command, proxy.client_address, 3600, log)))
        for client in clients.values():
            client.wait_ready()
        time.sleep(AFTERMATH)
        return clients

    def measure(self, title: str, way: Way, switches: int) -> Iterator[str]:
        """Print a row, and yield what was wrong."""
        servers, pauses = self.servers, []
        servers.writable()[0].sql("TRUNCATE app.orders")
        with ExitStack() as stack:
            both = stack.enter_context(servers.watching_for_two_writable(every=0.02))
            clients = self._start(stack)
            for _ in range(switches):
                time.sleep(random.random())
                [old] = servers.writable()
                new = random.choice([node for node in servers.nodes if node is not old])
                pauses.append(way(old, new))
                wait_until(lambda new=new: self._is_primary(new), 60, f"{new.name} to be the primary")
            time.sleep(AFTERMATH)
            reports = {name: client.stop() for name, client in clients.items()}
        servers.catch_up()
        # sysbench deletes a row for each that it inserts, so its table can only be compared between the servers.
        acknowledged = sum(report.acknowledged for name, report in reports.items() if name != "sysbench")
        lost = max(0, acknowledged - min(int(node.sql("SELECT COUNT(*) FROM app.orders")[0][0]) for node in servers))
        are_alike = len({tuple(node.sql("CHECKSUM TABLE app.orders, app.sbtest1")) for node in servers}) == 1
        errors = Counter(f"{name}: {error}" for name, report in reports.items() for error in report.errors)
        paused = [pause for pause in pauses if pause is not None]
        total = sum(report.acknowledged for report in reports.values()) + errors.total()
        pause = f"{statistics.median(paused):.0f} ({max(paused):.0f})" if paused else "-"
        slowest = max(report.slowest_ms for report in reports.values())
        print(line([title, switches, total, errors.total(), lost, len(both), pause, slowest]), flush=True)
        yield from (f"{count} failed with {error}" for error, count in errors.most_common(5))
        yield from [f"{lost} acknowledged writes are missing, or the servers differ."] * bool(lost or not are_alike)
        yield from [f"Two servers were writable: {both[:3]}"] * bool(both)
        yield from [f"The median pause was {pause} ms."] * (
            bool(paused) and statistics.median(paused) >= PAUSE_TARGET_MS
        )

    def _is_primary(self, node: Node) -> bool:
        tree = {each.name: None if each is node else node.name for each in self.servers.nodes}
        return self.servers.tree() == tree and all(proxy.writers() == [str(node)] for proxy in self.lab.proxies)

    def promoting(self, _: Node, new: Node, *options: str) -> float | None:
        action = act(self.lab, "promote", new.name, *options)
        if action.exit:
            raise ClientError(f"`promote` exited {action.exit}: {action.message} {action.guards}")
        return action.pause_ms

    def flipping(self, old: Node, new: Node) -> None:
        """As a careful DBA would, with no word to ProxySQL."""
        old.sql("SET GLOBAL read_only = 1")
        self.servers.catch_up(old)
        new.sql("STOP REPLICA", "RESET REPLICA ALL", "SET GLOBAL read_only = 0")
        old.sql(*["SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos"] * (not self.servers.is_mysql))
        for node in (node for node in self.servers.nodes if node is not new):
            self.servers.follow(node, new)

    def others(self, switches: int) -> Iterator[str]:
        list(self.measure("read_only by hand", self.flipping, switches))
        with closing(Orchestrator(self.lab)) as tool:

            def alone(old: Node, new: Node) -> None:
                tool.look(old)
                tool.ask(tool.takeover(old, new))

            def through_command(old: Node, new: Node) -> float | None:
                tool.look(old)
                request = f"curl -fsS --noproxy '*' -o /dev/null {tool.url}/{tool.takeover(old, new)}"
                return self.promoting(old, new, "--command", request)

            list(self.measure("orchestrator", alone, switches))
            found = self.measure("orchestrator through `--command`", through_command, switches)
            yield from (problem for problem in found if "median pause" not in problem)


def application(lab: Lab, files: Path) -> Iterator[str]:
    lab.galera.report_addresses = True
    lab.galera.close()
    case, bench = Case(WordPress.name, split=False), Bench(lab, {"wordpress": files}, lambda _: None)
    bench.rolling({"wordpress": case}, workers=3)
    steps = case.during_actions(True)
    print(
        f"WordPress through a rolling restart: {sum(step.result != 'right' for step in steps)} of {len(steps)} steps "
        f"failed or were wrong. Pauses: {', '.join(f'{pause.seconds * 1000:.0f}' for pause in case.pauses)} ms.",
        flush=True,
    )
    return case.misses()


def run(lab: Lab, proxies: int, options: argparse.Namespace) -> Iterator[str]:
    parts = options.only or PARTS
    if {"switches", "others"}.intersection(parts):
        comparison = Comparison(lab, proxies, install(options.applications or [*INSTALLERS], options.cache))
        comparison.prepare()
        print(f"{line(HEADING)}\n|---{'|--:' * (len(HEADING) - 1)}|")
        if "switches" in parts:
            yield from comparison.measure("`promote`", comparison.promoting, options.switches)
        if "others" in parts:
            yield from comparison.others(options.other_switches)
    if "faults" in parts:
        yield from handover_faults.run(lab, proxies)
    # It has the address of one proxy.
    if "application" in parts and proxies == 1:
        yield from application(lab, WordPress.fetch(options.cache.resolve()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("applications", nargs="*", help=f"any of {', '.join(INSTALLERS)} (default: all)")
    parser.add_argument("--servers", choices=["mariadb", "mysql"], action="append", help="(default: both)")
    parser.add_argument("--proxies", type=int, choices=[1, 2], action="append", help="(default: both)")
    parser.add_argument("--only", choices=PARTS, action="append", help="(default: all parts)")
    parser.add_argument("--switches", type=int, default=50, help="by `promote` (default: 50)")
    parser.add_argument("--other-switches", type=int, default=10, help="by each other way (default: 10)")
    parser.add_argument("--cache", type=Path, default=default_cache(), help="where to build (default: %(default)s)")
    options = parser.parse_args()
    binary = proxysql_binary() or sys.exit("This needs a real ProxySQL: set PROXYSQL_BIN.")
    random.seed(0)
    missed = False
    for kind, proxies in itertools.product(options.servers or ["mariadb", "mysql"], options.proxies or [1, 2]):
        with ExitStack() as stack:
            home = stack.enter_context(tempfile.TemporaryDirectory())
            os.environ.update(HOME=home, XDG_STATE_HOME=home, XDG_CONFIG_HOME=home)
            mysqld = os.environ["MYSQLD_BIN"] if kind == "mysql" else None
            servers = stack.enter_context(closing(Replicas(stack.enter_context(closing(Site())), mysqld)))
            lab = stack.enter_context(closing(topologies.TopologyLab(servers, binary)))
            servers.reset()
            print(
                f"\n{proxies} x ProxySQL {version_of(binary)}, {servers[0].sql('SELECT @@version')[0][0]}\n", flush=True
            )
            try:
                for problem in run(lab, proxies, options):
                    missed = True
                    print(f"MISSED: {problem}", flush=True)
            except (ClientError, AssertionError, OSError) as error:
                missed = True
                print(f"MISSED: It did not finish. {error}", flush=True)
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
