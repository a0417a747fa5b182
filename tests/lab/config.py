"""The lab's standard set-up as admin SQL, the same for real proxies and simulated ones."""

from proxydeck.model import quoting
from proxydeck.rules.driver_rules import GENERAL_RULE
from tests.lab.accounts import ADMIN, APP, LOCAL_ADMIN, MONITOR, STATS

WRITER, READER, BACKUP, OFFLINE = 100, 101, 102, 9101
# The variables come last because loading them wakes the monitor.
MODULES = ("PROXYSQL SERVERS", "SCHEDULER", "MYSQL USERS", "MYSQL QUERY RULES", "MYSQL SERVERS", "MYSQL VARIABLES")
CREDENTIALS = {
    "admin-admin_credentials": ";".join(f"{login.user}:{login.password}" for login in (LOCAL_ADMIN, ADMIN)),
    "admin-stats_credentials": f"{STATS.user}:{STATS.password}",
}


def set_variables(variables):
    return [f"UPDATE global_variables SET variable_value='{v}' WHERE variable_name='{k}'" for k, v in variables.items()]


def load_and_save(modules):
    return [f"{verb} {module} TO {to}" for module in modules for verb, to in (("LOAD", "RUNTIME"), ("SAVE", "DISK"))]


def monitoring(interval_ms, node_version):
    return {
        "mysql-monitor_username": MONITOR.user,
        "mysql-monitor_password": MONITOR.password,
        "mysql-monitor_galera_healthcheck_interval": interval_ms,
        # Three failed pings stop the Galera checks, so pings must stay the slower of the two.
        "mysql-monitor_ping_interval": max(2000, interval_ms * 8 // 5),
        "mysql-server_version": node_version,
    }


def default_weights(count):
    """1000, 900, 800 and so on."""
    top = max(1000, 100 * count)
    return [top - 100 * place for place in range(count)]


def cluster(nodes, index=0, weights=None, reader_mode=2, max_writers=1):
    """Every node in the writer hostgroup, a definition, a user and read/write split rules."""
    writer, reader, backup, offline = (group + 100 * index for group in (WRITER, READER, BACKUP, OFFLINE))
    weighted = zip(nodes, weights or default_weights(len(nodes)), strict=True)
    return [
        "INSERT INTO mysql_servers (hostgroup_id, hostname, port, weight) VALUES "
        + ", ".join(f"({writer}, '{node.host}', {node.port}, {weight})" for node, weight in weighted),
        "INSERT INTO mysql_galera_hostgroups VALUES "
        f"({writer}, {backup}, {reader}, {offline}, 1, {max_writers}, {reader_mode}, 100, '')",
        *routing(index, splits=bool(reader_mode)),
    ]


def routing(index=0, splits=True):
    """A user, and two rules that send its reads to the readers, or without `splits` to the writer."""
    writer, user = WRITER + 100 * index, f"{APP.user}{index + 1}" if index else APP.user
    reads = READER + 100 * index if splits else writer
    return [
        "INSERT INTO mysql_users (username, password, default_hostgroup) VALUES "
        f"('{user}', '{APP.password}', {writer})",
        "INSERT INTO mysql_query_rules (rule_id, active, username, match_digest, destination_hostgroup, apply) VALUES "
        f"({2 * index + 1}, 1, '{user}', '^SELECT.*FOR UPDATE', {writer}, 1), "
        f"({2 * index + 2}, 1, '{user}', '^SELECT', {reads}, 1)",
    ]


def driver_rule():
    """What `setup` installs. Without it the start-up query of the lab's load pins every one of its sessions."""
    return quoting.insert("mysql_query_rules", [{"rule_id": 0, "active": 1, **GENERAL_RULE}])


def members(addresses):
    values = ", ".join(f"('{address.host}', {address.port})" for address in addresses)
    return [f"REPLACE INTO proxysql_servers (hostname, port) VALUES {values}", *load_and_save(["PROXYSQL SERVERS"])]


def layout(proxy):
    rows = proxy.sql("SELECT hostgroup_id, hostname, port, status, weight FROM runtime_mysql_servers")
    return sorted((int(group), f"{host}:{port}", status, int(weight)) for group, host, port, status, weight in rows)


def online(proxy, hostgroup):
    return [node for group, node, status, _ in layout(proxy) if (group, status) == (hostgroup, "ONLINE")]
