"""The sandbox as a server: `python -m tests.lab.wire FOLDER VARIABLES [--traffic]`.

It takes logins on TCP, TLS and a socket, keeps its disk layer in FOLDER, and checks real Galera nodes.
"""

import asyncio
import json
import logging
import ssl
import subprocess
import sys
import time
from pathlib import Path

from mysql_mimic import ColumnType, MysqlServer, ResultColumn, ResultSet, packets, server
from mysql_mimic.auth import IdentityProvider, NativePasswordAuthPlugin, User
from mysql_mimic.connection import Connection
from mysql_mimic.errors import MysqlError
from mysql_mimic.session import BaseSession
from mysql_mimic.variables import GlobalVariables, SessionVariables

from proxydeck.errors import StatementError
from proxydeck.model.address import parse_address
from proxydeck.model.frame import ProxyFrame
from proxydeck.sandbox import SimProxy, proxy
from proxydeck.sandbox.pool import Demand
from tests.lab import config
from tests.lab.checker import Checker
from tests.lab.simulated import VERSION

LOCAL_ONLY = ("admin", "stats", "monitor")


class Logins(IdentityProvider):
    def __init__(self, proxy):
        self._proxy = proxy

    def of(self, kind):
        pairs = self._proxy.layers.variables[f"admin-{kind}_credentials"].split(";")
        return dict(pair.split(":", 1) for pair in pairs if ":" in pair)

    async def get_user(self, username):
        password = {**self.of("stats"), **self.of("admin")}.get(username)
        if password is not None:
            return User(username, NativePasswordAuthPlugin.create_auth_string(password), NativePasswordAuthPlugin.name)


class AdminSession(BaseSession):
    def __init__(self, proxy, logins):
        self.variables = SessionVariables(GlobalVariables())
        self.variables.set("version", proxy.layers.variables["mysql-server_version"], force=True)
        self.username = self.database = None
        self.matched = 0
        self._proxy = proxy
        self._logins = logins

    async def handle_query(self, sql, attrs):
        try:
            answer = proxy.answer(self._proxy, sql, stats_user=self.username not in self._logins.of("admin"))
        except StatementError as error:
            raise MysqlError(str(error), error.code) from None
        self.matched = answer.matched
        rows = [[cell and cell.encode(errors="surrogateescape") for cell in row] for row in answer.table.rows]
        return ResultSet(rows, [ResultColumn(name, ColumnType.VAR_STRING) for name in answer.table.columns])


class AdminConnection(Connection):
    """What mysql-mimic has no option for: affected rows, ProxySQL's login errors, and hanging up after one."""

    _denied = None

    def ok(self, **options):
        matched, self.session.matched = self.session.matched, 0
        return super().ok(**{"affected_rows": matched, **options})

    def error(self, **options):
        if self._denied:
            options = {"msg": self._denied, "code": 1045}
        return super().error(**options)

    async def authenticate(self, username, auth_response, **options):
        peer = self.stream.writer.get_extra_info("peername")
        host = peer[0] if peer else "localhost"
        if username in LOCAL_ONLY and host not in ("127.0.0.1", "localhost"):
            text = f"User '{username}' can only connect locally"
            await self.stream.write(packets.make_error(self.capabilities, self.server_charset, text, 1040))
            return
        using = "YES" if auth_response else "NO"
        self._denied = f"ProxySQL Error: Access denied for user '{username}'@'{host}' (using password: {using})"
        await super().authenticate(username=username, auth_response=auth_response, **options)
        self._denied = None

    async def connection_phase(self):
        # A TLS hello that arrives with the 36 bytes that announce it would be lost in the plain-text buffer.
        transport = self.stream.writer.transport
        usual, transport.max_size = transport.max_size, 36
        await super().connection_phase()
        transport.max_size = usual

    async def command_phase(self):
        if self.session.username:
            await super().command_phase()


def tls(folder):
    """A certificate that, like ProxySQL's own, passes a check against its authority and names no host."""
    certificate, key = folder / "proxysql-ca.pem", folder / "proxysql-key.pem"
    if not certificate.exists():
        curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-subj", "/CN=sandbox"]
        subprocess.run(["openssl", "req", "-x509", *curve, "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


async def serve(folder, variables, traffic):
    tcp, socket = variables["admin-mysql_ifaces"].split(";")
    address, disk = parse_address(tcp, 0), folder / "proxysql.db"
    checker = Checker(address.host)
    first_start = not disk.exists()
    proxy = SimProxy(ProxyFrame(address, version=VERSION), time.time, checker.latest, disk=str(disk))
    if first_start:
        proxy.sql(*config.set_variables(variables), *config.load_and_save(["ADMIN VARIABLES"]))
    if traffic:
        proxy.pool.demand = {config.WRITER: Demand(300, 6), config.READER: Demand(90, 2)}
    logins = Logins(proxy)
    server.Connection = AdminConnection
    options = {"session_factory": lambda: AdminSession(proxy, logins), "identity_provider": logins, "ssl": tls(folder)}
    await MysqlServer(**options).start_unix_server(path=socket)
    await MysqlServer(**options).start_server(host=address.host, port=address.port)
    await checker.run(proxy)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    asyncio.run(serve(Path(sys.argv[1]), json.loads(sys.argv[2]), "--traffic" in sys.argv))
