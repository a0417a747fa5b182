"""The fault simulation keeps the eight rules, and finds the faults of the executor that was released before them."""

import asyncio
import subprocess

import pytest

from bench.faults import ROOT, on_commit
from proxydeck.actions.switch.primary_change import PrimaryChange
from proxydeck.topology.replication.handover import Handover
from tests.faults import handovers, whole_or_nothing
from tests.faults.scenario import play

FIRST_RELEASE = "31d33c6"
SEEDS, BATCH = 100, 25


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_no_seed_breaks_a_rule(first):
    broken = [str(report) for report in map(play, range(first, first + BATCH)) if report.violations]
    assert not broken, "\n".join([*broken, "`python -m tests.faults SEED` shows every statement of one."])


@pytest.mark.parametrize("seed", [24, 454, 470, 674, 882, 1849, 3279, 9358, 10422, 14230, 14973, 15201])
def test_seeds_with_rare_combinations_of_faults(seed):
    assert not play(seed).violations


@pytest.mark.parametrize("case", whole_or_nothing.CASES)
def test_an_action_is_whole_or_nothing_on_every_topology(case):
    cases = list(whole_or_nothing.CASES)
    reports = map(whole_or_nothing.play, range(cases.index(case), 3 * len(cases), len(cases)))
    broken = [str(report) for report in reports if report.violations]
    assert not broken, "\n".join([*broken, "`python -m tests.faults SEED --whole` shows every statement of one."])


@pytest.mark.parametrize("seeds", [range(25), range(25, 50), (193, 1145, 1607)], ids=str)
def test_no_seed_breaks_a_rule_of_a_handover(seeds):
    broken = [str(report) for report in map(handovers.play, seeds) if report.violations]
    assert not broken, "\n".join([*broken, "`python -m tests.faults SEED --handovers` shows every statement of one."])


def test_it_finds_a_handover_that_leaves_the_old_primary_writable(monkeypatch):
    monkeypatch.setattr(Handover, "closing", [])
    monkeypatch.setattr(PrimaryChange, "ask", lambda self: asyncio.sleep(0, setattr(self, "_is_ready", True)))
    assert 1 in {rule for seed in range(6) for rule, _ in handovers.play(seed).violations}


def test_it_finds_a_handover_that_does_not_wait_for_the_last_transaction(monkeypatch):
    monkeypatch.setattr(PrimaryChange, "_why_behind", lambda *_: asyncio.sleep(0))
    monkeypatch.setattr(handovers, "FAULTS", [handovers.slow_replica])
    assert any(rule == 4 for seed in range(60) for rule, _ in handovers.play(seed).violations)


def test_it_finds_a_pause_that_nobody_ends(monkeypatch):
    monkeypatch.setattr(handovers, "stand_in", lambda *_: asyncio.sleep(0))
    monkeypatch.setattr(handovers, "FAULTS", [handovers.faults.sigkill])
    assert 6 in {rule for seed in range(4) for rule, _ in handovers.play(seed).violations}


def test_a_seed_plays_the_same_way_every_time():
    first, second = play(3), play(3)
    assert first._replace(trace=len(first.trace)) == second._replace(trace=len(second.trace))
    assert [line[:9] for line in first.trace] == [line[:9] for line in second.trace]


@pytest.mark.parametrize(
    ("seed", "finding"),
    [(1025, "rule 1: A colleague's promotion was undone"), (154, "rule 3: The proxies had different")],
    ids=["suspended console", "two writers"],
)
def test_it_finds_the_faults_of_the_first_release(seed, finding):
    if subprocess.run(["git", "cat-file", "-e", FIRST_RELEASE], cwd=ROOT, capture_output=True).returncode:
        pytest.skip("this checkout lacks the history")
    result = on_commit(FIRST_RELEASE, ["--first", str(seed), "--seeds", "1"])
    assert finding in result.stdout, result.stderr
    assert not play(seed).violations
