"""The firewall, PostgreSQL's tables and the values that need a restart, on a real ProxySQL."""

import json

import pytest

from proxydeck.model.normalise import is_ignored
from tests.commands.test_files import applied, change, succeeded
from tests.lab import ADMIN, SqlError

PGSQL = (
    "INSERT INTO pgsql_servers (hostgroup_id, hostname, port, status) VALUES (1, '{host}', 1, 'OFFLINE_SOFT')",
    "INSERT INTO pgsql_hostgroup_attributes (hostgroup_id, comment) VALUES (1, 'one')",
    "INSERT INTO pgsql_users (username, password, default_hostgroup) VALUES ('pg', 'pg-secret', 1)",
    "INSERT INTO pgsql_query_rules (rule_id, active, match_digest, comment) VALUES (1, 1, '^S', ''), (2, 0, 'x', NULL)",
    "SET pgsql-monitor_password = 'pg-monitor-secret'",
)


@pytest.fixture
def lab(real_lab):
    """The lab knows only some of the tables, so the proxy is installed anew afterwards."""
    yield real_lab
    real_lab.proxy.kill()


def rows(lab, tables):
    return {table: sorted(lab.sql(f"SELECT * FROM {table}"), key=repr) for table in tables}


def test_a_new_proxy_gets_the_firewall_and_postgresql_and_serves(lab, tmp_path):
    file = tmp_path / "proxysql.toml"
    has_pgsql = bool(lab.sql("SELECT 1 FROM sqlite_master WHERE name = 'pgsql_servers'"))
    with lab.client() as client:
        client.sql("SELECT 1 + 1")
    lab.sql(
        "INSERT INTO mysql_firewall_whitelist_users VALUES (1, 'app', '', 'PROTECTING', '')",
        "INSERT INTO mysql_firewall_whitelist_rules "
        "SELECT DISTINCT 1, username, '', schemaname, 0, digest, '' FROM stats_mysql_query_digest",
        "SET mysql-firewall_whitelist_enabled = 'true'",
        "INSERT INTO restapi_routes VALUES (1, 0, 1000, 'GET', 'ping', '/bin/true', '')",
        *(statement.format(host=lab.proxy.host) for statement in PGSQL * has_pgsql),
    )
    succeeded(lab, "load", "all", "--yes")
    found = succeeded(lab, "diff", "--format", "json").stdout
    modules = {"variables", "firewall", "restapi"}
    modules |= {f"pgsql-{name}" for name in ("servers", "users", "rules", "variables") * has_pgsql}
    assert (json.loads(found)["not_loaded"], set(json.loads(found)["unsaved"])) == ([], modules)
    succeeded(lab, "export", file, "--no-secrets")
    assert "-secret" not in found + file.read_text()
    succeeded(lab, "export", file)
    tables = [name for (name,) in lab.sql("SELECT name FROM sqlite_master WHERE type = 'table'")]
    tables = [name for name in tables if name.startswith(("pgsql_", "mysql_firewall_"))]
    before = rows(lab, tables)

    lab.proxy.kill()
    lab.empty()
    assert applied(lab, file, "--save") == "done"
    assert lab.sql("SELECT * FROM restapi_routes") == []
    assert applied(lab, file, "--save", "--host-tables") == "done"
    assert lab.sql("SELECT uri FROM runtime_restapi_routes") == [("ping",)]
    lab.proxy.restart()
    lab.wait_until(lambda: lab.writers() == [str(lab.nodes[0])])
    assert rows(lab, tables) == before
    succeeded(lab, "diff", "--exit-code")
    with lab.client() as client:
        assert client.sql("SELECT 1 + 1") == [("2",)]
        with pytest.raises(SqlError, match="Firewall"):
            client.sql("SELECT 2 * 2")


def test_values_that_a_running_proxy_does_not_take(lab, tmp_path):
    file, names = tmp_path / "proxysql.toml", "('mysql-threads', 'admin-cluster_username')"
    succeeded(lab, "export", file)
    change(file, f'admin-cluster_username = "{ADMIN.user}"', 'admin-cluster_username = ""')
    change(file, "admin-refresh_interval = 2000", "admin-refresh_interval = 3000")
    assert applied(lab, file) == "done"

    lab.sql("SET mysql-threads = 3", "SET admin-cluster_username = ''", "SET mysql-shun_on_failures = 9")
    succeeded(lab, "save", "all", "--yes")
    assert "mysql-threads = 3 takes effect at the next restart" in succeeded(lab, "diff").stderr
    succeeded(lab, "load", "all", "--yes")
    succeeded(lab, "set", "admin-refresh_interval", "4000", "--yes", "--save")
    lab.proxy.restart()
    values = f"SELECT variable_value FROM runtime_global_variables WHERE variable_name IN {names} ORDER BY 1"
    assert lab.sql(values) == [("",), ("3",)]

    running = dict(lab.sql("SELECT * FROM runtime_global_variables"))
    kept = {name: value for name, value in running.items() if is_ignored(name, "")}
    modules = {name.partition("-")[0].upper() for name in kept}
    lab.sql(*(f"SET {name} = ''" for name in kept), *(f"LOAD {module} VARIABLES TO RUNTIME" for module in modules))
    assert kept.items() <= set(lab.sql("SELECT * FROM runtime_global_variables"))
