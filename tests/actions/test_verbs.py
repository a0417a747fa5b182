"""What each verb leaves behind, on the sandbox. tests/commands runs them on a real ProxySQL."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.verbs.accept import Accept
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.keep_writer import KeepWriter
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.reject import Reject
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.actions.verbs.undo import Undo
from proxydeck.actions.verbs.undrain import Undrain
from proxydeck.errors import InputError
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster
from proxydeck.model.config import MAX_WEIGHT, Definition, Server, by_rank
from proxydeck.topology.ranking import rank_first

LOAD = "LOAD MYSQL SERVERS TO RUNTIME"


@pytest.mark.parametrize("reader_mode", [0, 1, 2])
async def test_promote_pauses_then_releases_and_never_runs_two_writers(desk_at, reader_mode):
    desk, seen = desk_at(reader_mode=reader_mode), []
    desk.after_each_load(lambda: seen.append((desk.sim.writers(), bool(desk.sim.online(101)))))
    outcome = await desk.do(Promote("db3"))
    assert seen == [([], reader_mode > 0), (["db3:3306"], reader_mode > 0)]
    assert outcome.changed and outcome.writers == (Address("db3", 3306),)
    assert [row[:2] + row[4:6] for row in desk.memory()] == [
        ("100", "db1", "ONLINE", "1000"),
        ("100", "db2", "ONLINE", "900"),
        ("100", "db3", "ONLINE", "1001"),
    ]


async def test_the_statements_sent_are_the_ones_shown(desk):
    shown = [statement.shown for statement in (await desk.plan(Reject("db1"))).statements]
    assert desk.sim.changes == []
    await desk.do(Reject("db1"))
    assert desk.sim.planned_changes == shown


@pytest.mark.parametrize(
    "intent", [Promote("db2"), Drain("db1"), Reweight("db3", 5), Reject("db2"), Reject("db1", now=True)], ids=repr
)
async def test_repeating_an_action_sends_nothing(desk, intent):
    await desk.do(intent)
    desk.sim.statements.clear()
    outcome = await desk.do(intent)
    assert (outcome.status, outcome.changed, desk.sim.changes) == (Status.UNCHANGED, False, [])


@pytest.mark.parametrize("reader_mode", [0, 1, 2])
@pytest.mark.parametrize("intent", [Promote("db2"), Drain("db1"), Reweight("db3", 5), Reject("db1")], ids=repr)
async def test_undo_puts_everything_back(desk_at, intent, reader_mode):
    desk = desk_at(reader_mode=reader_mode)
    before = desk.memory(), desk.sim.layout()
    await desk.do(intent)
    assert desk.sim.layout() != before[1]
    await desk.do(Undo())
    assert (desk.memory(), desk.sim.layout()) == before


@pytest.mark.parametrize(("away", "back"), [(Drain, Undrain), (Reject, Accept)])
@pytest.mark.parametrize(("failback", "writer"), [(False, "db2:3306"), (True, "db1:3306")])
async def test_a_returning_node_takes_the_writer_only_when_asked(desk, away, back, failback, writer):
    await desk.do(away("db1"))
    assert desk.sim.writers() == ["db2:3306"]
    await desk.do(back("db1", failback))
    await desk.settle()
    assert desk.sim.writers() == [writer]
    # A node that rejects keeps its weight, so the writer that replaces it is raised above it at once.
    weights = (1000, 1001) if not failback else (1002, 1001) if away is Reject else (1000, 900)
    assert desk.weights() == {"db1": weights[0], "db2": weights[1], "db3": 800}


async def test_a_failback_is_refused_while_the_node_is_offline_since_it_could_not_be_fenced(desk):
    await desk.do(Drain("db1"))
    desk.sim.nodes[0].kill()
    await desk.settle()
    desk.sim.nodes[0].start()
    assert await desk.guards(Undrain("db1", failback=True)) == {"target-unhealthy"}
    assert await desk.guards(Undrain("db1")) == set()
    assert any("transactions may fail" in note for note in (await desk.plan(Reweight("db1", 5000))).notes)


async def test_load_says_that_offline_soft_does_not_drain(desk):
    desk.sim.sql("UPDATE mysql_servers SET status='offline_soft' WHERE hostname='db2'")
    assert any("proxydeck drain" in note for note in (await desk.plan(Load("servers"))).notes)


async def test_another_console_can_undrain(desk, desk_at):
    await desk.do(Drain("db3"))
    await desk_at(sim=desk.sim).do(Undrain("db3"))
    assert desk.weights() == {"db1": 1000, "db2": 900, "db3": 800}


async def test_a_weight_zeroed_by_hand_cannot_be_guessed(desk):
    desk.sim.sql("UPDATE mysql_servers SET weight=0 WHERE hostname='db3'", LOAD)
    await desk.settle()
    with pytest.raises(InputError, match="reweight"):
        await desk.plan(Undrain("db3"))


async def test_reject_sets_the_variable_only_once_the_node_is_out_of_traffic(desk):
    routed = []
    desk.sim.before.append(
        lambda s: routed.append(desk.sim.online(100) + desk.sim.online(101)) if s.sql.startswith("SET GLOBAL") else None
    )
    await desk.do(Reject("db1", kill=True))
    assert routed == [["db3:3306"]]
    assert desk.sim.nodes[0].values["wsrep_reject_queries"] == "ALL_KILL"


async def test_reject_now_touches_only_the_node_and_says_what_will_fail(desk):
    plan = await desk.plan(Reject("db1", now=True))
    assert [s.shown for s in plan.statements] == ["SET GLOBAL wsrep_reject_queries=ALL"]
    assert any("FAILS" in note for note in plan.notes)


async def test_reject_without_the_privilege_leaves_the_writer_where_it_was(desk):
    desk.sim.nodes[0].privileged = False
    before = desk.memory(), desk.sim.layout()
    outcome = await desk.act(Reject("db1"))
    assert (outcome.status, outcome.changed) == (Status.ROLLED_BACK, False)
    assert "privilege" in outcome.message
    assert (desk.memory(), desk.sim.layout()) == before


async def test_without_a_node_login_promote_says_what_it_skips_and_reject_asks_for_one(desk):
    desk.sim.node_login = False
    assert any("skipped" in note for note in (await desk.plan(Promote("db2"))).notes)
    await desk.do(Promote("db2"))
    with pytest.raises(InputError, match="--node-user"):
        await desk.plan(Reject("db1"))


async def test_drain_through_pxc_maint_mode(desk_at):
    desk = desk_at(pxc=True)
    await desk.do(Drain("db1", maint_mode=True))
    assert desk.sim.nodes[0].values["pxc_maint_mode"] == "MAINTENANCE"
    assert (desk.sim.writers(), desk.weights()["db1"]) == (["db2:3306"], 1000)
    await desk.do(Undrain("db1"))
    assert desk.sim.nodes[0].values["pxc_maint_mode"] == "DISABLED"
    assert (desk.sim.writers(), desk.sim.online(101)) == (["db2:3306"], ["db1:3306", "db3:3306"])


async def test_pxc_maint_mode_is_read_back_when_the_node_sleeps_before_it_answers(desk_at):
    desk = desk_at(pxc=True)
    desk.sim.after.append(lambda s: asyncio.sleep(10) if s.sql.startswith("SET GLOBAL") else None)
    assert (await desk.do(Drain("db1", maint_mode=True))).paused_for < 1


async def test_mariadb_has_no_maint_mode(desk):
    with pytest.raises(InputError, match="Percona"):
        await desk.plan(Drain("db1", maint_mode=True))


async def test_reweight_says_when_it_changes_the_writer(desk):
    moving, staying = await desk.plan(Reweight("db2", 2000)), await desk.plan(Reweight("db2", 950))
    assert "The writer changes from db1:3306 to db2:3306." in moving.notes and moving.confirm_names
    assert not any("writer changes" in note for note in staying.notes) and not staying.confirm_names


async def test_a_reader_weight_is_the_writers_alone_and_survives_other_actions(desk_at):
    desk = desk_at(reader_mode=1)
    assert any("goes offline" in note for note in (await desk.plan(Reweight("db1", 10, reads=True))).notes)
    await desk.do(Reweight("db1", 10, reads=True))
    await desk.do(Drain("db3"))
    own = [(group, weight) for group, node, _, weight in desk.sim.layout() if node == "db1:3306"]
    assert own == [(100, 1000), (101, 10)]


async def test_keep_writer_stops_a_failback(desk):
    db1 = desk.sim.nodes[0]
    db1.kill()
    await desk.settle()
    await desk.do(KeepWriter())
    db1.start()
    await desk.settle()
    assert (desk.sim.writers(), desk.sim.online(101)) == (["db2:3306"], ["db1:3306", "db3:3306"])


async def test_keep_writer_also_stops_a_writer_that_went_read_only(desk):
    desk.sim.nodes[0].set(read_only="ON")
    await desk.settle()
    await desk.do(KeepWriter())
    desk.sim.nodes[0].set(read_only="OFF")
    await desk.settle()
    assert desk.sim.writers() == ["db2:3306"]


async def test_accept_cannot_fail_back_to_a_node_that_is_not_synced(desk):
    await desk.do(Reject("db1"))
    desk.sim.nodes[0].set(wsrep_local_state=3)
    assert await desk.guards(Accept("db1", failback=True)) == {"target-unhealthy"}


async def test_promote_with_two_writers_displaces_the_lower_one(desk_at):
    desk = desk_at(max_writers=2)
    await desk.do(Promote("db3"))
    assert desk.sim.writers() == ["db1:3306", "db3:3306"]


async def test_a_load_leaves_other_clusters_and_hostgroups_as_they_stand(desk_at):
    desk = desk_at(clusters=2)
    desk.sim.sql("INSERT INTO mysql_servers (hostgroup_id, hostname, status) VALUES (7, 'other', 'OFFLINE_SOFT')", LOAD)
    desk.sim.nodes[3].kill()
    await desk.settle()

    def others():
        return [row for row in desk.sim.layout() if row[0] not in (100, 101, 102, 9101)]

    before, memory, seen = others(), desk.memory()[3:], []
    desk.after_each_load(lambda: seen.append(others()))
    await desk.do(Promote("db2"))
    assert seen == [before, before]
    assert desk.memory()[3:] == memory


async def test_planning_asks_only_the_nodes_of_the_cluster_concerned(desk_at):
    desk = desk_at(clusters=2)
    await desk.plan(Promote("db5"))
    assert {statement.address.host for statement in desk.sim.statements} == {"proxy1", "db4", "db5", "db6"}


async def test_load_servers_is_staged_and_fenced_and_can_be_undone(desk):
    desk.sim.sql("UPDATE mysql_servers SET weight=2000 WHERE hostname='db3'")
    memory, seen = desk.memory(), []
    desk.after_each_load(lambda: seen.append(desk.sim.writers()))
    await desk.do(Load("servers"))
    assert (seen, desk.memory()) == ([[], ["db3:3306"]], memory)
    await desk.do(Undo())
    assert (desk.sim.writers(), desk.weights()["db3"]) == (["db1:3306"], 800)


async def test_an_ok_that_changed_nothing_is_not_success(desk):
    desk.after_each_load(lambda: desk.sim.admin.sql("UPDATE mysql_servers SET weight=900 WHERE hostname='db2'", LOAD))
    outcome = await desk.act(Reweight("db2", 950))
    assert (outcome.exit, outcome.status) == (5, Status.DIVERGED)


@pytest.mark.parametrize("name", ["db9", "db1'; DROP TABLE mysql_servers; --", "", "db1:1", "[bold]"])
async def test_a_wrong_node_is_an_error_that_lists_the_right_ones(desk, name):
    with pytest.raises(InputError, match="db1:3306"):
        await desk.plan(Promote(name))


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([1, 2, 900, MAX_WEIGHT - 1, MAX_WEIGHT]), min_size=2, max_size=5), st.integers(0, 4))
def test_ranking_a_node_first_keeps_the_order_of_the_rest(weights, index):
    nodes = {a: [Server(100, a, weight=w)] for n, w in enumerate(weights) for a in [Address(f"db{n}", 3306)]}
    target = list(nodes)[index % len(nodes)]
    ranked = rank_first(Cluster(Definition(100, 102, 101, 9101), ()), nodes, [target])
    before, after = ([row.address for row in by_rank(rows[0] for rows in n.values())] for n in (nodes, ranked))
    assert after == [target, *(node for node in before if node != target)]
    assert all(0 < rows[0].weight <= MAX_WEIGHT for rows in ranked.values())
    if max(weights) < MAX_WEIGHT:
        assert all(ranked[node] == nodes[node] for node in nodes if node != target)


async def test_a_switch_that_the_load_brings_about_in_another_cluster_is_named_as_such(desk_at):
    desk = desk_at(clusters=2)
    desk.sim.sql("UPDATE mysql_servers SET weight=2000 WHERE hostname='db6'")
    notes = (await desk.plan(Promote("db2"))).notes
    assert "The writer changes from db1:3306 to db2:3306." in notes
    assert "The writer of cluster 200 changes from db4:3306 to db6:3306." in notes
