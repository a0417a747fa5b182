"""One simulated proxy's clients: when each gets a backend connection and keeps it, its process list and its digests.

`Client` is written from ProxySQL's behaviour and shares no logic with the code that explains sessions, which it tests.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from proxydeck.errors import StatementError
from proxydeck.model.address import Address
from proxydeck.model.frame import ProxyFrame, Record
from proxydeck.model.sessions import DETAILS_VARIABLE, PINNING, Flag, Session, Until, read_connections
from proxydeck.model.tables import catalog
from proxydeck.model.text import number
from proxydeck.rules.patterns import finds, rewritten
from proxydeck.sandbox.layers import Layers, PoolKey
from proxydeck.sandbox.store import Store, Values
from proxydeck.sandbox.variables import setting
from proxydeck.topology import interpret_proxy

_STATE = {
    "^PREPARE ": Flag.PREPARED_STATEMENT,
    "^LOCK TABLE": Flag.LOCK_TABLES,
    "^CREATE TEMPORARY TABLE ": Flag.TEMPORARY_TABLE,
    r"GET_LOCK\(": Flag.GET_LOCK,
    "SQL_CALC_FOUND_ROWS": Flag.FOUND_ROWS,
}
_TRACKED = r"(NAMES \w+|(autocommit|time_zone|sql_mode) ?= ?\?|sql_mode=CONCAT\(@@sql_mode,\?\))"
_TRACKED_SET = rf"SET {_TRACKED}(,{_TRACKED})*$"
_HARMLESS_SELECT = r"SELECT @@(session\.)?(version|tx_isolation|transaction_isolation)\w*$"
_IN_TRANSACTION, _AUTOCOMMIT = 1, 2

_CLIENT_HOST = "192.0.2.7"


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

    def run(
        self,
        text: str,
        rule: Record,
        hostgroup: int,
        take: Callable[[int], Address],
        now: float,
        variables: Mapping[str, str],
    ) -> bool:
        """Run a statement, given as its digest text. False if ProxySQL has answered it without a node.

        `rule` has the settings that the query rules gave it. Every INSERT returns an id, and dividing raises a warning.
        """
        self.last_used = now
        for each in self.backends.values():
            each.flags &= ~Flag.HAS_WARNINGS.value
        self.release(now)
        if error := rule.get("error_msg"):
            raise StatementError(error, 1148)
        if rule.get("OK_msg") is not None or re.match(_TRACKED_SET, text, re.IGNORECASE):
            return False
        self.hostgroup = next((group for group, each in self.backends.items() if each.began is not None), hostgroup)
        if self.hostgroup not in self.backends:
            self.backends[self.hostgroup] = Backend(take(self.hostgroup))
        backend = self.backends[self.hostgroup]
        backend.flags |= _flags_set_by(text, rule)
        if _has("^(BEGIN|START TRANSACTION|COMMIT|ROLLBACK)$", text):
            backend.began = now if _has("^(BEGIN|START)", text) else None
        delay = setting(variables, "mysql-auto_increment_delay_multiplex")
        backend.token = delay if delay and _has("^INSERT", text) else max(0, backend.token - 1)
        timeout = setting(variables, "mysql-auto_increment_delay_multiplex_timeout_ms") / 1000
        backend.expires = now + timeout if timeout else None
        if variables.get("mysql-multiplexing") == "false":
            backend.expires, backend.stuck = None, True
        elif self.command == "Sleep":
            backend.stuck = False
        self.release(now)
        return True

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


def _has(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def _flags_set_by(text: str, rule: Record) -> int:
    flags: int = sum(flag for pattern, flag in _STATE.items() if _has(pattern, text))
    flags |= Flag.HAS_WARNINGS * _has(r"\?/\?", text) | Flag.NO_MULTIPLEX * (rule.get("multiplex") == "0")
    if _has("^SET ", text):
        flags |= Flag.USER_VARIABLE | Flag.NO_MULTIPLEX
    elif "@" in text and rule.get("multiplex") != "2" and not _has(_HARMLESS_SELECT, text):
        flags |= Flag.USER_VARIABLE
    return flags


def _connection_info(backend: Backend) -> dict[str, object]:
    status = _AUTOCOMMIT | _IN_TRANSACTION * (backend.began is not None)
    return {
        "MultiplexDisabled": bool(backend.flags or backend.token),
        "auto_increment_delay_token": backend.token,
        "mysql": {"host": backend.node.host, "port": backend.node.port, "server_status": status},
        "status": {flag.detail_name: bool(backend.flags & flag) for flag in Flag if flag is not Flag.SQL_LOG_BIN},
    }


def digest_text(sql: str) -> str:
    """The statement without its comments and values."""
    bare = re.sub(r"'[^']*'|\b\d+\b", "?", re.sub(r"/\*.*?\*/", "", sql))
    return re.sub(r" ?, ?", ",", " ".join(bare.split()))


def digest(text: str) -> str:
    return "0x" + hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16].upper()


def through_rules(rules: list[Record], user: str, sql: str) -> tuple[str, Record]:
    """The statement as the query rules rewrite it, and the settings that they give it."""
    text, flag = digest_text(sql), 0
    result: dict[str, str | None] = {}
    for rule in sorted(rules, key=lambda rule: number(rule["rule_id"])):
        patterns = ((rule["match_digest"], text), (rule["match_pattern"], sql))
        if number(rule["flagIN"]) != flag or rule["username"] not in (None, user):
            continue
        if rule["digest"] not in (None, digest(text)):
            continue
        if not all(finds(pattern, subject, caseless=True) for pattern, subject in patterns if pattern):
            continue
        result |= {column: cell for column, cell in rule.items() if cell is not None}
        if rule["match_pattern"] and rule["replace_pattern"] is not None:
            sql = rewritten(rule["match_pattern"], rule["replace_pattern"], sql, caseless=True, everywhere=False) or sql
        if rule["apply"] == "1":
            break
        flag = number(rule["flagOUT"], flag)
    return sql, result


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

    def connect(self, user: str, now: float) -> Client:
        session = self.last_id = self.last_id + 1
        client = Client(session, user, Address(_CLIENT_HOST, 40_000 + session % 20_000), now, now)
        self.clients[client.id] = client
        return client

    def pin(self, hostgroup: int, node: Address, user: str, since: float, flags: int) -> int:
        """Add a client that keeps a connection of this row until `end`. With no flags it is in a transaction."""
        client = self.connect(user, since)
        client.hostgroup = hostgroup
        client.backends[hostgroup] = Backend(node, flags, None if flags else since, stuck=True)
        self._count(user, hostgroup, "SELECT @x := ?" if flags & Flag.USER_VARIABLE else "BEGIN", True, since)
        return client.id

    def run(self, client: Client, sql: str, now: float) -> None:
        """Run a client's statement. Raises StatementError where the application would get an error.

        The pause in a switch is not simulated: a statement never waits.
        """
        if self.clients.get(client.id) is not client:
            raise StatementError("Lost connection to MySQL server during query", 2013)
        users = self._store.read("runtime_mysql_users").records()
        user = next(row for row in users if row["username"] == client.user)
        sql, rule = through_rules(self._store.read("runtime_mysql_query_rules").records(), client.user, sql)
        hostgroup = number(rule.get("destination_hostgroup") or user["default_hostgroup"])
        if user["fast_forward"] == "1":
            client.command, client.hostgroup = "Fast forward", number(user["default_hostgroup"])
            client.backends.setdefault(client.hostgroup, Backend(self._node_of(client.hostgroup), stuck=True))
            return
        text = digest_text(sql)
        reached = client.run(text, rule, hostgroup, self._node_of, now, self._layers.variables)
        self._count(client.user, client.hostgroup, text, reached, now)

    def _node_of(self, hostgroup: int) -> Address:
        serving = [row for row in self._layers.servers.values() if row.hostgroup == hostgroup and row.serving]
        if not serving:
            raise StatementError(f"Max connect timeout reached while reaching hostgroup {hostgroup}", 9001)
        return max(serving, key=lambda row: row.rank).address

    def _count(self, user: str, hostgroup: int, text: str, reached_node: bool, now: float) -> None:
        if self._layers.variables.get("mysql-query_digests") != "false":
            text = text[: setting(self._layers.variables, "mysql-query_digests_max_digest_length")]
            statement: Values = {"hostgroup": hostgroup, "schemaname": "app", "username": user, "digest": digest(text)}
            figures = {"count_star": 1, "first_seen": int(now), "last_seen": int(now), "sum_time": 300 * reached_node}
            self._store.put(catalog.DIGESTS, [{**statement, "digest_text": text, **figures}])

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
                # The session simulates a series of short transactions.
                client.last_used = max(client.last_used, now - 0.01)
                for each in client.backends.values():
                    each.began = client.last_used
            client.release(now)


def _recorded(session: Session, flags: int, now: float, insert_timeout: float) -> Backend:
    assert session.node
    if session.until is Until.INSERT_ID_EXPIRES:
        return Backend(session.node, flags, token=1, expires=now - session.age + insert_timeout)
    return Backend(session.node, flags, stuck=session.outlasts_its_work)
