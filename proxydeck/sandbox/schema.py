"""The admin port's tables: the columns, defaults and limits of ProxySQL 2.7."""


def _int(name: str, default: int | None = None, low: int = 0, high: int | None = None) -> str:
    """Without a default, the column may be NULL."""
    limit = f"{name} >= {low}" + ("" if high is None else f" AND {name} <= {high}")
    return f"{name} INT CHECK ({limit})" + ("" if default is None else f" NOT NULL DEFAULT {default}")


def _flag(name: str, default: int | None = None) -> str:
    return _int(name, default, high=1)


def _text(name: str, default: str = "") -> str:
    return f"{name} VARCHAR NOT NULL DEFAULT '{default}'"


def _json(name: str) -> str:
    return f"{_text(name)} CHECK ({name} = '' OR json_valid({name}))"


def _each(kind: str, names: str) -> list[str]:
    return [f"{name} {kind}" for name in names.split()]


_WRITER = "writer_hostgroup INT NOT NULL PRIMARY KEY CHECK (writer_hostgroup >= 0)"
_HOST = "hostname VARCHAR NOT NULL"
_PORT = _int("port", 3306, high=65535)
_FOUR_HOSTGROUPS = [
    _WRITER,
    "backup_writer_hostgroup INT NOT NULL UNIQUE CHECK (backup_writer_hostgroup >= 0)",
    "reader_hostgroup INT NOT NULL UNIQUE CHECK (reader_hostgroup > 0)",
    "offline_hostgroup INT NOT NULL UNIQUE CHECK (offline_hostgroup >= 0)",
    _flag("active", 1),
    _int("max_writers", 1),
    _int("writer_is_also_reader", 0, high=2),
    _int("max_transactions_behind", 0),
    "comment VARCHAR",
    "CHECK (backup_writer_hostgroup <> writer_hostgroup)",
    "CHECK (reader_hostgroup NOT IN (writer_hostgroup, backup_writer_hostgroup))",
    "CHECK (offline_hostgroup NOT IN (writer_hostgroup, backup_writer_hostgroup, reader_hostgroup))",
]

# Each of these is in memory, at runtime and on disk.
CONFIGURATION = {
    "mysql_servers": [
        _int("hostgroup_id", 0),
        _HOST,
        _PORT,
        _int("gtid_port", 0, high=65535) + " CHECK (gtid_port = 0 OR gtid_port <> port)",
        _text("status", "ONLINE") + " CHECK (upper(status) IN ('ONLINE', 'SHUNNED', 'OFFLINE_SOFT', 'OFFLINE_HARD'))",
        _int("weight", 1, high=10_000_000),
        _flag("compression", 0),
        _int("max_connections", 1000),
        _int("max_replication_lag", 0, high=126_144_000),
        _flag("use_ssl", 0),
        _int("max_latency_ms", 0),
        _text("comment"),
        "PRIMARY KEY (hostgroup_id, hostname, port)",
    ],
    "mysql_galera_hostgroups": _FOUR_HOSTGROUPS,
    "mysql_group_replication_hostgroups": _FOUR_HOSTGROUPS,
    "mysql_replication_hostgroups": [
        _WRITER,
        "reader_hostgroup INT NOT NULL UNIQUE CHECK (reader_hostgroup >= 0 AND reader_hostgroup <> writer_hostgroup)",
        _text("check_type", "read_only"),
        _text("comment"),
    ],
    "mysql_aws_aurora_hostgroups": [
        _WRITER,
        "reader_hostgroup INT NOT NULL UNIQUE CHECK (reader_hostgroup > 0 AND reader_hostgroup <> writer_hostgroup)",
        _flag("active", 1),
        _int("aurora_port", 3306),
        "domain_name VARCHAR NOT NULL CHECK (domain_name LIKE '.%')",
        _int("max_lag_ms", 600_000, 10, 600_000),
        _int("check_interval_ms", 1000, 100, 600_000),
        _int("check_timeout_ms", 800, 80, 3000),
        _flag("writer_is_also_reader", 0),
        _int("new_reader_weight", 1, high=10_000_000),
        _int("add_lag_ms", 30, high=600_000),
        _int("min_lag_ms", 30, high=600_000),
        _int("lag_num_checks", 1, 1, 16),
        "comment VARCHAR",
    ],
    "mysql_hostgroup_attributes": [
        "hostgroup_id INT NOT NULL PRIMARY KEY",
        _int("max_num_online_servers", 1_000_000, high=1_000_000),
        _int("autocommit", -1, -1, 1),
        _int("free_connections_pct", 10, high=100),
        _text("init_connect"),
        _flag("multiplex", 1),
        _flag("connection_warming", 0),
        _int("throttle_connections_per_sec", 1_000_000, 1, 1_000_000),
        *map(_json, ("ignore_session_variables", "hostgroup_settings", "servers_defaults")),
        _text("comment"),
    ],
    "mysql_servers_ssl_params": [
        _HOST,
        _PORT,
        *map(_text, ("username", "ssl_ca", "ssl_cert", "ssl_key", "ssl_capath", "ssl_crl", "ssl_crlpath")),
        *map(_text, ("ssl_cipher", "tls_version", "comment")),
        "PRIMARY KEY (hostname, port, username)",
    ],
    "mysql_users": [
        "username VARCHAR NOT NULL",
        "password VARCHAR",
        _flag("active", 1),
        _flag("use_ssl", 0),
        "default_hostgroup INT NOT NULL DEFAULT 0",
        "default_schema VARCHAR",
        _flag("schema_locked", 0),
        _flag("transaction_persistent", 1),
        _flag("fast_forward", 0),
        _flag("backend", 1),
        _flag("frontend", 1),
        _int("max_connections", 10_000),
        _json("attributes"),
        _text("comment"),
        "PRIMARY KEY (username, backend)",
        "UNIQUE (username, frontend)",
    ],
    "mysql_query_rules": [
        "rule_id INTEGER PRIMARY KEY AUTOINCREMENT",
        _flag("active", 0),
        *_each("VARCHAR", "username schemaname"),
        _int("flagIN", 0),
        *_each("VARCHAR", "client_addr proxy_addr"),
        _int("proxy_port", high=65535),
        *_each("VARCHAR", "digest match_digest match_pattern"),
        _flag("negate_match_pattern", 0),
        "re_modifiers VARCHAR DEFAULT 'CASELESS'",
        _int("flagOUT"),
        "replace_pattern VARCHAR CHECK (replace_pattern IS NULL OR match_pattern IS NOT NULL)",
        "destination_hostgroup INT",
        _int("cache_ttl", low=1),
        _flag("cache_empty_result"),
        _int("cache_timeout"),
        _flag("reconnect"),
        _int("timeout"),
        _int("retries", high=1000),
        _int("delay"),
        *_each("INT", "next_query_flagIN mirror_flagOUT mirror_hostgroup"),
        *_each("VARCHAR", "error_msg OK_msg"),
        _flag("sticky_conn"),
        _int("multiplex", high=2),
        "gtid_from_hostgroup INT",
        _flag("log"),
        _flag("apply", 0),
        _json("attributes"),
        "comment VARCHAR",
    ],
    "mysql_query_rules_fast_routing": [
        *_each("VARCHAR NOT NULL", "username schemaname"),
        "flagIN INT NOT NULL DEFAULT 0",
        _int("destination_hostgroup") + " NOT NULL",
        "comment VARCHAR NOT NULL",
        "PRIMARY KEY (username, schemaname, flagIN)",
    ],
    "global_variables": ["variable_name VARCHAR NOT NULL PRIMARY KEY", "variable_value VARCHAR NOT NULL"],
    "scheduler": [
        "id INTEGER PRIMARY KEY AUTOINCREMENT",
        _flag("active", 1),
        _int("interval_ms", low=100, high=100_000_000) + " NOT NULL",
        "filename VARCHAR NOT NULL",
        *_each("VARCHAR", "arg1 arg2 arg3 arg4 arg5"),
        _text("comment"),
    ],
    "proxysql_servers": [
        _HOST,
        _int("port", 6032),
        _int("weight", 0),
        _text("comment"),
        "PRIMARY KEY (hostname, port)",
    ],
}

_LOG = ["hostname VARCHAR", "port INT", "time_start_us INT"]
MONITOR = {
    "mysql_server_galera_log": [
        *_LOG,
        "success_time_us INT",
        *_each("VARCHAR", "primary_partition read_only"),
        *_each("INT", "wsrep_local_recv_queue wsrep_local_state"),
        *_each("VARCHAR", "wsrep_desync wsrep_reject_queries wsrep_sst_donor_rejects_queries pxc_maint_mode error"),
    ],
    "mysql_server_read_only_log": [*_LOG, *_each("INT", "success_time_us read_only"), "error VARCHAR"],
    "mysql_server_replication_lag_log": [*_LOG, *_each("INT", "success_time_us repl_lag"), "error VARCHAR"],
    "mysql_server_group_replication_log": [
        *_LOG,
        "success_time_us INT",
        *_each("VARCHAR", "viable_candidate read_only"),
        "transactions_behind INT",
        "error VARCHAR",
    ],
    "mysql_server_ping_log": [*_LOG, "ping_success_time_us INT", "ping_error VARCHAR"],
    "mysql_server_connect_log": [*_LOG, "connect_success_time_us INT", "connect_error VARCHAR"],
}

STATS = {
    "stats_mysql_connection_pool": [
        *("hostgroup INT", "srv_host VARCHAR", "srv_port INT", "status VARCHAR"),
        *_each("INT DEFAULT 0", "ConnUsed ConnFree ConnOK ConnERR MaxConnUsed Queries Queries_GTID_sync"),
        *_each("INT DEFAULT 0", "Bytes_data_sent Bytes_data_recv Latency_us"),
    ],
    "stats_mysql_global": ["Variable_Name VARCHAR PRIMARY KEY", "Variable_Value VARCHAR"],
    "stats_mysql_processlist": [
        *("ThreadID INT", "SessionID INTEGER PRIMARY KEY", "user VARCHAR", "db VARCHAR"),
        *("cli_host VARCHAR", "cli_port INT", "hostgroup INT", "l_srv_host VARCHAR", "l_srv_port INT"),
        *("srv_host VARCHAR", "srv_port INT", "command VARCHAR", "time_ms INT", "info VARCHAR"),
        *("status_flags INT", "extended_info VARCHAR"),
    ],
    "stats_mysql_commands_counters": ["Command VARCHAR PRIMARY KEY", "Total_Time_us INT", "Total_cnt INT"],
    "stats_mysql_users": ["username VARCHAR PRIMARY KEY", "frontend_connections INT", "frontend_max_connections INT"],
    "stats_mysql_query_rules": ["rule_id INTEGER PRIMARY KEY", "hits INT DEFAULT 0"],
    "stats_mysql_query_digest": [
        "hostgroup INT",
        *_each("VARCHAR", "schemaname username client_address digest digest_text"),
        *_each("INT", "count_star first_seen last_seen sum_time min_time max_time sum_rows_affected sum_rows_sent"),
    ],
    "stats_mysql_prepared_statements_info": ["global_stmt_id INT", *_each("VARCHAR", "username digest query")],
    "stats_memory_metrics": ["Variable_Name VARCHAR PRIMARY KEY", "Variable_Value VARCHAR"],
    "stats_mysql_errors": [
        *("hostgroup INT", "hostname VARCHAR", "port INT"),
        *_each("VARCHAR", "username client_address schemaname"),
        *_each("INT", "errno count_star first_seen last_seen"),
        "last_error VARCHAR",
    ],
    "stats_proxysql_servers_checksums": [
        *("hostname VARCHAR", "port INT", "name VARCHAR", "version INT", "epoch INT", "checksum VARCHAR"),
        *_each("INT", "changed_at updated_at diff_check"),
    ],
}

# By the name that a frame gives each table: its name with the database, and its columns.
TABLES = {
    **{name: (f"main.{name}", columns) for name, columns in CONFIGURATION.items()},
    **{f"runtime_{name}": (f"main.runtime_{name}", columns) for name, columns in CONFIGURATION.items()},
    **{f"disk.{name}": (f"disk.{name}", columns) for name, columns in CONFIGURATION.items()},
    **{name: (f"monitor.{name}", columns) for name, columns in MONITOR.items()},
    **{name: (f"stats.{name}", columns) for name, columns in STATS.items()},
    "runtime_checksums_values": (
        "main.runtime_checksums_values",
        ["name VARCHAR PRIMARY KEY", "version INT", "epoch INT", "checksum VARCHAR"],
    ),
}
