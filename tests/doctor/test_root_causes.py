"""The doctor puts the cause first, and leaves out what follows from it."""

import pytest

from proxydeck.clients.locks import all_lock_rows
from tests.doctor.cases_health import NON_PRIMARY
from tests.doctor.world import World
from tests.lab.topologies import rearrange, replication


async def codes(world, **options):
    result = await world.report(**options)
    shown = [finding.code for finding in result.findings if finding.severity != "info"]
    return shown, {finding.code: finding.explained_by for finding in result.explained}


async def test_lost_quorum_is_the_only_finding_and_names_the_node_to_bootstrap():
    world = World()
    world.kill(world.db1, world.db2)
    world.set(world.db3, **NON_PRIMARY)
    shown, explained = await codes(world)
    assert shown == ["no-quorum"] and explained["non-primary"] == explained["node-out"] == "no-quorum"
    assert "`proxydeck bootstrap db3:3306`" in (await world.report()).findings[0].fix


async def test_with_all_nodes_down_it_says_what_to_run_on_the_hosts():
    world = World()
    world.kill(*world.nodes)
    assert (await codes(world))[0] == ["all-nodes-down"]
    assert "galera_new_cluster" in (await world.report()).findings[0].fix


async def test_nodes_that_refuse_the_monitor_are_not_down():
    world = World()
    world.sim.node_login = False
    for node in world.nodes:
        node.accounts = {}
    world.check()
    shown, explained = await codes(world)
    assert set(shown) == {"monitor-login"} and explained["no-writer"] == "monitor-login"


async def test_the_lock_behind_a_stall_becomes_critical_and_comes_before_older_problems():
    world = World()
    world.define("writer_is_also_reader = 0")
    world.load("UPDATE mysql_query_rules SET destination_hostgroup = 101 WHERE rule_id = 2")
    world.block(world.db1)
    world.waiting("write", 2)
    first, second, *_ = (await world.report()).findings
    assert (first.code, first.severity, second.code) == ("lock-waits", "critical", "empty-reader-hostgroup")
    assert "Nothing commits" in first.message and "`proxydeck kill 7 --node db1:3306`" in first.fix
    assert (await codes(world))[1] == {"clients-stalled": "lock-waits"}


async def test_behind_a_schema_change_nobody_is_offered_for_killing():
    world = World()
    world.block(world.db1, statement="UPDATE t SET a = 1")
    world.block(world.db2, statement="ALTER TABLE orders ADD note TEXT", victims=0)
    world.waiting("commit", 3)
    assert await codes(world) == (["clients-stalled"], {"lock-waits": "clients-stalled"})
    assert (
        "on db2, session 7 (backup@10.0.0.9) has been running `ALTER TABLE"
        in (await world.report()).findings[0].message
    )


async def test_the_locks_begin_with_the_schema_change_that_the_header_names():
    world = World()
    world.block(world.db1, statement="UPDATE t SET a = 1")
    world.block(world.db2, statement="ALTER TABLE orders ADD note TEXT", victims=0)
    snapshot = await world.snapshot()
    first = all_lock_rows(snapshot, snapshot.frame.nodes)[0]
    assert (first.node, first.session.id, first.holds) == (world.db2.address, 7, "schema")


async def test_a_schema_change_on_a_replica_is_not_blamed_for_a_lock_on_the_primary():
    world = World()
    rearrange(world.sim, replication)
    world.block(world.db1)
    world.block(world.db2, statement="ALTER TABLE orders ADD note TEXT", victims=0)
    world.waiting("write", 3)
    cause = (await world.assessment()).problems()[0].text
    assert "On db1" in cause and "row lock" in cause and "ALTER" not in cause


async def test_a_silenced_cause_hides_nothing():
    world = World()
    world.kill(*world.nodes)
    assert "no-writer" in (await codes(world, silence=frozenset({"all-nodes-down"})))[0]


async def test_one_clusters_outage_hides_nothing_of_another():
    world = World(clusters=2)
    world.kill(*world.nodes[:4])
    findings = (await world.report()).findings
    assert {finding.cluster for finding in findings if finding.code == "node-out"} == {200}


async def test_a_rule_that_load_drops_is_not_said_to_wait_for_a_load():
    world = World()
    world.load("INSERT INTO mysql_query_rules (rule_id, active, client_addr) VALUES (9, 1, '10.%.1')")
    assert (await codes(world))[0] == ["rule-not-loadable"]


@pytest.mark.parametrize("statement", ["COMMIT", "UPDATE t SET a = 1"])
async def test_when_a_standby_stops_replication_only_its_blocker_is_offered_for_killing(statement):
    world = World()
    world.block(world.db1, statement=statement)
    world.block(world.db3)
    world.db3.set(wsrep_local_recv_queue=40)
    world.waiting("commit", 3)
    findings = [finding for finding in (await world.report()).findings if "proxydeck kill" in finding.fix]
    assert [(finding.severity, finding.node.host) for finding in findings] == [("critical", "db3")]


async def test_locks_on_the_writer_are_not_the_cause_of_reads_that_a_rule_delays():
    world = World()
    world.load("INSERT INTO mysql_query_rules (rule_id, active, match_digest, delay) VALUES (-5, 1, '^SELECT', 4000)")
    world.block(world.db1)
    world.waiting("delay", 2, hostgroup=101)
    assert "delays their statements: rule -5 (4000 ms)" in (await world.report()).findings[0].message
