"""Set-ups and states that other people's software brings, on the sandbox."""

import asyncio

import pytest

from proxydeck.actions.planning.plan import Context
from proxydeck.actions.verbs.add import Add
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.undrain import Undrain
from proxydeck.health.assessment import Assessment
from proxydeck.model import drift
from proxydeck.model.config import Kind
from proxydeck.model.frame import Table
from proxydeck.model.tables import catalog
from tests.lab import READER, WRITER
from tests.lab.topologies import handler, plain, replication, rows
from tests.topologies.test_verbs import serving, writers_after_each_load

# For each check_type, the variables that are on at a replica, and those that are on at the primary.
CHECK_TYPES = {
    "read_only": (["read_only"], []),
    "innodb_read_only": (["innodb_read_only"], []),
    "super_read_only": (["read_only", "super_read_only"], ["read_only"]),
    "read_only|innodb_read_only": (["innodb_read_only"], []),
    "READ_ONLY&innodb_read_only": (["read_only", "innodb_read_only"], ["read_only"]),
}


async def checked_by(arranged, check_type):
    desk = await arranged(replication)
    replica, primary = CHECK_TYPES[check_type]
    for node, on in zip(desk.sim.nodes, (primary, replica, replica), strict=True):
        node.set(
            **{name: "ON" if name in on else "OFF" for name in ("read_only", "innodb_read_only", "super_read_only")}
        )
    desk.sim.sql(
        f"UPDATE mysql_replication_hostgroups SET check_type = '{check_type}'", "LOAD MYSQL SERVERS TO RUNTIME"
    )
    await desk.settle()
    return desk


@pytest.mark.parametrize("check_type", CHECK_TYPES)
async def test_an_undrained_reader_is_a_reader_by_any_check_type(arranged, check_type):
    desk = await checked_by(arranged, check_type)
    seen = writers_after_each_load(desk)
    await desk.do(Drain("db3"))
    await desk.do(Undrain("db3"))
    assert seen and all(writers == ["db1:3306"] for writers in seen) and serving(desk, "db3") == [READER]


async def test_a_writer_that_passes_the_check_and_refuses_writes_is_not_healthy(arranged):
    snapshot = await (await checked_by(arranged, "super_read_only")).snapshot()
    cluster, writer = snapshot.find("db1")
    assert Assessment(snapshot).of(cluster).condition == "DEGRADED" and "read_only on, so writes fail" in writer.reason


async def test_a_node_that_became_writable_while_drained_is_not_made_a_second_writer(arranged):
    desk = await arranged(replication)
    await desk.do(Drain("db3"))
    desk.sim.nodes[2].set(read_only="OFF")
    assert await desk.guards(Undrain("db3")) == {"target-foreign"}


async def test_a_replica_of_another_source_is_not_added(arranged):
    desk = await arranged(replication, "DELETE FROM mysql_servers WHERE hostname = 'db3'")
    _, db2, db3 = desk.sim.nodes
    db3.set(replica_source="elsewhere:3306")
    assert await desk.guards(Add("db3")) == {"target-foreign"}
    db2.set(replica_source="elsewhere:3306")
    assert await desk.guards(Add("db3")) == set()


def handler_without_comment(nodes, offset=8000, active=1):
    *servers, job = (sql.replace("(81", f"({offset // 100 + 1}") for sql in handler(nodes))
    return [*servers, job, f"UPDATE scheduler SET comment = '', active = {active}"]


@pytest.mark.parametrize("offset", [8000, 88000])
async def test_the_handlers_hostgroups_are_found_from_its_lists(arranged, offset):
    desk = await arranged(handler_without_comment, offset=offset)
    [cluster] = (await desk.snapshot()).clusters
    definition = cluster.definition
    assert (definition.kind, definition.writer, definition.reader) == (Kind.PERCONA_SCHEDULER, WRITER, READER)
    assert definition.script.lists == (offset + WRITER, offset + READER)


async def test_a_run_of_the_handler_in_the_pause_leaves_no_second_writer_in_memory(arranged):
    desk = await arranged(handler, pxc=True)
    runs = []

    def fail_over():
        if not runs:
            runs.append(desk.sim.writers())
            heir = rows(WRITER, desk.sim.nodes[1:2], weight=999).replace("INSERT", "REPLACE")
            desk.sim.sql(heir, "LOAD MYSQL SERVERS TO RUNTIME")

    desk.after_each_load(fail_over)
    outcome = await desk.act(Drain("db1"))
    assert runs == [[]] and outcome.exit == 5 and "is kept" not in outcome.message
    assert len(desk.sim.writers()) == 1 and drift.not_loaded((await desk.snapshot()).proxy) == []


async def test_rows_that_an_unplaced_script_may_manage_are_guarded(arranged):
    job = "INSERT INTO scheduler (interval_ms, filename, arg1) VALUES (1000, '/usr/bin/proxysql_galera_checker', '-c')"
    unplaced = await arranged(lambda nodes: [*plain(nodes), job])
    daemon = await arranged(lambda nodes: handler(nodes)[:-1])
    assert await unplaced.guards(Drain("db3")) == await daemon.guards(Drain("db3")) == {"scheduler-managed"}
    turned_off = await arranged(handler_without_comment, active=0)
    assert await turned_off.guards(Drain("db3")) == set()


async def test_a_drain_that_a_job_of_any_name_undoes_is_not_verified(arranged):
    job = "INSERT INTO scheduler (interval_ms, filename) VALUES (5000, '/opt/look-after-things.sh')"
    desk = await arranged(lambda nodes: [*plain(nodes), job])

    async def next_run():
        while serving(desk, "db3"):
            await asyncio.sleep(0.1)
        await asyncio.sleep(5)
        desk.sim.sql("UPDATE mysql_servers SET status = 'ONLINE'", "LOAD MYSQL SERVERS TO RUNTIME")

    outcome, _ = await asyncio.gather(desk.act(Drain("db3")), next_run())
    assert outcome.exit == 5


@pytest.mark.parametrize(
    ("values", "drained"),
    [
        ({"pxc_maint_mode": "MAINTENANCE"}, True),
        ({"pxc_maint_mode": "MAINTENANCE", "wsrep_cluster_status": "non-Primary"}, False),
        ({"pxc_maint_mode": "SHUTDOWN"}, False),
    ],
)
async def test_only_maintenance_that_somebody_asked_for_is_a_drain(arranged, values, drained):
    closing = "UPDATE mysql_servers SET status = 'OFFLINE_SOFT' WHERE hostname = 'db3' AND hostgroup_id < 8000"
    desk = await arranged(handler, closing, pxc=True)
    desk.sim.nodes[2].set(**values)
    assert (await desk.snapshot()).find("db3")[1].drained is drained


async def test_a_plan_names_perconas_operator(desk):
    def names_it(plan):
        return any("Kubernetes operator" in note for note in plan.notes)

    assert not names_it(await desk.plan(Drain("db3")))
    pod = "shop-pxc-2.shop-pxc.default.svc.cluster.local"
    desk.sim.sql(f"UPDATE mysql_servers SET hostname = '{pod}' WHERE hostname = 'db2'", "LOAD MYSQL SERVERS TO RUNTIME")
    assert names_it(await desk.plan(Drain("db3")))


async def test_a_plan_names_perconas_operator_by_its_hostgroups_and_settings(arranged):
    settings = {"default_query_timeout": 10000, "connect_timeout_server": 10000, "monitor_history": 60000}
    variables = (f"REPLACE INTO global_variables VALUES ('mysql-{name}', {value})" for name, value in settings.items())
    definition = "INSERT INTO mysql_galera_hostgroups VALUES (11, 12, 10, 13, 1, 1, 2, 100, '')"
    desk = await arranged(lambda nodes: [rows(11, nodes, weight=1000), definition, *variables])
    assert any("Kubernetes operator" in note for note in (await desk.plan(Drain("db1"))).notes)


async def test_a_follower_is_refused_before_any_change(desk_at):
    desk = desk_at(proxies=2)
    desk.sim.admins[1].read_only = True
    outcome = await desk.act(Drain("db3"), "read-only")
    assert "Refused by read-only" in outcome.message and desk.sim.changes == []


async def test_a_reader_shunned_for_a_switchover_is_no_edit_and_no_load_opens_it(arranged):
    snapshot = await (await arranged(replication)).snapshot()

    def shunned(table):
        place = table.columns.index("status")
        own = ((*row[:place], "SHUNNED_AWS_BGD", *row[place + 1 :]) if "db2" in row else row for row in table.rows)
        return Table(table.columns, tuple(own))

    tables = {name: shunned(snapshot.proxy.table(name)) for name in ("runtime_mysql_servers", catalog.POOL)}
    snapshot = snapshot.with_proxies([snapshot.proxy.with_tables(tables)])
    assert drift.not_loaded(snapshot.proxy) == [] and "blue/green" in snapshot.find("db2")[1].reason
    assert {guard.name for guard in Drain("db3", hostgroup=READER).plan(Context(snapshot)).guards} >= {
        "switchover-running"
    }
