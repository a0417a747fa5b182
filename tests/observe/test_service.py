"""The rules that turn counters into STALLED and FAILING. tests/commands/test_outages.py has the real outages."""

import json
from contextlib import closing
from dataclasses import replace

import pytest

from proxydeck import topology
from proxydeck.health.assessment import Assessment
from proxydeck.model.condition import Condition
from proxydeck.model.frame import Table
from proxydeck.model.tables import catalog
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer
from proxydeck.observe.service import ServiceWatch
from proxydeck.recording.player import Player
from proxydeck.recording.reader import Recording
from proxydeck.recording.recorder import Recorder
from tests.lab import Clock, run, simulate

WAITING = ("hostgroup", "srv_host", "srv_port", "waits_for", "total", "long_waiting", "time_ms")


def table(columns, rows):
    return Table(columns, tuple(tuple(None if cell is None else str(cell) for cell in row) for row in rows))


async def play(seconds, clusters=1, recorder=None):
    """Each item says what happened in one second. Returns the conditions of the clusters after each, and the events."""
    sim = simulate(clock=Clock(), clusters=clusters)
    sim.node_login = False
    observer, watch = Observer(sim, sim.clock), ServiceWatch()
    counters, errors, conditions, events = {"statements": 1}, {}, [], []
    for second in seconds:
        sim.clock.advance(1)
        for name, more in second.get("counters", {}).items():
            counters[name] = counters.get(name, 0) + more
        for key, more in second.get("errors", {}).items():
            errors[key] = errors.get(key, 0) + more
        snapshot = await observer.read()
        tables = {
            catalog.CLIENT_COUNTERS: table(("counter", "total"), counters.items()),
            catalog.ERROR_TOTALS: table(("hostgroup", "errno", "count_star"), ((*k, n) for k, n in errors.items())),
            catalog.WAITING_CLIENTS: table(WAITING, second.get("waiting", ())),
        }
        proxy = snapshot.proxy.with_tables(tables).frame
        snapshot = topology.interpret(replace(snapshot.frame, proxies=(proxy,)))
        if recorder:
            recorder.add(snapshot.frame)
        events += watch.update(snapshot)
        conditions.append([each.condition for each in Assessment(snapshot, watch).select()])
    return conditions, events


BUSY = {"counters": {"commits": 50, "writes": 100, "statements": 400}}


def waiting(what, clients, hostgroup=100):
    return [(hostgroup, None if what == "connection" else "db1", 3306, what, clients, clients, 3000)]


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


async def test_a_steady_refresh_counts_in_one_statement_and_seldom_reads_the_process_list():
    sim = simulate(clock=Clock())
    observer, refreshes = Observer(sim, sim.clock), []
    observer.counts_clients = True
    for _ in range(30):
        sim.statements.clear()
        await observer.read_proxies(whole=False)
        refreshes.append([statement.sql for statement in sim.statements])
        sim.clock.advance(1)
    steady = refreshes[10:]
    assert {sum("stats_mysql_global" in sql for sql in each) for each in steady} == {1}
    assert sum(catalog.SESSIONS in sql for each in steady for sql in each) == 4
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
