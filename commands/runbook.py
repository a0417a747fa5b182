"""`wait` and `guard`: the subcommands that keep watching."""

import asyncio
import sys
import time
from contextlib import aclosing, closing, suppress
from typing import Annotated

import typer

from proxydeck.connect.settings import Settings
from proxydeck.connect.wording import LOGIN_REFUSED
from proxydeck.errors import Exit, InputError, LinkError, Refused
from proxydeck.model.address import Address
from proxydeck.model.goals import Goal, obstacle
from proxydeck.model.text import listing

from . import source
from .acting import KillAfterOption, LeavePinnedOption, NodeArgument, OverrideOption, action_options, seconds, stopping
from .options import connected
from .output import ClusterOption, Format, FormatOption, note, out, print_json, print_tsv, timestamp


@connected
def wait(
    settings: Settings,
    node: NodeArgument,
    until: Annotated[Goal, typer.Option(case_sensitive=False, help="The state to wait for, on every proxy.")],
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="Exit 1 after this long.")] = 300,
    cluster: ClusterOption = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Wait until a node is synced, drained, the writer, or serving."""
    started = time.monotonic()
    address, why = asyncio.run(
        _wait(settings, node, until, cluster, started + seconds("--timeout", timeout, zero=True))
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
    settings: Settings, node: str, goal: Goal, cluster: str | None, deadline: float
) -> tuple[Address | None, str | None]:
    async with source.observing(settings) as observer:
        observer.interval = min(observer.interval, 0.25)
        first = (await observer.read()).require_proxy()
        target: tuple[int, Address] | None = None
        shown = None
        async with aclosing(observer.watch()) as snapshots:
            snapshot = first
            while True:
                patient = time.monotonic() < deadline
                try:
                    if target is None:
                        home, member = snapshot.find(node, cluster)
                        target = home.definition.writer, member.address
                        observer.focus = target[:1]
                    why = obstacle(goal, snapshot, *target, first.at, patient=patient)
                except InputError:
                    # A node that is down cannot tell its wsrep name.
                    silent = [state.address for state in snapshot.nodes.values() if state.error]
                    if not silent:
                        raise
                    why = f"no node that answers has that name, and {listing(silent)} does not answer"
                if why is None or not patient:
                    return target[1] if target else None, why
                if why != shown:
                    note(f"Waiting: {why}")
                shown, snapshot = why, await anext(snapshots)


@connected
def guard(
    settings: Settings,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Act without asking. Required, unless --dry-run.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Log what it would do.")] = False,
    failback: Annotated[
        bool, typer.Option("--failback", help="Move the writer back, fenced, once it is safe.")
    ] = False,
    after: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a node must be Synced for --failback.")
    ] = 60,
    save: Annotated[bool, typer.Option("--save", help="Save each change to disk.")] = False,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="For the journal, in place of its own reasons.")] = "",
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="How long a failback waits for clients.")] = 30,
    kill_after: KillAfterOption = None,
    leave_pinned: LeavePinnedOption = False,
    override: OverrideOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Keep running, and stop a node that returns after a failover from taking the writer back."""
    from proxydeck.actions.executor import Executor
    from proxydeck.actions.failback import Policy, Watchdog
    from proxydeck.actions.journal import Journal

    options = action_options(cluster, timeout, save, reason, override, kill_after, leave_pinned)
    policy = Policy(seconds("--after", after, zero=True) if failback else None, cluster)
    if not (yes or dry_run):
        raise Refused("guard changes weights without asking. Add --yes, or --dry-run to see what it would do.")
    if settings.read_only and not dry_run:
        raise Refused("guard cannot run read-only. Drop --read-only, or add --dry-run.")

    async def keep_watch() -> None:
        async with source.observing(settings) as observer:
            journal, network = Journal(), observer.network.fork()
            executor = Executor(network, journal)
            with stopping(executor.at_rest) as stop, closing(network):
                first = await observer.read()
                # A proxy that is down will come back, but a wrong password will not mend itself.
                if not first.answering and LOGIN_REFUSED in (first.proxy.error or ""):
                    raise LinkError(first.proxy.error)
                mode = f"failing back after {after:g} s" if failback else "preventing failback"
                _log(f"watching {listing(network.proxies)}, {mode}")
                await Watchdog(policy, executor, journal, options, _log, dry_run=dry_run).run(observer, stop)
        _log("stopped")

    asyncio.run(keep_watch())


def _log(line: str) -> None:
    with suppress(OSError):
        out(f"{timestamp(time.time())} {line}")
        sys.stdout.flush()
