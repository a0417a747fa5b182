"""Differences between disk, memory and runtime, leaving out those that ProxySQL makes by design."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.config import ONLINE, SHUNNED, Kind, Server, read_servers
from proxydeck.model.frame import Cell, Record, Table
from proxydeck.model.monitor import Monitor
from proxydeck.model.normalise import PrimaryKey, canonical, keyed, needs_restart, variable_value
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.tables.secrets import hide
from proxydeck.model.text import number

PGSQL_SERVERS = "pgsql_servers"
_LONG_VALUE, _CONTEXT = 200, 15


class ColumnChange(NamedTuple):
    column: str
    old: Cell
    new: Cell


class Difference(NamedTuple):
    """What copying one layer over another would do to one row."""

    table: str
    # added, removed or changed
    kind: str
    subject: str
    changes: tuple[ColumnChange, ...] = ()
    node: Address | None = None
    hostgroup: int | None = None
    # What a rule that is added or removed is for, since its id says nothing.
    comment: Cell = None

    @property
    def detail(self) -> str:
        """What differs, as text. It is safe to show, because secrets are replaced by stars."""
        if self.kind != "changed":
            return f"{self.kind} ({hide(self.comment)})" if self.comment else self.kind
        return ", ".join(map(_in_words, self.changes))

    def __str__(self) -> str:
        return f"{self.table} {self.subject}: {self.detail}"


def _in_words(change: ColumnChange) -> str:
    """Two long values are shown without the start and the end that they share."""
    label = "" if change.column == "variable_value" else f"{change.column} "
    old, new = hide(_shown(change.old)), hide(_shown(change.new))
    if min(len(old), len(new)) < _LONG_VALUE:
        return f"{label}{old} -> {new}"
    start = _shared(old, new)
    end = _shared(old[start:][::-1], new[start:][::-1])
    parts = (text[max(0, start - _CONTEXT) : len(text) - end + _CONTEXT] for text in (old, new))
    return label + " -> ".join(f"...{part}..." for part in parts)


def _shared(one: str, other: str) -> int:
    return sum(takewhile(bool, map(eq, one, other)))


def compare(proxy: Proxy, module: Module, source: Layer, target: Layer) -> tuple[Difference, ...]:
    """What copying `source` over `target` would change. Tables that either layer lacks are skipped.

    A LOAD to runtime does not change the variables of `awaiting_restart`.
    """
    runtime = Layer.RUNTIME in (source, target)
    found: list[Difference] = []
    for name in proxy.tables_of(module):
        if proxy.why_not(name, source) or proxy.why_not(name, target):
            continue
        new, old = proxy.table(name, source), proxy.table(name, target)
        if name == "mysql_servers":
            found += _compare_servers(new, old, _monitored(proxy) if runtime else None, source is Layer.RUNTIME)
        elif name == PGSQL_SERVERS and runtime:
            groups = tuple(_Group(pair, proxy.monitors[Kind.REPLICATION]) for pair in pgsql_pairs(proxy))
            servers = _compare_servers(new, old, groups, source is Layer.RUNTIME)
            found += (difference._replace(table=name, node=None, hostgroup=None) for difference in servers)
        elif new is not old and (new.rows or old.rows):
            found += _compare_rows(name, new, old, module.prefix, runtime, proxy.key_of(name))
    if module.prefix and target is Layer.RUNTIME:
        values = proxy.variables(source)
        return tuple(each for each in found if not needs_restart(each.subject, values[each.subject]))
    return tuple(found)


def awaiting_restart(proxy: Proxy, layer: Layer = Layer.MEMORY) -> dict[str, str]:
    """The variables to which a layer gives a new value that ProxySQL takes only when it starts."""
    running = proxy.variables()
    return {
        name: value
        for name, value in proxy.variables(layer).items()
        if running.get(name, value) != value
        and needs_restart(name, value)
        and variable_value(value, name) != variable_value(running[name], name)
    }


def modules_of(proxies: Iterable[Proxy]) -> dict[str, Module]:
    """The modules that any of the proxies has, by name."""
    return {**catalog.MODULES, **{name: module for proxy in proxies for name, module in proxy.modules.items()}}


def not_loaded(proxy: Proxy) -> list[str]:
    """Names of the modules with edits that are not loaded yet."""
    return [name for name, module in proxy.modules.items() if compare(proxy, module, Layer.MEMORY, Layer.RUNTIME)]


def unsaved(proxy: Proxy) -> list[str]:
    """Names of the modules that differ between memory and disk, so that a restart would change them."""
    return [name for name, module in proxy.modules.items() if compare(proxy, module, Layer.MEMORY, Layer.DISK)]


def monitored_groups(proxy: Proxy) -> tuple[tuple[int, ...], ...]:
    """Each set of hostgroups between which some monitor moves servers at runtime, writer first."""
    return tuple(
        tuple(number(row[column]) for column in catalog.HOSTGROUP_COLUMNS if column in row)
        for table in catalog.DEFINITIONS
        for row in proxy.records(table, Layer.RUNTIME)
        if row.get("active") != "0"
    )


class _Group(NamedTuple):
    hostgroups: tuple[int, ...]
    monitor: Monitor


def _monitored(proxy: Proxy) -> tuple[_Group, ...]:
    groups = (_Group(each.hostgroups, proxy.monitors[each.kind]) for each in proxy.definitions() if each.active)
    return tuple(group for group in groups if group.monitor.moves_rows)


def pgsql_pairs(proxy: Proxy, layer: Layer = Layer.RUNTIME) -> list[tuple[int, int]]:
    """Each writer and reader hostgroup between which the monitor moves PostgreSQL servers."""
    rows = proxy.records("pgsql_replication_hostgroups", layer)
    return [(number(row.get("writer_hostgroup")), number(row.get("reader_hostgroup"))) for row in rows]


def compare_rows(new: Iterable[Server], old: Iterable[Server]) -> tuple[Difference, ...]:
    """Compare server rows one by one. Moves that the monitor made count as differences too."""
    after, before = ({row.key: row for row in rows} for rows in (new, old))
    found = (_server_difference(after.get(key), before.get(key)) for key in sorted({*after, *before}))
    return tuple(filter(None, found))


@lru_cache(maxsize=128)
def _compare_rows(
    name: str, new: Table, old: Table, prefix: str, runtime: bool, columns: tuple[str, ...]
) -> tuple[Difference, ...]:
    common = set(new.rows).intersection(old.rows) if new.columns == old.columns else set()
    if len(common) == len(new.rows) == len(old.rows):
        return ()
    # The meaning of a variable can depend on another. Any other row stands alone, so the equal ones need no work.
    if not prefix:
        new, old = (Table(each.columns, tuple(row for row in each.rows if row not in common)) for each in (new, old))
    after, before = (
        keyed(name, t, prefix, True, columns) if runtime else canonical(name, t, prefix, columns) for t in (new, old)
    )
    # A variable is shown as it is written, not in the form in which it is compared.
    shown = [keyed(name, table, prefix, False) for table in (new, old)] if prefix else [after, before]
    found = []
    # A copy adds or overwrites variables, and never removes one.
    for key in after if prefix else dict.fromkeys([*after, *before]):
        if key not in before or key not in after:
            found.append(Difference(name, "added" if key in after else "removed", subject(name, key)))
        elif after[key] != before[key] and (changes := _changes(shown[0][key], shown[1][key])):
            found.append(Difference(name, "changed", subject(name, key), changes))
    # A user is two rows at runtime, and would be reported twice.
    return tuple(dict.fromkeys(found))


@lru_cache(maxsize=16)
def _compare_servers(
    new: Table, old: Table, groups: tuple[_Group, ...] | None, from_runtime: bool
) -> tuple[Difference, ...]:
    if groups is None:
        return compare_rows(new.parse(read_servers), old.parse(read_servers))
    group_of = {hostgroup: group for group in groups for hostgroup in group.hostgroups}
    after, before = _by_node(new, group_of), _by_node(old, group_of)
    runtime, configured = (after, before) if from_runtime else (before, after)
    found = []
    for key in sorted({*after, *before}):
        for live, stored in _pairs(key[0], group_of.get(key[0]), runtime.get(key, []), configured.get(key, [])):
            found.append(_server_difference(live, stored) if from_runtime else _server_difference(stored, live))
    return tuple(dict.fromkeys(filter(None, found)))


def _by_node(table: Table, group_of: Mapping[int, _Group]) -> dict[tuple[int, Address], list[Server]]:
    """Group the rows by node, with the leading row first. Statuses that the monitor sets are reset to ONLINE."""

    def place(row: Server) -> int:
        return group_of[row.hostgroup].hostgroups.index(row.hostgroup) if row.hostgroup in group_of else 0

    nodes: dict[tuple[int, Address], list[Server]] = {}
    for row in sorted((row for row in table.parse(read_servers) if not row.removed), key=place):
        group = group_of.get(row.hostgroup)
        is_monitors = (group and group.monitor.rebuilds_rows) or row.status.upper().startswith(SHUNNED)
        home = group.hostgroups[0] if group else row.hostgroup
        status = ONLINE if is_monitors else row.status.upper()
        nodes.setdefault((home, row.address), []).append(row.at(row.hostgroup, status))
    return nodes


def _pairs(
    home: int, group: _Group | None, live: list[Server], stored: list[Server]
) -> list[tuple[Server | None, Server | None]]:
    """Each runtime row of a node that must agree with memory, and the configured row that it is compared with."""
    if group and live and not stored and group.monitor.discovers(live[0].address):
        return []
    if group is None or group.monitor.rebuilds_rows or not (live and stored):
        return [_counterparts(home, live, stored)]
    return [_with_source(row, stored, group.monitor) for row in live]


def _with_source(row: Server, stored: list[Server], monitor: Monitor) -> tuple[Server, Server]:
    """A monitor that moves a node copies one of its rows, which may be that of another hostgroup."""
    own = next((other for other in stored if other.hostgroup == row.hostgroup), None)
    # The read_only monitor copies a row only into a hostgroup in which the node has none.
    is_exact = own is not None and (monitor.kind is Kind.REPLICATION or own.status != row.status)
    copies = (other for other in stored if other.at(row.hostgroup, other.status) == row and not is_exact)
    source = next(copies, own or stored[0])
    return row.at(source.hostgroup, row.status), source


def _counterparts(writer: int, live: list[Server], stored: list[Server]) -> tuple[Server | None, Server | None]:
    """The runtime row that stands for a node, and the configured row that it should be a copy of."""
    if not live or not stored:
        return (live[0].at(writer, live[0].status) if live else None), (stored[0] if stored else None)
    row = live[0]
    # Outside the writer hostgroup, the runtime row may be the monitor's copy of any one of the node's rows.
    sources = stored[:1] if row.hostgroup == writer else stored
    source = next((other for other in sources if other.at(row.hostgroup, other.status) == row), stored[0])
    return row.at(source.hostgroup, row.status), source


def _server_difference(new: Server | None, old: Server | None) -> Difference | None:
    row = new or old
    if row is None or new == old:
        return None
    changes = _changes(new.record(), old.record()) if new and old else ()
    if new and old and not changes:
        return None
    kind = "changed" if changes else "added" if new else "removed"
    return Difference("mysql_servers", kind, f"{row.address} in {row.hostgroup}", changes, row.address, row.hostgroup)


def _changes(new: Record, old: Record) -> tuple[ColumnChange, ...]:
    return tuple(
        ColumnChange(name, old[name], value) for name, value in new.items() if name in old and old[name] != value
    )


def subject(table: str, key: PrimaryKey) -> str:
    if table == PGSQL_SERVERS and len(key) == len(catalog.KEYS["mysql_servers"]):
        return f"{Address(key[1] or '', number(key[2]))} in {key[0]}"
    parts = key[:1] if catalog.kind_of(table) == "mysql_users" else key
    return "/".join(part or "" for part in parts)


def _shown(cell: Cell) -> str:
    if cell is None:
        return "NULL"
    return cell if cell and " " not in cell else f"'{cell}'"
