"""What `recover` needs, kept on each proxy while an action is under way, so that any console can use it.

It is a table in the admin's in-memory database, like the claim. A restart drops it, along with the staged rows.
"""

import base64
import contextlib
import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from proxydeck.actions import retries
from proxydeck.actions.planning.journal_entry import Claim, Entry, Status
from proxydeck.actions.records import journal
from proxydeck.actions.records.claim import ClaimedProxy
from proxydeck.connect.link import Link
from proxydeck.errors import StatementError
from proxydeck.model import quoting
from proxydeck.model.address import Address
from proxydeck.model.edits import Edit
from proxydeck.model.frame import Row
from proxydeck.storage import Damaged, as_type, parsed

TABLE = "proxydeck_journal"
SELECT = f"SELECT action, kind, body FROM {TABLE} ORDER BY rowid"
# How many recovered actions are remembered, for the consoles that began them and have not yet heard.
_REMEMBERED = 50
SET_ASIDE = "set aside"


class Part(NamedTuple):
    """One row of the table."""

    action: str
    # "entry", "staged", "kept", "set aside", "temporary" or "recovered".
    kind: str
    body: dict[str, Any]


async def add_entry(proxy: ClaimedProxy, entry: Entry, *, from_start: bool) -> None:
    """Store the entry on a proxy.

    `from_start` is false if the proxy has restarted since the action began, or if an older release acted on it.
    """
    create = f"CREATE TABLE IF NOT EXISTS {TABLE} (action, kind, body)"
    await retries.retried(lambda: proxy.execute(create))
    body = {**journal.encode(replace(entry, statements=())), "here": proxy.address, "from_start": from_start}
    await _add(proxy, Part(entry.id, "entry", body))


async def add_rows(proxy: ClaimedProxy, action: str, kind: str, edits: Sequence[Edit]) -> None:
    """Store rows that the action is about to stage ("staged"), that it has seen somebody else edit ("kept"), that it
    is about to take out of memory (SET_ASIDE), or that it changes for a while beyond its plan ("temporary").
    """
    if edits:
        await _add(proxy, Part(action, kind, {"version": journal.VERSION, "rows": journal.encode_edits(edits)}))


async def read_rows(proxy: ClaimedProxy, action: str, kind: str) -> list[Edit]:
    """What `add_rows` has stored, oldest first."""
    parts = await retries.retried(lambda: read(proxy))
    return _rows((proxy.address, part.body) for part in parts if (part.action, part.kind) == (action, kind))


async def remove_rows(proxy: ClaimedProxy, action: str, kind: str) -> None:
    where = quoting.matching({"action": action, "kind": kind})
    await retries.retried(lambda: proxy.write(f"DELETE FROM {TABLE} WHERE {where}"))


def _rows(bodies: Iterable[tuple[Address, dict[str, Any]]]) -> list[Edit]:
    """The edits in those parts, each for the proxy that stores it. Another console may know it by another address."""
    return [replace(edit, proxy=proxy) for proxy, body in bodies for edit in journal.decode_edits(body.get("rows"))]


async def remove(proxy: ClaimedProxy, action: str, recovered_by: str | None = None) -> None:
    if recovered_by:
        await _add(proxy, Part(action, "recovered", {"version": journal.VERSION, "message": recovered_by}))
    recent = f"SELECT rowid FROM {TABLE} WHERE kind = 'recovered' ORDER BY rowid DESC LIMIT {_REMEMBERED}"
    where = f"(action = {quoting.literal(action)} OR kind = 'recovered') AND rowid NOT IN ({recent})"
    await retries.retried(lambda: proxy.write(f"DELETE FROM {TABLE} WHERE {where}"))


async def _add(proxy: ClaimedProxy, part: Part) -> None:
    async def never() -> bool:
        """Always send the part again, without reading back: a part that is stored twice does no harm."""
        return False

    body = base64.b64encode(zlib.compress(json.dumps(part.body).encode())).decode()
    sql = quoting.insert(TABLE, [{"action": part.action, "kind": part.kind, "body": body}], "INSERT")
    await proxy.write_until(sql, "1", never)


async def read(link: Link) -> list[Part]:
    """The parts stored on a proxy, oldest first."""
    try:
        table = await link.query(SELECT)
    except StatementError as error:
        if error.is_missing_table:
            return []
        raise
    return decode(table.rows)


def decode(rows: Iterable[Row]) -> list[Part]:
    """The parts in the rows that SELECT gives. Those that are damaged, or that a newer release wrote, are skipped."""
    parts = []
    for action, kind, packed in rows:
        with contextlib.suppress(zlib.error, ValueError):
            body = parsed(zlib.decompress(base64.b64decode(packed or "")), dict[str, Any], journal.VERSION)
            parts.append(Part(action or "", kind or "", body))
    return parts


def combined(
    local: Iterable[Entry], parts: Mapping[Address, Sequence[Part]], claims: Mapping[Address, Claim]
) -> list[Entry]:
    """This account's entries and those on the proxies, oldest first, with all that the proxies know of each."""
    entries = {entry.id: entry for entry in local}
    running = {claim.token for claim in claims.values() if claim.seconds_left > 0}
    for action in dict.fromkeys(part.action for own in parts.values() for part in own):
        own = [(proxy, part) for proxy, found in parts.items() for part in found if part.action == action]
        with contextlib.suppress(Damaged):
            if entry := _entry(action, own, entries.get(action), running=action in running):
                entries[action] = entry
    return sorted(entries.values(), key=lambda entry: entry.at)


def with_parts(entry: Entry, parts: Mapping[Address, Sequence[Part]]) -> Entry:
    """One entry, with all that the proxies know of it."""
    return next(each for each in combined([entry], parts, {}) if each.id == entry.id)


def _entry(action: str, parts: Sequence[tuple[Address, Part]], local: Entry | None, *, running: bool) -> Entry | None:
    def of_kind(kind: str) -> list[tuple[Address, dict[str, Any]]]:
        return [(proxy, part.body) for proxy, part in parts if part.kind == kind]

    copies = of_kind("entry")
    kept_on = frozenset(proxy for proxy, _ in copies)
    if local and not local.status.is_open:
        return replace(local, kept_on=kept_on)
    if not copies:
        messages = [as_type(body.get("message"), str) for _, body in of_kind("recovered")]
        return replace(local, status=Status.RECOVERED, message=messages[0]) if local and messages else None
    status = local.status if local else Status.RUNNING if running else Status.UNFINISHED
    # The console that began it may know the proxies by other addresses than this one does.
    entry = local or journal.decode(action, copies[0][1], status)
    entry = entry.readdressed({as_type(body.get("here"), Address): proxy for proxy, body in copies})
    followed = frozenset(proxy for proxy, body in copies if as_type(body.get("from_start"), bool))
    staged, kept, set_aside = (tuple(_rows(of_kind(kind))) for kind in ("staged", "kept", SET_ASIDE))
    entry = replace(entry, temporary=(*entry.temporary, *_rows(of_kind("temporary"))))
    return replace(entry, staged=staged, kept=kept, set_aside=set_aside, followed_on=followed, kept_on=kept_on)
