"""The subcommands that change a cluster. Each builds its intent, and `support/acting.py` does the rest."""

from typing import Annotated

import typer

from proxydeck.commands.support.acting import ActionOptions, HostgroupOption, NodeArgument
from proxydeck.errors import InputError

Failback = Annotated[bool, typer.Option("--failback", help="If it outranks the writer, switch to it, as promote does.")]
EntryArgument = Annotated[
    str | None,
    typer.Argument(metavar="[ENTRY]", help="An id from `history`, or its start or end. Default: the latest."),
]


def promote(
    action: ActionOptions,
    node: NodeArgument,
    expect_writer: Annotated[
        str | None, typer.Option(metavar="NODE", help="Refuse unless this node is the current writer.")
    ] = None,
) -> None:
    """Make a node the writer, without failing a transaction."""
    from proxydeck.actions.verbs.promote import Promote

    action.run(Promote(node, expect_writer))


def drain(
    action: ActionOptions,
    node: NodeArgument,
    maint_mode: Annotated[
        bool, typer.Option("--maint-mode", help="Use pxc_maint_mode (Percona), not weight 0.")
    ] = False,
    hostgroup: HostgroupOption = None,
) -> None:
    """Move all traffic off a node, in every hostgroup, and wait until no client uses it."""
    from proxydeck.actions.verbs.drain import Drain

    action.run(Drain(node, maint_mode, hostgroup))


def undrain(
    action: ActionOptions, node: NodeArgument, failback: Failback = False, hostgroup: HostgroupOption = None
) -> None:
    """Give a drained node its traffic back. The writer stays where it is."""
    from proxydeck.actions.verbs.undrain import Undrain

    action.run(Undrain(node, failback, hostgroup))


def reweight(
    action: ActionOptions,
    node: NodeArgument,
    weight: Annotated[str, typer.Argument(metavar="WEIGHT", help="0 to 10000000.")],
    reads: Annotated[bool, typer.Option("--reads", help="Set only its weight in the reader hostgroup.")] = False,
    hostgroup: HostgroupOption = None,
) -> None:
    """Set a node's weight, which is its share of the traffic and, in Galera, its rank."""
    from proxydeck.actions.verbs.reweight import Reweight, parse_weight

    action.run(Reweight(node, parse_weight(weight), reads, hostgroup))


def reject(
    action: ActionOptions,
    node: NodeArgument,
    kill: Annotated[bool, typer.Option("--kill", help="Also drop its connections (ALL_KILL in place of ALL).")] = False,
    now: Annotated[bool, typer.Option("--now", help="Do not move traffic away first. Queries will fail.")] = False,
) -> None:
    """Move traffic off a node, then set wsrep_reject_queries on it."""
    from proxydeck.actions.verbs.reject import Reject

    action.run(Reject(node, kill, now))


def accept(action: ActionOptions, node: NodeArgument, failback: Failback = False) -> None:
    """Let a rejecting node take queries again. The writer stays where it is."""
    from proxydeck.actions.verbs.accept import Accept

    action.run(Accept(node, failback))


def keep_writer(action: ActionOptions) -> None:
    """Rank the current writer first, so that no returning node takes its place."""
    from proxydeck.actions.verbs.keep_writer import KeepWriter

    action.run(KeepWriter())


def undo(action: ActionOptions, entry: EntryArgument = None) -> None:
    """Reverse an action from the journal. The same guards apply."""
    from proxydeck.actions.verbs.undo import Undo

    action.run(Undo(entry))


def recover(
    action: ActionOptions,
    entry: EntryArgument = None,
    complete: Annotated[bool, typer.Option("--complete", help="Finish the action.")] = False,
    revert: Annotated[bool, typer.Option("--revert", help="Undo the action.")] = False,
    keep: Annotated[
        bool, typer.Option("--keep", help="Keep anything that was changed again after the action.")
    ] = False,
) -> None:
    """Clean up after an action that was cut off. By default it finishes or undoes the action to match runtime."""
    from proxydeck.actions.verbs.recover import Recover

    if complete and revert:
        raise InputError("Give either --complete or --revert.")
    action.run(Recover(entry, complete if complete or revert else None, keep))


def bootstrap(action: ActionOptions, node: NodeArgument) -> None:
    """After quorum is lost, make a running node go on without the others."""
    from proxydeck.actions.verbs.bootstrap import Bootstrap

    action.run(Bootstrap(node))


def kill(
    action: ActionOptions,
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
    from proxydeck.actions.verbs.kill import Kill, parse_id
    from proxydeck.actions.verbs.kill_on_node import KillOnNode

    if node is not None and proxy is not None:
        raise InputError("Give either --proxy or --node. Proxies and nodes number their sessions separately.")
    if query and node is None:
        raise InputError("ProxySQL can only end a whole session. For --query, give --node and an id from `locks`.")
    action.run(
        Kill(parse_id(session), proxy, client) if node is None else KillOnNode(node, parse_id(session), query, client)
    )
