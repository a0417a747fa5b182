"""Where MariaDB and MySQL differ: the words of their replication statements, their GTIDs and their privileges."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

from proxydeck.frozen import frozen
from proxydeck.model.quoting import text_on_node
from proxydeck.model.text import number
from proxydeck.model.versions import release

Setting = str | int | float


class Position(NamedTuple):
    """How far a server has come. It is the answer to `Dialect.position_sql`."""

    is_read_only: bool
    server_id: str
    # On MariaDB these are gtid_binlog_state and gtid_slave_pos. On MySQL they are gtid_executed and gtid_purged.
    logged: str
    other: str


@frozen
class Dialect(ABC):
    version: str

    name: ClassVar[str]
    position_sql: ClassVar[str]
    longest_password: ClassVar[int]
    # A statement for the settings of the channels that their status does not show.
    settings_sql: ClassVar[str | None] = None
    # It lists each role with an account or a role that has it.
    roles_sql: ClassVar[str]
    # The privilege that shows a replica's status, and how a channel is made to use GTIDs.
    status_privilege: ClassVar[str]
    gtids_advice: ClassVar[str]

    @property
    @abstractmethod
    def has_old_words(self) -> bool:
        """Whether it says MASTER and SLAVE."""

    @property
    @abstractmethod
    def status_sql(self) -> str: ...

    @property
    def replicas_sql(self) -> str:
        return "SHOW SLAVE HOSTS" if self.has_old_words else "SHOW REPLICAS"

    @property
    def binlog_sql(self) -> str:
        return "SHOW MASTER STATUS"

    def stop(self, channel: str) -> str:
        return self._for_channel(f"STOP {self._replica}", channel)

    def start(self, channel: str) -> str:
        return self._for_channel(f"START {self._replica}", channel)

    @property
    def restart_all(self) -> Sequence[str]:
        """The statements that start every channel anew."""
        return [f"{verb} {self._replica}" for verb in ("STOP", "START")]

    def forget(self, channel: str) -> str:
        return self._for_channel(f"RESET {self._replica}", channel, " ALL")

    def change(self, channel: str, settings: Mapping[str, Setting]) -> str:
        """The names of the settings are in MySQL's present words, such as SOURCE_HOST."""
        names = (name.replace("SOURCE", "MASTER") if self.has_old_words else name for name in settings)
        pairs = ", ".join(map(_assignment, names, settings.values()))
        verb = "CHANGE MASTER" if self.has_old_words else "CHANGE REPLICATION SOURCE"
        return self._for_channel(verb, channel, f" TO {pairs}")

    @property
    def _replica(self) -> str:
        return "SLAVE" if self.has_old_words else "REPLICA"

    @abstractmethod
    def _for_channel(self, verb: str, channel: str, rest: str = "") -> str: ...

    def before_following(self, position: Position) -> Sequence[str]:
        """The statements with which a former primary goes on from its own last transaction."""
        return ()

    @abstractmethod
    def behind(self, own: Position, other: Position) -> int:
        """How many of the other server's transactions a server has not committed."""

    @abstractmethod
    def errant(self, replica: Position, primary: Position) -> list[str]:
        """The GTIDs that the replica has and the primary lacks. The primary must have been read last."""

    def purged(self, source: Position, replica: Position) -> int:
        """How many transactions that the replica lacks are known to be gone from the source's binary log."""
        return 0

    @abstractmethod
    def needed_privileges(self, *, sets_semi_sync: bool) -> Sequence[Sequence[str]]:
        """What the node login needs for a handover. One name of each group will do, and the first is the least."""

    @property
    @abstractmethod
    def past_read_only(self) -> Collection[str]:
        """The privileges with which an account writes although read_only is on."""


def _assignment(name: str, value: Setting) -> str:
    is_keyword = name == "MASTER_USE_GTID"
    return f"{name}={text_on_node(value) if isinstance(value, str) and not is_keyword else value}"


class MariaDialect(Dialect):
    name = "MariaDB"
    position_sql = "SELECT @@global.read_only, @@global.server_id, @@global.gtid_binlog_state, @@global.gtid_slave_pos"
    longest_password = 96
    roles_sql = "SELECT Role, User FROM mysql.roles_mapping"
    status_privilege = "REPLICA MONITOR"
    gtids_advice = "Set MASTER_USE_GTID=slave_pos"
    has_old_words = True
    status_sql = "SHOW ALL SLAVES STATUS"
    restart_all = ("STOP ALL SLAVES", "START ALL SLAVES")

    def _for_channel(self, verb: str, channel: str, rest: str = "") -> str:
        return f"{verb} {text_on_node(channel)}{rest}" if channel else verb + rest

    def before_following(self, position: Position) -> Sequence[str]:
        return [f"SET GLOBAL gtid_slave_pos='{','.join(map(str, _latest(position)))}'"]

    def behind(self, own: Position, other: Position) -> int:
        # A replica logs a transaction before it commits it, so its log counts only up to the last that began on it.
        logged = _maria_gtids(own.logged)
        written = {gtid.domain: gtid.sequence for gtid in logged if str(gtid.server) == own.server_id}
        committed = [*_maria_gtids(own.other), *(g for g in logged if g.sequence <= written.get(g.domain, 0))]

        def reached(gtid: _MariaGtid) -> int:
            same = (each for each in committed if each.domain == gtid.domain)
            return max(
                (g.sequence for g in same if str(g.server) != own.server_id or g.server == gtid.server), default=0
            )

        return sum(max(0, gtid.sequence - reached(gtid)) for gtid in _latest(other))

    def errant(self, replica: Position, primary: Position) -> list[str]:
        known = [*_maria_gtids(primary.logged), *_maria_gtids(primary.other)]
        own = (gtid for gtid in _maria_gtids(replica.logged) if str(gtid.server) == replica.server_id)
        return [str(gtid) for gtid in own if not any(each[:2] == gtid[:2] and each >= gtid for each in known)]

    def needed_privileges(self, *, sets_semi_sync: bool) -> Sequence[Sequence[str]]:
        # From 10.11 on SUPER no longer includes READ_ONLY ADMIN, and from 11.0 on none of these.
        old, older = (["SUPER"] * (release(self.version) < limit) for limit in ((11, 0), (10, 11)))
        return [
            ["READ_ONLY ADMIN", *older],
            ["REPLICATION SLAVE ADMIN", *old],
            ["RELOAD"],
            ["PROCESS"],
            *[["REPLICATION MASTER ADMIN", *old]] * sets_semi_sync,
        ]

    @property
    def past_read_only(self) -> Collection[str]:
        return self.needed_privileges(sets_semi_sync=False)[0]


class _MariaGtid(NamedTuple):
    domain: int
    server: int
    sequence: int

    def __str__(self) -> str:
        return "-".join(map(str, self))


def _maria_gtids(text: str) -> list[_MariaGtid]:
    return [_MariaGtid(*map(int, found)) for found in re.findall("([0-9]+)-([0-9]+)-([0-9]+)", text)]


def _latest(position: Position) -> list[_MariaGtid]:
    """The server's last transaction in each domain."""
    gtids = sorted(_maria_gtids(f"{position.other},{position.logged}"), key=lambda gtid: gtid.sequence)
    return sorted({gtid.domain: gtid for gtid in gtids}.values())


class MySqlDialect(Dialect):
    name = "MySQL"
    position_sql = "SELECT @@global.read_only, @@global.server_id, @@global.gtid_executed, @@global.gtid_purged"
    longest_password = 32
    settings_sql = (
        "SELECT * FROM performance_schema.replication_connection_configuration "
        "JOIN performance_schema.replication_applier_configuration USING (CHANNEL_NAME)"
    )
    roles_sql = "SELECT FROM_USER, TO_USER FROM mysql.role_edges"
    status_privilege = "REPLICATION CLIENT"
    gtids_advice = "Set gtid_mode=ON and SOURCE_AUTO_POSITION=1"
    past_read_only = ("CONNECTION_ADMIN", "SUPER")

    @property
    def has_old_words(self) -> bool:
        return release(self.version) < (8, 0, 23)

    @property
    def status_sql(self) -> str:
        return f"SHOW {self._replica} STATUS"

    @property
    def binlog_sql(self) -> str:
        return "SHOW BINARY LOG STATUS" if release(self.version) >= (8, 2) else super().binlog_sql

    def _for_channel(self, verb: str, channel: str, rest: str = "") -> str:
        return f"{verb}{rest} FOR CHANNEL {text_on_node(channel)}"

    def behind(self, own: Position, other: Position) -> int:
        return sum(last - first + 1 for _, first, last in _without(other.logged, own.logged))

    def errant(self, replica: Position, primary: Position) -> list[str]:
        ranges = _without(replica.logged, primary.logged)
        return [f"{origin}:{first}{f'-{last}' * (last > first)}" for origin, first, last in ranges]

    def purged(self, source: Position, replica: Position) -> int:
        return self.behind(replica, source._replace(logged=source.other))

    def needed_privileges(self, *, sets_semi_sync: bool) -> Sequence[Sequence[str]]:
        return [["SYSTEM_VARIABLES_ADMIN", "SUPER"], ["REPLICATION_SLAVE_ADMIN", "SUPER"], ["RELOAD"], ["PROCESS"]]


def _ranges(gtids: str) -> Iterator[tuple[str, int, int]]:
    """Each range of a MySQL GTID set, with its UUID and any tag."""
    for part in gtids.lower().split(","):
        uuid, *pieces = part.strip().split(":")
        origin = uuid
        for piece in pieces:
            first, _, last = piece.partition("-")
            if first.isdigit():
                yield origin, number(first), number(last or first)
            else:
                origin = f"{uuid}:{piece}"


def _without(gtids: str, others: str) -> Iterator[tuple[str, int, int]]:
    taken = sorted(_ranges(others))
    for origin, first, last in _ranges(gtids):
        start = first
        for _, low, high in (each for each in taken if each[0] == origin and each[1] <= last and each[2] >= first):
            if low > start:
                yield origin, start, low - 1
            start = high + 1
        if start <= last:
            yield origin, start, last


def dialect_of(values: Mapping[str, str]) -> Dialect:
    version = values.get("version", "")
    return MariaDialect(version) if "MariaDB" in version else MySqlDialect(version)
