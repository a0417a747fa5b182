"""The new writer is fit when it is released to, is seen to take writes, and stays the writer."""

import asyncio
from dataclasses import replace

import pytest

from proxydeck.actions.planning.guards import fitness
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.reject import Reject
from proxydeck.errors import StatementError
from proxydeck.observe.observer import Observer
from tests.actions.staged_faults import LOAD, cut_off, end_later, fail_once, in_the_pause, keep_the_pause_open, pauses


def writers_loaded(desk):
    """Fills with the writers after each LOAD."""
    seen = []
    desk.after_each_load(lambda: seen.append(desk.sim.writers()))
    return seen


async def test_a_target_whose_row_allows_no_connection_is_refused(desk):
    desk.sim.sql("UPDATE mysql_servers SET max_connections=0 WHERE hostname='db2'", LOAD)
    await desk.settle()
    assert await desk.guards(Promote("db2")) == await desk.guards(Drain("db1")) == {"target-full"}


async def test_a_target_at_its_own_limit_of_connections_is_refused(desk):
    desk.sim.nodes[1].set(max_connections="20", threads_connected="20")
    assert await desk.guards(Promote("db2")) == {"target-full"}


@pytest.mark.parametrize("node_login", [True, False])
async def test_a_new_writer_that_takes_no_writes_is_switched_away_from_with_a_fence(desk, node_login):
    desk.sim.node_login, desk.sim.nodes[1].admits_clients = node_login, False
    before, seen = desk.memory(), writers_loaded(desk)
    outcome = await desk.act(Promote("db2"))
    assert (outcome.exit, outcome.status, desk.memory()) == (5, Status.ROLLED_BACK, before)
    assert seen == [[], ["db2:3306"], [], ["db1:3306"]]
    assert "takes no writes" in outcome.message and "The writer is db1:3306" in outcome.message


@pytest.mark.parametrize(
    ("traffic", "verdict"), [(True, "db2:3306 has committed writes since"), (False, "No write has reached db2:3306")]
)
async def test_the_outcome_says_whether_the_new_writer_was_seen_to_write(desk_at, traffic, verdict):
    assert verdict in (await desk_at(traffic=traffic).do(Promote("db2"))).message


@pytest.mark.parametrize("change", [{"wsrep_reject_queries": "ALL"}, {"read_only": "ON"}, {"wsrep_desync": "ON"}])
async def test_a_target_that_becomes_unable_to_write_in_the_pause_is_never_released_to(desk, change):
    keep_the_pause_open(desk)
    in_the_pause(desk, lambda: desk.sim.nodes[1].set(**change))
    seen = writers_loaded(desk)
    outcome = await desk.act(Promote("db2"))
    assert (outcome.exit, seen) == (5, [[], ["db1:3306"]])
    assert "cannot write any more" in outcome.message


async def test_without_a_node_login_the_queue_in_the_galera_log_is_a_guard(desk):
    desk.sim.node_login = False
    desk.sim.nodes[1].set(wsrep_local_recv_queue="27")
    await desk.settle()
    assert await desk.guards(Promote("db2")) == {"target-behind"}


async def test_one_failed_query_to_the_old_writer_does_not_count_as_caught_up(desk):
    desk.sim.nodes[0].set(wsrep_last_committed=10**9)
    errors = fail_once(desk, "LIKE 'wsrep_last_committed'", StatementError("Query execution was interrupted"))
    outcome = await desk.act(Promote("db2"))
    assert (errors, outcome.exit, desk.sim.writers()) == ([], 5, ["db1:3306"])


async def test_an_old_writer_that_only_we_cannot_reach_is_an_obstacle(desk):
    in_the_pause(desk, lambda: cut_off(desk, desk.sim.nodes[0].address))
    outcome = await desk.act(Promote("db2"))
    assert (outcome.exit, desk.sim.writers()) == (5, ["db1:3306"])
    assert "was not seen to have caught up" in outcome.message


async def test_an_old_writer_that_has_left_the_cluster_is_not(desk):
    in_the_pause(desk, lambda: (desk.sim.nodes[0].kill(), desk.sim.nodes[1].set(wsrep_cluster_size=2)))
    await desk.act(Promote("db2"))
    assert (desk.sim.writers(), desk.weights()["db2"]) == (["db2:3306"], 1001)


@pytest.mark.parametrize("intent", [Drain("db1"), Reject("db1")])
async def test_no_absent_node_is_left_ranked_above_the_new_writer(desk_at, intent):
    desk = desk_at(weights=(1002, 900, 1001), reader_mode=1)
    desk.sim.nodes[2].set(wsrep_desync="ON")
    await desk.settle()
    await desk.do(intent)
    desk.sim.nodes[2].set(wsrep_desync="OFF")
    await desk.settle()
    assert desk.sim.writers() == ["db2:3306"]


async def test_a_long_read_on_the_target_is_waited_for_with_writes_running(desk):
    end_later(desk, 12, desk.sim.pin(desk.sim.nodes[1], hostgroup=101, flags=0, age=3))
    spans = pauses(desk)
    await desk.do(Promote("db2"))
    assert [end - start < 0.1 for start, end in spans] == [True]


async def test_going_back_never_leaves_a_transaction_open_on_another_writer(desk):
    """The pause keeps the old ranks, so a check in the middle of it elects the old writer and no other."""
    desk.sim.pin(desk.sim.nodes[0], flags=0)
    seen = set()
    desk.sim.before.append(lambda _: seen.update(desk.sim.writers()))
    in_the_pause(desk, lambda: asyncio.get_running_loop().call_later(0.5, desk.sim.check))
    assert ((await desk.act(Promote("db2"))).status, seen) == (Status.ROLLED_BACK, {"db1:3306"})


async def test_a_target_over_its_latency_limit_is_refused_whichever_hostgroup_memory_has_it_in(desk):
    desk.sim.sql("UPDATE mysql_servers SET max_latency_ms = 1 WHERE hostname = 'db2'", LOAD)
    await desk.settle()
    snapshot = await Observer(desk.sim, desk.clock).read()
    cluster = snapshot.clusters[0]
    member = next(each for each in cluster.members if each.address.host == "db2")
    slow = replace(member, pool=[row._replace(latency_us=5000) for row in member.pool])
    for row in (member.rows[0], member.rows[0].at(cluster.definition.offline, "ONLINE")):
        found = fitness(snapshot.topology_of(cluster), snapshot.proxy, cluster, slow, row, edited=False)
        assert [guard.name for guard in found] == ["target-full"]
