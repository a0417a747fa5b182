import asyncio
import json
from contextlib import aclosing
from pathlib import Path

import pytest

from proxydeck.actions.planning.plan import Context
from proxydeck.actions.verbs.promote import Promote
from proxydeck.errors import InputError
from proxydeck.health.assessment import Assessment
from proxydeck.model.address import Address
from proxydeck.model.frame import Frame, ProxyFrame, Table
from proxydeck.model.tables import catalog
from proxydeck.observe import readings
from proxydeck.observe.history import History
from proxydeck.observe.observer import Observer
from proxydeck.topology import interpret
from proxydeck.topology.galera.monitor import CHECKS
from tests.lab import PASSWORDS
from tests.lab.simulated import simulate
from tests.virtual_time import VirtualTime

LOAD = "LOAD MYSQL SERVERS TO RUNTIME"
TRACES = Path(__file__).parents[1] / "samples" / "traces"


@pytest.fixture
async def clock(monkeypatch):
    return VirtualTime(monkeypatch)


async def refreshes(observer, count):
    async with aclosing(observer.watch()) as snapshots:
        for _ in range(count):
            yield await anext(snapshots)


def roles(snapshot):
    return {member.address.host: member.label for member in snapshot.clusters[0].members}


async def test_a_steady_refresh_takes_five_statements_at_most_and_rarely_the_write_lock(clock):
    sim = simulate(clock=clock, interval_ms=5000)
    observer, sent = Observer(sim, clock), []
    observer.wanted = [readings.sessions()]
    async for _ in refreshes(observer, 70):
        sent.append([statement.sql for statement in sim.statements if statement.address in sim.proxies])
        sim.statements.clear()
    steady = sent[2:]
    assert max(map(len, steady)) == 5
    assert sum("runtime_mysql_servers" in sql for refresh in steady for sql in refresh) == 2
    assert not any("_reset" in sql for refresh in sent for sql in refresh)


async def test_a_move_shows_at_the_next_refresh_and_an_unloaded_edit_soon_after(clock):
    sim = simulate(clock=clock)
    observer = Observer(sim, clock)
    await observer.read()
    sim.nodes[0].set(wsrep_desync="ON")
    sim.check()
    assert roles(await observer.read(whole=False))["db1"] == "offline"
    sim.sql("UPDATE mysql_servers SET weight=7")
    *_, last = [snapshot async for snapshot in refreshes(observer, 7)]
    assert {row.weight for row in last.proxy.servers(catalog.Layer.MEMORY)} == {7}


@pytest.mark.parametrize("frozen", ["db2", "proxy1"])
async def test_a_frozen_server_does_not_hold_up_the_stream(clock, frozen):
    sim = simulate(clock=clock, proxies=2)
    observer = Observer(sim, clock)
    await observer.read()
    sim.before.append(lambda statement: asyncio.sleep(3600) if statement.address.host == frozen else None)
    started = clock()
    *_, last = [snapshot async for snapshot in refreshes(observer, 5)]
    assert clock() - started < 5 and last.at - last.proxies[1].frame.at < 0.5


async def test_a_proxy_that_stops_answering_keeps_its_last_tables_and_comes_back(clock):
    sim = simulate(clock=clock)
    observer = Observer(sim, clock)
    good = await observer.read()
    sim.admin.kill()
    await asyncio.sleep(10)
    gone = await observer.read()
    assert gone.proxy.error and gone.proxy.frame.at == good.proxy.frame.at and roles(gone) == roles(good)
    sim.admin.restart()
    assert (await observer.read(whole=False)).proxy.error is None


async def test_a_missing_table_takes_nothing_else_with_it(clock):
    sim = simulate(clock=clock)
    observer = Observer(sim, clock)
    await observer.read()
    sim.sql("DROP TABLE disk.mysql_query_rules_fast_routing")
    snapshot = await observer.read()
    assert "no table" in snapshot.proxy.why_not("disk.mysql_query_rules_fast_routing")
    assert snapshot.proxy.records("runtime_mysql_query_rules") and roles(snapshot)["db1"] == "writer"


async def test_a_missing_column_is_named_and_not_read_as_zero(clock):
    sim = simulate(clock=clock)
    link = sim.proxy(sim.proxies[0])

    class WithoutConnUsed:
        async def query(self, sql):
            table = await link.query(sql)
            return Table(tuple(name.replace("ConnUsed", "renamed") for name in table.columns), table.rows)

    sim.proxy = lambda _: WithoutConnUsed()
    snapshot = await Observer(sim, clock).read()
    assert snapshot.proxy.why_not(catalog.POOL) == "stats_mysql_connection_pool has no column ConnUsed"
    assert roles(snapshot)["db1"] == "writer"
    assert [guard.name for guard in Promote("db2").plan(Context(snapshot)).guards] == ["read-only"]


async def test_a_snapshot_holds_no_password(clock):
    sim, secret = simulate(clock=clock, clustered=True), next(iter(PASSWORDS))
    job = f"1, 3000, 'check', '--proxysql-password', '{secret}', '-p={secret}'"
    sim.sql(f"INSERT INTO scheduler (id, interval_ms, filename, arg1, arg2, arg3) VALUES ({job})")
    frame = (await Observer(sim, clock).read()).frame
    assert "mysql-monitor_password" in repr(frame)
    assert not any(password in repr(frame) for password in PASSWORDS)


async def test_history_outlives_the_proxys_hundred_checks_and_a_restart_gives_no_negative_rate(clock):
    sim, history, rates = simulate(clock=clock, interval_ms=100), History(), []
    async for snapshot in refreshes(Observer(sim, clock), 20):
        history.update(snapshot)
        rates += history.rates.pool.values()
        if 12 < clock() - history.checks[sim.nodes[0].address][0].at < 13.5:
            sim.admin.restart()
    times = [check.at for check in history.checks[sim.nodes[0].address]]
    assert len(times) > 150 and times == sorted(set(times))
    assert min(map(min, rates)) >= 0 < max(rate.queries for rate in rates)


async def test_a_writer_is_not_given_up_for_one_slow_check(clock):
    sim = simulate(1, clock=clock, interval_ms=5000, reader_mode=1)
    sim.admin.monitor.cut_off[sim.nodes[0].address] = "timeout check"
    conditions = []
    for _ in range(3):
        sim.check()
        conditions.append(Assessment(await Observer(sim, clock).read()).select()[0].condition)
    assert conditions == ["DEGRADED", "DEGRADED", "NO WRITER"]


async def test_names_must_be_unambiguous(clock):
    sim = simulate(clock=clock, clusters=2)
    sim.sql("INSERT INTO mysql_servers (hostgroup_id, hostname, port) VALUES (100, 'db1', 3307), (200, '::1', 3306)")
    snapshot = await Observer(sim, clock).read()
    assert snapshot.find("DB1:3307")[1].role == "missing"
    assert snapshot.find("[::1]:3306")[0].definition.writer == 200
    with pytest.raises(InputError, match="db1:3306 in 100, db1:3307 in 100"):
        snapshot.find("db1")
    with pytest.raises(InputError, match="--cluster"):
        snapshot.one_cluster(None)


def captured(version, **replaced):
    raw = {**json.loads((TRACES / version / "tables.json").read_text()), **replaced}
    tables = {n: Table(tuple(t["columns"]), tuple(map(tuple, t["rows"]))) for n, t in raw.items() if "columns" in t}
    newest = max(int(row[2]) for row in tables[CHECKS].rows) / 1e6
    return interpret(Frame(newest, (ProxyFrame(Address("proxy", 6032), newest, version=version, tables=tables),)))


@pytest.mark.parametrize("version", ["2.0.15", "2.7.1"])
def test_tables_captured_from_real_proxies(version):
    snapshot = captured(version)
    assert list(roles(snapshot).values()) == ["writer", "standby, reads", "standby, reads"]
    assert Assessment(snapshot).select()[0].condition == "HEALTHY"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        # Before 2.0.13 a standby had no row in the writer hostgroup.
        (
            [(100, 1, "ONLINE"), (102, 2, "ONLINE"), (102, 3, "ONLINE"), (101, 3, "ONLINE")],
            "writer/standby/standby, reads",
        ),
        ([(100, 1, "SHUNNED"), (9101, 1, "ONLINE"), (100, 2, "ONLINE"), (101, 3, "ONLINE")], "offline/writer/reader"),
        ([(100, 1, "SHUNNED"), (100, 2, "ONLINE"), (9101, 3, "SHUNNED")], "failing/writer/offline"),
        ([(100, 1, "OFFLINE_HARD"), (100, 2, "ONLINE")], "missing/writer/missing"),
    ],
)
def test_roles_read_through_the_raw_statuses(rows, expected):
    columns = ["hostgroup_id", "hostname", "port", "status", "weight"]
    cells = [[str(group), f"127.0.1.1{n}", "3306", status, str(10 - n)] for group, n, status in rows]
    snapshot = captured("2.0.15", runtime_mysql_servers={"columns": columns, "rows": cells})
    assert "/".join(label for _, label in sorted(roles(snapshot).items())) == expected


async def test_a_check_that_is_dated_in_the_future_does_not_pass_for_the_latest(clock):
    sim = simulate(clock=clock)
    sim.sql(
        f"INSERT INTO monitor.{CHECKS} (hostname, port, time_start_us, success_time_us, error) "
        f"VALUES ('db2', 3306, {int((clock() + 3600) * 1e6)}, 0, 'timeout or error in creating new connection')"
    )
    snapshot = await Observer(sim, clock).read()
    assert Assessment(snapshot).select()[0].condition == "HEALTHY"
    assert not any(row.get("error") for row in snapshot.proxy.records(CHECKS))
