"""Moving the writer under whole, busy applications, on a real ProxySQL (PROXYSQL_BIN) with every default.

    python -m bench.whole_applications                       everything
    python -m bench.whole_applications mediawiki --split no --promotions 1 --only switches     one short case
    python -m bench.whole_applications --only quiet --split no     an hour in which nothing may raise an alarm

Each application (bench/sites) is installed through an empty proxy after `proxydeck setup`, and then used by workers
that never rest, check every result and repeat nothing. It gets the promotions, a `drain` of the writer and a restart
of the proxy. Then all of them run at once through a rolling restart. This is done without and with `setup --split`.

The exit code is 1 if a target is missed: every action done, no failed or wrong step except while the proxy restarts,
no request over 1.5 s because of a pause, and the drain still in force after that restart.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from bench.applications import INTERVAL, line, replicated, writer
from bench.clients.install import InstallError, default_cache
from bench.clients.running import ClientError
from bench.sites.application import Application
from bench.sites.browser import Span
from bench.sites.keystone import Keystone
from bench.sites.mediawiki import MediaWiki
from bench.sites.powerdns import PowerDNS
from bench.sites.results import COLUMNS, Action, Case
from bench.sites.wordpress import WordPress
from bench.sites.workers import Workers
from bench.situations import console
from tests.lab import Lab
from tests.lab.accounts import MONITOR
from tests.lab.galera import Galera, Node, missing
from tests.lab.host import Site
from tests.lab.proxy import proxysql_binary, version_of
from tests.lab.runbook import rolling_restart

APPLICATIONS = {kind.name.lower(): kind for kind in (WordPress, MediaWiki, Keystone, PowerDNS)}
SPLITS = {"no": [False], "yes": [True], "both": [False, True]}
ACTION_LIMIT = 180
Show = Callable[[str], None]
ALARM = re.compile("STALLED|FAILING|IMPAIRED")


def database_of(name: str, split: bool) -> str:
    return f"{name}_split" if split else name


def reported(command: str, began: float, output: str) -> Action:
    """An action that has just ended, from its output: progress, and then a JSON document."""
    _, found, rest = f"\n{output}".rpartition("\n{")
    result = json.loads("{" + rest) if found else {"status": "an error", "message": output.strip()}
    pauses = [Span(pause["began"], pause["began"] + pause["seconds"]) for pause in result.get("pauses", ())]
    objections = [f"[{guard['name']}] {guard['message']}" for guard in result.get("guards", ())]
    message = " ".join([result["message"], *objections])
    return Action(command, Span(began, time.time()), result["status"], message, pauses)


class Bench:
    """The lab, and the applications that have been installed in it."""

    def __init__(self, lab: Lab, files: dict[str, Path], show: Show) -> None:
        self.lab, self.files, self.show = lab, files, show
        # With this, a console watches while the applications work. Its alarms about clients count as problems.
        self.watches = False
        self.installed: dict[str, Application] = {}
        self.arguments = ["-h", str(lab.proxy.address), "--format", "json"]

    def act(self, *arguments: str, env: dict[str, str] | None = None) -> Action:
        began = time.time()
        result = self.lab.run(*arguments, *self.arguments, "--yes", env=env, timeout=ACTION_LIMIT)
        action = reported(" ".join(arguments), began, f"{result.stderr}\n{result.stdout}")
        self.show(f"$ proxydeck {action.command}\n{result.stderr}{action.status}: {action.message}\n")
        return action

    def start_afresh(self) -> None:
        """Healthy nodes, a proxy as just installed, and an empty journal."""
        state = tempfile.mkdtemp(dir=self.lab.galera.site.folder)
        os.environ.update(HOME=state, XDG_STATE_HOME=state, XDG_CONFIG_HOME=state)
        self.lab.proxy.kill()
        self.lab.galera.reset()
        self.lab.empty()

    def set_up(self, name: str, split: bool) -> Application:
        """Run `setup` for an application, and install it through the proxy unless an earlier case has."""
        database = database_of(name, split)
        application = self.installed.get(database)
        if not application:
            application = APPLICATIONS[name](self.lab, self.files[name], database, split=split)
            self.lab.nodes[0].sql(
                f"DROP DATABASE IF EXISTS {database}",
                f"DROP USER IF EXISTS {application.login.user}",
                f"CREATE DATABASE {database}",
                f"CREATE USER {application.login.user} IDENTIFIED BY '{application.login.password}'",
                f"GRANT ALL ON {database}.* TO {application.login.user}",
            )
        passwords = {
            "PROXYDECK_MONITOR_PASSWORD": MONITOR.password,
            "PROXYDECK_APP_PASSWORD": application.login.password,
        }
        accounts = "--monitor-user", MONITOR.user, "--app-user", application.login.user
        setup = self.act("setup", str(self.lab.nodes[0]), *accounts, *["--split"] * split, env=passwords)
        if setup.status != "done":
            raise ClientError(f"`setup` ended as {setup.status}: {setup.message}")
        if database not in self.installed:
            application.install()
            self.installed[database] = application
            self.show(f"{application.name} is installed.\n")
        return application

    @contextmanager
    def using(self, cases: dict[str, Case], workers: int) -> Iterator[Callable[[], None]]:
        """Keep these applications busy behind a new proxy, and then look at what they stored.

        This gives a function that waits until each of their workers has had a good round.
        """
        self.start_afresh()
        crews = [(case, Workers(self.set_up(name, case.split), workers)) for name, case in cases.items()]

        def wait_for_round(since: float | None = None) -> None:
            since = time.time() if since is None else since
            for _, crew in crews:
                crew.wait_for_round(since)

        with ExitStack() as stack:
            for case, crew in crews:
                case.steps = stack.enter_context(crew.running()).steps
            wait_for_round(since=0)
            for case, _ in crews:
                case.warm_at = time.time()
            seen = stack.enter_context(console(self.lab.settings)) if self.watches else []
            yield wait_for_round
        for case, crew in crews:
            until = case.outage.began if case.outage else float("inf")
            alarms = [text for at, text in seen if at - time.monotonic() + time.time() < until and ALARM.search(text)]
            case.problems += (f"The console said: {text}" for text in alarms[:3])
            case.problems += self.audit(crew.application)

    def audit(self, application: Application) -> Iterator[str]:
        self.lab.galera.catch_up()
        for meaning, query in application.audits:
            for node in self.lab.nodes:
                if rows := node.sql(f"USE {application.database}", query):
                    yield f"{node.name} has {len(rows)} {meaning}."

    def switches(self, name: str, case: Case, promotions: int, workers: int) -> None:
        nodes = self.lab.nodes
        with self.using({name: case}, workers) as wait_for_round:

            def move(verb: str, target: Node) -> bool:
                old = writer(self.lab)
                case.actions.append(action := self.act(verb, target.name))
                before = {node: replicated(node) for node in nodes}
                wait_for_round()
                writing = [node for node in nodes if replicated(node) > before[node]]
                right = writing == [target] if verb == "promote" else len(writing) == 1 and writing != [old]
                if action.status == "done" and not right:
                    names = " and ".join(node.name for node in writing)
                    case.problems.append(f"After `{action.command}`, the writes went to {names}.")
                return action.status == "done"

            for _ in range(promotions):
                move("promote", nodes[nodes.index(writer(self.lab)) - 1])
            if move("drain", drained := writer(self.lab)):
                self.restart_proxy(case, drained, wait_for_round)

    def restart_proxy(self, case: Case, drained: Node, wait_for_round: Callable[[], None]) -> None:
        """Kill the proxy under load and start it. The drained node must get nothing, before its checks or after."""
        written, began = replicated(drained), time.time()
        case.outage = Span(began, float("inf"))
        self.lab.proxy.restart()
        checked_twice = time.time() + INTERVAL + 1
        if not self.lab.writers():
            case.drain_held = False
            raise ClientError("The proxy had no writer after its restart.")
        wait_for_round()
        case.outage = Span(began, time.time())
        time.sleep(max(0, checked_twice - time.time()))
        pool = self.lab.sql(f"SELECT Queries FROM stats_mysql_connection_pool WHERE srv_host = '{drained.host}'")
        queries, writes = sum(int(count) for (count,) in pool), replicated(drained) - written
        case.drain_held = not queries and not writes and str(drained) not in self.lab.writers()
        if not case.drain_held:
            case.problems.append(
                f"After the proxy's restart, {drained.name} got {queries} queries and {writes} writes."
            )

    def rolling(self, cases: dict[str, Case], workers: int) -> None:
        with self.using(cases, workers) as wait_for_round:
            output, began, first = [], time.time(), writer(self.lab)

            def keep(text: str) -> None:
                output.append(text)
                self.show(text)

            # A run that fails says so in its result.
            with suppress(AssertionError):
                rolling_restart(self.lab, *self.arguments, show=keep)
            action = reported("restart --failback", began, "".join(output))
            for case in cases.values():
                case.actions.append(action)
            wait_for_round()
            if action.status == "done":
                uptimes = [int(node.sql("SHOW GLOBAL STATUS LIKE 'Uptime'")[0][1]) for node in self.lab.nodes]
                if max(uptimes) > time.time() - began or writer(self.lab) is not first:
                    raise ClientError("A node was not restarted, or the first writer is not the writer again.")

    def quiet(self, cases: dict[str, Case], workers: int, seconds: float) -> str:
        """Leave the applications alone, with `status --check` every ten seconds. Returns how often they were judged."""
        checks, alarms = 0, []
        with self.using(cases, workers), console(self.lab.settings) as seen:
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                check = self.lab.run("status", "--check", *self.arguments)
                checks += 1
                if check.returncode:
                    alarms.append(f"`status --check` said: {json.loads(check.stdout).get('problems') or check.stderr}")
                time.sleep(10)
        said = [f"The console said: {text}" for _, text in seen if text]
        for case in cases.values():
            case.problems += [*alarms[:3], *said[:3]]
        steps = sum(len(case.steps) for case in cases.values())
        return f"Alarms in {steps} steps: {len(said)} of {len(seen)} refreshes, and {len(alarms)} of {checks} checks."


class Report:
    """Prints each case when it ends, and puts it in a folder with every step and the application's logs."""

    def __init__(self, folder: Path, bench: Bench) -> None:
        self.folder, self.bench, self.missed = folder, bench, False
        (folder / "results.md").write_text("")

    def write(self, text: str) -> None:
        print(text, flush=True)
        with open(self.folder / "results.md", "a") as file:
            print(text, file=file)

    def heading(self, title: str) -> None:
        self.write(f"\n{title}\n\n{line([*COLUMNS])}\n|{'|'.join(COLUMNS.values())}|")

    @contextmanager
    def measuring(self, part: str, names: list[str], split: bool) -> Iterator[dict[str, Case]]:
        cases = {name: Case(APPLICATIONS[name].name, split) for name in names}
        try:
            yield cases
        except (ClientError, subprocess.TimeoutExpired) as error:
            for case in cases.values():
                case.problems.append(f"The case did not finish. {error}")
        for name, case in cases.items():
            database = database_of(name, split)
            misses = list(case.misses())
            self.missed |= bool(misses)
            self.write(case.row())
            for miss in misses:
                print(f"{database}, {part}: {miss}", file=sys.stderr, flush=True)
            (self.folder / f"{part}-{database}.json").write_text(json.dumps({"misses": misses, **asdict(case)}))
            for log in (self.bench.lab.galera.site.folder / database).glob("*.log"):
                shutil.copyfile(log, self.folder / f"{part}-{database}-{log.name}")
        shutil.copyfile(self.bench.lab.proxy.log, self.folder / "proxysql.log")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("applications", nargs="*", help=f"any of {', '.join(APPLICATIONS)} (default: all)")
    parser.add_argument("--split", choices=SPLITS, default="both", help="whether `setup` splits (default: both)")
    parser.add_argument("--promotions", type=int, default=5, help="how many for each case (default: 5)")
    parser.add_argument("--workers", type=int, default=3, help="how many for each application (default: 3)")
    parser.add_argument("--rolling-workers", type=int, default=1, help="the same when all run at once (default: 1)")
    parser.add_argument("--only", choices=["switches", "rolling", "quiet"], help="one part (default: the first two)")
    parser.add_argument("--seconds", type=float, default=3600, help="how long the quiet part lasts (default: 3600)")
    parser.add_argument("--watch", action="store_true", help="count a console's alarms about clients as misses")
    parser.add_argument("--verbose", action="store_true", help="show proxydeck's output")
    parser.add_argument("--results", type=Path, help="a folder for the results (default: a new temporary one)")
    parser.add_argument("--cache", type=Path, default=default_cache(), help="where to unpack (default: %(default)s)")
    options = parser.parse_args()
    if unknown := [name for name in options.applications if name not in APPLICATIONS]:
        parser.error(f"There is no application {unknown[0]}. Choose from {', '.join(APPLICATIONS)}.")
    if options.promotions < 0 or min(options.workers, options.rolling_workers) < 1:
        parser.error("--promotions cannot be negative, and an application needs at least one worker.")
    return options


def main() -> None:
    options = parse_options()
    binary = proxysql_binary() or sys.exit("This needs a real ProxySQL: set PROXYSQL_BIN.")
    if problem := missing():
        sys.exit(problem)
    try:
        files = {
            name: APPLICATIONS[name].fetch(options.cache.resolve()) for name in options.applications or APPLICATIONS
        }
    except InstallError as error:
        sys.exit(str(error))
    folder = options.results or Path(tempfile.mkdtemp(prefix="proxydeck-results-"))
    folder.mkdir(parents=True, exist_ok=True)
    print(f"The results go to {folder}.", file=sys.stderr)
    # PHP's workers outlive their parent, so they must be ended in order.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    began = time.monotonic()

    def show(text: str) -> None:
        if options.verbose:
            print(f"{time.monotonic() - began:6.1f} {text}", end="", file=sys.stderr, flush=True)

    with closing(Site()) as site, closing(Galera(site)) as galera, closing(Lab(galera, binary)) as lab:
        galera.start()
        bench = Bench(lab, files, show)
        bench.watches = options.watch
        report = Report(folder, bench)
        [(server,)] = lab.nodes[0].sql("SELECT SUBSTRING_INDEX(@@version, '-', 1)")
        report.write(f"ProxySQL {version_of(binary)}, MariaDB {server}.")
        if options.only in (None, "switches"):
            report.heading(
                f"`promote` x {options.promotions}, `drain`, and a restart of the proxy. Workers: {options.workers}."
            )
            for split in SPLITS[options.split]:
                for name in files:
                    with report.measuring("switches", [name], split) as cases:
                        bench.switches(name, cases[name], options.promotions, options.workers)
        if options.only in (None, "rolling"):
            report.heading(
                f"`restart --failback`, under all of them at once. Workers for each: {options.rolling_workers}."
            )
            for split in SPLITS[options.split]:
                with report.measuring("rolling", [*files], split) as cases:
                    bench.rolling(cases, options.rolling_workers)
        if options.only == "quiet":
            report.heading(f"All of them at once for {options.seconds:g} s, with no action.")
            for split in SPLITS[options.split]:
                with report.measuring("quiet", [*files], split) as cases:
                    print(bench.quiet(cases, options.rolling_workers, options.seconds), file=sys.stderr)
    sys.exit(1 if report.missed else 0)


if __name__ == "__main__":
    main()
