"""Real outages under traffic: `status --check` must notice each, and name its cause."""

import gzip
import json
from contextlib import ExitStack, contextmanager, suppress

import pytest

from proxydeck.settings.values import Login
from tests.lab import APP, DBA, Client, SqlError, wait_until
from tests.lab.repeating import repeating

NO_NODE_LOGIN = {"PROXYDECK_NODE_USER": None, "PROXYDECK_NODE_PASSWORD": None}


def checked(lab, env=None):
    """The exit code and the cluster's part of the answer."""
    result = lab.run("status", "--check", "--format", "json", env=env or {})
    return result.returncode, json.loads(result.stdout)["clusters"][0]


def finds(lab, condition, cause, env=None, timeout=15):
    last = []

    def is_found():
        code, cluster = checked(lab, env)
        last[:] = code, cluster["condition"], cluster["symptom"], cluster["cause"]
        return last[:2] == [1, condition] and cause in (cluster["cause"] or "")

    with suppress(AssertionError):
        wait_until(is_found, timeout=timeout)
    assert last[:2] == [1, condition] and cause in (last[3] or ""), last
    return last[3]


def locks(lab):
    return json.loads(lab.run("locks", "--format", "json").stdout)["sessions"]


@contextmanager
def direct(node, *statements):
    """A session that bypasses the proxy. Yields its id."""
    with Client(node.address, DBA, "app") as client:
        client.sql(*statements)
        yield int(client.sql("SELECT CONNECTION_ID()")[0][0])


def running(lab, *statements):
    def work():
        with lab.client() as client:
            client.sql(*statements)

    return work


def test_a_table_lock_on_a_standby_stalls_through_flow_control(real_lab):
    with real_lab.traffic(), direct(real_lab.nodes[1], "LOCK TABLES ledger WRITE") as session:
        cause = finds(real_lab, "stalled", f"session {session} (dba@")
        assert cause.startswith("db2 has paused replication")
        finds(real_lab, "stalled", f"{real_lab.nodes[1]} has paused replication", NO_NODE_LOGIN)
    wait_until(lambda: checked(real_lab)[0] == 0)


def test_a_global_read_lock_on_the_writer(real_lab):
    # The clients start second, because MariaDB's FLUSH can itself hang behind their commits.
    with ExitStack() as clients, direct(real_lab.nodes[0], "FLUSH TABLES WITH READ LOCK") as session:
        clients.enter_context(repeating(running(real_lab, "UPDATE hot SET n = n + 1"), clients=3))
        assert "probably has the global read lock" in finds(real_lab, "stalled", f"On db1, session {session} (dba@")


def test_an_open_transaction_on_the_hot_row(real_lab):
    with real_lab.traffic(), direct(real_lab.nodes[0], "BEGIN", "SELECT * FROM hot FOR UPDATE") as session:
        assert "has a row lock, and blocks 6 sessions" in finds(real_lab, "stalled", f"session {session} (dba@")
        finds(real_lab, "stalled", "The cause is unknown. A node login", NO_NODE_LOGIN)
        blocker, *victims = locks(real_lab)[:7]
        assert (blocker["id"], blocker["blocks"], blocker["is_guess"], blocker["proxy"]) == (session, 6, False, None)
        assert blocker["transaction_seconds"] >= 2
        assert {(each["blocked_by"], each["waits_for"]) for each in victims} == {(session, "row")}
        listed = {int(row[0]) for row in real_lab.sql("SELECT SessionID FROM stats_mysql_processlist")}
        assert len({each["proxy_session"] for each in victims} & listed) == 6


def test_a_full_pool(real_lab):
    real_lab.sql("UPDATE mysql_servers SET max_connections = 2", "LOAD MYSQL SERVERS TO RUNTIME")
    wait_until(lambda: len(real_lab.writers()) == 1)
    with ExitStack() as stack:
        keepers = [real_lab.client() for _ in range(2)]
        for client in keepers:
            client.sql("BEGIN", "DELETE FROM ledger WHERE 0")
        stack.enter_context(repeating(running(real_lab, "DELETE FROM ledger WHERE 0"), clients=3))
        for client in keepers:
            stack.callback(client.close)
        finds(real_lab, "stalled", "The writer's pool is full, 2 of 2 (max_connections), with 3 waiting.")


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        (["UPDATE mysql_servers SET max_connections = 0", "LOAD MYSQL SERVERS TO RUNTIME"], "max_connections is 0"),
        (["SET mysql-default_max_latency_ms = 0", "LOAD MYSQL VARIABLES TO RUNTIME"], "is over the limit"),
    ],
)
def test_a_writer_that_is_online_and_gets_nothing(real_lab, statements, cause):
    real_lab.sql(*statements)
    finds(real_lab, "no_writer", cause)
    wait_until(lambda: len(real_lab.writers()) == 1)
    with pytest.raises(SqlError, match="9001"):
        real_lab.sql("SET mysql-connect_timeout_server_max = 300", "LOAD MYSQL VARIABLES TO RUNTIME")
        running(real_lab, "DELETE FROM ledger WHERE 0")()


def test_lost_quorum_where_reads_wait_for_replication_is_not_taken_for_dead_nodes(real_lab):
    for node in real_lab.nodes:
        node.sql("SET GLOBAL wsrep_sync_wait = 1", "KILL USER monitor")
    wait_until(lambda: checked(real_lab)[0] == 0)
    for node in real_lab.nodes[:2]:
        node.kill()
    finds(real_lab, "no_quorum", f"nothing can commit on {real_lab.nodes[2]}.", NO_NODE_LOGIN)
    assert "refuses statements" in real_lab.run("log").stdout


def test_lost_quorum(lab):
    for node in lab.nodes[:2]:
        node.kill()
    for env in ({}, NO_NODE_LOGIN):
        wait_until(lambda env=env: checked(lab, env)[1]["condition"] == "no_quorum")
    assert "NO QUORUM, 0 of 3 nodes serving\nWithout a majority, nothing can commit on db3." in lab.run("status").stdout


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        (["SELECT * FROM dropped"], "error 1146 from hostgroup 101: Table 'app.dropped' doesn't exist"),
        (["SET @a = 1", "SELECT @a"], "error 9006"),
    ],
)
def test_statements_that_fail(real_lab, statements, cause):
    with repeating(running(real_lab, *statements)):
        finds(real_lab, "failing", cause)


def test_a_user_whom_the_nodes_refuse(real_lab):
    real_lab.sql(
        "INSERT INTO mysql_users (username, password, default_hostgroup) VALUES ('ghost', 'x', 100)",
        "LOAD MYSQL USERS TO RUNTIME",
    )

    def work():
        with Client(real_lab.proxy.client_address, Login("ghost", "x")) as client:
            client.sql("DO 1")

    with repeating(work, clients=2):
        finds(real_lab, "stalled", "may refuse a user's login")


def test_a_wrong_password(real_lab):
    with repeating(lambda: Client(real_lab.proxy.client_address, Login(APP.user, "stale"))):
        finds(real_lab, "failing", "wrong user or password")


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        (["UPDATE mysql_users SET max_connections = 2", "LOAD MYSQL USERS TO RUNTIME"], "allows: app (2)"),
        (["SET mysql-max_connections = 2", "LOAD MYSQL VARIABLES TO RUNTIME"], "mysql-max_connections allows, 2"),
    ],
)
def test_a_limit_that_turns_clients_away(real_lab, statements, cause):
    real_lab.sql(*statements)
    with real_lab.client(), real_lab.client(), repeating(running(real_lab, "SELECT 1")):
        finds(real_lab, "failing", cause)


def test_an_idle_cluster_long_queries_and_ordinary_errors_raise_no_alarm(real_lab):
    assert checked(real_lab)[0] == 0
    long_write = "INSERT INTO hot SELECT 9, 9 FROM DUAL WHERE SLEEP(4)"
    with repeating(running(real_lab, "SELECT SLEEP(4)"), clients=2), repeating(running(real_lab, long_write)):
        assert [checked(real_lab)[0] for _ in range(2)] == [0, 0]
    with repeating(running(real_lab, "INSERT INTO hot SELECT * FROM hot")):
        assert checked(real_lab)[0] == 0
    assert int(real_lab.sql("SELECT SUM(count_star) FROM stats_mysql_errors WHERE errno = 1062")[0][0]) > 10


def test_planned_switches_raise_no_alarm(real_lab):
    codes = []
    with real_lab.traffic(), repeating(lambda: codes.append(checked(real_lab))):
        for node in ("db2", "db3", "db1"):
            assert real_lab.run("promote", node, "--yes").returncode == 0
    assert codes and [(each["condition"], each["symptom"], each["cause"]) for code, each in codes if code] == []


def test_use_is_summed_over_the_proxies_and_an_empty_proxy_is_a_problem(real_lab):
    second = real_lab.add_proxy()
    with Client(second.client_address, APP) as client:
        client.sql("BEGIN", "DELETE FROM app.ledger WHERE 0")
        assert checked(real_lab)[1]["nodes"][0]["connections_used"] == 1
    second.sql("DELETE FROM mysql_servers", "DELETE FROM mysql_galera_hostgroups", "LOAD MYSQL SERVERS TO RUNTIME")
    result = real_lab.run("status", "--check")
    assert result.returncode == 1 and f"{second}: This proxy has no servers" in result.stderr


def test_a_recording_of_a_stall_tells_its_cause_and_names_nobody_when_redacted(real_lab, tmp_path):
    path, redacted = tmp_path / "stall.rec", tmp_path / "redacted.rec"
    with real_lab.traffic(), direct(real_lab.nodes[0], "BEGIN", "SELECT * FROM hot FOR UPDATE") as session:
        assert real_lab.run("record", path, "--duration", "6").returncode == 0
    assert real_lab.run("record", redacted, "--from", path, "--redact").returncode == 0
    for file in (path, redacted):
        said = real_lab.run("status", "--check", "--from", file).stderr
        assert "STALLED" in said and f"session {session} (" in said and "blocks 6 sessions" in said
    assert "STALLED: Nothing commits" in real_lab.run("log", "--changes", "--from", path).stdout
    text = gzip.decompress(redacted.read_bytes()).decode()
    assert "node_sessions" in text and not any(word in text for word in ('"dba"', '"app"', "UPDATE hot", "127.0."))
