"""`export`, `apply`, and `load` of several modules, in the console."""

from tests.lab import APP, PASSWORDS, simulate


async def open_form(deck, command, title, path):
    await deck.press("ctrl+p")
    await deck.type(command)
    await deck.sees(title)
    await deck.press("enter")
    await deck.sees("Cancel")
    await deck.focus("File")
    await deck.paste(str(path))


async def submit(deck, button):
    await deck.focus(button)
    await deck.press("enter")


async def test_a_file_is_exported_and_applied_from_the_palette(console, tmp_path):
    sim, file = simulate(), tmp_path / "shop.toml"
    file.write_text("precious")
    deck = await console(sim)
    await open_form(deck, "export", "Write the configuration", file)
    await submit(deck, "Export")
    await deck.sees("already exists")
    assert file.read_text() == "precious"
    await deck.focus("Replace")
    await deck.press("space")
    await submit(deck, "Export")
    await deck.sees("Wrote the configuration")
    exported = file.read_text()
    assert APP.password in exported

    file.write_text(exported.replace("weight = 800", "weight = -8"))
    await open_form(deck, "apply a", "Give the proxies", file)
    await submit(deck, "Plan")
    await deck.sees("weight must be")
    hashed = f"*{'A' * 40}"
    file.write_text(exported.replace(APP.password, hashed))
    await deck.press("enter")
    await deck.sees("Plan: apply shop.toml", "password ******** -> ********")
    assert not any(secret in deck.text for secret in (*PASSWORDS, hashed))
    assert (await deck.apply()).exit == 0
    assert sim.sql("SELECT DISTINCT password FROM runtime_mysql_users") == [(hashed,)]


async def test_a_read_only_console_offers_export_but_not_apply(console):
    deck = await console(simulate(), read_only=True)
    titles = [command.title for command in deck.app.get_system_commands(deck.app.screen)]
    assert "export" in titles and "apply a file" not in titles


async def test_load_starts_on_the_modules_that_differ_and_each_can_be_unticked(console):
    sim = simulate()
    sim.sql("UPDATE mysql_query_rules SET timeout = 5", "UPDATE mysql_users SET comment = 'x'")
    sim.sql("SET mysql-max_connections = 77")
    deck = await console(sim)
    await deck.sees("NOT LOADED")
    await deck.press("L")
    await deck.sees("Plan: load users rules variables")
    await deck.focus("users")
    await deck.press("space")
    await deck.sees("Plan: load rules variables")
    assert (await deck.apply()).exit == 0
    assert [sql.split()[2] for sql in sim.changes if sql.startswith("LOAD")] == ["VARIABLES", "QUERY"]
