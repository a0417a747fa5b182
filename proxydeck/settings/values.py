"""The settings in force, wherever they came from."""

from collections.abc import Mapping
from dataclasses import field
from enum import Enum
from functools import cached_property

from proxydeck.frozen import frozen
from proxydeck.model.address import Address
from proxydeck.settings.passwords import Command

ADMIN_PORT = 6032
NODE_PORT = 3306


class SslMode(str, Enum):
    DISABLED = "DISABLED"
    PREFERRED = "PREFERRED"
    REQUIRED = "REQUIRED"
    VERIFY_CA = "VERIFY_CA"
    VERIFY_IDENTITY = "VERIFY_IDENTITY"


@frozen
class Tls:
    mode: SslMode = SslMode.PREFERRED
    ca: str | None = None
    cert: str | None = None
    key: str | None = None


@frozen
class Login:
    user: str
    password: str = field(default="", repr=False)
    tls: Tls = Tls()


@frozen
class ReplicationLogin:
    """The account with which a replica logs in to its source. Few actions need it, so a password command runs late."""

    user: str = field(repr=False)
    given: str | Command = field(default="", repr=False)

    @cached_property
    def password(self) -> str:
        return self.given if isinstance(self.given, str) else self.given.fetch("the replication user")


@frozen
class Settings:
    proxies: tuple[Address, ...] = (Address("127.0.0.1", ADMIN_PORT),)
    login: Login = Login("admin")
    node_login: Login | None = None
    replication_login: ReplicationLogin | None = None
    # Also connect to the members that the proxies list in `proxysql_servers`.
    members: bool = False
    # From a node's address in ProxySQL to the address that reaches it from here, for tunnels.
    node_map: Mapping[Address, Address] = field(default_factory=dict)
    # Seconds that a connection attempt or a statement may take.
    connect_timeout: float = 3.0
    read_only: bool = False
    profile: str | None = None
    label: str | None = None
    theme: str | None = None
    # Whether the console takes the mouse. Without it the terminal keeps the mouse, for selecting text.
    mouse: bool = False
    refresh: float = 1.0
    # From the name of a console action to its keys.
    keys: Mapping[str, str] = field(default_factory=dict)
    # Codes of doctor findings to leave out.
    silence: frozenset[str] = frozenset()
    # False when nothing but the defaults named a proxy or a login.
    configured: bool = True
