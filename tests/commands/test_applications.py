"""Insert ids, pins, warnings and multiplexing on a real ProxySQL. bench/applications.py runs the real drivers."""

import json
import signal
import threading
from contextlib import contextmanager

import pytest

from tests.commands.switching import act, assert_unharmed
from tests.doctor.cases_sessions import MARIADB_JAVA
from tests.lab import SqlError, config

DELAY = "SELECT variable_value FROM runtime_global_variables WHERE variable_name='mysql-auto_increment_delay_multiplex'"
INSERT = "INSERT INTO ledger (node) VALUES ('parent')"
EMBEDDED = "INSERT INTO ledger (node) VALUES (LAST_INSERT_ID())"
LONGER = {"mysql-auto_increment_delay_multiplex_timeout_ms": 3000}


def settings(lab):
    tables = (
        layer + table for table in ("global_variables", "mysql_query_rules") for layer in ("", "runtime_", "disk.")
    )
    return [sorted(lab.sql(f"SELECT * FROM {table}")) for table in tables]


@contextmanager
def repeating(lab, work, clients=3):
    """Yields the results of `work(client)`, and its errors' codes, as clients repeat it."""
    results, stop = [], threading.Event()

    def repeat(client):
        while not stop.wait(0.01):
            try:
                results.append(work(client))
            except SqlError as error:
                results.append(error.errno)

    threads = [threading.Thread(target=repeat, args=[lab.client()]) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        lab.wait_until(lambda: len(results) > 10)
        yield results
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def insert(client):
    client.sql(INSERT)
    return "right"


def asking(statement):
    def work(client):
        client.sql(INSERT)
        key = client.insert_id
        return "right" if client.sql(statement) == [(str(key),)] else "wrong"

    return work


def asking_in_a_later_transaction(client):
    client.sql("COMMIT", INSERT)
    key = client.insert_id
    return "right" if client.sql("BEGIN", "SELECT LAST_INSERT_ID()") == [(str(key),)] else "wrong"


def embedding(client):
    client.sql(INSERT)
    parent = client.insert_id
    client.sql(EMBEDDED)
    stored = client.sql(f"SELECT node FROM ledger WHERE id = {client.insert_id} FOR UPDATE")
    return "right" if stored == [(str(parent),)] else "wrong"


def switch_with_the_delay_off(lab):
    """A promotion that is under way. An idle session's insert id keeps it waiting for a while."""
    lab.client().sql(INSERT)
    process = lab.spawn("promote", "db2", "--yes")
    lab.wait_until(lambda: lab.sql(DELAY) == [("0",)])
    return process


@pytest.mark.lab(variables={"mysql-auto_increment_delay_multiplex": 0})
def test_without_the_delay_wrong_ids_are_stored_which_is_what_the_others_must_not_show(real_lab):
    with repeating(real_lab, embedding) as results:
        real_lab.wait_until(lambda: "wrong" in results)
    with repeating(real_lab, asking_in_a_later_transaction) as results:
        real_lab.wait_until(lambda: "wrong" in results)


@pytest.mark.lab(variables=LONGER)
@pytest.mark.parametrize("text", ["SELECT LAST_INSERT_ID()", "/* app */ select  last_insert_id() ;\n"])
def test_asking_for_the_id_by_itself_stays_right_throughout(real_lab, text):
    before = settings(real_lab)
    with repeating(real_lab, asking(text)) as results:
        assert switch_with_the_delay_off(real_lab).wait() == 0
    assert (set(results), settings(real_lab)) == ({"right"}, before)


@pytest.mark.lab(variables=LONGER)
def test_the_id_inside_a_statement_is_refused_or_fails_loudly_and_is_never_wrong(real_lab):
    with repeating(real_lab, insert):
        process = switch_with_the_delay_off(real_lab)
        with repeating(real_lab, embedding) as results:
            assert process.wait() == 0
            real_lab.wait_until(lambda: results[-1] == "right")
            assert set(results) == {1148, "right"}
            results.clear()
            refused = act(real_lab, "promote", "db1", code=3)
            assert [guard["name"] for guard in refused["guards"]] == ["last-insert-id"]
            assert set(results) == {"right"}
            act(real_lab, "promote", "db1", "--override", "last-insert-id")
    assert "wrong" not in results


@pytest.mark.lab(reader_mode=0, variables=LONGER | {"mysql-connect_timeout_server_max": 1000})
def test_a_prepared_request_for_the_id_fails_loudly_and_is_then_refused(real_lab):
    """Reads go to the writer here. With a read/write split, ProxySQL gives this statement a wrong id at any time."""
    with repeating(real_lab, insert):
        process = switch_with_the_delay_off(real_lab)
        client = real_lab.client()
        client.sql(INSERT)
        with pytest.raises(SqlError):
            client.prepared("SELECT LAST_INSERT_ID()")
        assert process.wait() == 0
        # The connector loses its place in the protocol after a failed prepare.
        client = real_lab.client()
        client.sql(INSERT)
        assert client.prepared("SELECT LAST_INSERT_ID()") == [(client.insert_id,)]
        assert "prepared statement" in act(real_lab, "promote", "db1", code=3)["guards"][0]["message"]


@pytest.mark.lab(variables=LONGER)
@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT], ids=lambda each: each.name)
def test_the_delay_goes_back_after_an_interruption_or_recover(real_lab, sent):
    before = settings(real_lab)
    with repeating(real_lab, insert) as results:
        process = switch_with_the_delay_off(real_lab)
        process.send_signal(sent)
        process.wait()
        assert act(real_lab, "recover")["changed"] == (sent is signal.SIGKILL)
    assert (set(results), settings(real_lab)) == ({"right"}, before)


@pytest.mark.lab(driver_rule=False)
def test_the_doctors_fix_frees_drivers_and_keeps_their_settings(real_lab):
    def connect():
        client = real_lab.client()
        client.sql(MARIADB_JAVA.replace("+00:00", "+03:00"), "DO @@hostname")
        return client, client.sql("SELECT @@time_zone, @@sql_mode LIKE '%STRICT_TRANS_TABLES%' FOR UPDATE")

    def findings():
        return {f["code"]: f for f in json.loads(real_lab.run("doctor", "--format", "json").stdout)["findings"]}

    old, before = connect()
    refused = act(real_lab, "promote", "db2", code=3)
    assert [guard["name"] for guard in refused["guards"]] == ["pinned-sessions"]
    assert refused["clients"][0]["kind"] in ("unparsed-set", "driver-query")
    act(real_lab, "doctor", "--fix", "driver-pins")
    new, after = connect()
    assert before == after == [("+03:00", "1")]
    assert "driver-pins" not in findings() and "1 older session" in findings()["pinned-sessions"]["fix"]
    old.close()
    act(real_lab, "promote", "db2")
    assert new.sql("SELECT @@time_zone, whoami() FOR UPDATE") == [("+03:00", "db2")]


@pytest.mark.lab(interval_ms=1000)
def test_sessions_that_are_left_go_on_working_and_are_shown(real_lab):
    def left():
        return json.loads(real_lab.run("status", "--format", "json").stdout)["clusters"][0]["sessions_left_behind"]

    pinned = real_lab.client()
    pinned.sql("SET @x = 7")
    with real_lab.traffic() as traffic:
        assert len(act(real_lab, "promote", "db2", "--leave-pinned")["left_sessions"]) == 1
        assert (pinned.sql("SELECT @x, whoami() FOR UPDATE"), left()) == ([("7", "db1")], 1)
        assert "Still on the old writer" in real_lab.run("status").stdout
        assert len(act(real_lab, "drain", "db1", "--timeout", "1", code=5)["clients"]) == 1
        pinned.close()
        act(real_lab, "drain", "db1")
    assert left() == 0
    assert_unharmed(real_lab, traffic.result, ["db1", "db2"])


def test_idle_sessions_with_a_warning_move_without_an_error(real_lab):
    """One of them keeps a connection on a reader row that the switch removes."""
    writing, readers = real_lab.client(), [real_lab.client() for _ in range(20)]
    assert writing.sql("SELECT 1/0, whoami() FOR UPDATE") == [(None, "db1")]
    assert "db2" in [reader.sql("SELECT 1/0, whoami()")[0][1] for reader in readers]
    assert act(real_lab, "promote", "db2")["ended_sessions"] == []
    assert writing.sql("SELECT whoami() FOR UPDATE") == [("db2",)]
    assert "db2" not in [reader.sql("SELECT whoami()")[0][0] for reader in readers]


@pytest.mark.lab(interval_ms=1000, variables={"mysql-multiplexing": "false"})
def test_with_multiplexing_off_sessions_at_work_move_on_request(real_lab):
    before = settings(real_lab)
    with real_lab.traffic() as traffic:
        assert [guard["name"] for guard in act(real_lab, "promote", "db2", code=3)["guards"]] == ["multiplexing-off"]
        act(real_lab, "promote", "db2", "--override", "multiplexing-off")
    assert settings(real_lab) == before
    assert_unharmed(real_lab, traffic.result, ["db1", "db2"])


@pytest.mark.lab(variables={"mysql-multiplexing": "false"})
def test_with_multiplexing_off_removing_the_row_does_not_move_an_idle_session_safely(real_lab):
    """This is why proxydeck does not try it: one session is cut off, and the other loses its insert id unawares."""
    real_lab.sql("UPDATE mysql_galera_hostgroups SET active = 0")
    only = "UPDATE mysql_servers SET status = CASE hostname WHEN '{}' THEN 'ONLINE' ELSE 'OFFLINE_HARD' END"
    real_lab.sql(only.format(real_lab.nodes[0].host), *config.load_and_save(["MYSQL SERVERS"]))
    recent, earlier = real_lab.client(), real_lab.client()
    recent.sql(INSERT)
    earlier.sql(INSERT, *["DO 1"] * 6)
    assert earlier.sql("SELECT LAST_INSERT_ID() > 0 FOR UPDATE") == [("1",)]
    real_lab.sql(only.format(real_lab.nodes[1].host), "LOAD MYSQL SERVERS TO RUNTIME")
    with pytest.raises(SqlError):
        recent.sql("DO 1")
    assert earlier.sql("SELECT LAST_INSERT_ID() > 0, whoami() FOR UPDATE") == [("0", "db2")]
