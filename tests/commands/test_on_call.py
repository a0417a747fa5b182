"""What somebody on call does about an outage, on real servers."""

import gzip
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from proxydeck.connect.live import LiveNetwork
from proxydeck.model.tables import catalog
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer
from tests.commands.test_outages import NO_NODE_LOGIN, checked, direct, finds, locks, running
from tests.lab import DBA, Client, SqlError, wait_until
from tests.lab.repeating import repeating


def done(lab, *arguments):
    result = lab.run(*arguments, "--yes")
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def as_json(lab, *arguments, **options):
    return json.loads(lab.run(*arguments, "--format", "json", **options).stdout)


def test_the_doctor_names_the_blocker_and_ending_it_ends_the_stall(real_lab):
    with real_lab.traffic() as traffic, direct(real_lab.nodes[0], "BEGIN", "SELECT * FROM hot FOR UPDATE") as session:
        finds(real_lab, "stalled", f"session {session} ")
        first = as_json(real_lab, "doctor")["findings"][0]
        assert (first["code"], first["severity"]) == ("lock-waits", "critical") and f"kill {session} " in first["fix"]
        assert "blocks 6 sessions" in done(real_lab, "kill", session, "--node", "db1")
        wait_until(lambda: checked(real_lab)[0] == 0)
    assert traffic.result.failed_writes == []


def test_a_replication_thread_that_waits_is_not_ended(lab):
    db1, db2, _ = lab.nodes
    with direct(db2, "LOCK TABLES hot WRITE"):
        db1.sql("UPDATE app.hot SET n = n + 1")
        applier = wait_until(
            lambda: [each for each in locks(lab) if each["user"] == "system user" and each["waits_for"]]
        )
        result = lab.run("kill", applier[0]["id"], "--node", "db2", "--yes", "--override", "system-thread")
        assert result.returncode == 3 and "system-thread" in result.stderr
    assert db2.synced()


def test_only_the_statement_is_ended_and_its_password_is_kept_nowhere(lab, home):
    with Client(lab.nodes[0].address, DBA, "app") as client, ThreadPoolExecutor() as pool:
        [(session,)] = client.sql("BEGIN", "SELECT * FROM hot", "SELECT CONNECTION_ID()")
        sleeping = pool.submit(client.sql, "SELECT SLEEP(15) AS password, 'pwrowan8264'")
        listed = wait_until(lambda: [each for each in locks(lab) if "SLEEP" in each["query"]])
        said = done(lab, "kill", session, "--node", "db1", "--query")
        sleeping.exception(timeout=5)
        assert client.sql("SELECT @@in_transaction") == [("1",)]
    journal = "".join(path.read_text() for path in home.rglob("*.jsonl"))
    assert "KILL QUERY" in journal and "pwrowan8264" not in f"{listed} {said} {journal}"


def test_bootstrap_after_lost_quorum(lab):
    db1, db2, db3 = lab.nodes
    db3.isolate()
    wait_until(
        lambda: db1.status().get("wsrep_cluster_size") == "2" and db3.status()["wsrep_cluster_status"] != "Primary"
    )
    assert "has-quorum" in lab.run("bootstrap", "db3", "--yes", "--override", "unseen-nodes").stderr
    db1.sql("INSERT INTO app.ledger (node) VALUES ('last')")
    ledger = lab.ledger(1)
    db1.kill()
    wait_until(lambda: checked(lab)[1]["condition"] == "no_quorum")
    behind, unseen = lab.run("bootstrap", "db3", "--yes"), lab.run("bootstrap", "db2", "--yes")
    assert (behind.returncode, unseen.returncode) == (3, 3)
    assert "node-behind" in behind.stderr and "node-behind" not in unseen.stderr and "unseen-nodes" in unseen.stderr
    assert [f["code"] for f in as_json(lab, "doctor")["findings"] if f["severity"] != "info"] == ["no-quorum"]
    done(lab, "bootstrap", "db2", "--override", "unseen-nodes")
    assert lab.writers() == [str(db2)] and lab.ledger(1) == ledger
    db2.sql("INSERT INTO app.ledger (node) VALUES ('again')")


def test_a_dead_node_keeps_its_name_and_an_unwatched_failover_is_inferred(lab):
    assert lab.run("status").returncode == 0
    time_of_load = int(lab.sql("SELECT MAX(epoch) FROM runtime_checksums_values")[0][0])
    wait_until(lambda: time.time() > time_of_load + 1)
    db1, db2, _ = lab.nodes
    db1.kill()
    wait_until(lambda: lab.writers() == [str(db2)] and db2.status().get("wsrep_cluster_size") == "2")
    assert lab.run("drain", "db1", "--dry-run").stdout.startswith(f"Plan: drain {db1}")
    changes = as_json(lab, "log", "--changes", env=NO_NODE_LOGIN)["changes"]
    inferred = [change for change in changes if change["kind"] == "inferred"]
    assert inferred[0]["what"].startswith(f"writer {db1} -> ") and f"-> {db2} (inferred)" in inferred[-1]["what"]
    assert 0 < max(change["seconds_without_writer"] or 0 for change in inferred) < 10


def digest_of(lab, text):
    return lab.sql(f"SELECT digest FROM stats_mysql_query_digest WHERE digest_text LIKE '{text}%'")[0][0]


def test_a_new_flood_comes_first_although_older_queries_took_more_time_in_all(real_lab):
    running(real_lab, "DO SLEEP(2)", *["SELECT 1"] * 200)()
    with (
        repeating(running(real_lab, "SELECT SLEEP(0.2) FROM hot"), clients=3),
        repeating(running(real_lab, "SELECT 1")),
    ):
        top, *others = as_json(real_lab, "queries", "--seconds", "1")["queries"]
    assert (top["text"], top["role"]) == ("SELECT SLEEP(?) FROM hot", "reader")
    assert top["load"] > 1 and top["mean_ms"] > 150 and not any(each["text"].startswith("DO") for each in others)


@pytest.mark.parametrize("way", ["sql", "prepared"])
def test_reroute_works_and_undo_removes_it(real_lab, way):
    ask, statement = getattr(real_lab.client(), way), "SELECT whoami() FROM hot"
    assert ask(statement) != [("db1",)]
    digest = digest_of(real_lab, "SELECT whoami")
    done(real_lab, "rule", "reroute", digest, 100)
    assert ask(statement) == [("db1",)]
    done(real_lab, "undo")
    assert ask(statement) != [("db1",)]


@pytest.mark.parametrize(
    ("setting", "locks"),
    [("SET @a = 1", True), ("SET div_precision_increment = 8", True), ("SET sql_mode = ''", False)],
)
def test_reroute_is_refused_if_a_set_has_locked_sessions_to_the_writer(real_lab, setting, locks):
    real_lab.sql("DELETE FROM mysql_query_rules", "LOAD MYSQL QUERY RULES TO RUNTIME")
    client, statement = real_lab.client(), "SELECT whoami() FROM hot"
    assert client.sql(setting, statement) == [("db1",)]
    reroute = "rule", "reroute", digest_of(real_lab, "SELECT whoami"), 101
    result = real_lab.run(*reroute, "--yes")
    assert (result.returncode, "9006" in result.stderr) == (3 if locks else 0, locks)
    if locks:
        real_lab.sql("SELECT 1 FROM stats_mysql_query_digest_reset")
        client.sql(statement)
        assert "has sent a SET in session" in " ".join(real_lab.run(*reroute, "--yes").stderr.split())
        done(real_lab, *reroute, "--override", "statements-fail")
        with pytest.raises(SqlError, match="9006"):
            client.sql(statement)
    else:
        assert client.sql(statement) != [("db1",)]


def test_block_works_also_for_a_client_that_prepares_later_and_undo_removes_it(real_lab):
    client, statement = real_lab.client(), "SELECT n FROM hot"
    assert client.sql(statement) and client.prepared("SELECT whoami() FROM hot")
    done(real_lab, "rule", "block", digest_of(real_lab, "SELECT n"))
    for ask in (client.sql, client.prepared):
        with pytest.raises(SqlError, match="blocked by a query rule"):
            ask(statement)
    done(real_lab, "undo")
    assert client.sql(statement)


def test_no_rule_fails_a_statement_that_clients_prepare_since_that_crashes_proxysql(real_lab):
    client = real_lab.client()
    execute = client.prepare("SELECT n FROM hot WHERE 'private' <> ''")
    assert execute()
    digest = digest_of(real_lab, "SELECT n")

    def is_refused(*rule):
        result = real_lab.run("rule", *rule, "--yes", "--override", "statements-fail")
        return result.returncode == 3 and "proxy-crash" in result.stderr and "private" not in result.stderr

    assert is_refused("block", digest) and execute()
    done(real_lab, "rule", "delay", digest, 0.01)
    real_lab.sql("TRUNCATE TABLE stats_mysql_query_digest")
    assert is_refused("add", "--first", "--match-digest", "^SELECT n", "--ok-msg", "Fine") and execute()
    # A client that prepares it for each request may be between the two steps when the rule comes.
    client.close()
    wait_until(
        lambda: real_lab.sql("SELECT SUM(ref_count_client) FROM stats_mysql_prepared_statements_info") == [("0",)]
    )
    assert is_refused("block", digest)


def test_cache_and_limit_do_what_their_plans_say(real_lab):
    client = real_lab.client()
    client.sql("SELECT UUID()")
    caching = "rule", "cache", digest_of(real_lab, "SELECT UUID"), 60
    assert "cache-unsafe" in real_lab.run(*caching, "--yes").stderr
    done(real_lab, *caching, "--override", "cache-unsafe")
    assert client.sql("SELECT UUID()") == client.sql("BEGIN", "SELECT UUID()")
    client.sql("COMMIT")
    assert client.prepared("SELECT UUID()") != client.prepared("SELECT UUID()")
    client.sql("SELECT SLEEP(0), n FROM hot")
    done(real_lab, "rule", "limit", digest_of(real_lab, "SELECT SLEEP"), 0.2)
    with pytest.raises(SqlError, match="interrupted"):
        client.sql("SELECT SLEEP(15), n FROM hot")


def test_a_redacted_recording_has_the_rates_and_no_statement(real_lab, tmp_path):
    path = tmp_path / "r.rec"
    with real_lab.traffic():
        recorder = real_lab.spawn("record", path, "--duration", "120", "--redact")
        # Rates take a second reading of the digests, which is put off if the first one was slow.
        real_lab.wait_until(lambda: real_lab.run("queries", "--from", path).returncode == 0, timeout=100)
        recorder.terminate()
        assert recorder.wait(30) == 0
    top = as_json(real_lab, "queries", "--from", path)["queries"][0]
    assert top["text"].startswith("UPDATE query") and top["per_second"] > 1
    assert "whoami" not in gzip.decompress(path.read_bytes()).decode()


def test_limits_and_rules_that_mislead(real_lab):
    real_lab.sql(
        "UPDATE mysql_users SET max_connections = 2",
        "INSERT INTO mysql_query_rules (rule_id, active, client_addr) VALUES (9, 1, '127.0.%.%')",
        "INSERT INTO mysql_query_rules (rule_id, active, digest, cache_ttl) VALUES (10, 1, 'SELECT', 1)",
        *(f"LOAD MYSQL {module} TO RUNTIME" for module in ("USERS", "QUERY RULES")),
    )
    assert real_lab.sql("SELECT rule_id, digest FROM runtime_mysql_query_rules WHERE rule_id > 8") == [("10", None)]
    first, second = real_lab.client(), real_lab.client()
    with pytest.raises(SqlError, match="1226"):
        real_lab.client()
    with pytest.raises(SqlError, match="9006"):
        first.sql("SET @a = 1", "SELECT @a")

    def findings():
        report = as_json(real_lab, "doctor")
        assert report["not_examined"] == []
        return {finding["code"]: finding["message"] for finding in report["findings"]}

    found = findings()
    assert {"user-limit", "rule-not-loadable", "rule-digest-ignored"} <= found.keys() and "not-loaded" not in found
    assert found["hostgroup-locked"].startswith("1 statement failed") and "by rule 2." in found["hostgroup-locked"]
    second.close()
    assert "user-limit" not in findings()


async def test_the_size_of_the_digests_is_found_on_this_version(real_lab):
    real_lab.client().sql("SELECT 1")
    with closing(LiveNetwork(real_lab.settings)) as network:
        observer = Observer(network)
        observer.wanted = [readings.query_counts(every=0, most_mb=0)]
        assert "would stall the admin port" in (await observer.read_proxies()).proxy.why_not(catalog.QUERY_COUNTS)
