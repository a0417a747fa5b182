"""`user`: editing the logins of applications."""

import os
from typing import Annotated

import typer

from proxydeck.commands.support.acting import ActionOptions
from proxydeck.commands.support.column_options import column_options
from proxydeck.commands.support.password_flags import ASK, piped_or_asked
from proxydeck.errors import InputError
from proxydeck.model import column_meanings

_VERBS = ("add", "set", "password", "remove")
_VARIABLE = "PROXYDECK_APP_PASSWORD"


def user(
    action: ActionOptions,
    typed: Annotated[dict[str, str | None], column_options("mysql_users", column_meanings.USER)],
    words: Annotated[
        list[str], typer.Argument(metavar="VERB NAME", help="add, set, password or remove, and then the user's name.")
    ],
    app_password: Annotated[
        str | None,
        typer.Option(metavar="", help=f"The user's password. Without it, it is asked for, piped in or in {_VARIABLE}."),
    ] = None,
) -> None:
    """Add, change or remove an application's user. Its login is tried on the nodes first."""
    from proxydeck.actions.verbs.user import AddUser, RemoveUser, SetUser

    if len(words) != 2 or words[0] not in _VERBS:
        # The words are not repeated, since one may be a password.
        raise InputError(
            "Write `user add`, `user set`, `user password` or `user remove`, and then one name. "
            "A password is asked for, piped in, or written as --app-password=SECRET."
        )
    verb, name = words
    if typed and verb in ("password", "remove"):
        raise InputError(f"`user {verb}` takes no column. Change columns with `user set`.")
    if verb == "remove":
        if app_password is not None:
            raise InputError("`user remove` takes no password. Leave out --app-password.")
        action.run(RemoveUser(name))
    elif verb == "set" and app_password is None:
        action.run(SetUser(name, typed))
    else:
        # A mistake in the columns is reported before the password is asked for.
        AddUser(name, "", typed)
        password = _password(name, app_password)
        action.run(AddUser(name, password, typed) if verb == "add" else SetUser(name, typed, password))


def _password(name: str, given: str | None) -> str:
    if given is not None and given != ASK:
        return given
    password = (given is None and os.environ.get(_VARIABLE)) or piped_or_asked(name)
    if not password:
        raise InputError(
            f"No password was given for {name}. Type it at the prompt, pipe it in, or set {_VARIABLE}. "
            "For an empty one, write --app-password= with nothing after it."
        )
    return password
