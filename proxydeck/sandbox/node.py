"""One simulated database node, and what it answers."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Mapping

from proxydeck.errors import LinkCause, StatementError
from proxydeck.model.address import Address
from proxydeck.model.config import ONLINE
from proxydeck.model.frame import NodeFrame, Table
from proxydeck.model.monitor import Facts
from proxydeck.model.node import GROUP_PRIMARY
from proxydeck.model.stored_programs import Program, ProgramKind
from proxydeck.model.tables import catalog
from proxydeck.sandbox.monitor import CANNOT_CONNECT, refused
from proxydeck.sandbox.replication import SimReplication
from proxydeck.sandbox.store import Answer
from proxydeck.topology.galera.node import DONOR, STATUS, SYNCED, VARIABLES, GaleraFacts, GaleraNode
from proxydeck.topology.galera.topology import Galera
from proxydeck.topology.group_replication import MEMBERS_SQL, GroupFacts
from proxydeck.topology.server import GROUP, SEMI_SYNC_REPLICA, SEMI_SYNC_SOURCE

_FIRST_UPTIME = 3600
_SWITCH = {"ON": "ON", "1": "ON", "TRUE": "ON", "OFF": "OFF", "0": "OFF", "FALSE": "OFF"}
_SETTABLE = {
    **dict.fromkeys(("read_only", "super_read_only", *SEMI_SYNC_SOURCE, *SEMI_SYNC_REPLICA), _SWITCH),
    "wsrep_desync": _SWITCH,
    "wsrep_reject_queries": {value: value for value in ("NONE", "ALL", "ALL_KILL")},
    "pxc_maint_mode": {value: value for value in ("DISABLED", "MAINTENANCE", "SHUTDOWN")},
}
_SHOW = re.compile(r"SHOW GLOBAL (STATUS|VARIABLES)(?: LIKE '(.*)'| WHERE Variable_name IN \((.*)\))?", re.IGNORECASE)
_SET = re.compile(r"SET GLOBAL (\w+) ?= ?'?(\w*)'?", re.IGNORECASE)
_MEMBERS = " ".join(MEMBERS_SQL.split())
_SET_PRIMARY = re.compile(r"SELECT group_replication_set_as_primary\('([\w-]+)'\)")
# Each table, and a pattern for the statement that reads it.
_LOCK_READS = {
    catalog.NODE_SESSIONS: r"information_schema\.PROCESSLIST",
    catalog.ROW_WAITS: "INNODB_LOCK_WAITS|data_lock_waits",
    catalog.METADATA_WAITS: "metadata_locks",
}


class SimNode:
    def __init__(
        self, frame: NodeFrame, catch_up: Callable[[], None], clock: Callable[[], float], position: int = 0
    ) -> None:
        """`catch_up` runs before each change, so that checks already due see the node as it was.

        `position` is the number of transactions that it has logged.
        """
        self.address = frame.address
        self.host, self.port = frame.address
        self.values = dict(frame.values)
        self.sessions = SimLocks(frame.tables)
        self.programs = SimPrograms()
        self.replication = SimReplication(self.address, lambda: self.values, position)
        # The values that its option file gives it when it starts.
        self.starts_with: Mapping[str, str] = {}
        # While this is set the console cannot reach the node, for this reason. The proxies may still reach it.
        self.error, self.cause = frame.error, frame.cause or LinkCause.UNREACHABLE
        self.alive = True
        # Passwords by user. None accepts every login.
        self.accounts: dict[str, str] | None = None
        # Whether the console's account may SET GLOBAL.
        self.privileged = True
        # False simulates any limit that refuses the application's connections but accepts the monitor's.
        self.admits_clients = True
        self.peers: Mapping[Address, SimNode] = {}
        self._written = 0.0
        self._catch_up = catch_up
        self._clock = clock
        self._started = int(clock()) - _FIRST_UPTIME

    def __str__(self) -> str:
        return str(self.address)

    def set(self, **values: object) -> None:
        """Change status or variables, with no side effect. None removes one."""
        self._catch_up()
        merged = {**self.values, **values}
        self.values = {name: str(value) for name, value in merged.items() if value is not None}

    def kill(self) -> None:
        self._catch_up()
        self.alive, self.error = False, f"Cannot connect to {self.address}: connection refused."
        self.replication.is_up, self.replication.holder = False, None

    def start(self) -> None:
        self._catch_up()
        if not self.alive:
            self._started = int(self._clock())
            self.values |= self.starts_with
        self.alive, self.error, self.replication.is_up = True, None, True
        self.replication.spread()

    def refuses(self, user: str, password: str) -> str | None:
        if self.accounts is None or self.accounts.get(user) == password:
            return None
        return f"Access denied for user '{user}'@'localhost' (using password: {'YES' if password else 'NO'})"

    def probe(self, user: str, password: str) -> GaleraFacts | str:
        """The answer to a proxy's check."""
        if not self.alive:
            return refused(self.address)
        if denied := self.refuses(user, password):
            return CANNOT_CONNECT + denied
        return GaleraNode(NodeFrame(self.address, values=self.values)).facts or GaleraFacts(primary=False, state=0)

    def serve(self, writes: float) -> bool:
        """Offer the node the application's traffic. Returns False if it refuses it."""
        ready = self.values.get("wsrep_reject_queries", "NONE") == "NONE"
        takes = self.alive and self.admits_clients and ready and not (writes and self.values.get("read_only") == "ON")
        self._written += writes * takes
        if writes and takes and "log_bin" in self.values:
            self.replication.write()
        return takes

    def answer(self, sql: str) -> Answer:
        self.replication.admit()
        sql = self.replication.unconditional(" ".join(sql.rstrip("; \n").split()))
        if found := _SHOW.fullmatch(sql):
            return Answer(self._show(found[1].upper() == "STATUS", found[2], found[3]))
        if sql in (Galera.members.bootstrap_sql, "SET GLOBAL {}={}".format(*Galera.members.bootstrap_setting)):
            self.set(wsrep_cluster_status="Primary", wsrep_local_state=SYNCED, wsrep_local_state_comment="Synced")
            return Answer()
        if found := _SET.fullmatch(sql):
            self._set_global(found[1].lower(), found[2])
            return Answer()
        if sql == "SELECT UNIX_TIMESTAMP()":
            return Answer(Table(("UNIX_TIMESTAMP()",), ((str(int(self._clock())),),)))
        if sql in Galera.read_without_waiting:
            return Answer()
        if sql == _MEMBERS:
            return Answer(_group_members(self.values, (each.values for each in self.peers.values() if each.alive)))
        if found := _SET_PRIMARY.fullmatch(sql):
            self.set_primary(found[1])
            return Answer()
        if answer := self.replication.answer(sql) or self.sessions.answer(sql) or self.programs.answer(sql):
            return answer
        raise StatementError(f"You have an error in your SQL syntax near '{sql[:80]}'", 1064)

    def set_primary(self, member: str) -> None:
        if not self.privileged:
            raise StatementError("Can't initialize function; User 'dba' needs GROUP_REPLICATION_ADMIN privileges", 1123)
        group = [each for each in self.peers.values() if each.values.get(GROUP) == self.values.get(GROUP)]
        self._catch_up()
        for each in group:
            is_primary = each.values.get("server_uuid") == member
            each.values = {**each.values, GROUP_PRIMARY: member, "read_only": "OFF" if is_primary else "ON"}

    def _show(self, status: bool, like: str | None, listed: str | None) -> Table:
        counters = {}
        if like == "wsrep_replicated":
            self._catch_up()
            counters[like] = str(int(self._written))
        if like == "Uptime":
            counters["uptime"] = str(int(self._clock()) - self._started)
        values = {**self.values, **counters, **self.replication.variables}
        if listed:
            names = values.keys() & re.findall(r"'(\w+)'", listed.lower())
        else:
            names = set(fnmatch.filter(values, (like or "%").lower().replace("\\_", "_").replace("%", "*")))
        shown = sorted(names.difference(VARIABLES if status else STATUS))
        return Table(("Variable_name", "Value"), tuple((name, values[name]) for name in shown))

    def _set_global(self, name: str, text: str) -> None:
        if name not in _SETTABLE or name not in self.values:
            raise StatementError(f"Unknown system variable '{name}'", 1193)
        if not self.privileged:
            needed = "READ_ONLY ADMIN" if name == "read_only" else "SUPER"
            message = f"Access denied; you need (at least one of) the {needed} privilege(s) for this operation"
            raise StatementError(message, 1227)
        value = _SETTABLE[name].get(text.upper())
        if value is None:
            raise StatementError(f"Variable '{name}' can't be set to the value of '{text}'", 1231)
        if name == "wsrep_desync" and value != self.values[name]:
            self._desync(value == "ON")
        implied = {("read_only", "OFF"): "super_read_only", ("super_read_only", "ON"): "read_only"}.get((name, value))
        self.set(**{each: value for each in (name, implied or name) if each in self.values})

    def _desync(self, on: bool) -> None:
        if self.values.get("wsrep_cluster_status") == "Primary":
            state, comment = (DONOR, "Donor/Desynced") if on else (SYNCED, "Synced")
            self.set(wsrep_local_state=state, wsrep_local_state_comment=comment)
        elif on:
            raise StatementError("Operation 'desync' failed for SET GLOBAL wsrep_desync=ON", 1396)


class SimLocks:
    """A node's sessions and lock waits. They stay as they were recorded until one is ended."""

    def __init__(self, tables: Mapping[str, Table]) -> None:
        self.tables = {name: tables.get(name, Table()) for name in _LOCK_READS}

    def answer(self, sql: str) -> Answer | None:
        """None if the statement is not about sessions."""
        if killing := re.fullmatch(r"KILL (?:CONNECTION|QUERY) (\d+)", sql):
            self._end(killing[1])
            return Answer()
        name = next((name for name, pattern in _LOCK_READS.items() if re.search(pattern, sql)), None)
        return Answer(self.tables[name]) if name else None

    def _end(self, session: str) -> None:
        """End a session. Those that wait for it, directly or behind others, finish their work and go too."""
        listed = self.tables[catalog.NODE_SESSIONS]
        if all(row.get("id") != session for row in listed.records()):
            raise StatementError(f"Unknown thread id: {session}", 1094)
        waits = [row for name in (catalog.ROW_WAITS, catalog.METADATA_WAITS) for row in self.tables[name].records()]
        gone: set[str | None] = {session}
        while freed := {row.get("waiter") for row in waits if row.get("blocker") in gone} - gone:
            gone |= freed
        rows = (row for row, record in zip(listed.rows, listed.records(), strict=True) if record.get("id") not in gone)
        self.tables[catalog.NODE_SESSIONS] = Table(listed.columns, tuple(rows))


class SimPrograms:
    """A node's triggers, routines and views. A recording has none, so a rehearsal starts with none."""

    def __init__(self) -> None:
        self.stored: list[Program] = []
        # The names of the tables that are not InnoDB.
        self.unreplicated: list[str] = []
        self.default_engine = "InnoDB"
        self.auto_is_null = False
        # Without the privileges a login sees no program, and gets no error.
        self.visible = True

    def add(self, kind: str, name: str, body: str, table: str = "", parameters: tuple[str, ...] = ()) -> None:
        self.stored.append(Program(ProgramKind(kind), "app", name, body, table, parameters))

    def answer(self, sql: str) -> Answer | None:
        """None if the statement is not about programs."""
        if sql == "SHOW GRANTS":
            privileges = "ALL PRIVILEGES" if self.visible else "USAGE"
            return Answer(Table(("Grants",), ((f"GRANT {privileges} ON *.* TO `dba`@`%`",),)))
        if "information_schema.TRIGGERS" in sql:
            columns = ("kind", "schema_name", "name", "body", "table_name")
            rows = [(each.kind.name, each.schema, each.name, each.body, each.table) for each in self.stored]
            return Answer(Table(columns, tuple(rows) if self.visible else ()))
        if "information_schema.PARAMETERS" in sql:
            named = ((each.kind.name, each.schema, each.name, name) for each in self.stored for name in each.parameters)
            return Answer(Table(("kind", "schema_name", "routine", "name"), tuple(named)))
        if "information_schema.COLUMNS" in sql:
            return Answer(Table(("schema_name", "table_name", "name", "position", "default", "is_auto")))
        if "default_storage_engine" in sql:
            return Answer(Table(("engine", "auto_is_null"), ((self.default_engine, str(int(self.auto_is_null))),)))
        if "ENGINE <> 'InnoDB'" in sql:
            return Answer(Table(("name",), tuple((name,) for name in self.unreplicated)))
        return None


def _group_members(own: Mapping[str, str], running: Iterable[Mapping[str, str]]) -> Table:
    """A member that has left its group sees only itself."""
    peers = [each for each in running if each.get(GROUP) == own.get(GROUP) and each.get("member_state") != "OFFLINE"]
    rows = (
        (
            each.get("server_uuid"),
            each.get("member_state"),
            "PRIMARY" if each.get(GROUP_PRIMARY) == each.get("server_uuid") else "SECONDARY",
            each.get("applier_queue"),
        )
        for each in (peers if own in peers else [own])
    )
    return Table(("id", "state", "role", "queue"), tuple(rows))


def values_of(facts: Facts) -> dict[str, str]:
    """The values of a node that would answer a check with `facts`."""
    values = {"read_only": "ON" if facts.read_only else "OFF"}
    if isinstance(facts, GroupFacts):
        values |= {"member_state": ONLINE if facts.viable else "OFFLINE", "group_size": "1", "group_reachable": "1"}
    if isinstance(facts, GaleraFacts):
        values |= {
            "wsrep_desync": "ON" if facts.desync else "OFF",
            "wsrep_sst_donor_rejects_queries": "ON" if facts.donor_rejects else "OFF",
            **({"pxc_maint_mode": "MAINTENANCE"} if facts.maintenance else {}),
            "wsrep_cluster_status": "Primary" if facts.primary else "non-Primary",
            "wsrep_local_recv_queue": str(facts.queue),
            "wsrep_local_state": str(facts.state),
            "wsrep_reject_queries": "ALL" if facts.rejects else "NONE",
        }
    return values
