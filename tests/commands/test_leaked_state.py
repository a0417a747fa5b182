"""What a stored program leaves on a connection stays with its session, on a real ProxySQL and real nodes."""

import json

import pytest

from tests.commands.test_configuring import done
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
    "CREATE PROCEDURE tidy() BEGIN CREATE TEMPORARY TABLE x (v INT); SET @n = 1; DO @n; DROP TABLE x; END",
)
MAKING = (
    "CALL stage(1)", "call `kept` . `stage` (1)", "/* why */ CALL nested", "--\nCALL stage(1)", "CALL dynamic()",
    "EXECUTE IMMEDIATE 'CALL stage(1)'", "CALL `größe`()", "SELECT makes()", "INSERT INTO watched VALUES (1)",
)  # fmt: skip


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
    with connect(lab) as first:
        first.sql("CALL batch()")
        assert stores_in_the_real_table(lab, 202)
    with connect(lab) as harmless:
        harmless.sql("SELECT v AS acquire FROM t", "DELETE FROM t WHERE v = -5 AND v IN (SELECT v FROM watched)")
        harmless.sql("CALL tidy()", "SELECT * FROM watched", "UPDATE t SET v = v WHERE 'CALL stage(), makes()' = ''")
        lab.wait_until(lambda: is_free(lab))
    assert findings(lab) == []
    assert "already set up" in lab.run("setup", str(lab.nodes[0]), "--yes").stderr
