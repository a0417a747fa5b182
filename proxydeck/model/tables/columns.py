"""ProxySQL's configuration tables and their columns, with the types, limits and defaults of ProxySQL 2.7 and 3.0.

A proxy may have more columns than these. Such a column takes any text, and the proxy is left to judge it.
"""

import difflib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import NamedTuple

from proxydeck.errors import InputError
from proxydeck.model.frame import Cell, Record
from proxydeck.model.tables.catalog import HOSTGROUP_COLUMNS
from proxydeck.model.text import listing, number

# The tables that many files write to, as they are named in memory.
RULES = "mysql_query_rules"
FAST_ROUTING = "mysql_query_rules_fast_routing"
USERS = "mysql_users"
VARIABLES_TABLE = "global_variables"

# ProxySQL keeps these numbers in C integers, so a larger one would be stored in memory and wrap around at runtime.
LARGEST = 2**31 - 1
SWITCH_WORDS = {"on": "1", "true": "1", "yes": "1", "1": "1", "off": "0", "false": "0", "no": "0", "0": "0"}


class ColumnKind(Enum):
    NUMBER = "number"
    TEXT = "text"
    JSON = "JSON"


class TableColumn(NamedTuple):
    name: str
    kind: ColumnKind = ColumnKind.TEXT
    # What a new row gets. A column with no default that cannot be NULL must be given.
    default: Cell = None
    nullable: bool = False
    # The limits that ProxySQL's table enforces.
    low: int | None = None
    high: int | None = None
    # The only words that the column takes, in any case.
    choices: tuple[str, ...] = ()
    # No two rows may have the same value.
    unique: bool = False
    # Its value must never be shown.
    secret: bool = False

    @property
    def required(self) -> bool:
        return self.default is None and not self.nullable

    @property
    def is_switch(self) -> bool:
        return (self.low, self.high) == (0, 1)

    @property
    def takes(self) -> str:
        """The values of the column, in words."""
        if self.choices:
            return f"one of {listing(self.choices)}"
        if self.kind is not ColumnKind.NUMBER:
            return str(self.kind.value)
        low, high = self._limits
        if low < -LARGEST:
            return "a whole number"
        return "0 or 1" if self.is_switch else f"a whole number from {low} to {high}"

    @property
    def _limits(self) -> tuple[int, int]:
        # ProxySQL uses -1 for "none" in the columns that its tables do not limit.
        return -1 if self.low is None else self.low, LARGEST if self.high is None else self.high

    def parse(self, typed: str | None) -> Cell:
        """The cell that ProxySQL would store for some typed text. None stands for NULL. Raises InputError."""
        if typed is None:
            if self.nullable:
                return None
            raise InputError(f"{self.name} cannot be NULL. Give {self.takes}.")
        if "\0" in typed:
            raise InputError(f"{self.name} cannot contain a NUL character, because ProxySQL would cut the text there.")
        cell = self._cell(typed)
        if cell is None:
            # JSON may have a password in it.
            given = "" if self.secret or self.kind is ColumnKind.JSON else f", not {typed[:60]!r}"
            raise InputError(f"{self.name} must be {self.takes}{given}.")
        return cell

    def _cell(self, typed: str) -> Cell:
        word = typed.strip().lower()
        if self.choices:
            return next((choice for choice in self.choices if choice.lower() == word), None)
        if self.kind is ColumnKind.NUMBER:
            word = SWITCH_WORDS.get(word, word) if self.is_switch else word
            low, high = self._limits
            return str(int(word)) if re.fullmatch(r"[-+]?[0-9]{1,30}", word) and low <= int(word) <= high else None
        return typed if self.kind is ColumnKind.TEXT or not typed or _is_json(typed) else None


def _is_json(text: str) -> bool:
    try:
        # Python reads NaN and Infinity, and SQLite does not. `int` fails on both.
        json.loads(text, parse_constant=int)
    except (ValueError, RecursionError):
        return False
    return True


def _number(name: str, default: int | None = None, low: int | None = 0, high: int | None = None) -> TableColumn:
    """Without a default, the column may be NULL."""
    return TableColumn(name, ColumnKind.NUMBER, None if default is None else str(default), default is None, low, high)


def _switch(name: str, default: int | None = None) -> TableColumn:
    return _number(name, default, high=1)


def _hostgroup(name: str, low: int = 0) -> TableColumn:
    return TableColumn(name, ColumnKind.NUMBER, low=low, unique=True)


def _texts(names: str) -> list[TableColumn]:
    return [TableColumn(name, default="") for name in names.split()]


def _texts_or_null(names: str) -> list[TableColumn]:
    return [TableColumn(name, nullable=True) for name in names.split()]


def _json(name: str) -> TableColumn:
    return TableColumn(name, ColumnKind.JSON, "")


_WRITER = TableColumn("writer_hostgroup", ColumnKind.NUMBER, low=0)
_HOST = TableColumn("hostname")
_PORT = _number("port", 3306, high=65535)
_COMMENT = TableColumn("comment", default="")
_COMMENT_OR_NULL = TableColumn("comment", nullable=True)
_FOUR_HOSTGROUPS = [
    _WRITER,
    _hostgroup("backup_writer_hostgroup"),
    _hostgroup("reader_hostgroup", 1),
    _hostgroup("offline_hostgroup"),
    _switch("active", 1),
    _number("max_writers", 1),
    _number("writer_is_also_reader", 0, high=2),
    _number("max_transactions_behind", 0),
    _COMMENT_OR_NULL,
]
_READ_ONLY_CHECKS = (
    *("read_only", "innodb_read_only", "super_read_only"),
    *("read_only|innodb_read_only", "read_only&innodb_read_only"),
)

_TABLES = {
    "mysql_servers": [
        _number("hostgroup_id", 0),
        _HOST,
        _PORT,
        _number("gtid_port", 0, high=65535),
        TableColumn("status", default="ONLINE", choices=("ONLINE", "SHUNNED", "OFFLINE_SOFT", "OFFLINE_HARD")),
        _number("weight", 1, high=10_000_000),
        _switch("compression", 0),
        _number("max_connections", 1000),
        _number("max_replication_lag", 0, high=126_144_000),
        _switch("use_ssl", 0),
        _number("max_latency_ms", 0),
        _COMMENT,
    ],
    "mysql_galera_hostgroups": _FOUR_HOSTGROUPS,
    "mysql_group_replication_hostgroups": _FOUR_HOSTGROUPS,
    "mysql_replication_hostgroups": [
        _WRITER,
        _hostgroup("reader_hostgroup"),
        TableColumn("check_type", default="read_only", choices=_READ_ONLY_CHECKS),
        _COMMENT,
    ],
    "mysql_aws_aurora_hostgroups": [
        _WRITER,
        _hostgroup("reader_hostgroup", 1),
        _switch("active", 1),
        _number("aurora_port", 3306),
        TableColumn("domain_name"),
        _number("max_lag_ms", 600_000, 10, 600_000),
        _number("check_interval_ms", 1000, 100, 600_000),
        _number("check_timeout_ms", 800, 80, 3000),
        _switch("writer_is_also_reader", 0),
        _number("new_reader_weight", 1, high=10_000_000),
        _number("add_lag_ms", 30, high=600_000),
        _number("min_lag_ms", 30, high=600_000),
        _number("lag_num_checks", 1, 1, 16),
        _COMMENT_OR_NULL,
    ],
    "mysql_hostgroup_attributes": [
        TableColumn("hostgroup_id", ColumnKind.NUMBER),
        _number("max_num_online_servers", 1_000_000, high=1_000_000),
        _number("autocommit", -1, -1, 1),
        _number("free_connections_pct", 10, high=100),
        *_texts("init_connect"),
        _switch("multiplex", 1),
        _switch("connection_warming", 0),
        _number("throttle_connections_per_sec", 1_000_000, 1, 1_000_000),
        *map(_json, ("ignore_session_variables", "hostgroup_settings", "servers_defaults")),
        _COMMENT,
    ],
    "mysql_servers_ssl_params": [
        _HOST,
        _PORT,
        *_texts("username ssl_ca ssl_cert ssl_key ssl_capath ssl_crl ssl_crlpath ssl_cipher tls_version comment"),
    ],
    "mysql_users": [
        TableColumn("username"),
        TableColumn("password", nullable=True, secret=True),
        _switch("active", 1),
        _switch("use_ssl", 0),
        _number("default_hostgroup", 0, low=None),
        *_texts_or_null("default_schema"),
        _switch("schema_locked", 0),
        _switch("transaction_persistent", 1),
        _switch("fast_forward", 0),
        _switch("backend", 1),
        _switch("frontend", 1),
        _number("max_connections", 10_000),
        _json("attributes"),
        _COMMENT,
    ],
    "mysql_query_rules": [
        TableColumn("rule_id", ColumnKind.NUMBER),
        _switch("active", 0),
        *_texts_or_null("username schemaname"),
        _number("flagIN", 0),
        *_texts_or_null("client_addr proxy_addr"),
        _number("proxy_port", high=65535),
        *_texts_or_null("digest match_digest match_pattern"),
        _switch("negate_match_pattern", 0),
        TableColumn("re_modifiers", default="CASELESS", nullable=True),
        _number("flagOUT"),
        *_texts_or_null("replace_pattern"),
        _number("destination_hostgroup", low=None),
        _number("cache_ttl", low=1),
        _switch("cache_empty_result"),
        _number("cache_timeout"),
        _switch("reconnect"),
        _number("timeout"),
        _number("retries", high=1000),
        _number("delay"),
        *(_number(name, low=None) for name in ("next_query_flagIN", "mirror_flagOUT", "mirror_hostgroup")),
        *_texts_or_null("error_msg OK_msg"),
        _switch("sticky_conn"),
        _number("multiplex", high=2),
        _number("gtid_from_hostgroup", low=None),
        _switch("log"),
        _switch("apply", 0),
        _json("attributes"),
        _COMMENT_OR_NULL,
    ],
    "mysql_query_rules_fast_routing": [
        TableColumn("username"),
        TableColumn("schemaname"),
        _number("flagIN", 0, low=None),
        TableColumn("destination_hostgroup", ColumnKind.NUMBER, low=0),
        TableColumn("comment"),
    ],
    "global_variables": [TableColumn("variable_name"), TableColumn("variable_value")],
    "scheduler": [
        TableColumn("id", ColumnKind.NUMBER),
        _switch("active", 1),
        TableColumn("interval_ms", ColumnKind.NUMBER, low=100, high=100_000_000),
        TableColumn("filename"),
        *_texts_or_null("arg1 arg2 arg3 arg4 arg5"),
        _COMMENT,
    ],
    "proxysql_servers": [_HOST, _number("port", 6032), _number("weight", 0), _COMMENT],
}
# By table, and then by name in ProxySQL's own order.
COLUMNS: Mapping[str, Mapping[str, TableColumn]] = {
    table: {column.name: column for column in described} for table, described in _TABLES.items()
}


class RowCheck(NamedTuple):
    """A constraint of ProxySQL's table that a column's range cannot express."""

    sql: str
    holds: Callable[[Record], bool]
    otherwise: str


def _all_differ(*names: str) -> RowCheck:
    sql = " AND ".join(f"{name} <> {other}" for place, name in enumerate(names) for other in names[:place])
    return RowCheck(sql, lambda row: len({*map(row.get, names)}) == len(names), f"{listing(names)} must all differ.")


_TWO_DIFFER = _all_differ("writer_hostgroup", "reader_hostgroup")
_FOUR_DIFFER = _all_differ(*HOSTGROUP_COLUMNS)
ROW_CHECKS: Mapping[str, tuple[RowCheck, ...]] = {
    "mysql_servers": (
        RowCheck(
            "gtid_port = 0 OR gtid_port <> port",
            lambda row: not number(row.get("gtid_port")) or row.get("gtid_port") != row.get("port"),
            "gtid_port must differ from the server's own port. It is the port of ProxySQL's binlog reader, or 0.",
        ),
    ),
    "mysql_galera_hostgroups": (_FOUR_DIFFER,),
    "mysql_group_replication_hostgroups": (_FOUR_DIFFER,),
    "mysql_replication_hostgroups": (_TWO_DIFFER,),
    "mysql_aws_aurora_hostgroups": (
        _TWO_DIFFER,
        RowCheck(
            "domain_name LIKE '.%'",
            lambda row: (row.get("domain_name") or "").startswith("."),
            "domain_name must begin with a dot.",
        ),
    ),
    "mysql_query_rules": (
        RowCheck(
            "replace_pattern IS NULL OR match_pattern IS NOT NULL",
            lambda row: row.get("replace_pattern") is None or row.get("match_pattern") is not None,
            "replace_pattern needs a match_pattern, which says what to replace.",
        ),
    ),
}


def column(table: str, name: str, present: tuple[str, ...] = ()) -> TableColumn:
    """A column by its name in any case, with - for _. `present` are the columns that a proxy really has."""
    return find_column(table, name, {**{each: TableColumn(each, nullable=True) for each in present}, **COLUMNS[table]})


def find_column(table: str, name: str, known: Mapping[str, TableColumn]) -> TableColumn:
    by_word = {other.lower(): found for other, found in known.items()}
    word = name.lower().replace("-", "_")
    if word not in by_word:
        close = difflib.get_close_matches(word, by_word, 1)
        advice = f"Did you mean {by_word[close[0]].name}?" if close else f"It has {listing(known)}."
        raise InputError(f"{table} has no column {name!r}. {advice}")
    return by_word[word]


def parse_cells(table: str, typed: Mapping[str, str | None]) -> dict[str, Cell]:
    """Typed values as cells, under ProxySQL's own spelling of each column. Raises InputError."""
    found = ((column(table, name), text) for name, text in typed.items())
    return {described.name: described.parse(text) for described, text in found}


def defaults(table: str, known: Mapping[str, TableColumn] | None = None) -> dict[str, Cell]:
    """The cells that a new row gets unless they are given. `known` has the columns of an unlisted table."""
    return {name: described.default for name, described in (known or COLUMNS[table]).items() if not described.required}


def row_problems(table: str, row: Record) -> Iterator[str]:
    """Why ProxySQL's table would refuse a whole row whose cells are each valid."""
    for name, described in COLUMNS[table].items():
        if described.required and row.get(name) is None:
            yield f"{name} is missing. Give {described.takes}."
    yield from (check.otherwise for check in ROW_CHECKS.get(table, ()) if not check.holds(row))


def option_name(name: str) -> str:
    """The option that sets a column: --flag-in for flagIN."""
    # Every action has a --timeout of its own.
    name = "query_timeout" if name == "timeout" else name.replace("flagIN", "flag_in").replace("flagOUT", "flag_out")
    return f"--{name.lower().replace('_', '-')}"


# What the columns that an operator edits are for. Options and forms keep this order.
SERVER_MEANINGS = {
    "max_connections": "The most connections from one hostgroup of one proxy.",
    "max_replication_lag": "Shun a replica that is more seconds behind. 0 is off.",
    "max_latency_ms": "Send nothing while its ping is slower. 0 is ProxySQL's default.",
    "use_ssl": "Connect to it over TLS.",
    "compression": "Compress new connections to it.",
    "gtid_port": "The port of ProxySQL's binlog reader on it. 0 is off.",
    "comment": "Any text.",
}
USER_MEANINGS = {
    "default_hostgroup": "Where its statements go unless a rule says otherwise.",
    "default_schema": "The schema of a client that names none.",
    "max_connections": "The most clients on each proxy.",
    "active": "With 0 it cannot log in.",
    "use_ssl": "Its clients must use TLS.",
    "transaction_persistent": "A transaction stays on the hostgroup where it began.",
    "fast_forward": "Skip all rules, and keep one connection for each client.",
    "schema_locked": "Stored by ProxySQL, and without effect.",
    "attributes": "Further settings, as JSON.",
    "comment": "Any text.",
}
RULE_MEANINGS = {
    "match_digest": "A regular expression for the digest text.",
    "match_pattern": "A regular expression for the statement itself.",
    "username": "Only this user's statements.",
    "schemaname": "Only sessions in this schema.",
    "destination_hostgroup": "Send it to this hostgroup.",
    "apply": "After a match, try no later rule.",
    "active": "With 0 the rule is never tried.",
    "comment": "Any text.",
    "error_msg": "Fail it with this message.",
    "cache_ttl": "Cache its result for this many milliseconds.",
    "timeout": "End it after this many milliseconds.",
    "replace_pattern": "Put this in place of what match_pattern finds.",
    "digest": "Only this digest, from `queries`.",
    "negate_match_pattern": "Match where the patterns are not found.",
    "re_modifiers": "CASELESS, GLOBAL, or both with a comma.",
    "client_addr": "Only this client address. It may end in %.",
    "proxy_addr": "Only clients that connect to this address.",
    "proxy_port": "Only clients that connect to this port.",
    "flagIN": "Only statements with this flag. All begin with 0.",
    "flagOUT": "Give it this flag, for later rules.",
    "next_query_flagIN": "The flag of the session's next statement.",
    "OK_msg": "Answer OK with this message, and do not run it.",
    "delay": "Make it wait for this many milliseconds.",
    "retries": "How often to try it again after a lost connection.",
    "reconnect": "Stored by ProxySQL, and without effect.",
    "cache_empty_result": "Cache a result that has no rows, too.",
    "cache_timeout": "Stored by ProxySQL, and without effect.",
    "mirror_hostgroup": "Run a copy of it on this hostgroup.",
    "mirror_flagOUT": "Run a copy of it through the rules, with this flag.",
    "multiplex": "0 pins the session, 1 frees it, 2 ignores its variables.",
    "sticky_conn": "Stored by ProxySQL, and without effect.",
    "gtid_from_hostgroup": "Read only where that hostgroup's writes have arrived.",
    "log": "Write it to ProxySQL's query log.",
    "attributes": "Further settings, as JSON.",
}
