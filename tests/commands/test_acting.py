"""The acting subcommands, as a script and as a person at a terminal use them."""

import json
import os
import pty
import subprocess

import pytest

from proxydeck.model.quoting import literal
from tests.lab import PASSWORDS
from tests.lab.lab import COMMAND

COMMENT = 'it\'s "x" [bold]\\ \x1b[31m\n \udcff stats_mysql_query_digest_reset '


def act(lab, *args, code=0):
    result = lab.run(*args, "--format", "json")
    assert result.returncode == code, result.stderr
    assert "\x1b" not in result.stdout + result.stderr and "Traceback" not in result.stderr
    return json.loads(result.stdout)


def tables(lab):
    names = ("mysql_servers", "runtime_mysql_servers", "disk.mysql_servers")
    return [sorted(lab.sql(f"SELECT * FROM {name}")) for name in names]


@pytest.mark.lab(reader_mode=1)
def test_every_verb_in_turn_with_a_hostile_comment(lab, home):
    db1, db2, db3 = map(str, lab.nodes)
    lab.sql(f"UPDATE mysql_servers SET comment={literal(COMMENT)}")
    for args, writer in [
        (["load", "servers"], db1),
        (["promote", "db3", "--expect-writer", "db1"], db3),
        (["drain", "db3"], db1),
        (["undrain", "db3"], db1),
        (["reject", "db1", "--kill"], db3),
        (["accept", "db1"], db3),
        (["reweight", "db2", "5000", "--save", "--reason", "a 'test'"], db2),
    ]:
        result = act(lab, *args, "--yes")
        assert (result["changed"], result["predicted_writers"], result["writers"]) == (True, [writer], [writer]), args
        assert lab.writers() == [writer]
    assert act(lab, "reweight", "db2", "5000", "--yes")["changed"] is False

    expected = COMMENT.encode(errors="surrogateescape").hex().upper()
    for table in ("mysql_servers", "runtime_mysql_servers", "disk.mysql_servers"):
        assert lab.sql(f"SELECT DISTINCT hex(comment) FROM {table}") == [(expected,)]
    shown = lab.run("hostgroups").stdout
    assert r"[bold]\ \x1b[31m\n \xff" in shown and "\x1b" not in shown
    entries = json.loads(lab.run("history", "--format", "json").stdout)["entries"]
    assert [(e["action"].split()[0], e["status"], e["reason"]) for e in entries[-2:]] == [
        ("accept", "done", ""),
        ("reweight", "done", "a 'test'"),
    ]
    journal = "".join(path.read_text() for path in home.rglob("*.jsonl"))
    assert not any(password in journal for password in PASSWORDS)


def test_bad_input_and_refusals_change_nothing(lab):
    before = tables(lab)
    cases = [
        (["promote", "db1' OR '1'='1", "--yes"], 2, "The nodes are"),
        (["reweight", "db1", "10000001", "--yes"], 2, "0 to 10000000"),
        (["reweight", "db1", "-5", "--yes"], 2, "0 to 10000000"),
        (["promote", "db2", "--yes", "--override", "everything"], 2, "no guard"),
        (["promote", "db2", "--yes", "--timeout", "nan"], 2, "--timeout"),
        (["promote", "db2"], 3, "--yes"),
        (["promote", "db2", "--yes", "--read-only", "--override", "read-only"], 3, "read-only"),
        (["promote", "db2", "--dry-run", "--expect-writer", "db3"], 3, "expect-writer"),
        (["promote", "db2", "--dry-run"], 0, ""),
    ]
    for process, (args, code, cause) in [(lab.spawn(*case[0]), case) for case in cases]:
        _, errors = process.communicate()
        assert (process.returncode, cause in errors, "Traceback" in errors) == (code, True, False), args
    assert tables(lab) == before


def test_at_a_terminal_a_switch_takes_the_nodes_name(lab):
    for answer, code, writer in (("y", 3, 0), ("db2", 0, 1)):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, f"{answer}\n".encode())
        env = {**os.environ, **lab.env}
        result = subprocess.run([COMMAND, "promote", "db2"], stdin=terminal, env=env, capture_output=True, text=True)
        os.close(keyboard)
        os.close(terminal)
        assert "LOAD MYSQL SERVERS TO RUNTIME" in result.stderr and "Type db2 to go ahead" in result.stderr
        assert (result.returncode, lab.writers()) == (code, [str(lab.nodes[writer])])


def test_wait(lab):
    waiting = [lab.spawn("wait", node, "--until", goal) for node, goal in (("db1", "drained"), ("db2", "writer"))]
    assert all(process.stderr.readline().startswith("Waiting: it is ") for process in waiting)
    act(lab, "drain", "db1", "--yes")
    assert [process.wait() for process in waiting] == [0, 0]
    assert act(lab, "wait", "db1", "--until", "synced")["reached"] is True
    assert "drained" in act(lab, "wait", "db1", "--until", "serving", "--timeout", "0", code=1)["reason"]


def test_guard_prevents_a_failback_and_stops_on_sigterm(lab):
    db1, db2, _ = lab.nodes
    assert lab.run("guard").returncode == 3
    guard = lab.spawn("guard", "--yes")
    assert "watching" in guard.stdout.readline()
    db1.sql("SET GLOBAL wsrep_desync=ON")
    assert "Done" in next(line for line in guard.stdout if f"lower {db1}" in line)
    db1.sql("SET GLOBAL wsrep_desync=OFF")
    assert lab.run("wait", "db1", "--until", "serving").returncode == 0
    guard.terminate()
    assert (guard.wait(), lab.writers()) == (0, [str(db2)])
