"""Tables and variables that are known only from a proxy's schema. tests/commands/test_tables.py has a real ProxySQL."""

import re

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.verbs.export.apply import ApplyFile
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.save import Save
from proxydeck.actions.verbs.set import Set
from proxydeck.actions.verbs.undo import Undo
from proxydeck.errors import InputError, StatementError
from proxydeck.model import drift, layers
from proxydeck.model.tables.schema import TableSchema
from proxydeck.observe.observer import Observer
from tests.actions.test_files import export, notes, typed
from tests.lab.host import ROOT
from tests.lab.simulated import Simulation

TABLES = {
    "mysql_firewall_whitelist_users": "active INT NOT NULL DEFAULT 1, username VARCHAR NOT NULL, "
    "client_address VARCHAR NOT NULL, mode VARCHAR NOT NULL DEFAULT ('OFF') CHECK (mode IN ('OFF', 'DETECTING')), "
    "comment VARCHAR NOT NULL, PRIMARY KEY (username, client_address)",
    "pgsql_servers": "hostgroup_id INT NOT NULL DEFAULT 0, hostname VARCHAR NOT NULL, port INT NOT NULL DEFAULT 5432, "
    "status VARCHAR NOT NULL DEFAULT 'ONLINE', weight INT NOT NULL DEFAULT 1, comment VARCHAR NOT NULL DEFAULT '', "
    "PRIMARY KEY (hostgroup_id, hostname, port)",
    "pgsql_replication_hostgroups": "writer_hostgroup INT PRIMARY KEY, reader_hostgroup INT NOT NULL UNIQUE",
    "mysql_future_hostgroups": "writer_hostgroup INT PRIMARY KEY, pace INT DEFAULT 7, comment VARCHAR",
    "vault_logins": "name VARCHAR PRIMARY KEY, phrase VARCHAR, tries INT UNIQUE",
}
VARIABLES = {
    "mysql-firewall_whitelist_enabled": "false",
    "pgsql-monitor_password": "",
    "pgsql-max_connections": "100",
}
ROWS = (
    "INSERT INTO mysql_firewall_whitelist_users VALUES (1, 'app', '', 'DETECTING', '')",
    "INSERT INTO pgsql_servers (hostgroup_id, hostname) VALUES (1, 'pg1'), (1, 'pg2')",
    "INSERT INTO mysql_future_hostgroups VALUES (40, NULL, ''), (5, 7, NULL)",
    "INSERT INTO vault_logins VALUES ('first', 'vault-secret', 3)",
    "SET pgsql-monitor_password = 'pg-secret'",
    "SET mysql-firewall_whitelist_enabled = 'true'",
)
MODULES = ["servers", "variables", "firewall", "pgsql-servers", "pgsql-variables", "vault-logins"]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "proxysql.toml"


@pytest.fixture
def later(desk_at):
    """Makes a Desk whose proxies are of a later version."""

    def make(**options):
        desk = desk_at(**options)
        for admin in desk.sim.admins:
            for name, columns in TABLES.items():
                admin.store.add(TableSchema(name, f"CREATE TABLE {name} ({columns})"))
            admin.layers.install({**admin.layers.variables, **VARIABLES})
        return desk

    return make


def stored(desk, layer=""):
    return {name: sorted(desk.sim.sql(f"SELECT * FROM {layer}{name}"), key=repr) for name in TABLES}


def loads(desk):
    return [sql.split(" TO ")[0][5:] for sql in desk.sim.changes if sql.startswith("LOAD")]


async def test_they_are_compared_loaded_saved_and_rehearsed(later):
    desk = later()
    desk.sim.sql(*ROWS)
    snapshot = await desk.snapshot()
    assert drift.not_loaded(snapshot.proxy) == drift.unsaved(snapshot.proxy) == MODULES
    assert "-secret" not in repr(snapshot.frame)
    rehearsal = await Observer(Simulation(snapshot.frame, desk.clock), desk.clock).read()
    assert drift.not_loaded(rehearsal.proxy) == MODULES
    await desk.do(Load("all"))
    await desk.do(Save("all"))
    assert stored(desk, "runtime_") == stored(desk, "disk.") == stored(desk)
    proxy = (await desk.snapshot()).proxy
    assert drift.not_loaded(proxy) == drift.unsaved(proxy) == []


async def test_a_copy_gets_the_same_values_and_undo_takes_them_away(later, file):
    source, target = later(), later()
    source.sim.sql(*ROWS, "UPDATE mysql_query_rules SET comment = '', re_modifiers = NULL WHERE rule_id = 1")
    await source.do(Load("all"))
    await export(source, file, with_secrets=False)
    assert "secret" not in file.read_text().partition("format")[2]
    await export(source, file)
    await target.do(ApplyFile.read(file))
    assert stored(target, "runtime_") == stored(source)
    assert target.sim.sql("SELECT * FROM mysql_query_rules") == source.sim.sql("SELECT * FROM mysql_query_rules")
    assert loads(target).index("MYSQL FIREWALL") < loads(target).index("MYSQL VARIABLES")
    assert (await target.do(ApplyFile.read(file, prune=True))).status is Status.UNCHANGED
    assert not any("-secret" in path.read_text() for path in target.journal.folder.iterdir())
    target.sim.statements.clear()
    await target.do(Undo())
    assert not any(stored(target, "runtime_").values())
    assert loads(target).index("MYSQL FIREWALL") > loads(target).index("MYSQL VARIABLES")


async def test_format_2_can_be_applied_and_its_host_tables_only_on_request(later):
    desk, sample = later(empty=True), ROOT / "tests/samples/export-v2.toml"
    assert "Not applied: proxysql_servers" in await notes(desk, ApplyFile.read(sample))
    await desk.do(ApplyFile.read(sample))
    sql = desk.sim.sql
    assert sql("SELECT re_modifiers, comment FROM mysql_query_rules") == [(None, "")]
    assert sql("SELECT hostname, weight FROM runtime_pgsql_servers") == [("pg1", "5")]
    assert sql("SELECT mode FROM runtime_mysql_firewall_whitelist_users") == [("DETECTING",)]
    assert sql("SELECT * FROM proxysql_servers") == []
    await desk.do(ApplyFile.read(sample, host_tables=True))
    assert sql("SELECT hostname FROM runtime_proxysql_servers") == [("proxy2",)]


async def test_a_firewall_is_not_switched_on_with_empty_lists(later, file):
    desk = later()
    assert await desk.guards(typed(file, "[variables]\nmysql-firewall_whitelist_enabled = true")) == {"lock-out"}
    desk.sim.sql(ROWS[0])
    assert await desk.guards(Set("mysql-firewall_whitelist_enabled", "on")) == {"lock-out"}
    await desk.do(Load("firewall"))
    await desk.do(Set("mysql-firewall_whitelist_enabled", "on"))
    assert await desk.guards(typed(file, "mysql_firewall_whitelist_users = []", prune=True)) == {"lock-out"}


async def test_the_monitors_moves_of_postgresql_servers_are_no_edits_and_are_not_undone(later):
    desk = later(empty=True)
    desk.sim.sql(ROWS[1], "INSERT INTO pgsql_replication_hostgroups VALUES (1, 2)", "LOAD PGSQL SERVERS TO RUNTIME")
    desk.sim.sql(
        "UPDATE runtime_pgsql_servers SET hostgroup_id = 2 WHERE hostname = 'pg2'",
        "UPDATE runtime_pgsql_servers SET status = 'SHUNNED' WHERE hostname = 'pg1'",
    )
    proxy = (await desk.snapshot()).proxy
    assert (drift.not_loaded(proxy), drift.unsaved(proxy)) == ([], ["pgsql-servers"])
    assert "pg1:5432, pg2:5432" in layers.only_pgsql(proxy)
    desk.sim.sql("UPDATE pgsql_servers SET weight = 2 WHERE hostname = 'pg1'")
    assert await desk.guards(Load("pgsql-servers")) == {"target-read-only"}


async def test_what_a_later_version_keeps_only_at_runtime_is_no_edit(later):
    desk = later()
    desk.sim.sql(
        "ALTER TABLE runtime_mysql_future_hostgroups ADD COLUMN auto_generated INT DEFAULT 0",
        "INSERT INTO runtime_mysql_future_hostgroups VALUES (8, 1, NULL, 1), (9, 1, NULL, 0)",
        "INSERT INTO mysql_future_hostgroups VALUES (9, 1, NULL)",
    )
    assert drift.not_loaded((await desk.snapshot()).proxy) == []


async def test_a_table_without_a_key_is_named_and_a_module_that_cannot_be_loaded_is_not_edited(later, file):
    desk = later()
    desk.sim.admin.store.add(TableSchema("notes", "CREATE TABLE notes (line VARCHAR)"))
    assert "notes on proxy1:6032" in (await export(desk, file)).warnings[0]

    def unknown(statement):
        if statement.sql.startswith("LOAD VAULT"):
            raise StatementError("syntax error")

    desk.sim.before.append(unknown)
    outcome = await desk.act(typed(file, "[[vault_logins]]\nname = 'a'\n[variables]\nmysql-max_connections = 77"))
    assert outcome.status is Status.REFUSED and "vault_logins can be copied only by hand" in outcome.message
    assert desk.sim.planned_changes == [] and not any(stored(desk).values())


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("[[vault_login]]\nname = 'a'", 2, "no table 'vault_login'. Did you mean vault_logins?"),
        ("schedular = []", 2, "Did you mean scheduler?"),
        ("[[vault_logins]]\nname = 'a'\nfrase = 'b'", 4, "Did you mean phrase?"),
        ("[[vault_logins]]\ntries = 1", 2, "name is missing"),
        ("[[vault_logins]]\nname = 'a'\ntries = 'many'", 4, "tries must be a whole number"),
        ("[[vault_logins]]\nname = {left_out = true}", 3, "no secret"),
        ("[[vault_logins]]\nname = 'a'\n[[vault_logins]]\nname = 'a'", 4, "already has a row with name a"),
        ("[[vault_logins]]\nname = 'a'\ntries = 1\n[[vault_logins]]\nname = 'b'\ntries = 1", 5, "UNIQUE"),
        (
            "[[mysql_firewall_whitelist_users]]\nusername = ''\nclient_address = ''\ncomment = ''\nmode = 'on'",
            2,
            "CHECK",
        ),
        ("[[mysql_servers]]\nhostname = {null = true}", 3, "cannot be NULL"),
    ],
)
async def test_a_mistake_is_found_by_the_proxys_own_definition(later, file, text, line, cause):
    desk = later()
    with pytest.raises(InputError, match=re.escape(f"{file}:{line}: ") + ".*" + re.escape(cause)):
        await desk.act(typed(file, text))
    assert desk.sim.changes == []


async def test_they_cost_a_steady_refresh_no_statement(later, desk):
    async def statements(each):
        observer, counts = Observer(each.sim, each.clock), []
        for _ in range(30):
            await each.settle()
            each.sim.statements.clear()
            await observer.read_proxies(whole=False)
            counts.append(len(each.sim.statements))
        return sum(counts[1:])

    assert await statements(later()) == await statements(desk)


async def test_a_large_module_is_read_only_by_the_commands_about_it(later, file):
    desk = later()
    desk.sim.sql(f"INSERT INTO vault_logins (name) VALUES {', '.join(f'({number})' for number in range(501))}")
    assert layers.not_compared((await desk.snapshot()).proxy) == ["vault-logins"]
    desk.sim.statements.clear()
    await desk.do(Set("mysql-max_connections", "77"))
    assert not any("SELECT * FROM vault_logins" in statement.sql for statement in desk.sim.statements)
    await desk.do(Load("all"))
    await export(desk, file)
    assert file.read_text().count("[[vault_logins]]") == 501
    await desk.do(typed(file, "[[vault_logins]]\nname = 'one more'"))
    assert len(stored(desk, "runtime_")["vault_logins"]) == 502
    await desk.do(Undo())
    assert len(stored(desk, "runtime_")["vault_logins"]) == 501
