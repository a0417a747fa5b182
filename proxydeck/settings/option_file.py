"""MySQL option files and login paths: their syntax, and what their groups mean.

[client] was usually written for the database, not for the proxy.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import field
from pathlib import Path

from proxydeck.errors import InputError
from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.settings.files import CURLY_QUOTES, Remarks, read_bytes, read_text
from proxydeck.settings.merge import ADDRESS_KEYS, canonical, merge, problems
from proxydeck.settings.parsing import LOGIN_KEYS, PARSERS, REPLICATION_KEYS, Setting, Source, checked, suggest, switch
from proxydeck.settings.passwords import Prompt
from proxydeck.settings.values import NODE_PORT, SslMode

ESCAPES = {"b": "\b", "t": "\t", "n": "\n", "r": "\r", "s": " ", "\\": "\\", '"': '"', "'": "'"}
DEEPEST_INCLUDE = 10
# Up to the first # outside quotes. A quote that is never closed runs to the end of the line.
BEFORE_COMMENT = re.compile(r"""(?:[^#'"]|'(?:\\.?|[^'\\])*'?|"(?:\\.?|[^"\\])*"?)*""")

OWN_GROUP = "proxydeck"
# The last four are what `mysql --defaults-group-suffix` reads.
PROXYSQL_GROUPS = ("proxysql", "client_proxysql", "clientproxysql", "mysql_proxysql", "mysqlproxysql")
# What the mariadb client reads. The mysql client reads the first two.
CLIENT_GROUPS = ("client", "mysql", "client-server", "client-mariadb", "mariadb-client")
CLIENT_KEYS = (*ADDRESS_KEYS, *LOGIN_KEYS, "connect_timeout")
OWN_KEYS = (*CLIENT_KEYS, *(f"node_{key}" for key in LOGIN_KEYS), *REPLICATION_KEYS, "members", "read_only")
# Older and MariaDB spellings, and the option that turns the socket off.
OTHER_KEYS = ("pass", "ssl", "skip_ssl", "disable_ssl", "ssl_verify_server_cert", "protocol")
# MySQL's port, those of further instances, and ProxySQL's port for applications.
DATABASE_PORTS = (*range(NODE_PORT, 3400), 6033)
LOGIN_FILE_KEY = slice(4, 24)
AES_BLOCK = 16


@frozen
class OptionLine:
    path: Path
    line: int
    group: str
    name: str = field(repr=False)
    # As written, without the comment. None for an option without `=`.
    written: str | None = field(repr=False)
    # The option has the prefix `loose-`: it is no error if unknown.
    loose: bool
    # A # with no space before it ended the value.
    cut: bool

    @property
    def origin(self) -> str:
        return f"{self.path}:{self.line} [{self.group}]"

    def value(self) -> str | None:
        """The value without quotes and escapes. It is decoded on demand, so other programs' options cause no error."""
        text = self.written
        if not text:
            return text
        if len(text) > 1 and text[0] in "'\"" and text[-1] == text[0]:
            text = text[1:-1]
        elif text[0] in "'\"":
            raise InputError(f"{self.origin}: the value starts with a quote but does not end with it. Match the two.")
        elif text[0] in CURLY_QUOTES and text[-1] in CURLY_QUOTES:
            raise InputError(f"{self.origin}: the value is in curly quotes. Put it in straight ones.")
        elif re.search(r"\s;", text):
            raise InputError(f"{self.origin}: a ; may start a comment or belong to the value. Use # or add quotes.")
        return re.sub(r"\\(.)", lambda match: ESCAPES.get(match[1], match[0]), text)


def parse(text: str, path: Path, parents: tuple[str, ...] = (), *, comments: bool = True) -> Iterator[OptionLine]:
    """Every option in order, with those of included files in their place. A login file has no `comments`."""
    group = None
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        where = f"{path}:{number}"
        if not line or line[0] in "#;":
            continue
        if line[0] == "!":
            yield from _include(line, path, where, (*parents, os.path.realpath(path)))
        elif line[0] == "[":
            if "]" not in line:
                raise InputError(f"{where}: the group's name lacks its closing ]. Add it.")
            group = line[1 : line.index("]")].strip().lower()
        elif group is None:
            raise InputError(f"{where}: this line comes before any group. Put [client] or [proxydeck] above it.")
        else:
            yield _entry(line, path, number, group, comments)


def _entry(line: str, path: Path, number: int, group: str, comments: bool) -> OptionLine:
    kept = next(BEFORE_COMMENT.finditer(line))[0] if comments else line
    name, equals, written = kept.partition("=")
    name = name.strip().lower().removeprefix("--").replace("-", "_")
    cut = kept != line and not kept[-1].isspace() and kept[-1] not in "'\""
    value = written.strip() if equals else None
    return OptionLine(path, number, group, name.removeprefix("loose_"), value, name.startswith("loose_"), cut)


def _include(line: str, path: Path, where: str, parents: tuple[str, ...]) -> Iterator[OptionLine]:
    match = re.fullmatch(r"!\s*include(dir)?\s+(\S.*?)(?:(?<=\S)\s+#.*)?", line, re.IGNORECASE)
    if not match:
        raise InputError(f"{where}: write !include FILE or !includedir FOLDER.")
    target = path.parent / os.path.expanduser(match[2].strip("'\""))
    try:
        files = sorted(file for file in target.iterdir() if file.suffix == ".cnf") if match[1] else [target]
    except OSError as error:
        raise InputError(f"{where}: cannot list {target}: {error.strerror}. Fix or remove the line.") from None
    for file in files:
        if os.path.realpath(file) in parents or len(parents) > DEEPEST_INCLUDE:
            raise InputError(f"{where}: {file} includes itself, or is nested too deeply. Remove the line.")
        yield from parse(checked(where, read_text, file), file, parents)


def read_groups(entries: Sequence[OptionLine], groups: Sequence[str], remarks: Remarks) -> Source:
    """The groups as one source. As in the mysql client, the last mention of an option wins."""
    latest: dict[str, OptionLine] = {}
    for entry in entries:
        if entry.name in ("password", "pass", "node_password", "replication_password") and entry.written:
            remarks.check_password_file(entry.path)
        if entry.group in groups and _is_known(entry):
            latest[{"pass": "password", "skip_ssl": "ssl", "disable_ssl": "ssl"}.get(entry.name, entry.name)] = entry
    source = Source()
    for key, entry in latest.items():
        if key in PARSERS:
            _put(source, key, entry, remarks)
    if "protocol" in latest and (latest["protocol"].value() or "").lower() == "tcp":
        source.pop("socket", None)
    if "ssl_mode" not in source:
        source.update(_older_ssl_mode(latest))
    return source


def _is_known(entry: OptionLine) -> bool:
    known = (*(OWN_KEYS if entry.group == OWN_GROUP else CLIENT_KEYS), *OTHER_KEYS)
    if entry.name in known:
        return True
    # Neither message repeats the line, because it may be a misplaced password.
    first = re.split(r"[\s:]", entry.name)[0]
    if first in known:
        raise InputError(f"{entry.origin}: write {first} = VALUE, with an equals sign.")
    if entry.group == OWN_GROUP and not entry.loose:
        raise InputError(f"{entry.origin}: unknown option. {suggest(entry.name, OWN_KEYS)}")
    if entry.name == "read_only" and entry.group in PROXYSQL_GROUPS:
        raise InputError(f"{entry.origin}: read-only has no effect in this group. Move it to [{OWN_GROUP}].")
    return False


def _put(source: Source, key: str, entry: OptionLine, remarks: Remarks) -> None:
    value = entry.value()
    if key.endswith("password"):
        source.put(key, Prompt() if value is None else value, entry.origin)
        if entry.cut:
            remarks.warn(f"{entry.origin}: a # ends the password here. If it is part of it, add quotes.")
    elif PARSERS[key] is switch:
        source.put(key, "on" if value is None else value, entry.origin)
    elif value is None:
        raise InputError(f"{entry.origin}: {key} needs a value. Write {key} = VALUE.")
    elif value and not (value == "0" and key in ("port", "connect_timeout")):
        source.put(key, value, entry.origin)


def _older_ssl_mode(latest: dict[str, OptionLine]) -> Source:
    ssl, verify = latest.get("ssl"), latest.get("ssl_verify_server_cert")
    if ssl and _is_on(ssl) != (ssl.name == "ssl"):
        return Source(ssl_mode=Setting(SslMode.DISABLED, ssl.origin))
    if verify and _is_on(verify):
        return Source(ssl_mode=Setting(SslMode.VERIFY_IDENTITY, verify.origin))
    return Source(ssl_mode=Setting(SslMode.REQUIRED, ssl.origin)) if ssl and "ssl_ca" not in latest else Source()


def _is_on(entry: OptionLine) -> bool:
    value = entry.value()
    return value is None or checked(entry.origin, switch, value)


def proxy_groups(entries: Sequence[OptionLine], remarks: Remarks) -> list[Source]:
    return [read_groups(entries, groups, remarks) for groups in ([OWN_GROUP], PROXYSQL_GROUPS)]


def with_client(sources: list[Source], entries: Sequence[OptionLine], remarks: Remarks) -> list[Source]:
    """The sources of a file that the user named, followed by its [client] group.

    [client] is left out if it is meant for the database and the proxy has a group of its own.
    """
    client = read_groups(entries, CLIENT_GROUPS, remarks)
    if any(source.only(*ADDRESS_KEYS, "user") for source in sources) and _is_for_database(client):
        return sources
    return [*sources, client]


def is_for_proxy(client: Source) -> bool:
    return bool(client.only("port", "socket")) and not _is_for_database(client)


def _is_for_database(client: Source) -> bool:
    if client.value("user") == "root":
        return True
    if "port" in client:
        return client.value("port") in DATABASE_PORTS
    return "socket" in client and not re.search("proxysql.*admin", client.value("socket"))


def borrow_login(client: Source, stronger: Sequence[Source], remarks: Remarks) -> Source:
    """The login from a [client] group that does not point at an admin port: both user and password, or nothing."""
    if "user" not in client or "password" not in client:
        return Source()
    values, login = merge(stronger), client.only(*LOGIN_KEYS)
    if _suits_proxy(client, values):
        return login
    if values.value("node_user") == client.value("user") or _suits_nodes(client, values):
        return Source({f"node_{key}": found for key, found in login.items()})
    remarks.notes.append(
        f"{client['user'].origin} is not used: it looks like a login for the database. "
        f"To use it on the nodes, add --node-user {client.value('user')}."
    )
    return Source()


def _suits_nodes(client: Source, values: Source) -> bool:
    """Whether to use the [client] login on the nodes.

    Nobody asked for it, so it must work on any node, with no prompt and no error.
    """
    if values.only("node_user", "node_password") or client.only("host", "socket") or problems(merge([client])):
        return False
    written = isinstance(client.value("password"), str)
    return written and client.value("user") != "root" and client.value("port", NODE_PORT) == NODE_PORT


def _suits_proxy(client: Source, values: Source) -> bool:
    in_use = {canonical(proxy).host for proxy in values.value("proxies")}
    hosts = {canonical(Address(host, NODE_PORT)).host for host, _ in client.value("host", ())}
    if _is_for_database(client) or not hosts <= in_use or not values.is_default("password"):
        return False
    same_user: bool = client.value("user") == values.value("user")
    return same_user or (values.is_default("user") and not values.is_default("proxies"))


def read_login_path(path: Path, name: str, remarks: Remarks) -> list[Source]:
    """A login that mysql_config_editor has stored in .mylogin.cnf."""
    try:
        text = _decrypt(read_bytes(path))
    except ValueError:
        raise InputError(f"{path} is damaged or is not a login file. Make it again with mysql_config_editor.") from None
    entries = list(parse(text, path, comments=False))
    names = {entry.group for entry in entries}
    group = name.strip().lower()
    if group not in names:
        hint = suggest(group, names) if names else "Add it with mysql_config_editor."
        raise InputError(f"{path} has no login path {name!r}. {hint}")
    return with_client([read_groups(entries, [group], remarks)], entries, remarks)


def _decrypt(data: bytes) -> str:
    """Four unused bytes and the key. Then each line: its length in four bytes, and its text under AES-128-ECB."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
    from cryptography.hazmat.primitives.padding import PKCS7

    key = bytearray(AES_BLOCK)
    for index, byte in enumerate(data[LOGIN_FILE_KEY]):
        key[index % AES_BLOCK] ^= byte
    cipher = Cipher(algorithms.AES(bytes(key)), modes.ECB())
    text, position = b"", LOGIN_FILE_KEY.stop
    while position < len(data):
        start = position + 4
        position = start + int.from_bytes(data[position:start], "little")
        decryptor, unpadder = cipher.decryptor(), PKCS7(AES_BLOCK * 8).unpadder()
        text += unpadder.update(decryptor.update(data[start:position]) + decryptor.finalize()) + unpadder.finalize()
    if position != len(data):
        raise ValueError("cut short")
    return text.decode("utf-8", "surrogateescape")
