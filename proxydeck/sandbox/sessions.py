"""One simulated proxy's clients, its process list and its query digests."""

from collections import Counter

from proxydeck.errors import StatementError
from proxydeck.model.address import Address
from proxydeck.model.connections import DETAILS_VARIABLE, Flag, read_connections
from proxydeck.model.frame import ProxyFrame
from proxydeck.model.sessions import Session, Until
from proxydeck.model.tables import catalog
from proxydeck.model.text import number
from proxydeck.sandbox.clients import Backend, Client, digest, digest_text, through_rules
from proxydeck.sandbox.layers import Layers, PoolKey
from proxydeck.sandbox.store import Store, Values
from proxydeck.sandbox.variables import setting
from proxydeck.topology import interpret_proxy

_CLIENT_HOST = "192.0.2.7"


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
