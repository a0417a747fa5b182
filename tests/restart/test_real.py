"""The installed command on real nodes. `test_under_traffic.py` has a whole rolling restart."""

import json
import os
import signal

import pytest

from tests.commands.switching import act, assert_unharmed
from tests.lab import DBA, PASSWORDS, Client


def guards(lab, *nodes):
    result = lab.run("restart", *nodes, "--command", "false", "--dry-run", "--format", "json")
    document = json.loads(result.stdout)
    assert (result.returncode, document["would_change"]) == ((3, False) if document["guards"] else (0, True))
    return {guard["name"] for guard in document["guards"]}


def test_votes_and_backups_are_read_from_the_nodes(real_lab):
    db1, db2, _ = real_lab.nodes
    assert guards(real_lab) == set()
    try:
        db1.set_votes(2)
        real_lab.wait_until(lambda: db1.status()["wsrep_cluster_weight"] == "4")
        assert (guards(real_lab), guards(real_lab, "db2")) == ({"quorum"}, set())
    finally:
        db1.set_votes(1)
    real_lab.wait_until(lambda: db1.status()["wsrep_cluster_weight"] == "3")
    db2.sql("SET wsrep_on = OFF", "INSTALL SONAME 'metadata_lock_info'")
    try:
        for statement in ("BACKUP STAGE START", "FLUSH TABLES WITH READ LOCK", "SET GLOBAL wsrep_desync = ON"):
            with Client(db2.address, DBA) as backup:
                backup.sql(statement)
                assert "backup-running" in guards(real_lab, "db3"), statement
    finally:
        db2.sql("SET wsrep_on = OFF", "UNINSTALL SONAME 'metadata_lock_info'")


def test_nothing_runs_without_confirmation_or_when_read_only(real_lab, tmp_path):
    for flags in ([], ["--yes", "--read-only"]):
        assert real_lab.run("restart", "--command", f": > {tmp_path}/ran", *flags).returncode == 3
    assert not (tmp_path / "ran").exists()


def test_a_command_that_restarts_nothing_stops_the_run_and_sees_no_password(real_lab):
    arguments = ("restart", "--command", "env", "--stop-timeout", "2", "--yes", "--format", "json")
    result = real_lab.run(*arguments, env={"MYSQL_PWD": "unused-secret", "COPY": DBA.password})
    document = json.loads(result.stdout)
    assert (result.returncode, document["stopped_at"], document["restarted"]) == (5, str(real_lab.nodes[2]), [])
    assert "PROXYDECK_NODE_NAME=db3\n" in result.stderr
    assert [word for word in (*PASSWORDS, "unused-secret") if f"={word}\n" in result.stderr] == []


@pytest.mark.timeout(300)
@pytest.mark.lab(interval_ms=1000)
def test_repeats_after_ctrl_c_and_sigkill_restart_the_node_once(real_lab, tmp_path):
    db3, log, fifo = real_lab.nodes[2], tmp_path / "log", tmp_path / "fifo"
    log.touch()
    os.mkfifo(fifo)
    arguments = ("restart", "db3", "--command", f"echo ran >> {log}; read -r done < {fifo}")
    other_account = {"XDG_STATE_HOME": str(tmp_path)}

    def start(runs):
        process = real_lab.spawn(*arguments, "--yes")
        real_lab.wait_until(lambda: log.read_text().count("ran") == runs)
        return process

    with real_lab.traffic() as traffic:
        interrupted = start(1)
        assert [guard["name"] for guard in act(real_lab, *arguments, code=3, env=other_account)["guards"]] == [
            "claimed"
        ]
        interrupted.send_signal(signal.SIGINT)
        assert interrupted.wait(30) == 5
        killed = start(2)
        killed.kill()
        killed.wait()
        repeat = real_lab.spawn(*arguments, "--yes")
        assert any("the last run's command is process" in line for line in repeat.stderr)
        db3.stop()
        db3.start(wait=False)
        fifo.write_text("\n")
        output = repeat.communicate(timeout=120)
        assert (repeat.returncode, log.read_text()) == (0, "ran\nran\n"), output
    assert real_lab.run("status", "--check").returncode == 0
    assert_unharmed(real_lab, traffic.result, ["db1"])
