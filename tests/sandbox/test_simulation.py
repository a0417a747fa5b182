"""What the sandbox adds to ProxySQL's behaviour: its clock, its traffic, its nodes and its hooks."""

import asyncio
import socket
import threading

import pytest

from proxydeck.errors import LinkCause, LinkError, StatementError
from proxydeck.model.address import Address
from tests.lab import APP, OFFLINE, READER, WRITER, Clock, simulate

FENCE = ("UPDATE mysql_servers SET status = 'OFFLINE_SOFT'", "LOAD MYSQL SERVERS TO RUNTIME")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def sim(clock):
    return simulate(clock=clock, interval_ms=5000)


def pool(sim, column):
    rows = sim.sql(f"SELECT hostgroup, srv_host, {column} FROM stats_mysql_connection_pool WHERE {column} > 0")
    return {(int(group), host): int(value) for group, host, value in rows}


def test_a_dead_writer_is_replaced_at_the_third_failed_check_and_takes_over_again(sim, clock):
    db1 = sim.nodes[0]
    db1.kill()
    clock.advance(14.9)
    assert sim.writers() == ["db1:3306"]
    clock.advance(0.2)
    assert (sim.writers(), sim.online(OFFLINE)) == (["db2:3306"], ["db1:3306"])
    clock.advance(3600)
    db1.start()
    clock.advance(15)
    assert sim.writers() == ["db1:3306"]


def test_checks_that_were_due_before_a_change_do_not_see_it(sim, clock):
    clock.advance(11)
    sim.nodes[0].set(read_only="ON")
    clock.advance(5)
    log = sim.sql("SELECT read_only FROM mysql_server_galera_log WHERE hostname = 'db1' ORDER BY time_start_us")
    assert log == [("NO",), ("NO",), ("NO",), ("YES",)]


def test_after_a_year_the_log_holds_the_latest_hundred_checks_of_each_node(sim, clock):
    clock.advance(365 * 86400)
    rows = sim.sql("SELECT COUNT(*), MAX(time_start_us) / 1000000 FROM mysql_server_galera_log GROUP BY hostname")
    assert rows == [("100", str(int(clock())))] * 3


def test_now_is_the_proxys_own_clock(sim, clock):
    sim.admin.skew = 90
    assert sim.sql("SELECT strftime('%s', 'now'), 'now'") == [(str(int(clock()) + 90), "now")]


def test_a_wrong_monitor_password_takes_every_node_offline(sim):
    sim.sql("SET mysql-monitor_password='other'", "LOAD MYSQL VARIABLES TO RUNTIME")
    sim.check(3)
    assert sim.online(OFFLINE) == ["db1:3306", "db2:3306", "db3:3306"]


def test_traffic_follows_the_layout(sim, clock):
    clock.advance(10)
    assert pool(sim, "Queries") == {(WRITER, "db1"): 3000, (READER, "db2"): 4764, (READER, "db3"): 4235}
    assert set(pool(sim, "ConnUsed")) == {(WRITER, "db1"), (READER, "db2"), (READER, "db3")}
    sim.sql(*FENCE)
    clock.advance(4)
    assert pool(sim, "ConnUsed") == {}
    assert pool(sim, "Queries")[WRITER, "db1"] == 3000


def test_a_pinned_client_holds_its_row_until_it_is_killed(sim, clock):
    session = sim.pin(sim.nodes[1], READER, user="batch", age=2)
    sim.sql(*FENCE)
    clock.advance(1)
    assert (READER, "db2:3306", "OFFLINE_HARD", 900) in sim.layout()
    assert pool(sim, "ConnUsed") == {(READER, "db2"): 1}
    listed = "SELECT SessionID, user, srv_host, time_ms, status_flags FROM stats_mysql_processlist"
    assert sim.sql(listed) == [(str(session), "batch", "db2", "3000", "4")]

    sim.sql(f"KILL CONNECTION {session}")
    assert (pool(sim, "ConnUsed"), sim.sql(listed)) == ({}, [])
    assert {group for group, *_ in sim.layout()} == {WRITER}


def test_a_restart_keeps_only_what_is_on_disk(sim):
    before = sim.layout()
    sim.sql("CREATE TABLE proxydeck_claim (owner)", "UPDATE mysql_servers SET weight = 1", *FENCE)
    sim.admin.restart()
    assert sim.layout() == before
    assert sim.sql("SELECT COUNT(*) FROM mysql_server_galera_log") == [("3",)]
    assert ("proxydeck_claim",) not in sim.sql("SHOW TABLES")


def test_clusters_and_proxies_are_independent(clock):
    sim = simulate(2, clusters=2, proxies=2, clustered=True, clock=clock)
    differing = "SELECT hostname, name FROM stats_proxysql_servers_checksums WHERE diff_check > 0"
    assert sim.sql(differing) == []
    sim.admins[1].monitor.cut_off[Address("db3", 3306)] = "timeout check"
    sim.check(3)
    assert [sim.online(200, proxy) for proxy in (0, 1)] == [["db3:3306"], ["db4:3306"]]
    assert [sim.writers(proxy) for proxy in (0, 1)] == [["db1:3306"], ["db1:3306"]]
    assert sim.sql(differing) == [("proxy2", "mysql_servers")]


async def test_nodes_show_and_set_their_values(clock):
    sim = simulate(pxc=True, clock=clock)
    db1, db2, _ = sim.nodes
    link = sim.node(db1.address)
    await link.execute("SET GLOBAL wsrep_desync=1")
    status = dict((await link.query("SHOW GLOBAL STATUS LIKE 'wsrep%'")).rows)
    assert (status["wsrep_local_state"], "wsrep_desync" in status) == ("2", False)
    shown = await link.query("SHOW GLOBAL VARIABLES WHERE Variable_name IN ('wsrep_desync', 'absent')")
    assert shown.rows == (("wsrep_desync", "ON"),)

    await sim.node(db2.address).execute("SET GLOBAL pxc_maint_mode = 'MAINTENANCE'")
    sim.check()
    assert sim.writers() == ["db3:3306"]
    assert (WRITER, "db2:3306", "SHUNNED", 900) in sim.layout()


@pytest.mark.parametrize(
    ("sql", "privileged", "code"),
    [
        ("SET GLOBAL pxc_maint_mode=MAINTENANCE", True, 1193),
        ("SET GLOBAL wsrep_reject_queries=SOME", True, 1231),
        ("SET GLOBAL wsrep_reject_queries=ALL", False, 1227),
        ("DROP DATABASE app", True, 1064),
    ],
)
async def test_a_node_refuses_and_stays_as_it_was(sim, sql, privileged, code):
    db1 = sim.nodes[0]
    db1.privileged, before = privileged, dict(db1.values)
    with pytest.raises(StatementError) as refused:
        await sim.node(db1.address).execute(sql)
    assert (refused.value.code, db1.values) == (code, before)


async def test_logins_and_dead_servers(sim):
    db1 = sim.nodes[0]
    assert await sim.try_login(db1.address, APP.user, APP.password) is None
    assert (await sim.try_login(db1.address, APP.user, "other")).cause is LinkCause.LOGIN_REFUSED
    db1.kill()
    sim.admin.kill()
    for link in (sim.node(db1.address), sim.node(Address("elsewhere", 1)), sim.proxy(sim.admin.address)):
        with pytest.raises(LinkError, match="Cannot connect"):
            await link.query("SHOW GLOBAL STATUS")
    sim.node_login = False
    assert sim.node(db1.address) is None


@pytest.mark.parametrize(("moment", "applied"), [("before", False), ("after", True)])
async def test_a_hook_fails_a_statement_before_or_after_it_runs(sim, moment, applied):
    async def lose_the_connection(statement):
        await asyncio.sleep(0)
        if not statement.reads_only:
            raise LinkError("lost")

    getattr(sim, moment).append(lose_the_connection)
    link = sim.proxy(sim.admin.address)
    with pytest.raises(LinkError):
        await link.execute("DELETE FROM mysql_servers")
    assert (await link.query("SELECT COUNT(*) FROM mysql_servers")).rows == (("0" if applied else "3",),)
    assert sim.changes == ["DELETE FROM mysql_servers"] * applied


async def test_it_needs_no_socket_and_no_thread(monkeypatch):
    monkeypatch.delattr(socket, "socket")
    monkeypatch.delattr(threading.Thread, "start")
    sim = simulate()
    assert await sim.proxy(sim.admin.address).execute("UPDATE mysql_servers SET weight = 2") == 3


def test_any_bytes_in_a_comment_survive_every_layer(sim):
    comment = b"it's [bold]\x1b[2J\xff\xfe; x"
    sim.sql(f"UPDATE mysql_servers SET comment = CAST(X'{comment.hex()}' AS TEXT)", "LOAD MYSQL SERVERS TO RUNTIME")
    sim.check()
    sim.sql("SAVE MYSQL SERVERS FROM RUNTIME", "SAVE MYSQL SERVERS TO DISK")
    assert sim.sql("SELECT DISTINCT hex(comment), typeof(comment) FROM disk.mysql_servers") == [
        (comment.hex().upper(), "text")
    ]
