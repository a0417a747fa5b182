"""Merges the sources, strongest first, into the values in force and into `Settings`."""

import functools
import operator
import os
from collections.abc import Iterable, Sequence

from proxydeck.errors import InputError
from proxydeck.model.address import Address, is_local
from proxydeck.settings.parsing import DEFAULT, Setting, Source, flag
from proxydeck.settings.values import ADMIN_PORT, Login, ReplicationLogin, Settings, SslMode, Tls

STOCK = Login("admin", "admin")
ADDRESS_KEYS = ("host", "port", "socket")
PLAIN_KEYS = ("members", "connect_timeout", "read_only", "profile", "label", "theme", "mouse", "refresh")


def canonical(address: Address) -> Address:
    """One spelling for comparing addresses. Names are never looked up."""
    host = address.host if address.port == 0 else address.host.lower()
    return Address("127.0.0.1" if host in ("localhost", "::1") else host, address.port)


def overlap(these: Iterable[Address], those: Iterable[Address]) -> bool:
    return not set(map(canonical, these)).isdisjoint(map(canonical, those))


def proxies_of(sources: Sequence[Source]) -> Setting:
    """The proxies: the strongest host or socket, with the strongest port.

    The port in `host:port` is replaced only by the port of a stronger source.
    """
    above = next((index for index, each in enumerate(sources) if each.only("host", "socket")), len(sources))
    source = sources[above] if above < len(sources) else Source()
    forced = any("port" in each for each in sources[:above])
    port = next((each["port"] for each in sources if "port" in each), Setting(ADMIN_PORT, DEFAULT))
    host = source.get("host", Setting((("127.0.0.1", None),), DEFAULT))
    if "socket" in source and not forced and source.value("host") in (None, (("localhost", None),)):
        return Setting((Address(source.value("socket"), 0),), source["socket"].origin)
    found, takes_port = _with_port(host.value, port.value, forced=forced)
    origins = [host.origin, port.origin] if takes_port else [host.origin]
    # Two spellings of one proxy would have every action run on it twice.
    distinct = [address for index, address in enumerate(found) if not overlap([address], found[:index])]
    return Setting(tuple(distinct), ", ".join(origin for origin in origins if origin != DEFAULT) or DEFAULT)


def _with_port(hosts: Sequence[tuple[str, int | None]], port: int, *, forced: bool) -> tuple[list[Address], bool]:
    """The hosts' addresses, and whether any of them has taken `port`. A socket, whose port is 0, never does."""
    kept = [None if forced and own != 0 else own for _, own in hosts]
    found = [Address(name, port if own is None else own) for (name, _), own in zip(hosts, kept, strict=True)]
    return found, None in kept


def merge(sources: Sequence[Source]) -> Source:
    """The strongest value of each setting. Addresses, passwords and read-only mode have rules of their own."""
    values = Source()
    for source in reversed(sources):
        values.update(source)
    for key in (*ADDRESS_KEYS, "password", "node_password", "replication_password"):
        values.pop(key, None)
    values["proxies"] = proxies_of(sources)
    values.setdefault("user", Setting(STOCK.user, DEFAULT))
    values.update(_password(sources, "", values.value("user")))
    values.update(_password(sources, "node_", values.value("node_user")))
    values.update(_password(sources, "replication_", values.value("replication_user")))
    for source in reversed(sources):
        if source.value("read_only"):
            values["read_only"] = source["read_only"]
    _add_up_collections(sources, values)
    _add_stock_password(values)
    _add_tls_defaults(values)
    for key in PLAIN_KEYS:
        values.setdefault(key, Setting(getattr(Settings, key), DEFAULT))
    return values


def _password(sources: Sequence[Source], prefix: str, user: str | None) -> Source:
    """The strongest password for the user. A password that is written beside a user name is for that user only."""
    for source in sources:
        if f"{prefix}password" in source and source.value(f"{prefix}user", user) == user:
            return source.only(f"{prefix}password")
    return Source()


def _add_up_collections(sources: Sequence[Source], values: Source) -> None:
    for key in values.only("node_map", "keys", "silence"):
        parts = [source[key] for source in reversed(sources) if key in source]
        whole = functools.reduce(operator.or_, (part.value for part in parts))
        values[key] = Setting(whole, ", ".join(part.origin for part in parts))


def _add_stock_password(values: Source) -> None:
    # The stock password is tried only on this machine. Members may be on other machines, so they rule it out.
    local = all(is_local(proxy.host) for proxy in values.value("proxies")) and not values.value("members")
    if local and values.value("user") == STOCK.user:
        values.setdefault("password", Setting(STOCK.password, DEFAULT))


def _add_tls_defaults(values: Source) -> None:
    """Fill in the TLS settings. A CA alone means VERIFY_CA, as in the mysql client. Nodes inherit from the proxy."""
    if "ssl_ca" in values:
        values.setdefault("ssl_mode", Setting(SslMode.VERIFY_CA, f"implied by {values['ssl_ca'].origin}"))
    values.setdefault("ssl_mode", Setting(SslMode.PREFERRED, DEFAULT))
    if "node_user" not in values:
        return
    inherited = ["ssl_mode"]
    if "node_ssl_ca" not in values:
        inherited += ["ssl_ca"] if "node_ssl_cert" in values else ["ssl_ca", "ssl_cert", "ssl_key"]
    elif values.value("ssl_mode") is not SslMode.VERIFY_IDENTITY:
        values.setdefault("node_ssl_mode", Setting(SslMode.VERIFY_CA, f"implied by {values['node_ssl_ca'].origin}"))
    for key, found in values.only(*inherited).items():
        values.setdefault(f"node_{key}", Setting(found.value, "as for the proxy"))


def problems(values: Source) -> list[str]:
    """What would stop a connection, found without trying one."""
    found = []
    if "node_password" in values and "node_user" not in values:
        found.append(f"{values['node_password'].origin} gives a node password but no node user. Add --node-user.")
    if values.value("members") and "password" not in values:
        found.append("Connecting to the members needs a password: the stock one is for this machine only. Add -p.")
    for prefix in ("", "node_") if "node_user" in values else ("",):
        found += _tls_problems(values, prefix)
    return found


def _tls_problems(values: Source, prefix: str) -> list[str]:
    mode, ca, cert, key = (f"{prefix}ssl_{part}" for part in ("mode", "ca", "cert", "key"))
    if values.value(mode) is SslMode.DISABLED:
        return []
    found = [
        f"{file.origin}: cannot read {file.value}. Check the path and its permissions."
        for file in values.only(ca, cert, key).values()
        if not (os.path.isfile(file.value) and os.access(file.value, os.R_OK))
    ]
    if values.value(mode) in (SslMode.VERIFY_CA, SslMode.VERIFY_IDENTITY) and ca not in values:
        found.append(f"{values[mode].origin}: {values.value(mode).value} needs a CA to check against. Add {flag(ca)}.")
    if key in values and cert not in values:
        found.append(f"{values[key].origin}: a client key needs its certificate. Add {flag(cert)}.")
    return found


def to_settings(values: Source, *, secrets: bool) -> Settings:
    """Build the `Settings`. Without `secrets` the passwords are empty, and nothing is asked or run."""
    if secrets and (found := problems(values)):
        raise InputError(found[0])
    return Settings(
        proxies=values.value("proxies"),
        login=_login(values, "", "ProxySQL", secrets),
        node_login=_login(values, "node_", "node", secrets) if "node_user" in values else None,
        replication_login=_replication_login(values, secrets),
        node_map=values.value("node_map", {}),
        keys=values.value("keys", {}),
        silence=values.value("silence", frozenset()),
        configured=not all(map(values.is_default, ("proxies", "user", "password"))),
        **{key: values.value(key) for key in PLAIN_KEYS},
    )


def _login(values: Source, prefix: str, kind: str, secrets: bool) -> Login:
    user = values.value(f"{prefix}user")
    password = values.value(f"{prefix}password", "") if secrets else ""
    tls = Tls(*(values.value(f"{prefix}ssl_{part}") for part in ("mode", "ca", "cert", "key")))
    return Login(user, password if isinstance(password, str) else password.fetch(f"{kind} user {user}"), tls)


def _replication_login(values: Source, secrets: bool) -> ReplicationLogin | None:
    user = values.value("replication_user")
    return user and ReplicationLogin(user, values.value("replication_password", "") if secrets else "")
