"""`export`: a proxy's configuration as a file."""

from pathlib import Path
from typing import Annotated

import typer

from proxydeck.commands.support import source
from proxydeck.commands.support.options import ConnectionOptions
from proxydeck.commands.support.output import out, warn
from proxydeck.errors import InputError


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
