"""What proxydeck relies on in the driver, and what it does in the driver's place."""

import gc
import os
from contextlib import closing

import pytest
from mysql.connector.authentication import MySQLAuthenticator
from mysql.connector.connection import MySQLConnection
from mysql.connector.network import MySQLSocket

from proxydeck.connect.driver import Connection
from proxydeck.connect.live import LiveNetwork
from proxydeck.errors import InputError, LinkError
from proxydeck.settings.values import Settings, SslMode
from tests.connect.helpers import failure, link_to
from tests.lab import DBA, Relay, async_wait_until


@pytest.mark.parametrize(
    ("owner", "hook"),
    [
        (MySQLConnection, "_get_connection"),
        (MySQLSocket, "build_ssl_context"),
        (MySQLAuthenticator, "_handle_server_response"),
        (MySQLAuthenticator, "_switch_auth_strategy"),
    ],
)
def test_a_driver_without_a_hook_is_refused_before_any_connection(monkeypatch, owner, hook):
    monkeypatch.delattr(owner, hook)
    with pytest.raises(InputError, match=f"mysql-connector-python .* {hook}.*Install proxydeck again"):
        LiveNetwork(Settings())


async def test_no_login_is_sent_if_the_driver_passes_over_the_tls_hook(mariadb, monkeypatch):
    monkeypatch.delattr(Connection, "_get_connection")
    assert "does not use build_ssl_context" in await failure(mariadb.address, DBA, SslMode.PREFERRED)


def descriptors():
    return len(os.listdir("/proc/self/fd"))


@pytest.fixture
def no_collector():
    """The command collects garbage so rarely that a descriptor which waits for it is as good as lost."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("mode", [SslMode.DISABLED, SslMode.REQUIRED])
@pytest.mark.parametrize("fault", ["reset", "cut"])
async def test_lost_connections_leave_no_descriptor_open(mariadb, no_collector, mode, fault):
    with Relay(mariadb.address) as relay:
        before = descriptors()
        with closing(link_to(relay.address, DBA, mode)) as link:
            for _ in range(20):
                await link.query("SELECT 1")
                getattr(relay, fault)()
            relay.cut(stay_down=True)
            for _ in range(20):
                with pytest.raises(LinkError):
                    await link.query("SELECT 1")
        await async_wait_until(lambda: descriptors() <= before, timeout=5)
