"""The forms with a field for each column of a row: of a rule, a user or a server.

They come before the plan, because a user's plan logs in to nodes, and so is not remade at every key.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from proxydeck.actions.planning.row_edits import rows_with
from proxydeck.actions.planning.rule_order import Place
from proxydeck.actions.planning.user_nodes import only_home
from proxydeck.actions.verbs.rule import AddRule, MoveRule, RemoveRule, SetRule
from proxydeck.actions.verbs.set import SetOnServer, own_words
from proxydeck.actions.verbs.user import AddUser, RemoveUser, SetUser
from proxydeck.errors import InputError
from proxydeck.model.edits import SERVERS_TABLE
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import columns
from proxydeck.model.tables.catalog import Layer
from proxydeck.model.tables.columns import RULES, USERS
from proxydeck.model.tables.secrets import HIDDEN, has_token, hide
from proxydeck.rules.routing import Rule
from proxydeck.tui.dialogs.form import SHOW_PLAN, Form
from proxydeck.tui.messages import Propose
from proxydeck.tui.widgets.controls import ChoiceField, TextField, TickBox

_HOW_TO_FILL = "Tab moves on, and Enter goes to the buttons."
_UNSHOWN = "Not shown: it has control characters"
_RULE_HELP = f"An empty field is NULL. {_HOW_TO_FILL}"
_MATCH_SHOWN = 40


def _field(name: str, text: str, meaning: str) -> TextField:
    """The brackets tell the hint from a value on a terminal that has no colour."""
    return TextField(name, text, hint=f"({(meaning if text.isprintable() else _UNSHOWN).rstrip('.')})")


class _RowFields:
    def __init__(self, proxy: Proxy, table: str, meanings: Mapping[str, str], row: Record) -> None:
        """`meanings` names the columns to show, of which those that the proxy lacks are left out."""
        self._table, self._row = table, row
        self._fields = {
            name: _field(name, hide(row.get(name) or ""), meaning)
            for name, meaning in meanings.items()
            if name in proxy.table(table).columns
        }
        self._at_first = {name: field.value for name, field in self._fields.items()}
        self.fields = list(self._fields.values())

    def edited(self) -> dict[str, str | None]:
        """The fields that were edited. An emptied one is NULL, if its column can be."""
        typed = {name: field.value for name, field in self._fields.items() if field.value != self._at_first[name]}
        for name, text in typed.items():
            if has_token(self._row.get(name)) and HIDDEN in text:
                raise InputError(f"{name} has a secret, which is shown as stars. Type the secret in their place.")
        known = columns.COLUMNS[self._table]
        return {name: text or (None if known[name].nullable else "") for name, text in typed.items()}

    def require_edited(self) -> dict[str, str | None]:
        if typed := self.edited():
            return typed
        raise InputError("No field has been changed. Change one, or cancel.")


def add_rule(proxy: Proxy, selected: Rule | None) -> Form:
    row = _RowFields(proxy, RULES, columns.RULE_MEANINGS, {**columns.defaults(RULES), "active": "1"})
    places = {"last": Place(), "first": Place(first=True)}
    if selected:
        places[f"before rule {selected.id}"] = Place(before=selected.id)
        places[f"after rule {selected.id}"] = Place(after=selected.id)
    place = ChoiceField("Place", list(places))

    def submit() -> Propose:
        return Propose.of("rule add", AddRule(row.require_edited(), places[place.value]))

    return Form("Add a rule", [_RULE_HELP], SHOW_PLAN, submit, [place, *row.fields])


def edit_rule(proxy: Proxy, rule: Rule) -> Form:
    stored = rows_with(proxy, RULES, {"rule_id": str(rule.id)})
    if not stored:
        raise InputError(f"Rule {rule.id} has been deleted from memory, and runs only until the rules are loaded.")
    row = _RowFields(proxy, RULES, columns.RULE_MEANINGS, stored[0])

    def submit() -> Propose:
        return Propose.of(f"rule set {rule.id}", SetRule(rule.id, row.require_edited()))

    return Form(f"Rule {rule.id}", [_RULE_HELP], SHOW_PLAN, submit, row.fields)


def toggle_rule(rule: Rule) -> Propose:
    intent = SetRule(rule.id, {"active": str(int(not rule.active))})
    return Propose.of(f"rule {'disable' if rule.active else 'enable'} {rule.id}", intent)


def move_rule(rule: Rule, rules: Sequence[Rule]) -> Propose:
    others = [other for other in rules if other.id != rule.id]
    if not others:
        raise InputError("This is the only rule, so it has no other place.")
    places = [*(Place(before=other.id) for other in others), Place(last=True)]
    names = [*(f"before rule {other.id}: {other.match[:_MATCH_SHOWN]}" for other in others), "last"]
    # It starts where the rule is now, so that Left moves it up and Right moves it down.
    place = ChoiceField("Place", names, sum(other.id < rule.id for other in others))
    return Propose(f"rule move {rule.id}", lambda: MoveRule(rule.id, places[place.index]), [place])


def remove_rule(rule: Rule) -> Propose:
    return Propose(f"rule remove {rule.id}", lambda: RemoveRule(rule.id))


def _stored_user(proxy: Proxy, name: str) -> Record:
    if rows := rows_with(proxy, USERS, {"username": name}):
        return rows[0]
    raise InputError(f"The user {name} is not in memory. {proxy.address} has it only at runtime or on disk.")


def _typed_password(field: TextField) -> str:
    if not field.value:
        raise InputError("Type the password.")
    return field.value


def add_user(proxy: Proxy) -> Form:
    name, password = TextField("username"), TextField("password", secret=True)
    home = None
    with suppress(InputError):
        home = str(only_home(proxy))
    row = _RowFields(proxy, USERS, columns.USER_MEANINGS, {**columns.defaults(USERS), "default_hostgroup": home})

    def submit() -> Propose:
        return Propose.of("user add", AddUser(name.value.strip(), _typed_password(password), row.edited()))

    text = f"The account must already exist on the nodes, where its login is tried first. {_HOW_TO_FILL}"
    return Form("Add a user", [text], SHOW_PLAN, submit, [name, password, *row.fields])


def edit_user(proxy: Proxy, name: str) -> Form:
    row = _RowFields(proxy, USERS, columns.USER_MEANINGS, _stored_user(proxy, name))

    def submit() -> Propose:
        return Propose.of("user set", SetUser(name, row.require_edited()))

    return Form(f"User {name}", [_HOW_TO_FILL], SHOW_PLAN, submit, row.fields)


def change_password(proxy: Proxy, name: str) -> Form:
    _stored_user(proxy, name)
    password = TextField("New password", secret=True)

    def submit() -> Propose:
        return Propose.of("user password", SetUser(name, password=_typed_password(password)))

    text = "Change it on the nodes first, where the new login is tried."
    return Form(f"Password of {name}", [text], SHOW_PLAN, submit, [password])


def remove_user(name: str) -> Propose:
    return Propose("user remove", lambda: RemoveUser(name))


def edit_server(proxy: Proxy, name: str) -> Form:
    """`name` is the row's in the Config view, such as "db1:3306 in 100"."""
    servers = proxy.servers(Layer.MEMORY)
    server = next((row for row in servers if name == f"{row.address} in {row.hostgroup}"), None)
    if server is None:
        raise InputError(f"{name} is not in memory, so it cannot be changed.")
    cells = {**server.record(), "comment": own_words(server.comment)}
    row = _RowFields(proxy, SERVERS_TABLE, columns.SERVER_MEANINGS, cells)
    only_here = TickBox(f"Only in hostgroup {server.hostgroup}")
    has_others = sum(other.address == server.address for other in servers) > 1

    def submit() -> Propose:
        intent = SetOnServer(str(server.address), row.require_edited(), server.hostgroup if only_here.value else None)
        return Propose.of("set", intent)

    text = "What you change is set in all of this server's rows, on every proxy."
    return Form(f"Server {server.address}", [text], SHOW_PLAN, submit, [*row.fields, *[only_here] * has_others])
