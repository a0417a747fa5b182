"""Stored programs, warnings and advisory locks under a switch, on a real ProxySQL."""

import time
from contextlib import ExitStack

import pytest

from proxydeck.actions.planning.session_plan import MOST_SESSIONS_FOR_DETAILS
from tests.commands.switching import act
from tests.commands.test_applications import INSERT, LONGER, insert, repeating, switch_with_the_delay_off
from tests.lab import SqlError

pytestmark = pytest.mark.lab(variables=LONGER)
ADD_CHILD = "INSERT INTO children (parent) VALUES (LAST_INSERT_ID())"


@pytest.fixture
def family(real_lab):
    """The lab, with a table of rows that point at the ledger, and two procedures that fill it."""
    db1 = real_lab.nodes[0]
    db1.sql(
        "USE app",
        "CREATE TABLE children (id BIGINT AUTO_INCREMENT PRIMARY KEY, parent BIGINT, wanted BIGINT)",
        f"CREATE PROCEDURE add_child() {ADD_CHILD}",
        f"CREATE PROCEDURE add_both() BEGIN {INSERT}; CALL add_child(); END",
    )
    yield real_lab
    db1.sql("USE app", "DROP TABLE children", "DROP PROCEDURE add_child", "DROP PROCEDURE add_both")


def error_of(client, *statements):
    with client, pytest.raises(SqlError) as raised:
        client.sql(*statements)
    return raised.value.errno


def test_a_trigger_that_reads_the_id_refuses_and_would_have_stored_wrong_ones(family):
    def add(client):
        client.sql(INSERT)
        client.sql(f"INSERT INTO children (wanted) VALUES ({client.insert_id})")

    def wrong_ids():
        return int(family.nodes[0].sql("SELECT COUNT(*) FROM app.children WHERE parent <> wanted")[0][0])

    trigger = "CREATE TRIGGER app.adopt BEFORE INSERT ON app.children FOR EACH ROW SET NEW.parent = LAST_INSERT_ID()"
    family.nodes[0].sql(trigger)
    with repeating(family, add, clients=4):
        [guard] = act(family, "promote", "db2", code=3)["guards"]
        assert "trigger app.adopt on children" in guard["message"] and wrong_ids() == 0
        act(family, "promote", "db2", "--override", "last-insert-id")
    assert wrong_ids() > 0


def test_a_column_default_that_reads_the_id_refuses(family):
    family.nodes[0].sql("ALTER TABLE app.children MODIFY parent BIGINT DEFAULT (@@identity)")
    with repeating(family, lambda client: client.sql(INSERT), clients=2):
        [guard] = act(family, "promote", "db2", code=3)["guards"]
    assert "default of the column app.parent on children" in guard["message"]


def test_a_procedure_that_reads_its_own_id_is_switched_and_every_first_use_fails(family):
    def add(client):
        client.sql(INSERT, "CALL add_both()")
        return "right"

    family.client().sql(f"SELECT {'node, ' * 500} id FROM ledger LIMIT 1")
    with repeating(family, add) as results:
        process = switch_with_the_delay_off(family)
        assert error_of(family.client(), INSERT, "call `app`.`add_child`") == 1148
        assert error_of(family.client(), INSERT, "BEGIN", "SELECT LAST_INSERT_ID()") == 1148
        assert error_of(family.client(), f"UPDATE children SET {'wanted = id, ' * 6000} id = LAST_INSERT_ID()") == 1148
        assert process.wait() == 0
    orphans = "SELECT COUNT(*) > 0, COUNT(*) - COUNT(DISTINCT parent) FROM app.children"
    assert (set(results), family.nodes[1].sql(orphans)) == ({"right"}, [("1", "0")])


def test_a_user_that_asks_for_the_id_cannot_begin_its_first_transaction_meanwhile(real_lab):
    real_lab.client().sql(INSERT, "SELECT LAST_INSERT_ID()")
    with repeating(real_lab, insert):
        process = switch_with_the_delay_off(real_lab)
        assert error_of(real_lab.client(), INSERT, "/* app */ begin") == 1148
        assert process.wait() == 0


def test_a_pool_whose_requests_end_on_a_warning_is_drained(real_lab):
    def request(client):
        client.sql("BEGIN", INSERT, "COMMIT", "SELECT 1/0 FOR UPDATE")
        # The pool's connections are idle for most of the time.
        time.sleep(0.3)
        return "right"

    with repeating(real_lab, request, clients=4) as results:
        assert act(real_lab, "drain", "db1")["ended_sessions"] == []
    assert (set(results), real_lab.writers()) == ({"right"}, [str(real_lab.nodes[1])])


def test_an_idle_session_that_has_inserted_and_had_a_warning_blocks_no_switch_and_sees_no_error(real_lab):
    client = real_lab.client()
    client.sql("BEGIN", INSERT, "COMMIT", "SELECT 1/0 FOR UPDATE")
    result = act(real_lab, "promote", "db2")
    assert ([session["kind"] for session in result["left_sessions"]], result["ended_sessions"]) == (["warning"], [])
    nodes = [client.sql("SELECT whoami() FOR UPDATE")[0][0] for _ in range(6)]
    assert (nodes[0], nodes[-1]) == ("db1", "db2")


def test_a_session_with_an_advisory_lock_is_not_left_on_the_old_writer(real_lab):
    holder, take = real_lab.client(), "SELECT GET_LOCK('job', 0) FOR UPDATE"
    assert holder.sql(take) == [("1",)]
    [guard] = act(real_lab, "promote", "db2", "--leave-pinned", code=3)["guards"]
    assert "a lock is per node" in guard["message"] and real_lab.client().sql(take) == [("0",)]


def test_a_client_that_finds_its_last_row_with_is_null_refuses_and_one_that_finds_none_does_not(real_lab):
    find = "SELECT id FROM ledger WHERE ISNULL(`ledger`.id) FOR UPDATE"
    with repeating(real_lab, insert):
        assert real_lab.client().sql("SET sql_auto_is_null = 0", INSERT, find) == []
        act(real_lab, "promote", "db2", "--dry-run")
        assert real_lab.client().sql("SET sql_auto_is_null = 1", INSERT, find) != []
        [guard] = act(real_lab, "promote", "db2", "--dry-run", code=3)["guards"]
    assert guard["name"] == "last-insert-id" and "sql_auto_is_null" in guard["message"]


@pytest.mark.parametrize("idle", [0, MOST_SESSIONS_FOR_DETAILS])
def test_a_session_that_has_sql_auto_is_null_on_refuses_whatever_the_digests_show(real_lab, idle):
    real_lab.sql("SET mysql-max_connections = 9000", "LOAD MYSQL VARIABLES TO RUNTIME")
    with ExitStack() as crowd, repeating(real_lab, insert):
        for _ in range(idle):
            crowd.enter_context(real_lab.client()).sql("SET autocommit = 1")
        with real_lab.client() as client:
            client.sql("SET sql_auto_is_null = 1")
            assert "is REFUSED if one has it on" in " ".join(real_lab.run("promote", "db2", "--dry-run").stdout.split())
            real_lab.sql("SELECT 1 FROM stats_mysql_query_digest_reset")
            [guard] = act(real_lab, "promote", "db2", code=3)["guards"]
        assert "A session of app has sql_auto_is_null on" in guard["message"]
        act(real_lab, "promote", "db2")


def test_sql_auto_is_null_cannot_be_turned_on_while_the_delay_is_off(real_lab):
    with repeating(real_lab, insert):
        process = switch_with_the_delay_off(real_lab)
        assert real_lab.client().sql("SET sql_auto_is_null = 0", "SELECT id FROM ledger WHERE id IS NULL") == []
        assert error_of(real_lab.client(), "SET NAMES 'utf8', @@sql_auto_is_null = ON") == 1148
        assert process.wait() == 0
