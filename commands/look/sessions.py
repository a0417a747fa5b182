"""`sessions`: ProxySQL's clients."""

from typing import Annotated

import typer

from proxydeck.commands.support import source
from proxydeck.commands.support.options import ClusterOption, ConnectionOptions, FormatOption
from proxydeck.commands.support.output import Document, Format, note, print_records
from proxydeck.commands.support.plans import keep_reason_record
from proxydeck.errors import InputError, Refused
from proxydeck.model.address import Address
from proxydeck.model.session_reasons import MORE_DETAILS
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer
from proxydeck.rules import routing

_COLUMNS = ("id", "user", "client", "hostgroup", "role", "node", "command", "age_seconds", "why", "query")
_MOST = 100_000


def sessions(
    resolve: ConnectionOptions,
    recording: source.RecordingOptions,
    node: Annotated[
        str | None, typer.Option("--node", metavar="NODE", help="Only sessions with a connection to this node.")
    ] = None,
    client_user: Annotated[
        str | None, typer.Option(metavar="USER", help="Only sessions of this application user.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", help="Show at most this many.")] = readings.SESSION_LIMIT,
    cluster: ClusterOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List client sessions: first those that keep a connection to a node, then the oldest."""
    if not 1 <= limit <= _MOST:
        raise InputError(f"--limit must be from 1 to {_MOST}, not {limit}.")
    if cluster is not None and node is None:
        raise InputError("--cluster only says which cluster --node is in. Give --node too.")

    async def read(observer: Observer) -> Snapshot:
        address = None if node is None else _address((await observer.read()).require_proxy(), node, cluster)
        observer.wanted = [readings.sessions(address, client_user, limit=limit), readings.SEEN_STATEMENTS]
        return await source.print_warnings(observer, await observer.read_proxies(whole=False))

    snapshot = source.read(resolve, recording) if recording else source.live(resolve(), read)
    for proxy in snapshot.answering:
        if reason := proxy.why_not(catalog.SESSIONS):
            raise Refused(f"The sessions of {proxy.address} cannot be shown: {reason}.")
    found = routing.sessions(snapshot.answering, _address(snapshot, node, cluster), client_user)
    total = routing.session_total(snapshot.answering, len(found))
    columns = _COLUMNS if len(snapshot.proxies) == 1 else ("proxy", *_COLUMNS)
    print_records(form, "sessions", [_record(each) for each in found[:limit]], columns, total=total)
    if form is Format.TABLE or (form is Format.TSV and total > limit):
        note(f"{len(found[:limit])} of {total} sessions.")
    if form is Format.TABLE and any(proxy.session_reasons.details_would_help for proxy in snapshot.answering):
        note(MORE_DETAILS)


def _address(snapshot: Snapshot, node: str | None, cluster: str | None) -> Address | None:
    """The address that --node names.

    Any server of the pool is accepted, since a stats login sees no definition and a server need not be in one.
    """
    if node is None:
        return None
    pooled = {row.address for proxy in snapshot.answering for row in proxy.pool}
    named = [address for address in pooled if node in (str(address), address.host)]
    return named[0] if len(named) == 1 else snapshot.find_everywhere(node, cluster)[0][1].address


def _record(listed: routing.Listed) -> Document:
    session = listed.session
    return {
        "proxy": listed.proxy,
        "id": session.id,
        "user": session.user,
        "schema": session.schema,
        "client": session.client,
        "hostgroup": session.hostgroup if session.hostgroup >= 0 else None,
        "role": listed.role,
        "node": session.node,
        "command": session.command,
        "age_seconds": session.age,
        **keep_reason_record(session),
        "query": session.query or None,
    }
