"""`rule` and `user`: editing the rows of query rules and of applications' logins, with an option for each column."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any

import typer

from proxydeck.actions.planning.rule_order import Place
from proxydeck.actions.verbs.rule import (
    AddRule,
    DigestRule,
    MoveRule,
    RemoveRule,
    RuleIntent,
    SetRule,
    parse_id,
    parse_value,
)
from proxydeck.actions.verbs.user import AddUser, RemoveUser, SetUser, UserIntent
from proxydeck.clients.query_counts import parse_digest
from proxydeck.commands.support.acting import Action, options_of
from proxydeck.commands.support.options import Shared, Subcommands, keyword, was_typed, with_parameters
from proxydeck.commands.support.password_flags import ASK, piped_or_asked
from proxydeck.errors import InputError
from proxydeck.model.tables import columns
from proxydeck.model.tables.columns import ColumnKind

_PANEL = "Columns"
# The options of other groups have parameters with names such as `timeout` too.
_PREFIX = "column_"


def _column_options(table: str, meanings: Mapping[str, str]) -> Shared:
    """A group with an option for each column in `meanings`, which has their help.

    It builds the values as they were typed, by column, with None for those named in --null.
    """

    def typed(**given: Any) -> dict[str, str | None]:
        values = {name: given[_PREFIX + name] for name in meanings if given[_PREFIX + name] is not None}
        by_option = {columns.option_name(name)[2:]: name for name in meanings}
        for word in (word.strip() for listed in given["null"] or () for word in listed.split(",")):
            name = by_option.get(word) or columns.column(table, word).name
            if values.setdefault(name, None) is not None:
                raise InputError(f"{name} is given both a value and --null. Leave one out.")
        return values

    def option(name: str) -> inspect.Parameter:
        column = columns.COLUMNS[table][name]
        metavar = "0/1" if column.is_switch else "N" if column.kind is ColumnKind.NUMBER else column.kind.name
        info = typer.Option(columns.option_name(name), metavar=metavar, help=meanings[name], rich_help_panel=_PANEL)
        return keyword(_PREFIX + name, Annotated[str | None, info])

    null = typer.Option(
        "--null", metavar="COLUMN", help="Set a column to NULL. May be repeated.", rich_help_panel=_PANEL
    )
    parameters = [*map(option, meanings), keyword("null", Annotated[list[str] | None, null])]
    return Shared(with_parameters(typed, parameters))


def _place_option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Place")


def _place(
    rule_id: Annotated[str | None, _place_option("--rule-id", "ID", "At this free id.")] = None,
    before: Annotated[str | None, _place_option("--before", "ID", "Just before this rule.")] = None,
    after: Annotated[str | None, _place_option("--after", "ID", "Just after this rule.")] = None,
    first: Annotated[bool, _place_option("--first", None, "Before all rules but proxydeck's own.")] = False,
    last: Annotated[bool, _place_option("--last", None, "After all rules. A new rule goes there by default.")] = False,
) -> Place:
    own, later, earlier = (None if text is None else parse_id(text) for text in (rule_id, before, after))
    return Place(own, later, earlier, first, last)


def _rule_columns(
    context: typer.Context,
    typed: Annotated[dict[str, str | None], _column_options("mysql_query_rules", columns.RULE_MEANINGS)],
) -> dict[str, str | None]:
    if was_typed(context, "timeout"):
        raise InputError("A rule's timeout is given as --query-timeout, in ms.")
    return typed


RuleOptions = Annotated[Action, options_of(RuleIntent)]
PlaceOptions = Annotated[Place, Shared(_place)]
RuleColumns = Annotated[dict[str, str | None], Shared(_rule_columns)]
Id = Annotated[str, typer.Argument(metavar="ID", help="A rule's id, from `rules`.")]
Digest = Annotated[str, typer.Argument(metavar="DIGEST", help="A digest from `queries`.")]
ClientUser = Annotated[str | None, typer.Option("--client-user", metavar="USER", help="Only this application user.")]


def _add_rule(typed: RuleColumns, place: PlaceOptions, action: RuleOptions) -> None:
    """Add a query rule."""
    action.run(AddRule(typed, place))


def _set_rule(rule: Id, typed: RuleColumns, action: RuleOptions) -> None:
    """Change a rule's columns."""
    action.run(SetRule(parse_id(rule), typed))


def _enable_rule(rule: Id, action: RuleOptions) -> None:
    """Switch a rule on."""
    action.run(SetRule(parse_id(rule), {"active": "1"}))


def _disable_rule(rule: Id, action: RuleOptions) -> None:
    """Switch a rule off, and keep it."""
    action.run(SetRule(parse_id(rule), {"active": "0"}))


def _move_rule(
    rule: Id,
    place: PlaceOptions,
    action: RuleOptions,
    new_id: Annotated[str | None, typer.Argument(metavar="[NEW_ID]", help="The same as --rule-id.")] = None,
) -> None:
    """Give a rule another place among the rules."""
    if new_id is not None and place.rule_id is not None:
        raise InputError("Give the new id once.")
    place = place if new_id is None else replace(place, rule_id=parse_id(new_id))
    if not str(place):
        raise InputError("Say where to move it: give a free id, --before, --after, --first or --last.")
    action.run(MoveRule(parse_id(rule), place))


def _remove_rule(rule: Id, action: RuleOptions) -> None:
    """Remove a rule."""
    action.run(RemoveRule(parse_id(rule)))


def _block(digest: Digest, action: RuleOptions, client_user: ClientUser = None) -> None:
    """Make one digest's statements fail."""
    action.run(DigestRule("block", parse_digest(digest), None, client_user))


_VALUES = {"HOSTGROUP": "The number of the hostgroup.", "SECONDS": "How long, such as 0.5 or 30."}


def _with_value(effect: str, metavar: str, text: str) -> Callable[..., None]:
    argument = typer.Argument(metavar=metavar, show_default=False, help=_VALUES[metavar])

    def command(
        digest: Digest, value: Annotated[str, argument], action: RuleOptions, client_user: ClientUser = None
    ) -> None:
        action.run(DigestRule(effect, parse_digest(digest), parse_value(effect, value), client_user))

    command.__doc__ = text
    return command


RULE = Subcommands(
    "Add, change, move or remove a query rule. Or block, reroute, cache, limit or delay one digest.",
    {
        "add": _add_rule,
        "set": _set_rule,
        "enable": _enable_rule,
        "disable": _disable_rule,
        "move": _move_rule,
        "remove": _remove_rule,
        "block": _block,
        "reroute": _with_value("reroute", "HOSTGROUP", "Send one digest's statements to a hostgroup."),
        "cache": _with_value("cache", "SECONDS", "Cache one digest's answers for that long."),
        "limit": _with_value("limit", "SECONDS", "End each of one digest's statements after that long."),
        "delay": _with_value("delay", "SECONDS", "Delay each of one digest's statements by that long."),
    },
)


_VARIABLE = "PROXYDECK_APP_PASSWORD"


def _one_name(words: Annotated[list[str], typer.Argument(metavar="NAME", help="The user's name.")]) -> str:
    if len(words) > 1:
        # The words are not repeated, since one may be a password.
        raise InputError("Give one name. A password is asked for, piped in, or written as --app-password=SECRET.")
    return words[0]


UserOptions = Annotated[Action, options_of(UserIntent)]
Name = Annotated[str, Shared(_one_name)]
UserColumns = Annotated[dict[str, str | None], _column_options("mysql_users", columns.USER_MEANINGS)]
Password = Annotated[
    str | None,
    typer.Option(metavar="", help=f"The user's password. Without it, it is asked for, piped in or in {_VARIABLE}."),
]
NewPassword = Annotated[str | None, typer.Option(metavar="", help="A new password. Without it, the present one stays.")]


def _add_user(name: Name, typed: UserColumns, action: UserOptions, app_password: Password = None) -> None:
    """Add an application's user. Its login is tried on the nodes first."""
    # A mistake in the columns is reported before the password is asked for.
    AddUser(name, "", typed)
    action.run(AddUser(name, _given_password(name, app_password), typed))


def _set_user(name: Name, typed: UserColumns, action: UserOptions, app_password: NewPassword = None) -> None:
    """Change a user's columns and, with --app-password, its password."""
    AddUser(name, "", typed)
    action.run(SetUser(name, typed, None if app_password is None else _given_password(name, app_password)))


def _set_password(name: Name, action: UserOptions, app_password: Password = None) -> None:
    """Change a user's password. The new one is tried on the nodes first."""
    action.run(SetUser(name, {}, _given_password(name, app_password)))


def _remove_user(name: Name, action: UserOptions) -> None:
    """Remove a user."""
    action.run(RemoveUser(name))


USER = Subcommands(
    "Add, change or remove an application's user. Its login is tried on the nodes first.",
    {"add": _add_user, "set": _set_user, "password": _set_password, "remove": _remove_user},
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
