"""The order of a rolling restart, and what it checks before each node."""

import asyncio

import pytest

from proxydeck.actions.planning.plan import GUARDS
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.promote import Promote
from proxydeck.errors import InputError, Refused
from proxydeck.model.frame import Table
from proxydeck.model.tables import catalog
from tests.lab import config
from tests.lab.topologies import checker, group, plain, replication

DONOR = {"wsrep_local_state": 2, "wsrep_local_state_comment": "Donor/Desynced"}


async def test_every_node_restarts_on_every_proxy_with_the_writer_last(operator_at):
    ops = operator_at(proxies=2)
    ops.sim.nodes[2].set(wsrep_node_name="$(third)")
    outcome = await ops.restart(options={"reason": "kernel", "save": True})
    assert (ops.hosts.commanded, ops.drained) == (["db3", "db2", "db1"], [])
    assert ops.sim.writers(0) == ops.sim.writers(1) == ["db2:3306"] == list(map(str, outcome.writers))
    assert ops.hosts.environments[0] == {
        "LANG": "C", "PROXYDECK_NODE_HOST": "db3", "PROXYDECK_NODE_PORT": "3306", "PROXYDECK_NODE_NAME": "$(third)",
    }  # fmt: skip
    entries = ops.desk.journal.entries()
    assert [e.title for e in entries] == [f"{verb} db{n}:3306" for n in (3, 2, 1) for verb in ("drain", "undrain")]
    assert all(entry.reason.startswith("kernel (rolling restart ") for entry in entries)
    assert sorted(ops.sim.sql("SELECT * FROM disk.mysql_servers")) == ops.desk.memory()


async def test_failback_leaves_the_rows_as_they_were(ops):
    before = ops.desk.memory()
    await ops.restart("db1", "db2", failback=True)
    assert (ops.hosts.commanded, ops.sim.writers(), ops.desk.memory()) == (["db2", "db1"], ["db1:3306"], before)


async def test_the_order_follows_a_writer_that_moves(ops):
    async def reboot_and_promote(node):
        await ops.hosts.reboot(node)
        await ops.desk.settle()
        await ops.desk.do(Promote("db2"))

    ops.hosts.instead["db3"] = reboot_and_promote
    await ops.restart(failback=True)
    assert (ops.hosts.commanded, ops.sim.writers()) == (["db3", "db1", "db2"], ["db1:3306"])


async def test_a_plan_shows_the_whole_sequence_and_changes_nothing(ops):
    plan = (await ops.propose(failback=True, text="mysqladmin -pSECRET shutdown")).plan
    titles = [step.title for step in plan.steps]
    assert [title.partition(":")[0] for title in titles[:-1]] == ["db3"] * 6 + ["db2"] * 6 + ["db1"] * 6
    assert "db1: drain it, which makes db2:3306 the writer" in titles
    assert titles[-1].startswith("Make db1:3306 the writer again")
    assert "SECRET" not in repr(plan)
    assert (plan.guards, ops.sim.changes, ops.folder.exists()) == ((), [], False)


def with_votes(sim, *votes, arbitrators=0):
    for node, own in zip(sim.nodes, votes, strict=True):
        node.set(
            wsrep_provider_options=f"pc.wait_prim = true; pc.weight = {own}; protonet.backend = asio",
            wsrep_cluster_weight=sum(votes) + arbitrators,
        )


async def test_quorum_counts_votes_and_arbitrators(ops):
    with_votes(ops.sim, 2, 1, 1)
    assert (await ops.guards(), await ops.guards("db2", "db3")) == ({"quorum"}, set())
    with_votes(ops.sim, 2, 1, 1, arbitrators=1)
    assert await ops.guards() == set()


async def test_a_cluster_of_two_needs_an_override(operator_at):
    ops = operator_at(nodes=2, reader_mode=1)
    assert await ops.guards() == {"quorum"}
    await ops.restart(overrides=["quorum"])
    assert ops.hosts.commanded == ["db2", "db1"]


async def test_the_last_reader_is_not_taken(operator_at):
    assert "last-reader" in await operator_at(nodes=2).guards()


def with_session(node, **cells):
    session = {"id": "7", "user": "backup", "cli_host": "10.0.0.9", "command": "Query", **cells}
    node.sessions.tables[catalog.NODE_SESSIONS] = Table(tuple(session), (tuple(session.values()),))


def with_backup_lock(node):
    node.sessions.tables[catalog.METADATA_WAITS] = Table(("holder",), (("7",),))


@pytest.mark.parametrize(
    ("harm", "guard"),
    [
        (lambda node: node.set(**DONOR), "backup-running"),
        (lambda node: node.set(wsrep_desync="ON"), "backup-running"),
        (lambda node: node.set(wsrep_local_state=3), "backup-running"),
        (lambda node: with_session(node, info="BACKUP STAGE BLOCK_COMMIT"), "backup-running"),
        (lambda node: with_session(node, waits_for="global"), "backup-running"),
        (lambda node: with_session(node, info="SELECT /*!40001 SQL_NO_CACHE */ * FROM `t`"), "backup-running"),
        (with_backup_lock, "backup-running"),
        (lambda node: node.kill(), "node-out"),
        (lambda node: node.set(wsrep_reject_queries="ALL"), "node-out"),
        (lambda node: node.set(wsrep_cluster_size=1), "node-out"),
        (lambda node: node.set(wsrep_cluster_state_uuid="another"), "node-out"),
    ],
)
async def test_trouble_on_another_node_refuses_the_run(ops, harm, guard):
    harm(ops.sim.nodes[1])
    assert guard in await ops.guards("db3")
    await ops.restart("db3", exit=3)
    assert (ops.hosts.commanded, ops.sim.changes) == ([], [])


async def test_pinned_sessions_on_the_writer_refuse_the_run_before_any_node(ops):
    ops.sim.pin(ops.sim.nodes[0])
    assert await ops.guards() == {"pinned-sessions"}
    outcome = await ops.restart("db1", options={"kill_after": 1})
    assert len(outcome.ended) == 1


@pytest.mark.parametrize("statements", [["DO 1/0"], ["INSERT INTO lines VALUES (1)", "DO 1/0"]], ids=len)
async def test_a_dormant_session_that_a_warning_keeps_refuses_the_run_before_any_node(ops, statements):
    ops.sim.client().sql(*statements)
    assert await ops.guards() == set()
    await asyncio.sleep(12)
    assert (await ops.guards(), await ops.guards("db3")) == ({"pinned-sessions"}, set())
    assert len((await ops.restart("db1", options={"kill_after": 1})).ended) == 1


async def test_a_pool_that_may_keep_ids_unsafely_refuses_the_run_before_any_node(ops):
    ops.sim.nodes[0].programs.add("trigger", "adopt", "SET NEW.parent = LAST_INSERT_ID()", "lines")
    ops.sim.client().sql("INSERT INTO lines VALUES (1)", *["DO 1"] * 6)
    assert await ops.guards() == {"last-insert-id"}
    assert await ops.guards("db3") == set()


async def test_read_only_cannot_be_overridden(ops):
    ops.desk.read_only = True
    await ops.restart(overrides=GUARDS, exit=3)
    assert ops.sim.changes == []


async def test_a_backup_that_begins_later_stops_the_run_between_two_nodes(ops):
    def begin_backup(statement):
        if statement.sql.startswith("LOGENTRY proxydeck: undrain db3"):
            ops.sim.nodes[0].set(**DONOR)

    ops.sim.after.append(begin_backup)
    outcome = await ops.restart(exit=5)
    assert ([guard.name for guard in outcome.guards], ops.hosts.commanded, ops.drained) == (
        ["backup-running"], ["db3"], [],
    )  # fmt: skip
    # The message claims only what was read back.
    assert "Restarted: db3. Still to do: db2, db1." in outcome.message


@pytest.mark.parametrize("harm", ["failure", "undrain"])
async def test_the_command_does_not_run_if_things_change_during_the_drain(ops, harm):
    def strike(statement):
        if statement.sql.startswith("LOGENTRY proxydeck: drain db3"):
            undrain = ("UPDATE mysql_servers SET weight = 800 WHERE hostname = 'db3'", "LOAD MYSQL SERVERS TO RUNTIME")
            ops.sim.nodes[1].kill() if harm == "failure" else ops.sim.sql(*undrain)

    ops.sim.after.append(strike)
    await ops.restart(exit=5)
    assert ops.hosts.commanded == []


async def test_somebody_elses_drain_stays(operator_at):
    ops = operator_at(nodes=4, weights=(1000, 900, 800, 700))
    await ops.desk.do(Drain("db3"))
    assert await ops.guards() == {"node-out"}
    outcome = await ops.restart("db3")
    assert (ops.hosts.commanded, ops.drained) == (["db3"], ["db3"])
    assert "db3 is drained" in outcome.message


async def test_somebody_elses_drain_of_one_row_is_not_taken_back(ops):
    row = "INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (7, 'db3'), (7, 'db2')"
    ops.sim.sql(row, "LOAD MYSQL SERVERS TO RUNTIME")
    await ops.desk.settle()
    await ops.desk.do(Drain("db3", hostgroup=7))
    assert await ops.guards("db3") == {"node-out"}


async def test_of_two_runs_at_once_only_one_acts(ops, operator_at):
    rival = operator_at(beside=ops)
    proposals = await ops.propose("db3"), await rival.propose("db2")
    outcomes = await asyncio.gather(ops.apply(proposals[0]), rival.apply(proposals[1]))
    assert sorted(outcome.exit for outcome in outcomes) == [0, 3]
    assert (len(ops.hosts.commanded), ops.hosts.faults) == (1, [])


async def test_the_lock_lasts_through_a_long_command_and_a_restart_of_the_proxy(ops, operator_at):
    found = []

    async def slowly(node):
        ops.sim.admin.restart()
        await asyncio.sleep(40)
        found.extend([await operator_at(beside=ops).guards(), await ops.guards()])
        await ops.hosts.reboot(node)

    ops.hosts.instead["db3"] = slowly
    await ops.restart("db3", options={"save": True})
    assert found == [{"claimed"}, {"claimed"}]


async def test_a_plan_that_another_run_has_overtaken_is_refused(ops, operator_at):
    proposal = await ops.propose("db3")
    await operator_at(beside=ops).restart("db3")
    assert ((await ops.apply(proposal)).exit, ops.hosts.commanded) == (3, ["db3"])


@pytest.mark.parametrize("topology", [plain, checker])
async def test_other_topologies_are_refused(arranged, operator_at, topology):
    with pytest.raises(Refused, match=r"`restart` does not work on .* `drain`"):
        await operator_at(desk=await arranged(topology)).propose("db2")


async def test_bad_requests(operator_at):
    ops = operator_at(clusters=2)
    for nodes, cause in (((), "several clusters"), (("db1", "db4"), "different clusters"), (("db9",), "No node")):
        with pytest.raises(InputError, match=cause):
            await ops.propose(*nodes)
    ops.sim.node_login = False
    with pytest.raises(InputError, match="--node-user"):
        await ops.propose("db1")


async def test_a_node_that_feeds_a_replica_in_use_is_not_restarted_unasked(operator_at):
    ops = operator_at(nodes=4)
    replica = ops.sim.nodes[3]
    replica.set(**dict.fromkeys(name for name in replica.values if name.startswith("wsrep_")))
    replica.set(read_only="ON", replica_io="Yes", replica_sql="Yes", replica_lag="0", replica_source="db2:3306")
    for node in ops.sim.nodes[:3]:
        node.set(wsrep_cluster_size=3)
    ops.sim.sql(
        "UPDATE mysql_servers SET hostgroup_id = 50 WHERE hostname = 'db4'",
        "INSERT INTO mysql_users (username, password, default_hostgroup) VALUES ('reports', 'pw', 50)",
        *config.load_and_save(config.MODULES),
    )
    ops.sim.check(3)
    assert (await ops.guards("db2"), await ops.guards("db3")) == ({"feeds-replica"}, set())


async def test_replicas_are_restarted_before_their_primary_and_get_their_settings_back(operator_at, arranged):
    ops = operator_at(desk=await arranged(replication))
    for node in ops.sim.nodes:
        node.starts_with = {"read_only": "OFF"}
    ops.sim.nodes[1].starts_with = {"read_only": "OFF", "replica_io": "No", "replica_sql": "No"}
    await ops.restart(failback=True)
    assert ops.hosts.commanded == ["db2", "db3", "db1"] and ops.sim.writers() == ["db1:3306"]
    states = [(node.values["read_only"], node.values.get("replica_sql")) for node in ops.sim.nodes]
    assert states == [("OFF", None), ("ON", "Yes"), ("ON", "Yes")]


async def test_what_would_stop_the_primarys_turn_refuses_the_whole_run(operator_at, arranged):
    ops = operator_at(desk=await arranged(replication))
    ops.sim.replication_login = None
    assert await ops.guards() == {"no-replication-login"} and await ops.guards("db2") == set()
    ops.sim.nodes[0].set(rpl_semi_sync_master_enabled="ON")
    ops.sim.nodes[1].set(rpl_semi_sync_slave_enabled="ON")
    assert await ops.guards("db2") == {"semi-sync"} and await ops.guards("db3") == set()


async def test_a_groups_secondary_is_restarted_although_no_monitor_reopens_its_row(operator_at, arranged):
    ops = operator_at(desk=await arranged(group))
    await ops.restart("db3", sync_timeout=20)
    assert ops.hosts.commanded == ["db3"] and "db3:3306" in ops.sim.online(config.READER)
