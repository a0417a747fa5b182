"""An action under way: its connections, its claim, and what it has done so far."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from proxydeck.actions import claim
from proxydeck.actions.edits import Edit, Statement
from proxydeck.actions.outcome import Halt, Status
from proxydeck.actions.plan import Options
from proxydeck.connect.link import Link
from proxydeck.errors import Exit, LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.sessions import Session
from proxydeck.model.snapshot import Snapshot
from proxydeck.observe.held_time import HeldTime
from proxydeck.observe.observer import Observer

T = TypeVar("T")
Progress = Callable[[str], None]


class Run:
    def __init__(
        self,
        observer: Observer,
        snapshot: Snapshot,
        options: Options,
        token: str,
        progress: Progress,
        stop: asyncio.Event,
    ) -> None:
        self.observer = observer
        self.network = observer.network
        # The reading that the steps were planned from.
        self.snapshot = snapshot
        self.options = options
        self.token = token
        self.stop = stop
        # The proxies still taking part, and those that dropped out, with the reason.
        self.proxies = [proxy.address for proxy in snapshot.answering]
        self.lost: dict[Address, str] = {}
        # Whether a statement that changes something has been sent and not taken back.
        self.changed = False
        self.longest_hold: float | None = None
        self.ended: list[Session] = []
        self.left: tuple[Session, ...] = ()
        self.steps_done = 0
        self.started = time.monotonic()
        # The temporary settings that may be in force, and until when the rules among them must stay.
        self.temporary: list[Edit] = []
        self.rules_needed_until = 0.0
        # A check that is out of turn may come until then, and the log cannot foretell it.
        self.extra_check_by = 0.0
        self.held_times = {address: HeldTime() for address in self.proxies}
        # Seconds to leave between two readings of the process list, going by what the last one cost.
        self.listing_pause = 0.0
        # Set during a hold: the seconds for which proxies that have answered wait for one that has not.
        self.straggle: float | None = None
        self._progress = progress
        self._renewed = time.monotonic()

    def say(self, text: str) -> None:
        """A terminal that has gone away must not break the action."""
        with contextlib.suppress(OSError, ValueError):
            self._progress(text)

    async def each(self, call: Callable[[Address, Link], Awaitable[T]]) -> dict[Address, T]:
        """Call all remaining proxies at once, and wait for them all. One that fails drops out of the action."""
        answers: dict[Address, T] = {}

        async def ask(address: Address) -> None:
            try:
                answers[address] = await call(address, self.network.proxy(address))
            except (LinkError, StatementError) as error:
                self.drop(address, str(error))

        tasks = {asyncio.ensure_future(ask(address)): address for address in self.proxies}
        pending = set(tasks)
        try:
            while pending:
                patience = self.straggle if answers else None
                done, pending = await asyncio.wait(pending, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
                if not done:
                    break
        finally:
            for task in pending:
                task.cancel()
                self.drop(tasks[task], "it did not answer while the others were holding transactions")
        return answers

    async def send(self, statements: Iterable[Statement]) -> None:
        """Each proxy gets its own statements in order. None of them is ever sent twice."""
        statements = list(statements)

        async def send_own(address: Address, link: Link) -> None:
            for statement in statements:
                if statement.server == address:
                    try:
                        await link.execute(statement.sql)
                    except LinkError:
                        # It may have arrived.
                        self.changed = True
                        raise
                    self.changed = True

        await self.each(send_own)

    def drop(self, address: Address, reason: str) -> None:
        if address in self.proxies:
            self.proxies.remove(address)
            self.lost[address] = reason

    async def read(self, *, whole: bool = True) -> Snapshot:
        """A proxy that does not answer drops out of the action."""
        snapshot = await self.observer.read_proxies(whole=whole)
        for proxy in snapshot.proxies:
            if proxy.error:
                self.drop(proxy.address, proxy.error)
        return snapshot

    async def pause(self, seconds: float) -> None:
        """Wait, keeping the claim. Ends the action if it was interrupted or has no proxy left."""
        end = time.monotonic() + seconds
        while True:
            self.check()
            await self.renew()
            if (left := end - time.monotonic()) <= 0:
                return
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self.stop.wait(), min(left, 1))

    def check(self) -> None:
        if not self.proxies:
            raise self.cut_off()
        if self.stop.is_set() and self.changed:
            raise Halt(Status.DIVERGED, "Interrupted after a change was made.")
        if self.stop.is_set():
            raise Halt(Status.REFUSED, "Interrupted.", Exit.REFUSED)

    def cut_off(self) -> Halt:
        reasons = " ".join(reason if str(a) in reason else f"{a}: {reason}." for a, reason in self.lost.items())
        if not self.changed:
            return Halt(Status.REFUSED, reasons, Exit.UNREACHABLE)
        advice = "ProxySQL's monitor settles on one writer by itself. Run `proxydeck recover` once the proxy answers."
        return Halt(Status.UNFINISHED, f"{reasons} {advice}")

    async def renew(self, within: float = claim.LIFETIME / 3) -> None:
        """Renew the claim, unless that was done in the last `within` seconds."""
        if time.monotonic() - self._renewed < within:
            return
        self._renewed = time.monotonic()
        for address, kept in (await self.each(lambda _, link: claim.renew(link, self.token))).items():
            if not kept:
                self.drop(address, "its claim ran out and another console has taken over")


def on_all(proxies: Sequence[Address], sql: str) -> list[Statement]:
    return [Statement.plain(address, sql) for address in proxies]
