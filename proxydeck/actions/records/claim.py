"""The claim: one action at a time on a proxy, whichever machine it comes from.

The claim is a row in a table of the admin's in-memory database, which no LOAD, SAVE or cluster sync carries and a
restart drops. It runs out by the proxy's own clock unless its owner renews it.

A write to a table carries its own condition: the claim is ours, and the rows are as we last saw them. The proxy tests
that in the same statement, so it is safe however long the console was suspended. LOAD, SAVE and KILL can carry no
condition. They are sent only straight after a look at the claim and the rows.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import NamedTuple

from proxydeck.actions import retries
from proxydeck.actions.planning.journal_entry import LIFETIME, Claim
from proxydeck.connect.link import Link
from proxydeck.errors import DeckError, Exit, LinkError, StatementError
from proxydeck.frozen import frozen
from proxydeck.model import drift, quoting
from proxydeck.model.address import Address
from proxydeck.model.edits import Edit
from proxydeck.model.frame import Row, Table
from proxydeck.model.proxy import Proxy
from proxydeck.model.quoting import literal, row
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer, Module
from proxydeck.observe.proxy import KeptTime
from proxydeck.observe.readings import NOW
from proxydeck.observe.tables import read_module

# The owner renews its claim more often than this many seconds, and sends no write if the claim is older.
RENEWED_WITHIN = 7
# After this many seconds without a renewal, `recover` may take the claim in order to end a pause.
ABANDONED_AFTER = 9
TABLE = "proxydeck_claim"
SELECT = f"SELECT token, holder, expires - {NOW} FROM {TABLE}"
# A LOAD may be sent for this many seconds after the rows were checked, plus the round trips that the check takes.
_FRESH = 0.25
# Looks at the rows, and raises if they are not as expected.
Look = Callable[[], Awaitable[None]]


async def read(link: Link) -> Claim | None:
    try:
        table = await link.query(SELECT)
    except StatementError:
        # Nobody has acted since the proxy started.
        return None
    return decode(table.rows)


def decode(rows: Iterable[Row]) -> Claim | None:
    """The claim in the rows that SELECT gives."""
    return next((Claim(token or "", holder or "", float(left or 0)) for token, holder, left in rows), None)


@frozen
class Lease:
    """A row that one console has at a time. By default it is the claim."""

    token: str
    table: str = TABLE
    key_column: str = "id"
    key: int | str = 1

    async def take(
        self, link: Link, holder: str, dead: Collection[str] = (), patience: float = LIFETIME, **more: str
    ) -> bool:
        """Take or renew it and return True, unless another console has it. `more` has the SQL of further columns.

        Another console's row counts if it was renewed in the last `patience` seconds and its token is not `dead`.
        """
        cells = {"token": literal(self.token), "holder": literal(holder), "expires": f"{NOW} + {LIFETIME}", **more}
        key = f"{self.key_column} {'INT' if isinstance(self.key, int) else 'TEXT'} PRIMARY KEY"
        await link.execute(f"CREATE TABLE IF NOT EXISTS {self.table} ({key}, {', '.join(cells)})")
        rivals = f"{self.row} AND expires > {NOW} + {LIFETIME - patience} AND token NOT IN {row([self.token, *dead])}"
        values = ", ".join([literal(self.key), *cells.values()])
        return await link.execute(f"REPLACE INTO {self.table} SELECT {values} WHERE NOT EXISTS (SELECT 1 {rivals})") > 0

    @property
    def row(self) -> str:
        """The end of a SELECT of the row, whoever has it."""
        return f"FROM {self.table} WHERE {self.key_column} = {literal(self.key)}"

    @property
    def is_ours(self) -> str:
        """An SQL condition. A write with it does nothing once another console has the lease."""
        return f"EXISTS (SELECT 1 FROM {self.table} WHERE token={literal(self.token)})"

    async def renew(self, link: Link, seconds: float = LIFETIME) -> bool:
        sql = f"UPDATE {self.table} SET expires={NOW} + {seconds} WHERE token={literal(self.token)}"
        return await link.execute(sql) > 0

    async def delete(self, link: Link) -> None:
        await link.execute(f"DELETE FROM {self.table} WHERE token={literal(self.token)}")


class Restarted(LinkError):
    """The claim's table is gone, as is everything else that was not on disk."""


class ClaimLost(LinkError):
    """Another console has taken the claim."""


class Changed(DeckError):
    """Something that the action relies on is no longer as it was read."""

    exit = Exit.REFUSED


class Moment(NamedTuple):
    """A time on both clocks, because the monotonic one stands still while a laptop sleeps."""

    monotonic: float
    wall: float


class ClaimedProxy:
    """A proxy that an action has claimed. Every write of an action goes through this, which is what keeps it safe."""

    def __init__(
        self, address: Address, link: Link, token: str, clock: Callable[[], float], note_write: Callable[[], None]
    ) -> None:
        self.address = address
        # To be called before a statement that changes the configuration or ends a session.
        self.note_write = note_write
        # Why the proxy has dropped out of the action, while it has.
        self.lost: DeckError | None = None
        self.has_restarted = False
        # Whether it stores the action's journal entry, and whether other people's unloaded edits may be set aside.
        self.has_entry = self.has_set_aside = False
        # Every row that has been staged.
        self.staged: list[Edit] = []
        self.kept_time = KeptTime()
        # Whether the console has been suspended for long enough that another may have acted meanwhile.
        self.was_away = False
        self._link = link
        self._lease = Lease(token)
        self._clock = clock
        self._round_trip = 0.0
        # When the claim was last renewed, when that was last tried, and when it was last seen to be ours.
        self._renewed = self._tried = self.last_seen = self.now()
        self._sending: asyncio.Future[int] | None = None

    def now(self) -> Moment:
        return Moment(time.monotonic(), self._clock())

    def since(self, moment: Moment) -> float:
        return max(time.monotonic() - moment.monotonic, self._clock() - moment.wall)

    async def query(self, sql: str) -> Table:
        await self._after_last_write()
        return await self._link.query(sql)

    async def execute(self, sql: str) -> int:
        """Send a statement that changes no configuration, such as a line for the log."""
        await self._after_last_write()
        return await self._link.execute(sql)

    async def take(self, holder: str, dead: Collection[str] = (), patience: float = LIFETIME) -> bool:
        sent = self.now()
        taken = await retries.retried(lambda: self._lease.take(self, holder, dead, patience))
        self._renewed = self._tried = sent
        self._round_trip = min(self.since(sent) / 2, 1.0)
        return taken

    async def confirm(self, within: float = 0.0) -> None:
        """Renew the claim, unless that was done in the last `within` seconds."""
        if self.since(self._renewed) < within:
            return
        self.was_away = self.was_away or self.since(self._tried) > ABANDONED_AFTER
        sent = self._tried = self.now()
        try:
            kept = await retries.retried(lambda: self._lease.renew(self))
        except StatementError as error:
            if error.is_missing_table:
                raise Restarted(f"{self.address} has restarted, with the configuration on its disk.") from None
            raise
        if not kept:
            raise ClaimLost(f"This action has lost its claim on {self.address} to another console.")
        self._renewed = self.last_seen = sent
        self.was_away = False

    async def release(self) -> None:
        await retries.retried(lambda: self._lease.delete(self))

    async def is_true(self, condition: str) -> bool:
        """Whether the claim is ours and an SQL condition is true."""
        try:
            return bool((await self.query(f"SELECT 1 WHERE {self._lease.is_ours} AND {condition}")).rows)
        except StatementError:
            await self.confirm()
            raise

    async def write(self, sql: str, condition: str = "1") -> int:
        """Send an INSERT, REPLACE, UPDATE or DELETE that does nothing unless the claim is ours and `condition` is true.

        Returns the number of rows that it matched. After an error it may or may not have been applied.
        """
        await self.confirm(within=RENEWED_WITHIN)
        sent = self.now()
        matched = await self._send(quoting.only_if(sql, f"{self._lease.is_ours} AND {condition}"))
        if matched:
            self.last_seen = sent
        return matched

    async def write_until(self, sql: str, condition: str, is_settled: Callable[[], Awaitable[bool]]) -> bool:
        """Write, and read back if that fails or matches nothing. True if it is known to have been applied at once.

        `is_settled` reads the rows, and says whether there is no point in sending the statement again.
        """
        problem: DeckError = StatementError(f"{self.address} does not take a change to rows that look unchanged.")
        for _ in range(retries.TRIES):
            try:
                if await self.write(sql, condition):
                    return True
            except (LinkError, StatementError) as error:
                problem = error
            await self.confirm()
            if await is_settled():
                return False
        raise problem

    async def edit(self, edit: Edit) -> None:
        """Make an edit unless it is already made. Raises Changed if somebody else has edited the same cells."""

        async def is_made() -> bool:
            if await self.is_true(edit.is_made):
                return not edit.secrets
            if not await self.is_true(edit.is_due):
                raise Changed(f"Somebody has edited {edit.table} {edit.difference().subject} on {self.address}.")
            return False

        if edit.before != edit.after:
            self.note_write()
            await self.write_until(edit.statement().sql, edit.is_due, is_made)

    async def command(
        self, sql: str, look: Look, looked: Moment | None = None, on_send: Callable[[], None] | None = None
    ) -> None:
        """Send a LOAD or SAVE, and send it again after an error, which is harmless.

        `looked` is when `look` was last called.
        """
        for tries_left in reversed(range(retries.TRIES)):
            await self.ensure_fresh(look, looked)
            self.note_write()
            looked = None
            if on_send:
                on_send()
            try:
                await self._send(sql)
                return
            except (LinkError, StatementError):
                if not tries_left:
                    raise

    async def kill(self, session: int) -> bool:
        """End a session. Returns False if it has already left.

        The claim is checked first, because after a restart of the proxy the id could belong to another session.
        """
        await self.ensure_fresh(looked=self.last_seen)
        self.note_write()
        try:
            await self._send(f"KILL CONNECTION {session}")
        except StatementError:
            return False
        return True

    async def ensure_fresh(self, look: Look | None = None, looked: Moment | None = None) -> None:
        """Check the claim and the rows, unless the check at `looked` is recent enough.

        On return, a statement may be sent at once.
        """
        await self._after_last_write()
        allowed = _FRESH + 4 * self._round_trip
        for _ in range(retries.TRIES + 1):
            if looked and self.since(looked) < allowed and self.since(self._renewed) < RENEWED_WITHIN:
                return
            looked = self.now()
            await self.confirm()
            if look:
                await look()
            if self.since(looked) < allowed:
                return
            # If the next look takes as long as this one did, the proxy is slow and the console was not suspended.
            allowed = min(max(allowed, 1.5 * self.since(looked)), RENEWED_WITHIN)
        raise LinkError(f"{self.address} answers too slowly for a change to be safe.")

    async def _send(self, sql: str) -> int:
        """Send a write that cannot be cancelled.

        A deadline ends only the wait for it, because a cancelled write could still arrive after a later one.
        """
        await self._after_last_write()
        self._sending = asyncio.ensure_future(self._link.execute(sql))
        self._sending.add_done_callback(lambda sent: sent.cancelled() or sent.exception())
        await asyncio.wait([sending := self._sending])
        return sending.result()

    async def _after_last_write(self) -> None:
        if self._sending and not self._sending.done():
            await asyncio.wait([self._sending])


async def check_memory(
    proxy: ClaimedProxy, expected: Proxy, module: Module, ignored: Collection[str], *, saving: bool = False
) -> None:
    """Raises Changed if a module's memory has an edit that the plan does not know, and a copy would take or overwrite.

    `ignored` names the rows that the action adds, whose other columns get ProxySQL's defaults.
    """
    if expected.members and module is catalog.SERVERS:
        # The members of a ProxySQL Cluster rewrite each other's servers.
        return
    names = [name for name in expected.tables_of(module) if not expected.why_not(name)]
    found = await read_module(proxy, expected, module)
    both = found.with_tables({Layer.DISK.value + name: expected.table(name) for name in names})
    unloaded = {difference.subject for difference in drift.compare(found, module, Layer.MEMORY, Layer.RUNTIME)}
    for difference in drift.compare(both, module, Layer.MEMORY, Layer.DISK):
        # A LOAD of one variable can change another, as that of a character set changes the collation.
        follows = saving and module.prefix and difference.subject not in unloaded
        if difference.subject not in ignored and not follows:
            raise Changed(f"Somebody has edited {difference.table} {difference.subject} on {proxy.address}.")
