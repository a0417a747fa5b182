"""The review of the state that a plan would leave, on the sandbox. bench/plans.py holds it against real clients."""

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.rule_order import Place
from proxydeck.actions.review import node_transactions
from proxydeck.actions.review.node_transactions import NodeTransactions
from proxydeck.actions.verbs.export.apply import ApplyFile
from proxydeck.actions.verbs.export.export import export_to
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.rule import AddRule, DigestRule
from proxydeck.actions.verbs.set import Set, SetOnServer
from proxydeck.actions.verbs.undo import Undo
from proxydeck.actions.verbs.user import RemoveUser, SetUser
from proxydeck.clients.locks import NodeSession
from proxydeck.doctor.fix import Fix
from proxydeck.model import quoting
from proxydeck.observe.observer import Observer
from tests.actions.test_on_call import list_sessions
from tests.lab import config

MODULES = (*config.MODULES, "ADMIN VARIABLES")
STATEMENTS = ("SELECT NOW()", "SELECT FOUND_ROWS()", "SELECT ticket()", "SELECT a FROM t", "UPDATE t SET a = 1")


def variable(name, value):
    return config.set_variables({name: value}), Set(name, str(value))


def user(column, value):
    return [f"UPDATE mysql_users SET {column} = {value}"], SetUser("app", {column: str(value)})


def rule(pattern, **cells):
    cells = {"match_digest": pattern, **{name: str(value) for name, value in cells.items()}}
    return [quoting.insert("mysql_query_rules", [{"rule_id": -5, "active": 1, **cells}])], AddRule(cells, Place(-5))


EDITS = {
    "a wrong monitor password": ("monitor-login", *variable("mysql-monitor_password", "mistyped")),
    "no monitor": ("unmonitored", *variable("mysql-monitor_enabled", "false")),
    "an admin login less": ("lock-out", *variable("admin-admin_credentials", "admin:other")),
    "too few clients": ("limit-in-use", *variable("mysql-max_connections", 4)),
    "enough clients": (None, *variable("mysql-max_connections", 400)),
    "a long delay": ("statements-fail", *rule("^UPDATE", delay=2000)),
    "a short delay": (None, *rule("^UPDATE", delay=300)),
    "a short delay for most of a few clients' statements": ("statements-fail", *rule("^SELECT", delay=5)),
    "short delays that add up": ("statements-fail", *rule(".", delay=300)),
    "a delay for every statement": ("statements-fail", *variable("mysql-default_query_delay", 5)),
    "nobody's reads sent nowhere": (None, *rule("^SELECT b", destination_hostgroup=7, apply=1)),
    "too few clients of a user": ("limit-in-use", *user("max_connections", 2)),
    "a user switched off": ("user-in-use", *user("active", 0)),
    "a user removed": ("user-in-use", ["DELETE FROM mysql_users"], RemoveUser("app")),
    "TLS for plain clients": ("user-in-use", *user("use_ssl", 1)),
    "split transactions": ("split-unsafe", *user("transaction_persistent", 0)),
    "a user on the readers": ("wrong-hostgroup", *user("default_hostgroup", 101)),
    "writes on the readers": ("wrong-hostgroup", *rule("^UPDATE", destination_hostgroup=101, apply=1)),
    "writes mirrored to the readers": ("wrong-hostgroup", *rule("^UPDATE", mirror_hostgroup=101)),
    "reads mirrored to the readers": (None, *rule("^SELECT a FROM t$", mirror_hostgroup=101)),
    "a read-only writer": ("statements-fail", *variable("mysql-init_connect", "SET SESSION TRANSACTION READ ONLY")),
    "a second writer": (
        "statements-fail",
        ["UPDATE mysql_galera_hostgroups SET max_writers = 2"],
        Set("max_writers", "2"),
    ),
    "an error": ("statements-fail", *rule("^UPDATE", error_msg="No")),
    "an error for nobody": (None, *rule("^DELETE", error_msg="No")),
    "a lost write": ("statements-fail", *rule("^UPDATE", OK_msg="Fine")),
    "a short timeout": ("statements-fail", *rule("^UPDATE", timeout=100)),
    "a long timeout": (None, *rule("^UPDATE", timeout=5000)),
    "a cached time": ("cache-unsafe", *rule("NOW", cache_ttl=900)),
    "a cached count": ("cache-unsafe", *rule("FOUND_ROWS", cache_ttl=900)),
    "a cached write": ("cache-unsafe", *rule("ticket", cache_ttl=900)),
    "a cached read": (None, *rule("^SELECT a", cache_ttl=900)),
    "an unusable writer": (
        "last-writer",
        ["UPDATE mysql_servers SET max_connections = 0 WHERE hostname = 'db1'"],
        SetOnServer("db1", {"max_connections": "0"}),
    ),
    "an unusable standby": (
        None,
        ["UPDATE mysql_servers SET max_connections = 0 WHERE hostname = 'db2'"],
        SetOnServer("db2", {"max_connections": "0"}),
    ),
    "a small pool without sharing": (
        "limit-in-use",
        ["UPDATE mysql_servers SET max_connections = 2", *config.set_variables({"mysql-multiplexing": "0"})],
        None,
    ),
}


async def in_use(desk):
    desk.sim.sql(*config.set_variables({"mysql-have_ssl": "true"}), *config.load_and_save(["MYSQL VARIABLES"]))
    for node in desk.sim.nodes:
        node.programs.add("function", "ticket", "BEGIN INSERT INTO t VALUES (); RETURN 1; END")
    await desk.settle()
    for statement in STATEMENTS:
        desk.sim.client().sql(statement)
    desk.sim.sql("UPDATE stats_mysql_query_digest SET sum_time = 400000 WHERE digest_text LIKE 'UPDATE%'")


async def exported(desk, path):
    await export_to(path, Observer(desk.sim, desk.clock), desk.journal, with_secrets=True)
    return ApplyFile.read(path, prune=True)


@pytest.mark.parametrize("name", EDITS)
async def test_the_same_edit_gets_the_same_answer_from_every_verb(desk, tmp_path, name):
    guard, sql, intent = EDITS[name]
    await in_use(desk)
    answers = [await desk.guards(intent)] if intent else []
    desk.sim.sql(*sql)
    answers.append(await desk.guards(Load("all")))
    applying = await exported(desk, tmp_path / "edited.toml")
    desk.sim.sql(*(f"LOAD {module} FROM DISK" for module in MODULES))
    answers.append(await desk.guards(applying))
    assert answers == [{guard} - {None}] * len(answers)


@pytest.mark.parametrize("intent", [Set("mysql-default_query_delay", "5"), rule(".", delay=5)[1]])
async def test_a_short_delay_is_a_warning_among_many_clients_unless_it_holds_up_a_commit(desk, intent):
    await in_use(desk)
    for _ in range(40):
        desk.sim.client()
    plan = await desk.plan(intent)
    assert not plan.guards and any(note.startswith("WARNING") and "WAIT for 5 ms" in note for note in plan.notes)
    desk.sim.client().sql("BEGIN", "UPDATE t SET a = 1", "COMMIT")
    assert await desk.guards(intent) == {"statements-fail"}


@pytest.mark.parametrize("cells", [{"delay": "10"}, {"error_msg": "No"}, {"OK_msg": "Fine"}])
async def test_naming_the_digest_of_commit_excuses_no_rule(desk, cells):
    await in_use(desk)
    desk.sim.client().sql("BEGIN", "UPDATE t SET a = 1", "COMMIT")
    [(digest,)] = desk.sim.sql("SELECT digest FROM stats_mysql_query_digest WHERE digest_text = 'COMMIT'")
    assert await desk.guards(AddRule({"digest": digest, **cells}, Place(-5))) == {"statements-fail"}


@pytest.mark.parametrize(("node", "guards"), [("db1", {"limit-in-use"}), ("db2", set())])
async def test_a_latency_limit_that_a_hiccup_reaches_is_refused_only_where_no_other_server_helps(desk, node, guards):
    await in_use(desk)
    plan = await desk.plan(SetOnServer(node, {"max_latency_ms": "5"}))
    assert {guard.name for guard in plan.guards} == guards
    assert guards or any(note.startswith("WARNING: The latency limit") for note in plan.notes)


async def test_a_reader_whose_latency_limit_is_low_already_is_no_help_to_the_other(desk):
    await in_use(desk)
    await desk.do(SetOnServer("db2", {"max_latency_ms": "5"}))
    assert await desk.guards(SetOnServer("db3", {"max_latency_ms": "5"})) == {"limit-in-use"}


async def test_an_undo_is_reviewed_too(desk):
    await desk.do(Set("mysql-max_connections", "4"))
    await desk.do(Set("mysql-max_connections", "400"))
    await in_use(desk)
    assert await desk.guards(Undo()) == {"limit-in-use"}


async def test_a_lesser_finding_is_a_warning_and_an_old_problem_is_neither(desk):
    desk.sim.sql("INSERT INTO mysql_users (username, default_hostgroup) VALUES ('lost', 7)", "LOAD MYSQL USERS TO RUN")
    plan = await desk.plan(Set("mysql-wait_timeout", "28800"))
    assert not plan.guards
    assert [note.partition(":")[0] for note in plan.notes if "WARNING" in note] == ["WARNING (timeout-in-milliseconds)"]


async def test_a_rule_for_one_digest_does_what_it_is_there_for_unless_it_caches_wrongly(desk):
    await in_use(desk)
    [(digest,)] = desk.sim.sql("SELECT digest FROM stats_mysql_query_digest WHERE digest_text = 'SELECT NOW()'")
    for effect, value in (("block", None), ("delay", 5000), ("limit", 1)):
        plan = await desk.plan(DigestRule(effect, digest, value))
        assert not plan.guards
        assert effect == "limit" or any(note.startswith("WARNING: app runs `SELECT NOW()`") for note in plan.notes)
    assert await desk.guards(DigestRule("cache", digest, 5000)) == {"cache-unsafe"}


@pytest.mark.parametrize(
    ("clients", "text", "is_refused"),
    [(1, "SELECT a FROM t", True), (0, "SELECT a FROM t", True), (1, "SELECT b", True), (0, "SELECT b", False)],
)
async def test_an_error_for_a_prepared_statement_is_refused_while_it_is_held_or_in_use(desk, clients, text, is_refused):
    await in_use(desk)
    row = {"username": "app", "query": text, "ref_count_client": clients}
    desk.sim.sql(quoting.insert("stats_mysql_prepared_statements_info", [row]))
    assert ("proxy-crash" in await desk.guards(rule("^SELECT [ab]", error_msg="No")[1])) is is_refused
    assert await desk.guards(rule("^DELETE", error_msg="No")[1]) == set()


async def test_a_hostgroup_that_came_with_its_rule_goes_with_it_and_the_rule_goes_first(desk, tmp_path):
    await desk.settle()
    desk.sim.sql("INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (7, 'db3')")
    desk.sim.sql(*rule("^SELECT report", destination_hostgroup=7, apply=1)[0])
    applying = await exported(desk, tmp_path / "more.toml")
    desk.sim.sql(*(f"LOAD {module} FROM DISK" for module in MODULES))
    await desk.do(applying)
    desk.sim.client().sql("SELECT report FROM t").close()
    loads = [each.sql for each in (await desk.plan(Undo())).statements if each.sql.startswith("LOAD")]
    assert loads[:2] == ["LOAD MYSQL QUERY RULES TO RUNTIME", "LOAD MYSQL SERVERS TO RUNTIME"]
    await desk.do(Undo())
    assert desk.sim.online(7) == []


async def test_an_emergency_rule_goes_to_the_proxies_that_answer_and_later_to_the_other(desk_at):
    desk = desk_at(proxies=2)
    await in_use(desk)
    [(digest,)] = desk.sim.sql("SELECT digest FROM stats_mysql_query_digest WHERE digest_text LIKE 'UPDATE%'")
    blocking = f"SELECT rule_id FROM runtime_mysql_query_rules WHERE digest = '{digest}'"
    first, second = desk.sim.admins
    second.kill()
    outcome = await desk.act(DigestRule("block", digest))
    assert outcome.status is Status.INCOMPLETE and "proxy2:6032 does not answer, and does NOT get" in outcome.message
    assert first.sql(blocking)
    second.restart()
    await desk.settle()
    await desk.do(DigestRule("block", digest))
    assert second.sql(blocking) == first.sql(blocking)


async def test_an_outage_that_was_there_before_does_not_refuse_the_first_of_two_fixes(desk):
    desk.sim.sql(
        "UPDATE mysql_galera_hostgroups SET active = 0, writer_is_also_reader = 0", "LOAD MYSQL SERVERS TO RUN"
    )
    await desk.settle()
    assert await desk.guards(Fix("inactive-definition")) == set()


async def test_a_user_that_only_reads_may_go_to_the_readers(desk):
    desk.sim.sql("INSERT INTO mysql_users (username, default_hostgroup) VALUES ('bi', 100)", "LOAD MYSQL USERS TO RUN")
    for node in desk.sim.nodes:
        node.accounts["bi"] = ""
    await in_use(desk)
    plan = await desk.plan(SetUser("bi", {"default_hostgroup": "101"}))
    assert not plan.guards and any(note.endswith("The digests show no write of bi.") for note in plan.notes)
    desk.sim.sql("UPDATE stats_mysql_query_digest SET username = 'bi' WHERE digest_text LIKE 'UPDATE%'")
    assert await desk.guards(SetUser("bi", {"default_hostgroup": "101"})) == {"wrong-hostgroup"}


async def test_a_way_that_no_statement_takes_is_a_warning(desk):
    desk.sim.sql(
        "INSERT INTO mysql_users (username, default_hostgroup) VALUES ('idle', 100)", "LOAD MYSQL USERS TO RUN"
    )
    moving = SetUser("idle", {"default_hostgroup": "7"})
    assert "empty-hostgroup" in await desk.guards(moving)
    await in_use(desk)
    plan = await desk.plan(moving)
    assert "empty-hostgroup" not in {guard.name for guard in plan.guards}
    assert any("WARNING (empty-hostgroup)" in note and "No statement" in note for note in plan.notes)
    assert "empty-hostgroup" in await desk.guards(SetUser("app", {"default_hostgroup": "7"}))


async def test_a_lowered_limit_whose_use_is_not_known_is_a_warning(desk):
    desk.sim.sql(*config.set_variables({"mysql-max_allowed_packet": 65536}), "LOAD MYSQL VARIABLES TO RUNTIME")
    lower, higher = [await desk.plan(Set("mysql-max_allowed_packet", value)) for value in ("8192", "99999")]
    assert any("lowers mysql-max_allowed_packet from 65536 to 8192" in note for note in lower.notes)
    assert not any("lowers" in note for note in higher.notes)


@pytest.mark.parametrize(("pattern", "guards"), [("ticket", {"wrong-hostgroup"}), ("NOW", set())])
async def test_a_select_that_calls_a_writing_function_stays_on_the_writer(desk, pattern, guards):
    desk.sim.sql("DELETE FROM mysql_query_rules", *config.load_and_save(["MYSQL QUERY RULES"]))
    await in_use(desk)
    sql, intent = rule(pattern, destination_hostgroup=101, apply=1)
    assert await desk.guards(intent) == guards
    desk.sim.sql(*sql)
    assert await desk.guards(Load("rules")) == guards


async def test_without_a_node_login_a_function_that_leaves_the_writer_is_named_as_not_checked(desk):
    desk.sim.sql("DELETE FROM mysql_query_rules", *config.load_and_save(["MYSQL QUERY RULES"]))
    await in_use(desk)
    calling, plain = (rule(pattern, destination_hostgroup=101, apply=1)[1] for pattern in ("ticket", "^SELECT a"))
    assert not any("NOT CHECKED whether ticket" in note for note in (await desk.plan(calling)).notes)
    desk.sim.node_login = False
    assert any("NOT CHECKED whether ticket" in note for note in (await desk.plan(calling)).notes)
    assert not any("stored function" in note for note in (await desk.plan(plain)).notes)


@pytest.mark.parametrize(("old", "new", "warns"), [(0, 1000, True), (1000, 0, False), (1000, 2000, False)])
async def test_a_throttle_of_0_is_no_limit(desk, old, new, warns):
    name = "mysql-throttle_max_bytes_per_second_to_client"
    desk.sim.sql(*config.set_variables({name: old}), "LOAD MYSQL VARIABLES TO RUNTIME")
    assert any("This lowers" in note for note in (await desk.plan(Set(name, str(new)))).notes) is warns


async def test_the_rule_that_keeps_a_writing_function_on_the_writer_cannot_be_removed(desk):
    keeping, reading = (
        rule(p, destination_hostgroup=to, apply=1)[0][0] for p, to in (("ticket", 100), ("^SELECT", 101))
    )
    desk.sim.sql("DELETE FROM mysql_query_rules", keeping, reading.replace("-5", "9"))
    desk.sim.sql(*config.load_and_save(["MYSQL QUERY RULES"]))
    await in_use(desk)
    desk.sim.sql("DELETE FROM mysql_query_rules WHERE rule_id = -5")
    assert await desk.guards(Load("rules")) == {"wrong-hostgroup"}


async def test_an_urgent_rule_does_not_ask_the_nodes_for_their_functions(desk, monkeypatch):
    await in_use(desk)
    monkeypatch.setattr("proxydeck.actions.review.plan_review.programs_of", None)
    assert not await desk.guards(AddRule({"match_digest": "^UPDATE", "delay": "300"}, Place(first=True)))


@pytest.mark.parametrize("lasts", [0.1, 1.13, 1.6, 3.3])
@pytest.mark.parametrize("begins", [0.05, 0.5, 0.95])
def test_a_transaction_is_never_taken_for_older_than_it_is(lasts, begins):
    ages = NodeTransactions()
    for now in (1 + look / 4 for look in range(40)):
        began = now - (now - begins) % lasts
        session = NodeSession(7, "app", None, "", "Query", 0, "DO 1", "", int(now) - int(began))
        ages.take({("db1", 7): session}, now)
    assert lasts - 1.25 < ages.oldest_ms / 1000 <= lasts


async def test_busy_transactions_rule_out_an_idle_one_only_if_every_node_is_read(desk, monkeypatch):
    async def are_all_busy():
        observer = desk.executor()._observer
        await observer.read()
        return (await NodeTransactions.watched(observer, {"app"}, 1000)).are_all_busy

    monkeypatch.setattr(node_transactions, "_BETWEEN_LOOKS", 0)
    list_sessions(desk, (7, "app", "proxy1", 4000, "Query", 0, "UPDATE a", 0))
    assert await are_all_busy()
    desk.sim.nodes[1].error = "Cannot connect to db2:3306: no route to host."
    assert not await are_all_busy()
