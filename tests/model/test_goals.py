"""What `wait --until synced` takes as proof, so that the step after it does not race with the monitor."""

import pytest

from proxydeck.model.goals import Goal, obstacle
from proxydeck.observe.observer import Observer
from tests.lab import config
from tests.lab.simulated import Clock, simulate


@pytest.fixture(params=[True, False], ids=["node login", "no node login"])
def sim(request):
    sim = simulate(clock=Clock(), interval_ms=5000)
    sim.node_login = request.param
    return sim


async def why_not_synced(sim, since, *, patient=True):
    snapshot = await Observer(sim, sim.clock).read()
    return obstacle(Goal.SYNCED, snapshot, config.WRITER, sim.nodes[1].address, since, patient=patient)


async def test_a_check_that_failed_during_the_restart_is_no_proof(sim):
    since = sim.clock()
    sim.nodes[1].kill()
    sim.clock.advance(15)
    sim.catch_up()
    sim.nodes[1].start()
    assert await why_not_synced(sim, since) == "ProxySQL's last check of it failed: cannot connect"
    assert (await why_not_synced(sim, since, patient=False) is None) == sim.node_login
    sim.clock.advance(15)
    assert await why_not_synced(sim, since) is None


async def test_a_node_that_proxysql_has_stopped_checking_is_awaited(sim):
    sim.nodes[1].kill()
    sim.clock.advance(120)
    sim.catch_up()
    sim.nodes[1].start()
    since = sim.clock()
    assert await why_not_synced(sim, since) == "ProxySQL has not checked it since the wait began"
    sim.clock.advance(15)
    assert await why_not_synced(sim, since) is None


async def test_a_passed_check_counts_once_the_rows_have_followed(sim):
    since = sim.clock()
    sim.clock.advance(5)
    sim.catch_up()
    sim.sql(
        f"UPDATE mysql_servers SET hostgroup_id={config.OFFLINE} WHERE hostname='db2'", "LOAD MYSQL SERVERS TO RUNTIME"
    )
    assert await why_not_synced(sim, since) == "ProxySQL has not brought it back yet"
    sim.clock.advance(5)
    assert await why_not_synced(sim, since) is None


async def test_a_node_that_rejects_queries_is_synced_although_offline(sim):
    since = sim.clock()
    sim.nodes[1].set(wsrep_reject_queries="ALL")
    sim.clock.advance(5)
    assert await why_not_synced(sim, since) is None
    assert sim.online(config.OFFLINE) == ["db2:3306"]


async def test_with_the_monitor_off_only_the_nodes_own_word_can_tell(sim):
    sim.sql("SET mysql-monitor_enabled='false'", "LOAD MYSQL VARIABLES TO RUNTIME")
    sim.clock.advance(60)
    assert (await why_not_synced(sim, sim.clock()) is None) == sim.node_login
