"""`rule add`, `set`, `move` and `remove`, on the sandbox."""

import pytest

from proxydeck.actions.planning.rule_order import Place
from proxydeck.actions.verbs.rule import AddRule, MoveRule, RemoveRule, SetRule
from proxydeck.actions.verbs.undo import Undo
from proxydeck.errors import InputError, StatementError
from proxydeck.rules import routing
from tests.lab import READER, WRITER, config

LOAD = "LOAD MYSQL QUERY RULES TO RUNTIME"
REPORTS = {"match_digest": "^SELECT.*FROM reports", "destination_hostgroup": str(WRITER), "apply": "1"}


def rules(desk, columns="rule_id, match_digest", proxy=0, table="runtime_mysql_query_rules"):
    return desk.sim.admins[proxy].sql(f"SELECT {columns} FROM {table} ORDER BY rule_id")


async def test_a_rule_is_added_on_every_proxy_once_and_the_plan_names_what_it_reroutes(desk_at):
    desk = desk_at(proxies=2)
    desk.sim.client().sql("SELECT a FROM reports WHERE id = 7", "SELECT a FROM orders")
    before = rules(desk, "*")
    add = AddRule(REPORTS, Place(before=2))
    plan = await desk.plan(add)
    assert plan.changes == (
        "mysql_query_rules 2: added, matches ^SELECT.*FROM reports; to hostgroup 100; ends the search",
        "mysql_query_rules 2: becomes rule 3",
    )
    assert "Of 2 recent statements, 1 would go somewhere else" in plan.notes[0]
    assert plan.notes[1].strip() == "hostgroup 101 -> hostgroup 100, for app: SELECT a FROM reports WHERE id = ?"
    await desk.do(add, save=True)
    wanted = [("1", "^SELECT.*FOR UPDATE"), ("2", "^SELECT.*FROM reports"), ("3", "^SELECT")]
    assert rules(desk) == rules(desk, proxy=1) == rules(desk, table="disk.mysql_query_rules") == wanted
    assert rules(desk, "username") == [("app",), (None,), ("app",)]
    assert not (await desk.do(add)).changed
    await desk.do(Undo())
    assert rules(desk, "*") == rules(desk, "*", proxy=1) == before


async def test_the_plan_says_which_earlier_rule_takes_a_new_rules_statements(desk):
    desk.sim.client().sql("SELECT a FROM reports")
    notes = " ".join((await desk.plan(AddRule(REPORTS))).notes)
    assert "Rule 10 matches none of them. It would match 1, but rule 2 ends their search first." in notes


async def test_an_earlier_rule_is_named_without_a_digest_and_a_repeat_points_to_move(desk):
    notes = " ".join((await desk.plan(AddRule(REPORTS))).notes)
    assert "of app such as `SELECT ... FROM reports` would NOT reach rule 10" in notes and "--before 2" in notes
    assert "--before" not in " ".join((await desk.plan(AddRule(REPORTS, Place(before=2)))).notes)
    await desk.do(AddRule(REPORTS))
    assert "`proxydeck rule move 10 --before 2`" in (await desk.plan(AddRule(REPORTS, Place(before=2)))).notes[0]
    for place in (Place(), Place(10), Place(last=True), Place(after=2), Place(before=10)):
        assert (await desk.plan(AddRule(REPORTS, place))).notes == ("That rule is already there, as rule 10.",)


async def test_the_guard_for_writes_is_true_of_replicas_too(desk):
    assert "A read-only node would refuse it" in (await desk.plan(RemoveRule(1))).guards[0].message


async def test_columns_that_proxydeck_does_not_know_survive_set_move_and_the_undo_of_remove(desk):
    tables = ("mysql_query_rules", "runtime_mysql_query_rules", "disk.mysql_query_rules")
    desk.sim.sql(*(f"ALTER TABLE {table} ADD COLUMN novel VARCHAR" for table in tables))
    desk.sim.sql("UPDATE mysql_query_rules SET novel = 'n' || rule_id", LOAD)
    await desk.do(SetRule(2, {"comment": "it's [b]\n", "username": None}))
    await desk.do(MoveRule(2, Place(50)))
    await desk.do(RemoveRule(50))
    assert rules(desk, "rule_id") == [("1",)]
    await desk.do(Undo())
    assert rules(desk, "rule_id, username, comment, novel")[1] == ("50", None, "it's [b]\n", "n2")
    desk.sim.sql("UPDATE mysql_query_rules SET rule_id = 2 WHERE rule_id = 50", LOAD)
    with pytest.raises(InputError, match="default of novel is not known"):
        await desk.plan(AddRule(REPORTS, Place(before=2)))


async def test_a_rule_that_is_already_dead_can_be_edited_and_one_that_kills_others_says_so(desk):
    plan = await desk.plan(AddRule({"destination_hostgroup": str(WRITER), "apply": "1"}, Place(first=True)))
    assert any(note.startswith("Rule 1, 2 can NO LONGER match") for note in plan.notes)
    desk.sim.sql("UPDATE mysql_query_rules SET match_digest = '^SELECT'", LOAD)
    assert "matches nothing for now: rule 1 comes first" in (await desk.plan(SetRule(2, {"comment": "x"}))).notes[-1]


async def test_undo_notices_that_an_id_has_gone_to_another_rule(desk):
    disabled = await desk.do(SetRule(2, {"active": "0"}))
    await desk.do(AddRule(REPORTS, Place(before=2)))
    assert await desk.guards(Undo(disabled.entry)) == {"changed-since"}


async def test_a_disabled_rule_is_listed_as_inactive_and_can_be_enabled(desk):
    await desk.do(SetRule(2, {"active": "off"}))
    assert [(rule.id, rule.active) for rule in routing.rules((await desk.snapshot()).proxy)] == [(1, True), (2, False)]
    assert (await desk.plan(SetRule(2, {"active": "1"}))).title == "rule enable 2"
    await desk.do(SetRule(2, {"active": "1"}))
    assert len(rules(desk)) == 2


USELESS = [
    ({"client_addr": "10.%.1"}, "would leave this rule out"),
    ({"match_digest": "^SELECT ("}, "not a valid regular expression"),
    ({"match_pattern": "*x", "negate_match_pattern": "1"}, "not a valid regular expression"),
    ({"match_digest": "id = 5"}, "has a value in it"),
    ({"match_digest": "^SELECT", "username": "app"}, "rule 2 comes first"),
    ({"replace_pattern": "x"}, "needs a match_pattern"),
    ({"digest": "SELECT"}, "not a digest"),
    ({"retries": "1001"}, "from 0 to 1000"),
    ({"apply": None}, "cannot be NULL"),
    ({"error_msg": ""}, "--null error_msg"),
    ({"re_modifiers": "i"}, "CASELESS, GLOBAL"),
    ({"attributes": "{"}, "must be JSON"),
    ({"match_digets": "x"}, "Did you mean match_digest"),
    ({}, "at least one"),
]


async def test_a_rule_that_would_not_work_is_refused(desk):
    for typed, complaint in USELESS:
        with pytest.raises(InputError, match=complaint):
            await desk.act(AddRule(typed))
        assert desk.sim.changes == []


HARMFUL = [
    (RemoveRule(1), "wrong-hostgroup"),
    (MoveRule(2, Place(before=1)), "wrong-hostgroup"),
    (AddRule({"match_digest": "^UPDATE stock", "destination_hostgroup": str(READER)}), "wrong-hostgroup"),
    (AddRule({"match_digest": "ledger", "destination_hostgroup": str(READER)}), "wrong-hostgroup"),
    (AddRule({"match_pattern": "^SHOW", "destination_hostgroup": "55"}), "empty-hostgroup"),
    (RemoveRule(0), "pinned-sessions"),
    (AddRule({"match_digest": "@@", "apply": "1"}, Place(-5)), "pinned-sessions"),
]


async def test_guards_stop_edits_that_would_hurt(desk):
    desk.sim.sql(config.driver_rule(), LOAD)
    desk.sim.client().sql("DELETE FROM ledger WHERE id = 1", "SELECT @@session.sql_mode")
    for intent, guard in HARMFUL:
        assert await desk.guards(intent) == {guard}, intent


async def test_a_rule_for_drivers_that_no_statement_needs_goes_with_a_warning(desk):
    desk.sim.sql(config.driver_rule(), LOAD)
    desk.sim.client().sql("DELETE FROM ledger WHERE id = 1")
    plan = await desk.plan(RemoveRule(0))
    assert not plan.guards
    assert any(note.startswith("WARNING: Rule 0 is there for the start-up queries") for note in plan.notes)


async def test_first_stays_behind_the_rule_for_drivers_and_temporary_rules_cannot_be_edited(desk):
    desk.sim.sql(config.driver_rule(), LOAD)
    await desk.do(AddRule(REPORTS, Place(first=True)))
    assert rules(desk, "rule_id, multiplex, destination_hostgroup")[:2] == [("0", "2", None), ("1", None, "100")]
    desk.sim.sql(
        "INSERT INTO mysql_query_rules (rule_id, active, comment) VALUES (-2, 1, '[proxydeck:temporary]')", LOAD
    )
    with pytest.raises(InputError, match="temporary"):
        await desk.plan(RemoveRule(-2))
    assert "unfinished-action" in await desk.guards(SetRule(1, {"comment": "x"}))


async def test_a_rule_that_fails_seen_statements_must_be_confirmed_by_name(desk):
    client = desk.sim.client().sql("DELETE FROM ledger")
    block = AddRule({"match_digest": "^DELETE FROM ledger$", "error_msg": "No"})
    assert (await desk.plan(block)).confirm_names == ("block",)
    assert await desk.guards(block) == {"statements-fail"}
    await desk.do(block, "statements-fail")
    with pytest.raises(StatementError, match="No"):
        client.sql("DELETE FROM ledger")


async def test_other_peoples_edits_and_different_rules_under_one_id_are_guarded(desk_at):
    desk = desk_at(proxies=2)
    desk.sim.sql("UPDATE mysql_query_rules SET comment = 'x' WHERE rule_id = 2")
    assert await desk.guards(SetRule(2, {"retries": "1"})) == {"unloaded-edits"}
    await desk.do(SetRule(2, {"comment": "x"}))
    desk.sim.admins[1].sql("UPDATE mysql_query_rules SET match_digest = '^SHOW' WHERE rule_id = 2", LOAD)
    assert await desk.guards(RemoveRule(2)) == {"proxies-differ"}


async def test_a_proxy_without_a_definition_has_its_rules_edited(desk_at):
    desk = desk_at(empty=True)
    desk.sim.sql(
        "INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (100, 'db1')", "LOAD MYSQL SERVERS TO RUNTIME"
    )
    await desk.do(AddRule(REPORTS))
    assert rules(desk) == [("10", REPORTS["match_digest"])]
