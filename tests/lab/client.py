"""The lab's own MySQL client. It shares no code with the product, so it can check what the product did."""

import socket
from contextlib import suppress

from mysql.connector import Error as SqlError
from mysql.connector.connection import MySQLConnection

__all__ = ["Client", "SqlError"]


class _Connection(MySQLConnection):
    def _post_connection(self):
        """Send nothing after the login, which leaves autocommit on."""


class Client:
    """One connection. Port 0 means that the host is a Unix socket."""

    def __init__(self, address, login, database=None, timeout=20, tls=False):
        host, port = address
        self.columns = []
        self.affected = self.insert_id = 0
        self._connection = _Connection(
            **({"host": host, "port": port} if port else {"unix_socket": host}),
            **({"database": database} if database else {}),
            user=login.user,
            password=login.password,
            ssl_disabled=not tls,
            charset="utf8mb4",
            collation="utf8mb4_general_ci",
            connection_timeout=timeout,
            read_timeout=timeout,
        )

    @property
    def handshake_version(self):
        return self._connection.server_info

    def sql(self, *statements):
        """Run each statement, and return the rows of the last as tuples of text and None."""
        rows = []
        for statement in statements:
            result = self._connection.cmd_query(statement)
            self.columns = [column[0] for column in result.get("columns", ())]
            self.affected, self.insert_id = result.get("affected_rows", 0), result.get("insert_id", 0)
            rows = self._connection.get_rows(raw=True)[0] if self.columns else []
        return [tuple(None if c is None else bytes(c).decode(errors="surrogateescape") for c in row) for row in rows]

    def script(self, text):
        """Run several statements that return no rows, in one packet."""
        list(self._connection.cmd_query_iter(text))

    def hang_up(self):
        """Cut the connection from another thread, as a client does whose timeout has run out."""
        with suppress(AttributeError, OSError):
            self._connection._socket.sock.shutdown(socket.SHUT_RDWR)

    def prepared(self, statement):
        """Run a statement through the binary protocol, and return its rows."""
        return self.prepare(statement)()

    def prepare(self, statement):
        """A function that runs the statement and returns its rows. Only its first call prepares it."""
        cursor = self._connection.cursor(prepared=True)

        def execute():
            cursor.execute(statement)
            return cursor.fetchall() if cursor.description else []

        return execute

    def close(self):
        with suppress(SqlError, OSError):
            self._connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def listens(address):
    with socket.socket() as probe:
        return probe.connect_ex(tuple(address)) == 0
