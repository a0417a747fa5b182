"""Host and port, as ProxySQL stores them and as people type them."""

import ipaddress
from collections.abc import Mapping
from typing import NamedTuple

from proxydeck.errors import InputError
from proxydeck.model.text import number


class Address(NamedTuple):
    """A host and a port. Port 0 means that `host` is the path of a Unix socket, as in `mysql_servers`."""

    host: str
    port: int

    def __str__(self) -> str:
        if self.port == 0:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def address_in(row: Mapping[str, str | None]) -> Address:
    """The address in a row of one of ProxySQL's tables."""
    return Address(row.get("hostname") or "", number(row.get("port")))


def is_local(host: str) -> bool:
    """Whether it is a loopback address, or the path of a Unix socket."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.startswith("/") or host.lower() == "localhost"


def split_address(text: str) -> tuple[str, int | None]:
    """Split `host`, `host:port`, `[v6]:port`, a bare IPv6 address or a socket path."""
    text = text.strip()
    if text.startswith("/"):
        return text, 0
    host, port = text, None
    if text.startswith("["):
        host, bracket, rest = text[1:].partition("]")
        if not bracket or (rest and not rest.startswith(":")):
            raise InputError(f"{text!r} is not an address. Write an IPv6 address as [::1]:3306.")
        port = rest[1:] if rest else None
    elif text.count(":") == 1:
        host, port = text.split(":")
    if not host or not host.isprintable() or any(c in host for c in " '\"`\\;"):
        raise InputError(f"{text!r} is not a host name. Write host, host:port or [v6]:port.")
    if port is None:
        return host, None
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and 0 < int(port) < 65536):
        raise InputError(f"The port in {text!r} must be a number from 1 to 65535.")
    return host, int(port)


def parse_address(text: str, default_port: int) -> Address:
    host, port = split_address(text)
    return Address(host, default_port if port is None else port)
