"""`set`: a field of a definition, a ProxySQL variable, or a switch on a node such as read_only."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from proxydeck.actions.intent import Intent
from proxydeck.actions.planning.draft import Draft, plan_change
from proxydeck.actions.planning.layer_copy import restart_notes
from proxydeck.actions.planning.plan import Context, Plan
from proxydeck.actions.verbs.set_server import SETTABLE
from proxydeck.errors import InputError, Refused
from proxydeck.model import variables
from proxydeck.model.change import Change, Guard
from proxydeck.model.config import ONLINE, SHUNNED, Definition
from proxydeck.model.edits import Edit, edited, server_edits
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import LARGEST
from proxydeck.model.tables.names import VARIABLES_TABLE
from proxydeck.model.tables.secrets import HIDDEN, is_secret_variable
from proxydeck.model.text import listing
from proxydeck.observe.readings import Reading
from proxydeck.observe.tables import LARGE_MODULES
from proxydeck.topology import operations_of

FIELDS = ("max_writers", "writer_is_also_reader", "max_transactions_behind", "active", "comment")


@dataclass(frozen=True)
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

    def _values(self, value: str) -> dict[str, str]:
        password = {} if self.monitor_password is None else {catalog.MONITOR_PASSWORD: self.monitor_password}
        return {self._key: value, **password}

    def _on_variable(self, context: Context) -> Change:
        proxies = context.snapshot.answering
        # A few names have capitals, such as mysql-query_cache_size_MB.
        name = next((each for each in context.snapshot.proxy.variables() if each.lower() == self._key), self._key)
        for proxy in proxies:
            _require_variable(proxy, name, context.snapshot.node_switches)
        value = variables.checked(name, self.value, context.snapshot.proxy.variables()[name])
        values = {name if key == self._key else key: each for key, each in self._values(value).items()}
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
    if name == "max_writers" and int(value) > 1:
        yield "Transactions that change the same row on two writers conflict, and one of them fails at COMMIT."
    if (name, value) == ("max_transactions_behind", "0"):
        yield "0 is not 'off': a read-only node goes offline as soon as anything waits in its queue."
