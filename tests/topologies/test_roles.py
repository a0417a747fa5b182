"""What each topology shows: roles, reasons, conditions and logs, live and from a recording."""

import re

import pytest

from proxydeck.health.assessment import Assessment
from proxydeck.model import drift
from proxydeck.model.goals import Goal, obstacle
from proxydeck.observe.history import History
from proxydeck.recording.redact import Redactor
from proxydeck.topology import interpret, server
from tests.lab import READER, WRITER
from tests.lab.topologies import PLAIN, checker, group, handler, plain, replication, rows

LOAD = "LOAD MYSQL SERVERS TO RUNTIME"
AURORA = (
    "INSERT INTO mysql_aws_aurora_hostgroups (writer_hostgroup, reader_hostgroup, domain_name) "
    f"VALUES ({WRITER}, {READER}, '.example.com')"
)


def shown(snapshot):
    return [
        (
            str(c.definition.kind),
            str(service.condition),
            [f"{m.address.host} {m.label} {m.state_word}" for m in c.members],
        )
        for _, c, service, *_ in Assessment(snapshot).select()
    ]


async def condition_of(desk):
    return str(Assessment(await desk.snapshot()).select()[0].condition)


EXPECTED = {
    plain: [
        ("plain", "HEALTHY", ["db1 server writable"]),
        ("plain", "HEALTHY", ["db2 server replicating", "db3 server replicating"]),
    ],
    replication: [
        ("replication", "HEALTHY", ["db1 writer, reads writable", "db2 reader replicating", "db3 reader replicating"])
    ],
    group: [("group_replication", "HEALTHY", ["db1 writer ONLINE", "db2 reader ONLINE", "db3 reader ONLINE"])],
    checker: [
        (
            "galera_checker",
            "HEALTHY",
            ["db1 writer, reads Synced", "db2 standby, reads Synced", "db3 standby, reads Synced"],
        )
    ],
    handler: [
        (
            "percona_scheduler",
            "HEALTHY",
            ["db1 writer, reads Synced", "db2 standby, reads Synced", "db3 standby, reads Synced"],
        )
    ],
}


@pytest.mark.parametrize("topology", EXPECTED)
async def test_a_sound_set_up_is_healthy_live_and_redacted(arranged, topology):
    snapshot = await (await arranged(topology)).snapshot()
    assert shown(snapshot) == EXPECTED[topology]
    assert all(member.reason and member.checks for cluster in snapshot.clusters for member in cluster.members)
    assert drift.not_loaded(snapshot.proxy) == []

    redacted = Redactor().frame(snapshot.frame)
    # Whole words, because an alias is random hexadecimal digits, among which db1 can occur.
    assert not re.search(r"\b(db1|db2|group-1)\b", ascii(redacted))

    def without_hosts(clusters):
        return [
            (kind, condition, sorted(m.partition(" ")[2] for m in members)) for kind, condition, members in clusters
        ]

    def last_checks(each):
        return sorted(str(checks[-1].facts) for checks in each.proxy.checks.values())

    assert without_hosts(shown(interpret(redacted))) == without_hosts(EXPECTED[topology])
    assert last_checks(interpret(redacted)) == last_checks(snapshot)


@pytest.mark.parametrize(
    ("topology", "condition"), [(plain, "NO SERVER"), (replication, "NO WRITER"), (checker, "NO WRITER")]
)
@pytest.mark.parametrize("node_login", [True, False])
async def test_a_dead_writer_is_an_outage(arranged, topology, condition, node_login):
    desk = await arranged(topology)
    desk.sim.node_login = node_login
    desk.sim.nodes[0].kill()
    for _ in range(3):
        await desk.settle()
    assert await condition_of(desk) == condition


async def test_a_failover_by_read_only_is_followed_and_is_no_drift(arranged):
    desk = await arranged(replication)
    db1, db2, _ = desk.sim.nodes
    history = History()
    history.update(await desk.snapshot())
    db2.set(read_only="OFF")
    await desk.settle()
    assert await condition_of(desk) == "TOO MANY WRITERS"
    db1.set(read_only="ON")
    await desk.settle()
    snapshot = await desk.snapshot()
    [change] = [event for event in history.update(snapshot) if event.kind == "writer"]
    assert change.what == "writer db1:3306 -> db2:3306" and "read_only is on" in change.why
    assert drift.not_loaded(snapshot.proxy) == []


async def test_a_stopped_replica_that_serves_reads_degrades_the_cluster(arranged):
    desk = await arranged(replication)
    db3 = desk.sim.nodes[2]
    db3.set(replica_sql="No", replica_lag=None, replica_errno=1062)
    snapshot = await desk.snapshot()
    assert shown(snapshot)[0][1:] == ("DEGRADED", [*EXPECTED[replication][0][2][:2], "db3 reader SQL stopped"])
    assert obstacle(Goal.SYNCED, snapshot, WRITER, db3.address, 0, patient=True) == "it is SQL stopped"


async def test_a_group_without_its_majority_has_no_quorum(arranged):
    desk = await arranged(group)
    for node in desk.sim.nodes[1:]:
        node.set(member_state="UNREACHABLE")
    assert await condition_of(desk) == "NO QUORUM"


async def test_a_discovered_member_is_no_drift_and_an_offline_soft_row_is(arranged):
    desk = await arranged(group)
    desk.sim.sql("DELETE FROM mysql_servers WHERE hostname = 'db3'")
    snapshot = await desk.snapshot()
    assert drift.not_loaded(snapshot.proxy) == []
    assert "discovered" in snapshot.find("db3")[1].reason
    desk.sim.sql("UPDATE mysql_servers SET status = 'OFFLINE_SOFT' WHERE hostname = 'db2'")
    assert drift.not_loaded((await desk.snapshot()).proxy) == ["servers"]


async def test_auroras_hostgroups_are_shown(arranged):
    desk = await arranged(plain, AURORA)
    [(kind, _, members)] = shown(await desk.snapshot())
    assert (kind, [member.split()[1] for member in members]) == ("aurora", ["writer", "reader", "reader"])


async def test_a_plain_hostgroup_stands_beside_a_galera_cluster(desk):
    desk.sim.sql(rows(PLAIN, desk.sim.nodes[1:2]), LOAD)
    await desk.settle()
    snapshot = await desk.snapshot()
    assert shown(snapshot)[1] == ("plain", "HEALTHY", ["db2 server Synced"])
    assert snapshot.find("db2")[0] is snapshot.one_cluster(None) is snapshot.main_cluster is snapshot.clusters[0]
    assert not snapshot.matters(snapshot.clusters[1])


@pytest.mark.parametrize(
    ("values", "count"),
    [
        ({"gtid_current_pos": "0-1-40,7-2-2"}, 42),
        ({"gtid_executed": "3e11-71ca:1-5:9,\n4f22-9e33:tag:1-10"}, 16),
        ({}, 0),
    ],
)
def test_gtids_are_counted_and_not_kept(values, count):
    assert server.counted(values) == {"gtid_transactions": str(count)}


async def test_a_dead_server_is_seen_without_the_monitor(arranged):
    desk = await arranged(plain, "SET mysql-monitor_enabled='false'", "LOAD MYSQL VARIABLES TO RUNTIME")
    db1 = desk.sim.nodes[0]
    db1.kill()
    desk.clock.advance(60)
    snapshot = await desk.snapshot()
    assert shown(snapshot)[0] == ("plain", "DEGRADED", ["db1 server no reply"])
    assert obstacle(Goal.SERVING, snapshot, snapshot.clusters[0].definition.writer, db1.address, 0, patient=True)
    desk.sim.node_login = False
    assert shown(await desk.snapshot())[0][1] == "UNMONITORED"


async def test_readers_that_do_not_follow_the_new_writer_degrade_the_cluster(arranged):
    desk = await arranged(replication)
    db1, db2, _ = desk.sim.nodes
    db1.set(read_only="ON")
    db2.set(read_only="OFF", replica_io=None)
    await desk.settle()
    [cluster] = (await desk.snapshot()).clusters
    assert await condition_of(desk) == "DEGRADED"
    assert [member.why_unfit for member in cluster.members] == [
        None,
        "It replicates from nobody, so it serves old data",
        "It replicates from db1:3306, which is not the writer, so it serves old data",
    ]
    # Replication hostgroups are also used in front of Galera, whose nodes have no channel.
    db1.set(wsrep_on="ON")
    assert await condition_of(desk) == "HEALTHY"


async def test_a_writable_server_that_fails_its_checks_is_not_promised_the_writer_hostgroup(arranged):
    desk = await arranged(replication)
    desk.sim.admin.monitor.cut_off[desk.sim.nodes[0].address] = "Access denied for user 'monitor'"
    for _ in range(3):
        await desk.settle()
    db1 = (await desk.snapshot()).find("db1")[1]
    assert str(db1.role) == "reader" and "cannot become a writer until" in db1.reason
