"""Redacts frames for a bug report. A text is kept only if a rule here knows that it is harmless."""

import hmac
import os
import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from proxydeck.clients.locks import SYSTEM_USERS
from proxydeck.model.address import Address
from proxydeck.model.frame import Frame, Record, Table
from proxydeck.model.node import GROUP_PRIMARY, HANDSHAKE_VERSION
from proxydeck.model.tables import secrets
from proxydeck.model.tables.catalog import in_memory
from proxydeck.recording import vocabulary as known
from proxydeck.recording.codec import ServerFrame


class Rewriter(ABC):
    """Replaces the names in every text of some frames. A table that they share is rewritten once, and stays shared."""

    def __init__(self) -> None:
        self._tables: dict[tuple[Address, str], tuple[Table, Table]] = {}

    @abstractmethod
    def address(self, address: Address) -> Address: ...

    @abstractmethod
    def message(self, text: str) -> str:
        """An error, or the reason why a table is missing."""

    @abstractmethod
    def record(self, table: str, record: Record) -> Record:
        """A row of the table of that name, in any layer."""

    @abstractmethod
    def value(self, name: str, value: str) -> str:
        """A node's status or variable, or a proxy's `version`."""

    def frame(self, frame: Frame) -> Frame:
        proxies = (replace(proxy, version=self.value("version", proxy.version)) for proxy in frame.proxies)
        nodes = (
            replace(node, values={name: self.value(name, value) for name, value in node.values.items()})
            for node in frame.nodes
        )
        return Frame(frame.at, tuple(map(self._server, proxies)), tuple(map(self._server, nodes)))

    def _server(self, server: ServerFrame) -> ServerFrame:
        return replace(
            server,
            address=self.address(server.address),
            tables={name: self._table(server.address, name, table) for name, table in server.tables.items()},
            error=server.error and self.message(server.error),
            unavailable={name: self.message(reason) for name, reason in server.unavailable.items()},
        )

    def _table(self, server: Address, name: str, table: Table) -> Table:
        known = self._tables.get((server, name))
        if known is None or known[0] is not table:
            plain = in_memory(name)
            records = (self.record(plain, record) for record in table.records())
            rows = tuple(tuple(record[column] for column in table.columns) for record in records)
            known = self._tables[server, name] = table, Table(table.columns, rows)
        return known[1]


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class Aliases:
    def __init__(self) -> None:
        self.hosts: dict[str, str] = {}
        self.users: dict[str, str] = {}
        self._key = os.urandom(16)
        # Each host's bytes and the digits of its alias. Both are in order.
        self._order: list[tuple[bytes, str]] = []

    def digits(self, text: str, count: int = 8) -> str:
        """A hash of the text. It uses a random key, so that nobody can check a guess at the original."""
        return hmac.new(self._key, _bytes(text), "sha256").hexdigest()[:count]

    def opaque(self, kind: str, text: str) -> str:
        return text and f"{kind}-{self.digits(text)}"

    def user(self, name: str) -> str:
        return name and self.users.setdefault(name, f"user{len(self.users) + 1}")

    def host(self, name: str) -> str:
        self.meet([name])
        return self.hosts.get(name, "")

    def meet(self, hosts: Iterable[str]) -> None:
        """Give new hosts their aliases. These sort in the same order as the hosts, since that breaks election ties."""
        gaps: dict[int, list[str]] = {}
        for host in sorted({host for host in hosts if host and host not in self.hosts}, key=_bytes):
            gaps.setdefault(bisect_left(self._order, (_bytes(host), "")), []).append(host)
        for place, new in sorted(gaps.items(), reverse=True):
            low = self._order[place - 1][1] if place else ""
            high = self._order[place][1] if place < len(self._order) else None
            labelled = list(zip(new, _between(low, high, len(new)), strict=True))
            self._order[place:place] = [(_bytes(host), label) for host, label in labelled]
            self.hosts.update((host, f"host{label}") for host, label in labelled)


def _between(low: str, high: str | None, count: int) -> list[str]:
    """Strings of digits that sort between the two. They are decimal fractions, so there is always room."""
    width = max(len(low), len(high or ""), 1)
    while True:
        first, end = int(low.ljust(width, "0")), int(high.ljust(width, "0")) if high else 10**width
        if end - first > count:
            return [str(first + 1 + index).zfill(width).rstrip("0") for index in range(count)]
        width += 1


_HOST_COLUMNS = ("hostname", "srv_host")
_ENDPOINT = re.compile(r"\[(.+)\](:[0-9]{1,5})?|([^:]+)(:[0-9]{1,5})|(.+)", re.DOTALL)
_WORD = re.compile(r"""[^\s'"`(),;=@]+""")
_WILDCARDS = ("0.0.0.0", "::", "AUTO")


class Redactor(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._aliases = aliases = Aliases()
        rules: dict[tuple[str, ...], Callable[[str], str]] = {
            _HOST_COLUMNS: aliases.host,
            ("cli_host", "l_srv_host", "client_address", "client_addr", "proxy_addr"): self._client,
            ("username", "user"): self._user,
            ("schemaname", "db", "default_schema"): partial(aliases.opaque, "schema"),
            ("comment",): self._comment,
            ("info", "digest_text"): self._query,
            ("match_digest", "match_pattern", "replace_pattern"): self._pattern,
            ("digest", "checksum"): self._hash,
            ("error", "ping_error", "connect_error", "last_error"): self.message,
            ("password",): self._password,
            ("filename", "arg1", "arg2", "arg3", "arg4", "arg5"): self._argument,
            ("attributes", "ignore_session_variables", "hostgroup_settings", "servers_defaults"): self._json,
            ("domain_name",): partial(aliases.opaque, ".domain"),
            known.NUMBER_COLUMNS: partial(self._matching, known.NUMBER),
            known.KEYWORD_COLUMNS: partial(self._matching, known.KEYWORD),
            ("variable_name",): partial(self._matching, known.VARIABLE_NAME),
        }
        self._rules = {column: rule for columns, rule in rules.items() for column in columns}

    def frame(self, frame: Frame) -> Frame:
        proxies, nodes = tuple(map(_with_known_tables, frame.proxies)), tuple(map(_with_known_tables, frame.nodes))
        # All hosts get their aliases first. They are numbered together, and an error may name one before its table is
        # reached.
        hosts = {server.address.host for server in frame.proxies} | {server.address.host for server in frame.nodes}
        tables = [table for proxy in proxies for table in proxy.tables.values()]
        self._aliases.meet(hosts.union(*(table.parse(_hosts) for table in tables)))
        for table in tables:
            for user in table.parse(_users):
                self._aliases.user(user)
        return super().frame(replace(frame, proxies=proxies, nodes=nodes))

    def address(self, address: Address) -> Address:
        return Address(self._aliases.host(address.host), address.port)

    def message(self, text: str) -> str:
        """Redact an error: known phrases stay, known hosts and users get aliases, and every other word becomes `?`."""
        parts = known.PHRASE.split(text)
        parts[::2] = [_WORD.sub(lambda word: self._word(word[0]), part) for part in parts[::2]]
        return re.sub(r"\?(?:[ ,]+\?)+", "?", "".join(parts))

    def record(self, table: str, record: Record) -> Record:
        new = {column: cell and self._rules.get(column, self._text)(cell) for column, cell in record.items()}
        if table == "global_variables" and (value := record.get("variable_value")):
            new["variable_value"] = self._variable(record.get("variable_name") or "", value)
        return new

    def value(self, name: str, value: str) -> str:
        if name in ("version", HANDSHAKE_VERSION, "wsrep_provider_version"):
            return self._version(value)
        if name in ("wsrep_incoming_addresses", "wsrep_node_address", "replica_source"):
            return ",".join(map(self._endpoint, value.split(",")))
        if name in ("wsrep_node_name", "wsrep_cluster_name", "hostname", "report_host"):
            return self._aliases.hosts.get(value) or self._aliases.opaque("name", value)
        if name in ("wsrep_cluster_state_uuid", "group_replication_group_name", "server_uuid", GROUP_PRIMARY):
            return self._aliases.opaque("uuid", value) if value.strip("0-") else value
        return self._matching(known.SETTING, value) if name in known.NODE_VALUES else self._text(value)

    def _variable(self, name: str, value: str) -> str:
        if secrets.is_secret_variable(name):
            return self._password(value)
        if name.endswith("username"):
            return self._aliases.user(value)
        if name.endswith("schema"):
            return self._aliases.opaque("schema", value)
        if name.endswith("version"):
            return self._version(value)
        if name.endswith(("ifaces", "interfaces")):
            return ";".join(map(self._listener, value.split(";")))
        return self._matching(known.SETTING, value)

    def _user(self, name: str) -> str:
        return name if name in SYSTEM_USERS else self._aliases.user(name)

    def _text(self, text: str) -> str:
        return self._aliases.opaque("text", text)

    def _matching(self, harmless: re.Pattern[str], text: str) -> str:
        return text if harmless.fullmatch(text) else self._text(text)

    def _version(self, text: str) -> str:
        found = known.VERSION.match(text)
        return found[0] if found else self._text(text)

    def _password(self, text: str) -> str:
        return text if secrets.hide(text) == secrets.HIDDEN else secrets.token(text)

    def _client(self, host: str) -> str:
        return self._aliases.hosts.get(host) or self._aliases.opaque("client", host)

    def _endpoint(self, text: str) -> str:
        host, port = _split(text)
        return text if host in _WILDCARDS else self._aliases.host(host) + port

    def _listener(self, text: str) -> str:
        """Redact a listening address. It keeps only whether that is loopback, every address or a socket."""
        if text.startswith("/"):
            return self._aliases.opaque("/socket", text)
        return text if _split(text)[0] in ("127.0.0.1", "::1") else self._endpoint(text)

    def _word(self, word: str) -> str:
        core = word.rstrip(".:")
        host, port = _split(core)
        if alias := self._aliases.hosts.get(host):
            return alias + port + word[len(core) :]
        return (self._aliases.users.get(core) or ("?" if core else "")) + word[len(core) :]

    def _comment(self, text: str) -> str:
        own = known.MARK.sub("", text)
        parts = [self._aliases.opaque("comment", own), *known.SCHEDULER_HINT.findall(own), *known.MARK.findall(text)]
        return " ".join(filter(None, parts))

    def _query(self, text: str) -> str:
        verb = known.VERB.match(text)
        return f"{verb[1].upper() + ' ' if verb else ''}{self._aliases.opaque('query', text)}"

    def _pattern(self, text: str) -> str:
        return text if known.GENERIC_PATTERN.fullmatch(text) else self._aliases.opaque("pattern", text)

    def _hash(self, text: str) -> str:
        """Replace a digest or a checksum, because it would let somebody confirm a guess at the text behind it."""
        digits = text.upper().removeprefix("0X").lstrip("0")
        return f"0x{self._aliases.digits(digits, 16).upper()}" if digits else text

    def _argument(self, text: str) -> str:
        if re.fullmatch("[0-9]{1,5}", text):
            return text
        return " ".join([self._text(text), *known.SCHEDULER_HINT.findall(text)])

    def _json(self, text: str) -> str:
        return f'{{"redacted": "{self._aliases.digits(text)}"}}'


def _with_known_tables(server: ServerFrame) -> ServerFrame:
    return replace(
        server,
        tables={name: table for name, table in server.tables.items() if name in known.TABLES},
        unavailable={name: why for name, why in server.unavailable.items() if name in known.TABLES},
    )


def _split(endpoint: str) -> tuple[str, str]:
    """The host, and the port with its colon."""
    found = _ENDPOINT.fullmatch(endpoint)
    return (found[1] or found[3] or found[5], found[2] or found[4] or "") if found else ("", "")


def _hosts(table: Table) -> set[str]:
    places = [index for index, column in enumerate(table.columns) if column in _HOST_COLUMNS]
    return {row[index] or "" for index in places for row in table.rows}


def _users(table: Table) -> list[str]:
    if "variable_name" in table.columns:
        named = (row for row in table.records() if (row["variable_name"] or "").endswith("username"))
        return [row.get("variable_value") or "" for row in named]
    return [row["username"] or "" for row in table.records()] if "username" in table.columns else []
