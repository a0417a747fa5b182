"""Telling whether the secrets in the rows that an action added are still the same, without keeping them.

`undo` deletes those rows, and nothing could bring back a password that somebody has set since. The journal has a
random key, and the proxy's disk has a keyed hash of the secrets. Neither says anything about them without the other.
"""

import hmac
import json
from collections.abc import Iterable, Sequence

from proxydeck.actions import retries
from proxydeck.actions.planning.journal_entry import Entry
from proxydeck.actions.records.claim import ClaimedProxy
from proxydeck.connect.link import Link
from proxydeck.errors import StatementError
from proxydeck.model import quoting
from proxydeck.model.address import Address
from proxydeck.model.edits import Edit
from proxydeck.model.frame import Record
from proxydeck.model.tables.secrets import has_token

TABLE = "disk.proxydeck_seals"
# Only this many of the latest actions keep their seals.
_KEPT = 500


def sealed_rows(edits: Iterable[Edit], proxy: Address) -> list[Edit]:
    """Those of the edits that delete a row with a secret from that proxy."""
    deletions = (edit for edit in edits if edit.proxy == proxy and edit.after is None)
    return [edit for edit in deletions if any(map(has_token, (edit.before or {}).values()))]


async def store(proxy: ClaimedProxy, entry: Entry) -> None:
    if not (rows := sealed_rows(entry.reverse, proxy.address)):
        return
    seal = {"action": entry.id, "seal": await _seal(proxy, entry, rows)}
    await retries.retried(lambda: proxy.execute(f"CREATE TABLE IF NOT EXISTS {TABLE} (action PRIMARY KEY, seal)"))
    await retries.retried(lambda: proxy.write(quoting.insert(TABLE, [seal])))
    await proxy.write(f"DELETE FROM {TABLE} WHERE rowid <= (SELECT MAX(rowid) FROM {TABLE}) - {_KEPT}")


async def is_unbroken(link: Link, proxy: Address, entry: Entry) -> bool | None:
    """Whether the secrets are as the action left them. None if the proxy has no seal of that action."""
    try:
        stored = (await link.query(f"SELECT seal FROM {TABLE} WHERE {quoting.matching({'action': entry.id})}")).rows
    except StatementError:
        return None
    if not (stored and entry.seal_key):
        return None
    return stored[0][0] == await _seal(link, entry, sealed_rows(entry.reverse, proxy))


async def _seal(link: Link, entry: Entry, rows: Sequence[Edit]) -> str:
    found: dict[tuple[object, ...], Record] = {}
    for table, key in {edit.table: edit.key_columns for edit in rows}.items():
        for row in (await link.query(f"SELECT * FROM {table}")).records():
            found[(table, *map(row.get, key))] = row
    secrets = [
        found.get(edit.row_id[1:], {}).get(column)
        for edit in rows
        for column, cell in (edit.before or {}).items()
        if has_token(cell)
    ]
    return hmac.new(entry.seal_key.encode(), json.dumps(secrets).encode(), "sha256").hexdigest()
