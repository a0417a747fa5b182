"""How much a proxy's clients use of what a plan would limit. One look can miss short requests, so there are several."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field

from proxydeck.connect.link import Link
from proxydeck.errors import StatementError
from proxydeck.model.stats import read_pool
from proxydeck.model.tables import catalog
from proxydeck.model.text import number

_LOOKS, _BETWEEN_LOOKS = 6, 0.25
_USES_TLS = "CASE WHEN json_valid(extended_info) THEN json_extract(extended_info, '$.client.encrypted') END"
_BY_USER = (
    f"SELECT user, COUNT(*) AS clients, SUM(NOT IFNULL({_USES_TLS}, 0)) AS maybe_plain, "
    "MAX((command = 'Sleep' AND srv_host IS NULL) * time_ms) AS idle, "
    "MAX((command = 'Sleep' AND srv_host IS NOT NULL) * time_ms) AS keeping "
    f"FROM {catalog.SESSIONS} GROUP BY user"
)


@dataclass
class LiveUse:
    """The most that any look has shown."""

    # By user: its clients, and those of them that are not shown to use TLS.
    clients: Counter[str] = field(default_factory=Counter)
    maybe_plain: Counter[str] = field(default_factory=Counter)
    # The connections in use, by hostgroup.
    connections: Counter[int] = field(default_factory=Counter)
    all_clients: int = 0
    # How many milliseconds a client has been idle without a connection, and with one, as in a transaction.
    idle: int = 0
    idle_keeping: int = 0

    @classmethod
    async def watched(cls, link: Link) -> "LiveUse | None":
        """None if the proxy does not say."""
        use = cls()
        try:
            for look in range(_LOOKS):
                await asyncio.sleep(_BETWEEN_LOOKS if look else 0)
                await use._look(link)
        except StatementError:
            return None
        return use

    async def _look(self, link: Link) -> None:
        rows = (await link.query(_BY_USER)).records()
        self.clients |= Counter({row["user"] or "": number(row["clients"]) for row in rows})
        self.maybe_plain |= Counter({row["user"] or "": number(row["maybe_plain"]) for row in rows})
        self.all_clients = max(self.all_clients, sum(number(row["clients"]) for row in rows))
        self.idle = max([self.idle, *(number(row["idle"]) for row in rows)])
        self.idle_keeping = max([self.idle_keeping, *(number(row["keeping"]) for row in rows)])
        used: Counter[int] = Counter()
        for pool in read_pool(await link.query(f"SELECT * FROM {catalog.POOL}")):
            used[pool.hostgroup] += pool.used
        self.connections |= used
