"""`load` and `save`: copying configuration between disk, memory and runtime."""

from typing import Annotated

import typer

from proxydeck.commands.support.acting import ActionOptions
from proxydeck.model.catalog import MODULES

_NAMES = [*MODULES, "all"]
_HELP = f"One of: {', '.join(_NAMES)}; or another that the proxy has, such as firewall or pgsql-servers."
ModuleArgument = Annotated[str, typer.Argument(metavar="MODULE", help=_HELP, autocompletion=lambda: _NAMES)]
MoreModules = Annotated[
    list[str] | None,
    typer.Argument(metavar="[MODULE]...", help="More modules, for the same plan.", autocompletion=lambda: _NAMES),
]


def load(
    action: ActionOptions,
    module: ModuleArgument,
    more: MoreModules = None,
    from_disk: Annotated[bool, typer.Option("--from-disk", help="Copy disk to memory instead.")] = False,
) -> None:
    """Copy modules from memory to runtime, showing what will change."""
    from proxydeck.actions.verbs.load import Load

    action.run(Load((module, *(more or ())), from_disk))


def save(
    action: ActionOptions,
    module: ModuleArgument,
    more: MoreModules = None,
    from_runtime: Annotated[bool, typer.Option("--from-runtime", help="Copy runtime to memory instead.")] = False,
) -> None:
    """Copy modules from memory to disk, showing what will be overwritten."""
    from proxydeck.actions.verbs.save import Save

    action.run(Save((module, *(more or ())), from_runtime))
