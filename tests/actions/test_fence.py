"""The pause: its timing, the clients that keep their connections, and several proxies."""

import asyncio
import itertools
from dataclasses import replace

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Context
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.remove import Remove
from proxydeck.actions.verbs.undo import Undo
from proxydeck.topology import interpret
from tests.actions.staged_faults import LOAD, end_later, pauses


@pytest.mark.parametrize("lead", [0.01, 0.3, 2.0, 4.99])
async def test_no_check_falls_in_the_pause_whenever_the_action_starts(desk, lead):
    desk.sim.before.append(lambda _: asyncio.sleep(0.02))
    proposal = await desk.propose(Promote("db2"))
    await asyncio.sleep((desk.sim.admin.monitor.due - desk.clock() - lead) % 5)
    spans = pauses(desk)
    assert (await desk.executor().apply(proposal, print)).status is Status.DONE
    ((start, end),) = spans
    checks = [int(at) / 1e6 for (at,) in desk.sim.sql("SELECT time_start_us FROM mysql_server_galera_log")]
    assert not any(start <= at <= end for at in checks)
    assert max(checks) > end


@pytest.mark.parametrize(("seconds", "status"), [(0.3, Status.DONE), (60, Status.REFUSED)])
async def test_rows_that_the_monitor_is_still_moving_are_waited_for(desk, seconds, status):
    proposal = await desk.propose(Promote("db2"))
    pool, write, until = desk.sim.admin.pool, desk.sim.admin.pool._pool_row, []
    pool._pool_row = lambda row, *more: {
        **write(row, *more),
        **({"status": "OFFLINE_HARD"} if row.hostgroup == 101 and until and desk.clock() < until[0] else {}),
    }

    def progress(line):
        if "Pause new transactions" in line:
            until.append(desk.clock() + seconds)

    outcome = await desk.executor().apply(proposal, progress)
    assert (outcome.status, "changed the hostgroup" in outcome.message) == (status, status is Status.REFUSED)


async def test_a_pause_takes_four_round_trips(desk):
    desk.sim.before.append(lambda _: asyncio.sleep(0.2))
    spans = pauses(desk)
    await desk.do(Promote("db2"))
    assert [round(end - start, 2) for start, end in spans] == [0.8]


async def test_an_open_transaction_is_waited_for(desk):
    end_later(desk, 2, desk.sim.pin(desk.sim.nodes[0], flags=0))
    assert 1 < (await desk.do(Promote("db2"))).paused_for < 2.2


async def test_the_new_writer_catches_up_before_the_release(desk):
    db1, db2, _ = desk.sim.nodes
    db1.set(wsrep_last_committed=10**9)
    asyncio.get_running_loop().call_later(1.5, lambda: db2.set(wsrep_last_committed=10**9))
    assert 1 < (await desk.do(Promote("db2"))).paused_for < 1.6


async def test_a_new_writer_that_never_catches_up_is_not_released_to(desk):
    desk.sim.nodes[0].set(wsrep_last_committed=10**9)
    outcome = await desk.act(Promote("db2"))
    assert (outcome.exit, desk.sim.writers()) == (5, ["db1:3306"])
    assert "behind" in outcome.message


async def test_a_pinned_client_is_listed_and_no_pause_begins(desk):
    desk.sim.pin(desk.sim.nodes[0], user="batch", age=42)
    before, spans = (desk.memory(), desk.sim.layout()), pauses(desk)
    (blocker,) = (await desk.plan(Promote("db2"))).blockers
    assert (blocker.user, round(blocker.age), blocker.why) == ("batch", 42, "pinned by user variable")
    assert await desk.guards(Promote("db2")) == {"pinned-sessions"}
    outcome = await desk.act(Promote("db2"), "pinned-sessions")
    assert (outcome.exit, outcome.changed, [client.id for client in outcome.clients]) == (5, False, [blocker.id])
    assert (desk.memory(), desk.sim.layout(), spans) == (*before, [])


@pytest.mark.parametrize("patience_ms", [10_000, 2000])
async def test_a_stuck_transaction_sends_the_writer_back_before_the_proxy_gives_up(desk_at, patience_ms):
    desk = desk_at(interval_ms=60_000, variables={"mysql-connect_timeout_server_max": patience_ms})
    desk.sim.pin(desk.sim.nodes[0], flags=0)
    before, spans = (desk.memory(), desk.sim.layout()), pauses(desk)
    outcome = await desk.act(Promote("db2"))
    assert (outcome.status, outcome.exit, len(outcome.clients)) == (Status.ROLLED_BACK, 5, 1)
    assert (desk.memory(), desk.sim.layout()) == before
    assert [end - start < 0.6 * patience_ms / 1000 for start, end in spans] == [True]


async def test_a_transaction_longer_than_the_pause_is_waited_out_with_traffic_running(desk):
    end_later(desk, 20, desk.sim.pin(desk.sim.nodes[0], flags=0))
    spans = pauses(desk)
    await desk.do(Promote("db2"))
    assert len(spans) == 2


@pytest.mark.parametrize("flags", [0, 4])
@pytest.mark.parametrize("seconds", [0, 1, 60])
async def test_kill_after_ends_only_those_in_the_way_and_no_sooner(desk, seconds, flags):
    db1, _, db3 = desk.sim.nodes
    desk.sim.pin(db1, user="batch", flags=flags)
    desk.sim.pin(db3, hostgroup=101, user="report")
    started, killed_at = desk.clock(), []
    desk.sim.before.append(lambda s: killed_at.append(desk.clock()) if s.sql.startswith("KILL") else None)
    outcome = await desk.do(Promote("db2"), kill_after=seconds)
    assert [session.user for session in outcome.ended] == ["batch"]
    assert len(killed_at) == 1 and seconds <= killed_at[0] - started < seconds + 7
    assert desk.sim.writers() == ["db2:3306"]


async def test_a_drained_reader_that_is_still_in_use_is_reported_and_can_be_waited_for_again(desk):
    session = desk.sim.pin(desk.sim.nodes[2], hostgroup=101, user="report")
    outcome = await desk.act(Drain("db3"), timeout=3)
    assert (outcome.exit, outcome.changed, [c.user for c in outcome.clients]) == (5, True, ["report"])
    assert (await desk.act(Drain("db3"), timeout=3)).exit == 5
    end_later(desk, 2, session)
    assert not (await desk.do(Drain("db3"))).changed


async def test_a_pause_that_a_check_ends_is_taken_up_again(desk):
    end_later(desk, 2, desk.sim.pin(desk.sim.nodes[0], flags=0))
    asyncio.get_running_loop().call_later(1, desk.sim.check)
    seen = []
    desk.after_each_load(lambda: seen.append(desk.sim.writers()))
    await desk.do(Promote("db2"))
    assert seen == [[], ["db1:3306"], [], ["db2:3306"]]


@pytest.mark.parametrize("clustered", [False, True])
async def test_every_proxy_pauses_before_any_releases(desk_at, clustered):
    desk, seen = desk_at(proxies=2, clustered=clustered), []
    desk.after_each_load(lambda: seen.append({*desk.sim.writers(0), *desk.sim.writers(1)}))
    await desk.do(Promote("db2"))
    assert seen == [{"db1:3306"}, set(), {"db2:3306"}, {"db2:3306"}]
    assert desk.memory(0) == desk.memory(1)
    assert any("sync" in line for line in desk.said) == clustered


async def test_proxies_that_disagree_are_flagged_guarded_and_brought_together(desk_at):
    desk = desk_at(proxies=2)
    assert await desk.guards(Drain("db2")) == set()
    desk.sim.admins[1].sql("UPDATE mysql_servers SET weight=5000 WHERE hostname='db3'", LOAD)
    await desk.settle()
    snapshot = await desk.snapshot()
    assert snapshot.disagree(snapshot.clusters[0])
    assert await desk.guards(Drain("db2")) == {"proxies-differ"}
    await desk.do(Promote("db1"))
    assert desk.sim.writers(0) == desk.sim.writers(1) == ["db1:3306"]


async def test_an_unreachable_proxy_is_a_guard(desk_at):
    desk = desk_at(proxies=2)
    desk.sim.admins[1].kill()
    assert await desk.guards(Promote("db2")) == {"unreachable-proxy"}
    await desk.do(Promote("db2"), "unreachable-proxy")
    assert desk.sim.writers() == ["db2:3306"]


@pytest.mark.parametrize("clustered", [False, True])
async def test_a_member_that_was_not_given_is_a_guard(desk_at, clustered):
    frame = (await desk_at(proxies=2, clustered=clustered).snapshot()).frame
    plan = Promote("db2").plan(Context(interpret(replace(frame, proxies=frame.proxies[:1]))))
    assert [guard.name for guard in plan.guards] == ["unlisted-members"] * clustered


async def test_a_target_that_dies_while_the_check_is_awaited_is_not_promoted(desk):
    desk.sim.node_login = False
    await asyncio.sleep(desk.sim.admin.monitor.due - desk.clock() - 2)
    desk.sim.nodes[1].kill()
    assert ((await desk.act(Promote("db2"))).exit, desk.sim.writers()) == (3, ["db1:3306"])


async def test_a_new_writer_that_dies_at_once_is_not_called_verified(desk):
    desk.after_each_load(lambda: desk.sim.writers() and desk.sim.nodes[1].kill())
    assert (await desk.act(Promote("db2"))).exit == 5


async def test_a_load_that_is_taken_back_ships_nothing(desk):
    desk.sim.sql("INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (5, 'old')", LOAD)
    await desk.settle()
    desk.sim.sql(
        "UPDATE mysql_galera_hostgroups SET max_writers=2",
        "UPDATE mysql_servers SET hostname='new' WHERE hostgroup_id=5",
    )
    desk.sim.pin(desk.sim.nodes[1], hostgroup=101, flags=0)
    before, plain = (desk.memory(), desk.sim.layout()), []
    desk.after_each_load(lambda: plain.append(desk.sim.online(5)))
    assert any("rows that go take no new work" in note for note in (await desk.plan(Load("servers"))).notes)
    assert (await desk.act(Load("servers"))).status is Status.ROLLED_BACK
    await desk.settle()
    assert (desk.memory(), desk.sim.layout()) == before and plain == [["old:3306"]] * 2
    limits = [desk.sim.sql(f"SELECT max_writers FROM {layer}mysql_galera_hostgroups") for layer in ("", "runtime_")]
    assert limits == [[("2",)], [("1",)]]


async def test_a_pause_opens_no_reader_row_that_going_back_would_cut(desk):
    desk.sim.pin(desk.sim.nodes[0], flags=0)
    readers = []
    desk.after_each_load(lambda: readers.append(desk.sim.online(101)))
    await desk.act(Promote("db2"))
    assert readers == [["db3:3306"], ["db2:3306", "db3:3306"]]


async def test_a_slow_node_does_not_carry_the_pause_past_a_check(desk_at):
    desk, seen = desk_at(interval_ms=1000), set()

    async def slow(statement):
        seen.update(desk.sim.writers())
        await asyncio.sleep(2 * ("wsrep_last_committed" in statement.sql))

    desk.sim.before.append(slow)
    assert ((await desk.act(Promote("db2"))).status, seen) == (Status.ROLLED_BACK, {"db1:3306"})


async def test_writes_from_elsewhere_are_not_chased(desk):
    (db1, db2, _), position = desk.sim.nodes, itertools.count(10**9, 5)

    def commit(_):
        db1.set(wsrep_last_committed=(now := next(position)))
        db2.set(wsrep_last_committed=now - 20)

    desk.sim.before.append(commit)
    assert (await desk.do(Promote("db2"))).paused_for < 0.1


async def test_one_proxy_with_the_right_writer_is_not_enough(desk_at):
    desk = desk_at(proxies=2)
    desk.sim.admins[1].monitor.cut_off[desk.sim.nodes[0].address] = "timeout check"
    await desk.settle()
    assert await desk.guards(Promote("db1")) == {"target-unhealthy"}
    assert "expect-writer" in await desk.guards(Promote("db3", "db1"))


async def test_undo_needs_every_proxy_that_the_action_ran_on(desk_at):
    desk = desk_at(proxies=2)
    await desk.do(Promote("db2"))
    del desk.sim.sim_proxies[desk.sim.proxies[1]]
    assert await desk.guards(Undo()) == {"unreachable-proxy"}


async def test_closing_a_reader_beside_others_is_not_reported_as_a_pause(desk):
    outcome = await desk.do(Remove("db3"))
    assert outcome.pauses == () and "paused" not in outcome.message


async def test_pauses_that_run_into_a_check_are_reported_and_not_tried_for_long(desk):
    desk.sim.pin(desk.sim.nodes[0], flags=0)
    # Each LOAD takes as long as the time from one check to the next.
    desk.sim.after.append(lambda statement: asyncio.sleep(5) if statement.sql == LOAD else None)
    outcome = await desk.act(Promote("db2"), timeout=300)
    assert outcome.status is Status.ROLLED_BACK and len(outcome.pauses) <= 2
    assert "transactions may have FAILED" in outcome.message
