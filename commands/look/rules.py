"""`rules`: the query rules, or on request the top digests, the backend errors or one statement's route."""

from typing import Annotated, Any

import typer

from proxydeck.commands.support import source
from proxydeck.commands.support.options import ConnectionOptions, FormatOption
from proxydeck.commands.support.output import Document, Format, note, out, print_json, print_records, timestamp
from proxydeck.errors import InputError, Refused
from proxydeck.model.address import Address
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.text import listing
from proxydeck.observe import readings
from proxydeck.rules import explanation, routing
from proxydeck.rules.chain import ClientQuery

# Each list's table in a frame, and its columns.
_LISTS = {
    "rules": ("runtime_mysql_query_rules", ("id", "hits", "hostgroup", "role", "nodes", "apply", "match", "effects")),
    "digests": (catalog.DIGESTS, ("hostgroup", "role", "user", "times", "total_seconds", "mean_ms", "text")),
    "errors": (catalog.ERRORS, ("hostgroup", "role", "node", "user", "errno", "times", "last_seen", "message")),
}
_EXPLAINED = ("user", "hostgroup", "role", "nodes", "certain", "outcome", "decided_by")


def _explaining(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Explaining a statement")


def rules(
    resolve: ConnectionOptions,
    recording: source.RecordingOptions,
    digests: Annotated[bool, typer.Option("--digests", help="Show the queries that took the most time.")] = False,
    errors: Annotated[bool, typer.Option("--errors", help="Show the latest errors from the nodes.")] = False,
    explain: Annotated[
        str | None, _explaining("SQL", "Follow this statement through the rules. It is not run.")
    ] = None,
    client_user: Annotated[str | None, _explaining("USER", "Who sends it. Needed if there are several users.")] = None,
    schema: Annotated[str | None, _explaining("NAME", "The session's current schema.")] = None,
    client_addr: Annotated[str | None, _explaining("IP", "The client's address.")] = None,
    proxy_addr: Annotated[str | None, _explaining("IP", "The proxy's address to which the client connects.")] = None,
    proxy_port: Annotated[int | None, _explaining("PORT", "The proxy's port to which the client connects.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show the query rules, with their hits and the role of their destination, or explain one statement's route."""
    query = ClientQuery(explain, "", None, client_user, schema, client_addr, proxy_addr, proxy_port)
    if explain is not None:
        if digests or errors:
            raise InputError("--explain does not go with --digests or --errors. Run them one at a time.")
        _explain(source.read(resolve, recording, [readings.query_counts(every=0)]), query, form)
        return
    if query != ClientQuery(None, ""):
        raise InputError("The options that describe a client go with --explain. Add --explain SQL, or leave them out.")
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
        print_records(form, name, records, _with_proxy(snapshot, _columns(name, records, form)))
    if "rules" in lists and not any(rule["active"] for rule in lists["rules"]) and form is Format.TABLE:
        note("No rule is active, so each user's queries go to its default hostgroup.")


def _with_proxy(snapshot: Snapshot, columns: tuple[str, ...]) -> tuple[str, ...]:
    return ("proxy", *columns) if len(snapshot.proxies) > 1 else columns


def _columns(name: str, records: list[Document], form: Format) -> tuple[str, ...]:
    columns = _LISTS[name][1]
    if name == "rules" and form is Format.TSV:
        # Scripts may pick columns by their position.
        return (*columns, "active")
    is_mixed = name == "rules" and not all(rule["active"] for rule in records)
    return (columns[0], "active", *columns[1:]) if is_mixed else columns


def _explain(snapshot: Snapshot, query: ClientQuery, form: Format) -> None:
    found = [explanation.explain(proxy, query) for proxy in snapshot.answering]
    if form is not Format.TABLE:
        records = [
            {
                **vars(each),
                "steps": [step._asdict() for step in each.steps],
                "alternatives": [other._asdict() for other in each.alternatives],
            }
            for each in found
        ]
        print_records(form, "explained", records, _with_proxy(snapshot, _EXPLAINED))
        return
    by_text: dict[tuple[str, ...], list[Address]] = {}
    for each in found:
        by_text.setdefault(tuple(each.lines()), []).append(each.proxy)
    for place, (lines, proxies) in enumerate(by_text.items()):
        heading = [""] * bool(place) + [f"On {listing(proxies)}:"] * (len(snapshot.proxies) > 1)
        for line in (*heading, *lines):
            out(line)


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
