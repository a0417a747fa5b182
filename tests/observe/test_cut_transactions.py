"""Which sessions count as cut off by a time limit. tests/commands/test_outcomes.py has such clients on a real proxy."""

import math
from collections import Counter

import pytest

from proxydeck.model.client_counts import AUTOCOMMIT_SETS, BEGINS, OPEN_TRANSACTIONS, RESET, read_cut_transactions
from proxydeck.model.sessions import Flag
from proxydeck.observe.cut_transactions import CutTransactions
from proxydeck.observe.observer import Observer
from tests.lab import Clock, simulate
from tests.lab.config import load_and_save, set_variables
from tests.observe.test_service import table

HOLDER = ("SessionID", "user", "hostgroup", "l_srv_port", "command", "time_ms", "status_flags")
CUT, UNKNOWN = "batch", ""


async def watched(life, looks, limit=5, kind="time", idle=False, flags=0, each_second=None, at_end=None):
    """One session after another keeps a connection for `life` seconds. Returns who is named after each second."""
    sim = simulate(clock=Clock())
    sim.sql(*set_variables({f"mysql-max_transaction_{kind}": limit * 1000}), *load_and_save(["MYSQL VARIABLES"]))
    proxy, cuts = (await Observer(sim, sim.clock).read()).proxy, CutTransactions(sim.clock)
    counters, named = Counter({OPEN_TRANSACTIONS: 1}), []
    for second in range(looks):
        session, age = divmod(second, life)
        counters.update(each_second or {})
        if second and not age:
            counters.update({RESET: 1, AUTOCOMMIT_SETS: 1} if at_end is None else at_end)
        holders = table(HOLDER, [(session, "batch", 100, 4000, "Sleep", 1000 * age * idle, flags)])
        found = cuts.update(proxy, dict(counters), holders, table(["ids"], [[f"900,{session}"]]))
        named.append(next((each.user for each in read_cut_transactions(found)), None))
        sim.clock.advance(1)
    return named


@pytest.mark.parametrize("limit", [2, 5, 60])
async def test_the_second_cut_names_the_user_for_as_long_as_it_goes_on(limit):
    life = limit + 1
    named = await watched(life, 8 * life, limit)
    assert CUT not in named[: 2 * life] and set(named[2 * life :]) == {CUT}


async def test_an_idle_limit_takes_the_idle_time_or_missing_commits():
    assert (await watched(6, 30, kind="idle_time", idle=True))[-1] == CUT
    assert CUT not in await watched(6, 30, kind="idle_time")
    assert (await watched(6, 30, kind="idle_time", at_end={RESET: 1, BEGINS: 1}))[-1] == CUT


@pytest.mark.parametrize(
    "client",
    [{"life": 6, "at_end": {}}, {"life": 3}, {"life": 20}, {"life": 6, "flags": Flag.GET_LOCK.value}],
    ids=["commits and leaves", "leaves early", "outlives the limit", "keeps a lock"],
)
async def test_other_sessions_that_end_are_not_cut_off(client):
    named = await watched(looks=90, **client)
    assert CUT not in named and named[-1] is None


async def test_sessions_that_may_only_keep_an_insert_id_until_they_leave_are_not_named():
    assert (await watched(6, 40, at_end={RESET: 1}))[-1] == UNKNOWN


async def test_a_pinned_session_counts_if_its_transactions_go_missing():
    assert (await watched(6, 30, flags=Flag.GET_LOCK.value, at_end={RESET: 1, BEGINS: 1}))[-1] == CUT


async def test_among_many_other_resets_it_takes_the_missing_commits_to_decide():
    assert (await watched(6, 40, each_second={RESET: 10}))[-1] == UNKNOWN
    assert (await watched(6, 40, each_second={RESET: 10}, at_end={BEGINS: 1}))[-1] == CUT


async def test_a_console_reads_more_often_than_a_low_limit_while_connections_are_reset():
    sim = simulate(clock=Clock())
    sim.sql(*set_variables({"mysql-max_transaction_time": 1500}), *load_and_save(["MYSQL VARIABLES"]))
    proxy, cuts, gaps = (await Observer(sim, sim.clock).read()).proxy, CutTransactions(sim.clock), []
    for resets in (0, 1, 1):
        cuts.update(proxy, {RESET: resets}, None, None)
        gaps.append(cuts.longest_gap)
        sim.clock.advance(10)
    assert gaps == [math.inf, pytest.approx(0.6), math.inf]


async def test_a_watch_that_is_shorter_than_the_limit_does_not_say_that_all_is_well():
    assert (await watched(61, 3, limit=60, each_second={RESET: 1}))[-1] == UNKNOWN
    assert (await watched(61, 3, limit=60))[-1] is None
