"""Moving the writer under real drivers and pools, on a real ProxySQL (PROXYSQL_BIN) at its default 5 s checks.

    python -m bench.applications                           every application, in about 25 minutes
    python -m bench.applications django go --promotions 1  some of them, briefly
    python -m bench.applications --split                   behind `setup --split`

Each application (bench/clients) first meets one `promote` on an unprepared proxy. Then `doctor --fix driver-pins`
runs and the application restarts, and under that one process come the promotions, a `drain` of the writer and an
`undrain`. The exit code is 1 if a target is missed: no failed transaction, no lost write, no write on the old writer,
a median pause under 150 ms, every action under 25 s, and the auto-increment delay back at 5 after each.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from bench.clients.install import INSTALLERS, Command, InstallError, default_cache
from bench.clients.running import ClientError, Report, Running, login
from tests.lab import DBA, Client, Lab
from tests.lab.config import load_and_save
from tests.lab.galera import Galera, Node, missing
from tests.lab.host import Site
from tests.lab.proxy import proxysql_binary

INTERVAL = 5
PAUSE_TARGET_MS, ACTION_TARGET = 150, 25
ACTION_LIMIT = 120
WARM_UP, AFTERMATH, SAMPLE = 3, 2, 0.05
DELAY, USUAL_DELAY = "mysql-auto_increment_delay_multiplex", "5"
COLUMNS = {
    "Application": "---",
    "Unprepared `promote`": "---",
    "Moves": "--:",
    "Failed": "--:",
    "Writes on the old writer": "--:",
    "Writers in order": "---",
    "Pause, ms: median (max)": "--:",
    "Slowest request, ms": "--:",
    "Longest action, s": "--:",
    "Acknowledged / stored": "--:",
    "Delay restored": "---",
}


@dataclass
class Action:
    command: str
    exit: int
    seconds: float
    guards: list[str]
    message: str
    pause_ms: float | None
    delay: str
    # What the nodes showed. Only an action that should move the writer is watched.
    late_writes: int = 0
    moved: bool = False


@dataclass
class Run:
    """What happened under one process of an application."""

    writers: list[str]
    actions: list[Action] = field(default_factory=list)
    report: Report | None = None
    stored: int = 0
    # sysbench's table does not say which node wrote a row.
    writers_stored: list[str] | None = None


def act(lab: Lab, *arguments: str) -> Action:
    began = time.monotonic()
    result = lab.run(*arguments, "--yes", "--format", "json", timeout=ACTION_LIMIT)
    seconds = time.monotonic() - began
    outcome = json.loads(result.stdout) if result.stdout.startswith("{") else {}
    paused = outcome.get("held_seconds")
    [(delay,)] = lab.sql(f"SELECT variable_value FROM runtime_global_variables WHERE variable_name = '{DELAY}'")
    return Action(
        command=" ".join(arguments),
        exit=result.returncode,
        seconds=seconds,
        guards=list(dict.fromkeys(guard["name"] for guard in outcome.get("guards", ()))),
        message=outcome.get("message") or result.stderr.strip(),
        pause_ms=None if paused is None else paused * 1000,
        delay=delay,
    )


def writer(lab: Lab) -> Node:
    return next(node for node in lab.nodes if str(node) in lab.writers())


def standby(lab: Lab) -> Node:
    return random.choice([node for node in lab.nodes if str(node) not in lab.writers()])


def replicated(node: Client | Node) -> int:
    """How many transactions began on this node and were sent to the cluster."""
    return int(node.sql("SHOW GLOBAL STATUS LIKE 'wsrep_replicated'")[0][1])


def move(lab: Lab, run: Run, verb: str, target: Node) -> bool:
    """Run an action, and count what the old writer commits once another node has begun to. Say whether it worked."""
    time.sleep(random.uniform(0, INTERVAL))
    old = writer(lab)
    with ExitStack() as stack:
        others = {node: stack.enter_context(Client(node.address, DBA)) for node in lab.nodes}
        former = others.pop(old)
        before = {node: replicated(client) for node, client in others.items()}

        def writing() -> list[Node]:
            return [node for node, client in others.items() if replicated(client) > before[node]]

        acting = stack.enter_context(ThreadPoolExecutor(1)).submit(act, lab, verb, target.name)
        while not acting.done() and not writing():
            time.sleep(SAMPLE)
        at_switch = replicated(former)
        action = acting.result()
        time.sleep(AFTERMATH)
        new = target if verb == "promote" else writer(lab)
        action.moved = writing() == [new]
        if writing() or not action.exit:
            action.late_writes = replicated(former) - at_switch
    run.actions.append(action)
    if action.moved:
        run.writers.append(new.name)
    return action.moved and not action.exit


def create_table(lab: Lab, name: str, command: Command) -> None:
    node = lab.nodes[0]
    node.sql(
        "DROP TABLE IF EXISTS app.orders, app.sbtest1",
        "CREATE TABLE app.orders (id BIGINT AUTO_INCREMENT PRIMARY KEY, node VARCHAR(20))",
    )
    if name == "sysbench":
        # Galera would leave gaps between the ids, on which sysbench deadlocks with itself.
        node.sql("SET GLOBAL wsrep_auto_increment_control = OFF")
        arguments = [*command, node.host, str(node.port), "prepare"]
        result = subprocess.run(arguments, env=login(), capture_output=True, text=True)
        node.sql("SET GLOBAL wsrep_auto_increment_control = ON")
        if result.returncode:
            raise ClientError(f"sysbench could not create its table:\n{result.stdout}{result.stderr}")


def committed(lab: Lab) -> int:
    """The cluster's count of transactions, once every node has caught up."""
    lab.galera.catch_up()
    return int(lab.nodes[0].status()["wsrep_last_committed"])


@contextmanager
def application(lab: Lab, name: str, command: Command, actions: int) -> Iterator[Run]:
    """Run an application, with time for so many actions, and afterwards look up its writes."""
    lab.nodes[0].sql("TRUNCATE app.orders")
    before = committed(lab)
    run = Run([writer(lab).name])
    limit = (actions + 1) * (ACTION_LIMIT + INTERVAL + AFTERMATH)
    with closing(Running(command, lab.proxy.client_address, limit, lab.galera.site.folder / "client.log")) as client:
        client.wait_ready()
        time.sleep(WARM_UP)
        yield run
        run.report = client.stop()
    transactions = committed(lab) - before
    if name == "sysbench":
        # It deletes a row for each that it inserts, so only the transactions can be counted.
        run.stored = transactions
    else:
        # A node hands out ids above all that it has applied, so across a switch they follow the order of commits.
        nodes = [node for (node,) in lab.nodes[0].sql("SELECT node FROM app.orders ORDER BY id")]
        run.stored, run.writers_stored = len(nodes), [node for node, _ in groupby(nodes)]


def measure(lab: Lab, name: str, command: Command, promotions: int, split: bool) -> tuple[Run, Run]:
    """The unprepared run and the prepared one."""
    # A new process, so that nothing of the last application is left in it.
    lab.proxy.kill()
    # The lab shortens this timeout for its tests, and prepares the proxy for drivers. Here both are as ProxySQL ships.
    lab.reset(interval_ms=INTERVAL * 1000, variables={f"{DELAY}_timeout_ms": 10_000}, driver_rule=False)
    lab.sql("DELETE FROM mysql_query_rules", *load_and_save(["MYSQL QUERY RULES"]))
    if split and (done := lab.run("setup", lab.nodes[0], "--split", "--no-driver-rule", "--yes")).returncode:
        raise ClientError(f"`setup --split` failed: {done.stderr}")
    create_table(lab, name, command)
    # MySQL Connector/J may not connect at all without this one.
    version_fix = act(lab, "doctor", "--fix", "server-version")
    with application(lab, name, command, 2) as unprepared:
        move(lab, unprepared, "promote", standby(lab))
        unprepared.actions += [version_fix, act(lab, "doctor", "--fix", "driver-pins")]
    with application(lab, name, command, promotions + 2) as prepared:
        if all(move(lab, prepared, "promote", standby(lab)) for _ in range(promotions)):
            drained = writer(lab)
            move(lab, prepared, "drain", drained)
            prepared.actions.append(act(lab, "undrain", drained.name))
            time.sleep(AFTERMATH)
    return unprepared, prepared


def pauses(run: Run) -> list[float]:
    return [action.pause_ms for action in run.actions if action.moved and action.pause_ms is not None]


def misses(unprepared: Run, prepared: Run) -> Iterator[str]:
    for stage, run in (("Unprepared", unprepared), ("Prepared", prepared)):
        for error, count in Counter(run.report.errors).most_common():
            yield f"{stage}, {count} failed with: {error}"
        if run.stored != run.report.acknowledged:
            yield f"{stage}, {run.report.acknowledged} writes were acknowledged and {run.stored} stored."
        if run.writers_stored not in (None, run.writers):
            yield f"{stage}, the rows came from {' '.join(run.writers_stored)}, not {' '.join(run.writers)}."
        for action in run.actions:
            subject = f"{stage}, `{action.command}`"
            # The unprepared promotion is the only action that may fail.
            if action.exit and action is not unprepared.actions[0]:
                yield f"{subject} exited {action.exit}: {action.message}"
            if not action.exit and action.command.startswith(("promote", "drain")) and not action.moved:
                yield f"{subject} exited 0, but the writes did not move to the new writer alone."
            if action.late_writes:
                yield f"{subject} left {action.late_writes} writes on the old writer."
            if action.seconds >= ACTION_TARGET:
                yield f"{subject} took {action.seconds:.1f} s: {action.message}"
            if action.delay != USUAL_DELAY:
                yield f"{subject} left {DELAY} at {action.delay}."
    if not pauses(prepared):
        yield "No pause was measured."
    elif (median := statistics.median(pauses(prepared))) >= PAUSE_TARGET_MS:
        yield f"The median pause was {median:.0f} ms."


def line(cells: list[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def row(unprepared: Run, prepared: Run) -> str:
    first, report, paused = unprepared.actions[0], prepared.report, pauses(prepared)
    guards = f" ({', '.join(f'`{name}`' for name in first.guards)})" if first.guards else ""
    in_order = "yes" if prepared.writers_stored == prepared.writers else "no"
    cells = [
        report.driver,
        f"exit {first.exit}{guards} in {first.seconds:.1f} s, {len(unprepared.report.errors)} failed",
        sum(action.moved for action in prepared.actions),
        len(report.errors),
        sum(action.late_writes for action in prepared.actions),
        "-" if prepared.writers_stored is None else in_order,
        f"{statistics.median(paused):.0f} ({max(paused):.0f})" if paused else "-",
        report.slowest_ms,
        f"{max(action.seconds for action in prepared.actions):.1f}",
        f"{report.acknowledged} / {prepared.stored}",
        "yes" if all(action.delay == USUAL_DELAY for action in unprepared.actions + prepared.actions) else "no",
    ]
    return line(cells)


def heading(lab: Lab, promotions: int, split: bool) -> str:
    [(proxy,)] = lab.sql("SELECT variable_value FROM global_variables WHERE variable_name = 'admin-version'")
    [(server,)] = lab.nodes[0].sql("SELECT SUBSTRING_INDEX(@@version, '-', 1)")
    galera = lab.nodes[0].status()["wsrep_provider_version"].partition("(")[0]
    return (
        f"ProxySQL {proxy} {'with' if split else 'without'} a read/write split, MariaDB {server}, Galera {galera}. "
        f"Once prepared: `promote` x {promotions}, then `drain`.\n\n{line([*COLUMNS])}\n|{'|'.join(COLUMNS.values())}|"
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("applications", nargs="*", help=f"any of {', '.join(INSTALLERS)} (default: all)")
    parser.add_argument("--promotions", type=int, default=5, help="how many, once prepared (default: 5)")
    parser.add_argument("--split", action="store_true", help="add the read/write split of `setup --split`")
    parser.add_argument("--cache", type=Path, default=default_cache(), help="where to build (default: %(default)s)")
    options = parser.parse_args()
    if unknown := [name for name in options.applications if name not in INSTALLERS]:
        parser.error(f"There is no application {unknown[0]}. Choose from {', '.join(INSTALLERS)}.")
    if options.promotions < 0:
        parser.error("--promotions cannot be negative.")
    return options


def install(names: list[str], cache: Path) -> dict[str, Command]:
    commands, problems = {}, []
    for name in names:
        try:
            commands[name] = INSTALLERS[name](cache.resolve())
        except InstallError as error:
            problems.append(f"{name}: {error}")
    return sys.exit("\n".join(problems)) if problems else commands


def main() -> None:
    options = parse_options()
    binary = proxysql_binary() or sys.exit("This needs a real ProxySQL: set PROXYSQL_BIN.")
    if problem := missing():
        sys.exit(problem)
    commands = install(options.applications or [*INSTALLERS], options.cache)
    random.seed(0)
    missed = False
    with (
        tempfile.TemporaryDirectory() as home,
        closing(Site()) as site,
        closing(Galera(site)) as galera,
        closing(Lab(galera, binary)) as lab,
    ):
        lab.reset()
        print(heading(lab, options.promotions, options.split), flush=True)
        for name, command in commands.items():
            # Each application has a journal of its own, so that an unfinished action cannot block the next one's.
            state = tempfile.mkdtemp(dir=home)
            os.environ.update(HOME=state, XDG_STATE_HOME=state, XDG_CONFIG_HOME=state)
            try:
                runs = measure(lab, name, command, options.promotions, options.split)
                cells, problems = row(*runs), list(misses(*runs))
            except (ClientError, subprocess.TimeoutExpired) as error:
                cells, problems = line([name, "did not finish", *["-"] * (len(COLUMNS) - 2)]), [str(error)]
            print(cells, flush=True)
            for problem in problems:
                print(f"{name}: {problem}", file=sys.stderr)
            missed |= bool(problems)
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
