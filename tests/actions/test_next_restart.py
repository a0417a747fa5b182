"""Values that a running ProxySQL does not take. tests/commands/test_tables.py confirms them on a real one."""

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.save import Save
from proxydeck.actions.verbs.set import Set
from proxydeck.errors import InputError
from proxydeck.health import examine
from proxydeck.model import layers
from proxydeck.model.tables import catalog
from tests.actions.staged_faults import die
from tests.actions.test_files import notes, typed
from tests.faults.wire import Killed

NAME = "mysql-interfaces"


@pytest.fixture
def desk(desk_at):
    desk = desk_at()
    desk.sim.admin.layers.install({**desk.sim.admin.layers.variables, NAME: "old"})
    desk.sim.sql(f"SET {NAME} = 'new'")
    return desk


async def lines(desk):
    found = layers.side_by_side((await desk.snapshot()).proxy, catalog.VARIABLES)
    return [(line.disk, line.memory, line.runtime, line.state) for line in found if line.row == NAME]


async def findings(desk):
    found = examine.report(await desk.snapshot(), frozenset()).findings
    return {each.code for each in found} & {"not-loaded", "unsaved", "waits-for-restart"}


async def test_the_new_value_waits_for_a_restart_through_other_loads(desk):
    assert await lines(desk) == [("old", "new", "old", "UNSAVED, NEXT RESTART")]
    await desk.do(Save("variables"))
    assert await findings(desk) == {"waits-for-restart"}
    assert "takes effect at the next restart" in await notes(desk, Load("variables"))
    assert (await desk.do(Load("variables"))).status is Status.UNCHANGED
    await desk.do(Set("mysql-max_connections", "77"), save=True)
    assert await lines(desk) == [("new", "new", "old", "NEXT RESTART")]
    with pytest.raises(InputError, match="takes effect at the next restart"):
        await desk.plan(Set(NAME, "newer"))


async def test_a_value_that_only_disk_still_has_is_not_called_a_mistake(desk):
    desk.sim.sql("SAVE MYSQL VARIABLES TO DISK", "LOAD MYSQL VARIABLES TO RUNTIME")
    assert await findings(desk) == {"waits-for-restart"}
    assert f"DROPS the value of {NAME}" in await notes(desk, Save("variables"))


async def test_recover_brings_back_what_the_load_of_a_killed_action_has_reset(desk):
    desk.sim.after.append(lambda statement: statement.sql.startswith("LOAD") and die())
    with pytest.raises(Killed):
        await desk.act(Set("mysql-max_connections", "77"))
    desk.sim.after.clear()
    assert await lines(desk) == []
    await desk.do(Recover())
    assert await lines(desk) == [("old", "new", "old", "UNSAVED, NEXT RESTART")]


async def test_an_empty_value_that_proxysql_ignores_is_not_sent(desk, tmp_path):
    desk.sim.sql("SET admin-cluster_username = 'peer'", "LOAD ADMIN VARIABLES TO RUNTIME")
    intent = typed(tmp_path / "file", '[variables]\nadmin-cluster_username = ""\nadmin-refresh_interval = 3000')
    assert "kept as they are: admin-cluster_username" in await notes(desk, intent)
    assert (await desk.do(intent)).status is Status.DONE
    with pytest.raises(InputError, match="ignores an empty"):
        await desk.plan(Set("admin-cluster_username", ""))
