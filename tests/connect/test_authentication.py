"""No password crosses the network in clear, and a login that cannot work says why."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest

from proxydeck.model.address import Address
from proxydeck.settings.values import Login, SslMode
from tests.connect.helpers import failure, log_in
from tests.lab import ADMIN, Relay

SHA2 = ["caching_sha2_password", "sha256_password"]
LOGIN = Login("dba", "pw-medlar-5830")
NONCE = b"abcdefghijklmnopqrst"


@pytest.mark.parametrize("method", SHA2)
async def test_without_tls_mysql_gets_the_password_under_its_rsa_key(mysql8, method):
    login = mysql8.account(f"IDENTIFIED WITH {method} BY {{}}")
    wrong = replace(login, password="pw-damson-1409")
    with Relay(mysql8.address) as relay:
        assert "wrong user or password" in await failure(relay.address, wrong)
        assert wrong.password.encode() not in relay.sent
        # The second login finds the password in the server's cache.
        for _ in range(2):
            await log_in(relay.address, login)
    assert login.user.encode() in relay.sent and login.password.encode() not in relay.sent


@pytest.mark.parametrize("method", SHA2)
async def test_mysql_takes_a_first_login_over_tls_over_its_socket_and_with_no_password(mysql8, method):
    clause = f"IDENTIFIED WITH {method} BY {{}}"
    await log_in(mysql8.address, mysql8.account(clause), SslMode.REQUIRED)
    await log_in(mysql8.socket, mysql8.account(clause))
    await log_in(mysql8.address, mysql8.account(clause, password=""))


async def test_mysql_names_its_need_for_tls_and_a_locked_account(mysql8):
    login = mysql8.account()
    with mysql8.requiring_tls():
        message = await failure(mysql8.address, login)
        await log_in(mysql8.address, login, SslMode.PREFERRED)
    assert "only TLS connections" in message and "--node-ssl-mode REQUIRED" in message
    assert "is locked" in await failure(mysql8.address, mysql8.account("IDENTIFIED BY {} ACCOUNT LOCK"))


async def test_mariadb_reports_a_need_for_tls_as_a_wrong_password_so_both_are_named(mariadb):
    assert "requires TLS" in await failure(mariadb.address, mariadb.account("IDENTIFIED BY {} REQUIRE SSL"))
    assert "is locked" in await failure(mariadb.address, mariadb.account("IDENTIFIED BY {} ACCOUNT LOCK"))


@pytest.mark.parametrize(("clause", "name"), [("ed25519 USING PASSWORD({})", "ed25519"), ("pam", "PAM")])
async def test_a_method_that_the_driver_lacks_is_named(mariadb, caplog, clause, name):
    message = await failure(mariadb.address, mariadb.account(f"IDENTIFIED VIA {clause}"), SslMode.PREFERRED)
    assert f"uses {name} authentication" in message and "mysql_native_password" in message
    # With no handler set up, a warning from the driver would be printed over the console.
    assert caplog.records == []


async def test_a_version_that_the_driver_cannot_read_is_named_with_its_cure(real_lab):
    with real_lab.proxy.connect() as rescue:
        ((usual,),) = rescue.sql("SELECT @@mysql-server_version")
        rescue.sql("SET mysql-server_version='8.0'", "LOAD MYSQL VARIABLES TO RUNTIME")
        try:
            message = await failure(real_lab.proxy.address, ADMIN, admin=True)
        finally:
            rescue.sql(f"SET mysql-server_version='{usual}'", "LOAD MYSQL VARIABLES TO RUNTIME")
    assert "version '8.0'" in message and "SET mysql-server_version=" in message


def greeting(method="mysql_native_password", version="8.4.0"):
    """Protocol 4.1 with authentication plugins, and no TLS."""
    fields = struct.pack("<I8sxHBHHB10x", 1, NONCE[:8], 0x8201, 45, 2, 0x0008, 21)
    return b"\x0a" + version.encode() + b"\0" + fields + NONCE[8:] + b"\0" + method.encode() + b"\0"


def switch(method, data=NONCE + b"\0"):
    return b"\xfe" + method.encode() + b"\0" + data


NOT_CACHED = b"\x01\x04"
DENIED = b"\xff" + struct.pack("<H", 1045) + b"#28000Access denied"


@contextmanager
def scripted(*packets):
    """A server that sends each packet in turn and reads the answer. Gives its address and the bytes that it got."""
    received = bytearray()

    def serve():
        with listener.accept()[0] as client, suppress(OSError):
            for index, packet in enumerate(packets):
                client.sendall(len(packet).to_bytes(3, "little") + bytes([2 * index]) + packet)
                received.extend(client.recv(65536))

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(10)
        served = pool.submit(serve)
        yield Address(*listener.getsockname()), received
        served.result()


@pytest.mark.parametrize(
    ("packets", "cause"),
    [
        ([greeting(), switch("mysql_clear_password", b"")], "in clear (mysql_clear_password)"),
        ([greeting("mysql_clear_password"), switch("mysql_clear_password", b"")], "in clear (mysql_clear_password)"),
        ([greeting("caching_sha2_password"), NOT_CACHED, DENIED], "in clear (caching_sha2_password)"),
        ([greeting(), switch("caching_sha2_password"), NOT_CACHED, b"\x01no key"], "in clear (caching_sha2_password)"),
        ([greeting(), switch("caching_sha2_password", b"\x04"), DENIED], "wrong user or password"),
        ([greeting("sha256_password"), switch("sha256_password"), DENIED], "in clear (sha256_password)"),
        ([greeting(), switch("parsec")], "uses parsec authentication"),
        ([greeting(version="8.0")], "version '8.0'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_server_without_tls_or_an_rsa_key_never_gets_the_password(packets, cause):
    with scripted(*packets) as (address, received):
        message = await failure(address, LOGIN, SslMode.PREFERRED)
    assert LOGIN.password.encode() not in received
    assert cause in message
