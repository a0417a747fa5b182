"""Reaching the admin port, and being told the real cause when that fails."""

import json
import socket
from dataclasses import replace

import pytest

from proxydeck.connect.live import LiveNetwork
from proxydeck.errors import InputError, LinkError, StatementError
from proxydeck.model.address import Address
from proxydeck.model.quoting import literal
from proxydeck.settings.values import Login, Settings, SslMode, Tls
from tests.lab import ADMIN, APP, DBA, LOCAL_ADMIN, PASSWORDS, STATS, run


async def ask(address, login, sql="SELECT 1", **settings):
    network = LiveNetwork(Settings((address,), login, **settings))
    try:
        return (await network.proxy(address).query(sql)).rows
    finally:
        network.close()


async def failure(address, login):
    with pytest.raises(LinkError) as raised:
        await ask(address, login)
    assert not any(password in str(raised.value) for password in PASSWORDS)
    return str(raised.value)


def as_login(account, **tls):
    return Login(account.user, account.password, Tls(**tls))


async def test_mistakes_are_named(lab):
    node = lab.nodes[0].address
    assert "wrong user or password" in await failure(lab.proxy.address, Login(ADMIN.user, "nope"))
    assert "database node, not ProxySQL" in await failure(node, as_login(ADMIN))
    assert "database node, not ProxySQL" in await failure(node, as_login(DBA))
    with pytest.raises(StatementError, match=r"^no such table") as raised:
        await ask(lab.proxy.address, as_login(ADMIN), "SELECT * FROM absent")
    assert raised.value.code == 1045


async def test_mistakes_that_only_a_real_proxy_can_show(real_lab):
    proxy = real_lab.proxy
    assert "port for applications" in await failure(proxy.client_address, as_login(APP))
    assert "not its admin port" in await failure(proxy.client_address, as_login(ADMIN))
    assert await ask(Address(str(proxy.socket), 0), as_login(LOCAL_ADMIN)) == (("1",),)
    # The relay connects from another loopback address, which ProxySQL counts as another host.
    elsewhere = real_lab.relay(proxy.address, source=proxy.host)
    assert "only from 127.0.0.1" in await failure(elsewhere.address, as_login(LOCAL_ADMIN))


async def test_tls_never_falls_back(real_lab):
    proxy, node = real_lab.proxy, real_lab.nodes[0]
    for mode in (SslMode.DISABLED, SslMode.PREFERRED, SslMode.REQUIRED, SslMode.VERIFY_CA):
        assert await ask(proxy.address, as_login(ADMIN, mode=mode, ca=str(proxy.ca))) == (("1",),)
    strict = as_login(ADMIN, mode=SslMode.VERIFY_IDENTITY, ca=str(proxy.ca))
    assert "fails VERIFY_IDENTITY" in await failure(proxy.address, strict)
    stranger = real_lab.add_proxy()
    assert "fails VERIFY_CA" in await failure(
        proxy.address, as_login(ADMIN, mode=SslMode.VERIFY_CA, ca=str(stranger.ca))
    )
    assert "offers no TLS" in await failure(node.address, as_login(DBA, mode=SslMode.REQUIRED))


async def test_required_tls_is_refused_by_a_server_without_it(galera):
    assert "offers no TLS" in await failure(galera.nodes[0].address, as_login(DBA, mode=SslMode.REQUIRED))


async def test_connecting_sends_no_session_statement(galera):
    node = galera.nodes[0]
    node.sql("SET GLOBAL log_output='TABLE'", "SET GLOBAL general_log=1")
    network = LiveNetwork(Settings((Address(node.host, 1),), node_login=as_login(DBA)))
    try:
        link = network.node(node.address)
        ((own,),) = (await link.query("SELECT CONNECTION_ID()")).rows
        sent = node.sql(f"SELECT argument FROM mysql.general_log WHERE thread_id={own} AND command_type='Query'")
    finally:
        network.close()
        node.sql("SET GLOBAL general_log=0")
    assert sent == [("SELECT CONNECTION_ID()",)]


async def test_a_timeout_discards_the_connection_so_that_no_answer_comes_late(lab):
    relay = lab.relay(lab.proxy.address)
    network = LiveNetwork(replace(lab.settings, proxies=(relay.address,), connect_timeout=1))
    link = network.proxy(relay.address)
    try:
        await link.query("SELECT 1")
        relay.freeze()
        with pytest.raises(LinkError, match="did not answer within 1 s"):
            await link.query("SELECT 2")
        relay.restore()
        assert (await link.query("SELECT 3")).rows == (("3",),)
        relay.cut()
        assert (await link.query("SELECT 4")).rows == (("4",),)
        relay.cut()
        with pytest.raises(LinkError, match="lost"):
            await link.execute("UPDATE mysql_servers SET weight=7")
    finally:
        network.close()
    assert lab.sql("SELECT COUNT(*) FROM mysql_servers WHERE weight=7") == [("0",)]


async def test_any_text_survives_quoting(lab):
    texts = [
        "it's",
        'a"b\\c',
        "two  spaces",
        "line\nbreak",
        "\udcff\udcfe",
        "🙂",
        "SHOW VARIABLES LIKE x",
        "/* c */ --",
    ]
    for text in [*texts, "stats_mysql_query_digest_reset"]:
        assert await ask(lab.proxy.address, as_login(ADMIN), f"SELECT {literal(text)} AS t") == ((text,),)
    with pytest.raises(InputError, match="NUL"):
        literal("a\0b")


async def test_a_remote_proxys_loopback_is_not_ours():
    network = LiveNetwork(Settings((Address("proxy.invalid", 6032),), node_login=Login("dba")))
    with pytest.raises(LinkError, match="local to the proxy's host"):
        await network.node(Address("127.0.0.1", 1)).query("SELECT 1")


@pytest.mark.parametrize(("listening", "cause"), [(False, "connection refused"), (True, "did not answer")])
def test_a_dead_or_frozen_proxy_ends_in_exit_4(listening, cause):
    with socket.create_server(("127.0.0.1", 0)) if listening else socket.socket() as server:
        if not listening:
            server.bind(("127.0.0.1", 0))
        result = run("status", "-h", f"127.0.0.1:{server.getsockname()[1]}", "--connect-timeout", "1")
    assert (result.returncode, result.stdout) == (4, "")
    assert cause in result.stderr and "Traceback" not in result.stderr


def test_the_stats_user_gets_what_it_may_see_and_a_reason_for_the_rest(lab):
    login = {"PROXYDECK_USER": STATS.user, "PROXYDECK_PASSWORD": STATS.password}
    status = lab.run("status", env=login)
    assert status.returncode == 0 and "needs an admin login" in status.stderr
    rows = json.loads(lab.run("hostgroups", "--format", "json", env=login).stdout)["hostgroups"]
    assert {(row["hostgroup"], row["weight"]) for row in rows} == {(100, None), (101, None), (102, None)}
    assert "Synced" in lab.run("log", env=login).stdout
    assert lab.run("promote", lab.nodes[1].host, "--yes", env=login).returncode == 3
