"""`queries`: the query digests by what they cost now."""

from typing import Annotated

import typer

from proxydeck.commands.support import source
from proxydeck.commands.support.options import ConnectionOptions, FormatOption, checked_seconds
from proxydeck.commands.support.output import Document, Format, note, out, print_records, print_table, warn
from proxydeck.errors import InputError, Refused
from proxydeck.model.tables import catalog
from proxydeck.model.text import plural
from proxydeck.observe import readings
from proxydeck.observe.queries import BusyQuery, QueryRates

_COLUMNS = ("digest", "hostgroup", "role", "user", "schema", "per_second", "load", "mean_ms", "rows_per_second", "text")
_LONGEST_SAMPLE = 60
# A recording has a reading of the digests every 10 s. This many frames hold two at any usual refresh interval.
_FRAMES = 100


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
        print_records(form, "queries", list(map(_record, shown)), _COLUMNS, **more)
    elif shown:
        print_table(("DIGEST", "HG", "USER", "LOAD", "PER SECOND", "MEAN MS", "QUERY"), list(map(_cells, shown)))
        note(f"{len(shown)} of {len(rates.busiest)}, over {rates.seconds:.0f} s. LOAD is how many run at once.")
    else:
        out(f"No statement ended in {rates.seconds:.0f} s. `proxydeck sessions` shows those that are running.")


def _record(query: BusyQuery) -> Document:
    figures = ("per_second", "load", "mean_ms", "rows_per_second")
    rounded = {name: round(getattr(query, name), 3) for name in figures}
    return {**query.key._asdict(), "role": query.role, **rounded, "text": query.text}


def _cells(query: BusyQuery) -> tuple[object, ...]:
    key = query.key
    hostgroup = "cache" if query.role == "cache" else key.hostgroup
    figures = f"{query.load:.2f}", f"{query.per_second:.1f}", f"{query.mean_ms:.1f}"
    return key.digest, hostgroup, key.user, *figures, query.text
