"""What a LOAD makes of configuration rows and variables, so that layers and proxies can be compared."""

import re
from collections.abc import Callable, Iterable, Iterator

from proxydeck.model.config import OFFLINE_HARD, ONLINE, SHUNNED
from proxydeck.model.frame import Cell, Record, Table
from proxydeck.model.rule_addresses import names_networks
from proxydeck.model.tables import catalog, job_arguments

PrimaryKey = tuple[Cell, ...]
# ProxySQL rounds the admin-stats_ variables up to one of these.
STATS_INTERVALS = (0, 1, 5, 10, 30, 60, 120, 300, 600)

_BOOLEANS = {"true": "1", "false": "0"}
_NUMBER = re.compile(r" *[-+]?[0-9]{1,30} *")
# This reads "30s" as 30, like C's atoi. It must not match a version, an address or a list.
_WITH_UNIT = re.compile(r" *([0-9]{1,30}) ?[A-Za-z]{1,8}")
_TEXT = re.compile(r"(username|password|credentials|server_version|default_schema|_filename|_errormsg)$")
# CLIENT_COMPRESS and CLIENT_SSL, which follow mysql-have_compress and mysql-have_ssl.
_DERIVED_CAPABILITIES = 0x20 | 0x800
_RULE_NUMBERS = ("destination_hostgroup", "next_query_flagIN", "mirror_flagOUT", "mirror_hostgroup", "flagOUT")
_LONGEST_ADDRESS = 45
_EMPTY_AT_START = ("admin-cluster_username", "admin-cluster_password")


def is_text_variable(name: str) -> bool:
    """Whether the variable is text, even if its value looks like a number."""
    return _TEXT.search(name) is not None


def is_stats_interval(name: str) -> bool:
    return name.startswith(("admin-stats_mysql_", "admin-stats_system_")) and not name.endswith("_to_disk")


def is_host_variable(name: str) -> bool:
    """Whether it belongs to one host: where it listens, its sizes, its version, or a lock on its admin port."""
    pattern = r"\w+-(interfaces|threads|stacksize|\w+_ifaces|port)|admin-(web_port|restapi_port|version|read_only)"
    return re.fullmatch(pattern, name) is not None


def is_read_at_start(name: str) -> bool:
    return re.fullmatch(r"(mysql|pgsql)-(interfaces|threads|stacksize)", name) is not None


def is_ignored(name: str, value: str) -> bool:
    """Whether this is an empty value that a LOAD ignores."""
    never_emptied = (
        r"admin-(\w+_(credentials|ifaces)|cluster_(username|password))"
        r"|(mysql|pgsql)-(monitor_username|default_schema|server_version|keep_multiplexing_variables)"
    )
    return not value and re.fullmatch(never_emptied, name) is not None


def needs_restart(name: str, value: str) -> bool:
    """Whether only a restart gives a variable this new value. A LOAD puts the running value back in memory."""
    # A LOAD does take a new stack size, although only the threads of the next start use it.
    return (is_read_at_start(name) and not name.endswith("stacksize")) or (name in _EMPTY_AT_START and not value)


def variable_value(value: str, name: str = "") -> str:
    """The value in one standard form. ProxySQL treats 1, TRUE and true as the same, and 007 as 7."""
    if name == "mysql-server_version" and value == "5.1.30":
        return "5.5.30"
    if is_text_variable(name):
        return value
    if name == "mysql-default_session_track_gtids":
        return value.upper()
    if with_unit := _WITH_UNIT.fullmatch(value):
        value = with_unit[1]
    if not _NUMBER.fullmatch(value):
        return "" if value == "(null)" else _BOOLEANS.get(value.lower(), value)
    whole = int(value)
    if name == "mysql-server_capabilities":
        whole &= ~_DERIVED_CAPABILITIES
    elif is_stats_interval(name):
        whole = next((step for step in STATS_INTERVALS if step >= whole >= 0), whole)
    return str(whole)


def keyed(name: str, table: Table, prefix: str, as_loaded: bool, key: tuple[str, ...] = ()) -> dict[PrimaryKey, Record]:
    """The rows by primary key. With `as_loaded`, they are in the form that they would have at runtime.

    `key` is needed for a table that `catalog` does not list.
    """
    rows, kind = _own(table, prefix), catalog.kind_of(name)
    if as_loaded:
        rows = filter(_LOADS.get(kind, _is_configured), _CANONICAL.get(kind, _without_nulls)(rows))
        rows = map(_unshunned, rows) if kind == "mysql_servers" else rows
    return _by_key(key or catalog.KEYS[name], rows)


def canonical(name: str, table: Table, prefix: str, key: tuple[str, ...] = ()) -> dict[PrimaryKey, Record]:
    """The rows by primary key, in one standard form. This includes rows that a LOAD skips."""
    rows = _CANONICAL.get(catalog.kind_of(name), _without_nulls)(_own(table, prefix))
    return _by_key(key or catalog.KEYS[name], rows)


def _own(table: Table, prefix: str) -> Iterable[Record]:
    rows = table.records()
    return (row for row in rows if _belongs(row.get("variable_name") or "", prefix)) if prefix else rows


def _by_key(key: tuple[str, ...], rows: Iterable[Record]) -> dict[PrimaryKey, Record]:
    return {tuple(map(row.get, key)): row for row in rows}


def _is_configured(row: Record) -> bool:
    """Later versions of ProxySQL add rows to runtime by themselves, and mark them."""
    return row.get("auto_generated") != "1"


def _unshunned(server: Record) -> Record:
    status = (server.get("status") or "").upper()
    return {**server, "status": ONLINE if status.startswith(SHUNNED) else status}


def _belongs(variable: str, prefix: str) -> bool:
    return variable.startswith(prefix) and variable != "admin-version"


def _without_nulls(rows: Iterable[Record]) -> Iterator[Record]:
    return ({column: cell or "" for column, cell in row.items()} for row in rows)


def _users(rows: Iterable[Record]) -> Iterator[Record]:
    for row in _without_nulls(rows):
        if row.get("frontend") == "1":
            yield {**row, "frontend": "1", "backend": "0"}
        if row.get("backend") == "1":
            yield {**row, "frontend": "0", "backend": "1"}


def _rules(rows: Iterable[Record]) -> Iterator[Record]:
    for row in rows:
        # ProxySQL splits at the commas alone, so " GLOBAL" with its space means nothing.
        modifiers = (row.get("re_modifiers") or "").upper().split(",")
        yield {
            **row,
            **{column: None for column in _RULE_NUMBERS if row.get(column) == "-1"},
            "re_modifiers": ",".join(word for word in ("CASELESS", "GLOBAL") if word in modifiers),
            "digest": stored_digest(row.get("digest") or ""),
            "attributes": row.get("attributes") or "",
            "comment": row.get("comment") or "",
        }


def stored_digest(text: str) -> Cell:
    """The digest as ProxySQL stores it.

    It is read like C's strtoull: hexadecimal after 0x, octal after 0, and up to the first character that does not fit.
    """
    found = re.match(r"\s*(?:0[xX]([0-9A-Fa-f]+)|(0[0-7]*)|([0-9]{1,30}))", text)
    value = int(found[1], 16) if found and found[1] else int(found[0], 8 if found[2] else 10) if found else 0
    return f"0x{min(value, 2**64 - 1):016X}" if value else None


def why_rule_is_dropped(rule: Record) -> str | None:
    """Why a LOAD leaves out an active rule. ProxySQL says so only in its log."""
    address = rule.get("client_addr") or ""
    # The versions that take a list of networks take a long one too.
    if len(address) > _LONGEST_ADDRESS and not names_networks(address):
        return f"its client_addr is longer than {_LONGEST_ADDRESS} characters"
    return f"its client_addr is {address!r}, and a % may stand only at the end" if "%" in address[:-1] else None


def _variables(rows: Iterable[Record]) -> Iterator[Record]:
    written = {row.get("variable_name") or "": row.get("variable_value") or "" for row in rows}
    values = {name: variable_value(value, name) for name, value in written.items()}
    for name, value in values.items():
        # A module with no checksum is never synced, whatever its diffs_before_sync variable says.
        synced = re.fullmatch(r"admin-cluster_(\w+)_diffs_before_sync", name)
        off = synced and values.get(f"admin-checksum_{synced[1]}") == "0"
        yield {"variable_name": name, "variable_value": "0" if off else value}


def _jobs(rows: Iterable[Record]) -> Iterator[Record]:
    for row in rows:
        # The arguments end at the first NULL.
        given = [*map(row.get, job_arguments.COLUMNS), None].index(None)
        yield {**row, **dict.fromkeys(job_arguments.COLUMNS[given:]), "comment": row.get("comment") or ""}


def _is_listed(job: Record) -> bool:
    """Whether the job appears in runtime_scheduler. One with a double quote in it runs, but is not listed."""
    return not any('"' in (job.get(column) or "") for column in ("filename", *job_arguments.COLUMNS))


_CANONICAL: dict[str, Callable[[Iterable[Record]], Iterator[Record]]] = {
    "mysql_users": _users,
    "mysql_query_rules": _rules,
    "global_variables": _variables,
    "scheduler": _jobs,
}
_LOADS: dict[str, Callable[[Record], bool]] = {
    "mysql_servers": lambda row: (row.get("status") or "").upper() != OFFLINE_HARD,
    "mysql_users": lambda row: row.get("active") == "1" and not (row.get("default_hostgroup") or "").startswith("-"),
    "mysql_query_rules": lambda row: row.get("active") == "1" and not why_rule_is_dropped(row),
    "scheduler": _is_listed,
}
