"""Each of the eight rules of execution is broken on purpose, and the simulation must notice."""

import asyncio
from dataclasses import replace

import pytest

from proxydeck.actions.execution import lasting
from proxydeck.actions.execution.conclusion import Conclusion
from proxydeck.actions.records import proxy_journal
from proxydeck.actions.records.claim import Lease
from proxydeck.actions.switch.catch_up import CatchUp
from proxydeck.actions.switch.fence import Fence
from proxydeck.actions.switch.proxy_pause import ProxyPause
from tests.faults.scenario import play


async def nothing(*_, **__):
    pass


def write_without_the_claim(patch):
    async def renewed(*_):
        return True

    patch.setattr(Lease, "is_ours", "1")
    patch.setattr(Lease, "renew", renewed)


def pause_without_a_deadline(patch):
    async def unlimited(fence, empty, window):
        fence._deadline = asyncio.get_running_loop().time() + 30
        await empty(window)

    patch.setattr(Fence, "_with_deadline", unlimited)


def release_without_waiting(patch):
    patch.setattr(Fence, "_until_idle", nothing)


def release_without_asking_the_writer(patch):
    patch.setattr(CatchUp, "ask", nothing)


def record_no_staged_row(patch):
    patch.setattr(proxy_journal, "add_rows", nothing)


def ignore_other_monitors(patch):
    async def follow(pause, pool, read_at):
        pause._looked = read_at

    patch.setattr(ProxyPause, "follow", follow)


def report_no_change_regardless(patch):
    outcome = Conclusion.outcome
    patch.setattr(Conclusion, "outcome", lambda self, halt: replace(outcome(self, halt), changed=False))


def write_nothing_to_disk(patch):
    patch.setattr(lasting, "disk_writes", lambda edits: ())


# The rule, how it is broken, and a seed whose faults show it.
BREAKS = [
    (1, write_without_the_claim, 0),
    (2, pause_without_a_deadline, 0),
    (3, release_without_waiting, 0),
    (4, release_without_asking_the_writer, 0),
    (5, record_no_staged_row, 0),
    (6, ignore_other_monitors, 0),
    (7, report_no_change_regardless, 0),
    (8, write_nothing_to_disk, 0),
]


@pytest.mark.parametrize(("rule", "breaking", "seed"), BREAKS, ids=[each[1].__name__ for each in BREAKS])
def test_the_simulation_notices(monkeypatch, rule, breaking, seed):
    assert not play(seed).violations
    breaking(monkeypatch)
    assert rule in [violation.rule for violation in play(seed).violations]
