"""Actions under traffic on a real ProxySQL (PROXYSQL_BIN), each with a fault injected in its pause.

    python -m bench.chaos                           200 actions
    python -m bench.chaos --first 17 --actions 1    one of them again

An action's number decides its fault, its verb and its proxies. `recover` is run where the action asks for it, or
was killed. Exits 1 if an acknowledged write is lost, the proxies are left with more than one writer, somebody's work is
undone, or a message says something that is not so.
"""

import argparse
import json
import os
import random
import signal
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field

from bench import chaos_faults
from bench.chaos_faults import FAULTS, Fault, Scene
from tests.commands.switching import in_pause, keep_the_pause_open
from tests.lab import WRITER, Lab
from tests.lab.galera import Galera
from tests.lab.host import Site
from tests.lab.proxy import Proxy, proxysql_binary, version_of
from tests.lab.traffic import Result

INTERVAL_MS = 2000
VERBS = [["promote", "db2"], ["promote", "db2"], ["drain", "db1"], ["reject", "db1"], ["remove", "db1"]]
# The monitor may move a failing node between the console's last reading and ours.
NODE_FAULTS = (chaos_faults.make_the_target_reject, chaos_faults.crash_the_target)


@dataclass
class Trial:
    number: int
    fault: Fault
    verb: list[str]
    proxies: str
    ending: str = "killed"
    message: str = ""
    felt: Result = field(default_factory=Result)
    problems: list[str] = field(default_factory=list)

    @classmethod
    def drawn(cls, number: int) -> "Trial":
        draw, fault = random.Random(number), FAULTS[number % len(FAULTS)]
        # A member that is given by a relay's address would count as a further member.
        proxies = draw.choice(["one", "two"] if fault.needs_relay else ["one", "two", "two clustered"])
        return cls(number, fault, draw.choice(VERBS), proxies)


def staged_rows(proxy: Proxy, layer: str = "") -> list[tuple[str, ...]]:
    """The lab keeps each node ONLINE in the writer hostgroup, and nowhere else."""
    return proxy.sql(f"SELECT * FROM {layer}mysql_servers WHERE hostgroup_id <> {WRITER} OR status <> 'ONLINE'")


def weights(lab: Lab) -> list[list[tuple[str, ...]]]:
    return [proxy.sql("SELECT hostname, weight FROM mysql_servers ORDER BY hostname") for proxy in lab.proxies]


def false_claims(trial: Trial, scene: Scene, report: dict, before: object) -> Iterator[str]:
    """Compare what the action said with what the proxies show straight afterwards."""
    lab, strike = scene.lab, trial.fault.strike
    for proxy, state in zip(lab.proxies, report["proxies"].values(), strict=True):
        named = state.removeprefix("writer ").removesuffix(", but dropped out midway")
        if state.startswith("writer ") and [named] != (writers := proxy.writers() or ["none"]):
            yield from [f"It named {named} as the writer on {proxy}, which has {writers}."] * (
                strike not in NODE_FAULTS
            )
        if report["status"] == "done" and proxy.writers() != report["predicted_writers"]:
            yield f"It reported success, but {proxy} has the writers {proxy.writers()}."
        if report["status"] != "unfinished" and (in_pause(proxy) or staged_rows(proxy)):
            yield f"It did not ask for `recover`, but left a pause or staged rows on {proxy}."
        if staged_rows(proxy, "disk.") and "disk" not in report["message"]:
            yield f"It did not report the staged rows on the disk of {proxy}."
    if not report["changed"] and weights(lab) != before:
        yield "It reported that nothing had changed, but the weights have."


def lasting_harm(trial: Trial, scene: Scene) -> Iterator[str]:
    lab, strike = scene.lab, trial.fault.strike

    def writers() -> set[str]:
        return {writer for proxy in lab.proxies for writer in proxy.writers() or ["none"]}

    try:
        lab.wait_until(lambda: len(writers()) == 1 and writers() != {"none"}, timeout=4 * INTERVAL_MS / 1000)
    except AssertionError:
        yield f"The proxies were left with the writers {sorted(writers())}."
    if any(map(staged_rows, lab.proxies)):
        yield "Staged rows were left in memory."
    colleague_acted = strike is chaos_faults.suspend_while_a_colleague_acts
    if colleague_acted and (scene.colleague_exits != [0, 0] or writers() != {str(lab.nodes[2])}):
        yield f"The colleague's commands exited {scene.colleague_exits}, and the writers are {sorted(writers())}."
    if strike is chaos_faults.edit_by_hand and not lab.sql("SELECT 1 FROM mysql_servers WHERE max_connections = 777"):
        yield "The edit was undone."


def start(lab: Lab, trial: Trial, colleague: str) -> Scene:
    """Returns once every proxy has paused."""
    relay = lab.relay(lab.proxies[-1].address) if trial.fault.needs_relay else None
    addresses = [*(proxy.address for proxy in lab.proxies[:-1]), relay.address if relay else lab.proxies[-1].address]
    let_go = keep_the_pause_open(lab)
    hosts = {"PROXYDECK_HOST": ",".join(map(str, addresses)), "PROXYDECK_PORT": None}
    console = lab.spawn(*trial.verb, "--yes", "--format", "json", "--timeout", "15", env=hosts)
    lab.wait_until(lambda: console.poll() is not None or all(map(in_pause, lab.proxies)), what="the pause")
    if console.poll() is not None:
        trial.problems.append("It never paused.")
    return Scene(lab, console, let_go, relay, {"XDG_STATE_HOME": colleague})


def play(lab: Lab, trial: Trial, home: str) -> None:
    os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(dir=home)
    lab.reset(interval_ms=INTERVAL_MS)
    if trial.proxies != "one":
        lab.add_proxy(clustered=trial.proxies == "two clustered")
    before = weights(lab)
    with lab.traffic() as traffic:
        scene = start(lab, trial, tempfile.mkdtemp(dir=home))
        trial.fault.strike(scene)
        scene.let_go()
        output, errors = scene.console.communicate(timeout=120)
        if output:
            report = json.loads(output)
            trial.ending, trial.message = report["status"], report["message"]
            trial.problems += false_claims(trial, scene, report, before)
        elif trial.fault.strike is not chaos_faults.kill:
            trial.problems.append(f"It ended with no result: {errors}")
        if trial.ending in ("killed", "unfinished") and (recovery := lab.run("recover", "--yes")).returncode:
            trial.problems.append(f"`recover` exited {recovery.returncode}: {recovery.stderr}")
        trial.problems += lasting_harm(trial, scene)
    trial.felt = traffic.result
    lab.galera.reset()
    if lost := set(trial.felt.acknowledged) - set.intersection(*map(lab.ledger, range(len(lab.nodes)))):
        trial.problems.append(f"{len(lost)} acknowledged writes are missing.")


def row(title: str, trials: list[Trial]) -> str:
    endings = ", ".join(f"{count} {ending}" for ending, count in Counter(t.ending for t in trials).most_common())
    failed = [len(trial.felt.failed_writes) for trial in trials]
    stalls = [trial.felt.write_stall for trial in trials]
    cells = [
        title,
        endings,
        f"{sum(map(bool, failed))} of {len(trials)}",
        f"{statistics.median(failed):.0f} ({max(failed)})",
        f"{statistics.median(stalls):.1f} ({max(stalls):.1f})",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first action's number (0)")
    parser.add_argument("--actions", type=int, default=200, help="how many (200)")
    options = parser.parse_args()
    binary = proxysql_binary() or sys.exit("This needs a real ProxySQL: set PROXYSQL_BIN.")
    # A shell's background job ignores Ctrl+C, and the consoles would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    trials = [Trial.drawn(number) for number in range(options.first, options.first + options.actions)]
    with (
        tempfile.TemporaryDirectory() as home,
        closing(Site()) as site,
        closing(Galera(site)) as galera,
        closing(Lab(galera, binary)) as lab,
    ):
        os.environ.update(HOME=home, XDG_CONFIG_HOME=home)
        for trial in trials:
            play(lab, trial, home)
            felt = f"{len(trial.felt.failed_writes)} failed writes, {trial.felt.write_stall:.2f} s stall"
            about = f"{trial.number}. {trial.fault.title}; {' '.join(trial.verb)} on {trial.proxies}"
            lines = [f"{about}: {trial.ending}, {felt}. {trial.message}", *(f"  WRONG: {p}" for p in trial.problems)]
            print(*lines, sep="\n", file=sys.stderr, flush=True)
    wrong, writes = sum(bool(t.problems) for t in trials), sum(len(t.felt.acknowledged) for t in trials)
    print(f"ProxySQL {version_of(binary)}: {len(trials)} actions, {writes} acknowledged writes, {wrong} went wrong.\n")
    print("| Fault | Endings | Runs with failed writes | Failed writes: median (max) | Stall, s: median (max) |")
    print("|---|---|--:|--:|--:|")
    for fault in FAULTS:
        if own := [trial for trial in trials if trial.fault is fault]:
            print(row(fault.title, own))
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
