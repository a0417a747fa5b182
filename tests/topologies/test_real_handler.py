"""The verbs under Percona's real pxc_scheduler_handler, whose job does not say which hostgroups are its own."""

import os
from contextlib import closing

import pytest

from tests.lab import READER, WRITER, handler, wait_until
from tests.lab.host import Site
from tests.lab.proxy import proxysql_binary
from tests.lab.topologies import TopologyLab
from tests.topologies.test_real import act, cluster, failures

HANDLER = os.environ.get("PXC_HANDLER_BIN")
pytestmark = [
    pytest.mark.servers,
    pytest.mark.xdist_group("servers"),
    pytest.mark.timeout(400),
    pytest.mark.skipif(not (HANDLER and proxysql_binary()), reason="needs PROXYSQL_BIN and PXC_HANDLER_BIN"),
]


@pytest.fixture(scope="module")
def handled():
    with (
        closing(Site()) as site,
        closing(handler.nodes_with_maintenance_mode(site)) as nodes,
        closing(TopologyLab(nodes, proxysql_binary())) as lab,
    ):
        yield lab


def arrange(lab, **offsets):
    lab.arrange(handler.installed(lab, HANDLER, **offsets))
    wait_until(lambda: lab.writers() == [str(lab.nodes[0])], 60, "the handler to leave one writer")


def await_runs(lab, node, count=3):
    """Each run of the handler reads the status of every node. Nothing else does meanwhile."""

    def runs():
        return int(node.sql("SHOW GLOBAL STATUS LIKE 'Com_show_variables'")[0][1])

    start = runs()
    wait_until(lambda: runs() >= start + count, 60, "runs of the handler")


def mode(node):
    return node.sql("SELECT @@pxc_maint_mode")[0][0]


def shown(lab, node):
    return next(each for each in cluster(lab)["nodes"] if each["name"] == node.name)


@pytest.mark.parametrize("offsets", [{}, {"offset": 88000, "parking": 99000}], ids=["default", "other offsets"])
def test_a_drain_outlasts_the_handlers_runs(handled, offsets):
    db1, db2, db3 = handled.nodes
    arrange(handled, **offsets)
    for node, writer in ((db3, db1), (db1, db2)):
        act(handled, "drain", node)
        await_runs(handled, db2)
        assert handled.writers() == [str(writer)] and str(node) not in handled.proxy.online(READER)
        assert shown(handled, node)["drained"]
        act(handled, "undrain", node)
        await_runs(handled, db2)
        assert handled.writers() == [str(writer)] and str(node) in handled.proxy.online(READER)


def test_remove_says_that_the_node_stays_in_maintenance_and_add_ends_that(handled):
    _, db2, db3 = handled.nodes
    arrange(handled)
    plan = handled.run("remove", db3, "--dry-run").stdout
    assert "KEEPS pxc_maint_mode=MAINTENANCE" in " ".join(plan.split()) and "is not changed" not in plan
    act(handled, "remove", db3)
    await_runs(handled, db2)
    assert mode(db3) == "MAINTENANCE" and not handled.sql(f"SELECT 1 FROM mysql_servers WHERE hostname = '{db3.host}'")
    act(handled, "add", db3)
    wait_until(lambda: str(db3) in handled.proxy.online(READER))
    assert mode(db3) == "DISABLED" and str(db3) not in handled.proxy.online(WRITER)


def test_a_busy_writer_is_removed_and_undo_brings_it_back(handled):
    db1, db2, _ = handled.nodes
    arrange(handled)
    with handled.traffic():
        act(handled, "remove", db1)
    await_runs(handled, db2)
    assert handled.writers() == [str(db2)] and str(db1) not in handled.proxy.online(READER)
    act(handled, "undo")
    await_runs(handled, db2)
    assert mode(db1) == "DISABLED" and handled.writers() == [str(db1)] and str(db1) in handled.proxy.online(READER)


def test_no_run_of_the_handler_meets_a_busy_switch(handled):
    arrange(handled)
    with handled.traffic() as traffic:
        for _ in range(6):
            [writer] = handled.writers()
            act(handled, "drain", writer)
            act(handled, "undrain", writer)
    assert failures(traffic) == []


def test_a_node_without_quorum_is_out_although_it_is_in_maintenance_and_can_be_removed(handled):
    _, db2, db3 = handled.nodes
    arrange(handled)
    db3.isolate()
    wait_until(lambda: db3.sql("SHOW GLOBAL STATUS LIKE 'wsrep_cluster_status'")[0][1] != "Primary")
    # Percona XtraDB Cluster does this by itself.
    db3.sql("SET GLOBAL pxc_maint_mode = MAINTENANCE")
    wait_until(lambda: str(db3) in handled.proxy.online(9000 + READER) or shown(handled, db3)["role"] == "offline")
    assert (shown(handled, db3)["role"], shown(handled, db3)["drained"]) == ("offline", False)
    db3.kill()
    act(handled, "remove", db3)
    await_runs(handled, db2)
    assert not handled.sql(f"SELECT 1 FROM mysql_servers WHERE hostname = '{db3.host}'")
