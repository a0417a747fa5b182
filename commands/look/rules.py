"""`rules`: the query rules at runtime, or on request the top digests and the backend errors."""

from typing import Annotated

import typer

from proxydeck.commands.support import source
from proxydeck.commands.support.options import ConnectionOptions
from proxydeck.commands.support.output import (
    Document,
    Format,
    FormatOption,
    note,
    out,
    print_json,
    print_records,
    timestamp,
)
from proxydeck.errors import Refused
from proxydeck.model import catalog, routing
from proxydeck.model.proxy import Proxy
from proxydeck.observe import readings

# Each list's table in a frame, and its columns.
_LISTS = {
    "rules": ("runtime_mysql_query_rules", ("id", "hits", "hostgroup", "role", "nodes", "apply", "match", "effects")),
    "digests": (catalog.DIGESTS, ("hostgroup", "role", "user", "times", "total_seconds", "mean_ms", "text")),
    "errors": (catalog.ERRORS, ("hostgroup", "role", "node", "user", "errno", "times", "last_seen", "message")),
}


def rules(
    resolve: ConnectionOptions,
    recording: source.RecordingOptions,
    digests: Annotated[bool, typer.Option("--digests", help="Show the queries that took the most time.")] = False,
    errors: Annotated[bool, typer.Option("--errors", help="Show the latest errors from the nodes.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show the query rules, with their hits and the role of their destination."""
    asked = {"digests": readings.DIGESTS if digests else None, "errors": readings.ERRORS if errors else None}
    wanted = {name: reading for name, reading in asked.items() if reading} or {"rules": readings.RULE_HITS}
    snapshot = source.read(resolve, recording, list(wanted.values()))
    lists = {name: [row for proxy in snapshot.answering for row in _records(proxy, name)] for name in wanted}
    if form is Format.JSON:
        print_json(lists)
        return
    for place, (name, records) in enumerate(lists.items()):
        if place:
            out()
        print_records(form, name, records, (("proxy",) if len(snapshot.proxies) > 1 else ()) + _LISTS[name][1])
    if "rules" in lists and not lists["rules"] and form is Format.TABLE:
        note("No rule is active, so each user's queries go to its default hostgroup.")


def _records(proxy: Proxy, name: str) -> list[Document]:
    if reason := proxy.why_not(_LISTS[name][0]):
        raise Refused(f"The {name} of {proxy.address} cannot be shown: {reason}.")
    if name == "errors":
        rows = [{**each._asdict(), "last_seen": timestamp(each.last_seen)} for each in routing.errors(proxy)]
    elif name == "digests":
        rows = [each._asdict() for each in routing.digests(proxy)]
    else:
        rows = [each._asdict() for each in routing.rules(proxy)]
    return [{"proxy": proxy.address, **row} for row in rows]
