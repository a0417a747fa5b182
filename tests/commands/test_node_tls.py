"""`setup`, `add` and `set` where a node, or an account on it, requires TLS."""

import json
from contextlib import closing, nullcontext

import pytest

from tests.lab import APP, MONITOR, WRITER, Client, Lab, Relay, wait_until
from tests.lab.proxy import proxysql_binary

SECRETS = {"PROXYDECK_MONITOR_PASSWORD": MONITOR.password, "PROXYDECK_APP_PASSWORD": APP.password}


@pytest.fixture(scope="module")
def proxied(mariadb):
    """A real ProxySQL if there is one, and else the sandbox."""
    with closing(Lab(mariadb.galera, proxysql_binary())) as lab:
        yield lab


@pytest.fixture
def lab(proxied, mariadb):
    proxied.empty()
    if proxied.real:
        # With no CA named, ProxySQL loads all of the system's for each connection, which has crashed it.
        proxied.sql(f"SET mysql-ssl_p2s_ca='{mariadb.ca}'", "LOAD MYSQL VARIABLES TO RUNTIME")
    yield proxied
    mariadb.sql("ALTER USER monitor, app REQUIRE NONE")


def act(lab, *arguments, code=0):
    result = lab.run(*arguments, "--format", "json", env=SECRETS)
    assert result.returncode == code, result.stderr
    return json.loads(result.stdout)


def setup(lab, node, *options, **expected):
    return act(lab, "setup", node, "--app-user", APP.user, *options, **expected)


def planned_tls(plan):
    return any("use_ssl=1" in note for note in plan["notes"])


@pytest.mark.parametrize("demand", ["node", "monitor", "app", "operator", "nobody"])
def test_setup_gives_the_rows_tls_when_something_requires_it(lab, mariadb, demand):
    if demand in ("monitor", "app"):
        mariadb.sql(f"ALTER USER {demand} REQUIRE SSL")
    options = ["--node-ssl-mode", "REQUIRED"] if demand == "operator" else []
    wanted = demand != "nobody"
    with mariadb.requiring_tls() if demand == "node" else nullcontext():
        plan = setup(lab, mariadb, "--dry-run", *options)
        assert (planned_tls(plan), plan["guards"]) == (wanted, [])
        if not lab.real:
            # The sandbox's monitor has no TLS, so it could not check this node.
            return
        act(lab, "set", "mysql-monitor_galera_healthcheck_interval", "500", "--yes")
        assert setup(lab, mariadb, "--yes", *options)["writers"] == [str(mariadb)]
        assert lab.sql("SELECT DISTINCT use_ssl FROM runtime_mysql_servers") == [(str(int(wanted)),)]
        with Client(lab.proxy.client_address, APP, "app") as client:
            assert client.sql("SELECT whoami()") == [("db1",)]


def test_a_row_without_tls_is_not_passed_by_a_login_that_needs_it(lab, mariadb):
    lab.proxy.configure([mariadb.galera[0]], weights=(1000,), reader_mode=1)
    login = mariadb.account("IDENTIFIED BY {} REQUIRE SSL")
    monitor = ("set", "mysql-monitor_username", login.user, f"--monitor-password={login.password}", "--dry-run")
    app = ("setup", mariadb, "--app-user", login.user, f"--app-password={login.password}", "--dry-run")
    for command, name in ((monitor, "monitor-login"), (app, "app-login")):
        [guard] = act(lab, *command, code=3)["guards"]
        assert guard["name"] == name and "use_ssl" in guard["message"]
    assert "which was not tried" in " ".join(act(lab, *monitor, "--node-ssl-mode", "REQUIRED")["notes"])
    lab.sql("UPDATE mysql_servers SET use_ssl=1", "LOAD MYSQL SERVERS TO RUNTIME")
    wait_until(lambda: lab.proxy.online(WRITER))
    assert act(lab, *monitor)["guards"] == []


def test_a_trial_never_goes_without_tls_against_the_operators_mode(lab, mariadb):
    with Relay(mariadb.address) as relay:
        setup(lab, relay.address, "--dry-run", "--node-ssl-mode", "REQUIRED")
        assert relay.sent and MONITOR.user.encode() not in relay.sent
        setup(lab, relay.address, "--dry-run")
        assert MONITOR.user.encode() in relay.sent
