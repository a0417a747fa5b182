"""`setup`, `add` and `remove`, on the sandbox. tests/commands/test_configuring.py runs them on real servers."""

from dataclasses import replace

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.verbs.add import Add
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.remove import Remove
from proxydeck.actions.verbs.setup import Setup
from proxydeck.actions.verbs.undo import Undo
from proxydeck.errors import Exit, InputError, LinkCause, LinkError
from proxydeck.topology.galera.topology import reported_addresses
from proxydeck.topology.ranking import weight_below
from tests.lab import APP, MONITOR


def setup(*nodes, **options):
    return Setup(nodes or ("db1",), **{"monitor_password": MONITOR.password, **options})


def with_app(*nodes, user=APP.user):
    return setup(*nodes, split=True, app_user=user, app_password=APP.password)


def everything(desk):
    tables = ("mysql_servers", "mysql_galera_hostgroups", "mysql_users", "mysql_query_rules", "global_variables")
    return [sorted(desk.sim.sql(f"SELECT * FROM {table}"), key=repr) for table in tables]


@pytest.fixture
def bare(desk_at):
    return desk_at(empty=True)


async def test_setup_gives_every_proxy_the_same_cluster_with_one_writer_throughout(desk_at):
    desk, writers = desk_at(empty=True, proxies=2), set()
    desk.after_each_load(lambda: writers.update(desk.sim.writers(0), desk.sim.writers(1)))
    await desk.do(with_app("db2"))
    assert writers == {"db2:3306"}
    assert desk.weights() == {"db2": 1000, "db1": 900, "db3": 800}
    assert desk.sim.layout(0) == desk.sim.layout(1)
    assert (await desk.do(with_app("db3"))).status is Status.UNCHANGED


async def test_setup_takes_the_definition_from_its_options(bare):
    given = {"writer": "10", "offline": "13", "max_writers": "2", "max_behind": "0"}
    await bare.do(setup(given=given), cluster="shop")
    assert bare.sim.sql("SELECT * FROM runtime_mysql_galera_hostgroups") == [
        ("10", "12", "11", "13", "1", "2", "1", "0", "shop")
    ]


async def test_a_node_that_cannot_write_ranks_last(bare):
    bare.sim.nodes[0].set(read_only="ON")
    await bare.do(setup("db1"))
    assert bare.weights() == {"db2": 1000, "db3": 900, "db1": 800}


async def test_setup_overwrites_nothing_and_says_what_it_left(desk_at):
    desk = desk_at(variables={"mysql-query_digests_max_digest_length": 20_000})
    before = everything(desk)
    intent = setup(given={"max_writers": "2"}, monitor_password="other", app_user="app", app_password="x")
    intent = replace(intent, driver_rule=False)
    notes = [note for note in (await desk.plan(intent)).notes if note.startswith("Left alone")]
    for word, note in zip(("monitor", "max_writers", "app"), notes, strict=True):
        assert word in note
    assert (await desk.do(intent)).status is Status.UNCHANGED
    assert everything(desk) == before


async def test_setup_keeps_drivers_from_pinning_and_announces_the_nodes_own_version(bare):
    await bare.do(with_app("db1"))
    bare.sim.client().sql("/* driver */ SELECT @@session.auto_increment_increment, @@sql_mode")
    assert bare.sim.sql("SELECT srv_host FROM stats_mysql_processlist") == [(None,)]
    assert bare.sim.sql("SELECT @@mysql-server_version") == [("5.5.5-10.11.19-MariaDB",)]


@pytest.mark.parametrize(("rule", "expected"), [("NULL", ["true", "16384"]), ("'0x1'", ["false", "2048"])])
async def test_setup_keeps_whole_digests_unless_a_rule_depends_on_them(bare, rule, expected):
    bare.sim.sql(
        "SET mysql-query_digests = 'false'",
        f"INSERT INTO mysql_query_rules (rule_id, digest) VALUES (1, {rule})",
        "LOAD MYSQL VARIABLES TO RUNTIME",
    )
    await bare.do(setup())
    variables = (await bare.snapshot()).proxy.variables()
    assert [variables[f"mysql-query_digests{end}"] for end in ("", "_max_digest_length")] == expected


async def test_on_a_shared_proxy_the_driver_rule_is_for_the_clusters_own_users(desk_at):
    desk = desk_at(clusters=2)
    await desk.do(setup("db4"))
    assert desk.sim.sql("SELECT rule_id, username FROM runtime_mysql_query_rules WHERE multiplex=2") == [("-5", "app2")]
    assert (await desk.do(setup("db4"))).status is Status.UNCHANGED


async def test_setup_adds_a_missing_member_below_the_rest(desk):
    await desk.do(Remove("db1"))
    await desk.do(setup("db1"))
    assert (desk.weights(), desk.sim.writers()) == ({"db2": 900, "db3": 800, "db1": 710}, ["db2:3306"])


async def test_a_second_cluster_gets_hostgroups_and_rules_of_its_own(desk_at):
    desk = desk_at(empty=True, clusters=2)
    for node in desk.sim.nodes:
        node.accounts["shop"] = APP.password
    await desk.do(with_app("db1"))
    with pytest.raises(InputError, match="Hostgroup 100, 101, 102, 9101 is in use"):
        await desk.plan(setup("db4", given={"writer": "100"}))
    with pytest.raises(InputError, match="another cluster"):
        await desk.plan(setup("db1", "db4"))
    await desk.do(with_app("db4", user="shop"))
    rules = "SELECT username, {0} FROM runtime_mysql_query_rules WHERE {0} > 0 ORDER BY 1"
    assert desk.sim.sql(rules.format("destination_hostgroup")) == [("app", "101"), ("shop", "201")]
    assert desk.sim.sql(rules.format("flagOUT")) == [("app", "1000100")] * 6 + [("shop", "1000200")] * 6
    assert desk.sim.online(200) == ["db4:3306"]


async def test_a_split_for_every_user_does_not_get_the_reads_of_a_second_cluster(desk_at):
    desk = desk_at(empty=True, clusters=2)
    await desk.do(setup("db1", split=True))
    assert await desk.guards(with_app("db4")) == {"wrong-hostgroup"}


async def test_only_members_of_the_same_cluster_are_taken(desk_at):
    desk = desk_at(empty=True, clusters=2)
    desk.sim.nodes[0].set(wsrep_incoming_addresses="db1:0,db2:0,db4:3306,AUTO,127.0.0.1:3306")
    plan = await desk.plan(setup())
    assert [str(role.node) for role in plan.roles] == ["db1:3306", "db2:3306"]
    assert "Only 2 of the cluster's 3 members" in " ".join(plan.notes)
    assert all(statement.address.host != "127.0.0.1" for statement in desk.sim.statements)
    assert len((await desk.plan(setup("db1", "db3"))).roles) == 3


@pytest.mark.parametrize(
    ("text", "client_ports", "expected"),
    [
        ("a:3307,b:0,AUTO,,0.0.0.0:3306", True, ["a:3307", "b:3306"]),
        ("[fd00::1]:3307,[fd00::2]:0", True, ["[fd00::1]:3307", "[fd00::2]:3306"]),
        ("gcomm://a:4567, b?pc.wait_prim=no", False, ["a:3306", "b:3306"]),
        ("gcomm://", False, []),
    ],
)
def test_reported_addresses(text, client_ports, expected):
    assert list(map(str, reported_addresses(text, 3306, client_ports=client_ports))) == expected


async def test_refused_logins_stop_setup_and_the_grant_has_no_password(bare):
    intent = setup(monitor_user="o'neil", monitor_password="pw-egret-1", app_user="app", app_password="wrong")
    monitor, app = (await bare.plan(intent)).guards
    assert (monitor.name, app.name) == ("monitor-login", "app-login")
    assert "GRANT USAGE, REPLICATION CLIENT ON *.* TO 'o''neil'@'%'" in monitor.message
    assert "egret" not in monitor.message
    assert (await bare.act(intent)).exit is Exit.REFUSED
    assert bare.sim.changes == []


async def test_setup_explains_what_it_lacks(bare):
    with pytest.raises(LinkError, match="db9"):
        await bare.plan(setup("db9"))
    with pytest.raises(InputError, match="must differ"):
        await bare.plan(setup(given={"reader": "5", "backup": "5"}))
    with pytest.raises(InputError, match="PROXYDECK_APP_PASSWORD"):
        await bare.plan(setup(app_user="app"))
    bare.sim.node_login = False
    with pytest.raises(InputError, match="--node-user"):
        await bare.plan(setup())


async def test_setup_is_undone_unless_a_user_relies_on_it(bare):
    await bare.do(setup(split=True))
    bare.sim.sql("INSERT INTO mysql_users (username, default_hostgroup) VALUES ('a', 100)", "LOAD MYSQL USERS TO RUN")
    assert await bare.guards(Undo()) == {"last-writer", "pinned-sessions"}
    bare.sim.sql("DELETE FROM mysql_users", "LOAD MYSQL USERS TO RUN")
    await bare.do(Undo())
    assert (everything(bare)[:4], bare.sim.layout()) == ([[], [], [], []], [])


@pytest.mark.parametrize(
    ("weights", "ceiling", "expected"),
    [([], None, 1000), ([1000, 900, 0], 1000, 800), ([1000, 5], 1000, 4), ([9, 8, 1], 9, 7), ([1, 1], 1, None)],
)
def test_weight_below(weights, ceiling, expected):
    assert weight_below(weights, ceiling) == expected


@pytest.mark.parametrize("node", ["db1", "db3"])
async def test_remove_then_undo(desk_at, node):
    desk = desk_at(proxies=2)
    before = desk.memory(), desk.sim.layout()
    shown = [statement.shown for statement in (await desk.plan(Remove(node))).statements]
    await desk.do(Remove(node))
    assert sorted(desk.sim.planned_changes) == sorted(shown)
    await desk.settle()
    assert all(node not in row[1] for proxy in (0, 1) for row in desk.sim.layout(proxy))
    assert (await desk.do(Remove(node))).status is Status.UNCHANGED
    await desk.do(Undo())
    assert (desk.memory(), desk.sim.layout()) == before


async def test_remove_leaves_a_node_in_use_drained_and_finishes_when_repeated(desk):
    session = desk.sim.pin(desk.sim.nodes[2], hostgroup=101)
    outcome = await desk.act(Remove("db3"), timeout=2)
    assert (outcome.exit, [client.id for client in outcome.clients]) == (Exit.DIVERGED, [session])
    assert desk.weights()["db3"] == 0
    desk.sim.admin.sessions.end(session)
    await desk.do(Remove("db3"), save=True)
    assert desk.sim.sql("SELECT hostname FROM disk.mysql_servers ORDER BY 1") == [("db1",), ("db2",)]


@pytest.mark.parametrize("load", [1, 3, 4])
@pytest.mark.parametrize("complete", [True, False])
async def test_a_remove_that_was_cut_off_is_recovered(desk, load, complete):
    before = desk.memory()

    def cut():
        if sum(sql.startswith("LOAD") for sql in desk.sim.changes) == load:
            desk.sim.before.append(refuse)

    def refuse(_):
        raise LinkError("The connection was lost.")

    desk.after_each_load(cut)
    assert (await desk.act(Remove("db1"))).status is Status.UNFINISHED
    desk.sim.before.clear()
    desk.sim.after.clear()
    await desk.settle()
    await desk.do(Recover(complete=complete))
    assert (desk.memory(), desk.sim.writers()) == ((before[1:], ["db2:3306"]) if complete else (before, ["db1:3306"]))


async def test_remove_takes_a_dead_node_but_not_the_last_reader_or_a_typing_mistake(desk):
    desk.sim.nodes[2].kill()
    await desk.settle()
    await desk.do(Remove("db3"))
    assert set(desk.weights()) == {"db1", "db2"}
    assert await desk.guards(Remove("db2")) == {"last-reader"}
    with pytest.raises(InputError, match="No node is called"):
        await desk.plan(Remove("db7"))


async def test_add_copies_the_limits_and_is_undone(desk):
    await desk.do(Remove("db3"))
    desk.sim.sql("UPDATE mysql_servers SET max_connections = 77, use_ssl = 1", "LOAD MYSQL SERVERS TO RUNTIME")
    await desk.settle()
    await desk.do(Add("db3"))
    assert desk.sim.sql("SELECT weight, max_connections, use_ssl FROM mysql_servers WHERE hostname = 'db3'") == [
        ("800", "77", "1")
    ]
    assert (await desk.do(Add("db3"))).status is Status.UNCHANGED
    await desk.do(Undo())
    await desk.do(Add("db3:3306", 5000))
    assert desk.sim.writers() == ["db3:3306"]


async def test_add_keeps_the_writer_when_all_weights_are_1(desk_at):
    desk = desk_at(weights=(1, 1, 1))
    await desk.do(Remove("db3"))
    await desk.do(Add("db3"))
    await desk.settle()
    assert desk.sim.writers() == ["db2:3306"]


async def test_add_refuses_a_node_that_is_not_shown_to_be_a_member(desk_at):
    desk = desk_at(clusters=2)
    await desk.do(Remove("db6"))
    assert await desk.guards(Add("db6"), cluster="100") == {"target-foreign"}
    assert await desk.guards(Add("db9"), cluster="100") == {"target-foreign"}
    assert (await desk.plan(Add("db6"))).cluster == 200
    desk.sim.node_login = False
    assert await desk.guards(Add("db6"), cluster="200") == {"target-foreign"}


@pytest.mark.parametrize("demand", ["node", "account", "nobody"])
async def test_add_gives_tls_to_a_node_that_requires_it_where_the_others_do_not(desk, monkeypatch, demand):
    async def try_login(address, user, password, tls, then):
        assert (user, password) == (MONITOR.user, MONITOR.password)
        return None if tls or demand == "nobody" else LinkError("No.", LinkCause.LOGIN_REFUSED)

    await desk.do(Remove("db3"))
    if demand == "node":
        desk.sim.nodes[2].set(require_secure_transport="ON")
    monkeypatch.setattr(desk.sim, "try_login", try_login)
    assert any("use_ssl=1" in note for note in (await desk.plan(Add("db3"))).notes) == (demand != "nobody")
    await desk.do(Add("db3"))
    secured = desk.sim.sql("SELECT DISTINCT hostname FROM runtime_mysql_servers WHERE use_ssl = 1")
    assert secured == ([] if demand == "nobody" else [("db3",)])


async def test_add_warns_of_a_node_that_refuses_the_monitor(desk):
    await desk.do(Remove("db3"))
    desk.sim.nodes[2].accounts = {}
    plan = await desk.plan(Add("db3"))
    assert not plan.guards and "'monitor' is refused from this machine by db3:3306" in " ".join(plan.notes)


@pytest.mark.parametrize(("job", "is_refused"), [("{ hgW:11, hgR:10 }", True), ("{ hgW:21, hgR:20 }", False)])
async def test_setup_does_not_take_over_the_nodes_of_a_scheduler_script(bare, job, is_refused):
    bare.sim.sql(
        "INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (11, 'db1'), (10, 'db2'), (8011, 'db1')",
        f"INSERT INTO scheduler (interval_ms, filename, comment) VALUES (2000, '/none/pxc_scheduler_handler', '{job}')",
        *(f"LOAD {module} TO RUNTIME" for module in ("MYSQL SERVERS", "SCHEDULER")),
    )
    assert ("scheduler-managed" in await bare.guards(setup())) == is_refused


async def test_an_empty_proxy_gets_the_rows_of_the_one_that_is_set_up(desk_at):
    desk = desk_at(empty=True, proxies=2)
    await desk.do(with_app("db2"))
    first, second = desk.sim.admins
    first.sql("UPDATE mysql_servers SET weight = weight + 7, max_connections = 33", "LOAD MYSQL SERVERS TO RUNTIME")
    tables = ("mysql_servers", "mysql_galera_hostgroups", "mysql_users", "mysql_query_rules")
    loads = (f"LOAD MYSQL {name} TO RUNTIME" for name in ("SERVERS", "USERS", "QUERY RULES"))
    second.sql(*(f"DELETE FROM {table}" for table in tables), *loads)
    await desk.settle()
    notes = " ".join((await desk.plan(setup("db3"))).notes)
    assert "NOT COPIED from proxy1:6032: the user app and the rules -1023, -1022, -1021, -1020, -1019" in notes
    await desk.do(setup("db3"))
    assert desk.memory(1) == desk.memory(0)
    for query in ("SELECT * FROM mysql_galera_hostgroups", "SELECT * FROM mysql_query_rules WHERE multiplex = 2"):
        assert second.sql(query) == first.sql(query) != []
    await desk.do(Drain("db2"))
    assert desk.sim.writers(0) == desk.sim.writers(1) == ["db1:3306"]
