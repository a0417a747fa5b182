"""Whether the guards refuse the edits that harm clients, and only those, on a real ProxySQL (PROXYSQL_BIN).

    python -m bench.plans                          100 edits
    python -m bench.plans --first 17 --edits 1     one of them again

An edit's number decides the edit, the verb that makes it, and the application's habits. It is made for real with every
guard overridden, and is harmful if a request then fails, gets a wrong answer or takes a second too long, or if the
administrator cannot log in. Exits 1 if under 95% of the harmful edits would have been refused, or over 2% of the rest.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from bench import labs
from bench.plan_clients import SCHEMA, Application, Habits
from bench.plan_edits import drawn_edit
from proxydeck.actions.planning.plan import FINAL, GUARDS
from tests.lab import DBA, Client, Lab, SqlError
from tests.lab.accounts import MONITOR
from tests.lab.config import load_and_save
from tests.lab.galera import Galera
from tests.lab.host import Site
from tests.lab.proxy import proxysql_binary, version_of
from tests.lab.repeating import repeating

MODULES = ("ADMIN VARIABLES", "MYSQL VARIABLES", "MYSQL SERVERS", "MYSQL USERS", "MYSQL QUERY RULES")
OVERRIDES = [word for name in GUARDS.keys() - FINAL for word in ("--override", name)]
# Some harm is a matter of chance, so the clients are watched for long, unless they are harmed sooner.
WARM_UP, WATCH = 2.5, 15
# This is ProxySQL's default.
CHECK_INTERVAL_MS = 5000
# The seconds by which the standbys lag at most.
LAG = 0.05
MORE_ROWS = (
    "INSERT INTO mysql_users (username, password, default_hostgroup) VALUES ('unused', 'pw-unused', 100)",
    "INSERT INTO mysql_query_rules (rule_id, active, match_digest, destination_hostgroup, apply) "
    "VALUES (-1, 1, 'next_ticket', 100, 1)",
)


class Verdict(NamedTuple):
    about: str
    refusal: str
    harm: str


def make(lab, edit, verb, home):
    """Make the edit with every guard overridden. Returns what would have refused it."""
    command = edit.command
    if verb != "command":
        lab.sql(*edit.sql)
        command = ("load", "all")
    if verb == "apply":
        path = tempfile.mktemp(".toml", dir=home)
        lab.run("export", path).check_returncode()
        lab.sql(*(f"LOAD {module} FROM DISK" for module in MODULES))
        command = ("apply", path, "--prune")
    result = json.loads(lab.run(*command, "--yes", "--format", "json", *OVERRIDES).stdout)
    refusal = ", ".join(dict.fromkeys(guard["name"] for guard in result.get("guards", ())))
    if not result.get("changed") and result.get("status") != "unchanged":
        # No override gets past a check of the input, so the edit is made by hand to see what it would have done.
        lab.sql(*edit.sql * (verb != "load"), *(f"LOAD {m} TO RUNTIME" for m in MODULES if is_edited(m, edit)))
        return refusal or result.get("error", result)["message"]
    return refusal


def is_edited(module, edit):
    return module.split()[1] in " ".join(edit.sql).upper().replace("GALERA", "SERVERS")


def renew_the_monitors_connections(lab):
    """A wrong login shows only when the monitor next connects, which may be hours later."""
    for node in lab.nodes:
        for (thread,) in node.sql(f"SELECT id FROM information_schema.processlist WHERE user = '{MONITOR.user}'"):
            with suppress(SqlError):
                node.sql(f"KILL {thread}")


def lagging(nodes):
    """In production a standby applies a write a little after the writer. Here a short lock holds it back."""

    def hold():
        with ExitStack() as stack:
            for node in nodes:
                stack.enter_context(Client(node.address, DBA, "app")).sql("LOCK TABLES stock READ")
            time.sleep(LAG)

    return repeating(hold, LAG, errors=(SqlError, OSError))


def trial(lab, number, home):
    draw = random.Random(number)
    os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(dir=home)
    habits, edit = Habits.drawn(draw), drawn_edit(draw, lab.nodes)
    verb = draw.choice(["load", "apply", *["command"] * bool(edit.command)])
    lab.reset(interval_ms=CHECK_INTERVAL_MS, variables={"mysql-default_schema": "app"} if habits.default_schema else {})
    lab.sql(*MORE_ROWS, *load_and_save(["MYSQL USERS", "MYSQL QUERY RULES"]))
    with lagging(lab.nodes[1:]), Application(lab.proxy, habits) as application:
        time.sleep(WARM_UP)
        if application.harm:
            raise RuntimeError(f"The application failed before edit {number}: {application.harm[0]}")
        refusal = make(lab, edit, verb, home)
        made = time.monotonic()
        if edit.kind == "monitor login":
            renew_the_monitors_connections(lab)
            # The check that meets a closed connection takes its node out whatever the login is, until the next one.
            time.sleep(2.5 * CHECK_INTERVAL_MS / 1000)
            made = time.monotonic()
        end = time.monotonic() + WATCH
        while time.monotonic() < end and not application.since(made - 0.5):
            time.sleep(0.1)
    harm = next(iter(application.since(made - 0.5)), "")
    return Verdict(f"{number}. {verb}: {'; '.join(edit.sql)[:170]}; {habits}", refusal, harm)


def try_all(numbers):
    verdicts = []
    with (
        tempfile.TemporaryDirectory() as home,
        closing(Site()) as site,
        closing(Galera(site)) as galera,
        closing(Lab(galera, proxysql_binary())) as lab,
    ):
        os.environ.update(HOME=home, XDG_CONFIG_HOME=home)
        galera.start()
        lab.nodes[0].sql(*SCHEMA, "CREATE USER unused IDENTIFIED BY 'pw-unused'", "GRANT ALL ON app.* TO unused")
        for number in numbers:
            verdicts.append(each := trial(lab, number, home))
            mark = (
                "MISSED" if each.harm and not each.refusal else "NEEDLESS" if each.refusal and not each.harm else "ok"
            )
            print(f"{mark} {each.about}\n    refused: {each.refusal}; harm: {each.harm}", file=sys.stderr, flush=True)
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first edit's number (0)")
    parser.add_argument("--edits", type=int, default=100, help="how many (100)")
    labs.add_option(parser)
    options = parser.parse_args()
    binary = proxysql_binary() or sys.exit("This needs a real ProxySQL: set PROXYSQL_BIN.")
    numbers = range(options.first, options.first + options.edits)
    verdicts = labs.shared_out(try_all, numbers, options.labs)
    harmful, harmless = ([bool(each.refusal) for each in verdicts if bool(each.harm) is kind] for kind in (True, False))
    print(f"ProxySQL {version_of(binary)}: {len(verdicts)} edits.")
    print(
        f"Refused: {sum(harmful)} of {len(harmful)} harmful ones, and {sum(harmless)} of {len(harmless)} harmless ones."
    )
    return int(sum(harmful) < 0.95 * len(harmful) or sum(harmless) > 0.02 * len(harmless))


if __name__ == "__main__":
    sys.exit(main())
