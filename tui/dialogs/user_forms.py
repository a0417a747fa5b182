"""The dialogs before the plans of `user`. Those plans log in to nodes, so they are not remade at every key."""

from contextlib import suppress

from proxydeck.actions.planning.row_edits import rows_with
from proxydeck.actions.planning.user_nodes import only_home
from proxydeck.actions.verbs.user import AddUser, RemoveUser, SetUser
from proxydeck.errors import InputError
from proxydeck.model.frame import Record
from proxydeck.model.proxy import Proxy
from proxydeck.model.tables import columns
from proxydeck.model.tables.names import USERS
from proxydeck.tui.dialogs.form import SHOW_PLAN, Form
from proxydeck.tui.dialogs.row_fields import HOW_TO_FILL, RowFields
from proxydeck.tui.messages import Propose
from proxydeck.tui.widgets.controls import TextField


def _stored(proxy: Proxy, name: str) -> Record:
    if rows := rows_with(proxy, USERS, {"username": name}):
        return rows[0]
    raise InputError(f"The user {name} is not in memory. {proxy.address} has it only at runtime or on disk.")


def _typed_password(field: TextField) -> str:
    if not field.value:
        raise InputError("Type the password.")
    return field.value


def add_form(proxy: Proxy) -> Form:
    name, password = TextField("username"), TextField("password", secret=True)
    home = None
    with suppress(InputError):
        home = str(only_home(proxy))
    row = RowFields(proxy, USERS, columns.USER_MEANINGS, {**columns.defaults(USERS), "default_hostgroup": home})

    def submit() -> Propose:
        return Propose.of("user add", AddUser(name.value.strip(), _typed_password(password), row.edited()))

    text = f"The account must already exist on the nodes, where its login is tried first. {HOW_TO_FILL}"
    return Form("Add a user", [text], SHOW_PLAN, submit, [name, password, *row.fields])


def set_form(proxy: Proxy, name: str) -> Form:
    row = RowFields(proxy, USERS, columns.USER_MEANINGS, _stored(proxy, name))

    def submit() -> Propose:
        return Propose.of("user set", SetUser(name, row.require_edited()))

    return Form(f"User {name}", [HOW_TO_FILL], SHOW_PLAN, submit, row.fields)


def password_form(proxy: Proxy, name: str) -> Form:
    _stored(proxy, name)
    password = TextField("New password", secret=True)

    def submit() -> Propose:
        return Propose.of("user password", SetUser(name, password=_typed_password(password)))

    text = "Change it on the nodes first, where the new login is tried."
    return Form(f"Password of {name}", [text], SHOW_PLAN, submit, [password])


def remove(name: str) -> Propose:
    return Propose("user remove", lambda: RemoveUser(name))
