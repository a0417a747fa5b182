"""What `guard` and `watch` share: the options of failback control, the first reading, and the log."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from proxydeck.commands.support.acting import (
    KillAfterOption,
    LeavePinnedOption,
    OverrideOption,
    Planning,
    SaveOption,
    stopping,
)
from proxydeck.commands.support.options import ClusterOption, Shared, checked_seconds
from proxydeck.commands.support.output import out, timestamp
from proxydeck.errors import LinkCause, LinkError, Refused
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.observer import Observer
from proxydeck.settings.values import Settings

if TYPE_CHECKING:
    from proxydeck.watch.loop import Duty


@dataclass(frozen=True)
class Guarding(Planning):
    """The options of failback control."""

    yes: Annotated[bool, typer.Option("--yes", "-y", help="Act without asking. Required, unless --dry-run.")] = False
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only log what it would do.")] = False
    failback: Annotated[
        bool, typer.Option("--failback", help="Switch back to a returned node once it is safe, as promote does.")
    ] = False
    after: Annotated[float, typer.Option(metavar="SECONDS", help="How long a node must be Synced for --failback.")] = 60
    save: SaveOption = None
    reason: Annotated[str, typer.Option(metavar="TEXT", help="A reason for the journal, in place of guard's own.")] = ""
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="How long a failback waits for clients.")] = 30
    kill_after: KillAfterOption = None
    leave_pinned: LeavePinnedOption = False
    override: OverrideOption = None
    cluster: ClusterOption = None

    @property
    def mode(self) -> str:
        return f"failing back after {self.after:g} s" if self.failback else "preventing failback"

    def check(self, settings: Settings) -> None:
        """Refuse bad options before anything connects."""
        self.plan_options()
        if self.failback:
            checked_seconds("--after", self.after, zero=True)
        if not (self.yes or self.dry_run):
            raise Refused("guard changes weights without asking. Add --yes, or --dry-run to see what it would do.")
        if settings.read_only and not self.dry_run:
            raise Refused("guard cannot run read-only. Drop --read-only, or add --dry-run.")

    @asynccontextmanager
    async def on_duty(self, observer: Observer) -> AsyncIterator[tuple["Duty", asyncio.Event]]:
        """Gives the guard's duty, and the event that a signal sets."""
        from proxydeck.actions.execution.executor import Executor
        from proxydeck.actions.records.journal import Journal
        from proxydeck.watch.guard import Policy, Watchdog

        journal, network = Journal(), observer.network.fork()
        executor = Executor(network, journal)
        policy = Policy(self.after if self.failback else None, self.cluster)
        watchdog = Watchdog(policy, executor, journal, self.plan_options(), log, dry_run=self.dry_run)
        with stopping(executor.at_rest) as stop, closing(network):
            async with watchdog.on_duty(observer, stop) as duty:
                yield duty, stop


GuardOptions = Annotated[Guarding, Shared(Guarding)]


async def first_reading(observer: Observer) -> Snapshot:
    first = await observer.read()
    # A proxy that is down will come back, but a wrong password stays wrong.
    if not first.answering and first.proxy.frame.cause is LinkCause.LOGIN_REFUSED:
        raise LinkError(first.proxy.error or "", LinkCause.LOGIN_REFUSED)
    return first


def log(line: str) -> None:
    with suppress(OSError):
        out(f"{timestamp(time.time())} {line}")
        sys.stdout.flush()
