"""Each guard, from both sides."""

import asyncio
from pathlib import Path

import pytest

from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import FINAL, GUARDS
from proxydeck.actions.verbs.drain import Drain
from proxydeck.actions.verbs.load import Load
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.reject import Reject
from proxydeck.actions.verbs.reweight import Reweight
from proxydeck.actions.verbs.undo import Undo
from proxydeck.errors import Refused

LOAD = "LOAD MYSQL SERVERS TO RUNTIME"


def node(index, **values):
    return lambda sim: sim.nodes[index].set(**values)


def sql(*statements):
    return lambda sim: sim.sql(*statements)


def both(*steps):
    return lambda sim: [step(sim) for step in steps]


def weight(host, value, load=True):
    return sql(f"UPDATE mysql_servers SET weight={value} WHERE hostname='{host}'", *[LOAD] * load)


def script(arguments, active=1):
    job = f"(1, {active}, 3000, '/usr/bin/proxysql_galera_checker', '{arguments}')"
    return sql(
        f"INSERT INTO scheduler (id, active, interval_ms, filename, arg1) VALUES {job}", "LOAD SCHEDULER TO RUNTIME"
    )


def variable(name, value):
    return sql(f"SET {name}='{value}'", f"LOAD {name.partition('-')[0].upper()} VARIABLES TO RUNTIME")


def rule(hostgroup):
    columns = "rule_id, active, match_digest, destination_hostgroup"
    return sql(f"INSERT INTO mysql_query_rules ({columns}) VALUES (99, 1, '^SHOW', {hostgroup})")


def nothing(sim):
    pass


REJECTING = {"wsrep_reject_queries": "ALL"}
NO_RULES = sql("DELETE FROM mysql_query_rules", "LOAD MYSQL QUERY RULES TO RUNTIME")
READING_USER = sql("UPDATE mysql_users SET default_hostgroup=101", "LOAD MYSQL USERS TO RUNTIME")
ALSO_IN_5 = sql("INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (5, 'db3')", LOAD)
INACTIVE = sql("UPDATE mysql_galera_hostgroups SET active=0", LOAD)

# The guard, the action, what makes it object, and something close to that which must not.
CASES = [
    (
        "last-writer",
        Drain("db1"),
        both(node(1, **REJECTING), node(2, **REJECTING)),
        both(NO_RULES, node(1, **REJECTING)),
    ),
    ("last-writer", Drain("db1"), both(weight("db2", 0), weight("db3", 0)), both(NO_RULES, weight("db2", 0))),
    ("last-writer", Reject("db1"), both(node(1, wsrep_desync="ON"), node(2, read_only="ON")), node(2, read_only="ON")),
    ("last-reader", Drain("db2"), weight("db3", 0), both(NO_RULES, weight("db3", 0))),
    ("last-reader", Reject("db2"), both(NO_RULES, READING_USER, node(2, **REJECTING)), both(NO_RULES, READING_USER)),
    ("other-hostgroups", Reject("db3"), both(ALSO_IN_5, rule(5), sql("LOAD MYSQL QUERY RULES TO RUNTIME")), ALSO_IN_5),
    ("unloaded-edits", Drain("db1"), weight("db1", 0, load=False), weight("db1", 0)),
    ("empty-hostgroup", Load("rules"), rule(55), rule(101)),
    ("target-unhealthy", Promote("db2"), node(1, wsrep_cluster_status="non-Primary"), node(2, wsrep_local_state=1)),
    ("target-unhealthy", Promote("db2"), node(1, wsrep_local_state=2), node(2, wsrep_local_state=2)),
    ("target-unhealthy", Promote("db2"), lambda sim: sim.nodes[1].kill(), lambda sim: sim.nodes[2].kill()),
    ("target-unhealthy", Drain("db1"), node(1, wsrep_local_state=2), node(2, wsrep_local_state=2)),
    ("target-read-only", Promote("db2"), node(1, read_only="ON"), node(2, read_only="ON")),
    ("target-drained", Promote("db2"), weight("db2", 0), weight("db2", 1)),
    ("target-foreign", Promote("db2"), node(1, wsrep_cluster_state_uuid="x"), node(2, wsrep_cluster_state_uuid="x")),
    ("stale-checks", Promote("db2"), variable("mysql-monitor_enabled", "false"), lambda sim: sim.nodes[2].kill()),
    ("unloaded-edits", Promote("db2"), weight("db3", 5, load=False), weight("db3", 5)),
    (
        "unloaded-edits",
        Promote("db2"),
        sql("INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (7, 'x')"),
        rule(7),
    ),
    (
        "unloaded-edits",
        Promote("db2"),
        sql("UPDATE mysql_galera_hostgroups SET max_transactions_behind=77"),
        sql("SAVE MYSQL SERVERS FROM RUNTIME"),
    ),
    ("inactive-definition", Promote("db2"), INACTIVE, nothing),
    ("inactive-definition", Drain("db2"), INACTIVE, nothing),
    ("scheduler-managed", Promote("db2"), script("--write-hg=100 --read-hg=101"), script("--write-hg=10 --read-hg=11")),
    ("scheduler-managed", Promote("db2"), script("--config-file=x"), script("--config-file=x", active=0)),
    ("read-only", Promote("db2"), variable("admin-read_only", "true"), nothing),
    ("expect-writer", Promote("db2", "db1"), weight("db3", 5000), nothing),
    ("expect-writer", Promote("db2", "db1"), weight("db3", 5000), weight("db2", 5000)),
    ("reader-weight", Reweight("db1", 5, reads=True), nothing, node(0, read_only="ON")),
]


@pytest.mark.parametrize(("guard", "intent", "trouble", "harmless"), CASES, ids=[case[0] for case in CASES])
async def test_guard(desk_at, guard, intent, trouble, harmless):
    troubled, sound = desk_at(), desk_at()
    trouble(troubled.sim)
    harmless(sound.sim)
    await troubled.settle()
    assert guard in await troubled.guards(intent)
    outcome = await troubled.act(intent)
    assert (outcome.exit, outcome.changed, troubled.sim.changes) == (3, False, [])
    assert await sound.guards(intent) == set()
    await sound.do(intent)


async def test_an_override_waives_only_the_guard_that_it_names(desk):
    both(weight("db3", 0), script("--write-hg=100"))(desk.sim)
    await desk.settle()
    assert (await desk.act(Drain("db2"), "last-reader")).exit == 3
    await desk.do(Drain("db2"), "last-reader", "scheduler-managed")
    assert desk.weights()["db2"] == 0


async def test_a_node_that_another_cluster_depends_on(desk):
    desk.sim.sql(
        "INSERT INTO mysql_servers (hostgroup_id, hostname) VALUES (200, 'db3')",
        "INSERT INTO mysql_galera_hostgroups VALUES (200, 202, 201, 9201, 1, 1, 0, 0, '')",
        LOAD,
    )
    await desk.settle()
    assert await desk.guards(Reject("db3"), cluster="100") == {"last-writer"}
    assert await desk.guards(Drain("db3"), cluster="100") == {"last-writer"}
    assert any("hostgroup 200" in note for note in (await desk.plan(Drain("db3", hostgroup=100))).notes)


async def test_save_does_not_slip_somebodys_edits_onto_disk(desk):
    weight("db3", 5, load=False)(desk.sim)
    assert (await desk.guards(Promote("db1"), save=True), await desk.guards(Promote("db1"))) == (
        {"unloaded-edits"},
        set(),
    )


async def test_read_only_cannot_be_overridden(desk):
    desk.read_only = True
    assert (await desk.act(Promote("db2"), *GUARDS)).exit == 3
    assert desk.sim.changes == []
    assert {"read-only", "state-changed", "claimed"} <= FINAL


async def test_the_stats_user_cannot_act(desk):
    desk.sim.stats_user = True
    with pytest.raises(Refused, match="admin login"):
        await desk.plan(Promote("db2"))


@pytest.mark.parametrize(
    ("meanwhile", "refused"),
    [
        (weight("db3", 5000), True),
        (weight("db3", 5, load=False), True),
        (node(1, wsrep_desync="ON"), True),
        (node(0, **REJECTING), True),
        (rule(101), False),
    ],
)
@pytest.mark.parametrize("while_waiting_for_a_check", [False, True])
async def test_state_changed_since_the_plan_was_shown(desk, meanwhile, refused, while_waiting_for_a_check):
    executor = desk.executor()
    # Just before a check, so that the action has to wait for it to pass.
    await asyncio.sleep(desk.sim.admin.monitor.due - desk.clock() - 0.5)
    proposal = await desk.propose(Promote("db2"))
    if while_waiting_for_a_check:
        asyncio.get_running_loop().call_later(0.2, meanwhile, desk.sim)
    else:
        meanwhile(desk.sim)
    outcome = await executor.apply(proposal, desk.said.append)
    if refused:
        assert (outcome.exit, [guard.name for guard in outcome.guards]) == (3, ["state-changed"])
        assert not any("mysql_servers" in sql or sql == LOAD for sql in desk.sim.changes)
    else:
        assert outcome.status is Status.DONE


async def test_changed_since(desk):
    await desk.do(Reweight("db3", 500))
    assert await desk.guards(Undo()) == set()
    weight("db3", 600)(desk.sim)
    await desk.settle()
    assert await desk.guards(Undo()) == {"changed-since"}


async def test_a_link_too_slow_for_the_check_interval(desk_at):
    for interval_ms, names in ((500, ["no-quiet-moment"]), (5000, [])):
        desk = desk_at(interval_ms=interval_ms)
        desk.sim.before.append(lambda _: asyncio.sleep(0.2))
        assert [guard.name for guard in (await desk.act(Promote("db2"))).guards] == names
        assert desk.sim.writers() == ["db1:3306" if names else "db2:3306"]


def test_every_guard_is_in_the_manual():
    pages = "actions.md", "runbooks.md", "replication.md"
    manual = "".join((Path(__file__).parents[2] / "docs" / page).read_text() for page in pages)
    assert [name for name in GUARDS if f"| `{name}` |" not in manual] == []
