"""The same statements on a real ProxySQL and on the sandbox, against the same literal results.

The real half is what makes these results facts. Where it is skipped, the sandbox is held to what it once showed.
"""

import pytest
from mysql.connector.connection import MySQLConnection

from proxydeck.model.address import Address
from proxydeck.settings.values import Login
from tests.lab import ADMIN, BACKUP, LOCAL_ADMIN, OFFLINE, READER, STATS, WRITER, Client, SqlError, wait_until

ERROR = "1045 ProxySQL Admin Error: "


def outcome(client, sql):
    """Rows for a result set, a count for a change, and text for an error."""
    try:
        rows = client.sql(sql)
    except SqlError as error:
        # The rest of a failed CHECK is the constraint's source text.
        return f"{error.errno} {error.msg}".partition(" constraint failed")[0]
    return rows if client.columns else client.affected


def play(client, script):
    """Each step is a statement, or a statement and what it must give."""
    for step in script:
        if isinstance(step, str):
            client.sql(step)
        else:
            assert (step[0], outcome(client, step[0])) == step


def next_checks(lab, rounds=2):
    """Wait for checks without reading runtime_mysql_servers, which would purge removed rows."""
    latest = "SELECT MAX(time_start_us) FROM mysql_server_galera_log"
    [(since,)] = lab.sql(latest)
    count = f"SELECT COUNT(*) FROM mysql_server_galera_log WHERE time_start_us > {since}"
    wait_until(lambda: int(lab.sql(count)[0][0]) >= 3 * rounds)


def test_statements_and_errors(lab):
    script = [
        ("select @@version_comment limit 1", [("(ProxySQL Admin Module)",)]),
        ("SELECT @@global.read_only", [("0",)]),
        ("SELECT @@mysql-monitor_username", [("monitor",)]),
        ("SELECT @@unheard_of", []),
        ("SELECT 1; SELECT 2", [("1",)]),
        (
            "SELECT ';', 1.5, 10.0, 1e20, NULL, CAST(X'41ff' AS TEXT)",
            [(";", "1.5", "10.0", "1.0e+20", None, "A\udcff")],
        ),
        ("SELECT abs((julianday('now') - 2440587.5) * 86400 - strftime('%s', 'now')) < 2", [("1",)]),
        ("SELEC 1", ERROR + 'near "SELEC": syntax error'),
        ("SELECT * FROM absent", ERROR + "no such table: absent"),
        ("/* why */ LOAD MYSQL SERVERS TO RUNTIME", ERROR + 'near "LOAD": syntax error'),
        ("KILL CONNECTION 987654", ERROR + "Unknown thread id: 987654"),
        ("LOGENTRY a note", 0),
        ("UPDATE mysql_servers SET weight = 10000001", ERROR + "CHECK"),
        ("UPDATE mysql_servers SET status = 'DRAINED'", ERROR + "CHECK"),
        ("UPDATE mysql_servers SET hostname = 'same'", ERROR + "UNIQUE"),
        ("UPDATE mysql_galera_hostgroups SET reader_hostgroup = 100", ERROR + "CHECK"),
        ("UPDATE mysql_galera_hostgroups SET writer_is_also_reader = 3", ERROR + "CHECK"),
        ("UPDATE mysql_servers SET weight = weight", 3),
        ("UPDATE mysql_servers SET weight = 1 WHERE weight = 7", 0),
        "BEGIN",
        ("DELETE FROM mysql_servers WHERE weight = 800", 1),
        "ROLLBACK",
        ("SELECT COUNT(*) FROM mysql_servers", [("2",)]),
        "CREATE TABLE proxydeck_claim (id INT PRIMARY KEY, owner VARCHAR)",
        ("INSERT OR IGNORE INTO proxydeck_claim VALUES (1, 'first')", 1),
        ("INSERT OR IGNORE INTO proxydeck_claim VALUES (1, 'second')", 0),
    ]
    with lab.proxy.connect() as client:
        play(client, script)
        assert client.sql("SELECT @@version")[0][0].startswith(("2.", "3."))


def test_tables_have_the_same_columns_and_defaults(lab):
    script = [
        "INSERT INTO mysql_servers (hostname) VALUES ('unloaded')",
        (
            "SELECT * FROM mysql_servers WHERE hostgroup_id = 0",
            [("0", "unloaded", "3306", "0", "ONLINE", "1", "0", "1000", "0", "0", "0", "")],
        ),
        ("SELECT * FROM runtime_mysql_galera_hostgroups", [("100", "102", "101", "9101", "1", "1", "2", "100", "")]),
        "INSERT INTO mysql_users (username) VALUES ('bare')",
        (
            "SELECT * FROM mysql_users WHERE username = 'bare'",
            [("bare", None, "1", "0", "0", None, "0", "1", "0", "1", "1", "10000", "", "")],
        ),
        "INSERT INTO mysql_hostgroup_attributes (hostgroup_id) VALUES (5)",
        (
            "SELECT * FROM mysql_hostgroup_attributes",
            [("5", "1000000", "-1", "10", "", "1", "0", "1000000", "", "", "", "")],
        ),
    ]
    widths = {
        **{"mysql_query_rules": 35, "disk.mysql_query_rules_fast_routing": 5, "runtime_scheduler": 10},
        **{"mysql_aws_aurora_hostgroups": 14, "mysql_servers_ssl_params": 12, "mysql_replication_hostgroups": 4},
        **{"stats_mysql_connection_pool": 14, "stats_mysql_processlist": 16, "stats_mysql_query_digest": 14},
        **{"stats_mysql_errors": 11, "stats_proxysql_servers_checksums": 9, "monitor.mysql_server_galera_log": 13},
    }
    with lab.proxy.connect() as client:
        play(client, script)
        for table, width in widths.items():
            client.sql(f"SELECT * FROM {table}")
            assert (table, len(client.columns)) == (table, width)


@pytest.mark.lab(driver_rule=False)
def test_users_rules_and_the_scheduler_move_between_layers(lab):
    users = "SELECT username, password, default_schema, frontend, backend FROM {} WHERE username <> 'app' ORDER BY 1, 4"
    split = [("bare", "", "", "0", "1"), ("bare", "", "", "1", "0")]
    rules = "SELECT rule_id, re_modifiers, comment FROM {} WHERE rule_id > 2"
    script = [
        "INSERT INTO mysql_users (username, active) VALUES ('bare', 1), ('idle', 0)",
        "LOAD MYSQL USERS TO RUNTIME",
        (users.format("runtime_mysql_users"), split),
        (users.format("disk.mysql_users"), []),
        "INSERT INTO mysql_users (username) VALUES ('new')",
        "SAVE MYSQL USERS FROM RUNTIME",
        ("SELECT active FROM mysql_users WHERE username = 'new'", [("0",)]),
        "DELETE FROM mysql_users WHERE username = 'new'",
        (users.format("mysql_users"), [*split, ("idle", None, None, "1", "1")]),
        "LOAD MYSQL USERS FROM DISK",
        (users.format("mysql_users"), []),
        (users.format("runtime_mysql_users"), split),
        "INSERT INTO mysql_query_rules (rule_id, active, re_modifiers) VALUES (3, 0, NULL), (4, 1, 'global,caseless')",
        "INSERT INTO mysql_query_rules (rule_id, active, re_modifiers) VALUES (5, 1, NULL)",
        "INSERT INTO mysql_query_rules_fast_routing VALUES ('app', 'app', 0, 101, '')",
        "LOAD MYSQL QUERY RULES TO RUNTIME",
        (rules.format("runtime_mysql_query_rules"), [("4", "CASELESS,GLOBAL", None), ("5", "", None)]),
        ("SELECT * FROM runtime_mysql_query_rules_fast_routing", [("app", "app", "0", "101", "")]),
        ("SELECT * FROM stats_mysql_query_rules", [("1", "0"), ("2", "0"), ("4", "0"), ("5", "0")]),
        "SAVE MYSQL QUERY RULES TO DISK",
        ("SELECT COUNT(*) FROM disk.mysql_query_rules", [("5",)]),
        "SAVE MYSQL QUERY RULES FROM RUNTIME",
        ("SELECT COUNT(*) FROM mysql_query_rules", [("4",)]),
        "INSERT INTO scheduler (id, active, interval_ms, filename) VALUES (1, 0, 1000, '/nonexistent')",
        "LOAD SCHEDULER TO RUNTIME",
        ("SELECT id, active, filename, arg1 FROM runtime_scheduler", [("1", "0", "/nonexistent", None)]),
        "LOAD SCHEDULER FROM DISK",
        ("SELECT * FROM scheduler", []),
    ]
    with lab.proxy.connect() as client:
        play(client, script)


def test_bad_variables_are_reset_without_a_word(lab):
    names = "('mysql-max_connections', 'mysql-multiplexing', 'mysql-shun_on_failures', 'mysql-unheard_of')"
    values = f"SELECT variable_value FROM {{}} WHERE variable_name IN {names} ORDER BY variable_name"
    script = [
        ("SET mysql-unheard_of=1", 0),
        ("SET mysql-server_version = bare", ERROR + "no such column: bare"),
        ("SET mysql-max_connections=0", 1),
        "SET mysql-multiplexing='FALSE'",
        "SET mysql-shun_on_failures='007'",
        "INSERT INTO global_variables VALUES ('mysql-unheard_of', '1')",
        ("LOAD MYSQL VARIABLES TO RUNTIME", 0),
        (values.format("runtime_global_variables"), [("10000",), ("false",), ("7",)]),
        (values.format("global_variables"), [("10000",), ("FALSE",), ("007",)]),
        "SET mysql-multiplexing='maybe'",
        "LOAD MYSQL VARIABLES TO RUNTIME",
        "SAVE MYSQL VARIABLES FROM RUNTIME",
        (values.format("global_variables"), [("10000",), ("false",), ("7",)]),
        "LOAD MYSQL VARIABLES FROM DISK",
        (values.format("global_variables"), [("10000",), ("true",), ("5",)]),
    ]
    with lab.proxy.connect() as client:
        play(client, script)


def test_read_only_and_the_stats_user(lab):
    read_only = ERROR + "attempt to write a readonly database"
    as_stats = [
        ("SELECT COUNT(*) > 0 FROM stats_mysql_connection_pool", [("1",)]),
        ("SELECT COUNT(*) > 0 FROM monitor.mysql_server_galera_log", [("1",)]),
        ("SELECT variable_name FROM global_variables", [("mysql-max_allowed_packet",)]),
        ("SELECT * FROM runtime_mysql_servers", ERROR + "no such table: runtime_mysql_servers"),
        ("SELECT * FROM disk.mysql_users", ERROR + "no such table: disk.mysql_users"),
        ("DELETE FROM stats_mysql_errors", read_only),
        ("LOAD MYSQL SERVERS TO RUNTIME", ERROR + 'near "LOAD": syntax error'),
        ("KILL CONNECTION 1", ERROR + 'near "KILL": syntax error'),
    ]
    as_admin = [
        "UPDATE mysql_servers SET weight = 4",
        "SET admin-read_only='true'",
        "LOAD ADMIN VARIABLES TO RUNTIME",
        ("SELECT @@global.read_only", [("1",)]),
        ("DELETE FROM mysql_servers", read_only),
        ("SET mysql-max_connections=5", read_only),
        ("SAVE MYSQL SERVERS TO DISK", 0),
        ("SELECT DISTINCT weight FROM disk.mysql_servers", [("4",)]),
        "PROXYSQL READWRITE",
        ("DELETE FROM mysql_servers", 3),
    ]
    for login, script in ((STATS, as_stats), (ADMIN, as_admin)):
        with lab.proxy.connect(login) as client:
            play(client, script)


def test_a_table_of_our_own_on_disk_outlasts_a_restart_and_is_in_no_checksum(lab):
    table = "disk.proxydeck_history"
    create, count = f"CREATE TABLE IF NOT EXISTS {table} (slot INTEGER PRIMARY KEY)", f"SELECT COUNT(*) FROM {table}"
    listed = "SELECT name FROM {}sqlite_master WHERE name LIKE 'proxydeck%'"
    modules = ("MYSQL SERVERS", "MYSQL USERS", "MYSQL QUERY RULES", "MYSQL VARIABLES")

    def checksums():
        runtime = lab.sql("SELECT * FROM runtime_checksums_values WHERE name != 'mysql_servers'")
        return runtime, [lab.sql(f"CHECKSUM DISK {module}") for module in modules]

    before = checksums()
    lab.sql(create, f"REPLACE INTO {table} VALUES (1)", "CREATE TABLE proxydeck_claim (id)")
    assert checksums() == before
    lab.sql(*(f"{verb} {module} {way} DISK" for module in modules for verb, way in (("SAVE", "TO"), ("LOAD", "FROM"))))
    lab.proxy.restart()
    as_stats = [(listed.format("disk."), ERROR + "no such table: disk.sqlite_master")]
    as_admin = [
        (count, [("1",)]),
        (listed.format("disk."), [("proxydeck_history",)]),
        (listed.format(""), []),
        "PROXYSQL READONLY",
        (f"REPLACE INTO {table} VALUES (2)", ERROR + "attempt to write a readonly database"),
        (count, [("1",)]),
        "PROXYSQL READWRITE",
    ]
    for login, script in ((STATS, as_stats), (ADMIN, as_admin)):
        with lab.proxy.connect(login) as client:
            play(client, script)


def test_logins_by_tcp_socket_and_tls(lab):
    for login, using in ((Login(ADMIN.user, "wrong"), "YES"), (Login("nobody"), "NO")):
        with pytest.raises(SqlError) as denied:
            lab.proxy.connect(login)
        text = f"ProxySQL Error: Access denied for user '{login.user}'@'127.0.0.1' (using password: {using})"
        assert (denied.value.errno, denied.value.msg) == (1045, text)

    with Client(Address(lab.proxy.socket, 0), LOCAL_ADMIN) as client:
        assert client.sql("SELECT 1") == [("1",)]

    options = {"host": lab.proxy.host, "port": lab.proxy.port, "user": ADMIN.user, "password": ADMIN.password}
    with MySQLConnection(**options, ssl_ca=lab.proxy.ca, ssl_verify_cert=True) as connection:
        assert connection.is_secure


@pytest.mark.lab(interval_ms=60_000)
def test_memory_carries_traffic_from_a_load_until_the_next_check(lab):
    db1, db2, db3 = map(str, lab.nodes)
    settled = lab.proxy.layout()
    sums = "SELECT name, version, checksum FROM runtime_checksums_values WHERE name LIKE 'mysql_servers%' ORDER BY 1"
    [(_, version, _), (_, _, configured)] = lab.sql(sums)

    lab.sql("LOAD MYSQL SERVERS TO RUNTIME")
    pool = dict(lab.sql("SELECT DISTINCT hostgroup, status FROM stats_mysql_connection_pool"))
    assert pool == {"100": "ONLINE", "101": "OFFLINE_HARD", "102": "OFFLINE_HARD"}
    assert lab.proxy.layout() == [
        (WRITER, db1, "ONLINE", 1000),
        (WRITER, db2, "ONLINE", 900),
        (WRITER, db3, "ONLINE", 800),
    ]
    assert lab.sql("SELECT DISTINCT hostgroup FROM stats_mysql_connection_pool") == [("100",)]
    [(_, loaded_version, loaded), (_, _, unchanged)] = lab.sql(sums)
    assert (int(loaded_version), unchanged) == (int(version) + 1, configured)

    # Loading the variables brings the next check forward.
    lab.sql("LOAD MYSQL VARIABLES TO RUNTIME")
    wait_until(lambda: lab.proxy.layout() == settled)
    [(_, moved_version, moved), (_, _, unchanged)] = lab.sql(sums)
    assert (moved_version, moved != loaded, unchanged) == (loaded_version, True, configured)

    lab.sql("SAVE MYSQL SERVERS FROM RUNTIME")
    assert lab.sql("SELECT status, COUNT(*) FROM mysql_servers GROUP BY 1") == [("ONLINE", "7")]
    assert lab.sql("SELECT COUNT(*) FROM disk.mysql_servers") == [("3",)]
    assert lab.sql("CHECKSUM MEMORY MYSQL SERVERS") != lab.sql("CHECKSUM DISK MYSQL SERVERS")
    lab.sql("LOAD MYSQL SERVERS FROM DISK")
    assert lab.sql("CHECKSUM MEMORY MYSQL SERVERS") == lab.sql("CHECKSUM DISK MYSQL SERVERS")


@pytest.mark.lab(interval_ms=200)
def test_the_monitor_undoes_hand_edits(lab):
    db1, db2, db3 = lab.nodes
    settled = lab.proxy.layout()
    lab.sql("UPDATE mysql_servers SET status = 'OFFLINE_SOFT'", "LOAD MYSQL SERVERS TO RUNTIME")
    wait_until(lambda: lab.proxy.layout() == settled)

    # A promotion that leaves the old writer rows unpurged is lost, for they come back with their old weights.
    lab.sql(
        "UPDATE mysql_servers SET status = 'ONLINE'",
        f"UPDATE mysql_servers SET hostgroup_id = {BACKUP}, weight = weight + 5000 WHERE hostname <> '{db1.host}'",
        "LOAD MYSQL SERVERS TO RUNTIME",
    )
    next_checks(lab)
    assert lab.writers() == [str(db1)]

    lab.sql("LOAD MYSQL SERVERS FROM DISK", "UPDATE mysql_galera_hostgroups SET active = 0")
    lab.sql(f"UPDATE mysql_servers SET status = 'offline_hard' WHERE hostname = '{db3.host}'")
    lab.sql("LOAD MYSQL SERVERS TO RUNTIME")
    assert lab.proxy.layout() == [(WRITER, str(db1), "ONLINE", 1000), (WRITER, str(db2), "ONLINE", 900)]


@pytest.mark.lab(interval_ms=200)
def test_checks_are_logged_and_acted_on(lab):
    db1, db2, db3 = lab.nodes
    latest = "SELECT * FROM mysql_server_galera_log WHERE hostname = '{}' ORDER BY time_start_us DESC LIMIT 1"
    db1.sql("SET GLOBAL wsrep_reject_queries = ALL")
    db3.sql("SET GLOBAL read_only = ON")
    expected = [
        (WRITER, str(db2), "ONLINE", 900),
        (READER, str(db3), "ONLINE", 800),
        (OFFLINE, str(db1), "ONLINE", 1000),
    ]
    wait_until(lambda: lab.proxy.layout() == expected)
    assert lab.sql(latest.format(db1.host))[0][4:] == ("YES", "NO", "0", "4", "NO", "YES", "NO", "NO", None)

    absent = lab.galera.site.host(99)
    lab.sql(
        f"INSERT INTO mysql_servers (hostgroup_id, hostname, port) VALUES ({WRITER}, '{absent}', {db1.port})",
        "LOAD MYSQL SERVERS TO RUNTIME",
    )
    wait_until(lambda: f"{absent}:{db1.port}" in lab.proxy.online(OFFLINE))
    error = f"timeout or error in creating new connection: Can't connect to server on '{absent}' (115)"
    assert lab.sql(latest.format(absent))[0][3:] == ("0", "NO", "YES", "0", "0", "YES", "YES", "YES", "NO", error)

    # After three failed pings the node is shunned, and no longer checked.
    lab.sql("SET mysql-monitor_ping_interval = 100", "LOAD MYSQL VARIABLES TO RUNTIME")
    wait_until(lambda: (OFFLINE, f"{absent}:{db1.port}", "SHUNNED", 1) in lab.proxy.layout())
    next_checks(lab, 1)
    last = lab.sql(latest.format(absent))
    next_checks(lab)
    assert lab.sql(latest.format(absent)) == last
