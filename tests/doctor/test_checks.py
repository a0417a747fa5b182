"""Every check against built states, and what must never be a warning."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from proxydeck.doctor.fix import REPAIRS
from proxydeck.health.checks import all_checks, vital_checks
from proxydeck.health.examine import report
from proxydeck.model.frame import Table
from proxydeck.model.tables import catalog
from proxydeck.recording.reader import Recording
from proxydeck.topology import interpret
from tests.doctor import cases_clients, cases_health, cases_proxies, cases_routing, cases_sessions, cases_topologies  # noqa: F401
from tests.doctor.world import CASES, World

PAGE = Path(__file__).parents[2] / "docs" / "doctor.md"
SCENARIOS = Path(__file__).parents[2] / "proxydeck" / "recording" / "scenarios"


async def found(world, code=None):
    return [finding for finding in (await world.report()).findings if code in (None, finding.code)]


async def alarms(world):
    return [(finding.code, finding.message) for finding in await found(world) if finding.severity != "info"]


@pytest.mark.parametrize("case", CASES, ids=str)
async def test_fires_and_stays_quiet(case):
    findings = await found(case.world(bad=True), case.code)
    assert any(case.says in f.message and f.severity == case.severity for f in findings), findings
    for finding in findings:
        assert finding.fix and finding.cost
        assert not finding.fixable or case.code in REPAIRS
    assert await found(case.world(bad=False), case.code) == []


def test_every_code_has_a_case():
    assert {case.code for case in CASES} == set(all_checks())
    assert list(vital_checks()) == [code for code, check in all_checks().items() if check.vital]


def test_the_page_lists_every_code_with_its_severity_and_fix():
    rows = re.findall(r"^\| `([a-z-]+)` \| (critical|warning|info)\b.*\|(.*)\|$", PAGE.read_text(), re.MULTILINE)
    assert sorted(row[:2] for row in rows) == sorted((check.code, check.severity) for check in all_checks().values())
    assert {code for code, _, fix in rows if fix.strip().startswith("`--fix`")} == set(REPAIRS)


@pytest.mark.parametrize("reader_mode", [1, 2])
@pytest.mark.parametrize("options", [{}, {"proxies": 2, "clustered": True}, {"clusters": 2}, {"interval_ms": 5000}])
async def test_a_sound_cluster_has_no_warning(reader_mode, options):
    world = World(reader_mode=reader_mode, **options)
    world.set(world.nodes, wsrep_sync_wait=0, max_connections=151)
    assert await alarms(world) == []
    assert (await world.report()).gaps == ()


async def test_an_outage_that_is_over_leaves_no_warning():
    world = World()
    world.kill(world.db1)
    assert {code for code, _ in await alarms(world)} == {"node-out", "failback-pending", "last-reader"}
    world.db1.start()
    world.check()
    assert await alarms(world) == []


async def test_findings_come_worst_first_and_silence_removes_only_its_codes():
    world = World(weights=(5, 5, 5))
    world.define("writer_is_also_reader = 0")
    snapshot = await world.snapshot()
    assert [f.severity for f in report(snapshot).findings] == ["critical", "warning", "info", "info"]
    assert [f.code for f in report(snapshot, frozenset({"weight-tie"})).findings] == [
        "empty-reader-hostgroup",
        "stale-reads",
        "plain-load-unsafe",
    ]


async def test_a_finding_names_the_proxies_that_it_was_seen_on():
    world = World(proxies=2, weights=(5, 5, 5))
    world.define("max_transactions_behind = 7", save=False, on=world.sim.admins[1])
    seen = {finding.code: [proxy.host for proxy in finding.proxies] for finding in await found(world)}
    assert (seen["weight-tie"], seen["unsaved"]) == (["proxy1", "proxy2"], ["proxy2"])


async def test_one_cluster_is_examined_apart_from_the_others():
    world = World(clusters=2, weights=(5, 5, 5), variables={"mysql-server_version": "8.0.11"})
    findings = report(await world.snapshot(), cluster="200").findings
    assert {(f.code, f.cluster) for f in findings if f.severity == "warning"} == {
        ("weight-tie", 200),
        ("server-version", None),
    }
    assert "`proxydeck doctor --fix weight-tie --cluster 200`" in findings[0].fix


async def test_what_cannot_be_seen_is_a_gap_and_not_a_finding():
    world = World()
    world.sim.node_login = False
    [gap] = (await world.report()).gaps
    assert "--node-user" in gap.reason and "cluster-uuids-differ" in gap.codes and "no-writer" not in gap.codes
    world.sim.stats_user = True
    result = await world.report()
    assert result.findings == () and result.summary == "No finding in what could be examined"
    assert "needs an admin login" in result.gaps[0].reason and "no-writer" in result.gaps[0].codes


@pytest.mark.parametrize(
    ("rules", "offender"),
    [
        (["1, '^SELECT', 101, 1, 0, NULL", "2, '^SELECT.*FOR UPDATE', 100, 1, 0, NULL"], "1"),
        (["1, '^SELECT.*FOR UPDATE', 100, 0, 0, NULL", "2, '^SELECT', 101, 1, 0, NULL"], "2"),
        (["1, '^SELECT', 101, 0, 0, NULL", "2, 'for update$', 100, 1, 0, NULL"], None),
        (["1, '^SELECT', NULL, 0, 0, 5", "2, '.', 101, 1, 5, NULL"], "2"),
        (["1, '^SELECT', 101, 1, 5, NULL"], None),
        (["1, '.', 101, 1, 0, NULL"], None),
        # A named class, a broken pattern, and one that takes exponential time in some engines.
        (["1, 'FOR[[:space:]]UPDATE', 100, 1, 0, NULL", "2, '^SELECT', 101, 1, 0, NULL"], None),
        (["1, '(', 100, 1, 0, NULL", "2, '^SELECT', 101, 1, 0, NULL"], "2"),
        (["1, '^(.*)*!$', 100, 1, 0, NULL", "2, '^SELECT', 101, 1, 0, NULL"], "2"),
    ],
)
async def test_locking_reads_follow_the_chain_of_rules(rules, offender):
    world = World()
    columns = "active, rule_id, match_digest, destination_hostgroup, apply, flagIN, flagOUT"
    values = ", ".join(f"(1, {rule})" for rule in rules)
    world.load("DELETE FROM mysql_query_rules", f"INSERT INTO mysql_query_rules ({columns}) VALUES {values}")
    assert [finding.value for finding in await found(world, "locking-reads-on-readers")] == [offender] * bool(offender)


@pytest.mark.parametrize("name", ["healthy", "crash", "donor", "maintenance"])
def test_recordings_of_real_incidents_end_with_no_warning(name):
    findings = report(interpret(Recording(SCENARIOS / f"{name}.rec.gz").last)).findings
    assert [finding.message for finding in findings if finding.severity != "info"] == []


async def test_flow_control_that_was_measured_before_the_nodes_fell_silent_is_no_crash():
    world = World()
    world.node_rises[world.db1.address] = {"wsrep_flow_control_paused_ns": str(700_000_000)}
    before = await world.assessment()
    assert "flow-control" in {finding.code for finding in before.report().findings}
    frame = before.snapshot.frame
    silent = tuple(replace(node, error="No answer.", values={}) for node in frame.nodes)
    after = replace(before, snapshot=interpret(replace(frame, nodes=silent)))
    assert "flow-control" not in {finding.code for finding in after.report().findings}


async def test_a_member_that_lists_no_peers_is_named():
    world = next(case for case in CASES if str(case) == "members-out-of-sync-stuck").world()
    snapshot = await world.snapshot()
    lonely = snapshot.proxies[1].with_tables({catalog.MEMBERS: Table(("hostname", "port"))})
    fixes = [
        next(each.fix for each in report(state).findings if each.code == "members-out-of-sync")
        for state in (snapshot, snapshot.with_proxies([lonely]))
    ]
    assert ["proxysql_servers on proxy2:6032 is empty" in fix for fix in fixes] == [False, True]
