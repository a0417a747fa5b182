"""Which events an incident gives."""

import pytest

OPENED, CRITICAL, CLEARED = ("opened", "warning"), ("opened", "critical"), ("cleared", "ok")
EASED = "eased", "warning"
LOAD = "LOAD MYSQL SERVERS TO RUNTIME"


async def test_a_failover_gives_one_event_with_the_new_writer_and_one_when_the_node_is_back(night):
    await night.passes(10)
    await night.kill(0, 120)
    assert night.told == [OPENED]
    [alert] = night.alerts
    assert (alert.standing.condition, alert.standing.writers) == ("degraded", ("db2:3306",))
    assert "db1: offline" in alert.cause and "Writer db1:3306 -> db2:3306" in alert.cause
    await night.revive(0, 120)
    assert night.told == [OPENED, CLEARED]
    assert night.alerts[1].since == alert.since and night.alerts[1].standing.writers == ("db1:3306",)


async def test_a_failover_is_told_however_soon_the_node_is_back(night_of):
    night = await night_of(interval_ms=500)
    await night.kill(0, 5)
    await night.revive(0, 90)
    assert night.told == [OPENED, CLEARED]
    assert "db1:3306 -> db2:3306 -> db1:3306" in night.alerts[0].cause
    assert night.alerts[0].cause.startswith("Over by now: db1")


async def test_a_standby_that_is_gone_for_a_moment_is_not_told(night):
    await night.kill(2, 10)
    await night.revive(2, 60)
    assert night.told == []


async def test_short_failures_add_up_to_one_incident(night_of):
    night = await night_of(interval_ms=500)
    for _ in range(8):
        await night.kill(2, 10)
        await night.revive(2, 10)
    assert night.told == [OPENED]
    await night.passes(30)
    assert night.told == [OPENED, CLEARED]


async def test_slow_flapping_is_damped(night):
    for _ in range(5):
        await night.kill(2, 30)
        await night.revive(2, 50)
    assert night.told == [OPENED, CLEARED, OPENED]
    await night.passes(60)
    assert night.told[3:] == [CLEARED]


async def test_an_outage_is_told_although_a_node_has_long_been_out(night):
    await night.kill(2, 60)
    night.sim.nodes[0].kill()
    await night.kill(1, 60)
    assert night.told == [OPENED, ("worsened", "critical")]
    assert night.alerts[1].standing.condition == "no_writer"
    for node in range(3):
        await night.revive(node, 30)
    await night.passes(30)
    assert night.told[2:] == [EASED, CLEARED]


async def test_the_end_of_an_outage_is_told_while_a_node_is_still_out(night):
    for node in night.sim.nodes:
        node.kill()
    await night.passes(60)
    await night.revive(0, 1)
    await night.revive(1, 120)
    assert night.told == [CRITICAL, EASED]
    assert night.alerts[1].cause.startswith("The outage is over") and "db3" in night.alerts[1].cause
    night.sim.nodes[0].kill()
    await night.kill(1, 60)
    assert night.told[2:] == [("worsened", "critical")]


async def test_a_drained_node_may_be_stopped_for_half_an_hour(night):
    night.sim.sql(
        "UPDATE mysql_servers SET weight = 0, comment = '[proxydeck:drained weight=800]' WHERE hostname = 'db3'", LOAD
    )
    await night.kill(2, 60)
    assert night.history.latest.clusters[0].members[-1].drained
    await night.passes(1700, step=20)
    assert night.told == []
    await night.passes(120)
    assert night.told == [OPENED] and "db3: drained, and still out" in night.alerts[0].cause
    night.stop()
    await night.start()
    await night.passes(60)
    assert night.told == [OPENED]
    await night.revive(2, 40)
    assert night.told == [OPENED, CLEARED]


async def test_sessions_that_write_beside_the_writer_are_told(night):
    session = night.sim.pin(night.sim.nodes[2])
    await night.passes(40)
    assert night.told == [OPENED] and night.alerts[0].cause == "db3 is not the writer, but 1 session can write there."
    night.sim.sql(f"KILL CONNECTION {session}")
    await night.passes(40)
    assert night.told == [OPENED, CLEARED]


async def test_a_change_of_writer_is_told_although_watch_and_the_proxy_were_down(night):
    night.sim.sql("UPDATE mysql_servers SET weight = 2000 WHERE hostname = 'db2'", "SAVE MYSQL SERVERS TO DISK")
    night.sim.admin.kill()
    await night.passes(100)
    night.stop()
    await night.start()
    night.sim.admin.restart()
    await night.passes(60)
    assert sorted(night.told) == [("changed", "info"), CLEARED, CRITICAL]
    assert any("Writer db1:3306 -> db2:3306" in alert.cause for alert in night.alerts)


async def test_a_planned_switch_is_one_notice(night):
    night.sim.sql("UPDATE mysql_servers SET weight = 2000 WHERE hostname = 'db2'", LOAD)
    await night.passes(90)
    assert night.told == [("changed", "info")]
    assert night.alerts[0].standing.writers == ("db2:3306",)


async def test_a_proxy_that_is_down_is_one_incident_and_clears_no_other(night):
    await night.kill(2, 40)
    night.sim.admin.kill()
    await night.passes(60)
    assert night.told == [OPENED, CRITICAL]
    assert (night.alerts[1].standing.condition, night.alerts[1].standing.proxy) == ("no_answer", "proxy1:6032")
    night.sim.admin.restart()
    await night.passes(60)
    assert night.told[2:] == [CLEARED] and night.alerts[2].standing.cluster is None


async def test_a_proxy_that_has_lost_its_servers_is_critical(night):
    night.sim.sql("DELETE FROM mysql_servers", "DELETE FROM mysql_galera_hostgroups", LOAD)
    await night.passes(60)
    assert night.told == [CRITICAL]


async def test_proxies_that_disagree_are_critical(night_of):
    night = await night_of(proxies=2)
    night.sim.admins[1].sql("UPDATE mysql_servers SET weight = 2000 WHERE hostname = 'db2'", LOAD)
    await night.passes(40)
    assert night.told == [CRITICAL] and "disagree" in night.alerts[0].cause


@pytest.mark.parametrize("away", [5, 3600])
async def test_a_restart_of_watch_neither_repeats_an_event_nor_forgets_to_clear_it(night, away):
    await night.kill(2, 40)
    night.stop()
    night.clock.advance(away)
    await night.start()
    await night.passes(40)
    assert night.told == [OPENED]
    await night.revive(2, 40)
    assert night.told == [OPENED, CLEARED]


async def test_damaged_memory_of_incidents_means_that_they_are_told_again(night):
    await night.kill(2, 40)
    night.stop()
    (night.folder / "alerts.json").write_text('{"version": 1, "incidents": 3}')
    await night.start()
    await night.passes(30)
    assert night.told == [OPENED, OPENED] and "alerts.json cannot be read" in night.log[0]
