"""The Sessions, Rules and Config views, by keys."""

from proxydeck.model.tables import catalog
from proxydeck.observe import readings
from tests.lab import APP, MONITOR, simulate


def asked_for(sim, table):
    return sum(table in statement.sql for statement in sim.statements)


async def refreshed(deck, times=3):
    for _ in range(times):
        seen = deck.app.state.snapshot
        await deck.until(lambda seen=seen: deck.app.state.snapshot is not seen)


async def carry_out(deck):
    await deck.focus("Show the plan")
    await deck.press("enter")
    outcome = await deck.apply()
    assert outcome.exit == 0, outcome.message
    await deck.press("escape")


async def test_sessions_are_polled_at_every_refresh_only_while_shown_and_one_is_killed(console):
    sim = simulate()
    sim.pin(sim.nodes[0], age=90)
    sim.pin(sim.nodes[1], hostgroup=101, user="[b]report", age=5)
    deck = await console(sim)
    await refreshed(deck)
    await deck.sees("A switch to db2 would be refused: 2 pinned sessions.")
    assert asked_for(sim, "SELECT SessionID") == 1
    await deck.press("4")
    await deck.sees("2 of 2", "pinned by user variable")
    await deck.press("j", "K")
    await deck.sees("session 2 ends: [b]report from 192.0.2.7:40002")
    assert (await deck.apply()).exit == 0
    await deck.press("escape")
    await deck.sees("1 of 1")
    await deck.press("1")
    await refreshed(deck)
    before = asked_for(sim, "SELECT SessionID")
    await refreshed(deck)
    assert asked_for(sim, "SELECT SessionID") == before


async def test_user_and_node_reach_sessions_beyond_the_limit(console, monkeypatch):
    sim, whole = simulate(), readings.sessions
    monkeypatch.setattr(readings, "sessions", lambda node, user: whole(node, user, limit=2))
    for age in (30, 20):
        sim.pin(sim.nodes[0], age=age)
    sim.pin(sim.nodes[1], hostgroup=101, user="rare")
    deck = await console(sim)
    await deck.press("4")
    await deck.sees("Sessions 2 of 3")
    await deck.type("urare\r")
    await deck.sees("Sessions of rare 1 of 1")
    await deck.press("escape", "n", "n")
    await deck.sees("Sessions on db2:3306 1 of 1", "rare")


async def test_rules_show_their_destination_and_digests_come_only_on_request(console):
    sim = simulate()
    sim.sql(
        "INSERT INTO mysql_query_rules (rule_id, active, destination_hostgroup) VALUES (3, 1, 55)",
        "LOAD MYSQL QUERY RULES TO RUNTIME",
        f"INSERT INTO {catalog.DIGESTS} (hostgroup, digest, digest_text, count_star, sum_time) "
        "VALUES (101, '0x1', 'SELECT * FROM orders', 4, 2000000)",
        f"INSERT INTO {catalog.ERRORS} (hostgroup, hostname, port, errno, last_error) "
        "VALUES (100, 'db1', 3306, 1213, 'Deadlock found')",
    )
    deck = await console(sim)
    await deck.press("5", "G")
    await deck.until(lambda: deck.row("2")[:5] == ["2", "0", "101", "reader", "2"])
    assert "Hostgroup 55 has no usable server" in deck.text
    assert asked_for(sim, "ORDER BY sum_time") == asked_for(sim, "ORDER BY last_seen") == 0
    await deck.press("d")
    await deck.sees("2.0 s 500.0 ms SELECT * FROM orders")
    await deck.press("e")
    await deck.sees("Error 1213 from db1:3306", "Deadlock found")
    await deck.press("escape")
    await deck.sees("Rules at runtime")


async def test_the_selected_module_is_loaded_and_saved(console):
    sim = simulate()
    sim.sql("UPDATE mysql_servers SET comment = 'x'", "UPDATE mysql_users SET max_connections = 9, password = 'pw-1'")
    for node in sim.nodes:
        node.accounts["app"] = "pw-1"
    deck = await console(sim)
    await deck.press("6", "j")
    assert deck.selected == "users 1 1 1 NOT LOADED, UNSAVED 2"
    assert "app max_connections 10000 9 10000 load, save" in deck.text
    assert "app password ******** ******** ********" in deck.text
    for key, state in (("L", "UNSAVED 2"), ("S", "same -")):
        await deck.press(key)
        assert (await deck.apply()).exit == 0
        await deck.press("escape")
        await deck.until(lambda state=state: deck.selected == f"users 1 1 1 {state}")
    assert " ".join(deck.row("servers")) == "servers 3 3 3 NOT LOADED, UNSAVED 3"


async def test_the_selected_variable_is_set_and_a_password_is_tried_only_when_it_is_whole(console, monkeypatch):
    sim, tried = simulate(), []

    async def try_login(address, user, password, tls, then):
        tried.append(password)

    monkeypatch.setattr(sim, "try_login", try_login)
    deck = await console(sim)
    await deck.press("6", "j", "j", "j", "enter")
    await deck.sees("WHAT")
    await deck.type("/monitor_password\rEpw-new")
    assert "Value ••••••" in deck.text
    await carry_out(deck)
    assert (sim.sql("SELECT @@mysql-monitor_password"), set(tried)) == ([("pw-new",)], {"pw-new"})


async def test_set_remove_and_add_through_their_forms(console):
    sim = simulate(interval_ms=200)
    deck = await console(sim)
    await deck.type("6Ecomment\rshop")
    await carry_out(deck)
    assert sim.sql("SELECT comment FROM runtime_mysql_galera_hostgroups") == [("shop",)]
    await deck.press("X")
    await carry_out(deck)
    assert sim.online(101) == ["db2:3306"]
    await deck.type("Adb3\r950")
    await carry_out(deck)
    assert (101, "db3:3306", "ONLINE", 950) in sim.layout()


async def test_the_key_that_removes_a_node_is_refused_among_the_rules(console):
    deck = await console(simulate())
    await deck.type("6/rules\r")
    await deck.press("X")
    await deck.sees("This key is for nodes and users")


async def test_an_empty_proxy_is_set_up(console):
    sim = simulate(empty=True)
    sim.sql("SET mysql-monitor_galera_healthcheck_interval = 200", "LOAD MYSQL VARIABLES TO RUNTIME")
    deck = await console(sim)
    await deck.press("6")
    assert "N setup" in deck.text and "X remove" not in deck.text
    await deck.type(f"Ndb1\r\r{MONITOR.password}\r{APP.user}\r{APP.password}")
    await deck.focus("Add rules")
    await deck.press("space")
    assert "pw-" not in deck.screen
    await carry_out(deck)
    assert (sim.writers(), len(sim.sql("SELECT 1 FROM runtime_mysql_query_rules"))) == (["db1:3306"], 30)


async def test_read_only_mode_opens_no_form(console):
    deck = await console(simulate(), read_only=True)
    for keys in ("4K", "6E", "6A", "6X", "6N", "6L", "6S"):
        await deck.press(*keys)
        assert deck.dialog is None and "no key changes a server" in deck.text
