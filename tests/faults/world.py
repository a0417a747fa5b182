"""The servers, the consoles at them, and a record of all that has gone wrong."""

import asyncio
import contextvars
from collections import Counter
from random import Random
from typing import NamedTuple

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.records.journal import Journal
from proxydeck.errors import DeckError
from tests.faults.loop import OWNER
from tests.faults.wire import Killed, Wire
from tests.lab import config

EPOCH = 1_800_000_000.0
# The hostgroups of a replication pair that shares the proxies with the cluster, and of a server that no monitor moves.
PRIMARY, REPLICA, PLAIN = 10, 11, 500


class Incident(NamedTuple):
    kind: str
    at: float
    until: float
    # The proxy or node that it struck, if it struck one.
    where: object = None


class World:
    def __init__(self, sim, random, folder, round_trip):
        self.sim = sim
        self.random = random
        self.folder = folder
        self.round_trip = round_trip
        self.loop = asyncio.get_running_loop()
        self.watchers = []
        self.incidents = []
        self.restarts = Counter()
        self.trace = []
        # What has to be undone before the last look, and the consoles that have to finish.
        self.remedies = []
        self.consoles = []
        self._context = contextvars.copy_context()
        self._busy_until = {}
        # A generator of its own, so that one statement more or less does not change which faults a seed draws.
        self._jitter = Random(random.random())

    @property
    def now(self):
        return self.loop.time()

    def later(self, seconds, call, *arguments):
        """This runs whichever console is suspended."""
        return self.loop.call_later(seconds, call, *arguments, context=self._context)

    def one_way(self):
        return self.round_trip * self._jitter.uniform(0.4, 0.6)

    def queue(self, address, delay):
        """Seconds until a statement is run. A proxy's admin runs one at a time, so a slow one delays the rest."""
        wait = max(0.0, self._busy_until.get(address, 0) - self.now) + delay
        if wait and address in self.sim.sim_proxies:
            self._busy_until[address] = self.now + wait + 1e-6
        return wait

    def happens(self, kind, seconds=0.0, where=None, remedy=None):
        self.incidents.append(Incident(kind, self.now, self.now + seconds, where))
        self.say(f"FAULT {kind} {where or ''} for {seconds:.2f} s")
        if remedy:
            timer = self.later(seconds, lambda: (self.remedies.remove(entry), self.say(f"END {kind}"), remedy()))
            self.remedies.append(entry := (timer, remedy))

    def mend(self):
        self.incidents = [each._replace(until=min(each.until, self.now)) for each in self.incidents]
        while self.remedies:
            timer, remedy = self.remedies.pop()
            timer.cancel()
            remedy()

    def had(self, *kinds, where=None):
        return [each for each in self.incidents if each.kind in kinds and where in (None, each.where)]

    def say(self, text):
        self.trace.append(f"{self.now - 1000:9.4f}  {text}")

    def note(self, sent, result):
        shown = result if isinstance(result, BaseException | str) else result.matched or ""
        self.say(f"{sent.wire.name} > {sent.address.host}: {sent.sql[:400]}  -> {shown}")

    def writers(self, admin):
        rows = admin.layers.servers.values()
        return sorted(str(row.address) for row in rows if row.hostgroup == config.WRITER and row.online)

    def console(self, name, account=None, **executor_options):
        self.consoles.append(Console(self, name, account or name, executor_options))
        return self.consoles[-1]


class Console:
    """One run of the command, by somebody with a journal of their own."""

    def __init__(self, world, name, account, executor_options):
        self.wire = Wire(world, name)
        self.stop = asyncio.Event()
        self.task = self.plan = self.outcome = self.error = self.applied_at = self.ended_at = None
        self._world = world
        self._executor = Executor(self.wire, Journal(world.folder / account), clock=world.sim.clock, **executor_options)

    def start(self, intent, overrides=(), **options):
        context = contextvars.copy_context()
        context.run(OWNER.set, self)
        work = self._act(intent, Options(overrides=frozenset(overrides), **options))
        self.task = context.run(asyncio.ensure_future, work)
        return self.task

    async def _act(self, intent, options):
        world, name = self._world, self.wire.name
        try:
            proposal = await self._executor.propose(intent, options)
            self.plan, self.applied_at = proposal.plan, world.now
            world.say(f"{name} applies {proposal.plan.title} {list(map(str, proposal.plan.guards))}")
            self.outcome = await self._executor.apply(proposal, lambda line: world.say(f"{name}: {line}"), self.stop)
            world.say(f"{name} exits {self.outcome.exit} ({self.outcome.status}): {self.outcome.message}")
        except Killed:
            world.say(f"{name} is dead")
        except DeckError as error:
            world.say(f"{name} stops: {error}")
        except Exception as error:
            self.error = error
            world.say(f"{name} ends in a traceback: {error!r}")
        self.ended_at = world.now

    def kill(self):
        self.wire.dead = True
        self._world.loop.resume(self)
