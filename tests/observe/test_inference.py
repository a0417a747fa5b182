"""What the console works out about a failover that it did not watch."""

from proxydeck.observe.history import History
from proxydeck.observe.observer import Observer
from tests.lab import Clock, simulate


class Unwatched:
    def __init__(self):
        self.sim = simulate(clock=Clock(), interval_ms=5000)
        self.db1, self.db2, self.db3 = self.sim.nodes
        self.wait(20)

    def wait(self, seconds):
        for _ in range(seconds):
            self.sim.clock.advance(1)
            self.sim.catch_up()

    def weigh(self, host, weight, comment=""):
        edit = f"UPDATE mysql_servers SET weight = {weight}, comment = '{comment}' WHERE hostname = '{host}'"
        self.sim.sql(edit, "LOAD MYSQL SERVERS TO RUNTIME")
        self.wait(20)

    async def inferred(self):
        events = History().update(await Observer(self.sim, self.sim.clock).read())
        return [event for event in events if event.kind == "inferred"]


async def test_a_crash_and_a_return_with_the_time_for_which_writes_stopped():
    night = Unwatched()
    night.wait(2)
    night.db1.kill()
    killed = night.sim.clock()
    while night.sim.writers() != ["db2:3306"]:
        night.wait(1)
    stopped = night.sim.clock() - killed
    night.wait(120)
    night.db1.start()
    night.wait(60)
    failover, failback = await night.inferred()
    assert failover.what == "writer db1:3306 -> db2:3306 (inferred)" and abs(failover.at - killed - stopped) <= 1
    assert failover.why == "db1:3306: cannot connect; no usable writer for 10.0 to 15.0 s" and 10 <= stopped <= 15
    assert (failback.what, failback.why, failback.gap) == (
        "writer db2:3306 -> db1:3306 (inferred)",
        "db1:3306 is back",
        None,
    )


async def test_a_desynced_writer_took_writes_to_the_end():
    night = Unwatched()
    night.db1.set(wsrep_desync="ON")
    night.wait(60)
    assert [(event.why, event.gap) for event in await night.inferred()] == [("db1:3306: wsrep_desync is on", None)]


async def test_a_standby_that_was_restarted_and_then_promoted_never_was_a_writer_that_failed():
    night = Unwatched()
    night.db2.kill()
    night.wait(30)
    assert await night.inferred() == []
    night.db2.start()
    night.wait(30)
    night.weigh("db2", 2000)
    assert night.sim.writers() == ["db2:3306"] and await night.inferred() == []


async def test_the_weight_that_guard_noted_stands_for_the_one_that_it_lowered():
    night = Unwatched()
    night.db1.kill()
    night.wait(30)
    night.weigh("db1", 1, "[proxydeck:failback weight=1000]")
    night.db1.start()
    night.wait(30)
    assert [event.what for event in await night.inferred()] == ["writer db1:3306 -> db2:3306 (inferred)"]


async def test_nodes_that_lose_quorum_together_make_one_outage_and_no_other_writer():
    night = Unwatched()
    for node in night.sim.nodes:
        node.set(wsrep_cluster_status="non-Primary")
    night.wait(80)
    assert [event.what for event in await night.inferred()] == ["writer db1:3306 -> none (inferred)"]
    for node in night.sim.nodes:
        node.set(wsrep_cluster_status="Primary")
    night.wait(20)
    _, back = await night.inferred()
    assert back.what == "writer none -> db1:3306 (inferred)" and 80 <= back.gap <= 90
