"""How a split is planned, on the sandbox. tests/commands/test_split.py shows that it works."""

import contextlib
import re
from dataclasses import replace

import pytest

from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.set import Set
from proxydeck.actions.verbs.undo import Undo
from proxydeck.actions.verbs.user import AddUser, SetUser
from proxydeck.doctor.fix import Fix
from proxydeck.errors import InputError
from proxydeck.health.assessment import Assessment
from proxydeck.health.examine import report
from proxydeck.model.condition import Condition
from proxydeck.model.stored_programs import NodePrograms, Program, ProgramKind
from proxydeck.observe.observer import Observer
from proxydeck.rules import routing, split, split_refusals
from proxydeck.rules.chain import Chain, ClientQuery
from proxydeck.rules.digest_text import digest_text
from proxydeck.rules.split import writer_only_names
from tests.actions.split_definitions import HARMLESS, NAMES, NEED_THE_WRITER
from tests.actions.test_setup import everything, setup, with_app
from tests.doctor.cases_sessions import MARIADB_JAVA
from tests.lab import config

FIX = Fix("stale-reads")
INIT_CONNECT = "SELECT hostgroup_id, init_connect FROM runtime_mysql_hostgroup_attributes ORDER BY 1"


def vary(desk, **values):
    variables = {f"mysql-{name}": value for name, value in values.items()}
    desk.sim.sql(*config.set_variables(variables), *config.load_and_save(["MYSQL VARIABLES"]))


def closes_the_readers(plan):
    return any(staging.paused_readers for step in plan.steps for staging in getattr(step, "stagings", ()))


@pytest.mark.parametrize("splits", [False, True])
async def test_the_doctor_has_nothing_to_say_about_what_setup_chose(desk_at, splits):
    desk = desk_at(empty=True, proxies=2)
    for node in desk.sim.nodes:
        node.set(max_connections=151)
    assert (await desk.do(setup(split=splits, app_user="app", app_password=config.APP.password))).saved
    await desk.settle()
    assert report(await desk.snapshot(), frozenset({"known-vulnerability"})).findings == ()


async def test_the_fix_keeps_what_the_old_rule_and_the_old_settings_did_and_is_undone(desk):
    desk.sim.sql(
        "UPDATE mysql_query_rules SET schemaname = 'shop', timeout = 900 WHERE rule_id = 2",
        *config.load_and_save(["MYSQL QUERY RULES"]),
    )
    vary(desk, free_connections_pct=40, init_connect="SET NAMES latin1;")
    before = everything(desk)
    assert closes_the_readers(await desk.plan(FIX))
    await desk.do(FIX)
    assert desk.sim.sql(INIT_CONNECT) == [("101", f"SET NAMES latin1, {split.WAIT}, SESSION tx_read_only = 1")]
    assert desk.sim.sql("SELECT free_connections_pct FROM mysql_hostgroup_attributes") == [("40",)]
    rules = "SELECT username, destination_hostgroup, timeout FROM mysql_query_rules WHERE schemaname = 'shop'"
    reading = desk.sim.sql(f"{rules} AND flagOUT IS NULL ORDER BY rule_id")
    assert reading == [("app", "101", None), ("app", None, "900")]
    await desk.do(Undo())
    assert (everything(desk), desk.sim.sql(INIT_CONNECT)) == (before, [])


async def test_connections_that_may_have_been_recycled_are_closed_by_whatever_ends_the_recycling(desk):
    await desk.do(FIX)
    vary(desk, reset_connection_algorithm=2)
    assert closes_the_readers(await desk.plan(FIX))
    assert closes_the_readers(await desk.plan(Set("mysql-reset_connection_algorithm", "1")))
    assert not closes_the_readers(await desk.plan(Set("mysql-max_connections", "77")))


async def test_several_writers_wait_too_and_a_hostgroup_that_others_use_stays_writable(desk_at):
    desk = desk_at(max_writers=2)
    desk.sim.sql("INSERT INTO mysql_users (username, default_hostgroup) VALUES ('bi', 101)", "LOAD MYSQL USERS TO RUN")
    await desk.do(FIX)
    assert desk.sim.sql(INIT_CONNECT) == [("100", f"SET {split.WAIT}"), ("101", f"SET {split.WAIT}")]


@pytest.mark.parametrize(("select", "guards"), [("SELECT", {"split-unsafe"}), ("SELECT SQL_CALC_FOUND_ROWS", set())])
async def test_a_count_of_rows_that_a_reader_would_have_found_refuses(desk_at, select, guards):
    desk = desk_at(empty=True)
    await desk.do(replace(with_app(), split=False))
    await desk.settle()
    client = desk.sim.client()
    client.sql(f"{select} id FROM t LIMIT 3")
    client.sql("SELECT FOUND_ROWS()")
    assert await desk.guards(with_app()) == guards


async def test_a_split_that_would_not_work_is_not_planned(desk_at):
    desk = desk_at(empty=True)
    vary(desk, query_digests="false")
    with pytest.raises(InputError, match="set mysql-query_digests on"):
        await desk.plan(with_app())
    vary(desk, query_digests="true")
    desk.sim.sql("INSERT INTO mysql_hostgroup_attributes (hostgroup_id, init_connect) VALUES (101, 'CALL p()')")
    with pytest.raises(InputError, match="init_connect of hostgroup 101"):
        await desk.plan(with_app())


@pytest.mark.parametrize(
    ("body", "stays"),
    [
        ("BEGIN UPDATE t SET a = 1; RETURN 1; END", True),
        ("RETURN @tenant", True),
        ("RETURN (SELECT COUNT(*) FROM `information_schema`.processlist)", True),
        ("RETURN IS_FREE_LOCK ('a')", True),
        ("RETURN (SELECT a FROM `größe (alt)`)", True),
        ("RETURN (SELECT REPLACE(`update`, 'DELETE', @@hostname) FROM t)", False),
    ],
)
def test_a_view_is_judged_by_the_functions_that_it_calls(body, stays):
    view = Program(ProgramKind.VIEW, "app", "v", "select `app`.`f`() AS `f()`")
    node = NodePrograms((view, Program(ProgramKind.FUNCTION, "app", "f", body)), unreplicated={"größe (alt)"})
    names = writer_only_names([node])
    assert [name for name in names if name != "f"] == ["größe (alt)", *["v"] * stays]
    assert ("f" in names) == any(word in body for word in ("LOCK", "alt", "@tenant"))
    assert split.let_through({"match_pattern": split.harmless_text(names)}, [*names, "vv"]) == ["vv"]


async def test_a_login_that_cannot_see_the_views_is_no_evidence(desk):
    for node in desk.sim.nodes:
        node.programs.visible = False
    assert any("NOT CHECKED" in note and "SHOW VIEW" in note for note in (await desk.plan(FIX)).notes)


async def test_the_list_of_rules_names_the_long_pattern(desk):
    await desk.do(FIX)
    assert routing.rules((await desk.snapshot()).proxy)[0].match == "user app, a harmless SELECT"


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE e (v varchar(40) default ') engine=memory') -- don't drop",
        "CREATE TABLE e AS SELECT ') ENGINE=MyISAM' v /* it's a copy */",
        "CREATE TABLE e AS SELECT * FROM src WHERE f(1) AND engine = memory",
        "CREATE TABLE e (engine int, memory int, check (engine = memory))",
        "CREATE TABLE e (id int); UPDATE src SET a = f(1), engine=memory",
        "CREATE TABLE e (id int) ENGINE=MyISAM ROW_FORMAT=FIXED",
        "CREATE TABLE e (id int) ENGINE=MyISAM PARTITION BY KEY(id) (PARTITION p ENGINE = MyISAM)",
        "CREATE TABLE global_priv (id int) ENGINE=Aria DEFAULT CHARSET=utf8 PAGE_CHECKSUM=1 TRANSACTIONAL=1",
    ],
)
def test_only_an_engine_that_innodb_can_replace_is_rewritten(statement):
    assert not re.search(split_refusals.BECOMES_INNODB["match_pattern"], statement, re.IGNORECASE)
    assert re.search(
        split_refusals.BECOMES_INNODB["match_pattern"],
        "CREATE TABLE e (id int) ENGINE=MyISAM AUTO_INCREMENT=7",
        re.IGNORECASE,
    )


@pytest.mark.parametrize("statement", [*NEED_THE_WRITER, *HARMLESS], ids=lambda statement: statement[:60])
def test_a_definition_fails_only_if_a_reader_would_answer_wrongly_afterwards(statement):
    digest = digest_text(statement, {})
    rules = [{**rule, "re_modifiers": "CASELESS"} for rule in split_refusals.failing_definitions(NAMES)]
    walk = next(Chain.of(rules).walks(ClientQuery(statement, digest)))
    is_sent_there = re.search(split_refusals.DEFINES, digest, re.IGNORECASE)
    assert bool(is_sent_there and walk.matched) == (statement in NEED_THE_WRITER)


UNSAFE = {
    "runs `SELECT @@warning_count`": lambda desk: desk.sim.client().sql("SELECT @@warning_count"),
    "view app.n has FOUND_ROWS()": lambda desk: desk.sim.nodes[0].programs.add("view", "n", "select found_rows() AS n"),
    "has run `ALTER TABLE t ENGINE=MyISAM`": lambda desk: desk.sim.client().sql("ALTER TABLE t ENGINE=MyISAM"),
    "procedure app.daily gives": lambda desk: desk.sim.nodes[0].programs.add(
        "procedure", "daily", "EXECUTE IMMEDIATE CONCAT('CREATE TABLE log_', day, ' (a INT) ENGINE=ARCHIVE')"
    ),
    "default_storage_engine is Aria": lambda desk: setattr(desk.sim.nodes[1].programs, "default_engine", "Aria"),
}


@pytest.mark.parametrize("reason", UNSAFE)
async def test_an_application_for_which_no_rule_would_do_refuses(desk, reason):
    await desk.settle()
    desk.sim.client().sql("CREATE TABLE becomes_innodb (a INT) ENGINE=MyISAM")
    assert await desk.guards(FIX) == set()
    UNSAFE[reason](desk)
    assert any(guard.name == "split-unsafe" and reason in guard.message for guard in (await desk.plan(FIX)).guards)


async def test_a_stream_notices_a_table_that_is_made_on_a_node_until_the_fix_has_run(desk):
    await desk.do(FIX)
    await desk.settle()
    stream = Observer(desk.sim.fork(), desk.sim.clock).watch()

    async def conditions(seconds):
        return [Assessment(await anext(stream)).select()[0].condition for _ in range(seconds)]

    async with contextlib.aclosing(stream):
        assert set(await conditions(5)) == {Condition.HEALTHY}
        desk.sim.nodes[0].programs.unreplicated = ["log"]
        assert (await conditions(32))[-1] is Condition.DEGRADED
        await desk.do(FIX)
        assert (await conditions(10))[-1] is Condition.HEALTHY


async def meets_the_checks(desk, user):
    chain = Chain.of((await desk.snapshot()).proxy.records("runtime_mysql_query_rules"))
    text = "ALTER TABLE t ENGINE=MyISAM"
    return any(rule.get("error_msg") for rule in next(chain.walks(ClientQuery(text, text, user=user))).matched)


async def stale_reads(desk):
    return [each.message for each in report(await desk.snapshot(), cluster=100).findings if each.code == "stale-reads"]


def add_by_hand(desk, user, hostgroup):
    desk.sim.sql(f"INSERT INTO mysql_users (username, default_hostgroup) VALUES ('{user}', {hostgroup})")


async def test_on_a_shared_proxy_the_checks_follow_the_users_of_their_cluster(desk_at):
    desk = desk_at(clusters=2, proxies=2)
    await desk.do(FIX, cluster="100")
    notes = (await desk.plan(AddUser("new", "secret", {"default_hostgroup": "100"}))).notes
    assert any("Its reads are NOT split" in note for note in notes)
    for name, hostgroup in (("new", "100"), ("other", "200")):
        await desk.do(AddUser(name, "secret", {"default_hostgroup": hostgroup}), "app-login")
    assert [await meets_the_checks(desk, user) for user in ("app", "new", "other")] == [True, True, False]
    await desk.do(SetUser("other", {"default_hostgroup": "100"}), "app-login", "wrong-hostgroup")
    assert await meets_the_checks(desk, "other") and not await stale_reads(desk)

    add_by_hand(desk, "typed", 100)
    assert "split-unsafe" in await desk.guards(Load(("users",)))
    desk.sim.sql("LOAD MYSQL USERS TO RUNTIME")
    assert "Nothing stops typed" in (await stale_reads(desk))[0]
    await desk.do(FIX, cluster="100")
    assert await meets_the_checks(desk, "typed") and not await stale_reads(desk)


async def test_the_checks_for_everybody_are_narrowed_for_a_user_of_other_servers(desk):
    await desk.do(FIX)
    assert await meets_the_checks(desk, "anybody")
    desk.sim.sql("INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (7, 'x')", "LOAD MYSQL SERVERS TO RUNTIME")
    await desk.settle()
    before = everything(desk)
    await desk.do(AddUser("other", "", {"default_hostgroup": "7"}), "app-login")
    assert [await meets_the_checks(desk, user) for user in ("app", "other")] == [True, False]
    await desk.do(Undo())
    assert everything(desk) == before


async def test_a_verdict_says_when_the_nodes_tables_could_not_be_seen(desk):
    async def reasons(snapshot):
        assessment = Assessment(snapshot)
        gaps = assessment.select()[0].gaps
        assert set(gaps) <= set(assessment.report().gaps)
        return " ".join(gap.reason for gap in gaps)

    async def read():
        observer = Observer(desk.sim.fork(), desk.sim.clock)
        observer.counts_clients = True
        return await observer.with_programs_for_rules(await observer.read())

    assert not await reasons(await read())
    await desk.do(FIX)
    assert not await reasons(snapshot := await read())
    assert "have not been read" in await reasons(replace(snapshot, programs=None))
    assert "--node-user" in await reasons(replace(snapshot, programs={}, frame=replace(snapshot.frame, nodes=())))
    desk.sim.nodes[0].programs.visible = False
    assert not await reasons(await read())
    for node in desk.sim.nodes:
        node.programs.visible = False
    assert "SHOW VIEW" in await reasons(await read())


async def test_a_user_that_moves_to_other_servers_leaves_its_split_behind(desk_at):
    desk = desk_at(clusters=2)
    await desk.do(FIX, cluster="100")
    rules = "SELECT rule_id FROM runtime_mysql_query_rules WHERE username = 'app' AND comment LIKE 'proxydeck%'"
    await desk.do(SetUser("app", {"default_hostgroup": "200"}), "app-login", "wrong-hostgroup")
    assert desk.sim.sql(rules) == []

    await desk.do(Undo(), "app-login", "wrong-hostgroup")
    desk.sim.sql("UPDATE mysql_users SET default_hostgroup = 200", "LOAD MYSQL USERS TO RUNTIME")
    health = Assessment(await desk.snapshot()).select("100")[0]
    assert health.condition is Condition.DEGRADED and "its writes go to other servers" in health.explanation
    await desk.do(FIX, "wrong-hostgroup", cluster="100")
    assert desk.sim.sql(rules) == []


async def test_the_plan_follows_a_statement_through_its_new_rules_in_any_case_of_letters(desk):
    desk.sim.client().sql("select a from INFORMATION_SCHEMA.TABLES", "select b from t").close()
    moved = [note for note in (await desk.plan(FIX)).notes if " -> " in note]
    assert [("INFORMATION_SCHEMA" in note, "-> hostgroup 100" in note) for note in moved] == [(True, True)]


@pytest.mark.parametrize("fix", [FIX, Fix("leaked-state")])
async def test_the_rules_for_settings_hide_no_pin_of_a_driver_and_seem_to_fail_no_plain_set(desk, fix):
    desk.sim.client().sql("SET autocommit = 0", "CREATE OR REPLACE TEMPORARY TABLE t (n INT)").close()
    assert not [note for note in (await desk.plan(fix)).notes if "SET autocommit" in note]
    await desk.do(fix)
    desk.sim.client().sql(MARIADB_JAVA).close()
    assert any((edit.after or {}).get("digest") for edit in (await desk.plan(Fix("driver-pins"))).rows)
