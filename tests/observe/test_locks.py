"""The lock tree on real servers. MariaDB and MySQL 8 keep their lock waits in different tables."""

import asyncio
import threading
from contextlib import ExitStack, closing, suppress

import pytest

from proxydeck import topology
from proxydeck.clients.locks import lock_rows, sessions_of, why_no_locks
from proxydeck.connect.server import ServerLink
from proxydeck.errors import StatementError
from proxydeck.model.config import Kind
from proxydeck.model.frame import Frame, ProxyFrame
from proxydeck.observe.node import read_node, read_session, with_locks
from tests.lab import Client, SqlError

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("servers")]


class Bench:
    def __init__(self, server, stack):
        self.server, self._stack = server, stack
        self.app, self.dba = server.account(), server.account()
        server.sql(
            "DROP DATABASE IF EXISTS locking",
            "CREATE DATABASE locking",
            "CREATE TABLE locking.t (id INT PRIMARY KEY, n INT)",
            "INSERT INTO locking.t VALUES (1, 0), (2, 0)",
            f"GRANT ALL ON locking.* TO {self.app.user}",
            f"GRANT RELOAD ON *.* TO {self.app.user}",
            f"GRANT PROCESS ON *.* TO {self.dba.user}",
            f"GRANT SELECT ON performance_schema.* TO {self.dba.user}",
        )

    def session(self, *done, waiting=None):
        """Returns the id of a session that has run `done`, and is now running `waiting`."""
        client = Client(self.server.address, self.app, "locking", tls=True)
        number = int(client.sql("SELECT CONNECTION_ID()")[0][0])
        client.sql(*done)

        def wait():
            with suppress(SqlError):
                client.sql(waiting)

        thread = threading.Thread(target=wait if waiting else None)
        thread.start()
        self._stack.callback(client.close)
        self._stack.callback(thread.join)
        self._stack.callback(self.server.sql, f"KILL {number}")
        return number

    async def read(self, login=None):
        kind, address = topology.TOPOLOGIES[Kind.GALERA], self.server.address
        with closing(ServerLink(address, login or self.dba, 10, admin=False)) as link:
            node = await with_locks(link, await read_node(link, address, kind), kind)
        return topology.interpret(Frame(0, (ProxyFrame(address),), (node,))), node

    async def tree(self, waiters):
        """The rows, once so many sessions are waiting for a known blocker."""
        found = []

        async def has_formed():
            # InnoDB renews its lock tables only if nobody has read them for a tenth of a second.
            await asyncio.sleep(0.15)
            found[:] = lock_rows(*await self.read())
            return sum(row.blocked_by is not None for row in found) == waiters

        for _ in range(60):
            if await has_formed():
                return found
        raise AssertionError(found)


@pytest.fixture(params=["mariadb", "mysql8"])
def bench(request):
    with ExitStack() as stack:
        yield Bench(request.getfixturevalue(request.param), stack)


async def test_a_chain_of_row_locks_has_the_first_blocker_on_top(bench):
    first = bench.session("SET time_zone = '+05:00'", "BEGIN", "UPDATE t SET n = 1 WHERE id = 1")
    second = bench.session("BEGIN", "UPDATE t SET n = 2 WHERE id = 2", waiting="UPDATE t SET n = 2 WHERE id = 1")
    third = bench.session(waiting="UPDATE t SET n = 3 WHERE id = 2")
    rows = await bench.tree(waiters=2)
    assert [(row.session.id, row.depth, row.blocks, row.holds) for row in rows] == [
        (first, 0, 2, "row"),
        (second, 1, 1, "row"),
        (third, 2, 0, ""),
    ]
    assert rows[2].session.query == "UPDATE t SET n = 3 WHERE id = 2"


async def test_a_transactions_age_does_not_depend_on_the_time_zone(bench):
    bench.server.sql("SET GLOBAL time_zone = '+05:00'")
    try:
        bench.session("BEGIN", "UPDATE t SET n = 1 WHERE id = 1")
        bench.session(waiting="UPDATE t SET n = 2 WHERE id = 1")
        assert 0 <= (await bench.tree(waiters=1))[0].session.transaction_seconds < 60
    finally:
        bench.server.sql("SET GLOBAL time_zone = SYSTEM")


@pytest.mark.parametrize(
    ("locking", "kind"), [("LOCK TABLES t WRITE", "table"), ("FLUSH TABLES WITH READ LOCK", "global")]
)
async def test_performance_schema_names_the_owner_of_a_metadata_lock(bench, locking, kind):
    owner = bench.session(locking)
    bench.session("SELECT 1")
    for _ in range(2):
        bench.session(waiting="UPDATE t SET n = 2 WHERE id = 1")
    top = (await bench.tree(waiters=2))[0]
    assert (top.session.id, top.blocks, top.holds, top.is_guess) == (owner, 2, kind, False)


async def test_a_login_without_process_is_told_what_it_lacks(bench):
    bench.session("BEGIN", "UPDATE t SET n = 1 WHERE id = 1")
    _, node = await bench.read(bench.app)
    assert "Grant PROCESS" in why_no_locks(node)


async def test_process_is_enough_to_read_a_session_and_ending_it_takes_connection_admin(bench):
    session = bench.session("BEGIN", "UPDATE t SET n = 1 WHERE id = 1")
    with closing(ServerLink(bench.server.address, bench.dba, 10, admin=False)) as link:
        assert (await read_session(link, session)).user == bench.app.user
        with pytest.raises(StatementError) as refusal:
            await link.execute(f"KILL QUERY {session}")
        assert refusal.value.code == 1095
    privilege = "CONNECTION ADMIN" if "MariaDB" in bench.server.sql("SELECT VERSION()")[0][0] else "CONNECTION_ADMIN"
    bench.server.sql(f"GRANT {privilege} ON *.* TO {bench.dba.user}")
    with closing(ServerLink(bench.server.address, bench.dba, 10, admin=False)) as link:
        await link.execute(f"KILL QUERY {session}")
        own = [each for each in sessions_of((await bench.read())[1]).values() if not each.client.port]
    assert own and all(each.is_system or each.user == "root" for each in own)
