"""Typed rows of ProxySQL's connection pool."""

from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.frame import Table
from proxydeck.model.text import number


class PoolRow(NamedTuple):
    """One row of the connection pool. Its counters restart whenever ProxySQL re-creates the row."""

    hostgroup: int
    address: Address
    status: str
    used: int
    free: int
    connected: int
    errors: int
    queries: int
    latency_us: int

    @property
    def key(self) -> tuple[int, Address]:
        return self.hostgroup, self.address


def read_pool(table: Table) -> tuple[PoolRow, ...]:
    return tuple(
        PoolRow(
            number(row.get("hostgroup")),
            Address(row.get("srv_host") or "", number(row.get("srv_port"))),
            row.get("status") or "",
            number(row.get("ConnUsed")),
            number(row.get("ConnFree")),
            number(row.get("ConnOK")),
            number(row.get("ConnERR")),
            number(row.get("Queries")),
            number(row.get("Latency_us")),
        )
        for row in table.records()
    )


def with_use_of(pool: Table, other: Table) -> Table:
    """`pool`, with each row's ConnUsed taken from `other`, unless the traffic was moved between the two readings."""
    ours, theirs = ({(row.key, row.status) for row in table.parse(read_pool)} for table in (pool, other))
    if ours != theirs:
        return pool
    used = {row.key: str(row.used) for row in other.parse(read_pool)}
    pairs = zip(pool.parse(read_pool), pool.records(), strict=True)
    records = ({**record, "ConnUsed": used.get(row.key, "0")} for row, record in pairs)
    return Table(pool.columns, tuple(tuple(record.values()) for record in records))
