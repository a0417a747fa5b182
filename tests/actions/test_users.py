"""`user add`, `set`, `password` and `remove`, and what `undo` makes of them, on the sandbox."""

import pytest

from proxydeck.actions.verbs.undo import Undo
from proxydeck.actions.verbs.user import AddUser, RemoveUser, SetUser
from proxydeck.errors import Exit, InputError
from proxydeck.model.tables import secrets
from tests.lab import ADMIN, APP, READER

PASSWORD = "pw-it's-marlin-3"
HASH = "*" + "AB" * 20


def with_account(desk):
    for node in desk.sim.nodes:
        node.accounts["shop"] = PASSWORD
    return desk


@pytest.fixture
def desk(desk_at):
    return with_account(desk_at())


@pytest.fixture
def next_run(monkeypatch):
    """Each run of proxydeck has other tokens for the same passwords."""
    return lambda: monkeypatch.setattr(secrets, "_KEY", secrets._KEY + b"x")


def stored(desk, columns, name="shop", table="runtime_mysql_users"):
    select = f"SELECT DISTINCT {columns} FROM {table} WHERE username = '{name}'"
    first, *others = (admin.sql(select) for admin in desk.sim.admins)
    assert all(rows == first for rows in others)
    return first


async def test_a_user_is_added_everywhere_without_showing_its_password_and_undone(desk_at, next_run):
    desk = with_account(desk_at(proxies=2))
    add = AddUser("shop", PASSWORD, {"max_connections": "200", "attributes": '{"additional_password": "pw-second"}'})
    plan = await desk.plan(add)
    assert "User shop: The login works on db1:3306, db2:3306, db3:3306." in plan.notes
    outcome = await desk.do(add)
    assert stored(desk, "password, default_hostgroup, max_connections") == [(PASSWORD, "100", "200")]
    assert "pw-second" in stored(desk, "attributes")[0][0]
    journal = "".join(path.read_text() for path in desk.journal.folder.iterdir())
    shown = repr([add, plan, outcome, desk.said, journal, desk.sim.admin.log])
    assert "pw-" not in shown and PASSWORD.encode().hex() not in shown
    assert not (await desk.do(add)).changed
    next_run()
    await desk.do(Undo())
    assert stored(desk, "1") == stored(desk, "1", table="mysql_users") == []


async def test_a_login_is_tried_first_unless_the_password_is_a_hash(desk):
    assert await desk.guards(AddUser("shop", "pw-wrong")) == {"app-login"}
    assert await desk.guards(SetUser(APP.user, password="pw-wrong")) == {"app-login"}
    plan = await desk.plan(AddUser("shop", HASH))
    assert not plan.guards and any("is a hash" in note for note in plan.notes)
    desk.sim.sql("INSERT INTO mysql_users (username, password, active, default_hostgroup) VALUES ('old', 'x', 0, 100)")
    assert await desk.guards(SetUser("old", {"active": "1"})) == {"app-login"}
    assert "lock-out" in await desk.guards(AddUser(ADMIN.user, HASH))


async def test_set_on_a_user_of_two_rows_is_undone_in_a_later_run_and_the_password_stays(desk, next_run):
    await desk.do(AddUser("shop", PASSWORD))
    desk.sim.sql("SAVE MYSQL USERS FROM RUNTIME")
    assert len(stored(desk, "frontend", table="mysql_users")) == 2
    await desk.do(SetUser("shop", {"max_connections": "5", "default_schema": "app"}))
    assert stored(desk, "max_connections, default_schema") == [("5", "app")]
    next_run()
    assert not (await desk.plan(Undo())).notes
    await desk.do(Undo())
    assert stored(desk, "max_connections, default_schema, password") == [("10000", "", PASSWORD)]
    await desk.do(RemoveUser("shop"))
    assert stored(desk, "1", table="mysql_users") == []


async def test_undo_says_what_it_cannot_bring_back(desk, next_run):
    await desk.do(SetUser(APP.user, {"comment": "new"}, HASH))
    next_run()
    assert "cannot bring back the old password of app" in (await desk.plan(Undo())).notes[0]
    await desk.do(Undo())
    assert stored(desk, "comment, password", APP.user) == [("", HASH)]
    await desk.do(SetUser(APP.user, password=APP.password))
    with pytest.raises(InputError, match="old password of app"):
        await desk.plan(Undo())
    await desk.do(RemoveUser(APP.user))
    with pytest.raises(InputError, match="user add app"):
        await desk.plan(Undo())


async def test_undo_does_not_claim_success_for_a_user_that_has_been_split_since(desk):
    await desk.do(AddUser("shop", PASSWORD))
    desk.sim.sql("SAVE MYSQL USERS FROM RUNTIME")
    with pytest.raises(InputError, match="other rows"):
        await desk.plan(Undo())


async def test_a_user_with_clients_on_any_proxy_is_not_shut_out(desk_at):
    desk = with_account(desk_at(proxies=2))
    await desk.do(AddUser("shop", PASSWORD))
    client = desk.sim.client(proxy=1, user="shop")
    for intent in (
        RemoveUser("shop"),
        SetUser("shop", {"active": "0"}),
        SetUser("shop", {"max_connections": "0"}),
        Undo(),
    ):
        assert await desk.guards(intent) == {"user-in-use"}
    client.close()
    await desk.do(SetUser("shop", {"active": "0"}))
    assert stored(desk, "1") == []


async def test_a_default_hostgroup_that_would_take_writes_past_the_writer_is_guarded(desk):
    assert await desk.guards(SetUser(APP.user, {"default_hostgroup": str(READER)})) == {"wrong-hostgroup"}


MISTAKES = [
    (lambda: AddUser(APP.user, "pw-other"), "already has a user app, with another password"),
    (lambda: AddUser("", "pw-x"), "name is empty"),
    (lambda: AddUser("shop", "pw-\0"), "NUL"),
    (lambda: AddUser("shop", "pw-x", {"default_hostgroup": "-1"}), "negative"),
    (lambda: SetUser("shpo", {"active": "0"}), "The users are: app"),
    (lambda: SetUser("app", {"frontend": "0"}), "cannot be set this way"),
    (lambda: SetUser("app", {"attributes": '{"password": "pw-x"'}), "must be JSON"),
    (lambda: SetUser("app"), "at least one column"),
]


async def test_bad_input_changes_nothing_and_repeats_no_password(desk):
    for intent, complaint in MISTAKES:
        with pytest.raises(InputError, match=complaint) as error:
            await desk.act(intent())
        assert desk.sim.changes == [] and "pw-" not in str(error.value)


async def test_a_proxy_that_restarts_and_loses_the_new_user_is_reported(desk_at):
    desk = with_account(desk_at(proxies=2))

    def restart(statement):
        if statement.sql == "LOAD MYSQL USERS TO RUNTIME" and statement.address == desk.sim.proxies[1]:
            desk.sim.after.remove(restart)
            desk.sim.admins[1].restart()

    desk.sim.after.append(restart)
    outcome = await desk.act(AddUser("shop", PASSWORD))
    assert outcome.exit is Exit.DIVERGED and "NOT in force on proxy2:6032" in outcome.message
    await desk.do(AddUser("shop", PASSWORD))
    assert stored(desk, "password") == [(PASSWORD,)]


async def test_without_a_definition_the_hostgroup_must_be_given_if_there_are_several(desk_at):
    desk = desk_at(empty=True)
    desk.sim.sql(
        "INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (1, 'db1'), (2, 'db2')",
        "LOAD MYSQL SERVERS TO RUNTIME",
    )
    with pytest.raises(InputError, match="one of: 1, 2"):
        await desk.plan(AddUser(APP.user, APP.password))
    add = AddUser(APP.user, APP.password, {"default_hostgroup": "2"})
    assert "User app: The login works on db2:3306." in (await desk.plan(add)).notes
    await desk.do(add)
