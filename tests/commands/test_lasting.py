"""What the commands change is still there after a real restart of the proxy."""

import json
import time

import pytest

from tests.commands.switching import in_pause, keep_the_pause_open
from tests.lab import APP
from tests.lab.config import load_and_save


def act(lab, *arguments, **more):
    result = lab.run(*arguments, "--yes", "--format", "json", **more)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_actions_last_and_neither_a_trial_nor_a_colleagues_edit_does(real_lab):
    lab, (db1, db2, db3) = real_lab, real_lab.nodes
    second = lab.add_proxy()
    lab.sql("SET mysql-max_connections=777", "LOAD MYSQL VARIABLES TO RUNTIME")
    password = {"PROXYDECK_APP_PASSWORD": "it's \\ new"}
    for command in (
        ["drain", str(db1)],
        ["set", "mysql-long_query_time", "1234"],
        ["rule", "add", "--match-digest", "^DO 1", "--error-msg", "no"],
        ["undo"],
        ["user", "add", "gone", "--override", "app-login"],
        ["undo"],
        ["user", "password", APP.user, "--override", "app-login"],
    ):
        assert act(lab, *command, env=password)["saved"] is True, command
    assert act(lab, "reweight", str(db3), "5", "--no-save")["saved"] is False

    for proxy in (lab.proxy, second):
        proxy.restart()
        lab.wait_until(lambda: proxy.writers() == [str(db2)])  # noqa: B023
        assert proxy.sql("SELECT weight FROM mysql_servers ORDER BY hostname") == [("0",), ("900",), ("800",)]
        assert proxy.sql("SELECT 1 FROM mysql_query_rules WHERE error_msg = 'no'") == []
        assert proxy.sql("SELECT username, password FROM mysql_users") == [(APP.user, "it's \\ new")]
        variables = dict(proxy.sql("SELECT * FROM runtime_global_variables"))
        assert variables["mysql-long_query_time"] == "1234" and variables["mysql-max_connections"] != "777"
    assert act(lab, "undrain", str(db1))["saved"] is True
    assert (str(db1.host), "1000") in lab.sql("SELECT hostname, weight FROM disk.mysql_servers")


def stored(proxy, layer="disk."):
    present = "status <> 'OFFLINE_HARD'"
    return proxy.sql(f"SELECT hostgroup_id, hostname, weight FROM {layer}mysql_servers WHERE {present} ORDER BY 1, 2")


def in_sync(lab):
    """Whether the members have loaded the same servers, so that none will copy them from another."""
    checksum = "SELECT checksum FROM runtime_checksums_values WHERE name = 'mysql_servers_v2'"
    return len({proxy.sql(checksum)[0] for proxy in lab.proxies}) == 1


@pytest.mark.lab(interval_ms=2000)
def test_a_member_that_restarts_during_an_action_keeps_its_configured_rows(real_lab):
    lab = real_lab
    second = lab.add_proxy(clustered=True)
    before, let_go = stored(second), keep_the_pause_open(lab)
    console = lab.spawn("promote", "db2", "--yes", "--format", "json")
    lab.wait_until(lambda: all(map(in_pause, lab.proxies)), what="the pause")
    second.kill()
    second.start()
    let_go()
    assert json.loads(console.communicate(timeout=60)[0])["status"] == "rolled back"
    assert in_sync(lab)
    assert stored(second) == stored(second, "") == before


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_member_that_restarts_later_stores_what_it_would_after_the_same_change_by_hand(real_lab, by_hand):
    """Whenever a member copies another's servers, ProxySQL stores them as they are at runtime, a row for each role."""
    lab, (db1, db2, _) = real_lab, real_lab.nodes
    second = lab.add_proxy(clustered=True)
    if by_hand:
        # ProxySQL syncs no change that is loaded in the same second as the one before it.
        loaded = max(int(each.sql("SELECT MAX(epoch) FROM runtime_checksums_values")[0][0]) for each in lab.proxies)
        lab.wait_until(lambda: time.time() > loaded + 1)
        lab.sql(f"UPDATE mysql_servers SET weight = 0 WHERE hostname = '{db1.host}'", *load_and_save(["MYSQL SERVERS"]))
    else:
        act(lab, "drain", str(db1))
    lab.wait_until(lambda: lab.proxy.writers() == [str(db2)] and in_sync(lab))
    second.restart()
    lab.wait_until(lambda: in_sync(lab) and stored(second) == stored(lab.proxy, "runtime_"))
    lab.wait_until(lambda: second.writers() == [str(db2)])
    if not by_hand:
        assert act(lab, "undo")["saved"] is True
        assert [proxy.writers() for proxy in lab.proxies] == [[str(db1)]] * 2
        assert {weight for _, host, weight in stored(second) if host == db1.host} == {"1000"}
