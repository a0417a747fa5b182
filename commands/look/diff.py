"""`diff`: where disk, memory and runtime differ, and where the proxies differ from each other."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from proxydeck.commands.support import source
from proxydeck.commands.support.options import ConnectionOptions
from proxydeck.commands.support.output import (
    Document,
    Format,
    FormatOption,
    error_record,
    note,
    out,
    print_records,
    print_table,
)
from proxydeck.errors import Exit, Refused
from proxydeck.model import catalog, layers
from proxydeck.model.between_proxies import disagreements
from proxydeck.model.catalog import Module
from proxydeck.model.proxy import Proxy
from proxydeck.model.text import listing

_COLUMNS = ("module", "state", "table", "row", "column", "disk", "memory", "runtime")


def diff(
    resolve: ConnectionOptions,
    recording: source.RecordingOptions,
    module: Annotated[
        str | None,
        typer.Argument(
            metavar="[MODULE]",
            help=f"One of: {listing(catalog.MODULES)}; or another that the proxy has. Default: all.",
            autocompletion=lambda: list(catalog.MODULES),
        ),
    ] = None,
    exit_code: Annotated[bool, typer.Option("--exit-code", help="Exit with 1 if anything differs.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show what is not loaded, what is unsaved, and where proxies differ, except what ProxySQL changes by itself."""
    from proxydeck.actions.planning.layer_copy import ALL, find_modules, restart_notes
    from proxydeck.observe.tables import wanted_for

    snapshot = source.read(resolve, recording, wanted_for(ALL if module is None else module))
    modules = find_modules(snapshot.answering, ALL if module is None else module)
    # A recording lacks the modules that are very large.
    unread = {name for proxy in snapshot.answering for name in layers.not_compared(proxy) if recording and not module}
    modules = [each for each in modules if each.name not in unread]
    records = [record for proxy in snapshot.answering for each in modules for record in _records(proxy, each)]
    not_loaded, unsaved = (
        list(dict.fromkeys(record["module"] for record in records if record[state]))
        for state in ("not_loaded", "unsaved")
    )
    for gap in filter(None, map(layers.not_covered, snapshot.answering) if module in (None, ALL) else ()):
        note(f"warning: {gap}")
    between = [
        {"module": each.name, **line._asdict()} for each in modules for line in disagreements(snapshot.answering, each)
    ]
    silent = [proxy.error for proxy in snapshot.proxies if proxy.error]
    inconclusive = exit_code and silent and not records and not between
    if records or form is not Format.TABLE:
        more = error_record(" ".join(silent), Exit.UNREACHABLE) if inconclusive else {}
        columns = _COLUMNS if len(snapshot.proxies) == 1 else ("proxy", *_COLUMNS)
        rows = [*records, *_line_for_each_proxy(between)] if form is Format.TSV else records
        print_records(
            form, "differences", rows, columns, not_loaded=not_loaded, unsaved=unsaved, between_proxies=between, **more
        )
    else:
        out("Disk, memory and runtime agree.")
    if form is Format.TABLE and len(snapshot.answering) > 1:
        _print_between(snapshot.answering, between)
    for verb, names, effect in (("load", not_loaded, "memory to runtime"), ("save", unsaved, "memory to disk")):
        if names and form is Format.TABLE:
            note(f"`proxydeck {verb} MODULE` copies {effect}: {listing(names)}.")
    for advice in dict.fromkeys(restart_notes(snapshot.answering, modules) if form is Format.TABLE else ()):
        note(advice)
    if between and form is Format.TABLE:
        note("`proxydeck export FILE` on the proxy that is right, then `proxydeck apply FILE`, makes them alike.")
    if exit_code and (records or between):
        raise typer.Exit(Exit.FOUND)
    if inconclusive:
        raise typer.Exit(Exit.UNREACHABLE)


def _print_between(proxies: Sequence[Proxy], between: Sequence[Document]) -> None:
    if not between:
        out("The proxies agree with each other.")
        return
    out()
    out("The proxies differ from each other at runtime:")
    names = ("module", "table", "row", "column")
    print_table(
        [*map(str.upper, names), *(str(proxy.address) for proxy in proxies)],
        ([*(line[name] for name in names), *(line["values"].get(p.address) for p in proxies)] for line in between),
    )


def _line_for_each_proxy(between: Sequence[Document]) -> Iterator[Document]:
    for line in between:
        for proxy, value in line["values"].items():
            yield {**line, "proxy": proxy, "state": "PROXIES DIFFER", "disk": None, "memory": None, "runtime": value}


def _records(proxy: Proxy, module: Module) -> list[Document]:
    if reason := layers.why_not(proxy, module):
        raise Refused(f"The {module.name} of {proxy.address} cannot be compared: {reason}.")
    return [
        {"proxy": proxy.address, "module": module.name, "state": line.state, **line._asdict()}
        for line in layers.side_by_side(proxy, module)
    ]
