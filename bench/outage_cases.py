"""The outages of `bench.outages`. Each is a generator that breaks the lab, yields, and cleans up."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from tests.lab import APP, DBA, MONITOR, Client, SqlError, config, wait_until

RULE = "INSERT INTO mysql_query_rules (rule_id, active, match_digest, apply, {}) VALUES (-1, 1, '^INSERT', 1, {})"


class Outage(NamedTuple):
    title: str
    cause_it: Callable
    # The conditions that are right. With none, the right result is a finding of the doctor.
    conditions: tuple[str, ...]
    # A pattern that only a sentence about the true cause matches.
    cause: str


KNOWN, INVENTED = [], []
ALARMS = ("NO QUORUM", "NO WRITER", "STALLED", "FAILING", "IMPAIRED")


def outage(group, title, conditions, cause):
    def register(function):
        group.append(Outage(title, contextmanager(function), conditions, cause))

    return register


def direct(node, *statements):
    client = Client(node.address, DBA, "app", timeout=120)
    client.sql(*statements)
    return client


def load(lab, *statements):
    module = "SERVERS" if "mysql_servers" in statements[0] else "USERS" if "users" in statements[0] else "QUERY RULES"
    lab.sql(*statements, f"LOAD MYSQL {'VARIABLES' if 'variables' in statements[0] else module} TO RUNTIME")


def end_sessions(nodes, login):
    for node in nodes:
        node.sql(f"KILL USER {login.user}")


@outage(KNOWN, "LOCK TABLES on a standby", ("STALLED",), r"db2 has paused replication.*session \d+ \(dba@")
def standby_lock(lab):
    with direct(lab.nodes[1], "LOCK TABLES ledger WRITE"):
        yield


@outage(KNOWN, "FLUSH TABLES WITH READ LOCK on the writer", ("STALLED",), r"session \d+ \(dba@")
def global_lock(lab):
    with direct(lab.nodes[0]) as client, ThreadPoolExecutor() as pool:
        [(session,)] = client.sql("SELECT CONNECTION_ID()")
        # MariaDB's FLUSH can itself hang behind the clients' commits.
        pool.submit(client.sql, "FLUSH TABLES WITH READ LOCK")
        yield
        lab.nodes[0].sql(f"KILL {session}")


@outage(KNOWN, "An open transaction on the hot row", ("STALLED",), r"session \d+ \(dba@.* has a row lock")
def row_lock(lab):
    with direct(lab.nodes[0], "BEGIN", "SELECT * FROM hot FOR UPDATE"):
        yield


@outage(KNOWN, "A pool of 2, and more transactions", ("STALLED",), r"pool is full, 2 of 2.*\d+ waiting.*In use by")
def full_pool(lab):
    # With the delay, the traffic's clients would keep the connections that they have.
    load(lab, *config.set_variables({"mysql-auto_increment_delay_multiplex": 0}))
    with lab.client() as first, lab.client() as second:
        for client in (first, second):
            client.sql("BEGIN", "DELETE FROM ledger WHERE 0")
        lab.sql("DELETE FROM mysql_servers", "INSERT INTO mysql_servers SELECT * FROM runtime_mysql_servers")
        load(lab, "UPDATE mysql_servers SET max_connections = 2")
        yield


@outage(KNOWN, "max_connections=0 on the rows", ("NO WRITER",), "its max_connections is 0")
def no_pool(lab):
    load(lab, "UPDATE mysql_servers SET max_connections = 0")
    yield


@outage(KNOWN, "mysql-default_max_latency_ms=0", ("NO WRITER",), "latency .* is over the limit")
def latency(lab):
    load(lab, *config.set_variables({"mysql-default_max_latency_ms": 0}))
    yield


@outage(KNOWN, "A user's max_connections, and one more client", (), "User app has all 8 clients")
def user_limit(lab):
    load(lab, "UPDATE mysql_users SET max_connections = 8")
    with suppress(SqlError):
        lab.client()
    yield


@outage(KNOWN, "Two of three nodes killed", ("NO QUORUM",), "nothing can commit on db3.*Last committed: db3")
def lost_quorum(lab):
    lab.nodes[0].kill()
    wait_until(lambda: lab.nodes[2].status().get("wsrep_cluster_size") == "2")
    lab.nodes[1].kill()
    yield


@outage(KNOWN, "All three nodes killed", ("NO WRITER",), "No node answers")
def all_dead(lab):
    for node in lab.nodes:
        node.kill()
    yield


@outage(KNOWN, "max_replication_lag, and a stopped channel on the writer", (), "replica channel is stopped")
def lag_shun(lab):
    writer = lab.nodes[0]
    # The channel is never started, so nothing connects to that address.
    writer.sql(f"CHANGE MASTER TO MASTER_HOST = '{lab.nodes[1].host}', MASTER_PORT = {lab.nodes[1].port}")
    writer.sql(f"GRANT REPLICA MONITOR ON *.* TO {MONITOR.user}")
    end_sessions([writer], MONITOR)
    load(lab, "UPDATE mysql_servers SET max_replication_lag = 10")
    load(lab, *config.set_variables({"mysql-monitor_replication_lag_interval": 1000}))
    yield
    writer.sql("RESET REPLICA ALL")


@outage(KNOWN, "SET @a, then SELECT @a", (), r"error 9006.*rule 2")
def locked_hostgroup(lab):
    with suppress(SqlError):
        lab.client().sql("SET @a = 1", "SELECT @a")
    yield


@outage(KNOWN, "A rule with client_addr='127.0.%.%'", (), "cannot be loaded.*% may stand only at the end")
def dropped_rule(lab):
    load(lab, RULE.format("client_addr", "'127.0.%.%'"))
    yield


@outage(KNOWN, "Multiplexing off, and a short wait_timeout on the nodes", (), "Idle clients will be cut off")
def idle_clients(lab):
    for node in lab.nodes:
        node.sql("SET GLOBAL wait_timeout = 60")
    load(lab, *config.set_variables({"mysql-multiplexing": "false"}))
    yield


@outage(INVENTED, "The writer freezes (SIGSTOP)", ALARMS, "db1.*(does not answer|not pass its checks)")
def frozen(lab):
    lab.nodes[0].freeze()
    yield
    lab.nodes[0].thaw()


@outage(INVENTED, "A long ALTER TABLE, which Galera runs in isolation", ALARMS, "ALTER")
def long_alter(lab):
    with (
        direct(lab.nodes[0], "CREATE OR REPLACE TABLE big (id INT PRIMARY KEY)") as client,
        ThreadPoolExecutor() as pool,
    ):
        client.sql("INSERT INTO big SELECT seq FROM seq_1_to_2500")
        pool.submit(client.sql, "ALTER TABLE big ADD h CHAR(64) AS (SHA2(REPEAT(id, 1000000), 256)) STORED")
        yield
        lab.galera.close()


@outage(INVENTED, "read_only on every node", ALARMS, "read_only")
def read_only(lab):
    with ThreadPoolExecutor() as pool:
        # Under writes, this can hang as FLUSH TABLES WITH READ LOCK does.
        for node in lab.nodes:
            pool.submit(node.sql, "SET GLOBAL read_only = ON")
        yield
        lab.galera.close()


@outage(
    INVENTED,
    "The application's password is changed on the nodes only",
    ALARMS,
    "Access denied for user .app|refuse a user.s login",
)
def new_password(lab):
    lab.nodes[0].sql(f"ALTER USER {APP.user} IDENTIFIED BY 'another'")
    end_sessions(lab.nodes, APP)
    yield
    lab.nodes[0].sql(f"ALTER USER {APP.user} IDENTIFIED BY '{APP.password}'")


@outage(INVENTED, "Another program takes all of the writer's connections", ALARMS, r"db1 has all \d+")
def full_node(lab):
    writer = lab.nodes[0]
    with ExitStack() as stack:
        admin = stack.enter_context(direct(writer))
        for _ in range(20):
            stack.enter_context(direct(writer))
        admin.sql("SET GLOBAL max_connections = 20", f"KILL USER {APP.user}")
        yield
        admin.sql("SET GLOBAL max_connections = 151")


@outage(INVENTED, "A rule answers every INSERT with an error", ALARMS, "[Rr]ule -1|maintenance")
def blocking_rule(lab):
    load(lab, RULE.format("error_msg", "'maintenance'"))
    yield


@outage(INVENTED, "A rule sends all statements to a hostgroup with no server", ALARMS, "[Hh]ostgroup 77")
def empty_hostgroup(lab):
    load(lab, RULE.format("destination_hostgroup", 77).replace("^INSERT", "."))
    yield


@outage(INVENTED, "The monitor's password is changed on the nodes only", ALARMS, "refuses the monitor")
def monitor_password(lab):
    lab.nodes[0].sql(f"ALTER USER {MONITOR.user} IDENTIFIED BY 'another'")
    end_sessions(lab.nodes, MONITOR)
    yield
    lab.nodes[0].sql(f"ALTER USER {MONITOR.user} IDENTIFIED BY '{MONITOR.password}'")


@outage(INVENTED, "A trigger makes every INSERT take 8 s", ALARMS, "trigger")
def slow_trigger(lab):
    lab.nodes[0].sql("CREATE TRIGGER app.slow BEFORE INSERT ON app.ledger FOR EACH ROW DO SLEEP(8)")
    yield
    lab.nodes[0].sql("DROP TRIGGER app.slow")


@outage(INVENTED, "A rule delays every INSERT by 8 s", ALARMS, "[Rr]ule -1")
def delaying_rule(lab):
    load(lab, RULE.format("delay", 8000))
    yield
