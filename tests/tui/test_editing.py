"""Editing rules, users and servers in the console, and explaining a statement."""

from tests.lab import simulate


async def test_rules_are_edited_from_their_view(console):
    sim = simulate()
    sim.sql("UPDATE mysql_query_rules SET active = 0 WHERE rule_id = 2", "LOAD MYSQL QUERY RULES TO RUNTIME")
    deck = await console(sim, refresh=60)
    await deck.type("5G")
    assert deck.selected.startswith("2 INACTIVE")
    await deck.type("E")
    await deck.paste("^SHOW [b]")
    await deck.type("\t\t")
    await deck.press("backspace")
    await deck.type("\r\r")
    assert (await deck.apply()).exit == 0
    assert sim.sql("SELECT match_digest, username FROM mysql_query_rules WHERE rule_id = 2") == [("^SHOW [b]", None)]
    for keys, plan in (("T", "rule enable 2"), ("X", "rule remove 2"), ("Ax\r\r", "rule add --match-digest x")):
        await deck.press("escape")
        await deck.type(keys)
        await deck.sees(f"Plan: {plan}", "Guards passed")
    await deck.press("escape", "O")
    await deck.type("\t")
    await deck.press("left")
    await deck.sees("mysql_query_rules 2: becomes rule 0")


async def test_a_statement_is_explained_and_nothing_is_edited_in_read_only_mode(console):
    deck = await console(simulate(), read_only=True, refresh=60)
    await deck.type("5A")
    assert deck.dialog is None and "no key changes a server" in deck.text
    await deck.press("x")
    await deck.paste("select '[b]' for update")
    await deck.sees("select ? for update", "rule 1 MATCHES", "Result: hostgroup 100 (writer): db1:3306")


async def test_users_and_servers_are_edited_from_the_config_view(console):
    deck = await console(simulate(), refresh=60)
    await deck.type("6jAs\tpw-1\r")
    assert "pw-" not in deck.screen
    await deck.type("\r")
    await deck.sees("Plan: user add s", "REFUSED app-login")
    await deck.press("escape", "enter")
    await deck.sees("app default_hostgroup")
    for keys, shown in (
        ("Ex\r\r", "default_hostgroup must be a whole number"),
        ("Px\r\r", "Plan: user password app"),
        ("X", "Type app to go ahead"),
    ):
        await deck.type(keys)
        await deck.sees(shown)
        await deck.press("escape")
    await deck.press("escape", "k", "enter")
    await deck.sees("db1:3306 in 100")
    await deck.type("E5" + "\r" * 8)
    await deck.sees("Plan: set max_connections 5 --node db1:3306", "max_connections 1000 -> 5")
