"""The login exchange. Over TCP without TLS, a password is sent as a hash or encrypted with RSA, or not at all.

The driver's own `caching_sha2_password` sends the password in clear whenever the server has not cached it.
"""

from itertools import cycle
from typing import Any

from mysql.connector import Error as DriverError
from mysql.connector.authentication import MySQLAuthenticator
from mysql.connector.errors import get_exception
from mysql.connector.network import MySQLSocket
from mysql.connector.plugins.caching_sha2_password import MySQLCachingSHA2PasswordAuthPlugin
from mysql.connector.plugins.mysql_clear_password import MySQLClearPasswordAuthPlugin
from mysql.connector.plugins.sha256_password import MySQLSHA256PasswordAuthPlugin

from proxydeck.connect.wording import ClearPasswordWanted, UnsupportedMethod

# The driver's code for these methods never sends the password itself.
_LEFT_TO_DRIVER = ("mysql_native_password", "authentication_ldap_sasl_client", "authentication_kerberos_client")
# A packet has a header of four bytes, and then a byte that says what it is.
_KIND = 4
_ERROR = 0xFF
_NOT_CACHED = b"\x04"


class Authenticator(MySQLAuthenticator):
    def __init__(self, *, unix_socket: bool) -> None:
        super().__init__()
        self._unix_socket = unix_socket
        self._greeting_nonce = b""

    def authenticate(self, sock: MySQLSocket, handshake: Any, *args: Any, **options: Any) -> bytes:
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
