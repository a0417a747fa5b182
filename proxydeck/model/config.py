"""Typed rows of `mysql_servers` and of its connection pool, and the definitions that group hostgroups into clusters."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from proxydeck.model.address import Address, address_in
from proxydeck.model.frame import Cell, Record, Table
from proxydeck.model.text import StrEnum, number

ONLINE = "ONLINE"
SHUNNED = "SHUNNED"
OFFLINE_SOFT = "OFFLINE_SOFT"
OFFLINE_HARD = "OFFLINE_HARD"
# ProxySQL gives this status to a reader that an Amazon RDS blue/green switchover has left behind.
SHUNNED_FOR_SWITCHOVER = "SHUNNED_AWS_BGD"
MAX_WEIGHT = 10_000_000

_OWN_COLUMNS = frozenset({"hostgroup_id", "hostname", "port", "status", "weight", "comment"})


class Server(NamedTuple):
    hostgroup: int
    address: Address
    status: str = ONLINE
    weight: int = 1
    comment: str = ""
    # Every other column, as read, so that a row can be written back whole on any version.
    extra: tuple[tuple[str, Cell], ...] = ()

    @property
    def key(self) -> tuple[int, Address]:
        return self.hostgroup, self.address

    @property
    def rank(self) -> tuple[int, bytes, int]:
        """The sort key for elections: the highest wins. Host names compare as bytes, so db9 beats db10."""
        return self.weight, self.address.host.encode(errors="surrogateescape"), self.address.port

    @property
    def online(self) -> bool:
        return self.status.upper() == ONLINE

    @property
    def removed(self) -> bool:
        return self.status.upper() == OFFLINE_HARD

    @property
    def soft(self) -> bool:
        return self.status.upper() == OFFLINE_SOFT

    @property
    def serving(self) -> bool:
        """Whether the row gets traffic. A row of weight 0 gets none, even if it is the only one in its hostgroup."""
        return self.online and self.weight > 0

    @property
    def drained(self) -> bool:
        """Whether only its weight keeps traffic away. ProxySQL then keeps its idle connections."""
        return self.online and not self.weight

    @property
    def uses_tls(self) -> bool:
        return ("use_ssl", "1") in self.extra

    def at(self, hostgroup: int | None, status: str = ONLINE) -> "Server":
        assert hostgroup is not None, "The definition has no such hostgroup."
        return self._replace(hostgroup=hostgroup, status=status)

    def record(self) -> dict[str, Cell]:
        return {
            "hostgroup_id": str(self.hostgroup),
            "hostname": self.address.host,
            "port": str(self.address.port),
            "status": self.status,
            "weight": str(self.weight),
            **dict(self.extra),
            "comment": self.comment,
        }


class Kind(StrEnum):
    """Who places the servers of a definition. Where several have one node, the first here is the one that counts."""

    GALERA = "galera"
    GROUP_REPLICATION = "group_replication"
    GALERA_CHECKER = "galera_checker"
    PERCONA_SCHEDULER = "percona_scheduler"
    REPLICATION = "replication"
    AURORA = "aurora"
    PLAIN = "plain"

    @cached_property
    def order(self) -> int:
        return list(Kind).index(self)


class Script(NamedTuple):
    """A job of ProxySQL's scheduler that places servers."""

    filename: str
    # Seconds from one run to the next.
    interval: float
    # Hostgroups that take no traffic: the script's lists of candidates, and where it parks nodes that are out.
    lists: tuple[int, ...] = ()
    parking: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return self.filename.rpartition("/")[2]


class Definition(NamedTuple):
    """One cluster, as ProxySQL knows it: its hostgroups, and the rules for moving servers between them.

    A plain hostgroup is a definition too. It has only `writer`, by which every definition is identified.
    """

    writer: int
    backup: int | None
    reader: int | None
    offline: int | None
    active: bool = True
    max_writers: int = 1
    # The value of writer_is_also_reader, which says who serves reads: 0 only read-only nodes, 1 every node, 2 standbys
    # and read-only nodes.
    reader_mode: int = 0
    max_behind: int = 0
    comment: str = ""
    kind: Kind = Kind.GALERA
    script: Script | None = None
    # The variable, or the two joined by | or &, from which the read_only monitor tells a reader from a writer.
    check_type: str = "read_only"

    @property
    def hostgroups(self) -> tuple[int, ...]:
        own = tuple(group for group in (self.writer, self.backup, self.reader, self.offline) if group is not None)
        return (*own, *self.script.lists, *self.script.parking) if self.script else own

    @property
    def serving_hostgroups(self) -> tuple[int, ...]:
        """The hostgroups to which clients are meant to be sent."""
        return (self.writer,) if self.reader is None else (self.writer, self.reader)

    @property
    def has_writer(self) -> bool:
        """Whether it tells writers from readers. A plain hostgroup gets whatever users and rules send it."""
        return self.kind is not Kind.PLAIN

    @property
    def name(self) -> str:
        return self.comment or f"{'cluster' if self.has_writer else 'hostgroup'} {self.writer}"

    def role_of(self, hostgroup: int) -> str:
        if self.script and hostgroup in self.script.lists:
            return "config"
        return {self.writer: "writer", self.backup: "backup", self.reader: "reader"}.get(hostgroup, "offline")

    def rows(self, servers: Iterable[Server]) -> dict[Address, list[Server]]:
        """Each node's rows in this cluster. The monitor copies the weight and limits of the first row to the others."""
        order = self.hostgroups
        nodes: dict[Address, list[Server]] = {}
        own = (server for server in servers if server.hostgroup in order and not server.removed)
        for server in sorted(own, key=lambda server: order.index(server.hostgroup)):
            nodes.setdefault(server.address, []).append(server)
        return nodes

    def writers(self, servers: Iterable[Server]) -> tuple[Address, ...]:
        rows = (server for server in servers if server.hostgroup == self.writer and server.online)
        return tuple(server.address for server in by_rank(rows)) if self.has_writer else ()

    def readers(self, servers: Iterable[Server]) -> tuple[Address, ...]:
        rows = (server for server in servers if server.hostgroup == self.reader and server.serving)
        return tuple(server.address for server in by_rank(rows))


def by_rank(servers: Iterable[Server]) -> list[Server]:
    return sorted(servers, key=lambda server: server.rank, reverse=True)


def read_server(row: Record) -> Server:
    status = row.get("status") or ONLINE
    return Server(
        number(row.get("hostgroup_id")),
        address_in(row),
        # At runtime, a reason may follow the word. The pool's rows keep it.
        SHUNNED if status.startswith(SHUNNED) else status,
        number(row.get("weight")),
        row.get("comment") or "",
        tuple(item for item in row.items() if item[0] not in _OWN_COLUMNS),
    )


def read_servers(table: Table) -> tuple[Server, ...]:
    return tuple(map(read_server, table.records()))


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
