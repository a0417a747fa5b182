"""One blocking mysql-connector connection, with the driver's unsafe defaults turned off."""

import contextlib
import socket
import ssl
from functools import cache
from itertools import cycle
from typing import Any

from mysql.connector import Error as DriverError
from mysql.connector import __version__ as driver_version
from mysql.connector.authentication import MySQLAuthenticator
from mysql.connector.connection import MySQLConnection
from mysql.connector.constants import ClientFlag
from mysql.connector.errorcode import CR_SERVER_LOST
from mysql.connector.errors import InterfaceError, get_exception
from mysql.connector.network import MySQLSocket, NetworkBrokerPlain
from mysql.connector.plugins.caching_sha2_password import MySQLCachingSHA2PasswordAuthPlugin
from mysql.connector.plugins.mysql_clear_password import MySQLClearPasswordAuthPlugin
from mysql.connector.plugins.sha256_password import MySQLSHA256PasswordAuthPlugin

from proxydeck.connect.wording import ClearPasswordWanted, UnreadableVersion, UnsupportedMethod
from proxydeck.errors import InputError
from proxydeck.model.address import Address
from proxydeck.model.frame import Table
from proxydeck.settings.values import Login, SslMode, Tls

# proxydeck overrides these methods to check certificates and to avoid sending passwords in clear.
_HOOKS = (
    (MySQLConnection, "_get_connection"),
    (MySQLSocket, "build_ssl_context"),
    (MySQLAuthenticator, "_handle_server_response"),
    (MySQLAuthenticator, "_switch_auth_strategy"),
)
# The driver's code for these methods never sends the password itself.
_LEFT_TO_DRIVER = ("mysql_native_password", "authentication_ldap_sasl_client", "authentication_kerberos_client")
# A packet has a header of four bytes, and then a byte that says what it is.
_KIND = 4
_ERROR = 0xFF
_NOT_CACHED = b"\x04"


def require_hooks() -> None:
    """Stop before any connection is made if the installed driver lacks something that is overridden here."""
    for owner, name in _HOOKS:
        if not hasattr(owner, name):
            raise _unsafe_driver(name)
    if not hasattr(MySQLConnection(), "_authenticator"):
        raise _unsafe_driver("_authenticator")


def _unsafe_driver(hook: str) -> InputError:
    return InputError(
        f"mysql-connector-python {driver_version} does not use {hook}, which proxydeck needs to check certificates "
        "and protect passwords. No password was sent. Install proxydeck again, to get a version that it supports."
    )


class _BufferedReads(NetworkBrokerPlain):
    """The driver makes three system calls for each row. This takes all that has arrived at once."""

    def __init__(self) -> None:
        super().__init__()
        self._unread = bytearray()

    def _recv_chunk(self, sock: socket.socket, size: int = 0) -> bytearray:
        while len(self._unread) < size:
            if not (arrived := sock.recv(1 << 16)):
                raise InterfaceError(errno=CR_SERVER_LOST)
            self._unread += arrived
        chunk = self._unread[:size]
        del self._unread[:size]
        return chunk


class Connection(MySQLConnection):
    def __init__(self, address: Address, login: Login) -> None:
        super().__init__()
        self._target = address
        self._login = login
        self._authenticator = Authenticator(unix_socket=not address.port)

    def open(self, timeout: float) -> None:
        host, port = self._target
        mode = self._login.tls.mode
        where: dict[str, Any] = {"host": host, "port": port} if port else {"unix_socket": host}
        self.connect(
            **where,
            user=self._login.user,
            password=self._login.password,
            connection_timeout=timeout,
            charset="utf8mb4",
            collation="utf8mb4_general_ci",
            client_flags=[-ClientFlag.MULTI_STATEMENTS],
            # The mysql client, too, counts a Unix socket as secure.
            ssl_disabled=mode is SslMode.DISABLED or not port,
            # This is the only option that stops the driver from falling back to plain text. _context decides what is
            # verified.
            ssl_verify_cert=bool(port) and mode not in (SslMode.DISABLED, SslMode.PREFERRED),
        )
        # Not before the login, so that nothing which was sent ahead of TLS can pass for a part of it.
        transport: Any = self._socket
        reads = _BufferedReads()
        transport.recv = lambda *_, **__: reads.recv(transport.sock, transport.address)

    def run(self, sql: str) -> tuple[Table, int]:
        """The result, and the number of rows matched. Bytes that are not UTF-8 survive a round trip."""
        answer: Any = self.cmd_query(sql.encode(errors="surrogateescape"))
        if "columns" not in answer:
            return Table(), answer.get("affected_rows", 0)
        raw: Any = self.get_rows(raw=True)[0]
        rows = tuple(tuple([None if c is None else c.decode(errors="surrogateescape") for c in row]) for row in raw)
        return Table(tuple(column[0] for column in answer["columns"]), rows), len(rows)

    def interrupt(self) -> None:
        """Wake a call that is blocked on another thread. That thread must then close the connection.

        If it were closed here, the next connection could get the descriptor while that thread is still using it.
        """
        if sock := getattr(self._socket, "sock", None):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)

    def release(self) -> None:
        """Close the descriptor. The driver's `shutdown` leaves it open if the server has reset the connection."""
        if self._socket:
            self._socket.close_connection()

    @staticmethod
    def _check_server_version(server_version: Any) -> tuple[int, ...]:
        try:
            return MySQLConnection._check_server_version(server_version)
        except DriverError:
            raise UnreadableVersion(server_version) from None

    def _add_default_conn_attrs(self) -> None:
        """The driver would run `lsb_release` to describe this machine to the server, which slows every start."""
        self._conn_attrs.update(_client_name="mysql-connector-python", program_name="proxydeck")

    def _post_connection(self) -> None:
        """Send nothing: ProxySQL 3.0.6 is reported to refuse the driver's `SET @@session.autocommit`."""

    def _get_connection(self) -> Any:
        # The driver's own context always trusts the system's CAs besides the one given, and reloads them each time.
        transport: Any = super()._get_connection()
        transport.build_ssl_context = lambda **_: _context(self._login.tls)
        return transport


class _OwnContext(ssl.SSLContext):
    """A TLS context that was built from proxydeck's settings."""


@cache
def _context(tls: Tls) -> ssl.SSLContext:
    context = _OwnContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = tls.mode is SslMode.VERIFY_IDENTITY
    if tls.mode in (SslMode.VERIFY_CA, SslMode.VERIFY_IDENTITY):
        context.load_verify_locations(tls.ca)
    else:
        context.verify_mode = ssl.CERT_NONE
    if tls.cert:
        # An encrypted key must fail, not prompt from a background thread.
        context.load_cert_chain(tls.cert, tls.key, password="")
    return context


class Authenticator(MySQLAuthenticator):
    """The login exchange. Over TCP without TLS, a password is sent as a hash or encrypted with RSA, or not at all.

    The driver's own `caching_sha2_password` sends the password in clear whenever the server has not cached it.
    """

    def __init__(self, *, unix_socket: bool) -> None:
        super().__init__()
        self._unix_socket = unix_socket
        self._greeting_nonce = b""

    def authenticate(self, sock: Any, handshake: Any, *args: Any, **options: Any) -> bytes:
        # If the driver had skipped our override, it would have set up TLS with its own settings.
        if self.ssl_enabled and not isinstance(sock.sock.context, _OwnContext):
            raise _unsafe_driver("build_ssl_context")
        self._greeting_nonce = handshake["auth_data"]
        # The driver answers the greeting by itself, so it is given a method whose first answer is only a hash.
        # A server that wants another method then asks for it.
        cached = handshake["auth_plugin"] == "caching_sha2_password"
        options["auth_plugin"] = "caching_sha2_password" if cached else "mysql_native_password"
        return super().authenticate(sock, handshake, *args, **options)

    def _handle_server_response(self, sock: MySQLSocket, pkt: bytes) -> bytes | None:
        # From the server's first answer on, the method is the one from this module and not the driver's.
        assert self._auth_strategy
        self._switch_auth_strategy(self._auth_strategy.name)
        return super()._handle_server_response(sock, pkt)

    def _switch_auth_strategy(self, new_strategy_name: str, *args: Any, **options: Any) -> None:
        name, private = new_strategy_name, self.ssl_enabled or self._unix_socket
        login = self._username, self._passwords[options.get("password_factor", 1)]
        if name == "caching_sha2_password":
            self._auth_strategy = _CachingSha2(*login, private, self._greeting_nonce)
        elif name == "sha256_password":
            # This is the only method for which the server wants RSA on a Unix socket too.
            self._auth_strategy = _Sha256(*login, self.ssl_enabled)
        elif name == "mysql_clear_password":
            if not private:
                raise ClearPasswordWanted(name)
            self._auth_strategy = MySQLClearPasswordAuthPlugin(*login, private)
        elif name in _LEFT_TO_DRIVER:
            try:
                super()._switch_auth_strategy(name, *args, **options)
            except DriverError:
                raise UnsupportedMethod(name) from None
        else:
            raise UnsupportedMethod(name)


class _CachingSha2(MySQLCachingSHA2PasswordAuthPlugin):
    def __init__(self, user: str, password: str, private: bool, nonce: bytes) -> None:
        super().__init__(user, password, private)
        self._nonce = nonce

    def auth_switch_response(self, sock: MySQLSocket, auth_data: bytes, **_: Any) -> bytes:
        self._nonce = auth_data
        return _exchange(sock, self._scramble(auth_data))

    def auth_more_response(self, sock: MySQLSocket, auth_data: bytes, **_: Any) -> bytes:
        if auth_data != _NOT_CACHED:
            return bytes(sock.recv())
        if self.ssl_enabled:
            return _exchange(sock, self._password.encode() + b"\0")
        return _send_encrypted(sock, self.name, b"\x02", self._password, self._nonce)


class _Sha256(MySQLSHA256PasswordAuthPlugin):
    def auth_switch_response(self, sock: MySQLSocket, auth_data: bytes, **_: Any) -> bytes:
        if self.ssl_enabled or not self._password:
            return _exchange(sock, self._password.encode() + b"\0")
        return _send_encrypted(sock, self.name, b"\x01", self._password, auth_data)


def _exchange(sock: MySQLSocket, payload: bytes) -> bytes:
    sock.send(payload)
    return bytes(sock.recv())


def _send_encrypted(sock: MySQLSocket, method: str, key_request: bytes, password: str, nonce: bytes) -> bytes:
    """Ask for the server's public key, send the password encrypted with it, and return the server's answer."""
    from cryptography.hazmat.primitives.asymmetric import padding, rsa
    from cryptography.hazmat.primitives.hashes import SHA1
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    answer = _exchange(sock, key_request)
    # A server without a key treats the request as a wrong password (1045). Any other error is reported as it is.
    if answer[_KIND] == _ERROR and int.from_bytes(answer[_KIND + 1 : _KIND + 3], "little") != 1045:
        raise get_exception(answer)
    mixed = bytes(a ^ b for a, b in zip(password.encode() + b"\0", cycle(nonce)))
    try:
        key = load_pem_public_key(answer[_KIND + 1 :])
        if not isinstance(key, rsa.RSAPublicKey):
            raise ClearPasswordWanted(method)
        encrypted = key.encrypt(mixed, padding.OAEP(padding.MGF1(SHA1()), SHA1(), None))
    except ValueError:
        raise ClearPasswordWanted(method) from None
    return _exchange(sock, encrypted)
