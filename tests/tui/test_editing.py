"""Editing rules, users and servers in the console, and explaining a statement."""

from tests.lab import simulate
from tests.tui.test_configuring import carry_out


async def apply(deck):
    assert (await deck.apply()).exit == 0
    await deck.press("escape")


async def test_a_rule_is_added_edited_moved_disabled_and_removed(console):
    sim = simulate()
    deck = await console(sim)
    await deck.type("5A^SHOW [b]\r")
    await carry_out(deck)
    await deck.sees("^SHOW [b]")
    await deck.type("GE\t")
    await deck.focus("match_digest")
    await deck.press("backspace")
    await deck.type("\t^SHOW\r")
    await carry_out(deck)
    assert sim.sql("SELECT match_digest, match_pattern FROM runtime_mysql_query_rules WHERE rule_id = 10") == [
        (None, "^SHOW")
    ]
    await deck.press("O")
    await deck.focus("Place")
    await deck.press("left")
    await deck.sees("mysql_query_rules 10: becomes rule 2")
    await apply(deck)
    await deck.until(lambda: deck.row("3"))
    await deck.type("gjT")
    await apply(deck)
    await deck.until(lambda: deck.selected.startswith("2 INACTIVE"))
    await deck.press("X")
    await apply(deck)
    assert sim.sql("SELECT rule_id FROM mysql_query_rules") == [("1",), ("3",)]


async def test_a_statement_is_explained_and_nothing_is_edited_in_read_only_mode(console):
    deck = await console(simulate(), read_only=True)
    await deck.type("5A")
    assert deck.dialog is None and "no key changes a server" in deck.text
    await deck.press("x")
    await deck.paste("select '[b]' for update")
    await deck.sees("select ? for update", "rule 1 MATCHES", "Result: hostgroup 100 (writer): db1:3306")


async def test_a_user_and_a_server_are_edited_from_the_config_view(console):
    sim = simulate(interval_ms=200)
    for node in sim.nodes:
        node.accounts["shop"] = "pw-1"
    deck = await console(sim)
    await deck.type("6jAshop\tpw-1\r")
    assert "pw-" not in deck.screen
    await carry_out(deck)
    await deck.press("enter")
    await deck.sees("shop")
    await deck.type("/shop\rE")
    await deck.focus("max_connections")
    await deck.type("x\r\r")
    await deck.sees("max_connections must be a whole number")
    await deck.focus("max_connections")
    await deck.type("7\r")
    await carry_out(deck)
    assert sim.sql("SELECT password, max_connections FROM mysql_users WHERE username = 'shop'") == [("pw-1", "7")]
    await deck.type("Ppw-wrong\r\r")
    await deck.sees("REFUSED app-login")
    await deck.press("escape", "escape", "escape", "k", "enter")
    await deck.sees("db1:3306 in 100")
    await deck.type("E50")
    await carry_out(deck)
    assert sim.sql("SELECT DISTINCT max_connections FROM runtime_mysql_servers WHERE hostname = 'db1'") == [("50",)]
