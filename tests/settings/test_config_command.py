import json

import pytest

from tests.lab import run
from tests.settings.helpers import sample


@pytest.fixture(autouse=True)
def profiles(config):
    config.write_text(sample("config-v1.toml"))
    config.chmod(0o644)


def test_json_has_values_origins_and_warnings(config):
    done = run("config", "--no-defaults", "--profile", "prod", "--format", "json", env={"PROXYDECK_USER": "weaker"})
    document = json.loads(done.stdout)
    rows = {row["name"]: (row["value"], row["origin"]) for row in document["settings"]}
    assert (done.returncode, document["file"]) == (0, str(config))
    assert rows["proxies"] == (["px1.example:6032", "px2.example:16032", "[2001:db8::5]:6032"], f"{config}:16")
    assert rows["user"] == ("ops", f"{config}:17")
    assert rows["password"] == ("(printed by echo)", f"{config}:18")
    assert rows["node_password"] == ("********", f"{config}:20")
    assert rows["node_ssl_mode"] == ("REQUIRED", "as for the proxy")
    assert rows["node_map"][0] == {"db1:3306": "127.0.0.1:13306", "db2:3306": "127.0.0.1:13307"}
    assert rows["silence"] == (["first-code", "second-code"], f"{config}:4, {config}:28")
    assert rows["ssl_ca"] == (None, "default")
    assert "every user can read it" in document["warnings"][0]
    assert "secret" not in done.stdout + done.stderr


def test_table_asks_for_nothing_and_runs_nothing(tmp_path):
    ran = tmp_path / "ran"
    done = run("config", "--no-defaults", "--password-command", f"touch {ran}", "--node-user", "n", "--node-password")
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert done.returncode == 0
    assert "node_password (asked at the terminal) --node-password" in lines
    assert "connect_timeout 3 default" in lines
    assert "Warning: " in done.stderr
    assert not ran.exists()


def test_settings_that_cannot_work_are_shown_and_exit_2():
    done = run("config", "--no-defaults", "--ssl-mode", "VERIFY_CA", "-pmy-secret", "--format", "tsv")
    assert done.returncode == 2
    assert "password\t********\t--password\n" in done.stdout
    assert "Add --ssl-ca" in done.stderr
    assert "secret" not in done.stdout + done.stderr


def test_misspelt_password_option_is_not_repeated():
    done = run("reweight", "db1", "5", "--pasword=my-secret")
    assert done.returncode == 2
    assert "not understood" in done.stderr
    assert "my-secret" not in done.stdout + done.stderr
