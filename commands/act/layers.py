"""`load` and `save`: copying configuration between disk, memory and runtime."""

from typing import Annotated

import typer

from proxydeck.commands.support.acting import ActionOptions
from proxydeck.model.catalog import MODULES

ModuleArgument = Annotated[
    str, typer.Argument(metavar="MODULE", help=f"One of: {', '.join(MODULES)}.", autocompletion=lambda: list(MODULES))
]


def load(
    action: ActionOptions,
    module: ModuleArgument,
    from_disk: Annotated[bool, typer.Option("--from-disk", help="Copy disk to memory instead.")] = False,
) -> None:
    """Copy a module from memory to runtime, showing what will change."""
    from proxydeck.actions.planning.layer_copy import find_module
    from proxydeck.actions.verbs.load import Load

    action.run(Load(find_module(module).name, from_disk))


def save(
    action: ActionOptions,
    module: ModuleArgument,
    from_runtime: Annotated[bool, typer.Option("--from-runtime", help="Copy runtime to memory instead.")] = False,
) -> None:
    """Copy a module from memory to disk, showing what will be overwritten."""
    from proxydeck.actions.planning.layer_copy import find_module
    from proxydeck.actions.verbs.save import Save

    action.run(Save(find_module(module).name, from_runtime))
