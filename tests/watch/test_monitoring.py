"""`status` for Nagios and Prometheus, and the metrics of `watch`."""

import os
import re
import shutil
import subprocess

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from proxydeck.recording import demos
from proxydeck.watch import metrics
from proxydeck.watch.exporter import Exporter
from tests.lab import run
from tests.lab.host import ROOT
from tests.recording.helpers import invoke

LOAD = "LOAD MYSQL SERVERS TO RUNTIME"
PLUGIN_LINE = r"PROXYDECK (\w+) - [^|\n]+ \|( \w+=[0-9.]+s?;;;0(;[0-9]+)?)+\n"


def parsed(text):
    families = text_string_to_metric_families(text)
    return [(sample.name, sample.labels, sample.value) for family in families for sample in family.samples]


def value(text, name, **labels):
    [found] = [v for n, own, v in parsed(text) if n == f"proxydeck_{name}" and labels.items() <= own.items()]
    return found


def promtool(*arguments, text=""):
    if not shutil.which("promtool"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs promtool")
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def status(capsys):
    def ask(recording, form, *more):
        code = invoke("status", "--from", recording, "--format", form, *more)
        return code, capsys.readouterr().out

    return ask


async def test_nagios_gets_one_line_and_its_own_exit_codes(night, status):
    night.sim.sql("UPDATE mysql_galera_hostgroups SET comment = 'a|b' || char(10) || 'c'", LOAD)
    answers = []
    for dying in ([], [2], [0, 1]):
        for node in dying:
            night.sim.nodes[node].kill()
        await night.passes(25)
        code, line = status(night.folder, "nagios")
        answers.append((code, re.fullmatch(PLUGIN_LINE, line)[1], re.search("serving_100=(.)", line)[1]))
    assert answers == [(0, "OK", "3"), (1, "WARNING", "2"), (2, "CRITICAL", "0")]


async def test_a_nagios_warning_names_the_node_and_the_writer(night, status):
    night.sim.pin(night.sim.nodes[1])
    await night.passes(10)
    code, line = status(night.folder, "nagios")
    assert code == 1 and "db2 is not the writer, but 1 session can write there." in line
    await night.kill(2, 25)
    assert "is offline (no reply). The writer is db1:3306." in status(night.folder, "nagios")[1]


async def test_a_drained_node_is_no_warning_unless_something_else_is_wrong(night, status):
    night.sim.sql("UPDATE mysql_servers SET weight = 0 WHERE hostname = 'db3'", LOAD)
    await night.passes(10)
    code, line = status(night.folder, "nagios")
    assert code == 0 and "DEGRADED, 2 of 3 nodes serving, writer db1:3306. Drained for maintenance: db3." in line
    assert status(night.folder, "json", "--check")[0] == 1
    night.sim.pin(night.sim.nodes[1])
    await night.passes(10)
    code, line = status(night.folder, "nagios")
    assert code == 1 and "db2 is not the writer" in line and "maintenance" not in line


@pytest.mark.parametrize("mistake", [["--no-such-option"], ["--from", "no-such-file"]])
def test_for_nagios_a_mistake_is_unknown(mistake):
    done = run("status", "--format", "nagios", *mistake)
    assert done.returncode == 3 and re.fullmatch("PROXYDECK UNKNOWN - .*no-such.*\n", done.stdout)


def test_a_stall_is_critical(status):
    code, line = status(demos.open_demo("locks").path, "nagios", "--at", "30s")
    assert code == 2 and "STALLED" in line


async def test_status_and_watch_give_the_same_valid_metrics(night, status):
    night.sim.sql("""UPDATE mysql_galera_hostgroups SET comment = 'sh"op\\é' || char(10)""", LOAD)
    exporter = Exporter(night.history, frozenset(), list)
    night.duties.append(exporter)
    await night.passes(10)
    await night.kill(0, 40)
    served, (code, printed) = generate_latest(exporter).decode(), status(night.folder, "prometheus")
    assert code == 0 and status(night.folder, "prometheus", "--check")[0] == 1
    for text in (served, printed):
        assert value(text, "node_role", node="db2:3306", role="writer") == 1
        assert value(text, "node_role", node="db1:3306", role="writer") == 0
        assert value(text, "cluster_condition", condition="degraded") == 1
        assert value(text, "findings", severity="warning") >= 1
        promtool("check", "metrics", text=text)
    in_watch, in_status = (
        {(name, *sorted(own.items())) for name, own, _ in parsed(each)} for each in (served, printed)
    )
    assert in_status < in_watch and {each[0] for each in in_watch - in_status} == {"proxydeck_writer_changes_total"}


async def test_changes_of_writer_are_counted_by_kind_and_a_dead_proxy_has_no_roles(night):
    exporter = Exporter(night.history, frozenset(), list)
    night.duties.append(exporter)
    await night.kill(0, 40)
    await night.revive(0, 20)
    text = generate_latest(exporter).decode()
    assert [value(text, "writer_changes_total", kind=kind) for kind in ("failover", "switch")] == [1, 1]
    night.sim.admin.kill()
    await night.passes(5)
    text = generate_latest(exporter).decode()
    assert value(text, "proxy_up") == 0 and "node_role" not in text


def test_the_manual_lists_every_metric_and_its_rules_fire_when_they_should():
    listed = re.findall(r"proxydeck_(\w+)", (ROOT / "docs/monitoring.md").read_text())
    assert set(listed) == set(metrics.HELP)
    rules = ROOT / "docs/examples/alert-rules.yml"
    assert set(re.findall(r"proxydeck_(\w+)", rules.read_text())) <= set(metrics.HELP)
    promtool("test", "rules", ROOT / "tests/watch/alert-rules.test.yml")
