"""Switching under sessions that keep their connections: insert ids, pins, warnings and multiplexing off."""

import asyncio
import contextlib
import os

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.reject import Reject
from proxydeck.actions.verbs.remove import Remove
from proxydeck.doctor.fix import Fix
from proxydeck.errors import LinkError, StatementError
from proxydeck.model.sessions import count
from tests.actions.test_fence import pauses
from tests.actions.test_interruptions import Killed, at_statement, die, die_after_change, is_change
from tests.doctor.cases_sessions import EMBEDDED, INSERT, MARIADB_JAVA
from tests.lab import config

DELAY = "mysql-auto_increment_delay_multiplex"
PIN = "SET @x = 1"


def settings(desk):
    """Every layer of the variables and rules, on every proxy."""
    tables = [
        layer + table for table in ("global_variables", "mysql_query_rules") for layer in ("", "runtime_", "disk.")
    ]
    return [sorted(admin.sql(f"SELECT * FROM {table}")) for admin in desk.sim.admins for table in tables]


def load(desk, *statements, **variables):
    values = config.set_variables({f"mysql-{name}": value for name, value in variables.items()})
    desk.sim.sql(*statements, *values, *config.load_and_save(["MYSQL VARIABLES", "MYSQL QUERY RULES", "MYSQL USERS"]))


def delay_is_off(admin):
    return admin.layers.variables[DELAY] == "0"


def is_protected(admin):
    return bool(admin.sql("SELECT 1 FROM runtime_mysql_query_rules WHERE comment LIKE '[%' AND error_msg > ''"))


class Application:
    """Clients that repeat their statements. One that finds no writer tries again, as ProxySQL would have it wait."""

    def __init__(self, desk):
        self.desk, self.errors, self.tasks = desk, [], []

    async def start(self, *statements, every=0.3, proxy=0):
        client = self.desk.sim.client(proxy)
        self.tasks.append(asyncio.ensure_future(self._repeat(client, statements, every)))
        await asyncio.sleep(1.5)
        return client

    async def _repeat(self, client, statements, every):
        while True:
            try:
                client.sql(*statements)
            except StatementError as error:
                self.errors += [error.code] * (error.code != 9001)
            await asyncio.sleep(every)

    def stop(self):
        for task in self.tasks:
            task.cancel()


@pytest.fixture
async def app_at():
    with contextlib.ExitStack() as stack:

        def make(desk):
            stack.callback((application := Application(desk)).stop)
            return application

        yield make


@pytest.fixture
def app(app_at, desk):
    return app_at(desk)


async def idle_after(desk, *statements):
    client = desk.sim.client().sql(*statements)
    await asyncio.sleep(2)
    return client


@pytest.mark.parametrize("verb", [Promote("db2"), Drain("db1"), Reject("db1"), Remove("db1")], ids=str)
@pytest.mark.parametrize("every", [0.05, 4, 9])
async def test_sessions_that_keep_insert_ids_are_moved_and_every_setting_goes_back(desk, app, verb, every):
    await app.start(INSERT, every=every)
    before, spans, started = settings(desk), pauses(desk), desk.clock()
    assert any(DELAY in statement.shown for statement in (await desk.plan(verb)).statements)
    outcome = await desk.do(verb)
    assert (desk.sim.writers(), settings(desk), app.errors) == (["db2:3306"], before, [])
    assert len(spans) == 1 and outcome.paused_for < 0.1
    assert desk.clock() - started < (40 if isinstance(verb, Remove) else 25)
    assert {edit.table for edit in desk.journal.entries()[-1].temporary} == {"global_variables", "mysql_query_rules"}


async def test_no_pause_begins_before_the_check_that_a_load_of_variables_brings_forward(desk):
    busy = await idle_after(desk, "BEGIN")
    asyncio.get_running_loop().call_later(0.3, busy.sql, "COMMIT")
    spans, loads = pauses(desk), []
    desk.sim.after.append(lambda each: loads.append(desk.clock()) if "VARIABLES TO RUNTIME" in each.sql else None)
    await desk.do(Promote("db2"))
    assert spans[0][0] > loads[0] + 0.5


async def test_a_drain_of_one_of_several_writers_frees_its_sessions_too(desk_at, app_at):
    desk = desk_at(max_writers=3, reader_mode=1)
    await app_at(desk).start(INSERT)
    await desk.do(Drain("db1"))
    assert desk.sim.sql("SELECT srv_host FROM stats_mysql_processlist") != [("db1",)]


async def test_the_delay_is_left_alone_where_nothing_needs_it(desk, app):
    assert "variables" not in str((await desk.plan(Promote("db2"))).statements)
    busy = await idle_after(desk, "BEGIN", "UPDATE t SET n = 1")
    assert DELAY not in str((await desk.plan(Promote("db2"))).statements)
    # Once this user inserts, only ProxySQL's details can tell that the session is in a mere transaction.
    desk.sim.client().sql(INSERT).close()
    asyncio.get_running_loop().call_later(3, busy.sql, "COMMIT")
    assert DELAY in str((await desk.plan(Promote("db2"))).statements)
    await desk.do(Promote("db2"))
    assert not any(DELAY in sql or "QUERY RULES" in sql for sql in desk.sim.changes)


async def test_the_rules_are_there_before_the_delay_goes_off_and_outlast_it(desk_at, app_at):
    desk, moments = desk_at(proxies=2), []
    await app_at(desk).start(INSERT, proxy=1)
    desk.sim.after.append(
        lambda _: moments.append((desk.clock(), [(delay_is_off(a), is_protected(a)) for a in desk.sim.admins]))
    )
    await desk.do(Promote("db2"))
    for proxy in (0, 1):
        last_off = max(at for at, states in moments if states[proxy][0])
        first_off = min(at for at, states in moments if states[proxy][0])
        assert all(states[proxy][1] for at, states in moments if first_off < at < last_off + 10)
        assert (True, False) not in [states[proxy] for _, states in moments]


async def test_a_statement_that_first_appears_while_the_delay_is_off_fails_loudly(desk, app):
    await app.start(INSERT)
    acting = asyncio.ensure_future(desk.do(Promote("db2")))
    while not delay_is_off(desk.sim.admin):
        await asyncio.sleep(0.01)
    with pytest.raises(StatementError, match="LAST_INSERT_ID"):
        desk.sim.client().sql(INSERT, EMBEDDED)
    await acting
    desk.sim.client().sql(INSERT, EMBEDDED)


UNSAFE = {
    "inside another statement": lambda desk: desk.sim.client().sql(EMBEDDED).close(),
    "@@identity": lambda desk: desk.sim.client().sql("UPDATE t SET n = @@identity").close(),
    "uses transactions": lambda desk: desk.sim.client().sql("SELECT LAST_INSERT_ID()", "BEGIN", "COMMIT").close(),
    "locks or other state": lambda desk: desk.sim.client().sql("SELECT GET_LOCK('a', 1)").close(),
    "cuts": lambda desk: desk.sim.client().sql(f"UPDATE t SET {'a = b, ' * 400} c = LAST_INSERT_ID()").close(),
    "mysql-query_digests is off": lambda desk: load(desk, query_digests="false"),
    "would stall": lambda desk: desk.sim.sql("INSERT INTO stats_memory_metrics VALUES ('query_digest_memory', 1e9)"),
}


@pytest.mark.parametrize("reason", UNSAFE)
async def test_last_insert_id_refuses_what_is_unsafe_or_cannot_be_told(desk, app, reason):
    await app.start(INSERT)
    desk.sim.client().sql("SELECT LAST_INSERT_ID()").close()
    assert await desk.guards(Promote("db2")) == set()
    UNSAFE[reason](desk)
    [guard] = (await desk.plan(Promote("db2"))).guards
    assert guard.name == "last-insert-id" and reason in guard.message
    await desk.do(Promote("db2"), "last-insert-id")


async def test_digests_that_were_just_reset_cannot_tell(desk):
    await idle_after(desk, INSERT)
    desk.sim.sql("DELETE FROM stats_mysql_query_digest")
    assert await desk.guards(Promote("db2")) == {"last-insert-id"}


async def test_a_statement_that_appears_after_the_plan_still_refuses(desk, app):
    await app.start(INSERT)
    executor, before, spans = desk.executor(), settings(desk), pauses(desk)
    proposal = await executor.propose(Promote("db2"), Options())
    desk.sim.client().sql(EMBEDDED).close()
    outcome = await executor.apply(proposal, print)
    assert (outcome.exit, outcome.changed, [guard.name for guard in outcome.guards]) == (3, False, ["last-insert-id"])
    assert (settings(desk), spans) == (before, [])


@pytest.mark.parametrize("choice", [{"leave_pinned": True}, {"kill_after": 0}], ids=str)
async def test_with_unsafe_digests_the_other_choices_never_touch_the_delay(desk, app, choice):
    await app.start(INSERT, EMBEDDED)
    outcome = await desk.do(Promote("db2"), **choice)
    assert (len(outcome.left), len(outcome.ended)) == ((1, 0) if "leave_pinned" in choice else (0, 1))
    assert not any(DELAY in sql for sql in desk.sim.changes)


async def test_short_requests_that_pin_or_embed_the_id_are_simply_waited_for(desk):
    async def requests():
        while True:
            with contextlib.suppress(StatementError), contextlib.closing(desk.sim.client()) as client:
                client.sql(INSERT, EMBEDDED, "DO GET_LOCK('a', 1)")
                await asyncio.sleep(0.2)
            await asyncio.sleep(0.001)

    running = asyncio.ensure_future(requests())
    await asyncio.sleep(0.1)
    await desk.do(Promote("db2"))
    running.cancel()
    assert not any(DELAY in sql for sql in desk.sim.changes)


async def test_other_peoples_unloaded_edits_are_neither_loaded_nor_lost(desk, app):
    await app.start(INSERT)
    desk.sim.sql("SET mysql-max_connections = 77", "UPDATE mysql_query_rules SET destination_hostgroup = 5")
    later = ("SET mysql-wait_timeout = 5", "DELETE FROM mysql_query_rules WHERE rule_id = 1")
    runtime = settings(desk)[1::3]
    desk.after_each_load(lambda: desk.sim.sql(*later))
    await desk.do(Promote("db2"))
    assert settings(desk)[1::3] == runtime
    assert desk.sim.sql("SELECT @@mysql-max_connections") + desk.sim.sql("SELECT @@mysql-wait_timeout") == [
        ("77",),
        ("5",),
    ]
    assert desk.sim.sql("SELECT rule_id, destination_hostgroup FROM mysql_query_rules") == [("2", "5")]


async def test_an_unloaded_password_cannot_be_set_aside(desk, app):
    await app.start(INSERT)
    desk.sim.sql("SET mysql-monitor_password = 'new'")
    assert await desk.guards(Promote("db2")) == {"unloaded-edits"}


@pytest.mark.parametrize("first", [[], ["SAVE MYSQL VARIABLES FROM RUNTIME"]])
async def test_a_save_in_the_middle_leaves_nothing_on_disk(desk, app, first):
    await app.start(INSERT)
    before = settings(desk)
    desk.after_each_load(lambda: desk.sim.sql(*first, "SAVE MYSQL VARIABLES TO DISK", "SAVE MYSQL QUERY RULES TO DISK"))
    await desk.do(Promote("db2"))
    assert settings(desk) == before


async def statements_of_a_switch(desk_at, app_at):
    desk = desk_at()
    await (app := app_at(desk)).start(INSERT)
    executor = desk.executor()
    proposal = await executor.propose(Promote("db2"), Options())
    desk.sim.statements.clear()
    await executor.apply(proposal, print)
    app.stop()
    return desk.sim.statements


@pytest.mark.parametrize("other_account", [False, True])
async def test_after_a_death_at_any_change_no_id_is_unprotected_and_recover_restores_all(
    desk_at, app_at, other_account
):
    for number in range(sum(is_change(each) for each in await statements_of_a_switch(desk_at, app_at))):
        desk = desk_at()
        await (app := app_at(desk)).start(INSERT)
        before = settings(desk)
        die_after_change(desk.sim, number)
        with pytest.raises(Killed):
            await desk.act(Promote("db2"))
        desk.sim.before.clear()
        desk.sim.after.clear()
        assert is_protected(desk.sim.admin) or not delay_is_off(desk.sim.admin)
        await desk.settle()
        await (desk_at(sim=desk.sim) if other_account else desk).do(Recover())
        assert not delay_is_off(desk.sim.admin) and not is_protected(desk.sim.admin)
        assert other_account or settings(desk) == before
        app.stop()


@pytest.mark.parametrize("fault", ["signal", "lost connection"])
async def test_a_signal_or_a_lost_connection_at_any_point_ends_with_the_settings_back(desk_at, app_at, fault):
    def cut():
        raise LinkError("The connection was lost.")

    statuses, statements = set(), await statements_of_a_switch(desk_at, app_at)
    changes = [number for number, each in enumerate(statements) if is_change(each)]
    for number in sorted({*changes, *(number + 1 for number in changes)})[:: 3 if os.environ.get("CI") else 1]:
        desk, stop = desk_at(), asyncio.Event()
        await (app := app_at(desk)).start(INSERT)
        before, executor = settings(desk), desk.executor()
        proposal = await executor.propose(Promote("db2"), Options())
        at_statement(desk.sim.before, number, stop.set if fault == "signal" else cut)
        outcome = await executor.apply(proposal, print, stop)
        desk.sim.before.clear()
        statuses.add(outcome.status)
        if outcome.status is Status.UNFINISHED:
            await desk.settle()
            await desk.do(Recover())
        assert settings(desk) == before
        app.stop()
    assert (Status.UNFINISHED in statuses) == (fault != "signal") and {Status.REFUSED, Status.DONE} <= statuses


async def test_leftovers_stop_a_load_that_would_drop_the_rules_before_the_delay(desk, app):
    await app.start(INSERT)
    desk.sim.before.append(lambda _: die() if delay_is_off(desk.sim.admin) else None)
    with pytest.raises(Killed):
        await desk.act(Promote("db2"))
    desk.sim.before.clear()
    desk.sim.sql("DELETE FROM mysql_query_rules WHERE rule_id = 1")
    assert "unfinished-action" in await desk.guards(Load("rules"))


@pytest.mark.parametrize("verb", [Promote("db2"), Drain("db1"), Reject("db1"), Remove("db1")], ids=str)
async def test_a_pinned_session_is_refused_at_once_with_the_choices(desk, verb):
    await idle_after(desk, PIN)
    started, changes = desk.clock(), desk.sim.changes
    [guard] = (await desk.plan(verb)).guards
    assert guard.name == "pinned-sessions" and "1 session of app from 192.0.2.7" in guard.message
    assert "`SET @x = ?`" in guard.message
    leave = [] if isinstance(verb, Reject) else ["--leave-pinned"]
    assert [choice.split()[0] for choice in guard.choices] == [*leave, "--kill-after", "--override"]
    assert ((await desk.act(verb)).exit, desk.sim.changes, desk.clock()) == (3, changes, started)


async def test_a_pin_that_the_process_list_hides_is_refused_without_a_pause(desk):
    await idle_after(desk, "SELECT @@sql_mode", "UPDATE t SET n = 1")
    before, spans, started = settings(desk), pauses(desk), desk.clock()
    for options in ({}, {"leave_pinned": True}):
        outcome = await desk.act(Promote("db2"), **options)
        assert (outcome.exit, outcome.changed, [guard.name for guard in outcome.guards]) == (
            3,
            False,
            ["pinned-sessions"],
        )
        assert [(str(s.kind), s.hostgroup) for s in outcome.clients] == [("driver-query", 101)]
    assert (settings(desk), spans) == (before, []) and desk.clock() - started < 3
    await desk.do(Promote("db3"))


async def test_a_session_that_is_pinned_while_the_switch_waits_starts_no_pause(desk):
    await idle_after(desk, INSERT)
    asyncio.get_running_loop().call_later(3, lambda: desk.sim.client().sql(PIN))
    spans = pauses(desk)
    outcome = await desk.act(Promote("db2"), timeout=20)
    assert (outcome.exit, spans) == (5, []) and "1 session of app from 192.0.2.7, pinned by" in outcome.message


async def test_leave_pinned_switches_and_shows_who_stayed_until_they_are_gone(desk):
    client = await idle_after(desk, PIN)
    outcome = await desk.do(Promote("db2"), leave_pinned=True)
    assert (desk.sim.writers(), [s.id for s in outcome.left], outcome.paused_for < 0.1) == (
        ["db2:3306"],
        [client.id],
        True,
    )
    snapshot = await desk.snapshot()
    assert [(str(m.address), m.left_behind) for _, m in snapshot.left_behind(snapshot.clusters[0])] == [("db1:3306", 1)]
    # Going back to the node that it is on needs no flag.
    await desk.do(Promote("db1"))
    await desk.do(Promote("db2"), leave_pinned=True)
    client.close()
    snapshot = await desk.snapshot()
    assert snapshot.left_behind(snapshot.clusters[0]) == []


async def test_leave_pinned_still_waits_for_other_sessions_transactions(desk):
    await idle_after(desk, PIN)
    busy = await idle_after(desk, "BEGIN")
    asyncio.get_running_loop().call_later(2.5, busy.sql, "COMMIT")
    assert (await desk.do(Promote("db2"), leave_pinned=True)).paused_for > 1


async def test_a_drain_with_leave_pinned_switches_and_then_waits(desk):
    client = await idle_after(desk, PIN)
    outcome = await desk.act(Drain("db1"), leave_pinned=True, timeout=5)
    assert (outcome.exit, desk.sim.writers(), count(outcome.clients)) == (5, ["db2:3306"], 1)
    asyncio.get_running_loop().call_later(3, client.close)
    await desk.do(Drain("db1"))


async def test_kill_after_ends_the_long_idle_first_and_a_transaction_last(desk, app):
    in_transaction = await idle_after(desk, PIN, "BEGIN")
    busy = await app.start(PIN, every=0.1)
    commits = await idle_after(desk, PIN, "BEGIN")
    idle = await idle_after(desk, PIN)
    desk.after_each_load(
        lambda: asyncio.get_running_loop().call_later(0.8, commits.sql, "COMMIT") if not desk.sim.writers() else None
    )
    outcome = await desk.do(Promote("db2"), kill_after=0)
    assert [(s.id, s.in_transaction) for s in outcome.ended] == [
        (idle.id, False),
        (busy.id, False),
        (commits.id, False),
        (in_transaction.id, True),
    ]


async def test_an_idle_session_with_a_warning_blocks_no_switch_but_a_drain_waits_for_it(desk):
    client = await idle_after(desk, "DO 1/0")
    outcome = await desk.do(Promote("db2"))
    assert (outcome.paused_for < 0.1, outcome.left, outcome.ended) == (True, (), ())
    assert [str(s.kind) for s in (await desk.act(Drain("db1"), timeout=2)).clients] == ["warning"]
    client.sql("BEGIN")
    assert desk.sim.sql("SELECT srv_host FROM stats_mysql_processlist") == [("db2",)]


async def test_with_multiplexing_off_sessions_at_work_can_be_moved_on_request(desk, app):
    load(desk, multiplexing="false")
    await app.start(INSERT, every=2)
    before = settings(desk)
    assert await desk.guards(Promote("db2")) == {"multiplexing-off"}
    await desk.do(Promote("db2"), "multiplexing-off")
    assert (settings(desk), app.errors) == (before, [])
    await idle_after(desk, "UPDATE t SET n = 1")
    spans = pauses(desk)
    outcome = await desk.act(Promote("db1"), "multiplexing-off", timeout=12)
    assert (outcome.exit, spans, settings(desk)) == (5, [], before) and "next statement" in outcome.message


TRACKING = "session_track_state_change = 1"


@pytest.mark.parametrize(
    "statement",
    ["SELECT @@sql_mode", "DO @@hostname", MARIADB_JAVA, f"SET {TRACKING}", f"SET {TRACKING}, time_zone = 'UTC'"],
)
async def test_the_doctors_fix_frees_new_sessions_and_counts_the_older_ones(desk, statement):
    old = await idle_after(desk, statement)
    rules = desk.sim.sql("SELECT * FROM runtime_mysql_query_rules")
    plan = await desk.plan(Fix("driver-pins"))
    assert "Pinned until their pools replace them: 1 session of app from 192.0.2.7." in plan.notes
    await desk.do(Fix("driver-pins"))
    assert desk.sim.sql("SELECT * FROM runtime_mysql_query_rules ORDER BY rule_id")[6:] == rules
    old.close()
    await idle_after(desk, statement)
    assert desk.sim.sql("SELECT srv_host FROM stats_mysql_processlist") == [(None,)]
    assert (await desk.do(Fix("driver-pins"))).status is Status.UNCHANGED


async def test_a_session_that_leaves_before_the_confirmation_does_not_spoil_the_plan(desk):
    client = desk.sim.client().sql(PIN, INSERT)
    assert (await desk.act(Drain("db1"), leave_pinned=True, timeout=1)).status is Status.DIVERGED
    executor = desk.executor()
    proposal = await executor.propose(Drain("db1"), Options())
    client.close()
    assert (await executor.apply(proposal, print)).status is Status.DONE
