"""Every pause ends, and the proxies end on one writer, whichever statement or proxy fails."""

import asyncio

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.reject import Reject
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.errors import LinkError, StatementError
from tests.actions.staged_faults import after_load, cut_off, fail_once, in_the_pause, keep_the_pause_open, later, pauses
from tests.faults.rules import claim_token, staged_rows


def all_writers(desk):
    return [desk.sim.writers(number) for number in range(len(desk.sim.proxies))]


@pytest.mark.parametrize("words", ["stats_mysql_connection_pool", "REPLACE INTO mysql_servers", "LOAD MYSQL SERVERS"])
@pytest.mark.parametrize("error", [StatementError("database is locked"), LinkError("The connection was lost.")])
async def test_one_failed_statement_in_the_pause_does_not_stop_the_switch(desk, words, error):
    failed = []
    in_the_pause(desk, lambda: failed.append(fail_once(desk, words, error)))
    await desk.do(Promote("db2"))
    assert (failed, desk.sim.writers()) == ([[]], ["db2:3306"])


@pytest.mark.parametrize("words", ["stats_mysql_connection_pool", "REPLACE INTO mysql_servers", "wsrep_last_committed"])
async def test_an_unexpected_exception_in_the_pause_leaves_nothing_behind(desk, words):
    before, spans = desk.memory(), pauses(desk)
    in_the_pause(desk, lambda: fail_once(desk, words, ZeroDivisionError()))
    outcome = await desk.act(Promote("db2"))
    assert (outcome.exit, "ZeroDivisionError" in outcome.message) == (5, True)
    assert (desk.memory(), desk.sim.writers(), claim_token(desk.sim.admin)) == (before, ["db1:3306"], None)
    assert [end - start < 0.1 for start, end in spans] == [True]


async def test_a_slow_set_global_does_not_carry_the_pause_past_its_deadline(desk):
    spans, seen = pauses(desk), []
    desk.sim.before.append(lambda statement: asyncio.sleep(6.9 * statement.sql.startswith("SET GLOBAL")))
    desk.sim.before.append(lambda _: seen.extend(desk.sim.writers()) if spans else None)
    await desk.act(Reject("db1"))
    assert spans[0][1] - spans[0][0] < 5
    assert "db1:3306" not in seen[: seen.index("db2:3306")]


@pytest.mark.parametrize("down_for", [0.01, 8])
@pytest.mark.parametrize(("load", "writer"), [(2, "db1:3306"), (4, "db2:3306")])
async def test_a_proxy_that_restarts_is_brought_to_the_same_writer(desk_at, load, writer, down_for):
    desk = desk_at(proxies=2)
    keep_the_pause_open(desk)
    after_load(desk, load, lambda: (desk.sim.admins[1].kill(), later(down_for, desk.sim.admins[1].restart)))
    outcome = await desk.act(Promote("db2"))
    await desk.settle()
    assert (all_writers(desk), desk.memory(0)) == ([[writer]] * 2, desk.memory(1))
    assert outcome.exit == (0 if writer == "db2:3306" else 5)
    assert "proxy2:6032 has restarted" in outcome.message and f"The writer is {writer}" in outcome.message


async def test_an_unloaded_edit_on_a_restarted_proxy_stays_unloaded_and_is_no_obstacle(desk_at):
    desk = desk_at(proxies=2)
    second = desk.sim.admins[1]

    def restart_and_edit():
        second.restart()
        second.sql("INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (500, 'db4')")

    after_load(desk, 4, lambda: later(0.01, restart_and_edit))
    await desk.do(Promote("db2"))
    assert (all_writers(desk), desk.sim.online(500, 1), len(desk.memory(1))) == ([["db2:3306"]] * 2, [], 4)


@pytest.mark.parametrize("frozen", [False, True])
async def test_a_proxy_that_is_lost_in_the_pause_returns_to_the_old_writer_like_the_rest(desk_at, frozen):
    desk = desk_at(proxies=3)
    keep_the_pause_open(desk)
    in_the_pause(desk, lambda: cut_off(desk, desk.sim.proxies[1], frozen=frozen))
    outcome = await desk.act(Promote("db2"), timeout=5)
    assert (outcome.exit, outcome.status) == (5, Status.UNFINISHED)
    assert list(outcome.proxies.values()) == ["writer db1:3306", "no answer, state unknown", "writer db1:3306"]
    await desk.settle()
    assert all_writers(desk) == [["db1:3306"]] * 3
    desk.sim.before.clear()
    await desk.do(Recover())
    assert all_writers(desk) == [["db1:3306"]] * 3 and not any(map(staged_rows, desk.sim.admins))


@pytest.mark.parametrize("seconds", [8, 1000])
async def test_a_proxy_that_misses_the_release_is_brought_into_line_when_it_answers(desk_at, seconds):
    desk = desk_at(proxies=2)
    after_load(desk, 3, lambda: cut_off(desk, desk.sim.proxies[1], seconds))
    outcome = await desk.act(Promote("db2"))
    if seconds > 30:
        assert outcome.exit == 5 and "no answer, state unknown" in outcome.message
        assert "monitor" not in outcome.message and "proxydeck recover" in outcome.message
        desk.sim.before.clear()
        outcome = await desk.act(Recover())
    assert (outcome.exit, all_writers(desk)) == (0, [["db2:3306"]] * 2)


async def test_a_result_that_cannot_be_read_back_is_not_called_done(desk):
    def break_every_read(statement):
        if "SELECT action, kind, body" in statement.sql and desk.weights()["db3"] == 5:
            raise ZeroDivisionError

    desk.sim.before.append(break_every_read)
    outcome = await desk.act(Reweight("db3", 5))
    assert (outcome.status, outcome.writers) == (Status.UNFINISHED, ())
    assert "has not been read back" in outcome.message
