"""`recover` after an action that writes a password. It must never write a token in the password's place."""

import pytest

from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.set import Set
from proxydeck.actions.verbs.user import AddUser, RemoveUser, SetUser
from tests.actions.staged_faults import Killed, die
from tests.lab import APP, DBA

VERBS = {
    "add": (AddUser(DBA.user, DBA.password), "INSERT OR IGNORE INTO mysql_users"),
    "password": (SetUser(APP.user, password="pw-new"), "UPDATE mysql_users"),
    "remove": (RemoveUser(APP.user), "DELETE FROM mysql_users"),
    "monitor": (Set("mysql-monitor_password", "pw-new"), "UPDATE global_variables"),
}


@pytest.mark.parametrize("complete", [True, False])
@pytest.mark.parametrize("hooks", ["before", "after"])
@pytest.mark.parametrize("verb", VERBS)
async def test_no_token_is_written(desk, verb, hooks, complete):
    intent, write = VERBS[verb]

    def watch(statement):
        if statement.sql.startswith(write):
            desk.sim.before.append(lambda _: die())
            die()

    getattr(desk.sim, hooks).append(watch)
    with pytest.raises(Killed):
        await desk.act(intent, "app-login", "monitor-login")
    desk.sim.before.clear()
    desk.sim.after.clear()
    await desk.act(Recover(complete=complete))
    tables = (f"{layer}{table}" for layer in ("", "runtime_") for table in ("mysql_users", "global_variables"))
    assert "secret:" not in repr([desk.sim.sql(f"SELECT * FROM {table}") for table in tables])
