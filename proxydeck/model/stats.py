"""Typed rows of ProxySQL's connection pool."""

from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.frame import Table
from proxydeck.model.text import number


class PoolRow(NamedTuple):
    """The counters restart whenever ProxySQL re-creates the row."""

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
