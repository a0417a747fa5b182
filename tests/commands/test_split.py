"""The read/write split, judged by what clients get from a real ProxySQL and real nodes."""

import itertools
import json
import time

import pytest

from proxydeck.settings.values import Login
from tests.actions.split_definitions import EXISTING, HARMLESS, NEED_THE_WRITER
from tests.commands.test_applications import repeating
from tests.commands.test_configuring import SECRETS, done
from tests.commands.test_on_call import digest_of
from tests.lab import APP, READER, Client, SqlError, config

SHOP = Login("shop", APP.password)
OBJECTS = (
    f"CREATE USER shop IDENTIFIED BY '{SHOP.password}'",
    "GRANT ALL ON split.* TO shop, app",
    "CREATE FUNCTION node() RETURNS TEXT NO SQL RETURN @@wsrep_node_name",
    "CREATE VIEW who AS SELECT node() AS name",
    "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v INT)",
    "CREATE FUNCTION writes() RETURNS INT BEGIN INSERT INTO t (v) VALUES (0); RETURN 1; END",
    "CREATE SEQUENCE s INCREMENT BY 0",
    # With no key, the other nodes scan the table once for each row that the writer has changed. That makes them lag.
    "CREATE TABLE slow AS SELECT seq, 0 AS n FROM seq_1_to_500",
)
FOR_READERS = (
    "SELECT name FROM who",
    f"SELECT name FROM who WHERE {'LENGTH(name) > 0 AND ' * 700} 1",
    "select /* why */ lower(w.name)\nfrom who w where 'a@b.c' not in ('x(', 'y') and exists (select count(*) from t)",
)
FOR_THE_WRITER = (
    *(
        f"SELECT name, {what} FROM who"
        for what in (
            "@v := 7", "@@sql_mode", "ROW_COUNT()", "LAST_INSERT_ID()", "CONNECTION_ID()",
            "GET_LOCK('a', 0)", "IS_FREE_LOCK('a')", "IS_USED_LOCK('a')", "RELEASE_ALL_LOCKS()", "NEXTVAL(s)",
            "LASTVAL(s)", "NEXT VALUE FOR s", "PREVIOUS VALUE FOR s", "writes()", "`writes`()", "split . writes/**/()",
            "1 /*!, writes() */", "1 /*M!, writes() */", "(SELECT COUNT(*) FROM information_schema.processlist)",
        )
    ),
    *(
        f"SELECT name FROM who, slow WHERE seq = 1 {clause}"
        for clause in ("FOR UPDATE", "for\n\tupdate skip locked", "Lock In\r\nShare Mode", "FOR/**/UPDATE WAIT 1")
    ),
    "SELECT name FROM who, slow WHERE seq = 1 --\nFOR UPDATE",
    "SELECT name --\n, writes()\nFROM who",
    f"SELECT name FROM who WHERE {'name IS NOT NULL AND ' * 4000} writes()",
    "SELECT SQL_CALC_FOUND_ROWS name FROM who",
)  # fmt: skip


@pytest.fixture
def lab(real_lab):
    """The lab's own split, which sends every SELECT but FOR UPDATE to the readers, and a second user."""
    real_lab.nodes[0].sql("CREATE DATABASE split", "USE split", *OBJECTS)
    for node in real_lab.nodes:
        node.sql("SET wsrep_sync_wait = 1", "SELECT * FROM split.slow")
    real_lab.sql(
        f"INSERT INTO mysql_users (username, password, default_hostgroup) VALUES ('shop', '{SHOP.password}', 100)",
        "UPDATE mysql_query_rules SET username = NULL",
        *config.load_and_save(["MYSQL USERS", "MYSQL QUERY RULES"]),
    )
    yield real_lab
    real_lab.nodes[0].sql("DROP DATABASE split", "DROP USER shop", "REVOKE ALL ON split.* FROM app")


def connect(lab, login=APP):
    return Client(lab.proxy.client_address, login, "split")


def missed_writes(lab, *more_habits):
    """Clients come and go, with different users and settings. Each of them gives ProxySQL a reason to recycle."""
    habits = (
        ["SET time_zone = '+01:00'"],
        ["SET autocommit = 0"],
        ["SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "SELECT 1 FROM who", "SELECT 1/0 FROM who"],
        ["SELECT SQL_CALC_FOUND_ROWS 1"],
        *more_habits,
    )
    missed = 0
    for login, habit in itertools.product((APP, SHOP, APP), habits):
        with connect(lab, login) as client:
            client.sql(*habit, "UPDATE slow SET n = n + 1", "COMMIT")
            read = client.prepared if login is SHOP else client.sql
            [(seen,)] = read("SELECT MIN(n) FROM slow")
        missed += [(str(seen),)] != lab.nodes[0].sql("SELECT MIN(n) FROM split.slow")
    return missed


def findings(lab):
    return {each["code"] for each in json.loads(lab.run("doctor", "--format", "json").stdout)["findings"]}


def test_the_fix_makes_an_existing_split_read_its_own_writes(lab):
    # The usual advice is not enough, because MariaDB stops waiting on a connection that ProxySQL has recycled.
    lab.sql(
        "INSERT INTO mysql_hostgroup_attributes (hostgroup_id, init_connect) VALUES (101, 'SET wsrep_sync_wait=1')",
        "LOAD MYSQL SERVERS TO RUNTIME",
    )
    lab.wait_until(lambda: len(lab.writers()) == 1 and lab.proxy.online(READER))
    lab.wait_until(lambda: missed_writes(lab))
    assert "stale-reads" in findings(lab)

    done(lab, "doctor", "--fix", "stale-reads")
    assert missed_writes(lab, ["SET CHARACTER SET utf8"], ["/*!40101 set charset latin1 */"], []) == 0
    assert "stale-reads" not in findings(lab)
    assert connect(lab).sql("SELECT name FROM who") != [("db1",)]


def test_only_harmless_statements_reach_a_reader(lab):
    lab.empty()
    done(lab, "setup", lab.nodes[0], "--split", env=SECRETS)
    done(lab, "user", "add", APP.user, env=SECRETS)
    for statement, protocol in itertools.product((*FOR_READERS, *FOR_THE_WRITER), ("sql", "prepared")):
        with connect(lab) as client:
            node = getattr(client, protocol)(statement)[0][0]
            assert (node == "db1") == (statement in FOR_THE_WRITER), (statement[:80], protocol)

    with connect(lab) as client:
        client.sql("SELECT 7 INTO @v", "SELECT name FROM who", "INSERT INTO t (v) VALUES (@v)")
        assert client.sql(f"SELECT v FROM t WHERE id = {client.insert_id}") == [("7",)]
    with connect(lab) as client:
        client.sql("SET autocommit = 0")
        client.prepared("/* why */ SELECT name FROM who")
        assert client.sql("INSERT INTO t (v) VALUES (1)", "SELECT name FROM who") == [("db1",)]

    # A temporary table may have the name of a real one. The session still meets the rules that are added later.
    with connect(lab) as client:
        assert client.sql("CREATE TEMPORARY TABLE t AS SELECT 5 AS v", "SELECT v FROM t") == [("5",)]
        [(digest,)] = lab.sql("SELECT digest FROM stats_mysql_query_digest WHERE digest_text = 'SELECT v FROM t'")
        done(lab, "rule", "block", digest)
        with pytest.raises(SqlError, match="1148"):
            client.sql("SELECT v FROM t")


@pytest.mark.parametrize("way", ["a split", "setup", "the doctor"])
def test_a_temporary_table_stays_with_its_session_however_it_is_spelled(lab, way):
    def is_reported():
        return "leaked-state" in lab.run("doctor", "--format", "json").stdout

    if way == "a split":
        done(lab, "doctor", "--fix", "stale-reads")
    else:
        lab.sql("DELETE FROM mysql_query_rules", *config.load_and_save(["MYSQL QUERY RULES"]))
    if way == "setup":
        done(lab, "setup", str(lab.nodes[0]))
    if way == "the doctor":
        with connect(lab) as maker:
            maker.sql("CREATE TEMPORARY TABLE known (v INT)")
            assert not is_reported()
        with connect(lab) as maker:
            maker.sql("CREATE OR REPLACE TEMPORARY TABLE overlooked (v INT)")
        assert is_reported()
        done(lab, "doctor", "--fix", "leaked-state")
    spellings = [
        "create or replace temporary table t (v INT)",
        "CREATE /*M!100100 TEMPORARY */ TABLE t (v INT)",
        "/* why */ -- and how\n CREATE\nOR REPLACE /*!32302 TEMPORARY*/ TABLE t (v INT)",
        "/*M!100100 CREATE OR REPLACE */ TEMPORARY TABLE t (v INT)",
        "--\n-- note\n--\nCREATE TEMPORARY TABLE t (v INT)",
        "--\nCREATE TEMPORARY TABLE t (\nv INT)",
        "BEGIN NOT ATOMIC CREATE TEMPORARY TABLE t (v INT); END",
        "IF 1 THEN CREATE TEMPORARY TABLE t (v INT); END IF",
        "EXECUTE IMMEDIATE 'CREATE TEMPORARY TABLE t (v INT)'",
    ]
    for value, create in enumerate(spellings * 2):
        with connect(lab) as maker:
            maker.sql(*["SELECT 1 INTO @state"] * (value >= len(spellings) and value % 2))
            maker.sql(create, "INSERT INTO t (v) VALUES (-1)")
            assert maker.sql("SELECT v FROM t") == [("-1",)], create
        with connect(lab) as other:
            other.sql(f"INSERT INTO t (v) VALUES ({1000 + value})")
            assert other.sql(f"SELECT COUNT(*) FROM t WHERE v = {1000 + value}") == [("1",)], create
    assert not is_reported()
    with connect(lab) as author:
        author.sql("INSERT INTO t (v) VALUES (LENGTH('First, CREATE TEMPORARY TABLE t'))", *["DO 1"] * 6)
        assert lab.sql("SELECT SUM(ConnUsed) FROM stats_mysql_connection_pool") == [("0",)]


def test_a_table_that_is_created_later_gets_an_engine_whose_rows_reach_the_readers(lab):
    done(lab, "doctor", "--fix", "stale-reads")
    columns = ", ".join(f"c{number} INT COMMENT 'one of many'" for number in range(300))
    statements = (
        "CREATE /* installer */ TABLE a (v TEXT) ENGINE = MyISAM DEFAULT CHARSET = utf8mb4",
        "create table b (v VARCHAR(99) COMMENT 'ENGINE=MyISAM')engine memory comment 'a cache'",
        f"CREATE TABLE c (v TEXT, {columns}) ENGINE=Aria DEFAULT CHARSET=utf8 PAGE_CHECKSUM=1",
        "CREATE TABLE d (v TEXT) DEFAULT CHARSET=utf8 ENGINE MyISAM",
    )
    with connect(lab) as client:
        # After the lock the session stays on the writer, and meets other rules.
        client.sql(statements[0], "DO GET_LOCK('migration', 0)", *statements[1:])
        client.sql("CREATE TABLE e AS SELECT 'ENGINE=MyISAM' AS v /* it's a copy */")
    with connect(lab) as client:
        for table in "abcd":
            client.sql(f"INSERT INTO {table} (v) VALUES ('ENGINE=MyISAM')")
        for table in "abcde":
            [(node, value)] = client.sql(f"SELECT name, v FROM who, {table}")
            assert (node != "db1", value) == (True, "ENGINE=MyISAM")


SETTING_A = (
    "SET @a = 7",
    "set @b := DATE_ADD(NOW(), INTERVAL 1 DAY), @`a`=7;",
    "/*!40101 SET @a = 3 + 4 */",
    "SET @'b' = ',', @a = (SELECT COUNT(*) + LENGTH(CONCAT('x', UPPER('y'))) FROM slow WHERE seq IN (1, 2, 3, 4, 5))",
)


def test_a_user_variable_stays_with_its_session_whose_prepared_reads_go_on(lab):
    """ProxySQL by itself fails such a read, and damages its own memory in doing so."""
    lab.nodes[0].sql("CREATE FUNCTION split.a() RETURNS INT NO SQL RETURN @a")
    done(lab, "doctor", "--fix", "stale-reads")
    for setting in SETTING_A:
        with connect(lab) as client, connect(lab) as other:
            read = client.prepare("SELECT name FROM who")
            assert read() != [("db1",)]
            client.sql(setting)
            assert read() == [("db1",)]
            assert other.sql("SELECT @a") == [(None,)]
            assert client.sql("INSERT INTO t (v) VALUES (@a)", "SELECT DISTINCT v, @a FROM t") == [("7", "7")]
        with connect(lab) as later:
            assert later.sql("SELECT @a") == [(None,)]
    lab.nodes[0].sql("CREATE VIEW split.made_on_a_node AS SELECT split.a()")
    with connect(lab) as client:
        assert client.sql("SET @a = 7", "SELECT * FROM made_on_a_node") == [("7",)]
    for unseen in ("CREATE VIEW mine AS SELECT a()", "CREATE FUNCTION b() RETURNS INT NO SQL RETURN @b"):
        with connect(lab) as client, pytest.raises(SqlError, match="1148"):
            client.sql(unseen)
    refused = lab.run("rule", "reroute", digest_of(lab, "SELECT DISTINCT v"), 101, "--yes")
    assert (refused.returncode, "variables are not there" in " ".join(refused.stderr.split())) == (3, True)
    with connect(lab) as client:
        client.sql("BEGIN NOT ATOMIC SET time_zone = '+05:00'; END")
        assert client.sql("SELECT FROM_UNIXTIME(60) FROM who") == [("1970-01-01 05:01:00",)]


def test_what_cannot_be_made_right_is_refused_or_fails_loudly(lab):
    lab.sql("DELETE FROM mysql_query_rules", "LOAD MYSQL QUERY RULES TO RUNTIME")
    with connect(lab) as client:
        client.sql("CREATE FUNCTION makes() RETURNS INT BEGIN CREATE TEMPORARY TABLE x (a INT); RETURN 1; END")
        client.sql("SET CHARSET utf8", "SET @a = 1")
    refused = lab.run("setup", lab.nodes[0], "--split", "--yes")
    assert refused.returncode == 3
    for evidence in ("function split.makes", "SET @a", "SET CHARSET"):
        assert evidence in " ".join(refused.stderr.split())

    done(lab, "setup", lab.nodes[0], "--split", "--override", "split-unsafe")
    with connect(lab) as client:
        assert error_of(client, "SET NAMES latin1, div_precision_increment = 8") == 1148

    # The rules learn of a view that writes, and of what is made on a node, through the doctor.
    with connect(lab) as client:
        lab.nodes[0].sql("CREATE TABLE split.own (v INT) ENGINE=MyISAM")
        client.sql("CREATE VIEW hides AS SELECT writes()", "INSERT INTO own VALUES (3)")
        with pytest.raises(SqlError, match="1792"):
            client.sql("SELECT * FROM hides")
        assert "stale-reads" in findings(lab)
        status = lab.run("status", "--check")
        assert status.returncode == 1 and "Reads of hides, own go to the readers" in " ".join(status.stdout.split())
        done(lab, "doctor", "--fix", "stale-reads")
        assert lab.run("status", "--check").returncode == 0
        assert (client.sql("SELECT * FROM hides"), client.sql("SELECT v FROM `own`")) == ([("1",)], [("3",)])
        assert client.sql("SELECT name FROM who") != [("db1",)]
        assert error_of(client, "CREATE TABLE twin LIKE own") == 1148
        client.sql("DROP TABLE own", "CREATE TABLE `own` (v INT) ENGINE=MyISAM ROW_FORMAT=FIXED")


def error_of(client, statement):
    try:
        client.sql(statement)
    except SqlError as error:
        return error.errno
    return None


def test_no_client_can_make_what_only_the_writer_could_answer_for(lab):
    lab.nodes[0].sql("USE split", *EXISTING)
    done(lab, "doctor", "--fix", "stale-reads")
    # After the lock the session stays on the writer, and begins at other rules.
    for habit in ("DO 1", "DO GET_LOCK('migration', 0)"):
        with connect(lab) as client:
            client.sql(habit)
            assert [each for each in NEED_THE_WRITER if error_of(client, each) != 1148] == []
    with connect(lab) as client:
        assert [(each, error) for each in HARMLESS if (error := error_of(client, each))] == []
        assert client.sql("INSERT INTO 日志 VALUES (1)", "SELECT name FROM who, 日志") == [("db1",)]
    assert connect(lab).sql("SELECT name FROM who WHERE 1 = 1") != [("db1",)]

    with connect(lab) as client:
        client.sql("ALTER TABLE old ENGINE=InnoDB")
        done(lab, "doctor", "--fix", "stale-reads")
        assert error_of(client, "RENAME TABLE old TO oldest") is None
    assert "stale-reads" not in findings(lab)


def test_a_user_without_a_split_cannot_make_such_a_table_either(lab):
    lab.sql("UPDATE mysql_query_rules SET username = 'app'", *config.load_and_save(["MYSQL QUERY RULES"]))
    done(lab, "doctor", "--fix", "stale-reads")
    with connect(lab, SHOP) as client:
        assert client.sql("SELECT name FROM who") == [("db1",)]
        assert client.sql("SELECT @@warning_count") == [("0",)]
        assert error_of(client, "ALTER TABLE t ENGINE=MyISAM") == 1148
    assert "stale-reads" not in findings(lab)


def test_nor_can_a_user_who_is_added_by_hand_later(lab):
    lab.sql("UPDATE mysql_query_rules SET username = 'app'", *config.load_and_save(["MYSQL QUERY RULES"]))
    lab.sql(f"UPDATE mysql_users SET username = 'was' WHERE username = '{SHOP.user}'", "LOAD MYSQL USERS TO RUNTIME")
    done(lab, "doctor", "--fix", "stale-reads")
    lab.sql(f"UPDATE mysql_users SET username = '{SHOP.user}' WHERE username = 'was'", "LOAD MYSQL USERS TO RUNTIME")
    with connect(lab, SHOP) as client:
        assert error_of(client, "ALTER TABLE t ENGINE=MyISAM") == 1148
    assert "stale-reads" not in findings(lab)


def test_the_warnings_of_a_reader_are_counted_rightly_or_not_at_all(lab):
    done(lab, "doctor", "--fix", "stale-reads")
    warns = "SELECT name, CAST('x' AS SIGNED) FROM who"
    with connect(lab) as client:
        assert client.sql(warns) != [("db1", "0")]
        assert len(client.sql("SHOW WARNINGS")) == 1
        for count in ("SELECT @@warning_count", "SELECT @@SESSION.error_count"):
            client.sql(warns)
            assert error_of(client, count) == 1148


def test_a_search_for_the_last_row_with_is_null_stays_on_the_writer(lab):
    done(lab, "doctor", "--fix", "stale-reads")
    assert connect(lab).sql("SELECT name FROM who WHERE name IS NULL OR name > 0 OR 1") != [("db1",)]
    with connect(lab) as client:
        client.sql("SET sql_auto_is_null = 1", "INSERT INTO t (v) VALUES (7)")
        assert client.sql("SELECT v FROM t WHERE id IS NULL") == [("7",)]


def test_a_count_of_rows_is_right_or_fails_and_none_fails_during_the_fix(lab):
    lab.sql(
        "UPDATE mysql_query_rules SET match_digest = '^SELECT (?!SQL_CALC|FOUND)' WHERE destination_hostgroup = 101"
    )
    lab.sql("LOAD MYSQL QUERY RULES TO RUNTIME")

    def count(_):
        with connect(lab) as client:
            client.sql("SELECT SQL_CALC_FOUND_ROWS seq FROM slow LIMIT 1")
            time.sleep(0.2)
            return client.sql("SELECT FOUND_ROWS()")[0][0]

    with repeating(lab, count, clients=3) as results:
        done(lab, "doctor", "--fix", "stale-reads")
    assert (set(results), count(None)) == ({"500"}, "500")
    with connect(lab) as client:
        client.sql("SELECT seq FROM slow")
        assert error_of(client, "SELECT FOUND_ROWS ()") == 1148


def test_a_session_that_stayed_on_the_writer_still_meets_the_rules_after_an_undo(lab):
    lab.sql("INSERT INTO mysql_query_rules (rule_id, active, match_digest, error_msg) VALUES (9, 1, '^DELETE', 'no')")
    lab.sql("LOAD MYSQL QUERY RULES TO RUNTIME")
    done(lab, "doctor", "--fix", "stale-reads")
    with connect(lab) as client:
        client.sql("CREATE TEMPORARY TABLE mine (v INT)")
        done(lab, "undo")
        assert error_of(client, "DELETE FROM mine") == 1148
        [(way_back,), _] = lab.sql("SELECT rule_id FROM mysql_query_rules WHERE rule_id < 0")
        assert "split-unsafe" in lab.run("rule", "remove", "--yes", "--", way_back).stderr
