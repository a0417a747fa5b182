"""`recover`, from the account that began the action and from any other."""

import asyncio

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.records import claim
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.actions.verbs.save import Save
from proxydeck.doctor.readiness import Outlook, readiness
from proxydeck.health.examine import report
from proxydeck.health.finding import Severity
from proxydeck.observe.observer import Observer
from proxydeck.observe.traffic import read_traffic
from tests.actions.staged_faults import Killed, die, die_in_the_pause
from tests.faults.rules import staged_rows


@pytest.mark.parametrize("same_account", [True, False])
@pytest.mark.parametrize(
    ("load", "complete", "writer"), [(1, None, "db1"), (2, None, "db2"), (1, True, "db2"), (2, False, "db1")]
)
async def test_any_console_completes_or_reverts(desk, desk_at, same_account, load, complete, writer):
    await die_in_the_pause(desk, load)
    rescuer = desk if same_account else desk_at(sim=desk.sim)
    await rescuer.do(Recover(complete=complete))
    assert (desk.sim.writers(), len(desk.memory())) == ([f"{writer}:3306"], 3)
    assert desk.weights()["db2"] == (1001 if writer == "db2" else 900)
    assert await desk.guards(Reweight("db3", 5)) == set()
    assert desk.journal.entries()[0].status is Status.RECOVERED
    assert (await desk.do(Recover())).status is Status.UNCHANGED


@pytest.mark.parametrize("intent", [Promote("db3"), Load("servers"), Save("servers"), Reweight("db3", 5)])
async def test_no_console_loads_or_saves_staged_rows(desk, desk_at, intent):
    await die_in_the_pause(desk)
    other = desk_at(sim=desk.sim)
    await asyncio.sleep(claim.LIFETIME + 10)
    assert staged_rows(desk.sim.admin)
    assert "unfinished-action" in await other.guards(intent, save=True)


async def test_a_dead_consoles_claim_expires(desk, desk_at):
    await die_in_the_pause(desk)
    other = desk_at(sim=desk.sim)
    await asyncio.sleep(claim.LIFETIME - 2)
    assert "claimed" in await other.guards(Promote("db3"))
    await asyncio.sleep(3)
    assert "claimed" not in await other.guards(Promote("db3"))


async def test_what_a_colleague_has_done_since_is_guarded_and_can_be_kept(desk, desk_at):
    await die_in_the_pause(desk)
    await asyncio.sleep(claim.LIFETIME + 10)
    await desk_at(sim=desk.sim).do(Drain("db2"), "unfinished-action", "unloaded-edits")
    assert "changed-since" in await desk.guards(Recover(complete=True))
    await desk.do(Recover(keep=True))
    assert (desk.weights()["db2"], desk.sim.writers()) == (0, ["db1:3306"])
    assert not staged_rows(desk.sim.admin)


async def test_a_writer_that_a_colleague_has_promoted_since_is_not_replaced(desk, desk_at):
    desk.sim.before.append(lambda statement: die() if statement.sql.startswith("REPLACE INTO mysql_servers") else None)
    with pytest.raises(Killed):
        await desk.act(Promote("db3"))
    desk.sim.before.clear()
    await asyncio.sleep(claim.LIFETIME)
    await desk_at(sim=desk.sim).do(Promote("db2"))
    assert await desk.guards(Recover(complete=True)) == {"changed-since"}
    await desk.do(Recover())
    assert desk.sim.writers() == ["db2:3306"]


async def test_the_doctor_sends_a_colleague_to_recover_and_nowhere_else(desk):
    desk.sim.client().sql("INSERT INTO t VALUES (1)")
    await die_in_the_pause(desk)
    snapshot = await read_traffic(Observer(desk.sim, desk.clock))
    findings = [finding for finding in report(snapshot).findings if finding.severity is not Severity.INFO]
    assert {"no-writer", "staged-rows", "switch-leftovers"} <= {finding.code for finding in findings}
    assert [finding.code for finding in findings if "recover" not in finding.fix] == ["last-reader"]
    assert readiness(snapshot, snapshot.clusters[0], findings).outlook is Outlook.BLOCKED


async def test_with_slow_checks_the_plan_warns_and_recover_ends_the_pause_at_once(desk_at):
    desk = desk_at(interval_ms=20_000)
    assert any("recover" in note and "20 s" in note for note in (await desk.plan(Promote("db2"))).notes)
    await die_in_the_pause(desk)
    died, opened = desk.clock(), []
    desk.after_each_load(lambda: opened.append(desk.clock()) if desk.sim.writers() else None)
    assert desk.sim.writers() == []
    await desk.do(Recover())
    assert opened[0] - died < 1


async def test_recover_leaves_a_living_consoles_action_alone(desk, desk_at):
    desk.sim.pin(desk.sim.nodes[2], hostgroup=101)
    waiting = asyncio.ensure_future(desk.act(Drain("db3"), timeout=60))
    await asyncio.sleep(20)
    outcome = await desk_at(sim=desk.sim).act(Recover())
    assert (outcome.exit, "claimed" in outcome.message) == (3, True)
    assert (await waiting).status is Status.DIVERGED
