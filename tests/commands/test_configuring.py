"""`setup`, `add`, `remove` and `set` as they are typed, against servers."""

import json

import pytest

from proxydeck.connect.live import LiveNetwork
from proxydeck.observe import discovery
from proxydeck.observe.observer import Observer
from proxydeck.topology.galera.topology import Galera
from tests.lab import APP, MONITOR, PASSWORDS, READER, run

SECRETS = {"PROXYDECK_MONITOR_PASSWORD": MONITOR.password, "PROXYDECK_APP_PASSWORD": APP.password}


def done(lab, *arguments, **options):
    result = lab.run(*arguments, "--yes", "--format", "json", **options)
    assert result.returncode == 0 and "was edited again" not in result.stdout, result.stderr
    assert not any(password in result.stdout + result.stderr for password in PASSWORDS)
    return json.loads(result.stdout)


def reads_on_a_reader(lab):
    answered = f"SELECT SUM(Queries) FROM stats_mysql_connection_pool WHERE hostgroup = {READER}"
    before = lab.sql(answered)
    return lab.client().sql("SELECT COUNT(*) FROM hot") == [("1",)] and lab.sql(answered) != before


def test_setup_takes_an_empty_proxy_to_split_traffic_that_survives_a_restart(real_lab, home):
    lab = real_lab
    lab.empty()
    refused = lab.run("setup", lab.nodes[1], "--yes")
    assert (refused.returncode, "GRANT USAGE" in refused.stderr, lab.proxy.layout()) == (3, True, [])

    command = ("setup", lab.nodes[1], "--split", "--app-user", APP.user)
    assert done(lab, *command, env=SECRETS)["writers"] == [str(lab.nodes[1])]
    assert done(lab, *command, env=SECRETS)["changed"] is False
    assert reads_on_a_reader(lab)
    with lab.traffic() as traffic:
        findings = json.loads(lab.run("doctor", "--format", "json").stdout)["findings"]
    result = traffic.result
    assert (result.failed_writes, result.failed_reads, result.writers) == ([], [], ["db2"])
    assert {each["code"] for each in findings} <= {"known-vulnerability"}
    journal = "".join(path.read_text() for path in home.rglob("*.jsonl"))
    assert "setup" in journal and not any(password in journal for password in PASSWORDS)

    lab.proxy.restart()
    lab.wait_until(lambda: lab.writers() == [str(lab.nodes[1])] and lab.proxy.online(READER))
    assert reads_on_a_reader(lab)
    assert lab.run("diff", "--exit-code").returncode == 0


@pytest.mark.parametrize("source", ["node_incoming_address", "wsrep_cluster_address"])
async def test_members_are_found_without_their_incoming_addresses(galera, labs, monkeypatch, source):
    # A running node cannot be made to report AUTO, so the other sources are taken away instead.
    kept = [each for each in Galera.members.peer_lists if source in each.sql]
    monkeypatch.setattr(Galera, "members", Galera.members._replace(peer_lists=kept))
    labs["sandbox"].empty()
    network = LiveNetwork(labs["sandbox"].settings)
    try:
        _, found = await discovery.discover(Observer(network), [galera[2].address])
    finally:
        network.close()
    assert found.members == tuple(galera[index].address for index in (2, 0, 1))


def test_a_node_under_a_second_address_is_the_same_node(lab):
    alias = lab.relay(lab.nodes[2].address).address
    assert done(lab, "add", alias)["changed"] is False
    done(lab, "setup", lab.nodes[2].address)
    assert done(lab, "setup", alias)["changed"] is False


@pytest.mark.lab(interval_ms=800)
def test_the_writer_is_removed_and_added_under_traffic(real_lab):
    lab, (db1, db2, _) = real_lab, real_lab.nodes

    def checks_of_db2():
        return int(lab.sql(f"SELECT MAX(time_start_us) FROM mysql_server_galera_log WHERE hostname='{db2.host}'")[0][0])

    with lab.traffic() as traffic:
        done(lab, "remove", "db1")
        since = checks_of_db2()
        lab.wait_until(lambda: checks_of_db2() > since + 1_500_000)
        assert str(db1) not in {node for _, node, _, _ in lab.proxy.layout()}
        assert done(lab, "undo")["writers"] == [str(db1)]
        done(lab, "remove", "db3")
        assert done(lab, "add", "db3")["writers"] == [str(db1)]
    result = traffic.result
    assert (result.failed_writes, result.failed_reads, result.writers) == ([], [], ["db1", "db2", "db1"])
    assert set(result.acknowledged) <= lab.ledger()
    assert len(lab.proxy.online(READER)) == 2


@pytest.mark.lab(interval_ms=800)
def test_set_fails_no_transaction(real_lab):
    lab = real_lab
    with lab.traffic() as traffic:
        for change in ("active 0", "active 1", "db1.read_only on", "db1.read_only off", "wsrep_desync on --node db2"):
            assert done(lab, "set", *change.split())["changed"]
    result = traffic.result
    assert (result.failed_writes, result.failed_reads, result.writers) == ([], [], ["db1", "db2", "db1"])
    assert lab.nodes[1].sql("SELECT @@wsrep_desync") == [("1",)]


def test_a_value_that_proxysql_drops_is_an_error(lab):
    name = "mysql-monitor_ping_timeout"
    held = f"SELECT variable_value FROM runtime_global_variables WHERE variable_name = '{name}'"
    refused = lab.run("set", name, "3", "--yes")
    assert (refused.returncode, "did not take" in refused.stderr, lab.sql(held)) == (2, True, [("1000",)])
    done(lab, "set", f"{name}=900")
    assert lab.sql(held) == [("900",)]


def test_charsets_and_start_up_variables_on_a_real_proxy(real_lab):
    lab = real_lab
    assert lab.run("set", "mysql-default_charset", "klingon", "--yes").returncode == 2
    assert "only when it starts" in lab.run("set", "mysql-threads", "8", "--yes").stderr
    assert "would round" in lab.run("set", "admin-stats_system_cpu", "100", "--yes").stderr
    done(lab, "set", "mysql-default_charset", "latin1", "--save")
    assert lab.sql("SELECT @@mysql-default_collation_connection") == [("latin1_swedish_ci",)]
    assert lab.run("diff", "--exit-code").returncode == 0


def test_a_piped_password_is_set_and_not_shown(lab, request):
    lab.sql("SET mysql-monitor_password = 'old'", "LOAD MYSQL VARIABLES TO RUNTIME")
    if request.node.callspec.id == "sandbox":
        # Its monitor logs in for every check, and losing the writer midway would make the plan out of date.
        lab.wait_until(lambda: not lab.writers())
    result = done(lab, "set", "mysql-monitor_password", input=f"{MONITOR.password}\n")
    assert result["action"] == "set mysql-monitor_password ********"
    assert lab.sql("SELECT @@mysql-monitor_password") == [(MONITOR.password,)]


@pytest.mark.parametrize(
    "arguments",
    [
        ["set", "mysql-monitor_password", "pw-one", "pw-two"],
        ["setup", "db1", "--monitor-password", "pw-one"],
        ["setup", "db1", "--app-user", "a", "--app-password", "pw-one:x"],
        ["setup", "db1", "-p", "pw-one"],
        ["setup", "db1", "--monitor-pasword=pw-one"],
    ],
    ids=lambda arguments: arguments[2],
)
def test_a_misplaced_password_is_not_repeated(arguments, tmp_path):
    result = run(*arguments, "-S", tmp_path / "absent.sock")
    assert result.returncode == 2
    assert "pw-" not in result.stdout + result.stderr
