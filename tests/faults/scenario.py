"""One seed's run: a cluster, a verb and its faults, and then a DBA who tidies up with `recover`."""

import asyncio
import random
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from proxydeck.actions.verbs.recover import Recover
from tests.faults import first_release
from tests.faults.faults import Saboteur
from tests.faults.loop import Loop
from tests.faults.quick_store import QuickStore
from tests.faults.rules import Referee, has_unfinished
from tests.faults.verbs import NEED_A_NODE_LOGIN, VERBS
from tests.faults.wire import TIMEOUT
from tests.faults.world import EPOCH, PRIMARY, REPLICA, World
from tests.lab import config
from tests.lab.simulated import simulate

_PAIR = (
    f"INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES ({PRIMARY}, 'rep1'), ({REPLICA}, 'rep2')",
    f"INSERT INTO mysql_replication_hostgroups (writer_hostgroup, reader_hostgroup) VALUES ({PRIMARY}, {REPLICA})",
    *config.load_and_save(["MYSQL SERVERS"]),
)
_RECOVER = Recover() if first_release.IS_RUNNING else Recover(keep=True)


class Report(NamedTuple):
    seed: int
    verb: str
    proxies: int
    faults: list
    ending: str
    violations: list
    trace: list

    def __str__(self):
        broken = (f"\n  rule {rule}: {what}" for rule, what in self.violations)
        return f"seed {self.seed}: {self.verb} on {self.proxies} with {self.faults}: {self.ending}{''.join(broken)}"


def play(seed):
    return in_virtual_time(lambda loop, folder: _play(seed, loop, folder))


def in_virtual_time(work):
    """Run `work(loop, folder)` to its end."""
    loop = Loop()
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("time.monotonic", loop.time),
        mock.patch("time.time", lambda: EPOCH + loop.time()),
        mock.patch("os.fsync", lambda _: None),
        mock.patch("proxydeck.sandbox.proxy.Store", QuickStore),
    ):
        try:
            return loop.run_until_complete(work(loop, Path(folder)))
        finally:
            # A write that a console has stopped waiting for may still be on its way.
            loop.run_until_complete(asyncio.sleep(2 * TIMEOUT))
            loop.close()


async def _play(seed, loop, folder):
    draw = random.Random(seed)
    (name,) = draw.choices(list(VERBS), [verb.share for verb in VERBS.values()])
    verb, proxies = VERBS[name], draw.choice([1, 1, 1, 2, 2, 3])
    clustered = proxies > 1 and draw.random() < 0.25
    world = await set_up(draw, loop, folder, proxies, clustered)
    if verb.prepare:
        await verb.prepare(world)
    world.sim.node_login = name in NEED_A_NODE_LOGIN or draw.random() < 0.8
    if world.writers(world.sim.admin) and draw.random() < 0.2 and not first_release.IS_RUNNING:
        # Its insert id makes a switch turn the auto-increment delay off for a while.
        world.sim.client().sql("INSERT INTO t VALUES (1)")

    console = world.console("first")
    referee = Referee(world, console, verb, clustered)
    world.watchers += [Saboteur(world, console), referee]
    disk = draw.random()
    options = {"trial": True} if disk > 0.9 and not first_release.IS_RUNNING else {"save": disk < 0.25}
    await console.start(verb.intent, timeout=draw.choice([4, 10]), **options)
    referee.at_exit()
    referee.at_the_end(await tidy_up(world))
    if not (first_release.IS_RUNNING or "trial" in options):
        await referee.across_a_restart()
    ending = str(console.outcome.status) if console.outcome else "no outcome"
    return Report(seed, name, proxies, [each.kind for each in world.incidents], ending, referee.violations, world.trace)


async def set_up(draw, loop, folder, proxies, clustered):
    options = {"interval_ms": draw.choice([2000, 5000, 5000]), "reader_mode": draw.choice([0, 1, 2, 2])}
    sim = simulate(proxies=proxies, clustered=clustered, clock=lambda: EPOCH + loop.time(), **options)
    world = World(sim, draw, folder, round_trip=draw.choice([0.002, 0.005, 0.02]))
    sim.sql(*_PAIR)
    for admin in sim.admins:
        # Each proxy checks at its own moments.
        await asyncio.sleep(draw.uniform(0, admin.monitor.interval))
        admin.check()
    await asyncio.sleep(draw.uniform(0, sim.admin.monitor.interval))
    return world


async def tidy_up(world, accounts=("first", "third", "third")):
    """Returns what is in the way if `recover` cannot deal with all that is unfinished."""
    await asyncio.sleep(world.random.choice([0, 3]))
    world.mend()
    while running := [console.task for console in world.consoles if not console.task.done()]:
        await asyncio.wait(running)
        await asyncio.sleep(0.01)
    account, problem = world.random.choice(accounts), None
    # A DBA may run it though nothing is unfinished.
    needless = world.random.random() < 0.2
    for attempt in range(5):
        if not (problem or (needless and not attempt) or has_unfinished(world, account)):
            return None
        if problem or world.had("node", "restart"):
            await asyncio.sleep(2 * world.sim.admin.monitor.interval)
        console = world.console("last", account)
        # Going back on a set-up takes away the only writer that there ever was.
        # A hand edit is made on one proxy, and may be why they differ.
        await console.start(_RECOVER, ["last-writer", *["proxies-differ"] * bool(world.had("edit"))], save=False)
        problem = None if console.outcome and console.outcome.exit == 0 else world.trace[-1]
    return problem or "It keeps finding more to do."
