"""The lab itself: a test that trusts its traffic figures or its reset must be able to."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing

import pytest

from tests.lab import ADMIN, BACKUP, OFFLINE, READER, WRITER, Client, Relay, SqlError, wait_until
from tests.lab.client import listens
from tests.lab.host import ROOT, Site, find_program

linux = pytest.mark.skipif(not find_program("setpriv"), reason="the lab needs Linux with setpriv")


@linux
def test_two_labs_get_different_networks_and_leave_nothing_behind():
    with closing(Site()) as first, closing(Site()) as second:
        assert first.host(1) != second.host(1)
        assert first.folder != second.folder
    assert not first.folder.exists()


@linux
def test_children_die_with_a_killed_parent(tmp_path):
    script = f"""
from tests.lab.host import Child
child = Child(["sh", "-c", "echo $$; exec sleep 60"], {str(tmp_path / "log")!r}, stdout=None)
child.process.wait()"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE) as parent:
        assert int(parent.stdout.readline()) != parent.pid
        os.kill(parent.pid, signal.SIGKILL)
        # The pipe stays open for as long as the child lives.
        assert parent.communicate(timeout=20)[0] == b""


def test_the_relay_delays_freezes_and_cuts():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        Relay(server.getsockname(), round_trip=0.1) as relay,
        socket.create_connection(relay.address, 10) as near,
        server.accept()[0] as far,
    ):
        start = time.monotonic()
        near.sendall(b"ping")
        far.sendall(far.recv(4))
        assert near.recv(4) == b"ping"
        assert time.monotonic() - start >= 0.09

        relay.round_trip = 0
        relay.freeze()
        near.sendall(b"held")
        far.settimeout(0.1)
        with pytest.raises(TimeoutError):
            far.recv(4)
        relay.restore()
        far.settimeout(10)
        assert far.recv(4) == b"held"

        relay.cut()
        assert near.recv(4) == far.recv(4) == b""


def test_a_crash_fails_over_and_the_reset_undoes_everything(lab):
    db1, db2, db3 = lab.nodes
    healthy = [
        (WRITER, str(db1), "ONLINE", 1000),
        (WRITER, str(db2), "SHUNNED", 900),
        (WRITER, str(db3), "SHUNNED", 800),
        *(
            (group, str(node), "ONLINE", weight)
            for group in (READER, BACKUP)
            for node, weight in ((db2, 900), (db3, 800))
        ),
    ]
    assert lab.proxy.layout() == healthy

    lab.sql("CREATE TABLE proxydeck_claim (owner)", "SET mysql-max_connections=7")
    db3.sql("SET GLOBAL wsrep_sync_wait=1")
    db1.stop() if lab.real else db1.kill()
    wait_until(lambda: lab.writers() == [str(db2)] and lab.proxy.online(OFFLINE) == [str(db1)])

    lab.reset()
    assert lab.galera.healthy()
    assert lab.proxy.layout() == healthy
    assert db3.sql("SELECT @@global.wsrep_sync_wait") == [("0",)]
    assert lab.sql("SELECT @@mysql-max_connections") == [("10000",)]
    assert lab.sql("SELECT * FROM mysql_server_galera_log WHERE error IS NOT NULL") == []
    with pytest.raises(SqlError, match="no such table"):
        lab.sql("SELECT * FROM proxydeck_claim")


def test_a_restarted_proxy_comes_back_with_what_was_saved(lab):
    lab.sql("UPDATE mysql_servers SET weight = 5", "LOAD MYSQL SERVERS TO RUNTIME")
    lab.proxy.freeze()
    with pytest.raises(SqlError):
        Client(lab.proxy.address, ADMIN, timeout=1)
    lab.proxy.kill()
    assert not listens(lab.proxy.address)
    lab.proxy.start()
    assert lab.sql("SELECT weight FROM mysql_servers ORDER BY hostname") == [("1000",), ("900",), ("800",)]
    wait_until(lambda: lab.writers() == [str(lab.nodes[0])])


def test_traffic_is_clean_when_left_alone_and_shows_a_careless_switch(real_lab):
    db1, db2, _ = real_lab.nodes

    def writes_on(node):
        return int(node.sql(f"SELECT COUNT(*) FROM app.ledger WHERE node = '{node.name}'")[0][0])

    with real_lab.traffic() as calm:
        pass
    assert (calm.result.failed_writes, calm.result.failed_reads, calm.result.writers) == ([], [], ["db1"])
    assert calm.result.reads and set(calm.result.reads) <= {"db2", "db3"}

    with real_lab.traffic() as rough:
        before = writes_on(db2)
        db1.sql("SET GLOBAL wsrep_reject_queries=ALL_KILL")
        wait_until(lambda: writes_on(db2) > before)
    assert rough.result.failed_writes
    assert (rough.result.writers, rough.result.writer_changes) == (["db1", "db2"], 1)
    assert set(rough.result.acknowledged) <= real_lab.ledger(1)


def test_clustered_proxies_pull_from_each_other(real_lab):
    second = real_lab.add_proxy(clustered=True)
    assert second.writers() == real_lab.writers() == [str(real_lab.nodes[0])]
    # A change is pulled only if it is from a later second than the puller's own last one.
    wait_until(lambda: second.sql("SELECT MAX(epoch) < strftime('%s') + 0 FROM runtime_checksums_values") == [("1",)])
    real_lab.sql("UPDATE mysql_query_rules SET comment = 'x'", "LOAD MYSQL QUERY RULES TO RUNTIME")
    wait_until(lambda: second.sql("SELECT comment FROM runtime_mysql_query_rules") == [("x",)] * 3)
