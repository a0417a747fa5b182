"""`guard`, on the sandbox."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.actions.verbs.undo import Undo
from proxydeck.observe.observer import Observer
from proxydeck.watch.guard import Policy, Watchdog
from proxydeck.watch.loop import keep_watching, logging_changes, short_history
from tests.actions.staged_faults import cut_off, in_the_pause


@asynccontextmanager
async def guarding(desk, failback_after=None, dry_run=False, **options):
    log, stop = [], asyncio.Event()
    watchdog = Watchdog(
        Policy(failback_after), desk.executor(), desk.journal, Options(**options), log.append, dry_run=dry_run
    )
    observer = Observer(desk.sim, desk.clock)
    observer.interval = 2

    async def run():
        async with watchdog.on_duty(observer, stop) as duty:
            await keep_watching(
                observer, await observer.read(), short_history(), [logging_changes(log.append), duty], stop
            )

    task = asyncio.ensure_future(run())
    await asyncio.sleep(3)
    yield log
    stop.set()
    await task


async def outage(desk, index=0):
    desk.sim.nodes[index].kill()
    await asyncio.sleep(35)
    desk.sim.nodes[index].start()
    await asyncio.sleep(15)


def done(desk):
    return [entry.title for entry in desk.journal.entries() if entry.status is Status.DONE]


async def test_a_returning_node_does_not_take_the_writer_back(desk):
    async with guarding(desk) as log:
        await outage(desk)
    assert (desk.sim.writers(), desk.weights()) == (["db2:3306"], {"db1": 899, "db2": 900, "db3": 800})
    assert [row[-1] for row in desk.memory()] == [""] * 3
    assert sum("lower db1:3306" in line for line in log) == 1


async def test_a_standby_that_fails_is_left_alone(desk):
    async with guarding(desk):
        await outage(desk, 1)
    assert desk.sim.changes == []


async def test_a_dry_run_only_logs_and_does_not_repeat_itself(desk):
    async with guarding(desk, dry_run=True) as log:
        await outage(desk)
    assert desk.sim.changes == []
    assert sum("would lower db1:3306" in line for line in log) == 1


@pytest.mark.parametrize("weights", [(1000, 900, 800), (2, 1, 1)])
async def test_failback_waits_then_fences_even_across_a_restart_of_the_guard(desk_at, weights):
    desk, seen = desk_at(weights=weights), []
    before = desk.memory()
    async with guarding(desk, failback_after=60):
        await outage(desk)
    desk.after_each_load(lambda: seen.append(desk.sim.writers()))
    async with guarding(desk, failback_after=60):
        await asyncio.sleep(50)
        assert seen == [] and desk.sim.writers() != ["db1:3306"]
        await asyncio.sleep(30)
    assert seen == [[], ["db1:3306"]]
    assert [row[-1] for row in desk.memory()] == [""] * 3
    assert desk.memory() == before or weights[1] == 1


async def test_a_node_that_flaps_starts_its_wait_again(desk):
    async with guarding(desk, failback_after=60):
        await outage(desk)
        await outage(desk)
        await asyncio.sleep(30)
    assert desk.sim.writers() == ["db2:3306"]


async def test_a_promotion_by_hand_cancels_the_failback(desk, desk_at):
    async with guarding(desk, failback_after=60):
        await outage(desk)
        await desk_at(sim=desk.sim).do(Promote("db3"))
        await asyncio.sleep(90)
    assert desk.sim.writers() == ["db3:3306"]


async def test_two_guards_act_once(desk, desk_at):
    twin = desk_at(sim=desk.sim)
    async with guarding(desk), guarding(twin):
        await outage(desk)
    assert done(desk) + done(twin) == ["guard: lower db1:3306"]
    assert (desk.sim.writers(), len(desk.memory())) == (["db2:3306"], 3)


@pytest.mark.parametrize("trial", [False, True])
async def test_a_proxy_restart_keeps_the_change_and_a_trial_is_made_again(desk, trial):
    db1 = desk.sim.nodes[0]
    async with guarding(desk, trial=trial) as log:
        db1.kill()
        await asyncio.sleep(35)
        desk.sim.admin.kill()
        await asyncio.sleep(5)
        desk.sim.admin.restart()
        await asyncio.sleep(40)
        db1.start()
        await asyncio.sleep(15)
    assert (done(desk), desk.sim.writers()) == (["guard: lower db1:3306"] * (1 + trial), ["db2:3306"])
    assert any("stopped answering" in line for line in log)


@pytest.mark.parametrize("weights", [(1000, 900, 800), (2, 1, 1)])
@pytest.mark.parametrize("proxies", [1, 2])
async def test_it_lowers_again_after_a_restart_has_made_the_returned_node_the_writer(desk_at, proxies, weights):
    desk = desk_at(proxies=proxies, weights=weights)
    async with guarding(desk, trial=True):
        await outage(desk)
        kept = desk.sim.writers()
        desk.sim.admin.restart()
        await asyncio.sleep(40)
    assert done(desk) == ["guard: lower db1:3306"] * 2
    assert [desk.sim.writers(n) for n in range(proxies)] == [kept] * proxies != [["db1:3306"]] * proxies


async def test_a_lowering_that_was_undone_by_hand_is_not_made_again(desk):
    async with guarding(desk):
        await outage(desk)
        await desk.do(Undo())
        await asyncio.sleep(10)
        desk.sim.admin.restart()
        await asyncio.sleep(40)
    assert (done(desk), desk.sim.writers()) == (["guard: lower db1:3306", "undo guard: lower db1:3306"], ["db1:3306"])


async def test_it_recovers_its_own_interrupted_action(desk):
    in_the_pause(desk, lambda: cut_off(desk, desk.sim.proxies[0], seconds=10))
    async with guarding(desk, timeout=4):
        await outage(desk)
    assert [entry.status for entry in desk.journal.entries()] == [Status.RECOVERED, Status.DONE]
    assert (desk.sim.writers(), len(desk.memory())) == (["db2:3306"], 3)


async def test_it_restores_a_reader_weight_lost_in_the_offline_hostgroup(desk_at):
    desk = desk_at(reader_mode=1)
    await desk.do(Reweight("db1", 10, reads=True))
    before = desk.sim.layout()
    await outage(desk)
    assert desk.sim.layout() != before
    async with guarding(desk):
        await asyncio.sleep(15)
    assert desk.sim.layout() == before


async def test_it_does_not_ship_somebodys_edits_and_says_so_once(desk):
    desk.sim.sql("UPDATE mysql_servers SET weight=1 WHERE hostname='db3'")
    async with guarding(desk) as log:
        await outage(desk)
    assert desk.sim.changes == []
    assert sum("unloaded-edits" in line for line in log) == 1


@pytest.mark.parametrize("leave_pinned", [False, True])
async def test_a_failback_deals_with_sessions_as_a_promotion_does(desk, leave_pinned):
    async with guarding(desk, failback_after=20, leave_pinned=leave_pinned) as log:
        await outage(desk)
        desk.sim.pin(desk.sim.nodes[1])
        desk.sim.statements.clear()
        await asyncio.sleep(100)
    assert desk.sim.writers() == ["db1:3306" if leave_pinned else "db2:3306"]
    assert sum("refused by pinned-sessions" in line for line in log) == (not leave_pinned)
    assert sum("digest_text" in statement.sql for statement in desk.sim.statements) == 1
