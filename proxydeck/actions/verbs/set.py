"""`set`: a field of a definition, a ProxySQL variable, a switch on a node such as read_only, or a server's column."""

import difflib
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import field, replace

from proxydeck.actions.intent import Intent
from proxydeck.actions.planning import row_edits
from proxydeck.actions.planning.draft import Draft, plan_change
from proxydeck.actions.planning.layer_copy import restart_notes
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.planning.row_edits import Typed
from proxydeck.actions.planning.user_nodes import with_siblings
from proxydeck.errors import InputError, Refused
from proxydeck.frozen import frozen
from proxydeck.model import variables
from proxydeck.model.address import Address
from proxydeck.model.config import ONLINE, SHUNNED, Definition, Server
from proxydeck.model.edits import SERVERS_TABLE, Change, Edit, Guard, edited, hostgroup_option, server_edits
from proxydeck.model.frame import Cell, Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog, columns
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import LARGEST, VARIABLES_TABLE
from proxydeck.model.tables.secrets import HIDDEN, is_secret_variable
from proxydeck.model.text import listing, number, some
from proxydeck.observe.readings import Reading
from proxydeck.observe.tables import LARGE_MODULES
from proxydeck.topology import operations_of

FIELDS = ("max_writers", "writer_is_also_reader", "max_transactions_behind", "active", "comment")
SETTABLE = tuple(columns.SERVER_MEANINGS)
_MARK = re.compile(r" ?\[proxydeck:[^\]]*\]")


@frozen
class Set(Intent):
    """Set one value. For a node's switch, `name` may also be written as NODE.read_only."""

    name: str
    value: str = field(repr=False)
    node: str | None = None
    # This is changed in the same LOAD as mysql-monitor_username, so that no check runs with the new name and the old
    # password.
    monitor_password: str | None = field(default=None, repr=False)

    @property
    def _key(self) -> str:
        return self.name.strip().lower()

    @property
    def wanted(self) -> Sequence[Reading]:
        return (LARGE_MODULES,) if "firewall" in self._key else ()

    def plan(self, context: Context) -> Plan:
        name, switches = self._key, context.snapshot.node_switches
        node, dot, _ = self.name.strip().rpartition(".")
        if "\0" in self.value:
            raise InputError("ProxySQL cuts text short at a NUL character. Remove it from the value.")
        if self.monitor_password is not None and name != catalog.MONITOR_USER:
            raise InputError(f"--monitor-password goes with {catalog.MONITOR_USER} only.")
        if dot and name.rpartition(".")[2] in switches:
            if self.node is not None:
                raise InputError("The node is named twice. Give either NODE.NAME or --node.")
            return _on_node(context, node, name.rpartition(".")[2], self.value)
        if self.node is not None:
            if name not in switches:
                advice = f"Choose from: {listing([*switches, *SETTABLE])}. `proxydeck reweight` sets a weight."
                raise InputError(f"{self.name!r} cannot be set on a node. {advice}")
            return _on_node(context, self.node, name, self.value)
        if name in switches:
            raise InputError(f"{name} belongs to a node. Say which with --node.")
        return plan_change(
            context, _on_definition(context, name, self.value) if name in FIELDS else self._on_variable(context)
        )

    def _on_variable(self, context: Context) -> Change:
        proxies = context.snapshot.answering
        # A few names have capitals, such as mysql-query_cache_size_MB.
        name = next((each for each in context.snapshot.proxy.variables() if each.lower() == self._key), self._key)
        for proxy in proxies:
            _require_variable(proxy, name, context.snapshot.node_switches)
        value = variables.checked(name, self.value, context.snapshot.proxy.variables()[name])
        values = {name: value}
        if self.monitor_password is not None:
            values[catalog.MONITOR_PASSWORD] = self.monitor_password
        edits = [edit for p in proxies for pair in values.items() for edit in variables.variable_edit(p, *pair)]
        shown = HIDDEN if is_secret_variable(name) else value
        change = Change(
            f"set {name} {shown}{' --monitor-password' * (len(values) > 1)}",
            edits=edits,
            reconcile=set(values),
            saves=[catalog.module_of(VARIABLES_TABLE, name)],
            already=f"{name} already has that value.",
        )
        if not edits and all(p.variables()[name] == p.variables(Layer.MEMORY)[name] for p in proxies):
            return change
        notes = [variables.NO_UNDO] * any(map(is_secret_variable, values))
        notes += restart_notes([edited(proxy, edits) for proxy in proxies], [catalog.module_of(VARIABLES_TABLE, name)])
        return replace(change, notes=notes)


def _require_variable(proxy: Proxy, name: str, switches: Sequence[str]) -> None:
    if reason := proxy.why_not(VARIABLES_TABLE, Layer.RUNTIME):
        raise Refused(f"The variables of {proxy.address} cannot be read: {reason}.")
    known = list(proxy.variables())
    if name in known:
        return
    names = [*FIELDS, *switches, *known]
    dashed = name.replace("_", "-")
    close = [each for each in names if each.replace("_", "-").endswith(dashed) and dashed][:3]
    close = close or difflib.get_close_matches(name, names, cutoff=0.7)
    advice = f"Choose from {listing(FIELDS)}, one of ProxySQL's variables, or with --node {listing(switches)}."
    raise InputError(
        f"{proxy.address} has nothing called {name!r}. {f'Did you mean {listing(close)}?' if close else advice}"
    )


def _on_node(context: Context, name: str, variable: str, text: str) -> Plan:
    on = variables.parse_switch(variable, text)
    value = "ON" if on else "OFF"
    cluster, member = context.snapshot.find(name, context.options.cluster)
    node, own = member.address, operations_of(context.snapshot, cluster).switch(member.address, variable, on=on)
    title, already = f"set {variable} {value} --node {node}", f"{node} already has {variable}={value}."
    draft = Draft(context, Change(title, cluster.definition.writer, node, already=already).including(own))
    draft.add_usual_steps()
    if own.hostgroups:
        draft.add_wait_until_unused(node)
    return draft.plan()


def _on_definition(context: Context, name: str, text: str) -> Change:
    value = _field_value(name, text)
    snapshot = context.snapshot
    cluster = snapshot.one_cluster(context.options.cluster)
    group, table = str(cluster.definition.writer), snapshot.topology_of(cluster).monitor.definitions_table
    if table not in catalog.DEFINITIONS or name not in snapshot.proxy.table(table).columns:
        raise InputError(f"{cluster.definition.name} ({snapshot.topology_of(cluster).name}) has no field {name}.")
    edits: list[Edit] = []
    guards: list[Guard] = []
    for proxy in snapshot.answering:
        row = next((row for row in proxy.records(table) if row["writer_hostgroup"] == group), None)
        own = snapshot.cluster_on(proxy, cluster.definition.writer)
        if row is None or own is None:
            raise Refused(f"{proxy.address} lacks this definition in memory or at runtime. See `proxydeck diff`.")
        if (row.get(name) or "") != value:
            edits.append(Edit.of(proxy.address, table, row, {**row, name: value}))
        if (name, value) == ("active", "0") and own.definition.active:
            edits += _freeze(proxy, own.definition)
            if not own.writers:
                guards.append(Guard("last-writer", "There is no writer now, and nothing would elect one."))
    return Change(
        f"set {name} {value} --cluster {group}",
        cluster.definition.writer,
        edits=edits,
        reconcile=_own_difference(snapshot, table, group, name),
        guards=guards,
        notes=list(_field_effects(name, value)) if edits else [],
        already=f"{name} is already {value!r}." if name == "comment" else f"{name} is already {value}.",
    )


def _field_value(name: str, text: str) -> str:
    if name == "comment":
        return text
    if name == "active":
        return str(int(variables.parse_switch(name, text)))
    return str(variables.parse_number(name, text, 0, 2 if name == "writer_is_also_reader" else LARGEST))


def _own_difference(snapshot: Snapshot, table: str, group: str, name: str) -> set[str]:
    """The definition's name, so that its unloaded edit may be loaded.

    The set is empty if another field has an unloaded edit too, which the guard must still refuse.
    """

    def rest(proxy: Proxy, layer: Layer) -> list[dict[str, str]]:
        rows = (row for row in proxy.records(table, layer) if row["writer_hostgroup"] == group)
        return [{column: cell or "" for column, cell in row.items() if column != name} for row in rows]

    alone = all(rest(proxy, Layer.MEMORY) == rest(proxy, Layer.RUNTIME) for proxy in snapshot.answering)
    return {group} if alone else set()


def _freeze(proxy: Proxy, definition: Definition) -> list[Edit]:
    """The edits that write the runtime roles to memory.

    With no monitor, runtime stays as memory has it after a LOAD. That is usually every node a writer, and no reader.
    """
    rows = (row for row in proxy.servers_in(definition.hostgroups) if not row.removed)
    # Outside the writer hostgroup SHUNNED is temporary: ProxySQL would have tried the node again by itself.
    kept = (r.at(r.hostgroup, ONLINE) if r.status == SHUNNED and r.hostgroup != definition.writer else r for r in rows)
    return server_edits(proxy.address, proxy.servers_in(definition.hostgroups, Layer.MEMORY), kept)


def _field_effects(name: str, value: str) -> Iterator[str]:
    if (name, value) == ("active", "0"):
        yield "The present roles are written to memory and stay as they are. A writer that fails is NOT replaced."
    if (name, value) == ("max_transactions_behind", "0"):
        yield "0 is not 'off': a read-only node goes offline as soon as anything waits in its queue."


def is_server_column(name: str, node: str | None) -> bool:
    """Whether `set NAME` is about a row of mysql_servers. Without a node, `comment` is the definition's."""
    word = name.strip().lower()
    return word in SETTABLE and (node is not None or word != "comment")


def own_words(comment: str) -> str:
    """A server's comment without proxydeck's marks."""
    return _MARK.sub("", comment)


@frozen
class SetOnServer(Intent):
    """Set a server's limits, TLS or comment in all of its rows of mysql_servers, or in those of one hostgroup."""

    node: str
    typed: Typed
    hostgroup: int | None = None

    def __post_init__(self) -> None:
        self._cells()

    def _cells(self) -> dict[str, Cell]:
        cells = columns.parse_cells(SERVERS_TABLE, self.typed)
        if not cells or not set(cells) <= set(SETTABLE):
            raise InputError(f"Choose what to set from: {listing(SETTABLE)}.")
        if _MARK.search(cells.get("comment") or ""):
            raise InputError("proxydeck keeps its own marks in a comment. Leave [proxydeck:...] out of it.")
        return cells

    def _address(self, snapshot: Snapshot) -> Address:
        row_edits.require_table(snapshot, SERVERS_TABLE, self._cells())
        known = sorted({row.address for proxy in snapshot.answering for row in proxy.servers(Layer.MEMORY)})
        found = [address for address in known if str(address) == self.node]
        found = found or [address for address in known if snapshot.is_called(address, self.node)]
        if len(found) > 1:
            raise InputError(f"{self.node!r} matches {listing(found)}. Give host:port.")
        if not found:
            hint = "" if snapshot.nodes else " A node's own name works only with a node login (--node-user)."
            raise InputError(f"No server is called {self.node!r}. The servers are: {some(known, 20) or 'none'}.{hint}")
        return found[0]

    def plan(self, context: Context) -> Plan:
        snapshot, cells = context.snapshot, self._cells()
        node = self._address(snapshot)
        edits, notes = list[Edit](), list[str]()
        clusters = set()
        for proxy in snapshot.answering:
            rows = self._rows(context, proxy, node)
            own = [edit for row in rows for edit in _edits_of(proxy, row, cells)]
            edits += own
            hostgroups = {each for row in rows for each in with_siblings(proxy, number(row["hostgroup_id"]))}
            clusters |= {definition.writer for definition in proxy.definitions() if definition.writer in hostgroups}
            running = [row for row in proxy.servers_in(self._scope(proxy, node) or hostgroups) if row.address == node]
            notes += _server_effects(proxy, running, _new_for(running, cells))
            if own and len(scope := self._scope(proxy, node)) > 1:
                notes.append(
                    f"This is set for hostgroups {listing(scope)}, as ProxySQL's monitor moves rows between them."
                )
        values = ", ".join(f"{name} {shlex.quote(cell or '')}" for name, cell in cells.items())
        change = Change(
            f"set {values} --node {node}{hostgroup_option(self.hostgroup)}",
            clusters.pop() if len(clusters) == 1 else None,
            edits=edits,
            reconcile=row_edits.meant_to_load(snapshot, SERVERS_TABLE, edits, node, cells),
            saves=[catalog.SERVERS],
            notes=notes,
            already=f"{node} already has {values}.",
        )
        return plan_change(context, change)

    def _scope(self, proxy: Proxy, node: Address) -> tuple[int, ...]:
        """The hostgroups that --hostgroup stands for. Empty if it was not given."""
        if self.hostgroup is None:
            return ()
        group = with_siblings(proxy, self.hostgroup)
        has_row = any(row.address == node for row in proxy.servers_in([self.hostgroup], Layer.MEMORY))
        # A monitor that elects writers copies one of a node's rows over the others. The read_only monitor, which has
        # two hostgroups, only moves them.
        return (self.hostgroup,) if has_row and len(group) <= 2 else group

    def _rows(self, context: Context, proxy: Proxy, node: Address) -> list[Record]:
        scope = self._scope(proxy, node)
        if not scope and context.options.cluster is not None:
            scope = with_siblings(proxy, context.snapshot.select(context.options.cluster)[0].definition.writer)
        rows = row_edits.rows_with(proxy, SERVERS_TABLE, {"hostname": node.host, "port": str(node.port)})
        found = [row for row in rows if not scope or number(row["hostgroup_id"]) in scope]
        if not found:
            homes = listing(row["hostgroup_id"] for row in rows)
            advice = f"It is in hostgroup {homes}." if rows else "Add it there, or name only the other proxies with -h."
            raise InputError(f"{proxy.address} has no row for {node}{f' in {listing(scope)}' * bool(scope)}. {advice}")
        return found


def _edits_of(proxy: Proxy, row: Record, cells: Record) -> Iterator[Edit]:
    """A new comment keeps proxydeck's marks."""
    if "comment" in cells:
        marks = [mark.strip() for mark in _MARK.findall(row.get("comment") or "")]
        cells = {**cells, "comment": " ".join(filter(None, [cells["comment"], *marks]))}
    return row_edits.change_rows(proxy, SERVERS_TABLE, [row], cells)


def _server_effects(proxy: Proxy, running: Sequence[Server], changed: Record) -> Iterator[str]:
    if limit := number(changed.get("max_connections")):
        used = max((proxy.pool_by_key[row.key].used for row in running if row.key in proxy.pool_by_key), default=0)
        over = f" {used} are in use on {proxy.address} now, so clients will WAIT." if used > limit else ""
        yield f"The limit is for each hostgroup of each proxy.{over}"
    if "use_ssl" in changed or "compression" in changed:
        yield "Only new connections get the new setting. Those in the pool stay as they are."
    if changed.get("use_ssl") == "1":
        yield "If the node ever offers no TLS, ProxySQL still connects to it without."
    if lag := number(changed.get("max_replication_lag")):
        yield f"If the node is a replica, ProxySQL shuns it while it is over {lag} s behind."


def _new_for(running: Sequence[Server], cells: Record) -> Record:
    return {name: cell for name, cell in cells.items() if any(row.record().get(name) != cell for row in running)}
