"""The actions that are known of: those in this account's journal, and those that any console has begun on a proxy."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from proxydeck.actions.planning.journal_entry import Claim, Entry, Status
from proxydeck.actions.records import claim, proxy_journal, shared_history
from proxydeck.actions.records.journal import Journal
from proxydeck.connect.link import Link, Network
from proxydeck.errors import DeckError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.frame import Row
from proxydeck.model.quoting import literal

# The names of those of our tables that exist. A statement that names a missing table would fail as a whole.
_EXISTING = (
    f"SELECT name, NULL, NULL FROM sqlite_master WHERE name IN ('{claim.TABLE}', '{proxy_journal.TABLE}') "
    f"UNION ALL SELECT name, NULL, NULL FROM disk.sqlite_master WHERE name = '{shared_history.NAME}'"
)


class ActionReader:
    """Remembers which tables the proxy has and how its history stood, so that a repeated reading is cheap."""

    def __init__(self, limit: int) -> None:
        self.claim: Claim | None = None
        self.parts: list[proxy_journal.Part] = []
        # The latest records of the shared history, newest first. They are kept while the proxy does not answer.
        self.records: list[Entry] = []
        # The number of records that are damaged or of a newer format.
        self.skipped = 0
        # Why the last reading did not get the shared history, or None if it did.
        self.problem: DeckError | None = None
        self._limit = limit
        self._tables: frozenset[str] = frozenset()
        self._fingerprint = ""

    async def read(self, link: Link) -> None:
        """Read the proxy. An error is not raised, but kept in `problem`."""
        try:
            await self._read_together(link)
            self.problem = None
        except DeckError as error:
            self.problem, self.claim, self.parts = error, None, []
            if isinstance(error, StatementError) and not shared_history.is_hidden_from_login(error):
                await self._read_without_history(link)

    async def _read_together(self, link: Link) -> None:
        try:
            existing = await self._ask(link)
        except StatementError:
            if not self._tables:
                raise
            # A restart has dropped the tables in memory.
            self._tables = frozenset()
            existing = await self._ask(link)
        if existing != self._tables:
            self._tables = existing
            await self._ask(link)

    async def _read_without_history(self, link: Link) -> None:
        """A history that cannot be read must not hide an unfinished action."""
        try:
            self.claim, self.parts = await claim.read(link), await proxy_journal.read(link)
        except DeckError as error:
            self.problem = error

    async def _ask(self, link: Link) -> frozenset[str]:
        """Read the tables that are known to exist, and return the names of those that exist now."""
        selects = {"table": _EXISTING}
        if claim.TABLE in self._tables:
            selects["claim"] = claim.SELECT
        if proxy_journal.TABLE in self._tables:
            selects["part"] = proxy_journal.SELECT
        if shared_history.NAME in self._tables:
            has_changed = f"{shared_history.FINGERPRINT} != {literal(self._fingerprint)}"
            selects["fingerprint"] = f"SELECT {shared_history.FINGERPRINT}, NULL, NULL"
            selects["record"] = f"SELECT * FROM ({shared_history.select_latest(self._limit)}) WHERE {has_changed}"
        answer = await link.query(" UNION ALL ".join(f"SELECT '{k}', * FROM ({sql})" for k, sql in selects.items()))

        def rows(kind: str) -> list[Row]:
            return [row[1:] for row in answer.rows if row[0] == kind]

        self.claim, self.parts = claim.decode(rows("claim")), proxy_journal.decode(rows("part"))
        fingerprint = next((row[0] or "" for row in rows("fingerprint")), "")
        if fingerprint != self._fingerprint:
            self._fingerprint = fingerprint
            self.records, self.skipped = shared_history.decode(rows("record"))
        return frozenset(row[0] or "" for row in rows("table"))


# The readers that `entries_to_show` uses again, by network, limit and proxy.
_READERS: WeakKeyDictionary[Network, dict[int, dict[Address, ActionReader]]] = WeakKeyDictionary()


async def known_actions(
    network: Network, journal: Journal | None, answering: Sequence[Address], limit: int = 500
) -> tuple[list[Entry], Mapping[Address, Claim]]:
    """The entries, oldest first, and the claims on the proxies that answer. `limit` is for the account's journal.

    Plans are made from these, so the shared history is left out.
    """
    claims: dict[Address, Claim] = {}
    parts: dict[Address, list[proxy_journal.Part]] = {}

    async def read(address: Address) -> None:
        # An error is ignored here. If a proxy has stopped answering, the action stops when it tries to claim it.
        with contextlib.suppress(DeckError):
            if found := await claim.read(network.proxy(address)):
                claims[address] = found
            parts[address] = await proxy_journal.read(network.proxy(address))

    await asyncio.gather(*map(read, answering))
    return _with_journal(network, journal, parts, claims, limit), claims


async def entries_to_show(
    network: Network, journal: Journal | None, answering: Sequence[Address], limit: int
) -> list[Entry]:
    """This account's entries and everybody's on the proxies, oldest first, each action once.

    `limit` is for the account's journal and for each proxy's shared history. A repeated call with the same network and
    limit takes one statement on each proxy. Do not plan from these entries: those that are `is_only_shared` have no
    edits.
    """
    readers = _READERS.setdefault(network, {}).setdefault(limit, {})
    for address in answering:
        readers.setdefault(address, ActionReader(limit))
    return await _read(network, journal, readers, answering, limit)


async def shared_entries(
    network: Network, journal: Journal | None, limit: int
) -> tuple[list[Entry], Mapping[Address, ActionReader]]:
    """The latest entries that the proxies know of, oldest first, and the reading of each proxy, with its problems."""
    readers = {address: ActionReader(shared_history.ROWS) for address in network.proxies}
    entries = await _read(network, journal, readers, network.proxies, shared_history.ROWS)
    recorded = {record.id for reader in readers.values() for record in reader.records}
    return [entry for entry in entries if entry.kept_on or entry.id in recorded][-limit:], readers


async def _read(
    network: Network,
    journal: Journal | None,
    readers: Mapping[Address, ActionReader],
    answering: Sequence[Address],
    limit: int,
) -> list[Entry]:
    await asyncio.gather(*(readers[address].read(network.proxy(address)) for address in answering))
    claims = {address: found for address in answering if (found := readers[address].claim)}
    known = _with_journal(network, journal, {address: readers[address].parts for address in answering}, claims, limit)
    records = shared_history.merged({address: reader.records for address, reader in readers.items()})
    # A full entry takes the place of its record, because it is what `undo` and `recover` go by.
    entries = {record.id: _without_entry(record) for record in records}
    entries |= {entry.id: shared_history.bounded(entry) if entry.kept_on else entry for entry in known}
    return sorted(entries.values(), key=lambda entry: entry.at)


def _without_entry(record: Entry) -> Entry:
    """The record as it is shown if there is no full entry. `recover` cannot be offered for it."""
    if record.status is not Status.UNFINISHED:
        return record
    message = f"It was left unfinished, and no proxy that answers has its entry now. Only {record.who} can recover it."
    return replace(record, status=Status.UNKNOWN, message=message)


def _with_journal(
    network: Network,
    journal: Journal | None,
    parts: Mapping[Address, Sequence[proxy_journal.Part]],
    claims: Mapping[Address, Claim],
    limit: int,
) -> list[Entry]:
    if journal is None:
        return proxy_journal.combined([], parts, claims)
    local = journal.entries(network.proxies, limit)
    known = proxy_journal.combined(local, parts, claims)
    # Close the entries that this account began and that another console has recovered.
    recovered = {entry.id: entry.message for entry in known if entry.status is Status.RECOVERED}
    for entry in (entry for entry in local if entry.status is Status.UNFINISHED):
        if (message := recovered.get(entry.closes or entry.id)) is not None:
            with contextlib.suppress(OSError):
                journal.close(entry.id, Status.RECOVERED, message)
    return known
