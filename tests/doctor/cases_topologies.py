"""Cases for the topologies beside Galera's monitor. cases_routing.py says how they work."""

from proxydeck.topology.replication.topology import LAG_CHECKS
from tests.doctor.world import case, table_of
from tests.lab.topologies import group, plain, rearrange, replication


def arrange(w, topology, change=lambda: None, **options):
    rearrange(w.sim, topology, **options)
    change()
    for _ in range(4):
        w.clock.advance(5)
        w.sim.catch_up()


@case("server-down", "warning", "db3:3306 is not serving in hostgroup 101")
def one_of_two_is_dead(w, bad):
    arrange(w, plain, w.db3.kill if bad else w.db3.start)


@case("server-down", "critical", "db1:3306 is not serving in hostgroup 100")
def the_only_one_is_dead(w, bad):
    arrange(w, plain, w.db1.kill if bad else w.db1.start)


@case(
    "server-unfit",
    "warning",
    "not replicating (SQL stopped), so it serves old data. Its last replication error is 1062",
)
def stopped_channel(w, bad):
    node = w.db3 if bad else w.db1
    arrange(w, replication, lambda: node.set(replica_io="Yes", replica_sql="No", replica_errno=1062))


@case("several-writers", "critical", "db1:3306, db2:3306 all take writes")
def replica_is_writable(w, bad):
    arrange(w, replication, lambda: w.db2.set(read_only="OFF" if bad else "ON"))


@case("replica-behind", "warning", "db2:3306 is 95 s behind")
def lagging(w, bad):
    arrange(w, replication, lambda: w.db2.set(replica_lag=95 if bad else 3))


@case("lag-unchecked", "info", "max_replication_lag is 0 for db2:3306, db3:3306")
def no_limit(w, bad):
    arrange(w, replication, max_replication_lag=0 if bad else 10)


@case("lag-unchecked", "warning", "lag check of db2:3306 fails: Access denied")
def no_privilege(w, bad):
    arrange(w, replication, max_replication_lag=10)
    columns = "hostname", "port", "time_start_us", "repl_lag", "error"
    w.tables[LAG_CHECKS] = table_of(columns, [("db2", 3306, 1, None, "Access denied" if bad else None)])


@case("old-writer-in-memory", "info", "Memory has db1:3306 in writer hostgroup 100")
def after_a_failover(w, bad):
    arrange(w, replication, lambda: bad and (w.db1.set(read_only="ON"), w.db2.set(read_only="OFF")))


@case("group-no-majority", "critical", "db1:3306 is no majority")
def members_unreachable(w, bad):
    arrange(w, group, lambda: [node.set(member_state="UNREACHABLE") for node in w.nodes[1 if bad else 2 :]])


@case("no-server", "critical", "Hostgroup 100 has no usable server")
def the_only_one_is_drained(w, bad):
    arrange(w, plain)
    w.load(f"UPDATE mysql_servers SET status = 'OFFLINE_SOFT' WHERE hostname = '{'db1' if bad else 'db3'}'")


@case("not-serving", "warning", "db3: standby (")
def the_last_check_has_failed(w, bad):
    w.check()
    w.patch_checks(w.db3, **({"error": "Lock wait timeout exceeded"} if bad else {"success_time_us": 500}))


@case("unmonitored", "warning", "would not notice")
def group_definition_is_inactive(w, bad):
    arrange(w, group)
    w.load(f"UPDATE mysql_group_replication_hostgroups SET active = {int(not bad)}")


@case("cluster-missing", "warning", "Proxy proxy2:6032 has no such cluster", proxies=2)
def a_hostgroup_on_one_proxy(w, bad):
    row = "INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (7, 'db3')"
    rule = "INSERT INTO mysql_query_rules (rule_id, active, destination_hostgroup) VALUES (9, 1, 7)"
    for admin in w.sim.admins[: 1 if bad else 2]:
        w.load(row, rule, on=admin)


@case("pool-above-node-limit", "info", "10000 connections to db1:3306 (2 pools of 5000), which accepts 151")
def a_primary_that_also_reads(w, bad):
    arrange(w, replication, max_connections=5000)
    w.set(w.nodes, max_connections=151 if bad else 10_000)


@case("server-unfit", "warning", "not replicating (SQL stopped)")
def stopped_and_alone_in_its_hostgroup(w, bad):
    arrange(w, plain, lambda: w.db3.set(replica_io="Yes", replica_sql="No" if bad else "Yes"))
    w.load("DELETE FROM mysql_servers WHERE hostname = 'db2'")


@case("server-down", "warning", "db1:3306 is not serving")
def dead_primary(w, bad):
    arrange(w, replication, w.db1.kill if bad else w.db1.start)
