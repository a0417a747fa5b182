"""`set COLUMN VALUE --node NODE`, on the sandbox."""

import pytest

from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.set import SetOnServer
from proxydeck.actions.verbs.undo import Undo
from proxydeck.actions.verbs.undrain import Undrain
from proxydeck.errors import InputError, LinkCause, LinkError
from tests.lab import APP, MONITOR, READER

LOAD = "LOAD MYSQL SERVERS TO RUNTIME"


def running(desk, column, host="db2", proxy=0):
    select = f"SELECT hostgroup_id, {column} FROM runtime_mysql_servers WHERE hostname = '{host}'"
    return {int(group): value for group, value in desk.sim.admins[proxy].sql(select)}


async def test_a_limit_reaches_every_row_on_every_proxy_and_is_undone(desk_at):
    desk = desk_at(proxies=2)
    layout = desk.sim.layout()
    limit = SetOnServer("db2", {"max_connections": "200"})
    await desk.do(limit)
    await desk.settle()
    assert running(desk, "max_connections") == running(desk, "max_connections", proxy=1)
    assert running(desk, "max_connections") == {100: "200", 101: "200", 102: "200"}
    assert desk.sim.layout() == layout and not (await desk.do(limit)).changed
    await desk.do(Undo())
    assert set(running(desk, "max_connections").values()) == {"1000"}


async def test_a_hostgroup_narrows_to_a_plain_one_or_to_the_whole_definition(desk):
    desk.sim.sql("INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (7, 'db2')", LOAD)
    await desk.settle()
    await desk.do(SetOnServer("db2", {"max_latency_ms": "70"}, 7))
    await desk.do(SetOnServer("db2", {"max_latency_ms": "500"}, READER))
    await desk.settle()
    assert running(desk, "max_latency_ms") == {7: "70", 100: "500", 101: "500", 102: "500"}


async def test_a_new_comment_keeps_the_weight_of_a_drained_node(desk):
    await desk.do(Drain("db2"))
    await desk.do(SetOnServer("db2", {"comment": "rack 'B'"}))
    await desk.do(Undrain("db2"))
    assert (desk.weights()["db2"], running(desk, "comment")[100]) == (900, "rack 'B'")


async def test_the_last_writer_and_the_last_reader_are_not_cut_off(desk):
    assert await desk.guards(SetOnServer("db1", {"max_connections": "0"})) == {"last-writer"}
    # A standby that takes no connections would be elected all the same.
    standby = SetOnServer("db2", {"max_connections": "0"})
    assert any(note.startswith("WARNING (node-unusable)") for note in (await desk.plan(standby)).notes)
    await desk.do(standby)
    assert await desk.guards(SetOnServer("db3", {"max_connections": "0"})) == {"last-reader"}


@pytest.mark.parametrize(("login", "guard"), [(MONITOR, "monitor-login"), (APP, "app-login")])
async def test_tls_stays_on_where_an_account_needs_it(desk, monkeypatch, login, guard):
    async def try_login(address, user, password, tls, then):
        return None if tls or user != login.user else LinkError("No.", LinkCause.LOGIN_REFUSED)

    await desk.do(SetOnServer("db1", {"use_ssl": "on"}))
    monkeypatch.setattr(desk.sim, "try_login", try_login)
    assert await desk.guards(SetOnServer("db1", {"use_ssl": "0"})) == {guard, "last-writer"}
    desk.sim.sql("UPDATE mysql_servers SET use_ssl = 0")
    assert await desk.guards(Load("servers")) == {guard, "last-writer"}


@pytest.mark.parametrize("place", [0, 1])
async def test_tls_is_tried_with_the_logins_of_each_proxy(desk_at, monkeypatch, place):
    async def try_login(address, user, password, tls, then):
        tried.append((user, tls))
        return None if tls or user != "strict" else LinkError("No.", LinkCause.LOGIN_REFUSED)

    desk, tried = desk_at(proxies=2), []
    desk.sim.sql("UPDATE mysql_servers SET use_ssl = 1", LOAD)
    strict = "INSERT INTO mysql_users (username, password, default_hostgroup) VALUES ('strict', 'pw', 100)"
    desk.sim.admins[place].sql(strict, "LOAD MYSQL USERS TO RUNTIME")
    await desk.settle()
    monkeypatch.setattr(desk.sim, "try_login", try_login)
    assert "app-login" in await desk.guards(SetOnServer("db2", {"use_ssl": "0"}))
    assert len(tried) == len(set(tried))


async def test_tls_that_cannot_be_tried_is_refused_only_for_the_last_server(desk, monkeypatch):
    async def try_login(address, user, password, tls, then):
        return None if tls else LinkError("No.", LinkCause.PLAIN_FORBIDDEN)

    desk.sim.sql("UPDATE mysql_servers SET use_ssl = 1", LOAD)
    await desk.settle()
    monkeypatch.setattr(desk.sim, "try_login", try_login)
    assert await desk.guards(SetOnServer("db2", {"use_ssl": "0"})) == set()
    assert await desk.guards(SetOnServer("db1", {"use_ssl": "0"})) == {"last-writer"}
    desk.sim.sql("UPDATE mysql_servers SET use_ssl = 0")
    assert await desk.guards(Load("servers")) == {"last-writer", "last-reader"}


async def test_only_the_own_column_of_an_unloaded_edit_is_loaded_without_a_guard(desk):
    desk.sim.sql("UPDATE mysql_servers SET compression = 1 WHERE hostname = 'db2'")
    assert await desk.guards(SetOnServer("db2", {"comment": "x"})) == {"unloaded-edits"}
    await desk.do(SetOnServer("db2", {"compression": "1"}))
    assert set(running(desk, "compression").values()) == {"1"}


MISTAKES = [
    (("db1", {"max_connections": "-1"}), "from 0 to"),
    (("db1", {"gtid_port": "3306"}), "must differ"),
    (("db1", {"weight": "5"}), "Choose what to set"),
    (("db1", {"comment": "[proxydeck:drained weight=5]"}), "own marks"),
    (("db9", {"use_ssl": "1"}), "The servers are: db1:3306"),
    (("db1", {"use_ssl": "1"}, 55), "It is in hostgroup 100"),
]


async def test_bad_input_changes_nothing(desk):
    for arguments, complaint in MISTAKES:
        with pytest.raises(InputError, match=complaint):
            await desk.act(SetOnServer(*arguments))
        assert desk.sim.changes == []


async def test_it_works_on_a_proxy_without_a_definition(desk_at):
    desk = desk_at(empty=True)
    desk.sim.sql(
        "INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (1, 'db2')",
        "INSERT INTO mysql_users (username, default_hostgroup) VALUES ('app', 1)",
        LOAD,
        "LOAD MYSQL USERS TO RUNTIME",
    )
    await desk.do(SetOnServer("db2", {"max_connections": "5"}))
    assert running(desk, "max_connections") == {1: "5"}
    assert await desk.guards(SetOnServer("db2", {"max_connections": "0"})) == {"last-server"}
