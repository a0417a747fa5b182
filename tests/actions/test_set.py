"""`set`, on the sandbox. tests/commands/test_configuring.py runs it on a real ProxySQL."""

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.switch import verify
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.set import Set
from proxydeck.actions.verbs.undo import Undo
from proxydeck.errors import Exit, InputError
from proxydeck.model.layers import side_by_side
from proxydeck.model.tables import catalog
from proxydeck.sandbox.monitor import SimMonitor
from tests.lab import MONITOR

NEW_PASSWORD = "pw-'lynx\" 3310"


def variable(desk, name, layer="runtime_"):
    return desk.sim.sql(f"SELECT variable_value FROM {layer}global_variables WHERE variable_name = '{name}'")[0][0]


@pytest.mark.parametrize(
    ("name", "value", "stored"),
    [
        ("max_writers", "2", "2"),
        ("writer_is_also_reader", "1", "1"),
        ("max_transactions_behind", "007", "7"),
        ("active", "off", "0"),
        ("comment", "it's; SHOW VARIABLES LIKE", "it's; SHOW VARIABLES LIKE"),
    ],
)
async def test_a_field_is_set_once_and_undone(desk, name, value, stored):
    before = desk.memory(), desk.sim.layout(), desk.sim.sql("SELECT * FROM runtime_mysql_galera_hostgroups")
    await desk.do(Set(name, value))
    assert desk.sim.sql(f"SELECT {name} FROM runtime_mysql_galera_hostgroups") == [(stored,)]
    assert (await desk.do(Set(name, value))).status is Status.UNCHANGED
    await desk.do(Undo())
    assert (desk.memory(), desk.sim.layout(), desk.sim.sql("SELECT * FROM runtime_mysql_galera_hostgroups")) == before


@pytest.mark.parametrize("version", ["8.0", "8", "", "MariaDB", " 8.0.36", "4.0.30", "100.1.1", "8.0.36\udcff"])
async def test_a_server_version_that_would_lock_drivers_out_is_an_error(desk, version):
    with pytest.raises(InputError, match="three numbers"):
        await desk.plan(Set("mysql-server_version", version))


@pytest.mark.parametrize("version", ["8.0.36", "5.5.5-10.11.6-MariaDB-log", "11.4.2-MariaDB"])
async def test_a_whole_server_version_is_set(desk, version):
    await desk.do(Set("mysql-server_version", version))
    assert variable(desk, "mysql-server_version") == version


async def test_switching_a_definition_off_and_on_keeps_its_layout(desk):
    layouts, before = [], desk.sim.layout()
    desk.after_each_load(lambda: layouts.append(desk.sim.layout()))
    await desk.do(Set("active", "0"))
    await desk.do(Set("active", "1"))
    assert layouts == [before, before]


@pytest.mark.parametrize(
    ("intent", "guard"),
    [
        (Set("max_writers", "0"), "last-writer"),
        (Set("max_writers", "3"), "last-reader"),
        (Set("writer_is_also_reader", "0"), "last-reader"),
        (Set("mysql-monitor_enabled", "off"), "unmonitored"),
        (Set("mysql-monitor_password", "wrong"), "monitor-login"),
        (Set("mysql-monitor_username", "nobody"), "monitor-login"),
        (Set("admin-read_only", "on"), "lock-out"),
        (Set("admin-admin_credentials", "admin:other"), "lock-out"),
    ],
    ids=lambda each: getattr(each, "name", each),
)
async def test_a_harmful_value_is_refused(desk, intent, guard):
    assert await desk.guards(intent) == {guard}
    assert (await desk.act(intent)).exit is Exit.REFUSED
    assert desk.sim.changes == []


@pytest.mark.parametrize(
    ("intent", "message"),
    [
        (Set("max_writer", "2"), "Did you mean max_writers"),
        (Set("wait_timeout", "2"), "Did you mean mysql-wait_timeout"),
        (Set("zzz", "2"), "Choose from max_writers"),
        (Set("max_writers", "-1"), "from 0 to"),
        (Set("writer_is_also_reader", "3"), "from 0 to 2"),
        (Set("mysql-wait_timeout", "8h"), "no unit"),
        (Set("mysql-wait_timeout", str(2**32 + 5)), "up to 2147483647"),
        (Set("mysql-multiplexing", "maybe"), "on or off"),
        (Set("admin-admin_credentials", "justapassword"), "user:password"),
        (Set("comment", "a\0b"), "NUL"),
        (Set("read_only", "on"), "--node"),
        (Set("max_writers", "2", "db1"), "cannot be set on a node"),
        (Set("db1.read_only", "on", "db2"), "named twice"),
        (Set("db9.read_only", "on"), "No node is called"),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
async def test_bad_input_is_explained(desk, intent, message):
    with pytest.raises(InputError, match=message):
        await desk.plan(intent)


async def test_a_variable_is_set_on_every_proxy_and_a_repeat_saves_it(desk_at):
    desk, name = desk_at(proxies=2), "mysql-max_connections"
    desk.sim.sql("UPDATE mysql_servers SET comment = 'not ours to save'")
    await desk.do(Set(name, "500"), trial=True)
    assert variable(desk, name, "disk.") == "10000"
    await desk.do(Set(name, "500"), save=True)
    held = f"SELECT variable_value FROM disk.global_variables WHERE variable_name = '{name}'"
    assert [admin.sql(held) for admin in desk.sim.admins] == [[("500",)]] * 2
    assert desk.sim.sql("SELECT DISTINCT comment FROM disk.mysql_servers") == [("",)]


async def test_an_unloaded_edit_ships_only_if_it_is_the_one_asked_for(desk):
    desk.sim.sql("SET mysql-max_connections = 500", "UPDATE mysql_galera_hostgroups SET max_transactions_behind = 5")
    assert await desk.guards(Set("mysql-shun_on_failures", "9")) == {"unloaded-edits"}
    assert await desk.guards(Set("comment", "shop")) == {"unloaded-edits"}
    await desk.do(Set("mysql-max_connections", "500"))
    await desk.do(Set("max_transactions_behind", "5"))
    assert variable(desk, "mysql-max_connections") == "500"
    assert desk.sim.sql("SELECT max_transactions_behind FROM runtime_mysql_galera_hostgroups") == [("5",)]


async def test_the_monitor_login_changes_in_one_load_and_its_password_is_never_kept(desk):
    for node in desk.sim.nodes:
        node.accounts["checker"] = NEW_PASSWORD
    intent = Set("mysql-monitor_username", "checker", monitor_password=NEW_PASSWORD)
    proposal = await desk.propose(intent)
    await desk.do(intent)
    assert desk.sim.changes.count("LOAD MYSQL VARIABLES TO RUNTIME") == 1
    assert variable(desk, "mysql-monitor_password") == NEW_PASSWORD
    journal = "".join(path.read_text() for path in desk.journal.folder.iterdir())
    seen = journal + repr(proposal.plan) + repr(proposal.intent) + "".join([*desk.said, *desk.sim.admin.log])
    assert "checker" in journal
    assert not any(secret in seen for secret in ("lynx", b"lynx".hex(), MONITOR.password))
    with pytest.raises(InputError, match="cannot be undone"):
        await desk.plan(Undo())


@pytest.mark.parametrize(("name", "reads"), [("read_only", True), ("wsrep_desync", False)])
async def test_the_writer_moves_before_a_node_is_set_and_stays_when_it_returns(desk, name, reads):
    await desk.do(Set(name, "on", "db1"))
    assert desk.sim.nodes[0].values[name] == "ON"
    assert (desk.sim.writers(), "db1:3306" in desk.sim.online(101)) == (["db2:3306"], reads)
    await desk.do(Set(f"db1.{name}", "0"))
    await desk.settle()
    assert (desk.sim.writers(), desk.sim.online(102)) == (["db2:3306"], ["db1:3306", "db3:3306"])


async def test_the_plan_warns_of_a_timing_that_could_stop_a_failover(desk):
    async def warns(name, value):
        return any("WARNING (pings-outrun-checks)" in note for note in (await desk.plan(Set(name, value))).notes)

    interval, failures = "mysql-monitor_galera_healthcheck_interval", "mysql-monitor_ping_max_failures"
    assert not await warns(interval, "2000")
    assert await warns(interval, "10000") and await warns(failures, "2")
    await desk.do(Set(failures, "5"))
    assert not await warns(interval, "10000")
    # It is this change that is judged, not what is already so.
    await desk.do(Set("mysql-monitor_ping_interval", "1000"))
    assert not await warns("mysql-max_connections", "77")


async def test_a_load_tries_a_monitor_login_that_waits_in_memory(desk):
    desk.sim.sql("SET mysql-monitor_password = 'wrong'")
    assert await desk.guards(Load("variables")) == await desk.guards(Load("all")) == {"monitor-login"}
    assert await desk.guards(Load("users")) == set()
    desk.sim.nodes[0].accounts["monitor"] = desk.sim.nodes[1].accounts["monitor"] = "wrong"
    desk.sim.nodes[2].accounts["monitor"] = "wrong"
    await desk.do(Load("variables"))


@pytest.mark.parametrize(("text", "number"), [("8h", 8), ("abc", 0), ("", 0), ("1.5", 1)])
async def test_a_load_refuses_a_number_that_proxysql_would_misread(desk, text, number):
    desk.sim.sql(f"UPDATE global_variables SET variable_value = '{text}' WHERE variable_name = 'mysql-max_connections'")
    with pytest.raises(InputError, match=f"would read that as {number}\\."):
        await desk.plan(Load("variables"))
    await desk.do(Set("mysql-max_connections", "77"))


async def test_diff_shows_what_runtime_has_made_of_a_number_with_a_unit(desk):
    name = "variable_name = 'mysql-max_connections'"
    desk.sim.sql("SET mysql-max_connections = 8", "LOAD MYSQL VARIABLES TO RUNTIME")
    desk.sim.sql(f"UPDATE global_variables SET variable_value = '8h' WHERE {name}")
    [line] = side_by_side((await desk.snapshot()).proxy, catalog.VARIABLES)
    assert (line.memory, line.runtime) == ("8h", "8")


@pytest.mark.parametrize("verb", ["set", "load"])
@pytest.mark.parametrize("starts", [True, False])
async def test_a_monitor_that_is_switched_on_must_be_seen_to_check(desk, monkeypatch, verb, starts):
    desk.sim.sql("SET mysql-monitor_enabled = 'false'", "LOAD MYSQL VARIABLES TO RUNTIME")
    if not starts:
        monkeypatch.setattr(verify, "_MONITOR_START", 0)
        monkeypatch.setattr(SimMonitor, "_log_check", lambda *_: None)
    if verb == "load":
        desk.sim.sql("SET mysql-monitor_enabled = 'true'")
    outcome = await desk.act(Set("mysql-monitor_enabled", "true") if verb == "set" else Load("variables"))
    assert outcome.status is (Status.DONE if starts else Status.DIVERGED)
    assert ("NO FAILOVER" in outcome.message) is not starts
