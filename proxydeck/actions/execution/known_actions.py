"""The actions that are known of: those in this account's journal, and those that any console has begun on a proxy."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

from proxydeck.actions.execution import claim, proxy_journal
from proxydeck.actions.execution.journal import Journal
from proxydeck.actions.planning.journal_entry import Claim, Entry, Status
from proxydeck.connect.link import Network
from proxydeck.errors import DeckError
from proxydeck.model.address import Address


async def known_actions(
    network: Network, journal: Journal | None, answering: Sequence[Address], limit: int = 500
) -> tuple[list[Entry], Mapping[Address, Claim]]:
    """The entries, oldest first, and the claims on the proxies that answer. `limit` is for the account's journal."""
    claims: dict[Address, Claim] = {}
    parts: dict[Address, list[proxy_journal.Part]] = {}

    async def read(address: Address) -> None:
        # An error is ignored here. If a proxy has stopped answering, the action stops when it tries to claim it.
        with contextlib.suppress(DeckError):
            if found := await claim.read(network.proxy(address)):
                claims[address] = found
            parts[address] = await proxy_journal.read(network.proxy(address))

    await asyncio.gather(*map(read, answering))
    local = journal.entries(network.proxies, limit) if journal else []
    entries = proxy_journal.combined(local, parts, claims)
    if journal:
        _close_recovered(journal, local, entries)
    return entries, claims


async def entries_to_show(
    network: Network, journal: Journal | None, answering: Sequence[Address], limit: int
) -> list[Entry]:
    """The entries, without the claims.

    On a proxy that has no running, unfinished or recovered action, this takes one statement.
    """

    async def knows_any(address: Address) -> bool:
        try:
            return bool(await proxy_journal.read(network.proxy(address)))
        except DeckError:
            return False

    knowing = await asyncio.gather(*map(knows_any, answering))
    entries, _ = await known_actions(network, journal, answering if any(knowing) else (), limit)
    return entries


def _close_recovered(journal: Journal, local: Sequence[Entry], known: Sequence[Entry]) -> None:
    """Close the entries that this account began and that another console has recovered."""
    recovered = {entry.id: entry.message for entry in known if entry.status is Status.RECOVERED}
    for entry in (entry for entry in local if entry.status is Status.UNFINISHED):
        if (message := recovered.get(entry.closes or entry.id)) is not None:
            with contextlib.suppress(OSError):
                journal.close(entry.id, Status.RECOVERED, message)
