"""An action never undoes what somebody else has done meanwhile, by hand, with a console, or as a monitor."""

import asyncio
import random

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from tests.actions.staged_faults import LOAD, after_load, in_the_pause, keep_the_pause_open, later, pauses
from tests.faults.faults import replication_failover
from tests.faults.rules import hostgroup, settings, staged_rows
from tests.faults.scenario import in_virtual_time, set_up
from tests.faults.wire import Watcher
from tests.faults.world import PRIMARY


class _OnceInTheHold(Watcher):
    def __init__(self, fault):
        self._faults = [fault]

    def after(self, sent, answer):
        if sent.loads_servers and self._faults:
            self._faults.pop()()


def test_a_console_that_wakes_from_a_suspension_in_its_pause_writes_nothing():
    async def story(loop, folder):
        world = await set_up(random.Random(1), loop, folder, proxies=1, clustered=False)
        sleeper = world.console("first")
        world.watchers.append(_OnceInTheHold(lambda: loop.suspend(sleeper)))
        sleeper.start(Promote("db2"))
        await asyncio.sleep(30)
        for intent in (Recover(), Promote("db3"), Drain("db1")):
            colleague = world.console("second")
            await colleague.start(intent)
            assert colleague.outcome.status is Status.DONE, colleague.outcome.message
        before = settings(world.sim)
        loop.resume(sleeper)
        await sleeper.task
        assert (settings(world.sim), world.sim.writers()) == (before, ["db3:3306"])
        return sleeper.outcome

    outcome = in_virtual_time(story)
    assert outcome.exit == 5
    assert "lost its claim" in outcome.message and "The writer is db3:3306" in outcome.message
    assert "as they were before" not in outcome.message


@pytest.mark.parametrize("moment", ["waiting", "paused", "released"])
def test_a_replication_pair_that_fails_over_meanwhile_keeps_its_new_primary(moment):
    async def story(loop, folder):
        world = await set_up(random.Random(1), loop, folder, proxies=1, clustered=False)
        loads = {"waiting": 0, "paused": 1, "released": 2}[moment]
        seen = []

        class Failover(Watcher):
            def after(self, sent, answer):
                seen.append(sent)
                planned = any(each.sql.startswith("INSERT INTO proxydeck_journal") for each in seen)
                if planned and sum(each.loads_servers for each in seen) == loads and not world.incidents:
                    replication_failover(world, None, sent)

        world.watchers.append(Failover())
        console = world.console("first")
        await console.start(Promote("db2"))
        assert world.incidents
        return console.outcome.exit, [node.host for node in hostgroup(world.sim.admin, PRIMARY)]

    assert in_virtual_time(story) == (0, ["rep2"])


@pytest.mark.parametrize("load", [1, 2])
@pytest.mark.parametrize(
    ("edit", "query", "kept"),
    [
        ("UPDATE mysql_servers SET max_connections=7 WHERE hostname='db3'", "max_connections", [("7",)]),
        ("DELETE FROM mysql_servers WHERE hostname='db3'", "1", []),
    ],
)
async def test_an_edit_that_is_typed_during_a_switch_is_kept_and_not_loaded(desk, load, edit, query, kept):
    keep_the_pause_open(desk)
    after_load(desk, load, lambda: desk.sim.sql(edit))
    outcome = await desk.act(Promote("db2"))
    assert desk.sim.sql(f"SELECT {query} FROM mysql_servers WHERE hostname='db3'") == kept
    assert set(desk.sim.sql("SELECT max_connections FROM runtime_mysql_servers WHERE hostname='db3'")) == {("1000",)}
    assert "db3:3306" in outcome.message and "Their edit is kept" in outcome.message
    assert not staged_rows(desk.sim.admin)
    assert desk.sim.writers() == [str(outcome.writers[0])] == [f"db{load}:3306"]


@pytest.mark.parametrize("options", [{}, {"save": True}, {"trial": True}], ids=str)
async def test_staged_rows_that_somebody_saves_in_the_pause_do_not_stay_on_disk(desk, options):
    in_the_pause(desk, lambda: desk.sim.sql("SAVE MYSQL SERVERS TO DISK"))
    assert "Staged" not in (await desk.do(Promote("db2"), **options)).message
    assert not staged_rows(desk.sim.admin, "disk.")


async def test_a_user_is_not_loaded_for_a_server_that_only_memory_has(desk):
    desk.sim.sql(
        "INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (300, 'reports')",
        "INSERT INTO mysql_users (username, password, default_hostgroup) VALUES ('analyst', 'x', 300)",
    )
    assert await desk.guards(Load("users")) == {"empty-hostgroup"}
    desk.sim.sql(LOAD)
    assert await desk.guards(Load("users")) == set()


async def test_a_version_that_drivers_cannot_read_is_not_loaded(desk):
    desk.sim.sql("UPDATE global_variables SET variable_value='8.0' WHERE variable_name='mysql-server_version'")
    assert await desk.guards(Load("variables")) == {"lock-out"}


async def test_no_pause_lasts_long_enough_for_a_cluster_member_to_pull_it(desk_at):
    """A member pulls a checksum that it has seen at three polls in a row, one second apart."""
    desk = desk_at(proxies=2, clustered=True, interval_ms=20_000)
    later(15, desk.sim.admin.sessions.end, desk.sim.pin(desk.sim.nodes[0], flags=0))
    spans = pauses(desk)
    await desk.do(Promote("db2"))
    lengths = [end - start for start, end in spans if end]
    assert 1 < max(lengths) < 2
