"""`load` and `save` of several modules, and what `diff` compares, on the sandbox."""

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.save import Save
from proxydeck.actions.verbs.undo import Undo
from proxydeck.errors import InputError
from proxydeck.model import drift, layers
from proxydeck.model.between_proxies import disagreements
from proxydeck.model.tables.catalog import MODULES, RULES

EDITS = (
    "UPDATE mysql_servers SET weight = 2000 WHERE hostname = 'db2'",
    "UPDATE mysql_query_rules SET timeout = 5 WHERE rule_id = 2",
    "UPDATE mysql_users SET max_connections = 9",
    "SET mysql-max_connections = 500",
)


async def test_several_modules_are_one_plan_and_one_journal_entry(desk):
    desk.sim.sql(*EDITS)
    await desk.do(Load(("variables", "rules", "servers", "rules")))
    assert drift.not_loaded((await desk.snapshot()).proxy) == ["users"]
    assert desk.sim.writers() == ["db2:3306"]
    # The switch is timed by the old variables, so they are loaded after it.
    assert [sql for sql in desk.sim.changes if sql.startswith("LOAD")][-1] == "LOAD MYSQL VARIABLES TO RUNTIME"
    await desk.do(Undo())
    assert desk.sim.writers() == ["db1:3306"]
    assert desk.sim.sql("SELECT timeout FROM runtime_mysql_query_rules WHERE rule_id = 2") == [(None,)]
    assert "never loaded, in users." in " ".join((await desk.plan(Save("all"))).notes)
    await desk.do(Load("all"))
    await desk.do(Save("all"))
    proxy = (await desk.snapshot()).proxy
    assert (drift.not_loaded(proxy), drift.unsaved(proxy)) == ([], [])
    titles = [entry.title for entry in desk.journal.entries(desk.sim.proxies, 10)]
    assert titles == ["load servers rules variables", "undo load servers rules variables", "load all", "save all"]
    assert (await desk.do(Save("all"))).status is Status.UNCHANGED


@pytest.mark.parametrize(("names", "message"), [(("all", "rule"), "no module 'rule'"), ((), "at least one")])
async def test_a_wrong_name_stops_all_of_them(desk, names, message):
    with pytest.raises(InputError, match=message):
        await desk.plan(Load(names))


OFF = "UPDATE mysql_query_rules SET active = 0 WHERE rule_id = 1"
NEW = "INSERT INTO mysql_query_rules (rule_id, active) VALUES (9, 0)"
LOAD, SAVE = "LOAD MYSQL QUERY RULES TO RUNTIME", "SAVE MYSQL QUERY RULES TO DISK"


@pytest.mark.parametrize(
    ("statements", "shown"),
    [
        ([NEW], [(None, "absent", "inactive", "inactive")]),
        ([OFF, LOAD], [("active", "1", "0", "inactive")]),
        ([OFF, SAVE], [(None, "inactive", "inactive", "present")]),
        ([NEW, SAVE, "DELETE FROM mysql_query_rules WHERE rule_id = 9"], [(None, "inactive", "absent", "absent")]),
    ],
)
async def test_an_inactive_rule_is_present_at_runtime_only_while_it_runs(desk, statements, shown):
    desk.sim.sql(*statements)
    assert [line[2:6] for line in layers.side_by_side((await desk.snapshot()).proxy, RULES)] == shown


async def between(desk):
    proxies = (await desk.snapshot()).answering
    lines = (line for module in MODULES.values() for line in disagreements(proxies, module))
    return [(line.row, line.column, *line.values.values()) for line in lines]


async def test_proxies_are_compared_without_what_monitors_move_or_one_host_has(desk_at):
    desk = desk_at(proxies=2)
    second = desk.sim.admins[1]
    second.monitor.cut_off[desk.sim.nodes[0].address] = "timeout check"
    second.sql("SET admin-mysql_ifaces = '10.0.0.2:6032'", "LOAD ADMIN VARIABLES TO RUNTIME")
    await desk.settle()
    assert desk.sim.writers(0) != desk.sim.writers(1)
    assert await between(desk) == []
    second.sql(
        *EDITS,
        OFF,
        "UPDATE mysql_users SET password = 'other'",
        "INSERT INTO mysql_users (username) VALUES ('extra')",
        "DELETE FROM mysql_servers WHERE hostname = 'db3'",
        *(f"LOAD {module.keyword} TO RUNTIME" for module in MODULES.values()),
    )
    assert sorted(await between(desk), key=str) == [
        ("1", None, "present", "inactive"),
        ("2", "timeout", "NULL", "5"),
        ("app", "max_connections", "10000", "9"),
        ("app", "password", "********", "********"),
        ("db2:3306 in 100", "weight", "900", "2000"),
        ("db3:3306 in 100", None, "present", "absent"),
        ("extra", None, "absent", "present"),
        ("mysql-max_connections", "value", "10000", "500"),
    ]
