"""Typed rows of ProxySQL's pool and process list."""

from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.frame import Table
from proxydeck.model.text import number

_NO_MULTIPLEX = 0x80
# Bits of `status_flags` that tie a client to one backend connection.
_PINS = {
    0x4: "user variable",
    0x8: "PREPARE statement",
    0x10: "LOCK TABLES",
    0x20: "temporary table",
    0x40: "GET_LOCK",
    _NO_MULTIPLEX: "multiplexing off",
    0x100: "sql_log_bin=0",
    0x200: "SQL_CALC_FOUND_ROWS",
    0x400: "multiplexing off for the hostgroup",
}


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


class Session(NamedTuple):
    id: int
    user: str
    schema: str
    client: str
    hostgroup: int
    # The node whose connection the session holds right now, if any.
    node: Address | None
    command: str
    # Seconds in the present command, which for an idle session is since its last one.
    age: float
    query: str
    # Why it will keep its connection, where ProxySQL tells.
    pins: tuple[str, ...]

    @property
    def why(self) -> str:
        if self.pins:
            return "pinned by " + ", ".join(self.pins)
        if self.node is None:
            return ""
        return "idle, probably in a transaction" if self.command == "Sleep" else "running a statement"

    def __str__(self) -> str:
        return f"session {self.id}: {self.user} from {self.client}, {self.age:.1f} s, {self.why}"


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


def _pins(flags: int) -> tuple[str, ...]:
    """ProxySQL turns multiplexing off for most of the other reasons, so that is named only when it stands alone."""
    named = flags & sum(_PINS)
    return tuple(why for bit, why in _PINS.items() if (named & ~_NO_MULTIPLEX or named) & bit)


def read_sessions(table: Table) -> tuple[Session, ...]:
    return tuple(
        Session(
            number(row.get("SessionID")),
            row.get("user") or "",
            row.get("db") or "",
            str(Address(row.get("cli_host") or "", number(row.get("cli_port")))),
            number(row.get("hostgroup"), -1),
            Address(host, number(row.get("srv_port"))) if (host := row.get("srv_host")) else None,
            row.get("command") or "",
            number(row.get("time_ms")) / 1000,
            row.get("info") or "",
            _pins(number(row.get("status_flags"))),
        )
        for row in table.records()
    )
