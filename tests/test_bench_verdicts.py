"""How the benchmark of whole applications judges what it has measured."""

import pytest

from bench.sites.browser import Span
from bench.sites.results import Action, Case
from bench.sites.workers import Step


def step(began, ended, result="right"):
    return Step("edit", Span(began, ended), (Span(began, ended),), result)


def misses(*steps, status="done"):
    """An action runs from 10 to 20 and pauses from 15 to 15.5. The proxy restarts from 30 to 32."""
    action = Action("promote db2", Span(10, 20), status, "Why.", [Span(15, 15.5)])
    return list(Case("Wiki", False, [action], list(steps), outage=Span(30, 32)).misses())


@pytest.mark.parametrize(
    ("at_pause", "elsewhere", "blamed"),
    [(1.4, 0.1, False), (1.6, 0.1, True), (1.6, 3, True), (2.5, 3, False), (4, 3, True)],
)
def test_a_slow_request_is_blamed_on_the_pause_unless_it_was_slow_anyway(at_pause, elsewhere, blamed):
    found = misses(step(15, 15 + at_pause), step(1, 1 + elsewhere))
    assert found == [f"At a pause, request 1 of 'edit' took {at_pause:.2f} s."] * blamed


def test_only_the_restart_of_the_proxy_excuses_a_fault():
    found = misses(step(9.9, 10.1, "failed"), step(25, 26, "wrong"), step(29.9, 30.1, "failed"))
    assert [miss.partition(" at ")[0] for miss in found] == ["During actions, 1 failed", "Outside actions, 1 wrong"]


def test_a_refusal_is_a_miss():
    assert misses(status="refused") == ["`promote db2` ended as refused: Why."]
