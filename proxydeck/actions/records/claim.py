"""One action at a time on a proxy, whichever machine it comes from.

The claim is a row in a table of the admin's in-memory database, which no LOAD, SAVE or cluster sync carries and a
restart drops. It runs out by the proxy's own clock unless its owner renews it.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from proxydeck.actions.planning.journal_entry import LIFETIME, Claim
from proxydeck.connect.link import Link
from proxydeck.errors import StatementError
from proxydeck.model.frame import Row
from proxydeck.model.quoting import literal, row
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


@dataclass(frozen=True)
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
