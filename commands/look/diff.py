"""`diff`: where disk, memory and runtime differ."""

from typing import Annotated

import typer

from proxydeck.commands.support import source
from proxydeck.commands.support.options import ConnectionOptions
from proxydeck.commands.support.output import Document, Format, FormatOption, error_record, note, out, print_records
from proxydeck.errors import Exit, Refused
from proxydeck.model import catalog, layers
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
            help=f"One of: {listing(catalog.MODULES)}. Default: all.",
            autocompletion=lambda: list(catalog.MODULES),
        ),
    ] = None,
    exit_code: Annotated[bool, typer.Option("--exit-code", help="Exit with 1 if anything differs.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show what is not loaded and what is unsaved, leaving out what ProxySQL changes by itself."""
    from proxydeck.actions.planning.layer_copy import find_module

    modules = list(catalog.MODULES.values()) if module is None else [find_module(module)]
    snapshot = source.read(resolve, recording)
    records = [record for proxy in snapshot.answering for each in modules for record in _records(proxy, each)]
    not_loaded, unsaved = (
        list(dict.fromkeys(record["module"] for record in records if record[state]))
        for state in ("not_loaded", "unsaved")
    )
    silent = [proxy.error for proxy in snapshot.proxies if proxy.error]
    inconclusive = exit_code and silent and not records
    if records or form is not Format.TABLE:
        more = error_record(" ".join(silent), Exit.UNREACHABLE) if inconclusive else {}
        columns = _COLUMNS if len(snapshot.proxies) == 1 else ("proxy", *_COLUMNS)
        print_records(form, "differences", records, columns, not_loaded=not_loaded, unsaved=unsaved, **more)
    else:
        out("Disk, memory and runtime agree.")
    for verb, names, effect in (("load", not_loaded, "memory to runtime"), ("save", unsaved, "memory to disk")):
        if names and form is Format.TABLE:
            note(f"`proxydeck {verb} MODULE` copies {effect}: {listing(names)}.")
    if exit_code and records:
        raise typer.Exit(Exit.FOUND)
    if inconclusive:
        raise typer.Exit(Exit.UNREACHABLE)


def _records(proxy: Proxy, module: Module) -> list[Document]:
    if reason := layers.why_not(proxy, module):
        raise Refused(f"The {module.name} of {proxy.address} cannot be compared: {reason}.")
    return [
        {"proxy": proxy.address, "module": module.name, "state": line.state, **line._asdict()}
        for line in layers.side_by_side(proxy, module)
    ]
