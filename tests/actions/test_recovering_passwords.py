"""`recover` after an action that writes a password. It must never write a token in the password's place."""

import pytest

from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.set import Set
from proxydeck.actions.verbs.user import AddUser, RemoveUser, SetUser
from proxydeck.errors import Refused
from proxydeck.model.tables import secrets
from tests.actions.staged_faults import Killed, die
from tests.lab import APP, DBA

VERBS = {
    "add": (AddUser(DBA.user, DBA.password), "INSERT OR IGNORE INTO mysql_users"),
    "password": (SetUser(APP.user, password="pw-new"), "UPDATE mysql_users"),
    "remove": (RemoveUser(APP.user), "DELETE FROM mysql_users"),
    "monitor": (Set("mysql-monitor_password", "pw-new"), "UPDATE global_variables"),
}


async def cut_off(desk, intent, write, hooks="after"):
    def watch(statement):
        if statement.sql.startswith(write):
            desk.sim.before.append(lambda _: die())
            die()

    getattr(desk.sim, hooks).append(watch)
    with pytest.raises(Killed):
        await desk.act(intent, "app-login", "monitor-login")
    desk.sim.before.clear()
    desk.sim.after.clear()


@pytest.mark.parametrize("complete", [True, False])
@pytest.mark.parametrize("hooks", ["before", "after"])
@pytest.mark.parametrize("verb", VERBS)
async def test_no_token_is_written(desk, verb, hooks, complete):
    await cut_off(desk, *VERBS[verb], hooks)
    if complete or hooks == "before" or verb == "add":
        await desk.act(Recover(complete=complete))
    else:
        with pytest.raises(Refused, match="cannot be reverted"):
            await desk.act(Recover(complete=False))
    tables = (f"{layer}{table}" for layer in ("", "runtime_") for table in ("mysql_users", "global_variables"))
    assert "secret:" not in repr([desk.sim.sql(f"SELECT * FROM {table}") for table in tables])


def passwords(desk):
    return [set(desk.sim.sql(f"SELECT password FROM {layer}mysql_users")) for layer in ("", "runtime_", "disk.")]


@pytest.mark.parametrize("last", ["UPDATE mysql_users", "LOAD MYSQL USERS"])
async def test_another_process_completes_a_change_of_password(desk, monkeypatch, last):
    await cut_off(desk, VERBS["password"][0], last)
    monkeypatch.setattr(secrets, "_KEY", b"another process")
    assert (await desk.act(Recover())).exit == 0
    assert passwords(desk) == [{("pw-new",)}] * 3


async def test_a_removed_user_comes_back_in_the_way_that_the_refusal_names(desk):
    before = passwords(desk)
    await cut_off(desk, VERBS["remove"][0], "LOAD MYSQL USERS")
    with pytest.raises(Refused, match="load users --from-disk"):
        await desk.act(Recover(complete=False))
    assert (await desk.act(Load("users", from_disk=True))).exit == 0
    assert (await desk.act(Recover(complete=False))).exit == 0
    assert passwords(desk) == before


async def test_a_removal_that_fails_after_the_row_is_gone_is_completed(desk):
    def fail_once(statement):
        if statement.sql.startswith("DELETE FROM mysql_users"):
            desk.sim.after.clear()
            raise RuntimeError("a fault that nobody foresaw")

    desk.sim.after.append(fail_once)
    outcome = await desk.act(VERBS["remove"][0])
    assert outcome.changed and "taken back" not in outcome.message
    assert passwords(desk) == [set()] * 3


@pytest.mark.parametrize("verb", ["add", "password"])
async def test_a_secret_that_one_proxy_has_lost_is_not_called_recovered(desk_at, monkeypatch, verb):
    desk = desk_at(proxies=2)
    intent = VERBS[verb][0]
    await cut_off(desk, intent, "LOAD MYSQL USERS")
    desk.sim.admins[1].restart()
    await desk.settle()
    monkeypatch.setattr(secrets, "_KEY", b"another process")
    outcome = await desk.act(Recover())
    assert outcome.exit == 5 and "Not every proxy has the new secret" in outcome.message
    await desk.do(intent, "app-login")
    first, second = (admin.sql("SELECT * FROM disk.mysql_users ORDER BY 1") for admin in desk.sim.admins)
    assert first == second and ("pw-new" if verb == "password" else DBA.password) in str(first)
