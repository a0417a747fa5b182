"""What the commands change is still there after a real restart of the proxy."""

import json

from tests.lab import APP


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
