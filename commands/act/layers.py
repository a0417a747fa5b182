"""`load` and `save`: copying configuration between disk, memory and runtime."""

from typing import Annotated

import typer

from proxydeck.commands.support.acting import ActionOptions
from proxydeck.model.catalog import MODULES

_NAMES = [*MODULES, "all"]
ModuleArgument = Annotated[
    str, typer.Argument(metavar="MODULE", help=f"One of: {', '.join(_NAMES)}.", autocompletion=lambda: _NAMES)
]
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

    action.run(Load(_names(module, more), from_disk))


def save(
    action: ActionOptions,
    module: ModuleArgument,
    more: MoreModules = None,
    from_runtime: Annotated[bool, typer.Option("--from-runtime", help="Copy runtime to memory instead.")] = False,
) -> None:
    """Copy modules from memory to disk, showing what will be overwritten."""
    from proxydeck.actions.verbs.save import Save

    action.run(Save(_names(module, more), from_runtime))


def _names(first: str, more: list[str] | None) -> tuple[str, ...]:
    """The modules' names. A wrong one is reported before any connection is made."""
    from proxydeck.actions.planning.layer_copy import find_modules

    return tuple(module.name for module in find_modules([first, *(more or ())]))
