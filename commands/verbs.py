"""The subcommands that change a cluster. Each only builds its intent; `acting` does the rest."""

from typing import TYPE_CHECKING, Annotated

import typer

from proxydeck.errors import InputError
from proxydeck.model.catalog import MODULES

from .acting import NodeArgument, action

if TYPE_CHECKING:
    from proxydeck.actions.plan import Intent

Failback = Annotated[bool, typer.Option("--failback", help="Let it take the writer back, fenced, if it outranks it.")]
ModuleArgument = Annotated[
    str, typer.Argument(metavar="MODULE", help=f"One of: {', '.join(MODULES)}.", autocompletion=lambda: list(MODULES))
]
EntryArgument = Annotated[
    str | None,
    typer.Argument(metavar="[ENTRY]", help="An id from `history`, or its start or end. Default: the latest."),
]


@action
def promote(
    node: NodeArgument,
    expect_writer: Annotated[
        str | None, typer.Option(metavar="NODE", help="Refuse unless this node writes now.")
    ] = None,
) -> "Intent":
    """Make a node the writer, without failing a transaction."""
    from proxydeck.actions.verbs.promote import Promote

    return Promote(node, expect_writer)


@action
def drain(
    node: NodeArgument,
    maint_mode: Annotated[
        bool, typer.Option("--maint-mode", help="Use pxc_maint_mode (Percona), not weight 0.")
    ] = False,
) -> "Intent":
    """Move all traffic off a node, and wait until no client uses it."""
    from proxydeck.actions.verbs.drain import Drain

    return Drain(node, maint_mode)


@action
def undrain(node: NodeArgument, failback: Failback = False) -> "Intent":
    """Give a drained node its weight back. The writer stays where it is."""
    from proxydeck.actions.verbs.undrain import Undrain

    return Undrain(node, failback)


@action
def reweight(
    node: NodeArgument,
    weight: Annotated[str, typer.Argument(metavar="WEIGHT", help="0 to 10000000.")],
    reads: Annotated[bool, typer.Option("--reads", help="Set only its weight in the reader hostgroup.")] = False,
) -> "Intent":
    """Set a node's weight, which is both its rank and its share of reads."""
    from proxydeck.actions.verbs.reweight import Reweight, parse_weight

    return Reweight(node, parse_weight(weight), reads)


@action
def reject(
    node: NodeArgument,
    kill: Annotated[bool, typer.Option("--kill", help="ALL_KILL, not ALL: drop its connections too.")] = False,
    now: Annotated[bool, typer.Option("--now", help="Do not move traffic away first. Queries will fail.")] = False,
) -> "Intent":
    """Move traffic off a node, then set wsrep_reject_queries on it."""
    from proxydeck.actions.verbs.reject import Reject

    return Reject(node, kill, now)


@action
def accept(node: NodeArgument, failback: Failback = False) -> "Intent":
    """Let a rejecting node take queries again. The writer stays where it is."""
    from proxydeck.actions.verbs.accept import Accept

    return Accept(node, failback)


@action
def hold() -> "Intent":
    """Rank the present writer first, so that no returning node takes its place."""
    from proxydeck.actions.verbs.hold import Hold

    return Hold()


@action
def load(
    module: ModuleArgument,
    from_disk: Annotated[bool, typer.Option("--from-disk", help="Copy disk to memory instead.")] = False,
) -> "Intent":
    """Copy a module from memory to runtime, showing what will change."""
    from proxydeck.actions.verbs.layers import Load, find_module

    return Load(find_module(module).name, from_disk)


@action
def save(
    module: ModuleArgument,
    from_runtime: Annotated[bool, typer.Option("--from-runtime", help="Copy runtime to memory instead.")] = False,
) -> "Intent":
    """Copy a module from memory to disk, showing what will be overwritten."""
    from proxydeck.actions.verbs.layers import Save, find_module

    return Save(find_module(module).name, from_runtime)


@action
def undo(entry: EntryArgument = None) -> "Intent":
    """Plan the reverse of a journal entry, through the same guards."""
    from proxydeck.actions.verbs.journalled import Undo

    return Undo(entry)


@action
def recover(
    entry: EntryArgument = None,
    complete: Annotated[bool, typer.Option("--complete", help="Carry the action through.")] = False,
    revert: Annotated[bool, typer.Option("--revert", help="Take it back.")] = False,
    keep: Annotated[bool, typer.Option("--keep", help="Leave alone what has been changed again since.")] = False,
) -> "Intent":
    """Tidy up after an action that was cut off. By default it goes the way that runtime has gone."""
    from proxydeck.actions.verbs.journalled import Recover

    if complete and revert:
        raise InputError("Give either --complete or --revert.")
    return Recover(entry, complete if complete or revert else None, keep)
