"""What the events say happened, and for how long there was no writer."""

from itertools import pairwise

from proxydeck.observe.history import History
from proxydeck.recording import demos
from proxydeck.topology import interpret
from tests.lab import Clock, simulate
from tests.recording.helpers import film

LOAD = "LOAD MYSQL SERVERS TO RUNTIME"


def writer_events(frames):
    history = History()
    return [event for frame in frames for event in history.update(interpret(frame)) if event.kind == "writer"]


def test_a_real_crash_is_one_gap_as_long_as_the_pause_in_commits():
    frames = list(demos.open_demo("crash").frames())
    progress = {}
    for frame in frames:
        progress.setdefault(max(int(node.values.get("wsrep_last_committed", 0)) for node in frame.nodes), frame.at)
    pause = max(later - earlier for earlier, later in pairwise(progress.values()))
    [gap] = [event.gap for event in writer_events(frames) if event.gap is not None]
    # Readings are a second apart, so the pause that they show is up to a second longer at each end.
    assert pause - 2 <= gap <= pause + 2 and gap > 2


async def test_the_gap_starts_when_the_node_fell_silent_or_without_a_node_login_at_the_first_failed_check():
    gaps = []
    for node_login in (True, False):
        sim = simulate(clock=Clock(), interval_ms=5000)
        sim.node_login = node_login
        [change] = writer_events(await film(sim, 25, {2: sim.nodes[0].kill}))
        assert (change.what, change.bad) == ("writer db1:3306 -> db2:3306", True)
        assert change.why.startswith("db1:3306: cannot connect; no usable writer for")
        gaps.append(change.gap)
    assert gaps == [13, 10]


async def test_a_node_that_only_we_cannot_reach_is_no_gap_and_lengthens_none():
    sim = simulate(clock=Clock(), interval_ms=5000)
    db1 = sim.nodes[0]
    [change] = writer_events(await film(sim, 40, {1: lambda: setattr(db1, "error", "No route."), 17: db1.kill}))
    assert change.gap == 10


async def test_a_hold_that_one_reading_catches_is_not_an_outage():
    sim = simulate(clock=Clock(), interval_ms=60_000)
    happenings = {
        2: lambda: sim.sql("UPDATE mysql_servers SET status = 'OFFLINE_SOFT'", LOAD),
        3: lambda: sim.sql("UPDATE mysql_servers SET status = 'ONLINE' WHERE hostname = 'db2'", LOAD),
    }
    assert [(e.what, e.why, e.bad, e.gap) for e in writer_events(await film(sim, 5, happenings))] == [
        ("writer db1:3306 -> none", "writes are paused for a switch", False, None),
        ("writer none -> db2:3306", "the pause ended; writes were paused briefly", False, None),
    ]


async def test_one_slow_check_of_a_writer_that_stays_is_told_but_not_counted():
    sim = simulate(clock=Clock(), interval_ms=5000)
    cut_off, db1 = sim.admin.monitor.cut_off, sim.nodes[0].address
    [event] = writer_events(await film(sim, 20, {2: lambda: cut_off.update({db1: "timeout check"}), 7: cut_off.clear}))
    assert (event.gap, event.why) == (None, "its checks timed out for 5.0 s, so writes may have stalled")


def test_a_rolling_maintenance_never_lacks_a_writer():
    changes = writer_events(demos.open_demo("maintenance").frames())
    assert changes and not any(event.bad or event.gap for event in changes)
