"""Every output shows the same verdict, whatever the order of the proxies."""

import itertools
import json
import random
from contextlib import closing
from dataclasses import replace

import pytest

from proxydeck.actions.planning.afterwards import state_after
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.reject import Reject
from proxydeck.actions.verbs.remove import Remove
from proxydeck.actions.verbs.set import Set
from proxydeck.health.assessment import Assessment
from proxydeck.model.condition import Condition
from proxydeck.recording.recorder import Recorder
from proxydeck.topology import interpret
from proxydeck.tui.widgets.header import worst_of
from proxydeck.watch.alerts import OUTAGE, standings
from tests.actions.conftest import desk, desk_at  # noqa: F401
from tests.doctor.test_checks import CASES
from tests.doctor.world import World
from tests.recording.helpers import invoke
from tests.tui.conftest import console  # noqa: F401
from tests.watch.test_monitoring import parsed, value

NO_CONNECTIONS = "UPDATE mysql_servers SET max_connections = 0"
EMPTY = "DELETE FROM mysql_galera_hostgroups", "DELETE FROM mysql_servers"
STRAY_RULE = "INSERT INTO mysql_query_rules (rule_id, active, destination_hostgroup) VALUES (9, 1, 77)"
# Each of these is loaded on one proxy.
EDITS = [
    (NO_CONNECTIONS,),
    EMPTY,
    (STRAY_RULE,),
    ("UPDATE mysql_servers SET weight = 0 WHERE hostname = 'db3'",),
    ("UPDATE mysql_servers SET weight = 5000 WHERE hostname = 'db2'",),
    ("UPDATE mysql_galera_hostgroups SET max_writers = 3",),
    ("UPDATE mysql_galera_hostgroups SET active = 0",),
    ("UPDATE mysql_users SET default_hostgroup = 9101",),
    ("INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (7, 'db3')",),
    ("SET mysql-monitor_enabled = 'false'",),
    ("DELETE FROM mysql_servers WHERE hostname = 'db3'",),
]
NODE_FAULTS = [{"wsrep_desync": "ON"}, {"wsrep_cluster_status": "non-Primary"}, {"wsrep_reject_queries": "ALL"}]


def damaged(seed):
    chance, world = random.Random(seed), World(proxies=2 + seed % 2)
    for edit in chance.sample(EDITS, chance.choice([0, 1, 1, 2])):
        world.load(*edit, on=chance.choice(world.sim.admins))
    for node in chance.sample(world.nodes, chance.choice([0, 0, 0, 1, 3])):
        world.kill(node) if chance.random() < 0.4 else world.set(node, **chance.choice(NODE_FAULTS))
    if chance.random() < 0.15:
        world.sim.pin(world.db2, proxy=1)
    return world


@pytest.fixture
def outputs(tmp_path, capsys):
    """What each output says of a frame: its level from 0 to 2, as Nagios counts, and the conditions that it names."""
    paths = (tmp_path / f"{number}.rec" for number in itertools.count())

    def ask(frame):
        with closing(Recorder(path := next(paths))) as recorder:
            recorder.add(frame)

        def run(command, form, *more):
            return invoke(command, "--from", path, "--format", form, *more), capsys.readouterr().out

        (check, document), (nagios, _) = run("status", "json", "--check"), run("status", "nagios")
        status, metrics = json.loads(document), run("status", "prometheus")[1]
        conditions = {each["writer_hostgroup"]: each["condition"] for each in status["clusters"]}
        assert bool(check) == bool(nagios) == bool(status["problems"]) == bool(value(metrics, "problems"))
        for name, labels, is_so in parsed(metrics):
            if name == "proxydeck_cluster_condition" and is_so:
                assert conditions[int(labels["hostgroup"])] == labels["condition"]

        assessment = Assessment(interpret(frame))
        if header := worst_of(assessment):
            assert nagios == (2 if header.condition.is_critical else header.condition is not Condition.HEALTHY)
        alerts = list(standings(assessment, {}))
        assert any(OUTAGE in each.troubles for each in alerts) == (nagios == 2)
        assert all(conditions[each.writer_hostgroup] == each.condition for each in alerts if each.cluster)

        is_critical, report = run("doctor", "json")
        assert nagios or not is_critical
        assert json.loads(report)["findings"] or not nagios
        if any(each.condition.is_critical for each in assessment.that_matter()) or any(p.error for p in frame.proxies):
            assert is_critical
        roles = [[(node["address"], node["role"]) for node in each["nodes"]] for each in status["clusters"]]
        return nagios, conditions, roles, sorted((each["address"], each["condition"]) for each in status["proxies"])

    return ask


@pytest.mark.parametrize("seed", range(40))
async def test_all_outputs_agree_in_any_order_of_the_proxies(outputs, seed):
    frame = (await damaged(seed).snapshot()).frame
    first, *others = (outputs(replace(frame, proxies=order)) for order in itertools.permutations(frame.proxies))
    assert others == [first] * len(others)


@pytest.mark.parametrize(
    ("options", "edit", "level", "condition"),
    [
        ({}, (NO_CONNECTIONS,), 2, "no_writer"),
        ({}, EMPTY, 2, "healthy"),
        ({}, ("UPDATE mysql_servers SET weight = 5000 WHERE hostname = 'db2'",), 2, "split"),
        ({"proxies": 1}, ("UPDATE mysql_galera_hostgroups SET max_writers = 3",), 2, "no_server"),
        ({}, ("SELECT 1",), 0, "healthy"),
    ],
    ids=["no connections", "empty", "other writer", "no reader left", "sound"],
)
async def test_a_fault_on_one_proxy_is_the_verdict(outputs, options, edit, level, condition):
    world = World(**{"proxies": 2, **options})
    world.load(*edit, on=world.sim.admins[0])
    assert outputs((await world.snapshot()).frame)[:2] == (level, {100: condition})


async def test_a_session_that_can_write_on_another_node_fails_the_check(outputs):
    world = World()
    world.sim.pin(world.db2)
    assert outputs((await world.snapshot()).frame)[:2] == (1, {100: "degraded"})


@pytest.mark.parametrize("case", [case for case in CASES if case.severity == "critical"], ids=str)
async def test_nothing_is_healthy_beside_a_critical_finding(case):
    # Only the doctor reads the digests, which that finding needs.
    assert bool((await case.world().assessment()).problems()) != (case.code == "last-insert-id")


async def test_silence_lifts_the_condition_of_a_route_but_not_of_an_outage():
    world = World()
    world.load(STRAY_RULE)
    silence = frozenset({"route-to-empty", "no-writer"})
    snapshot = await world.snapshot()
    assert Assessment(snapshot).problems() and not Assessment(snapshot, silence=silence).problems()
    world.load(NO_CONNECTIONS)
    assert Assessment(await world.snapshot(), silence=silence).problems()[0].condition is Condition.NO_WRITER


@pytest.mark.parametrize(("edit", "words"), [((NO_CONNECTIONS,), "NO WRITER"), (EMPTY, "NO SERVERS")])
@pytest.mark.parametrize("place", [0, 1])
async def test_the_console_shows_the_cluster_and_the_fault_of_either_proxy(console, edit, words, place):  # noqa: F811
    world = World(proxies=2)
    world.load(*edit, on=world.sim.admins[place])
    deck = await console(world.sim)
    for text in (words, f"proxy{place + 1}:6032", "db3"):
        await deck.sees(text)


@pytest.mark.parametrize(
    ("waiting", "intent", "condition"),
    [
        (None, Promote("db2"), Condition.HEALTHY),
        (None, Remove("db3"), Condition.HEALTHY),
        (None, Drain("db1"), Condition.DEGRADED),
        (None, Reject("db3"), Condition.DEGRADED),
        (None, Set("max_writers", "3"), Condition.NO_SERVER),
        (None, Set("mysql-monitor_enabled", "false"), Condition.UNMONITORED),
        (NO_CONNECTIONS, Load("servers"), Condition.NO_WRITER),
        (STRAY_RULE, Load("rules"), Condition.NO_SERVER),
    ],
    ids=str,
)
async def test_the_state_that_a_plan_would_leave_can_be_assessed(desk, waiting, intent, condition):  # noqa: F811
    def worst(snapshot):
        return next((problem.condition for problem in Assessment(snapshot).problems()), Condition.HEALTHY)

    desk.sim.sql(waiting or "SELECT 1")
    desk.sim.pin(desk.sim.nodes[0], flags=0, age=0)
    proposal = await desk.propose(intent)
    assert worst(state_after(proposal.context.snapshot, proposal.plan)) is condition
    await desk.act(intent, *(guard.name for guard in proposal.plan.guards), kill_after=0)
    await desk.settle()
    assert worst(await desk.snapshot()) is condition


async def test_a_node_that_one_proxy_lacks_is_shown_in_any_order(outputs):
    world = World(proxies=2)
    world.load(*EDITS[-1], on=world.sim.admins[0])
    frame = (await world.snapshot()).frame
    assert [len(outputs(replace(frame, proxies=frame.proxies[::way]))[2][0]) for way in (1, -1)] == [3, 3]
