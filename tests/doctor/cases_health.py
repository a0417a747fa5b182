"""Cases for the monitor, Galera and the nodes' settings. cases_routing.py says how they work."""

from proxydeck.model.tables import catalog
from tests.doctor.world import case

NON_PRIMARY = {"wsrep_cluster_status": "non-Primary", "wsrep_local_state": 0, "wsrep_cluster_size": 1}


@case("monitor-disabled", "critical", "mysql-monitor_enabled is false")
def off(w, bad):
    w.variables(monitor_enabled=str(not bad).lower())


@case("monitor-login", "critical", "db2:3306 refuses the monitor: Access denied for user 'monitor'")
def wrong_password(w, bad):
    w.db2.accounts = {}
    w.check()
    if not bad:
        w.db2.accounts = None
        w.check()


@case("checks-stale", "warning", "db2:3306 has not been checked for 1m")
def silence(w, bad):
    w.kill(*[w.db2] * (not bad))
    w.patch_checks(w.db2, time_start_us=int((w.clock() - 90) * 1e6))


@case("checks-timing-out", "warning", "checks of db2:3306 timed out")
def now_and_then(w, bad):
    w.history(w.db2, ".t..t.t." if bad else ".t..ttt..")


@case("checks-timing-out", "warning", "3 in a row take it offline")
def right_now(w, bad):
    w.history(w.db2, "..t" if bad else "..ttt")


@case("checks-slow", "warning", "Checks of db2:3306 take 500 ms, of the 800 ms allowed")
def slow(w, bad):
    w.check()
    w.patch_checks(w.db2, success_time_us=500_000 if bad else 300_000)


@case("checks-flapping", "warning", "db2:3306 dropped out 2 times")
def in_and_out(w, bad):
    w.history(w.db2, ".ttt..ttt." if bad else ".ttt..tt..")


@case("checks-flapping", "warning", "db2:3306 dropped out 2 times")
def not_on_purpose(w, bad):
    for _ in range(2):
        w.set(w.db2, **{"wsrep_cluster_status": "non-Primary"} if bad else {"wsrep_reject_queries": "ALL"})
        w.set(w.db2, wsrep_cluster_status="Primary", wsrep_reject_queries="NONE")


@case("new-connections-failing", "warning", "db2:3306 passes its checks, but a new connection failed: Too many")
def connect_log(w, bad):
    w.history(w.db2, "......" if bad else ".ttt..")
    w.patch(catalog.CONNECTS, {"hostname": "db2"}, connect_error="Too many connections")


@case("new-connections-failing", "warning", "a new connection failed: Access denied")
def login_loaded_since(w, bad):
    w.patch(catalog.CONNECTS, {"hostname": "db2"}, connect_error="Access denied")
    w.patch(catalog.CHECKSUMS, {"name": "mysql_variables"}, epoch=int(w.clock()) - 60 * bad)


@case("new-connections-failing", "warning", "is shunned after 7 failed connections")
def shunned(w, bad):
    w.patch(catalog.POOL, {"srv_host": "db1"}, ConnERR=7)
    if bad:
        w.patch("runtime_mysql_servers", {"hostname": "db1"}, status="SHUNNED")


@case("pings-outrun-checks", "warning", "3 pings can fail within 4 s, and it takes up to 6 s", interval_ms=2000)
def quick_pings(w, bad):
    w.variables(monitor_ping_interval=2000 if bad else 3000)


@case("slow-failover", "info", "noticed after up to 15.8 s", interval_ms=5000)
def defaults(w, bad):
    w.variables(connect_timeout_server_max=10_000 if bad else 20_000)


@case("cluster-uuids-differ", "critical", "on db1:3306, db2:3306; 0ther on db3:3306")
def bootstrapped_anew(w, bad):
    w.set(w.db3, wsrep_cluster_state_uuid="0ther", **{} if bad else NON_PRIMARY)


@case("split-brain", "critical", "3 nodes are Primary, but no component has that many members")
def two_primaries(w, bad):
    w.set(w.nodes[:2], wsrep_cluster_size=2)
    w.set(w.db3, **{"wsrep_cluster_size": 1} if bad else NON_PRIMARY)


@case("non-primary", "critical", "db3:3306 is not in the Primary component")
def from_the_log_alone(w, bad):
    w.sim.node_login = False
    # The log of a failed check says primary_partition=NO.
    w.set(w.db3, **NON_PRIMARY) if bad else w.kill(w.db3)


@case("not-galera", "warning", "db3:3306 (offline) does not run Galera")
def standalone(w, bad):
    w.set(w.db3, **{"wsrep_local_state": None, "wsrep_on": "OFF"} if bad else NON_PRIMARY)


@case("not-galera", "warning", "db3:3306 (offline) does not run Galera")
def plain_mysql(w, bad):
    w.sim.node_login = False
    w.sim.admin.monitor.cut_off[w.db3.address] = "Unknown system variable 'wsrep_desync'" if bad else "Lost connection"
    w.check()


@case("node-out", "warning", "db3:3306 is offline: cannot connect")
def down(w, bad):
    w.kill(w.db3) if bad else w.set(w.db3, read_only="ON")


@case("node-out", "info", "db3:3306 is offline: pxc_maint_mode is on", pxc=True)
def maintenance(w, bad):
    w.set(w.db3, pxc_maint_mode="MAINTENANCE" if bad else "DISABLED")


@case("desynced", "warning", "wsrep_desync is on at db3:3306")
def desync(w, bad):
    w.sim.node_login = False
    w.set(w.db3, wsrep_desync="ON", wsrep_local_state=2) if bad else w.kill(w.db3)


@case("donor", "warning", "db3:3306 (standby, reads) is a donor")
def state_transfer(w, bad):
    w.set(w.db3, wsrep_local_state=2, wsrep_desync="OFF" if bad else "ON")


@case("quorum-at-risk", "warning", "The Primary component has 2 members", nodes=2)
def no_arbitrator(w, bad):
    w.set(w.nodes, wsrep_cluster_size=2 if bad else 3)


@case("unknown-member", "warning", "1 member that ProxySQL does not know: db4:3306")
def fourth(w, bad):
    # An arbitrator has no address.
    w.set(w.nodes, wsrep_cluster_size=4, wsrep_incoming_addresses=f"db1:0,db2:0,{'db4:3306' * bad},db3:0")


@case("unknown-member", "warning", "does not know: among 10.0.0.1:3306")
def other_names(w, bad):
    w.set(w.nodes, wsrep_incoming_addresses=",".join(f"10.0.0.{n + 1}:3306" for n in range(3 + bad)))


@case("duplicate-node", "warning", "db2:3306, db3:3306 are the same Galera node")
def two_names(w, bad):
    w.set(w.nodes[1:], wsrep_gcomm_uuid="6c1d" if bad else "00000000-0000-0000-0000-000000000000")


@case("flow-control", "warning", "paused 35% of the time")
def paused(w, bad):
    # The share since the counters were last reset says nothing about now.
    w.set(w.db1, wsrep_flow_control_paused=0.9)
    w.node_rises[w.db1.address] = {"wsrep_flow_control_paused_ns": str(700_000_000 if bad else 1000)}


@case("flow-control", "warning", "is paused now. db3:3306 has 40 write sets queued")
def pausing(w, bad):
    w.set(w.db3, wsrep_flow_control_active=str(bad).lower(), wsrep_local_recv_queue=40)


@case("versions-differ", "warning", "10.6.4-MariaDB on db3:3306")
def other_series(w, bad):
    w.set(w.db3, version="10.6.4-MariaDB" if bad else "10.11.19-MariaDB-log")


@case("charsets-differ", "warning", "collation_server is utf8mb4_general_ci on db1:3306, db2:3306; utf8mb4_bin on db3")
def collation(w, bad):
    w.set(w.db3 if bad else w.nodes, collation_server="utf8mb4_bin")


@case("durability-differs", "warning", "innodb_flush_log_at_trx_commit is 1 on db1:3306, db2:3306; 2 on db3:3306")
def flushing(w, bad):
    w.set(w.db3 if bad else w.nodes, innodb_flush_log_at_trx_commit=2)


@case("settings-differ", "warning", "time_zone is UTC on db1:3306, db2:3306; CET on db3:3306")
def time_zone(w, bad):
    w.set(w.nodes, time_zone="SYSTEM", system_time_zone="UTC")
    w.set(w.db3, system_time_zone="CET", time_zone="SYSTEM" if bad else "UTC")


@case("server-version", "warning", "is 8.0.11, and the nodes run 5.5.5-10.11.19-MariaDB")
def unlike(w, bad):
    w.variables(server_version="8.0.11" if bad else "5.5.5-10.11.2-MariaDB")


@case("server-version", "warning", "MySQL Connector/J takes that for MySQL 8, and cannot connect")
def as_the_first_release_wrote_it(w, bad):
    w.variables(server_version="10.11.19-MariaDB" if bad else "5.5.5-10.11.19-MariaDB")


@case("server-version", "warning", "is 10.6.4-MariaDB, without the 5.5.5-")
def as_the_first_release_wrote_it_without_nodes(w, bad):
    w.sim.node_login = False
    w.variables(server_version="10.6.4-MariaDB" if bad else "11.4.2-MariaDB")


@case("server-version", "warning", "is 5.5.30, a version that has no fractional seconds")
def old_without_nodes(w, bad):
    w.sim.node_login = False
    w.variables(server_version="5.5.30" if bad else "8.0.11")


@case("pool-above-node-limit", "info", "4000 connections to db1:3306 (4 pools of 1000)", proxies=2, reader_mode=1)
def pools_add_up(w, bad):
    w.set(w.db1, max_connections=3999 if bad else 4000)


@case("pool-above-node-limit", "warning", "which accepts 151. 140 are open")
def nearly_full(w, bad):
    w.set(w.db1, max_connections=151 if bad else 1000)
    w.patch(catalog.POOL, {"srv_host": "db1"}, ConnUsed=100, ConnFree=40)


@case("non-primary", "critical", "db3:3306 has left the cluster, because its data differs")
def voted_out(w, bad):
    w.set(w.db3, **{**NON_PRIMARY, "wsrep_local_state_comment": "Inconsistent"} if bad else {})
