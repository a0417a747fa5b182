"""A rolling restart on the sandbox, in virtual time. `test_command.py` has the real shell, which cannot run in that."""

import asyncio
import inspect

import pytest

from proxydeck.actions.planning.plan import Options
from proxydeck.actions.switch import command
from proxydeck.actions.verbs.restart import watching
from proxydeck.actions.verbs.restart.preview import RestartRequest
from proxydeck.actions.verbs.restart.record import CommandProcess
from proxydeck.actions.verbs.restart.rolling import RollingRestart
from tests.actions.conftest import desk_at  # noqa: F401
from tests.topologies.conftest import arranged  # noqa: F401


class Hosts:
    """Stands in for the operator's command, and checks at each run of it that the node is the only one out."""

    def __init__(self, sim):
        self.sim = sim
        self.commanded = []
        self.environments = []
        self.faults = []
        # What the command does in place of a restart, once, by node. It returns how the command failed.
        self.instead = {}
        self.is_running = False

    async def run_command(self, text, environment, timeout, stop, announce):
        await announce(CommandProcess("ops1", 4242))
        node = next(each for each in self.sim.nodes if each.host == environment["PROXYDECK_NODE_HOST"])
        self.commanded.append(node.host)
        self.environments.append(environment)
        for proxy in range(len(self.sim.admins)):
            rows = self.sim.layout(proxy)
            if any(weight and status != "OFFLINE_SOFT" for _, own, status, weight in rows if own == str(node)):
                self.faults.append(f"{node} was not drained")
        self.faults += [f"{other} was down too" for other in self.sim.nodes if not other.alive and other is not node]
        result = self.instead.pop(node.host, self.reboot)(node)
        return await result if inspect.isawaitable(result) else result

    async def reboot(self, node, after=0):
        await asyncio.sleep(after)
        node.kill()
        await asyncio.sleep(2)
        node.start()


class Operator:
    """One account, with its own journal and state folder."""

    def __init__(self, desk, hosts):
        self.desk, self.hosts, self.sim = desk, hosts, desk.sim
        self.stop = asyncio.Event()
        self.folder = desk.journal.folder / "restarts"

    def rolling(self):
        return RollingRestart(self.sim, self.desk.executor(), self.folder, self.desk.clock)

    async def propose(self, *nodes, text="reboot", overrides=(), options=None, **request):
        options = Options(overrides=frozenset(overrides), **{"timeout": 6, **(options or {})})
        limits = {"stop_timeout": 5, "sync_timeout": 8, "command_timeout": 4}
        return await self.rolling().propose(RestartRequest(text, {"LANG": "C"}, nodes, options, **limits | request))

    async def guards(self, *nodes, **request):
        return {guard.name for guard in (await self.propose(*nodes, **request)).plan.guards}

    async def apply(self, proposal):
        self.stop.clear()
        return (await self.rolling().apply(proposal, self.desk.said.append, self.stop)).outcome

    async def restart(self, *nodes, exit=0, **request):
        outcome = await self.apply(await self.propose(*nodes, **request))
        assert outcome.exit == exit, outcome.message
        assert self.hosts.faults == []
        return outcome

    @property
    def drained(self):
        return [host for host, weight in sorted(self.desk.weights().items()) if not weight]


@pytest.fixture
def operator_at(desk_at, monkeypatch):  # noqa: F811
    """Makes an Operator. It takes the options of `simulate`, or `beside=` for another account on the same cluster."""

    # Each reading takes real time.
    monkeypatch.setattr(watching, "POLL", 2)

    def make(beside=None, desk=None, **options):
        desk = desk or (desk_at(sim=beside.sim) if beside else desk_at(**{"interval_ms": 1000, **options}))
        hosts = beside.hosts if beside else Hosts(desk.sim)
        monkeypatch.setattr(command, "run_command", hosts.run_command)
        monkeypatch.setattr(command, "is_running", lambda _: hosts.is_running)
        return Operator(desk, hosts)

    return make


@pytest.fixture
def ops(operator_at):
    return operator_at()
