"""What the groups of an option file mean. [client] was usually written for the database, not for the proxy."""

import re
from collections.abc import Sequence

from proxydeck.errors import InputError
from proxydeck.model.address import Address
from proxydeck.settings.files import Remarks
from proxydeck.settings.merge import ADDRESS_KEYS, canonical, merge, problems
from proxydeck.settings.option_file import OptionLine
from proxydeck.settings.parsing import LOGIN_KEYS, PARSERS, Setting, Source, checked, suggest, switch
from proxydeck.settings.passwords import Prompt
from proxydeck.settings.values import NODE_PORT, SslMode

OWN_GROUP = "proxydeck"
# The last four are what `mysql --defaults-group-suffix` reads.
PROXYSQL_GROUPS = ("proxysql", "client_proxysql", "clientproxysql", "mysql_proxysql", "mysqlproxysql")
# What the mariadb client reads. The mysql client reads the first two.
CLIENT_GROUPS = ("client", "mysql", "client-server", "client-mariadb", "mariadb-client")
CLIENT_KEYS = (*ADDRESS_KEYS, *LOGIN_KEYS, "connect_timeout")
OWN_KEYS = (*CLIENT_KEYS, *(f"node_{key}" for key in LOGIN_KEYS), "members", "read_only")
# Older and MariaDB spellings, and the option that turns the socket off.
OTHER_KEYS = ("pass", "ssl", "skip_ssl", "disable_ssl", "ssl_verify_server_cert", "protocol")
# MySQL's port, those of further instances, and ProxySQL's port for applications.
DATABASE_PORTS = (*range(NODE_PORT, 3400), 6033)


def read_groups(entries: Sequence[OptionLine], groups: Sequence[str], remarks: Remarks) -> Source:
    """The groups as one source. As in the mysql client, the last mention of an option wins."""
    latest: dict[str, OptionLine] = {}
    for entry in entries:
        if entry.name in ("password", "pass", "node_password") and entry.written:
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
