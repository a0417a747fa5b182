"""Each function makes its finding fire when `bad`, and otherwise builds the nearest state in which it must not."""

from proxydeck.model.tables import catalog
from proxydeck.rules import split
from tests.doctor.world import case

RULE = "INSERT INTO mysql_query_rules (rule_id, active, match_digest, destination_hostgroup, apply) VALUES "
LOAD = "LOAD MYSQL SERVERS TO RUNTIME"


@case("no-writer", "critical", "db1:3306 is offline (rejects queries)")
def all_reject(w, bad):
    w.set(w.nodes if bad else w.nodes[:2], wsrep_reject_queries="ALL")


@case("no-writer", "critical", "max_writers is 0")
def no_seat(w, bad):
    w.define(f"max_writers = {0 if bad else 2}")


@case("no-writer", "critical", "cluster 100 has no nodes")
def no_nodes(w, bad):
    w.load(f"DELETE FROM mysql_servers WHERE weight < {2000 if bad else 1000}")


@case("no-writer", "critical", "db1:3306 is still the writer, but fails every check")
def dead_but_seated(w, bad):
    w.check()
    w.patch_checks(w.db1 if bad else w.db2, error="timeout check")


@case("writer-weight-zero", "critical", "has weight 0", max_writers=3)
def weightless(w, bad):
    w.load(f"UPDATE mysql_servers SET weight = 0 WHERE weight < {2000 if bad else 1000}")


@case("too-many-writers", "critical", "db1:3306, db2:3306, db3:3306 all take writes", interval_ms=5000)
def plain_load(w, bad):
    w.define(f"max_writers = {1 if bad else 3}")
    w.sim.sql(LOAD)


@case("last-resort-writer", "warning", "db1:3306 writes only because no node is healthy: wsrep_desync is on")
def all_desynced(w, bad):
    w.set(w.nodes if bad else w.nodes[:2], wsrep_desync="ON")


@case("inactive-definition", "warning", "has active=0")
def inactive(w, bad):
    w.define(f"active = {int(not bad)}")


@case("no-definition", "warning", "db1:3306, db2:3306, db3:3306 are only in plain hostgroups")
def undefined(w, bad):
    w.load(f"DELETE FROM mysql_galera_hostgroups WHERE writer_hostgroup >= {100 if bad else 200}")


@case("no-definition", "warning", "there are no servers")
def no_servers(w, bad):
    w.load(
        "DELETE FROM mysql_galera_hostgroups",
        "DELETE FROM mysql_servers" if bad else "UPDATE mysql_servers SET port = 1",
    )


@case("failback-pending", "warning", "db1:3306 is offline, and takes over from db2:3306 when it is back")
def first_is_down(w, bad):
    w.kill(w.db1 if bad else w.db2)


@case("failback-pending", "info", "if its read_only is turned off")
def first_is_read_only(w, bad):
    w.set(w.db1 if bad else w.db2, read_only="ON")


@case("no-standby", "warning", "No node can take over from db1:3306")
def others_read_only(w, bad):
    w.set(w.nodes[1:] if bad else w.db3, read_only="ON")


@case("drained-next-in-line", "warning", "db3:3306 has weight 0, and is next in line after db1:3306")
def drain_and_failure(w, bad):
    w.weigh(w.db3, 0)
    w.kill(*[w.db2] * bad)


@case("node-drained", "info", "db2:3306 has weight 0")
def drained(w, bad):
    w.weigh(w.db2, 0 if bad else 1)


@case("multi-writer", "info", "max_writers is 2")
def two_seats(w, bad):
    w.define(f"max_writers = {2 if bad else 1}")


@case("weight-tie", "warning", "Of these db2:3306 ranks first", nodes=["db1", "db10", "db2"], weights=(1, 1, 1))
def names_decide(w, bad):
    w.define(f"max_writers = {1 if bad else 3}")


@case("weight-tie", "info", "Of these db3:3306 ranks first", weights=(1000, 900, 900))
def standbys_tie(w, bad):
    w.set(w.db3, read_only="OFF" if bad else "ON")


@case("uneven-weights", "warning", "db2:3306 has weight 900 in 100, 5 in 101 (memory)")
def reader_row(w, bad):
    w.add_row(101, w.db2, 5 if bad else 900)


@case("uneven-weights", "warning", "900 in 100, 5 in 102", reader_mode=1)
def backup_row(w, bad):
    w.add_row(102 if bad else 101, w.db2, 5)


@case("reader-weight", "info", "a reader weight of 5, which is not in force now", reader_mode=1)
def dormant(w, bad):
    w.add_row(101, w.db2, 5 if bad else 900)


@case("node-missing", "warning", "db3:3306 is in mysql_servers, but in none")
def only_in_memory(w, bad):
    w.load("DELETE FROM mysql_servers WHERE hostname = 'db3'")
    status = "ONLINE" if bad else "OFFLINE_HARD"
    w.sim.sql(f"INSERT INTO mysql_servers (hostgroup_id, hostname, status) VALUES (100, 'db3', '{status}')")


@case("offline-soft-ignored", "warning", "db2:3306 is OFFLINE_SOFT in hostgroup 100 in memory, and yet it is standby")
def soft(w, bad):
    w.load(f"UPDATE mysql_servers SET status = 'offline_soft', weight = {900 * bad} WHERE hostname = 'db2'")


@case("staged-rows", "warning", "db2:3306 SHUNNED in 100")
def left_behind(w, bad):
    w.sim.sql("SAVE MYSQL SERVERS FROM RUNTIME")
    if bad:
        w.sim.sql("UPDATE mysql_servers SET status = 'SHUNNED' WHERE hostgroup_id = 100 AND hostname <> 'db1'")


@case("staged-rows", "warning", "db1:3306 OFFLINE_SOFT in 100")
def left_holding(w, bad):
    w.sim.sql(f"UPDATE mysql_servers SET status = 'OFFLINE_SOFT' WHERE weight > {0 if bad else 800}")


@case("staged-rows-saved", "warning", "db1:3306 OFFLINE_SOFT in 100")
def saved_in_a_hold(w, bad):
    w.sim.sql("UPDATE mysql_servers SET status = 'OFFLINE_SOFT'", *["SAVE MYSQL SERVERS TO DISK"] * bad)
    w.sim.sql("UPDATE mysql_servers SET status = 'ONLINE'")


def _limit(w, hostgroup, limit):
    w.load(
        f"INSERT INTO mysql_hostgroup_attributes (hostgroup_id, max_num_online_servers) VALUES ({hostgroup}, {limit})"
    )


@case("online-limit", "critical", "Hostgroup 101 has max_num_online_servers=1 and 2 ONLINE")
def exceeded(w, bad):
    _limit(w, 101, 1 if bad else 2)


@case("online-limit", "warning", "a LOAD typed by hand makes 3 ONLINE")
def exceeded_by_a_load(w, bad):
    _limit(w, 100, 1 if bad else 3)


@case("overlapping-hostgroups", "warning", "Hostgroup 300 belongs to the definitions with writer hostgroups 100, 400")
def shared_hostgroup(w, bad):
    w.define("offline_hostgroup = 300")
    w.load(f"INSERT INTO mysql_replication_hostgroups (writer_hostgroup, reader_hostgroup) VALUES (400, {301 - bad})")


@case("empty-reader-hostgroup", "critical", "the target of rule 2. With writer_is_also_reader=0")
def mode_zero(w, bad):
    w.define("writer_is_also_reader = 0")
    w.set(w.db3, read_only="OFF" if bad else "ON")


@case("empty-reader-hostgroup", "critical", "With writer_is_also_reader=2")
def standbys_gone(w, bad):
    w.load(f"UPDATE mysql_query_rules SET active = {int(bad)}")
    w.kill(w.db2, w.db3)


@case("last-reader", "warning", "db2:3306 alone serves the reads of rule 2, and stops reading")
def one_standby(w, bad):
    w.define(f"writer_is_also_reader = {2 if bad else 1}")
    w.kill(w.db3)


@case("lag-limit-zero", "warning", "read_only is on at db3:3306")
def no_lag_allowed(w, bad):
    w.define("max_transactions_behind = 0")
    # The log of a failed check says read_only=YES.
    w.set(w.db3, read_only="ON") if bad else w.kill(w.db3)


@case("route-to-empty", "critical", "Hostgroup 0 has no server, and is the target of user report")
def default_hostgroup(w, bad):
    w.load(f"INSERT INTO mysql_users (username, active) VALUES ('report', {int(bad)})")


@case("route-to-empty", "warning", "user report")
def caught_by_a_rule(w, bad):
    w.load(f"INSERT INTO mysql_users (username, default_hostgroup) VALUES ('report', {0 if bad else 100})")
    w.load(RULE + "(9, 1, '.', 100, 1)")


@case("route-to-empty", "critical", "Hostgroup 7 has no server that is ONLINE with a weight above 0")
def weightless_server(w, bad):
    w.add_row(7, w.db3, 0 if bad else 1)
    w.load(RULE + "(9, 1, '^SHOW', 7, 1)")


@case("route-to-offline", "critical", "Offline hostgroup 9101 is the target of rule 9")
def to_offline(w, bad):
    w.load(RULE + f"(9, {int(bad)}, '^SHOW', 9101, 1)")


@case("route-to-backup", "warning", "hostgroup 102 is the target of fast routing for app")
def to_backup(w, bad):
    columns = "username, schemaname, destination_hostgroup, comment"
    w.load(f"INSERT INTO mysql_query_rules_fast_routing ({columns}) VALUES ('app', 'x', {101 + bad}, '')")


@case("locking-reads-on-readers", "warning", "Rule 2 sends SELECT ... FOR UPDATE to reader hostgroup 101")
def no_guarding_rule(w, bad):
    w.load("DELETE FROM mysql_query_rules WHERE rule_id = 1")
    if not bad:
        w.load("UPDATE mysql_query_rules SET match_digest = '^SELECT(?!.*FOR UPDATE)'")


@case("split-transactions", "warning", "User app has transaction_persistent=0")
def not_persistent(w, bad):
    w.load("UPDATE mysql_users SET transaction_persistent = 0")
    w.load(f"UPDATE mysql_query_rules SET username = '{'app' if bad else 'other'}'")


@case("readers-unused", "warning", "500 statements have matched rule 2, but reader hostgroup 101 has had none")
def every_read_in_a_transaction(w, bad):
    w.patch(catalog.RULE_HITS, {"rule_id": "2"}, hits=500)
    w.patch(catalog.POOL, {"hostgroup": "101"}, Queries=0 if bad else 200)
    w.sent, w.sent_to = 10, 100


def split_by_hand(w, init_connect=f"SET {split.WAIT}", reads="^SELECT a FROM report", algorithm=1):
    w.load(
        f"INSERT INTO mysql_hostgroup_attributes (hostgroup_id, init_connect) VALUES (101, '{init_connect}')",
        f"UPDATE mysql_query_rules SET match_digest = '{reads}' WHERE rule_id = 2",
        f"INSERT INTO mysql_query_rules (rule_id, active, match_digest) VALUES (-1, 1, '{split.SETS_CHARACTER_SET}')",
    )
    w.variables(reset_connection_algorithm=algorithm, connpoll_reset_queue_length=0)


@case("stale-reads", "info", "every connection of hostgroup 101 waits")
def set_on_the_nodes_only(w, bad):
    w.set(w.nodes, wsrep_sync_wait=1)
    split_by_hand(w, "SET NAMES utf8mb4" if bad else f"SET {split.WAIT}")


@case("stale-reads", "info", "may recycle one for mysql-reset_connection_algorithm.")
def recycled(w, bad):
    split_by_hand(w, algorithm=2 if bad else 1)


@case("stale-reads", "info", "depends on the session or on a lock, by rule 2")
def every_select(w, bad):
    split_by_hand(w, reads="^SELECT(?!.*GET_LOCK)" if bad else ".")


@case("wrong-reads", "warning", "Reads of log go to the readers")
def made_on_a_node(w, bad):
    split_by_hand(w, reads=split.HARMLESS_DIGEST)
    names = ["cache"] if bad else ["cache", "log", "gone"]
    w.load(f"UPDATE mysql_query_rules SET match_pattern = '{split.harmless_text(names)}' WHERE rule_id = 2")
    w.nodes[0].programs.unreplicated = ["cache", "log"]
