"""`set`, `user`, `rule` and `rules --explain` as installed commands, against a real ProxySQL and its clients."""

import json
from contextlib import closing, suppress

import pytest

from proxydeck.model import quoting
from proxydeck.rules.digest_text import digest_text
from proxydeck.settings.values import Login
from tests.lab import APP, BACKUP, MONITOR, READER, WRITER, Client, Lab, SqlError
from tests.lab.proxy import proxysql_binary

SHOP = Login("shop", "pw-it's-marlin-3")
LOAD_RULES = "LOAD MYSQL QUERY RULES TO RUNTIME"


def act(lab, *arguments, code=0, **options):
    result = lab.run(*arguments, "--yes", "--format", "json", **options)
    assert result.returncode == code, result.stderr
    assert "pw-" not in result.stdout + result.stderr
    return json.loads(result.stdout)


def guards(lab, *arguments, **options):
    return {guard["name"] for guard in act(lab, *arguments, code=3, **options)["guards"]}


@pytest.fixture
def shop(real_lab):
    node = real_lab.nodes[0]
    node.sql("CREATE OR REPLACE USER shop IDENTIFIED BY 'pw-it''s-marlin-3'")
    real_lab.wait_until(lambda: all(n.sql("SELECT 1 FROM mysql.user WHERE user = 'shop'") for n in real_lab.nodes))
    yield
    node.sql("DROP USER shop")


def test_edits_fail_no_transaction(real_lab):
    lab = real_lab
    lab.add_proxy()
    with lab.traffic() as traffic:
        act(lab, "set", "max_connections", "200", "--node", "db1")
        act(lab, "set", "comment", "rack 'B'", "--node", "db2", "--hostgroup", READER)
        assert guards(lab, "set", "max_connections", "0", "--node", "db1") == {"last-writer"}
        act(lab, "user", "set", APP.user, "--max-connections", "500")
        plan = act(
            lab, "rule", "add", "--match-digest", "^SELECT", "--destination-hostgroup", WRITER, "--apply=1", "--first"
        )
        assert any("hostgroup 101 -> hostgroup 100" in note for note in plan["notes"])
        act(lab, "undo")
        assert guards(lab, "rule", "disable", "1") == {"wrong-hostgroup"}
        act(lab, "rule", "set", "2", "--query-timeout", "9000", "--null", "username")
        act(lab, "rule", "move", "2", "20")
    assert (traffic.result.failed_writes, traffic.result.failed_reads, traffic.result.writers) == ([], [], ["db1"])
    for proxy in lab.proxies:
        limits = proxy.sql("SELECT DISTINCT max_connections, comment FROM runtime_mysql_servers ORDER BY 1, 2")
        assert limits == [("200", ""), ("1000", ""), ("1000", "rack 'B'")]
        rules = proxy.sql("SELECT rule_id, username, timeout FROM runtime_mysql_query_rules WHERE rule_id > 0")
        assert rules == [("1", APP.user, None), ("20", None, "9000")]


def test_a_users_life(real_lab, shop):
    lab, address = real_lab, real_lab.proxy.client_address
    assert guards(lab, "user", "add", "shop", "--app-password=pw-wrong") == {"app-login"}
    act(lab, "user", "add", "shop", input=f"{SHOP.password}\n")
    act(lab, "undo")
    with pytest.raises(SqlError, match="Access denied"):
        Client(address, SHOP)
    act(lab, "user", "add", "shop", env={"PROXYDECK_APP_PASSWORD": SHOP.password})
    lab.sql("SAVE MYSQL USERS FROM RUNTIME")
    act(lab, "user", "set", "shop", "--comment", "two rows")
    act(lab, "undo")
    assert lab.sql("SELECT comment FROM mysql_users WHERE username = 'shop'") == [("",), ("",)]

    [(hashed,)] = lab.nodes[0].sql("SELECT PASSWORD('pw-new')")
    lab.nodes[0].sql("ALTER USER shop IDENTIFIED BY 'pw-new'")
    assert any("is a hash" in note for note in act(lab, "user", "password", "shop", input=hashed)["notes"])
    assert "old password" in act(lab, "undo", code=2)["error"]["message"]
    with Client(address, Login("shop", "pw-new")) as client:
        assert client.sql("SELECT CURRENT_USER()") == [("shop@%",)]
        assert guards(lab, "user", "remove", "shop") == {"user-in-use"}
        act(lab, "user", "remove", "shop", "--override", "user-in-use")
        assert client.sql("SELECT 1") == [("1",)]
        with pytest.raises(SqlError, match="Access denied"):
            Client(address, Login("shop", "pw-new"))


RULES = [
    {"match_digest": "(", "destination_hostgroup": BACKUP, "apply": 1},
    {"username": "other", "destination_hostgroup": BACKUP, "apply": 1},
    {"match_pattern": "'old(\\d)'", "replace_pattern": "'new\\1'", "re_modifiers": "GLOBAL"},
    {"match_pattern": "new1.*new2", "flagOUT": 5, "destination_hostgroup": BACKUP},
    {"flagIN": 5, "match_digest": "^SELECT[[:space:]]", "negate_match_pattern": 1, "error_msg": "no", "apply": 1},
    {"flagIN": 5, "schemaname": "app", "match_digest": r"\Q?,?\E AS", "destination_hostgroup": READER, "apply": 1},
    {"match_digest": "^select.*upper", "re_modifiers": "", "destination_hostgroup": BACKUP, "apply": 1},
    {"client_addr": "127.%", "match_digest": "LOWER", "destination_hostgroup": READER},
    {"match_digest": "LENGTH", "destination_hostgroup": BACKUP, "flagOUT": 9},
    {"match_digest": "^DO", "OK_msg": "fine", "error_msg": "never shown"},
    {"match_digest": "nothing", "apply": 0},
]
STATEMENTS = [
    "SELECT 'old1', 'old2' AS b",
    "SELECT 'old1' AS a, 'old2'",
    "DO 'old1', 'old2'",
    "SELECT 'OLD1', 'OLD2' AS b",
    "select upper('a')",
    "SELECT UPPER('a')",
    "SELECT LOWER('a')",
    "SELECT LENGTH('a')",
    "/* hostgroup=102 */ SELECT LOWER('a')",
    "DO 1",
]


def what_happens(lab, client, sql):
    """The statement's fate in the words of --explain, and its rows."""
    lab.sql("SELECT 1 FROM stats_mysql_query_digest_reset")
    try:
        rows = client.sql(sql)
    except SqlError as error:
        return f"the error {error.msg!r}", None
    if not client.columns:
        return "an OK from ProxySQL itself", None
    counted = lab.wait_until(lambda: lab.sql("SELECT hostgroup FROM stats_mysql_query_digest"))
    return f"hostgroup {counted[0][0]}", rows


@pytest.mark.parametrize("last_applies", [0, 1])
def test_explain_agrees_with_proxysql(real_lab, last_applies):
    lab = real_lab
    rules = [*RULES[:-1], {**RULES[-1], "apply": last_applies}]
    lab.sql(
        "DELETE FROM mysql_query_rules",
        *(quoting.insert("mysql_query_rules", [{"rule_id": n, "active": 1, **r}]) for n, r in enumerate(rules, 1)),
        f"INSERT INTO mysql_query_rules_fast_routing VALUES ('', 'app', 9, {READER}, '')",
        LOAD_RULES,
    )
    outcomes = set()
    with Client(lab.proxy.client_address, APP, "app") as client:
        for sql in STATEMENTS:
            result = lab.run("rules", "--explain", sql, "--schema=app", "--client-addr=127.0.0.1", "--format=json")
            [explained] = json.loads(result.stdout)["explained"]
            outcome, rows = what_happens(lab, client, sql)
            assert (explained["outcome"], explained["certain"]) == (outcome, True), sql
            if rows and explained["rewritten"]:
                assert rows == lab.nodes[0].sql(explained["rewritten"]) == [("new1", "new2")]
            outcomes.add(outcome)
    assert len(outcomes) == 5


def test_without_digests_proxysql_ignores_match_digest(real_lab):
    real_lab.sql(
        "INSERT INTO mysql_query_rules (rule_id, active, match_digest, error_msg, apply) VALUES (-1, 1, 'xx', 'no', 1)",
        "SET mysql-query_digests = false",
        "LOAD MYSQL VARIABLES TO RUNTIME",
        LOAD_RULES,
    )
    assert "Result: the error 'no'" in real_lab.run("rules", "--explain", "SELECT 1").stdout
    with Client(real_lab.proxy.client_address, APP) as client, pytest.raises(SqlError, match="no"):
        client.sql("SELECT 1")


DIGESTED = [
    "SELECT  a ,b, c\n FROM t1 WHERE id = 5 AND name='it''s' ;",
    'select * from `t2` where x in (1, 2,3) and y IN ( 1,2,3,4,5 ) or z = "a\\"b"',
    "/* first */ SELECT /* second */ 1 -- last\n",
    "SELECT a+1, a + 1, a - 1, 1 * 2, a / 2, a % 2, (1), ( 1 ) FROM t",
    "SELECT * FROM t WHERE a = -1 AND b=-2.5 AND c > - 3 AND d < 1e5 AND e = 0xFF AND f IS NULL LIMIT 10, 20",
    "INSERT INTO t (a, b) VALUES (1, 'x'), (2, 'y')",
    "INSERT INTO t VALUES " + ", ".join(["(1, 2, 3, 4)"] * 12),
    "INSERT INTO t VALUES " + ", ".join(["(1, 2, 3, 4, 5)"] * 12),
    "SELECT a FROM t WHERE b>-1 AND c<=2 AND d <> 'x' AND e IN ('a','b','c','d','e','f') AND g = a - 'x'",
    "SELECT 5 - a, 5 + 3, a-1, 'x' , DATE_ADD(NOW(), INTERVAL 1 DAY), t.1a, .5 FROM t ORDER BY 1 DESC",
    "INSERT INTO t VALUES (1, NULL, NOW(), 'a', 5, 6, 7, 8)",
    "UPDATE db1.t_2 SET n = n - 1, m=m+1 WHERE k BETWEEN 1 AND 2",
    "SELECT /*!40001 SQL_NO_CACHE */ * FROM t # why\n",
    "SELECT COUNT(*), f(a, 1), CONCAT(a , 'x' , b), @v1, @@port FROM t WHERE a LIKE 'x%' FOR UPDATE",
    "CALL p(-1, -2)",
    "  (SELECT 1) UNION (SELECT -2)",
    "SELECT COUNT( * ) FROM hot",
    "SELECT a, COUNT(*) - 1, ( b ), c - d, e + 1 FROM t WHERE ( a , b ) IN ( ( 1, 2 ) )",
    "SELECT f(a, 1, 2, 3, 4, 5, 6, b), `3d`, `c 2`, @1, x'AB', 2e-3, 1.2.3, größe1, é1 FROM t.1a",
    "-- name: list\nSELECT /*+ BKA(t) */ /*!50000 1, */ a->>'$.b' FROM t # why\nLIMIT 1",
    "INSERT INTO t VALUES " + ", ".join(["(1, 2, 3, 4, 5)"] * 11) + " ON DUPLICATE KEY UPDATE a = a + 1",
]


def test_digest_texts_are_worked_out_as_proxysql_does(real_lab):
    counted = []
    with Client(real_lab.proxy.client_address, APP, "app") as client:
        for sql in DIGESTED:
            real_lab.sql("SELECT 1 FROM stats_mysql_query_digest_reset")
            with suppress(SqlError):
                client.sql(sql)
            counted += real_lab.wait_until(lambda: real_lab.sql("SELECT digest_text FROM stats_mysql_query_digest"))
    assert [digest_text(sql, {}) for sql in DIGESTED] == [text for (text,) in counted]


@pytest.mark.skipif(not proxysql_binary(), reason="needs a real ProxySQL")
def test_tls_is_not_turned_off_for_a_writer_whose_application_needs_it(mariadb):
    secrets = {"PROXYDECK_MONITOR_PASSWORD": MONITOR.password, "PROXYDECK_APP_PASSWORD": APP.password}
    with closing(Lab(mariadb.galera, proxysql_binary())) as lab:
        lab.empty()
        lab.sql(
            f"SET mysql-ssl_p2s_ca='{mariadb.ca}'",
            "SET mysql-monitor_galera_healthcheck_interval=500",
            "LOAD MYSQL VARIABLES TO RUNTIME",
        )
        act(lab, "setup", mariadb, "--app-user", APP.user, env=secrets)
        act(lab, "set", "use_ssl", "on", "--node", mariadb)
        mariadb.sql("ALTER USER app REQUIRE SSL")
        try:
            with Client(lab.proxy.client_address, APP, "app") as client:
                assert client.sql("SHOW STATUS LIKE 'Ssl_cipher'")[0][1]
            assert guards(lab, "set", "use_ssl", "off", "--node", mariadb) == {"app-login", "last-writer"}
        finally:
            mariadb.sql("ALTER USER app REQUIRE NONE")
        act(lab, "set", "use_ssl", "off", "--node", mariadb)


def test_patterns_and_networks_are_judged_as_proxysql_does(real_lab):
    statement = "SELECT 'é', COUNT( * ) FROM (SELECT 1) hot"
    conditions = [
        ("match_digest", r"COUNT\(\*\)"),
        ("match_digest", r"^(?i)select\h++\?,(?<name>[[:upper:]]+)\Q(*)\E"),
        ("match_pattern", r"^SELECT '.'"),
        ("match_pattern", r"^SELECT '..'(?!;).*(?<=\) )hot\Z"),
        ("match_pattern", "hot)"),
        ("client_addr", "127.0.0.0/8"),
    ]
    for column, value in conditions:
        real_lab.sql(
            f"REPLACE INTO mysql_query_rules (rule_id, active, {column}, error_msg, apply) "
            f"VALUES (-1, 1, CAST(X'{value.encode().hex()}' AS TEXT), 'no', 1)",
            LOAD_RULES,
        )
        told = real_lab.run("rules", "--explain", statement, "--client-addr", "127.0.0.1").stdout
        with Client(real_lab.proxy.client_address, APP, "app") as client:
            try:
                client.sql(statement)
            except SqlError:
                assert "Result: the error 'no'" in told or "NOT CERTAIN" in told, value
            else:
                assert "Result: hostgroup" in told or "NOT CERTAIN" in told, value
        assert "NOT CERTAIN" not in told or column == "client_addr"


@pytest.mark.parametrize("lab", ["sandbox"], indirect=True)
def test_tls_is_not_said_to_be_on_for_a_node_that_offers_none(lab):
    assert lab.nodes[1].sql("SELECT @@have_ssl") == [("DISABLED",)]
    assert guards(lab, "set", "use_ssl", "on", "--node", "db2") == {"monitor-login"}
