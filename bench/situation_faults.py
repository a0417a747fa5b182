"""What happens in `bench.situations`. Each is a generator that changes the lab, yields, and cleans up."""

from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from tests.lab import APP, DBA, Client, SqlError
from tests.lab.config import READER, set_variables
from tests.lab.repeating import repeating as repeating_clients

repeating = partial(repeating_clients, errors=(SqlError, OSError))


class Happening(NamedTuple):
    name: str
    cause_it: Callable
    # A pattern that only a sentence about the true cause matches. It is empty for what is no fault.
    cause: str


FAULTS, HARMLESS = [], []


def happening(cause=""):
    def register(function):
        (FAULTS if cause else HARMLESS).append(Happening(function.__name__, contextmanager(function), cause))

    return register


@contextmanager
def direct(nodes, *statements):
    with ExitStack() as stack:
        for node in nodes:
            stack.enter_context(Client(node.address, DBA, "app", timeout=60)).sql(*statements)
        yield


def load(lab, module, *statements):
    for proxy in lab.proxies:
        proxy.sql(*statements, f"LOAD MYSQL {module} TO RUNTIME")


def rule(lab, pattern, **cells):
    columns, values = ", ".join(cells), ", ".join(f"'{value}'" for value in cells.values())
    add = f"INSERT INTO mysql_query_rules (rule_id, active, match_digest, apply, {columns})"
    load(lab, "QUERY RULES", f"{add} VALUES (-1, 1, '{pattern}', 1, {values})")


def through_proxy(lab, *statements):
    def work():
        with Client(lab.proxy.client_address, APP, "app") as client:
            client.sql(*statements)

    return work


@happening(r"session \d+ \(dba@.*row lock")
def row_lock(lab, _draw):
    with direct(lab.nodes[:1], "BEGIN", "SELECT * FROM carts FOR UPDATE"):
        yield


@happening(r"session \d+ \(dba@.*row lock")
def one_locked_row(lab, _draw):
    with direct(lab.nodes[:1], "BEGIN", "SELECT * FROM carts WHERE id = 0 FOR UPDATE"):
        yield


@happening(r"session \d+ \(dba@.*(table or metadata|global read) lock")
def table_lock_on_the_writer(lab, _draw):
    with direct(lab.nodes[:1], "LOCK TABLES carts WRITE"):
        yield


@happening(r"session \d+ \(dba@.*table or metadata lock")
def table_lock_on_the_readers(lab, _draw):
    with direct(lab.nodes, "LOCK TABLES goods WRITE"):
        yield


@happening(r"1146.*(goods|carts)")
def table_renamed(lab, draw):
    table = draw.choice(["goods", "carts"])
    lab.nodes[0].sql(f"RENAME TABLE app.{table} TO app.renamed")
    yield
    lab.nodes[0].sql(f"RENAME TABLE app.renamed TO app.{table}")


@happening(r"1054")
def column_renamed(lab, _draw):
    lab.nodes[0].sql("ALTER TABLE app.carts RENAME COLUMN n TO m")
    yield
    lab.nodes[0].sql("ALTER TABLE app.carts RENAME COLUMN m TO n")


@happening(r"SLEEP|User sleep")
def slow_trigger(lab, draw):
    lab.nodes[0].sql(
        f"CREATE TRIGGER app.slow BEFORE UPDATE ON app.carts FOR EACH ROW DO SLEEP({draw.choice([1.2, 2, 6])})"
    )
    yield
    for node in lab.nodes:
        node.sql(f"KILL USER {APP.user}")
    lab.nodes[0].sql("DROP TRIGGER app.slow")


@happening(r"Access denied for user .app|as app\b.*refuse")
def password_changed_on_the_nodes(lab, _draw):
    lab.nodes[0].sql(f"ALTER USER {APP.user} IDENTIFIED BY 'another'")
    for node in lab.nodes:
        node.sql(f"KILL USER {APP.user}")
    yield
    lab.nodes[0].sql(f"ALTER USER {APP.user} IDENTIFIED BY '{APP.password}'")


@happening(r"wrong user or password")
def password_changed_on_the_proxies(lab, _draw):
    load(lab, "USERS", f"UPDATE mysql_users SET password = 'another' WHERE username = '{APP.user}'")
    yield


@happening(r"use_ssl")
def tls_demanded(lab, _draw):
    load(lab, "USERS", f"UPDATE mysql_users SET use_ssl = 1 WHERE username = '{APP.user}'")
    yield


@happening(r"max_connections allows")
def user_limit(lab, _draw):
    load(lab, "USERS", f"UPDATE mysql_users SET max_connections = 1 WHERE username = '{APP.user}'")
    with ExitStack() as stack:
        for proxy in lab.proxies:
            with suppress(SqlError):
                stack.enter_context(Client(proxy.client_address, APP))
        yield


@happening(r"PROXYSQL PAUSE")
def proxy_paused(lab, _draw):
    lab.proxy.sql("PROXYSQL PAUSE")
    yield


@happening(r"pool is full")
def pool_taken(lab, _draw):
    as_placed = "DELETE FROM mysql_servers", "INSERT INTO mysql_servers SELECT * FROM runtime_mysql_servers"
    load(lab, "SERVERS", *as_placed, "UPDATE mysql_servers SET max_connections = 2")
    with ExitStack() as stack:
        for proxy in lab.proxies * 2:
            with suppress(SqlError):
                keeper = stack.enter_context(Client(proxy.client_address, APP, "app", 3))
                keeper.sql("BEGIN", "DELETE FROM goods WHERE 0")
        yield


@happening(r"rule -1|maintenance")
def rule_answers_with_an_error(lab, _draw):
    rule(lab, "^UPDATE carts", error_msg="maintenance")
    yield


@happening(r"rule -1")
def rule_delays(lab, draw):
    rule(lab, "^UPDATE carts", delay=draw.choice([1200, 4000]))
    yield


@happening(r"[Hh]ostgroup 77")
def rule_leads_nowhere(lab, _draw):
    rule(lab, "FROM goods", destination_hostgroup=77)
    yield


@happening(r"1290")
def writes_go_to_a_read_only_node(lab, _draw):
    for node in lab.nodes[1:]:
        node.sql("SET GLOBAL read_only = ON")
    rule(lab, "^UPDATE carts", destination_hostgroup=READER)
    load(lab, "USERS", "UPDATE mysql_users SET transaction_persistent = 0")
    yield


@happening(r"(db1|\.11:\d+).*(not answer|not pass|is slow|shunned|offline)")
def writer_frozen(lab, _draw):
    lab.nodes[0].freeze()
    yield
    lab.nodes[0].thaw()


@happening(r"(db1|\.11:\d+).*(is slow|cannot keep up)")
def writer_runs_a_tenth_of_the_time(lab, _draw):
    with repeating(lambda: lab.nodes[0].stutter(0.27), 0.03):
        yield


@happening()
def nothing(_lab, _draw):
    yield


@happening()
def long_reports(lab, draw):
    lab.nodes[0].sql("CREATE OR REPLACE PROCEDURE app.report() SELECT SUM(n + SLEEP(0.07)) FROM app.goods")
    statement = draw.choice(["CALL report()", "SELECT SUM(n + SLEEP(0.07)) FROM goods"])
    with repeating(through_proxy(lab, statement), 0.1, clients=2):
        yield


@happening()
def batch_job(lab, _draw):
    lab.nodes[0].sql("CREATE OR REPLACE FUNCTION app.score(n INT) RETURNS INT DETERMINISTIC RETURN n + SLEEP(0.7)")
    with repeating(through_proxy(lab, "UPDATE notes SET n = score(n) WHERE id < 10"), 0.1):
        yield


@happening()
def ordinary_errors(lab, _draw):
    with repeating(through_proxy(lab, "INSERT INTO notes VALUES (1, 1)"), 0.05):
        yield


@happening()
def workers_that_poll_with_nowait(lab, _draw):
    with (
        direct(lab.nodes[:1], "BEGIN", "SELECT * FROM notes WHERE id = 7 FOR UPDATE"),
        repeating(through_proxy(lab, "SELECT n FROM notes WHERE id = 7 FOR UPDATE NOWAIT"), 0.05, clients=2),
    ):
        yield


@happening()
def one_mistake(lab, _draw):
    with repeating(through_proxy(lab, "SELECT * FROM mistyped"), 9):
        yield


@happening()
def clients_that_leave_in_a_transaction(lab, _draw):
    with repeating(through_proxy(lab, "BEGIN", "SET @a = 1", "DELETE FROM notes WHERE 0"), 0.1):
        yield


@happening()
def variables_loaded(lab, _draw):
    load(lab, "VARIABLES", *set_variables({"mysql-long_query_time": 500}))
    yield
