"""Cases for the layers and for several proxies. cases_routing.py says how they work."""

from proxydeck.model.tables import catalog
from tests.doctor.world import case


@case("restart-loses-cluster", "warning", "The Galera definition of cluster 100 is not on disk")
def definition_unsaved(w, bad):
    w.load("DELETE FROM mysql_galera_hostgroups")
    w.load("INSERT INTO mysql_galera_hostgroups VALUES (100, 102, 101, 9101, 1, 1, 2, 100, '')", save=not bad)


@case("restart-changes-writer", "warning", "The rows on disk elect db1:3306, not db2:3306")
def promotion_unsaved(w, bad):
    w.weigh(w.db2, 1001 if bad else 999, save=False)


@case("unsaved", "warning", "Not saved to disk: mysql_users app: max_connections 10000 -> 5")
def loaded_only(w, bad):
    w.sim.sql("UPDATE mysql_users SET max_connections = 5", *["LOAD MYSQL USERS TO RUNTIME"] * bad)


@case("unsaved", "warning", "mysql_query_rules 9: added")
def inactive_rule(w, bad):
    w.load("INSERT INTO mysql_query_rules (rule_id, active) VALUES (9, 0)", save=not bad)


@case("not-loaded", "warning", "Edits wait in memory: mysql_servers db3:3306 in 100: weight 800 -> 5")
def edited_only(w, bad):
    w.kill(w.db1)
    w.sim.sql(f"UPDATE mysql_servers SET weight = {5 if bad else 800} WHERE hostname = 'db3'")


@case("waits-for-restart", "info", "mysql-threads = 8 takes effect at the next restart.")
def saved_for_the_next_start(w, bad):
    w.sim.admin.layers.install({**w.sim.admin.layers.variables, "mysql-threads": "4"})
    w.sim.sql(f"SET mysql-threads = {8 if bad else 4}", "SAVE MYSQL VARIABLES TO DISK")


@case("plain-load-unsafe", "info", "makes 3 nodes writers and empties reader hostgroup 101")
def all_in_the_writer_hostgroup(w, bad):
    if not bad:
        w.sim.sql("SAVE MYSQL SERVERS FROM RUNTIME")
        w.load("DELETE FROM mysql_servers WHERE hostgroup_id = 100 AND hostname <> 'db1'")


@case("plain-load-unsafe", "info", "takes the writer role from db1:3306")
def the_writer_has_moved_since(w, bad):
    w.sim.sql("SAVE MYSQL SERVERS FROM RUNTIME")
    w.load("DELETE FROM mysql_servers WHERE hostgroup_id = 100 AND hostname <> 'db1'")
    if bad:
        w.sim.sql("UPDATE mysql_servers SET hostgroup_id = 202 - hostgroup_id WHERE hostname IN ('db1', 'db2')")


@case("proxy-unreachable", "critical", "Proxy proxy2:6032 does not answer", proxies=2)
def second_is_down(w, bad):
    w.sim.admins[1].kill() if bad else w.sim.admins[1].restart()


@case("proxies-disagree", "critical", "db1:3306 on proxy1:6032; db2:3306 on proxy2:6032", proxies=2)
def one_cannot_reach_the_writer(w, bad):
    w.sim.admins[1].monitor.cut_off[(w.db1 if bad else w.db2).address] = "timeout check"
    w.check()


@case("proxies-differ", "warning", "db1:3306, db3:3306, db2:3306 on proxy2:6032", proxies=2)
def other_heir(w, bad):
    w.weigh(w.db3, 950 if bad else 850, on=w.sim.admins[1])


@case("proxies-differ", "warning", "cluster 200 is not defined on proxy1:6032", proxies=2, clusters=2)
def only_on_the_second(w, bad):
    w.load("DELETE FROM mysql_galera_hostgroups WHERE writer_hostgroup = 200", on=w.sim.admin if bad else None)


@case("members-out-of-sync", "warning", "still disagree on mysql_users", proxies=2, clustered=True)
def stuck(w, bad):
    w.patch(catalog.MEMBER_CHECKSUMS, {"hostname": "proxy2", "name": "mysql_users"}, diff_check=40 if bad else 2)


@case("members-out-of-sync", "warning", "has not reached member proxy2:6032 for 5m", proxies=2, clustered=True)
def not_polled(w, bad):
    w.patch(catalog.MEMBER_CHECKSUMS, {"hostname": "proxy2"}, updated_at=int(w.clock()) - (300 if bad else 12))


@case("scheduler-conflict", "warning", "The scheduler runs /nowhere/proxysql_galera_checker")
def script(w, bad):
    values = f"(60000, '/nowhere/proxysql_galera_checker', '--write-hg={100 if bad else 10}')"
    w.load(f"INSERT INTO scheduler (interval_ms, filename, arg1) VALUES {values}")


@case("default-credentials", "info", "includes the login that ProxySQL ships with")
def stock(w, bad):
    value = f"variable_value || ';admin:{'admin' if bad else 'admin2'}'"
    w.load(f"UPDATE global_variables SET variable_value = {value} WHERE variable_name = 'admin-admin_credentials'")


@case("known-vulnerability", "info", "ProxySQL 3.0.8 is among the versions with CVE-2026-48773")
def version(w, bad):
    w.version = "3.0.8-12-gabc" if bad else "3.0.9-1-gabc"


@case("digests-too-large", "warning", "take 136 MB")
def many_digests(w, bad):
    w.sim.sql(f"INSERT INTO stats_memory_metrics VALUES ('query_digest_memory', {(136 if bad else 32) << 20})")
