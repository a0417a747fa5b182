"""`apply`: giving the proxies the configuration in a file."""

from pathlib import Path
from typing import Annotated

import typer

from proxydeck.commands.support.acting import ActionOptions


def apply(
    action: ActionOptions,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file in the format that `export` writes.")],
    prune: Annotated[bool, typer.Option("--prune", help="Also delete the rows that the file does not have.")] = False,
    host_tables: Annotated[
        bool, typer.Option("--host-tables", help="Also apply the tables of one host or one ProxySQL Cluster.")
    ] = False,
) -> None:
    """Make the proxies match a file, showing what will change."""
    from proxydeck.actions.verbs.apply import ApplyFile

    action.run(ApplyFile.read(file, prune=prune, host_tables=host_tables))
