"""One simulated proxy's clients: the backend connections that each keeps, and the process list."""

import json
from collections import Counter
from dataclasses import dataclass, field

from proxydeck.model.address import Address
from proxydeck.model.frame import ProxyFrame
from proxydeck.model.sessions import DETAILS_VARIABLE, PINNING, Flag, Session, Until, read_connections
from proxydeck.model.tables import catalog
from proxydeck.model.text import number
from proxydeck.sandbox.layers import Layers, PoolKey
from proxydeck.sandbox.store import Store, Values
from proxydeck.topology import interpret_proxy

_IN_TRANSACTION, _AUTOCOMMIT = 1, 2


@dataclass
class Backend:
    """A connection that a session keeps."""

    node: Address
    flags: int = 0
    # When the open transaction began.
    began: float | None = None
    # The statements for which the connection is still kept after an INSERT, and when that runs out by itself.
    token: int = 0
    expires: float | None = None
    # True if it is kept until the session ends, whatever the flags say. Recorded and made-up sessions use this.
    stuck: bool = False


@dataclass
class Client:
    id: int
    user: str
    address: Address
    connected: float
    last_used: float
    schema: str = "app"
    command: str = "Sleep"
    query: str | None = None
    hostgroup: int = -1
    backends: dict[int, Backend] = field(default_factory=dict)
    # True for a recorded session that was only doing short work. It releases its connection as soon as its row stops
    # serving.
    short_lived: bool = False
    # True while its statement waits for a connection in `hostgroup`. Nothing in the sandbox sets this by itself.
    waiting: bool = False

    def release(self, now: float) -> None:
        """Give back every connection that nothing keeps."""
        for group, each in list(self.backends.items()):
            delayed = each.token and (each.expires is None or now < each.expires)
            pinned = each.flags & (PINNING | Flag.HAS_WARNINGS) or each.began is not None
            if not (each.stuck or self.short_lived or pinned or delayed):
                del self.backends[group]

    def row(self, now: float, *, detailed: bool) -> Values:
        """Its row in the process list."""
        row: dict[str, str | int | None] = {
            **{"ThreadID": 0, "SessionID": self.id, "user": self.user, "db": self.schema, "hostgroup": self.hostgroup},
            **{"cli_host": self.address.host, "cli_port": self.address.port or None},
            "command": "Connect" if self.waiting else self.command if self.backends else "Sleep",
            "time_ms": max(0, round((now - self.last_used) * 1000)),
            "extended_info": self._extended_info(now) if detailed else None,
        }
        if current := self.backends.get(self.hostgroup):
            row |= {"srv_host": current.node.host, "srv_port": current.node.port, "info": self.query}
            row["status_flags"] = int(current.flags)
        return row

    def _extended_info(self, now: float) -> str:
        began = min((each.began for each in self.backends.values() if each.began is not None), default=0)
        backends = [{"hostgroup_id": group, "conn": _connection_info(each)} for group, each in self.backends.items()]
        ages = {"age_ms": round((now - self.connected) * 1e3), "transaction_time_ms": round((now - began) * 1e6)}
        return json.dumps({**ages, "backends": backends})


def _connection_info(backend: Backend) -> dict[str, object]:
    status = _AUTOCOMMIT | _IN_TRANSACTION * (backend.began is not None)
    return {
        "MultiplexDisabled": bool(backend.flags or backend.token),
        "auto_increment_delay_token": backend.token,
        "mysql": {"host": backend.node.host, "port": backend.node.port, "server_status": status},
        "status": {flag.detail_name: bool(backend.flags & flag) for flag in Flag if flag is not Flag.SQL_LOG_BIN},
    }


class Sessions:
    def __init__(self, store: Store, layers: Layers) -> None:
        self._store = store
        self._layers = layers
        self.clients: dict[int, Client] = {}
        self.last_id = 0

    def adopt(self, frame: ProxyFrame, now: float) -> None:
        """Take over a recording's sessions. Each keeps its connections for the recorded reason, and runs nothing."""
        proxy = interpret_proxy(frame)
        connections = proxy.table(catalog.SESSIONS).parse(read_connections)
        timeout = proxy.session_reasons.insert_timeout
        for first, *others in proxy.session_reasons.by_session:
            last_used = now - first.age
            client = Client(first.id, first.user, first.client, last_used - 60, last_used, first.schema, first.command)
            client.query, client.hostgroup = first.query or None, first.hostgroup
            flags = {each.hostgroup: each.flags for each in connections[first.id]}
            for session in (each for each in (first, *others) if each.node):
                client.backends[session.hostgroup] = _recorded(session, flags[session.hostgroup], now, timeout)
            client.short_lived = first.until in (Until.WORK_ENDS, Until.UNSURE)
            self.clients[client.id] = client
        self.last_id = max(self.clients, default=0)
        known = {(row["username"], row["digest"]) for row in self._store.read(catalog.DIGESTS).records()}
        seen = {(row.get("username"), row.get("digest")): row for row in proxy.records(catalog.SEEN_STATEMENTS)}
        self._store.put(catalog.DIGESTS, (row for key, row in seen.items() if key not in known))
        prepared = (each for each in proxy.seen_statements if each.prepared)
        self._store.put(catalog.PREPARED, ({"username": each.user, "query": each.text} for each in prepared))

    def end(self, session: int) -> bool:
        return self.clients.pop(session, None) is not None

    def held(self, now: float) -> Counter[PoolKey]:
        """The connections in use beyond those of the made-up traffic, by row."""
        self._advance(now)
        staying = (client for client in self.clients.values() if not client.short_lived)
        return Counter((group, each.node) for client in staying for group, each in client.backends.items())

    def write(self, now: float) -> None:
        self._advance(now)
        detailed = number(self._layers.variables.get(DETAILS_VARIABLE)) > 0
        self._store.fill(catalog.SESSIONS, (client.row(now, detailed=detailed) for client in self.clients.values()))

    def _advance(self, now: float) -> None:
        for client in self.clients.values():
            rows = (self._layers.servers.get((group, each.node)) for group, each in client.backends.items())
            if client.short_lived and not all(row and row.serving for row in rows):
                client.backends.clear()
            elif client.short_lived:
                # The session simulates a series of short transactions. A statement that stayed would look stuck.
                client.command, client.query = "Sleep", None
                client.last_used = max(client.last_used, now - 0.01)
                for each in client.backends.values():
                    each.began = client.last_used
            client.release(now)


def _recorded(session: Session, flags: int, now: float, insert_timeout: float) -> Backend:
    assert session.node
    if session.until is Until.INSERT_ID_EXPIRES:
        return Backend(session.node, flags, token=1, expires=now - session.age + insert_timeout)
    return Backend(session.node, flags, stuck=session.outlasts_its_work)
