"""An action's own changes reach disk, and nobody else's do."""

import pytest

from proxydeck.actions.planning.disk_rows import still_needed
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.rule_order import Place
from proxydeck.actions.records.claim import ClaimedProxy
from proxydeck.actions.records.journal import new_entry
from proxydeck.actions.verbs.add import Add
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.keep_writer import KeepWriter
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.reject import Reject
from proxydeck.actions.verbs.remove import Remove
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.actions.verbs.rule import AddRule, MoveRule, SetRule
from proxydeck.actions.verbs.save import Save
from proxydeck.actions.verbs.set import Set
from proxydeck.actions.verbs.setup import Setup
from proxydeck.actions.verbs.undo import Undo
from proxydeck.actions.verbs.undrain import Undrain
from proxydeck.actions.verbs.user import AddUser, RemoveUser, SetUser
from proxydeck.doctor.fix import Fix
from proxydeck.errors import InputError

LOAD_SERVERS, SAVE_SERVERS = "LOAD MYSQL SERVERS TO RUNTIME", "SAVE MYSQL SERVERS TO DISK"
LOAD_RULES = "LOAD MYSQL QUERY RULES TO RUNTIME"
TABLES = ("mysql_servers", "mysql_users", "mysql_query_rules", "global_variables", "mysql_galera_hostgroups")
RULE = {"match_digest": "^SELECT sleep", "timeout": "5000"}


def layer(desk, prefix):
    return [[sorted(admin.sql(f"SELECT * FROM {prefix}{t}"), key=str) for t in TABLES] for admin in desk.sim.admins]


def on_disk(desk, columns="hostname, weight"):
    return sorted(desk.sim.sql(f"SELECT {columns} FROM disk.mysql_servers"))


async def by_hand(desk, *statements):
    desk.sim.sql(*statements)
    await desk.settle()


async def only_db1_on_disk(desk):
    await by_hand(desk, "DELETE FROM disk.mysql_servers WHERE hostname <> 'db1'")


VERBS = [
    Promote("db2"),
    Drain("db1"),
    Remove("db3"),
    Reweight("db3", 5),
    Set("mysql-max_connections", "77"),
    Set("max_transactions_behind", "50"),
    AddRule(RULE),
    AddUser("shop", "pass'word"),
    SetUser("app", password="new one"),
    RemoveUser("app"),
]


@pytest.mark.parametrize("intent", VERBS, ids=lambda intent: type(intent).__name__)
async def test_a_trial_leaves_disk_alone_and_repeating_it_makes_it_last(desk_at, intent):
    desk = desk_at(proxies=2)
    before = layer(desk, "disk.")
    trial = await desk.do(intent, "app-login", "user-in-use", trial=True)
    assert (trial.saved, layer(desk, "disk.")) == (False, before)
    assert "trial" in trial.message
    repeat = await desk.do(intent, "app-login")
    assert (repeat.status, repeat.saved, repeat.changed) == (Status.DONE, True, True)
    assert layer(desk, "disk.") == layer(desk, "") != before
    assert (await desk.do(intent)).status is Status.UNCHANGED


@pytest.mark.parametrize("intent", VERBS, ids=lambda intent: type(intent).__name__)
async def test_an_action_lasts_without_a_save_statement(desk_at, intent):
    desk = desk_at(proxies=2)
    assert (await desk.do(intent, "app-login", "user-in-use")).saved
    assert layer(desk, "disk.") == layer(desk, "")
    assert not [each.sql for each in desk.sim.statements if each.sql.startswith("SAVE")]


async def test_an_undo_lasts_and_so_does_an_undrain_after_somebodys_save(desk):
    before = layer(desk, "disk.")
    await desk.do(AddRule(RULE), save=True)
    await desk.do(Undo())
    assert layer(desk, "disk.") == before
    await desk.do(Drain("db3"))
    desk.sim.sql(SAVE_SERVERS)
    await desk.do(Undrain("db3"))
    assert layer(desk, "disk.") == before


async def test_unsaved_edits_of_others_stay_unsaved_even_in_the_same_row(desk):
    await by_hand(desk, "UPDATE mysql_servers SET max_connections=7", LOAD_SERVERS)
    await desk.do(Reweight("db2", 950), trial=True)
    assert (await desk.do(Drain("db3"))).saved
    assert on_disk(desk, "hostname, weight, max_connections = 7") == [
        ("db1", "1000", "0"), ("db2", "900", "0"), ("db3", "0", "0"),
    ]  # fmt: skip
    await desk.do(Reweight("db3", 1), save=True)
    assert layer(desk, "disk.") == layer(desk, "")


async def test_load_stays_a_plain_load(desk):
    before = layer(desk, "disk.")
    desk.sim.sql("UPDATE mysql_servers SET weight=2000 WHERE hostname='db3'")
    assert (await desk.do(Load("servers"))).saved is None
    assert layer(desk, "disk.") == before


async def test_rows_that_only_disk_has_of_a_node_or_user_follow(desk):
    await desk.settle()
    await by_hand(
        desk, "SAVE MYSQL SERVERS FROM RUNTIME", SAVE_SERVERS, "DELETE FROM mysql_servers WHERE hostgroup_id <> 100",
        "SAVE MYSQL USERS FROM RUNTIME", "SAVE MYSQL USERS TO DISK",
        "DELETE FROM mysql_users WHERE frontend=0", "UPDATE mysql_users SET backend=1",
    )  # fmt: skip
    await desk.do(Drain("db2"))
    await desk.do(Remove("db3"), "last-reader")
    assert on_disk(desk) == [("db1", "1000"), *[("db2", "0")] * 3]
    assert (await desk.do(SetUser("app", password="new one"), "app-login")).saved
    assert desk.sim.sql("SELECT password FROM disk.mysql_users WHERE username='app'") == [("new one",)] * 2


@pytest.mark.parametrize("intent", [Drain("db1"), Remove("db1")], ids=["drain", "remove"])
async def test_disk_is_not_left_without_a_writer(desk, intent):
    await only_db1_on_disk(desk)
    assert any("NOT LAST" in note for note in (await desk.plan(intent)).notes)
    outcome = await desk.do(intent)
    assert outcome.saved is False and "hostgroup 100 would start with no usable server" in outcome.message
    assert on_disk(desk) == [("db1", "1000")]


async def test_nothing_goes_to_disk_that_relies_on_what_is_not_there(desk):
    await by_hand(desk, "INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (7, 'db3')", LOAD_SERVERS)
    await desk.do(Remove("db2"))
    desk.sim.sql("DELETE FROM disk.mysql_galera_hostgroups")
    desk.sim.sql("UPDATE disk.global_variables SET variable_value='old' WHERE variable_name='mysql-monitor_username'")
    before = layer(desk, "disk.")
    for intent, why in (
        (AddRule({**RULE, "destination_hostgroup": "7"}), "hostgroup 7 would start with no usable server for rule"),
        (Add("db2:3306"), "is not on disk itself"),
        (Set("mysql-monitor_password", "other"), "relies on mysql-monitor_username"),
    ):
        outcome = await desk.do(intent, "wrong-hostgroup", "monitor-login")
        assert outcome.saved is False and why in outcome.message
        assert layer(desk, "disk.") == before


async def test_the_result_says_so_where_other_unsaved_changes_would_undo_it(desk):
    desk.sim.sql("UPDATE disk.mysql_servers SET weight=5000 WHERE hostname='db1'")
    for _ in range(2):
        outcome = await desk.do(Promote("db2"))
        assert outcome.saved is False and "db1:3306 would be the writer" in outcome.message
    await only_db1_on_disk(desk)
    assert "db3:3306 in 100 has never been saved" in (await desk.do(Drain("db3"))).message
    assert "forgets wsrep_reject_queries" in (await desk.do(Reject("db3"))).message


async def test_a_disk_that_takes_no_write_is_not_reported_as_done(desk):
    desk.sim.sql(
        "CREATE TRIGGER disk.full BEFORE INSERT ON mysql_servers BEGIN SELECT RAISE(FAIL, 'disk is full'); END"
    )
    outcome = await desk.act(Drain("db3"))
    assert (outcome.exit, outcome.saved) == (5, False) and "disk is full" in outcome.message
    desk.sim.sql("DROP TRIGGER disk.full")
    assert (await desk.do(Drain("db3"))).saved


async def test_a_drain_that_waits_in_vain_lasts_all_the_same(desk):
    desk.sim.pin(desk.sim.nodes[2], 101)
    outcome = await desk.act(Drain("db3"), timeout=2)
    assert (outcome.exit, outcome.saved) == (5, True) and ("db3", "0") in on_disk(desk)


async def test_a_save_cannot_be_a_trial(desk):
    await desk.do(Drain("db3"), trial=True)
    with pytest.raises(InputError, match="Leave out --no-save"):
        await desk.plan(Save("servers"), trial=True)


@pytest.mark.parametrize("save", [False, True])
async def test_a_remove_that_stops_after_its_drain_leaves_the_drain_on_disk(desk, save):
    desk.sim.pin(desk.sim.nodes[2], 101)
    outcome = await desk.act(Remove("db3"), timeout=2, save=save)
    assert (outcome.exit, outcome.saved) == (5, True) and ("db3", "0") in on_disk(desk)


async def test_an_undo_does_not_save_the_unsaved_value_that_it_goes_back_to(desk):
    name = "mysql-max_connections"
    value = f"SELECT variable_value FROM {{}}global_variables WHERE variable_name='{name}'"
    desk.sim.sql(f"SET {name}=5", "LOAD MYSQL VARIABLES TO RUNTIME")
    await desk.do(Set(name, "800"))
    assert f"disk global_variables {name}: 800 -> 10000" in (await desk.plan(Undo())).changes
    await desk.do(Undo())
    assert [desk.sim.sql(value.format(each)) for each in ("disk.", "runtime_")] == [[("10000",)], [("5",)]]


async def test_a_mark_goes_to_disk_without_somebodys_unsaved_comment(desk):
    await by_hand(desk, "UPDATE mysql_servers SET comment='bob'", LOAD_SERVERS)
    before = layer(desk, "disk.")
    await desk.do(Drain("db3"), trial=True)
    assert (await desk.do(Drain("db3"))).saved
    assert on_disk(desk, "comment") == [("",), ("",), ("[proxydeck:drained weight=800]",)]
    # This passes over the repeat, which has nothing to undo in memory.
    assert (await desk.do(Undo())).saved
    assert layer(desk, "disk.") == before and desk.weights()["db3"] == 800


async def test_a_module_is_not_saved_without_one_that_it_relies_on(desk):
    await by_hand(desk, "INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (7, 'db3')", LOAD_SERVERS)
    rule = AddRule({**RULE, "destination_hostgroup": "7"})
    assert "worse-start" in await desk.guards(rule, save=True)
    await desk.do(rule, "wrong-hostgroup")
    assert await desk.guards(Save("rules")) == {"worse-start"}
    assert await desk.guards(Save(["servers", "rules"])) == await desk.guards(Save("servers")) == set()


@pytest.mark.parametrize("table", TABLES)
async def test_every_verb_is_planned_whatever_disk_lacks(desk, table):
    desk.sim.sql(f"DELETE FROM disk.{table}")
    others = [Undrain("db1"), Reject("db1"), KeepWriter(), Setup(("db1",), split=True), Fix("stale-reads")]
    assert sum([bool((await desk.plan(intent)).steps) for intent in (*VERBS, *others)]) >= len(VERBS)


@pytest.mark.parametrize("loaded", [[], ["LOAD MYSQL VARIABLES TO RUNTIME"]], ids=["unloaded", "loaded"])
async def test_a_change_that_is_edited_again_before_it_is_saved_is_not_called_saved(desk, monkeypatch, loaded):
    write = ClaimedProxy.write

    async def after_an_edit(link, sql, *condition):
        if sql.startswith("REPLACE INTO disk.global_variables"):
            desk.sim.sql("SET mysql-max_connections = 88", *loaded)
            return 0
        return await write(link, sql, *condition)

    monkeypatch.setattr(ClaimedProxy, "write", after_an_edit)
    outcome = await desk.act(Set("mysql-max_connections", "77"))
    assert outcome.saved is False and "mysql-max_connections was edited again" in outcome.message


async def test_a_command_with_nothing_to_do_says_so_if_its_node_is_not_on_disk(desk):
    await desk.do(Reweight("db3", 5))
    await only_db1_on_disk(desk)
    assert "NOT LAST" in str((await desk.plan(Reweight("db3", 5))).notes)


async def test_reverting_an_undo_gives_disk_back_what_only_disk_had_lost(desk):
    await by_hand(desk, "UPDATE mysql_servers SET weight = 7 WHERE hostname = 'db3'", LOAD_SERVERS)
    await desk.do(Reweight("db3", 5))
    entry = new_entry(await desk.plan(Undo()), "", await desk.snapshot())
    desk.sim.sql("UPDATE disk.mysql_servers SET weight = 800 WHERE hostname = 'db3'")
    [edit] = still_needed(entry, (await desk.snapshot()).proxy, in_force=False)
    assert (edit.before["weight"], edit.after["weight"]) == ("800", "5")


async def test_an_undo_does_not_save_a_rule_that_somebody_has_not_saved(desk):
    await by_hand(desk, "INSERT INTO mysql_query_rules (rule_id, active) VALUES (30, 1)", LOAD_RULES)
    before = layer(desk, "disk.")
    await desk.do(SetRule(30, {"active": "0"}))
    await desk.do(Undo())
    assert layer(desk, "disk.") == before


@pytest.mark.parametrize("back", [Undrain("db3"), Undo()], ids=str)
async def test_a_drain_does_not_carry_an_unsaved_weight_to_disk(desk, back):
    await desk.do(Reweight("db3", 50), trial=True)
    await desk.do(Drain("db3"))
    assert ("db3", "0", "[proxydeck:drained weight=800]") in on_disk(desk, "hostname, weight, comment")
    await desk.do(back)
    assert ("db3", "800", "") in on_disk(desk, "hostname, weight, comment") and desk.weights()["db3"] == 50


async def test_a_repeated_drain_does_not_carry_an_unsaved_weight_either(desk):
    for intent in (Reweight("db3", 50), Drain("db3")):
        await desk.do(intent, trial=True)
    assert (await desk.do(Drain("db3"))).saved
    assert ("db3", "0", "[proxydeck:drained weight=800]") in on_disk(desk, "hostname, weight, comment")


SAVED_RULES = "SELECT rule_id, timeout FROM disk.mysql_query_rules WHERE rule_id > 20 ORDER BY rule_id"


@pytest.mark.parametrize(
    ("intent", "rules", "saved"),
    [
        (MoveRule(31, Place(50)), [("30", "1"), ("50", "2")], True),
        (MoveRule(32, Place(50)), [("30", "1"), ("31", "2")], False),
        (AddRule({**RULE, "timeout": "5"}, Place(after=30)), [("30", "1"), ("31", "5"), ("32", "2")], True),
    ],
    ids=["edited", "never saved", "making room"],
)
async def test_a_rule_that_gets_another_id_keeps_what_disk_has(desk, intent, rules, saved):
    insert = "INSERT INTO mysql_query_rules (rule_id, active, timeout) VALUES"
    await by_hand(desk, f"{insert} (30, 1, 1), (31, 1, 2)", "SAVE MYSQL QUERY RULES TO DISK")
    await by_hand(
        desk, f"{insert} (32, 1, 3)", "UPDATE mysql_query_rules SET timeout = 9 WHERE rule_id = 31", LOAD_RULES
    )
    before = layer(desk, "disk.")
    assert ((await desk.do(intent)).saved, desk.sim.sql(SAVED_RULES)) == (saved, rules)
    await desk.do(Undo())
    assert layer(desk, "disk.") == before


async def test_repeating_the_trial_of_a_rule_saves_that_rule_alone(desk):
    for timeout in "12":
        await desk.do(AddRule({**RULE, "timeout": timeout}, Place(29 + int(timeout))), trial=True)
    assert (await desk.do(AddRule({**RULE, "timeout": "2"}))).saved
    assert desk.sim.sql(SAVED_RULES) == [("31", "2")]


async def test_a_weight_that_reaches_disk_ends_a_drain_that_only_disk_has(desk):
    await desk.do(Drain("db3"))
    await desk.do(Undrain("db3"), trial=True)
    await desk.settle()
    assert (await desk.do(Promote("db3"))).saved
    assert layer(desk, "disk.") == layer(desk, "")


@pytest.mark.parametrize("verb", [AddRule(RULE), Setup(("db1",), split=True)], ids=["rule add", "setup"])
async def test_a_new_row_that_replaces_one_which_only_disk_has_is_called_saved(desk, verb):
    await by_hand(desk, "DELETE FROM mysql_query_rules", LOAD_RULES, "SAVE MYSQL QUERY RULES TO DISK")
    taken = next(edit for edit in (await desk.plan(verb)).rows if edit.table == "mysql_query_rules").key["rule_id"]
    await by_hand(desk, f"INSERT INTO disk.mysql_query_rules (rule_id, active, cache_ttl) VALUES ({taken}, 1, 9000)")
    outcome = await desk.do(verb)
    assert outcome.saved, outcome.message
    assert layer(desk, "disk.") == layer(desk, "")
