"""Changing an asynchronous primary on the sandbox. test_real_handover.py does so on real servers."""

from dataclasses import replace

import pytest

from proxydeck.actions.halt import WriterFailed
from proxydeck.actions.switch.verify import WriterTrial
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.setup import Setup
from proxydeck.actions.verbs.undo import Undo
from proxydeck.actions.verbs.undrain import Undrain
from proxydeck.errors import InputError, Refused, StatementError
from proxydeck.model.address import Address
from proxydeck.model.frame import NodeFrame, Table
from proxydeck.observe.observer import Observer
from proxydeck.settings.precedence import Resolver
from proxydeck.settings.shell import child_environment
from proxydeck.settings.values import ReplicationLogin
from proxydeck.topology.replication.blueprint import ReplicationBlueprint
from proxydeck.topology.replication.dialect import MariaDialect, MySqlDialect, Position
from proxydeck.topology.server import ServerNode
from tests.lab import config, topologies
from tests.lab.accounts import MONITOR, REPLICATION


@pytest.fixture
async def desk(arranged):
    return await arranged(topologies.replication, proxies=2)


def sources(desk):
    return [node.values.get("replica_source") for node in desk.sim.nodes]


def writable(desk):
    return [node.host for node in desk.sim.nodes if node.values["read_only"] == "OFF"]


async def test_the_order_is_pause_close_open_release_and_only_then_repoint(desk):
    outcome = await desk.do(Promote("db2"))
    sent = ((each.address.host, each.sql) for each in desk.sim.statements if each.address.host != "proxy2")
    steps = [
        (host, sql.split()[0]) for host, sql in sent if sql.startswith(("LOAD", "SET GLOBAL read", "CHANGE", "RESET"))
    ]
    assert steps[:4] == [("proxy1", "LOAD"), ("db1", "SET"), ("db2", "SET"), ("proxy1", "LOAD")]
    assert sorted(steps[4:6]) == [("db1", "CHANGE"), ("db3", "CHANGE")] and steps[6:] == [("db2", "RESET")]
    assert (sources(desk), writable(desk), outcome.saved) == (["db2:3306", None, "db2:3306"], ["db2"], True)
    assert desk.sim.writers(0) == desk.sim.writers(1) == ["db2:3306"]
    assert not (await desk.plan(Promote("db2"))).steps


async def test_the_replication_login_is_in_no_plan_and_no_journal(desk):
    plan = await desk.plan(Promote("db2"))
    outcome = await desk.do(Promote("db2"))
    kept = [path.read_text() for path in desk.journal.folder.iterdir()]
    text = " ".join([*(each.shown for each in plan.statements), repr(plan), outcome.message, *desk.said, *kept])
    assert "MASTER_PASSWORD" in text and REPLICATION.user not in text and REPLICATION.password not in text


async def test_undo_goes_back_unless_the_primary_has_moved_on(desk):
    memory, first = desk.memory(), await desk.do(Promote("db2"))
    await desk.do(Undo())
    assert (sources(desk), desk.memory()) == ([None, "db1:3306", "db1:3306"], memory)
    await desk.do(Promote("db3"))
    assert "changed-since" in await desk.guards(Undo(first.entry))


async def test_a_drain_hands_over_to_the_replica_without_objections(desk):
    desk.sim.nodes[2].set(replica_delay=3600)
    await desk.do(Drain("db1"))
    assert writable(desk) == ["db2"] and "db1:3306" not in desk.sim.online(config.READER)
    await desk.do(Undo())
    assert writable(desk) == ["db1"] and "db1:3306" in desk.sim.online(config.READER)


@pytest.mark.parametrize(
    ("node", "values", "guard"),
    [
        (1, {"replica_sql": "No"}, "target-unhealthy"),
        (1, {"replica_delay": 60}, "target-incomplete"),
        (1, {"replica_filtered": "ON"}, "target-incomplete"),
        (1, {"replica_lag": 11}, "target-behind"),
        (1, {"log_bin": "OFF"}, "target-binlog"),
        (1, {"log_slave_updates": "OFF"}, "target-binlog"),
        (2, {"replica_source": "elsewhere:3306"}, "other-source"),
        (2, {"replica_io": "No"}, "node-out"),
        (0, {"replica_source": "old:3306", "replica_io": "Yes", "replica_sql": "Yes"}, "other-source"),
        (0, {"rpl_semi_sync_master_enabled": "ON"}, "semi-sync"),
        (2, {"version": "8.4.0"}, "no-gtids"),
    ],
)
async def test_guards_refuse_before_any_pause(desk, node, values, guard):
    desk.sim.nodes[node].set(**values)
    outcome = await desk.act(Promote("db2"))
    assert outcome.exit == 3 and guard in outcome.message and desk.sim.changes == []


async def test_errant_transactions_a_missing_privilege_and_a_bad_login_are_refused(desk):
    db1, _, db3 = desk.sim.nodes
    for login, guard in [
        (None, "no-replication-login"),
        (ReplicationLogin(REPLICATION.user, "x" * 97), "no-replication-login"),
        (ReplicationLogin(REPLICATION.user, "wrong"), "replication-login"),
    ]:
        right, desk.sim.replication_login = desk.sim.replication_login, login
        assert await desk.guards(Promote("db2")) == {guard}
        desk.sim.replication_login = right
    db1.programs.visible = False
    assert await desk.guards(Promote("db2")) == {"privilege"}
    db1.programs.visible, db3.replication.applies = True, False
    db3.replication.write()
    assert await desk.guards(Promote("db2")) == {"errant-transactions"}


async def test_it_is_no_failover(desk):
    db1, db2, _ = desk.sim.nodes
    db2.set(read_only="OFF")
    with pytest.raises(Refused, match="are all writable"):
        await desk.plan(Promote("db2"))
    db2.set(read_only="ON")
    db1.kill()
    with pytest.raises(Refused, match="planned switch"):
        await desk.plan(Promote("db2"))


async def test_a_primary_that_has_come_back_read_only_is_opened(desk):
    desk.sim.nodes[0].set(read_only="ON")
    await desk.settle()
    await desk.do(Promote("db1"))
    assert desk.sim.writers() == ["db1:3306"] and sources(desk) == [None, "db1:3306", "db1:3306"]


async def test_a_target_that_never_catches_up_is_never_paused_for(desk):
    desk.sim.nodes[1].replication.applies = False
    desk.sim.nodes[0].replication.write()
    outcome = await desk.act(Promote("db2"), timeout=3)
    assert "has not caught up" in outcome.message and not outcome.pauses and writable(desk) == ["db1"]


async def test_a_refusal_to_open_leads_back_to_the_old_primary(desk):
    def refuse(statement):
        if statement.address.host == "db2" and statement.sql.startswith("SET GLOBAL read_only"):
            raise StatementError("Access denied", 1227)

    desk.sim.before.append(refuse)
    outcome = await desk.act(Promote("db2"))
    assert (outcome.status, writable(desk), desk.sim.writers()) == ("rolled back", ["db1"], ["db1:3306"])


@pytest.mark.parametrize("proxy_restarts", [False, True])
@pytest.mark.parametrize("host", ["db1", "db3"])
async def test_a_server_that_dies_after_the_release_is_drained_in_every_layer(desk, host, proxy_restarts):
    def rows():
        tables = "mysql_servers", "runtime_mysql_servers", "disk.mysql_servers"
        own = f"WHERE hostname = '{host}' AND status <> 'OFFLINE_HARD'"
        return [desk.sim.sql(f"SELECT hostgroup_id, weight FROM {table} {own}") for table in tables]

    (node,) = (each for each in desk.sim.nodes if each.host == host)
    desk.sim.after.append(lambda statement: node.kill() if writable(desk) == ["db2"] and node.alive else None)
    written = []
    desk.after_each_load(
        lambda: written.append(
            desk.sim.sql("SELECT hostname FROM runtime_mysql_servers WHERE hostgroup_id = 100 AND status = 'ONLINE'")
        )
    )
    outcome = await desk.act(Promote("db2"))
    assert max(map(len, written)) == 1
    assert outcome.status == "unfinished" and f"{node} does not answer" in outcome.message
    assert "Staged" not in outcome.message and rows() == [[("101", "0")]] * 3
    desk.sim.after.clear()
    if proxy_restarts:
        desk.sim.admin.restart()
    node.start()
    await desk.settle()
    await desk.do(Recover())
    assert sources(desk) == ["db2:3306", None, "db2:3306"] and rows() == [[("101", "0")]] * 3
    await desk.do(Undrain(host))
    assert rows() == [[("101", "1")]] * 3


async def test_a_hostgroup_outside_the_pair_that_writes_to_the_old_primary_is_guarded(desk):
    user = f"INSERT INTO mysql_users (username, password, default_hostgroup) VALUES ('batch', 'x', {topologies.PLAIN})"
    desk.sim.sql(topologies.rows(topologies.PLAIN, desk.sim.nodes[:1]), user, *config.load_and_save(config.MODULES))
    assert await desk.guards(Promote("db2")) == {"other-hostgroups"}


async def test_a_second_pair_of_hostgroups_is_paused_and_moved_too(desk):
    nodes, pair = desk.sim.nodes, "INSERT INTO mysql_replication_hostgroups VALUES (10, 11, 'read_only', '')"
    desk.sim.sql(
        topologies.rows(10, nodes[:1]), topologies.rows(11, nodes), pair, *config.load_and_save(config.MODULES)
    )
    await desk.settle()
    seen = []
    desk.after_each_load(lambda: seen.append((desk.sim.online(10), desk.sim.writers())))
    await desk.do(Promote("db2"), cluster="100")
    assert all(first == second for first, second in seen) and seen[-1][0] == ["db2:3306"]


async def test_a_command_is_for_replication_only(desk_at):
    with pytest.raises(InputError, match="is for replication hostgroups"):
        await desk_at().plan(Promote("db2", command="true"))


@pytest.mark.parametrize("arrange", [topologies.as_replicas, topologies.as_group])
async def test_setup_refuses_a_split(desk_at, arrange):
    desk = desk_at(empty=True)
    arrange(desk.sim)
    with pytest.raises(Refused, match="rule reroute"):
        await desk.plan(Setup(("db1",), split=True))


async def test_setup_finds_the_primary_from_a_replica_and_leaves_out_a_delayed_one(desk_at):
    desk = desk_at(empty=True)
    topologies.as_replicas(desk.sim)
    desk.sim.nodes[2].set(replica_delay=3600)
    setup = Setup(("db2",), monitor_user=MONITOR.user, monitor_password=MONITOR.password)
    with pytest.raises(InputError, match="no --max-writers"):
        await desk.plan(replace(setup, given={"max_writers": "2"}))
    assert "Left out: db3:3306, as it is a delayed replica." in (await desk.plan(setup)).notes
    await desk.do(setup)
    rows = desk.sim.sql("SELECT hostgroup_id, hostname, max_replication_lag FROM disk.mysql_servers")
    assert sorted(rows) == [("100", "db1", "10"), ("101", "db1", "10"), ("101", "db2", "10")]
    desk.sim.nodes[1].set(read_only="OFF")
    with pytest.raises(Refused, match="are all writable"):
        await desk.plan(setup)


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_a_server_that_names_localhost_means_its_own_machine(host):
    state = ServerNode(NodeFrame(Address("db1", 3306), values={"replica_source": f"{host}:3307"}))
    listed = Table(("Server_id", "Host", "Port"), (("2", host, "3308"),))
    leads = ReplicationBlueprint().leads(state, [listed, Table(("HOST",), ((f"{host}:50000",),))])
    assert {str(lead.address) for lead in leads} == {"db1:3307", "db1:3308"}


def at(server, logged, other=""):
    return Position(True, str(server), logged, other)


def test_mariadb_gtids_are_compared_by_domain_and_by_what_is_committed():
    maria, primary = MariaDialect("10.11.9-MariaDB"), at(1, "0-1-100,5-1-7")
    assert maria.behind(at(2, "0-1-100,5-1-7", "0-1-99,5-1-5"), primary) == 3
    assert maria.behind(at(2, "0-1-90,0-2-200", "0-1-90,5-1-7"), primary) == 10
    assert maria.behind(at(2, "0-1-100,0-2-120,5-1-7", "0-2-120,5-1-7"), primary) == 0
    assert maria.errant(at(2, "0-2-50,0-1-100"), primary) == ["0-2-50"]
    assert maria.errant(at(2, "0-2-50,0-1-100"), at(1, "0-2-50,0-1-100")) == []


def test_mysql_gtid_sets_are_subtracted_with_their_gaps_and_tags():
    mysql, primary = MySqlDialect("8.4.2"), at(1, "A:1-10:12,\nb:1-3:job:1-2")
    assert mysql.behind(at(2, "a:1-4:7-12,b:1-3"), primary) == 4
    assert mysql.errant(at(2, "a:1-12,c:5-6"), primary) == ["a:11", "c:5-6"]
    assert mysql.purged(at(1, "a:1-10", "a:1-6"), at(2, "a:1-4")) == 2


def test_text_in_a_statement_stays_text():
    change = MariaDialect("10.11").change("it's", {"SOURCE_PASSWORD": "a'b\\"})
    assert change == "CHANGE MASTER 'it''s' TO MASTER_PASSWORD='a''b\\\\'"


def test_the_login_comes_from_the_environment_or_a_command_that_runs_only_when_needed(home, monkeypatch):
    monkeypatch.setenv("PROXYDECK_REPLICATION_PASSWORD", REPLICATION.password)
    monkeypatch.setenv("COPY", REPLICATION.password)
    monkeypatch.setenv("PROXYDECK_REPLICATION_USER", REPLICATION.user)
    settings = Resolver({})()
    assert REPLICATION.user not in child_environment(settings).values()
    assert (settings.replication_login.user, settings.replication_login.password) == (
        REPLICATION.user,
        REPLICATION.password,
    )
    assert REPLICATION.password not in [repr(settings), *child_environment(settings).values()]
    monkeypatch.delenv("PROXYDECK_REPLICATION_PASSWORD")
    monkeypatch.delenv("PROXYDECK_REPLICATION_USER")
    (file := home / ".config/proxydeck/config.toml").parent.mkdir(parents=True)
    file.write_text('replication_user = "r"\nreplication_password_command = "false"\n')
    login = Resolver({})().replication_login
    with pytest.raises(InputError, match="failed with status 1"):
        login.password  # noqa: B018


async def test_servers_of_one_machine_are_called_by_their_addresses(desk):
    for node, name in zip(desk.sim.nodes, ["box", "box", "other"], strict=True):
        node.set(hostname=name, report_host=name)
    members = (await Observer(desk.sim, desk.clock).read()).clusters[0].members
    assert {member.called for member in members} == {"db1:3306", "db2:3306", "other"}


async def test_a_switch_back_tells_only_of_the_replication_that_it_leaves(desk, monkeypatch):
    async def look(trial, snapshot):
        if writable(desk) == ["db2"]:
            raise WriterFailed(desk.sim.nodes[1].address, "clients are waiting for a connection")

    monkeypatch.setattr(WriterTrial, "look", look)
    outcome = await desk.act(Promote("db2"))
    assert (outcome.status, sources(desk)) == ("rolled back", [None, "db1:3306", "db1:3306"])
    assert "replicate from db1:3306" in outcome.message and "replicate from db2:3306" not in outcome.message
