"""What the views show, read as text."""

import asyncio

import pytest

from proxydeck.errors import InputError
from proxydeck.model.text import printable
from proxydeck.themes import loader
from tests.lab import Clock, simulate

HOSTILE = "[bold]x[/] \x1b[2J\x1b]0;t\x07 it's \udcff\u202e 日本"


def crash(sim, node):
    node.kill()
    sim.check(3)


async def test_the_cluster_view_says_who_writes_and_why(console):
    deck = await console(simulate())
    assert "HEALTHY 3 of 3 nodes serving" in deck.text
    assert deck.row("db1:3306")[1:4] == ["WRITER", "Synced", "1000"]
    assert deck.row("db2:3306")[1:4] == ["standby,", "reads", "next"]
    for fact in ("Ranks above db2:3306 (weight 1000 > 900)", "cluster Primary, size 3", "UUID 5e1f0c3a", "lag 0"):
        assert fact in deck.text
    assert "SHUNNED" not in deck.text


async def test_a_crash_is_told_and_the_cursor_stays_on_its_node(console):
    sim = simulate()
    deck = await console(sim)
    crash(sim, sim.nodes[0])
    await deck.sees(
        "DEGRADED 2 of 3", "writer db1:3306 -> db2:3306", "TAKES THE WRITER BACK", "H keep writer", "Doctor: "
    )
    assert deck.selected.startswith("db1:3306 OFFLINE takes over")
    assert deck.row("db2:3306")[1] == "WRITER"


async def test_columns_that_a_long_state_pushed_out_come_back(console):
    sim = simulate()
    deck = await console(sim)
    crash(sim, sim.nodes[0])
    await deck.until(lambda: "takes over when back" in deck.text and "QUEUE" not in deck.row("NODE"))
    sim.nodes[0].start()
    sim.check()
    await deck.until(lambda: "QUEUE" in deck.row("NODE"))


async def test_a_node_that_has_died_keeps_its_name(console):
    sim = simulate()
    sim.nodes[0].values["wsrep_node_name"] = "anna"
    deck = await console(sim, size=(120, 24))
    crash(sim, sim.nodes[0])
    await deck.sees("db1:3306 anna OFFLINE", "db1:3306 (anna)")


async def test_the_header_flags_drift(console):
    sim = simulate()
    deck = await console(sim, label="PROD", profile="shop")
    assert deck.lines[0].split()[:4] == ["proxydeck", "PROD", "shop", "proxy1:6032"]
    assert "UNSAVED" not in deck.text
    sim.sql("UPDATE mysql_query_rules SET comment = 'x'")
    deck.controller.feed.refresh(whole=True)
    await deck.sees("NOT LOADED rules", "UNSAVED rules")


async def test_a_dead_proxy_gets_a_banner_and_no_claim_of_health(console):
    sim = simulate()
    deck = await console(sim)
    sim.admin.kill()
    await deck.sees("NO ANSWER from proxy1:6032", "connection refused", "Last known: HEALTHY", "db1:3306 WRITER")
    sim.admin.restart()
    await deck.until(lambda: "NO ANSWER" not in deck.text)


async def test_a_frozen_proxy_gets_the_banner_before_any_error_and_keys_still_work(console):
    sim = simulate(clock=Clock())
    deck = await console(sim)
    asked = asyncio.Event()
    sim.before.append(lambda each: (asked.set() or asyncio.Event().wait()) if each.address in sim.proxies else None)
    await asked.wait()
    sim.clock.advance(2)
    await deck.sees("NO ANSWER from proxy1:6032 for 2s")
    await deck.press("j", "P")
    await deck.sees("Reading the cluster")
    await deck.press("escape", "2")
    assert "STATUS" in deck.text
    await deck.press("q")
    assert deck.has_quit


async def test_a_proxy_that_is_merely_slow_gets_no_banner(console):
    sim = simulate(clock=Clock())
    deck = await console(sim)
    screens = []

    async def slow(statement):
        if statement.address in sim.proxies:
            sim.clock.advance(0.9)
            await asyncio.sleep(0.03)
            screens.append(deck.text)

    sim.before.append(slow)
    await deck.until(lambda: len(screens) > 10)
    assert not any("NO ANSWER" in screen for screen in screens)


async def test_without_a_node_login_roles_still_show(console):
    sim = simulate()
    sim.node_login = False
    deck = await console(sim)
    assert deck.row("db1:3306")[1:3] == ["WRITER", "Synced"]
    assert "--node-user" in deck.text


async def test_the_stats_user_loses_one_pane_with_a_reason(console):
    sim = simulate()
    sim.stats_user = True
    deck = await console(sim)
    assert "Not available: it needs an admin login" in deck.text
    await deck.press("2")
    assert "db1:3306 ONLINE" in deck.text


@pytest.mark.parametrize("many_rows", [500, 3], ids=["at once", "on a thread"])
async def test_hostgroups_sort_filter_and_copy(console, monkeypatch, many_rows):
    monkeypatch.setattr("proxydeck.tui.widgets.table._MANY_ROWS", many_rows)
    deck = await console(simulate(weights=(1000, 90, 800)))
    await deck.press("2", *"sssss")
    assert "WEIGHT▼" in deck.text and " db1:3306 " in deck.selected
    await deck.press("r")
    assert " db2:3306 " in deck.selected
    await deck.press("/")
    await deck.type("DB3 read")
    await deck.sees("1 of 7")
    await deck.press("enter", "y")
    assert deck.app.clipboard.split("\t")[1:5] == ["reader", "db3:3306", "ONLINE", "800"]
    await deck.press("/", "x", "enter")
    await deck.sees("No row matches")
    await deck.press("escape")
    assert "filter '" not in deck.text and "db1:3306" in deck.text


async def test_the_log_shows_no_placeholder_for_a_failed_check(console):
    sim = simulate()
    deck = await console(sim, size=(140, 24))
    crash(sim, sim.nodes[1])
    await deck.press("3", "n", "n")
    await deck.until(lambda: "cannot connect" in deck.selected)
    assert deck.selected.split()[1:12] == ["db2:3306", "cannot", "connect", *"-" * 8]
    assert "db1:3306" not in deck.text
    await deck.press("c")
    await deck.sees("db2:3306 standby -> offline", "db2:3306 check: Synced -> cannot connect")


async def test_pause_holds_the_view_and_misses_nothing(console):
    sim = simulate()
    deck = await console(sim)
    await deck.press("p")
    crash(sim, sim.nodes[0])
    await deck.sees("PAUSED", "DEGRADED")
    assert deck.row("db1:3306")[1] == "WRITER" and "->" not in deck.text
    await deck.press("p")
    assert "writer db1:3306 -> db2:3306" in deck.text


async def test_proxies_that_disagree_are_flagged(console):
    sim = simulate(proxies=2)
    deck = await console(sim)
    assert deck.row("proxy2:6032")[1:3] == ["HEALTHY", "db1:3306"] and "DISAGREE" not in deck.text
    sim.admins[1].monitor.cut_off[sim.nodes[0].address] = "timeout check"
    sim.check(3)
    await deck.sees("PROXIES DISAGREE", "ON proxy2:6032")
    assert deck.row("proxy2:6032")[1:5] == ["TOO", "MANY", "WRITERS", "db2:3306"]


async def test_a_fleet_puts_trouble_first_and_asks_only_the_open_clusters_nodes(console):
    sim = simulate(clusters=5)
    crash(sim, sim.nodes[7])
    deck = await console(sim)
    assert deck.selected.startswith("cluster 300 300 DEGRADED db7:3306 2/3")
    await deck.press("P")
    assert "Open a cluster first" in deck.text
    await deck.press("enter")
    await deck.sees("state Synced")
    assert {each.address.host for each in sim.statements} == {"proxy1", "db7", "db8", "db9"}
    await deck.press("escape")
    assert "5 clusters" in deck.text


@pytest.mark.parametrize("size", [(80, 24), (119, 31), (250, 70)])
async def test_hostile_text_is_shown_as_text_and_every_screen_fits(console, size):
    sim = simulate()
    tables = ("mysql_servers", "mysql_galera_hostgroups")
    sim.sql(
        *(
            f"UPDATE {table} SET comment = CAST(x'{HOSTILE.encode(errors='surrogateescape').hex()}' AS TEXT)"
            for table in tables
        )
    )
    sim.sql("LOAD MYSQL SERVERS TO RUNTIME")
    sim.check()
    sim.nodes[0].values["wsrep_node_name"] = HOSTILE
    deck = await console(sim, size=size)
    for keys in ("1", "2", "3", "c", "4", "5", "6", "7", "1", "enter", "h", "l", "w", "1", "?", "q", ":"):
        await deck.press(keys)
        assert len(deck.lines) == size[1] and all(line.isprintable() for line in deck.lines)
    await deck.press("escape", "2", "enter")
    assert printable(HOSTILE) in deck.text
    await deck.press("escape", "1", "D")
    await deck.planned()
    await deck.focus("Copy SQL")
    await deck.press("enter")
    assert deck.app.clipboard.replace("\n", "").isprintable()


async def test_a_small_terminal_gets_a_plain_message(console):
    deck = await console(simulate(), size=(60, 20))
    assert deck.text == "proxydeck needs 80x24, and this terminal is 60x20. Enlarge it, or quit with Ctrl+C."
    await deck.press("j", "P")
    assert deck.dialog is None
    await deck.resize(1, 1)
    await deck.until(lambda: deck.lines == ["p"])
    await deck.resize(80, 24)
    await deck.sees("db1:3306 WRITER")


async def test_a_view_that_was_hidden_takes_the_new_size(console):
    deck = await console(simulate())
    await deck.press("2")
    await deck.resize(170, 30)
    await deck.press("1")
    await deck.until(lambda: any("db1:3306 ─" in line and "── Changes" in line for line in deck.lines))


async def test_the_palette_runs_commands_and_the_pace_changes(console):
    deck = await console(simulate(), refresh=1)
    await deck.press(":")
    await deck.type("theme li")
    await deck.press("enter")
    assert deck.app.current_theme.styles == loader.load("light").styles
    await deck.press("t", "-")
    assert deck.app.current_theme.styles == loader.load("high-contrast").styles
    assert "every 2 s" in deck.text
    await deck.press("ctrl+p")
    await deck.type("drain")
    await deck.press("enter")
    await deck.sees("Plan: drain db1:3306")


async def test_keys_can_be_remapped(console):
    deck = await console(simulate(), keys={"help": "F1,x", "promote": "X"})
    assert "X promote" in deck.lines[-1] and "F1 help" in deck.lines[-1]
    await deck.press("P", "?")
    assert deck.dialog is None
    await deck.press("x")
    assert "X Make the selected node the writer" in deck.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"promot": "X"}, "no action 'promot'. Did you mean promote"),
        ({"promote": "q"}, "'q' is the key of both quit and promote"),
        ({"drain": "P"}, "'P' is the key of both promote and drain"),
        ({"help": "ctrl+c"}, "cannot be the key of help"),
        ({"help": "banana"}, "cannot be the key of help"),
    ],
)
async def test_bad_key_settings_are_refused(console, keys, message):
    with pytest.raises(InputError, match=message):
        await console(simulate(), keys=keys)


async def test_a_fleet_keeps_fewer_checks_and_still_knows_a_node_that_is_no_longer_checked(console, monkeypatch):
    monkeypatch.setattr("proxydeck.observe.proxy._CHECKS_KEPT", 30)
    sim = simulate(clock=Clock())
    sim.nodes[2].kill()
    sim.clock.advance(40)
    deck = await console(sim)
    assert [len(deck.app.state.snapshot.proxy.checks[node.address]) for node in sim.nodes] == [10, 10, 10]
    await deck.press("G")
    assert "cannot connect" in deck.text and "Not checked for" in deck.text


async def test_the_rules_keep_the_general_keys_when_no_rule_is_shown(console):
    deck = await console(simulate())
    await deck.type("5/zzz\r")
    assert "No row matches" in deck.text
    assert all(hint in deck.text for hint in ("A add", "? help", "q quit")) and "E edit" not in deck.text
