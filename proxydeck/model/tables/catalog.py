"""ProxySQL's configuration modules, their layers, and the names of the tables that frames hold."""

import re
from enum import Enum
from functools import cache, lru_cache

from proxydeck.frozen import frozen


class Layer(Enum):
    """One of ProxySQL's three copies of its configuration. The value is the prefix of table names in that layer."""

    DISK = "disk."
    MEMORY = ""
    RUNTIME = "runtime_"

    def __str__(self) -> str:
        return self.name.lower()


# The columns of any table that hold a moment, and how many of their units make a second.
MOMENTS = {"time_start_us": 1_000_000, "epoch": 1, "changed_at": 1, "updated_at": 1, "first_seen": 1, "last_seen": 1}


@lru_cache(maxsize=1024)
def in_memory(table: str) -> str:
    """A table's name without its layer."""
    return table.removeprefix(Layer.DISK.value).removeprefix(Layer.RUNTIME.value)


@frozen
class Module:
    """The group of tables that one LOAD or SAVE statement copies."""

    name: str
    keyword: str
    # The tables that proxydeck knows in detail. `Proxy.tables_of` adds those that are found on a proxy.
    tables: tuple[str, ...] = ()
    # The rows of runtime_checksums_values that change when the module changes at runtime.
    checksums: tuple[str, ...] = ()
    # The variable modules share one table and split it by this prefix.
    prefix: str = ""
    # Whether it belongs to one host or to one ProxySQL Cluster, so that other proxies should not get it unasked.
    is_local: bool = False
    # Whether the keyword is only derived from a table's name, so that ProxySQL may not know it.
    is_guessed: bool = False


SERVERS = Module(
    "servers",
    "MYSQL SERVERS",
    (
        "mysql_servers",
        "mysql_galera_hostgroups",
        "mysql_replication_hostgroups",
        "mysql_group_replication_hostgroups",
        "mysql_aws_aurora_hostgroups",
        "mysql_hostgroup_attributes",
        "mysql_servers_ssl_params",
    ),
    ("mysql_servers", "mysql_servers_v2"),
)
# The tables whose rows hand some hostgroups to one of ProxySQL's monitors.
DEFINITIONS = tuple(table for table in SERVERS.tables if table.endswith("_hostgroups"))
# The columns in which such a row can name a hostgroup. Some of the tables have only the writer and the reader.
HOSTGROUP_COLUMNS = ("writer_hostgroup", "backup_writer_hostgroup", "reader_hostgroup", "offline_hostgroup")
USERS = Module("users", "MYSQL USERS", ("mysql_users",), ("mysql_users",))
RULES = Module(
    "rules", "MYSQL QUERY RULES", ("mysql_query_rules", "mysql_query_rules_fast_routing"), ("mysql_query_rules",)
)
VARIABLES = Module("variables", "MYSQL VARIABLES", ("global_variables",), ("mysql_variables",), "mysql-")
ADMIN_VARIABLES = Module("admin-variables", "ADMIN VARIABLES", ("global_variables",), ("admin_variables",), "admin-")
SCHEDULER = Module("scheduler", "SCHEDULER", ("scheduler",))
# Every ProxySQL has these modules. `Proxy.modules` adds those that are found on a proxy.
MODULES = {module.name: module for module in (SERVERS, USERS, RULES, VARIABLES, ADMIN_VARIABLES, SCHEDULER)}
PEERS = Module("proxysql-servers", "PROXYSQL SERVERS", checksums=("proxysql_servers",), is_local=True)
RESTAPI = Module("restapi", "RESTAPI", is_local=True)
# ProxySQL names a table after its protocol and its module. These are the patterns for the rest of the name.
_PARTS = {
    "FIREWALL": r"firewall_\w+",
    "QUERY RULES": r"query_rules\w*",
    "USERS": r"users|ldap_mapping",
    "SERVERS": r"servers\w*|\w*hostgroup\w*",
}
_CONFIRMED = ("MYSQL", "PGSQL", "CLICKHOUSE")


def module_of(table: str, variable: str = "") -> Module:
    """The module of any configuration table or, in global_variables, of a variable. It is always the same object."""
    if table in VARIABLES.tables:
        return _variables_module(variable.partition("-")[0])
    return _table_module(table)


@cache
def _variables_module(word: str) -> Module:
    known = (module for module in MODULES.values() if module.prefix == f"{word}-")
    return next(known, Module(f"{word}-variables", f"{word.upper()} VARIABLES", VARIABLES.tables, prefix=f"{word}-"))


@cache
def _table_module(table: str) -> Module:
    protocol, _, rest = table.partition("_")
    if protocol == "restapi":
        return RESTAPI
    if protocol == "mcp" and rest.endswith("_profiles"):
        rest = "profiles"
    part = next((part for part, pattern in _PARTS.items() if re.fullmatch(pattern, rest)), None)
    keyword = f"{protocol} {part or rest.replace('_', ' ')}".upper().strip()
    return _keyword_module(keyword, is_guessed=not (part and protocol.upper() in _CONFIRMED))


@cache
def _keyword_module(keyword: str, *, is_guessed: bool) -> Module:
    known = (module for module in (*MODULES.values(), PEERS) if module.keyword == keyword)
    name = keyword.lower().replace("query rules", "rules").replace(" ", "-")
    is_local = keyword.startswith("PROXYSQL ")
    name = "firewall" if name == "mysql-firewall" else name
    return next(known, Module(name, keyword, is_local=is_local, is_guessed=is_guessed))


def kind_of(table: str) -> str:
    """The MySQL table whose behaviour a PostgreSQL table shares. For any other table, its own name."""
    return f"mysql_{table.removeprefix('pgsql_')}" if table.startswith("pgsql_") else table


# The columns that identify a row of each table that proxydeck knows in detail. `Proxy.key_of` knows the others too.
KEYS = {
    "mysql_servers": ("hostgroup_id", "hostname", "port"),
    **dict.fromkeys(DEFINITIONS, ("writer_hostgroup",)),
    "mysql_hostgroup_attributes": ("hostgroup_id",),
    "mysql_servers_ssl_params": ("hostname", "port", "username"),
    "mysql_users": ("username", "frontend", "backend"),
    "mysql_query_rules": ("rule_id",),
    "mysql_query_rules_fast_routing": ("username", "schemaname", "flagIN"),
    "global_variables": ("variable_name",),
    "scheduler": ("id",),
}

# A frame holds every configuration table in all three layers, the monitor's log, and these:
POOL = "stats_mysql_connection_pool"
CHECKSUMS = "runtime_checksums_values"
MEMBERS = "runtime_proxysql_servers"
MEMBER_CHECKSUMS = "stats_proxysql_servers_checksums"
# This is not one of ProxySQL's tables. It has the name and the definition of each configuration table.
SCHEMA = "configuration_schema"
# A frame has only the newest row of each node from these two logs.
PINGS = "mysql_server_ping_log"
CONNECTS = "mysql_server_connect_log"
# Where pings are a node's only checks, a frame also has the recent rows of the ping log under this name.
ALL_PINGS = "all_pings"

# Reading these puts more load on the proxy, so a frame has them only while something asks for them.
SESSIONS = "stats_mysql_processlist"
RULE_HITS = "stats_mysql_query_rules"
DIGESTS = "stats_mysql_query_digest"
ERRORS = "stats_mysql_errors"
PREPARED = "stats_mysql_prepared_statements_info"
# This is not one of ProxySQL's tables. It has the rows of DIGESTS that decide whether a session can be moved.
SEEN_STATEMENTS = "seen_statements"
# Nor are these two: the counters of the digests that have run lately, and the time at which they were read.
QUERY_COUNTS = "query_counts"
QUERY_COUNTS_READ = "query_counts_read"
# The megabytes that the digests take.
DIGEST_SIZE = "digest_size"
# These are not ProxySQL's tables either. They are sums over its statistics, and say how its clients are served.
CLIENT_COUNTERS = "client_counters"
ERROR_TOTALS = "error_totals"
FULL_USERS = "full_users"
WAITING_CLIENTS = "waiting_clients"
RECENT_ERRORS = "recent_errors"
SLOWED_STATEMENTS = "slowed_statements"
FAILING_STATEMENTS = "failing_statements"
CUT_TRANSACTIONS = "cut_transactions"
# A node's frame has these while its locks are asked for.
NODE_SESSIONS = "node_sessions"
ROW_WAITS = "row_waits"
METADATA_WAITS = "metadata_waits"
ON_REQUEST = (SESSIONS, RULE_HITS, DIGESTS, ERRORS, SEEN_STATEMENTS, QUERY_COUNTS, QUERY_COUNTS_READ)

# The columns that a table must have. A missing one would be read as zeros, which would mislead. Any other column may be
# absent.
NEEDED = {
    **KEYS,
    "mysql_servers": (*KEYS["mysql_servers"], "status", "weight"),
    "mysql_galera_hostgroups": HOSTGROUP_COLUMNS,
    POOL: ("hostgroup", "srv_host", "srv_port", "status", "ConnUsed"),
    SESSIONS: ("SessionID", "hostgroup", "srv_host", "srv_port"),
}


# The variables that hold the monitor's login.
MONITOR_USER = "mysql-monitor_username"
MONITOR_PASSWORD = "mysql-monitor_password"
