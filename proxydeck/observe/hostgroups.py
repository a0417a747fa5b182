"""ProxySQL's rows as they are, joined with their counters and the names of their hostgroups."""

from typing import Any, NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.config import Definition, PoolRow, Server
from proxydeck.model.proxy import Proxy
from proxydeck.observe.rates import Rates

_TEXT = ("hostgroup", "cluster", "role", "address", "status", "comment")


class HostgroupRow(NamedTuple):
    """One server in one hostgroup. A field is None if this login, or a single reading, cannot provide it."""

    hostgroup: int
    # The writer hostgroup of the row's definition, and the role of this hostgroup in it. None in a plain hostgroup.
    cluster: int | None
    role: str | None
    address: Address
    status: str
    weight: int | None = None
    used: int | None = None
    free: int | None = None
    queries: int | None = None
    queries_per_s: float | None = None
    errors: int | None = None
    errors_per_s: float | None = None
    latency_ms: float | None = None
    comment: str | None = None


def hostgroup_rows(proxy: Proxy, rates: Rates, sort: str = "hostgroup", match: str = "") -> list[HostgroupRow]:
    """The rows whose text contains `match`, ignoring case, sorted by the field `sort`. Numbers go largest first."""
    homes = {group: each for each in proxy.definitions() if each.has_writer for group in each.hostgroups}
    servers = {server.key: server for server in proxy.servers()}
    pool = proxy.pool_by_key
    rows = [_row(key, homes.get(key[0]), servers.get(key), pool.get(key), rates) for key in sorted({*servers, *pool})]
    if match:
        rows = [row for row in rows if match.lower() in " ".join(str(getattr(row, f) or "") for f in _TEXT).lower()]

    def order(row: HostgroupRow) -> tuple[bool, Any]:
        value = getattr(row, sort)
        return value is None, 0 if value is None else value if sort in _TEXT else -value

    return sorted(rows, key=order)


def _row(
    key: tuple[int, Address], home: Definition | None, server: Server | None, counters: PoolRow | None, rates: Rates
) -> HostgroupRow:
    rate = rates.pool.get(key)
    return HostgroupRow(
        key[0],
        home.writer if home else None,
        home.role_of(key[0]) if home else None,
        key[1],
        counters.status if counters else server.status if server else "",
        server.weight if server else None,
        counters.used if counters else None,
        counters.free if counters else None,
        counters.queries if counters else None,
        round(rate.queries, 1) if rate else None,
        counters.errors if counters else None,
        round(rate.errors, 1) if rate else None,
        round(counters.latency_us / 1000, 2) if counters and counters.latency_us else None,
        server.comment if server else None,
    )
