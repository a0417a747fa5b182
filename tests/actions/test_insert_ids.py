"""The evidence on which the auto-increment delay goes off, and sessions kept by a warning or an advisory lock."""

import asyncio
import contextlib

import pytest

from proxydeck.actions.planning import session_plan
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.switch import clients
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.promote import Promote
from proxydeck.doctor.fix import Fix
from proxydeck.doctor.readiness import Outlook, readiness
from proxydeck.errors import StatementError
from proxydeck.model import quoting
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer
from tests.actions.test_sessions import DELAY, PIN, app, app_at, delay_is_off, idle_after, settings  # noqa: F401
from tests.doctor.cases_sessions import EMBEDDED, INSERT

SECRET = "pw-lichen-5521"
LONG = "a = b, " * 400
DETAILS = "SELECT variable_value FROM runtime_global_variables WHERE variable_name = 'mysql-show_processlist_extended'"
LOCK = "DO GET_LOCK('job', 1)"


def store(desk, *program):
    for node in desk.sim.nodes:
        node.programs.add(*program)


def once(desk, *statements, user="app"):
    desk.sim.client(user=user).sql(*statements).close()


def hide(desk):
    desk.sim.nodes[0].programs.visible = False


REFUSED = {
    "The trigger app.t on lines reads": lambda d: store(d, "trigger", "t", "SET NEW.p = LAST_INSERT_ID()", "lines"),
    "The view app.v reads": lambda d: store(d, "view", "v", "select last_insert_id() AS `id`"),
    "The function app.f uses procedure app.reader": lambda d: store(d, "function", "f", "BEGIN CALL reader(); END"),
    "runs `CALL app.reader(?)`": lambda d: once(d, "CALL app.reader(1)"),
    "runs dynamic SQL": lambda d: (store(d, "procedure", "any", "EXECUTE IMMEDIATE s"), once(d, "CALL any")),
    "A node has sql_auto_is_null on": lambda d: setattr(d.sim.nodes[0].programs, "auto_is_null", True),
    "`GRANT SELECT ON mysql.proc`": hide,
    "Without a node login": lambda d: setattr(d.sim, "node_login", False),
}


@pytest.mark.parametrize("reason", REFUSED)
async def test_a_program_that_may_read_an_id_or_cannot_be_seen_refuses(desk, app, reason):  # noqa: F811
    await app.start(INSERT)
    store(desk, "procedure", "reader", f"BEGIN DO '{SECRET}'; {EMBEDDED}; END")
    assert await desk.guards(Promote("db2")) == set()
    REFUSED[reason](desk)
    plan = await desk.plan(Promote("db2"))
    [guard] = plan.guards
    assert guard.name == "last-insert-id" and reason in guard.message
    await desk.do(Promote("db2"), "last-insert-id")
    assert SECRET not in f"{plan} {desk.journal.entries()}"


@pytest.mark.parametrize(("clients", "guards"), [(0, set()), (1, {"proxy-crash"})])
async def test_the_protecting_rules_must_not_fail_a_statement_that_is_prepared(desk, app, clients, guards):  # noqa: F811
    await app.start(INSERT)
    row = {"username": "app", "query": EMBEDDED, "ref_count_client": clients}
    desk.sim.sql(quoting.insert("stats_mysql_prepared_statements_info", [row]))
    assert await desk.guards(Promote("db2")) == guards


async def test_what_cannot_store_a_wrong_id_does_not_refuse(desk, app):  # noqa: F811
    await app.start(INSERT)
    desk.sim.sql(
        "INSERT INTO mysql_users (username, default_hostgroup) VALUES ('etl', 100)", "LOAD MYSQL USERS TO RUNTIME"
    )
    store(desk, "procedure", "reader", EMBEDDED)
    store(desk, "procedure", "reader_log", "UPDATE t SET n = 1")
    once(desk, f"UPDATE t SET {LONG} c = 1", user="etl")
    once(desk, "CALL reader_log()", f"SELECT {LONG} 1", f"CREATE TABLE t ({LONG})")
    once(desk, f"INSERT INTO t VALUES {'(1,2),' * 900}(1,2)", "UPDATE seq SET n = LAST_INSERT_ID(n + 1)")
    await desk.do(Promote("db2"))
    assert app.errors == []


@pytest.mark.parametrize(
    ("known", "new"),
    [("DO 1", "CALL app.`reader`()"), ("BEGIN", "SELECT LAST_INSERT_ID()"), ("SELECT LAST_INSERT_ID()", "BEGIN")],
)
async def test_a_first_use_while_the_delay_is_off_fails(desk, app, known, new):  # noqa: F811
    await app.start(INSERT)
    store(desk, "procedure", "reader", EMBEDDED)
    once(desk, known)
    acting = asyncio.ensure_future(desk.do(Promote("db2")))
    while not delay_is_off(desk.sim.admin):
        await asyncio.sleep(0.01)
    with pytest.raises(StatementError, match="is refused for a few seconds"):
        once(desk, new)
    await acting
    once(desk, new)


async def test_a_trigger_that_is_created_after_the_plan_still_refuses(desk, app):  # noqa: F811
    await app.start(INSERT)
    executor, before = desk.executor(), settings(desk)
    proposal = await executor.propose(Promote("db2"), Options())
    REFUSED["The trigger app.t on lines reads"](desk)
    outcome = await executor.apply(proposal, print)
    assert (outcome.exit, [guard.name for guard in outcome.guards], settings(desk)) == (3, ["last-insert-id"], before)


@pytest.mark.parametrize("is_safe", [True, False])
async def test_the_plan_is_the_same_whether_or_not_a_session_keeps_an_id_just_then(desk, is_safe):
    desk.sim.nodes[0].programs.visible = is_safe
    client = await idle_after(desk, INSERT)
    keeping = await desk.plan(Drain("db1"))
    client.sql(*["DO 1"] * 6)
    free = await desk.plan(Drain("db1"))
    assert keeping.blockers and not free.blockers
    assert (free.guards, DELAY in str(free.statements)) == (keeping.guards, is_safe)
    assert bool(free.guards) != is_safe and await desk.guards(Drain("db3")) == set()


@pytest.mark.parametrize("verb", [Promote("db2"), Drain("db1")], ids=str)
async def test_a_pool_whose_requests_insert_and_end_on_a_warning_is_moved(desk, app, verb):  # noqa: F811
    await app.start("BEGIN", INSERT, "COMMIT", "DO 1/0")
    await desk.do(verb)
    assert (desk.sim.writers(), app.errors) == (["db2:3306"], [])


@pytest.mark.parametrize("statements", [[LOCK], [PIN]], ids=["holds one", "may take one"])
async def test_no_session_is_left_behind_with_an_advisory_lock(desk, statements):
    once(desk, LOCK)
    await idle_after(desk, *statements)
    for options in ({}, {"leave_pinned": True}):
        [guard] = (await desk.plan(Promote("db2"), **options)).guards
        assert "a lock is per node" in guard.message and "--leave-pinned" not in str(guard.choices)
    outcome = await desk.act(Promote("db2"), "pinned-sessions", leave_pinned=True, timeout=3)
    assert (outcome.exit, desk.sim.writers()) == (5, ["db1:3306"])


async def test_a_slow_request_that_takes_a_lock_is_waited_for(desk):
    async def requests():
        while True:
            with contextlib.suppress(StatementError), contextlib.closing(desk.sim.client()) as client:
                client.sql(LOCK)
                await asyncio.sleep(3)
            await asyncio.sleep(0.6)

    running = asyncio.ensure_future(requests())
    await asyncio.sleep(1.5)
    assert (await desk.do(Promote("db2"))).left == ()
    running.cancel()


@pytest.mark.parametrize("statement", ["SELECT ROW_COUNT() FOR UPDATE", EMBEDDED])
async def test_no_pin_is_removed_on_which_a_statement_relies(desk, statement):
    once(desk, "SELECT @@sql_mode", INSERT)
    assert await desk.guards(Fix("driver-pins")) == set()
    once(desk, statement)
    assert await desk.guards(Fix("driver-pins")) == {"connection-state"}


async def test_a_session_that_loses_its_drivers_pin_is_still_pinned_by_a_procedure_that_leaves_a_table(desk):
    store(desk, "procedure", "stage", "CREATE TEMPORARY TABLE t (n INT)")
    once(desk, "SELECT @@sql_mode", "CALL stage()")
    assert "PINS a session that uses a program" in str((await desk.plan(Fix("driver-pins"))).notes)
    await desk.do(Fix("driver-pins"))
    desk.sim.client().sql("SELECT @@sql_mode", "CALL harmless()")
    assert await desk.guards(Promote("db2")) == set()
    desk.sim.client().sql("CALL stage()")
    assert await desk.guards(Promote("db2")) == {"pinned-sessions"}


async def test_the_console_reads_the_programs_once_and_predicts_the_refusal(desk, app):  # noqa: F811
    await app.start(INSERT)
    REFUSED["The trigger app.t on lines reads"](desk)
    observer = Observer(desk.sim, desk.clock)
    observer.wanted = readings.TRAFFIC
    async with contextlib.aclosing(observer.watch()) as snapshots:
        *_, last = [await anext(snapshots) for _ in range(15)]
    assert readiness(last, last.clusters[0], []).outlook is Outlook.BLOCKED
    assert sum("TRIGGERS" in statement.sql for statement in desk.sim.statements) == len(desk.sim.nodes)


@pytest.mark.parametrize("idle_for", [0, 20])
async def test_a_dormant_session_whose_id_cannot_run_out_behind_a_warning_is_left_and_named(desk, idle_for):
    client = desk.sim.client().sql(INSERT, "DO 1/0")
    await asyncio.sleep(idle_for)
    assert "STAYS on the old writer" in str((await desk.plan(Promote("db2"))).notes)
    outcome = await desk.do(Promote("db2"))
    assert ([session.id for session in outcome.left], outcome.ended) == ([client.id], ())
    assert "Still on the old writer: 1 session of app" in outcome.message
    client.sql(*["DO 1"] * 5, "BEGIN")
    assert desk.sim.sql("SELECT srv_host FROM stats_mysql_processlist") == [("db2",)]


async def test_such_a_session_is_not_left_if_it_wakes_in_time_or_is_to_be_ended(desk):
    client = desk.sim.client().sql(INSERT, "DO 1/0")
    await asyncio.sleep(20)
    asyncio.get_running_loop().call_later(8, client.sql, *["DO 1"] * 5)
    outcome = await desk.do(Promote("db2"))
    assert (outcome.left, outcome.ended) == ((), ())
    client.sql(INSERT, "DO 1/0")
    await asyncio.sleep(20)
    outcome = await desk.do(Promote("db1"), kill_after=0)
    assert (outcome.left, [session.id for session in outcome.ended]) == ((), [client.id])


async def test_such_a_session_is_not_left_if_its_user_takes_advisory_locks(desk):
    once(desk, LOCK)
    desk.sim.client().sql(INSERT, "DO 1/0")
    await asyncio.sleep(20)
    assert "The action waits for those" in str((await desk.plan(Promote("db2"))).notes)
    assert ((await desk.act(Promote("db2"))).exit, desk.sim.writers()) == (5, ["db1:3306"])


async def test_the_plan_of_a_switch_names_the_tables_that_galera_does_not_copy(desk, app):  # noqa: F811
    assert not any("InnoDB" in note for note in (await desk.plan(Promote("db2"))).notes)
    desk.sim.nodes[0].programs.unreplicated.append("searchindex")
    assert any("LACK THE ROWS of searchindex" in note for note in (await desk.plan(Promote("db2"))).notes)


async def test_a_crowded_proxy_shows_its_details_for_one_reading_before_the_delay_goes_off(desk, app, monkeypatch):  # noqa: F811
    monkeypatch.setattr(session_plan, "MOST_SESSIONS_FOR_DETAILS", 0)
    seen, look = [], clients.users_with_switch_on

    async def looking(*arguments):
        seen.append((desk.sim.sql(DETAILS), delay_is_off(desk.sim.admin)))
        return await look(*arguments)

    monkeypatch.setattr(clients, "users_with_switch_on", looking)
    await app.start(INSERT)
    acting = asyncio.ensure_future(desk.do(Promote("db2")))
    while not delay_is_off(desk.sim.admin):
        await asyncio.sleep(0.01)
    assert (seen, desk.sim.sql(DETAILS)) == ([([("1",)], False)], [("0",)])
    await acting
    assert app.errors == []


async def test_a_definition_in_the_digests_is_no_use_of_an_id(desk, app):  # noqa: F811
    await app.start(INSERT)
    once(desk, "create view v as select last_insert_id() c")
    assert await desk.guards(Promote("db2")) == set()
    once(desk, "create table v as select last_insert_id() c")
    assert await desk.guards(Promote("db2")) == {"last-insert-id"}


async def test_a_long_read_of_a_user_that_inserts_elsewhere_does_not_hold_up_a_readers_drain(desk):
    once(desk, INSERT)
    store(desk, "trigger", "t", "SET NEW.p = LAST_INSERT_ID()", "lines")
    for node in desk.sim.nodes[::2]:
        desk.sim.pin(node, user="app", age=9, flags=0, hostgroup=100 if node is desk.sim.nodes[0] else 101)
    assert await desk.guards(Drain("db3")) == set()
    assert await desk.guards(Drain("db1")) == {"last-insert-id"}
