"""The verbs outside Galera's monitor, on the sandbox. test_real.py proves the same on real servers."""

import asyncio
from itertools import pairwise

import pytest

from proxydeck.actions.verbs.accept import Accept
from proxydeck.actions.verbs.add import Add
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.reject import Reject
from proxydeck.actions.verbs.remove import Remove
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.actions.verbs.set import Set
from proxydeck.actions.verbs.undo import Undo
from proxydeck.actions.verbs.undrain import Undrain
from proxydeck.errors import InputError, Refused
from tests.lab import READER, WRITER
from tests.lab.topologies import PLAIN, checker, group, handler, plain, replication, rows
from tests.topologies.test_roles import AURORA, LOAD


def serving(desk, node, proxy=0):
    """The hostgroups in which a node gets traffic."""
    layout = desk.sim.layout(proxy)
    return [group for group, own, status, weight in layout if (own, status) == (f"{node}:3306", "ONLINE") and weight]


def writers_after_each_load(desk):
    seen = []
    desk.after_each_load(lambda: seen.append(desk.sim.writers()))
    return seen


@pytest.mark.parametrize("topology", [plain, replication, group, checker])
async def test_a_drain_lasts_on_every_proxy_and_an_undrain_restores_the_rows(arranged, topology):
    desk = await arranged(topology, proxies=2)
    before, layout = desk.memory(), desk.sim.layout()
    await desk.do(Drain("db2"))
    await desk.settle()
    assert serving(desk, "db2") == serving(desk, "db2", proxy=1) == []
    assert not (await desk.plan(Drain("db2"))).steps
    await desk.do(Undrain("db2"))
    assert (desk.memory(), desk.sim.layout()) == (before, layout)


@pytest.mark.parametrize("topology", [plain, replication, group, checker])
@pytest.mark.parametrize("intent", [Drain("db3"), Reweight("db3", 7), Remove("db3")], ids=repr)
async def test_undo_takes_it_back(arranged, topology, intent):
    desk = await arranged(topology)
    before = desk.memory()
    await desk.do(intent, "rediscovered")
    assert desk.memory() != before
    await desk.do(Undo(None))
    assert desk.memory() == before


async def test_a_drain_covers_a_plain_hostgroup_beside_galera_unless_it_is_narrowed(desk):
    db1, db2, _ = desk.sim.nodes
    desk.sim.sql(rows(PLAIN, [db1, db2]), rows(PLAIN + 1, [db2], status="OFFLINE_SOFT"), LOAD)
    await desk.settle()
    await desk.do(Drain("db2", hostgroup=PLAIN))
    assert serving(desk, "db2") == [READER, READER + 1]
    await desk.do(Drain("db2"))
    assert serving(desk, "db2") == []
    await desk.do(Undrain("db2"))
    # The row that was closed before the drain stays closed.
    assert serving(desk, "db2") == [READER, READER + 1, PLAIN]


async def test_a_drain_waits_for_a_session_in_another_hostgroup(desk):
    desk.sim.sql(rows(PLAIN, desk.sim.nodes[:2]), LOAD)
    await desk.settle()
    desk.sim.pin(desk.sim.nodes[1], hostgroup=PLAIN)
    outcome = await desk.act(Drain("db2"), timeout=2)
    assert outcome.exit == 5 and "1 connection in use" in outcome.message


@pytest.mark.parametrize(
    ("topology", "guard"), [(plain, "last-server"), (replication, "last-writer"), (group, "last-writer")]
)
async def test_the_last_usable_server_is_guarded(arranged, topology, guard):
    desk = await arranged(topology)
    desk.sim.node_login = False
    for intent in (Drain("db1"), Reweight("db1", 0), Remove("db1")):
        assert guard in await desk.guards(intent)


async def test_a_dead_server_does_not_count_as_usable_and_can_be_drained(arranged):
    desk = await arranged(plain)
    desk.sim.nodes[2].kill()
    await desk.settle()
    assert await desk.guards(Drain("db2")) == {"last-server"}
    await desk.do(Drain("db3"))
    assert await desk.guards(Undrain("db3")) == {"target-unhealthy"}


async def test_an_unused_hostgroup_may_be_emptied(arranged):
    desk = await arranged(plain)
    await desk.do(Add("db3", hostgroup=PLAIN))
    await desk.do(Reweight("db3", 9, hostgroup=PLAIN))
    assert [row[::3] for row in desk.sim.layout() if row[1] == "db3:3306"] == [(READER, 1), (PLAIN, 9)]
    with pytest.raises(InputError, match=r"hostgroups 101, 200\. Give --hostgroup"):
        await desk.plan(Remove("db3"))
    await desk.do(Remove("db3", PLAIN))
    assert serving(desk, "db3") == [READER]


@pytest.mark.parametrize("intent", [Drain("db3"), Reweight("db3", 5), Remove("db3"), Load("servers")], ids=repr)
async def test_no_load_brings_back_the_primary_that_memory_names(arranged, intent):
    desk = await arranged(replication)
    db1, db2, _ = desk.sim.nodes
    db1.set(read_only="ON")
    db2.set(read_only="OFF")
    await desk.settle()
    if isinstance(intent, Load):
        desk.sim.sql("UPDATE mysql_servers SET max_connections = 5")
    seen = writers_after_each_load(desk)
    await desk.do(intent)
    assert seen and all(writers == ["db2:3306"] for writers in seen)


async def test_a_primary_can_stop_reading_after_a_failover(arranged):
    desk = await arranged(replication)
    desk.sim.nodes[0].set(read_only="ON")
    desk.sim.nodes[1].set(read_only="OFF")
    await desk.settle()
    await desk.do(Drain("db2", hostgroup=READER))
    assert serving(desk, "db2") == [WRITER]
    await desk.do(Remove("db2", READER))
    assert [row[0] for row in desk.sim.layout() if row[1] == "db2:3306"] == [WRITER]


@pytest.mark.parametrize("node_login", [True, False])
async def test_a_primary_that_was_replaced_while_drained_comes_back_as_a_reader(arranged, node_login):
    desk = await arranged(replication)
    db1, db2, _ = desk.sim.nodes
    # Without a node login, the drain cannot hand over.
    desk.sim.node_login = False
    await desk.do(Drain("db1"), "last-writer")
    desk.sim.node_login = node_login
    db1.set(read_only="ON")
    db2.set(read_only="OFF")
    await desk.settle()
    seen = writers_after_each_load(desk)
    await desk.do(Undrain("db1"))
    assert seen == [["db2:3306"]] and serving(desk, "db1") == [READER]


async def test_only_a_working_replica_is_added(arranged):
    desk = await arranged(replication, "DELETE FROM mysql_servers WHERE hostname = 'db3'")
    db3 = desk.sim.nodes[2]
    db3.set(read_only="OFF")
    assert await desk.guards(Add("db3")) == {"target-foreign"}
    db3.set(read_only="ON", replica_io="No")
    assert await desk.guards(Add("db3")) == {"target-unhealthy"}
    db3.set(replica_io="Yes")
    await desk.do(Add("db3"))
    assert serving(desk, "db3") == [READER]


@pytest.mark.parametrize(
    ("topology", "intent", "why"),
    [
        (replication, Set("read_only", "off", "db2"), "whatever manages the nodes"),
        (group, Reject("db2"), "proxydeck drain"),
        (plain, Promote("db2"), "no writer to move"),
        (checker, Promote("db2"), "The script chooses"),
    ],
)
async def test_a_verb_that_does_not_fit_says_why(arranged, topology, intent, why):
    with pytest.raises(Refused, match=why):
        await (await arranged(topology)).plan(intent)


async def test_auroras_rows_are_left_as_they_are(arranged):
    desk = await arranged(plain, AURORA)
    desk.sim.sql("DELETE FROM mysql_servers WHERE hostname = 'db3'")
    layout = desk.sim.layout()
    with pytest.raises(Refused, match="AWS"):
        await desk.plan(Drain("db2"))
    await desk.do(Add("db1", hostgroup=PLAIN))
    assert desk.sim.layout()[:-1] == layout


@pytest.mark.parametrize("reader_mode", [0, 1])
async def test_a_group_changes_its_primary_behind_a_pause_that_the_monitor_would_end(arranged, reader_mode):
    desk = await arranged(group, reader_mode=reader_mode, proxies=2)
    before, seen = desk.memory(), []

    def note(statement):
        if "set_as_primary" in statement.sql:
            seen.extend(row[1:3] for proxy in (0, 1) for row in desk.sim.layout(proxy) if row[0] == WRITER)

    desk.sim.before.append(note)
    await desk.do(Promote("db2"))
    assert seen == [("db1:3306", "SHUNNED")] * 2
    assert (desk.sim.writers(), desk.sim.writers(1), desk.memory()) == (["db2:3306"], ["db2:3306"], before)
    assert not (await desk.plan(Promote("db2"))).steps
    await desk.do(Undo(None))
    assert desk.sim.writers() == ["db1:3306"]


async def test_a_refused_change_of_primary_ends_the_pause(arranged):
    desk = await arranged(group)
    layout = desk.sim.layout()
    desk.sim.nodes[1].privileged = False
    outcome = await desk.act(Promote("db2"))
    assert outcome.exit and "GROUP_REPLICATION_ADMIN" in outcome.message
    assert desk.sim.layout() == layout


async def test_an_unfit_member_is_not_promoted(arranged):
    desk = await arranged(group)
    await desk.do(Drain("db3"))
    assert "target-drained" in await desk.guards(Promote("db3"))
    desk.sim.nodes[1].set(applier_queue=5000)
    assert await desk.guards(Promote("db2")) == {"target-behind"}


async def test_draining_a_primary_hands_over_first_and_keeps_a_discovered_member(arranged):
    desk = await arranged(group)
    desk.sim.sql("DELETE FROM mysql_servers WHERE hostname = 'db2'")
    await desk.do(Drain("db1"))
    assert [serving(desk, node) for node in ("db1", "db2", "db3")] == [[], [READER], [WRITER]]
    assert "rediscovered" in await desk.guards(Remove("db1"))


async def test_under_the_checker_a_drained_writer_does_not_take_over_again(arranged):
    desk = await arranged(checker)
    assert any("NOT FENCED" in note for note in (await desk.plan(Drain("db1"))).notes)
    await desk.do(Drain("db1"))
    await desk.do(Undrain("db1"))
    assert [row[1:] for row in desk.sim.layout() if row[0] == WRITER][:2] == [
        ("db1:3306", "OFFLINE_SOFT", 1),
        ("db2:3306", "ONLINE", 2),
    ]


async def test_under_the_checker_a_node_rejects_only_once_it_has_no_traffic(arranged):
    desk = await arranged(checker)
    seen = []
    desk.sim.before.append(
        lambda statement: "SET GLOBAL wsrep_rej" in statement.sql and seen.append(serving(desk, "db3"))
    )
    for intent in (Reject("db3"), Accept("db3"), Undo(None)):
        await desk.do(intent)
    assert seen == [[], [], []] and desk.sim.nodes[2].values["wsrep_reject_queries"] == "ALL"


async def test_under_perconas_script_a_drain_is_maintenance_mode_and_waits_for_the_script(arranged):
    desk = await arranged(handler, pxc=True)
    db3 = desk.sim.nodes[2]

    async def script():
        while True:
            status = "ONLINE" if db3.values["pxc_maint_mode"] == "DISABLED" else "OFFLINE_SOFT"
            desk.sim.sql(
                f"UPDATE mysql_servers SET status = '{status}' WHERE hostname = 'db3' AND hostgroup_id < 8000", LOAD
            )
            await asyncio.sleep(1)

    outcome = await desk.act(Drain("db3"))
    assert outcome.exit == 5 and "has not acted on it" in outcome.message
    await desk.do(Undo(None))
    running = asyncio.create_task(script())
    await desk.do(Drain("db3"))
    assert READER not in serving(desk, "db3") and (await desk.snapshot()).find("db3")[1].drained
    await desk.do(Undrain("db3"))
    assert READER in serving(desk, "db3")
    running.cancel()


async def test_under_perconas_script_a_weight_goes_to_its_lists_too(arranged):
    desk = await arranged(handler)
    await desk.do(Reweight("db3", 50, hostgroup=READER))
    assert [row[::3] for row in desk.sim.layout() if row[1] == "db3:3306"] == [(101, 50), (8100, 998), (8101, 50)]


@pytest.mark.parametrize("topology", [plain, replication])
async def test_neither_undrain_nor_undo_reopens_a_stopped_replica(arranged, topology):
    desk = await arranged(topology)
    await desk.do(Drain("db3"))
    desk.sim.nodes[2].set(replica_sql="No")
    assert await desk.guards(Undrain("db3")) == await desk.guards(Undo()) == {"target-unhealthy"}


async def test_under_the_checker_a_slow_run_gets_time_to_close_the_old_writer_again(arranged):
    desk = await arranged(checker)
    old_writer = "UPDATE mysql_servers SET status = '{}' WHERE hostgroup_id = 100 AND hostname = 'db1'"

    async def two_runs_of_the_script():
        while desk.sim.writers() != ["db2:3306"]:
            await asyncio.sleep(0.1)
        await asyncio.sleep(1)
        desk.sim.sql(old_writer.format("ONLINE"), LOAD)
        await asyncio.sleep(20)
        desk.sim.sql(old_writer.format("OFFLINE_SOFT"), LOAD)

    await asyncio.gather(desk.do(Drain("db1")), two_runs_of_the_script())
    assert desk.sim.writers() == ["db2:3306"]


async def test_no_run_of_a_script_can_fall_into_a_pause(arranged):
    """ProxySQL starts a job one interval after its last run, or after the last LOAD of the scheduler."""
    desk = await arranged(checker)
    [(interval_ms,)] = desk.sim.sql("SELECT interval_ms FROM scheduler")
    restarts, loads, interval = [], [], int(interval_ms) / 1000
    desk.sim.after.append(lambda statement: "LOAD SCHEDULER" in statement.sql and restarts.append(desk.clock()))
    desk.after_each_load(lambda: loads.append(desk.clock()))
    await desk.do(Drain("db1"))
    assert restarts[0] + interval <= loads[0] and loads[-1] < restarts[-1] + interval
    assert all(later - earlier < interval for earlier, later in pairwise(restarts))
    assert restarts[-1] < loads[-1] + interval


async def test_putting_a_script_off_loads_no_edit_of_anybody_else(arranged):
    desk = await arranged(checker)
    edit = "UPDATE scheduler SET comment = 'not loaded yet'"
    desk.sim.after.append(lambda statement: "LOAD SCHEDULER" in statement.sql and desk.sim.sql(edit))
    outcome = await desk.act(Drain("db1"))
    assert outcome.exit and "edited the scheduler" in outcome.message and desk.sim.writers() == ["db1:3306"]
    assert desk.sim.sql("SELECT comment FROM runtime_scheduler") == [("",)]
    assert "unloaded-edits" in await desk.guards(Drain("db1"))


async def test_the_undo_of_a_load_brings_a_replica_back_as_a_reader(arranged):
    desk = await arranged(replication)
    before = serving(desk, "db3")
    desk.sim.sql("DELETE FROM mysql_servers WHERE hostname = 'db3'")
    await desk.do(Load(("servers",)))
    seen = writers_after_each_load(desk)
    await desk.do(Undo(None))
    assert desk.sim.sql("SELECT hostgroup_id FROM mysql_servers WHERE hostname = 'db3'") == [(str(READER),)]
    assert serving(desk, "db3") == before and seen == [["db1:3306"]]
