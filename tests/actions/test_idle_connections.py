"""A drained row's idle connections, which ProxySQL would give to clients after pinging them."""

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.actions.verbs.undo import Undo
from proxydeck.actions.verbs.undrain import Undrain
from proxydeck.sandbox.pool import Demand
from tests.actions.staged_faults import LOAD, die_in_the_pause, end_later
from tests.lab import topologies
from tests.lab.config import READER


@pytest.fixture(autouse=True)
def many_readers(desk):
    desk.sim.admin.pool.demand[READER] = Demand(queries_per_second=100, connections=12)


def idle(desk):
    pool = "SELECT SUM(ConnFree) FROM stats_mysql_connection_pool WHERE srv_host = 'db3'"
    return int(desk.sim.sql(pool)[0][0])


def during_the_wait(desk, *statements):
    """Keep a drain of db3 waiting for a client, and run the statements once it has begun to."""
    end_later(desk, 20, desk.sim.pin(desk.sim.nodes[2], hostgroup=READER))
    waiting = list(statements)

    def meddle(_):
        while waiting and any("Wait until no client" in line for line in desk.said):
            desk.sim.sql(waiting.pop(0))

    desk.sim.after.append(meddle)


@pytest.mark.parametrize(
    "topology", [None, topologies.plain, topologies.replication, topologies.group, topologies.checker]
)
async def test_a_drain_leaves_none(desk, topology):
    if topology:
        topologies.rearrange(desk.sim, topology)
        await desk.settle()
    assert idle(desk)
    await desk.do(Drain("db3"))
    assert not idle(desk) and not (await desk.plan(Drain("db3"))).steps


async def test_every_other_way_to_weight_0_closes_them_too(desk):
    assert idle(desk)
    await desk.do(Reweight("db3", 0))
    assert not idle(desk)
    await desk.do(Undrain("db3"))
    assert idle(desk)
    await desk.do(Undo())
    assert not idle(desk)


async def test_a_drain_closes_those_that_a_weight_of_0_by_hand_has_left(desk):
    assert idle(desk)
    desk.sim.sql("SAVE MYSQL SERVERS FROM RUNTIME", "UPDATE mysql_servers SET weight = 0 WHERE hostname = 'db3'", LOAD)
    before = desk.memory(), desk.sim.layout()
    assert idle(desk)
    await desk.do(Drain("db3"))
    assert not idle(desk) and (desk.memory(), desk.sim.layout()) == before


async def test_edits_that_somebody_makes_during_the_wait_stay_unloaded(desk):
    tables = {"mysql_servers": "max_connections", "mysql_galera_hostgroups": "max_transactions_behind"}
    during_the_wait(desk, *(f"UPDATE {table} SET {column} = 77" for table, column in tables.items()))
    assert (await desk.act(Drain("db3"))).status is Status.DONE
    assert not idle(desk)
    for table, column in tables.items():
        assert desk.sim.sql(f"SELECT DISTINCT {column} FROM {table}") == [("77",)]
        assert ("77",) not in desk.sim.sql(f"SELECT {column} FROM runtime_{table}")


async def test_a_drain_that_cannot_close_them_is_not_called_done(desk):
    topologies.rearrange(desk.sim, topologies.checker)
    await desk.settle()
    during_the_wait(desk, "UPDATE scheduler SET comment = 'unloaded'")
    outcome = await desk.act(Drain("db3"))
    assert outcome.status is Status.DIVERGED and "`proxydeck drain db3:3306` waits" in outcome.message
    assert idle(desk) and ("unloaded",) not in desk.sim.sql("SELECT comment FROM runtime_scheduler")


async def test_a_drain_that_somebody_takes_back_during_the_wait_is_not_called_done(desk):
    during_the_wait(desk, "UPDATE mysql_servers SET weight = 800 WHERE hostname = 'db3'", LOAD)
    desk.sim.admin.pool.demand.clear()
    outcome = await desk.act(Drain("db3"))
    assert outcome.status is Status.DIVERGED and "db3:3306 gets traffic again" in outcome.message


async def test_a_result_counts_the_connections_that_it_has_not_waited_for(desk):
    desk.sim.pin(desk.sim.nodes[2], hostgroup=READER)
    assert "still has 1 connection to db3:3306" in (await desk.do(Reweight("db3", 0))).message
    assert "still has" not in (await desk.do(Reweight("db2", 5))).message


async def test_a_weight_of_0_names_the_hostgroups_that_still_use_the_node(desk):
    desk.sim.sql(topologies.rows(5, desk.sim.nodes[2:]), LOAD)
    await desk.settle()
    assert any("db3:3306 is also in hostgroup 5" in note for note in (await desk.plan(Reweight("db3", 0))).notes)


async def test_a_drain_that_recover_completes_says_what_is_left(desk):
    desk.sim.pin(desk.sim.nodes[2], hostgroup=READER)
    await die_in_the_pause(desk, intent=Drain("db3"))
    outcome = await desk.do(Recover(complete=True))
    assert "`proxydeck drain db3:3306` waits for its clients" in outcome.message
