"""`guard`, and faults in the middle of a switch, on a real ProxySQL. tests/actions has the finer cases."""

import json
import os
import signal

import pytest

from tests.commands.switching import act, assert_unharmed, in_pause, open_transaction
from tests.lab import config


def start_guard(lab, *options):
    guard = lab.spawn("guard", "--yes", *options)
    assert "watching" in guard.stdout.readline()
    return guard


def done(guard, what):
    return next(line for line in guard.stdout if what in line and "Done" in line)


def weights(lab, node):
    return {group: weight for group, address, _, weight in lab.proxy.layout() if address == str(node)}


@pytest.mark.lab(interval_ms=1000)
def test_a_crashed_writer_returns_without_a_second_interruption(real_lab):
    db1, db2, _ = real_lab.nodes
    guard = start_guard(real_lab)
    with real_lab.traffic():
        db1.kill()
        done(guard, f"lower {db1}")
    with real_lab.traffic() as traffic:
        db1.start()
        assert real_lab.run("wait", "db1", "--until", "serving").returncode == 0
    assert_unharmed(real_lab, traffic.result, ["db2"])
    assert real_lab.writers() == [str(db2)]


@pytest.mark.lab(interval_ms=1000)
def test_a_timed_failback_is_fenced(real_lab):
    db1 = real_lab.nodes[0]
    guard = start_guard(real_lab, "--failback", "--after", "2")
    db1.sql("SET GLOBAL wsrep_reject_queries=ALL")
    done(guard, f"lower {db1}")
    with real_lab.traffic() as traffic:
        db1.sql("SET GLOBAL wsrep_reject_queries=NONE")
        done(guard, f"fail back to {db1}")
    assert_unharmed(real_lab, traffic.result, ["db2", "db1"])
    assert real_lab.sql(f"SELECT weight, comment FROM mysql_servers WHERE hostname='{db1.host}'") == [("1000", "")]


@pytest.mark.lab(interval_ms=1000)
def test_two_guards_ride_out_a_restart_of_the_proxy(real_lab):
    db1, db2, _ = real_lab.nodes
    guards = [start_guard(real_lab, "--no-save") for _ in range(2)]
    db1.sql("SET GLOBAL wsrep_reject_queries=ALL")

    def lowered():
        entries = json.loads(real_lab.run("history", "--format", "json").stdout)["entries"]
        return sum(entry["status"] == "done" for entry in entries)

    real_lab.wait_until(lambda: lowered() == 1)
    # The new weight was not saved.
    real_lab.proxy.restart()
    real_lab.wait_until(lambda: lowered() == 2)
    db1.sql("SET GLOBAL wsrep_reject_queries=NONE")
    assert real_lab.run("wait", "db1", "--until", "serving").returncode == 0
    assert (real_lab.writers(), lowered(), [guard.poll() for guard in guards]) == ([str(db2)], 2, [None, None])


@pytest.mark.lab(interval_ms=1000, reader_mode=1)
def test_a_reader_weight_comes_back_after_a_trip_offline(real_lab):
    db1 = real_lab.nodes[0]
    act(real_lab, "reweight", "db1", "10", "--reads")
    guard = start_guard(real_lab, "--failback", "--after", "1")
    db1.sql("SET GLOBAL wsrep_reject_queries=ALL")
    done(guard, f"lower {db1}")
    db1.sql("SET GLOBAL wsrep_reject_queries=NONE")
    real_lab.wait_until(lambda: weights(real_lab, db1) == {config.WRITER: 1000, config.READER: 10})
    assert real_lab.writers() == [str(db1)]


@pytest.mark.lab(interval_ms=4000)
@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_proxy_that_fails_in_the_pause(real_lab, fault):
    first, second = real_lab.proxy, real_lab.add_proxy()
    long = open_transaction(real_lab)
    process = real_lab.spawn("promote", "db2", "--yes", "--format", "json", "--connect-timeout", "1", "--timeout", "6")
    real_lab.wait_until(lambda: in_pause(real_lab) and in_pause(second))
    getattr(second, fault)()
    long.sql("ROLLBACK")
    result = json.loads(process.communicate()[0])
    assert (process.returncode, result["status"]) == (5, "unfinished")
    assert result["proxies"][str(second)] == "no answer, state unknown"
    assert [result["proxies"][str(first)]] == [f"writer {writer}" for writer in first.writers()]

    second.start() if fault == "kill" else second.thaw()
    real_lab.wait_until(lambda: len(second.writers()) == 1)
    act(real_lab, "recover")
    assert first.layout() == second.layout()
    assert sorted(first.sql("SELECT * FROM mysql_servers")) == sorted(second.sql("SELECT * FROM mysql_servers"))
    assert real_lab.run("status", "--check").returncode == 0


def start_pause(lab):
    """`promote db2`, and the transaction that keeps its pause open."""
    long = open_transaction(lab)
    process = lab.spawn("promote", "db2", "--yes", "--format", "json")
    lab.wait_until(lambda: all(map(in_pause, lab.proxies)))
    return process, long


@pytest.mark.lab(interval_ms=2000)
def test_a_proxy_that_restarts_in_the_pause_ends_on_the_same_writer(real_lab):
    second = real_lab.add_proxy()
    process, long = start_pause(real_lab)
    second.restart()
    long.sql("ROLLBACK")
    result = json.loads(process.communicate()[0])
    assert (result["status"], "has restarted" in result["message"]) == ("rolled back", True), result["message"]
    assert real_lab.writers() == second.writers() == result["writers"]


@pytest.mark.lab(interval_ms=2000)
def test_a_console_that_wakes_after_a_colleague_has_acted_writes_nothing(real_lab, tmp_path):
    process, long = start_pause(real_lab)
    process.send_signal(signal.SIGSTOP)
    long.sql("ROLLBACK")
    for action in (["recover"], ["promote", "db3"], ["drain", "db1"]):
        act(real_lab, *action, env={"XDG_STATE_HOME": str(tmp_path)})
    before = real_lab.proxy.layout(), real_lab.sql("SELECT * FROM mysql_servers")
    process.send_signal(signal.SIGCONT)
    assert "lost its claim" in json.loads(process.communicate()[0])["message"]
    assert (real_lab.proxy.layout(), real_lab.sql("SELECT * FROM mysql_servers")) == before


@pytest.mark.lab(interval_ms=3000)
def test_ctrl_z_waits_until_the_pause_is_over(real_lab):
    process, long = start_pause(real_lab)
    process.send_signal(signal.SIGTSTP)
    long.sql("ROLLBACK")
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)
    assert not in_pause(real_lab) and len(real_lab.sql("SELECT * FROM mysql_servers")) == 3
    process.send_signal(signal.SIGCONT)
    assert process.wait() == 0


@pytest.mark.lab(interval_ms=1000)
def test_a_new_writer_that_refuses_the_application_is_switched_away_from(real_lab):
    db1, db2, _ = real_lab.nodes
    real_lab.sql(f"UPDATE mysql_servers SET max_connections=0 WHERE hostname='{db2.host}'")
    act(real_lab, "load", "servers")
    assert [guard["name"] for guard in act(real_lab, "promote", "db2", code=3)["guards"]] == ["target-full"]
    with real_lab.traffic() as traffic:
        result = act(real_lab, "promote", "db2", "--override", "target-full", code=5)
    assert (result["status"], result["writers"]) == ("rolled back", [str(db1)]), result["message"]
    assert_unharmed(real_lab, traffic.result, ["db1"])


@pytest.mark.lab(interval_ms=1000)
def test_a_satellite_is_named_by_a_guard_and_included_by_members(real_lab):
    core, satellite = real_lab.proxy, real_lab.add_proxy()
    for proxy in real_lab.proxies:
        proxy.sql(*config.members([core]))
    alone = {"PROXYDECK_HOST": core.host}
    real_lab.wait_until(lambda: len(core.sql("SELECT 1 FROM stats_proxysql_servers_clients_status")) >= 2)
    (guard,) = act(real_lab, "promote", "db2", code=3, env=alone)["guards"]
    assert guard["name"] == "unlisted-members" and str(satellite) in guard["message"]
    with real_lab.traffic() as traffic:
        result = act(real_lab, "promote", "db2", "--members", env=alone)
    assert set(result["proxies"]) == {str(core), str(satellite)}
    assert_unharmed(real_lab, traffic.result, ["db1", "db2"])
    assert not satellite.sql("SELECT 1 FROM disk.mysql_servers WHERE status = 'OFFLINE_SOFT'")
