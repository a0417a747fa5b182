"""`export`: a proxy's configuration as a TOML file. It changes no server, so it needs no plan.

The file has the DBA's own rows, without default values. The same configuration always gives the same bytes.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import tomlkit

from proxydeck import storage
from proxydeck.actions.planning import guards
from proxydeck.actions.planning.layer_copy import ALL, cut_off, readable_modules
from proxydeck.actions.planning.plan import Context
from proxydeck.actions.records.journal import Journal
from proxydeck.actions.records.known_actions import known_actions
from proxydeck.actions.verbs.export.reader import FORMAT, read_export
from proxydeck.errors import InputError, Refused
from proxydeck.model import drift, layers, own_servers
from proxydeck.model.between_proxies import disagreements
from proxydeck.model.edits import SERVERS_TABLE
from proxydeck.model.frame import Cell, Record
from proxydeck.model.normalise import is_host_variable, is_text_variable, variable_value
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import COLUMNS, RULES, USERS, ColumnKind, defaults
from proxydeck.model.tables.secrets import has_token, is_secret_variable
from proxydeck.model.text import listing, number, plural, some
from proxydeck.observe.observer import Observer
from proxydeck.observe.tables import wanted_for
from proxydeck.rules import temporary_settings

# These have defaults, but a reviewer should not need to know them.
_ALWAYS = {
    SERVERS_TABLE: ("hostgroup_id", "port", "weight"),
    USERS: ("password", "default_hostgroup"),
    RULES: ("active",),
}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_PLAIN = re.compile(r"[\w .-]*", re.ASCII)
_LEFT_OUT = "{left_out = true}"
_HEADER = "A ProxySQL configuration. `proxydeck apply FILE` gives it to a proxy."
_WITH_SECRETS = "This file has PASSWORDS in it. `proxydeck export --no-secrets` leaves them out."
_WITHOUT_SECRETS = "Secrets are left out. A proxy keeps the ones that it has."
_OF_THE_HOST = "These belong to the host that was exported. They are never applied."


class Written(NamedTuple):
    message: str
    warnings: tuple[str, ...]


async def export_to(path: Path, observer: Observer, journal: Journal | None, *, with_secrets: bool) -> Written:
    """Write the memory layer of the first proxy that answers."""
    # Staged rows are in memory only while an action has its claim, so that is looked for before and after the reading.
    await _refuse_during_an_action(observer, journal, (await observer.read_proxies()).require_proxy())
    with observer.wanting(wanted_for(ALL)):
        snapshot = (await observer.read_proxies()).require_proxy()
    readable_modules(Context(snapshot), ALL)
    proxy = source = snapshot.answering[0]
    if with_secrets:
        link = observer.network.proxy(proxy.address)
        tables = {table for module in proxy.modules.values() for table in proxy.tables_of(module)}
        masked = (name for name in sorted(tables) if any(map(has_token, set().union(*proxy.table(name).rows))))
        source = proxy.with_tables({table: await link.query(f"SELECT * FROM {table}") for table in masked})
    await _refuse_during_an_action(observer, journal, snapshot)
    counts = _write(path, source, with_secrets=with_secrets)
    privacy = "It has passwords in it, and only you can read it." if with_secrets else "Secrets are left out."
    message = f"Wrote the configuration of {proxy.address} to {path}, with {listing(counts)}. {privacy}"
    return Written(message, tuple(_warnings(path, snapshot, proxy)))


def _write(path: Path, proxy: Proxy, *, with_secrets: bool) -> list[str]:
    """Returns what the file has, in words. With `with_secrets`, the proxy must have real secrets in place of tokens."""
    tables = {
        table: list(_own_rows(proxy, table))
        for module in proxy.modules.values()
        for table in proxy.tables_of(module)
        if not (module.prefix or proxy.why_not(table))
    }
    text = _as_toml(proxy, tables, with_secrets)
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not an ordinary file. Give the name of a file.")
        storage.write_whole(path, text, private=with_secrets)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Check the folder and its permissions.") from None
    counts = [
        plural(len({tuple(map(row.get, names)) for row in tables[table]}), noun)
        for table, names, noun in (
            ("mysql_servers", ("hostname", "port"), "server"),
            ("mysql_users", ("username",), "user"),
            ("mysql_query_rules", ("rule_id",), "rule"),
        )
    ]
    if filled := {catalog.module_of(table).name for table in proxy.discovered if tables.get(table)}:
        counts.append(f"and rows of {listing(sorted(filled))}")
    return counts


async def _refuse_during_an_action(observer: Observer, journal: Journal | None, snapshot: Snapshot) -> None:
    proxy = snapshot.answering[0].address
    entries, claims = await known_actions(observer.network, journal, [proxy])
    context = Context(snapshot.of_proxies([proxy]), entries=[e for e in entries if e.concerns(snapshot)], claims=claims)
    running = (guard for guard in guards.permission(context) if guard.name == "claimed")
    for guard in (*running, *guards.unfinished(context)):
        raise Refused(f"{guard.message} No file was written.")
    for entry in cut_off(context):
        raise Refused(f"{entry.reminder} Until then memory may have only a part of its edits. No file was written.")


def _warnings(path: Path, snapshot: Snapshot, proxy: Proxy) -> Iterator[str]:
    yield from (other.error for other in snapshot.proxies if other.error)
    yield from filter(None, [layers.not_covered(proxy)])
    if waiting := drift.not_loaded(proxy):
        yield f"The file has edits that are not loaded yet, in {listing(waiting)}. See `proxydeck diff`."
    if drained := list(dict.fromkeys(r.address for r in proxy.servers(Layer.MEMORY) if own_servers.is_drained(r))):
        yield f"Drained now: {some(drained)}. The file has the weight from before the drain."
    if differing := [name for name, module in proxy.modules.items() if disagreements(snapshot.answering, module)]:
        yield f"The other proxies differ from {proxy.address} in {listing(differing)}. See `proxydeck diff`."
    try:
        read_export(path)
    except InputError as error:
        yield f"`proxydeck apply` will refuse the file until this is corrected: {error}"


def _own_rows(proxy: Proxy, table: str) -> Iterable[Record]:
    if table == SERVERS_TABLE:
        rows = own_servers.without_copies(proxy.servers(Layer.MEMORY), own_servers.elected_groups(proxy))
        return (own_servers.without_marks(row).record() for row in rows)
    if catalog.kind_of(table) == USERS:
        return _joined_users(proxy.records(table))
    return (row for row in proxy.table(table).records() if table != RULES or not temporary_settings.is_temporary(row))


def _joined_users(rows: Sequence[Record]) -> Iterator[Record]:
    """SAVE FROM RUNTIME makes a frontend row and a backend row of each user. If they are alike, they become one.

    It also makes '' of a default_schema that was NULL.
    """
    by_name: dict[object, list[Record]] = {}
    for row in rows:
        by_name.setdefault(row["username"], []).append(row)
    for own in by_name.values():
        both = [{**row, "frontend": "1", "backend": "1"} for row in own]
        if len(own) == 2 and both[0] == both[1]:
            yield {name: None if (name, cell) == ("default_schema", "") else cell for name, cell in both[0].items()}
        else:
            yield from own


def _variables(proxy: Proxy) -> dict[str, str]:
    """Memory's variables, spelled as at runtime where they mean the same. A name that ProxySQL lacks is left out."""
    stored, running = proxy.variables(Layer.MEMORY), proxy.variables()
    values = {}
    for name, value in stored.items():
        if name in running:
            same = not is_secret_variable(name) and variable_value(value, name) == variable_value(running[name], name)
            values[name] = running[name] if same else value
    # A temporary value is in memory too if somebody has saved from runtime meanwhile.
    for edit in temporary_settings.left_on(proxy):
        name = temporary_settings.name_of(edit)
        if name and values.get(name) == temporary_settings.value_of(edit.after):
            values[name] = temporary_settings.value_of(edit.before)
    return values


def _as_toml(proxy: Proxy, tables: Mapping[str, Sequence[Record]], with_secrets: bool) -> str:
    """The lines are joined here, because a tomlkit document of a firewall's long list takes many seconds to build."""
    lines = [f"# {_HEADER}", f"# {_WITH_SECRETS if with_secrets else _WITHOUT_SECRETS}", f"format = {FORMAT}"]
    # An empty table is written too, because --prune leaves alone the tables that a file does not mention.
    lines += (f"{table} = []" for table, rows in tables.items() if not rows)
    for table, rows in tables.items():
        lines += _rows_as_toml(proxy, table, rows, with_secrets)
    shared, of_host = ["", "[variables]"], ["", f"[host_variables] # {_OF_THE_HOST}"]
    for name, text in sorted(_variables(proxy).items()):
        is_secret = is_secret_variable(name)
        value = _value(text, typed=not (is_text_variable(name) or is_secret))
        if is_host_variable(name):
            of_host.append(f"{_key(name)} = {value}")
        else:
            shared.append(f"{_key(name)} = {_LEFT_OUT if is_secret and not with_secrets else value}")
    return "\n".join([*lines, *shared, *of_host, ""])


def _rows_as_toml(proxy: Proxy, table: str, rows: Sequence[Record], with_secrets: bool) -> Iterator[str]:
    """The text of each row, in the order of their keys."""
    always = {*_ALWAYS.get(catalog.kind_of(table), ())}
    if table in catalog.KEYS:
        described, usual = COLUMNS[table], defaults(table)
    else:
        # The proxy that gets the file may have other defaults for such a table, so only NULL goes without saying.
        described, usual = proxy.discovered[table].columns, {}
        always |= {name for name, column in described.items() if column.default is not None}
    numbers = {name for name, column in described.items() if column.kind is ColumnKind.NUMBER}
    is_user = catalog.kind_of(table) == USERS

    def place(row: Record) -> list[tuple[int, str]]:
        return [(number(row[name]) if name in numbers else 0, row[name] or "") for name in proxy.key_of(table)]

    def line(name: str, cell: Cell) -> str:
        is_left_out = not with_secrets and (has_token(cell) or (is_user and name == "password"))
        return f"{_key(name)} = {_LEFT_OUT if is_left_out else _value(cell, typed=name in numbers)}"

    for row in sorted(rows, key=place):
        cells = (line(name, cell) for name, cell in row.items() if name in always or cell != usual.get(name))
        yield "\n".join(["", f"[[{table}]]", *cells])


@cache
def _key(name: str) -> str:
    return tomlkit.key(name).as_string()


def _value(text: Cell, *, typed: bool) -> str:
    if text is None:
        return "{null = true}"
    if typed and (text in ("true", "false") or _INTEGER.fullmatch(text)):
        return text
    if _PLAIN.fullmatch(text):
        return f'"{text}"'
    if not re.sub(r"[\n\r\t]", "", text).isprintable():
        # TOML cannot hold bytes that are not UTF-8, and a reviewer could not see the other characters.
        return f'{{hex = "{text.encode(errors="surrogateescape").hex()}"}}'
    # In single quotes a regular expression or JSON needs no escapes.
    is_literal = text.isprintable() and "'" not in text and ("\\" in text or '"' in text)
    return tomlkit.string(text, literal=is_literal).as_string()
