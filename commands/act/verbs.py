"""The subcommands whose options do not map one to one onto a verb's fields. `support/acting.py` makes the others."""

from pathlib import Path
from typing import Annotated

import typer

from proxydeck.actions.verbs.export.apply import ApplyFile
from proxydeck.actions.verbs.kill import Kill, parse_id
from proxydeck.actions.verbs.kill_on_node import KillOnNode
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.save import Save
from proxydeck.commands.support.acting import Action, options_of
from proxydeck.errors import InputError
from proxydeck.model.tables.catalog import MODULES

EntryArgument = Annotated[
    str | None,
    typer.Argument(metavar="[ENTRY]", help="An id from `history`, or its start or end. Default: the latest."),
]


def recover(
    action: Annotated[Action, options_of(Recover)],
    entry: EntryArgument = None,
    complete: Annotated[bool, typer.Option("--complete", help="Finish the action.")] = False,
    revert: Annotated[bool, typer.Option("--revert", help="Undo the action.")] = False,
    keep: Annotated[
        bool, typer.Option("--keep", help="Keep anything that was changed again after the action.")
    ] = False,
) -> None:
    """Clean up after an action that was cut off. By default it finishes or undoes the action to match runtime."""
    if complete and revert:
        raise InputError("Give either --complete or --revert.")
    action.run(Recover(entry, complete if complete or revert else None, keep))


def kill(
    action: Annotated[Action, options_of(KillOnNode)],
    session: Annotated[
        str, typer.Argument(metavar="ID", help="A session id from `sessions`, or with --node from `locks`.")
    ],
    proxy: Annotated[
        str | None, typer.Option("--proxy", metavar="HOST", help="The session's proxy, if there are several.")
    ] = None,
    client: Annotated[
        str | None, typer.Option("--client", metavar="HOST:PORT", help="Refuse unless the session is this client's.")
    ] = None,
    node: Annotated[
        str | None, typer.Option("--node", metavar="NODE", help="End a session on this node, not on a proxy.")
    ] = None,
    query: Annotated[bool, typer.Option("--query", help="With --node: end only the running statement.")] = False,
) -> None:
    """End one session, on a proxy or on a node. Its open transaction is rolled back."""
    if node is not None and proxy is not None:
        raise InputError("Give either --proxy or --node. Proxies and nodes number their sessions separately.")
    if query and node is None:
        raise InputError("ProxySQL can only end a whole session. For --query, give --node and an id from `locks`.")
    action.run(
        Kill(parse_id(session), proxy, client) if node is None else KillOnNode(node, parse_id(session), query, client)
    )


def apply(
    action: Annotated[Action, options_of(ApplyFile)],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file in the format that `export` writes.")],
    prune: Annotated[bool, typer.Option("--prune", help="Also delete the rows that the file does not have.")] = False,
    host_tables: Annotated[
        bool, typer.Option("--host-tables", help="Also apply the tables of one host or one ProxySQL Cluster.")
    ] = False,
) -> None:
    """Make the proxies match a file, showing what will change."""
    action.run(ApplyFile.read(file, prune=prune, host_tables=host_tables))


_NAMES = [*MODULES, "all"]
_HELP = f"One of: {', '.join(_NAMES)}; or another that the proxy has, such as firewall or pgsql-servers."
ModuleArgument = Annotated[str, typer.Argument(metavar="MODULE", help=_HELP, autocompletion=lambda: _NAMES)]
MoreModules = Annotated[
    list[str] | None,
    typer.Argument(metavar="[MODULE]...", help="More modules, for the same plan.", autocompletion=lambda: _NAMES),
]


def load(
    action: Annotated[Action, options_of(Load)],
    module: ModuleArgument,
    more: MoreModules = None,
    from_disk: Annotated[bool, typer.Option("--from-disk", help="Copy disk to memory instead.")] = False,
) -> None:
    """Copy modules from memory to runtime, showing what will change."""
    action.run(Load((module, *(more or ())), from_disk))


def save(
    action: Annotated[Action, options_of(Save)],
    module: ModuleArgument,
    more: MoreModules = None,
    from_runtime: Annotated[bool, typer.Option("--from-runtime", help="Copy runtime to memory instead.")] = False,
) -> None:
    """Copy modules from memory to disk, showing what will be overwritten."""
    action.run(Save((module, *(more or ())), from_runtime))
