"""An action under way: the proxies that it has claimed, and what it has done so far."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import TypeVar

from proxydeck.actions.halt import CutOff, Halt
from proxydeck.actions.planning.journal_entry import Entry, Status
from proxydeck.actions.planning.outcome import Pause
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.records.claim import Changed, ClaimedProxy, ClaimLost
from proxydeck.errors import DeckError, Exit, LinkError
from proxydeck.model.address import Address
from proxydeck.model.edits import SERVERS_TABLE, Edit
from proxydeck.model.proxy import Proxy
from proxydeck.model.sessions import Session
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.model.text import listing
from proxydeck.observe.observer import Observer

T = TypeVar("T")
Progress = Callable[[str], None]
_RENEW_EVERY = 2.0
# A LOAD of variables brings the monitor's next check forward, to when it next wakes: every half second.
_MONITOR_WAKES_WITHIN = 0.6


class Phase(IntEnum):
    """How far an action has come. That decides what a fault leads to."""

    # The proxies are being claimed, and the plan is being made again.
    PLANNED = auto()
    # The plan still stands, and nothing has been written. A fault is a refusal.
    BEGUN = auto()
    # Memory has been edited, or temporary settings have been made. They are put back after a fault.
    EDITED = auto()
    # Staged rows have been written too, so clients may have been paused.
    STAGED = auto()
    # A change has been sent that is meant to last. From here on, a repair completes the action.
    COMMITTED = auto()


@dataclass
class StepReport:
    """What the steps have done or seen, for the outcome."""

    remarks: list[str] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)
    # The sessions that were ended, and those that were left on the old writer.
    ended: list[Session] = field(default_factory=list)
    left: Sequence[Session] = ()
    # The nodes whose rows somebody else has edited meanwhile.
    edited_by_others: set[Address] = field(default_factory=set)
    # What was seen of the new writers' writes. None until a step has seen the predicted writers.
    verdicts: Sequence[str] | None = None
    # Who was last seen to replicate from whom.
    replication: str = ""
    # Whether a repair has taken over from the steps.
    was_repaired: bool = False

    def remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)


@dataclass
class Borrowed:
    """The temporary settings that may be in force. `temporary.py` keeps this."""

    edits: list[Edit] = field(default_factory=list)
    # When some were last loaded or unloaded, and until when the rules among them must stay.
    loaded_at: float = 0.0
    rules_needed_until: float = 0.0

    def forget(self, proxy: Address, edits: Collection[Edit] | None = None) -> None:
        """Note that the proxy no longer has these, or any."""
        self.edits = [e for e in self.edits if e.proxy != proxy or (edits is not None and e not in edits)]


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
        self.stop = stop
        self.claimed = {
            proxy.address: ClaimedProxy(
                proxy.address, self.network.proxy(proxy.address), token, observer.clock, self._note_write
            )
            for proxy in snapshot.answering
        }
        # The journal entry under which the proxies keep the staged rows. For `recover` it is the one being recovered.
        self.recorded_as = self._token = token
        self.phase = Phase.PLANNED
        self.report = StepReport()
        self.temporary = Borrowed()
        # Whether a proxy has dropped out since the steps began, or since the last repair.
        self.disturbed = False
        # Whether the writer is failing. A switch away from it then skips every wait that is not essential.
        self.urgent = False
        # This event is set except while memory has staged rows.
        self.at_rest = asyncio.Event()
        self.at_rest.set()
        self.started = time.monotonic()
        # Until this time ProxySQL may make an extra check, which its log cannot predict.
        self.extra_check_by = 0.0
        # Seconds to leave between two readings of the process list, going by what the last one cost.
        self.listing_interval = 0.0
        # The phase that a commit which is taken back returns to.
        self._before_commit = self.phase
        self._progress = progress

    def begin(self) -> None:
        self._reach(Phase.BEGUN)

    def commit(self) -> None:
        self.phase = Phase.COMMITTED

    def take_back_commit(self) -> None:
        self.phase = self._before_commit

    def _note_write(self) -> None:
        self._reach(Phase.EDITED if self.at_rest.is_set() else Phase.STAGED)

    def _reach(self, phase: Phase) -> None:
        self.phase, self._before_commit = max(self.phase, phase), max(self._before_commit, phase)

    @property
    def is_recovery(self) -> bool:
        return self.recorded_as != self._token

    @property
    def wrote(self) -> bool:
        """Whether anything has been sent that changes something, even for a moment."""
        return self.phase >= Phase.EDITED

    @property
    def committed(self) -> bool:
        return self.phase is Phase.COMMITTED

    @property
    def changed(self) -> bool:
        return self.committed or bool(self.report.ended)

    @property
    def lost(self) -> dict[Address, DeckError]:
        """The proxies that have dropped out, with the reason."""
        return {address: proxy.lost for address, proxy in self.claimed.items() if proxy.lost}

    @property
    def proxies(self) -> list[Address]:
        """The proxies that still take part in the action."""
        return [address for address, proxy in self.claimed.items() if not proxy.lost]

    @property
    def may_return(self) -> list[Address]:
        """The proxies that have dropped out, except those on which another console has taken the claim."""
        return [address for address, reason in self.lost.items() if not isinstance(reason, ClaimLost)]

    def follow(self, entry: Entry) -> None:
        """Keep the staged rows under this entry, which the proxies have already if it is an earlier action's."""
        for address, proxy in self.claimed.items():
            proxy.has_entry = address in entry.kept_on
        self.recorded_as = entry.id

    def note_load_of(self, module: Module) -> None:
        if module is catalog.VARIABLES:
            self.extra_check_by = time.monotonic() + _MONITOR_WAKES_WITHIN

    @contextlib.contextmanager
    def repairing(self, *, urgent: bool) -> Iterator[asyncio.Event]:
        """No interruption ends a step inside this. Yields the event that shows whether there has been one."""
        stop, self.stop, self.urgent = self.stop, asyncio.Event(), urgent
        self.report.was_repaired = True
        try:
            yield stop
        finally:
            self.stop, self.urgent = stop, False

    def planned(self, address: Address) -> Proxy:
        return next(proxy for proxy in self.snapshot.proxies if proxy.address == address)

    def say(self, text: str) -> None:
        """Report progress. Errors are ignored, because a terminal that has gone away must not break the action."""
        with contextlib.suppress(OSError, ValueError):
            self._progress(text)

    @contextlib.contextmanager
    def staging(self) -> Iterator[None]:
        self.at_rest.clear()
        try:
            yield
        finally:
            self.at_rest.set()

    async def each(self, call: Callable[[Address, ClaimedProxy], Awaitable[T]]) -> dict[Address, T]:
        """Call all remaining proxies at once, and wait for them all. One that fails drops out of the action."""
        answers: dict[Address, T] = {}

        async def ask(address: Address) -> None:
            try:
                answers[address] = await call(address, self.claimed[address])
            except DeckError as error:
                self.drop(address, error)

        for failure in await asyncio.gather(*map(ask, self.proxies), return_exceptions=True):
            if failure:
                raise failure
        return answers

    async def all(self, call: Callable[[Address, ClaimedProxy], Awaitable[T]]) -> dict[Address, T]:
        """Like `each`, but the step ends if a proxy has dropped out."""
        answers = await self.each(call)
        self.check_proxies()
        return answers

    async def edit(self, edits: Sequence[Edit]) -> None:
        """Make the edits. Each proxy gets its own, in order."""

        async def make(address: Address, proxy: ClaimedProxy) -> None:
            for edit in (edit for edit in edits if edit.proxy == address):
                await proxy.edit(edit)

        await self.all(make)

    def drop(self, address: Address, reason: DeckError) -> None:
        if address in self.proxies:
            self.claimed[address].lost = reason
            self.disturbed = True

    async def read(self, *, whole: bool = True) -> Snapshot:
        """Read the proxies that take part. The step ends if one of them cannot be read, or has restarted."""
        snapshot = await self.observer.read_proxies(whole=whole, only=self.proxies)
        for proxy in snapshot.proxies:
            if reason := why_unreadable(proxy):
                self.drop(proxy.address, LinkError(reason))
        await self.renew(within=0)
        self.check_proxies()
        return snapshot

    async def sleep(self, seconds: float) -> None:
        """Wait, keeping the claim. Ends the step if the action was interrupted or a proxy has dropped out."""
        end = time.monotonic() + seconds
        while True:
            await self.renew()
            self.check()
            if (left := end - time.monotonic()) <= 0:
                return
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self.stop.wait(), min(left, 1))

    def check(self) -> None:
        self.check_proxies()
        if self.stop.is_set() and self.changed:
            raise Halt(Status.DIVERGED, "Interrupted after a change was made.")
        if self.stop.is_set():
            raise Halt.stop("Interrupted.")

    def check_proxies(self) -> None:
        if self.disturbed:
            refused = all(isinstance(reason, Changed | ClaimLost) for reason in self.lost.values())
            raise CutOff(self.losses, Exit.REFUSED if refused else Exit.UNREACHABLE)

    @property
    def losses(self) -> str:
        """Why proxies have dropped out, in sentences.

        The advice in an error is left out, because it is meant for a first connection.
        """
        taken = [address for address, reason in self.lost.items() if isinstance(reason, ClaimLost)]
        reasons = ((a, str(reason).partition(". ")[0].rstrip(".")) for a, reason in self.lost.items() if a not in taken)
        sentences = [f"{why}." if str(address) in why else f"{address}: {why}." for address, why in reasons]
        return " ".join(sentences + [f"This action has lost its claim on {listing(taken)}."] * bool(taken))

    async def renew(self, within: float = _RENEW_EVERY) -> None:
        """Renew the claim, unless that was done in the last `within` seconds."""
        await self.each(lambda _, proxy: proxy.confirm(within))


def why_unreadable(proxy: Proxy) -> str | None:
    """Why a reading of the proxy cannot be used, or None if it can.

    A table that could not be read looks empty, so nothing may be concluded from it.
    """
    tables = ((name, layer) for name in (SERVERS_TABLE, catalog.DEFINITIONS[0]) for layer in Layer)
    missing = (proxy.why_not(*table) for table in (*tables, (catalog.POOL, Layer.MEMORY)))
    return proxy.error or next(filter(None, missing), None)
