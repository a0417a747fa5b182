"""Nodes and proxies together, and the product pointed at them."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from proxydeck.settings.values import Settings
from tests.lab import config
from tests.lab.accounts import ADMIN, APP, DBA
from tests.lab.client import Client
from tests.lab.proxy import Proxy
from tests.lab.relay import Relay
from tests.lab.traffic import Traffic
from tests.lab.waiting import async_wait_until, wait_until

COMMAND = Path(sys.executable).with_name("proxydeck")


def run(*arguments, env=None, timeout=120, **options):
    """Run the installed command with no terminal. A value of None in `env` removes that variable."""
    return subprocess.run(
        [COMMAND, *map(str, arguments)],
        **{"stdin": subprocess.DEVNULL} if "input" not in options else {},
        env=environment(env),
        capture_output=True,
        text=True,
        errors="surrogateescape",
        timeout=timeout,
        start_new_session=True,
        **options,
    )


def environment(changes=None):
    return {name: value for name, value in {**os.environ, **(changes or {})}.items() if value is not None}


class Lab:
    wait_until = staticmethod(wait_until)
    async_wait_until = staticmethod(async_wait_until)

    def __init__(self, galera, binary=None, simulate_traffic=False, first=None):
        """With `binary` the proxies are real, and without it they are the sandbox. `first` numbers their hosts."""
        self.galera = galera
        self.nodes = galera.nodes
        self.real = binary is not None
        first = first or (1 if self.real else 3)
        self.proxy, self._second = (Proxy(galera.site, n, binary, simulate_traffic) for n in (first, first + 1))
        self.proxies = [self.proxy]
        self._options = {}
        self._borrowed = ExitStack()

    @property
    def settings(self):
        return Settings(proxies=tuple(proxy.address for proxy in self.proxies), login=ADMIN, node_login=DBA)

    @property
    def env(self):
        return {
            "PROXYDECK_HOST": ",".join(proxy.host for proxy in self.proxies),
            "PROXYDECK_PORT": str(self.proxy.port),
            "PROXYDECK_USER": ADMIN.user,
            "PROXYDECK_PASSWORD": ADMIN.password,
            "PROXYDECK_NODE_USER": DBA.user,
            "PROXYDECK_NODE_PASSWORD": DBA.password,
        }

    def run(self, *arguments, env=None, **options):
        return run(*arguments, env={**self.env, **(env or {})}, **options)

    def spawn(self, *arguments, env=None):
        """Start the command and return its `Popen`, with text pipes. It is killed at the end of the test."""
        process = subprocess.Popen(
            [COMMAND, *map(str, arguments)],
            env=environment({**self.env, **(env or {})}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="surrogateescape",
            start_new_session=True,
        )
        self._borrowed.enter_context(process)
        self._borrowed.callback(process.kill)
        return process

    def sql(self, *statements):
        return self.proxy.sql(*statements)

    def writers(self):
        return self.proxy.writers()

    def configure(self, **options):
        """Set up every proxy afresh. See `Proxy.configure` for the options."""
        self._options = options
        for proxy in self.proxies:
            proxy.configure(self.nodes, **options)

    def empty(self):
        for proxy in self.proxies:
            proxy.clear()

    def add_proxy(self, clustered=False):
        """A second proxy, set up like the first. From now on `settings`, `env` and `traffic` cover both."""
        if clustered and not self.real:
            raise RuntimeError("The sandbox has no ProxySQL Cluster sync: use the real_lab fixture.")
        self.proxies = [self.proxy, self._second]
        self._second.configure(self.nodes, **self._options)
        if clustered:
            for proxy in self.proxies:
                proxy.sql(*config.members(self.proxies))
            wait_until(self._in_sync, what="the proxies to agree")
        return self._second

    def _in_sync(self):
        agreed = "SELECT 1 FROM stats_proxysql_servers_checksums WHERE name = 'mysql_servers' AND diff_check = 0"
        return all(len(proxy.sql(f"{agreed} AND version > 0")) == 2 for proxy in self.proxies)

    def _client_addresses(self):
        if not self.real:
            raise RuntimeError("The sandbox carries no traffic: use the real_lab fixture.")
        return [proxy.client_address for proxy in self.proxies]

    def traffic(self, limit=600):
        return Traffic(self._client_addresses(), self.galera.site.folder / "traffic.log", limit)

    def client(self, proxy=0):
        """An application's connection through a proxy, closed at the end of the test."""
        return self._borrowed.enter_context(Client(self._client_addresses()[proxy], APP, "app"))

    def relay(self, target=None, round_trip=0.0, source=None):
        """A relay to `target`, by default the first proxy's admin port, closed at the end of the test."""
        return self._borrowed.enter_context(Relay(target or self.proxy.address, round_trip, source))

    def ledger(self, node=0):
        """The ids of all writes that a node holds, once it has caught up."""
        return {int(key) for (key,) in self.nodes[node].sql("SET wsrep_sync_wait = 1", "SELECT id FROM app.ledger")}

    def reset(self, **options):
        """Three healthy nodes behind one settled proxy."""
        self.release()
        self.galera.reset()
        self.configure(**options)

    def release(self):
        """End what one test borrowed."""
        self._borrowed.close()
        self._second.kill()
        self.proxies = [self.proxy]

    def close(self):
        self.release()
        self.proxy.close()
        self._second.close()
