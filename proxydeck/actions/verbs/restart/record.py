"""The record of how far a cluster's rolling restart has come, and the lock that allows only one such run at a time.

Both are a row on each proxy, where every account sees them. The lock is a lease, like the claim of an action, in
the admin's in-memory database. A file of this account has a copy of the record, which outlasts a restart of the
proxies. A lock on a second file shows at once whether this account's last run is alive. docs/runbooks.md describes
the stored form.
"""

import asyncio
import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, field
from enum import Enum
from pathlib import Path

from proxydeck.actions.halt import Halt
from proxydeck.actions.planning.journal_entry import LIFETIME
from proxydeck.actions.records.claim import Lease
from proxydeck.actions.retries import retried
from proxydeck.actions.switch.command import CommandProcess
from proxydeck.connect.link import Network
from proxydeck.errors import DeckError, InputError, Refused, StatementError
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.model.edits import Guard
from proxydeck.model.quoting import literal
from proxydeck.observe.readings import NOW
from proxydeck.storage import Damaged, Newer, parsed, privately, write_whole

VERSION = 1
# A run that has made no progress for this many seconds is not resumed.
RESUMABLE_FOR = 24 * 3600
_RENEW_EVERY = 3
_FOR_EVER = 10**12


class TurnStage(str, Enum):
    # The command has yet to run, or has failed.
    DRAINING = "draining"
    # The command has been started, and nobody has seen it end.
    RUNNING = "running"
    # The command has ended, and the node has not yet been seen to restart.
    RAN = "ran"
    RESTARTED = "restarted"


@frozen
class Turn:
    """The node that the run has taken out."""

    node: Address
    stage: TurnStage
    # False if somebody else had drained the node, which then stays drained.
    undrain: bool
    # The latest second in which the server can have started before the command, on the node's clock.
    started: int | None = None
    process: CommandProcess | None = None
    # Those of the node's values before the command that a restart may lose.
    before: Mapping[str, str] = field(default_factory=dict)


@frozen
class RestartRecord:
    id: str
    # When the run began, and when this record last changed.
    began: float
    at: float
    # A salted hash, which shows whether a repeat has another command.
    command: str
    nodes: tuple[Address, ...]
    # The writers when the run began, for --failback.
    writers: tuple[Address, ...]
    done: tuple[Address, ...] = ()
    turn: Turn | None = None
    finished: bool = False

    def is_resumable(self, now: float) -> bool:
        return not self.finished and bool(self.done or self.turn) and now - self.at < RESUMABLE_FOR


def encode(record: RestartRecord) -> str:
    fields = asdict(record, dict_factory=lambda pairs: {name: value for name, value in pairs if value != {}})
    return json.dumps({"version": VERSION, **fields})


def decode(text: str | bytes, where: object) -> RestartRecord | None:
    """The record, or None if there is none or it is damaged. Raises Refused if a later release wrote it."""
    try:
        return parsed(text, RestartRecord, VERSION)
    except Newer:
        raise Refused(
            f"A later release of proxydeck wrote the record of the last rolling restart ({where}). "
            "Use that release. Nothing was changed."
        ) from None
    except Damaged:
        return None


class RestartStore:
    def __init__(self, network: Network, proxies: Sequence[Address], cluster_id: str, folder: Path) -> None:
        self._network = network
        # Every run locks in the same order, so that of two runs exactly one gets the first proxy.
        self._proxies = sorted(proxies)
        key = hashlib.sha256(cluster_id.encode(errors="replace")).hexdigest()[:16]
        self._file = folder / f"{key}.json"
        self._lock_file = folder / f"{key}.lock"
        self._lease = Lease(os.urandom(8).hex(), "proxydeck_restart", "cluster", key)
        self._holder = ""
        self._record: RestartRecord | None = None
        self._writing = asyncio.Lock()

    async def read(self) -> tuple[RestartRecord | None, Guard | None]:
        """The latest record, wherever it is, and the guard that objects if another run is alive. Changes nothing."""
        copies, rival = [], None
        with contextlib.suppress(OSError):
            copies.append(decode(self._file.read_bytes(), self._file))
        dead = self._dead_token()
        for proxy in self._proxies:
            for token, holder, is_live, body in await self._rows(proxy):
                copies.append(decode(body or "", f"on {proxy}"))
                if is_live == "1" and token not in (dead, self._lease.token):
                    rival = _claimed(f"{holder}, on {proxy}")
        return max(filter(None, copies), key=lambda record: record.at, default=None), rival

    @contextlib.asynccontextmanager
    async def locked(self, holder: str) -> AsyncIterator[None]:
        """Hold the lock, or raise Halt."""
        self._holder = holder
        with self._own_lock() as dead:
            renewing = None
            try:
                for proxy in self._proxies:
                    if not await self._take(proxy, [dead], LIFETIME):
                        raise Halt.refusal(_claimed(f"on {proxy}"))
                renewing = asyncio.create_task(self._keep_renewing())
                yield
            finally:
                async with self._writing:
                    if renewing:
                        renewing.cancel()
                    for proxy in self._proxies:
                        # A lock that cannot be given up runs out by itself.
                        with contextlib.suppress(DeckError):
                            await self._lease.renew(self._network.proxy(proxy), -LIFETIME)

    async def save(self, record: RestartRecord, *, everywhere: bool) -> None:
        """Store the record. Raises Halt if another run has taken over.

        With `everywhere`, a proxy that does not answer is an error too. Otherwise it gets the record when it is back.
        """
        async with self._writing:
            self._record = record
            silent = await self._renew()
            try:
                write_whole(self._file, encode(self._record) + "\n")
            except OSError as error:
                raise self._unwritable(error) from None
        if silent and everywhere:
            raise silent[0]

    async def _rows(self, proxy: Address) -> Sequence[Sequence[str | None]]:
        sql = f"SELECT token, holder, expires > {NOW}, record {self._lease.row}"
        try:
            return (await self._network.proxy(proxy).query(sql)).rows
        except StatementError as error:
            if error.is_missing_table:
                return ()
            raise

    async def _take(self, proxy: Address, dead: Collection[str], patience: float) -> bool:
        record = literal(encode(self._record)) if self._record else f"(SELECT record {self._lease.row})"
        link = self._network.proxy(proxy)
        return await retried(lambda: self._lease.take(link, self._holder, dead, patience, record=record))

    async def _renew(self) -> list[DeckError]:
        """Write our row again, also on a proxy that has restarted. Returns the errors of those that did not answer."""
        silent = []
        for proxy in self._proxies:
            try:
                # Any other row counts, even one that has run out, because its run has acted since we last did.
                if not await self._take(proxy, (), _FOR_EVER):
                    raise Halt.refusal(Guard("claimed", f"Another rolling restart has taken over on {proxy}."))
            except DeckError as error:
                silent.append(error)
        return silent

    async def _keep_renewing(self) -> None:
        # If the lock is lost, the next `save` reports it.
        with contextlib.suppress(Halt):
            while True:
                await asyncio.sleep(_RENEW_EVERY)
                async with self._writing:
                    await self._renew()

    @contextlib.contextmanager
    def _own_lock(self) -> Iterator[str]:
        """Lock this account's file and put our token in it. Yields the token of the run that had it last."""
        with contextlib.ExitStack() as stack:
            try:
                self._lock_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                file = stack.enter_context(open(self._lock_file, "a+", errors="replace", opener=privately))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                file.seek(0)
                dead = _token_in(file.read())
                file.truncate(0)
                file.write(self._lease.token)
                file.flush()
            except BlockingIOError:
                raise Halt.refusal(_claimed("from this account")) from None
            except OSError as error:
                raise self._unwritable(error) from None
            yield dead

    def _dead_token(self) -> str | None:
        """The token of this account's last run, if that has ended."""
        with contextlib.suppress(OSError), open(self._lock_file, errors="replace") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return _token_in(file.read())
        return None

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(
            f"The progress cannot be written to {self._file.parent}: {error.strerror}. "
            "Free some space or fix its permissions, or set XDG_STATE_HOME to another folder."
        )


def _claimed(who: str) -> Guard:
    return Guard(
        "claimed",
        f"Another rolling restart of this cluster is under way ({who}). If it has died, its lock ends within "
        f"{LIFETIME} s.",
    )


def _token_in(text: str) -> str:
    return text if text.isalnum() else ""
