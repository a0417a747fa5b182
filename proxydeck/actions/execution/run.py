"""An action under way: the proxies that it has claimed, and what it has done so far."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

from proxydeck.actions.execution.claimed import Changed, ClaimedProxy, ClaimLost
from proxydeck.actions.execution.halt import CutOff, Halt
from proxydeck.actions.planning.edits import SERVERS_TABLE, Edit
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.outcome import Pause
from proxydeck.actions.planning.plan import Options
from proxydeck.errors import DeckError, Exit, LinkError
from proxydeck.model import catalog
from proxydeck.model.address import Address
from proxydeck.model.catalog import Layer
from proxydeck.model.proxy import Proxy
from proxydeck.model.sessions import Session
from proxydeck.model.snapshot import Snapshot
from proxydeck.model.text import listing
from proxydeck.observe.kept_time import KeptTime
from proxydeck.observe.observer import Observer

T = TypeVar("T")
Progress = Callable[[str], None]
_RENEW_EVERY = 2.0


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
        # The journal entry under which the proxies keep the staged rows. For `recover` it is the one being recovered.
        self.recorded_as = token
        # The proxies that do not have that entry yet.
        self.unrecorded: set[Address] = set()
        self.stop = stop
        self.claimed = {
            proxy.address: ClaimedProxy(proxy.address, self.network.proxy(proxy.address), token, observer.clock)
            for proxy in snapshot.answering
        }
        # Every row that has been staged, by proxy.
        self.staged: dict[Address, list[Edit]] = {address: [] for address in self.claimed}
        # `lost` has the proxies that have dropped out, with the reason. `disturbed` says whether one has dropped out
        # since the steps began.
        self.lost: dict[Address, DeckError] = {}
        self.disturbed = False
        self.restarted: set[Address] = set()
        # Whether a change has been sent that is meant to last. From then on, a repair completes the action.
        self.committed = False
        # Whether the writer is failing. A switch away from it then skips every wait that is not essential.
        self.urgent = False
        # This event is set except while memory has staged rows.
        self.at_rest = asyncio.Event()
        self.at_rest.set()
        self.has_staged = False
        # Sentences for the outcome's message.
        self.remarks: list[str] = []
        # Whether a step has seen the predicted writers, and what was seen of a new one's writes.
        self.verified = False
        self.trial_verdict = ""
        # The nodes whose rows somebody else has edited meanwhile.
        self.edited_by_others: set[Address] = set()
        self.pauses: list[Pause] = []
        self.ended: list[Session] = []
        self.left: tuple[Session, ...] = ()
        self.steps_done = 0
        self.started = time.monotonic()
        # The temporary settings that may be in force, and until when the rules among them must stay.
        self.temporary: list[Edit] = []
        self.rules_needed_until = 0.0
        # When temporary settings were last loaded or unloaded.
        self.temporary_loaded_at = 0.0
        # The proxies on which other people's unloaded edits may be set aside.
        self.set_aside_on: set[Address] = set()
        # Until this time ProxySQL may make an extra check, which its log cannot predict.
        self.extra_check_by = 0.0
        self.kept_times = {address: KeptTime() for address in self.claimed}
        # Seconds to leave between two readings of the process list, going by what the last one cost.
        self.listing_interval = 0.0
        self._progress = progress

    @property
    def proxies(self) -> list[Address]:
        """The proxies that still take part in the action."""
        return [address for address in self.claimed if address not in self.lost]

    @property
    def may_return(self) -> list[Address]:
        """The proxies that have dropped out, except those on which another console has taken the claim."""
        return [address for address, reason in self.lost.items() if not isinstance(reason, ClaimLost)]

    @property
    def wrote(self) -> bool:
        """Whether anything has been sent that changes something, even for a moment."""
        return self.committed or any(proxy.wrote for proxy in self.claimed.values())

    @property
    def changed(self) -> bool:
        return self.committed or bool(self.ended)

    @property
    def longest_pause(self) -> float | None:
        return max((pause.seconds for pause in self.pauses), default=None)

    def commit(self) -> None:
        self.committed = True

    def planned(self, address: Address) -> Proxy:
        return next(proxy for proxy in self.snapshot.proxies if proxy.address == address)

    def say(self, text: str) -> None:
        """Report progress. Errors are ignored, because a terminal that has gone away must not break the action."""
        with contextlib.suppress(OSError, ValueError):
            self._progress(text)

    def remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)

    @contextlib.contextmanager
    def staging(self) -> Iterator[None]:
        self.at_rest.clear()
        self.has_staged = True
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
            self.lost[address] = reason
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
            raise Halt(Status.REFUSED, "Interrupted.", Exit.REFUSED)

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
