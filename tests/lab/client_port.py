"""Clients that run statements on a simulated proxy.

This is written from ProxySQL's behaviour, and shares no logic with the code that explains sessions, which it tests.
"""

import hashlib
import re

from proxydeck.errors import StatementError
from proxydeck.model.address import Address
from proxydeck.model.sessions import Flag
from proxydeck.model.tables import catalog
from proxydeck.model.text import number
from proxydeck.rules.patterns import finds, rewritten
from proxydeck.sandbox.sessions import Backend, Client
from proxydeck.sandbox.variables import setting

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
_CLIENT_HOST = "192.0.2.7"


class ClientPort:
    def __init__(self, admin):
        self._sessions, self._store, self._layers = admin.sessions, admin.sessions._store, admin.sessions._layers

    def connect(self, user, now):
        session = self._sessions.last_id = self._sessions.last_id + 1
        client = Client(session, user, Address(_CLIENT_HOST, 40_000 + session % 20_000), now, now)
        self._sessions.clients[client.id] = client
        return client

    def pin(self, hostgroup, node, user, since, flags):
        """Add a client that keeps a connection of this row until `end`. With no flags it is in a transaction."""
        client = self.connect(user, since)
        client.hostgroup = hostgroup
        client.backends[hostgroup] = Backend(node, flags, None if flags else since, stuck=True)
        self._count(user, hostgroup, "SELECT @x := ?" if flags & Flag.USER_VARIABLE else "BEGIN", True, since)
        return client.id

    def run(self, client, sql, now):
        """Run a client's statement. Raises StatementError where the application would get an error.

        The pause in a switch is not simulated: a statement never waits.
        """
        if self._sessions.clients.get(client.id) is not client:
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
        reached = _run(client, text, rule, hostgroup, self._node_of, now, self._layers.variables)
        self._count(client.user, client.hostgroup, text, reached, now)

    def _node_of(self, hostgroup):
        serving = [row for row in self._layers.servers.values() if row.hostgroup == hostgroup and row.serving]
        if not serving:
            raise StatementError(f"Max connect timeout reached while reaching hostgroup {hostgroup}", 9001)
        return max(serving, key=lambda row: row.rank).address

    def _count(self, user, hostgroup, text, reached_node, now):
        if self._layers.variables.get("mysql-query_digests") != "false":
            text = text[: setting(self._layers.variables, "mysql-query_digests_max_digest_length")]
            statement = {"hostgroup": hostgroup, "schemaname": "app", "username": user, "digest": digest(text)}
            figures = {"count_star": 1, "first_seen": int(now), "last_seen": int(now), "sum_time": 300 * reached_node}
            self._store.put(catalog.DIGESTS, [{**statement, "digest_text": text, **figures}])


def _run(client, text, rule, hostgroup, take, now, variables):
    """Run a statement, given as its digest text. False if ProxySQL has answered it without a node.

    `rule` has the settings that the query rules gave it. Every INSERT returns an id, and dividing raises a warning.
    """
    client.last_used = now
    for each in client.backends.values():
        each.flags &= ~Flag.HAS_WARNINGS.value
    client.release(now)
    if error := rule.get("error_msg"):
        raise StatementError(error, 1148)
    if rule.get("OK_msg") is not None or re.match(_TRACKED_SET, text, re.IGNORECASE):
        return False
    client.hostgroup = next((group for group, each in client.backends.items() if each.began is not None), hostgroup)
    if client.hostgroup not in client.backends:
        client.backends[client.hostgroup] = Backend(take(client.hostgroup))
    backend = client.backends[client.hostgroup]
    backend.flags |= _flags_set_by(text, rule)
    if _has("^(BEGIN|START TRANSACTION|COMMIT|ROLLBACK)$", text):
        backend.began = now if _has("^(BEGIN|START)", text) else None
    delay = setting(variables, "mysql-auto_increment_delay_multiplex")
    backend.token = delay if delay and _has("^INSERT", text) else max(0, backend.token - 1)
    timeout = setting(variables, "mysql-auto_increment_delay_multiplex_timeout_ms") / 1000
    backend.expires = now + timeout if timeout else None
    if variables.get("mysql-multiplexing") == "false":
        backend.expires, backend.stuck = None, True
    elif client.command == "Sleep":
        backend.stuck = False
    client.release(now)
    return True


def _has(pattern, text):
    return re.search(pattern, text, re.IGNORECASE) is not None


def _flags_set_by(text, rule):
    flags = sum(flag for pattern, flag in _STATE.items() if _has(pattern, text))
    flags |= Flag.HAS_WARNINGS * _has(r"\?/\?", text) | Flag.NO_MULTIPLEX * (rule.get("multiplex") == "0")
    if _has("^SET ", text):
        flags |= Flag.USER_VARIABLE | Flag.NO_MULTIPLEX
    elif "@" in text and rule.get("multiplex") != "2" and not _has(_HARMLESS_SELECT, text):
        flags |= Flag.USER_VARIABLE
    return flags


def digest_text(sql):
    """The statement without its comments and values."""
    bare = re.sub(r"'[^']*'|\b\d+\b", "?", re.sub(r"/\*.*?\*/", "", sql))
    return re.sub(r" ?, ?", ",", " ".join(bare.split()))


def digest(text):
    return "0x" + hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16].upper()


def through_rules(rules, user, sql):
    """The statement as the query rules rewrite it, and the settings that they give it."""
    text, flag = digest_text(sql), 0
    result = {}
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
