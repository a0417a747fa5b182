"""Forking a frame: the sandbox starts where the recording stood, and goes on from there."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from proxydeck.connect.live import LiveNetwork
from proxydeck.errors import InputError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.frame import Frame, ProxyFrame, Table
from proxydeck.model.tables import catalog
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer
from proxydeck.topology.galera.monitor import CHECKS
from tests.lab import OFFLINE, PASSWORDS, Clock, Simulation, simulate

TRACES = Path(__file__).parents[1] / "samples" / "traces"
DAY = 86400


async def frame_of(sim):
    observer = Observer(sim, sim.clock)
    observer.wanted = [readings.sessions()]
    return (await observer.read()).frame


def with_tables(frame, **changes):
    [proxy] = frame.proxies
    return replace(frame, proxies=(replace(proxy, tables={**proxy.tables, **changes}),))


def captured(version):
    """Tables that a real ProxySQL gave under traffic."""
    raw = json.loads((TRACES / version / "tables.json").read_text())
    tables = {name: Table(tuple(t["columns"]), tuple(map(tuple, t["rows"]))) for name, t in raw.items() if "rows" in t}
    at = max(int(row["time_start_us"]) for row in tables[CHECKS].records()) / 1e6 + 0.5
    return Frame(at, (ProxyFrame(Address("proxy", 6032), at, version=version, tables=tables),))


async def test_a_fork_reads_as_its_frame_did():
    source = simulate(clock=Clock())
    source.nodes[2].set(read_only="ON")
    source.pin(source.nodes[0], age=7)
    source.clock.advance(3.2)
    source.sql("SELECT * FROM runtime_mysql_servers")  # Purges the rows that the move left behind.
    frame = await frame_of(source)
    again = await frame_of(Simulation(frame, source.clock))
    assert again.nodes == frame.nodes
    before, after = (dict(each.proxies[0].tables) for each in (frame, again))
    # The pool's connections are simulated afresh. Its counters go on.
    assert [row[9] for row in after.pop(catalog.POOL).rows] == [row[9] for row in before.pop(catalog.POOL).rows]
    assert set(after.pop(CHECKS).rows) == set(before.pop(CHECKS).rows)
    assert after == before
    assert not any(password in repr(again) for password in PASSWORDS)


async def test_a_short_statement_of_the_recording_does_not_run_for_ever():
    source = simulate(clock=Clock())
    client = source.admin.sessions.clients[source.pin(source.nodes[0], flags=0)]
    client.command, client.query = "Query", "UPDATE hot SET n = n + 1"
    running = "SELECT info FROM stats_mysql_processlist WHERE command = 'Query'"
    assert source.sql(running)
    fork = Simulation(await frame_of(source), source.clock)
    source.clock.advance(1)
    assert fork.sql(running) == []


@pytest.mark.parametrize("version", ["2.0.15", "2.7.1"])
def test_a_real_capture_stays_still_and_carries_traffic_with_no_node_readings(version):
    frame, clock = captured(version), Clock()
    sim = Simulation(frame, clock)
    layout = sim.layout()
    queries = "SELECT Queries FROM stats_mysql_connection_pool WHERE hostgroup = 100 AND status = 'ONLINE'"
    [(before,)] = sim.sql(queries)
    clock.advance(60)
    assert (sim.layout(), sim.writers()) == (layout, ["127.0.1.11:3306"])
    assert int(sim.sql(queries)[0][0]) > int(before) > 0
    assert sim.node(Address("127.0.1.11", 3306)) is None

    sim.sql("UPDATE mysql_servers SET weight = 2000 WHERE hostname = '127.0.1.13'", "LOAD MYSQL SERVERS TO RUNTIME")
    clock.advance(5)
    assert sim.writers() == ["127.0.1.13:3306"]
    assert sim.sql("SELECT * FROM stats_mysql_processlist WHERE srv_host = '127.0.1.11'") == []


@pytest.mark.lab(reader_mode=1)
async def test_a_rehearsal_ends_where_the_real_proxy_does(real_lab):
    db1, _, db3 = real_lab.nodes
    with real_lab.traffic(), closing(LiveNetwork(real_lab.settings)) as network:
        sim = Simulation((await Observer(network).read()).frame, Clock())
    assert sim.layout() == real_lab.proxy.layout()

    change = (f"UPDATE mysql_servers SET weight = 2000 WHERE hostname = '{db3.host}'", "LOAD MYSQL SERVERS TO RUNTIME")
    await sim.node(db1.address).execute("SET GLOBAL read_only = ON")
    sim.sql(*change)
    sim.check()
    assert sim.writers() == [str(db3)]
    db1.sql("SET GLOBAL read_only = ON")
    real_lab.sql(*change)
    real_lab.wait_until(lambda: real_lab.proxy.layout() == sim.layout())


async def test_an_old_frame_is_moved_to_now_with_its_checks_in_phase():
    source = simulate(clock=Clock(), interval_ms=5000)
    source.clock.advance(7)
    clock = Clock(source.clock() + DAY)
    sim = Simulation(await frame_of(source), clock)
    age = "SELECT strftime('%s', 'now') - MAX(time_start_us) / 1000000 FROM mysql_server_galera_log"
    assert sim.sql(age) == [("2",)]
    clock.advance(3)
    assert sim.sql(age) == [("0",)]


@pytest.mark.parametrize("node_login", [True, False])
async def test_a_node_that_was_down_stays_down(node_login):
    source = simulate(clock=Clock(), interval_ms=5000)
    source.nodes[0].kill()
    source.clock.advance(15)
    source.node_login = node_login
    sim = Simulation(await frame_of(source), source.clock)
    sim.sql("LOAD MYSQL SERVERS TO RUNTIME")
    sim.clock.advance(5)
    assert (sim.writers(), sim.online(OFFLINE)) == (["db2:3306"], ["db1:3306"])


async def test_a_synced_node_catches_up_and_a_joining_one_does_not():
    source = simulate()
    source.nodes[1].set(wsrep_last_committed=997)
    source.nodes[2].set(wsrep_last_committed=40, wsrep_local_state=1)
    sim = Simulation(await frame_of(source))
    assert [node.values["wsrep_last_committed"] for node in sim.nodes] == ["1000", "1000", "40"]


async def test_another_versions_tables_are_followed():
    source = simulate()
    source.sql(*(f"DROP TABLE {layer.value}mysql_hostgroup_attributes" for layer in catalog.Layer))
    source.sql("ALTER TABLE mysql_servers ADD COLUMN zone DEFAULT 'east'")
    sim = Simulation(await frame_of(source))
    assert sim.sql("LOAD MYSQL SERVERS TO RUNTIME", "SELECT DISTINCT zone FROM mysql_servers") == [("east",)]
    with pytest.raises(StatementError, match="no such table"):
        sim.sql("SELECT * FROM mysql_hostgroup_attributes")


async def test_names_in_a_frame_never_become_sql():
    odd = 'x" INT); DROP TABLE mysql_users; --'
    frame = with_tables(await frame_of(simulate()), **{odd: Table(("a",)), "scheduler": Table((odd,))})
    assert Simulation(frame).sql("SELECT username FROM mysql_users") == [("app",)]


@pytest.mark.parametrize(
    "table",
    [
        Table(("hostname", "weight"), (("db1", "-5"),)),
        Table(("hostname", "weight"), (("db1",),)),
        Table(("unheard_of!",), (("1",),)),
    ],
)
async def test_rows_that_no_proxysql_could_hold_are_refused(table):
    frame = with_tables(await frame_of(simulate()), mysql_servers=table)
    with pytest.raises(InputError, match="cannot be rehearsed"):
        Simulation(frame)
