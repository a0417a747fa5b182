"""The admin port's language: the statements that ProxySQL handles itself. The rest go to SQLite."""

import re
import sqlite3
from collections.abc import Callable
from typing import Protocol

from proxydeck.model.frame import Table
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.sandbox.layers import Layers, checksum
from proxydeck.sandbox.sessions import Sessions
from proxydeck.sandbox.store import Answer, Store, refusal


class Administered(Protocol):
    """What the statements here need of a simulated proxy."""

    store: Store
    layers: Layers
    sessions: Sessions
    version: str
    read_only: bool
    log: list[str]

    def now(self) -> float: ...

    def refresh(self, sql: str) -> None: ...

    def copy(self, module: Module, source: Layer, target: Layer) -> None: ...


# A handler answers, or gives the SQL that stands for the statement.
Handler = Callable[[Administered, re.Match[str]], Answer | str]

_MODULE = r"(\w+(?: \w+){0,4})"
_DIRECTIONS = {
    **dict.fromkeys(("LOAD TO RUNTIME", "LOAD TO RUN", "LOAD FROM MEMORY"), (Layer.MEMORY, Layer.RUNTIME)),
    **dict.fromkeys(("LOAD FROM DISK", "LOAD TO MEMORY"), (Layer.DISK, Layer.MEMORY)),
    **dict.fromkeys(("SAVE TO DISK", "SAVE FROM MEMORY"), (Layer.MEMORY, Layer.DISK)),
    **dict.fromkeys(("SAVE FROM RUNTIME", "SAVE FROM RUN", "SAVE TO MEMORY"), (Layer.RUNTIME, Layer.MEMORY)),
}
_NOW = re.compile(r"(\b(?:julianday|strftime|datetime|unixepoch)\((?:'[^']*', *)?)'now'", re.IGNORECASE)
_UNIX_EPOCH_JULIAN = 2440587.5


def answer(proxy: Administered, sql: str, *, stats_user: bool = False) -> Answer:
    sql = _first_statement(sql)
    proxy.refresh(sql)
    for pattern, handler in _FOR_ALL if stats_user else _FOR_ADMINS:
        if found := pattern.fullmatch(sql):
            result = handler(proxy, found)
            if isinstance(result, Answer):
                return result
            sql = result
            break
    sql = _NOW.sub(lambda found: f"{found[1]}{proxy.now() / 86400 + _UNIX_EPOCH_JULIAN!r}", sql)
    return proxy.store.run(sql, read_only=proxy.read_only, stats_user=stats_user)


def _first_statement(sql: str) -> str:
    """The first statement. ProxySQL ignores whatever follows it, or follows a NUL."""
    sql = sql.partition("\0")[0]
    plain = sql.encode("ascii", "replace").decode()
    ends = (found.start() for found in re.finditer(";", sql))
    end = next((end for end in ends if sqlite3.complete_statement(plain[: end + 1])), None)
    return sql[:end].strip()


def _value(column: str, value: str) -> Answer:
    return Answer(Table((column,), ((value,),)))


def _variable(proxy: Administered, found: re.Match[str]) -> str:
    proxy.refresh("stats_mysql_global")
    return (
        f"SELECT variable_value AS '@@{found[1]}' FROM global_variables WHERE variable_name = '{found[1]}' "
        f"UNION SELECT Variable_Value FROM stats.stats_mysql_global WHERE Variable_Name = '{found[1]}'"
    )


def _set(proxy: Administered, found: re.Match[str]) -> Answer | str:
    """Handle SET. As in ProxySQL 2.x, an unknown name is answered with OK."""
    name = found[1].lower()
    if name not in proxy.layers.variables:
        return Answer()
    return f"UPDATE global_variables SET variable_value = {found[2]} WHERE variable_name = '{name}'"


def _copy(proxy: Administered, found: re.Match[str]) -> Answer | str:
    direction = _DIRECTIONS.get(" ".join(f"{found[1]} {found[3]}".upper().split()))
    module = proxy.layers.modules.get(" ".join(found[2].upper().split()))
    if direction is None or module is None:
        return found[0]
    proxy.copy(module, *direction)
    return Answer()


def _checksum(proxy: Administered, found: re.Match[str]) -> Answer | str:
    """Handle CHECKSUM. Only the module's first table is included."""
    module = proxy.layers.modules.get(" ".join(found[2].upper().split()))
    if module is None:
        return found[0]
    rows = proxy.store.read(Layer[found[1].upper()].value + proxy.layers.tables_of(module)[0]).rows
    own = [row for row in rows if (row[0] or "").startswith(module.prefix)]
    return Answer(Table(("table", "checksum"), ((module.keyword, checksum(own) if own else "0x00"),)))


def _kill(proxy: Administered, found: re.Match[str]) -> Answer:
    if not proxy.sessions.end(int(found[1])):
        raise refusal(f"Unknown thread id: {found[1]}")
    return Answer()


def _log(proxy: Administered, found: re.Match[str]) -> Answer:
    proxy.log.append(found[1])
    return Answer()


def _switch(proxy: Administered, found: re.Match[str]) -> Answer:
    proxy.read_only = found[1].upper() == "ONLY"
    return Answer()


def _compile(handlers: dict[str, Handler]) -> list[tuple[re.Pattern[str], Handler]]:
    flags = re.IGNORECASE | re.DOTALL | re.ASCII
    return [(re.compile(pattern.replace(" ", r"\s+"), flags), handler) for pattern, handler in handlers.items()]


_FOR_ALL = _compile(
    {
        # There are no transactions: ROLLBACK undoes nothing.
        r"(BEGIN|START TRANSACTION|COMMIT|ROLLBACK|USE|LOCK TABLES|UNLOCK TABLES|SET NAMES)\b.*": lambda *_: Answer(),
        r"SELECT @@version_comment LIMIT 1": lambda *_: _value("'(ProxySQL Admin Module)'", "(ProxySQL Admin Module)"),
        r"SELECT (@@version|version\(\)).*": lambda proxy, found: _value(found[1], proxy.version),
        r"SELECT (@@global\.read_only)": lambda proxy, found: _value(found[1], str(int(proxy.read_only))),
        r"SELECT @@([\w-]+)": _variable,
        r"SET ([\w@.-]+)\s*=\s*(.*)": _set,
    }
)
_FOR_ADMINS = _FOR_ALL + _compile(
    {
        rf"(LOAD|SAVE) {_MODULE} (\w+ \w+)": _copy,
        rf"CHECKSUM (MEMORY|DISK) {_MODULE}": _checksum,
        r"KILL CONNECTION (\d{1,18})": _kill,
        r"LOGENTRY (.*)": _log,
        r"PROXYSQL READ(ONLY|WRITE)": _switch,
        r"SHOW TABLES(?: FROM (\w+))?": lambda _, found: (
            f"SELECT name AS tables FROM {found[1] or 'main'}.sqlite_master "
            "WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY name"
        ),
    }
)
