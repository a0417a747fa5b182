"""`user`: editing the logins of applications."""

import os
from typing import Annotated

import typer

from proxydeck.actions.verbs.user import AddUser, RemoveUser, SetUser, UserIntent
from proxydeck.commands.support.acting import Action, options_of
from proxydeck.commands.support.column_options import column_options
from proxydeck.commands.support.options import Shared, Subcommands
from proxydeck.commands.support.password_flags import ASK, piped_or_asked
from proxydeck.errors import InputError
from proxydeck.model.tables import columns

_VARIABLE = "PROXYDECK_APP_PASSWORD"


def _one_name(words: Annotated[list[str], typer.Argument(metavar="NAME", help="The user's name.")]) -> str:
    if len(words) > 1:
        # The words are not repeated, since one may be a password.
        raise InputError("Give one name. A password is asked for, piped in, or written as --app-password=SECRET.")
    return words[0]


EditOptions = Annotated[Action, options_of(UserIntent)]
Name = Annotated[str, Shared(_one_name)]
Columns = Annotated[dict[str, str | None], column_options("mysql_users", columns.USER_MEANINGS)]
Password = Annotated[
    str | None,
    typer.Option(metavar="", help=f"The user's password. Without it, it is asked for, piped in or in {_VARIABLE}."),
]
NewPassword = Annotated[str | None, typer.Option(metavar="", help="A new password. Without it, the present one stays.")]


def _add(name: Name, typed: Columns, action: EditOptions, app_password: Password = None) -> None:
    """Add an application's user. Its login is tried on the nodes first."""
    # A mistake in the columns is reported before the password is asked for.
    AddUser(name, "", typed)
    action.run(AddUser(name, _given_password(name, app_password), typed))


def _set(name: Name, typed: Columns, action: EditOptions, app_password: NewPassword = None) -> None:
    """Change a user's columns and, with --app-password, its password."""
    AddUser(name, "", typed)
    action.run(SetUser(name, typed, None if app_password is None else _given_password(name, app_password)))


def _password(name: Name, action: EditOptions, app_password: Password = None) -> None:
    """Change a user's password. The new one is tried on the nodes first."""
    action.run(SetUser(name, {}, _given_password(name, app_password)))


def _remove(name: Name, action: EditOptions) -> None:
    """Remove a user."""
    action.run(RemoveUser(name))


USER = Subcommands(
    "Add, change or remove an application's user. Its login is tried on the nodes first.",
    {"add": _add, "set": _set, "password": _password, "remove": _remove},
)


def _given_password(name: str, given: str | None) -> str:
    if given is not None and given != ASK:
        return given
    password = (given is None and os.environ.get(_VARIABLE)) or piped_or_asked(name)
    if not password:
        raise InputError(
            f"No password was given for {name}. Type it at the prompt, pipe it in, or set {_VARIABLE}. "
            "For an empty one, write --app-password= with nothing after it."
        )
    return password
