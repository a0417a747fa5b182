"""Large tables are read in another way, which must give the same rows. bench/large.py has the cost."""

from dataclasses import replace

import pytest

from proxydeck.connect.link import EXTRA_SECONDS, patience
from proxydeck.connect.live import LiveNetwork
from proxydeck.errors import LinkError
from proxydeck.model import drift
from proxydeck.model.tables import catalog
from proxydeck.model.tables.catalog import Layer
from proxydeck.observe import tables
from proxydeck.observe.observer import Observer
from tests.lab import Clock, config, simulate

FAST = "mysql_query_rules_fast_routing"
NUMBERS = "(WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 2499) SELECT i FROM n)"
LARGE = (
    f"INSERT INTO mysql_users (username, password, default_hostgroup) SELECT 'u' || i, 'hush' || i, 100 FROM {NUMBERS}",
    f"INSERT INTO mysql_query_rules (rule_id, active, username) SELECT 10 + i, i % 2, 'u' || i FROM {NUMBERS}",
    f"INSERT INTO {FAST} SELECT 'u' || i, 's' || i, 0, 100, '' FROM {NUMBERS}",
    # A quote, a backslash, a line break, a letter outside ASCII, and a byte that is not UTF-8.
    f"UPDATE {FAST} SET comment = CAST(x'225c0ac3a4ff' AS TEXT) WHERE username = 'u1'",
    *config.load_and_save(["MYSQL USERS", "MYSQL QUERY RULES"]),
    f"DELETE FROM {FAST} WHERE username = 'u2'",
    "LOAD MYSQL QUERY RULES TO RUNTIME",
    f"UPDATE {FAST} SET destination_hostgroup = 101 WHERE username = 'u3'",
    "UPDATE mysql_users SET password = 'other' WHERE username = 'u4'",
)


async def read(network, *clock):
    proxy = (await Observer(network, *clock).read_proxies()).proxy
    names = (*catalog.USERS.tables, *catalog.RULES.tables)
    return proxy, {(name, layer): sorted(proxy.table(name, layer).rows, key=str) for name in names for layer in Layer}


async def test_the_rows_are_those_of_a_plain_reading(lab, monkeypatch):
    lab.sql(*LARGE)
    network = LiveNetwork(lab.settings)
    proxy, packed = await read(network)
    assert proxy.table("mysql_query_rules", Layer.DISK) is proxy.table("mysql_query_rules")
    monkeypatch.setattr(tables, "_MAY_BE_LARGE", ())
    assert packed == (await read(network))[1] and "hush" not in str(packed)
    network.close()
    waiting = (drift.compare(proxy, module, Layer.MEMORY, Layer.RUNTIME) for module in (catalog.USERS, catalog.RULES))
    assert [each.subject for own in waiting for each in own] == ["u4", "u3/s3/0"]


async def test_a_large_proxy_gets_more_time_for_every_statement():
    sim, extra = simulate(clock=Clock()), []
    sim.before.append(lambda statement: extra.append(EXTRA_SECONDS.get()))
    await read(sim, sim.clock)
    assert set(extra) == {0}
    sim.sql(*LARGE)
    observer = Observer(sim, sim.clock)
    await observer.read_proxies()
    extra.clear()
    await observer.read_proxies(whole=False)
    assert min(extra) == pytest.approx(0.75, abs=0.01)


async def test_patience_outlasts_the_deadline(lab):
    relay = lab.relay(round_trip=0.6)
    network = LiveNetwork(replace(lab.settings, proxies=(relay.address,), connect_timeout=0.3))
    link = network.proxy(relay.address)
    with patience(20):
        assert (await link.query("SELECT 1")).rows == (("1",),)
    with pytest.raises(LinkError):
        await link.query("SELECT 1")
    network.close()
