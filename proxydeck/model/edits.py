"""Changes to rows and to node variables, as data.

Every verb is expressed in these, so `undo` and `recover` work for all verbs.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import cache
from typing import NamedTuple

from proxydeck.errors import InputError, LinkError
from proxydeck.frozen import frozen
from proxydeck.model import drift, quoting
from proxydeck.model.address import Address, address_in
from proxydeck.model.config import ONLINE, Server
from proxydeck.model.drift import ColumnChange, Difference
from proxydeck.model.frame import Cell, Record, Row, Table
from proxydeck.model.node import GROUP_PRIMARY, SOURCE
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.tables.columns import COLUMNS, defaults
from proxydeck.model.tables.secrets import HIDDEN, has_token, hide

SERVERS_TABLE = "mysql_servers"


@frozen
class Statement:
    """A statement for one server. Only `shown` may be displayed or stored."""

    server: Address
    sql: str = field(repr=False)
    shown: str

    @classmethod
    def plain(cls, server: Address, sql: str) -> "Statement":
        return cls(server, sql, sql)


@frozen
class Edit:
    """A change to one row of a proxy's memory layer. `before` or `after` is None where the row does not exist."""

    proxy: Address
    table: str
    key: Record
    before: Record | None
    after: Record | None
    # The real values of the columns for which `after` holds a token. Never stored.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def of(
        cls,
        proxy: Address,
        table: str,
        before: Record | None,
        after: Record | None,
        secrets: Mapping[str, str] | None = None,
        key: Sequence[str] = (),
    ) -> "Edit":
        """`key` is needed for a table that `catalog` does not list. `Proxy.key_of` gives it."""
        row = after or before or {}
        return cls(proxy, table, {name: row[name] for name in key or catalog.KEYS[table]}, before, after, secrets or {})

    @property
    def module(self) -> Module:
        return catalog.module_of(self.table, self.key.get("variable_name") or "")

    @property
    def key_columns(self) -> tuple[str, ...]:
        return catalog.KEYS.get(self.table) or tuple(self.key)

    @property
    def changes(self) -> dict[str, Cell]:
        before = self.before or {}
        return {name: cell for name, cell in (self.after or {}).items() if name not in before or before[name] != cell}

    @property
    def loses_a_secret(self) -> bool:
        """Whether it deletes or overwrites a secret. The journal keeps none, so that cannot be taken back."""
        old = self.before or {}
        return any(has_token(old.get(name)) for name in (self.changes if self.after else old))

    def reversed(self) -> "Edit":
        return replace(self, before=self.after, after=self.before, secrets={})

    @property
    def row_id(self) -> tuple[object, ...]:
        """Identifies the row. It is equal for all edits of one row."""
        return self.proxy, self.table, *(self.key[column] for column in self.key_columns)

    def current(self, proxy: Proxy, layer: Layer = Layer.MEMORY) -> Record | None:
        table = proxy.table(self.table, layer)
        row = table.parse(_indexer(self.key_columns)).get(self.row_id[2:])
        return table.record(row) if row else None

    def matches(self, row: Record) -> bool:
        return all(row.get(name) == cell for name, cell in self.key.items())

    @property
    def is_due(self) -> str:
        """An SQL condition that is true while the cells that this edit changes still have their `before` values."""
        return self._is(self.before)

    @property
    def is_made(self) -> str:
        return self._is(self.after)

    def _is(self, row: Record | None) -> str:
        if row is None:
            return f"NOT {quoting.has_row(self.table, self.key, {})}"
        columns = self.changes if self.before and self.after else row
        # A password is known only by a token, which the proxy cannot compare.
        cells = {name: cell for name, cell in row.items() if name in columns and (not cell or hide(cell) == cell)}
        return quoting.has_row(self.table, self.key, cells)

    def statement(self) -> Statement:
        return Statement(self.proxy, self._sql(self.secrets), self._sql(dict.fromkeys(self.secrets, HIDDEN)))

    def difference(self) -> Difference:
        subject = drift.subject(self.table, tuple(self.key.values()))
        if self.table == SERVERS_TABLE:
            subject = f"{self.node} in {self.key['hostgroup_id']}"
        if self.before is None or self.after is None:
            comment = (self.after or self.before or {}).get("comment") if "rule_id" in self.key else None
            return Difference(self.table, "added" if self.after else "removed", subject, comment=comment)
        changes = tuple(ColumnChange(name, self.before.get(name), cell) for name, cell in self.changes.items())
        return Difference(self.table, "changed", subject, changes)

    @property
    def node(self) -> Address:
        return address_in(self.key)

    @property
    def about(self) -> Address | str:
        """A server's node, in whichever hostgroup the row is, or else the row's name."""
        return self.node if self.table == SERVERS_TABLE else self.difference().subject

    def _sql(self, secrets: Mapping[str, str]) -> str:
        if self.after is None:
            return f"DELETE FROM {self.table} WHERE {quoting.matching(self.key)}"
        values = {**self.changes, **secrets}
        if self.before is None:
            return quoting.insert(self.table, [values], "INSERT OR IGNORE")
        return quoting.update(self.table, values, self.key)


@cache
def _indexer(key: tuple[str, ...]) -> Callable[[Table], Mapping[tuple[object, ...], Row]]:
    """The function that indexes a table's rows by key.

    It is cached, because `Table.parse` keeps its result only for the same function object.
    """

    def index(table: Table) -> Mapping[tuple[object, ...], Row]:
        return dict(zip(table.cells(*key), table.rows, strict=True))

    return index


@frozen
class NodeEdit:
    """A change to a global variable of a node. Values are words such as ON or ALL_KILL."""

    node: Address
    variable: str
    before: str
    after: str

    @property
    def subject(self) -> str:
        return f"{self.variable} on {self.node}"

    def reversed(self) -> "NodeEdit":
        return replace(self, before=self.after, after=self.before)

    def statement(self) -> Statement:
        if self.variable == GROUP_PRIMARY:
            return Statement.plain(
                self.node, f"SELECT group_replication_set_as_primary{quoting.row([self.after.lower()])}"
            )
        assignment = f"{quoting.identifier(self.variable)}={quoting.identifier(self.after)}"
        return Statement.plain(self.node, f"SET GLOBAL {assignment}")

    def __str__(self) -> str:
        if self.variable == GROUP_PRIMARY:
            return f"the group's primary: {self.before.lower()} -> {self.after.lower()}"
        if self.variable == SOURCE:
            return f"{self.node}: replicates from {self.before or 'nobody'} -> {self.after or 'nobody'}"
        return f"{self.node}: {self.variable} {self.before} -> {self.after}"

    def affected(self, snapshot: Snapshot) -> list[Address]:
        """The nodes whose values it changes."""
        if self.variable != GROUP_PRIMARY:
            return [self.node]
        return [node for node, state in snapshot.nodes.items() if state.uuid == snapshot.nodes[self.node].uuid]


def with_node_edits(snapshot: Snapshot, edits: Iterable[NodeEdit]) -> Snapshot:
    """The snapshot with its nodes as those edits would leave them."""
    nodes = dict(snapshot.nodes)
    for edit in edits:
        own = (node for node in edit.affected(snapshot) if node in nodes and not nodes[node].error)
        nodes |= {node: nodes[node].with_values({edit.variable: edit.after}) for node in own}
    return replace(snapshot, frame=replace(snapshot.frame, nodes=tuple(state.frame for state in nodes.values())))


def node_edit(snapshot: Snapshot, node: Address, variable: str, value: str) -> list[NodeEdit]:
    """The edit that gives a node's variable that value. The list is empty if it already has the value."""
    state = snapshot.nodes.get(node)
    if state is None:
        raise InputError(f"This sets {variable} on {node} itself, which takes a node login. Give --node-user.")
    if state.error:
        raise LinkError(state.error)
    if variable not in state.values:
        kinds = {"pxc": "Percona XtraDB Cluster", "group": "a member of a single-primary group"}
        raise InputError(
            f"{node} has no variable {variable}. Only {kinds.get(variable.split('_')[0], 'a Galera node')} does."
        )
    before = state.values[variable].upper()
    return [] if before == value else [NodeEdit(node, variable, before, value)]


def server_edits(proxy: Address, before: Iterable[Server], after: Iterable[Server]) -> list[Edit]:
    """The edits that turn one set of rows into another."""
    old, new = ({row.key: row.record() for row in rows} for rows in (before, after))
    keys = (key for key in sorted({*old, *new}) if old.get(key) != new.get(key))
    return [Edit.of(proxy, SERVERS_TABLE, old.get(key), new.get(key)) for key in keys]


def joined(first: Iterable[Edit], second: Iterable[Edit]) -> list[Edit]:
    """One edit for each row, from its state before the first edits to its state after the second."""
    rows: dict[object, Edit] = {}
    for edit in (*first, *second):
        rows[edit.row_id] = replace(rows.get(edit.row_id, edit), after=edit.after)
    return list(rows.values())


def back_to_runtime(proxy: Proxy, table: str, prefix: str = "") -> Iterator[Edit]:
    """The edits that would make a table in memory what it is at runtime."""
    layers = (Layer.MEMORY, Layer.RUNTIME)
    memory, runtime = (proxy.rows_by_key(table, layer, prefix, as_loaded=False) for layer in layers)
    loaded, running = (proxy.rows_by_key(table, layer, prefix, as_loaded=True) for layer in layers)
    stored = proxy.table(table).columns
    for key in dict.fromkeys([*loaded, *running]):
        # Runtime may have columns that memory lacks.
        now, row = (r and {c: r[c] for c in stored if c in r} for r in (running.get(key), runtime.get(key)))
        if loaded.get(key) != now:
            yield Edit.of(proxy.address, table, memory.get(key), row, key=proxy.key_of(table))


def servers_as_running(proxy: Proxy) -> Iterator[Edit]:
    """The edits that would undo every unloaded change to mysql_servers in memory."""
    groups = {hostgroup: group for group in drift.monitored_groups(proxy) for hostgroup in group}
    elected = {definition.writer for definition in proxy.elections() if definition.active}
    for difference in drift.compare(proxy, catalog.SERVERS, Layer.MEMORY, Layer.RUNTIME):
        if difference.hostgroup is None:
            continue
        group = groups.get(difference.hostgroup, (difference.hostgroup,))
        stored, live = (
            [row for row in proxy.servers_in(group, layer) if row.address == difference.node]
            for layer in (Layer.MEMORY, Layer.RUNTIME)
        )
        running = {row.hostgroup: row for row in live if not row.removed}
        # An election finds the place of a node that memory lacks. Any other row would take writes as it is loaded.
        homes = [row.hostgroup for row in stored] or (group[:1] if group[0] in elected else list(running))
        rows = []
        for home in homes if running else ():
            row = next(iter(running.values()))
            if group[0] not in elected:
                row = running.get(home, row)
            rows.append(row.at(home, row.status if row.soft and group[0] not in elected else ONLINE))
        yield from server_edits(proxy.address, stored, rows)


def edited(proxy: Proxy, edits: Iterable[Edit]) -> Proxy:
    """The proxy as it would be with its own edits made in memory."""
    tables = dict(proxy.frame.tables)
    own = [edit for edit in edits if edit.proxy == proxy.address and edit.table in tables]
    for name, key in {edit.table: edit.key_columns for edit in own}.items():
        columns, rows = tables[name].columns, dict(tables[name].parse(_indexer(key)))
        unset = defaults(name) if name in COLUMNS else {}
        for edit in (edit for edit in own if edit.table == name):
            rows.pop(edit.row_id[2:], None)
            if edit.after:
                rows[edit.row_id[2:]] = tuple(edit.after.get(column, unset.get(column)) for column in columns)
        tables[name] = Table(columns, tuple(rows.values()))
    return proxy.with_tables(tables)


def on_all(proxies: Sequence[Address], sql: str) -> list[Statement]:
    return [Statement.plain(address, sql) for address in proxies]


class Guard(NamedTuple):
    """A guard that objects."""

    name: str
    message: str
    # What the operator can do about it. Each is a sentence that also states the cost.
    choices: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}: {self.message}"


@frozen
class SiteCommand:
    """A shell command of the operator's. It may contain a password, so it is never shown or stored."""

    text: str = field(repr=False)
    timeout: float


@frozen
class Change:
    """The edits that a verb wants made, with its own guards and notes. `actions/planning/draft.py` makes the plan."""

    title: str = ""
    # The writer hostgroup of the cluster concerned.
    cluster: int | None = None
    # The node that the action is about.
    node: Address | None = None
    edits: Sequence[Edit] = ()
    node_edits: Sequence[NodeEdit] = ()
    # If there is one, it changes the nodes in proxydeck's place, and `node_edits` are what is expected of it.
    command: SiteCommand | None = None
    # Other people's unloaded edits. They are made in memory after the LOAD, so that they stay unloaded.
    unloaded: Sequence[Edit] = ()
    # Those of `edits` that would fail a request which began before the others. They are loaded once it has ended.
    later: Collection[Edit] = ()
    # Nodes whose own word counts, whatever the monitor's last check says. They have just failed as the writer, or
    # taken part in a handover.
    failed: Collection[Address] = ()
    # Modules whose unloaded edits are meant to be loaded, so the unloaded-edits guard lets them pass.
    modules_to_load: Collection[Module] = ()
    # Nodes, or the names of other rows, whose memory is known to differ from runtime and is meant to be loaded.
    reconcile: Collection[object] = ()
    # The modules that --save saves even when nothing is loaded. By default, the servers.
    saves: Collection[Module] = ()
    # Whether to load the servers even with no edit, if runtime does not have the roles that ProxySQL should elect.
    corrects_runtime: bool = False
    # Whether to load the servers even if that changes nothing at runtime.
    reloads: bool = False
    # The hostgroups in which `node` is to get no traffic, or to get it again.
    hostgroups: Sequence[int] = ()
    guards: Sequence[Guard] = ()
    notes: Sequence[str] = ()
    # What to say when there is nothing to do.
    already: str = "Nothing to change."

    def including(self, *parts: "Change") -> "Change":
        """This change, with what a topology's operations have given for it."""
        every = (self, *parts)
        return replace(
            self,
            edits=[edit for part in every for edit in part.edits],
            node_edits=list(dict.fromkeys(edit for part in every for edit in part.node_edits)),
            corrects_runtime=any(part.corrects_runtime for part in every),
            hostgroups=[hostgroup for part in every for hostgroup in part.hostgroups],
            guards=[guard for part in every for guard in part.guards],
            notes=[note for part in every for note in part.notes],
        )


def hostgroup_option(hostgroup: int | None) -> str:
    """The end of a title."""
    return "" if hostgroup is None else f" --hostgroup {hostgroup}"
