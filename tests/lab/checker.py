"""The checks of the sandbox that is served over the wire: they go to real nodes, with the monitor's account."""

import asyncio
import math

from proxydeck.model.frame import NodeFrame
from proxydeck.sandbox.monitor import CANNOT_CONNECT, refused
from proxydeck.sandbox.variables import setting
from proxydeck.settings.values import Login
from proxydeck.topology.galera.node import GaleraFacts, GaleraNode
from tests.lab.client import Client, SqlError

CHECK = """SELECT LOWER(variable_name), variable_value FROM information_schema.global_status
    WHERE variable_name IN ('wsrep_local_state', 'wsrep_local_recv_queue', 'wsrep_cluster_status')
    UNION ALL SELECT 'read_only', @@read_only UNION ALL SELECT 'wsrep_desync', @@wsrep_desync
    UNION ALL SELECT 'wsrep_reject_queries', @@wsrep_reject_queries
    UNION ALL SELECT 'wsrep_sst_donor_rejects_queries', @@wsrep_sst_donor_rejects_queries"""


def _ask(address, login, timeout):
    try:
        with Client(address, login, timeout=math.ceil(timeout)) as client:
            values = dict(client.sql(CHECK))
    except SqlError as error:
        return CANNOT_CONNECT + error.msg if error.errno == 1045 else refused(address)
    except OSError:
        return refused(address)
    return GaleraNode(NodeFrame(address, values=values)).facts or GaleraFacts(primary=False, state=0)


class Checker:
    def __init__(self, own_host):
        self._network = own_host.rpartition(".")[0]
        self._answers = {}

    def latest(self, address, user, password):
        """The sandbox's probe."""
        return self._answers.get(address) or refused(address)

    async def run(self, proxy):
        while True:
            await asyncio.sleep(min(0.02, max(0, proxy.monitor.due - proxy.now())))
            if proxy.now() >= proxy.monitor.due:
                await self._round(proxy)

    async def _round(self, proxy):
        monitor, started = proxy.monitor, proxy.now()
        nodes, login = monitor.nodes(), monitor.login()
        timeout = setting(proxy.layers.variables, "mysql-monitor_galera_healthcheck_timeout") / 1000
        answers = await asyncio.gather(*(self._check(node, Login(*login), timeout) for node in nodes))
        # If a LOAD changed what to ask meanwhile, the round is still due and starts again.
        if (nodes, login) == (monitor.nodes(), monitor.login()):
            self._answers = dict(zip(nodes, answers, strict=True))
            proxy.check(started)

    async def _check(self, address, login, timeout):
        # A test may add a made-up host. Only the lab's own network is ever contacted.
        if address.host.rpartition(".")[0] != self._network:
            return refused(address)
        try:
            return await asyncio.wait_for(asyncio.to_thread(_ask, address, login, timeout), timeout)
        except asyncio.TimeoutError:
            return "timeout check"
