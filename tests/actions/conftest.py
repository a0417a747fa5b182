import asyncio

import pytest

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.records.journal import Journal
from proxydeck.observe.observer import Observer
from tests.lab.simulated import simulate
from tests.virtual_time import VirtualTime


class Desk:
    """A DBA at a simulated cluster, with ProxySQL's default check interval and a journal of their own."""

    def __init__(self, clock, folder, sim=None, **options):
        self.clock = clock
        self.sim = sim or simulate(clock=clock, **{"interval_ms": 5000, **options})
        self.journal = Journal(folder)
        self.read_only = False
        self.said = []

    def executor(self):
        return Executor(self.sim, self.journal, read_only=self.read_only, clock=self.clock)

    async def propose(self, intent, *overrides, **options):
        return await self.executor().propose(intent, Options(overrides=frozenset(overrides), **options))

    async def plan(self, intent, *overrides, **options):
        return (await self.propose(intent, *overrides, **options)).plan

    async def guards(self, intent, **options):
        return {guard.name for guard in (await self.plan(intent, **options)).guards}

    async def act(self, intent, *overrides, stop=None, **options):
        executor = self.executor()
        proposal = await executor.propose(intent, Options(overrides=frozenset(overrides), **options))
        return await executor.apply(proposal, self.said.append, stop)

    async def do(self, intent, *overrides, **options):
        outcome = await self.act(intent, *overrides, **options)
        assert outcome.exit == 0 and "was edited again" not in outcome.message, outcome.message
        return outcome

    async def snapshot(self):
        return await Observer(self.sim, self.clock).read()

    async def settle(self):
        """Long enough for the monitor to give up on a dead node."""
        await asyncio.sleep(4 * self.sim.admin.monitor.interval)
        self.sim.catch_up()

    def memory(self, proxy=0):
        return sorted(self.sim.admins[proxy].sql("SELECT * FROM mysql_servers"))

    def weights(self):
        return {host: int(weight) for host, weight in self.sim.sql("SELECT hostname, weight FROM mysql_servers")}

    def after_each_load(self, hook):
        self.sim.after.append(lambda statement: hook() if statement.sql.startswith("LOAD MYSQL SERVERS") else None)


@pytest.fixture
async def desk_at(monkeypatch, tmp_path_factory):
    """Makes a Desk. It takes the options of `simulate`, or `sim=` to share another's cluster."""
    clock = VirtualTime(monkeypatch)
    return lambda **options: Desk(clock, tmp_path_factory.mktemp("journal"), **options)


@pytest.fixture
def desk(desk_at):
    return desk_at()
