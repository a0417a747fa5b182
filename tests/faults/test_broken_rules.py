"""Each of the eight rules of execution is broken on purpose, and the simulation must notice."""

from dataclasses import replace

import pytest

from proxydeck.actions.execution import lasting
from proxydeck.actions.execution.conclusion import Conclusion
from proxydeck.actions.records import proxy_journal
from proxydeck.actions.records.claim import Lease
from proxydeck.actions.switch.fence import Fence
from proxydeck.actions.switch.proxy_pause import ProxyPause
from proxydeck.actions.switch.verify import WriterTrial
from tests.faults.scenario import play


async def nothing(*_, **__):
    pass


def write_without_the_claim(patch):
    async def renewed(*_):
        return True

    patch.setattr(Lease, "is_ours", "1")
    patch.setattr(Lease, "renew", renewed)


def leave_a_pause_that_was_given_up(patch):
    patch.setattr(ProxyPause, "end", nothing)


def release_without_waiting(patch):
    patch.setattr(Fence, "_until_idle", nothing)


def keep_a_writer_that_refuses_clients(patch):
    patch.setattr(WriterTrial, "look", nothing)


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
    (1, write_without_the_claim, 21),
    (2, leave_a_pause_that_was_given_up, 108),
    (3, release_without_waiting, 183),
    (4, keep_a_writer_that_refuses_clients, 451),
    (5, record_no_staged_row, 59),
    (6, ignore_other_monitors, 3),
    (7, report_no_change_regardless, 4),
    (8, write_nothing_to_disk, 3),
]


@pytest.mark.parametrize(("rule", "breaking", "seed"), BREAKS, ids=[each[1].__name__ for each in BREAKS])
def test_the_simulation_notices(monkeypatch, rule, breaking, seed):
    assert not play(seed).violations
    breaking(monkeypatch)
    assert rule in [violation.rule for violation in play(seed).violations]
