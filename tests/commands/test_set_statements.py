"""However a SET is written, its session gets what a node would give it, and no other session gets any of it."""

import random

import pytest

from tests.commands.test_configuring import done
from tests.commands.test_on_call import digest_of
from tests.commands.test_split import connect, error_of, lab  # noqa: F401
from tests.lab import APP, Client, config

pytestmark = pytest.mark.usefixtures("lab")

TRACKED = (
    "sql_mode = 'ANSI'", "time_zone='+01:00'", "max_statement_time = 9", "unique_checks := OFF", "wait_timeout = 99",
    "`group_concat_max_len` = 2048", "sql_select_limit = DEFAULT", "lc_time_names = de_DE",
)  # fmt: skip
UNTRACKED = (
    "max_statement_time = 9.5", "group_concat_max_len = 64*64", "time_zone = CONCAT('+0', '2:00')", "sql_notes = 0",
    "foreign_key_checks = DEFAULT", "sql_mode = IF(1, 'ANSI', '')", "div_precision_increment = 8",
    "wait_timeout = @@GLOBAL.wait_timeout", "time_zone = DEFAULT", "sql_mode = DEFAULT",
    "lc_time_names = DEFAULT", "optimizer_switch = 'semijoin=off'",
)  # fmt: skip
READ_FORMS = (
    "SET {}", "set session {};", "SET @@SESSION.{}", "/*!40101 SET {} */", "/* a */ SET /* b */ {} /* c */",
    "-- a\nSET {}", "# a\n/* b\nc */ SET\n{}", "--\nSET {}",
)  # fmt: skip
UNREAD_FORMS = (
    "SET LOCAL {}", "/*!100100 SET {} */", "/*M!100100 SET {} */", "/*!80000 SET {} */", "SET {} -- a",
    "SET {} /* a\nb */", "SET @old = 1, {}",
)  # fmt: skip
OF_DRIVERS = (
    "SET NAMES utf8mb4 COLLATE 'utf8mb4_bin', time_zone = '+00:00'",
    "SET  @@SESSION.sql_mode = CONCAT(CONCAT(@@sql_mode, ',STRICT_ALL_TABLES'), ',ANSI'),  @@SESSION.wait_timeout = 21",
    "set autocommit=1,sql_mode=CONCAT(@@sql_mode,',STRICT_TRANS_TABLES'),NAMES utf8mb4",
    "SET SESSION sql_mode = (SELECT REPLACE(@@sql_mode, 'ONLY_FULL_GROUP_BY', ''))",
    "SET character_set_results = NULL",
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
)
MAKES_TABLE = "CREATE TEMPORARY TABLE x (a INT)"
SETTINGS = (
    "SELECT @@sql_mode, @@time_zone, @@max_statement_time, @@group_concat_max_len, @@foreign_key_checks, "
    "@@unique_checks, @@lc_time_names, @@div_precision_increment, @@sql_notes"
)


def statements():
    """Each with whether ProxySQL can track it."""
    chance = random.Random(1)
    for form in (*READ_FORMS, *UNREAD_FORMS):
        for first in (*TRACKED, *UNTRACKED):
            parts = [first, *chance.sample(TRACKED + UNTRACKED, chance.choice([0, 0, 1]))]
            yield form.format(", ".join(parts)), form in READ_FORMS and set(parts) <= set(TRACKED)


def set_up(servers, *options):
    servers.sql("DELETE FROM mysql_query_rules", *config.load_and_save(["MYSQL QUERY RULES"]))
    done(servers, "setup", servers.nodes[0], *options)


def keeps_a_connection(servers, client):
    [(session,)] = client.sql("SELECT CONNECTION_ID()")
    return servers.sql(f"SELECT srv_host FROM stats_mysql_processlist WHERE SessionID = {session}") != [(None,)]


@pytest.mark.parametrize("options", [[], ["--split"]])
def test_a_setting_stays_with_its_session_and_pins_it_only_if_it_must(real_lab, options):
    set_up(real_lab, *options)
    with connect(real_lab) as other:
        usual = other.sql(SETTINGS)
        for statement, is_tracked in statements():
            with Client(real_lab.nodes[0].address, APP) as direct, connect(real_lab) as client:
                read = client.prepare("SELECT name FROM who")
                read()
                assert client.sql(statement, SETTINGS) == direct.sql(statement, SETTINGS), statement
                assert other.sql(SETTINGS) == usual, statement
                assert (read() != [("db1",)]) == (is_tracked and bool(options)), statement
                assert not (is_tracked and keeps_a_connection(real_lab, client)), statement
    for statement in OF_DRIVERS:
        with connect(real_lab) as client:
            client.sql(statement)
            assert not keeps_a_connection(real_lab, client), statement


@pytest.mark.parametrize("between", ["DO 1", MAKES_TABLE, f"--\n{MAKES_TABLE}"])
@pytest.mark.parametrize("protocol", ["sql", "prepared"])
def test_behind_a_split_a_setting_can_be_put_back(real_lab, between, protocol):
    """ProxySQL has not seen the second value, and would take the third for no change."""
    set_up(real_lab, "--split")
    with connect(real_lab) as client:
        for value in ("9", "9.5", "9"):
            getattr(client, protocol)(f"SET max_statement_time = {value}")
            client.sql(between if value == "9.5" else "DO 1")
            assert float(client.sql("SELECT @@max_statement_time")[0][0]) == float(value)
        assert client.sql("SELECT name FROM who") == [("db1",)]
        assert error_of(client, "ALTER TABLE t ENGINE=MyISAM") == 1148


@pytest.mark.parametrize("options", [[], ["--split"]])
def test_a_set_after_another_statement_stays_with_its_session(real_lab, options):
    set_up(real_lab, *options)
    with connect(real_lab) as client, connect(real_lab) as other:
        client.script("DO 1; SET time_zone = '+02:00'")
        times = [each.sql("SELECT FROM_UNIXTIME(60) FROM who FOR UPDATE") for each in (other, client)]
        assert times[0] != times[1] == client.sql("SELECT FROM_UNIXTIME(60) FROM who") == [("1970-01-01 02:01:00",)]


@pytest.mark.parametrize("options", [[], ["--split"]])
def test_both_halves_of_a_transactions_settings_hold(real_lab, options):
    set_up(real_lab, *options)
    with connect(real_lab) as client:
        client.sql("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY")
        assert error_of(client, "INSERT INTO t (v) VALUES (1)") == 1792


def test_no_rule_may_send_a_read_away_from_the_settings_of_a_session(real_lab):
    set_up(real_lab, "--split")
    with connect(real_lab) as client, connect(real_lab) as other:
        other.sql("SELECT 1/3 FROM who")
        reroute = "rule", "reroute", digest_of(real_lab, "SELECT ?/"), 101
        assert real_lab.run(*reroute, "--dry-run").returncode == 0
        assert client.sql("SET div_precision_increment = 8", "SELECT 1/3 FROM who") == [("0.33333333",)]
        refused = real_lab.run(*reroute, "--yes")
        assert (refused.returncode, "lack the setting" in " ".join(refused.stderr.split())) == (3, True)


def test_the_doctor_names_a_user_whose_clients_can_inherit_a_mode(real_lab):
    set_up(real_lab)
    for statement, is_reported in (("SET sql_mode = CONCAT(@@sql_mode, ',ANSI')", False), ("SET sql_mode = ''", True)):
        with connect(real_lab) as client:
            client.sql(statement, "DO 1")
        assert ("can begin from the mode" in real_lab.run("doctor", "--format", "json").stdout) == is_reported


@pytest.mark.parametrize("options", [[], ["--split"]])
def test_the_set_of_a_write_pins_nothing(real_lab, options):
    set_up(real_lab, *options)
    with connect(real_lab) as client:
        client.sql("--\nUPDATE t SET v = 1", "/*M!100100 UPDATE t SET v = 2 */")
        client.script("UPDATE t SET v = 3; UPDATE t SET v = LENGTH('; SET a = 1')")
        assert not keeps_a_connection(real_lab, client)


def test_a_plan_says_so_if_a_pinned_session_is_hidden_behind_its_read(real_lab):
    real_lab.nodes[0].sql("CREATE TRIGGER split.keeps BEFORE UPDATE ON split.slow FOR EACH ROW SET @old = OLD.n")
    set_up(real_lab, "--split")
    with connect(real_lab) as client:
        assert client.sql("UPDATE slow SET n = 1 WHERE seq = 1", "SELECT name FROM who") != [("db1",)]
        plan = real_lab.run("promote", "db2", "--dry-run")
        assert "belong to no listed session" in " ".join((plan.stdout + plan.stderr).split())
