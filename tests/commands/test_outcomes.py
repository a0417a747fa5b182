"""On a real ProxySQL, `status --check` agrees with clients whatever their habits. bench/situations.py has many more."""

import asyncio
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest

from proxydeck.commands.look import nagios
from proxydeck.commands.support import service
from proxydeck.connect.live import LiveNetwork
from proxydeck.model.condition import Condition
from proxydeck.observe.observer import Observer
from proxydeck.observe.service import ServiceWatch
from proxydeck.settings.precedence import Resolver
from proxydeck.settings.values import Login
from tests.commands.switching import act
from tests.commands.test_outages import NO_NODE_LOGIN, checked, direct, finds, running
from tests.lab import APP, DBA, Client, config, wait_until
from tests.lab.repeating import repeating
from tests.lab.shop import ADD_OTHER, OTHER, SCHEMA, Habits, Shop


@pytest.fixture
def lab(real_lab):
    real_lab.nodes[0].sql(*SCHEMA)
    for node in real_lab.nodes:
        node.sql("SET wsrep_sync_wait = 1", "SELECT * FROM app.notes")
    real_lab.sql(*ADD_OTHER)
    yield real_lab
    real_lab.nodes[0].sql("DROP TABLE app.carts, app.goods, app.notes", f"DROP USER {OTHER.user}")


def shop(lab, **habits):
    return Shop([lab.proxy.client_address], Habits(**habits))


def locked_carts(lab):
    return direct(lab.nodes[0], "BEGIN", "SELECT * FROM carts FOR UPDATE")


def stalled_guards(lab, *options):
    plan = json.loads(lab.run("promote", "db2", "--dry-run", "--format", "json", *options).stdout)
    return [guard for guard in plan["guards"] if guard["name"] == "writer-stalled"]


def test_a_stall_whose_clients_give_up_and_begin_with_a_comment(lab):
    with shop(lab, timeout=0.5, comment="-- name: Cart\n"), locked_carts(lab) as session:
        finds(lab, "stalled", f"session {session} (dba@")
        finds(lab, "stalled", "A node login", NO_NODE_LOGIN)


def test_a_stall_whose_client_prepares_its_write_again_for_each_attempt(lab):
    with shop(lab, timeout=0.3, prepared=True, transactions=False, clients=1), locked_carts(lab):
        finds(lab, "stalled", "A node login", NO_NODE_LOGIN)


def test_one_check_is_enough_for_a_lone_client_that_is_stuck(lab):
    with shop(lab, clients=1), locked_carts(lab):
        updating = "SELECT 1 FROM information_schema.PROCESSLIST WHERE STATE = 'Updating' AND TIME_MS > 100"
        lab.wait_until(lambda: lab.nodes[0].sql(updating))
        assert checked(lab, NO_NODE_LOGIN)[0] == 1


def test_a_slow_node_is_found_although_its_clients_wait_only_for_their_connections(lab):
    stutter = partial(lab.nodes[0].stutter, 0.27)
    with shop(lab, clients=1, pace=1, pooled=False, prepared=True), repeating(stutter, 0.03):
        finds(lab, "impaired", "db1 is slow")


def test_statements_that_pile_up_on_a_node_after_their_clients_have_gone(lab):
    lab.sql("SET mysql-connpoll_reset_queue_length = 0", "SET mysql-kill_backend_connection_when_disconnect = 'false'")
    lab.sql("LOAD MYSQL VARIABLES TO RUNTIME")
    waits = "SELECT COUNT(DISTINCT requesting_trx_id) FROM information_schema.INNODB_LOCK_WAITS"
    with locked_carts(lab) as session:
        with Shop([lab.proxy.client_address], Habits(timeout=0.3, clients=1), past=0):
            lab.wait_until(lambda: int(lab.nodes[0].sql("DO SLEEP(0.2)", waits)[0][0]) >= 5)
        finds(lab, "impaired", f"session {session} (dba@")
    lab.wait_until(lambda: checked(lab)[0] == 0)


def test_reads_that_wait_for_a_table_lock(lab):
    with (
        shop(lab, prepared=True),
        direct(lab.nodes[1], "LOCK TABLES goods WRITE"),
        direct(lab.nodes[2], "LOCK TABLES goods WRITE"),
    ):
        finds(lab, "stalled", "table or metadata lock")


def test_one_user_waits_while_another_is_served(lab):
    with shop(lab, other_traffic=True), locked_carts(lab) as session:
        finds(lab, "impaired", f"session {session} (dba@")
        assert "User app keeps waiting in `UPDATE carts" in checked(lab)[1]["symptom"]
        nagios = lab.run("status", "--format", "nagios")
        assert nagios.returncode == 1 and "IMPAIRED" in nagios.stdout


def test_one_statement_fails_while_the_rest_is_served(lab):
    with shop(lab), repeating(running(lab, "SELECT 1", "DO SLEEP(0.3)", "SELECT * FROM dropped")):
        finds(lab, "impaired", "error 1146")


def test_a_temporary_table_behind_a_plain_split_names_the_digest_and_the_rule(lab):
    statements = "CREATE TEMPORARY TABLE scratch (a INT)", "DO SLEEP(0.3)", "SELECT a FROM scratch"
    with shop(lab), repeating(running(lab, *statements)):
        finds(lab, "impaired", "The counts point to `SELECT a FROM scratch`")
        [(digest,)] = lab.sql("SELECT digest FROM stats_mysql_query_digest WHERE digest_text LIKE 'SELECT a FROM scr%'")
        finds(lab, "impaired", f"digest {digest}. Statements are sent there by rule 2.")


def test_the_locks_and_promote_agree_on_a_schema_change(lab):
    lab.nodes[0].sql("CREATE OR REPLACE TABLE app.large (id INT PRIMARY KEY) SELECT seq AS id FROM app.seq_1_to_150000")
    # The check makes the copy of each row slow.
    alter = "ALTER TABLE large ADD CHECK (SHA2(REPEAT(id, 5000), 512) <> ''), ALGORITHM=COPY"
    with shop(lab), ThreadPoolExecutor() as pool, Client(lab.nodes[0].address, DBA, "app", timeout=120) as client:
        [(session,)] = client.sql("SELECT CONNECTION_ID()")
        altering = pool.submit(client.sql, alter)
        finds(lab, "stalled", f"session {session} (dba@")
        first = json.loads(lab.run("locks", "--format", "json").stdout)["sessions"][0]
        [guard] = wait_until(lambda: stalled_guards(lab))
        assert not altering.done() and first["id"] == int(session) and first["blocks"] > 1
        assert "No switch can help, as a schema change" in guard["message"]
    for node in lab.nodes:
        node.sql("DROP TABLE IF EXISTS app.large")


def findings(lab):
    return {each["code"]: each for each in json.loads(lab.run("doctor", "--format", "json").stdout)["findings"]}


def test_reads_that_are_all_in_transactions_leave_the_readers_unused(lab):
    reads = ["SELECT n FROM goods"] * 20
    with repeating(running(lab, "BEGIN", *reads, "COMMIT")):
        wait_until(lambda: "readers-unused" in findings(lab), 30)
        with repeating(running(lab, *reads)):
            assert "readers-unused" not in findings(lab)


def test_digests_that_are_too_large_are_found_and_the_way_out_works(lab):
    lab.sql("INSERT INTO mysql_query_rules (rule_id, active, match_digest, OK_msg) VALUES (-1, 1, '^DO a', '')")
    lab.sql("LOAD MYSQL QUERY RULES TO RUNTIME")
    with Client(lab.proxy.client_address, APP, "app") as client:
        # ProxySQL counts the digests' texts only from 100,000 digests on.
        client.sql(*(f"DO a{n}{'x' * 200}" for n in range(100_000)))
    assert "TRUNCATE TABLE stats_mysql_query_digest " in findings(lab)["digests-too-large"]["fix"]
    lab.sql("TRUNCATE TABLE stats_mysql_query_digest")
    assert "digests-too-large" not in findings(lab)


def test_a_rule_that_answers_with_an_error(lab):
    columns = "rule_id, active, match_digest, error_msg"
    with shop(lab):
        lab.sql(f"INSERT INTO mysql_query_rules ({columns}) VALUES (-1, 1, '^UPDATE', 'No')")
        lab.sql("LOAD MYSQL QUERY RULES TO RUNTIME")
        finds(lab, "failing", "An error_msg is set by rule -1")


def test_a_paused_proxy(lab):
    second = lab.add_proxy()
    second.sql("PROXYSQL PAUSE")
    try:
        finds(lab, "impaired", f"PROXYSQL PAUSE is in force on {second}")
        finds(lab, "failing", "PROXYSQL PAUSE", {"PROXYDECK_HOST": second.host})
    finally:
        second.kill()


def test_plain_clients_of_a_user_that_needs_tls(lab):
    lab.sql("UPDATE mysql_users SET use_ssl = 1 WHERE username = 'app'", "LOAD MYSQL USERS TO RUNTIME")
    with repeating(lambda: Client(lab.proxy.client_address, APP)):
        finds(lab, "failing", "use_ssl=1: app")


def test_long_calls_and_workers_that_poll_with_nowait_raise_no_alarm(lab):
    lab.nodes[0].sql("CREATE OR REPLACE PROCEDURE app.report() SELECT SLEEP(4)")
    polling = running(lab, "SELECT n FROM carts WHERE id = 1 FOR UPDATE NOWAIT")
    with locked_carts(lab), repeating(polling, clients=2), repeating(running(lab, "CALL report()"), clients=2):
        assert [checked(lab, env)[0] for env in ({}, NO_NODE_LOGIN, {})] == [0, 0, 0]
    lab.nodes[0].sql("DROP PROCEDURE app.report")
    assert int(lab.sql("SELECT SUM(count_star) FROM stats_mysql_errors WHERE errno = 1205")[0][0]) > 10


def test_promote_says_at_once_that_a_stalled_writer_cannot_be_waited_for_and_the_way_it_offers_works(lab):
    def is_refused():
        return "writer-stalled" in lab.run("promote", "db2", "--dry-run").stdout

    with shop(lab, timeout=90) as clients, locked_carts(lab):
        wait_until(is_refused)
        [guard] = act(lab, "promote", "db2", code=3)["guards"]
        assert guard["message"].startswith("Waiting cannot succeed") and "--kill-after 0" in guard["choices"][0]
        act(lab, "promote", "db2", "--kill-after", "0")
        served = len(clients.requests())
        wait_until(lambda: sum(not each.error for each in clients.requests()[served:]) > 20)


def test_attempts_that_have_never_ended_behind_a_lock(lab):
    def attempt():
        with Client(lab.proxy.client_address, APP, "app", timeout=1) as client:
            client.sql("DELETE FROM carts WHERE id = 70")

    lock = direct(lab.nodes[0], "BEGIN", "SELECT * FROM carts WHERE id = 70 FOR UPDATE")
    with shop(lab), lock as session, repeating(attempt, clients=2):
        finds(lab, "impaired", f"session {session} (dba@")


def test_status_without_check_sees_refused_logins_too(lab):
    with repeating(lambda: Client(lab.proxy.client_address, Login(APP.user, "stale"))):
        wait_until(lambda: "FAILING" in lab.run("status").stdout, 10)


@pytest.mark.parametrize(
    ("command", "guard"),
    [("user password app --app-password=", "app-login"), ("set mysql-monitor_password", "monitor-login")],
)
def test_an_empty_password_is_tried_like_any_other(real_lab, command, guard):
    arguments = [*command.split(), *[""] * command.startswith("set")]
    assert [each["name"] for each in act(real_lab, *arguments, code=3)["guards"]] == [guard]


def test_where_no_connection_is_recycled_only_a_real_stall_is_an_alarm(lab):
    lab.sql("SET mysql-connpoll_reset_queue_length = 0", "LOAD MYSQL VARIABLES TO RUNTIME")
    with repeating(running(lab, "SELECT @a", "SELECT n FROM goods"), clients=2):
        assert checked(lab)[0] == 0
    [(discarded,)] = lab.sql("SELECT Variable_Value FROM stats_mysql_global WHERE Variable_Name LIKE '%poll_destroy'")
    assert int(discarded) > 10
    with shop(lab, timeout=0.7), locked_carts(lab) as session:
        finds(lab, "stalled", f"session {session} (dba@")


@pytest.mark.parametrize("pace", [0.1, 1])
def test_where_no_connection_is_recycled_prepared_statements_that_never_end_are_an_alarm(lab, pace):
    """ProxySQL counts each preparing as a run in the digests, so those show a statement that still ends."""
    lab.sql("SET mysql-connpoll_reset_queue_length = 0", "LOAD MYSQL VARIABLES TO RUNTIME")
    with shop(lab, timeout=0.3, prepared=True, clients=1, pace=pace):
        with repeating(running(lab, "SELECT @a", "SELECT n FROM goods"), clients=2):
            assert checked(lab, NO_NODE_LOGIN)[0] == 0
        with locked_carts(lab):
            finds(lab, "stalled", "A node login", NO_NODE_LOGIN)
            assert checked(lab, NO_NODE_LOGIN)[0] == 1


def test_one_quiet_client_that_is_stuck_on_an_idle_proxy(lab):
    lab.sql("SET mysql-connpoll_reset_queue_length = 0", "LOAD MYSQL VARIABLES TO RUNTIME")
    with shop(lab, timeout=1.4, clients=1, transactions=False), locked_carts(lab):
        finds(lab, "stalled", "A node login", NO_NODE_LOGIN)
        assert [checked(lab, NO_NODE_LOGIN)[0] for _ in range(3)] == [1, 1, 1]


def test_lock_timeouts_name_the_session_that_has_the_lock(lab):
    attempt = running(lab, "SET innodb_lock_wait_timeout = 1", "UPDATE carts SET n = n + 1 WHERE id = 70")
    lock = direct(lab.nodes[0], "BEGIN", "SELECT * FROM carts WHERE id = 70 FOR UPDATE")
    with shop(lab), lock as session, repeating(attempt, clients=3):
        wait_until(lambda: "error 1205" in (checked(lab)[1]["cause"] or ""))
        finds(lab, "impaired", f"try restarting transaction. On db1, session {session} (dba@")


@pytest.mark.parametrize("command", ["user set app --default-schema", "set mysql-default_schema"])
def test_a_default_schema_that_the_user_cannot_use_is_refused(real_lab, command):
    real_lab.sql("UPDATE mysql_users SET default_schema = NULL", "LOAD MYSQL USERS TO RUNTIME")
    with Client(real_lab.proxy.client_address, APP) as client:
        client.sql("SELECT 1")
    [guard] = act(real_lab, *command.split(), "no`pe", code=3)["guards"]
    assert guard["name"] == "app-login" and "cannot use the schema no`pe" in guard["message"]
    assert any("would get app, in place of" in note for note in act(real_lab, *command.split(), "app")["notes"])


@pytest.mark.parametrize(("delay", "code"), [(1200, 1), (20, 0)])
def test_clients_that_leave_while_a_rule_delays_them(lab, delay, code):
    lab.sql("SET mysql-connpoll_reset_queue_length = 0", "LOAD MYSQL VARIABLES TO RUNTIME")
    with shop(lab, timeout=0.6, clients=2, other_traffic=True):
        rule = f"INSERT INTO mysql_query_rules (rule_id, active, match_digest, delay) VALUES (-1, 1, 'carts', {delay})"
        lab.sql(rule, "LOAD MYSQL QUERY RULES TO RUNTIME")
        if code:
            finds(lab, "impaired", "rule -1 (1200 ms)")
        assert checked(lab)[0] == code


def test_an_ordinary_error_is_an_alarm_once_it_meets_every_run_of_a_statement(lab):
    lab.nodes[0].sql("CREATE OR REPLACE TABLE app.tickets (id BIGINT AUTO_INCREMENT PRIMARY KEY, kind INT DEFAULT 1)")
    with Client(lab.proxy.client_address, APP, "app") as client:
        client.sql(*["INSERT INTO tickets () VALUES ()"] * 1000)
    with (
        repeating(running(lab, "INSERT INTO notes VALUES (1, 1)"), 0.05),
        repeating(running(lab, "INSERT INTO tickets () VALUES ()"), 0.1),
    ):
        lab.wait_until(lambda: lab.sql("SELECT 1 FROM stats_mysql_errors WHERE last_seen - first_seen > 4"))
        assert checked(lab)[0] == 0
        lab.nodes[0].sql("CREATE TRIGGER app.full BEFORE INSERT ON app.tickets FOR EACH ROW SIGNAL SQLSTATE '45000'")
        finds(lab, "impaired", "INSERT INTO tickets", NO_NODE_LOGIN)
    lab.nodes[0].sql("DROP TABLE app.tickets")


def test_the_drain_that_the_doctor_suggests_for_a_stalled_writer_would_run(lab):
    with shop(lab), direct(lab.nodes[0], "FLUSH TABLES WITH READ LOCK"):
        lab.wait_until(lambda: lab.sql("SELECT 1 FROM stats_mysql_processlist WHERE time_ms + 0 > 6000 AND info > ''"))
        report = lab.run("doctor", "--format", "json").stdout
        command = re.search(r"`proxydeck (drain [^`]*)`", report)[1]
        assert lab.run(*command.split(), "--dry-run").returncode == 0


@pytest.mark.parametrize(("which", "is_refused"), [("weight < 850", False), ("weight < 950", True), ("1", True)])
def test_a_mistyped_port_is_refused_unless_other_servers_take_its_clients_at_once(lab, which, is_refused):
    lab.sql(f"UPDATE mysql_servers SET port = 13307 WHERE {which}")
    plan = lab.run("load", "servers", "--dry-run")
    assert (plan.returncode, "connection refused" in plan.stdout + plan.stderr) == (3 * is_refused, True)


@pytest.mark.parametrize(("statement", "exit_code"), [("SET @kept = 1", 0), ("BEGIN", 3)])
def test_a_limit_on_transactions_is_not_held_against_a_client_that_has_none(lab, statement, exit_code):
    with Client(lab.proxy.client_address, APP, "app") as client:
        client.sql(statement, "DO 1")
        lab.wait_until(lambda: lab.sql("SELECT 1 FROM stats_mysql_processlist WHERE time_ms + 0 > 1500"))
        assert lab.run("set", "mysql-max_transaction_time", "1000", "--dry-run").returncode == exit_code


def test_a_check_sees_a_stall_even_if_counting_the_clients_is_costly(lab, monkeypatch):
    monkeypatch.setattr("proxydeck.observe.proxy._COUNTS_TIME_SHARE", 1e-6)
    with shop(lab), locked_carts(lab):
        lab.wait_until(lambda: lab.sql("SELECT 1 FROM stats_mysql_processlist WHERE time_ms + 0 > 2000 AND info > ''"))
        with closing(LiveNetwork(lab.settings)) as network:
            snapshots = asyncio.run(service._read(Observer(network), always=True))
    watch = ServiceWatch()
    for snapshot in snapshots:
        watch.update(snapshot)
    assert watch.felt_in(snapshots[-1].clusters[0]).condition is Condition.STALLED


def guards_of(lab, *words, env=None):
    plan = json.loads(lab.run(*words, "--dry-run", "--format", "json", env=env).stdout)
    return {guard["name"] for guard in plan["guards"]}, " ".join(plan["notes"])


def test_a_latency_limit_is_held_against_the_slowest_recent_check(lab):
    def guards(limit):
        return guards_of(lab, "set", "mysql-default_max_latency_ms", limit)[0]

    assert "limit-in-use" in guards(8) and not guards(900)
    with repeating(partial(lab.nodes[0].stutter, 0.2), 0.03):
        wait_until(lambda: lab.sql("SELECT 1 FROM mysql_server_galera_log WHERE success_time_us > 80000"))
    assert "limit-in-use" in guards(70)


def test_an_init_connect_is_tried_on_a_node_unless_it_could_do_more_than_set_the_session(lab):
    def planned(setting):
        return guards_of(lab, "set", "mysql-init_connect", setting)

    assert planned("SET sql_mode='STRICT_TRANS_TABLE'")[0] == {"statements-fail"}
    guards, notes = planned("SET sql_mode=CONCAT(@@sql_mode, ',STRICT_TRANS_TABLES'); SET NAMES utf8mb4")
    assert not guards and "NOT tried" not in notes and "NOT CHECKED" in notes
    for setting in ("DELETE FROM app.goods", "SET @a = 1; DELETE FROM app.goods", "SET @a = app.f()"):
        assert "NOT tried" in planned(setting)[1]
    assert lab.nodes[0].sql("SELECT 1 FROM app.goods LIMIT 1")


def test_an_init_connect_that_the_nodes_refuse_is_named(lab):
    lab.sql(*config.set_variables({"mysql-init_connect": "SET sql_mode=nonsense"}), "LOAD MYSQL VARIABLES TO RUNTIME")
    with repeating(running(lab, "UPDATE carts SET n = n + 1 WHERE id = 1")):
        finds(lab, "stalled", "may be refusing the init_connect")


@pytest.mark.parametrize(("table", "guards"), [("carts_v2", {"statements-fail"}), ("app.carts", set())])
def test_a_rewritten_statement_is_prepared_on_a_node_and_not_run(lab, table, guards):
    running(lab, "UPDATE carts SET n = n + 1 WHERE id = 1")()
    before = lab.nodes[0].sql("SELECT SUM(n) FROM app.carts")
    lab.wait_until(lambda: lab.sql("SELECT 1 FROM stats_mysql_query_digest WHERE digest_text LIKE 'UPDATE carts%'"))
    found, notes = guards_of(lab, "rule", "add", "--match-pattern", "carts", "--replace-pattern", table, "--first")
    assert found == guards and ("A node accepts that" in notes) == (not guards)
    assert lab.nodes[0].sql("SELECT SUM(n) FROM app.carts") == before


def test_a_limit_on_transactions_is_held_against_those_that_keep_running_statements(lab):
    words = "set", "mysql-max_transaction_time"
    with Client(lab.proxy.client_address, APP, "app") as client:
        client.sql("BEGIN", "UPDATE carts SET n = n + 1 WHERE id = 1")
        with repeating(lambda: client.sql("DO 1"), 0.02):
            assert guards_of(lab, *words, "1500")[0] == {"limit-in-use"}
            assert guards_of(lab, *words, "600000")[0] == set()
            assert "busy transactions last is NOT known" in guards_of(lab, *words, "1500", env=NO_NODE_LOGIN)[1]


def test_a_limit_that_short_transactions_may_reach_unseen_does_not_read_as_all_passed(lab):
    def shown(limit):
        return lab.run("set", "mysql-max_transaction_time", limit, "--dry-run")

    with repeating(running(lab, "BEGIN", "SELECT * FROM notes", *["DO SLEEP(0.05)"] * 10, "COMMIT"), 0, clients=2):
        near, far = (each.stdout + each.stderr for each in (shown("1500"), shown("7200000")))
    assert "within the limit is NOT known" in near and "All passed" not in near
    assert "All passed" in far, far


@pytest.mark.parametrize("clients", [1, 3])
def test_transactions_that_keep_running_into_their_limit(lab, clients):
    lab.sql("SET mysql-max_transaction_time = 1000", "LOAD MYSQL VARIABLES TO RUNTIME")
    batch = running(lab, "BEGIN", "SELECT * FROM notes", *["DO SLEEP(0.05)"] * 60, "COMMIT")
    with shop(lab), repeating(batch, clients=clients):
        finds(lab, "impaired", "mysql-max_transaction_time 1000 ms")


def test_a_user_whose_connection_never_gets_ready(lab):
    """ProxySQL changes the user of an idle connection, and hangs if the node refuses that."""
    with shop(lab):
        lab.nodes[0].sql(f"ALTER USER {OTHER.user} ACCOUNT LOCK")
        stuck = "SELECT 1 FROM stats_mysql_processlist WHERE user = 'other' AND time_ms + 0 > 2000"
        with repeating(lambda: Client(lab.proxy.client_address, OTHER, "app", 8).sql("DELETE FROM notes")):
            lab.wait_until(lambda: lab.sql(stuck))
            assert checked(lab)[0] == 1


def test_promote_does_not_offer_to_end_sessions_if_a_standby_has_paused_replication(lab):
    with shop(lab, timeout=90), direct(lab.nodes[2], "LOCK TABLES carts READ"):
        [guard] = wait_until(lambda: stalled_guards(lab))
    assert "No switch can help, as db3 has paused" in guard["message"] and "--kill-after" not in str(guard["choices"])


def test_a_read_can_be_rerouted_while_a_node_is_frozen(lab):
    running(lab, "SELECT COUNT(*) FROM notes")()
    [[digest]] = wait_until(
        lambda: lab.sql("SELECT digest FROM stats_mysql_query_digest WHERE digest_text LIKE '%COUNT(*) FROM notes'")
    )
    lab.nodes[2].freeze()
    try:
        result = lab.run("rule", "reroute", digest, "100", "--yes")
    finally:
        lab.nodes[2].thaw()
    assert result.returncode == 0, result.stdout + result.stderr
    routed = f"SELECT destination_hostgroup FROM runtime_mysql_query_rules WHERE digest = '{digest}'"
    assert lab.sql(routed) == [("100",)]


@pytest.mark.parametrize("timeout", [2, 90])
def test_promote_says_that_no_switch_helps_against_a_table_lock_on_the_writer(lab, timeout):
    with shop(lab, timeout=timeout), direct(lab.nodes[0], "LOCK TABLES carts WRITE"):
        wait_until(lambda: stalled_guards(lab))
        [guard] = wait_until(lambda: stalled_guards(lab, "--kill-after", "0"))
    assert "No switch can help, as writes wait for a table lock" in guard["message"]


def test_a_blocked_statement_is_no_failure(lab):
    reading = running(lab, "SELECT COUNT(*) FROM notes")
    reading()
    counted = "SELECT digest FROM stats_mysql_query_digest WHERE digest_text LIKE '%COUNT(*) FROM notes'"
    assert lab.run("rule", "block", wait_until(lambda: lab.sql(counted))[0][0], "--yes").returncode == 0
    with repeating(reading, 0.02):
        wait_until(lambda: lab.sql("SELECT 1 FROM stats_mysql_query_rules WHERE rule_id < 0 AND hits + 0 > 50"))
        assert checked(lab)[0] == 0


def test_a_rewrite_that_needs_a_value_is_tried_with_one(lab):
    running(lab, "SELECT n FROM carts WHERE id = 1")()
    lab.wait_until(lambda: lab.sql("SELECT 1 FROM stats_mysql_query_digest WHERE digest_text LIKE 'SELECT n FROM c%'"))
    words = "rule", "add", "--first", "--match-pattern", r"FROM carts WHERE id = (\d+)", "--replace-pattern"
    assert guards_of(lab, *words, r"FROM cart WHERE id = \1")[0] == {"statements-fail"}
    assert guards_of(lab, *words, r"FROM app.carts WHERE id = \1")[0] == set()


@pytest.mark.parametrize(
    ("pattern", "replacement", "guards"),
    [
        ("^COMMIT", "ROLLBACK", {"statements-fail"}),
        ("^UPDATE carts.*", "DO 1", {"statements-fail"}),
        ("^COMMIT", "ROLLBACK /* not COMMIT */", {"statements-fail"}),
        ("^UPDATE carts.*", "WITH c AS (SELECT n FROM carts) SELECT REPLACE(n, 1, 2) FROM c", {"statements-fail"}),
        ("^UPDATE carts.*", "SELECT n FROM carts FOR UPDATE", {"statements-fail"}),
        ("^UPDATE carts", "/* tagged */ SET STATEMENT max_statement_time = 9 FOR UPDATE carts", set()),
        ("^UPDATE carts", "UPDATE LOW_PRIORITY carts", set()),
    ],
)
def test_a_rewrite_that_would_lose_changes_without_an_error_is_refused(lab, pattern, replacement, guards):
    running(lab, "BEGIN", "UPDATE carts SET n = n + 1 WHERE id = 1", "COMMIT")()
    lab.wait_until(lambda: lab.sql("SELECT 1 FROM stats_mysql_query_digest WHERE digest_text = 'COMMIT'"))
    words = "rule", "add", "--first", "--match-pattern", pattern, "--replace-pattern", replacement
    assert guards_of(lab, *words)[0] == guards


def leisurely(lab, statements, *last):
    """A transaction that spends nearly all of its time between its statements."""

    def work():
        with lab.client() as client:
            client.sql("BEGIN")
            for _ in range(statements):
                client.sql("UPDATE carts SET n = n + 1 WHERE id = 1")
                time.sleep(0.2)
            client.sql(*last or ["DO 1"])

    return work


@pytest.mark.parametrize(("statements", "limit"), [(12, "1500"), (25, "3000")])
def test_a_limit_below_the_length_of_repeated_transactions_is_refused_and_then_noticed(lab, statements, limit):
    words = "set", "mysql-max_transaction_time", limit
    with repeating(leisurely(lab, statements, "COMMIT"), 0):
        assert [guards_of(lab, *words)[0] for _ in range(2)] == [{"limit-in-use"}] * 2
        assert lab.run(*words, "--yes", "--override", "limit-in-use").returncode == 0
        # A check must meet the end of a transaction, which is cut off only every few seconds.
        finds(lab, "impaired", f"mysql-max_transaction_time {limit} ms", timeout=60)


@pytest.mark.parametrize("variable", ["mysql-max_transaction_time", "mysql-max_transaction_idle_time"])
def test_a_client_that_only_keeps_its_connection_is_not_taken_for_another_clients_transaction(lab, variable):
    """ProxySQL counts its open transactions only now and then, so two clients take turns to keep one open."""
    with lab.client() as keeper, repeating(leisurely(lab, 2, "COMMIT"), 0, clients=2):
        keeper.sql("SELECT GET_LOCK('kept', 0)")
        lab.wait_until(lambda: lab.sql("SELECT 1 FROM stats_mysql_processlist WHERE time_ms + 0 > 1500"))
        guards, notes = guards_of(lab, "set", variable, "1200")
        assert not guards and "The nodes show no such transaction" in notes
        assert guards_of(lab, "set", variable, "1200", env=NO_NODE_LOGIN)[0] == {"limit-in-use"}


@pytest.mark.parametrize("opening", ["BEGIN", "SET autocommit = 0"])
def test_transactions_that_are_cut_off_among_many_commits_name_their_user(lab, opening):
    lab.sql("SET mysql-max_transaction_time = 1000", "LOAD MYSQL VARIABLES TO RUNTIME")
    with shop(lab):
        assert checked(lab)[0] == 0
        with repeating(slow_notes(lab, opening, 15), 0):
            wait_until(lambda: "Transactions of user other keep being cut off" in str(checked(lab, NO_NODE_LOGIN)), 40)


def test_short_transactions_in_a_row_are_not_taken_for_one_that_is_cut_off(lab):
    lab.sql("SET mysql-max_transaction_time = 1000", "LOAD MYSQL VARIABLES TO RUNTIME")
    in_a_row = running(lab, *["BEGIN", "DO SLEEP(0.1)", "COMMIT"] * 15)
    with shop(lab), repeating(in_a_row, 0), repeating(running(lab, "SELECT @pinned := 1"), 0.1):
        assert [checked(lab)[0] for _ in range(4)] == [0] * 4


def test_a_drained_node_that_is_down_warns_nagios_only_after_half_an_hour(lab, monkeypatch, capsys):
    assert lab.run("drain", "db3", "--yes").returncode == 0
    lab.nodes[2].stop()
    try:
        wait_until(lambda: "Not checked" in checked(lab)[1]["nodes"][-1]["reason"], 90)
        plugin = lab.run("status", "--format", "nagios")
        assert plugin.returncode == 0 and "Drained for maintenance" in plugin.stdout, plugin.stdout
        monkeypatch.setattr(nagios, "LONGEST_MAINTENANCE", 1)
        assert nagios.print_nagios(Resolver({}, lab.env), None, None) == 1
        assert "A drained node is still out" in capsys.readouterr().out
    finally:
        lab.nodes[2].start()


def slow_notes(lab, opening, statements, rest=0.2):
    def work():
        with Client(lab.proxy.client_address, OTHER, "app") as client:
            client.sql(opening)
            for _ in range(statements):
                client.sql("UPDATE notes SET id = id")
                time.sleep(rest)
            client.sql("COMMIT")

    return work


def test_a_delay_that_makes_transactions_keep_their_locks_is_named(lab):
    buying = running(lab, "BEGIN", "UPDATE carts SET n = n + 1 WHERE id = 1", "DO 1", "DO 2", "DO 3", "COMMIT")
    with repeating(buying, 0.05, clients=4):
        wait_until(lambda: checked(lab)[0] == 0)
        lab.sql("SET mysql-default_query_delay = 300", "LOAD MYSQL VARIABLES TO RUNTIME")
        assert "mysql-default_query_delay (300 ms)" in wait_until(lambda: checked(lab)[1]["cause"])


def test_clients_that_leave_their_transactions_open_have_not_met_the_limit(lab):
    lab.sql("SET mysql-max_transaction_time = 3000", "LOAD MYSQL VARIABLES TO RUNTIME")
    with repeating(leisurely(lab, 1), 0):
        assert [checked(lab)[0] for _ in range(3)] == [0, 0, 0]
