"""Reading triggers, routines and views on real servers, which hide them from a login without saying so."""

import re
from contextlib import closing

import pytest

from proxydeck.connect.live import LiveNetwork
from proxydeck.model.stored_programs import AutoColumn, reaching
from proxydeck.observe.stored_programs import read_programs
from proxydeck.settings.values import Settings

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("servers")]
SECRET = "it's-pw-lichen-5521"


@pytest.fixture(params=["mariadb", "mysql8"])
def server(request):
    server = request.getfixturevalue(request.param)
    server.sql(
        "CREATE DATABASE shop",
        "USE shop",
        "CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, note TEXT)",
        f"CREATE FUNCTION last_id() RETURNS INT NO SQL RETURN LENGTH('{'long ' * 30_000}') + LAST_INSERT_ID()",
        "CREATE VIEW latest AS SELECT last_id() AS id",
        "CREATE TRIGGER noting BEFORE INSERT ON orders FOR EACH ROW SET NEW.note = (SELECT id FROM latest)",
        "CREATE PROCEDURE add_order() INSERT INTO orders (note) VALUES ('{}')".format(SECRET.replace("'", "''")),
        "CREATE PROCEDURE idle(seconds INT, OUT slept INT) DO 1",
    )
    yield server
    server.sql("DROP DATABASE shop")


async def test_a_login_learns_what_it_cannot_see_and_the_named_grants_are_enough(server):
    login = server.account()
    with closing(LiveNetwork(Settings(proxies=(server.address,), node_login=login))) as network:

        async def read():
            return (await read_programs(network, [server.address]))[server.address]

        # As in the console, a connection is already open when the privileges are granted.
        await network.node(server.address).query("SELECT 1")
        blind = await read()
        assert (blind.programs, blind.answered) == ((), True)
        server.sql(*(f"{grant} TO {login.user}" for grant in re.findall("`(GRANT .*?)`", blind.problem)))
        assert (await read()).problem.endswith("It needs SELECT on view shop.latest.")
        server.sql(f"GRANT SELECT ON shop.latest TO {login.user}")
        seen = await read()

    assert seen.problem is None and "lichen" not in repr(seen)
    assert seen.auto_columns["shop", "orders"] == AutoColumn("id", True)
    assert [each.parameters for each in seen.programs if each.parameters] == [("seconds", "slept")]
    users = reaching(seen.programs, lambda program: "LAST_INSERT_ID" in program.code)
    assert {str(program): cause.name for program, cause in users.items()} == {
        "function shop.last_id": "last_id",
        "view shop.latest": "last_id",
        "trigger shop.noting on orders": "last_id",
        "procedure shop.add_order": "last_id",
    }


async def test_privileges_of_a_role_count_and_select_alone_does_not(server):
    login = server.account()
    is_mariadb = "MariaDB" in server.sql("SELECT VERSION()")[0][0]
    role = f"{login.user}_role"
    with closing(LiveNetwork(Settings(proxies=(server.address,), node_login=login))) as network:

        async def problem():
            return (await read_programs(network, [server.address]))[server.address].problem

        server.sql(f"GRANT SELECT ON *.* TO {login.user}", f"CREATE ROLE {role}", f"GRANT {role} TO {login.user}")
        server.sql(f"GRANT TRIGGER, SHOW VIEW ON *.* TO {role}")
        assert "`GRANT SHOW VIEW, TRIGGER ON *.*`" in await problem()
        server.sql(f"SET DEFAULT ROLE {role} {'FOR' if is_mariadb else 'TO'} {login.user}")
        assert await problem() is None
        if not is_mariadb:
            server.sql("SET GLOBAL partial_revokes = ON", f"REVOKE TRIGGER ON shop.* FROM {role}")
            assert "`GRANT TRIGGER ON *.*`" in await problem()
            server.sql(f"DROP ROLE {role}", "SET GLOBAL partial_revokes = OFF")
