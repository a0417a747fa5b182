"""`guard`, and a proxy that fails in a switch, on a real ProxySQL. tests/actions has the finer cases."""

import json

import pytest

from tests.commands.switching import act, assert_unharmed, in_hold, open_transaction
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
    guards = [start_guard(real_lab) for _ in range(2)]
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
    # The weights arrive with the hold, in which nobody is the writer.
    assert real_lab.wait_until(real_lab.writers) == [str(db1)]


@pytest.mark.lab(interval_ms=4000)
@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_proxy_that_fails_in_the_hold(real_lab, fault):
    first, second = real_lab.proxy, real_lab.add_proxy()
    long = open_transaction(real_lab)
    process = real_lab.spawn("promote", "db2", "--yes", "--format", "json", "--connect-timeout", "1")
    real_lab.wait_until(lambda: in_hold(real_lab) and in_hold(second))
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
