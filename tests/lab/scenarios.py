"""`python -m tests.lab.scenarios [NAME ...]`: record the demo's scenarios again, from real servers under traffic."""

import asyncio
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple

from proxydeck.recording import demos
from proxydeck.recording.recorder import Recorder
from tests.lab import DBA, Client, config
from tests.lab.filming import film, open_shop, replicated_shop, shop

INTERVAL_MS = 2000
# Seconds of traffic before the recording starts, so that it opens with a history of checks.
WARM_UP = 20


@contextmanager
def galera_shop():
    with shop() as lab:
        open_shop(lab, INTERVAL_MS)
        yield lab


class Scenario(NamedTuple):
    title: str
    intro: tuple[str, str]
    story: Callable
    prepare: Callable = lambda lab: None
    # Gives a lab that is ready to be recorded.
    servers: Callable = galera_shop


def act(lab, *arguments):
    done = lab.run(*arguments, "--yes")
    if done.returncode:
        raise RuntimeError(f"proxydeck {' '.join(arguments)} failed:\n{done.stderr}{done.stdout}")


def wait_for_writer(lab, node):
    lab.wait_until(lambda: lab.writers() == [str(node)], 60)


def store_layout(lab):
    """With each node stored where the monitor puts it, even a plain LOAD or a restart disturbs nothing."""
    lab.sql(
        "DELETE FROM mysql_servers",
        "INSERT INTO mysql_servers SELECT * FROM runtime_mysql_servers WHERE status = 'ONLINE'",
        *config.load_and_save(["MYSQL SERVERS"]),
    )


def make_sound(lab):
    """Leave the doctor nothing to say. The lab's own split does not make reads wait."""
    act(lab, "doctor", "--fix", "stale-reads")
    store_layout(lab)


def forget_insert_ids(lab):
    """The load never pauses, so its insert ids would keep it on db2 for good after ProxySQL's own failback."""
    lab.sql(
        *config.set_variables({"mysql-auto_increment_delay_multiplex": 0}), *config.load_and_save(["MYSQL VARIABLES"])
    )


def crash(lab):
    db1, db2, _ = lab.nodes
    time.sleep(4)
    db1.kill()
    wait_for_writer(lab, db2)
    time.sleep(22)
    db1.start()
    wait_for_writer(lab, db1)
    time.sleep(15)


def maintenance(lab):
    for node in reversed(lab.nodes):
        time.sleep(3)
        act(lab, "drain", node.name, "--reason", "kernel patch")
        time.sleep(2)
        node.stop()
        time.sleep(7)
        node.start()
        lab.wait_until(lambda node=node: str(node) in lab.proxy.online(config.BACKUP), 60)
        time.sleep(2)
        act(lab, "undrain", node.name, "--failback")
    time.sleep(8)


def prepare_donor(lab):
    _, db2, db3 = lab.nodes
    db3.stop()
    # Something to transfer, so that the transfer lasts for several checks.
    with open(db2.data / "app" / "orders.archive", "wb") as file:
        file.truncate(2 << 30)


def donor(lab):
    _, db2, db3 = lab.nodes
    time.sleep(2)
    (db3.data / "grastate.dat").unlink()
    db3.launch(f"--wsrep-sst-donor={db2.name}")
    db3.wait_synced()
    for node in (db2, db3):
        (node.data / "app" / "orders.archive").unlink()
    lab.wait_until(lambda: str(db3) in lab.proxy.online(config.READER), 60)
    time.sleep(10)


def misconfigure(lab):
    db1, db2, db3 = lab.nodes
    for node in lab.nodes:
        node.sql("SET GLOBAL wsrep_sync_wait = 0", "SET GLOBAL max_connections = 151")
    db3.sql("SET GLOBAL innodb_flush_log_at_trx_commit = 0")
    credentials = config.CREDENTIALS["admin-admin_credentials"].split(";")[-1]
    lab.sql(
        *config.set_variables(
            {"mysql-server_version": "5.5.30", "admin-admin_credentials": f"admin:admin;{credentials}"}
        ),
        "INSERT INTO mysql_users (username, password, default_hostgroup) VALUES ('reports', 'x', 20)",
        "INSERT INTO mysql_query_rules (rule_id, active, username, match_digest, destination_hostgroup, apply) "
        f"VALUES (3, 1, 'reports', '^SELECT', {config.BACKUP}, 1)",
        *config.load_and_save(["MYSQL USERS", "MYSQL QUERY RULES", "MYSQL VARIABLES", "ADMIN VARIABLES"]),
        # Loaded and never saved: a tie for the writer, and pools larger than the nodes allow.
        "UPDATE mysql_servers SET max_connections = 1000",
        f"UPDATE mysql_servers SET weight = 1000 WHERE hostname = '{db2.host}'",
        "LOAD MYSQL SERVERS TO RUNTIME",
        # Edited and never loaded.
        "UPDATE mysql_query_rules SET active = 0 WHERE rule_id = 1",
    )
    wait_for_writer(lab, max(db1, db2, key=str))


def forget_the_driver_rule(lab):
    """The split goes too, so that the sessions are pinned to the writer."""
    lab.sql("DELETE FROM mysql_query_rules", *config.load_and_save(["MYSQL QUERY RULES"]))


def lock_pile_up(lab):
    time.sleep(12)
    with Client(lab.nodes[0].address, DBA, "app") as batch_job:
        batch_job.sql("BEGIN", "UPDATE hot SET n = n + 1 WHERE id = 1")
        time.sleep(40)
        batch_job.sql("COMMIT")
    time.sleep(14)


def lost_quorum(lab):
    db1, db2, db3 = lab.nodes
    time.sleep(3)
    db3.isolate()
    lab.wait_until(lambda: db1.status().get("wsrep_cluster_size") == "2")
    time.sleep(4)
    db1.kill()
    lab.wait_until(lambda: db2.status().get("wsrep_cluster_status") == "non-Primary")
    time.sleep(35)
    act(lab, "bootstrap", "db2", "--override", "unseen-nodes")
    time.sleep(3)
    db3.isolate(False)
    db1.start()
    wait_for_writer(lab, db1)
    time.sleep(10)


def change_primary(lab):
    _, _, db3 = lab.nodes
    time.sleep(6)
    with Client(db3.address, DBA, "app") as report:
        report.sql("LOCK TABLES hot READ")
        time.sleep(16)
    time.sleep(8)
    act(lab, "promote", "db2", "--reason", "new hardware")
    time.sleep(20)


SCENARIOS = {
    "crash": Scenario(
        "The writer crashes, and takes its place back",
        (
            "db1 is about to be killed. Watch db2 take over, and how long writes stop.",
            "db1 will return and take the writer back. Meanwhile, try H to keep db2.",
        ),
        crash,
        forget_insert_ids,
    ),
    "healthy": Scenario(
        "A healthy cluster under traffic",
        (
            "db1 writes; db2 and db3 read. Hostgroups (2) shows ProxySQL's own rows.",
            "Select db2 and press P to see a promotion's plan, then rehearse it.",
        ),
        lambda lab: time.sleep(60),
        make_sound,
    ),
    "maintenance": Scenario(
        "A rolling restart with drain and undrain",
        (
            "Each node in turn is drained, restarted and undrained, the writer last.",
            "Watch its connections reach 0 before it stops. Press D to rehearse a drain.",
        ),
        maintenance,
    ),
    "donor": Scenario(
        "A donor during a full state transfer",
        (
            "db3 rejoins by a full copy, which blocks its donor db2. No reader is left.",
            "Watch db2's checks time out (3). Try P on db2, or D on db1, to meet a guard.",
        ),
        donor,
        prepare_donor,
    ),
    "misconfigured": Scenario(
        "An inherited proxy that works, for now",
        (
            "Traffic flows, but the next restart or failure will hurt. Open Doctor (7).",
            "Config (6) shows what was never saved or loaded. Try S or L to rehearse.",
        ),
        lambda lab: time.sleep(30),
        misconfigure,
    ),
    "pinned": Scenario(
        "A driver pins its sessions, and blocks a switch",
        (
            "Each client began with SELECT @@sql_mode, so ProxySQL cannot move it.",
            "See Sessions (4) and Doctor (7). Press P on db2 to see your choices.",
        ),
        lambda lab: time.sleep(30),
        forget_the_driver_rule,
    ),
    "locks": Scenario(
        "A forgotten transaction stalls every write",
        (
            "A job that bypasses the proxy is about to lock a row, and then sit idle.",
            "When it says STALLED, press l to see who blocks whom, and K to rehearse.",
        ),
        lock_pile_up,
    ),
    "quorum": Scenario(
        "Quorum is lost, and one node is bootstrapped",
        (
            "db3 is cut off, and then db1 dies. That leaves db2 without a majority.",
            "Compare the positions. Press B on db3, then on db2, to meet the guards.",
        ),
        lost_quorum,
        forget_insert_ids,
    ),
    "replicas": Scenario(
        "A replica falls behind, and another becomes the primary",
        (
            "db1 has two replicas. A report is about to hold up db3: watch its lag.",
            "Press P on db3 meanwhile to meet a guard. Later, db2 is promoted.",
        ),
        change_primary,
        servers=replicated_shop,
    ),
}


def record(lab, name):
    scenario, path = SCENARIOS[name], demos.path_of(name)
    scenario.prepare(lab)
    with lab.traffic() as traffic:
        time.sleep(WARM_UP)
        with closing(Recorder(path, overwrite=True, title=scenario.title, intro=scenario.intro)) as recorder:
            asyncio.run(film(lab, recorder.add, partial(scenario.story, lab)))
    path.chmod(0o644)
    result = traffic.result
    print(
        f"{name}: {recorder.frames} frames, {recorder.size} bytes; writers {' > '.join(result.writers[:8])}, "
        f"{len(result.failed_writes)} failed writes, longest write stall {result.write_stall:.1f} s",
        flush=True,
    )


def main(names):
    if unknown := set(names).difference(SCENARIOS):
        sys.exit(f"There is no scenario {unknown.pop()}. Choose from: {', '.join(SCENARIOS)}.")
    demos.FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as home:
        # The actions of a story must not read your settings or write to your journal.
        os.environ.update(HOME=home, XDG_CONFIG_HOME=home, XDG_STATE_HOME=home)
        for name in names or SCENARIOS:
            with SCENARIOS[name].servers() as lab:
                record(lab, name)


if __name__ == "__main__":
    main(sys.argv[1:])
