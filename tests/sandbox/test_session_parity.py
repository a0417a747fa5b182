"""The same application statements on a real ProxySQL and on the sandbox: what keeps a connection, and what is said."""

import asyncio
from contextlib import closing

import pytest

from proxydeck.connect.live import open_network
from proxydeck.observe import readings
from proxydeck.observe.observer import Observer
from tests.doctor.cases_sessions import MARIADB_JAVA
from tests.lab import config, simulate, wait_until

INSERT = "INSERT INTO ledger (node) VALUES ('x')"
DETAILS = "mysql-show_processlist_extended"


class Proxy:
    """What these tests need of the lab or of the in-process sandbox."""

    def __init__(self, world, network):
        self.client, self.sql, self._network = world.client, world.sql, network
        self.load(**{"mysql-auto_increment_delay_multiplex_timeout_ms": 10_000})

    def load(self, *statements, **variables):
        modules = ("MYSQL VARIABLES", "MYSQL QUERY RULES", "MYSQL USERS")
        self.sql(*statements, *config.set_variables(variables), *(f"LOAD {module} TO RUNTIME" for module in modules))

    def flags(self):
        return [flags for (flags,) in self.sql("SELECT status_flags FROM stats_mysql_processlist")]

    def read(self):
        async def read():
            observer = Observer(await self._network())
            observer.wanted = readings.TRAFFIC
            try:
                return (await observer.read_proxies()).proxy
            finally:
                observer.network.close()

        return asyncio.run(read())

    def kinds(self):
        return [(str(session.kind), session.hostgroup) for session in self.read().keepers]


@pytest.fixture
def sandbox_proxy():
    sim = simulate(traffic=False)
    return Proxy(sim, lambda: asyncio.sleep(0, sim))


@pytest.fixture
def real_proxy(real_lab):
    real_lab.configure(driver_rule=False)
    return Proxy(real_lab, lambda: open_network(real_lab.settings))


def on_both(test):
    """A marker cannot follow a fixture that is asked for by name, so the real half joins the servers' group here."""
    real = pytest.param("real_proxy", marks=[pytest.mark.servers, pytest.mark.xdist_group("servers")])
    return pytest.mark.parametrize("proxy", ["sandbox_proxy", real], indirect=True)(test)


@pytest.fixture
def proxy(request):
    return request.getfixturevalue(request.param)


# The statements, `status_flags`, the kind without and with details, and the hostgroup of the connection.
CAUSES = {
    "nothing": (["UPDATE hot SET n = n + 1", "SELECT @@version", "SET time_zone = '+00:00'"], None, None, None, None),
    "transaction": (["BEGIN", "UPDATE hot SET n = n WHERE id = 0"], "0", "transaction", "transaction", 100),
    "insert id": ([INSERT], "0", "insert-id", "insert-id", 100),
    "insert id or transaction": (["BEGIN", INSERT, "COMMIT"], "0", "unknown", "insert-id", 100),
    "insert id used up": ([INSERT, *["DO 1"] * 5], None, None, None, None),
    "insert id nearly used up": ([INSERT, *["DO 1"] * 4], "0", "insert-id", "insert-id", 100),
    "driver's query": (["/* driver */ SELECT @@sql_mode"], "4", "driver-query", "driver-query", 101),
    "unparsed SET": (["SET sql_notes = 0"], "132", "unparsed-set", "unparsed-set", 100),
    "user variable": (["SET @x = 1"], "132", "state", "state", 100),
    "user variable in a SELECT": (["SELECT @x := 1"], "4", "state", "state", 101),
    "either": (["SELECT @@sql_mode", "SELECT @x"], "4", "unknown", "unknown", 101),
    "temporary table": (["CREATE TEMPORARY TABLE t (n INT)"], "32", "state", "state", 100),
    "warning": (["SELECT 1/0"], "4096", "warning", "warning", 101),
    "warning, then more": (["SELECT 1/0", "SELECT 1"], None, None, None, None),
}


@on_both
@pytest.mark.parametrize("cause", CAUSES)
def test_what_keeps_a_connection(proxy, cause):
    statements, flags, plain, detailed, hostgroup = CAUSES[cause]
    proxy.client().sql(*statements)
    wait_until(lambda: proxy.flags() == [flags])
    assert proxy.kinds() == ([(plain, hostgroup)] if plain else [])
    proxy.load(**{DETAILS: 1})
    assert proxy.kinds() == ([(detailed, hostgroup)] if detailed else [])


@on_both
@pytest.mark.parametrize(
    ("change", "flags", "kind"),
    [
        (config.set_variables({"mysql-multiplexing": "false"})[0], "0", "multiplexing-off"),
        ("UPDATE mysql_query_rules SET multiplex = 0", "128", "multiplexing-off"),
        ("UPDATE mysql_users SET fast_forward = 1", "0", "fast-forward"),
    ],
)
def test_settings_that_keep_a_connection(proxy, change, flags, kind):
    proxy.load(change)
    proxy.client().sql("SELECT 1 FOR UPDATE")
    wait_until(lambda: proxy.flags() == [flags])
    assert proxy.kinds() == [(kind, 100)]


@on_both
def test_only_details_show_a_pin_in_another_hostgroup_and_the_age_of_a_transaction(proxy):
    proxy.client().sql("SELECT @@sql_mode", "BEGIN")
    assert (proxy.kinds(), proxy.read().session_reasons.has_unlisted) == ([("transaction", 100)], True)
    proxy.load(**{DETAILS: 1})
    assert proxy.kinds() == [("driver-query", 101), ("transaction", 100)]
    wait_until(lambda: 0.3 < proxy.read().keepers[1].transaction_age < 20)


@on_both
def test_the_general_rule_frees_a_drivers_query_and_nothing_else(proxy):
    proxy.load(config.driver_rule())
    for statement in ("/* driver */ select @@session.sql_mode AS a, @@time_zone", "SELECT @@sql_mode, @mine"):
        proxy.client().sql(statement)
    wait_until(lambda: sorted(proxy.flags(), key=bool) == [None, "4"])


@on_both
def test_the_timeout_ends_an_insert_id_and_a_delay_of_0_gives_none(proxy):
    proxy.load(**{"mysql-auto_increment_delay_multiplex_timeout_ms": 100})
    proxy.client().sql(INSERT)
    wait_until(lambda: proxy.flags() == [None])
    proxy.load(**{"mysql-auto_increment_delay_multiplex_timeout_ms": 60_000, "mysql-auto_increment_delay_multiplex": 0})

    def keeps_nothing():
        with closing(proxy.client()) as client:
            client.sql(INSERT)
            return proxy.kinds() == []

    # Each of ProxySQL's threads takes a new value a moment after the LOAD.
    wait_until(keeps_nothing)


def test_the_real_statement_of_mariadbs_java_driver_is_recognised(sandbox_proxy):
    sandbox_proxy.client().sql(MARIADB_JAVA)
    [seen] = sandbox_proxy.read().seen_statements
    assert list(seen.unparsed.items()) == [(1, "session_track_system_variables")]
