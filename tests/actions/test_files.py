"""`export` and `apply`, on the sandbox. tests/commands/test_files.py runs them on real servers."""

import os
import re

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.export.apply import ApplyFile
from proxydeck.actions.verbs.export.export import export_to
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.save import Save
from proxydeck.actions.verbs.undo import Undo
from proxydeck.actions.verbs.undrain import Undrain
from proxydeck.errors import InputError, Refused
from proxydeck.model.tables import secrets
from proxydeck.model.tables.catalog import KEYS, MODULES
from proxydeck.observe.observer import Observer
from tests.actions.staged_faults import die
from tests.faults.wire import Killed
from tests.lab import APP, MONITOR, PASSWORDS, config, topologies
from tests.lab.host import ROOT

SAMPLE = ROOT / "tests/samples/export-v1.toml"
LOAD_ALL = [f"LOAD {module.keyword} TO RUNTIME" for module in MODULES.values()]
SECRETS = (*PASSWORDS, "job-secret")
ODD_ROWS = (
    "INSERT INTO mysql_servers (hostgroup_id, hostname, status, comment) VALUES "
    "(7, 'plain', 'OFFLINE_SOFT', CAST(X'271b5bff' AS TEXT)), (7, 'other', 'ONLINE', 'a\n[[b]]\r\t\"''\\ é')",
    "INSERT INTO mysql_users (username, password, frontend, backend) VALUES ('two', 'a', 1, 0), ('two', 'b', 0, 1)",
    "INSERT INTO mysql_query_rules (rule_id, active, match_pattern, replace_pattern) VALUES (-5, 0, '\\s\"', '')",
    "INSERT INTO mysql_query_rules_fast_routing VALUES ('a', '', 0, 100, '')",
    "INSERT INTO mysql_hostgroup_attributes (hostgroup_id, servers_defaults) VALUES (7, '{\"weight\": 5}')",
    "INSERT INTO scheduler (id, active, interval_ms, filename, arg1, arg2) VALUES (1, 0, 999, 'j', '-p', 'job-secret')",
)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "proxysql.toml"


async def export(desk, file, with_secrets=True):
    return await export_to(file, Observer(desk.sim, desk.clock), desk.journal, with_secrets=with_secrets)


def change(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new, 1))


def typed(file, text, prune=False):
    file.write_text(f"format = 1\n{text}\n")
    return ApplyFile.read(file, prune=prune)


def everything(desk, proxy=0, layer=""):
    rows = {table: desk.sim.admins[proxy].sql(f"SELECT * FROM {layer}{table}") for table in KEYS}
    return {table: sorted(tuple(cell or "" for cell in row) for row in own) for table, own in rows.items()}


async def notes(desk, intent):
    return " ".join((await desk.plan(intent)).notes)


async def test_empty_proxies_become_like_the_exported_one_and_no_secret_is_told(desk_at, file):
    source, target = desk_at(), desk_at(empty=True, proxies=2)
    source.sim.sql(*ODD_ROWS, *LOAD_ALL)
    await source.do(Save("all"))
    assert (await export(source, file)).warnings == ()
    intent = ApplyFile.read(file, prune=True)
    plan = await target.plan(intent)
    outcome = await target.do(intent, save=True)
    assert everything(target) == everything(target, 1) == everything(target, layer="disk.") == everything(source)
    await source.settle()
    assert target.sim.layout() == source.sim.layout()
    for desk in (source, target):
        assert (await desk.do(intent)).status is Status.UNCHANGED
    first = file.read_bytes()
    await export(target, file)
    assert file.read_bytes() == first
    journal = [path.read_text() for path in target.journal.folder.iterdir()]
    told = repr([intent, plan.notes, plan.changes, plan.statements, outcome, target.said, journal])
    assert journal and [secret for secret in SECRETS if secret in told or secret.encode().hex() in told] == []


async def test_format_1_can_be_applied(desk_at):
    desk = desk_at(empty=True)
    desk.sim.sql(*config.set_variables(config.monitoring(5000, "8.0.36")), *LOAD_ALL)
    assert "NOT CREATED: user report, as the file does not have its password." in await notes(
        desk, ApplyFile.read(SAMPLE)
    )
    assert (await desk.act(ApplyFile.read(SAMPLE))).status is Status.INCOMPLETE
    sql = desk.sim.sql
    assert desk.sim.writers() == ["db1:3306"]
    assert sql("SELECT hex(comment), max_connections FROM mysql_servers ORDER BY hostname") == [
        ("636166E9", "1000"),
        ("", "200"),
    ]
    assert sql("SELECT DISTINCT username, password FROM runtime_mysql_users") == [("shop", "sample-password")]
    assert sql("SELECT rule_id, match_digest FROM runtime_mysql_query_rules") == [("-3", r"^SELECT\s")]
    assert sql("SELECT arg1 FROM scheduler") == [("--password=job-password",)]
    values = dict(sql("SELECT * FROM runtime_global_variables"))
    names = ("mysql-max_connections", "admin-refresh_interval", "mysql-monitor_password", "admin-mysql_ifaces")
    assert [values[name] for name in names] == ["2048", "3000", MONITOR.password, "0.0.0.0:6032"]


async def test_a_file_with_secrets_is_private_and_replaced_whole(desk, file, monkeypatch):
    file.write_text("old")
    file.chmod(0o644)
    await export(desk, file)
    assert file.stat().st_mode & 0o777 == 0o600 and APP.password in file.read_text()
    before = file.read_text()

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(InputError, match="No space left"):
        await export(desk, file, with_secrets=False)
    assert file.read_text() == before and not list(file.parent.glob(".proxydeck-*"))
    with pytest.raises(InputError, match="not an ordinary file"):
        await export(desk, file.parent)


async def test_a_file_without_secrets_keeps_those_of_the_proxy(desk, file):
    desk.sim.sql(*ODD_ROWS, *LOAD_ALL)
    await desk.do(Save("all"))
    before = everything(desk)
    await export(desk, file, with_secrets=False)
    assert [secret for secret in (*SECRETS, "secret:") if secret in file.read_text()] == []
    assert (await desk.do(ApplyFile.read(file, prune=True))).status is Status.UNCHANGED
    change(file, "default_hostgroup = 100", "default_hostgroup = 100\nmax_connections = 5")
    await desk.do(ApplyFile.read(file, prune=True))
    assert desk.sim.sql("SELECT password, max_connections FROM mysql_users WHERE username = 'app'") == [
        (APP.password, "5")
    ]
    await desk.do(Undo())
    assert everything(desk) == before


async def test_a_new_proxy_that_lacks_the_secrets_is_incomplete_until_it_has_them(desk_at, file):
    await export(desk_at(), file, with_secrets=False)
    desk = desk_at(empty=True)
    desk.sim.sql(*config.set_variables(config.monitoring(5000, "8.0.36")), *LOAD_ALL)
    for is_first in (True, False):
        outcome = await desk.act(ApplyFile.read(file))
        assert (outcome.status, outcome.exit, outcome.changed) == (Status.INCOMPLETE, 5, is_first)
        assert "user app" in outcome.message and desk.sim.writers() == ["db1:3306"]
    change(file, "password = {left_out = true}", f'password = "{APP.password}"')
    assert (await desk.do(ApplyFile.read(file))).status is Status.DONE


@pytest.mark.parametrize(
    ("renamed", "cause"),
    [
        ({"\nid = 1": "\nid = 5"}, "would delete scheduler job 1"),
        ({'username = "app"': 'username = "shop"'}, "would delete user app"),
        ({"\nid = 1": "\nid = 9", "\nid = 2": "\nid = 1", "\nid = 9": "\nid = 2"}, "job 2 is another job"),
    ],
)
async def test_a_row_is_not_renamed_without_its_secret(desk, file, renamed, cause):
    desk.sim.sql(ODD_ROWS[-1], "INSERT INTO scheduler VALUES (2, 0, 999, 'k', '-p', 'other', NULL, NULL, NULL, '')")
    await export(desk, file, with_secrets=False)
    for old, new in renamed.items():
        change(file, old, new)
    with pytest.raises(Refused, match=cause):
        await desk.act(ApplyFile.read(file, prune=True))
    assert desk.sim.changes == []


async def test_what_a_killed_apply_left_is_not_exported_loaded_or_saved_until_recover(desk, file):
    intent = typed(file, "".join(f"[[mysql_query_rules]]\nrule_id = {number}\nactive = 1\n" for number in (7, 8)))
    desk.sim.after.append(lambda statement: "INTO mysql_query_rules" in statement.sql and die())
    with pytest.raises(Killed):
        await desk.act(intent)
    desk.sim.after.clear()
    with pytest.raises(Refused, match="proxydeck recover"):
        await export(desk, file)
    assert await desk.guards(Load("rules")) == await desk.guards(Save("all")) == {"unfinished-action"}
    await desk.do(Recover())
    assert "2 rules" in (await export(desk, file)).message


async def test_the_monitors_rows_and_temporary_rules_are_not_exported(desk_at, file):
    desk = desk_at(reader_mode=1)
    await export(desk, file)
    clean = file.read_text()
    desk.sim.nodes[2].set(wsrep_desync="ON")
    await desk.settle()
    desk.sim.sql(
        "SAVE MYSQL SERVERS FROM RUNTIME",
        "SAVE MYSQL USERS FROM RUNTIME",
        "INSERT INTO mysql_query_rules (rule_id, active, comment) VALUES (-1, 1, '[proxydeck:temporary]')",
    )
    await export(desk, file)
    assert len(desk.memory()) > 3 and file.read_text() == clean
    desk.sim.sql("DELETE FROM mysql_query_rules WHERE rule_id = -1")
    assert (await desk.do(ApplyFile.read(file, prune=True))).status is Status.UNCHANGED
    change(file, "weight = 900", "weight = 901")
    change(file, "default_hostgroup = 100", "default_hostgroup = 100\nmax_connections = 5")
    await desk.do(ApplyFile.read(file))
    assert {row[3] for row in desk.sim.layout() if row[1] == "db2:3306"} == {901}
    assert desk.sim.sql("SELECT DISTINCT password, max_connections FROM mysql_users") == [(APP.password, "5")]
    assert (await desk.do(ApplyFile.read(file, prune=True))).status is Status.UNCHANGED


async def test_nothing_is_exported_while_an_action_has_staged_rows(desk, file):
    refusals = []

    async def try_export(statement):
        if statement.sql.startswith("LOAD MYSQL SERVERS"):
            with pytest.raises(Refused, match="Another action is under way") as refusal:
                await export(desk, file)
            refusals.append(refusal)

    desk.sim.after.append(try_export)
    await desk.do(Promote("db2"))
    assert refusals and not file.exists()


async def test_a_drained_node_stays_drained_and_gets_the_files_weight_afterwards(desk, file):
    await desk.do(Drain("db3"))
    assert "Drained now: db3:3306" in (await export(desk, file)).warnings[0]
    assert "proxydeck:drained" not in file.read_text()
    assert (await desk.do(ApplyFile.read(file))).status is Status.UNCHANGED
    change(file, "weight = 800", "weight = 700")
    assert "Still drained: db3:3306" in await notes(desk, ApplyFile.read(file))
    await desk.do(ApplyFile.read(file))
    assert desk.weights()["db3"] == 0
    await desk.do(Undrain("db3"))
    assert desk.weights()["db3"] == 700
    desk.sim.sql("UPDATE mysql_servers SET weight = 0 WHERE hostname = 'db3'", LOAD_ALL[0])
    await desk.settle()
    assert "UNDRAINS db3:3306" in await notes(desk, ApplyFile.read(file))


async def test_only_prune_deletes_and_undo_brings_back_what_has_no_secret(desk, file, monkeypatch):
    await export(desk, file)
    desk.sim.sql(*ODD_ROWS, *LOAD_ALL)
    await desk.settle()
    before = everything(desk)
    assert "left alone: server other:3306 in 7" in await notes(desk, ApplyFile.read(file))
    assert (await desk.do(ApplyFile.read(file))).status is Status.UNCHANGED
    change(file, "weight = 900", "weight = 2000")
    change(
        file, "[variables]", '[[mysql_users]]\nusername = "new"\npassword = "p"\ndefault_hostgroup = 100\n[variables]'
    )
    change(file, "mysql-max_connections = 10000", "mysql-max_connections = 77")
    intent = ApplyFile.read(file, prune=True)
    assert "cannot bring back the secrets of mysql_users two, scheduler 1" in await notes(desk, intent)
    await desk.do(intent, "app-login")
    assert desk.sim.writers() == ["db2:3306"]
    assert desk.sim.sql("SELECT username FROM mysql_users ORDER BY 1") == [("app",), ("new",)]
    assert len(desk.memory()) == 3
    # Another run of proxydeck has other tokens for the same passwords.
    monkeypatch.setattr(secrets, "_KEY", b"another run")
    await desk.do(Undo())
    assert desk.sim.writers() == ["db1:3306"]
    assert everything(desk) == {**before, "mysql_users": before["mysql_users"][:1], "scheduler": []}


@pytest.mark.parametrize("after", ["LOAD MYSQL VARIABLES", "LOAD MYSQL USERS"])
async def test_a_secret_that_a_restart_has_lost_is_reported_and_a_repeat_restores_it(desk, file, after):
    user = '[[mysql_users]]\nusername = "new"\npassword = "p"\ndefault_hostgroup = 100'
    intent, restarted = typed(file, f"{user}\n[variables]\nmysql-max_connections = 77"), []

    def restart_once(statement):
        if statement.sql.startswith(after) and not restarted:
            restarted.append(desk.sim.admin.restart())

    desk.sim.after.append(restart_once)
    outcome = await desk.act(intent, "app-login")
    assert outcome.status is Status.DIVERGED and "mysql_users new on proxy1:6032 is not in effect" in outcome.message
    await desk.do(intent, "app-login")
    assert desk.sim.sql("SELECT DISTINCT password FROM runtime_mysql_users WHERE username = 'new'") == [("p",)]


async def test_prune_spares_the_tables_that_the_file_does_not_mention(desk, file):
    before = everything(desk)
    await desk.do(typed(file, "mysql_query_rules = []", prune=True))
    assert everything(desk) == {**before, "mysql_query_rules": []}


async def test_what_memory_already_has_is_loaded_but_not_the_edits_of_others(desk, file):
    desk.sim.sql("SET mysql-max_connections = 77", "SET mysql-shun_on_failures = 9")
    intent = typed(file, "[variables]\nmysql-max_connections = 77")
    assert await desk.guards(intent) == {"unloaded-edits"}
    desk.sim.sql("SET mysql-shun_on_failures = 5")
    await desk.do(intent)
    assert (await desk.snapshot()).proxy.variables()["mysql-max_connections"] == "77"


async def test_a_proxy_with_no_definition_takes_plain_servers(desk_at, file):
    desk = desk_at(empty=True)
    intent = typed(file, '[[mysql_servers]]\nhostname = "db1"\n[[mysql_users]]\nusername = "a"\npassword = ""')
    await desk.do(intent)
    assert desk.sim.layout() == [(0, "db1:3306", "ONLINE", 1)]
    assert "with 1 server, 1 user, 0 rules" in (await export(desk, file)).message
    assert await desk.guards(typed(file, "mysql_servers = []", prune=True)) == {"last-server"}


@pytest.mark.parametrize(
    ("text", "guard"),
    [
        ('[variables]\nadmin-admin_credentials = "admin:other"', "lock-out"),
        ("[variables]\nmysql-have_ssl = false", "lock-out"),
        ('[[mysql_users]]\nusername = "radmin"\npassword = "x"\ndefault_hostgroup = 100', "lock-out"),
        ('[variables]\nmysql-monitor_password = "wrong"', "monitor-login"),
        ("[variables]\nmysql-monitor_enabled = false", "unmonitored"),
        ("mysql_users = []", "user-in-use"),
        ("mysql_servers = []", "last-writer"),
        ("[[mysql_query_rules]]\nrule_id = 9\nactive = 1\ndestination_hostgroup = 55", "empty-hostgroup"),
    ],
)
async def test_guards(desk, file, text, guard):
    desk.sim.client()
    intent = typed(file, text, prune="= []" in text)
    assert guard in await desk.guards(intent)
    assert (await desk.act(intent)).status is Status.REFUSED and desk.sim.changes == []


async def arranged(desk_at, topology):
    desk = desk_at()
    topologies.rearrange(desk.sim, topology)
    await desk.settle()
    return desk


@pytest.mark.parametrize("topology", [topologies.plain, topologies.replication, topologies.group])
async def test_every_topology_is_guarded_and_can_be_restored_to_an_empty_proxy(desk_at, file, topology):
    desk = await arranged(desk_at, topology)
    assert await desk.guards(typed(file, '[variables]\nmysql-monitor_password = "wrong"')) == {"monitor-login"}
    mistyped = '[[mysql_servers]]\nhostgroup_id = 101\nhostname = "db33"'
    assert await desk.guards(typed(file, mistyped)) == {"target-unhealthy"}
    assert await desk.guards(typed(file, f'{mistyped}\nstatus = "OFFLINE_SOFT"')) == set()
    await export(desk, file)
    desk.sim.nodes[2].kill()
    await desk.settle()
    assert await desk.guards(ApplyFile.read(file, prune=True)) == set()
    empty = desk_at(empty=True)
    (topologies.as_group if topology is topologies.group else topologies.as_replicas)(empty.sim)
    empty.sim.nodes[2].kill()
    assert "WARNING (target-unhealthy)" in await notes(empty, ApplyFile.read(file))
    await empty.do(ApplyFile.read(file))
    assert empty.sim.writers() == desk.sim.writers()


async def test_changed_logins_are_tried_on_the_nodes(desk, file):
    def user(name, password, more="default_hostgroup = 100"):
        return typed(file, f'[[mysql_users]]\nusername = "{name}"\npassword = {password}\n{more}')

    assert await desk.guards(user(APP.user, '"pw-wrong"')) == {"app-login"}
    assert await desk.guards(user("new", '"pw-wrong"')) == {"app-login"}
    assert await desk.guards(user("new", '"pw-wrong"', "active = 0")) == set()
    hashed = user(APP.user, f'"*{"A" * 40}"')
    assert await desk.guards(hashed) == set() and "User app: The password is a hash" in await notes(desk, hashed)
    moved = user(APP.user, "{left_out = true}", "default_hostgroup = 101")
    assert await desk.guards(moved) == {"wrong-hostgroup"} and "The login works on db1" in await notes(desk, moved)
    assert await desk.guards(user(MONITOR.user, f'"{MONITOR.password}"', "default_hostgroup = 101")) == set()


async def test_only_the_rules_that_a_file_changes_are_checked(desk_at, file):
    desk = desk_at()
    await export(desk, file)
    change(file, "destination_hostgroup = 100", "destination_hostgroup = 101")
    assert await desk.guards(ApplyFile.read(file)) == {"wrong-hostgroup"}
    await desk.do(ApplyFile.read(file), "wrong-hostgroup")
    desk.sim.sql("INSERT INTO mysql_query_rules (rule_id, active, match_digest) VALUES (7, 1, '(')", *LOAD_ALL)
    await export(desk, file)
    rule = "[[mysql_query_rules]]\nrule_id = 8\nactive = 1\nmatch_digest = '^UPDATE stock'\ndestination_hostgroup = 100"
    change(file, "[variables]", f"{rule}\n[variables]")
    assert await desk.guards(ApplyFile.read(file)) == set()
    empty = desk_at(empty=True)
    told = await notes(empty, ApplyFile.read(file))
    assert "WARNING (wrong-hostgroup)" in told and "not a valid regular expression" in told
    await empty.do(ApplyFile.read(file))
    assert await desk.guards(typed(file, rule.replace("100", "101"))) == {"wrong-hostgroup"}


SERVER = '[[mysql_servers]]\nhostname = "db1"\n'
RULE = "[[mysql_query_rules]]\nrule_id = 1\nactive = 1\n"


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("[[mysql_servers]]\nhostname = db1", 3, "not valid TOML"),
        ("scheduler = []\n[[scheduler]]", 3, "delete the line `scheduler = []`"),
        ("[[servers]]", 2, "no table 'servers'. Did you mean mysql_servers?"),
        ('[mysql_servers]\nhostname = "db1"', 2, "double brackets"),
        (f"{SERVER}{SERVER}port = 1\nwieght = 5", 7, "no column 'wieght'. Did you mean weight?"),
        ('[[mysql_servers]]\nhostnam = "db1"', 3, "Did you mean hostname?"),
        ("[[mysql_servers]]\nport = 1", 2, "hostname is missing"),
        (f"{SERVER}weight = -1", 4, "weight must be a whole number from 0 to 10000000"),
        (f"{SERVER}weight = 1.5", 4, "weight must be"),
        (f"{SERVER}weight = 1\nWeight = 2", 5, "given twice"),
        (f"{SERVER}weight = {{left_out = true}}", 4, "no secret"),
        (f"{SERVER}{SERVER}port = 3306", 4, "already has a row with hostgroup_id 0, hostname db1, port 3306"),
        (f'{RULE}client_addr = "10.%.1"', 5, "ProxySQL would drop rule 1"),
        (f"{RULE}digest = 0x3F1A", 5, "digest must be text in quotes"),
        (f"{RULE}match_digest = '^SELECT('", 5, "match_digest is not a valid regular expression"),
        (f'{RULE}comment = "a\\u0000"', 5, "NUL"),
        ('[[mysql_users]]\nusername = "a"\npassword = 12345678', 4, "password must be text in quotes."),
        ("[[mysql_replication_hostgroups]]\nwriter_hostgroup = 1\nreader_hostgroup = 101", 2, "101 also belongs to"),
        ("[variables]\nmysql-max_conections = 5", 3, "Did you mean mysql-max_connections?"),
        ('[variables]\nmysql-wait_timeout = "8h"', 3, "with no unit"),
        ("[variables]\nmysql-shun_on_failures = 9\nmysql-max_connections = 0", 4, "from 1 to 1000000"),
        ('[variables]\nmysql-server_version = "8.0"', 3, "would lock out"),
        ('[[scheduler]]\ncomment = """\n[[scheduler]]\n"""\ninterval_ms = "soon"', 6, "interval_ms must be"),
        ("[variables]\nadmin-read_only = true", 3, "Move it to [host_variables]"),
    ],
)
async def test_a_mistake_gets_its_line_and_cause(desk, file, text, line, cause):
    with pytest.raises(InputError, match=re.escape(f"{file}:{line}: ") + ".*" + re.escape(cause)):
        await desk.act(typed(file, text))
    assert desk.sim.changes == []


@pytest.mark.parametrize(("text", "cause"), [("\nformat = 3", ":2: .* Upgrade proxydeck"), ("", "format = 2")])
def test_the_format_is_checked_first(file, text, cause):
    file.write_text(f"{text}\n[[table_of_the_future]]")
    with pytest.raises(InputError, match=cause):
        ApplyFile.read(file)


async def test_a_user_is_kept_if_the_file_changes_its_sides_and_lacks_its_password(desk, tmp_path):
    file, passwords = tmp_path / "proxy.toml", "SELECT password FROM mysql_users WHERE username = 'spare'"
    desk.sim.sql(
        "INSERT INTO mysql_users (username, password, default_hostgroup, frontend) VALUES ('spare', 'pw-spare', 100, 0)"
    )
    await export(desk, file, with_secrets=False)
    desk.sim.sql("UPDATE mysql_users SET frontend = 1 WHERE username = 'spare'", *LOAD_ALL)
    assert "NOT CHANGED: user spare" in await notes(desk, ApplyFile.read(file, prune=True))
    await desk.act(ApplyFile.read(file, prune=True))
    assert desk.sim.sql(f"{passwords} AND frontend") == [("pw-spare",)]
