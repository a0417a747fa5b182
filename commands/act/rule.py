"""`rule`: editing the query rules."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from proxydeck.commands.support.acting import ActionOptions
from proxydeck.commands.support.column_options import column_options
from proxydeck.errors import InputError
from proxydeck.model import column_meanings
from proxydeck.model.text import listing

if TYPE_CHECKING:
    from proxydeck.actions.intent import Intent
    from proxydeck.actions.planning.rule_order import Place

_VERBS = ("add", "set", "enable", "disable", "move", "remove")
_PANEL = "Place, for add and move"


def _place(flag: str, text: str) -> Any:
    return typer.Option(flag, metavar="ID", help=text, rich_help_panel=_PANEL)


def rule(
    context: typer.Context,
    action: ActionOptions,
    typed: Annotated[dict[str, str | None], column_options("mysql_query_rules", column_meanings.RULE)],
    verb: Annotated[
        str,
        typer.Argument(
            metavar="VERB",
            help="add, set, enable, disable, move or remove. For a digest: block, reroute, cache, limit or delay.",
        ),
    ],
    subject: Annotated[
        str | None, typer.Argument(metavar="[ID or DIGEST]", help="A rule's id, or a digest from `queries`.")
    ] = None,
    value: Annotated[
        str | None,
        typer.Argument(
            metavar="[VALUE]", help="For move the new id. For reroute a hostgroup. For cache, limit and delay, seconds."
        ),
    ] = None,
    client_user: Annotated[
        str | None, typer.Option("--client-user", metavar="USER", help="For a digest: only this application user.")
    ] = None,
    rule_id: Annotated[str | None, _place("--rule-id", "At this free id.")] = None,
    before: Annotated[str | None, _place("--before", "Just before this rule.")] = None,
    after: Annotated[str | None, _place("--after", "Just after this rule.")] = None,
    first: Annotated[
        bool, typer.Option("--first", help="Before all rules but proxydeck's own.", rich_help_panel=_PANEL)
    ] = False,
    last: Annotated[
        bool, typer.Option("--last", help="After all rules. A new rule goes there by default.", rich_help_panel=_PANEL)
    ] = False,
) -> None:
    """Add, change, move or remove a query rule. Or block, reroute, cache, limit or delay one digest."""
    from proxydeck.actions.planning.rule_order import Place
    from proxydeck.actions.verbs.digest_rule import EFFECTS, DigestRule, parse_value
    from proxydeck.actions.verbs.rule import parse_id
    from proxydeck.model.query_counts import parse_digest

    if verb not in (*_VERBS, *EFFECTS):
        raise InputError(f"A rule cannot {verb!r}. Choose from: {listing([*_VERBS, *EFFECTS])}.")
    if verb == "move" and rule_id is None:
        rule_id, value = value, None
    own, later, earlier = (None if text is None else parse_id(text) for text in (rule_id, before, after))
    place = Place(own, later, earlier, first, last)
    if place != Place() and verb not in ("add", "move"):
        raise InputError(f"`rule {verb}` takes no place. Use `rule move`.")
    if typed and verb not in ("add", "set"):
        raise InputError(f"`rule {verb}` takes no column. Use `rule add` or `rule set`.")
    if verb in EFFECTS:
        checked = parse_value(verb, value)
        if subject is None:
            raise InputError(f"`rule {verb}` needs a digest. Take one from `proxydeck queries`.")
        action.run(DigestRule(verb, parse_digest(subject), checked, client_user))
        return
    if client_user is not None:
        raise InputError("--client-user goes with a digest. The column of a rule is set with --username.")
    source = context.get_parameter_source("timeout")
    if source and source.name == "COMMANDLINE" and verb in ("add", "set"):
        raise InputError("--timeout is how long an action waits. The rule's own timeout is --query-timeout, in ms.")
    if value is not None:
        raise InputError(f"{value!r} is one word too many. A column is an option, such as --comment TEXT.")
    action.run(_intent(verb, subject, typed, place))


def _intent(verb: str, subject: str | None, typed: dict[str, str | None], place: "Place") -> "Intent":
    from proxydeck.actions.verbs.rule import AddRule, MoveRule, RemoveRule, SetRule, parse_id

    if verb == "add":
        if subject is not None:
            raise InputError(f"{subject!r} is one word too many. To choose the new rule's id, give --rule-id.")
        return AddRule(typed, place)
    if subject is None:
        raise InputError(f"`rule {verb}` needs the id of a rule. `proxydeck rules` lists them.")
    rule_id = parse_id(subject)
    if verb == "move":
        if not str(place):
            raise InputError("Say where to move it: give a free id, --before, --after, --first or --last.")
        return MoveRule(rule_id, place)
    if verb == "remove":
        return RemoveRule(rule_id)
    return SetRule(rule_id, typed if verb == "set" else {"active": str(int(verb == "enable"))})
