"""The texts that redaction keeps. They come from the software, and do not reveal whose servers these are."""

import re

from proxydeck.model.client_counts import COUNTERS
from proxydeck.model.tables import catalog
from proxydeck.sandbox import schema
from proxydeck.topology import TOPOLOGIES

_OWN_TABLES = (
    catalog.CLIENT_COUNTERS, catalog.ERROR_TOTALS, catalog.FULL_USERS, catalog.WAITING_CLIENTS,
    catalog.NODE_SESSIONS, catalog.ROW_WAITS, catalog.METADATA_WAITS, catalog.QUERY_COUNTS, catalog.QUERY_COUNTS_READ,
    catalog.ALL_PINGS, catalog.RECENT_ERRORS, catalog.SLOWED_STATEMENTS, catalog.FAILING_STATEMENTS,
    catalog.DIGEST_SIZE, catalog.CUT_TRANSACTIONS,
)  # fmt: skip
TABLES = frozenset((*schema.TABLES, *_OWN_TABLES))
NODE_VALUES = frozenset(name for each in TOPOLOGIES.values() for name in each.value_names)

_DECLARED = (column.split() for _, columns in schema.TABLES.values() for column in columns)
_OWN_NUMBERS = (
    "total",
    "connected",
    "held_ms",
    "listed_ms",
    "long_waiting",
    "transaction_ms",
    "waiter",
    "blocker",
    "read_at",
    "usual_us",
    "broken_off",
    "mean_us",
)
NUMBER_COLUMNS = (*_OWN_NUMBERS, *{name for name, kind, *_ in _DECLARED if kind.startswith("INT")})
NUMBER = re.compile(r"-?[0-9]{1,20}(\.[0-9]{1,20})?(e[-+]?[0-9]{1,3})?")

KEYWORD_COLUMNS = (
    "status", "command", "name", "check_type", "re_modifiers", "primary_partition", "read_only", "wsrep_desync",
    "wsrep_reject_queries", "wsrep_sst_donor_rejects_queries", "pxc_maint_mode", "counter", "waits_for",
    "viable_candidate", "pace",
)  # fmt: skip
KEYWORD = re.compile(
    r"ONLINE|SHUNNED(_REPLICATION_LAG|_AWS_BGD)?|OFFLINE_(SOFT|HARD)|YES|NO|[01]|((CASELESS|GLOBAL),? ?)+"
    r"|Sleep|Query|Connect|Connecting client|Init DB|Prepare|Execute|Ping|Fast forward|Delay|None"
    r"|Binlog Dump( GTID)?|Slave_(IO|SQL|worker)|Daemon|Killed"
    rf"|{'|'.join(COUNTERS)}|connection|commit|delay|write|read|row|table|global"
    r"|unknown|new|usual|overdue|stopped"
    r"|((innodb_|super_)?read_only[|&]?)+"
    r"|(admin|mysql|ldap|pgsql|proxysql)_(variables|query_rules|servers|servers_v2|users)",
    re.IGNORECASE,
)
VARIABLE_NAME = re.compile(r"(admin|mysql|pgsql|ldap|clickhouse|sqliteserver)-[A-Za-z0-9_]+")
SETTING = re.compile(
    rf"{NUMBER.pattern}|true|false|ON|OFF|NONE|ALL|ALL_KILL|DISABLED|MAINTENANCE|SHUTDOWN"
    r"|Primary|non-Primary|Disconnected|Initialized|Joining(: receiving State Transfer)?|Waiting on SST|Joined|Synced"
    r"|Yes|No|Connecting|Preparing|ONLINE|RECOVERING|OFFLINE|ERROR|UNREACHABLE"
    r"|Donor/Desynced|Inconsistent|mysql_native_password|caching_sha2_password"
    r"|(utf8(mb[34])?|latin[12]|ascii|binary)(_(general|unicode|swedish|bin|0900|520|uca1400|ai|as|ci|cs))*",
    re.IGNORECASE,
)
VERSION = re.compile(r"[0-9]{1,4}(\.[0-9]{1,4}){1,2}(?![.0-9])(-[0-9.]{1,8}(?![^-]))?(-MariaDB)?")

# What proxydeck notes in a server's comment.
MARK = re.compile(r" ?(\[proxydeck:(?:drained|failback) weight=[0-9]{1,8}\])")

_VERBS = "SELECT|INSERT|UPDATE|DELETE|REPLACE|BEGIN|START|COMMIT|ROLLBACK|SET|SHOW|CALL|CREATE|ALTER|DROP|LOCK"
VERB = re.compile(rf"\s*({_VERBS})\b", re.IGNORECASE)
# The usual read/write split rules, which name nothing.
GENERIC_PATTERN = re.compile(rf"({_VERBS}|FOR|IN|SHARE|MODE|\\[sb]|[ ^$.*+?()|])*", re.IGNORECASE)
# The words that show that a scheduler script manages a cluster, and which cluster.
SCHEDULER_HINT = re.compile(
    r"galera|pxc|percona|proxysql_node_monitor|(?:--(?:write|read)-hg=|hg[WR]:\s*)[0-9]{1,9}", re.IGNORECASE
)

_PHRASES = (
    # ProxySQL's monitor.
    r"^timeout(?: check| on creating new connection| or error in creating new connection| during ping)?",
    r"error in creating new connection",
    # The servers and their client libraries.
    r"Access denied(?: for user)?",
    r"using password: (?:YES|NO)",
    r"Can't connect to (?:local )?(?:MySQL )?server(?: on| through socket)?",
    r"Lost connection to (?:MySQL )?server(?: during query)?",
    r"(?:MySQL )?server has gone away",
    r"Unknown (?:MySQL )?server host",
    r"Too many connections",
    r"WSREP has not yet prepared node for application use",
    r"Deadlock found when trying to get lock; try restarting transaction",
    r"Lock wait timeout exceeded; try restarting transaction",
    r"Duplicate entry",
    r"You have an error in your SQL syntax",
    r"Unknown command",
    r"Connection was killed",
    r"ProxySQL Admin Error",
    r"(?<=\()[0-9]{1,4}(?=\))",
    # Our own.
    r"Cannot connect to",
    r"Check that ProxySQL is running, and -h, -P or -S",
    r"The connection to",
    r"was lost",
    r"timed out",
    r"no route to host",
    r"name or service not known",
    r"wrong user or password",
    r"connection refused",
    r"has not answered yet",
    r"did not answer(?: within [0-9.]{1,6} s\. It may be frozen, overloaded or behind a firewall)?",
    r"refused the login",
    r"it needs an admin login, and this one sees only statistics",
    r"this ProxySQL has no table",
)
PHRASE = re.compile(rf"(?<![\w.-])({'|'.join(_PHRASES)})(?![\w-])", re.IGNORECASE)
