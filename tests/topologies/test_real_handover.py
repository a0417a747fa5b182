"""Changing the primary of real MariaDB and MySQL servers behind a real ProxySQL, under traffic that retries nothing."""

import json
import shlex
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.lab import DBA, Client, topologies, wait_until
from tests.lab.accounts import APP, MONITOR, PASSWORDS, REPLICATION
from tests.lab.host import ROOT
from tests.lab.proxy import proxysql_binary, version_of
from tests.lab.runbook import rolling_restart
from tests.lab.struck import CLOSES, LOADS_SERVERS, OPENS, run_struck
from tests.topologies.test_real import act, failures

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def lab(either_replicas):
    either_replicas.arrange(topologies.replication(either_replicas.nodes), interval_ms=1000)
    return either_replicas


def assert_primary(lab, primary):
    assert lab.galera.writable() == [primary] and [each.writers() for each in lab.proxies] == [[str(primary)]] * len(
        lab.proxies
    )
    assert lab.galera.tree() == {node.name: None if node is primary else primary.name for node in lab.nodes}
    assert lab.galera.channel(primary) is None


@contextmanager
def losing_nothing(lab):
    with lab.galera.watching_for_two_writable() as both, lab.traffic() as traffic:
        yield traffic
    assert (both, failures(traffic)) == ([], [])
    assert all(set(traffic.result.acknowledged) <= ledger for ledger in lab.galera.ledgers())


def refusals(lab, *arguments, **options):
    done = lab.run(*arguments, "--dry-run", "--format", "json", **options)
    return {guard["name"] for guard in json.loads(done.stdout)["guards"]}


def test_real_primary_is_moved_back_drained_and_removed(lab, home):
    db1, db2, db3 = lab.nodes
    lab.arrange(topologies.replication(lab.nodes, max_replication_lag=10), interval_ms=1000, proxies=2)
    with losing_nothing(lab) as traffic:
        said = [act(lab, "promote", "db2")]
        assert_primary(lab, db2)
        assert "Nothing to do" in act(lab, "promote", "db2").stdout
        said.append(act(lab, "undo", "--format", "json"))
        assert_primary(lab, db1)
        said += [act(lab, "drain", db1), act(lab, "undrain", db1)]
        assert_primary(lab, db3)
        said.append(act(lab, "remove", db3))
    assert traffic.result.writers == ["db1", "db2", "db1", "db3", "db2"]
    kept = [path.read_text() for path in home.rglob("*.jsonl")] + [proxy.log.read_text() for proxy in lab.proxies]
    texts = [*(each.stdout + each.stderr for each in said), *kept]
    assert not [secret for secret in (*PASSWORDS, REPLICATION.user) if any(secret in text for text in texts)]


def test_real_channel_settings_and_semi_sync_are_kept(lab, tmp_path):
    db1, db2, db3 = servers = lab.galera
    source, replica = ("source", "replica") if servers.is_mysql else ("master", "slave")
    if not servers.is_mysql:
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lab"]
        subprocess.run(
            [*request, "-keyout", tmp_path / "key", "-out", tmp_path / "cert"], check=True, capture_output=True
        )
        for node in servers.nodes:
            servers.restart(node, f"--ssl-cert={tmp_path / 'cert'}", f"--ssl-key={tmp_path / 'key'}")
    db1.sql("SET GLOBAL read_only = 0", f"ALTER USER {REPLICATION.user} REQUIRE SSL")
    for node, retry in ((db2, 7), (db3, 9)):
        node.sql(f"SET GLOBAL rpl_semi_sync_{replica}_enabled = 1")
        servers.change_source(node, f"SOURCE_SSL=1, SOURCE_CONNECT_RETRY={retry}")
    db1.sql(f"SET GLOBAL rpl_semi_sync_{source}_enabled = 1")
    wait_until(lambda: lab.run("status", "--check").returncode == 0, 60)
    with losing_nothing(lab) as traffic:
        act(lab, "promote", db2)
    assert_primary(lab, db2)
    kept = [
        (servers.channel(node)["Source_SSL_Allowed"], servers.channel(node)["Connect_Retry"]) for node in (db1, db3)
    ]
    assert kept == [("Yes", "7"), ("Yes", "9")] and traffic.result.write_stall < 3
    status = dict(db2.sql("SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync%'"))
    assert [status[f"Rpl_semi_sync_{source}_{name}"] for name in ("status", "clients", "no_tx")] == ["ON", "2", "0"]
    if servers.is_mysql:
        assert [node.sql("SELECT @@super_read_only") for node in servers.nodes] == [[("1",)], [("0",)], [("1",)]]


def test_real_guards_refuse_before_any_pause(lab):
    db1, db2, db3 = servers = lab.galera
    assert refusals(lab, "promote", db2) == set()
    assert refusals(lab, "promote", db2, env={"PROXYDECK_REPLICATION_USER": None}) == {"no-replication-login"}
    assert refusals(lab, "drain", db1, env={"PROXYDECK_REPLICATION_PASSWORD": "wrong"}) == {"replication-login"}
    monitor = {"PROXYDECK_REPLICATION_USER": MONITOR.user, "PROXYDECK_REPLICATION_PASSWORD": MONITOR.password}
    assert refusals(lab, "promote", db2, env=monitor) == {"replication-login"}
    weak = {"PROXYDECK_NODE_USER": MONITOR.user, "PROXYDECK_NODE_PASSWORD": MONITOR.password}
    assert refusals(lab, "promote", db2, env=weak) == {"privilege"}
    servers.change_source(db2, "SOURCE_DELAY=60")
    assert refusals(lab, "promote", db2) == {"target-incomplete"} and refusals(lab, "promote", db3) == set()
    servers.change_source(db2, "SOURCE_DELAY=0")
    db2.sql("STOP REPLICA")
    assert refusals(lab, "promote", db2) == {"target-unhealthy"} and refusals(lab, "promote", db3) == {"node-out"}
    db2.sql("START REPLICA")
    servers.follow(db3, db2)
    wait_until(lambda: servers.tree()["db3"] == "db2" and servers.tree()["db2"] == "db1")
    assert refusals(lab, "promote", db2) == {"other-source"}
    servers.change_source(db3, f"SOURCE_HOST='{db1.host}', SOURCE_PORT={db1.port}")
    db1.sql("UPDATE app.hot SET n = n + 1")
    servers.catch_up()
    servers.change_source(db3, "SOURCE_AUTO_POSITION=0" if servers.is_mysql else "SOURCE_USE_GTID=no")
    wait_until(lambda: servers.tree()["db3"] == "db1")
    assert refusals(lab, "promote", db2) == {"no-gtids"}
    servers.change_source(db3, "SOURCE_AUTO_POSITION=1" if servers.is_mysql else "SOURCE_USE_GTID=slave_pos")
    db3.sql(*["SET GLOBAL super_read_only = 0"] * servers.is_mysql, "CREATE DATABASE errant")
    wait_until(lambda: servers.tree()["db3"] == "db1")
    assert refusals(lab, "promote", db2) == {"errant-transactions"}


def test_real_filtered_target_and_one_that_logs_too_little_are_refused(lab):
    _, db2, db3 = servers = lab.galera
    servers.restart(db2, "--replicate-wild-ignore-table=app.logs")
    servers.restart(db3, "--skip-log-slave-updates")
    wait_until(lambda: lab.run("status", "--check").returncode == 0, 60)
    assert refusals(lab, "promote", db2) == {"target-incomplete"} and refusals(lab, "promote", db3) == {"target-binlog"}


def test_real_writers_that_read_only_would_not_stop_are_named(lab):
    db1, db2, db3 = servers = lab.galera
    db2.sql(*["SET GLOBAL super_read_only = 0"] * servers.is_mysql)
    with Client(db1.address, DBA, "app"):
        assert f"{DBA.user} from" in lab.run("promote", db2, "--dry-run").stdout
        assert refusals(lab, "promote", db3) == (set() if servers.is_mysql else {"unstopped-writers"})
    db1.sql(
        "SET GLOBAL event_scheduler = OFF",
        "CREATE EVENT app.nightly ON SCHEDULE EVERY 1 DAY DO DELETE FROM app.hot WHERE 0",
    )
    lab.sql(f"DELETE FROM mysql_servers WHERE hostname = '{db3.host}'", "LOAD MYSQL SERVERS TO RUNTIME")
    plan = lab.run("promote", db2, "--dry-run")
    assert plan.returncode == 0 and "app.nightly" in plan.stdout and f"NOT REPOINTED: db3:{db3.port}" in plan.stdout
    privilege = "CONNECTION_ADMIN" if servers.is_mysql else "READ_ONLY ADMIN"
    db1.sql("CREATE ROLE boss", f"GRANT {privilege} ON *.* TO boss", "GRANT boss TO app")
    assert "ProxySQL's user app" in lab.run("promote", db2, "--dry-run").stdout


def test_real_session_in_a_short_routine_of_root_is_not_taken_for_root(lab):
    db1, db2, _ = lab.nodes
    db2.sql(*["SET GLOBAL super_read_only = 0"] * lab.galera.is_mysql)
    db1.sql("DROP FUNCTION IF EXISTS app.nap", "CREATE FUNCTION app.nap() RETURNS INT NO SQL RETURN SLEEP(0.03)")
    shown = "SELECT 1 FROM information_schema.PROCESSLIST WHERE USER = 'root' AND DB = 'app'"
    stop = threading.Event()

    def call():
        while not stop.is_set():
            with Client(db1.address, APP, "app") as client:
                client.sql("SELECT nap()")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(call)
        try:
            if not lab.galera.is_mysql:
                wait_until(lambda: db1.sql(shown))
            assert [refusals(lab, "promote", db2) for _ in range(3)] == [set()] * 3
        finally:
            stop.set()


@pytest.mark.parametrize(
    ("pattern", "number", "primary"), [(LOADS_SERVERS, 1, 0), (CLOSES, 1, 0), (OPENS, 1, 1), ("STOP", 1, 1)]
)
def test_real_switch_is_ended_after_sigkill(lab, pattern, number, primary):
    with losing_nothing(lab):
        _, struck = run_struck(lab, "SIGKILL", pattern, number, "promote", "db2", "--yes")
        lab.client().sql("UPDATE hot SET n = n + 1")
        assert time.monotonic() - struck < 10
        wait_until(lambda: "recovered" in lab.run("history").stdout, 60)
    assert_primary(lab, lab.nodes[primary])
    assert lab.run("diff", "--exit-code").returncode == 0


@pytest.mark.parametrize(("pattern", "primary"), [(CLOSES, 0), (OPENS, 1)])
def test_real_pause_of_a_lost_machine_is_named_and_recovered_elsewhere(lab, tmp_path, pattern, primary):
    elsewhere = {"XDG_STATE_HOME": str(tmp_path)}
    run_struck(lab, "machine", pattern, 1, "promote", "db2", "--yes")
    status = lab.run("status", env=elsewhere)
    assert "NO WRITER" in status.stdout and "Paused for a switch" in status.stdout
    assert "proxydeck recover" in status.stdout + status.stderr
    assert lab.run("recover", "--yes", env=elsewhere).returncode == 0
    assert_primary(lab, lab.nodes[primary])


@pytest.mark.parametrize(("blow", "pattern", "primary"), [("SIGINT", LOADS_SERVERS, None), ("SIGHUP", OPENS, 1)])
def test_real_signal_finishes_the_switch_or_takes_it_back(lab, blow, pattern, primary):
    with losing_nothing(lab):
        done, _ = run_struck(lab, blow, pattern, 1, "promote", "db2", "--yes")
    assert done.returncode in (3, 5) and "Interrupted" in done.stdout + done.stderr
    assert_primary(lab, lab.galera.writable()[0] if primary is None else lab.nodes[primary])


def site_tool(*steps):
    return f"cd {shlex.quote(str(ROOT))} && {shlex.quote(sys.executable)} -m tests.lab.site_tool {' '.join(steps)}"


def test_real_check_that_finds_the_new_primarys_replication_stopped_fails_no_transaction(lab):
    if lab.galera.is_mysql and version_of(proxysql_binary()).startswith("2."):
        pytest.skip("ProxySQL 2 cannot measure the lag of MySQL 8.4.")
    often = {"mysql-monitor_replication_lag_interval": 1500}
    lab.arrange(topologies.replication(lab.nodes, max_replication_lag=10), 1000, often)
    with losing_nothing(lab):
        act(lab, "promote", "db2", "--command", site_tool("close", "linger", "open", "repoint"))
    log = (lab.galera.site.folder / "proxy1.log").read_text()
    assert f"Not shunning server {lab.nodes[1]} from HG 100" in log
    assert lab.sql(
        "SELECT variable_value FROM runtime_global_variables WHERE variable_name LIKE 'mysql%lag_count'"
    ) == [("1",)]


def test_real_command_makes_the_change_inside_the_pause(lab):
    with losing_nothing(lab):
        done = act(lab, "promote", "db2", "--command", site_tool("close", "open", "repoint"))
    assert "from db1 to db2" in done.stderr and "site_tool" not in done.stdout + done.stderr
    assert_primary(lab, lab.nodes[1])
    assert lab.run("diff", "--exit-code").returncode == 0 and lab.run("undo", "--yes").returncode == 2


def test_real_command_that_fails_or_is_slow_leads_to_no_guess(lab):
    db1, db2, _ = lab.nodes
    with losing_nothing(lab):
        done = lab.run("promote", db2, "--yes", "--command", "exit 3")
    assert done.returncode == 5 and "failed with status 3" in done.stdout + done.stderr
    assert_primary(lab, db1)
    done = lab.run("promote", db2, "--yes", "--command", site_tool("close") + "; exit 1")
    assert "NO SERVER IS WRITABLE" in done.stdout + done.stderr and lab.writers() == []
    act(lab, "promote", db1)
    done = lab.run(
        "promote", db2, "--yes", "--timeout", 2, "--command", "sleep 3; " + site_tool("close", "open", "repoint")
    )
    assert done.returncode == 5 and "MAY HAVE FAILED" in done.stdout + done.stderr
    assert f"The writer is {db2}" in done.stdout + done.stderr
    assert_primary(lab, db2)


def test_real_command_that_loses_a_write_is_not_called_verified(lab):
    done = lab.run("promote", "db2", "--yes", "--command", site_tool("stray", "close", "open", "repoint"))
    assert done.returncode == 5 and f"WRITES WERE LOST: {lab.nodes[1]} lacks" in done.stdout + done.stderr
    lab.galera.close()


def test_real_rolling_restart_of_servers_that_start_writable(lab):
    lab.galera.starts_read_only = False
    with lab.traffic() as traffic:
        assert rolling_restart(lab)[-1] == "db1"
    assert failures(traffic) == [] and len(traffic.result.writers) == 3
    assert all(set(traffic.result.acknowledged) <= ledger for ledger in lab.galera.ledgers())
    assert_primary(lab, lab.nodes[0])


def set_up(lab, node):
    lab.empty()
    accounts = {"PROXYDECK_MONITOR_PASSWORD": MONITOR.password, "PROXYDECK_APP_PASSWORD": APP.password}
    arguments = "setup", node, "--monitor-user", MONITOR.user, "--app-user", APP.user, "--yes"
    split = lab.run(*arguments, "--split", env=accounts)
    assert split.returncode == 3 and "rule reroute" in split.stderr
    done = lab.run(*arguments, env=accounts)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "already set up" in lab.run(*arguments, env=accounts).stderr
    wait_until(lambda: lab.run("status", "--check").returncode == 0, 60)
    assert len(lab.proxy.online(topologies.READER)) >= 2 and lab.writers() == [str(lab.nodes[0])]
    with lab.traffic() as traffic:
        act(lab, "promote", lab.nodes[1])
    assert failures(traffic) == []


def test_real_replicas_are_set_up_from_one_address(lab):
    servers = lab.galera
    servers.report_addresses = True
    for node in servers[1:]:
        servers.restart(node)
    servers.report_addresses = False
    wait_until(lambda: servers.tree()["db3"] and servers.tree()["db2"])
    set_up(lab, servers[2])
    can_measure = not (servers.is_mysql and version_of(proxysql_binary()).startswith("2."))
    assert lab.sql("SELECT DISTINCT max_replication_lag FROM mysql_servers") == [("10" if can_measure else "0",)]


def test_real_group_is_set_up_and_restarted(group):
    group.arrange(topologies.group(group.nodes))
    set_up(group, group.nodes[2])
    with group.traffic() as traffic:
        assert rolling_restart(group)[-1] == "db2"
    assert failures(traffic) == [] and group.galera.is_whole() and group.writers() == [str(group.nodes[1])]
