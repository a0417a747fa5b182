"""The console on the other topologies, and the verbs of the Hostgroups view."""

import pytest

from tests.lab import READER, simulate
from tests.lab.topologies import PLAIN, group, plain, rearrange, replication, rows


@pytest.fixture
def sim():
    return simulate()


async def select(deck, *words):
    await deck.press("g")
    for _ in range(20):
        if all(word in deck.selected for word in words):
            return
        await deck.press("j")
    raise AssertionError(deck.text)


async def test_replication_shows_its_threads_and_its_own_log(console, sim):
    rearrange(sim, replication).nodes[2].set(replica_sql="No")
    deck = await console(sim)
    await deck.sees("DEGRADED", "REPLICATION", "SQL stopped", "db3:3306: It is not replicating")
    assert "P promote" in deck.text and "R reject" not in deck.text
    await deck.press("3")
    await deck.sees("READ_ONLY", "read_only is on")


async def test_a_group_offers_promote(console, sim):
    deck = await console(rearrange(sim, group))
    await deck.sees("MEMBER", "ONLINE")
    await select(deck, "db2")
    await deck.press("P")
    await deck.sees("The writer changes from db1:3306 to db2:3306")


async def test_a_row_is_drained_and_a_server_added_from_the_hostgroups_view(console, sim):
    deck = await console(rearrange(sim, plain))
    await deck.sees("2 clusters")
    await deck.press("2")
    await select(deck, "db3")
    await deck.press("D")
    await deck.planned()
    assert (await deck.apply()).exit == 0
    assert sim.online(READER) == ["db2:3306"]
    await deck.press("enter", "A")
    await deck.sees("Add a server")
    await deck.press(*"db1")
    await deck.focus("Show the plan")
    await deck.press("enter")
    await deck.sees(f"Plan: add db1:3306 --hostgroup {READER}")


async def test_a_cluster_with_a_plain_hostgroup_opens_on_the_cluster(console, sim):
    sim.sql(rows(PLAIN, sim.nodes[:1]), "LOAD MYSQL SERVERS TO RUNTIME")
    deck = await console(sim)
    await deck.sees("write 100 read 101")
    await deck.press("escape")
    await deck.sees("2 clusters", "hostgroup 200")


async def test_a_replica_is_promoted_on_the_same_keys_and_the_tree_follows(console):
    sim = simulate(interval_ms=200)
    rearrange(sim, replication)
    deck = await console(sim)
    await deck.sees("├ db2:3306", "└ db3:3306", "0 s")
    await deck.press("j", "P")
    await deck.sees("Own command", "Type db2 to go ahead")
    await deck.type("db2")
    await deck.sees("Own command none", "go ahead db2")
    await deck.press("backspace", "backspace", "backspace")
    assert (await deck.apply()).status == "done" and sim.writers() == ["db2:3306"]
    await deck.press("enter")
    await deck.sees("├ db1:3306", "└ db3:3306")
