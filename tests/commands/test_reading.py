import json
import select
import signal

from proxydeck import __version__
from tests.lab import PASSWORDS, run

NO_NODE_LOGIN = {"PROXYDECK_NODE_USER": None, "PROXYDECK_NODE_PASSWORD": None}


def document(result):
    assert result.returncode == 0, result.stderr
    assert not any(password in result.stdout + result.stderr for password in PASSWORDS)
    parsed = json.loads(result.stdout)
    assert parsed["schema"] == 1
    return parsed


def test_version():
    assert run("--version").stdout == f"proxydeck {__version__}\n"


def test_status_of_a_healthy_cluster(lab):
    db1, db2, db3 = map(str, lab.nodes)
    (cluster,) = document(lab.run("status", "--check", "--format", "json"))["clusters"]
    assert (cluster["writer_hostgroup"], cluster["writers"]) == (100, [db1])
    keys = ("address", "name", "role", "weight", "serves_reads", "drained", "next_in_line")
    assert [tuple(node[key] for key in keys) for node in cluster["nodes"]] == [
        (db1, "db1", "writer", 1000, False, False, False),
        (db2, "db2", "standby", 900, True, False, True),
        (db3, "db3", "standby", 800, True, False, False),
    ]
    assert cluster["nodes"][0]["state"]["wsrep_cluster_size"] == 3
    header, *rows = (
        line.split("\t") for line in lab.run("status", "--format", "tsv", env=NO_NODE_LOGIN).stdout.splitlines()
    )
    assert [row[header.index("role")] for row in rows] == ["writer", "standby", "standby"]


def test_a_failover_as_status_and_the_log_tell_it(lab):
    db1, db2, _ = lab.nodes
    follower = lab.spawn("log", "--follow", "--changes", "--format", "json")
    checks = lab.spawn("log", "--follow", "--node", "db1")
    assert "Synced" in checks.stdout.readline()
    checks.stdout.close()
    # The follower is known to be watching once it has seen something change.
    weights = iter(range(799, 0, -1))
    lab.wait_until(lambda: lab.run("reweight", "db3", str(next(weights)), "--yes") and _readable(follower.stdout))
    db1.sql("SET GLOBAL wsrep_reject_queries=ALL")
    change = next(event for event in map(json.loads, follower.stdout) if event["kind"] == "writer")
    assert change["what"] == f"writer {db1} -> {db2}" and "rejects queries" in change["why"]
    follower.send_signal(signal.SIGINT)
    assert (follower.wait(), follower.stderr.read()) == (130, "")
    checks.wait()
    assert checks.stderr.read() == ""

    result = lab.run("status", "--check", env=NO_NODE_LOGIN)
    (line,) = (line for line in result.stdout.splitlines() if line.startswith(str(db1)))
    assert result.returncode == 1 and "DEGRADED" in result.stdout
    assert "offline" in line and "rejects queries" in line and "TAKES THE WRITER BACK" in line


def _readable(stream):
    return select.select([stream], [], [], 1.5)[0]


def test_hostgroups_shows_raw_rows_and_those_of_no_cluster(lab):
    db1 = lab.nodes[0]
    lab.sql(f"INSERT INTO mysql_servers (hostgroup_id, hostname, port) VALUES (7, '{db1.host}', {db1.port})")
    assert lab.run("load", "servers", "--yes").returncode == 0
    rows = document(lab.run("hostgroups", "--format", "json"))["hostgroups"]
    assert [(row["hostgroup"], row["role"], row["status"]) for row in rows[:4]] == [
        (7, None, "ONLINE"),
        (100, "writer", "ONLINE"),
        (100, "writer", "SHUNNED"),
        (100, "writer", "SHUNNED"),
    ]
    rows = document(lab.run("hostgroups", "--format", "json", "--filter", "BACKUP", "--sort", "weight"))["hostgroups"]
    assert [(row["hostgroup"], row["weight"], row["queries_per_s"]) for row in rows] == [(102, 900, 0), (102, 800, 0)]


def test_a_frozen_node_is_reported_and_its_failed_checks_carry_no_facts(lab):
    db3 = lab.nodes[2]
    db3.freeze()
    try:
        lab.wait_until(lambda: lab.sql("SELECT 1 FROM mysql_server_galera_log WHERE error IS NOT NULL"))
        status = lab.spawn("status", "--format", "json", "--connect-timeout", "1")
        checks = document(lab.run("log", "--format", "json", "--node", db3.host, env=NO_NODE_LOGIN))["checks"]
        nodes = json.loads(status.communicate()[0])["clusters"][0]["nodes"]
    finally:
        db3.thaw()
    assert "did not answer" in nodes[-1]["state"]["error"]
    failed = [check for check in checks if check["error"]]
    assert failed and {(c["read_only"], c["primary"], c["state"], c["took_ms"]) for c in failed} == {(None,) * 4}


def test_a_log_without_changes_says_so(lab):
    result = lab.run("log", "--changes", "--node", "db3")
    assert result.returncode == 0 and bool(result.stdout) != ("No change in the checks" in result.stderr)


def test_status_imports_no_screen_library(lab):
    result = lab.run("status", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "writer" in result.stdout and "typer" in imported
    assert {"textual", "rich"}.isdisjoint(imported)
