"""A lab set up like a small production cluster, recorded under readable names."""

import asyncio
import re
import socket
import sys
from contextlib import closing, contextmanager
from functools import partial

from proxydeck.connect.live import open_network
from proxydeck.model.address import Address
from proxydeck.observe.observer import Observer
from proxydeck.recording.recorder import WANTED
from proxydeck.recording.redact import Rewriter
from tests.lab import config, galera, proxy
from tests.lab.host import Site
from tests.lab.lab import Lab
from tests.lab.replication import Replicas
from tests.lab.topologies import TopologyLab, replication

NODE_OPTIONS = (
    *("--wsrep-cluster-name=shop", "--wsrep-sync-wait=1", "--max-connections=500"),
    *("--character-set-server=utf8mb4", "--collation-server=utf8mb4_general_ci", "--innodb-flush-log-at-trx-commit=2"),
)
INTERVAL = "mysql-monitor_galera_healthcheck_interval"


@contextmanager
def shop():
    """A real ProxySQL and three nodes that keep sound settings across restarts."""
    binary = proxy.proxysql_binary()
    if reason := galera.missing() or (binary is None and "This needs a real ProxySQL: set PROXYSQL_BIN."):
        raise SystemExit(reason)
    with closing(Site()) as site, closing(galera.Galera(site)) as nodes:
        for node in nodes.nodes:
            node.launch = partial(node.launch, *NODE_OPTIONS)
        nodes.start()
        with closing(Lab(nodes, binary)) as lab:
            yield lab


@contextmanager
def replicated_shop():
    """A real ProxySQL in front of a MariaDB primary with two replicas."""
    binary = proxy.proxysql_binary() or sys.exit("This needs a real ProxySQL: set PROXYSQL_BIN.")
    with closing(Site()) as site, closing(Replicas(site)) as nodes, closing(TopologyLab(nodes, binary)) as lab:
        lab.arrange(replication(lab.nodes, max_replication_lag=30, max_connections=50), interval_ms=1000)
        lab.sql("UPDATE mysql_replication_hostgroups SET comment = 'shop'", *config.load_and_save(config.MODULES))
        lab.proxy.restart()
        yield lab


def open_shop(lab, interval_ms):
    """Healthy nodes behind a sound configuration, loaded and saved."""
    lab.proxy.kill()
    lab.reset(interval_ms=interval_ms, variables={"mysql-auto_increment_delay_multiplex_timeout_ms": 10_000})
    lab.sql(
        "UPDATE mysql_galera_hostgroups SET comment = 'shop'",
        "UPDATE mysql_servers SET max_connections = 200",
        "UPDATE mysql_query_rules SET comment = 'locking reads go to the writer' WHERE rule_id = 1",
        "UPDATE mysql_query_rules SET comment = 'other reads go to the standbys' WHERE rule_id = 2",
        *config.load_and_save(config.MODULES),
    )
    # A restart leaves counters and a Galera log that hold nothing of the setting up.
    lab.proxy.restart()
    lab.wait_until(lambda: lab.writers() == [str(lab.nodes[0])])


async def film(lab, take, story):
    """Give `take` a frame every second while `story()` runs in a thread."""
    network = await open_network(lab.settings)
    observer, names = Observer(network), ReadableNames(lab)
    observer.wanted, observer.counts_clients = WANTED, True
    try:
        await observer.read()
        running = asyncio.ensure_future(asyncio.to_thread(story))
        async for snapshot in observer.watch():
            take(names.frame(snapshot.frame))
            if running.done():
                break
        await running
    finally:
        network.close()


class ReadableNames(Rewriter):
    """db1:3306 and proxy1:6032 in place of loopback addresses, and nothing of the machine that ran the lab."""

    def __init__(self, lab):
        super().__init__()
        ports = {galera.PORT: 3306, galera.GROUP_PORT: 4567, proxy.ADMIN_PORT: 6032, proxy.CLIENT_PORT: 6033}
        self._ports = {str(old): str(new) for old, new in ports.items()}
        self._names = {
            str(lab.proxy.folder): "/var/lib/proxysql",
            lab.proxy.host: "proxy1",
            **{node.host: node.name for node in lab.nodes},
            **{f":{old}": f":{new}" for old, new in ports.items()},
            "127.0.0.1": "proxy1",
            socket.gethostname(): "proxy1",
        }
        self._pattern = re.compile(rf"({'|'.join(map(re.escape, self._names))})\b")

    def address(self, address):
        return Address(self.message(address.host), int(self._ports[str(address.port)]))

    def message(self, text):
        return self._pattern.sub(lambda found: self._names[found[0]], text)

    def record(self, table, record):
        renamed = {column: cell and self.value(column, cell) for column, cell in record.items()}
        return renamed | {column: "app1" for column in ("cli_host", "client_address") if record.get(column)}

    def value(self, name, value):
        return self._ports.get(value, value) if name in ("port", "srv_port") else self.message(value)
