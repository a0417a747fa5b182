"""The promise itself, which only a real ProxySQL can show. How long a stall lasts is measured in bench/."""

import contextlib
import itertools
import signal

import pytest

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.records.journal import Journal
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.connect.live import LiveNetwork
from proxydeck.connect.server import ServerLink
from tests.commands.switching import act, assert_unharmed, in_pause, keep_the_pause_open, open_transaction
from tests.faults.wire import Killed
from tests.lab import config
from tests.lab.runbook import rolling_restart


@pytest.mark.parametrize("reader_mode", [0, 1, 2])
def test_no_verb_fails_a_transaction(real_lab, reader_mode):
    real_lab.configure(reader_mode=reader_mode, interval_ms=1000)
    with real_lab.traffic() as traffic:
        act(real_lab, "promote", "db2")
        act(real_lab, "drain", "db2")
        act(real_lab, "undrain", "db2", "--failback")
        act(real_lab, "reject", "db2")
        act(real_lab, "accept", "db2")
        real_lab.sql("UPDATE mysql_servers SET max_connections=99")
        act(real_lab, "load", "servers")
    assert_unharmed(real_lab, traffic.result, ["db1", "db2", "db1", "db2", "db1"])


# On a small machine, ninety checks at once can outlast the default timeout.
@pytest.mark.lab(interval_ms=5000, variables={"mysql-monitor_galera_healthcheck_timeout": 2500})
def test_a_switch_in_one_of_thirty_clusters_disturbs_no_other(real_lab):
    """They share the three nodes. Hostgroups of no cluster bring the proxy to over a thousand rows."""
    plain = ", ".join(f"({group}, '{n.host}', {n.port})" for group in range(20_000, 20_270) for n in real_lab.nodes)
    real_lab.sql(
        *(statement for index in range(1, 30) for statement in config.cluster(real_lab.nodes, index)),
        f"INSERT INTO mysql_servers (hostgroup_id, hostname, port) VALUES {plain}",
        "LOAD MYSQL SERVERS TO RUNTIME",
    )
    real_lab.wait_until(lambda: real_lab.run("status", "--check").returncode == 0)
    before = real_lab.proxy.layout()
    assert len(before) == 30 * 7 + 810
    with real_lab.traffic() as traffic:
        act(real_lab, "promote", "db3", "--cluster", "200")
        moved = {row[0] for row in set(before) ^ set(real_lab.proxy.layout())}
        act(real_lab, "promote", "db2", "--cluster", "100")
    assert moved == {200, 201, 202}
    assert_unharmed(real_lab, traffic.result, ["db1", "db2"])


def connections_to(lab, node):
    pool = f"SELECT SUM(ConnFree + ConnUsed) FROM stats_mysql_connection_pool WHERE srv_host='{node.host}'"
    return int(lab.sql(pool)[0][0])


@pytest.mark.parametrize("writers", [1, 3])
def test_a_drained_node_keeps_no_connection_that_a_ping_could_bring_back_into_use(real_lab, writers):
    db3 = real_lab.nodes[2]
    real_lab.configure(max_writers=writers, reader_mode=1, interval_ms=1000)
    with real_lab.traffic():
        real_lab.wait_until(lambda: connections_to(real_lab, db3))
        act(real_lab, "drain", "db3")
        assert connections_to(real_lab, db3) == 0


@pytest.mark.parametrize("command", ["drain db3", "reweight db3 5"])
def test_the_connections_that_a_weight_of_0_by_hand_has_left_are_closed(real_lab, command):
    """They would get a few reads, and are dead if the node has been restarted."""
    db3 = real_lab.nodes[2]
    with real_lab.traffic():
        real_lab.wait_until(lambda: connections_to(real_lab, db3))
    real_lab.sql(
        "SAVE MYSQL SERVERS FROM RUNTIME",
        f"UPDATE mysql_servers SET weight = 0 WHERE hostname = '{db3.host}'",
        "LOAD MYSQL SERVERS TO RUNTIME",
    )
    real_lab.wait_until(lambda: len(real_lab.proxy.online(config.WRITER)) == 1)
    assert connections_to(real_lab, db3)
    act(real_lab, *command.split())
    assert connections_to(real_lab, db3) == 0


@pytest.mark.lab(interval_ms=1000)
def test_after_all_kill_an_accept_brings_the_node_straight_back(real_lab):
    db3 = real_lab.nodes[2]
    act(real_lab, "reject", "db3", "--kill")
    log = f"SELECT error FROM mysql_server_galera_log WHERE hostname='{db3.host}' ORDER BY time_start_us"
    errors = [error for (error,) in real_lab.sql(log)]
    # The pings share the monitor's connections, so one of them may have met the killed one first.
    pings = real_lab.sql(f"SELECT 1 FROM mysql_server_ping_log WHERE hostname='{db3.host}' AND ping_error > ''")
    assert (any(errors) or pings) and not errors[-1]
    act(real_lab, "accept", "db3")
    assert str(db3) in real_lab.proxy.online(config.BACKUP)


@pytest.mark.lab(interval_ms=2000)
@pytest.mark.parametrize("clustered", [False, True])
def test_two_proxies_switch_together(real_lab, clustered):
    first, second = real_lab.proxy, real_lab.add_proxy(clustered=clustered)
    only_first = {"PROXYDECK_HOST": first.host}
    with real_lab.traffic() as traffic:
        if clustered:
            refused = act(real_lab, "promote", "db2", code=3, env=only_first)
            assert [guard["name"] for guard in refused["guards"]] == ["unlisted-members"]
        done = act(real_lab, "promote", "db2", *["--members"] * clustered, env=only_first if clustered else {})
    assert len(done["proxies"]) == 2 and first.writers() == second.writers() == [str(real_lab.nodes[1])]
    assert_unharmed(real_lab, traffic.result, ["db1", "db2"])


@pytest.mark.lab(interval_ms=2000)
def test_pinned_clients_and_long_transactions(real_lab):
    pinned, bystander = real_lab.client(), real_lab.client()
    pinned.sql("SET @x=1", "UPDATE hot SET n=n+1")
    with real_lab.traffic() as traffic:
        long = open_transaction(real_lab)
        assert act(real_lab, "promote", "db2", code=3)["guards"][0]["name"] == "pinned-sessions"
        stuck = act(real_lab, "promote", "db2", "--timeout", "1", "--override", "pinned-sessions", code=5)
        assert [client["why"] for client in stuck["clients"]] == ["pinned by user variable"]
        pinned.close()
        stuck = act(real_lab, "promote", "db2", "--timeout", "1", code=5)
        assert (stuck["status"], len(stuck["clients"])) == ("rolled back", 1)
        assert real_lab.writers() == [str(real_lab.nodes[0])]
        long.sql("SELECT 1 FOR UPDATE")
        assert len(act(real_lab, "promote", "db2", "--kill-after", "0.5")["ended_sessions"]) == 1
    bystander.sql("SELECT 1")
    assert -1 not in real_lab.ledger()
    assert_unharmed(real_lab, traffic.result, ["db1", "db2"])


@pytest.mark.lab(interval_ms=3000)
@pytest.mark.parametrize("sent", [signal.SIGHUP, signal.SIGTERM, signal.SIGINT], ids=lambda each: each.name)
def test_a_signal_in_the_pause_takes_it_back(real_lab, sent):
    before = sorted(real_lab.sql("SELECT * FROM mysql_servers"))
    with real_lab.traffic() as traffic:
        let_go = keep_the_pause_open(real_lab)
        process = real_lab.spawn("promote", "db2", "--yes")
        real_lab.wait_until(lambda: in_pause(real_lab))
        if sent is signal.SIGHUP:
            process.stdout.close()
            process.stderr.close()
        process.send_signal(sent)
        assert process.wait() == 3
        let_go()
    assert sorted(real_lab.sql("SELECT * FROM mysql_servers")) == before
    assert_unharmed(real_lab, traffic.result, ["db1"])


@pytest.mark.lab(interval_ms=2000)
def test_after_sigkill_in_the_pause_the_monitor_settles_and_anybody_can_recover(real_lab, tmp_path):
    long = open_transaction(real_lab)
    process = real_lab.spawn("promote", "db2", "--yes")
    real_lab.wait_until(lambda: in_pause(real_lab))
    process.kill()
    process.wait()
    long.sql("ROLLBACK")
    real_lab.wait_until(lambda: real_lab.writers() == [str(real_lab.nodes[0])])
    assert "unfinished" in real_lab.run("status").stderr
    colleague = {"XDG_STATE_HOME": str(tmp_path)}
    assert "`promote " in real_lab.run("status", env=colleague).stderr
    act(real_lab, "promote", "db3", "--save", code=3, env=colleague)
    act(real_lab, "recover", env=colleague)
    assert act(real_lab, "recover")["status"] == "unchanged"
    assert real_lab.sql("SELECT hostgroup_id, status, weight FROM mysql_servers ORDER BY hostname") == [
        ("100", "ONLINE", weight) for weight in ("1000", "900", "800")
    ]
    assert (real_lab.writers(), real_lab.run("status").stderr) == ([str(real_lab.nodes[0])], "")


async def test_a_death_after_each_statement_of_a_promotion(real_lab, monkeypatch):
    before, execute = sorted(real_lab.sql("SELECT * FROM mysql_servers")), ServerLink.execute

    async def apply(intent):
        network = LiveNetwork(real_lab.settings)
        try:
            executor = Executor(network, Journal())
            return await executor.apply(await executor.propose(intent, Options()), print)
        finally:
            network.close()

    for last in itertools.count():
        count = itertools.count()

        async def mortal(link, sql, count=count, last=last):
            matched = await execute(link, sql)
            # Once the outcome is in the journal, there is nothing left to recover.
            if next(count) == last and Journal().entries()[-1].status is Status.RUNNING:
                raise Killed
            return matched

        with monkeypatch.context() as patch:
            patch.setattr(ServerLink, "execute", mortal)
            try:
                assert (await apply(Promote("db2"))).exit == 0
                break
            except Killed:
                pass
        await real_lab.async_wait_until(lambda: len(real_lab.writers()) == 1 and not in_pause(real_lab))
        assert (await apply(Recover(complete=False))).exit == 0
        assert sorted(real_lab.sql("SELECT * FROM mysql_servers")) == before
        assert real_lab.writers() == [str(real_lab.nodes[0])]
    assert last >= 8


def test_of_two_scripts_at_once_one_is_refused(real_lab):
    long = open_transaction(real_lab)
    rivals = [real_lab.spawn("promote", node, "--yes") for node in ("db2", "db3")]
    real_lab.wait_until(lambda: any(rival.poll() is not None for rival in rivals))
    long.sql("ROLLBACK")
    assert sorted(rival.wait() for rival in rivals) == [0, 3]


@pytest.mark.timeout(300)
@pytest.mark.lab(interval_ms=1000)
def test_the_manuals_rolling_restart(lab):
    with lab.traffic() if lab.real else contextlib.nullcontext() as traffic:
        restarted = rolling_restart(lab)
    assert restarted == ["db3", "db2", "db1"]
    assert lab.run("status", "--check").returncode == 0
    if lab.real:
        assert_unharmed(lab, traffic.result, ["db1", "db2", "db1"])
