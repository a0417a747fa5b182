"""Every verb, with what must happen first for it to have work to do, and how to tell on a proxy that it is done."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from proxydeck.actions.verbs.accept import Accept
from proxydeck.actions.verbs.add import Add
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.keep_writer import KeepWriter
from proxydeck.actions.verbs.kill import Kill
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.reject import Reject
from proxydeck.actions.verbs.remove import Remove
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.actions.verbs.save import Save
from proxydeck.actions.verbs.set import Set
from proxydeck.actions.verbs.setup import Setup
from proxydeck.actions.verbs.undo import Undo
from proxydeck.actions.verbs.undrain import Undrain
from tests.faults.wire import Watcher
from tests.lab import config


class Verb(NamedTuple):
    intent: object
    is_done: Callable
    prepare: Callable | None = None
    # How often it is drawn. Those that switch the writer have the most that can go wrong.
    share: int = 1
    # False for the verbs that are given somebody's unsaved edit, which reaches disk only if they are told to save it.
    lasts: bool = True


def weight(admin, host):
    rows = [row for row in admin.layers.servers.values() if row.address.host == host and not row.removed]
    return max((row.weight for row in rows), default=None)


def ranks_first(host):
    return lambda _, admin: all((weight(admin, host) or 0) >= (weight(admin, f"db{n}") or 0) for n in (1, 2, 3))


def weighs(host, wanted):
    return lambda _, admin: weight(admin, host) == wanted


def node_has(variable, value):
    return lambda sim, _: sim.nodes[0].values[variable] == value


def after(intent):
    async def prepare(world):
        console = world.console("earlier", "first")
        await console.start(intent, save=True)
        assert console.outcome.exit == 0, console.outcome.message

    return prepare


async def lose_the_writer(world):
    world.sim.nodes[0].set(wsrep_desync="ON")
    await asyncio.sleep(2 * world.sim.admin.monitor.interval)


async def edit_memory(world):
    world.sim.sql("UPDATE mysql_servers SET weight=2000 WHERE hostname='db3'")


async def load_an_edit(world):
    world.sim.sql("UPDATE mysql_servers SET weight=850 WHERE hostname='db3'", "LOAD MYSQL SERVERS TO RUNTIME")
    await asyncio.sleep(2 * world.sim.admin.monitor.interval)


async def forget_the_cluster(world):
    world.sim.sql("DELETE FROM mysql_servers WHERE hostgroup_id=100", "DELETE FROM mysql_galera_hostgroups")
    world.sim.sql("DELETE FROM mysql_query_rules", *config.load_and_save(["MYSQL SERVERS", "MYSQL QUERY RULES"]))


async def leave_a_session(world):
    world.sim.admin.sessions.last_id = 76
    world.sim.pin(world.sim.nodes[0])


class _DeathInTheHold(Watcher):
    def __init__(self, console):
        self._console = console

    def after(self, sent, answer):
        if sent.loads_servers:
            self._console.kill()


async def die_in_a_pause(world):
    console = world.console("earlier", world.random.choice(["first", "colleague"]))
    world.watchers.append(death := _DeathInTheHold(console))
    await console.start(Promote("db2"))
    world.watchers.remove(death)


def saved_weight(_, admin):
    return ("850",) in admin.sql("SELECT weight FROM disk.mysql_servers WHERE hostname='db3'")


VERBS = {
    "promote": Verb(Promote("db2"), ranks_first("db2"), share=8),
    "drain": Verb(Drain("db1"), weighs("db1", 0), share=3),
    "drain-standby": Verb(Drain("db3"), weighs("db3", 0)),
    "undrain": Verb(Undrain("db1", failback=True), ranks_first("db1"), after(Drain("db1"))),
    "reweight": Verb(Reweight("db3", 950), weighs("db3", 950)),
    "reject": Verb(Reject("db1"), node_has("wsrep_reject_queries", "ALL"), share=2),
    "accept": Verb(Accept("db1", failback=True), node_has("wsrep_reject_queries", "NONE"), after(Reject("db1"))),
    "hold": Verb(KeepWriter(), ranks_first("db2"), lose_the_writer),
    "load": Verb(Load("servers"), weighs("db3", 2000), edit_memory, lasts=False),
    "save": Verb(Save("servers"), saved_weight, load_an_edit, lasts=False),
    "add": Verb(Add("db3:3306"), lambda _, admin: weight(admin, "db3") is not None, after(Remove("db3"))),
    "remove": Verb(Remove("db1"), weighs("db1", None), share=2),
    "set-definition": Verb(Set("max_transactions_behind", "50"), lambda _, a: a.layers.definitions[0].max_behind == 50),
    "set-variable": Verb(
        Set("mysql-max_connections", "77"), lambda _, a: a.layers.variables["mysql-max_connections"] == "77"
    ),
    "set-node": Verb(Set("read_only", "on", "db1"), node_has("read_only", "ON")),
    "setup": Verb(Setup(("db1",), split=True), lambda _, admin: bool(admin.layers.definitions), forget_the_cluster),
    "kill": Verb(Kill(77, "proxy1"), lambda sim, _: 77 not in sim.admin.sessions.clients, leave_a_session),
    "undo": Verb(Undo(), ranks_first("db1"), after(Promote("db2"))),
    "recover-complete": Verb(Recover(complete=True), ranks_first("db2"), die_in_a_pause),
    "recover-revert": Verb(Recover(complete=False), ranks_first("db1"), die_in_a_pause),
}
NEED_A_NODE_LOGIN = ("reject", "accept", "set-node", "setup", "add")
