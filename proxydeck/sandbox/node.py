"""One simulated database node."""

import fnmatch
import re
from collections.abc import Callable, Mapping

from proxydeck.errors import LinkCause, StatementError
from proxydeck.model.address import Address
from proxydeck.model.frame import NodeFrame, Table
from proxydeck.model.node import GROUP_PRIMARY
from proxydeck.sandbox import replication
from proxydeck.sandbox.locks import SimLocks
from proxydeck.sandbox.monitor import CANNOT_CONNECT, refused
from proxydeck.sandbox.programs import SimPrograms
from proxydeck.sandbox.store import Answer
from proxydeck.topology.galera.facts import DONOR, SYNCED, GaleraFacts
from proxydeck.topology.galera.node import STATUS, VARIABLES, GaleraNode
from proxydeck.topology.galera.topology import Galera
from proxydeck.topology.group.node import GROUP

_FIRST_UPTIME = 3600
_SWITCH = {"ON": "ON", "1": "ON", "TRUE": "ON", "OFF": "OFF", "0": "OFF", "FALSE": "OFF"}
_SETTABLE = {
    "read_only": _SWITCH,
    "wsrep_desync": _SWITCH,
    "wsrep_reject_queries": {value: value for value in ("NONE", "ALL", "ALL_KILL")},
    "pxc_maint_mode": {value: value for value in ("DISABLED", "MAINTENANCE", "SHUTDOWN")},
}
_SHOW = re.compile(r"SHOW GLOBAL (STATUS|VARIABLES)(?: LIKE '(.*)'| WHERE Variable_name IN \((.*)\))?", re.IGNORECASE)
_SET = re.compile(r"SET GLOBAL (\w+) ?= ?'?(\w*)'?", re.IGNORECASE)


class SimNode:
    def __init__(self, frame: NodeFrame, catch_up: Callable[[], None], clock: Callable[[], float]) -> None:
        """`catch_up` runs before each change, so that checks already due see the node as it was."""
        self.address = frame.address
        self.host, self.port = frame.address
        self.values = dict(frame.values)
        self.sessions = SimLocks(frame.tables)
        self.programs = SimPrograms()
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

    def start(self) -> None:
        self._catch_up()
        if not self.alive:
            self._started = int(self._clock())
        self.alive, self.error = True, None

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
        return takes

    def answer(self, sql: str) -> Answer:
        sql = " ".join(sql.rstrip("; \n").split())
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
        if replication.REPLICA_STATUS.fullmatch(sql):
            return Answer(replication.replica_status(self.values))
        if sql == replication.MEMBERS:
            return Answer(replication.members(self.values, (each.values for each in self.peers.values() if each.alive)))
        if found := replication.SET_PRIMARY.fullmatch(sql):
            self.set_primary(found[1])
            return Answer()
        if answer := self.sessions.answer(sql) or self.programs.answer(sql):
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
        values = {**self.values, **counters}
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
        self.set(**{name: value})

    def _desync(self, on: bool) -> None:
        if self.values.get("wsrep_cluster_status") == "Primary":
            state, comment = (DONOR, "Donor/Desynced") if on else (SYNCED, "Synced")
            self.set(wsrep_local_state=state, wsrep_local_state_comment=comment)
        elif on:
            raise StatementError("Operation 'desync' failed for SET GLOBAL wsrep_desync=ON", 1396)


def values_of(facts: GaleraFacts) -> dict[str, str]:
    """The values of a node that would answer a check with `facts`."""
    switches = {
        "read_only": facts.read_only,
        "wsrep_desync": facts.desync,
        "wsrep_sst_donor_rejects_queries": facts.donor_rejects,
    }
    return {
        **{name: "ON" if on else "OFF" for name, on in switches.items()},
        **({"pxc_maint_mode": "MAINTENANCE"} if facts.maintenance else {}),
        "wsrep_cluster_status": "Primary" if facts.primary else "non-Primary",
        "wsrep_local_recv_queue": str(facts.queue),
        "wsrep_local_state": str(facts.state),
        "wsrep_reject_queries": "ALL" if facts.rejects else "NONE",
    }
