"""Configuration rows in the form that a LOAD gives them, so that layers can be compared."""

import re
from collections.abc import Callable, Iterable, Iterator

from proxydeck.model import catalog
from proxydeck.model.frame import Cell, Record, Table

Key = tuple[Cell, ...]
_BOOLEANS = {"true": "1", "false": "0"}
_NUMBER = re.compile(r" *[-+]?[0-9]{1,30} *")
_TEXT = re.compile(r"(username|password|credentials|server_version|default_schema|_filename|_errormsg)$")


def is_text_variable(name: str) -> bool:
    """Whether it is text even while it holds something that looks like a number."""
    return _TEXT.search(name) is not None


def variable_value(value: str, name: str = "") -> str:
    """ProxySQL takes 1, TRUE and true for a boolean and 007 for a number, and reads each back in one form."""
    if is_text_variable(name):
        return value
    if _NUMBER.fullmatch(value):
        return str(int(value))
    return _BOOLEANS.get(value.lower(), value)


def keyed(name: str, table: Table, prefix: str, as_loaded: bool) -> dict[Key, Record]:
    rows: Iterable[Record] = table.records()
    if prefix:
        rows = (row for row in rows if _belongs(row.get("variable_name") or "", prefix))
    if as_loaded:
        rows = _AS_LOADED.get(name, _without_nulls)(rows)
    return {tuple(row.get(column) for column in catalog.KEYS[name]): row for row in rows}


def _belongs(variable: str, prefix: str) -> bool:
    return variable.startswith(prefix) and variable != "admin-version"


def _without_nulls(rows: Iterable[Record]) -> Iterator[Record]:
    return ({column: cell or "" for column, cell in row.items()} for row in rows)


def _users(rows: Iterable[Record]) -> Iterator[Record]:
    for row in _without_nulls(rows):
        if row.get("active") == "1" and not (row.get("default_hostgroup") or "").startswith("-"):
            if row.get("frontend") == "1":
                yield {**row, "frontend": "1", "backend": "0"}
            if row.get("backend") == "1":
                yield {**row, "frontend": "0", "backend": "1"}


def _rules(rows: Iterable[Record]) -> Iterator[Record]:
    for row in rows:
        if row.get("active") == "1":
            modifiers = {word.strip() for word in (row.get("re_modifiers") or "").upper().split(",")}
            digest = row.get("digest")
            yield {
                **row,
                "re_modifiers": ",".join(sorted(modifiers & {"CASELESS", "GLOBAL"})),
                "digest": digest and digest.upper().removeprefix("0X").lstrip("0"),
                "attributes": row.get("attributes") or "",
                "comment": row.get("comment") or "",
            }


def _variables(rows: Iterable[Record]) -> Iterator[Record]:
    for row in rows:
        value = variable_value(row.get("variable_value") or "", row.get("variable_name") or "")
        yield {**row, "variable_value": value}


_AS_LOADED: dict[str, Callable[[Iterable[Record]], Iterator[Record]]] = {
    "mysql_users": _users,
    "mysql_query_rules": _rules,
    "global_variables": _variables,
}
