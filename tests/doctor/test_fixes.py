"""`Fix` through the executor, on the sandbox. test_live.py does the same on ProxySQL."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxydeck.actions.execution.executor import Executor
from proxydeck.actions.planning.plan import Context, Options
from proxydeck.actions.records.journal import Journal
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.actions.verbs.undo import Undo
from proxydeck.doctor.fix import REPAIRS, Fix, untie
from proxydeck.errors import InputError, Refused
from proxydeck.model.address import Address
from proxydeck.model.cluster import Cluster
from proxydeck.model.config import MAX_WEIGHT, Definition, Server, by_rank
from tests.doctor.test_checks import CASES, alarms, found
from tests.doctor.world import World
from tests.virtual_time import VirtualTime


@pytest.fixture
async def clock(monkeypatch):
    return VirtualTime(monkeypatch)


async def apply(world, intent, **options):
    executor = Executor(world.sim, Journal(), clock=world.clock)
    outcome = await executor.apply(await executor.propose(intent, Options(**options)), lambda line: None)
    assert outcome.exit == 0, outcome.message
    return outcome


async def plan(world, intent, **options):
    return intent.plan(Context(await world.snapshot(), Options(**options)))


@pytest.mark.parametrize("code", REPAIRS)
async def test_a_fix_removes_its_finding_and_adds_no_warning(code, clock):
    world = next(case for case in CASES if case.code == code).world(clock=clock)
    before = {code for code, _ in await alarms(world)}
    assert (await apply(world, Fix(code), save=True)).changed
    world.check()
    assert await found(world, code) == []
    assert {code for code, _ in await alarms(world)} <= before
    assert not (await apply(world, Fix(code))).changed


async def test_a_fix_is_journalled_and_can_be_undone(clock):
    world = World(clock, weights=(1, 1, 1))
    await apply(world, Fix("weight-tie"))
    assert world.sim.writers() == ["db3:3306"]
    assert world.sim.sql("SELECT weight FROM mysql_servers ORDER BY hostname") == [("100",), ("101",), ("102",)]
    await apply(world, Undo())
    assert world.sim.sql("SELECT DISTINCT weight FROM mysql_servers") == [("1",)]


@pytest.mark.parametrize("reader_mode", [1, 2])
async def test_a_drain_is_no_warning(reader_mode, clock):
    world = World(clock, reader_mode=reader_mode)
    await apply(world, Drain("db1"), save=True)
    assert await alarms(world) == []
    assert [str(finding.node) for finding in await found(world, "node-drained")] == ["db1:3306"]


async def test_a_reader_weight_is_no_warning_even_once_the_writer_has_moved(clock):
    world = World(clock, reader_mode=1)
    for intent, state in ((Reweight("db1", 100, reads=True), "is in force"), (Promote("db2"), "is not in force")):
        await apply(world, intent, save=True)
        assert await alarms(world) == []
        assert state in (await found(world, "reader-weight"))[0].message


async def test_unloaded_edits_are_neither_saved_nor_shipped():
    world = World(weights=(5, 5, 5))
    world.define("max_transactions_behind = 7", save=False)
    world.sim.sql("UPDATE mysql_servers SET max_connections = 3")
    with pytest.raises(InputError, match=r"no fix that is safe to plan.*proxydeck diff"):
        await plan(world, Fix("unsaved"))
    assert "unloaded-edits" in [guard.name for guard in (await plan(world, Fix("weight-tie"))).guards]


async def test_a_rule_is_added_only_right_before_the_one_at_fault():
    world = World()
    world.load("UPDATE mysql_query_rules SET match_digest = '^DROP', error_msg = 'no' WHERE rule_id = 1")
    with pytest.raises(InputError, match="Put a rule for"):
        await plan(world, Fix("locking-reads-on-readers"))


async def test_several_clusters_are_fixed_one_at_a_time(clock):
    world = World(clock, clusters=2, weights=(5, 5, 5))
    with pytest.raises(InputError, match="--cluster one of: 100, 200"):
        await plan(world, Fix("weight-tie"))
    await apply(world, Fix("weight-tie"), cluster="200")
    assert [finding.cluster for finding in await found(world, "weight-tie")] == [100]


async def test_what_was_not_examined_is_not_called_fixed():
    world = World()
    world.sim.node_login = False
    with pytest.raises(Refused, match="--node-user"):
        await plan(world, Fix("pool-above-node-limit"))


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from([0, 1, 2, 99, 100, 101, MAX_WEIGHT - 1, MAX_WEIGHT]), min_size=1, max_size=6))
def test_untying_keeps_the_order_and_the_drains(weights):
    before = [Server(100, Address(f"db{number}", 3306), weight=weight) for number, weight in enumerate(weights)]
    nodes = untie(Cluster(Definition(100, 102, 101, 9101), ()), {row.address: [row] for row in before})
    after = [nodes[row.address][0] for row in before]
    assert [row.address for row in by_rank(after)] == [row.address for row in by_rank(before)]
    assert [row.weight == 0 for row in after] == [weight == 0 for weight in weights]
    serving = [row.weight for row in after if row.weight]
    assert len(set(serving)) == len(serving) and max(serving, default=0) <= MAX_WEIGHT


async def test_the_pools_of_replication_hostgroups_are_fitted_to_their_nodes(clock):
    world = next(case for case in CASES if case.arrange.__name__ == "a_primary_that_also_reads").world(clock=clock)
    await apply(world, Fix("pool-above-node-limit"))
    assert await found(world, "pool-above-node-limit") == []
