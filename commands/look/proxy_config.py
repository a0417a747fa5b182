"""`diff` and `export`: the proxies' configuration, compared across layers and proxies, or written to a file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from proxydeck.commands.support import source
from proxydeck.commands.support.options import ConnectionOptions, FormatOption
from proxydeck.commands.support.output import (
    Document,
    Format,
    error_record,
    note,
    out,
    print_records,
    print_table,
    warn,
)
from proxydeck.errors import Exit, InputError, Refused
from proxydeck.model import layers
from proxydeck.model.between_proxies import disagreements
from proxydeck.model.proxy import Proxy
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Module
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
    from proxydeck.actions.planning.layer_copy import ALL
    from proxydeck.observe.tables import wanted_for

    snapshot = source.read(resolve, recording, wanted_for(ALL if module is None else module))
    proxies = snapshot.answering
    modules = _to_compare(proxies, module, is_recorded=bool(recording))
    records = [record for proxy in proxies for each in modules for record in _records(proxy, each)]
    between = [{"module": each.name, **line._asdict()} for each in modules for line in disagreements(proxies, each)]
    # A proxy that does not answer may be the one that differs.
    silent = " ".join(proxy.error or "" for proxy in snapshot.proxies if proxy.error)
    ending = Exit.FOUND if records or between else Exit.UNREACHABLE if silent else None
    more = error_record(silent, Exit.UNREACHABLE) if exit_code and ending is Exit.UNREACHABLE else {}
    _print(snapshot, form, records, between, more)
    if form is Format.TABLE:
        _advise(proxies, modules, records, between)
    if exit_code and ending:
        raise typer.Exit(ending)


def _to_compare(proxies: Sequence[Proxy], name: str | None, *, is_recorded: bool) -> list[Module]:
    """The module of that name, or all that can be compared. A recording lacks those that are very large."""
    from proxydeck.actions.planning.layer_copy import ALL, find_modules

    modules = find_modules(proxies, ALL if name is None else name)
    if name in (None, ALL):
        warn(*filter(None, map(layers.not_covered, proxies)))
    unread = {each for proxy in proxies for each in layers.not_compared(proxy)} if is_recorded and not name else set()
    return [each for each in modules if each.name not in unread]


def _modules_with(state: str, records: Sequence[Document]) -> list[str]:
    return list(dict.fromkeys(record["module"] for record in records if record[state]))


def _print(
    snapshot: Snapshot, form: Format, records: Sequence[Document], between: Sequence[Document], more: Document
) -> None:
    if records or form is not Format.TABLE:
        columns = _COLUMNS if len(snapshot.proxies) == 1 else ("proxy", *_COLUMNS)
        rows = [*records, *_line_for_each_proxy(between)] if form is Format.TSV else records
        states = {state: _modules_with(state, records) for state in ("not_loaded", "unsaved")}
        print_records(form, "differences", rows, columns, **states, between_proxies=between, **more)
    else:
        out("Disk, memory and runtime agree.")
    if form is Format.TABLE and len(snapshot.answering) > 1:
        _print_between(snapshot.answering, between)


def _advise(
    proxies: Sequence[Proxy], modules: Sequence[Module], records: Sequence[Document], between: Sequence[Document]
) -> None:
    from proxydeck.actions.planning.layer_copy import restart_notes

    for verb, state, effect in (("load", "not_loaded", "memory to runtime"), ("save", "unsaved", "memory to disk")):
        if names := _modules_with(state, records):
            note(f"`proxydeck {verb} MODULE` copies {effect}: {listing(names)}.")
    for advice in dict.fromkeys(restart_notes(proxies, modules)):
        note(advice)
    if between:
        note("`proxydeck export FILE` on the proxy that is right, then `proxydeck apply FILE`, makes them alike.")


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


def export(
    resolve: ConnectionOptions,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write. One that exists is replaced.")],
    no_secrets: Annotated[bool, typer.Option("--no-secrets", help="Leave out passwords and other secrets.")] = False,
) -> None:
    """Write the whole configuration to a TOML file, which `apply` reads."""
    from proxydeck.actions.records.journal import Journal
    from proxydeck.actions.verbs.export.export import export_to

    if str(file) == "-":
        raise InputError("`export` does not write to standard output. Give the name of a file.")
    written = source.live(resolve(), lambda observer: export_to(file, observer, Journal(), with_secrets=not no_secrets))
    warn(*written.warnings)
    out(written.message)
