"""Cases for what clients experience, for limits, and for rules that mislead. cases_routing.py says how they work."""

from proxydeck.model.tables import catalog
from proxydeck.rules.chain import BLOCKED
from tests.doctor.cases_health import NON_PRIMARY
from tests.doctor.world import case, table_of


def rule(w, rule_id=-1, **cells):
    values = ", ".join(f"'{str(value).replace(chr(39), 2 * chr(39))}'" for value in cells.values())
    w.load(f"INSERT INTO mysql_query_rules (rule_id, active, {', '.join(cells)}) VALUES ({rule_id}, 1, {values})")


@case("all-nodes-down", "critical", "No node of cluster 100 answers. db3 was last seen with quorum")
def one_after_the_other(w, bad):
    w.kill(w.db1, w.db2)
    w.clock.advance(1)
    w.check()
    w.kill(*[w.db3] * bad)


@case("no-quorum", "critical", "Last committed: db3 1007, db2 1000.")
def survivors(w, bad):
    w.kill(w.db1)
    w.set([w.db2, w.db3] if bad else [w.db2], **NON_PRIMARY)
    w.set(w.db3, wsrep_last_committed=1007)


@case("clients-stalled", "critical", "Nothing commits: 6 clients waiting for up to 3s. The cause is unknown.")
def unexplained(w, bad):
    w.waiting("commit" if bad else "read", 6)


@case("clients-failing", "critical", "90 of 90 statements failed")
def own_errors(w, bad):
    w.rises["generated_error_packets"] = 90 if bad else 2


@case("lock-waits", "warning", "On db1, session 7 (backup@10.0.0.9, idle for 9s) has a row lock, and blocks 2 sessions")
def idle_transaction(w, bad):
    w.block(w.db1, victims=2 * bad)


@case("hostgroup-locked", "warning", "2 statements failed with error 9006 since ProxySQL started, 2 in the last 2 s")
def user_variable(w, bad):
    w.rises["hostgroup_locked_queries"] = 2 * bad


@case("connection-timeouts", "warning", "1 statement got no connection")
def timed_out(w, bad):
    w.rises["max_connect_timeouts"] = int(bad)


@case("logins-refused", "warning", "6 logins had a wrong user or password")
def some_wrong(w, bad):
    w.rises |= {"Access_Denied_Wrong_Password": 6 * bad, "Client_Connections_created": 100}


@case("statements-killed", "warning", "ended 3 running statements in the last 2 s. Its limits: rule -1 500 ms")
def rule_timeout(w, bad):
    rule(w, match_digest="^SELECT", timeout=500)
    w.rises["mysql_killed_backend_queries"] = 3 * bad


@case("host-blocked", "warning", "dropped 2 connections")
def blocked(w, bad):
    w.rises["client_host_error_killed_connections"] = 2 * bad


@case("node-unusable", "critical", "sends nothing to db1:3306 (writer): its max_connections is 0")
def no_connections(w, bad):
    w.load(f"UPDATE mysql_servers SET max_connections = {0 if bad else 100} WHERE hostname = 'db1'")


@case("pool-full", "warning", "The writer's pool is full, 20 of 20")
def all_in_use(w, bad):
    w.load("UPDATE mysql_servers SET max_connections = 20")
    w.patch(catalog.POOL, {"hostgroup": "100", "srv_host": "db1"}, ConnUsed=20 if bad else 19)


@case("user-limit", "warning", "User app has all 2 clients that its max_connections allows. 1 login met")
def third_client(w, bad):
    w.tables[catalog.FULL_USERS] = table_of(("username", "total"), [("app", 2)] * bad)
    w.rises["Access_Denied_Max_User_Connections"] = 1


@case("client-limit", "warning", "of the 1000 clients that mysql-max_connections allows")
def nearly_all(w, bad):
    w.variables(max_connections=1000)
    w.rises["Client_Connections_connected"] = 950 if bad else 800


@case("node-limit", "warning", "db2:3306 has 4900 connections, and its max_connections is 5000")
def nearly_full(w, bad):
    w.set(w.db2, threads_connected=4900 if bad else 4000)


@case("node-user-limit", "info", "db1:3306 allows each user 50 connections")
def per_user(w, bad):
    w.set(w.db1, max_user_connections=50 if bad else 0)


@case("connection-throttle", "info", "throttle_connections_per_sec of hostgroup 100 is 5")
def throttled(w, bad):
    columns = "hostgroup_id, throttle_connections_per_sec"
    w.load(f"INSERT INTO mysql_hostgroup_attributes ({columns}) VALUES (100, {5 if bad else 500})")


@case("packet-limit", "info", "mysql-max_allowed_packet is 67108864, and the nodes allow 1073741824")
def large_packets(w, bad):
    w.set(w.nodes, max_allowed_packet=2**30 if bad else 2**24)


@case("idle-cut-off", "warning", "cut off after 60 s")
def no_multiplexing(w, bad):
    w.set(w.nodes, wait_timeout=60)
    w.variables(multiplexing=str(not bad).lower())


@case("timeout-in-milliseconds", "warning", "mysql-wait_timeout is 28800. That is in milliseconds, and so only 28.8 s")
def seconds_meant(w, bad):
    w.variables(wait_timeout=28800 if bad else 30000)


@case("replication-lag-limit", "info", "max_replication_lag is set for db2:3306")
def lag_limit(w, bad):
    w.load(f"UPDATE mysql_servers SET max_replication_lag = {10 * bad} WHERE hostname = 'db2'")


@case("rule-not-loadable", "warning", "its client_addr is '127.0.%.%', and a % may stand only at the end")
def wildcard(w, bad):
    rule(w, client_addr="127.0.%.%" if bad else "127.0.%")


@case("rule-digest-ignored", "warning", "is not a number: '^SELECT'")
def pattern_as_digest(w, bad):
    rule(w, digest="^SELECT" if bad else "0x1F")


@case("rule-never-matches", "warning", "Rule 1, 2 cannot match: rule -1 comes first")
def catch_all(w, bad):
    rule(w, destination_hostgroup=100, apply=int(bad))


@case("rule-never-matches", "warning", "no rule sets its flagIN, 5")
def flag(w, bad):
    rule(w, -2, match_digest="^DELETE", flagOUT=4 if bad else 5)
    rule(w, flagIN=5)


@case("rule-never-matches", "warning", "there is no user shop")
def other_user(w, bad):
    rule(w, username="shop" if bad else "app")


@case("rule-never-matches", "warning", "its match_digest has a value in it")
def literal(w, bad):
    rule(w, **{"match_digest" if bad else "match_pattern": "WHERE state = 'new'"})


@case("rule-never-matches", "warning", "its match_digest is not a valid regular expression")
def bracket(w, bad):
    rule(w, match_digest="^SELECT COUNT(" if bad else r"^SELECT \QCOUNT(\E")


@case("rules-bypassed", "warning", "User app has fast_forward=1, so rule 1, 2 is never tried")
def fast_forward(w, bad):
    w.load(f"UPDATE mysql_users SET fast_forward = {int(bad)}")


@case("user-locked-out", "warning", "User app has use_ssl=1, and ProxySQL offers no TLS")
def needs_tls(w, bad):
    w.load("UPDATE mysql_users SET use_ssl = 1")
    w.variables(have_ssl=str(not bad).lower())


@case("clients-slow", "warning", "Statements are slow: 300 ms on average, against 1.3 ms usually.")
def slower_than_usual(w, bad):
    w.sim.admin.store.fill(
        "stats_mysql_commands_counters", [{"Command": "SELECT", "Total_Time_us": 10**8, "Total_cnt": 10**5}]
    )
    w.rises |= {"statements": 100, "statement_us": 30_000_000 if bad else 400_000}


@case("query-blocked", "warning", "Rule -1, made by `proxydeck rule block`, fails the digest")
def forgotten_block(w, bad):
    rule(w, digest="0x1F", error_msg=BLOCKED if bad else "the DBA's own firewall")


@case("clients-impaired", "warning", "User app keeps waiting in `UPDATE t SET a = ?` (usually 2.0 ms): 1 client")
def one_statement_has_stopped(w, bad):
    w.rises |= {"commits": 50, "writes": 50, "statements": 200}
    w.node_rises = {node.address: {"wsrep_last_committed": "9000"} for node in w.nodes}
    w.sent = 200
    columns = ("hostgroup", "srv_host", "username", "waits_for", "pace", "digest_text", "usual_us")
    columns += ("total", "long_waiting", "time_ms")
    row = 100, "db1", "app", "write", "stopped" if bad else "usual", "UPDATE t SET a = ?", 2000, 1, 1, 3000
    w.tables[catalog.WAITING_CLIENTS] = table_of(columns, [row])
