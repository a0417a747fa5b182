"""The admin port's tables as SQLite definitions. Those of the configuration are made from `tables/columns.py`."""

from proxydeck.model.tables import catalog
from proxydeck.model.tables.columns import COLUMNS, ROW_CHECKS, ColumnKind, TableColumn

# SQLite numbers the rows of these tables itself.
_NUMBERED = {"mysql_query_rules": "rule_id", "scheduler": "id"}
_KEYS = {
    "mysql_users": ["PRIMARY KEY (username, backend)", "UNIQUE (username, frontend)"],
    "proxysql_servers": ["PRIMARY KEY (hostname, port)"],
}


def _each(kind: str, names: str) -> list[str]:
    return [f"{name} {kind}" for name in names.split()]


def _column(column: TableColumn) -> str:
    name, is_number = column.name, column.kind is ColumnKind.NUMBER
    choices = ", ".join(f"'{choice.upper()}'" for choice in column.choices)
    parts = {
        "NOT NULL": not column.nullable,
        "UNIQUE": column.unique,
        f"DEFAULT {column.default if is_number else repr(column.default)}": column.default is not None,
        f"CHECK ({name} >= {column.low})": column.low is not None,
        f"CHECK ({name} <= {column.high})": column.high is not None,
        f"CHECK (upper({name}) IN ({choices}))": bool(choices),
        f"CHECK ({name} = '' OR json_valid({name}))": column.kind is ColumnKind.JSON,
    }
    return " ".join([name, "INT" if is_number else "VARCHAR", *(part for part, applies in parts.items() if applies)])


def _table(table: str) -> list[str]:
    numbered = _NUMBERED.get(table)
    columns = [
        f"{name} INTEGER PRIMARY KEY AUTOINCREMENT" if name == numbered else _column(column)
        for name, column in COLUMNS[table].items()
    ]
    keys = [] if numbered else _KEYS.get(table) or [f"PRIMARY KEY ({', '.join(catalog.KEYS[table])})"]
    return [*columns, *keys, *(f"CHECK ({check.sql})" for check in ROW_CHECKS.get(table, ()))]


# Each of these is in memory, at runtime and on disk.
CONFIGURATION = {table: _table(table) for table in COLUMNS}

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
    "stats_mysql_commands_counters": [
        "Command VARCHAR PRIMARY KEY",
        *_each("INT DEFAULT 0", "Total_Time_us Total_cnt cnt_100us cnt_500us cnt_1ms cnt_5ms cnt_10ms cnt_50ms"),
        *_each("INT DEFAULT 0", "cnt_100ms cnt_500ms cnt_1s cnt_5s cnt_10s cnt_INFs"),
    ],
    "stats_mysql_users": ["username VARCHAR PRIMARY KEY", "frontend_connections INT", "frontend_max_connections INT"],
    "stats_mysql_query_rules": ["rule_id INTEGER PRIMARY KEY", "hits INT DEFAULT 0"],
    "stats_mysql_query_digest": [
        "hostgroup INT",
        *_each("VARCHAR", "schemaname username client_address digest digest_text"),
        *_each("INT", "count_star first_seen last_seen sum_time min_time max_time sum_rows_affected sum_rows_sent"),
    ],
    "stats_mysql_prepared_statements_info": [
        *_each("INT", "global_stmt_id ref_count_client"),
        *_each("VARCHAR", "schemaname username digest query"),
    ],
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
