"""Switching under requests that keep one connection while they use another. A plain pause would deadlock with them."""

import contextlib
import itertools
import threading
import time

import pytest

from tests.commands.switching import act
from tests.lab import APP, Client

pytestmark = pytest.mark.lab(interval_ms=3000, variables={"mysql-auto_increment_delay_multiplex": 0})
INSERT = "INSERT INTO ledger (node) VALUES (whoami())"
# The lab's split would send a plain SELECT to the readers, which are not paused.
ON_THE_WRITER = "SELECT 1 FOR UPDATE"
TEMPORARY_RULES = "SELECT 1 FROM {}mysql_query_rules WHERE comment LIKE '[proxydeck:temporary%'"


def around(first, opening, second, statements, closing):
    first.sql(*opening)
    time.sleep(0.1)
    second.sql(*statements)
    time.sleep(0.05)
    first.sql(*closing)


def pooled(connect, _):
    with connect() as first, connect() as second:
        while True:
            yield around(first, ["BEGIN", INSERT], second, [ON_THE_WRITER], ["COMMIT"])


def with_autocommit_off(connect, _):
    with connect() as first, connect() as second:
        first.sql("SET autocommit=0")
        second.sql("SET autocommit=0")
        while True:
            yield around(first, [INSERT], second, [INSERT, "COMMIT"], ["COMMIT"])


def queueing_with_autocommit_off(connect, _):
    with connect() as first, connect() as second:
        first.sql("SET autocommit=0")
        while True:
            yield around(first, ["UPDATE hot SET n = n + 1"], second, [ON_THE_WRITER], ["COMMIT"])


def queueing_in_mid_transaction(connect, _):
    with connect() as first, connect() as second:
        first.sql("SET autocommit=0")
        while True:
            yield around(first, [INSERT, "UPDATE hot SET n = n + 1"], second, ["DO whoami()"], ["COMMIT"])


def with_a_lock(connect, name):
    while True:
        with connect() as first, connect() as second:
            yield around(first, [f"DO GET_LOCK('{name}', 5)"], second, [INSERT], [f"DO RELEASE_LOCK('{name}')"])


def like_a_wiki(connect, name):
    """It reads its cache first, takes its lock inside a transaction, and has more transactions after that one."""
    while True:
        with connect() as first, connect() as cache:
            cache.sql("SELECT n FROM hot")
            around(first, ["BEGIN", f"DO GET_LOCK('{name}', 5)", INSERT], cache, [INSERT], ["COMMIT"])
            yield around(first, ["BEGIN", INSERT], cache, [INSERT], ["COMMIT", f"DO RELEASE_LOCK('{name}')"])


@contextlib.contextmanager
def workers(lab, application, count=4):
    """Keeps the application busy, and gives the length of each request. A request that fails is an error."""
    lengths, errors, stop = [], [], threading.Event()

    def work(number, proxy):
        time.sleep(0.04 * number)
        requests = application(lambda: Client(proxy.client_address, APP, "app"), f"lock{number}")
        try:
            while not stop.is_set():
                began = time.monotonic()
                next(requests)
                lengths.append(time.monotonic() - began)
        except Exception as error:
            errors.append(error)
        requests.close()

    threads = [threading.Thread(target=work, args=each) for each in zip(range(count), itertools.cycle(lab.proxies))]
    for thread in threads:
        thread.start()
    try:
        lab.wait_until(lambda: errors or len(lengths) > 2 * count)
        yield lengths
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert errors == []


def has_temporary_rules(lab):
    layers = ("", "runtime_", "disk.")
    return [layer for layer in layers if any(proxy.sql(TEMPORARY_RULES.format(layer)) for proxy in lab.proxies)]


@pytest.mark.parametrize(
    ("application", "proxies"),
    [
        (pooled, 2),
        (with_autocommit_off, 1),
        (queueing_with_autocommit_off, 1),
        (queueing_in_mid_transaction, 1),
        (with_a_lock, 1),
        (like_a_wiki, 1),
    ],
)
def test_the_switch_goes_through(real_lab, application, proxies):
    if proxies == 2:
        real_lab.add_proxy()
    with workers(real_lab, application):
        result = act(real_lab, "promote", "db2")
    assert [proxy.writers() for proxy in real_lab.proxies] == [[str(real_lab.nodes[1])]] * proxies
    assert result["pause_count"] == len(result["pauses"]) and result["paused_seconds"] >= result["held_seconds"]
    assert (result["ended_sessions"], has_temporary_rules(real_lab)) == ([], [])


def test_after_sigkill_in_a_lead_in_no_request_fails_and_anybody_can_recover(real_lab, tmp_path):
    real_lab.sql("UPDATE mysql_query_rules SET comment='not loaded yet' WHERE rule_id=1")
    before = real_lab.sql("SELECT * FROM mysql_query_rules")
    with workers(real_lab, pooled) as lengths:
        process = real_lab.spawn("promote", "db2", "--yes")
        real_lab.wait_until(lambda: real_lab.sql(TEMPORARY_RULES.format("runtime_")))
        process.kill()
        process.wait()
        served = len(lengths)
        real_lab.wait_until(lambda: len(lengths) > served + 8)
        assert has_temporary_rules(real_lab)
        act(real_lab, "recover", env={"XDG_STATE_HOME": str(tmp_path)})
    assert (has_temporary_rules(real_lab), real_lab.sql("SELECT * FROM mysql_query_rules")) == ([], before)
