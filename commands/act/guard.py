"""`guard`: keep watching, and control failback."""

import asyncio
import sys
import time
from contextlib import closing, suppress
from typing import Annotated

import typer

from proxydeck.commands.support import source
from proxydeck.commands.support.acting import (
    KillAfterOption,
    LeavePinnedOption,
    OverrideOption,
    action_options,
    seconds,
    stopping,
)
from proxydeck.commands.support.options import ConnectionOptions
from proxydeck.commands.support.output import (
    ClusterOption,
    out,
    timestamp,
)
from proxydeck.connect.wording import LOGIN_REFUSED
from proxydeck.errors import LinkError, Refused
from proxydeck.model.text import listing


def guard(
    resolve: ConnectionOptions,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Act without asking. Required, unless --dry-run.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only log what it would do.")] = False,
    failback: Annotated[
        bool, typer.Option("--failback", help="Switch back to a returned node once it is safe, as promote does.")
    ] = False,
    after: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a node must be Synced for --failback.")
    ] = 60,
    save: Annotated[bool, typer.Option("--save", help="Save each change to disk.")] = False,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="A reason for the journal, in place of guard's own.")
    ] = "",
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="How long a failback waits for clients.")] = 30,
    kill_after: KillAfterOption = None,
    leave_pinned: LeavePinnedOption = False,
    override: OverrideOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Keep running, and stop a node that returns after a failover from taking the writer back."""
    from proxydeck.actions.execution.executor import Executor
    from proxydeck.actions.execution.journal import Journal
    from proxydeck.watch.guard import Policy, Watchdog

    settings = resolve()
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
                # A proxy that is down will come back, but a wrong password stays wrong.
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
