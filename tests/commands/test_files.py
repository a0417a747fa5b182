"""`export` and `apply` as commands. tests/actions/test_files.py has the details, on the sandbox."""

import json

import pytest

from tests.commands.switching import assert_unharmed
from tests.lab import PASSWORDS, READER


def succeeded(lab, *arguments):
    result = lab.run(*arguments)
    assert result.returncode == 0, result.stderr
    assert not any(password in result.stdout + result.stderr for password in PASSWORDS)
    return result


def applied(lab, file, *options):
    return json.loads(succeeded(lab, "apply", file, "--yes", "--format", "json", *options).stdout)["status"]


def change(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


@pytest.mark.parametrize("lab", ["sandbox"], indirect=True)
def test_a_mistake_exits_with_2_and_a_difference_is_applied(lab, tmp_path):
    file = tmp_path / "proxysql.toml"
    assert "3 servers, 1 user, 3 rules" in succeeded(lab, "export", file, "--no-secrets").stdout
    change(file, "weight = 800", "weight = 'high'")
    line = file.read_text().splitlines().index("weight = 'high'") + 1
    refused = lab.run("apply", file, "--yes")
    assert refused.returncode == 2 and f"{file}:{line}: weight must be a whole number" in refused.stderr
    change(file, "'high'", "700")
    assert applied(lab, file) == "done"
    assert lab.sql("SELECT min(weight) FROM runtime_mysql_servers") == [("700",)]


def test_a_fresh_proxy_serves_the_same_traffic_as_the_exported_one(real_lab, tmp_path):
    lab, file, again = real_lab, tmp_path / "proxysql.toml", tmp_path / "again.toml"
    layout = lab.proxy.layout()
    succeeded(lab, "export", file)
    lab.empty()
    assert applied(lab, file, "--save") == "done"
    assert applied(lab, file, "--save", "--prune") == "unchanged"
    succeeded(lab, "diff", "--exit-code")
    assert lab.proxy.layout() == layout
    lab.proxy.restart()
    lab.wait_until(lambda: lab.proxy.layout() == layout)
    reads = f"SELECT 1 FROM stats_mysql_connection_pool WHERE hostgroup = {READER} AND Queries > 20"
    with lab.traffic() as traffic:
        lab.wait_until(lambda: lab.sql(reads))
    assert (traffic.result.failed_writes, traffic.result.failed_reads, traffic.result.writers) == ([], [], ["db1"])
    succeeded(lab, "export", again)
    assert again.read_text() == file.read_text()


@pytest.mark.lab(interval_ms=2000)
@pytest.mark.parametrize("rule_id", [50, -1])
def test_a_new_writer_with_new_rules_and_variables_fails_no_transaction(real_lab, tmp_path, rule_id):
    """Rule -1 has an id that the switch borrows, and the insert id timeout is a variable that it borrows."""
    lab, file = real_lab, tmp_path / "proxysql.toml"
    lab.add_proxy()
    succeeded(lab, "export", file)
    change(file, "weight = 900", "weight = 2000")
    change(file, "multiplex_timeout_ms = 1000", "multiplex_timeout_ms = 1100")
    change(file, "healthcheck_interval = 2000", "healthcheck_interval = 1500")
    rule = f'[[mysql_query_rules]]\nrule_id = {rule_id}\nactive = 1\nmatch_digest = "^SHOW"\ntimeout = 900\n'
    # The nodes have no such account, and a hash is not tried on them.
    user = f'[[mysql_users]]\nusername = "new"\npassword = "*{"A" * 40}"\ndefault_hostgroup = 100\n'
    change(file, "[variables]", f"{rule}{user}[variables]")
    with lab.traffic() as traffic:
        assert applied(lab, file) == "done"
        assert applied(lab, file, "--prune") == "unchanged"
    assert_unharmed(lab, traffic.result, ["db1", "db2"])
    succeeded(lab, "undo", "--yes")
    assert [proxy.writers() for proxy in lab.proxies] == [[str(lab.nodes[0])]] * 2
    succeeded(lab, "diff", "--exit-code")
