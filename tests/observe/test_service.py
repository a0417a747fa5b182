"""The rules that turn counters into STALLED and FAILING. tests/commands/test_outages.py has the real outages."""

import json
from contextlib import closing
from dataclasses import replace

import pytest

from proxydeck import topology
from proxydeck.health.assessment import Assessment
from proxydeck.model.client_counts import DISCARDED, ORDINARY_ERRORS, OWN_ERRORS, RESET, SLOW
from proxydeck.model.condition import Condition
from proxydeck.model.frame import Table
from proxydeck.model.tables import catalog
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer
from proxydeck.observe.service import ServiceWatch
from proxydeck.observe.usual_times import UsualTimes
from proxydeck.recording.player import Player
from proxydeck.recording.reader import Recording
from proxydeck.recording.recorder import Recorder
from proxydeck.rules.chain import BLOCKED
from tests.doctor.world import World
from tests.lab import Clock, run, simulate
from tests.lab.config import load_and_save, set_variables

WAITING = ("hostgroup", "srv_host", "srv_port", "waits_for", "total", "long_waiting", "time_ms", "pace", "usual_us")
ERRORS = ("username", "errno", "hostgroup", "count_star", "first_seen", "last_seen", "last_error")


def table(columns, rows):
    return Table(columns, tuple(tuple(None if cell is None else str(cell) for cell in row) for row in rows))


async def play(seconds, clusters=1, recorder=None, silence=(), variables=None):
    """Each item says what happened in one second. Returns the conditions of the clusters after each, and the events."""
    sim = simulate(clock=Clock(), clusters=clusters)
    sim.node_login = False
    sim.sql(*set_variables(variables or {}), *load_and_save(["MYSQL VARIABLES"]))
    observer, watch = Observer(sim, sim.clock), ServiceWatch()
    counters, errors, conditions, events = {"statements": 1}, {}, [], []
    sent, spans = 0, {}
    for second in seconds:
        sim.clock.advance(1)
        sim.sql(*second.get("sql", ()))
        sent += second.get("sent", 0)
        for name, more in second.get("counters", {}).items():
            counters[name] = counters.get(name, 0) + more
        for key, more in second.get("errors", {}).items():
            errors[key] = errors.get(key, 0) + more
            spans[key] = spans.get(key, [int(sim.clock())])[0], int(sim.clock()), second.get("message", "")
        snapshot = await observer.read()
        tables = {
            catalog.CLIENT_COUNTERS: table(("counter", "total"), counters.items()),
            catalog.ERROR_TOTALS: table(("hostgroup", "errno", "count_star"), ((*k, n) for k, n in errors.items())),
            catalog.WAITING_CLIENTS: table(WAITING, second.get("waiting", ())),
        }
        unusual = ((key, times) for key, times in errors.items() if key[1] not in ORDINARY_ERRORS)
        tables[catalog.RECENT_ERRORS] = table(ERRORS, (("app", *k[::-1], n, *spans[k]) for k, n in unusual))
        if sent:
            pool = snapshot.proxy.table(catalog.POOL)
            tables[catalog.POOL] = table(pool.columns, ({**row, "Queries": sent}.values() for row in pool.records()))
        proxy = snapshot.proxy.with_tables(tables).frame
        snapshot = topology.interpret(replace(snapshot.frame, proxies=(proxy,)))
        if recorder:
            recorder.add(snapshot.frame)
        events += watch.update(snapshot)
        conditions.append([each.condition for each in Assessment(snapshot, watch, frozenset(silence)).select()])
    return conditions, events


BUSY = {"counters": {"commits": 50, "writes": 100, "statements": 400}}


def waiting(what, clients, hostgroup=100):
    return [(hostgroup, None if what == "connection" else "db1", 3306, what, clients, clients, 3000, None, None)]


def running(what, pace, seconds, clients=1, hostgroup=100):
    """Statements that usually take 2 ms, unless their pace says that they have no history."""
    return [(hostgroup, "db1", 3306, what, clients, clients * (seconds >= 1.5), int(1000 * seconds), pace, 2000)]


SERVED = {"counters": {**BUSY["counters"], "Questions": 400}, "sent": 100}


def served(waiting=(), **counters):
    return {**SERVED, "counters": {**SERVED["counters"], **counters}, "waiting": waiting}


def giving_up(statements, waiting=()):
    return {"counters": {DISCARDED: statements, "Questions": 2 * statements}, "sent": 1, "waiting": waiting}


@pytest.mark.parametrize(
    ("second", "condition"),
    [
        ({}, Condition.HEALTHY),
        ({"waiting": waiting("write", 1)}, Condition.HEALTHY),
        ({"waiting": waiting("read", 9)}, Condition.HEALTHY),
        ({**BUSY, "waiting": waiting("write", 9)}, Condition.HEALTHY),
        ({"waiting": waiting("write", 2)}, Condition.STALLED),
        ({"waiting": waiting("delay", 2)}, Condition.STALLED),
        ({"waiting": waiting("connection", 1, hostgroup=77)}, Condition.STALLED),
        ({"waiting": waiting("commit", 1)}, Condition.STALLED),
        ({"waiting": waiting("connection", 1)}, Condition.STALLED),
        # New clients keep arriving, and get as far as their COMMIT.
        ({"counters": {"writes": 80}, "waiting": waiting("commit", 40)}, Condition.STALLED),
        # The application uses autocommit, and most of its writes end.
        ({"counters": {"writes": 80}, "waiting": waiting("write", 3)}, Condition.HEALTHY),
        ({**BUSY, "errors": {(100, 1062): 900, (100, 1213): 900}}, Condition.HEALTHY),
        ({**BUSY, "errors": {(101, 1146): 3}}, Condition.HEALTHY),
        ({**BUSY, "errors": {(101, 1146): 900}}, Condition.FAILING),
        ({**BUSY, "errors": {(100, 1290): 100}}, Condition.FAILING),
        ({"counters": {"generated_error_packets": 900, "max_connect_timeouts": 900}}, Condition.FAILING),
        ({"counters": {"Access_Denied_Wrong_Password": 1, "Client_Connections_created": 1}}, Condition.HEALTHY),
        ({"counters": {"Access_Denied_Wrong_Password": 3, "Questions": 400}}, Condition.IMPAIRED),
        ({"counters": {"Access_Denied_Wrong_Password": 9, "Client_Connections_created": 10}}, Condition.FAILING),
    ],
)
async def test_what_clients_experience_decides_the_condition(second, condition):
    conditions, _ = await play([BUSY] * 3 + [second] * 4)
    assert conditions[:3] == [[Condition.HEALTHY]] * 3 and conditions[-1] == [condition]


@pytest.mark.parametrize(
    ("second", "condition"),
    [
        # Clients that time out sooner than any long wait, seen in their statements or not.
        (giving_up(6, running("write", "stopped", 0.2, 3)), Condition.STALLED),
        (giving_up(6), Condition.STALLED),
        (served(running("write", "stopped", 0.2), **{DISCARDED: 1}), Condition.IMPAIRED),
        # Connections are discarded for other reasons too, such as a reset that fails.
        (served(**{DISCARDED: 20}), Condition.HEALTHY),
        (served(running("write", "overdue", 0.2), **{DISCARDED: 20}), Condition.IMPAIRED),
        (served(running("write", "overdue", 0.2), **{DISCARDED: 20, RESET: 20}), Condition.HEALTHY),
        # What a statement usually takes decides, and not what it says.
        ({"waiting": running("read", "stopped", 3, 4)}, Condition.STALLED),
        ({"waiting": running("read", "stopped", 3, 4, hostgroup=101)}, Condition.STALLED),
        ({"waiting": running("write", "usual", 60, 9)}, Condition.HEALTHY),
        ({"waiting": running("write", "new", 60, 2)}, Condition.HEALTHY),
        ({"waiting": running("write", "new", 3, 3)}, Condition.STALLED),
        (served(running("read", "overdue", 3, 4)), Condition.HEALTHY),
        (served(running("read", "overdue", 6, 4)), Condition.IMPAIRED),
        (served(running("write", "overdue", 6)), Condition.IMPAIRED),
        (served(waiting("connection", 1)), Condition.IMPAIRED),
        # One statement a second, and all fail.
        ({"errors": {(100, 1146): 1}, "sent": 1}, Condition.FAILING),
        ({**SERVED, "errors": {(100, 1146): 1}}, Condition.IMPAIRED),
        ({**SERVED, "errors": {(100, 1148): 1}, "message": BLOCKED}, Condition.HEALTHY),
        # NOWAIT fails at once, and a real wait for a lock does not.
        ({**SERVED, "errors": {(100, 1205): 90}}, Condition.HEALTHY),
        ({**served(over_a_second=90), "errors": {(100, 1205): 90}}, Condition.FAILING),
        (served(generated_error_packets=1), Condition.IMPAIRED),
        (served(rule_errors=1), Condition.IMPAIRED),
        (served(mysql_killed_backend_connections=1), Condition.IMPAIRED),
        ({"counters": {"mysql_listener_paused": 1}}, Condition.FAILING),
        ({"counters": {"commits": 6, "slow_commits": 6, "commit_us": 6 * 163_000}, "sent": 9}, Condition.IMPAIRED),
        ({"counters": {"commits": 6, "slow_commits": 1, "commit_us": 900_000}, "sent": 9}, Condition.HEALTHY),
    ],
)
async def test_the_outcome_decides_and_the_verdict_is_steady(second, condition):
    conditions, _ = await play([SERVED] * 12 + [second] * 12 + [SERVED] * 12)
    assert conditions[:12] == [[Condition.HEALTHY]] * 12
    assert conditions[19:24] == [[condition]] * 5
    assert conditions[-1] == [Condition.HEALTHY] or "mysql_listener_paused" in second["counters"]


async def test_slow_commits_just_after_a_load_of_the_servers_may_be_those_of_a_switch():
    slow = {"counters": {"commits": 6, "slow_commits": 6, "commit_us": 6 * 163_000}, "sent": 9}
    switch = {**slow, "sql": ("UPDATE mysql_servers SET weight = weight + 1", "LOAD MYSQL SERVERS TO RUNTIME")}
    without, _ = await play([SERVED] * 12 + [slow] * 10)
    after_load, _ = await play([SERVED] * 12 + [switch] + [slow] * 9)
    assert (without[16], after_load[16]) == ([Condition.IMPAIRED], [Condition.HEALTHY])
    assert after_load[-1] == [Condition.IMPAIRED]


async def test_the_state_of_the_nodes_threads_is_the_cause_where_no_lock_is():
    world = World()
    world.waiting("commit", 3)
    columns = "id", "user", "cli_host", "command", "time_ms", "info", "state"
    threads = [(n, "app", "proxy1", "Query", 9000, "COMMIT", "Waiting for someone to free space") for n in range(3)]
    world.db1.sessions.tables[catalog.NODE_SESSIONS] = table(columns, threads)
    [health] = (await world.assessment()).select()
    assert "The State of 3 threads there is 'Waiting for someone to free space'" in health.explanation


async def test_a_long_queue_is_not_the_cause_while_the_nodes_count_no_pause():
    world = World()
    world.block(world.db1)
    world.db3.set(wsrep_local_recv_queue=29)
    world.waiting("write", 3)
    [health] = (await world.assessment()).select()
    assert "On db1, session 7 (backup@10.0.0.9, idle for 9s) has a row lock" in health.explanation


async def test_one_burst_of_errors_impairs_nothing():
    conditions, events = await play([SERVED] * 3 + [{**SERVED, "errors": {(100, 1146): 9}}] * 2 + [SERVED] * 9)
    assert conditions == [[Condition.HEALTHY]] * 14 and events == []


async def test_an_impaired_part_is_named_once_and_can_be_silenced_by_itself():
    story = [SERVED] * 3 + [{**SERVED, "errors": {(100, 1146): 1}}] * 20
    _, events = await play(story + [SERVED] * 12)
    assert [event.what for event in events] == ["IMPAIRED: Statements of user app keep failing", "no longer IMPAIRED"]
    verdicts = [(await play(story, silence=[f"clients-impaired{part}"]))[0][-1] for part in ("", ":app", ":other")]
    assert verdicts == [[Condition.HEALTHY], [Condition.HEALTHY], [Condition.IMPAIRED]]


async def test_a_stall_makes_one_event_when_it_begins_and_one_when_it_ends():
    conditions, events = await play([BUSY] * 3 + [{"waiting": waiting("commit", 6)}] * 9 + [BUSY] * 3)
    assert conditions[-1] == [Condition.HEALTHY]
    assert [event.what for event in events] == [
        "STALLED: Nothing commits: 6 clients waiting for up to 3s",
        "no longer STALLED",
    ]


async def test_a_stall_goes_on_while_its_clients_time_out_and_start_again():
    stall = [{"waiting": waiting("write", 6)}] * 5
    conditions, events = await play([BUSY] * 3 + stall + [{}] * 2 + stall + [{}] * 6)
    assert len(events) == 2 and conditions[-1] == [Condition.HEALTHY]


async def test_one_clusters_errors_do_not_mark_another():
    conditions, _ = await play([{**BUSY, "errors": {(200, 1290): 900}}] * 4, clusters=2)
    assert conditions[-1] == [Condition.HEALTHY, Condition.FAILING]


async def test_counters_that_a_restart_has_reset_are_no_failures():
    reset = {"counters": {"commits": -150, "writes": -300}, "errors": {(100, 1290): -3}}
    conditions, events = await play([{**BUSY, "errors": {(100, 1290): 1}}] * 3 + [reset] + [BUSY] * 3)
    assert conditions == [[Condition.HEALTHY]] * 7 and events == []


@pytest.mark.parametrize(("more_clients", "lists"), [(0, 20), (50, 4)])
async def test_a_steady_refresh_counts_in_one_statement_and_seldom_reads_a_long_process_list(more_clients, lists):
    sim = simulate(clock=Clock())
    for _ in range(more_clients):
        sim.client()
    observer, refreshes = Observer(sim, sim.clock), []
    observer.counts_clients = True
    for _ in range(30):
        sim.statements.clear()
        await observer.read_proxies(whole=False)
        refreshes.append([statement.sql for statement in sim.statements])
        sim.clock.advance(1)
    steady = refreshes[10:]
    assert {sum("stats_mysql_global" in sql for sql in each) for each in steady} == {1}
    assert sum(catalog.SESSIONS in sql for each in steady for sql in each) == lists
    assert max(map(len, steady)) <= 6


async def test_a_reader_that_skips_the_quiet_frames_finds_the_same_events(tmp_path):
    path = tmp_path / "r.rec"
    stall, failures = {"waiting": waiting("commit", 6)}, {**BUSY, "errors": {(100, 1290): 100}}
    with closing(Recorder(path)) as recorder:
        story = [BUSY] * 60 + [stall] * 30 + [BUSY] * 90 + [failures] * 5 + [BUSY] * 90
        _, events = await play(story, recorder=recorder)
    told = [event.what for event in events]
    assert len(told) == 4
    player = Player(Recording(path))
    player.seek(player.end)
    player.step(-1)
    assert [event.what for event in player.history.events] == told
    logged = json.loads(run("log", "--changes", "--from", path, "--format", "json").stdout)["changes"]
    assert [change["what"] for change in logged] == told


async def test_the_pause_in_a_switch_is_no_alarm_unless_it_lasts():
    sim = simulate(clock=Clock(), interval_ms=60_000)
    observer, watch, conditions = Observer(sim, sim.clock), ServiceWatch(), []
    watch.update(await observer.read())
    sim.sql("UPDATE mysql_servers SET status = 'OFFLINE_SOFT'", "LOAD MYSQL SERVERS TO RUNTIME")
    for _ in range(2):
        sim.clock.advance(4)
        snapshot = await observer.read()
        watch.update(snapshot)
        conditions.append(Assessment(snapshot, watch).select()[0].condition)
    assert conditions == [Condition.HEALTHY, Condition.NO_WRITER]


async def test_a_refresh_of_the_first_screen_never_takes_more_than_six_statements():
    sim = simulate(clock=Clock())
    observer, counts = Observer(sim, sim.clock), []
    observer.counts_clients, observer.wanted = True, (readings.query_counts(every=10), *readings.TRAFFIC)
    for _ in range(200):
        sim.statements.clear()
        await observer.read_proxies(whole=False)
        counts.append(len(sim.statements))
        sim.clock.advance(1)
    assert max(counts[2:]) == 6


@pytest.mark.parametrize("second", [20, 21, 60, 61])
async def test_a_look_at_the_digests_takes_the_place_of_other_readings(monkeypatch, second):
    sim = simulate(clock=Clock())
    observer, refreshes = Observer(sim, sim.clock), []
    observer.counts_clients, observer.wanted = True, (readings.query_counts(every=10), *readings.TRAFFIC)
    sim.client().sql("SELECT a FROM t")
    for now in range(70):
        sim.statements.clear()
        monkeypatch.setattr(UsualTimes, "_is_due", lambda *_, is_due=now == second, **__: is_due)
        await observer.read_proxies(whole=False)
        refreshes.append([statement.sql for statement in sim.statements])
        sim.clock.advance(1)
    assert any("digest_text" in sql and "cnt_100us" in sql for sql in refreshes[second])
    assert max(map(len, refreshes[2:])) == 6


async def test_the_columns_that_are_assumed_for_the_digests_are_those_that_come():
    sim = simulate(clock=Clock())
    link = sim.proxy(sim.admins[0].address)
    found = {name: (await link.query(sql)).columns for name, sql in readings.query_counts(every=0).selects}
    assert found == readings.QUERY_COUNTS_COLUMNS


async def test_connections_that_were_read_before_a_switch_are_not_taken_for_sessions_left_behind():
    sim = simulate(clock=Clock())
    observer, client = Observer(sim, sim.clock), sim.client().sql("BEGIN", "DELETE FROM t")
    before = await observer.read()
    client.close()
    sim.sql("UPDATE mysql_servers SET weight = 5000 WHERE hostname = 'db2'", "LOAD MYSQL SERVERS TO RUNTIME")
    sim.clock.advance(10)
    after = (await observer.read()).with_traffic_of(before)
    assert before.clusters[0].members[0].used and after.clusters[0].writers[0].host == "db2"
    assert Assessment(after, ServiceWatch()).problems() == []


async def test_a_lock_wait_that_no_proxy_shows_is_found_and_followed_until_it_ends():
    world = World()
    observer = Observer(world.sim, world.clock)
    observer.counts_clients = True

    async def are_locks_kept(seconds):
        kept = []
        for _ in range(seconds):
            world.clock.advance(1)
            kept.append(catalog.NODE_SESSIONS in (await observer.read()).nodes[world.db1.address].frame.tables)
        return kept

    assert not any(await are_locks_kept(7))
    world.block(world.db1)
    assert await are_locks_kept(8) == [False] * 3 + [True] * 5
    world.block(world.db1, victims=0)
    assert await are_locks_kept(7) == [True] + [False] * 6


async def watched(seconds, proxies=1):
    """Each item has the counters of the proxies that were counted in one second. Returns an assessment after each."""
    sim = simulate(clock=Clock(), proxies=proxies)
    sim.node_login = False
    observer, watch, assessments = Observer(sim, sim.clock), ServiceWatch(), []
    for counted in seconds:
        sim.clock.advance(1)
        snapshot = await observer.read()
        frames = (
            proxy.with_tables({catalog.CLIENT_COUNTERS: table(("counter", "total"), counters.items())}).frame
            for proxy, counters in zip(snapshot.proxies, counted, strict=True)
        )
        snapshot = topology.interpret(replace(snapshot.frame, proxies=tuple(frames)))
        watch.update(snapshot)
        assessment = Assessment(snapshot, watch)
        assessments.append(verdict := assessment.select()[0])
        assert set(verdict.not_examined) <= {code for gap in assessment.report().gaps for code in gap.codes}
    return assessments


@pytest.mark.parametrize(
    ("seconds", "are_examined"),
    [
        ([[{"statements": 9}]], [True]),
        ([[{}]], [False]),
        ([[{"statements": 9, SLOW: 1}]] * 3, [False, False, True]),
        ([[{"statements": 9, SLOW: 1}], [{}], [{}]], [False] * 3),
        ([[{"statements": 9, SLOW: 1}] * 2, *[[{"statements": 9, SLOW: 1}, {}]] * 3], [False] * 4),
    ],
)
async def test_clients_are_not_examined_until_every_proxys_counters_show_how_they_are_served(seconds, are_examined):
    verdicts = await watched(seconds, len(seconds[0]))
    assert ["clients-stalled" not in each.not_examined for each in verdicts] == are_examined


async def test_failures_on_a_proxy_that_is_too_busy_to_be_counted_at_each_refresh_are_not_lost():
    def busy(second):
        return {} if second % 2 else {"statements": 9, "Questions": 100 * second, OWN_ERRORS: 100 * second}

    verdicts = await watched([[{"statements": 9}, busy(second)] for second in range(12)], proxies=2)
    assert {each.condition for each in verdicts[4:]} == {Condition.IMPAIRED}


async def test_a_throttle_leaves_the_clients_not_examined():
    sim = simulate(clock=Clock())
    sim.sql("SET mysql-throttle_max_bytes_per_second_to_client = 1024", "LOAD MYSQL VARIABLES TO RUNTIME")
    observer, watch = Observer(sim, sim.clock), ServiceWatch()
    observer.counts_clients = True
    for _ in range(3):
        sim.clock.advance(1)
        watch.update(snapshot := await observer.read())
    assert Assessment(snapshot, watch).select()[0].not_examined == ["clients-impaired"]
