"""The backend connections that sessions keep, as ProxySQL's process list reports them."""

import json
from collections.abc import Iterable, Mapping
from enum import IntFlag
from typing import NamedTuple

from proxydeck.model.address import Address
from proxydeck.model.frame import Record, Table
from proxydeck.model.text import number

DETAILS_VARIABLE = "mysql-show_processlist_extended"
_SERVER_IN_TRANSACTION = 0x1


class Flag(IntFlag):
    """The bits of `status_flags`."""

    USER_VARIABLE = 0x4
    PREPARED_STATEMENT = 0x8
    LOCK_TABLES = 0x10
    TEMPORARY_TABLE = 0x20
    GET_LOCK = 0x40
    NO_MULTIPLEX = 0x80
    SQL_LOG_BIN = 0x100
    FOUND_ROWS = 0x200
    NO_MULTIPLEX_HG = 0x400
    HAS_SAVEPOINT = 0x800
    HAS_WARNINGS = 0x1000

    @property
    def detail_name(self) -> str:
        """Its name in `extended_info`."""
        return str(self.name).lower().replace("_hg", "_HG")


# The flags that stay set until the session ends, or until the client drops the state behind them.
PINNING = sum(Flag) & ~(Flag.HAS_SAVEPOINT | Flag.HAS_WARNINGS).value


class Details(NamedTuple):
    """The facts about a connection that ProxySQL reports only while mysql-show_processlist_extended is on."""

    # Seconds since the transaction began, or None if none is open.
    transaction_age: float | None
    # For how many more statements the connection is kept because an INSERT returned an id.
    insert_id_statements: int
    # Seconds since the client connected.
    session_age: float


class BackendConnection(NamedTuple):
    hostgroup: int
    node: Address
    flags: int
    # Whether the session's present or last statement went here. Without details, no other connection is listed.
    current: bool
    details: Details | None


def read_connections(table: Table) -> Mapping[int, tuple[BackendConnection, ...]]:
    """The connections of each session, by session id."""
    return {number(row.get("SessionID")): _connections(row) for row in table.records()}


def node_names(table: Table) -> Mapping[Address, Address]:
    """Map each node's IP address to its name in mysql_servers.

    The details name a node only by its IP address. The pair is known wherever one session shows both.
    """
    pairs = ((_current(row), _detailed(row)) for row in table.records())
    return {
        each.node: own.node for own, detailed in pairs if own for each in detailed if each.hostgroup == own.hostgroup
    }


def _connections(row: Record) -> tuple[BackendConnection, ...]:
    current, others = _current(row), {each.hostgroup: each for each in _detailed(row)}
    if current is None:
        return tuple(others.values())
    detailed = others.pop(current.hostgroup, None)
    return current._replace(details=detailed and detailed.details), *others.values()


def _current(row: Record) -> BackendConnection | None:
    if not (host := row.get("srv_host")):
        return None
    node = Address(host, number(row.get("srv_port")))
    return BackendConnection(number(row.get("hostgroup"), -1), node, number(row.get("status_flags")), True, None)


def _detailed(row: Record) -> Iterable[BackendConnection]:
    """The connections in the `details` column, which `readings.sessions` builds. A redacted recording gives none."""
    try:
        age_ms, transaction_us, connections = json.loads(row.get("details") or "")
        return [
            BackendConnection(
                int(hostgroup),
                Address(node.rpartition(":")[0], int(node.rpartition(":")[2])),
                int(flags),
                False,
                Details(transaction_us / 1e6 if status & _SERVER_IN_TRANSACTION else None, int(kept), age_ms / 1000),
            )
            for hostgroup, node, flags, kept, status in connections
        ]
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return ()
