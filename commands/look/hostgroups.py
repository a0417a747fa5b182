"""`hostgroups`: ProxySQL's rows as they are."""

from typing import Annotated

import typer

from proxydeck.commands.support import source
from proxydeck.commands.support.options import ClusterOption, ConnectionOptions, FormatOption
from proxydeck.commands.support.output import Format, print_records
from proxydeck.errors import InputError
from proxydeck.model.text import listing
from proxydeck.observe.hostgroups import hostgroup_rows
from proxydeck.observe.rates import Rates

_COLUMNS = (
    "hostgroup", "role", "address", "status", "weight", "used", "free",
    "queries", "queries_per_s", "errors", "errors_per_s", "latency_ms", "comment",
)  # fmt: skip
_SAMPLE_SECONDS = 0.5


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
    if sort not in _COLUMNS:
        raise InputError(f"There is no column {sort!r}. Choose from: {listing(_COLUMNS)}.")
    snapshots = source.sample(resolve, recording, again_after=_SAMPLE_SECONDS)
    rates = Rates()
    for snapshot in snapshots:
        rates.update(snapshot)
    rows = hostgroup_rows(snapshots[-1].proxy, rates, sort, match)
    if cluster is not None:
        rows = [row for row in rows if row.cluster == snapshots[-1].select(cluster)[0].definition.writer]
    print_records(form, "hostgroups", [row._asdict() for row in rows], _COLUMNS)
