"""A dry run's `would_change` must be what `changed` then turns out to be."""

import json
import os

import pytest

from proxydeck.actions.planning.plan import Options
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.commands.support.output import Format
from proxydeck.commands.support.plans import print_result
from proxydeck.doctor.fix import Fix
from tests.actions.staged_faults import die_in_the_pause, end_later
from tests.actions.test_interruptions import FURTHER_VERBS, VERBS
from tests.lab import READER

# A rule that has been moved cannot be named by its old id again. To keep within its time, CI takes only a few verbs.
TRIED = [verb for verb in VERBS | FURTHER_VERBS if verb != "rule-move"]
TRIED = ["promote", "save", "set-node", "undo", "apply"] if os.environ.get("CI") else TRIED


@pytest.fixture
def changes(desk, capsys):
    """Does a dry run and then the action, and gives the answer on which both must agree."""

    def document(proposal, outcome):
        capsys.readouterr()
        print_result(proposal.plan, proposal.options, outcome, Format.JSON)
        return json.loads(capsys.readouterr().out)

    async def both(intent, **options):
        executor = desk.executor()
        proposal = await executor.propose(intent, Options(**options))
        dry, real = document(proposal, None), document(proposal, await executor.apply(proposal, print))
        assert (dry["changed"], dry["would_change"], real["would_change"]) == (False, real["changed"], None)
        return dry["would_change"]

    return both


@pytest.mark.parametrize("verb", TRIED)
async def test_every_verb_and_its_repetition(desk, changes, verb):
    intent, first = (VERBS | FURTHER_VERBS)[verb]
    if first:
        await first(desk)
    assert await changes(intent)
    # A second `undo` undoes the first.
    assert await changes(intent) is (verb == "undo")


async def test_a_refusal_changes_nothing(desk, changes):
    desk.read_only = True
    assert not await changes(Promote("db2"))


async def test_waiting_for_clients_changes_nothing_but_ending_them_does(desk, changes):
    await desk.do(Drain("db3"))
    end_later(desk, 2, desk.sim.pin(desk.sim.nodes[2], hostgroup=READER))
    assert (await desk.plan(Drain("db3"))).steps and not await changes(Drain("db3"))
    desk.sim.pin(desk.sim.nodes[2], hostgroup=READER)
    assert await changes(Drain("db3"), kill_after=0)


@pytest.mark.parametrize("load", [1, 2])
async def test_recover(desk, changes, load):
    await die_in_the_pause(desk, load)
    assert [await changes(Recover()) for _ in range(2)] == [True, False]


async def test_a_fix(desk, changes):
    desk.sim.sql("UPDATE mysql_servers SET weight = 1000", "LOAD MYSQL SERVERS TO RUNTIME")
    await desk.settle()
    assert [await changes(Fix("weight-tie")) for _ in range(2)] == [True, False]
