"""One action at a time on a proxy, whichever machine it comes from.

The claim is a row in a table of the admin's in-memory database, which no LOAD, SAVE or cluster sync carries and a
restart drops. It runs out by the proxy's own clock unless its owner renews it.
"""

from collections.abc import Collection, Iterable

from proxydeck.actions.planning.journal_entry import LIFETIME, Claim
from proxydeck.connect.link import Link
from proxydeck.connect.quoting import literal, row
from proxydeck.errors import StatementError
from proxydeck.model.frame import Row
from proxydeck.observe.readings import NOW

# The owner renews its claim more often than this many seconds, and sends no write if the claim is older.
RENEWED_WITHIN = 7
# After this many seconds without a renewal, `recover` may take the claim in order to end a pause.
ABANDONED_AFTER = 9
TABLE = "proxydeck_claim"
SELECT = f"SELECT token, holder, expires - {NOW} FROM {TABLE}"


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


async def take(link: Link, token: str, holder: str, dead: Collection[str], patience: float = LIFETIME) -> bool:
    """Take the claim and return True, unless another console has it.

    Another console's claim counts if it was renewed in the last `patience` seconds and its token is not among the
    `dead`.
    """
    await link.execute(f"CREATE TABLE IF NOT EXISTS {TABLE} (id INT PRIMARY KEY, token, holder, expires)")
    renewed = f"expires > {NOW} + {LIFETIME - patience}"
    rivals = f"SELECT 1 FROM {TABLE} WHERE {renewed} AND token NOT IN {row([token, *dead])}"
    claim = f"1, {literal(token)}, {literal(holder)}, {NOW} + {LIFETIME}"
    return await link.execute(f"REPLACE INTO {TABLE} SELECT {claim} WHERE NOT EXISTS ({rivals})") > 0


def is_ours(token: str) -> str:
    """An SQL condition that is true while the claim is ours.

    A write with it does nothing once another console has the claim.
    """
    return f"EXISTS (SELECT 1 FROM {TABLE} WHERE token={literal(token)})"


async def renew(link: Link, token: str) -> bool:
    return await link.execute(f"UPDATE {TABLE} SET expires={NOW} + {LIFETIME} WHERE token={literal(token)}") > 0


async def release(link: Link, token: str) -> None:
    await link.execute(f"DELETE FROM {TABLE} WHERE token={literal(token)}")
