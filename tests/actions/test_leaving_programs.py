"""Which stored programs leave something on their connection, and the rules that `setup` and the doctor add."""

import pytest

from proxydeck.doctor.fix import Fix
from proxydeck.errors import InputError
from tests.actions.test_insert_ids import once, store

LOAD = "LOAD MYSQL QUERY RULES TO RUNTIME"
BODIES = {
    "CREATE TEMPORARY TABLE a (n INT); CREATE TEMPORARY TABLE b (n INT); DROP TEMPORARY TABLE b": "a temporary table",
    "DROP TABLE IF EXISTS a; CREATE TEMPORARY TABLE IF NOT EXISTS `a`(n INT)": "a temporary table",
    "SET @s = CONCAT('CREATE TEMPORARY TABLE ', name, ' (n INT)'); PREPARE s FROM @s; EXECUTE s": "a temporary table",
    "DO GET_LOCK('a', 1)": "a lock",
    "SELECT 1, 2 INTO @a, @b; DO @a": "a user variable",
    "SET SESSION foreign_key_checks = 0; DELETE FROM t": "foreign_key_checks",
    "CREATE TEMPORARY TABLE `a` (n INT); CREATE TEMPORARY TABLE b (n INT); DROP TABLE IF EXISTS a, `b`": None,
    "SELECT 'CREATE TEMPORARY TABLE a (n INT)', 'me@example.org' -- SET @a = 1": None,
    "DO GET_LOCK('a', 1); DO RELEASE_LOCK('a')": None,
    "SET @s = 'SELECT 1'; PREPARE s FROM @s; EXECUTE s": None,
    "SET @rank := 0; SELECT @rank := @rank + 1 FROM t": None,
    "SET foreign_key_checks = 0; DELETE FROM t; SET foreign_key_checks = 1": None,
    "UPDATE people SET name = 'a', time_zone = zone": None,
    "UPDATE people SET time_zone = zone": None,
}


async def notes(desk):
    return " ".join((await desk.plan(Fix("leaked-state"))).notes)


@pytest.mark.parametrize(("body", "left"), BODIES.items())
async def test_what_a_procedure_leaves(desk, body, left):
    store(desk, "procedure", "p", body)
    assert (f"the procedure app.p leaves {left}" if left else "Nothing to do") in await notes(desk)


async def test_a_variable_is_not_a_programs_own_once_a_client_reads_it(desk):
    store(desk, "procedure", "p", "SET @total = 0; SET @total = @total + 1")
    assert "Nothing to do" in await notes(desk)
    once(desk, "CALL p()", "SELECT @total")
    assert "app runs `CALL p()`, and the procedure app.p leaves a user variable" in await notes(desk)


async def test_each_fix_adds_only_the_new_programs_however_many_there_are(desk):
    for count in (250, 251):
        for place in range(0 if count == 250 else 250, count):
            store(desk, "procedure", f"p{place}", "CREATE TEMPORARY TABLE t (n INT)")
        await desk.do(Fix("leaked-state"))
        assert "Nothing to do" in await notes(desk)
    comments = [text for (text,) in desk.sim.sql("SELECT comment FROM mysql_query_rules WHERE multiplex = 0")]
    assert sorted(text.count("procedure") for text in comments) == [0, 1, 50, 100, 100]


async def test_a_rule_that_overrules_the_fix_keeps_the_finding(desk):
    store(desk, "procedure", "p", "CREATE TEMPORARY TABLE t (n INT)")
    await desk.do(Fix("leaked-state"))
    desk.sim.sql(
        "INSERT INTO mysql_query_rules (rule_id, active, match_digest, multiplex) VALUES (90, 1, 'CALL', 1)", LOAD
    )
    with pytest.raises(InputError, match="another rule overrules"):
        await notes(desk)
