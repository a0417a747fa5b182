"""The other topologies on real servers, under traffic that retries nothing."""

import json

import pytest

from tests.lab import READER, WRITER, topologies, wait_until
from tests.lab.galera import mariadb_command
from tests.lab.topologies import PLAIN

# A group of three MySQL servers takes a while to form.
pytestmark = pytest.mark.timeout(400)


def act(lab, *arguments):
    done = lab.run(*arguments, "--yes")
    assert done.returncode == 0, done.stderr + done.stdout
    return done


def cluster(lab):
    return json.loads(lab.run("status", "--format", "json").stdout)["clusters"][0]


def findings(lab):
    return {each["code"] for each in json.loads(lab.run("doctor", "--format", "json").stdout)["findings"]}


def failures(traffic):
    return traffic.result.failed_writes + traffic.result.failed_reads


def drain_and_undrain(lab, node):
    """While the node is drained, no read reaches it."""
    with lab.traffic() as traffic:
        act(lab, "drain", node)
        assert lab.run("wait", node, "--until", "drained", "--timeout", 5).returncode == 0
        pool = lab.sql("SELECT srv_host || ':' || srv_port, ConnFree FROM stats_mysql_connection_pool")
        assert {idle for address, idle in pool if address == str(node)} == {"0"}
        with lab.traffic() as meanwhile:
            assert lab.run("status", "--check").returncode == 1
        act(lab, "undrain", node)
        assert lab.run("wait", node, "--until", "serving", "--timeout", 10).returncode == 0
    assert failures(traffic) == failures(meanwhile) == []
    assert node.name not in {*meanwhile.result.reads, *meanwhile.result.writers}
    return traffic.result


@pytest.mark.parametrize("topology", [topologies.plain, topologies.replication])
def test_real_replica_is_drained_removed_and_added(replicas, topology):
    db3 = replicas.nodes[2]
    replicas.arrange(topology(replicas.nodes))
    drain_and_undrain(replicas, db3)
    with replicas.traffic() as traffic:
        act(replicas, "reweight", db3, 5)
        act(replicas, "remove", db3)
        act(replicas, "add", db3, "--hostgroup", READER)
    assert failures(traffic) == [] and str(db3) in replicas.proxy.online(READER)


def test_real_drain_after_a_failover_sends_no_write_to_the_old_primary(replicas):
    db1, db2, db3 = replicas.nodes
    # Memory and disk name db2 as the primary, as they would after a failover from db2 to db1.
    replicas.arrange(topologies.replication([db2, db1, db3]), interval_ms=1000)
    assert "old-writer-in-memory" in findings(replicas)
    assert drain_and_undrain(replicas, db3).writers == ["db1"]


def test_real_stopped_replica_is_named(replicas):
    db3 = replicas.nodes[2]
    replicas.arrange(topologies.replication(replicas.nodes))
    db3.sql("STOP SLAVE SQL_THREAD")
    shown = cluster(replicas)
    assert (shown["condition"], shown["nodes"][2]["state_word"]) == ("degraded", "SQL stopped")
    assert "server-unfit" in findings(replicas)
    replicas.sql("UPDATE mysql_servers SET max_replication_lag = 5", "LOAD MYSQL SERVERS TO RUNTIME")
    wait_until(lambda: "replica-behind" in findings(replicas))
    db3.sql("START SLAVE")
    assert replicas.run("wait", db3, "--until", "serving", "--timeout", 20).returncode == 0


def test_real_recording_replays_a_failover(replicas, tmp_path):
    db1, db2, _ = replicas.nodes
    replicas.arrange(topologies.replication(replicas.nodes))
    db1.sql("SET GLOBAL read_only = 1")
    db2.sql("SET GLOBAL read_only = 0")
    wait_until(lambda: replicas.writers() == [str(db2)])
    assert replicas.run("snapshot", tmp_path / "now.rec", "--redact").returncode == 0
    changes = replicas.run("log", "--changes", "--from", tmp_path / "now.rec").stdout
    assert "writable -> read_only is on" in changes and db1.host not in changes
    # Nobody has repointed the others at the new primary.
    status = replicas.run("status", "--from", tmp_path / "now.rec").stdout
    assert "DEGRADED" in status and "It replicates from nobody" in status and "which is not the writer" in status


@pytest.mark.parametrize("reader_mode", [0, 1])
def test_real_group_is_drained_and_promoted(group, reader_mode):
    db1, db2, db3 = group.nodes
    group.arrange(topologies.group(group.nodes, reader_mode), interval_ms=5000)
    assert drain_and_undrain(group, db3).writers == ["db1"]
    assert drain_and_undrain(group, db1).writers == ["db1", "db3"]
    with group.traffic() as traffic:
        act(group, "promote", db2)
    assert (failures(traffic), traffic.result.writers) == ([], ["db3", "db2"])
    assert set(traffic.result.acknowledged) <= {int(key) for (key,) in db2.sql("SELECT id FROM app.ledger")}


def test_real_pause_in_a_group_ends_although_proxydeck_is_killed(group):
    db1, db2, _ = group.nodes
    group.arrange(topologies.group(group.nodes), interval_ms=5000)
    memory = group.sql("SELECT * FROM mysql_servers ORDER BY port")
    # An open transaction keeps the pause open. An old one keeps it from beginning, so two clients take turns.
    clients = [group.client(), group.client()]
    clients[0].sql("BEGIN", "SELECT 1 FROM hot")
    action = group.spawn("promote", db2, "--yes")
    pool = f"SELECT status FROM stats_mysql_connection_pool WHERE hostgroup = {WRITER} AND srv_port = {db1.port}"

    def is_paused():
        if group.sql(pool) == [("SHUNNED",)]:
            return True
        assert action.poll() is None, action.communicate()
        clients[1].sql("BEGIN", "SELECT 1 FROM hot")
        clients[0].sql("COMMIT")
        clients.reverse()
        return False

    wait_until(is_paused, 60)
    action.kill()
    clients[0].sql("COMMIT")
    group.client().sql("UPDATE hot SET n = n + 1")
    assert group.writers() == [str(db1)]
    act(group, "recover")
    assert (group.writers(), group.sql("SELECT * FROM mysql_servers ORDER BY port")) == ([str(db1)], memory)


def test_real_discovered_member_is_kept_and_can_be_drained(group):
    db1, db2, db3 = group.nodes
    group.arrange(topologies.group([db1, db2]))
    wait_until(lambda: str(db3) in group.proxy.online(READER))
    assert group.run("diff", "--exit-code").returncode == 0
    act(group, "reweight", db2, 5)
    assert str(db3) in group.proxy.online(READER)
    drain_and_undrain(group, db3)


def test_real_member_that_has_left_is_named_and_can_be_removed(group):
    db3 = group.nodes[2]
    group.arrange(topologies.group(group.nodes))
    assert "rediscovered" in group.run("remove", db3, "--dry-run").stdout
    db3.sql("STOP GROUP_REPLICATION")
    wait_until(lambda: cluster(group)["nodes"][2]["role"] == "offline")
    assert cluster(group)["nodes"][2]["state_word"] == "OFFLINE" and "server-down" in findings(group)
    act(group, "remove", db3)
    assert len(cluster(group)["nodes"]) == 2


@pytest.mark.parametrize("writer_reads", [1, 0])
def test_real_checker_script_honours_a_drain(scripted, writer_reads):
    db1, _, db3 = scripted.nodes
    scripted.arrange(topologies.checker(scripted.nodes, scripted.install_checker(), writer_reads))
    assert drain_and_undrain(scripted, db3).writers == ["db1"]
    assert drain_and_undrain(scripted, db1).writers == ["db1", "db2"]
    with scripted.traffic() as traffic:
        act(scripted, "reject", db3)
        act(scripted, "accept", db3)
    assert failures(traffic) == []
    assert "scheduler-managed" in scripted.run("setup", db1, "--dry-run").stdout


def test_real_drain_beside_galera_covers_the_other_hostgroup(real_lab):
    _, db2, db3 = real_lab.nodes
    rule = f"UPDATE mysql_query_rules SET destination_hostgroup = {PLAIN} WHERE destination_hostgroup = {READER}"
    real_lab.sql(topologies.rows(PLAIN, [db2, db3]), rule)
    act(real_lab, "load", "servers")
    act(real_lab, "load", "rules")
    drain_and_undrain(real_lab, db2)


def test_real_reader_is_undrained_as_a_reader_by_innodb_read_only(replicas):
    db3 = replicas.nodes[2]
    replicas.arrange(topologies.replication(replicas.nodes, "read_only|innodb_read_only"))
    db3.sql("STOP SLAVE", "RESET SLAVE ALL", "SET GLOBAL innodb_fast_shutdown = 0", "SHUTDOWN")
    wait_until(lambda: not db3.running, 60)
    db3.launch(mariadb_command("mariadbd"), "--report-host=db3", "--innodb-read-only")
    try:
        db3.wait()
        assert db3.sql("SELECT @@read_only, @@innodb_read_only") == [("0", "1")]
        assert drain_and_undrain(replicas, db3).writers == ["db1"]
    finally:
        db3.kill()
