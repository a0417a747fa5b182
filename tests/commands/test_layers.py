"""`diff`, `load` and `save`: what ProxySQL respells is no drift, and what somebody changes is."""

import json

import pytest

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.save import Save
from proxydeck.connect.live import LiveNetwork
from proxydeck.model import layers
from proxydeck.model.tables.catalog import MODULES
from proxydeck.observe.observer import Observer
from tests.commands.switching import act, assert_unharmed
from tests.lab import PASSWORDS, config

HASH = "*6BB4837EB74329105EE4568DDA7DC67ED2CA2AD9"
# Rows and values that runtime holds in another form, or not at all.
RESPELLED = (
    "INSERT INTO mysql_users (username, password, default_hostgroup, active) VALUES "
    f"('null', NULL, 100, 1), ('hashed', '{HASH}', 100, 1), ('off', 'x', 100, 0), ('negative', 'x', -1, 1)",
    "INSERT INTO mysql_users (username, password, frontend, backend) VALUES ('two', 'a', 1, 0), ('two', 'b', 0, 1)",
    "INSERT INTO mysql_query_rules (rule_id, active, re_modifiers, digest, mirror_hostgroup, comment) VALUES "
    "(31, 1, NULL, '0x00ab12', -1, NULL), (32, 1, 'global, caseless', 'ab12', NULL, ''), (33, 0, '', NULL, 1, 'off'), "
    "(34, 1, 'GLOBAL,caseless', '12345', NULL, 'it''s'), (35, 1, 'bogus', '010', NULL, NULL)",
    "INSERT INTO mysql_query_rules_fast_routing VALUES ('a', 'b', 0, 100, '')",
    "INSERT INTO scheduler (id, active, interval_ms, filename, arg1, arg3) VALUES "
    "(1, 0, 100000, 'job', 'a b', 'after a NULL'), (2, 0, 100000, 'job', 'say \"hi\"', NULL)",
    "INSERT INTO mysql_hostgroup_attributes (hostgroup_id, servers_defaults) VALUES (100, ''), (7, '{\"weight\":  5}')",
    "INSERT INTO mysql_replication_hostgroups (writer_hostgroup, reader_hostgroup) VALUES (1, 2)",
    # The node is where its check of read_only would put it. ProxySQL can lose rows if two monitors move some at once.
    "INSERT INTO mysql_servers (hostgroup_id, hostname, port, status) "
    "SELECT 1, hostname, port, 'online' FROM mysql_servers WHERE weight = 1000 UNION "
    "SELECT 2, hostname, port, 'online' FROM mysql_servers WHERE weight = 1000 UNION "
    "SELECT 7, hostname, port, IIF(weight = 900, 'OFFLINE_HARD', 'offline_soft') FROM mysql_servers",
    *config.set_variables(
        {
            "mysql-multiplexing": "TRUE",
            "mysql-have_compress": "0",
            "mysql-max_connections": "002048",
            "mysql-shun_on_failures": "7x",
            "mysql-default_charset": "utf8mb4",
            "mysql-default_session_track_gtids": "own_gtid",
            "mysql-init_connect": "(null)",
            "admin-stats_system_cpu": "100",
            "admin-checksum_mysql_users": "0",
        }
    ),
)
# For each module, a value to edit: its table, column and row.
VALUES = {
    "servers": ("mysql_galera_hostgroups", "max_transactions_behind", "writer_hostgroup = 100"),
    "users": ("mysql_users", "max_connections", "username = 'app'"),
    "rules": ("mysql_query_rules", "timeout", "rule_id = 2"),
    "variables": ("global_variables", "variable_value", "variable_name = 'mysql-max_connections'"),
    "admin-variables": ("global_variables", "variable_value", "variable_name = 'admin-refresh_interval'"),
    "scheduler": ("scheduler", "interval_ms", "id = 1"),
}
KEYWORDS = [module.keyword for module in MODULES.values()]


@pytest.fixture
async def connect():
    networks = []

    def open_network(lab):
        networks.append(LiveNetwork(lab.settings))
        return networks[-1]

    yield open_network
    for network in networks:
        network.close()


async def differences(network):
    proxy = (await Observer(network).read_proxies()).require_proxy().proxy
    return [line for module in MODULES.values() for line in layers.side_by_side(proxy, module)]


async def test_a_real_proxy_shows_no_false_drift(real_lab, connect):
    lab = real_lab
    lab.nodes[1].sql("SET GLOBAL read_only = ON")
    lab.nodes[0].sql("SET GLOBAL wsrep_desync = ON")
    lab.sql(*RESPELLED, *config.load_and_save(KEYWORDS))
    lab.nodes[0].sql("SET GLOBAL wsrep_reject_queries = ALL")
    lab.wait_until(lambda: lab.writers() == [str(lab.nodes[2])] and lab.proxy.online(1))
    assert await differences(connect(lab)) == []
    lab.proxy.restart()
    assert await differences(connect(lab)) == []

    lab.sql(*(f"SAVE {keyword} FROM RUNTIME" for keyword in KEYWORDS if keyword != "MYSQL SERVERS"))
    # What that copy really loses: the inactive rule, the job that runtime does not list, and a user's activity.
    lost = {(line.row, line.state) for line in await differences(connect(lab))}
    assert lost == {("33", "UNSAVED"), ("2", "UNSAVED"), ("negative", "UNSAVED")}
    lab.sql("SAVE MYSQL SERVERS FROM RUNTIME")
    assert not any(line.not_loaded for line in await differences(connect(lab)))

    lab.proxy.kill()
    for database in lab.proxy.folder.glob("*.db*"):
        database.unlink()
    lab.proxy.start()
    assert await differences(connect(lab)) == []


async def test_a_status_that_the_read_only_monitor_respects_is_drift(real_lab, connect):
    real_lab.sql(
        "INSERT INTO mysql_replication_hostgroups (writer_hostgroup, reader_hostgroup) VALUES (1, 2)",
        "INSERT INTO mysql_servers (hostgroup_id, hostname, port) SELECT 1, hostname, port FROM mysql_servers LIMIT 1",
        *config.load_and_save(["MYSQL SERVERS"]),
        "UPDATE mysql_servers SET status = 'OFFLINE_SOFT' WHERE hostgroup_id = 1",
    )
    assert [line[2:8] for line in await differences(connect(real_lab))] == [
        ("status", "ONLINE", "OFFLINE_SOFT", "ONLINE", True, True)
    ]


def test_diff_shows_each_layer_and_no_secret(lab, tmp_path):
    clean = lab.run("diff", "--exit-code")
    assert (clean.returncode, clean.stdout) == (0, "Disk, memory and runtime agree.\n")
    lab.sql(
        "SET mysql-max_connections = 500",
        "LOAD MYSQL VARIABLES TO RUNTIME",
        "SET mysql-max_connections = 600",
        "SET mysql-multiplexing = 'false'",
        "UPDATE mysql_users SET password = 'pw-new-1'",
        "UPDATE mysql_query_rules SET active = 0 WHERE rule_id = 1",
        "SAVE MYSQL QUERY RULES TO DISK",
        "DELETE FROM mysql_servers WHERE weight = 800",
    )
    result = lab.run("diff", "--exit-code", "--format", "tsv")
    both, stars = "NOT LOADED, UNSAVED", "********"
    rows = [line.split("\t") for line in result.stdout.splitlines()[1:]]
    assert result.returncode == 1
    assert sorted((row[1], *row[3:]) for row in rows) == [
        ("NOT LOADED", "1", "", "inactive", "inactive", "present"),
        (both, f"{lab.nodes[2]} in 100", "", "present", "absent", "present"),
        (both, "app", "password", stars, stars, stars),
        (both, "mysql-max_connections", "value", "10000", "600", "500"),
        (both, "mysql-multiplexing", "value", "true", "false", "true"),
    ]
    assert lab.run("snapshot", tmp_path / "now.rec").returncode == 0
    recorded = lab.run("diff", "users", "--from", tmp_path / "now.rec", "--format", "json")
    assert (recorded.returncode, json.loads(recorded.stdout)["not_loaded"]) == (0, ["users"])
    assert not any(secret in recorded.stdout for secret in (*PASSWORDS, "pw-new-1", "secret:"))


async def test_every_module_is_copied_in_all_four_directions(lab, connect):
    lab.sql(
        "INSERT INTO scheduler (id, active, interval_ms, filename) VALUES (1, 0, 1000, 'job')",
        *config.load_and_save(["SCHEDULER"]),
    )
    executor = Executor(connect(lab), None)

    async def copy(intent, overwritten):
        proposal = await executor.propose(intent, Options())
        assert any(line.endswith(overwritten) for line in proposal.plan.changes), proposal.plan.changes
        outcome = await executor.apply(proposal, print)
        assert outcome.status is Status.DONE, outcome.message
        assert (await executor.propose(intent, Options())).plan.steps == ()

    for module, (table, column, row) in VALUES.items():
        held = [f"SELECT DISTINCT {column} FROM {layer}{table} WHERE {row}" for layer in ("disk.", "", "runtime_")]
        edit = f"UPDATE {table} SET {column} = {{}} WHERE {row}".format
        lab.sql(edit(1001))
        await copy(Load(module), "-> 1001")
        lab.sql(edit(1002))
        await copy(Save(module), "-> 1002")
        await copy(Save(module, from_runtime=True), "1002 -> 1001")
        assert [lab.sql(query) for query in held] == [[("1002",)], [("1001",)], [("1001",)]]
        await copy(Load(module, from_disk=True), "1001 -> 1002")
        assert [lab.sql(query) for query in held] == [[("1002",)], [("1002",)], [("1001",)]]


@pytest.mark.lab(driver_rule=False)
async def test_saving_from_runtime_says_what_memory_and_disk_lose(lab, connect):
    lab.sql(
        "INSERT INTO mysql_query_rules (rule_id, active) VALUES (9, 0)",
        "SAVE MYSQL QUERY RULES TO DISK",
        "INSERT INTO mysql_users (username) VALUES ('new')",
    )
    executor = Executor(connect(lab), None)
    rules = await executor.propose(Save("rules", from_runtime=True), Options(save=True))
    users = await executor.propose(Save("users", from_runtime=True), Options())
    assert rules.plan.changes == ("memory mysql_query_rules 9: removed", "disk mysql_query_rules 9: removed")
    assert users.plan.changes == ("memory mysql_users new: active 1 -> 0",)
    assert [(await executor.apply(each, print)).status for each in (rules, users)] == [Status.DONE] * 2
    assert lab.sql("SELECT rule_id FROM disk.mysql_query_rules") == [("1",), ("2",)]
    assert lab.sql("SELECT active FROM mysql_users WHERE username = 'new'") == [("0",)]


@pytest.mark.parametrize("lab", ["sandbox"], indirect=True)
def test_diff_compares_the_proxies_with_each_other(lab):
    second = lab.add_proxy()
    second.sql("DELETE FROM mysql_query_rules WHERE rule_id = 2", *config.load_and_save(["MYSQL QUERY RULES"]))
    table = lab.run("diff", "--exit-code")
    assert table.returncode == 1
    assert table.stdout.splitlines()[-1].split() == ["rules", "mysql_query_rules", "2", "-", "present", "absent"]
    found = json.loads(lab.run("diff", "--format", "json").stdout)
    assert (found["differences"], found["not_loaded"], found["unsaved"]) == ([], [], [])
    assert [line["values"] for line in found["between_proxies"]] == [{str(lab.proxy): "present", str(second): "absent"}]


@pytest.mark.lab(interval_ms=2000)
def test_loading_everything_with_a_new_writer_fails_no_transaction(real_lab):
    real_lab.sql(
        "UPDATE mysql_servers SET weight = 2000 WHERE weight = 900",
        "UPDATE mysql_query_rules SET timeout = 9000 WHERE rule_id = 2",
        "SET mysql-max_connections = 500",
    )
    with real_lab.traffic() as traffic:
        assert act(real_lab, "load", "all", "--save")["action"] == "load all"
    assert_unharmed(real_lab, traffic.result, ["db1", "db2"])
    assert real_lab.run("diff", "--exit-code").returncode == 0


def test_a_load_refuses_a_misread_number_and_a_wrong_monitor_password(real_lab):
    running = "SELECT * FROM runtime_global_variables ORDER BY 1"
    before = real_lab.sql(running)
    real_lab.sql("SET mysql-wait_timeout = '8h'", "SET mysql-monitor_password = 'pw-mistyped'")
    result = real_lab.run("load", "variables", "--yes")
    assert result.returncode == 2 and "would read that as 8." in " ".join(result.stderr.split())
    real_lab.sql("SET mysql-wait_timeout = 28800001")
    refusal = act(real_lab, "load", "variables", code=3)
    assert [guard["name"] for guard in refusal["guards"]] == ["monitor-login"] and "pw-mistyped" not in str(refusal)
    assert real_lab.sql(running) == before
