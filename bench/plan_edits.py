"""Edits that a DBA might make, drawn from a seed. Nothing here says whether one is harmful: the clients do."""

import math
from typing import NamedTuple

from proxydeck.model.tables.columns import option_name
from tests.lab.accounts import ADMIN, APP, DBA, LOCAL_ADMIN, MONITOR
from tests.lab.config import BACKUP, OFFLINE, READER, WRITER, set_variables

PATTERNS = (
    "^SELECT",
    "^UPDATE carts",
    "SLEEP",
    "^SELECT COUNT",
    "^SELECT NOW",
    "next_ticket",
    "^DELETE",
    "FROM orders",
)


class DrawnEdit(NamedTuple):
    kind: str
    # The statements that make it in memory.
    sql: list[str]
    # The command that makes the same edit, if there is one.
    command: tuple[object, ...] = ()


def between(draw, low, high):
    """Small values are as likely as large ones."""
    return round(math.exp(draw.uniform(math.log(low), math.log(high))))


def variable(name, value):
    return DrawnEdit(name, set_variables({name: value}), ("set", name, value))


def user(column, value, name=APP.user):
    sql = f"UPDATE mysql_users SET {column} = '{value}' WHERE username = '{name}'"
    option = f"--{column.replace('_', '-')}"
    return DrawnEdit(f"user {column}", [sql], () if column == "password" else ("user", "set", name, option, value))


def rule(draw, **cells):
    cells = {"match_digest": draw.choice(PATTERNS), **cells}
    values = ", ".join(f"'{value}'" for value in cells.values())
    sql = f"INSERT INTO mysql_query_rules (rule_id, active, {', '.join(cells)}) VALUES (-5, 1, {values})"
    options = (word for name, value in cells.items() for word in (option_name(name), value))
    return DrawnEdit(f"rule {list(cells)[1]}", [sql], ("rule", "add", "--first", *options))


def server(draw, nodes, column, value):
    node = draw.choice(nodes)
    sql = f"UPDATE mysql_servers SET {column} = {value} WHERE hostname = '{node.host}'"
    command = ("reweight", node, value) if column == "weight" else ("set", column, value, "--node", node)
    return DrawnEdit(f"server {column}", [sql], command)


def definition(column, value):
    return DrawnEdit(column, [f"UPDATE mysql_galera_hostgroups SET {column} = {value}"], ("set", column, value))


def by_hand(kind, *sql):
    return DrawnEdit(kind, list(sql))


def drawn_edit(draw, nodes):
    pick, hostgroups = draw.choice, [WRITER, READER, BACKUP, OFFLINE, 7]
    logins = [f"{login.user}:{login.password}" for login in (LOCAL_ADMIN, ADMIN)]
    account, password = pick([(MONITOR.user, "mistyped"), ("nobody", MONITOR.password), (DBA.user, DBA.password)])
    monitor = {"mysql-monitor_username": account, "mysql-monitor_password": password}
    lightest = f"weight < {pick([850, 950, 2000])}"
    name = pick([APP.user, APP.user, "unused"])
    return pick([
        lambda: variable("mysql-max_connections", between(draw, 2, 400)),
        lambda: variable("mysql-default_query_timeout", between(draw, 1000, 60_000)),
        lambda: variable("mysql-default_query_delay", between(draw, 1, 2000)),
        lambda: variable("mysql-wait_timeout", between(draw, 300, 30_000)),
        lambda: variable("mysql-max_transaction_time", between(draw, 1000, 10_000)),
        lambda: variable("mysql-max_transaction_idle_time", between(draw, 1000, 10_000)),
        lambda: variable("mysql-multiplexing", "false"),
        lambda: variable("mysql-long_query_time", between(draw, 10, 10_000)),
        lambda: variable("mysql-free_connections_pct", between(draw, 1, 100)),
        lambda: variable("mysql-default_max_latency_ms", between(draw, 1, 5000)),
        lambda: variable("mysql-connect_timeout_server_max", between(draw, 1000, 20_000)),
        lambda: variable("admin-admin_credentials", pick([logins[0], ";".join([*logins, "ops:pw-ops"])])),
        lambda: by_hand("monitor login", *set_variables(monitor)),
        lambda: user("max_connections", between(draw, 1, 200), name),
        lambda: user("default_hostgroup", pick(hostgroups), name),
        lambda: user("active", 0, name),
        lambda: user("use_ssl", 1, name),
        lambda: user("password", "mistyped"),
        lambda: user("transaction_persistent", 0, name),
        lambda: user("fast_forward", 1, name),
        lambda: variable("mysql-default_schema", pick(["app_old", "mysql"])),
        lambda: by_hand("user removed", f"DELETE FROM mysql_users WHERE username = '{name}'"),
        lambda: rule(draw, destination_hostgroup=pick(hostgroups), apply=1),
        lambda: rule(draw, destination_hostgroup=pick(hostgroups), apply=1),
        lambda: rule(draw, timeout=between(draw, 50, 5000)),
        lambda: rule(draw, delay=between(draw, 1, 3000)),
        lambda: rule(draw, error_msg="No"),
        lambda: rule(draw, OK_msg="Fine"),
        lambda: rule(draw, cache_ttl=between(draw, 100, 60_000)),
        lambda: rule(draw, multiplex=0),
        lambda: by_hand("rule removed", f"DELETE FROM mysql_query_rules WHERE rule_id = {pick([1, 2])}"),
        lambda: server(draw, nodes, "max_connections", pick([0, between(draw, 1, 100)])),
        lambda: server(draw, nodes, "weight", pick([0, between(draw, 1, 5000)])),
        lambda: by_hand("servers removed", f"DELETE FROM mysql_servers WHERE {lightest}"),
        lambda: by_hand("port mistyped", f"UPDATE mysql_servers SET port = 13307 WHERE {lightest}"),
        lambda: definition("writer_is_also_reader", pick([0, 1])),
        lambda: definition("max_writers", pick([0, 2])),
        lambda: by_hand(
            "small pool without multiplexing",
            f"UPDATE mysql_servers SET max_connections = {between(draw, 2, 60)}",
            *set_variables({"mysql-multiplexing": "false"}),
        ),
    ])()  # fmt: skip
