"""A large fleet for bench.console: the sandbox, served over the wire from a process of its own."""

import asyncio
import logging
import multiprocessing
import time
from contextlib import contextmanager
from itertools import count

from mysql_mimic import MysqlServer, server

from proxydeck.model.address import Address
from proxydeck.model.frame import ProxyFrame
from proxydeck.model.tables import catalog
from proxydeck.sandbox import SimProxy
from proxydeck.sandbox.pool import Demand
from proxydeck.topology.galera.monitor import CHECKS
from proxydeck.topology.galera.node import GaleraFacts
from tests.lab import Clock, config, wire
from tests.lab.simulated import NODE_VERSION, VERSION

# With a writer, and the others in three hostgroups each, that is 34 rows at runtime.
NODES = 12
CHECK_INTERVAL = 5


def settled_proxy(clusters, clock):
    """One node is read-only and one rejects queries, so that there is some trouble to put first."""
    groups = [[Address(f"db{index}-{n}", 3306) for n in range(NODES)] for index in range(clusters)]
    unusual = {groups[-1][-1]: GaleraFacts(rejects=True), groups[0][-1]: GaleraFacts(read_only=True)}
    frame = ProxyFrame(Address("proxy1", 6032), version=VERSION)
    proxy = SimProxy(frame, clock, lambda node, *_: unusual.get(node, GaleraFacts()))
    proxy.sql(
        *config.set_variables(config.CREDENTIALS | config.monitoring(CHECK_INTERVAL * 1000, NODE_VERSION)),
        *(statement for index, group in enumerate(groups) for statement in cluster_sql(group, index)),
        *config.load_and_save(["ADMIN VARIABLES", *config.MODULES]),
    )
    proxy.catch_up()
    for definition in proxy.layers.definitions:
        proxy.pool.demand.update({definition.writer: Demand(300, 6), definition.reader: Demand(900, 22)})
    return proxy


def cluster_sql(nodes, index):
    """The lab's offline hostgroups would run into its other hostgroups after 90 clusters."""
    offline = config.OFFLINE + 100 * index
    return [
        statement.replace(f", {offline}, 1,", f", {offline + 10**6}, 1,") for statement in config.cluster(nodes, index)
    ]


def log_checks(proxy, at):
    """Repeat each node's first check. The sandbox's own monitor is too slow for so many nodes."""
    rest = ", ".join(proxy.store.columns(CHECKS)[3:])
    proxy.sql(f"INSERT INTO monitor.{CHECKS} SELECT hostname, port, {int(at * 1e6)}, {rest} FROM first_checks")


async def serve(clusters, port, refreshes):
    clock = Clock(time.time())
    proxy = settled_proxy(clusters, clock)
    proxy.monitor.due += 10**6
    proxy.sql(
        f"CREATE TABLE first_checks AS SELECT * FROM monitor.{CHECKS} GROUP BY hostname",
        f"DELETE FROM monitor.{CHECKS}",
    )
    # ProxySQL keeps each node's last 100 checks, and a console that connects finds them all there.
    rounds = count(time.time() - 100 * CHECK_INTERVAL, CHECK_INTERVAL)
    due = next(rounds)

    def catch_up():
        nonlocal due
        clock.now = time.time()
        while due <= time.time():
            log_checks(proxy, due)
            due = next(rounds)
        proxy.catch_up()

    class Session(wire.AdminSession):
        async def handle_query(self, sql, attrs):
            refreshes.value += sql == f"SELECT * FROM {catalog.POOL}"
            catch_up()
            return await super().handle_query(sql, attrs)

    catch_up()
    logins = wire.Logins(proxy)
    server.Connection = wire.AdminConnection
    listener = MysqlServer(session_factory=lambda: Session(proxy, logins), identity_provider=logins)
    await listener.start_server(host="127.0.0.1", port=0)
    port.value = listener.sockets()[0].getsockname()[1]
    await asyncio.Event().wait()


def _main(*arguments):
    logging.disable(logging.WARNING)
    asyncio.run(serve(*arguments))


@contextmanager
def fleet(clusters):
    """Yields the port, and a counter whose `value` is the number of refreshes so far."""
    context = multiprocessing.get_context("spawn")
    port, refreshes = context.Value("i"), context.Value("i")
    process = context.Process(target=_main, args=(clusters, port, refreshes), daemon=True)
    process.start()
    try:
        while not port.value:
            if not process.is_alive():
                raise RuntimeError("The fleet's server did not start.")
            time.sleep(0.1)
        yield port.value, refreshes
    finally:
        process.kill()
        process.join()
