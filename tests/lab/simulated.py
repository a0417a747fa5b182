"""A healthy cluster in the in-process sandbox: no server and no socket.

    sim = simulate()                        # a Sandbox, and so a Network
    db1, db2, db3 = sim.nodes               # SimNode: db1:3306 and so on, named db1 and so on
    db1.set(read_only="ON")                 # or kill(), start(); privileged, accounts, error
    sim.check()                             # a round of checks now, without waiting for it; check(3) after a kill
    assert sim.writers() == ["db2:3306"]

    sim.sql("UPDATE ...", "LOAD ...")       # as another administrator, on every proxy; not in `statements`
    sim.admin                               # the first SimProxy (all: sim.admins): sql(), kill(), restart(), log, skew
    sim.admin.monitor.cut_off[db1.address] = "timeout check"     # this proxy alone cannot check the node
    session = sim.pin(db1)                  # holds a connection until KILL or sim.admin.sessions.end(session)
    sim.client().sql("SELECT @@sql_mode")   # its statements meet the rules, and pin it as on ProxySQL
    sim.statements, sim.changes             # what links were sent: (address, sql); and the SQL of all but the reads
    sim.before.append(hook)                 # hook(statement) may raise or wait; `after` runs once it is applied
    sim.stats_user = True                   # the links log in as the stats-only user
    sim.node_login = False

Time is real unless you pass `clock=Clock()`, which moves only by `advance`. `Simulation(frame)` gives the same helpers
on a recorded frame.
"""

import re
import time

from proxydeck.model.address import Address
from proxydeck.model.frame import Frame, NodeFrame, ProxyFrame
from proxydeck.model.sessions import Flag
from proxydeck.sandbox import Sandbox
from proxydeck.sandbox.pool import Demand
from tests.lab import config
from tests.lab.accounts import ADMIN, APP, DBA, MONITOR
from tests.lab.client_port import ClientPort

VERSION = "2.7.1-sandbox"
NODE_VERSION = "10.11.19-MariaDB"


class Clock:
    def __init__(self, now=1_800_000_000.0):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


class Simulation(Sandbox):
    @property
    def nodes(self):
        return list(self.sim_nodes.values())

    @property
    def admins(self):
        return list(self.sim_proxies.values())

    @property
    def admin(self):
        return self.admins[0]

    @property
    def changes(self):
        return [statement.sql for statement in self.statements if not statement.reads_only]

    @property
    def planned_changes(self):
        """The changes as a plan shows them: without the claim, the journal, and the condition that each carries."""
        bare = (re.split(r"(?: AND|\) WHERE) EXISTS \(SELECT 1 FROM proxydeck_claim", sql)[0] for sql in self.changes)
        own = (sql for sql in bare if not re.search("proxydeck_|^LOGENTRY", sql))
        return [sql.replace(" SELECT * FROM (VALUES ", " VALUES ") for sql in own]

    def sql(self, *statements):
        """Returns the first proxy's rows."""
        first, *_ = [admin.sql(*statements) for admin in self.admins]
        return first

    def check(self, rounds=1):
        self.catch_up()
        for admin in self.admins:
            # Each round needs a moment of its own in the log.
            latest = max(admin.now(), admin.monitor.due - admin.monitor.interval + 1e-5)
            for number in range(rounds):
                admin.check(latest + number * 1e-5)

    def layout(self, proxy=0):
        """The runtime rows as (hostgroup, "host:port", status, weight), in order."""
        return config.layout(self.admins[proxy])

    def online(self, hostgroup, proxy=0):
        return config.online(self.admins[proxy], hostgroup)

    def writers(self, proxy=0):
        return self.online(config.WRITER, proxy)

    def pin(self, node, hostgroup=config.WRITER, proxy=0, user=APP.user, age=0.0, flags=Flag.USER_VARIABLE):
        self.catch_up()
        admin = self.admins[proxy]
        return ClientPort(admin).pin(hostgroup, node.address, user, admin.now() - age, flags)

    def client(self, proxy=0, user=APP.user):
        return SimulatedClient(self.admins[proxy], user)


class SimulatedClient:
    """An application's connection, with the methods of the lab's real one. Its statements return no rows."""

    def __init__(self, admin, user):
        self._admin = admin
        self._client = ClientPort(admin).connect(user, admin.now())
        self.id = self._client.id

    def sql(self, *statements):
        for statement in statements:
            self._admin.catch_up()
            ClientPort(self._admin).run(self._client, statement, self._admin.now())
        return self

    def close(self):
        self._admin.sessions.end(self.id)


def node_values(address, members, cluster=0):
    """A Synced MariaDB node."""
    counters = ("flow_control_paused", "flow_control_paused_ns", "flow_control_sent", "local_bf_aborts")
    queues = ("local_cert_failures", "local_recv_queue", "local_send_queue")
    return {
        **{f"wsrep_{name}": "0" for name in (*counters, *queues)},
        "wsrep_cert_deps_distance": "1",
        "wsrep_cluster_size": str(len(members)),
        "wsrep_cluster_state_uuid": f"5e1f0c3a-0000-4000-8000-{cluster + 1:012}",
        "wsrep_cluster_status": "Primary",
        "wsrep_cluster_weight": str(len(members)),
        "wsrep_flow_control_active": "false",
        "wsrep_incoming_addresses": ",".join(map(str, members)),
        "wsrep_last_committed": "1000",
        "wsrep_local_state": "4",
        "wsrep_local_state_comment": "Synced",
        "wsrep_provider_version": "4.23",
        "wsrep_ready": "ON",
        "character_set_server": "utf8mb4",
        "collation_server": "utf8mb4_general_ci",
        "innodb_doublewrite": "ON",
        "innodb_flush_log_at_trx_commit": "1",
        "max_connections": "5000",
        "port": str(address.port),
        "read_only": "OFF",
        "sync_binlog": "0",
        "version": NODE_VERSION,
        "wsrep_cluster_name": f"galera{cluster + 1}",
        "wsrep_desync": "OFF",
        "wsrep_node_address": address.host,
        "wsrep_node_name": address.host,
        "wsrep_on": "ON",
        "wsrep_reject_queries": "NONE",
        "wsrep_sst_donor_rejects_queries": "OFF",
        "wsrep_sync_wait": "1",
    }


def simulate(
    nodes=3,
    *,
    clusters=1,
    proxies=1,
    clustered=False,
    pxc=False,
    traffic=True,
    empty=False,
    clock=time.time,
    interval_ms=500,
    variables=None,
    **options,
):
    """The lab's set-up, loaded, saved and settled. `options` are `weights`, `reader_mode` and `max_writers`.

    `nodes` is a count for each cluster, or the host names of one. The second cluster has hostgroups 200, 201, 202
    and 9201, and so on. `clustered` lists the proxies as members of one another, though nothing syncs. `pxc` gives
    the nodes a pxc_maint_mode. With `empty` the nodes are there and the proxies are as just installed.
    """
    count = nodes if isinstance(nodes, int) else len(nodes)
    hosts = [f"db{number + 1}" for number in range(count * clusters)] if isinstance(nodes, int) else nodes
    groups = [[Address(host, 3306) for host in hosts[i * count : (i + 1) * count]] for i in range(clusters)]
    extra = {"pxc_maint_mode": "DISABLED"} if pxc else {}
    frame = Frame(
        clock(),
        tuple(ProxyFrame(Address(f"proxy{number + 1}", 6032), version=VERSION) for number in range(proxies)),
        tuple(NodeFrame(a, values=node_values(a, group, i) | extra) for i, group in enumerate(groups) for a in group),
    )
    sim = Simulation(frame, clock)
    for node in sim.nodes:
        node.accounts = {login.user: login.password for login in (MONITOR, APP, DBA)}
    membership = {"admin-cluster_username": ADMIN.user, "admin-cluster_password": ADMIN.password} if clustered else {}
    sim.sql(*config.set_variables(config.CREDENTIALS | membership), *config.load_and_save(["ADMIN VARIABLES"]))
    if clustered:
        sim.sql(*config.members(sim.proxies))
    if empty:
        return sim
    sim.sql(
        *config.set_variables(config.monitoring(interval_ms, f"5.5.5-{NODE_VERSION}") | (variables or {})),
        *(statement for index, group in enumerate(groups) for statement in config.cluster(group, index, **options)),
        *config.load_and_save([*config.MODULES, "ADMIN VARIABLES"]),
    )
    for admin in sim.admins if traffic else ():
        for index in range(clusters):
            admin.pool.demand[config.WRITER + 100 * index] = Demand(300, 6)
            admin.pool.demand[config.READER + 100 * index] = Demand(900, 4)
    sim.catch_up()
    return sim
