"""`wait`: keep watching until a node reaches a state."""

import asyncio
import time
from contextlib import aclosing
from typing import Annotated

import typer

from proxydeck.commands.support import source
from proxydeck.commands.support.options import ClusterOption, ConnectionOptions, FormatOption, checked_seconds
from proxydeck.commands.support.output import Format, note, out, print_json, print_tsv
from proxydeck.errors import Exit, InputError
from proxydeck.model.address import Address
from proxydeck.model.goals import Goal, obstacle
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing
from proxydeck.settings.values import Settings


def wait(
    resolve: ConnectionOptions,
    node: Annotated[str, typer.Argument(metavar="NODE", help="host, host:port, \\[v6]:port or the node's own name.")],
    until: Annotated[Goal, typer.Option(case_sensitive=False, help="The state to wait for, on every proxy.")],
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="Exit 1 after this long.")] = 300,
    cluster: ClusterOption = None,
    hostgroup: Annotated[
        int | None,
        typer.Option("--hostgroup", metavar="N", min=0, max=2**31 - 1, help="Only its row in this hostgroup."),
    ] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Wait until a node is synced, drained, the writer, or serving."""
    started = time.monotonic()
    address, why = asyncio.run(
        _wait(resolve(), node, until, cluster, hostgroup, started + checked_seconds("--timeout", timeout, zero=True))
    )
    result = {"node": address or node, "until": until.value, "reached": why is None, "reason": why}
    if form is Format.JSON:
        print_json(result)
    elif form is Format.TSV:
        print_tsv(list(result), [list(result.values())])
    elif why is None:
        out(f"{address} is {'the ' * (until is Goal.WRITER)}{until.value}.")
    if why:
        note(f"{address or node} is not {until.value} after {time.monotonic() - started:.0f} s: {why}")
        raise typer.Exit(Exit.FOUND)


async def _wait(
    settings: Settings, node: str, goal: Goal, cluster: str | None, hostgroup: int | None, deadline: float
) -> tuple[Address | None, str | None]:
    async with source.observing(settings) as observer:
        observer.interval = min(observer.interval, 0.25)
        first = (await observer.read()).require_proxy()
        address, homes = None, list[int]()
        shown = None
        async with aclosing(observer.watch()) as snapshots:
            snapshot = first
            while True:
                patient = time.monotonic() < deadline
                try:
                    if address is None:
                        address, homes = _target(snapshot, node, goal, cluster, hostgroup)
                        observer.focus = homes
                    found = [
                        obstacle(goal, snapshot, home, address, first.at, patient=patient, hostgroup=hostgroup)
                        for home in homes
                    ]
                    why = next(filter(None, found), None)
                except InputError:
                    # A node that is down cannot report its wsrep name, so the name may still turn out to be right.
                    silent = [state.address for state in snapshot.nodes.values() if state.error]
                    if not silent:
                        raise
                    why = f"no node that answers has that name, and {listing(silent)} does not answer"
                if why is None or not patient:
                    return address, why
                if why != shown:
                    note(f"Waiting: {why}")
                shown, snapshot = why, await anext(snapshots)


def _target(
    snapshot: Snapshot, node: str, goal: Goal, cluster: str | None, hostgroup: int | None
) -> tuple[Address, list[int]]:
    """The node, and the writer hostgroups of the clusters in which it must reach the goal."""
    found = snapshot.find_everywhere(node, cluster, hostgroup)
    home, member = snapshot.find(node, cluster, hostgroup) if goal is Goal.WRITER else found[0]
    if goal is Goal.WRITER and not home.definition.has_writer:
        raise InputError(f"{member.address} is only in a plain hostgroup, which has no writer. Use --until serving.")
    return member.address, [each.definition.writer for each, _ in (found if goal is Goal.DRAINED else found[:1])]
