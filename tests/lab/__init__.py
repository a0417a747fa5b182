"""Real servers for the tests: three Galera nodes, and in front of them ProxySQL or the sandbox over the wire.

Most tests need none of this: `simulate()` builds the same cluster in process (see simulated.py).

Fixtures (tests/conftest.py); each test gets healthy nodes and a settled proxy, whatever the last one did:

    lab        runs the test twice: on the sandbox over the wire, and on a real ProxySQL if there is one
    real_lab   only the real one: traffic, the client port, ProxySQL Cluster
    galera     only the nodes
    mysql8     one MySQL 8 server that offers TLS (single.py), shared by all tests
    mariadb    the same for MariaDB. It is a Galera cluster of one node

`@pytest.mark.lab(reader_mode=1)` passes options to the fixture's `configure`, which is quicker than a second call.

    def test_promote(real_lab):
        db1, db2, db3 = real_lab.nodes
        with real_lab.traffic() as traffic:
            assert real_lab.run("promote", "db2", "--yes").returncode == 0
        assert real_lab.writers() == [str(db2)]
        assert (traffic.result.failed_writes, traffic.result.writers) == ([], ["db1", "db2"])

Lab
    real                        False on the sandbox
    nodes, proxy, proxies
    settings, env               how the product reaches the proxies and the nodes (as DBA)
    run(*args, env={})          the installed command with no terminal: a CompletedProcess; None in env unsets
    spawn(*args, env={})        the same as a Popen, for signals
    sql(*statements)            on the first proxy: the last statement's rows, as tuples of text; raises SqlError
    writers()                   ["host:port", ...] that are ONLINE in the writer hostgroup
    configure(weights=(1000, 900, 800), reader_mode=2, max_writers=1, interval_ms=500, variables={}, driver_rule=True)
                                hostgroups WRITER 100, READER 101, BACKUP 102, OFFLINE 9101; user `app`; two split
                                rules, behind rule 0 for drivers
    empty()                     no server, user or rule, and no monitor login
    add_proxy(clustered=False)  a second proxy
    traffic()                   a context manager; its `result` is a `traffic.Result`
    ledger(node=0)              the ids that a node holds, to compare with `result.acknowledged`
    client()                    an application's connection, with `sql` and `close`: to pin a session
    relay(target, round_trip)   `address`, `freeze()`, `cut(stay_down=False)`, `reset()`, `restore()`, `round_trip`,
                                and `sent`, the bytes from its clients

Node (`str(node)` is "host:port")
    name, address, host, port, sql(), status(), synced()
    kill(), stop(), start(wait=True, full_transfer=False), freeze(), thaw(), isolate()

Proxy (`str(proxy)` is "host:port")
    address, host, port, socket, client_address, ca (the file of its TLS authority), log
    sql(), connect(login), layout(), online(hostgroup), writers()
    kill(), start(), restart(), freeze(), thaw()

`wait_until(condition, timeout=30)` and `await async_wait_until(condition)` are also methods of the lab. The logins are
MONITOR, APP and DBA on the nodes, and ADMIN, LOCAL_ADMIN and STATS on the proxies. PASSWORDS lists their passwords.
`run` is also here on its own, for commands that need no server. No server of the lab is on a default port.
"""

from tests.lab.accounts import ADMIN, APP, DBA, LOCAL_ADMIN, MONITOR, PASSWORDS, STATS
from tests.lab.client import Client, SqlError
from tests.lab.config import BACKUP, OFFLINE, READER, WRITER
from tests.lab.lab import Lab, run
from tests.lab.relay import Relay
from tests.lab.simulated import Clock, Simulation, simulate
from tests.lab.waiting import async_wait_until, wait_until

__all__ = [
    "ADMIN", "APP", "BACKUP", "DBA", "LOCAL_ADMIN", "MONITOR", "OFFLINE", "PASSWORDS", "READER", "STATS", "WRITER",
    "Client", "Clock", "Lab", "Relay", "Simulation", "SqlError", "async_wait_until", "run", "simulate", "wait_until",
]  # fmt: skip
