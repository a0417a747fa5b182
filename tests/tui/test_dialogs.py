"""Every action's dialog, driven by keys on the sandbox."""

import asyncio

import pytest

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.records.journal import Journal
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.recording.reader import Recording
from tests.actions.staged_faults import Killed, die
from tests.lab import PASSWORDS, simulate

DB1, DB2, DB3 = "db1:3306", "db2:3306", "db3:3306"


@pytest.fixture
def sim():
    return simulate()


def weights(sim):
    return [int(weight) for (weight,) in sim.sql("SELECT weight FROM mysql_servers ORDER BY hostname")]


async def done(deck):
    outcome = await deck.apply()
    assert outcome.status is Status.DONE, deck.screen
    await deck.press("enter")


@pytest.mark.parametrize("key", "PDUWRAHLSZV")
async def test_a_dialog_starts_on_cancel_and_cancelling_changes_nothing(console, sim, key):
    sim.sql("UPDATE mysql_servers SET max_connections = 77")
    deck = await console(sim)
    for leave in ("enter", "escape"):
        await deck.press("j", key)
        await deck.planned()
        assert deck.focused == "Cancel"
        await deck.press(leave)
        assert deck.dialog is None
    assert sim.changes == [] and Journal().entries() == []


async def test_promote_needs_the_name_and_is_journalled_with_its_reason(console, sim):
    deck = await console(sim)
    await deck.press("j", "P")
    await deck.sees("db2:3306 standby, reads writer 900 -> 1001", "Type db2 to go ahead", "Guards passed")
    await deck.type("db3")
    await deck.press("enter", "enter")
    assert "Type db2 first" in deck.text and sim.changes == []
    await deck.press("end", "backspace", "2")
    await deck.focus("Reason")
    await deck.type("kernel patch")
    await deck.focus("To disk")
    await deck.press("right")
    await deck.sees("To disk modules")
    await deck.planned()
    await deck.press("enter", "enter")
    await deck.sees("DONE", "The writer is db2:3306", "[1/")
    await deck.press("enter")
    await deck.sees('promote db2:3306 "kernel patch" done')
    assert sim.writers() == [DB2]
    assert sim.sql("SELECT weight FROM disk.mysql_servers WHERE hostname = 'db2'") == [("1001",)]


async def test_the_sql_that_is_shown_and_copied_is_what_is_sent(console, sim):
    deck = await console(sim, size=(400, 100))
    await deck.press("G", "W")
    await deck.planned()
    await deck.type("700")
    await deck.planned()
    await deck.focus("Copy SQL")
    await deck.press("enter")
    copied = [line.removesuffix(";") for line in deck.app.clipboard.splitlines() if not line.startswith("--")]
    assert copied and all(sql in deck.text for sql in copied)
    await done(deck)
    assert sim.planned_changes == copied
    assert weights(sim) == [1000, 900, 700]


async def test_a_bad_weight_or_time_cannot_be_applied(console, sim):
    deck = await console(sim)
    await deck.press("W")
    await deck.planned()
    await deck.type("10000001")
    assert "is not a weight" in deck.text
    await deck.press("enter", "enter")
    assert "no plan to apply" in deck.text
    await deck.focus("Weight")
    await deck.type("5")
    await deck.focus("Kill")
    await deck.type("nan")
    assert "'nan' is not a number of seconds" in deck.text and "( Apply )" in deck.text
    assert sim.changes == []


async def test_a_plan_that_has_gone_stale_says_so_and_is_made_again_for_the_same_node(console, sim):
    deck = await console(sim)
    await deck.press("G", "P")
    await deck.planned()
    await deck.type("db3")
    sim.nodes[0].kill()
    sim.check(3)
    await deck.sees("has changed since the plan was made: db1:3306 writer -> offline", "[ Plan again ]")
    await deck.press("enter", "enter")
    await deck.sees("Plan: promote db3:3306", "db2:3306 writer", "( Apply )")
    assert deck.focused == "Cancel" and sim.changes == []


async def test_a_change_that_the_dialog_cannot_see_is_refused_by_the_action(console, sim):
    deck = await console(sim)
    await deck.press("G", "P")
    await deck.planned()
    sim.sql("UPDATE mysql_servers SET weight = 950 WHERE hostname = 'db2'")
    assert (await deck.apply()).status is Status.REFUSED
    assert "state-changed" in deck.text and weights(sim) == [1000, 950, 800]


async def test_a_reading_that_failed_can_be_tried_again(console, sim):
    deck = await console(sim)
    sim.admin.kill()
    await deck.press("j", "P")
    await deck.sees("[ Try again ]")
    sim.admin.error = None
    await deck.press("left", "enter")
    await deck.sees("Type db2 to go ahead", "( Apply )")
    assert sim.changes == []


async def test_drain_undrain_with_failback(console, sim):
    deck = await console(sim)
    await deck.press("D")
    await done(deck)
    await deck.sees("drained", "U undrain")
    assert sim.writers() == [DB2]
    await deck.press("U")
    await deck.planned()
    await deck.focus("Fail back")
    await deck.press("space")
    await deck.planned()
    assert "undrain db1:3306 --failback" in deck.text
    await done(deck)
    assert (sim.writers(), weights(sim)) == ([DB1], [1000, 900, 800])


async def test_maintenance_mode_is_offered_only_on_percona(console, sim):
    deck = await console(sim)
    await deck.press("G", "D")
    assert "pxc_maint_mode" not in deck.text
    sim = simulate(pxc=True)
    deck = await console(sim)
    await deck.press("G", "D", "tab", "space")
    await done(deck)
    assert (sim.nodes[2].values["pxc_maint_mode"], weights(sim)) == ("MAINTENANCE", [1000, 900, 800])


async def test_reject_with_kill_then_accept(console, sim):
    deck = await console(sim)
    await deck.press("G", "R", "tab", "space")
    await done(deck)
    assert sim.nodes[2].values["wsrep_reject_queries"] == "ALL_KILL"
    await deck.sees("rejecting", "A accept")
    await deck.press("A")
    await done(deck)
    assert sim.nodes[2].values["wsrep_reject_queries"] == "NONE"


async def test_keep_writer_and_undo(console, sim):
    # A shun of the dead node after failed pings would make the plan stale at some moment.
    sim.sql("SET mysql-monitor_ping_max_failures = 1000", "LOAD MYSQL VARIABLES TO RUNTIME")
    sim.nodes[0].kill()
    sim.check(3)
    deck = await console(sim)
    await deck.press("H")
    await done(deck)
    assert weights(sim)[1] > weights(sim)[0]
    await deck.sees("keep-writer done")
    await deck.press("Z")
    await deck.sees("Plan: undo keep-writer")
    await done(deck)
    assert weights(sim) == [1000, 900, 800]


@pytest.mark.parametrize(
    ("key", "other_way", "table", "comment"),
    [("L", False, "runtime_", "new"), ("L", True, "", None), ("S", False, "disk.", "new"), ("S", True, "", None)],
)
async def test_load_and_save_go_both_ways_and_start_on_the_module_that_differs(
    console, sim, key, other_way, table, comment
):
    sim.sql("UPDATE mysql_query_rules SET comment = 'new'")
    deck = await console(sim)
    await deck.sees("NOT LOADED rules")
    await deck.press(key, "tab", "tab", *["right"] * other_way)
    await done(deck)
    assert sim.sql(f"SELECT DISTINCT comment FROM {table}mysql_query_rules") == [(comment,)]


async def test_no_dialog_shows_a_password(console, sim):
    sim.sql("UPDATE mysql_users SET password = 'brand-new-secret'")
    deck = await console(sim, size=(200, 70))
    await deck.sees("NOT LOADED users")
    await deck.press("L")
    await deck.sees("LOAD MYSQL USERS TO RUNTIME")
    assert not any(password in deck.text for password in ("brand-new-secret", *PASSWORDS))


async def test_a_guard_stops_apply_until_it_is_waived(console, sim):
    sim.sql("UPDATE mysql_servers SET max_connections = 77 WHERE hostname = 'db1'")
    deck = await console(sim)
    await deck.press("G", "W")
    await deck.type("700")
    await deck.sees("REFUSED unloaded-edits")
    await deck.press("enter", "enter")
    assert "Refused by unloaded-edits" in deck.text and sim.changes == []
    await deck.focus("Override unloaded-edits")
    await deck.press("space")
    await deck.planned()
    assert "OVERRIDDEN unloaded-edits" in deck.text
    await done(deck)


async def test_a_final_guard_has_no_waiver(console, sim):
    sim.sql("UPDATE global_variables SET variable_value = 'true' WHERE variable_name = 'admin-read_only'")
    sim.sql("LOAD ADMIN VARIABLES TO RUNTIME")
    deck = await console(sim)
    await deck.press("j", "P")
    await deck.sees("REFUSED read-only", "cannot be overridden")
    assert "Override " not in deck.text and "( Apply )" in deck.text


async def test_stuck_clients_are_listed_and_can_be_ended(console, sim):
    session = sim.pin(sim.nodes[2], hostgroup=101)
    deck = await console(sim)
    await deck.press("G", "D")
    await deck.sees("Sessions in the way", f"session {session}: app")
    await deck.focus("Wait")
    await deck.type("0.3")
    assert (await deck.apply()).exit == 5
    assert f"session {session}: app" in deck.text
    await deck.press("enter", "D")
    await deck.planned()
    await deck.focus("Kill")
    await deck.type("0.1")
    assert (await deck.apply()).status is Status.DONE
    assert "Sessions that were ended" in deck.text


@pytest.mark.parametrize("keys", [("ctrl+c",), ("q",), ("escape", "escape")])
async def test_stopping_in_the_hold_waits_for_one_writer(console, sim, keys):
    deck = await console(sim)
    await deck.press("j", "P")
    holding, go_on = asyncio.Event(), asyncio.Event()
    sim.after.append(lambda each: (holding.set() or go_on.wait()) if each.sql.startswith("LOAD") else None)
    await deck.start()
    await asyncio.wait_for(holding.wait(), 60)
    await deck.press("enter", *keys)
    assert "Stopping" in deck.text and not deck.has_quit
    go_on.set()
    await deck.until(lambda: deck.controller.action.outcome)
    assert len(sim.writers()) == 1 and "OFFLINE_SOFT" not in str(sim.layout())
    assert Journal().entries()[0].status in (Status.ROLLED_BACK, Status.DIVERGED)
    await deck.until(lambda: deck.has_quit == (len(keys) == 1))


async def test_an_unfinished_action_is_flagged_and_recovered(console, sim):
    deck = await console(sim)

    def fail(statement):
        """The action's own statements carry its token. The console's polling goes on."""
        if "WHERE token=" in statement.sql and any(sql.startswith("LOAD") for sql in sim.changes):
            raise ZeroDivisionError

    sim.after.append(fail)
    await deck.press("j", "P")
    assert (await deck.apply()).status is Status.UNFINISHED
    sim.after.clear()
    await deck.press("enter")
    await deck.sees("UNFINISHED promote db2:3306: V recovers")
    # The next check ends the pause. If that came after the plan, the dialog would ask for a new one.
    await deck.until(lambda: deck.app.state.cluster.writers and sim.writers())
    await deck.press("V")
    await done(deck)
    await deck.until(lambda: "UNFINISHED" not in deck.text)
    assert sim.sql("SELECT DISTINCT hostgroup_id, status FROM mysql_servers") == [("100", "ONLINE")]


async def test_read_only_mode_takes_the_keys_away_and_says_why(console, sim):
    deck = await console(sim, read_only=True)
    assert "READ-ONLY" in deck.lines[0] and "promote" not in deck.lines[-1] and "load" not in deck.lines[-1]
    for key in "PDUWRAHLSZV":
        await deck.press(key)
        assert deck.dialog is None and "--read-only" in deck.text


async def test_pasted_text_is_never_keys(console, sim):
    deck = await console(sim)
    await deck.paste("jP")
    assert deck.dialog is None
    await deck.press("j", "P")
    await deck.planned()
    await deck.paste("db2\n\n")
    assert "[ Apply ]" in deck.text and deck.controller.action is None


async def test_recording_on_a_key_overwrites_nothing(console, sim, tmp_path):
    taken, path = tmp_path / "taken.rec", tmp_path / "new.rec"
    taken.write_text("mine")
    deck = await console(sim)
    await deck.press("C", "enter")
    assert deck.app.state.recording_to is None
    await deck.press("C", "tab")
    for each in (taken, path):
        await deck.focus("File")
        await deck.press("end", "ctrl+u")
        await deck.paste(str(each))
        await deck.focus("Record")
        await deck.press("enter")
        assert ("already exists" in deck.text) == (each is taken)
    await deck.until(lambda: " REC " in deck.lines[0] and path.stat().st_size)
    await deck.press("C", "left", "enter")
    assert " REC " not in deck.lines[0] and taken.read_text() == "mine"
    assert len(Recording(path).last.nodes) == 3


async def test_pinned_sessions_are_foreseen_can_be_left_and_are_shown_until_they_go(console, sim):
    deck = await console(sim, size=(80, 30))
    await deck.sees("A switch to db2 would go through now.")
    session = sim.pin(sim.nodes[0], age=60)
    await deck.press("j", "P")
    await deck.sees("REFUSED", "pinned-sessions")
    await deck.focus("Leave pinned")
    await deck.press("space")
    await deck.planned()
    assert "REFUSED" not in deck.text and "STAY on the old writer" in deck.text
    await done(deck)
    await deck.sees("Still on the old writer db1: 1 session")
    sim.admin.sessions.end(session)
    await deck.until(lambda: "Still on the old writer" not in deck.text)


async def test_an_action_that_was_cut_off_on_another_account_is_flagged(console, sim, tmp_path):
    executor = Executor(sim, Journal(tmp_path / "colleague"))
    proposal = await executor.propose(Reweight("db3", 5), Options())
    sim.after.append(lambda statement: die() if statement.sql.startswith("LOAD") else None)
    with pytest.raises(Killed):
        await executor.apply(proposal, print)
    sim.after.clear()
    sim.sql("UPDATE proxydeck_claim SET expires = 0")
    deck = await console(sim)
    await deck.sees("UNFINISHED reweight db3:3306 5: V recovers")
