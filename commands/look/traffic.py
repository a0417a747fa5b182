"""`hostgroups`, `sessions`, `locks` and `queries`: lists of what the clients are doing now."""

from typing import Annotated

import typer

from proxydeck.clients.locks import LockRow, all_lock_rows, why_no_locks
from proxydeck.commands.support import source
from proxydeck.commands.support.options import ClusterOption, ConnectionOptions, FormatOption, checked_seconds
from proxydeck.commands.support.output import (
    Document,
    Format,
    keep_reason_record,
    note,
    out,
    print_records,
    print_table,
    warn,
)
from proxydeck.errors import InputError, Refused
from proxydeck.model.address import Address
from proxydeck.model.session_reasons import MORE_DETAILS
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.text import age, listing, plural
from proxydeck.observe import readings
from proxydeck.observe.hostgroups import hostgroup_rows
from proxydeck.observe.observer import Observer
from proxydeck.observe.rates import BusyQuery, QueryRates, Rates
from proxydeck.rules import routing

_HOSTGROUP_COLUMNS = (
    "hostgroup", "role", "address", "status", "weight", "used", "free",
    "queries", "queries_per_s", "errors", "errors_per_s", "latency_ms", "comment",
)  # fmt: skip
_HOSTGROUP_SAMPLE_SECONDS = 0.5
_SESSION_COLUMNS = ("id", "user", "client", "hostgroup", "role", "node", "command", "age_seconds", "why", "query")
_MOST_SESSIONS = 100_000
_LOCK_COLUMNS = (
    "node", "id", "user", "client", "blocked_by", "blocks", "is_guess", "waits_for", "seconds", "transaction_seconds",
    "proxy", "proxy_session", "proxy_client", "query",
)  # fmt: skip
_QUERY_COLUMNS = (
    "digest",
    "hostgroup",
    "role",
    "user",
    "schema",
    "per_second",
    "load",
    "mean_ms",
    "rows_per_second",
    "text",
)
_LONGEST_SAMPLE = 60
# A recording has a reading of the digests every 10 s. This many frames hold two at any usual refresh interval.
_FRAMES = 100


def hostgroups(
    resolve: ConnectionOptions,
    recording: source.RecordingOptions,
    sort: Annotated[
        str, typer.Option(metavar="COLUMN", help="Sort by a column. Numbers go largest first.")
    ] = "hostgroup",
    match: Annotated[str, typer.Option("--filter", metavar="TEXT", help="Only rows that contain this.")] = "",
    cluster: ClusterOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show the raw hostgroup rows, with connections, rates and latency."""
    if sort not in _HOSTGROUP_COLUMNS:
        raise InputError(f"There is no column {sort!r}. Choose from: {listing(_HOSTGROUP_COLUMNS)}.")
    snapshots = source.sample(resolve, recording, again_after=_HOSTGROUP_SAMPLE_SECONDS)
    rates = Rates()
    for snapshot in snapshots:
        rates.update(snapshot)
    rows = hostgroup_rows(snapshots[-1].proxy, rates, sort, match)
    if cluster is not None:
        rows = [row for row in rows if row.cluster == snapshots[-1].select(cluster)[0].definition.writer]
    print_records(form, "hostgroups", [row._asdict() for row in rows], _HOSTGROUP_COLUMNS)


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
    if not 1 <= limit <= _MOST_SESSIONS:
        raise InputError(f"--limit must be from 1 to {_MOST_SESSIONS}, not {limit}.")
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
    columns = _SESSION_COLUMNS if len(snapshot.proxies) == 1 else ("proxy", *_SESSION_COLUMNS)
    print_records(form, "sessions", [_session_record(each) for each in found[:limit]], columns, total=total)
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


def _session_record(listed: routing.Listed) -> Document:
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


def locks(
    resolve: ConnectionOptions,
    recording: source.RecordingOptions,
    cluster: ClusterOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show the nodes' transactions and lock waits, each blocker above the sessions that wait for it."""
    if not recording and resolve().node_login is None:
        raise InputError("Locks are read from the nodes. Give a node login with --node-user.")
    snapshot = source.read(resolve, recording) if recording else source.live(resolve(), _read_locks)
    members = {address for each in snapshot.select(cluster) for address in each.by_address}
    nodes = [node for node in snapshot.frame.nodes if node.address in members]
    unread = [f"{node.address}: {reason.rstrip('.')}." for node in nodes if (reason := why_no_locks(node))]
    if len(unread) == len(nodes):
        raise Refused(f"No node's locks can be shown. {' '.join(unread) or 'No node was read.'}")
    warn(*unread)
    rows = all_lock_rows(snapshot, nodes)
    if form is not Format.TABLE:
        print_records(form, "sessions", list(map(_lock_record, rows)), _LOCK_COLUMNS)
    elif rows:
        _print_locks(snapshot, rows)
    else:
        out("No transaction is open, and no session waits for a lock.")


async def _read_locks(observer: Observer) -> Snapshot:
    observer.wanted, observer.reads_locks = [readings.KEEPERS], True
    return await source.print_warnings(observer, await observer.read())


def _lock_record(row: LockRow) -> Document:
    session, client = row.session, row.proxy_client
    return {
        "node": row.node,
        "id": session.id,
        "user": session.user,
        "client": session.client if session.client.port else session.client.host,
        "blocked_by": row.blocked_by,
        "blocks": row.blocks,
        "is_guess": row.is_guess,
        "waits_for": session.waits_for or None,
        "seconds": session.seconds,
        "transaction_seconds": session.transaction_seconds,
        "proxy": client and client.proxy,
        "proxy_session": client and client.session,
        "proxy_client": client and client.address,
        "query": session.query,
    }


def _print_locks(snapshot: Snapshot, rows: list[LockRow]) -> None:
    cells = [
        (
            snapshot.nodes[row.node].name or row.node,
            f"{'  ' * min(row.depth, 4)}{row.session.id}{'?' * row.is_guess}",
            row.session.who,
            row.blocks or None,
            None if row.session.transaction_seconds is None else age(row.session.transaction_seconds),
            row.session.doing,
            row.proxy_client and row.proxy_client.address,
            row.session.query,
        )
        for row in rows
    ]
    print_table(("NODE", "SESSION", "WHO", "BLOCKS", "TRX", "DOING", "CLIENT", "QUERY"), cells)
    if any(row.is_guess for row in rows):
        out("? marks a guess from the sessions' times. The node names the owner only with performance_schema.")


def queries(
    resolve: ConnectionOptions,
    recording: source.RecordingOptions,
    seconds: Annotated[float, typer.Option("--seconds", metavar="SECONDS", help="How long to measure.")] = 3,
    limit: Annotated[int, typer.Option("--limit", metavar="N", min=1, help="Show at most this many.")] = 20,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show the queries that take the most time now, summed over all proxies."""
    if checked_seconds("--seconds", seconds) > _LONGEST_SAMPLE:
        raise InputError(f"--seconds can be at most {_LONGEST_SAMPLE}. The console goes on measuring.")
    if recording:
        snapshots = source.recorded(recording, last=_FRAMES)
    else:
        snapshots = source.sample(resolve, None, [readings.query_counts(every=0)], again_after=seconds)
    rates = QueryRates()
    for snapshot in snapshots:
        rates.update(snapshot)
    proxies = snapshots[-1].answering
    unread = [f"{proxy.address}: {reason}." for proxy in proxies if (reason := proxy.why_not(catalog.QUERY_COUNTS))]
    if rates.busiest is None:
        raise Refused(f"The queries cannot be shown. {' '.join(unread) or 'It takes two readings: try a later --at.'}")
    for reason in unread:
        warn(f"Not included: {reason}")
    for proxy in proxies:
        if proxy.variables().get("mysql-query_digests") == "false":
            warn(f"{proxy.address} counts no queries, because mysql-query_digests is false.")
    if rates.left_out:
        warn(f"{plural(rates.left_out, 'digest')} with the least total time were left out.")
    shown = rates.busiest[:limit]
    if form is not Format.TABLE:
        more = {"seconds": round(rates.seconds, 3), "total": len(rates.busiest)}
        print_records(form, "queries", list(map(_query_record, shown)), _QUERY_COLUMNS, **more)
    elif shown:
        print_table(("DIGEST", "HG", "USER", "LOAD", "PER SECOND", "MEAN MS", "QUERY"), list(map(_query_cells, shown)))
        note(f"{len(shown)} of {len(rates.busiest)}, over {rates.seconds:.0f} s. LOAD is how many run at once.")
    else:
        out(f"No statement ended in {rates.seconds:.0f} s. `proxydeck sessions` shows those that are running.")


def _query_record(query: BusyQuery) -> Document:
    figures = ("per_second", "load", "mean_ms", "rows_per_second")
    rounded = {name: round(getattr(query, name), 3) for name in figures}
    return {**query.key._asdict(), "role": query.role, **rounded, "text": query.text}


def _query_cells(query: BusyQuery) -> tuple[object, ...]:
    key = query.key
    hostgroup = "cache" if query.role == "cache" else key.hostgroup
    figures = f"{query.load:.2f}", f"{query.per_second:.1f}", f"{query.mean_ms:.1f}"
    return key.digest, hostgroup, key.user, *figures, query.text
