"""The server rows that an action waits for, and the sessions that keep connections on them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from proxydeck.model.address import Address
from proxydeck.model.config import PoolRow
from proxydeck.model.sessions import Session
from proxydeck.topology.move import RowKey

# Each of these three is keyed by the proxy's address.
Rows = Mapping[Address, Collection[RowKey]]
Pools = Mapping[Address, Iterable[PoolRow]]
Found = Mapping[Address, Sequence[Session]]
# A filter: it gets a proxy and one of its sessions, and says whether to include that session.
Choice = Callable[[Address, Session], bool]


def in_use(pools: Pools, rows: Rows, but: Found | None = None) -> int:
    """The number of connections in use on those rows, not counting those of the sessions in `but`."""
    excused = Counter((proxy, session.row) for proxy, sessions in (but or {}).items() for session in sessions)
    own = ((proxy, row) for proxy, pool in pools.items() for row in pool if row.key in rows.get(proxy, ()))
    return sum(max(0, row.used - excused[proxy, row.key]) for proxy, row in own)


def only(found: Found, chosen: Choice) -> Found:
    return {proxy: [session for session in own if chosen(proxy, session)] for proxy, own in found.items()}


def flat(found: Found) -> tuple[Session, ...]:
    return tuple(session for sessions in found.values() for session in sessions)
