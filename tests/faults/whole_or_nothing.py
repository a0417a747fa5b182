"""The faults on every topology, and on the verbs for rules, users and files.

No rule here knows a topology. Once `recover` has run, each proxy must be as it was before the action, or as the same
action leaves it when nothing goes wrong. All proxies must be alike, and a restart must change nothing.
"""

import asyncio
import random
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

from proxydeck.actions.planning.rule_order import Place
from proxydeck.actions.verbs.add import Add
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.export.apply import ApplyFile
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.remove import Remove
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.actions.verbs.rule import AddRule, MoveRule, RemoveRule, SetRule
from proxydeck.actions.verbs.user import AddUser, RemoveUser, SetUser
from proxydeck.model.tables import secrets
from tests.faults import faults
from tests.faults.rules import Violation
from tests.faults.scenario import Report, in_virtual_time, tidy_up
from tests.faults.world import EPOCH, World
from tests.lab import config, topologies
from tests.lab.accounts import APP, DBA
from tests.lab.simulated import simulate

# These strike the console, its links or a proxy. Whatever the topology, they leave the nodes' roles alone.
FAULTS = [
    *(faults.one_off_error, faults.exception, faults.slow_statement, faults.pause),
    *(faults.sigkill, faults.interrupt, faults.lost_connection, faults.proxy_restart),
]
FILE = f"""format = 2
[variables]
mysql-max_connections = 77
[[mysql_users]]
username = "{APP.user}"
default_hostgroup = {config.WRITER}
max_connections = 55
[[mysql_query_rules]]
rule_id = 7
active = 1
match_digest = "^SELECT SLEEP"
timeout = 500
[[mysql_servers]]
hostgroup_id = 300
hostname = "db3"
"""
SPARE_USER = f"INSERT INTO mysql_users (username, password, default_hostgroup) VALUES ('old', 'x', {config.WRITER})"


class Case(NamedTuple):
    # Makes the intent, given a folder for its files.
    intent: Callable
    # None is Galera.
    topology: Callable | None = None


def applying(folder):
    (folder / "proxysql.toml").write_text(FILE)
    return ApplyFile.read(folder / "proxysql.toml")


def always(intent, topology=None):
    return Case(lambda _: intent, topology)


CASES = {
    "rule add": always(AddRule({"match_digest": "^SELECT SLEEP", "timeout": "500"}, Place(before=2))),
    "rule set": always(SetRule(2, {"timeout": "500"})),
    "rule move": always(MoveRule(3, Place(first=True))),
    "rule remove": always(RemoveRule(2)),
    "user add": always(AddUser(DBA.user, DBA.password, {"default_hostgroup": str(config.WRITER)})),
    "user set": always(SetUser(APP.user, {"max_connections": "55"})),
    "user password": always(SetUser("old", password=DBA.password)),
    "user remove": always(RemoveUser("old")),
    "apply": Case(applying),
    "replication: drain": always(Drain("db3"), topologies.replication),
    "replication: remove": always(Remove("db3"), topologies.replication),
    "replication: apply": Case(applying, topologies.replication),
    "group: promote": always(Promote("db2"), topologies.group),
    "group: drain the primary": always(Drain("db1"), topologies.group),
    "group: drain": always(Drain("db3"), topologies.group),
    "checker: drain": always(Drain("db3"), topologies.checker),
    "checker: drain the writer": always(Drain("db1"), topologies.checker),
    "checker: remove": always(Remove("db3"), topologies.checker),
    "handler: reweight": always(Reweight("db3", 50, hostgroup=config.READER), topologies.handler),
    "plain: reweight": always(Reweight("db3", 5), topologies.plain),
    "plain: add": always(Add("db1:3306", hostgroup=config.READER), topologies.plain),
    "plain: remove": always(Remove("db3"), topologies.plain),
}


def in_force(admin):
    rows = (row for row in admin.layers.servers.values() if row.online or row.soft)
    return {
        *((row.hostgroup, row.address.host, row.status, row.weight, row.comment) for row in rows),
        *admin.sql("SELECT * FROM runtime_mysql_query_rules"),
        *admin.sql("SELECT * FROM runtime_mysql_users"),
        *admin.layers.variables.items(),
    }


async def settled(world):
    await asyncio.sleep(4 * world.sim.admin.monitor.interval)
    world.sim.catch_up()
    return [in_force(admin) for admin in world.sim.admins]


def new_world(case, draw, proxies, loop, folder):
    sim = simulate(proxies=proxies, clock=lambda: EPOCH + loop.time(), interval_ms=5000)
    if case.topology:
        topologies.rearrange(sim, case.topology)
    spare_rule = "INSERT INTO mysql_query_rules (rule_id, active, match_digest, timeout) VALUES (3, 1, '^SHOW', 900)"
    sim.sql(SPARE_USER, spare_rule, *config.load_and_save(["MYSQL USERS", "MYSQL QUERY RULES"]))
    for node in sim.nodes:
        node.accounts["old"] = DBA.password
    folder.mkdir()
    return World(sim, draw, folder, round_trip=0.005)


async def act(world, case, struck_by=()):
    console = world.console("first")
    if struck_by:
        world.watchers.append(faults.Saboteur(world, console, struck_by))
    await console.start(case.intent(world.folder), timeout=10)
    return console


def play(seed):
    return in_virtual_time(lambda loop, folder: _play(seed, loop, folder))


async def _play(seed, loop, folder):
    draw = random.Random(seed)
    name, proxies = list(CASES)[seed % len(CASES)], draw.choice([1, 2, 2, 3])
    case = CASES[name]
    before, after = await _without_faults(case, draw, loop, folder / "calm")
    world = new_world(case, draw, proxies, loop, folder / "struck")
    await settled(world)
    console = await act(world, case, FAULTS)
    violations = [each async for each in _violations(world, case, console, before, after)]
    ending = str(console.outcome.status) if console.outcome else "no outcome"
    return Report(seed, name, proxies, [each.kind for each in world.incidents], ending, violations, world.trace)


async def _without_faults(case, draw, loop, folder):
    """A proxy's state before the action, and after it."""
    world = new_world(case, draw, 1, loop, folder)
    (before,) = await settled(world)
    console = await act(world, case)
    (after,) = await settled(world)
    assert console.outcome and console.outcome.status == "done" and before != after, world.trace[-1]
    return before, after


async def _violations(world, case, console, before, after):
    # `recover` is another process, to which the journal's tokens for passwords mean nothing.
    with mock.patch.object(secrets, "_KEY", b"another process"):
        # If the proxies have restarted, only the journal of the account that acted still has the entry.
        problem = await tidy_up(world) or await tidy_up(world, ["first"])
    if any(each.outcome and "Repeat the action." in each.outcome.message for each in world.consoles):
        # A password that a restart has lost has to be typed again.
        await act(world, case)
    if problem:
        yield Violation(5, f"`recover` did not get to an end: {problem}")
    for each in (each for each in world.consoles if each.error):
        yield Violation(2, f"A console ended in a traceback: {each.error!r}")
    states, outcome = await settled(world), console.outcome
    # An interruption may end an action between two of its steps, and the result then names those that are left.
    is_cut_short = outcome and world.had("interrupt") and "Steps not finished" in outcome.message
    if states[0] not in (before, after) and not is_cut_short:
        yield Violation(3, f"It was left half way: {sorted(states[0] ^ after, key=str)} differ from the result.")
    if any(state != states[0] for state in states):
        yield Violation(3, "The proxies differ.")
    if outcome and outcome.status == "done" and before in states:
        yield Violation(7, "It reported success, but a proxy is as it was.")
    if outcome and not outcome.changed and after in states:
        yield Violation(7, "It reported that nothing had changed, but something has.")
    if outcome and outcome.status != "unfinished" and "Staged rows have been saved" in outcome.message:
        yield Violation(7, "It reported staged rows on disk, though nobody saved any.")
    for admin in world.sim.admins:
        admin.restart()
    for old, new in zip(states, await settled(world), strict=True):
        if old != new:
            yield Violation(8, f"A restart changed {sorted(old ^ new, key=str)}.")
