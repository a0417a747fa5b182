"""What is read from the Galera log: the monitor's verdict by version, and where it is in its round."""

from dataclasses import replace

import pytest

from proxydeck.actions.switch.check_window import phase
from proxydeck.model.config import Kind
from proxydeck.model.frame import Table
from proxydeck.model.monitor import Check, Health
from proxydeck.observe.observer import Observer
from proxydeck.topology.galera.monitor import CHECKS
from proxydeck.topology.galera.node import DONOR, GaleraFacts
from tests.lab.simulated import Clock, simulate


@pytest.fixture
async def proxy():
    sim = simulate(clock=Clock(), interval_ms=5000)
    return (await Observer(sim, sim.clock).read()).proxy


def with_checks(proxy, ages):
    """Every node has had a check at each of these many seconds ago."""
    columns = ("hostname", "port", "time_start_us", "success_time_us")
    rows = (
        (node.host, str(node.port), str(round((proxy.now - age) * 1e6)), "1000")
        for node in proxy.checks
        for age in ages
    )
    return replace(
        proxy, frame=replace(proxy.frame, tables={**proxy.frame.tables, CHECKS: Table(columns, tuple(rows))})
    )


@pytest.mark.parametrize(("version", "health"), [("2.0.15-1", Health.OFFLINE), ("2.7.1-1", Health.WRITABLE)])
def test_only_old_versions_take_every_donor_offline(proxy, version, health):
    checks = [Check(next(iter(proxy.checks)), proxy.now, 0.001, GaleraFacts(state=DONOR))]
    assert (
        replace(proxy, frame=replace(proxy.frame, version=version)).verdict(checks, proxy.definitions()[0]).health
        is health
    )


def test_a_round_over_shared_nodes_is_over_only_when_every_definition_has_had_its_check(proxy):
    before = [5.9, 5.6, 5.3]
    assert not phase(with_checks(proxy, [*before, 0.9, 0.6]), Kind.GALERA).settled
    whole = phase(with_checks(proxy, [*before, 0.9, 0.6, 0.3]), Kind.GALERA)
    assert whole.settled and whole.next_round == pytest.approx(4.1)


def test_a_check_that_never_comes_is_given_up_on(proxy):
    assert phase(with_checks(proxy, [7.6, 7.3, 2.6]), Kind.GALERA).settled
