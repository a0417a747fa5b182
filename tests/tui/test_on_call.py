"""The console in an outage: the first screen, going deeper, and acting there."""

from proxydeck.health.assessment import Assessment, ClusterHealth
from proxydeck.model.condition import Condition
from proxydeck.model.tables import catalog
from proxydeck.recording.demos import open_demo
from proxydeck.recording.player import Player
from proxydeck.settings.values import Settings
from proxydeck.tui.feeds.replay import ReplayFeed
from proxydeck.tui.widgets.charts import round_up
from tests.lab import simulate


def demo_in(name, condition, seconds_later=0):
    player = Player(open_demo(name))
    while Assessment(player.snapshot, player.history.service).select()[0].condition is not condition:
        assert player.snapshot.at < player.end
        player.step(1)
    player.step(seconds_later)
    return ReplayFeed(player, Settings(), demo=True)


async def test_from_a_stall_to_the_blocker_and_its_end(console):
    deck = await console(feed=demo_in("locks", Condition.STALLED, 12))
    await deck.sees("STALLED", "has a row lock, and blocks 6 sessions", "l shows who blocks whom", "6/200")
    await deck.press("enter")
    await deck.sees("state Synced", "Sessions on db1:3306")
    await deck.press("enter")
    await deck.sees("It waits for a row lock: session")
    await deck.press("escape", "escape", "l")
    assert "dba@" in deck.selected
    await deck.press("K")
    await deck.sees("It has a row lock, and blocks 6 sessions")
    assert (await deck.apply()).exit == 0
    await deck.press("enter")
    await deck.sees("No transaction is open")


async def test_a_cause_that_is_too_long_for_the_header_points_to_the_doctor(console, monkeypatch):
    monkeypatch.setattr(ClusterHealth, "explanation", "Many words. " * 40 + "The end.")
    deck = await console(feed=demo_in("locks", Condition.STALLED, 12))
    await deck.sees("Many words", "7 (Doctor) has the rest")


async def test_lost_quorum_shows_the_positions_and_only_the_furthest_node_can_be_bootstrapped(console):
    deck = await console(feed=demo_in("quorum", Condition.NO_QUORUM, 15))
    await deck.sees("NO QUORUM 0 of 3", "POSITION", "B bootstrap", "Last committed: db2")
    assert any(word.startswith(">=") for word in deck.row("db1:3306"))
    for node, refused in (("db3", True), ("db2", False)):
        await deck.press("g")
        while not deck.selected.startswith(node):
            await deck.press("j")
        await deck.press("B")
        await deck.planned()
        assert ("node-behind" in deck.text) == refused
        if refused:
            await deck.press("escape")
    await deck.focus("Override unseen-nodes")
    await deck.press("space")
    assert (await deck.apply()).exit == 0


async def test_charts_have_a_scale_and_mark_the_change_of_writer_and_80x24_has_none(console):
    player = Player(open_demo("crash"))
    player.step(40)
    deck = await console(feed=ReplayFeed(player, Settings(), demo=True), size=(170, 40))
    await deck.sees("Queries a second", "Mean query time", "W writer changed", "Busiest queries now", "UPDATE hot")
    [axis] = [line for line in deck.lines if "└" in line]
    assert (
        all("W" in each for each in axis.split("└")[1:])
        and axis.count("└") == 3
        and any("█" in line for line in deck.lines)
    )
    await deck.resize(80, 24)
    await deck.until(lambda: "Queries a second" not in deck.text and "Changes" in deck.text)
    assert [round_up(value) for value in (0.0011, 2, 430, 6001)] == [0.002, 2, 600, 10000]


async def test_a_failover_is_one_entry_that_opens_into_its_steps(console):
    sim = simulate()
    sim.nodes[0].values["wsrep_node_name"] = "anna"
    deck = await console(sim, size=(120, 30))
    sim.nodes[0].kill()
    sim.check(3)
    await deck.sees("writer anna -> db2:3306")
    assert "stopped answering" not in deck.text
    await deck.press("h")
    await deck.sees("anna stopped answering", "anna writer -> offline")
    assert len(deck.app.screen.table.rows) == 1


async def test_the_moves_of_an_action_are_its_steps(console):
    deck = await console(simulate())
    await deck.press("j", "P")
    assert (await deck.apply()).exit == 0
    await deck.press("enter", "h")
    await deck.sees("promote db2:3306", "db2:3306 standby -> writer")
    assert len(deck.app.screen.table.rows) == 1


async def test_digests_are_read_only_while_shown_and_one_can_be_blocked(console):
    sim = simulate()
    deck = await console(sim)

    def reads():
        return sum("AS sum_rows_affected" in statement.sql for statement in sim.statements)

    assert reads() == 0
    await deck.press("w")
    await deck.until(lambda: catalog.QUERY_COUNTS in deck.app.state.snapshot.proxy.frame.tables)
    sim.client().sql("SELECT * FROM orders")
    await deck.sees("reader app SELECT * FROM orders")
    await deck.press("R")
    await deck.sees("It FAILS from now on")
    assert (await deck.apply()).exit == 0
    assert sim.sql("SELECT COUNT(*) FROM runtime_mysql_query_rules WHERE error_msg IS NOT NULL") == [("1",)]
    await deck.press("enter", "escape")
    await deck.until(lambda: catalog.QUERY_COUNTS not in deck.app.state.snapshot.proxy.frame.tables)


async def test_a_cached_query_is_shown(console):
    sim = simulate()
    deck = await console(sim)
    await deck.press("w")
    await deck.until(lambda: catalog.QUERY_COUNTS in deck.app.state.snapshot.proxy.frame.tables)
    sim.client().sql("SELECT * FROM orders")
    [row] = sim.admin.store.read(catalog.DIGESTS, "WHERE digest_text LIKE '%orders%'").records()
    sim.admin.store.fill(catalog.DIGESTS, [{**row, "hostgroup": -1}])
    await deck.sees("cache app SELECT * FROM orders")
