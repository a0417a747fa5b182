"""The forms that come before the plans of `set`, `add`, `remove` and `setup`.

Those plans log in to the hosts and with the passwords that were typed, so they are not remade at every key.
"""

from collections.abc import Callable

from textual.widget import Widget

from proxydeck.actions.verbs.add import Add
from proxydeck.actions.verbs.remove import Remove
from proxydeck.actions.verbs.reweight import parse_weight
from proxydeck.actions.verbs.set import FIELDS, SETTABLE, Set, SetOnServer, is_server_column
from proxydeck.actions.verbs.setup import Setup
from proxydeck.errors import InputError
from proxydeck.model.address import split_address
from proxydeck.model.cluster import Cluster
from proxydeck.model.tables.secrets import is_secret_variable
from proxydeck.model.text import listing
from proxydeck.tui.dialogs.form import SHOW_PLAN, Form
from proxydeck.tui.messages import Propose
from proxydeck.tui.state import State
from proxydeck.tui.widgets.controls import ChoiceField, TextField, TickBox


def _cluster_field(state: State, writer: str = "") -> tuple[Callable[[], Cluster | None], list[Widget]]:
    """A function that gives the chosen cluster, and the field for choosing it, if there are several."""
    clusters = state.snapshot.clusters
    if len(clusters) < 2:
        return lambda: state.cluster, []
    groups = [str(cluster.definition.writer) for cluster in clusters]
    writer = writer or (str(state.cluster.definition.writer) if state.cluster else "")
    names = [f"{group} {c.definition.comment}".rstrip() for group, c in zip(groups, clusters, strict=True)]
    field = ChoiceField("Cluster", names, groups.index(writer) if writer in groups else 0)
    return lambda: clusters[field.index], [field]


def set_form(state: State, name: str = "", value: str = "", writer: str = "") -> Form:
    secret = is_secret_variable(name)
    what = TextField("Name", name)
    to = TextField("Value", "" if secret or value in ("''", "NULL") else value, secret=secret)
    node = TextField("Node", width=30)
    cluster, cluster_fields = _cluster_field(state, writer)

    def submit() -> Propose:
        typed_name, typed_node = what.value.strip(), node.value.strip() or None
        if not typed_name:
            raise InputError("Give the name of what to set.")
        if to.control.password and not to.value:
            raise InputError("Type the new password.")
        if is_server_column(what.value, typed_node):
            if not typed_node:
                raise InputError(f"{typed_name} belongs to a server. Give the node.")
            return Propose.of("set", SetOnServer(typed_node, {typed_name: to.value}))
        is_field = typed_name.lower() in FIELDS
        return Propose.of("set", Set(what.value, to.value, typed_node), cluster() if is_field else None)

    def hide_secret(typed: str) -> None:
        # What was typed as a password stays hidden while the name is being corrected.
        to.control.password = is_secret_variable(typed.strip().lower()) or (to.control.password and bool(to.value))

    on_node = listing([*state.snapshot.node_switches, *SETTABLE])
    text = f"Name a mysql- or admin- variable, or one of {listing(FIELDS)}. With a node, name one of {on_node}."
    fields = [what, to, *([] if name else [node]), *cluster_fields]
    form = Form("Set", [text], SHOW_PLAN, submit, fields, typed_into=to if name else what)
    form.watch(what.control, "value", hide_secret, init=False)
    return form


def _weight(field: TextField) -> int | None:
    return parse_weight(field.value) if field.value.strip() else None


def add_form(state: State) -> Form:
    node, weight = TextField("Node", width=40), TextField("Weight", width=10)
    cluster, cluster_fields = _cluster_field(state)

    def submit() -> Propose:
        split_address(node.value)
        return Propose.of("add", Add(node.value.strip(), _weight(weight)), cluster())

    text = "Give a member of the cluster by host, host:port or node name. With no weight it ranks below the writer."
    return Form("Add", [text], SHOW_PLAN, submit, [node, weight, *cluster_fields])


def add_server_form(hostgroup: int | None) -> Form:
    server, group = TextField("Server"), TextField("Hostgroup", "" if hostgroup is None else str(hostgroup), width=10)
    weight = TextField("Weight", width=10)

    def submit() -> Propose:
        if not (group.value.isascii() and group.value.strip().isdigit() and len(group.value) < 10):
            raise InputError("Give the number of a hostgroup.")
        intent = Add(server.value.strip(), _weight(weight), int(group.value))
        return Propose.of(f"add {intent.node}", intent)

    text = "Give host or host:port. The weight may be left empty."
    return Form("Add a server", [text], SHOW_PLAN, submit, [server, group, weight])


def remove_form(state: State) -> Form:
    clusters = [state.cluster] if state.cluster else state.snapshot.clusters
    # The writer comes last.
    pairs = [(cluster, member) for cluster in clusters for member in reversed(cluster.members)]
    if not pairs:
        raise InputError("There is no node to remove.")
    node = ChoiceField("Node", [" ".join(filter(None, (str(m.address), m.name, f"({m.label})"))) for _, m in pairs])

    def submit() -> Propose:
        cluster, member = pairs[node.index]
        return Propose.of("remove", Remove(str(member.address)), cluster)

    return Form("Remove", ["The node is drained, then deleted from ProxySQL."], SHOW_PLAN, submit, [node])


def setup_form() -> Form:
    nodes, split = TextField("Node", width=50), TickBox("Add rules that send reads to the readers")
    no_driver_rule = TickBox("Leave out the rules for drivers and for sessions' state")
    monitor, monitor_password = TextField("Monitor user", width=30), TextField("Its password", width=30, secret=True)
    user, password = TextField("Application user", width=30), TextField("Its password", width=30, secret=True)
    numbers = {"writer": TextField("Writer hostgroup", width=10), "max_writers": TextField("max_writers", width=10)}

    def submit() -> Propose:
        if password.value and not user.value.strip():
            raise InputError("Give the application user that the password belongs to.")
        intent = Setup(
            tuple(nodes.value.replace(",", " ").split()),
            {key: field.value for key, field in numbers.items() if field.value.strip()},
            split.value,
            monitor.value.strip() or None,
            monitor_password.value or None,
            user.value.strip() or None,
            password.value or None,
            not no_driver_rule.value,
        )
        return Propose.of("setup", intent)

    fields = [nodes, monitor, monitor_password, user, password, *numbers.values(), split, no_driver_rule]
    text = "One node's host:port is enough, and the rest may stay empty. Nothing that exists is overwritten."
    return Form("Setup", [text], SHOW_PLAN, submit, fields)
