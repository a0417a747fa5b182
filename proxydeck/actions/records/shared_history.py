"""The shared history: a short record of each action that has ended, kept on each proxy. See docs/journal.md.

It is a table of our own in the admin's disk database. A restart keeps it, and no LOAD, SAVE or cluster sync copies it.
A write to that database waits for the proxy's disk, so it is made only after the action has given up its claim.
"""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypedDict

from proxydeck.actions.planning.journal_entry import Entry, Footprint, Status
from proxydeck.actions.records import journal
from proxydeck.actions.records.journal import without_secrets
from proxydeck.connect.link import Link
from proxydeck.errors import LinkError, StatementError
from proxydeck.model import quoting
from proxydeck.model.address import Address
from proxydeck.model.frame import Row
from proxydeck.model.text import printable
from proxydeck.observe.readings import NOW
from proxydeck.storage import Damaged, parsed

VERSION = 1
NAME = "proxydeck_history"
TABLE = f"disk.{NAME}"
# The table is a ring of this many rows. A new record takes the slot of the oldest, so no statement has to prune it.
ROWS = 500
LENGTHS = {"who": 100, "title": 200, "reason": 300, "message": 500}
_NODES, _HOST_LENGTH, _BODY_LENGTH = 10, 255, 8000
_ID = re.compile(r"[\w-]{1,40}", re.ASCII)
# The seconds to wait for each statement of a write.
_PATIENCE = 1.0
# Two clocks that differ by less than this many seconds are taken to agree.
_SAME_CLOCK = 1.0
# A serial that somebody has overwritten with other text must not stop the ring from turning.
_COUNTED = f"FROM {TABLE} WHERE serial BETWEEN 0 AND 1e15"
# An SQL expression whose value changes whenever a record is added or removed.
FINGERPRINT = f"(SELECT COUNT(*) || ':' || TOTAL(serial) || ':' || TOTAL(written) {_COUNTED})"


class _Body(TypedDict):
    at: float
    # When the record was sent, on the same clock as `at`.
    sent: float
    who: str
    title: str
    reason: str
    message: str
    status: Status
    seconds: float | None
    cluster: int | None
    moves: bool
    nodes: tuple[Address, ...]


async def add(link: Link, entries: Sequence[Entry], secrets: Collection[str] = ()) -> None:
    """Add a record of each entry. Raises DeckError if the proxy does not take them at once."""
    rows = (quoting.row([n, entry.id, _encode(entry, secrets)]) for n, entry in enumerate(entries, start=1))
    insert = (
        f"REPLACE INTO {TABLE} (slot, serial, id, written, body) "
        f"SELECT (latest + column1) % {ROWS}, latest + column1, column2, {NOW}, column3 "
        f"FROM (SELECT COALESCE(MAX(serial), 0) AS latest {_COUNTED}), (VALUES {', '.join(rows)})"
    )
    create = f"CREATE TABLE IF NOT EXISTS {TABLE} (slot INTEGER PRIMARY KEY, serial INT, id, written, body)"
    for sql in (create, insert):
        try:
            await asyncio.wait_for(link.execute(sql), _PATIENCE)
        except asyncio.TimeoutError:
            raise LinkError(f"It did not answer within {_PATIENCE:g} s.") from None


def select_latest(limit: int) -> str:
    """The SELECT whose rows `decode` takes. The second column is the record's age, by the proxy's clock."""
    columns = f"substr(id, 1, 50), {NOW} - written, substr(body, 1, {_BODY_LENGTH})"
    return f"SELECT {columns} {_COUNTED} ORDER BY serial DESC LIMIT {min(limit, ROWS)}"


def is_hidden_from_login(error: StatementError) -> bool:
    """Whether the error says that this login has no disk database, as ProxySQL's stats login has none."""
    return "no such table: disk.sqlite_master" in str(error)


def decode(rows: Iterable[Row]) -> tuple[list[Entry], int]:
    """The entries in rows that have just been read, and the number of rows that are damaged or of a newer format."""
    rows, entries = list(rows), []
    for entry_id, age, body in rows:
        with contextlib.suppress(ValueError):
            entries.append(_decode(entry_id or "", time.time() - float(age or ""), parsed(body or "", _Body, VERSION)))
    return entries, len(rows) - len(entries)


def merged(found: Mapping[Address, Sequence[Entry]]) -> list[Entry]:
    """One entry for each action, with the proxies that have a record of it. Each proxy's entries are newest first."""
    copies: dict[str, list[tuple[Address, Entry]]] = {}
    for proxy, entries in found.items():
        for entry in entries:
            copies.setdefault(entry.id, []).append((proxy, entry))

    def finality(entry: Entry) -> tuple[bool, bool]:
        """A proxy that was down during `recover` still has the record that the action was left unfinished."""
        return entry.status is Status.RECOVERED, entry.status is not Status.UNFINISHED

    return [
        replace(max((entry for _, entry in own), key=finality), proxies=tuple(dict.fromkeys(p for p, _ in own)))
        for own in copies.values()
    ]


def bounded(entry: Entry) -> Entry:
    """The entry with each of its texts on one line, free of control characters, and no longer than its limit."""

    def text(name: str) -> str:
        limit = LENGTHS[name]
        whole = printable(getattr(entry, name)[: limit + 1])
        return whole if len(whole) <= limit else whole[: limit - 3] + "..."

    return replace(entry, who=text("who"), title=text("title"), reason=text("reason"), message=text("message"))


def _encode(entry: Entry, secrets: Collection[str]) -> str:
    # Secrets are taken out first, because one that has been cut short would no longer be found.
    title, reason, message = (without_secrets(text, secrets) for text in (entry.title, entry.reason, entry.message))
    entry = bounded(replace(entry, title=title, reason=reason, message=message))
    body = {
        "version": VERSION,
        "at": entry.at,
        "sent": time.time(),
        **{name: getattr(entry, name) for name in LENGTHS},
        "status": entry.status.value,
        "seconds": entry.seconds,
        "cluster": entry.cluster,
        "moves": entry.footprint.moves_nodes,
        "nodes": [(printable(node.host)[:_HOST_LENGTH], node.port) for node in entry.footprint.set_on[:_NODES]],
    }
    return json.dumps(body, ensure_ascii=False)


def _decode(entry_id: str, written: float, body: _Body) -> Entry:
    """`written` is when the proxy took the record, by this machine's clock."""
    # The action's machine may have had another time than this one, which would part the action from its events.
    difference, status, seconds = written - body["sent"], body["status"], body["seconds"]
    at = body["at"] + (0 if abs(difference) < _SAME_CLOCK else difference)
    has_ended = 0 <= at <= at + (seconds or 0) < journal.YEAR_9000 and status not in (Status.RUNNING, Status.UNKNOWN)
    if not (has_ended and _ID.fullmatch(entry_id)):
        raise Damaged("it is not an action that has ended")
    entry = Entry(entry_id, at, body["who"], body["title"], body["reason"], (), body["cluster"], (), (), (), (), status)
    footprint = Footprint(body["moves"], body["nodes"][:_NODES])
    return bounded(replace(entry, message=body["message"], seconds=seconds, shared_footprint=footprint))
