"""Other people's unloaded edits are set aside for an action's LOAD. They come back, wherever the action dies."""

import itertools

import pytest

from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from tests.actions.test_interruptions import IN_CI, Killed, die_after_change
from tests.actions.test_sessions import DELAY, INSERT, Application, settings

UNLOADED = (
    "UPDATE global_variables SET variable_value=777 WHERE variable_name='mysql-max_connections'",
    f"UPDATE global_variables SET variable_value=7 WHERE variable_name='{DELAY}'",
    "INSERT INTO mysql_query_rules (rule_id, active, match_digest, cache_ttl) VALUES (50, 1, '^SELECT x', 9)",
    "DELETE FROM mysql_query_rules WHERE rule_id=1",
)


async def dies(desk, number, intent, **options):
    """Whether the action had that many changes to make, and so was killed."""
    die_after_change(desk.sim, number)
    try:
        await desk.do(intent, **options)
    except Killed:
        return True
    finally:
        desk.sim.before.clear()
        desk.sim.after.clear()
    return False


async def test_after_a_death_at_any_change_of_a_switch_any_account_recovers_them(desk_at):
    for number in itertools.count(step=3 if IN_CI else 1):
        desk = desk_at()
        await (app := Application(desk)).start(INSERT)
        desk.sim.sql(*UNLOADED)
        before = settings(desk)
        killed = await dies(desk, number, Promote("db2"))
        app.stop()
        await desk.settle()
        await (desk_at(sim=desk.sim) if number % 2 else desk).do(Recover())
        assert settings(desk) == before, number
        if not killed:
            break
    assert number > 40


async def test_an_edit_that_was_made_again_since_the_death_is_not_overwritten(desk):
    value = "SELECT variable_value FROM global_variables WHERE variable_name='mysql-max_connections'"
    await (app := Application(desk)).start(INSERT)
    desk.sim.sql(UNLOADED[0])

    def die_while_it_is_set_aside(_):
        if desk.sim.sql(value) != [("777",)]:
            raise Killed

    desk.sim.before.append(die_while_it_is_set_aside)
    with pytest.raises(Killed):
        await desk.act(Promote("db2"))
    desk.sim.before.clear()
    app.stop()
    assert any("777" in change for change in (await desk.plan(Recover())).changes)
    desk.sim.sql(UNLOADED[0].replace("777", "888"))
    await desk.do(Recover())
    assert desk.sim.sql(value) == [("888",)]


async def test_a_recovery_that_takes_a_load_back_and_dies_keeps_the_edit_that_was_loaded(desk_at):
    for number in itertools.count():
        desk = desk_at()
        desk.sim.sql(*UNLOADED[2:])
        before = settings(desk)

        def die_once_loaded(_, desk=desk):
            if desk.sim.sql("SELECT 1 FROM runtime_mysql_query_rules WHERE rule_id=50"):
                raise Killed

        desk.sim.before.append(die_once_loaded)
        with pytest.raises(Killed):
            await desk.act(Load("rules"), "wrong-hostgroup")
        desk.sim.before.clear()
        killed = await dies(desk, number, Recover(complete=False))
        await desk.settle()
        await desk_at(sim=desk.sim).do(Recover(complete=False))
        assert settings(desk) == before, number
        if not killed:
            break
    assert number > 3
