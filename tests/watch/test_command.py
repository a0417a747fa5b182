"""The installed `watch`, on real nodes."""

import json
import signal
import socket
import urllib.request

import pytest

from proxydeck.errors import DeckError
from tests.lab import PASSWORDS, run, wait_until
from tests.recording.helpers import invoke
from tests.watch.test_monitoring import promtool, value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def scrape(port):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as page:
        return page.read().decode()


def read_until(process, words):
    lines = []
    while not (lines and words in lines[-1]):
        lines.append(process.stdout.readline())
        assert lines[-1], "".join(lines) + process.stderr.read()
    return "".join(lines)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--keep", "soon"], "--keep takes"),
        (["--listen", ":9642"], "0.0.0.0:9642"),
        (["--listen", "localhost"], "a host and a port"),
        (["--interval", "nan"], "--interval"),
        (["--on-change", " "], "is empty"),
        (["--failback"], "goes with --guard"),
        (["--guard"], "Add --yes"),
        (["--guard", "--yes", "--read-only"], "read-only"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(home, arguments, complaint):
    with pytest.raises(DeckError, match=complaint):
        invoke("watch", "--socket", home / "absent.sock", "--no-defaults", *arguments)
    assert list(home.iterdir()) == []


def test_replay_says_so_if_nothing_was_kept(home):
    with pytest.raises(DeckError, match="has kept nothing for"):
        invoke("replay", "--socket", home / "absent.sock", "--no-defaults")


def test_a_writer_dies_while_no_console_is_open(lab, home, tmp_path):
    (db1, db2, _), port, events = lab.nodes, free_port(), tmp_path / "events"
    hook = f"env > {tmp_path}/environment; cat >> {events}"
    options = ["--interval", 0.5, "--alert-after", 4, "--listen", port, "--on-change", hook, "--guard", "--yes"]
    watch = lab.spawn("watch", *options)
    said = read_until(watch, "watching")
    wait_until(lambda: "node_role" in scrape(port))
    assert value(scrape(port), "switch_readiness", outlook="blocked") == 0
    assert lab.run("watch").returncode == 3

    db1.stop()
    wait_until(lambda: events.exists() and events.read_text())
    [opened] = map(json.loads, events.read_text().splitlines())
    assert (opened["event"], opened["condition"], opened["writers"]) == ("opened", "degraded", [str(db2)])
    assert (opened["proxy"], opened["writer_hostgroup"]) == (str(lab.proxy), 100) and "db1" in opened["cause"]
    text = scrape(port)
    assert value(text, "writer_changes_total", kind="failover") == 1
    promtool("check", "metrics", text=text)

    db1.start()
    said += read_until(watch, "alert cleared")
    watch.send_signal(signal.SIGTERM)
    said += "".join(watch.communicate(timeout=30))
    assert watch.returncode == 0 and lab.writers() == [str(db2)]
    assert [json.loads(line)["event"] for line in events.read_text().splitlines()] == ["opened", "cleared"]

    lab.proxy.restart()
    changes = json.loads(lab.run("log", "--changes", "--format", "json").stdout)["changes"]
    assert any(each["kind"] == "writer" and each["what"].endswith(f"-> {db2}") for each in changes)
    written = [said, *(path.read_text() for path in (events, tmp_path / "environment", *home.rglob("*.changes")))]
    assert [password for password in PASSWORDS if password in "".join(written)] == []


def test_a_colleagues_promotion_is_told_with_the_person_and_the_reason(lab, tmp_path):
    watch = lab.spawn("watch", "--interval", 0.5, "--alert-after", 1)
    read_until(watch, "watching")
    colleague = {"SUDO_USER": "alice", "XDG_STATE_HOME": str(tmp_path / "alice")}
    assert lab.run("promote", "db2", "--yes", "--reason", "new disk", env=colleague).returncode == 0
    alert = read_until(watch, "alert changed").splitlines()[-1]
    watch.send_signal(signal.SIGTERM)
    watch.communicate(timeout=30)
    # If a reading fell into the pause, the log has two lines: one for the old writer, and one for the new.
    logged = [line for line in lab.run("log", "--changes").stdout.splitlines() if "  writer " in line]
    assert f"-> {lab.nodes[1]}" in logged[-1]
    for line in (alert, *logged):
        assert f"`promote {lab.nodes[1]}` by alice" in line and '"new disk"' in line


def test_a_proxy_that_is_down_is_a_result_for_monitoring(home):
    where = ["--socket", home / "absent.sock", "--no-defaults"]
    nagios, prometheus = (run("status", *where, "--format", form) for form in ("nagios", "prometheus"))
    assert nagios.returncode == 2 and nagios.stdout.startswith("PROXYDECK CRITICAL - ")
    assert (prometheus.returncode, value(prometheus.stdout, "proxy_up")) == (0, 0)
