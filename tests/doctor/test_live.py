"""Findings on real Galera nodes and a real ProxySQL. States that do not mask one another share a set-up."""

import inspect
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from proxydeck.doctor.fix import REPAIRS
from tests.lab import DBA, MONITOR, Client, config, wait_until

RULE = "INSERT INTO mysql_query_rules (rule_id, active, match_digest, destination_hostgroup, apply) VALUES "
SERVER = "INSERT INTO mysql_servers (hostgroup_id, hostname, port, weight) VALUES "


def test_every_fix_is_tried_here():
    assert set(re.findall(r'doctor\.fix\("([a-z-]+)"\)', inspect.getsource(sys.modules[__name__]))) == set(REPAIRS)


@pytest.mark.lab(interval_ms=200)
def test_node_states_and_settings(lab, doctor):
    db1, db2, db3 = lab.nodes
    doctor.is_content()
    doctor.finds("stale-reads", "pool-above-node-limit", "plain-load-unsafe", but_not=["default-credentials"])

    for node in lab.nodes:
        node.sql("SET GLOBAL max_connections = 1000")
    db3.sql("SET GLOBAL collation_server = utf8mb4_bin, GLOBAL sync_binlog = 1, GLOBAL sql_mode = ANSI")
    doctor.finds("charsets-differ", "durability-differs", "settings-differ", but_not=["pool-above-node-limit"])

    # MariaDB makes a node a donor for as long as this lock is held, as it does for a backup.
    with Client(db2.address, DBA) as backup:
        backup.sql("FLUSH TABLES WITH READ LOCK")
        doctor.finds("donor", but_not=["desynced"])
    db1.sql("SET GLOBAL wsrep_reject_queries = 'ALL'")
    doctor.finds("node-out", "failback-pending", "last-reader", but_not=["donor", "no-standby"])
    db2.sql("SET GLOBAL wsrep_desync = ON")
    doctor.finds("desynced", "no-standby", "empty-reader-hostgroup", but_not=["donor", "last-resort-writer"])
    assert (doctor.about("desynced"), doctor.about("node-out")) == ({str(db2)}, {str(db1)})
    db3.sql("SET GLOBAL wsrep_desync = ON")
    doctor.finds("last-resort-writer", but_not=["no-writer"])
    for node in (db2, db3):
        node.sql("SET GLOBAL wsrep_reject_queries = 'ALL'")
    doctor.finds("no-writer")
    assert lab.run("doctor").returncode == 1


@pytest.mark.lab(interval_ms=200)
def test_members(lab, doctor):
    _, db2, db3 = lab.nodes
    doctor.drop(db2)
    doctor.finds("unknown-member", but_not=["quorum-at-risk"])
    assert db2.host in next(f.message for f in doctor.findings if f.code == "unknown-member")

    alias = lab.relay(db3.address).address
    doctor.load(SERVER + f"(100, '{db2.host}', {db2.port}, 900), (100, '{alias.host}', {alias.port}, 5)")
    doctor.finds("duplicate-node", but_not=["unknown-member", "split-brain"])

    doctor.drop(alias)
    db3.isolate()
    doctor.finds("non-primary", "quorum-at-risk", but_not=["duplicate-node", "cluster-uuids-differ", "split-brain"])
    assert doctor.about("non-primary") == {str(db3)}


@pytest.mark.lab(interval_ms=200)
def test_a_node_that_goes_its_own_way(real_lab, doctor):
    db3 = real_lab.nodes[2]
    try:
        db3.sql("SET GLOBAL wsrep_provider_options = 'gcs.fc_limit=1'")
        with ThreadPoolExecutor() as pool, Client(db3.address, DBA) as lock:
            lock.sql("LOCK TABLES app.hot WRITE")
            pool.submit(real_lab.nodes[0].sql, *["UPDATE app.hot SET n = n + 1"] * 10)
            doctor.finds("flow-control")
            assert doctor.about("flow-control") == {str(db3)}

        db3.isolate()
        doctor.finds("non-primary", "quorum-at-risk")
        db3.sql("SET GLOBAL wsrep_provider_options = 'pc.bootstrap=YES'")
        doctor.finds("split-brain", but_not=["non-primary", "cluster-uuids-differ"])

        db3.kill()
        db3.launch("--wsrep-on=OFF", "--wsrep-provider=none")
        doctor.finds("not-galera", but_not=["non-primary", "split-brain", "node-out"])

        db3.kill()
        (db3.data / "grastate.dat").unlink()
        (db3.data / "galera.cache").unlink()
        db3.launch("--wsrep-new-cluster", "--wsrep-cluster-address=gcomm://", "--wsrep-cluster-name=other")
        doctor.finds("cluster-uuids-differ", but_not=["not-galera", "split-brain"])
    finally:
        real_lab.galera.close()


@pytest.mark.lab(interval_ms=200)
def test_monitor(real_lab, doctor):
    lab, (db1, _, db3) = real_lab, real_lab.nodes
    relay = lab.relay(db3.address)
    via = str(relay.address)
    doctor.load(
        f"UPDATE mysql_servers SET hostname = '{relay.address.host}', port = {relay.address.port} WHERE weight = 800",
        monitor_galera_healthcheck_timeout=400,
        monitor_galera_healthcheck_max_timeout_count=1,
        monitor_connect_interval=200,
    )
    doctor.finds(but_not=["checks-stale", "too-many-writers", "checks-slow", "checks-flapping"])
    relay.round_trip = 0.24
    doctor.finds("checks-slow")
    assert doctor.about("checks-slow") == {via}
    relay.round_trip = 0

    for _ in range(3):
        relay.freeze()
        lab.wait_until(lambda: via in lab.proxy.online(config.OFFLINE))
        relay.restore()
        lab.wait_until(lambda: via in lab.proxy.online(config.BACKUP))
    doctor.finds("checks-flapping", "checks-timing-out")
    assert doctor.about("checks-flapping") == {via}

    # The monitor's open connections outlive the change of password.
    db1.sql(f"ALTER USER {MONITOR.user} IDENTIFIED BY 'changed'")
    try:
        doctor.finds("new-connections-failing")
        for node in lab.nodes:
            node.sql(f"KILL USER {MONITOR.user}")
        doctor.finds("monitor-login", but_not=["new-connections-failing", "non-primary", "desynced"])
    finally:
        db1.sql(f"ALTER USER {MONITOR.user} IDENTIFIED BY '{MONITOR.password}'")


@pytest.mark.lab(variables={"mysql-query_digests": "false"})
def test_digests_are_turned_on(real_lab, doctor):
    doctor.fix("last-insert-id")
    assert real_lab.sql("SELECT @@mysql-query_digests") == [("true",)]


@pytest.mark.lab(driver_rule=False)
def test_pinned_sessions_and_leftovers(real_lab, doctor):
    with real_lab.client() as maker:
        maker.sql("CREATE OR REPLACE TEMPORARY TABLE overlooked (v INT)")
    doctor.fix("leaked-state")
    client = real_lab.client()
    client.sql("SELECT @@sql_mode FOR UPDATE")
    doctor.fix("driver-pins")
    doctor.finds("pinned-sessions")
    client.close()
    with real_lab.traffic():
        switch = real_lab.spawn("promote", "db2", "--yes")
        real_lab.wait_until(lambda: real_lab.sql("SELECT 1 FROM runtime_mysql_query_rules WHERE comment LIKE '[%'"))
        switch.kill()
        switch.wait()
    doctor.fix("switch-leftovers")


@pytest.mark.lab(interval_ms=300)
def test_monitor_settings_and_their_fixes(real_lab, doctor):
    doctor.load(server_version="5.5.30", monitor_galera_healthcheck_interval=5000, monitor_ping_interval=1000)
    doctor.finds("server-version", "slow-failover", "pings-outrun-checks", but_not=["too-many-writers"])
    doctor.fix("server-version")
    doctor.fix("pings-outrun-checks")
    doctor.fix("slow-failover")

    # No check is due for a minute, so a plain LOAD shows, and so does a node that has had none.
    unchecked = real_lab.relay(real_lab.nodes[2].address).address
    doctor.load(monitor_galera_healthcheck_interval=60_000)
    doctor.finds(but_not=["too-many-writers"])
    real_lab.sql(SERVER + f"(100, '{unchecked.host}', {unchecked.port}, 5)", "LOAD MYSQL SERVERS TO RUNTIME")
    doctor.finds("too-many-writers", "checks-stale")
    doctor.drop(unchecked)

    doctor.load(monitor_galera_healthcheck_interval=300)
    doctor.finds(but_not=["too-many-writers"])
    threads = real_lab.proxy.thread_count()
    # Without a LOAD of servers, which the monitor's last round might or might not undo.
    real_lab.sql(
        "SET mysql-monitor_enabled = 'false'", "LOAD MYSQL VARIABLES TO RUNTIME", "SAVE MYSQL VARIABLES TO DISK"
    )
    doctor.finds("monitor-disabled", but_not=["checks-stale"])
    # If the monitor is back on before all its nine or more threads have ended, ProxySQL may not start the checks again.
    last_ended = {}

    def have_all_ended():
        count = real_lab.proxy.thread_count()
        return count <= threads - 9 and time.monotonic() - last_ended.setdefault(count, time.monotonic()) > 4

    wait_until(have_all_ended, 60)
    doctor.fix("monitor-disabled")
    doctor.finds(but_not=["checks-stale", "too-many-writers"])
    real_lab.sql("SET mysql-long_query_time = 1234", "LOAD MYSQL VARIABLES TO RUNTIME")
    doctor.fix("unsaved")
    doctor.is_content()


@pytest.mark.lab(interval_ms=300, weights=(1, 1, 1))
def test_rows_and_their_fixes(real_lab, doctor):
    lab, (db1, db2, db3) = real_lab, real_lab.nodes
    doctor.fix("weight-tie")
    assert lab.writers() == [str(db3)]
    doctor.fix("pool-above-node-limit")

    doctor.load(
        SERVER + f"(101, '{db2.host}', {db2.port}, 7)",
        f"UPDATE mysql_servers SET status = 'OFFLINE_SOFT' WHERE hostname = '{db1.host}'",
    )
    doctor.finds("uneven-weights", "offline-soft-ignored", but_not=["too-many-writers"])
    doctor.fix("uneven-weights")
    doctor.fix("offline-soft-ignored")

    doctor.drop(db1)
    lab.sql(SERVER + f"(100, '{db1.host}', {db1.port}, 50)")
    doctor.finds("node-missing", "not-loaded", but_not=["unsaved", "too-many-writers"])
    doctor.fix("node-missing")
    assert "unsaved" not in doctor.codes()

    db3.sql("SET GLOBAL wsrep_reject_queries = 'ALL'")
    doctor.fix("failback-pending")
    db3.sql("SET GLOBAL wsrep_reject_queries = 'NONE'")
    doctor.finds(but_not=["node-out", "restart-changes-writer"])
    lab.sql(f"UPDATE disk.mysql_servers SET weight = 5000 WHERE hostname = '{db3.host}'")
    doctor.fix("restart-changes-writer")
    doctor.is_content()
    assert lab.writers() == [str(db2)]


@pytest.mark.lab(interval_ms=300)
def test_definitions_and_their_fixes(real_lab, doctor):
    lab, db3 = real_lab, real_lab.nodes[2]
    doctor.load("DELETE FROM mysql_galera_hostgroups")
    doctor.finds("no-definition")
    doctor.load("INSERT INTO mysql_galera_hostgroups VALUES (100, 102, 101, 9101, 0, 1, 0, 0, '')", save=False)
    doctor.finds("inactive-definition", "too-many-writers", "restart-loses-cluster", but_not=["no-definition"])
    doctor.fix("restart-loses-cluster")
    doctor.fix("inactive-definition")
    doctor.fix("empty-reader-hostgroup")
    assert lab.client().sql("SELECT 1") == [("1",)]

    db3.sql("SET GLOBAL read_only = ON")
    lab.wait_until(lambda: str(db3) not in lab.proxy.online(config.BACKUP))
    doctor.fix("lag-limit-zero")
    doctor.load("UPDATE mysql_galera_hostgroups SET writer_is_also_reader = 0")
    doctor.finds("last-reader", but_not=["too-many-writers"])
    doctor.fix("last-reader")


@pytest.mark.lab(interval_ms=300)
def test_rules_and_their_fixes(real_lab, doctor):
    lab, writer = real_lab, real_lab.nodes[0].name
    doctor.load(
        "DELETE FROM mysql_query_rules",
        RULE + "(1, 1, '^SELECT', 101, 1)",
        "UPDATE mysql_users SET transaction_persistent = 0",
    )
    doctor.finds("locking-reads-on-readers", "split-transactions", but_not=["too-many-writers"])
    locking, inside = ["SELECT whoami() FROM hot FOR UPDATE"], ["BEGIN", "SELECT whoami()"]
    assert [(writer,)] not in (lab.client().sql(*locking), lab.client().sql(*inside))
    doctor.fix("locking-reads-on-readers")
    doctor.fix("split-transactions")
    assert lab.client().sql(*locking) == lab.client().sql(*inside) == [(writer,)]
    assert lab.client().sql("SELECT whoami()") != [(writer,)]
    doctor.fix("stale-reads")
    assert lab.client().sql("SELECT whoami()") == [(writer,)]


@pytest.mark.lab(interval_ms=200, reader_mode=1)
def test_findings_with_no_automatic_fix(real_lab, doctor):
    lab, (db1, db2, _) = real_lab, real_lab.nodes
    doctor.is_content()
    doctor.load(
        RULE + "(10, 1, '^a', 102, 1), (11, 1, '^b', 9101, 1), (12, 1, '^c', 7, 1)",
        SERVER + f"(101, '{db2.host}', {db2.port}, 7)",
        "INSERT INTO scheduler (interval_ms, filename, arg1) VALUES (600000, '/bin/true', '--write-hg=100')",
        "INSERT INTO mysql_hostgroup_attributes (hostgroup_id, max_num_online_servers) VALUES (101, 2)",
        "UPDATE mysql_galera_hostgroups SET max_writers = 2",
    )
    doctor.finds(
        *("route-to-backup", "route-to-offline", "route-to-empty", "reader-weight", "scheduler-conflict"),
        *("online-limit", "multi-writer"),
    )
    doctor.load(
        "UPDATE mysql_galera_hostgroups SET max_writers = 1",
        "INSERT INTO mysql_galera_hostgroups VALUES (200, 202, 201, 102, 1, 1, 2, 0, '')",
    )
    doctor.finds("overlapping-hostgroups", but_not=["multi-writer"])

    lab.configure(interval_ms=200, weights=(1000, 0, 0))
    doctor.finds("node-drained", "drained-next-in-line", but_not=["writer-weight-zero", "weight-tie"])
    doctor.load("UPDATE mysql_servers SET weight = 0")
    doctor.finds("writer-weight-zero")
    lab.sql(f"UPDATE mysql_servers SET status = 'SHUNNED' WHERE hostname = '{db1.host}'")
    credentials = config.CREDENTIALS["admin-admin_credentials"].split(";")[1] + ";admin:admin"
    lab.sql(*config.set_variables({"admin-admin_credentials": credentials}), "LOAD ADMIN VARIABLES TO RUNTIME")
    doctor.finds("staged-rows", "default-credentials")


@pytest.mark.lab(interval_ms=200, variables={"admin-cluster_check_interval_ms": 100})
def test_several_proxies(real_lab, doctor):
    lab = real_lab
    second = lab.add_proxy(clustered=True)
    doctor.finds(but_not=["too-many-writers", "members-out-of-sync", "proxies-disagree", "proxies-differ"])

    # A member that lists nobody pulls nothing, and nobody pulls from it once its changes are the older ones.
    second.sql("DELETE FROM proxysql_servers", "LOAD PROXYSQL SERVERS TO RUNTIME")
    lab.sql(*config.members(lab.proxies))
    lab.sql("UPDATE mysql_servers SET weight = 2000 WHERE weight = 800", "LOAD MYSQL SERVERS TO RUNTIME")
    doctor.finds("members-out-of-sync", "proxies-disagree", "proxies-differ")

    second.kill()
    doctor.finds("proxy-unreachable", but_not=["proxies-disagree"])
