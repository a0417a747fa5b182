"""Random actions, one straight after another, under traffic on a real ProxySQL (PROXYSQL_BIN).

    python -m bench.soak                       every reader mode, on one, two and two clustered proxies
    python -m bench.soak --seed 7 --actions 50

Exits 1 if a transaction fails, a write is lost, or an action ends other than done or refused by a fitting guard.
"""

import argparse
import itertools
import json
import os
import random
import sys
import tempfile
from collections import Counter
from contextlib import closing

from tests.lab import Lab
from tests.lab.galera import Galera
from tests.lab.host import Site
from tests.lab.proxy import proxysql_binary

# A random action may well deserve one of these.
FITTING = {"last-writer", "last-reader", "target-unhealthy", "target-read-only", "target-drained", "changed-since"}


def flag(name: str) -> list[str]:
    return [name] if random.random() < 0.4 else []


def random_action(lab: Lab) -> list[str]:
    node = random.choice(lab.nodes)
    return random.choice(
        [
            ["promote", node.name],
            ["promote", node.name],
            ["drain", node.name],
            ["undrain", node.name, *flag("--failback")],
            ["undrain", node.name],
            ["reject", node.name, *flag("--kill")],
            ["accept", node.name, *flag("--failback")],
            ["accept", node.name],
            ["reweight", node.name, str(random.randrange(1, 2000))],
            ["set", "read_only", random.choice(["on", "off", "off"]), "--node", node.name],
            ["set", "wsrep_desync", random.choice(["on", "off", "off"]), "--node", node.name],
            ["set", "writer_is_also_reader", random.choice("12")],
            ["remove", node.name],
            ["add", str(node)],
            ["add", str(node)],
            ["keep-writer"],
            ["undo"],
        ]
    )


def soak(lab: Lab, actions: int, endings: Counter[str]) -> list[str]:
    """Returns what went wrong."""
    problems, done = [], []
    with lab.traffic(limit=3600) as traffic:
        while len(done) < actions:
            action = random_action(lab)
            result = lab.run(*action, "--yes", "--format", "json")
            report = {"status": "bad input", "guards": [], **json.loads(result.stdout)}
            endings[report["status"]] += 1
            guards = {guard["name"] for guard in report["guards"]}
            if result.returncode not in (0, 2) and not (result.returncode == 3 and guards and guards <= FITTING):
                problems.append(f"`{' '.join(action)}` exited {result.returncode}:\n{result.stderr}")
            if report["status"] == "done":
                done.append(" ".join(action))
    failures = Counter([*traffic.result.failed_writes, *traffic.result.failed_reads])
    problems += (f"{count} failed: {error}" for error, count in failures.items())
    lab.galera.reset()
    if lost := set(traffic.result.acknowledged) - set.intersection(*map(lab.ledger, range(len(lab.nodes)))):
        problems.append(f"{len(lost)} acknowledged writes are missing")
    endings["writes"] = len(traffic.result.acknowledged)
    return [*problems, f"The actions were: {'; '.join(done)}"] if problems else []


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--actions", type=int, default=20, help="actions that change something, per set-up (20)")
    options = parser.parse_args()
    binary = proxysql_binary() or sys.exit("This needs a real ProxySQL: set PROXYSQL_BIN.")
    random.seed(options.seed)
    failed = False
    with (
        tempfile.TemporaryDirectory() as home,
        closing(Site()) as site,
        closing(Galera(site)) as galera,
        closing(Lab(galera, binary)) as lab,
    ):
        for second, mode in itertools.product(("", "independent", "clustered"), range(3)):
            os.environ.update(HOME=home, XDG_CONFIG_HOME=home, XDG_STATE_HOME=f"{home}/{second}{mode}")
            lab.reset(reader_mode=mode, interval_ms=1000)
            if second:
                lab.add_proxy(clustered=second == "clustered")
            endings: Counter[str] = Counter()
            problems = soak(lab, options.actions, endings)
            print(f"reader mode {mode}, {second or 'one'}: {dict(endings)}", *problems, sep="\n", flush=True)
            failed = failed or bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
