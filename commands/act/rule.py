"""`rule`: editing the query rules."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import typer

from proxydeck.actions.planning.rule_order import Place
from proxydeck.actions.verbs.digest_rule import DigestRule, parse_value
from proxydeck.actions.verbs.rule import AddRule, MoveRule, RemoveRule, RuleIntent, SetRule, parse_id
from proxydeck.clients.query_counts import parse_digest
from proxydeck.commands.support.acting import Action, options_of
from proxydeck.commands.support.column_options import column_options
from proxydeck.commands.support.options import Shared, Subcommands, was_typed
from proxydeck.errors import InputError
from proxydeck.model.tables import columns


def _option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Place")


def _place(
    rule_id: Annotated[str | None, _option("--rule-id", "ID", "At this free id.")] = None,
    before: Annotated[str | None, _option("--before", "ID", "Just before this rule.")] = None,
    after: Annotated[str | None, _option("--after", "ID", "Just after this rule.")] = None,
    first: Annotated[bool, _option("--first", None, "Before all rules but proxydeck's own.")] = False,
    last: Annotated[bool, _option("--last", None, "After all rules. A new rule goes there by default.")] = False,
) -> Place:
    own, later, earlier = (None if text is None else parse_id(text) for text in (rule_id, before, after))
    return Place(own, later, earlier, first, last)


def _columns(
    context: typer.Context,
    typed: Annotated[dict[str, str | None], column_options("mysql_query_rules", columns.RULE_MEANINGS)],
) -> dict[str, str | None]:
    if was_typed(context, "timeout"):
        raise InputError("A rule's timeout is given as --query-timeout, in ms.")
    return typed


EditOptions = Annotated[Action, options_of(RuleIntent)]
PlaceOptions = Annotated[Place, Shared(_place)]
Columns = Annotated[dict[str, str | None], Shared(_columns)]
Id = Annotated[str, typer.Argument(metavar="ID", help="A rule's id, from `rules`.")]
Digest = Annotated[str, typer.Argument(metavar="DIGEST", help="A digest from `queries`.")]
ClientUser = Annotated[str | None, typer.Option("--client-user", metavar="USER", help="Only this application user.")]


def _add(typed: Columns, place: PlaceOptions, action: EditOptions) -> None:
    """Add a query rule."""
    action.run(AddRule(typed, place))


def _set(rule: Id, typed: Columns, action: EditOptions) -> None:
    """Change a rule's columns."""
    action.run(SetRule(parse_id(rule), typed))


def _enable(rule: Id, action: EditOptions) -> None:
    """Switch a rule on."""
    action.run(SetRule(parse_id(rule), {"active": "1"}))


def _disable(rule: Id, action: EditOptions) -> None:
    """Switch a rule off, and keep it."""
    action.run(SetRule(parse_id(rule), {"active": "0"}))


def _move(
    rule: Id,
    place: PlaceOptions,
    action: EditOptions,
    new_id: Annotated[str | None, typer.Argument(metavar="[NEW_ID]", help="The same as --rule-id.")] = None,
) -> None:
    """Give a rule another place among the rules."""
    if new_id is not None and place.rule_id is not None:
        raise InputError("Give the new id once.")
    place = place if new_id is None else replace(place, rule_id=parse_id(new_id))
    if not str(place):
        raise InputError("Say where to move it: give a free id, --before, --after, --first or --last.")
    action.run(MoveRule(parse_id(rule), place))


def _remove(rule: Id, action: EditOptions) -> None:
    """Remove a rule."""
    action.run(RemoveRule(parse_id(rule)))


def _block(digest: Digest, action: EditOptions, client_user: ClientUser = None) -> None:
    """Make one digest's statements fail."""
    action.run(DigestRule("block", parse_digest(digest), None, client_user))


_VALUES = {"HOSTGROUP": "The number of the hostgroup.", "SECONDS": "How long, such as 0.5 or 30."}


def _with_value(effect: str, metavar: str, text: str) -> Callable[..., None]:
    argument = typer.Argument(metavar=metavar, show_default=False, help=_VALUES[metavar])

    def command(
        digest: Digest, value: Annotated[str, argument], action: EditOptions, client_user: ClientUser = None
    ) -> None:
        action.run(DigestRule(effect, parse_digest(digest), parse_value(effect, value), client_user))

    command.__doc__ = text
    return command


RULE = Subcommands(
    "Add, change, move or remove a query rule. Or block, reroute, cache, limit or delay one digest.",
    {
        "add": _add,
        "set": _set,
        "enable": _enable,
        "disable": _disable,
        "move": _move,
        "remove": _remove,
        "block": _block,
        "reroute": _with_value("reroute", "HOSTGROUP", "Send one digest's statements to a hostgroup."),
        "cache": _with_value("cache", "SECONDS", "Cache one digest's answers for that long."),
        "limit": _with_value("limit", "SECONDS", "End each of one digest's statements after that long."),
        "delay": _with_value("delay", "SECONDS", "Delay each of one digest's statements by that long."),
    },
)
