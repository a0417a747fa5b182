"""`bootstrap`, `kill --node` and `rule`, on the sandbox. tests/commands/test_on_call.py has them on real servers."""

from dataclasses import replace

import pytest

from proxydeck.actions.planning import stalled_writer
from proxydeck.actions.planning.journal_entry import Status
from proxydeck.actions.planning.plan import Options
from proxydeck.actions.verbs.bootstrap import Bootstrap
from proxydeck.actions.verbs.kill import KillOnNode
from proxydeck.actions.verbs.promote import Promote
from proxydeck.actions.verbs.recover import Recover
from proxydeck.actions.verbs.rule import DigestRule, parse_value
from proxydeck.actions.verbs.undo import Undo
from proxydeck.clients.query_counts import parse_digest
from proxydeck.errors import InputError, Refused
from proxydeck.model.tables import catalog
from tests.actions.staged_faults import Killed, die
from tests.doctor.cases_health import NON_PRIMARY
from tests.doctor.world import table_of

SESSION_COLUMNS = "id", "user", "cli_host", "cli_port", "command", "time_ms", "info", "transaction_ms"


async def without_quorum(desk, *positions):
    """None stands for a node that is down."""
    for node, position in zip(desk.sim.nodes, positions, strict=True):
        node.kill() if position is None else node.set(**NON_PRIMARY, wsrep_last_committed=position)
    await desk.settle()


async def test_only_the_furthest_node_is_bootstrapped_and_unseen_ones_need_an_override(desk):
    await without_quorum(desk, None, 1004, 1001)
    assert await desk.guards(Bootstrap("db2")) == {"unseen-nodes"}
    assert (await desk.act(Bootstrap("db3"), "unseen-nodes", "node-behind")).exit == 3
    assert desk.sim.changes == []
    outcome = await desk.do(Bootstrap("db2"), "unseen-nodes")
    assert list(map(str, outcome.writers)) == ["db2:3306"]
    assert (await desk.do(Bootstrap("db2"))).status is Status.UNCHANGED


@pytest.mark.parametrize("answers_us", [True, False])
async def test_no_override_bootstraps_beside_a_primary_component(desk, answers_us):
    db1, db2, db3 = desk.sim.nodes
    db2.kill()
    db3.set(**NON_PRIMARY)
    db1.error = None if answers_us else "Cannot connect to db1:3306: no route to host."
    await desk.settle()
    outcome = await desk.act(Bootstrap("db3"), "has-quorum", "unseen-nodes")
    assert "Refused by has-quorum" in outcome.message and desk.sim.changes == []


async def test_quorum_that_returns_while_the_plan_is_read_stops_the_bootstrap(desk):
    await without_quorum(desk, 1000, 1000, 1000)
    executor = desk.executor()
    proposal = await executor.propose(Bootstrap("db3"), Options())
    assert proposal.plan.guards == ()
    desk.sim.nodes[0].set(wsrep_cluster_status="Primary", wsrep_local_state=4)
    assert (await executor.apply(proposal, print)).status is Status.REFUSED
    assert not any("pc.bootstrap" in sql for sql in desk.sim.changes)


async def test_nodes_of_another_cluster_cannot_be_compared(desk):
    await without_quorum(desk, 1000, 1000, 1000)
    desk.sim.nodes[2].set(wsrep_cluster_state_uuid="other", wsrep_last_committed=5000)
    assert await desk.guards(Bootstrap("db3")) == {"target-foreign"}


async def test_with_every_node_down_bootstrap_says_what_to_run(desk):
    await without_quorum(desk, None, None, None)
    with pytest.raises(Refused, match=r"last seen with quorum.*galera_new_cluster"):
        await desk.plan(Bootstrap("db1"))


def list_sessions(desk, *rows):
    desk.sim.nodes[0].sessions.tables[catalog.NODE_SESSIONS] = table_of(SESSION_COLUMNS, rows)


@pytest.mark.parametrize(("user", "command"), [("system user", "Sleep"), ("repl", "Binlog Dump GTID"), ("x", "Daemon")])
@pytest.mark.parametrize("only_query", [False, True])
async def test_a_replication_thread_is_never_ended(desk, user, command, only_query):
    list_sessions(desk, (2, user, "", 0, command, 0, None, None))
    outcome = await desk.act(KillOnNode("db1", 2, only_query), "system-thread")
    assert "Refused by system-thread" in outcome.message and desk.sim.changes == []


async def test_a_session_is_ended_once(desk):
    list_sessions(desk, (7, "backup", "10.0.0.9", 4000, "Sleep", 9000, None, 9000))
    with pytest.raises(InputError, match="is idle"):
        await desk.plan(KillOnNode("db1", 7, only_query=True))
    with pytest.raises(Refused, match=r"is from 10\.0\.0\.9:4000"):
        await desk.plan(KillOnNode("db1", 7, client="10.0.0.9:4001"))
    await desk.do(KillOnNode("db1", 7, client="10.0.0.9:4000"))
    assert (await desk.do(KillOnNode("db1", 7))).status is Status.UNCHANGED
    assert desk.sim.planned_changes == ["KILL CONNECTION 7"]


@pytest.mark.parametrize("only_query", [False, True])
async def test_a_pooled_session_that_has_gone_on_to_another_client_is_left_alone(desk, only_query):
    list_sessions(desk, (7, "app", "proxy1", 4000, "Query", 9000, "UPDATE a", 9000))
    executor = desk.executor()
    proposal = await executor.propose(KillOnNode("db1", 7, only_query), Options())
    list_sessions(desk, (7, "app", "proxy1", 4000, "Query", 0, "UPDATE a", 0))
    outcome = await executor.apply(proposal, print)
    assert outcome.status is Status.REFUSED and "may serve another client" in outcome.message
    assert desk.sim.planned_changes == []


@pytest.mark.parametrize(("waited_ms", "is_refused"), [(20, False), (3000, True)])
async def test_an_idle_session_is_blamed_for_a_table_lock_only_once_a_write_has_waited(desk, waited_ms, is_refused):
    idle = 7, "dba", "10.0.0.9", 4000, "Sleep", 600_000, None, None, ""
    writing = 8, "app", "proxy1", 4001, "Query", waited_ms, "UPDATE t SET a = 1", None, "table"
    sessions = table_of((*SESSION_COLUMNS, "waits_for"), [idle, writing])
    snapshot = (await desk.executor().propose(Promote("db2"), Options())).context.snapshot
    writer, *others = snapshot.frame.nodes
    nodes = replace(writer, tables={**writer.tables, catalog.NODE_SESSIONS: sessions}), *others
    snapshot = replace(snapshot, frame=replace(snapshot.frame, nodes=nodes))
    awaited = {snapshot.proxy.address: {(100, writer.address)}}
    assert bool(stalled_writer.objection(snapshot, awaited, ends_sessions=False)) is is_refused


def digest_of(desk, statement):
    desk.sim.client().sql(statement)
    return desk.sim.sql(f"SELECT digest FROM {catalog.DIGESTS} WHERE digest_text LIKE '{statement[:6]}%'")[0][0]


def own_rules(desk):
    sql = "SELECT cache_ttl, timeout, apply FROM runtime_mysql_query_rules WHERE comment LIKE 'proxydeck: digest%'"
    return [admin.sql(sql) for admin in desk.sim.admins]


async def test_a_digest_has_one_rule_on_every_proxy_and_undo_takes_each_effect_back(desk_at):
    desk = desk_at(proxies=2)
    cache = DigestRule("cache", digest_of(desk, "SELECT a FROM t"), 5000)
    await desk.do(cache)
    assert (await desk.do(cache)).status is Status.UNCHANGED
    await desk.do(replace(cache, effect="limit", value=900))
    assert own_rules(desk) == [[("5000", "900", "0")]] * 2
    first, second = desk.journal.entries()
    await desk.do(Undo(second.id))
    assert own_rules(desk) == [[("5000", None, "0")]] * 2
    await desk.do(Undo(first.id))
    assert own_rules(desk) == [[], []]


async def test_a_rule_may_not_make_a_second_writer_or_reach_other_data(desk_at):
    desk = desk_at(clusters=2)
    write, read = digest_of(desk, "UPDATE t SET a = 1"), digest_of(desk, "SELECT a FROM t")
    assert await desk.guards(DigestRule("reroute", write, 101)) == {"wrong-hostgroup"}
    assert await desk.guards(DigestRule("reroute", read, 201)) == {"wrong-hostgroup"}
    assert "empty-hostgroup" in await desk.guards(DigestRule("reroute", read, 77))
    assert await desk.guards(DigestRule("reroute", read, 100)) == set()
    with pytest.raises(InputError, match="Only a SELECT"):
        await desk.plan(DigestRule("cache", write, 1000))
    with pytest.raises(InputError, match="has not run this statement"):
        await desk.plan(DigestRule("block", read, user="nobody"))
    with pytest.raises(InputError, match="No proxy has counted"):
        await desk.plan(DigestRule("block", parse_digest("1f")))


@pytest.mark.parametrize(
    ("effect", "value"),
    [
        ("drop", None),
        ("block", "5"),
        ("reroute", None),
        ("reroute", "-1"),
        ("cache", "nan"),
        ("limit", "0"),
        ("delay", "1e9"),
    ],
)
def test_a_bad_effect_or_value_is_refused(effect, value):
    with pytest.raises(InputError):
        parse_value(effect, value)


async def test_the_plan_of_a_bootstrap_says_what_would_be_lost_and_that_reads_will_fail(desk):
    await without_quorum(desk, None, None, 1001)
    plan = await desk.plan(Bootstrap("db3", ((desk.sim.nodes[1].address, 1002),)))
    assert "SOME WOULD BE LOST: db2 had 1002" in plan.guards[0].message
    assert "Reads in hostgroup 101 fail" in plan.notes[-1]


async def test_commit_gets_no_rule(desk):
    with pytest.raises(InputError, match="begins or ends transactions"):
        await desk.plan(DigestRule("block", digest_of(desk, "COMMIT")))


@pytest.mark.parametrize("verb", ["KILL", "SET GLOBAL", "LOAD"])
async def test_after_a_sigkill_recover_cleans_up_and_sends_the_node_nothing(desk, verb):
    list_sessions(desk, (7, "backup", "10.0.0.9", 4000, "Sleep", 9000, None, 9000))
    rule = DigestRule("cache", digest_of(desk, "SELECT a FROM t"), 5000)
    if verb == "SET GLOBAL":
        await without_quorum(desk, 1000, 1000, 1000)

    def die_at_it(statement):
        if statement.sql.startswith(verb):
            desk.sim.before.append(lambda _: die())
            die()

    desk.sim.before.append(die_at_it)
    with pytest.raises(Killed):
        await desk.act({"KILL": KillOnNode("db1", 7), "SET GLOBAL": Bootstrap("db1"), "LOAD": rule}[verb])
    desk.sim.before.clear()
    await desk.settle()
    await desk.do(Recover())
    assert desk.journal.unfinished(desk.sim.proxies) == [] and own_rules(desk) == [[]]
    assert not any(sql.startswith(("KILL", "SET GLOBAL")) for sql in desk.sim.changes)


async def test_a_node_with_mariadbs_provider_plugin_is_bootstrapped_by_its_variable(desk):
    await without_quorum(desk, 1000, 1000, 1000)
    desk.sim.nodes[0].set(wsrep_provider_pc_bootstrap="OFF")
    statements = [[each.sql for each in (await desk.plan(Bootstrap(node))).statements] for node in ("db1", "db2")]
    assert statements == [
        ["SET GLOBAL wsrep_provider_pc_bootstrap=ON"],
        ["SET GLOBAL wsrep_provider_options='pc.bootstrap=YES'"],
    ]


async def test_members_that_proxysql_does_not_know_may_be_primary(desk):
    await without_quorum(desk, 1000, 1000, 1000)
    desk.sim.nodes[0].set(wsrep_cluster_address="gcomm://db1,db2,db3,far1,far2")
    [guard] = (await desk.plan(Bootstrap("db1"))).guards
    assert guard.name == "unseen-nodes" and "far2" in guard.message


async def test_a_limit_that_a_later_rule_would_overrule_is_refused(desk):
    digest = digest_of(desk, "SELECT a FROM t")
    later = "INSERT INTO mysql_query_rules (rule_id, active, match_digest, timeout) VALUES (5, 1, 'FROM t', 60000)"
    desk.sim.sql(later, "UPDATE mysql_query_rules SET apply = 0", "LOAD MYSQL QUERY RULES TO RUNTIME")
    with pytest.raises(Refused, match="timeout=60000 would win"):
        await desk.plan(DigestRule("limit", digest, 900))
    await desk.do(DigestRule("delay", digest, 5))


@pytest.mark.parametrize("returns", [True, False])
async def test_undo_takes_back_all_of_a_rule_that_was_made_while_a_proxy_was_down(desk_at, returns):
    desk = desk_at(proxies=2)
    first, second = desk.sim.admins
    desk.sim.client().sql("DELETE FROM ledger WHERE id = 1")
    [(digest,)] = desk.sim.sql("SELECT digest FROM stats_mysql_query_digest WHERE digest_text LIKE 'DELETE%'")
    second.error = "Cannot connect to proxy2:6032: connection refused."
    assert (await desk.act(DigestRule("block", digest))).exit == 5
    if returns:
        second.error = None
        await desk.do(DigestRule("block", digest))

    def blocking(layer):
        return [len(p.sql(f"SELECT 1 FROM {layer}mysql_query_rules WHERE digest NOTNULL")) for p in (first, second)]

    second_error, second.error = second.error, None
    assert blocking("runtime_") == [1, returns]
    second.error = second_error
    await desk.do(Undo())
    second.error = None
    assert blocking("runtime_") == blocking("disk.") == [0, 0]


async def test_undo_lifts_a_block_on_the_proxies_that_answer_and_says_how_to_finish(desk_at):
    desk = desk_at(proxies=2)
    first, second = desk.sim.admins
    desk.sim.client().sql("DELETE FROM ledger WHERE id = 1")
    [(digest,)] = desk.sim.sql("SELECT digest FROM stats_mysql_query_digest WHERE digest_text LIKE 'DELETE%'")
    await desk.do(DigestRule("block", digest))

    def blocking():
        return [len(p.sql("SELECT 1 FROM runtime_mysql_query_rules WHERE digest NOTNULL")) for p in (first, second)]

    second.error = "Cannot connect to proxy2:6032: connection refused."
    outcome = await desk.act(Undo())
    second.error = None
    assert outcome.exit == 5 and blocking() == [0, 1]
    await desk.do(Undo(outcome.message.split("`proxydeck undo ")[1].split("`")[0]))
    assert blocking() == [0, 0]
