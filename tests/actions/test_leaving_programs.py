"""Which stored programs leave something on their connection, and the rules that `setup` and the doctor add."""

import asyncio
import re

import pytest

from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.rule import RemoveRule
from proxydeck.doctor.fix import Fix
from proxydeck.errors import InputError
from proxydeck.model.client_counts import RecentError
from proxydeck.observe import causes
from proxydeck.rules import patterns
from tests.actions.test_insert_ids import hide, once, store

LOAD = "LOAD MYSQL QUERY RULES TO RUNTIME"
MAKE, DROP = "CREATE TEMPORARY TABLE x (n INT)", "DROP TEMPORARY TABLE x"
VARIABLE = "a user variable"
BODIES = {
    "CREATE TEMPORARY TABLE a (n INT); CREATE TEMPORARY TABLE b (n INT); DROP TEMPORARY TABLE b": "a temporary table",
    "DROP TABLE IF EXISTS a; CREATE TEMPORARY TABLE IF NOT EXISTS `a`(n INT)": "a temporary table",
    "SET @s = CONCAT('CREATE TEMPORARY TABLE ', name, ' (n INT)'); PREPARE s FROM @s; EXECUTE s": "a temporary table",
    "DO GET_LOCK('a', 1)": "a lock",
    "SELECT 1, 2 INTO @a, @b; DO @a": VARIABLE,
    "SET SESSION foreign_key_checks = 0; DELETE FROM t": "the setting foreign_key_checks",
    "BEGIN SET autocommit=0; UPDATE t SET v=1; COMMIT; END": "the setting autocommit",
    "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; SELECT 1": "the setting transaction",
    "SET @@div_precision_increment = 1": "the setting div_precision_increment",
    "SET time_zone = '+00:00'; SELECT NOW(); SET time_zone = zone": "the setting time_zone",
    f"BEGIN {MAKE}; DELETE FROM t; {DROP}; END": "a temporary table",
    f"BEGIN DECLARE EXIT HANDLER FOR SQLEXCEPTION {DROP}; {MAKE}; DO 1; {DROP}; END": "a temporary table",
    f"EXECUTE IMMEDIATE '{MAKE}'": "a temporary table",
    "DO GET_LOCK('a', 1); DELETE FROM t; DO RELEASE_LOCK('a')": "a lock",
    "INSERT INTO t VALUES ('a', GET_LOCK('a', 1))": "a lock",
    "SELECT CONCAT('#', n, ';', 'it''s'); SELECT GET_LOCK('a', 1) INTO got": "a lock",
    "SET old = @@time_zone; SET time_zone = '+00:00'; SELECT NOW(); SET time_zone = old": "the setting time_zone",
    "SET foreign_key_checks = 0; DELETE FROM t; SET foreign_key_checks = 1": "the setting foreign_key_checks",
    "UPDATE t SET a = ';'; SET n = REPLACE(a, 'b', 'c'), unique_checks = 0": "the setting unique_checks",
    "SET @skip = 1; DELETE FROM t; SET @skip = NULL": VARIABLE,
    "SET `time_zone` = '+03:00'": "the setting time_zone",
    "SET @`who` = 1": VARIABLE,
    "BEGIN DECLARE `time_zone` TEXT; SET `time_zone` = 'UTC'; SELECT `time_zone`; END": None,
    "BEGIN CALL counts(@n); SELECT @n; END": VARIABLE,
    "SET CHARACTER SET latin1": "the setting character set",
    "SET group_concat_max_len = 4": "the setting group_concat_max_len",
    "BEGIN IF n THEN SET @s = 'SELECT 1'; ELSE SET @s = 'SELECT 2'; END IF; EXECUTE IMMEDIATE @s; END": None,
    "BEGIN DECLARE CONTINUE HANDLER FOR NOT FOUND SET @done = 1; SET @done = 0; SELECT @done; END": VARIABLE,
    "BEGIN DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN SELECT @step; END; SET @step = 1; DO @step; END": VARIABLE,
    "l: WHILE n DO SET @a = 1; IF @a THEN SET @b = @a; SELECT IF(@b, 1, 2); END IF; END WHILE l": VARIABLE,
    "SELECT GROUP_CONCAT(a) INTO @s FROM t; SET @s = CONCAT('SELECT ', @s); PREPARE s FROM @s; EXECUTE s": None,
    "SET max_statement_time = 1; SELECT 1": "the setting max_statement_time",
    "SET TRANSACTION READ ONLY; SELECT 1": "the setting transaction",
    "SET @s = CONCAT('CREATE ', IF(n, 'TEMPORARY ', ''), 'TABLE a (n INT)'); EXECUTE IMMEDIATE @s": "state, through",
    "CALL run('SET foreign_key_checks = 0')": "the setting foreign_key_checks",
    "BEGIN SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION; COMMIT; END": None,
    "BEGIN DECLARE a, failed_checks INT; SET failed_checks = 0, n = 1; END": None,
    "BEGIN DECLARE time_zone TEXT; SET time_zone = 'UTC'; SELECT time_zone; END": None,
    "SELECT id, time_zone = 'UTC', IF(n, @@time_zone = 'UTC', 0) FROM users ORDER BY id, @dir = 'desc'": None,
    "BEGIN GET DIAGNOSTICS CONDITION 1 @errno = MYSQL_ERRNO, @text = MESSAGE_TEXT; SELECT @text; END": VARIABLE,
    "BEGIN IF n THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'a', MYSQL_ERRNO = 1; END IF; END": None,
    "SELECT @r := IF(@p = a, @r + 1, 1), @p := a FROM t, (SELECT @r := 0, @p := '') start": VARIABLE,
    "SET @skip = NULL; SET autocommit = 1; SET SESSION sort_buffer_size = DEFAULT": None,
    "SET SESSION group_concat_max_len = 9999999; SET STATEMENT unique_checks = 0, sql_log_bin = 0 FOR DO 1": None,
    "SELECT 'CREATE TEMPORARY TABLE a (n INT)', 'me@example.org' -- SET @a = 1": None,
    "/* DO GET_LOCK('a', 1); */ SELECT IS_FREE_LOCK('a')": None,
    "SET @s = 'SELECT 1'; PREPARE s FROM @s; EXECUTE s": None,
    "SET @rank := 0; SELECT @rank := @rank + 1 FROM t": VARIABLE,
    "SELECT COUNT(*) INTO @n FROM t; IF @n = 0 THEN DO 1; END IF": VARIABLE,
    "UPDATE people SET name = 'a', time_zone = zone": None,
    "UPDATE people SET time_zone = zone": None,
    "SET @a = n, @b = n; PREPARE s FROM 'SELECT ?, ?'; EXECUTE s USING @a, @b; DEALLOCATE PREPARE s": VARIABLE,
    "SET @s = IF(n, 'ALTER TABLE t ADD a INT', 'DO 0'); PREPARE s FROM @s; EXECUTE s": None,
    "SET @größe = 1": VARIABLE,
    'SET @"a" = 1': VARIABLE,
    "SELECT 1, 2 INTO n, -- out\n @a": VARIABLE,
    "CREATE /* a */ TEMPORARY /* b */ TABLE t (n INT)": "a temporary table",
    "IF (SELECT 1 FROM t FOR UPDATE) THEN SET time_zone = '+02:00'; END IF": "the setting time_zone",
    "BEGIN foreign_key_checks := 0; END": "the setting foreign_key_checks",
    "SET @s = CASE WHEN n THEN 'SELECT 1' ELSE 'SELECT 2' END; PREPARE s FROM @s; EXECUTE s": None,
    "SET /* off */ foreign_key_checks = 0": "the setting foreign_key_checks",
    "SET n = 1, -- it's off\n unique_checks = 0": "the setting unique_checks",
    "SET SESSION group_concat_max_len = 1024 * 1024": None,
    "PREPARE s FROM 'SELECT 1'": "a prepared statement",
    "SET @who = n; INSERT INTO t VALUES (@who)": VARIABLE,
    "UPDATE t SET n = (@last := n) WHERE id = 1": VARIABLE,
    "SET @'who' = 1": VARIABLE,
    "CALL mail('me@example.org', n); SELECT @n": None,
    "SET n = net_amount, old = 2": None,
    "BEGIN SET n = 1; SET sort_buffer_size = 1; END": "the setting sort_buffer_size",
    "IF @tenant IS NULL THEN SET @tenant = n; END IF; SELECT @tenant": VARIABLE,
    "SELECT qty INTO @qty FROM stock WHERE id = n; SELECT @qty": VARIABLE,
    "BEGIN DECLARE CONTINUE HANDLER FOR NOT FOUND SET @done = 1; IF @done THEN DO 1; END IF; END": VARIABLE,
    "BEGIN DECLARE EXIT HANDLER FOR SQLWARNING BEGIN SET @bad = 1; END; SELECT @bad; END": VARIABLE,
    "IF n = 1 THEN SET @f = 1; ELSEIF n = 2 THEN SET @f = 2; END IF; SELECT @f": VARIABLE,
    "SELECT @qty := qty FROM stock WHERE id = n; SELECT @qty": VARIABLE,
    "EXECUTE IMMEDIATE n": "anything",
    "SET @s = CONCAT('CALL ', n, '()'); PREPARE s FROM @s; EXECUTE s": "anything",
    "SET @count = IFNULL(@count, 0) + 1": VARIABLE,
    "BEGIN IF n IS NULL THEN SET n = 'SELECT 1'; END IF; EXECUTE IMMEDIATE n; END": "anything",
    "BEGIN SET @s = IFNULL(n, 'SELECT 1'); PREPARE s FROM @s; EXECUTE s; END": "anything",
    "BEGIN SET @s = 'SELECT 1'; IF n THEN SET @s = old; END IF; PREPARE s FROM @s; EXECUTE s; END": "anything",
    "BEGIN SELECT a INTO @s FROM t; IF n THEN SET @s = 'SELECT 1'; END IF; EXECUTE IMMEDIATE @s; END": "anything",
    "BEGIN SET @s = CONCAT('CHECK TABLE ', n); SET old = n; EXECUTE IMMEDIATE @s; END": None,
    "BEGIN SET @s = CONCAT('\\n SELECT\\n * FROM t WHERE a = ', n); EXECUTE IMMEDIATE @s; END": None,
    "BEGIN DECLARE c CURSOR FOR SELECT CONCAT('DROP ', a) FROM t; FETCH c INTO @s; EXECUTE IMMEDIATE @s; END": None,
    "BEGIN CREATE TABLE z (a INT, time_zone TEXT); SET time_zone = 'UTC'; END": "the setting time_zone",
    "BEGIN DECLARE c CURSOR FOR SELECT a, time_zone FROM t; SET time_zone = 'UTC'; END": "the setting time_zone",
    "BEGIN DECLARE identity /* a */ UUID; DECLARE a, timestamp INT8; SET identity = 1, timestamp = 1; END": None,
    "UPDATE t -- a; b\n SET timestamp = 1": None,
    "SET server_id = 1": "the setting server_id",
    "SET time_zone = (SELECT time_zone FROM users WHERE id = n)": "the setting time_zone",
    "BEGIN SET timestamp = n; INSERT INTO log (timestamp) VALUES (NOW()); END": "the setting timestamp",
    "BEGIN DECLARE server_id INT; SET server_id = 1, time_zone = 'UTC'; END": "the setting time_zone",
    "BEGIN DECLARE server_id INT; SET server_id = 1; SET SESSION server_id = 2; END": "the setting server_id",
    "BEGIN DECLARE server_id INT; SET server_id = 1; DO GET_LOCK('a', 1); END": "a lock",
    "BEGIN DECLARE a, timestamp, b BIGINT; SET timestamp = 1; UPDATE t SET time_zone = 'a'; END": None,
    "BEGIN DECLARE collation_name VARCHAR(64); SET collation_name = 'a'; END": None,
    "BEGIN DECLARE at TIMESTAMP; DECLARE k INT; SET timestamp = 1; END": "the setting timestamp",
    "BEGIN EXECUTE IMMEDIATE 'TRUNCATE t'; EXECUTE IMMEDIATE n; END": "anything",
    "BEGIN EXECUTE IMMEDIATE n; EXECUTE IMMEDIATE 'TRUNCATE t'; END": "anything",
    "BEGIN SET @s = 'SELECT 1'; IF n THEN SELECT a INTO @s FROM jobs; END IF; EXECUTE IMMEDIATE @s; END": "anything",
    "BEGIN SET @s = 'SELECT 1'; SELECT 2 INTO n; EXECUTE IMMEDIATE @s; EXECUTE IMMEDIATE 'TRUNCATE t'; END": None,
}
# Only the doctor, which has the parameters of each program, can tell that this is no variable of the program's own.
HIDDEN = {"SET setting_of_a_later_release = 1": "the setting setting_of_a_later_release"}


async def notes(desk):
    return " ".join((await desk.plan(Fix("leaked-state"))).notes)


@pytest.mark.parametrize(("body", "left"), (BODIES | HIDDEN).items())
async def test_what_a_procedure_leaves(desk, body, left):
    store(desk, "procedure", "p", body, "", ("n", "old"))
    once(desk, f"CREATE PROCEDURE p(n INT) {body}".replace("TEMPORARY", ""))
    assert ("Nothing to do" if left is None else f"the procedure app.p may leave {left}") in await notes(desk)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("SET v = n; SELECT a INTO v FROM t; " * 5000 + "EXECUTE IMMEDIATE CONCAT('SELECT ', n)", None),
        ("SET " + "v = 1, " * 5000 + "@a = NULL", "anything, since it is too intricate"),
    ],
    ids=["long", "intricate"],
)
async def test_a_vast_program_is_judged_too(desk, body, left):
    store(desk, "procedure", "p", f"BEGIN DECLARE v INT; {body}; END", "", ("n",))
    assert ("Nothing to do" if left is None else left) in await notes(desk)


def is_refused(desk, statement):
    [cells] = desk.sim.sql("SELECT match_digest, match_pattern FROM mysql_query_rules WHERE error_msg LIKE '%leaked-%'")
    return all(patterns.finds(pattern, statement, caseless=True) for pattern in cells)


async def test_the_same_bodies_cannot_be_defined_later_under_a_new_name(desk):
    store(desk, "procedure", "p", MAKE)
    await desk.do(Fix("leaked-state"))
    header = "CREATE PROCEDURE later(n DECIMAL(9, 2), OUT old SET('a', 'b'))"
    for body, left in BODIES.items():
        assert is_refused(desk, f"{header} {body}") == (left is not None), body
        assert not is_refused(desk, f"CREATE OR REPLACE PROCEDURE `app`.`p`(n INT) {body}"), body
    assert is_refused(desk, "CREATE PROCEDURE p.later() CALL p()")
    assert is_refused(desk, f"CREATE PROCEDURE p2() {MAKE}")
    store(desk, "procedure", "p2", MAKE)
    await desk.do(Fix("leaked-state"))
    assert not any(is_refused(desk, f"CREATE PROCEDURE {name}() {MAKE}") for name in ("p", "p2"))
    assert is_refused(desk, f"CREATE FUNCTION p() RETURNS INT BEGIN {MAKE}; RETURN 1; END")
    assert is_refused(desk, f"INSERT INTO log VALUES ('a;'); CREATE PROCEDURE later() {MAKE}")
    for node in desk.sim.nodes:
        node.programs.stored.pop()
    await desk.do(Fix("leaked-state"))
    assert is_refused(desk, f"CREATE PROCEDURE p2() {MAKE}")
    assert not is_refused(desk, "CREATE PROCEDURE later() CALL p2()")


async def test_a_trigger_counts_for_writes_to_its_table_also_through_a_view(desk):
    store(desk, "trigger", "shadows", MAKE, "stock")
    store(desk, "view", "shelf", "select `id` from `app`.`stock`")
    store(desk, "procedure", "reads", "SELECT * FROM shelf")
    store(desk, "procedure", "writes", "DELETE FROM shelf")
    assert set(re.findall(r"the \w+ app\.(\w+)", await notes(desk))) == {"shadows", "shelf", "writes"}
    await desk.do(Fix("leaked-state"))
    for table, is_new in (("stock", False), ("other", True)):
        assert is_refused(desk, f"CREATE TRIGGER shadows AFTER UPDATE ON {table} FOR EACH ROW {MAKE}") == is_new
    assert not is_refused(desk, "CREATE TRIGGER stamps BEFORE UPDATE ON other FOR EACH ROW SET NEW.who = @who")
    desk.sim.client().sql("SELECT * FROM shelf")
    assert desk.sim.sql("SELECT srv_host FROM stats_mysql_processlist") == [(None,)]
    desk.sim.client().sql("DELETE FROM shelf")
    assert desk.sim.sql("SELECT COUNT(srv_host) FROM stats_mysql_processlist") == [("1",)]


RENAMING = {
    "RENAME TABLE stock TO goods": True,
    "rename table a to b, `app`.`stock` to _old, _new to stock": True,
    "/* deploy */ ALTER TABLE IF EXISTS app.stock ADD n INT, RENAME TO goods": True,
    "RENAME TABLE locked TO free": True,
    "EXECUTE IMMEDIATE 'ALTER TABLE stock RENAME goods'": True,
    "RENAME TABLE _new TO stock": False,
    "RENAME TABLE stock.a TO stock.b, stocks TO c": False,
    "ALTER TABLE stock RENAME COLUMN a TO b": False,
    "INSERT INTO log VALUES ('RENAME TABLE stock TO goods')": False,
}


async def test_a_table_or_view_cannot_be_renamed_away_from_its_rule(desk):
    store(desk, "trigger", "shadows", MAKE, "stock")
    store(desk, "view", "locked", "select get_lock('a', 0)")
    await desk.do(Fix("leaked-state"))
    assert {statement: is_refused(desk, statement) for statement in RENAMING} == RENAMING


async def test_a_name_that_is_not_ascii_stands_for_no_other(desk):
    store(desk, "procedure", "отчет", MAKE)
    await desk.do(Fix("leaked-state"))
    for name, pinned in (("plain", "0"), ("отчет", "1")):
        desk.sim.client().sql(f"CALL {name}()")
        assert desk.sim.sql("SELECT COUNT(srv_host) FROM stats_mysql_processlist") == [(pinned,)]


READERS = {
    "SET NEW.cause = @text": True,
    "IF @text = 'SELECT 1' THEN SET NEW.n = 1; END IF": True,
    "BEGIN SET NEW.cause = @text; SET @text = NULL; END": True,
    "BEGIN SET @text = NULL; SET NEW.cause = @text; END": False,
    None: True,
}


@pytest.mark.parametrize(("trigger", "counts"), READERS.items())
async def test_the_text_of_a_prepared_statement_counts_once_somebody_else_reads_it(desk, trigger, counts):
    store(desk, "procedure", "p", "SET @text = 'SELECT 1'; PREPARE s FROM @text; EXECUTE s")
    assert "Nothing to do" in await notes(desk)
    if trigger:
        store(desk, "trigger", "stamps", trigger, "stock")
    else:
        once(desk, "CALL p()", "SELECT @text")
    assert ("the procedure app.p may leave a user variable" in await notes(desk)) == counts


async def test_a_text_that_builds_on_what_was_left_counts(desk):
    store(desk, "procedure", "p", "SET @text = CONCAT(IFNULL(@text, 'SELECT 1'), ', 2'); EXECUTE IMMEDIATE @text")
    assert "the procedure app.p may leave a user variable" in await notes(desk)


async def test_an_unknown_program_is_reported_only_where_it_can_be_seen_and_can_leak(desk):
    async def examined():
        return " ".join((await desk.plan(Fix("unknown-program"))).notes)

    store(desk, "procedure", "p", MAKE)
    await desk.do(Fix("leaked-state"))
    sound = await examined()
    assert "Nothing to do" in sound
    hide(desk)
    assert ("GRANT" in sound, "GRANT" in await examined()) == (False, True)
    desk.sim.nodes[0].programs.visible = True
    store(desk, "procedure", "later", MAKE)
    with pytest.raises(InputError, match=r"the procedure app\.later may leave"):
        await examined()
    desk.sim.sql("SET mysql-multiplexing = 'false'", "LOAD MYSQL VARIABLES TO RUNTIME")
    assert (await examined()).startswith(sound)


async def test_each_fix_adds_only_the_new_programs_however_many_there_are(desk):
    for count in (250, 251):
        for place in range(0 if count == 250 else 250, count):
            store(desk, "procedure", f"p{place}", "CREATE TEMPORARY TABLE t (n INT)")
        await desk.do(Fix("leaked-state"))
        assert "Nothing to do" in await notes(desk)
    comments = [text for (text,) in desk.sim.sql("SELECT comment FROM mysql_query_rules WHERE multiplex = 0")]
    assert sorted(text.count("procedure") for text in comments) == [0, 0, 1, 50, 100, 100]


async def test_a_rule_that_overrules_the_fix_keeps_the_finding(desk):
    store(desk, "procedure", "p", "CREATE TEMPORARY TABLE t (n INT)")
    await desk.do(Fix("leaked-state"))
    desk.sim.sql(
        "INSERT INTO mysql_query_rules (rule_id, active, match_digest, multiplex) VALUES (90, 1, 'CALL', 1)", LOAD
    )
    with pytest.raises(InputError, match="another rule overrules"):
        await notes(desk)


async def test_a_caller_leaves_what_its_callee_leaves(desk):
    store(desk, "procedure", "makes", f"{MAKE}; CALL makes()")
    store(desk, "procedure", "cleans", f"CALL makes(); {DROP}")
    store(desk, "procedure", "passes_on", "CALL cleans(); CALL makes()")
    store(desk, "procedure", "only_names", "SELECT makes FROM t")
    assert set(re.findall(r"procedure app\.(\w+)", await notes(desk))) == {"makes", "cleans", "passes_on"}


async def test_the_doctor_and_a_plan_say_why_such_a_rule_is_there(desk):
    store(desk, "procedure", "p", MAKE)
    await desk.do(Fix("leaked-state"))
    [(rule,)] = desk.sim.sql("SELECT rule_id FROM mysql_query_rules WHERE comment LIKE '%app.p'")
    assert "WARNING (leaked-state)" in str((await desk.plan(RemoveRule(int(rule)))).notes)
    desk.sim.client().sql("CALL p()")
    await asyncio.sleep(10)
    with pytest.raises(InputError, match=rf"must stay: .*rule {rule} after a use of the procedure app\.p"):
        await desk.plan(Fix("pinned-sessions"))


@pytest.mark.parametrize(
    ("kind", "statement", "is_refused"),
    [("procedure", "CALL job()", True), ("function", "DO job()", True), ("procedure", "CALL other()", False)],
)
async def test_a_session_that_may_lock_through_a_program_is_not_left_behind(desk, kind, statement, is_refused):
    store(desk, kind, "job", "DO GET_LOCK('a', 1); DO RELEASE_LOCK('a')")
    desk.sim.client().sql("SET @pinned = 1", statement)
    guards = (await desk.plan(Promote("db2"), leave_pinned=True)).guards
    assert ["a lock is per node" in guard.message for guard in guards] == [True] * is_refused


async def test_a_procedure_that_cannot_be_seen_may_lock(desk):
    hide(desk)
    desk.sim.client().sql("SET @pinned = 1", "CALL job()")
    [guard] = (await desk.plan(Promote("db2"), leave_pinned=True)).guards
    assert "a lock is per node" in guard.message


async def test_the_cause_of_an_error_names_only_the_rule_with_its_message(desk):
    store(desk, "procedure", "p", MAKE)
    await desk.do(Fix("leaked-state"))
    desk.sim.sql("INSERT INTO mysql_query_rules (rule_id, active, error_msg) VALUES (90, 1, 'Closed')", LOAD)
    cause = causes.of_error(await desk.snapshot(), RecentError("app", 1148, 100, (), 9, 0, 0, "Closed"))
    assert cause.text.endswith("An error_msg is set by rule 90.")
