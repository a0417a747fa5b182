"""The faults on a change of an asynchronous primary, with servers that crash as well.

1. No two servers are writable at any moment.
2. No console ends in a traceback.
3. In the end one server is the primary, on every proxy, and the others replicate from it.
4. That server has every write that any server ever committed.
5. `recover` gets to an end, and leaves no temporary setting.
6. If the console is killed and nothing else goes wrong, writes resume within 10 s.
7. What the console reports is true.
8. A restart of the proxies changes nothing.
"""

import asyncio
import contextlib
import contextvars
import random

from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.remove import Remove
from proxydeck.actions.verbs.stand_in import stand_in
from proxydeck.actions.verbs.undo import Undo
from proxydeck.sandbox.replication import CONNECTION
from tests.faults import faults
from tests.faults.loop import OWNER
from tests.faults.rules import Violation, has_unfinished
from tests.faults.scenario import Report, in_virtual_time, tidy_up
from tests.faults.whole_or_nothing import FAULTS as OF_ANY_TOPOLOGY
from tests.faults.wire import Watcher, Wire
from tests.faults.world import EPOCH, World
from tests.lab import config, topologies
from tests.lab.simulated import simulate

VERBS = {"promote": Promote("db2"), "drain": Drain("db1"), "undo": Undo(), "remove": Remove("db1")}
RESUMES_WITHIN = 10
LAG_COUNT = "SELECT variable_value FROM runtime_global_variables WHERE variable_name LIKE 'mysql%lag_count'"


def server_crash(world, console, sent):
    node = world.random.choice(world.sim.nodes)
    if not world.had("node"):
        node.kill()
        world.restarts[node.address] += 1
        world.happens("node", world.random.choice([0.001, 1, 8, faults.FOR_GOOD]), node.address, node.start)


def slow_replica(world, console, sent):
    replica = world.random.choice(world.sim.nodes).replication
    replica.applies = False
    world.happens(
        "lag",
        world.random.choice([0.1, 1, 4, 20]),
        remedy=lambda: (setattr(replica, "applies", True), replica.spread()),
    )


def lost_machine(world, console, sent):
    """The process that stands by goes too."""
    world.happens("lost machine")
    console.kill()


def second_console(world, console, sent):
    if not world.had("second"):
        intent = world.random.choice([Promote("db3"), Recover(), Recover(complete=True), Recover(complete=False)])
        world.happens(
            "second",
            world.random.choice([0, 1, 10, 17]),
            remedy=lambda: world.console("second").start(intent, timeout=5),
        )


FAULTS = [
    *OF_ANY_TOPOLOGY,
    *(server_crash, faults.sigkill) * 2,
    slow_replica,
    lost_machine,
    second_console,
    faults.long_transaction,
]


class Servers(Watcher):
    """Tells the servers which connection a statement has come through, and watches who is writable."""

    def __init__(self, world):
        self._world = world
        self.violations = []
        # When a write was last seen to be committed, and the longest time without one.
        self._written, self._count, self.longest_stall = world.now, 0, 0.0

    def before(self, sent):
        CONNECTION.set(sent.connection)

    def after(self, sent, answer):
        if len(found := writable(self._world)) > 1 and not self.violations:
            self.violations.append(Violation(1, f"{[node.host for node in found]} were writable after {sent.sql}"))

    async def watch_writes(self):
        while True:
            await asyncio.sleep(0.5)
            self._world.sim.catch_up()
            count = max(sum(count for _, count in node.replication.history) for node in self._world.sim.nodes)
            self._written = self._world.now if count > self._count else self._written
            self._count, self.longest_stall = count, max(self.longest_stall, self._world.now - self._written)


def writable(world):
    return [node for node in world.sim.nodes if node.alive and node.values["read_only"] == "OFF"]


def standing_by(world, console):
    @contextlib.asynccontextmanager
    async def second_process(orders):
        def has_died():
            return console().wire.dead

        async def run():
            await stand_in(Wire(world, "stand-in"), orders, has_died, world.sim.clock)

        context = contextvars.copy_context()
        context.run(OWNER.set, None)
        task = context.run(asyncio.ensure_future, run())
        world.stand_ins.append(task)
        try:
            yield
        finally:
            if not has_died() or world.had("lost machine"):
                task.cancel()

    return second_process


def play(seed):
    return in_virtual_time(lambda loop, folder: _play(seed, loop, folder))


async def set_up(draw, loop, folder, proxies):
    reads = {"mysql-monitor_writer_is_also_reader": draw.choice(["true", "true", "false"])}
    sim = simulate(proxies=proxies, clock=lambda: EPOCH + loop.time(), interval_ms=5000, variables=reads)
    topologies.rearrange(sim, topologies.replication, max_replication_lag=10 * (proxies < 3))
    if "false" in reads.values():
        reader_row = f"DELETE FROM mysql_servers WHERE hostgroup_id = {config.READER} AND hostname = 'db1'"
        sim.sql(reader_row, *config.load_and_save(["MYSQL SERVERS"]))
    semi_sync, is_mysql = draw.random() < 0.3, draw.random() < 0.5
    for node in sim.nodes:
        is_primary = node is sim.nodes[0]
        flags = {"rpl_semi_sync_master_enabled": is_primary, "rpl_semi_sync_slave_enabled": not is_primary}
        flags = (flags if semi_sync else {}) | ({"super_read_only": not is_primary} if is_mysql else {})
        node.set(
            **{name: "ON" if on else "OFF" for name, on in flags.items()}, **{"version": "8.4.0"} if is_mysql else {}
        )
        node.starts_with = {"read_only": "ON"}
    world = World(sim, draw, folder, round_trip=draw.choice([0.002, 0.005, 0.02]))
    world.stand_ins = []
    await asyncio.sleep(2 + draw.random())
    return world


async def _play(seed, loop, folder):
    draw = random.Random(seed)
    (name,), proxies = draw.choices(list(VERBS), [6, 3, 1, 1]), draw.choice([1, 1, 2, 2, 3])
    world = await set_up(draw, loop, folder, proxies)
    world.watchers.append(servers := Servers(world))
    if name == "undo":
        await world.console("earlier", "first").start(Promote("db3"))
    (before,) = writable(world)
    console = world.console("first", standing_by=standing_by(world, lambda: console))
    world.watchers.append(faults.Saboteur(world, console, FAULTS))
    watching = asyncio.ensure_future(servers.watch_writes())
    await console.start(VERBS[name], timeout=draw.choice([4, 10]))
    violations = list(_at_exit(world, console, before))
    if {each.kind for each in world.incidents} == {"sigkill"}:
        await asyncio.sleep(RESUMES_WITHIN + 1)
        if servers.longest_stall > RESUMES_WITHIN or has_unfinished(world, "first"):
            violations.append(
                Violation(
                    6, f"After SIGKILL, writes stopped for {servers.longest_stall:.1f} s, or the action is unfinished."
                )
            )
    watching.cancel()
    violations += [each async for each in _at_the_end(world)]
    ending = str(console.outcome.status) if console.outcome else "no outcome"
    kinds = [each.kind for each in world.incidents]
    return Report(seed, name, proxies, kinds, ending, [*servers.violations, *violations], world.trace)


def _at_exit(world, console, before):
    outcome, now = console.outcome, writable(world)
    if outcome is None or world.had("node", "second", "pause"):
        return
    if outcome.status == "done" and (now in ([], [before]) or _astray(world, now[0])):
        yield Violation(7, "It reported success, but the servers have not changed as they should.")
    if not outcome.changed and now != [before]:
        yield Violation(7, "It reported that nothing had changed, but the primary has.")
    if outcome.status != "unfinished" and (not now or _astray(world, now[0])):
        yield Violation(7, f"It ended as {outcome.status}, but left the servers half way.")


def _astray(world, primary):
    """The servers whose replication is not as it should be."""

    def is_right(node):
        own = [node.values.get(name) for name in ("replica_source", "replica_io", "replica_sql")]
        semi_sync = node.values.get("rpl_semi_sync_master_enabled")
        return own == ([None] * 3 if node is primary else [str(primary), "Yes", "Yes"]) and semi_sync in (
            None,
            "ON" if node is primary else "OFF",
        )

    routed = {row.address for row in world.sim.admin.layers.servers.values() if not row.removed}
    return [node.host for node in world.sim.nodes if node.address in routed and not is_right(node)]


async def _at_the_end(world):
    world.mend()
    for outcome in await asyncio.gather(*world.stand_ins, return_exceptions=True):
        if isinstance(outcome, Exception):
            yield Violation(2, f"The stand-in ended in a traceback: {outcome!r}")
    if problem := await tidy_up(world) or await tidy_up(world, ["first"]):
        yield Violation(5, f"`recover` did not get to an end: {problem}")
    if not writable(world) and world.had("node"):
        # A primary that has crashed outside a handover starts read-only, and it is for the DBA to open it.
        root = next(node for node in world.sim.nodes if "replica_source" not in node.values)
        await asyncio.sleep(20)
        await world.console("last").start(Promote(root.host), ["target-drained"])
    for each in (each for each in world.consoles if each.error):
        yield Violation(2, f"A console ended in a traceback: {each.error!r}")
    await asyncio.sleep(20)
    for violation in _unsettled(world):
        yield violation
        return
    if any(admin.sql(LAG_COUNT) != [("1",)] for admin in world.sim.admins):
        yield Violation(5, "The temporary count of lag checks is still in force.")
    layouts = [config.layout(admin) for admin in world.sim.admins]
    for admin in world.sim.admins:
        admin.restart()
    await asyncio.sleep(20)
    world.sim.catch_up()
    if not world.had("node") and layouts != [config.layout(admin) for admin in world.sim.admins]:
        yield Violation(8, f"A restart changed {layouts[0]} to {config.layout(world.sim.admin)}.")


def _unsettled(world):
    world.sim.catch_up()
    if len(found := writable(world)) != 1:
        yield Violation(3, f"{len(found)} servers are writable in the end.")
        return
    (primary,) = found
    if any(not primary.replication.has_all_of(node.replication) for node in world.sim.nodes):
        yield Violation(4, f"Writes were lost: {[node.replication.history for node in world.sim.nodes]}")
    if astray := _astray(world, primary):
        yield Violation(3, f"The replication of {astray} is not as it should be under {primary}.")
    for admin in world.sim.admins:
        serving = [
            str(row.address) for row in admin.layers.servers.values() if row.hostgroup == config.WRITER and row.serving
        ]
        if serving != [str(primary)]:
            yield Violation(3, f"{admin.address} sends writes to {serving}, and the primary is {primary}.")
