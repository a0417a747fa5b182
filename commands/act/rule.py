"""`rule`: editing the query rules."""

from typing import Annotated

import typer

from proxydeck.commands.support.acting import ActionOptions


def rule(
    action: ActionOptions,
    effect: Annotated[str, typer.Argument(metavar="EFFECT", help="block, reroute, cache, limit or delay.")],
    digest: Annotated[str, typer.Argument(metavar="DIGEST", help="A digest from `queries`.")],
    value: Annotated[
        str | None,
        typer.Argument(metavar="[VALUE]", help="For reroute a hostgroup. For cache, limit and delay, seconds."),
    ] = None,
    client_user: Annotated[
        str | None, typer.Option("--client-user", metavar="USER", help="Only for this application user.")
    ] = None,
) -> None:
    """Add a query rule for one digest: block it, reroute it, cache it, limit its run time or delay it."""
    from proxydeck.actions.verbs.digest_rule import DigestRule, parse_value
    from proxydeck.model.query_counts import parse_digest

    checked = parse_value(effect, value)
    action.run(DigestRule(effect, parse_digest(digest), checked, client_user))
