"""What a stored program leaves on a connection stays with its session, on a real ProxySQL and real nodes."""

import json

import pytest

from proxydeck.clients.session_state import state_made_by
from tests.commands.test_configuring import done
from tests.commands.test_on_call import digest_of
from tests.lab import SqlError, config

OBJECTS = (
    "CREATE DATABASE kept",
    "USE kept",
    "GRANT ALL ON kept.* TO app",
    "CREATE TABLE t (v INT PRIMARY KEY)",
    "CREATE TABLE watched (v INT PRIMARY KEY)",
    "CREATE PROCEDURE stage(n INT) CREATE TEMPORARY TABLE t (v INT)",
    "CREATE PROCEDURE nested() CALL stage(1)",
    "CREATE PROCEDURE dynamic() EXECUTE IMMEDIATE 'CREATE TEMPORARY TABLE t (v INT)'",
    "CREATE PROCEDURE fails() BEGIN CREATE TEMPORARY TABLE t (v INT); SIGNAL SQLSTATE '45000'; END",
    "CREATE PROCEDURE `größe`() CREATE TEMPORARY TABLE t (v INT)",
    "CREATE FUNCTION makes() RETURNS INT BEGIN CREATE TEMPORARY TABLE t (v INT); RETURN 1; END",
    "CREATE TRIGGER shadows AFTER INSERT ON watched FOR EACH ROW CREATE TEMPORARY TABLE t (v INT)",
    "CREATE FUNCTION acquire() RETURNS INT NO SQL RETURN GET_LOCK('job', 0)",
    "CREATE PROCEDURE batch() BEGIN SET autocommit = 0; DELETE FROM watched WHERE 0; COMMIT; END",
    "CREATE PROCEDURE set_tenant(n INT) SET @tenant = n",
    "CREATE FUNCTION tenant() RETURNS INT NO SQL RETURN @tenant",
    "CREATE PROCEDURE answers() SET @answer = 42",
    "CREATE PROCEDURE moves() SET time_zone = '+09:00'",
    "CREATE PROCEDURE shortens() SET max_sort_length = 64",
    "CREATE PROCEDURE tidy(n INT) BEGIN SET n = 2, @n = 'TRUNCATE watched'; EXECUTE IMMEDIATE @n; END",
    "CREATE PROCEDURE cut_short() BEGIN SET foreign_key_checks = 0; DELETE FROM gone; SET foreign_key_checks = 1; END",
)
MAKING = (
    "CALL stage(1)", "call `kept` . `stage` (1)", "/* why */ CALL nested", "--\nCALL stage(1)", "CALL dynamic()",
    "EXECUTE IMMEDIATE 'CALL stage(1)'", "CALL `größe`()", "SELECT makes()", "INSERT INTO watched VALUES (1)",
)  # fmt: skip
SETTING = (
    "begin not atomic set time_zone = '+05:00'; end",
    "IF 1 THEN SET time_zone = '+05:00'; END IF",
    "execute immediate 'set time_zone=''+05:00'''",
    "execute immediate 'set @who=3'",
)


@pytest.fixture
def lab(real_lab):
    yield real_lab
    real_lab.nodes[0].sql("DROP DATABASE IF EXISTS kept")


def connect(lab):
    client = lab.client()
    client.sql("SET NAMES utf8mb4", "USE kept")
    return client


def findings(lab):
    found = json.loads(lab.run("doctor", "--format", "json").stdout)["findings"]
    return [(each["severity"], each["message"]) for each in found if each["code"] == "leaked-state"]


def is_free(lab):
    return lab.sql("SELECT SUM(ConnUsed) FROM stats_mysql_connection_pool") == [("0",)]


def stores_in_the_real_table(lab, value):
    with connect(lab) as other:
        other.sql(f"INSERT INTO t VALUES ({value})")
    return lab.nodes[0].sql("SET wsrep_sync_wait = 1", f"SELECT v FROM kept.t WHERE v = {value}") == [(str(value),)]


@pytest.mark.parametrize("way", ["setup", "the doctor", "a split"])
def test_what_a_program_leaves_stays_with_its_session(lab, way):
    lab.sql("DELETE FROM mysql_query_rules", *config.load_and_save(["MYSQL QUERY RULES"]))
    if way == "the doctor":
        done(lab, "setup", str(lab.nodes[0]))
    lab.nodes[0].sql("SET NAMES utf8mb4", *OBJECTS)
    assert [severity for severity, _ in findings(lab)] == ["warning"]
    if way == "the doctor":
        done(lab, "doctor", "--fix", "leaked-state")
    else:
        done(lab, "setup", str(lab.nodes[0]), *["--split", "--override", "split-unsafe"] * (way == "a split"))
    for value, statement in enumerate(MAKING):
        with connect(lab) as maker:
            maker.sql(statement)
            assert stores_in_the_real_table(lab, value), statement
            maker.sql("INSERT INTO t VALUES (-1)")
            assert maker.sql("SELECT v FROM t FOR UPDATE") == [("-1",)], statement
        assert stores_in_the_real_table(lab, 100 + value), statement
    with connect(lab) as maker:
        with pytest.raises(SqlError, match="1644"):
            maker.sql("CALL fails()")
        assert stores_in_the_real_table(lab, 200)
    with connect(lab) as maker:
        maker.sql("SELECT 1; FOR i IN 1..1 DO CALL stage(1); END FOR")
        assert stores_in_the_real_table(lab, 203)
    with connect(lab) as maker:
        maker.prepared("CALL stage(1)")
        assert stores_in_the_real_table(lab, 201)
    with connect(lab) as first, connect(lab) as second:
        assert (first.sql("SELECT acquire()"), second.sql("SELECT acquire()")) == ([("1",)], [("0",)])
    with connect(lab) as first, connect(lab) as second:
        first.sql("CALL answers()", "CALL moves()")
        assert second.sql("SELECT @answer, @@time_zone") == [(None, "SYSTEM")]
        assert first.sql("SELECT @answer, @@time_zone") == [("42", "+09:00")]
    with connect(lab) as first, connect(lab) as second:
        first.sql("CALL set_tenant(1)")
        second.sql("CALL set_tenant(2)")
        assert (first.sql("SELECT tenant()"), second.sql("SELECT tenant()")) == ([("1",)], [("2",)])
    with connect(lab) as first, connect(lab) as second:
        with pytest.raises(SqlError, match="1146"):
            first.sql("CALL cut_short()")
        first.sql("DO 1")
        assert second.sql("SELECT @@foreign_key_checks") == [("1",)]
    with connect(lab) as first, connect(lab) as second:
        first.sql("CALL shortens()")
        assert second.sql("SELECT @@max_sort_length") == [("1024",)]
    with connect(lab) as first:
        first.sql("CALL batch()")
        assert stores_in_the_real_table(lab, 202)
    for statement in SETTING:
        with connect(lab) as first, connect(lab) as second:
            first.sql(statement)
            assert second.sql("SELECT @@time_zone, @who") == [("SYSTEM", None)], statement
    with connect(lab) as first, connect(lab) as second:
        # The rule for drivers matches this too.
        asking = "SELECT acquire(), @@port > 0"
        lab.wait_until(lambda: first.sql(asking) == [("1", "1")])
        assert second.sql(asking) == [("0", "1")]
    with connect(lab) as harmless:
        harmless.sql("BEGIN NOT ATOMIC DECLARE n INT; SET n = 1; END", "EXECUTE IMMEDIATE 'DO 1'")
        harmless.sql("SELECT v AS acquire FROM t", "DELETE FROM t WHERE v = -5 AND v IN (SELECT v FROM watched)")
        harmless.sql("CALL tidy(1)", "SELECT * FROM watched", "UPDATE t SET v = v WHERE 'CALL stage(), makes()' = ''")
        lab.wait_until(lambda: is_free(lab))
    assert findings(lab) == []
    assert "already set up" in lab.run("setup", str(lab.nodes[0]), "--yes").stderr


def test_no_later_rule_takes_a_pin_away(lab):
    lab.sql("DELETE FROM mysql_query_rules", *config.load_and_save(["MYSQL QUERY RULES"]))
    lab.nodes[0].sql("SET NAMES utf8mb4", *OBJECTS)
    done(lab, "setup", str(lab.nodes[0]))
    with connect(lab) as maker:
        maker.sql("CALL stage(1)")
    for rule in (
        ("--match-digest", "^SELECT MAX", "--multiplex", 1),
        ("--match-digest", "^SET @", "--multiplex", 2),
        ("--match-digest", "^CALL", "--multiplex", 2),
        ("--match-digest", "^CALL", "--rule-id=-50", "--apply", 1),
    ):
        result = lab.run("rule", "add", *rule, "--yes")
        assert (result.returncode, "connection-state" in result.stderr) == (3, True), rule
    done(lab, "rule", "add", "--match-digest", "^SELECT @@version", "--multiplex", 2)
    done(lab, "rule", "reroute", digest_of(lab, "CALL stage"), 100)
    with connect(lab) as maker:
        maker.sql("CALL stage(1)")
        assert stores_in_the_real_table(lab, 1)


MANY_STATEMENTS = "SET n = 1; INSERT INTO t VALUES (n, 'x'); -- why\n" * 5000
LATER = (
    "CREATE FUNCTION makes() RETURNS INT BEGIN CREATE TEMPORARY TABLE t (v INT); RETURN 1; END",
    "/*!50003 CREATE*/ /*!50017 DEFINER=CURRENT_USER()*/ /*!50003 TRIGGER shadows AFTER INSERT ON watched "
    "FOR EACH ROW CREATE TEMPORARY TABLE t (v INT) */",
    "-- a deploy\ncreate or replace procedure `moves`() set time_zone = '+09:00'",
    "CREATE VIEW locked AS SELECT GET_LOCK('job', 0) AS got",
    "EXECUTE IMMEDIATE 'CREATE PROCEDURE answers() SET @answer = 42'",
    "CREATE PROCEDURE shares(n INT) BEGIN SET @who = n; INSERT INTO watched VALUES (@who); END",
    "CREATE PROCEDURE runs(text TEXT) EXECUTE IMMEDIATE text",
    "CREATE PROCEDURE shortens() SET max_sort_length = 64",
    "CREATE PROCEDURE theirs(n INT) SET time_zone = (SELECT time_zone FROM people WHERE id = n)",
    "CREATE PROCEDURE two(text TEXT) BEGIN EXECUTE IMMEDIATE 'TRUNCATE t'; EXECUTE IMMEDIATE text; END",
    "CREATE PROCEDURE given(text TEXT) BEGIN SET @s = IFNULL(text, 'SELECT 1'); EXECUTE IMMEDIATE @s; END",
    f"CREATE PROCEDURE own(n INT, old INT) BEGIN SET old = 1; {MANY_STATEMENTS} SET autocommit = 0; END",
    f"CREATE PROCEDURE last(n INT) BEGIN EXECUTE IMMEDIATE 'TRUNCATE t'; {MANY_STATEMENTS} EXECUTE IMMEDIATE n; END",
    f"CREATE PROCEDURE vast(n INT) BEGIN {MANY_STATEMENTS} SET autocommit = 0; END",
)
HARMLESS = (
    "CREATE PROCEDURE tidy() BEGIN SET @s = 'SELECT 1'; PREPARE s FROM @s; EXECUTE s; END",
    "CREATE PROCEDURE changes(zone TEXT) UPDATE people SET name = 'a', time_zone = zone",
    f"CREATE PROCEDURE large(n INT) BEGIN {MANY_STATEMENTS} SET n = CONCAT({'(1), ' * 50_000} 2); END",
    f"CREATE VIEW wide AS SELECT v FROM t WHERE {'v > 1 OR ' * 20_000} v > 2",
    "CREATE PROCEDURE named(OUT server_id INT) BEGIN DECLARE time_zone TEXT; SET server_id = 1, time_zone = 2; END",
    "CREATE PROCEDURE typed(identity UUID) SET identity = UUID()",
    f"CREATE PROCEDURE builds(n INT) BEGIN {MANY_STATEMENTS} EXECUTE IMMEDIATE CONCAT('SELECT ', n); END",
    "CREATE TABLE pages (view TEXT, time_zone TEXT)",
    "INSERT INTO pages (view) VALUES ('; CREATE PROCEDURE p() DO GET_LOCK(1, 1)')",
    "SELECT view, GET_LOCK('page', 0) FROM pages",
)


@pytest.mark.parametrize("options", [[], ["--split"]])
def test_a_program_that_is_deployed_later_fails_until_it_has_its_rule(lab, options):
    lab.sql("DELETE FROM mysql_query_rules", *config.load_and_save(["MYSQL QUERY RULES"]))
    done(lab, "setup", str(lab.nodes[0]), *options)
    lab.nodes[0].sql(*OBJECTS[:5])
    for statement in LATER:
        with connect(lab) as deploy, pytest.raises(SqlError, match="doctor --fix"):
            deploy.sql(statement)
    with connect(lab) as deploy:
        deploy.sql(*HARMLESS)
    # These are more than the rule can name, and ProxySQL must still be able to compile it.
    many = (f"CREATE PROCEDURE with_a_long_name_for_the_monthly_report_{n}() SET autocommit = 0" for n in range(600))
    lab.nodes[0].sql("USE kept", OBJECTS[5], *many)
    status = lab.run("status", "--check")
    assert (status.returncode, "doctor --fix leaked-state" in " ".join(status.stdout.split())) == (1, True)
    done(lab, "doctor", "--fix", "leaked-state")
    assert lab.run("status", "--check").returncode == 0
    with connect(lab) as deploy:
        deploy.sql("DROP PROCEDURE stage", OBJECTS[5], "CALL stage(1)")
        assert stores_in_the_real_table(lab, 1)
        with pytest.raises(SqlError, match="doctor --fix leaked-state"):
            deploy.sql(OBJECTS[6])


def test_every_setting_of_the_server_is_known_without_the_word_session(lab):
    asked = "SELECT variable_name FROM information_schema.system_variables WHERE variable_scope <> 'GLOBAL'"
    names = [name for (name,) in lab.nodes[0].sql(f"{asked} AND read_only = 'NO'")]
    unknown = {name for name in names if not state_made_by(f"SET {name} = 3")}
    # Some of the names can be set only globally, though each session has its own copy.
    for name in unknown - {"SQL_MODE", "MAX_SP_RECURSION_DEPTH"}:
        with pytest.raises(SqlError, match=r"1621|1238"):
            lab.nodes[0].sql(f"SET {name} = @@{name}")
    assert len(names) > 150


def test_a_trigger_cannot_move_away_from_its_rule_however_many_there_are(lab):
    lab.sql("DELETE FROM mysql_query_rules", *config.load_and_save(["MYSQL QUERY RULES"]))
    views = (f"CREATE VIEW with_a_long_name_for_the_monthly_report_{n} AS SELECT GET_LOCK('a', 0)" for n in range(300))
    lab.nodes[0].sql("SET NAMES utf8mb4", *OBJECTS, *views)
    done(lab, "setup", str(lab.nodes[0]))
    with connect(lab) as deploy:
        for statement in ("RENAME TABLE watched TO unwatched", "ALTER TABLE watched RENAME unwatched"):
            with pytest.raises(SqlError, match="doctor --fix leaked-state"):
                deploy.sql(statement)
        deploy.sql("RENAME TABLE t TO u")


@pytest.mark.parametrize("way", ["setup", "the doctor"])
def test_a_role_ends_with_its_client(lab, way):
    def role_of_the_next_client():
        with lab.client() as first:
            first.sql("SET ROLE manager")
            [(connection,)] = first.sql("SELECT CONNECTION_ID()")
        is_open = f"SELECT 1 FROM information_schema.processlist WHERE id = {connection}"
        is_pooled = "SELECT SUM(ConnFree) > 0 AND SUM(ConnUsed) = 0 FROM stats_mysql_connection_pool"
        lab.wait_until(lambda: not lab.nodes[0].sql(is_open) or lab.sql(is_pooled) == [("1",)])
        with lab.client() as second:
            return second.sql("SELECT CURRENT_ROLE()")[0][0]

    lab.sql("DELETE FROM mysql_query_rules", *config.load_and_save(["MYSQL QUERY RULES"]))
    lab.nodes[0].sql("CREATE OR REPLACE ROLE manager", "GRANT manager TO app")
    if way == "the doctor":
        lab.wait_until(lambda: role_of_the_next_client() == "manager")
        assert "keeps the role" in str(findings(lab))
        done(lab, "doctor", "--fix", "leaked-state")
        done(lab, "set", "mysql-connection_max_age_ms", "1000")
        lab.wait_until(lambda: role_of_the_next_client() is None)
        done(lab, "undo")
    else:
        done(lab, "setup", str(lab.nodes[0]))
    assert [role_of_the_next_client() for _ in range(5)] == [None] * 5
    assert findings(lab) == []
    lab.nodes[0].sql("DROP ROLE manager")
