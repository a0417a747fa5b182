"""The forms that come before the plans of `set`, `add`, `remove` and `setup`.

Those plans log in to the hosts and with the passwords that were typed, so they are not remade at every key.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from proxydeck.actions.plan import Intent
from proxydeck.actions.verbs.add import Add
from proxydeck.actions.verbs.remove import Remove
from proxydeck.actions.verbs.reweight import parse_weight
from proxydeck.actions.verbs.set import FIELDS, NODE_VARIABLES, Set
from proxydeck.actions.verbs.setup import Setup
from proxydeck.errors import InputError
from proxydeck.model.address import split_address
from proxydeck.model.cluster import Cluster
from proxydeck.model.secrets import is_secret_variable
from proxydeck.model.text import listing

from ..widgets.fields import Checkbox, Choice, Control, Input
from .question import Question

if TYPE_CHECKING:
    from ..app import App

_Request = tuple[Intent, Cluster | None]


class _Before(Question):
    def __init__(
        self, app: "App", verb: str, text: str, fields: Sequence[Control], request: Callable[[], _Request]
    ) -> None:
        def answer() -> None:
            intent, cluster = request()
            app.propose(intent, title=verb, cluster=cluster)

        super().__init__(app, verb.capitalize(), [text], "Show the plan", answer, fields)
        # Labels of one length, so that the fields line up.
        widest = max(len(field.label) for field in fields if not isinstance(field, Checkbox))
        for field in fields:
            field.label = field.label if isinstance(field, Checkbox) else field.label.ljust(widest)
        self.on_edit: Callable[[], None] = lambda: None
        self.typed_into = next((field for field in fields if isinstance(field, Input)), None)

    def edited(self, control: Control) -> None:
        self.on_edit()

    def field_for_typing(self) -> Input | None:
        return self.typed_into


def _cluster(app: "App", writer: str = "") -> tuple[Callable[[], Cluster | None], list[Control]]:
    """With several clusters, a field to choose one."""
    clusters = app.snapshot.clusters
    groups = [str(cluster.definition.writer) for cluster in clusters]
    writer = writer or (str(app.cluster.definition.writer) if app.cluster else "")
    names = [f"{group} {c.definition.comment}".rstrip() for group, c in zip(groups, clusters, strict=True)]
    choice = Choice("Cluster", names, groups.index(writer) if writer in groups else 0)
    return lambda: clusters[choice.index] if clusters else None, [choice] if len(clusters) > 1 else []


def set_form(app: "App", name: str = "", value: str = "", writer: str = "") -> Question:
    secret = is_secret_variable(name)
    what, to = Input("Name", name, 56), Input("Value", "" if secret or value in ("''", "NULL") else value, 56, secret)
    node = Input("Node", width=30)
    cluster, choice = _cluster(app, writer)

    def request() -> _Request:
        if not what.value.strip():
            raise InputError("Give the name of what to set.")
        if to.secret and not to.value:
            raise InputError("Type the new password.")
        own = cluster() if what.value.strip().lower() in FIELDS else None
        return Set(what.value, to.value, node.value.strip() or None), own

    def hide_secret() -> None:
        # What was typed as a password stays hidden while the name is being corrected.
        to.secret = is_secret_variable(what.value.strip().lower()) or (to.secret and bool(to.value))

    text = f"A mysql- or admin- variable; {listing(FIELDS)}; or with a node, {' or '.join(NODE_VARIABLES)}."
    form = _Before(app, "set", text, [what, to, *([] if name else [node]), *choice], request)
    form.on_edit, form.typed_into = hide_secret, to if name else what
    return form


def add_form(app: "App") -> Question:
    node, weight = Input("Node", width=40), Input("Weight", width=9)
    cluster, choice = _cluster(app)

    def request() -> _Request:
        split_address(node.value)
        return Add(node.value.strip(), parse_weight(weight.value) if weight.value.strip() else None), cluster()

    text = "A member of the Galera cluster, as host, host:port or wsrep name. With no weight it ranks below the writer."
    return _Before(app, "add", text, [node, weight, *choice], request)


def remove_form(app: "App") -> Question:
    clusters = [app.cluster] if app.cluster else app.snapshot.clusters
    # The writer comes last.
    pairs = [(cluster, member) for cluster in clusters for member in reversed(cluster.members)]
    if not pairs:
        raise InputError("There is no node to remove.")
    node = Choice("Node", [" ".join(filter(None, (str(m.address), m.name, f"({m.label})"))) for _, m in pairs])

    def request() -> _Request:
        cluster, member = pairs[node.index]
        return Remove(str(member.address)), cluster

    return _Before(app, "remove", "The node is drained, then deleted from ProxySQL.", [node], request)


def setup_form(app: "App") -> Question:
    nodes, split = Input("Node", width=50), Checkbox("Add rules that send reads to the readers")
    no_driver_rule = Checkbox("Leave out the rule that stops drivers from pinning sessions")
    monitor, monitor_password = Input("Monitor user"), Input("Its password", secret=True)
    user, password = Input("Application user"), Input("Its password", secret=True)
    numbers = {"writer": Input("Writer hostgroup", width=9), "max_writers": Input("max_writers", width=9)}

    def request() -> _Request:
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
        return intent, None

    fields = [nodes, monitor, monitor_password, user, password, *numbers.values(), split, no_driver_rule]
    text = "One node's host:port is enough, and the rest may stay empty. Nothing that exists is overwritten."
    return _Before(app, "setup", text, fields, request)
