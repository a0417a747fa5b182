"""`sessions`, `kill` and `rules`, with real clients."""

import json

import pytest

from tests.lab import STATS, SqlError


def listed(lab, *arguments, **options):
    result = lab.run(*arguments, "--format", "json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_session_is_found_and_ended(real_lab, tmp_path):
    lab, idle, busy = real_lab, real_lab.client(), real_lab.client()
    idle.sql("SELECT 1")
    busy.sql("BEGIN", "INSERT INTO ledger VALUES (-5, 'never')")
    first = listed(lab, "sessions", "--limit", 1)
    [session] = first["sessions"]
    assert (first["total"], session["node"], session["role"]) == (2, str(lab.nodes[0]), "writer")
    assert lab.run("sessions", "--limit", 1).stderr.startswith("1 of 2 sessions.\n")
    assert listed(lab, "sessions", "--client-user", "o'ther")["sessions"] == []
    assert lab.run("snapshot", tmp_path / "now.rec").returncode == 0
    stats = {"env": {"PROXYDECK_USER": STATS.user, "PROXYDECK_PASSWORD": STATS.password, "PROXYDECK_HOST": None}}
    for found in (
        listed(lab, "sessions", "--node", "db1"),
        listed(lab, "sessions", "--node", "db1", "--from", tmp_path / "now.rec"),
        listed(lab, "sessions", "--node", lab.nodes[0], "-S", lab.proxy.socket, **stats),
    ):
        assert ([each["id"] for each in found["sessions"]], found["total"]) == ([session["id"]], 1)

    assert lab.run("kill", session["id"]).returncode == 3
    assert listed(lab, "kill", session["id"], "--client", session["client"], "--yes")["changed"]
    with pytest.raises(SqlError):
        busy.sql("COMMIT")
    assert (-5 in lab.ledger(), idle.sql("SELECT 1")) == (False, [("1",)])


def test_rules_digests_and_errors(real_lab, tmp_path):
    lab, client = real_lab, real_lab.client()
    client.sql("SELECT n FROM hot", "SELECT n FROM hot", "SELECT n FROM hot FOR UPDATE")
    with pytest.raises(SqlError):
        client.sql("SELECT * FROM absent")
    lab.wait_until(lambda: lab.sql("SELECT hits FROM stats_mysql_query_rules") == [("0",), ("1",), ("3",)])
    rules = listed(lab, "rules")["rules"]
    assert [(r["id"], r["hits"], r["role"], len(r["nodes"])) for r in rules] == [
        (0, 0, None, 0),
        (1, 1, "writer", 1),
        (2, 3, "reader", 2),
    ]
    found = listed(lab, "rules", "--digests", "--errors")
    assert ("reader", 2, "SELECT n FROM hot") in [(d["role"], d["times"], d["text"]) for d in found["digests"]]
    assert [(error["role"], error["errno"]) for error in found["errors"]] == [("reader", 1146)]
    assert lab.run("snapshot", tmp_path / "now.rec").returncode == 0
    recorded = lab.run("rules", "--from", tmp_path / "now.rec", "--format", "tsv").stdout
    assert recorded.splitlines()[3].split("\t")[:4] == ["2", "3", "101", "reader"]
