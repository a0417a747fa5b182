"""A simulated server's asynchronous replication: its transactions, its channel, and the lock of a handover.

A replica that is running gets each transaction at once. All transactions are in one domain.
"""

import re
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar

from proxydeck.errors import LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.frame import NodeFrame, Row, Table
from proxydeck.model.node import SOURCE
from proxydeck.model.text import number
from proxydeck.sandbox.store import Answer
from proxydeck.topology.replication.dialect import MariaDialect, dialect_of
from proxydeck.topology.server import ServerNode, source_of

# The id of the connection that the present statement has come through.
CONNECTION = ContextVar("connection", default=1_000_001)
# The server that is taken to have written what a recording's servers had.
_EARLIER = "999999"
_DIVERGED, _NO_LOGIN = "1236", "1045"
_CONDITIONAL = re.compile(r"SET GLOBAL (\w+)=IF\(IS_USED_LOCK.*, '(\w+)', 'no lock'\)")
_THREADS = re.compile(r"(STOP|START|RESET) (?:ALL )?(?:SLAVES?|REPLICA)\b.*")
_SOURCE = re.compile(r"CHANGE .* TO \w+_HOST='([^']*)', \w+_PORT=(\d+)(.*)")


class SimReplication:
    def __init__(self, address: Address, values: Callable[[], dict[str, str]], earlier: int) -> None:
        """`values` gives the node's values, which this changes in place."""
        self._address, self._values = address, values
        # Its transactions, as the id of the server that wrote each stretch of them, and their number.
        self.history = [(_EARLIER, earlier)] * bool(earlier)
        self.peers: Mapping[Address, SimReplication] = {}
        self.is_up = True
        # While this is False the replica applies nothing.
        self.applies = True
        self.holder: int | None = None
        self._killed: set[int] = set()
        self._has_login = True
        # The server that each address and id has turned out to be.
        self._sources: dict[tuple[str | None, str | None], Address | None] = {}

    @property
    def _state(self) -> ServerNode:
        return ServerNode(NodeFrame(self._address, values=dict(self._values())))

    @property
    def _id(self) -> str:
        return self._values().get("server_id") or str(sorted(self.peers).index(self._address) + 1)

    @property
    def _source(self) -> "SimReplication | None":
        told = self._values().get(SOURCE), self._values().get("replica_source_id")
        if told not in self._sources:
            self._sources[told] = source_of(self._state, {address: peer._state for address, peer in self.peers.items()})
        return self.peers[found] if (found := self._sources[told]) else None

    def write(self) -> None:
        """Commit a transaction."""
        is_own = self.history and self.history[-1][0] == self._id
        self.history = [*self.history[: -1 if is_own else None], (self._id, self.history[-1][1] + 1 if is_own else 1)]
        self.spread()

    def has_all_of(self, other: "SimReplication") -> bool:
        *whole, (server, count) = other.history or [("", 0)]
        own = self.history[len(whole) : len(whole) + 1]
        return not count or (
            self.history[: len(whole)] == whole and bool(own) and own[0][0] == server and own[0][1] >= count
        )

    def spread(self) -> None:
        """Give each replica what its source has."""
        while any(peer._pull() for peer in self.peers.values()):
            pass

    def _pull(self) -> bool:
        values = self._values()
        is_running = self.is_up and self.applies and values.get("replica_io") == values.get("replica_sql") == "Yes"
        source = self._source if is_running else None
        if source is None or not source.is_up or self.has_all_of(source):
            return False
        if not source.has_all_of(self):
            values |= {"replica_io": "No", "replica_errno": _DIVERGED}
            return False
        self.history = source.history
        return True

    @property
    def variables(self) -> dict[str, str]:
        """Its GTIDs, if it is known to have a binary log."""
        if "log_bin" not in self._values():
            return {}
        logged, last = self._gtids()
        return {"gtid_current_pos": last} if self._is_mariadb else {"gtid_executed": logged}

    @property
    def _is_mariadb(self) -> bool:
        return isinstance(dialect_of(self._values()), MariaDialect)

    def _gtids(self) -> tuple[str, str]:
        total, reached, written = 0, {}, dict[str, int]()
        for server, count in self.history:
            total += count
            reached[server], written[server] = total, written.get(server, 0) + count
        if not self._is_mariadb:
            return ",".join(f"{server:0>8}-0-0-0-0:1-{count}" for server, count in written.items()), ""
        gtids = [f"0-{server}-{sequence}" for server, sequence in sorted(reached.items(), key=lambda pair: pair[1])]
        return ",".join(gtids), "".join(gtids[-1:])

    def admit(self) -> None:
        """Raises LinkError if the statement's connection has been ended."""
        if CONNECTION.get() in self._killed:
            raise LinkError(f"The connection to {self._address} was lost.")

    def unconditional(self, sql: str) -> str:
        """The plain form of a statement that needs the lock. Raises if its connection lacks that."""
        if (found := _CONDITIONAL.fullmatch(sql)) and self.holder != CONNECTION.get():
            raise StatementError(f"Variable '{found[1]}' can't be set to the value of 'no lock'", 1231)
        return f"SET GLOBAL {found[1]}={found[2]}" if found else sql

    def answer(self, sql: str) -> Answer | None:
        """None if the statement is not about replication."""
        return self._about_lock(sql) or self._about_channel(sql) or self._read(sql)

    def _about_lock(self, sql: str) -> Answer | None:
        own = CONNECTION.get()
        if sql.startswith("SELECT IS_USED_LOCK"):
            return _rows([(str(self.holder) if self.holder else None, str(own))])
        if sql.startswith("SELECT GET_LOCK"):
            self.holder = self.holder or own
            return _rows([(str(int(self.holder == own)),)])
        if self.holder and sql == f"KILL CONNECTION {self.holder}":
            self._killed.add(self.holder)
            self.holder = None
        elif sql.startswith("DO RELEASE_LOCK"):
            self.holder = None if self.holder == own else self.holder
        elif not sql.startswith("SET SESSION sql_mode"):
            return None
        return Answer()

    def _about_channel(self, sql: str) -> Answer | None:
        values, threads, source = self._values(), _THREADS.fullmatch(sql), _SOURCE.fullmatch(sql)
        if (source or (threads and threads[1] == "RESET")) and values.get("replica_sql") == "Yes":
            raise StatementError("This operation cannot be performed with a running replica", 1198)
        if source:
            self._has_login = "_USER=" in source[3] or (self._has_login and SOURCE in values)
            values |= {SOURCE: f"{source[1]}:{source[2]}", "replica_io": "No", "replica_sql": "No"}
            values |= {"replica_errno": "0", "replica_source_id": "0"}
        elif threads and threads[1] == "RESET":
            for name in [name for name in values if name.startswith("replica_")]:
                del values[name]
        elif threads and SOURCE in values:
            state = "Yes" if threads[1] == "START" else "No"
            values |= {"replica_io": state, "replica_sql": state, "replica_lag": "0", "replica_errno": "0"}
            if state == "No":
                del values["replica_lag"]
            elif not self._has_login:
                values |= {"replica_io": "Connecting", "replica_errno": _NO_LOGIN}
            self.spread()
        elif not (threads or sql.startswith("SET GLOBAL gtid_slave_pos")):
            return None
        return Answer()

    def _read(self, sql: str) -> Answer | None:
        values = self._values()
        dialect = dialect_of(values)
        if sql == dialect.position_sql:
            return _rows([(str(int(values.get("read_only") == "ON")), self._id, *self._gtids())])
        if sql == dialect.replicas_sql:
            own = (peer for peer in self.peers.values() if peer._source is self)
            return _rows(
                [(each._id, each._address.host, str(each._address.port)) for each in own], ("Server_id", "Host", "Port")
            )
        if re.fullmatch("SHOW (ALL SLAVES|SLAVE|REPLICA) STATUS", sql):
            return self._status(values)
        tables = ("USER_PRIVILEGES", "information_schema.EVENTS", "'Binlog")
        is_empty = sql in (dialect.roles_sql, dialect.settings_sql, dialect.binlog_sql) or any(t in sql for t in tables)
        return Answer() if is_empty else None

    def _status(self, values: Mapping[str, str]) -> Answer:
        host, _, port = values.get(SOURCE, "").rpartition(":")
        row = {
            "Slave_IO_Running": values.get("replica_io"),
            "Slave_SQL_Running": values.get("replica_sql"),
            "Seconds_Behind_Master": values.get("replica_lag"),
            "Last_SQL_Errno": values.get("replica_errno"),
            "Master_Host": host,
            "Master_Port": port,
            "Master_Server_Id": values.get("replica_source_id"),
            "SQL_Delay": str(number(values.get("replica_delay"))),
            "Replicate_Do_DB": "some" if values.get("replica_filtered") == "ON" else "",
            "Auto_Position": "1",
        }
        return _rows([tuple(row.values())] if "replica_io" in values else [], tuple(row))


def _rows(rows: Collection[Row], columns: tuple[str, ...] = ()) -> Answer:
    return Answer(Table(columns or tuple(map(str, range(max(map(len, rows), default=0)))), tuple(rows)))
